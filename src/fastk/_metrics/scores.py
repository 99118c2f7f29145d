"""Clustering scores that need only each cluster's mean and dispersion."""

import operator
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.base import Dataset
from fastk._data.chunked import Chunk, ChunkedDataset
from fastk._data.columns import STATISTICS_PASSES, drop_unused_columns
from fastk._data.factory import as_dataset
from fastk._data.local import LocalDataset
from fastk._metrics.chunk_labels import encode_classes, summarize_classes
from fastk._primitives.assignment import compute_assigned_distances
from fastk._primitives.distances import pairwise_distances
from fastk._primitives.statistics import ClusterStatistics, compute_statistics
from fastk._runtime.validation import check_n_labels, encode_labels

_PAIRS_PER_BLOCK = 2**20  # pairs of cluster means held at a time. Speed only.
# Relative error of the distance between two means above which it is recomputed. Affects results.
_MAX_RELATIVE_ERROR = 1e-11


def calinski_harabasz_score(
    X: ArrayLike, labels: ArrayLike, *, n_threads: int | None = None
) -> float:
    """Return the ratio of between-cluster to within-cluster variance; higher is better.

    This is the index of Calinski and Harabasz (1974). As in scikit-learn, it is 1 when every
    row lies exactly on its cluster's mean.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data. Dask collections and on-disk arrays are read by chunks.
    labels : array-like of shape (n_samples,)
        Each row's cluster, with 2 to ``n_samples - 1`` distinct values.
    n_threads : int, optional
        Threads to use; by default, all that are available.

    Examples
    --------
    >>> import fastk
    >>> fastk.calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    _, _, statistics = _read_clusters(X, labels, n_threads)
    return compute_calinski_harabasz(statistics) if statistics.scatters.any() else 1.0


def davies_bouldin_score(X: ArrayLike, labels: ArrayLike, *, n_threads: int | None = None) -> float:
    """Return the mean over clusters of the maximum similarity to another cluster; lower is better.

    This is the index of Davies and Bouldin (1979). Two clusters' similarity is the sum of
    their mean distances to their own means, divided by the distance between those means. As in
    scikit-learn, clusters with the same mean are not compared.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data. Dask collections and on-disk arrays are read by chunks.
    labels : array-like of shape (n_samples,)
        Each row's cluster, with 2 to ``n_samples - 1`` distinct values.
    n_threads : int, optional
        Threads to use; by default, all that are available.

    Examples
    --------
    >>> import fastk
    >>> fastk.davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    data, encoded, statistics = _read_clusters(X, labels, n_threads)
    if isinstance(data, LocalDataset):
        return compute_davies_bouldin(data, encoded, statistics, n_threads)
    sums = data.reduce(
        _sum_chunk_distances, operator.add, encoded, statistics.means, n_threads=n_threads
    )
    return _average_max_similarities(sums, statistics, n_threads)


def _read_clusters(
    X: Any, labels: ArrayLike, n_threads: int | None
) -> tuple[Dataset, NDArray[Any], ClusterStatistics]:
    """Return the dataset, its encoded labels (for chunked data, the classes), and statistics."""
    data = as_dataset(X, n_threads=n_threads)
    if isinstance(data, LocalDataset):
        codes, n_labels = check_labels(labels, data.n_samples)
        data, _ = drop_unused_columns(data, n_labels, n_threads, n_passes=STATISTICS_PASSES)
        return data, codes, compute_statistics(data, codes, n_labels, n_threads)
    labeled = cast(ChunkedDataset, data).with_labels(labels)
    return labeled, *summarize_classes(labeled, n_threads)


def check_labels(labels: ArrayLike, n_samples: int) -> tuple[NDArray[np.int32], int]:
    """Return the encoded labels and n_labels, which must be from 2 to ``n_samples - 1``."""
    codes, n_labels = encode_labels(labels, n_samples)
    check_n_labels(n_labels, n_samples)
    return codes, n_labels


def compute_variance_ratio(
    between: float, within: float, n_samples: float, n_clusters: int
) -> float:
    """Return `between / within`, with each sum of squares divided by its degrees of freedom."""
    if within == 0:
        return np.inf
    return float(between) / float(within) * float(n_samples - n_clusters) / (n_clusters - 1)


def compute_calinski_harabasz(statistics: ClusterStatistics) -> float:
    """Return the Calinski-Harabasz score. No cluster may be empty."""
    offsets = statistics.reference_points - statistics.reference_points[0] + statistics.offsets
    offsets -= np.average(offsets, axis=0, weights=statistics.weights)
    between = (statistics.weights * np.einsum("ij,ij->i", offsets, offsets)).sum()
    return compute_variance_ratio(
        between, statistics.scatters.sum(), statistics.weights.sum(), len(offsets)
    )


def compute_davies_bouldin(
    data: LocalDataset,
    labels: NDArray[np.int32],
    statistics: ClusterStatistics,
    n_threads: int | None,
) -> float:
    """Return the Davies-Bouldin score. No cluster may be empty."""
    sums = _sum_distances(data, labels, statistics.means, n_threads)
    return _average_max_similarities(sums, statistics, n_threads)


def _sum_distances(
    data: LocalDataset, labels: NDArray[np.int32], means: NDArray[np.float64], n_threads: int | None
) -> NDArray[Any]:
    """Return, for each cluster, the weighted sum of its rows' distances to its mean."""
    distances = compute_assigned_distances(data, means, labels, n_threads)
    np.sqrt(distances, out=distances)
    if data.weights is not None:
        distances *= data.weights
    return np.bincount(labels, distances, len(means))


def _sum_chunk_distances(
    chunk: Chunk, classes: NDArray[Any], means: NDArray[np.float64], n_threads: int
) -> NDArray[Any]:
    return _sum_distances(chunk, encode_classes(classes, chunk.labels), means, n_threads)


def _average_max_similarities(
    distance_sums: NDArray[Any], statistics: ClusterStatistics, n_threads: int | None
) -> float:
    dispersions = distance_sums / statistics.weights
    max_ratios = np.empty_like(dispersions)
    block_size = max(1, _PAIRS_PER_BLOCK // len(dispersions))
    for start in range(0, len(dispersions), block_size):
        block = slice(start, start + block_size)
        separations = _compute_mean_separations(statistics, block, n_threads)
        separations[separations == 0] = np.inf
        max_ratios[block] = ((dispersions[block, None] + dispersions) / separations).max(axis=1)
    return float(max_ratios.mean())


def _compute_mean_separations(
    statistics: ClusterStatistics, block: slice, n_threads: int | None
) -> NDArray[np.floating]:
    """Return the distances from the means in `block` to all the means.

    Where rounding the means to float64 could exceed `_MAX_RELATIVE_ERROR`, the distance is
    recomputed from `reference_points` and `offsets`.
    """
    means = statistics.means
    rounding_errors = np.linalg.norm(
        statistics.reference_points - means + statistics.offsets, axis=1
    )
    distances = pairwise_distances(means[block], means, n_threads=n_threads)
    is_inexact = _MAX_RELATIVE_ERROR * distances < rounding_errors[block, None] + rounding_errors
    np.fill_diagonal(is_inexact[:, block], False)
    for row in np.flatnonzero(is_inexact.any(axis=1)):
        cluster, others = block.start + row, is_inexact[row]
        differences = statistics.reference_points[others] - statistics.reference_points[cluster]
        differences += statistics.offsets[others] - statistics.offsets[cluster]
        distances[row, others] = np.linalg.norm(differences, axis=1)
    return distances
