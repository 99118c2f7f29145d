"""Lloyd's data passes over chunks: each broadcasts the centers and merges chunk results."""

from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from fastk._data.chunked import Chunk, ChunkedDataset
from fastk._kmeans.distributed.cached_passes import (
    CachedPasses,
    KernelOptions,
    create_cached_passes,
)
from fastk._kmeans.distributed.relocation import relocate_and_accumulate
from fastk._primitives.assignment import assign_labels, assign_with_distances, compute_inertia
from fastk._primitives.statistics import (
    ClusterStatistics,
    compute_statistics,
    merge_statistics,
    validate_if_out_of_range,
)

if TYPE_CHECKING:
    from fastk._data.dask import DaskDataset

type _FarRow = tuple[float, NDArray[np.float64]]  # squared distance to its center; the row


class ChunkedBackend:
    """The callbacks of `core.CallbackBackend`. `centers` is float64 (n_clusters, n_features)."""

    def __init__(self, data: ChunkedDataset, options: KernelOptions, n_threads: int | None) -> None:
        self.data, self.options, self.n_threads = data, options, n_threads
        self._cached: CachedPasses | None = None

    def assign_and_accumulate(
        self, centers: NDArray[np.float64], is_first: bool
    ) -> ClusterStatistics:
        """Assign each row to its nearest center, and return the cluster statistics."""
        if is_first and self._cached is None and not self.data.is_mapped:
            data = cast("DaskDataset", self.data)
            self._cached = create_cached_passes(data, self.options, self.n_threads)
        if self._cached is not None:
            return self._cached.assign_and_accumulate(centers, is_first)
        statistics = self.data.reduce(
            _assign_and_accumulate, merge_statistics, centers, n_threads=self.n_threads
        )
        return validate_if_out_of_range(self.data, statistics)

    def relocate_empty_clusters(self, centers: NDArray[np.float64]) -> ClusterStatistics | None:
        """Return the statistics after filling empty clusters, or None if no row can move."""
        statistics = relocate_and_accumulate(self.data, centers, self.n_threads)
        if statistics is not None and self._cached is not None:
            self._cached.invalidate_statistics()
        return statistics

    def release_workers(self) -> None:
        if self._cached is not None:
            self._cached.release()
            self._cached = None

    def compute_utilities(self, centers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return, for each center, the increase in inertia if it were removed."""
        return self.data.reduce(_compute_utilities, np.add, centers, n_threads=self.n_threads)

    def find_farthest_row(self, centers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the row of weight > 0 that is farthest from its nearest center."""
        return self.data.reduce(
            _find_farthest_row, _select_farther, centers, n_threads=self.n_threads
        )[1]


def _select_farther(first: _FarRow, second: _FarRow) -> _FarRow:
    return second if second[0] > first[0] else first


def _find_farthest_row(chunk: Chunk, centers: NDArray[np.float64], n_threads: int) -> _FarRow:
    squared_distances = assign_with_distances(chunk, centers, n_threads)[1]
    if chunk.weights is not None:
        squared_distances[chunk.weights == 0] = -1
    return squared_distances.max(), chunk.gather_dense([squared_distances.argmax()])[0]


def _assign_and_accumulate(
    chunk: Chunk, centers: NDArray[np.float64], n_threads: int
) -> ClusterStatistics:
    labels = assign_labels(chunk, centers, n_threads)
    return compute_statistics(chunk, labels, len(centers), n_threads)


def _compute_utilities(
    chunk: Chunk, centers: NDArray[np.float64], n_threads: int
) -> NDArray[np.float64]:
    labels = assign_labels(chunk, centers, n_threads)
    sizes = np.bincount(labels, minlength=len(centers))
    member_indices = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes))
    utilities = np.zeros(len(centers))
    for cluster in np.flatnonzero(sizes):
        rows, other_centers = (
            chunk.take(member_indices[cluster]),
            np.delete(centers, cluster, axis=0),
        )
        inertia = compute_inertia(rows, centers[cluster : cluster + 1], n_threads)
        utilities[cluster] = compute_inertia(rows, other_centers, n_threads) - inertia
    return utilities
