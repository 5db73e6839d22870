"""`Result` and its operations: prediction, sampling, standard errors, tables, saving and loading."""
