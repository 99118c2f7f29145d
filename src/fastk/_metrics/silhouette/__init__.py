"""The silhouette: exact, estimated and plotted."""
