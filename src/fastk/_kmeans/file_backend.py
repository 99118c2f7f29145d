"""The `FitBackend` of a memory-mapped file that is too large for the system to cache."""

import os
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastk._data.disk import DiskDataset
from fastk._data.local import LocalDataset
from fastk._kmeans.distributed.seeding import select_sampled_seeds
from fastk._kmeans.local_backend import LocalFitBackend
from fastk._kmeans.plusplus import Seeds
from fastk._runtime.validation import Rng

if TYPE_CHECKING:
    from fastk._core import MultiStart

# Of the physical memory. A smaller file keeps the seeds of the same rows in memory, as it must for
# the arrays that joblib maps into its workers. Affects results.
_MIN_MEMORY_FRACTION = 0.5


def is_large_file(data: LocalDataset) -> bool:
    """Whether `data` is a whole memory-mapped file that each pass would read from the disk."""
    if not (data.is_mapped and type(data) is LocalDataset and os.name == "posix"):
        return False
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return bool(data.values.nbytes > _MIN_MEMORY_FRACTION * physical_bytes)


class LargeFileFitBackend(LocalFitBackend):
    """Seeds on a sample, in a number of passes that does not grow with `n_clusters`."""

    def select_greedy_seeds(
        self,
        n_clusters: int,
        rng: Rng,
        given: NDArray[np.floating] | None = None,
        n_trials: int | None = None,
    ) -> Seeds:
        data = self._data
        chunks = DiskDataset(data.values, data.weights, is_normalized=data.is_normalized)
        return select_sampled_seeds(chunks, n_clusters, rng, self._n_threads, given, n_trials)

    def run_restarts(self, multistart: MultiStart, n_clusters: int, n_init: int, rng: Rng) -> None:
        for _ in range(n_init):
            multistart.run_from_centers(self.select_greedy_seeds(n_clusters, rng).centers)
