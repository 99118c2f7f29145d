"""Fills empty clusters across chunks, with the rows that `relocate_empty_clusters` selects."""

import functools
import operator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.chunked import Chunk, ChunkedDataset
from fastk._data.local import LocalDataset
from fastk._kmeans.relocation import CANDIDATE_GROWTH, find_farthest_rows, relocate_empty_clusters
from fastk._primitives.assignment import assign_labels, compute_assigned_distances
from fastk._primitives.statistics import ClusterStatistics, compute_statistics, merge_statistics


class _Outliers(NamedTuple):
    """Distinct rows and the squared distances to their centers, farthest first."""

    points: NDArray[np.float64]
    squared_distances: NDArray[np.float64]


def relocate_and_accumulate(
    data: ChunkedDataset, centers: NDArray[np.float64], n_threads: int | None
) -> ClusterStatistics | None:
    """Return the statistics after filling empty clusters, or None if no row can move."""
    # k points suffice: each fills an empty cluster, or is the last one in its own cluster.
    k = len(centers)
    merge = functools.partial(_merge_outliers, k)
    points = data.reduce(_find_outliers, merge, centers, n_threads=n_threads).points
    if not len(points):
        return None

    # Relocate on a reduced dataset: the outliers, plus one row at the center of each cluster that
    # has other rows.
    other_row_counts = data.reduce(
        _count_other_rows, operator.add, centers, points, n_threads=n_threads
    )
    occupied = np.flatnonzero(other_row_counts)
    labels = np.append(assign_labels(LocalDataset(points), centers, 1), occupied).astype(np.int32)
    reduced = LocalDataset(np.vstack([points, centers[occupied]]))
    cluster_sizes = np.bincount(labels, minlength=k).astype(float)
    if not relocate_empty_clusters(reduced, 1, centers, labels, cluster_sizes):
        return None
    return data.reduce(
        _accumulate_relabeled, merge_statistics, centers, points, labels, n_threads=n_threads
    )


def _find_outliers(chunk: Chunk, centers: NDArray[np.float64], n_threads: int) -> _Outliers:
    labels = assign_labels(chunk, centers, n_threads)
    squared_distances = compute_assigned_distances(chunk, centers, labels, n_threads)
    if chunk.weights is not None:
        squared_distances[chunk.weights == 0] = 0
    count = len(centers)
    while True:
        rows = find_farthest_rows(squared_distances, count)
        outliers = _select_farthest_distinct(
            len(centers), chunk.gather_dense(rows), squared_distances[rows]
        )
        if len(outliers.points) == len(centers) or len(rows) < count:
            return outliers
        count = CANDIDATE_GROWTH * len(rows)


def _merge_outliers(count: int, first: _Outliers, second: _Outliers) -> _Outliers:
    return _select_farthest_distinct(count, *map(np.concatenate, zip(first, second, strict=True)))


def _select_farthest_distinct(
    count: int, points: NDArray[np.float64], squared_distances: NDArray[np.float64]
) -> _Outliers:
    """Return the `count` farthest distinct points. Ties go to the lower index."""
    unique_indices = np.sort(np.unique(points, axis=0, return_index=True)[1])
    selected = unique_indices[np.argsort(-squared_distances[unique_indices], kind="stable")[:count]]
    return _Outliers(points[selected], squared_distances[selected])


def _match_points(
    chunk: Chunk, points: NDArray[np.float64], n_threads: int
) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
    """Return whether each row equals one of `points`, and the index of its nearest point."""
    nearest = assign_labels(chunk, points, n_threads)
    return compute_assigned_distances(chunk, points, nearest, n_threads) == 0, nearest


def _count_other_rows(
    chunk: Chunk, centers: NDArray[np.float64], points: NDArray[np.float64], n_threads: int
) -> NDArray[np.intp]:
    is_other = ~_match_points(chunk, points, n_threads)[0]
    if chunk.weights is not None:
        is_other &= chunk.weights > 0
    return np.bincount(assign_labels(chunk, centers, n_threads)[is_other], minlength=len(centers))


def _accumulate_relabeled(
    chunk: Chunk,
    centers: NDArray[np.float64],
    points: NDArray[np.float64],
    new_labels: NDArray[np.int32],
    n_threads: int,
) -> ClusterStatistics:
    is_duplicate, nearest = _match_points(chunk, points, n_threads)
    labels = np.where(is_duplicate, new_labels[nearest], assign_labels(chunk, centers, n_threads))
    return compute_statistics(chunk, labels, len(centers), n_threads)
