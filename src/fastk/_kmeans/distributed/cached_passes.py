"""Lloyd's passes over persisted chunks, which keep their codes, labels and bounds on the workers.

After a run's first pass, a chunk returns only the sums over its rows that changed cluster. They
are a function of the previous and the current centers, which each task receives. So a task whose
cache was lost or spilled repeats the previous assignment, and returns the same bits.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.chunked import Chunk
from fastk._data.local import LocalDataset
from fastk._kmeans.local_backend import compute_max_bounds
from fastk._primitives.projection import create_projection
from fastk._primitives.screening import compute_cache_budget, create_fit_screen
from fastk._primitives.statistics import (
    ClusterStatistics,
    compute_statistics,
    merge_statistics,
    validate_if_out_of_range,
)
from fastk._runtime import dispatch
lazy from fastk._data.dask import CachedChunks, DaskDataset

type _Floats = NDArray[np.float64]

# Of the workers' memory limit, for X and the caches; Dask spills above it. Affects the rounding.
_MAX_MEMORY_FRACTION = 0.6
# The largest ratio of a sum's absolute terms to the sum, before a full pass. Affects results.
_MAX_CANCELLATION = 2.0**12


class KernelOptions(NamedTuple):
    max_clusters: int
    capacity: int
    algorithm: str
    n_samples: int  # of the whole dataset


class _Sums(NamedTuple):
    """Each cluster's weighted sums over rows x, about its center c. A removed row is subtracted."""

    weights: _Floats
    offsets: _Floats  # of x - c
    squares: _Floats  # of ‖x - c‖²
    magnitudes: _Floats  # (2, n_clusters): `weights` and `squares` with every term added


class CachedPasses:
    """Updates the statistics of a run incrementally. `release` frees the workers' caches."""

    def __init__(
        self,
        data: DaskDataset,
        options: KernelOptions,
        cache_sizes: list[int],
        n_threads: int | None,
    ) -> None:
        self._data, self._options, self._n_threads = data, options, n_threads
        self._chunks = CachedChunks(data, cache_sizes)
        # The last pass's centers and statistics, and the magnitudes since the last full pass.
        self._last: tuple[_Floats, ClusterStatistics, _Floats] | None = None

    def assign_and_accumulate(self, centers: _Floats, is_first: bool) -> ClusterStatistics:
        """Return the statistics of the rows' nearest centers. `is_first` starts a run."""
        last, self._last = self._last, None
        if last is not None and not is_first:
            previous_centers, statistics, magnitudes = last
            changes = self._chunks.reduce(
                _sum_changes,
                _add_sums,
                self._options,
                previous_centers,
                centers,
                n_threads=self._n_threads,
            )
            statistics, magnitudes = _apply_changes(statistics, magnitudes, changes, centers)
            if (magnitudes / _MAX_CANCELLATION <= [statistics.weights, statistics.scatters]).all():
                self._last = centers, statistics, magnitudes
                return statistics
        statistics = self._chunks.reduce(
            _accumulate_all,
            merge_statistics,
            self._options,
            centers,
            is_first,
            n_threads=self._n_threads,
        )
        self._last = centers, statistics, np.zeros((2, len(centers)))
        return validate_if_out_of_range(self._data, statistics)

    def invalidate_statistics(self) -> None:
        """Make the next pass a full one."""
        self._last = None

    def release(self) -> None:
        self._chunks.release()


def create_cached_passes(
    data: DaskDataset, options: KernelOptions, n_threads: int | None
) -> CachedPasses | None:
    """Return None unless X is persisted, and the workers' memory holds the caches too."""
    if not data.runner.is_resident(data.blocks):
        return None
    sizes = data.reduce(_estimate_bytes, operator.add, options, n_threads=n_threads)
    if sum(map(sum, sizes)) > _MAX_MEMORY_FRACTION * data.runner.get_memory_limit():
        return None
    return CachedPasses(data, options, [cache_bytes for _, cache_bytes in sizes], n_threads)


def _sum_about_centers(statistics: ClusterStatistics, centers: _Floats) -> _Sums:
    weights = statistics.weights
    offsets = statistics.reference_points - centers
    offsets += statistics.offsets
    squares = statistics.scatters + weights * np.einsum("ij,ij->i", offsets, offsets)
    offsets *= weights[:, None]
    return _Sums(weights, offsets, squares, np.array([weights, squares]))


def _add_sums(first: _Sums, second: _Sums) -> _Sums:
    return _Sums(*map(np.add, first, second, strict=True))


