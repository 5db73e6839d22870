"""The NumPyro model of a mixture, its priors and NUTS. Nothing here uses EM."""
