"""A labeling's cluster sizes and weights, and the silhouette formula that uses them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int64]


@dataclass(frozen=True)
class ClusterIndex:
    """Row indices sorted by cluster: cluster j has `rows[starts[j]:stops[j]]`."""

    rows: Indices
    starts: Indices
    stops: Indices

    def build_query_blocks(self, clusters: NDArray[np.integer[Any]]) -> Indices:
        """Return the `BlockSums` blocks that pair query i with the rows of `clusters[i]`.

        `clusters` must be sorted. Query i's sum goes to output index i.
        """
        edges = np.searchsorted(clusters, np.arange(len(self.starts) + 1))
        starts, no_transpose = edges[:-1], np.full(len(self.starts), -1)
        return np.stack([starts, edges[1:], self.starts, self.stops, starts, no_transpose], axis=1)


class Labeling:
    """One label per row. A cluster of zero weight is never a row's nearest other cluster."""

    def __init__(self, data: LocalDataset, labels: NDArray[np.int32]) -> None:
        self.labels, self.weights = labels, data.weights
        self.cluster_sizes = np.bincount(labels)
        self.n_clusters = len(self.cluster_sizes)
        self.cluster_weights = (
            self.cluster_sizes if data.weights is None else np.bincount(labels, data.weights)
        )

    def get_sort_keys(
        self, rows: Indices | slice = slice(None)
    ) -> NDArray[np.unsignedinteger[Any]]:
        """Return `labels[rows]` in the narrowest dtype: NumPy radix-sorts small integers."""
        return self.labels[rows].astype(np.min_scalar_type(self.n_clusters))

    def build_index(self, rows: slice) -> ClusterIndex:
        """Sort the row indices in `rows` by cluster."""
        keys = self.get_sort_keys(rows)
        counts = np.bincount(keys, minlength=self.n_clusters)
        stops = np.cumsum(counts)
        return ClusterIndex(np.argsort(keys, kind="stable") + rows.start, stops - counts, stops)

    def score_from_table(self, queries: Indices, sums: Floats) -> Floats:
        """Return the queries' silhouettes from their weighted distance sums to every cluster.

        `sums` has shape (n_clusters, n_queries) and is overwritten.
        """
        own_entries = self.labels[queries], np.arange(len(queries))
        own_sums, is_empty = sums[own_entries], self.cluster_weights == 0
        sums /= np.where(is_empty, 1.0, self.cluster_weights)[:, None]
        sums[own_entries] = sums[is_empty] = np.inf
        return self.score_from_sums(queries, own_sums, sums.min(axis=0))

    def score_from_sums(self, queries: Indices, own_sums: Floats, nearest_means: Floats) -> Floats:
        """Return the queries' silhouettes, ``(b - a) / max(a, b)``.

        `own_sums` is each query's weighted distance sum to its own cluster, which gives a.
        `nearest_means` is b, its minimum mean distance to another cluster.
        """
        # a excludes one copy of the query, or its whole weight if that is below 1.
        self_weights = 1.0 if self.weights is None else np.minimum(self.weights[queries], 1)
        other_weights = self.cluster_weights[self.labels[queries]] - self_weights
        # A singleton gets a = b, hence a silhouette of 0.
        own_means = np.divide(
            own_sums, other_weights, out=nearest_means.copy(), where=other_weights > 0
        )
        maxima = np.maximum(own_means, nearest_means)
        scores: Floats = np.divide(
            nearest_means - own_means, maxima, out=np.zeros_like(own_means), where=maxima != 0
        )
        return scores
