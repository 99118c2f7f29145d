"""The steps of a fit that differ between in-memory and chunked data, and their selection."""

from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from fastk._data.base import Dataset
from fastk._data.chunked import ChunkedDataset
from fastk._data.local import LocalDataset
from fastk._kmeans.distributed.fit_backend import ChunkedFitBackend
from fastk._kmeans.file_backend import LargeFileFitBackend, is_large_file
from fastk._kmeans.local_backend import LocalFitBackend
from fastk._kmeans.plusplus import Seeds
from fastk._kmeans.relocation import RelocationCallback
from fastk._runtime.validation import Rng

if TYPE_CHECKING:
    from fastk._core import LloydBackend, MultiStart


class FitBackend(Protocol):
    """Seeding and Lloyd setup for one dataset. Not thread-safe.

    The seeding methods may be called at any time. `run_restarts` and `get_labels` require an
    earlier call of `create_lloyd_backend`.
    """

    def select_greedy_seeds(
        self,
        n_clusters: int,
        rng: Rng,
        given: NDArray[np.floating] | None = None,
        n_trials: int | None = None,
    ) -> Seeds:
        """Extend `given`, which has fewer than `n_clusters` centers, by greedy k-means++."""

    def select_random_seeds(self, n_clusters: int, rng: Rng) -> NDArray[np.float64]:
        """Sample rows by weight without replacement; repeat them if too few have weight > 0."""

    def create_lloyd_backend(
        self,
        max_clusters: int,
        capacity: int,
        algorithm: str,
        relocation: RelocationCallback | None,
    ) -> LloydBackend:
        """Return the kernel that makes Lloyd's data passes, with buffers for `capacity` centers."""

    def run_restarts(self, multistart: MultiStart, n_clusters: int, n_init: int, rng: Rng) -> None:
        """Add `n_init` runs to `multistart`, each seeded by greedy k-means++."""

    def get_labels(self, centers: NDArray[np.float64]) -> NDArray[np.int32]:
        """Return the labels for `centers`, the result of the last `MultiStart.get_result`."""

    def release_workers(self) -> None:
        """Free the memory that the runs hold on Dask workers. A later run allocates it again."""


def select_backend(data: Dataset, n_threads: int | None) -> FitBackend:
    """Return a new backend for `data`. This makes no pass over the rows."""
    if data.is_distributed:
        return ChunkedFitBackend(cast(ChunkedDataset, data), n_threads)
    local = cast(LocalDataset, data)
    return (LargeFileFitBackend if is_large_file(local) else LocalFitBackend)(local, n_threads)
