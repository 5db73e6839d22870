"""A `Mixture` bound to the columns of a dataset."""
