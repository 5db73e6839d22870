"""The EM solver, as pure functions."""
