"""The strategies that compute a silhouette's distance sums, and the cost model that picks one.

A query row needs its weighted distance sum to its own cluster, and its minimum mean distance to
another cluster. The strategies differ in which pairwise distances they avoid computing:

- `_score_labelings` computes each distance once and reuses it for every labeling.
- `_score_from_matrix` does so through the full distance matrix, if that fits in memory.
- `_score_labeling` needs only the cluster moments under sqeuclidean and cosine. Otherwise
  `_score_pruned` skips the clusters that cannot be a query's nearest.

All are exact, so the constants and cost estimates below affect only the rounding of the results.
None of the choices depends on `n_threads`.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._metrics.silhouette.labeling import ClusterIndex, Floats, Indices, Labeling
from fastk._metrics.silhouette.moments import SilhouetteMoments
from fastk._primitives.distances import limit_thread_count
from fastk._runtime import dispatch
from fastk._runtime.progress import ProgressCallback, ignore_progress, scale_progress
from fastk._runtime.threads import get_thread_pool, parallel_map

MIN_BATCH_QUERIES = 64  # queries; fewer underfill the kernels' panels. Affects results.
_MAX_TABLE_ENTRIES = 2**20  # entries in one batch's table of distance sums. Affects results.
_ROW_BLOCK_VALUES = 2**21  # values of X in one row block. Affects results.
# Rows per cluster; a row block has at least this many, to amortize query packing. Affects results.
_MIN_BLOCK_ROWS_PER_CLUSTER = 256
_BASE_MEMORY_BUDGET = 2**25  # bytes of temporaries allowed beyond the size of X. Affects results.
_MAX_MATRIX_RATIO = 4  # entries of the distance matrix per stored value of X. Affects results.
_MOMENT_BYTES = 48  # peak bytes of `SilhouetteMoments` per cluster and feature. Affects results.
_PRUNING_SAMPLE_SIZE = 64  # queries sampled to predict the pruning rate. Affects results.
_FLOAT64_BYTES = np.dtype(np.float64).itemsize


class SilhouetteSolver:
    """Computes the silhouettes of `queries` (None: all rows) under a metric of the kernels."""

    def __init__(
        self, data: LocalDataset, metric: str, queries: Indices | None, n_threads: int
    ) -> None:
        self.data, self.metric = data, metric
        self.is_all_rows = queries is None
        self.queries = np.arange(data.n_samples, dtype=np.int64) if queries is None else queries
        self.values_per_row = max(1, data.values.size // data.n_samples)
        n_pairs = data.n_samples * len(self.queries)
        self.n_threads = limit_thread_count(n_pairs, self.values_per_row, n_threads)
        resident_bytes = 0 if data.is_mapped else data.values.size * data.dtype.itemsize
        self.memory_budget = _BASE_MEMORY_BUDGET + resident_bytes
        # With many features, the distance matrix is not much larger than X.
        self.can_store_matrix = (
            self.is_all_rows
            and data.n_samples <= _MAX_MATRIX_RATIO * self.values_per_row
            and _FLOAT64_BYTES * data.n_samples**2 <= self.memory_budget + resident_bytes
        )

    def compute_scores(
        self, labelings: list[Labeling], report_progress: ProgressCallback
    ) -> Floats:
        """Return the silhouettes, of shape (n_labelings, n_queries)."""
        separate_cost = sum(map(self._estimate_labeling_cost, labelings))
        if separate_cost > self._estimate_shared_cost(len(labelings)):
            return self._score_labelings(labelings, report_progress)
        report_labeling = scale_progress(report_progress, 1 / len(labelings))
        return np.array([self._score_labeling(labeling, report_labeling) for labeling in labelings])

    def _can_use_moments(self, labeling: Labeling) -> bool:
        if self.data.is_sparse and self.metric == "manhattan":
            return False
        return _MOMENT_BYTES * labeling.n_clusters * self.data.n_features <= self.memory_budget

    def _has_closed_form(self, labeling: Labeling) -> bool:
        return self.metric in ("sqeuclidean", "cosine") and self._can_use_moments(labeling)

    def _estimate_shared_cost(self, n_labelings: int) -> float:
        """Estimate the time of `_score_labelings`; computing every distance takes 1.

        The symmetric matrix needs half of the distances; each labeling adds 2%. Affects results.
        """
        return (0.5 if self.can_store_matrix else 1) + n_labelings / 50

    def _estimate_labeling_cost(self, labeling: Labeling) -> float:
        """Estimate the time of `_score_labeling`; computing every distance takes 1.

        Setup costs 2e5 distances of few features per call, and 64 distances per query. Each
        query also costs 4 distances per cluster in closed form, or 16 with pruning, where small
        clusters underfill the tiles. Affects results.
        """
        n_samples, n_clusters = self.data.n_samples, labeling.n_clusters
        setup_cost = (2e5 / (len(self.queries) * (1 + self.values_per_row / 16)) + 64) / n_samples
        if self._has_closed_form(labeling):
            return setup_cost + 4 * n_clusters / n_samples
        pair_fraction = 0.5 if self.is_all_rows else 1.0
        if not self.data.is_sparse:  # Pruning leaves about 2 clusters per query.
            pair_fraction = min(pair_fraction, 2 / n_clusters)
        return setup_cost + pair_fraction + 16 * n_clusters / n_samples

    def _score_labelings(
        self, labelings: list[Labeling], report_progress: ProgressCallback
    ) -> Floats:
        """Score all labelings from one computation of each query-row distance.

        Rows are sorted into segments that have equal labels in every labeling. The kernel adds
        each segment's distance sum to one cluster per labeling.
        """
        if self.can_store_matrix:
            return self._score_from_matrix(labelings, report_progress)
        keys = np.array([labeling.get_sort_keys() for labeling in labelings])
        order = np.concatenate(
            self._map_row_blocks(labelings[0], lambda rows: np.lexsort(keys[:, rows]) + rows.start)
        )
        keys = keys[:, order]
        boundaries = np.flatnonzero((keys[:, 1:] != keys[:, :-1]).any(axis=0))
        segment_stops = np.append(boundaries + 1, len(order))
        # Labeling j owns rows offsets[j]:offsets[j + 1] of the kernel's table.
        offsets = [0, *itertools.accumulate(labeling.n_clusters for labeling in labelings)]
        segment_clusters = np.ascontiguousarray(keys[:, segment_stops - 1].T, np.int32)
        segment_clusters += np.array(offsets[:-1], np.int32)
        X = self.data.matrix_view
        scores = np.empty((len(labelings), len(self.queries)))
        for batch, report_batch in _iter_batches(len(self.queries), offsets[-1], report_progress):
            queries = self.queries[batch]
            pool = get_thread_pool(self.n_threads)
            kernel = dispatch.core.MultiLabelingSums(X, X, self.metric, pool)
            sums = kernel.sum_by_labeling(
                queries, order, segment_stops, segment_clusters, offsets[-1], report_batch
            )
            for j, labeling in enumerate(labelings):
                table = sums[offsets[j] : offsets[j + 1]]
                scores[j, batch] = labeling.score_from_table(queries, table)
        return scores

    def _score_from_matrix(
        self, labelings: list[Labeling], report_progress: ProgressCallback
    ) -> Floats:
        """Score all rows under each labeling from the full distance matrix."""
        X, matrix = self.data.matrix_view, np.empty((self.data.n_samples, self.data.n_samples))
        pool = get_thread_pool(self.n_threads)
        dispatch.core.DistanceMatrix(X, X, self.metric, pool).fill_matrix(matrix)
        report_progress(1.0)
        distances = LocalDataset(matrix, self.data.weights)
        return np.array(
            [score_precomputed(distances, labeling, self.n_threads) for labeling in labelings]
        )

    def _map_row_blocks[Result](
        self, labeling: Labeling, function: Callable[[slice], Result]
    ) -> list[Result]:
        """Apply `function` to consecutive row blocks, so that a memory map is read sequentially.

        With `is_all_rows` there is one block.
        """
        n_samples = block_size = self.data.n_samples
        if not self.is_all_rows:
            block_size = max(
                _ROW_BLOCK_VALUES // self.values_per_row,
                _MIN_BLOCK_ROWS_PER_CLUSTER * labeling.n_clusters,
            )
        blocks = [slice(start, start + block_size) for start in range(0, n_samples, block_size)]
        return parallel_map(function, blocks, self.n_threads)

    def _score_labeling(self, labeling: Labeling, report_progress: ProgressCallback) -> Floats:
        """Score one labeling from only the distances that it needs."""
        row_blocks = self._map_row_blocks(labeling, labeling.build_index)
        moments = None
        if self._can_use_moments(labeling):
            moments = SilhouetteMoments(
                self.data, labeling, row_blocks, self.metric, self.n_threads
            )
        scores = np.empty(len(self.queries))
        if moments and self._has_closed_form(labeling):
            # `compute_distance_sums` may copy the query rows.
            values_per_query = max(labeling.n_clusters, self.values_per_row)
            batches = _iter_batches(len(scores), values_per_query, report_progress)
            for batch, report_batch in batches:
                queries = self.queries[batch]
                scores[batch] = labeling.score_from_table(
                    queries, moments.compute_distance_sums(queries)
                )
                report_batch(1.0)
        elif self.is_all_rows:
            order = row_blocks[0].rows
            scores[order] = self._score_pruned(
                labeling, moments, order, row_blocks, report_progress
            )
        else:
            order = np.argsort(labeling.get_sort_keys(self.queries), kind="stable")
            scores[order] = self._score_pruned(
                labeling, moments, self.queries[order], row_blocks, report_progress
            )
        return scores

    def _score_pruned(
        self,
        labeling: Labeling,
        moments: SilhouetteMoments | None,
        queries: Indices,
        row_blocks: list[ClusterIndex],
        report_progress: ProgressCallback,
    ) -> Floats:
        """Score each query against its own cluster and its candidates for the nearest cluster.

        `queries` must be sorted by cluster. If pruning would leave over half of all pairs,
        computing each symmetric pair once is cheaper.
        """

        def find_candidates(rows: Indices) -> NDArray[np.bool_]:
            if moments:
                return moments.find_candidates(rows)
            clusters = np.arange(labeling.n_clusters)[:, None]
            is_other: NDArray[np.bool_] = clusters != labeling.labels[rows]
            return is_other & (labeling.cluster_weights[:, None] > 0)

        # Predict the number of distances per query, to candidate clusters and to its own.
        sample = queries[:: 1 + len(queries) // _PRUNING_SAMPLE_SIZE].copy()
        n_other_pairs = (labeling.cluster_sizes @ find_candidates(sample)).mean()
        n_own_pairs = labeling.cluster_sizes[labeling.labels[sample]].mean()
        if self.is_all_rows:
            n_own_pairs /= 2  # by symmetry
        if self.is_all_rows and n_own_pairs + n_other_pairs > len(queries) / 2:
            if self.can_store_matrix:
                scores: Floats = self._score_from_matrix([labeling], report_progress)[0, queries]
                return scores
            if _FLOAT64_BYTES * labeling.n_clusters * len(queries) <= self.memory_budget:
                table = self._sum_all_clusters(row_blocks[0], report_progress)
                return labeling.score_from_table(queries, table)

        own_fraction = n_own_pairs / (n_own_pairs + n_other_pairs)
        report_own = scale_progress(report_progress, own_fraction)
        if self.is_all_rows:
            own_sums = self._sum_own_clusters(row_blocks[0], report_own)
        else:
            own_sums = self._sum_clusters(row_blocks, queries, labeling.labels[queries], report_own)
        nearest_means = np.full(len(queries), np.inf)
        report_others = scale_progress(report_progress, 1 - own_fraction)
        for batch, report_batch in _iter_batches(len(queries), labeling.n_clusters, report_others):
            is_candidate = find_candidates(queries[batch])
            clusters, indices = np.divmod(np.flatnonzero(is_candidate), is_candidate.shape[1])
            sums = self._sum_clusters(row_blocks, queries[batch][indices], clusters, report_batch)
            np.minimum.at(nearest_means[batch], indices, sums / labeling.cluster_weights[clusters])
        return labeling.score_from_sums(queries, own_sums, nearest_means)

    def _sum_all_clusters(self, index: ClusterIndex, report_progress: ProgressCallback) -> Floats:
        """Return the (n_clusters, n_samples) distance sums, computing each symmetric pair once.

        Columns are in the order of `index.rows`.
        """
        rows, starts, stops = index.rows, index.starts, index.stops
        i, j = np.triu_indices(len(starts))
        output_offsets = [j * len(rows) + starts[i], i * len(rows) + starts[j]]
        blocks = np.stack([starts[i], stops[i], starts[j], stops[j], *output_offsets], axis=1)
        sums = self._sum_blocks(rows, rows, blocks, len(starts) * len(rows), report_progress)
        return sums.reshape(len(starts), len(rows))

    def _sum_own_clusters(self, index: ClusterIndex, report_progress: ProgressCallback) -> Floats:
        """Return each of `index.rows`' distance sum to its own cluster, using symmetry."""
        rows, starts, stops = index.rows, index.starts, index.stops
        blocks = np.stack([starts, stops, starts, stops, starts, starts], axis=1)
        return self._sum_blocks(rows, rows, blocks, len(rows), report_progress)

    def _sum_clusters(
        self,
        row_blocks: list[ClusterIndex],
        queries: Indices,
        clusters: NDArray[np.integer[Any]],
        report_progress: ProgressCallback,
    ) -> Floats:
        """Return the distance sum from `queries[i]` to `clusters[i]`; `clusters` is sorted."""
        sums = np.zeros(len(queries))
        for index in row_blocks:
            blocks = index.build_query_blocks(clusters)
            report_block = scale_progress(report_progress, len(index.rows) / self.data.n_samples)
            sums += self._sum_blocks(queries, index.rows, blocks, len(queries), report_block)
        return sums

    def _sum_blocks(
        self,
        queries: Indices,
        references: Indices,
        blocks: Indices,
        output_size: int,
        report_progress: ProgressCallback,
    ) -> Floats:
        X = self.data.matrix_view
        kernel = dispatch.core.BlockSums(X, X, self.metric, get_thread_pool(self.n_threads))
        return kernel.sum_distance_blocks(queries, references, blocks, output_size, report_progress)


