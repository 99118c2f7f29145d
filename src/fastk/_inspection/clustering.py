"""A dataset with a cluster label for each row: the input of the profile and of the plot."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.base import Dataset
from fastk._data.chunked import Chunk, ChunkedDataset
from fastk._data.factory import as_dataset
from fastk._primitives.statistics import ClusterStatistics, compute_statistics, merge_statistics
from fastk._runtime.validation import as_labels, encode_labels
lazy from fastk._data import dataframe


def read_labels(labels: ArrayLike, n_samples: int) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """Return each row's index into the sorted distinct labels, and those labels."""
    values = as_labels(labels, n_samples)
    codes, n_clusters = encode_labels(values, n_samples)
    representatives = np.empty(n_clusters, np.intp)
    representatives[codes] = np.arange(n_samples)
    return codes, values[representatives]


def group_by_cluster(codes: NDArray[np.int32], n_clusters: int) -> list[NDArray[np.intp]]:
    """Return the ascending positions in `codes` of each cluster."""
    # NumPy's stable sort takes linear time on integers of up to 16 bits.
    order = np.argsort(codes.astype(np.min_scalar_type(n_clusters)), kind="stable")
    return np.split(order, np.bincount(codes, minlength=n_clusters).cumsum()[:-1])


class Clustering:
    """The rows of `data`, grouped by `labels`. A cluster whose total weight is 0 is omitted.

    The labels and weights are in memory even if `data` is read by chunks.

    Attributes
    ----------
    labels : ndarray of shape (n_clusters,)
        The distinct labels, sorted.
    codes : int32 array of shape (n_samples,)
        Each row's index into `labels`; arbitrary for a row of weight 0.
    sizes : ndarray of shape (n_clusters,)
        Row counts, or total weights.
    feature_names : sequence
        The column indices, if neither the caller nor `data` has names.
    """

    def __init__(
        self,
        data: Dataset,
        labels: ArrayLike,
        feature_names: Sequence[Hashable] | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.data, self.n_threads = data, n_threads
        self.feature_names = feature_names or data.feature_names or range(data.n_features)
        self.weights = data.fetch_weights() if isinstance(data, ChunkedDataset) else data.weights
        self.codes, self.labels = read_labels(labels, data.n_samples)
        self.sizes = np.bincount(self.codes, self.weights)
        if not (has_weight := self.sizes > 0).all():
            self.codes = np.maximum(has_weight.cumsum(dtype=np.int32) - 1, 0)[self.codes]
            self.labels, self.sizes = self.labels[has_weight], self.sizes[has_weight]
        if not len(self.labels):
            raise ValueError('Every row of X is zero, and has no direction for metric="cosine".')
        if isinstance(data, ChunkedDataset):
            self.data = data.with_labels(self.codes)

    def reduce[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *args: Any,
    ) -> Result:
        """Combine `function(chunk, chunk_codes, *args, n_threads)` of all chunks with `merge`."""
        if not self.data.is_distributed:
            return function(self.data, self.codes, *args, self.n_threads)
        call = functools.partial(_call_with_codes, function)
        return self.data.reduce(call, merge, *args, n_threads=self.n_threads)

    def compute_means(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return `origin` and `offsets`, whose sum is the clusters' means.

        `origin` is the rounded mean of the largest cluster, so the offsets keep their precision
        however far from 0 the data lies.
        """
        statistics: ClusterStatistics = self.reduce(
            compute_statistics, merge_statistics, len(self.labels)
        )
        self.data.check_values()
        largest = self.sizes.argmax()
        origin = statistics.reference_points[largest] + statistics.offsets[largest]
        return origin, statistics.reference_points - origin + statistics.offsets


def _call_with_codes[Result](function: Callable[..., Result], chunk: Chunk, *args: Any) -> Result:
    return function(chunk, np.require(chunk.labels, np.int32, ["C", "A"]), *args)


def read_clustering(
    X: Any,
    labels: ArrayLike,
    feature_names: Iterable[Hashable] | None,
    sample_weight: ArrayLike | None,
    metric: str,
    n_threads: int | None,
) -> tuple[Clustering, list[tuple[Hashable, Any]]]:
    """Return the clustering of the numeric columns, and each other column's name and values."""
    X, categorical = (X, {}) if isinstance(X, np.ndarray) else dataframe.split_frame(X)
    data = as_dataset(X, sample_weight, metric=metric, n_threads=n_threads)
    if feature_names is None:
        return Clustering(data, labels, None, n_threads), list(categorical.values())

    if isinstance(feature_names, str) or not isinstance(feature_names, Iterable):
        raise TypeError(f"feature_names must be a sequence of names, got {feature_names!r}.")
    names = feature_names.tolist() if isinstance(feature_names, np.ndarray) else [*feature_names]
    if len(names) != (column_count := data.n_features + len(categorical)):
        raise ValueError(f"feature_names has {len(names)} names, but X has {column_count} columns.")
    numeric_names = [name for index, name in enumerate(names) if index not in categorical]
    columns = [(names[index], column) for index, (_, column) in categorical.items()]
    return Clustering(data, labels, numeric_names, n_threads), columns
