"""The update step of k-means: the weight, mean and scatter of each cluster."""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.base import Dataset
from fastk._data.chunked import Chunk, ChunkedDataset, offset_error_rows
from fastk._data.columns import STATISTICS_PASSES, drop_unused_columns
from fastk._data.factory import as_dataset
from fastk._data.local import LocalDataset, as_centers
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool
from fastk._runtime.validation import (
    KMEANS_METRICS,
    as_labels,
    check_int,
    check_memory,
    check_option,
)

# Validation is lazy: it runs only if the largest scatter is outside this range. Correctness: NaN,
# infinity and values whose squares overflow or underflow all put it outside.
_SAFE_SCATTER_RANGE = (1e-200, 1e200)


class ClusterStatistics(NamedTuple):
    """Each cluster's total weight, mean, and scatter (weighted SSE about that mean).

    A mean is stored as `reference_points + offsets`, which is more precise than one float64.
    """

    weights: NDArray[np.float64]
    reference_points: NDArray[np.float64]
    offsets: NDArray[np.float64]
    scatters: NDArray[np.float64]

    @property
    def means(self) -> NDArray[np.float64]:
        return self.reference_points + self.offsets

    @property
    def directions(self) -> NDArray[np.float64]:
        """The means scaled to length 1. A mean of length 0 stays 0."""
        means = self.means
        norms: NDArray[np.float64] = np.linalg.norm(means, axis=1, keepdims=True)
        return means / np.where(norms > 0, norms, 1)


def check_cluster_memory(n_clusters: int, n_features: int) -> None:
    """Raise MemoryError unless four float64 arrays of centers, with 8 values of overhead, fit."""
    check_memory(32 * n_clusters * (n_features + 8), "Use fewer clusters or features.")


def compute_statistics(
    data: LocalDataset, labels: NDArray[np.int32], n_clusters: int, n_threads: int | None
) -> ClusterStatistics:
    """Return the statistics of the clusters that `labels` define; all zeros for an empty one."""
    check_cluster_memory(n_clusters, data.n_features)
    kernel = dispatch.core.ClusterAccumulator(
        data.matrix_view, get_thread_pool(n_threads), n_clusters
    )
    statistics = ClusterStatistics(*kernel.compute_statistics(labels))
    return validate_if_out_of_range(data, statistics)


def validate_if_out_of_range(data: Dataset, statistics: ClusterStatistics) -> ClusterStatistics:
    """Return `statistics`, after validating `data` if they suggest that it has invalid values."""
    if not _SAFE_SCATTER_RANGE[0] < statistics.scatters.max() < _SAFE_SCATTER_RANGE[1]:
        data.check_values()
    return statistics


def update_centers(
    X: Any,
    labels: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    previous: Any = None,
    metric: str = "euclidean",
    n_threads: int | None = None,
) -> NDArray[np.floating]:
    """Compute the weighted mean of each cluster.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    labels : array-like of shape (n_samples,)
        Integers from 0 to `n_clusters - 1`.
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), optional
    previous : array-like of shape (n_clusters, n_features), optional
        The centers that empty clusters keep. Without them, an empty cluster is an error.
    metric : {"euclidean", "cosine"}, default "euclidean"
        With "cosine", each center is the mean of its unit rows, scaled to length 1. A cluster
        whose unit rows sum to zero counts as empty.
    n_threads : int, optional
        By default, every core that the process may use.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
        float32 if X is, and otherwise float64. The sums are float64 either way.

    Examples
    --------
    >>> update_centers([[0, 0], [2, 4], [9, 9]], [0, 0, 1], 2)
    array([[1., 2.],
           [9., 9.]])
    """
    check_option("metric", metric, KMEANS_METRICS)
    data = as_dataset(X, sample_weight, metric=metric, n_threads=n_threads)
    n_clusters = check_int("n_clusters", n_clusters, 1)
    if previous is not None:
        previous = as_centers(previous, data, "previous")
        if len(previous) != n_clusters:
            raise ValueError(f"previous has {len(previous)} centers, but n_clusters={n_clusters}.")
    data, columns = drop_unused_columns(data, n_clusters, n_threads, n_passes=STATISTICS_PASSES)
    if isinstance(data, LocalDataset):
        labels = _as_cluster_indices(as_labels(labels, data.n_samples), n_clusters)
        statistics = compute_statistics(data, labels, n_clusters, n_threads)
    else:
        labeled = cast(ChunkedDataset, data).with_labels(labels)
        statistics = labeled.reduce(
            _compute_chunk_statistics, merge_statistics, n_clusters, n_threads=n_threads
        )
        validate_if_out_of_range(data, statistics)
    centers = statistics.directions if data.is_normalized else statistics.means
    is_empty = ~centers.any(axis=1) if data.is_normalized else statistics.weights == 0
    centers = columns.expand(centers.astype(data.dtype, copy=False))
    if is_empty.any():
        if previous is None:
            cause = "is empty, or its unit rows sum to zero" if data.is_normalized else "is empty"
            raise ValueError(
                f"Cluster {is_empty.argmax()} {cause}. Pass `previous`, to keep its center."
            )
        centers[is_empty] = previous[is_empty]
    return centers


def _compute_chunk_statistics(chunk: Chunk, n_clusters: int, n_threads: int) -> ClusterStatistics:
    with offset_error_rows(chunk.first_row):
        labels = _as_cluster_indices(chunk.labels, n_clusters)
    return compute_statistics(chunk, labels, n_clusters, n_threads)


def _as_cluster_indices(values: NDArray[Any], n_clusters: int) -> NDArray[np.int32]:
    kind = values.dtype.kind
    if kind not in "iubf" or (kind == "f" and (values != np.round(values)).any()):
        raise ValueError(f"labels must be whole numbers, got other values of dtype {values.dtype}.")
    if values.min() < 0 or values.max() >= n_clusters:
        row = ((values < 0) | (values >= n_clusters)).argmax()
        raise ValueError(
            f"labels must lie in the range 0 to {n_clusters - 1}, but row {row} has {values[row]}."
        )
    return values.astype(np.int32, copy=not (values.flags.c_contiguous and values.flags.aligned))


def merge_statistics(first: ClusterStatistics, second: ClusterStatistics) -> ClusterStatistics:
    """Return the statistics of the union of two sets of rows (Chan, Golub and LeVeque 1979).

    Each cluster keeps the reference point of its part with more weight, so that the offset stays
    small and accurate however far from the origin the rows lie.
    """
    is_first_heavier = (first.weights >= second.weights)[:, None]
    weights = first.weights + second.weights
    min_weights = np.minimum(first.weights, second.weights)
    lighter_fraction = np.divide(
        min_weights, weights, out=np.zeros_like(weights), where=weights > 0
    )
    mean_differences = (second.reference_points - first.reference_points) + (
        second.offsets - first.offsets
    )
    offsets = np.where(is_first_heavier, first.offsets, second.offsets)
    offsets += (
        np.where(is_first_heavier, mean_differences, -mean_differences) * lighter_fraction[:, None]
    )
    between_scatters = (
        (weights - min_weights) * lighter_fraction * np.square(mean_differences).sum(axis=1)
    )
    return ClusterStatistics(
        weights,
        np.where(is_first_heavier, first.reference_points, second.reference_points),
        offsets,
        first.scatters + second.scatters + between_scatters,
    )
