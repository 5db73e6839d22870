"""Component distributions, one file each."""