def score_precomputed(
    distances: LocalDataset,
    labeling: Labeling,
    n_threads: int,
    report_progress: ProgressCallback = ignore_progress,
) -> Floats:
    """Return every row's silhouette from the square matrix `distances`."""
    kernel = dispatch.core.PrecomputedSums(distances.matrix_view, get_thread_pool(n_threads))
    scores = np.empty(distances.n_samples)
    for batch, report_batch in _iter_batches(len(scores), labeling.n_clusters, report_progress):
        queries = np.arange(batch.start, batch.stop, dtype=np.int64)
        sums = kernel.sum_precomputed_rows(queries, labeling.labels, labeling.n_clusters)
        scores[batch] = labeling.score_from_table(queries, sums)
        report_batch(1.0)
    return scores


def _iter_batches(
    n_queries: int, values_per_query: int, report_progress: ProgressCallback
) -> Iterator[tuple[slice, ProgressCallback]]:
    """Yield slices of queries of bounded memory, each with its own progress callback."""
    batch_size = max(MIN_BATCH_QUERIES, _MAX_TABLE_ENTRIES // values_per_query)
    for start in range(0, n_queries, batch_size):
        stop = min(start + batch_size, n_queries)
        yield slice(start, stop), scale_progress(report_progress, (stop - start) / n_queries)
