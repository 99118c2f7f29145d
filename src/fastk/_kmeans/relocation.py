"""Fills each empty cluster with the row that is farthest from its assigned center."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._primitives.assignment import compute_assigned_distances

# `relocate_empty_clusters` without its first two parameters.
type RelocationCallback = Callable[
    [NDArray[np.float64], NDArray[np.int32], NDArray[np.float64]], bool
]

CANDIDATE_GROWTH = 4  # factor by which the candidate count grows after a shortfall. Speed only.


def relocate_empty_clusters(
    data: LocalDataset,
    n_threads: int | None,
    centers: NDArray[np.float64],
    labels: NDArray[np.int32],
    cluster_weights: NDArray[np.float64],
) -> bool:
    """Modify `labels` in place to fill the clusters of weight 0. Return whether any was filled.

    A row moves together with its duplicates, so that an integer weight is equivalent to repeated
    rows. It does not move if that would empty its own cluster.
    """
    empty_clusters = list(np.flatnonzero(cluster_weights == 0)[::-1])
    n_empty = len(empty_clusters)
    squared_distances = compute_assigned_distances(data, centers, labels, n_threads)
    if data.weights is not None:
        squared_distances[data.weights == 0] = 0
    sizes = np.bincount(labels if data.weights is None else labels[data.weights > 0])
    n_candidates = n_empty
    while (
        empty_clusters and (candidates := find_farthest_rows(squared_distances, n_candidates)).size
    ):
        tie_starts = np.flatnonzero(np.diff(squared_distances[candidates])) + 1
        for tied in np.split(candidates, tie_starts):
            while empty_clusters and tied.size:
                duplicates, tied = _split_duplicates(data, tied)
                donor = labels[duplicates[0]]
                if len(duplicates) < sizes[donor]:
                    sizes[donor] -= len(duplicates)
                    labels[duplicates] = empty_clusters.pop()
        squared_distances[candidates] = 0
        n_candidates *= CANDIDATE_GROWTH
    return len(empty_clusters) < n_empty


def find_farthest_rows(squared_distances: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Return the indices of the `count` largest positive values and their ties, largest first."""
    indices = np.flatnonzero(squared_distances)
    if len(indices) > count:
        cutoff = np.partition(squared_distances[indices], -count)[-count]
        indices = np.flatnonzero(squared_distances >= cutoff)
    return indices[np.argsort(-squared_distances[indices], kind="stable")]


def _split_duplicates(
    data: LocalDataset, indices: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Partition `indices` into the rows that equal row `indices[0]`, and the others."""
    first_row, labels = data.gather_dense(indices[:1]), np.zeros(len(indices), np.int32)
    is_distinct = compute_assigned_distances(data.take(indices), first_row, labels, 1) > 0
    return indices[~is_distinct], indices[is_distinct]
