"""Globally optimal k-means in one dimension."""
