"""Argument validation, threads, progress and CPU dispatch."""
