"""The scikit-learn classes. They contain no numerical code, and are imported on first use."""
