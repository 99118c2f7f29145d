"""The `FitBackend` of in-memory data."""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastk._data.distinct import DistinctRows
from fastk._data.local import LocalDataset
from fastk._kmeans.deduplication import deduplicate_rows
from fastk._kmeans.plusplus import (
    Seeds,
    count_uniforms,
    create_seeding,
    get_default_trial_count,
    run_kmeans_plusplus,
)
from fastk._kmeans.relocation import RelocationCallback, relocate_empty_clusters
from fastk._primitives.projection import create_projection
from fastk._primitives.screening import MAPPED_DATA_MAX_BYTES, create_fit_screen
from fastk._runtime import dispatch
from fastk._runtime.validation import Rng, check_memory

if TYPE_CHECKING:
    from fastk._core import LocalBackend, MultiStart, Screen

BOUND_BUDGET_FRACTION = 0.25  # fraction of the data's size that bounds may use. Speed only.
BOUND_BUDGET_BYTES = 2**25  # bytes that bounds may use beyond that fraction. Speed only.
_BOUND_BYTES = np.dtype(np.float32).itemsize


class LocalFitBackend:
    """Implements `FitBackend`. Once `create_lloyd_backend` has encoded X, seedings reuse that."""

    _kernel: LocalBackend

    def __init__(self, data: LocalDataset, n_threads: int | None) -> None:
        self._data, self._n_threads = data, n_threads
        self._fitted_rows = data  # or its `DistinctRows`, after `create_lloyd_backend`
        self._screen: Screen | None = None

    def select_greedy_seeds(
        self,
        n_clusters: int,
        rng: Rng,
        given: NDArray[np.floating] | None = None,
        n_trials: int | None = None,
    ) -> Seeds:
        return run_kmeans_plusplus(
            self._fitted_rows, n_clusters, rng, self._n_threads, given, n_trials, self._screen
        )

    def select_random_seeds(self, n_clusters: int, rng: Rng) -> NDArray[np.float64]:
        data = self._data
        if data.weights is None:
            return data.gather_dense(_sample_distinct_indices(data.n_samples, n_clusters, rng))
        probabilities = data.weights / data.weights.sum()
        count = min(n_clusters, int(np.count_nonzero(probabilities)))
        indices = rng.choice(data.n_samples, size=count, replace=False, p=probabilities)
        return data.gather_dense(np.resize(indices, n_clusters))

    def create_lloyd_backend(
        self,
        max_clusters: int,
        capacity: int,
        algorithm: str,
        relocation: RelocationCallback | None,
    ) -> LocalBackend:
        if relocation is None:  # a callback expects the labels of all rows
            self._fitted_rows = deduplicate_rows(self._data, max_clusters, self._n_threads)
        data = self._fitted_rows.to_row_major(self._n_threads)
        max_bounds = compute_max_bounds(data, max_clusters, algorithm)
        self._screen = create_fit_screen(data, self._n_threads, max_clusters)
        relocation = relocation or functools.partial(relocate_empty_clusters, data, self._n_threads)
        projection = functools.partial(create_projection, data, self._n_threads)
        self._kernel = dispatch.core.LocalBackend(
            self._screen, capacity, max_bounds, algorithm == "elkan", projection, relocation
        )
        return self._kernel

    def run_restarts(self, multistart: MultiStart, n_clusters: int, n_init: int, rng: Rng) -> None:
        assert self._screen is not None
        n_trials = get_default_trial_count(n_clusters)
        seeding = create_seeding(self._fitted_rows, self._screen, n_clusters, n_trials)
        uniforms = rng.random((n_init, count_uniforms(n_clusters, n_trials)))
        multistart.run_from_seedings(seeding, uniforms)

    def get_labels(self, centers: NDArray[np.float64]) -> NDArray[np.int32]:
        labels, rows = self._kernel.take_labels(), self._fitted_rows
        return labels.take(rows.inverse) if isinstance(rows, DistinctRows) else labels

    def release_workers(self) -> None:
        pass


def _sample_distinct_indices(n_samples: int, count: int, rng: Rng) -> NDArray[np.intp]:
    """Reproduce `RandomState.choice(replace=False)` with uniform `p`, without its O(n) cost."""
    indices = np.empty(0, np.intp)
    while len(indices) < min(count, n_samples):
        # Draw ranks among the unselected indices, then map them to indices.
        ranks = (rng.random(count - len(indices)) * (n_samples - len(indices))).astype(np.intp)
        drawn = ranks + np.searchsorted(np.sort(indices) - np.arange(len(indices)), ranks, "right")
        indices = np.concatenate([indices, list(dict.fromkeys(drawn.tolist()))])
    return np.resize(indices, count)


def compute_max_bounds(
    data: LocalDataset, n_clusters: int, algorithm: str, share: float = 1
) -> int:
    """Return the maximum number of lower bounds per row. The kernel may use fewer, for speed.

    share : the fraction of the whole input that `data` is
    """
    if algorithm == "lloyd":
        return 0
    if algorithm == "elkan":
        n_groups = math.ceil(n_clusters / dispatch.core.MIN_GROUP_SIZE)
        check_memory(
            _BOUND_BYTES * n_groups * data.n_samples,
            'The bounds of algorithm="elkan" do not fit: use algorithm="auto".',
        )
        return n_groups
    if data.is_mapped:  # the budget also covers one upper bound per row
        return max(0, MAPPED_DATA_MAX_BYTES // (_BOUND_BYTES * data.n_samples) - 1)
    row_bytes = data.n_stored_values * data.dtype.itemsize / data.n_samples
    row_budget = BOUND_BUDGET_FRACTION * row_bytes + share * BOUND_BUDGET_BYTES / data.n_samples
    return max(1, int(row_budget / _BOUND_BYTES))
