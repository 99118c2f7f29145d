"""Canopy clustering, and k-means seeding from it."""
