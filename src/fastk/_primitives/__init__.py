"""Single passes over the rows of a dataset."""
