"""The drivers of k-means fits."""
