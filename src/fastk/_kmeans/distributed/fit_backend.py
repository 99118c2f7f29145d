"""The `FitBackend` of chunked data."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastk._data.chunked import ChunkedDataset
from fastk._kmeans.distributed.backend import ChunkedBackend
from fastk._kmeans.distributed.cached_passes import KernelOptions
from fastk._kmeans.distributed.seeding import draw_rows, select_sampled_seeds
from fastk._kmeans.plusplus import Seeds
from fastk._kmeans.relocation import RelocationCallback
from fastk._primitives.assignment import assign_labels
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool
from fastk._runtime.validation import Rng

if TYPE_CHECKING:
    from fastk._core import CallbackBackend, MultiStart


class ChunkedFitBackend:
    """Implements `FitBackend`. It ignores `relocation`. The labels of Dask data are lazy."""

    _passes: ChunkedBackend

    def __init__(self, data: ChunkedDataset, n_threads: int | None) -> None:
        self._data, self._n_threads = data, n_threads

    def select_greedy_seeds(
        self,
        n_clusters: int,
        rng: Rng,
        given: NDArray[np.floating] | None = None,
        n_trials: int | None = None,
    ) -> Seeds:
        return select_sampled_seeds(self._data, n_clusters, rng, self._n_threads, given, n_trials)

    def select_random_seeds(self, n_clusters: int, rng: Rng) -> NDArray[np.float64]:
        rows = draw_rows(self._data, n_clusters, rng, self._n_threads).row_indices
        return self._data.take(np.resize(rows, n_clusters)).gather_dense(slice(None))

    def create_lloyd_backend(
        self,
        max_clusters: int,
        capacity: int,
        algorithm: str,
        relocation: RelocationCallback | None,
    ) -> CallbackBackend:
        options = KernelOptions(max_clusters, capacity, algorithm, self._data.n_samples)
        self._passes = ChunkedBackend(self._data, options, self._n_threads)
        pool = get_thread_pool(self._n_threads)
        return dispatch.core.CallbackBackend(self._passes, pool, capacity, self._data.n_features)

    def run_restarts(self, multistart: MultiStart, n_clusters: int, n_init: int, rng: Rng) -> None:
        for _ in range(n_init):
            multistart.run_from_centers(self.select_greedy_seeds(n_clusters, rng).centers)

    def get_labels(self, centers: NDArray[np.float64]) -> NDArray[np.int32]:
        labels: NDArray[np.int32] = self._data.map_rows(
            assign_labels, centers.copy(), n_threads=self._n_threads
        )
        return labels

    def release_workers(self) -> None:
        self._passes.release_workers()
