"""Input conversion, and the datasets that the algorithms read."""
