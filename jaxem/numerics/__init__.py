"""Array mathematics that knows nothing of mixtures."""