def _apply_changes(
    statistics: ClusterStatistics, magnitudes: _Floats, changes: _Sums, centers: _Floats
) -> tuple[ClusterStatistics, _Floats]:
    """Return the new statistics and magnitudes. An unchanged cluster keeps its bits."""
    sums = _add_sums(_sum_about_centers(statistics, centers), changes)
    offsets = sums.offsets / np.where(sums.weights > 0, sums.weights, 1)[:, None]
    scatters = sums.squares - sums.weights * np.einsum("ij,ij->i", offsets, offsets)
    is_changed = changes.magnitudes[0] > 0
    updated = ClusterStatistics(
        sums.weights,
        np.where(is_changed[:, None], centers, statistics.reference_points),
        np.where(is_changed[:, None], offsets, statistics.offsets),
        np.where(is_changed, scatters, statistics.scatters),
    )
    return updated, magnitudes + np.where(is_changed, sums.magnitudes, 0)


# The code below runs on the workers.


class _Assigner:
    """The assignment kernel of one chunk, and its last result."""

    def __init__(self, chunk: Chunk, options: KernelOptions, n_threads: int) -> None:
        self.rows = rows = chunk.to_row_major(n_threads)
        self._kernel = dispatch.core.ChunkAssignment(
            create_fit_screen(rows, n_threads, options.max_clusters),
            options.capacity,
            _compute_max_bounds(rows, options),
            options.algorithm == "elkan",
            functools.partial(create_projection, rows, n_threads),
        )
        self._last: tuple[_Floats, NDArray[np.int32]] | None = None

    def assign_labels(self, centers: _Floats, is_first: bool) -> NDArray[np.int32]:
        """Return the labels for `centers`, in a buffer that the second call from now reuses."""
        last, self._last = self._last, None
        if last is None or not np.array_equal(last[0], centers):
            last = centers, self._kernel.assign_rows(centers, is_first)
        self._last = last
        return last[1]

    def sum_changes(self, previous_centers: _Floats, centers: _Floats) -> _Sums:
        """Return the sums over the rows whose label differs between the two sets of centers."""
        self.assign_labels(previous_centers, True)
        self._last = None  # forces an assignment, even if the centers are equal
        self.assign_labels(centers, False)
        return _Sums(*self._kernel.sum_changes())


def _get_assigner(
    chunk: Chunk, state: dict[str, Any], options: KernelOptions, n_threads: int
) -> _Assigner:
    if not state:
        state["assigner"] = _Assigner(chunk, options, n_threads)
    assigner: _Assigner = state["assigner"]
    return assigner


def _accumulate_all(
    chunk: Chunk,
    state: dict[str, Any],
    options: KernelOptions,
    centers: _Floats,
    is_first: bool,
    n_threads: int,
) -> ClusterStatistics:
    assigner = _get_assigner(chunk, state, options, n_threads)
    labels = assigner.assign_labels(centers, is_first)
    return compute_statistics(assigner.rows, labels, len(centers), n_threads)


def _sum_changes(
    chunk: Chunk,
    state: dict[str, Any],
    options: KernelOptions,
    previous_centers: _Floats,
    centers: _Floats,
    n_threads: int,
) -> _Sums:
    return _get_assigner(chunk, state, options, n_threads).sum_changes(previous_centers, centers)


def _compute_max_bounds(rows: LocalDataset, options: KernelOptions) -> int:
    share = rows.n_samples / options.n_samples
    return compute_max_bounds(rows, options.max_clusters, options.algorithm, share)


def _estimate_bytes(chunk: Chunk, options: KernelOptions, n_threads: int) -> list[tuple[int, int]]:
    """Return the size of the chunk and an estimate for its cache. Speed only.

    The cache has codes of 4 bytes per value, or 2 if quantized and projected; any converted copy of
    the rows; the bounds, which for quantized rows take a byte per center if that fits; 32 more
    bytes per row; and 48 bytes per value of the centers.
    """
    rows = chunk.to_row_major(n_threads)
    is_quantized = create_fit_screen(rows, n_threads, options.max_clusters).is_quantized
    n_groups = math.ceil(options.capacity / dispatch.core.MIN_GROUP_SIZE)
    bound_bytes = 4 * min(n_groups, _compute_max_bounds(rows, options))  # per row
    free_bytes = compute_cache_budget(rows) / rows.n_samples - rows.n_features
    if is_quantized and bound_bytes and options.capacity <= free_bytes:
        bound_bytes = max(bound_bytes, options.capacity)
    chunk_bytes = rows.n_stored_values * (rows.values.dtype.itemsize + 4 * rows.is_sparse)
    cache_bytes = (
        rows.n_stored_values * (2 if is_quantized else 4)
        + chunk_bytes * (rows.is_copy or rows.feature_names is not None)
        + rows.n_samples * (32 + bound_bytes)
        + 48 * options.capacity * rows.n_features
    )
    return [(chunk_bytes, cache_bytes)]
