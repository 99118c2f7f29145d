"""Methods that choose the number of clusters."""
