"""The exact silhouettes of query rows against all rows of a chunked dataset."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.chunked import Chunk, ChunkedDataset
from fastk._data.local import LocalDataset
from fastk._metrics.chunk_labels import encode_classes, summarize_classes
from fastk._metrics.silhouette.labeling import Floats, Indices, Labeling
from fastk._metrics.silhouette.solver import MIN_BATCH_QUERIES
from fastk._primitives.distances import pairwise_distances
from fastk._runtime import dispatch
from fastk._runtime.progress import ProgressCallback, ignore_progress
from fastk._runtime.threads import get_thread_pool

_BATCH_VALUES = 2**22  # values in one pass's query rows and their lower bounds. Speed only.


class ChunkedSilhouetteBackend:
    """Broadcasts query rows to the chunks and reduces their per-cluster distance sums."""

    def __init__(
        self, data: ChunkedDataset, labels: Any, metric: str, n_threads: int | None
    ) -> None:
        self.data, self.metric, self.n_threads = data.with_labels(labels), metric, n_threads
        self.data.check_values()
        self.classes, statistics = summarize_classes(self.data, n_threads)
        self.cluster_sizes, self.means = statistics.weights, statistics.means

    def compute_scores(self, queries: Indices | None, report_progress: ProgressCallback) -> Floats:
        """Return the silhouettes of `queries`, or of all rows if it is None."""
        rows = np.arange(self.data.n_samples) if queries is None else queries
        values_per_query = len(self.classes) + self.data.n_features
        batch_size = max(MIN_BATCH_QUERIES, _BATCH_VALUES // values_per_query)
        scores = []
        for batch in np.split(rows, range(batch_size, len(rows), batch_size)):
            scores.append(self._score_batch(batch))
            report_progress(len(batch) / len(rows))
        return np.concatenate(scores)

    def _score_batch(self, rows: Indices) -> Floats:
        queries, columns = self.data.take(rows).without_weights(), np.arange(len(rows))
        labels = encode_classes(self.classes, self.data.take_labels(rows))
        lower_bounds = self._compute_lower_bounds(queries)
        lower_bounds[labels, columns] = np.inf

        # Pass 1 covers each query's own cluster and the cluster with the smallest lower bound.
        # Pass 2 covers the clusters whose lower bound is below the mean distance found.
        first_mask = np.zeros(lower_bounds.shape, bool)
        first_mask[labels, columns] = first_mask[lower_bounds.argmin(axis=0), columns] = True
        mean_distances = self._compute_mean_distances(queries, first_mask)
        own_sums = mean_distances[labels, columns] * self.cluster_sizes[labels]
        mean_distances[labels, columns] = np.inf
        nearest_means = mean_distances.min(axis=0)
        if (second_mask := (lower_bounds < nearest_means) & ~first_mask).any():
            mean_distances = self._compute_mean_distances(queries, second_mask)
            nearest_means = np.minimum(nearest_means, mean_distances.min(axis=0))

        labeling = Labeling(queries, labels)
        labeling.cluster_weights = self.cluster_sizes.astype(np.intp)  # of X, not of the queries
        scores = labeling.score_from_sums(columns, own_sums, nearest_means)
        if queries.scales is not None:  # Under cosine, a zero row is at distance 1 from all rows.
            scores[queries.scales == 0] = 0
        return scores

    def _compute_lower_bounds(self, queries: LocalDataset) -> Floats:
        """Return (n_clusters, n_queries) lower bounds on the mean distances.

        By Jensen's inequality, a mean distance is at least the distance to the mean.
        """
        # A cosine distance is at least half the squared distance between unit rows.
        metric, scale = ("sqeuclidean", 0.5) if self.metric == "cosine" else (self.metric, 1.0)
        distances = pairwise_distances(self.means, queries, metric, n_threads=self.n_threads)
        return np.asarray(scale * distances, np.float64)

    def _compute_mean_distances(self, queries: LocalDataset, mask: NDArray[np.bool_]) -> Floats:
        """Return the (n_clusters, n_queries) mean distances where `mask` is set, else infinity."""
        clusters, query_indices = np.divmod(np.flatnonzero(mask), mask.shape[1])
        args = queries.values, queries.scales, clusters, query_indices, self.classes, self.metric
        sums = self.data.reduce(_sum_distances, operator.add, *args, n_threads=self.n_threads)
        mean_distances = np.full(mask.shape, np.inf)
        mean_distances[mask] = sums / self.cluster_sizes[clusters]
        return mean_distances


def _sum_distances(
    chunk: Chunk,
    query_values: Any,
    query_scales: Floats | None,
    clusters: Indices,
    query_indices: Indices,
    classes: NDArray[Any],
    metric: str,
    n_threads: int,
) -> Floats:
    """Return the distance sum from query `query_indices[i]` to `chunk`'s rows in `clusters[i]`."""
    references = chunk.without_weights()
    labeling = Labeling(references, encode_classes(classes, chunk.labels))
    index = labeling.build_index(slice(0, chunk.n_samples))
    blocks = index.build_query_blocks(clusters)
    queries = LocalDataset(query_values, None, query_scales)
    kernel = dispatch.core.BlockSums(
        queries.matrix_view, references.matrix_view, metric, get_thread_pool(n_threads)
    )
    return kernel.sum_distance_blocks(
        query_indices, index.rows, blocks, len(query_indices), ignore_progress
    )
