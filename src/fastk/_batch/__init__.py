"""Many independent k-means problems in one call."""
