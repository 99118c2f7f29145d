"""Cluster means and dispersions, which bound or give a row's mean distance to each cluster."""

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._metrics.silhouette.labeling import ClusterIndex, Floats, Indices, Labeling
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool

# A segment is a range of one cluster's rows: one task, with its own partial sums. These three
# fix the summation order.
_MIN_SEGMENT_ROWS = 1024  # rows, unless the cluster ends first. Affects results.
_MAX_SEGMENTS = 1024  # segments per row block, plus one per cluster. Affects results.
_MAX_PARTIAL_SUM_VALUES = 2**20  # values in those segments' partial sums. Affects results.
# Ratio of ‖residual‖² to dispersion up to which the cross term is dropped; the relative error of
# a mean distance is then at most its square root. Affects results.
_MAX_NEGLIGIBLE_RESIDUAL = 1e-24


class SilhouetteMoments:
    """Each cluster's mean, as `means + residuals`, and its dispersion about `means`.

    The dispersion is the mean squared Euclidean distance, or under the Manhattan metric the mean
    Manhattan distance. `residuals` holds the rounding error of `means`, which matters far from
    the origin. `row_blocks` must cover every row once.
    """

    def __init__(
        self,
        data: LocalDataset,
        labeling: Labeling,
        row_blocks: list[ClusterIndex],
        metric: str,
        n_threads: int,
    ) -> None:
        self.data, self.labeling, self.n_threads = data, labeling, n_threads
        self.metric, self.is_manhattan = metric, metric == "manhattan"
        reference_rows = np.zeros(labeling.n_clusters, np.int64)
        for block in row_blocks:
            if data.weights is None:
                rows = block.rows[block.starts[block.starts < block.stops]]
            else:  # A row of zero weight may be arbitrarily far from its cluster.
                rows = block.rows[data.weights[block.rows] > 0]
            reference_rows[labeling.labels[rows]] = rows
        self.means = data.gather_dense(reference_rows)
        self.means += self._compute_moments(row_blocks)[0]
        self.residuals, self.dispersions = self._compute_moments(row_blocks)
        self.residual_norms = np.linalg.norm(self.residuals, 1 if self.is_manhattan else 2, axis=1)

    def _compute_moments(self, row_blocks: list[ClusterIndex]) -> tuple[Floats, Floats]:
        """Return each cluster's mean offset from `means` and its dispersion about `means`."""
        offsets, dispersions = np.zeros_like(self.means), np.zeros(len(self.means))
        n_segments = min(_MAX_SEGMENTS, 1 + _MAX_PARTIAL_SUM_VALUES // self.data.n_features)
        for block in row_blocks:
            segment_size = max(_MIN_SEGMENT_ROWS, len(block.rows) // n_segments)
            segment_stops = np.union1d(
                block.stops[block.stops > 0], np.arange(segment_size, len(block.rows), segment_size)
            )
            segment_labels = self.labeling.labels[block.rows[segment_stops - 1]]
            kernel = dispatch.core.Moments(self.data.matrix_view, get_thread_pool(self.n_threads))
            block_offsets, block_dispersions = kernel.compute_moments(
                block.rows, segment_stops, segment_labels, self.means, self.is_manhattan
            )
            offsets += block_offsets
            dispersions += block_dispersions
        weights = self.labeling.cluster_weights
        inverse_weights = 1 / np.where(weights > 0, weights, np.inf)
        return offsets * inverse_weights[:, None], dispersions * inverse_weights

    def _compute_distances(self, queries: Indices) -> Floats:
        """Return the (n_clusters, n_queries) distances to `means`, in the dispersions' metric."""
        kernel = dispatch.core.DistanceMatrix(
            self.data.matrix_view,
            LocalDataset(self.means).matrix_view,
            "manhattan" if self.is_manhattan else "sqeuclidean",
            get_thread_pool(self.n_threads),
        )
        distances = np.empty((len(self.means), len(queries)))
        kernel.fill_matrix(distances, queries)
        return distances

    def find_candidates(self, queries: Indices) -> NDArray[np.bool_]:
        """Return a (n_clusters, n_queries) mask of each query's possible nearest other clusters."""
        return dispatch.core.ClusterPruner().mark_candidates(
            self._compute_distances(queries),
            np.where(self.labeling.cluster_weights > 0, self.dispersions, np.inf),
            self.labeling.labels[queries].astype(np.int32, copy=False),
            self.residual_norms.max(),
            self.is_manhattan,
            get_thread_pool(self.n_threads),
        )

    def compute_distance_sums(self, queries: Indices) -> Floats:
        """Return the (n_clusters, n_queries) weighted sums of sqeuclidean or cosine distances.

        The mean squared distance from x to a cluster's rows is
        ``‖x - mean‖² + dispersion - 2 (x - mean) · residual``.
        """
        mean_distances = self._compute_distances(queries)
        mean_distances += self.dispersions[:, None]
        cluster_weights = self.labeling.cluster_weights[:, None]
        if self.metric == "cosine":
            # Cosine distance is half the squared distance between unit rows. For a zero row that
            # gives 1/2, but its cosine distance is defined as 1.
            zero_rows = np.flatnonzero(self.data.scales == 0)
            weights = None if self.data.weights is None else self.data.weights[zero_rows]
            zero_row_weights = np.bincount(
                self.labeling.labels[zero_rows], weights, len(cluster_weights)
            )
            return 0.5 * (mean_distances * cluster_weights + zero_row_weights[:, None])
        inexact_clusters = np.flatnonzero(
            self.residual_norms**2 > _MAX_NEGLIGIBLE_RESIDUAL * self.dispersions
        )
        rows = self.data.values[queries] if len(inexact_clusters) else self.means[:0]
        for cluster in inexact_clusters:
            mean, residual = self.means[cluster], self.residuals[cluster]
            if self.data.is_sparse:
                mean_distances[cluster] -= 2 * (rows @ residual - mean @ residual)
            else:
                mean_distances[cluster] -= 2 * ((rows - mean) @ residual)
        return np.maximum(mean_distances, 0) * cluster_weights
