"""The comparison of an EM fit with its NumPyro model."""
