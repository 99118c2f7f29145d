"""Configures the k-means kernels for one dataset, and runs fits with them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.base import Dataset
from fastk._data.columns import FIT_PASSES, drop_unused_columns
from fastk._kmeans.fit_backend import select_backend
from fastk._kmeans.relocation import RelocationCallback
from fastk._kmeans.seeding import check_n_clusters
from fastk._runtime import dispatch
from fastk._runtime.validation import Rng, check_int, check_memory, check_option, check_real

ALGORITHMS = ("auto", "lloyd", "elkan")

BREATHING_DEPTH = 5  # centers; the most that one breathe_in step adds. Affects results.
_MAX_ITERATIONS = 2**62  # iterations. Correctness: `max_iter` must fit the kernel's int64.
_SEED_RANGE = 2**53  # the number of distinct values of `rng.random()`. Affects results.
# Estimated bytes per center and feature, for `check_memory`. Affects results: rejects large inputs.
_BYTES_PER_CENTER_VALUE = 48


class KMeansResult(NamedTuple):
    centers: NDArray[np.floating]
    labels: NDArray[np.int32]  # a lazy Dask array if the data is distributed
    inertia: float
    n_iter: int
    converged: bool
    n_empty: int  # clusters left empty because X has too few distinct rows
    shift: float  # the sum of squared center shifts in the last iteration


def check_stopping_rule(max_iter: Any, tol: Any) -> tuple[int, float]:
    """Validate `max_iter` and `tol`, and return them as the kernel takes them."""
    return min(check_int("max_iter", max_iter, 1), _MAX_ITERATIONS), check_real("tol", tol, 0)


def check_center_memory(n_centers: int, n_features: int) -> None:
    """Raise MemoryError if the copies of the centers that a fit needs do not fit in memory."""
    check_memory(
        _BYTES_PER_CENTER_VALUE * n_centers * n_features, "Ask for fewer clusters or features."
    )


class KMeansSolver:
    """Fits up to `max_clusters` clusters to `data`, which it encodes once. Not thread-safe.

    threshold : the convergence limit on `shift`; None means `tol` times the mean variance
    report : called as `report(iteration, inertia)` after each assignment step
    relocation : replaces `relocate_empty_clusters`, and permits `max_clusters > n_samples`
    dtype : of the centers; None means `data.dtype`
    """

    def __init__(
        self,
        data: Dataset,
        max_clusters: int,
        *,
        algorithm: str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        threshold: float | None = None,
        report: Callable[[int, float], None] | None = None,
        relocation: RelocationCallback | None = None,
        dtype: np.dtype[Any] | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.data = data
        self.dtype = data.dtype if dtype is None else dtype
        self.max_clusters = max_clusters if relocation else check_n_clusters(max_clusters, data)
        check_option("algorithm", algorithm, ALGORITHMS)
        max_iter, tol = check_stopping_rule(max_iter, tol)
        self._algorithm, self._max_iter, self._tol = algorithm, max_iter, tol
        self._threshold, self._report, self._relocation = threshold, report, relocation
        self._n_threads = n_threads
        self._create_kernels(None)

    def _create_kernels(self, given: NDArray[np.floating] | None) -> None:
        """Create the kernels, in the columns that the data or the `given` centers use."""
        capacity = self.max_clusters + min(BREATHING_DEPTH, self.max_clusters) + 1
        data, self._columns = drop_unused_columns(
            self.data, self.max_clusters, self._n_threads, given=given, n_passes=FIT_PASSES
        )
        check_center_memory(capacity, data.n_features)

        self._backend = select_backend(data, self._n_threads)
        lloyd_backend = self._backend.create_lloyd_backend(
            self.max_clusters, capacity, self._algorithm, self._relocation
        )
        is_float32 = self.dtype == np.float32
        self.lloyd = dispatch.core.Lloyd(
            lloyd_backend,
            self._max_iter,
            self._tol,
            self._threshold,
            is_float32,
            data.is_normalized,
            self._report,
        )
        self.multistart = dispatch.core.MultiStart(self.lloyd)

    def fit(
        self,
        n_clusters: int,
        rng: Rng,
        *,
        n_init: int = 1,
        refine: bool = False,
        start: NDArray[np.floating] | None = None,
    ) -> KMeansResult:
        """Return the best of `n_init` runs, each seeded by greedy k-means++.

        The first run begins from `start`, if given, truncated or extended to `n_clusters` centers.
        """
        if start is not None:
            (start,) = self._restrict_centers([start])
        self.multistart.reset_best()
        try:
            if start is not None or n_init == 1:
                # A separate seeding frees its buffers before Lloyd's loop allocates its own.
                self.multistart.run_from_centers(self._init_centers(n_clusters, rng, start))
                n_init -= 1
            if n_init:
                self._backend.run_restarts(self.multistart, n_clusters, n_init, rng)
            return self._finish_fit(rng, refine)
        finally:
            self._backend.release_workers()

    def fit_from_centers(
        self, initial_centers: Iterable[NDArray[np.floating]], rng: Rng, *, refine: bool = False
    ) -> KMeansResult:
        """Run once from each array in `initial_centers`, and return the best result."""
        initial_centers = self._restrict_centers(initial_centers)
        self.multistart.reset_best()
        try:
            for centers in initial_centers:
                self.multistart.run_from_centers(centers)
            return self._finish_fit(rng, refine)
        finally:
            self._backend.release_workers()

    def _restrict_centers(
        self, initial_centers: Iterable[NDArray[np.floating]]
    ) -> Iterable[NDArray[np.floating]]:
        """Return each array in the kernels' columns, after extending those to cover all arrays."""
        if self._columns.indices is None:
            return initial_centers
        restricted: list[NDArray[np.floating]] = []
        for centers in initial_centers:
            if not (previous := self._columns).covers(centers):
                is_kept = centers.any(axis=0)
                is_kept[previous.indices] = True
                self._create_kernels(is_kept[None].astype(np.float32))
                restricted = [self._columns.restrict(previous.expand(c)) for c in restricted]
            restricted.append(self._columns.restrict(centers))
        return restricted

    def _init_centers(
        self, n_clusters: int, rng: Rng, given: NDArray[np.floating] | None
    ) -> NDArray[np.float64]:
        if given is not None and len(given) >= n_clusters:
            return np.asarray(given[:n_clusters], np.float64)
        return self._backend.select_greedy_seeds(n_clusters, rng, given).centers

    def _finish_fit(self, rng: Rng, refine: bool) -> KMeansResult:
        if refine:
            self.multistart.refine_best(BREATHING_DEPTH, int(rng.random() * _SEED_RANGE))
        centers, summary = self.multistart.get_result()
        labels = self._backend.get_labels(centers)
        return KMeansResult(self._columns.expand(centers.astype(self.dtype)), labels, **summary)
