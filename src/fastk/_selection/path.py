"""k-means fits of one data set at many values of k, which every method shares."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastk._data.columns import FIT_PASSES, drop_unused_columns
from fastk._data.local import LocalDataset
from fastk._kmeans.solver import KMeansSolver
from fastk._primitives.assignment import assign_labels
from fastk._primitives.statistics import compute_statistics
from fastk._runtime.progress import ProgressCallback, ignore_progress
from fastk._runtime.threads import resolve_thread_count
from fastk._runtime.validation import Rng, check_int

_MIN_SWEEP_CENTERS = 32  # centers in all the fits of a short sweep, in the cost model. Speed only.
_MAX_REPEATED_ROWS = 100_000  # rows that weights can stand for. Affects results.


@dataclass(frozen=True)
class FitOptions:
    """The options of the fit at each k."""

    n_init: int
    refine: bool
    n_threads: int

    @classmethod
    def from_arguments(cls, n_init: int, refine: bool, n_threads: int | None) -> Self:
        """Validate a public function's arguments."""
        if refine not in (True, False):
            raise TypeError(f"refine must be True or False, got {refine!r}.")
        return cls(check_int("n_init", n_init, 1), bool(refine), resolve_thread_count(n_threads))


def count_weighted_rows(data: LocalDataset) -> int:
    """Return the number of rows that `data` stands for: a weight above 1 counts as repeats."""
    if data.weights is None:
        return data.n_samples
    return max(round(min(data.weights.sum(), _MAX_REPEATED_ROWS)), data.n_nonzero_weights)


class KMeansPath:
    """The best centers found so far at each k, and their sum of squared errors (SSE).

    With `options.refine`, each fit is warm-started from the previous k, so the SSE is
    non-increasing in k.
    Labels are not stored: they would take 4 bytes per row for every k. `k_values` lists the
    fitted k in ascending order. `data` and `centers` have only the columns in `columns`.
    `row_count` is the sample size in the criteria's formulas; by default, `count_weighted_rows`.
    """

    def __init__(
        self, data: LocalDataset, options: FitOptions, rng: Rng, row_count: int | None = None
    ) -> None:
        self.data, self.columns = drop_unused_columns(
            data, _MIN_SWEEP_CENTERS, options.n_threads, n_passes=FIT_PASSES
        )
        self.row_count = row_count or count_weighted_rows(data)
        self.options = options
        self.k_values: list[int] = []
        self.centers: dict[int, NDArray[np.floating]] = {}
        self._sse: dict[int, float] = {}
        self._rng = rng

    def fit(
        self, k_values: Iterable[int], report_progress: ProgressCallback = ignore_progress
    ) -> None:
        """Fit those of `k_values` that have no fit yet."""
        missing = sorted(set(k_values).difference(self.k_values))
        # A solver holds an encoded copy of the data, so it lives only as long as this call.
        solver = KMeansSolver(
            self.data, max(missing + self.k_values), n_threads=self.options.n_threads
        )
        for k in missing:
            index = bisect.bisect(self.k_values, k)
            self.k_values.insert(index, k)
            self._fit_index(index, solver)
            # Refit each larger k whose SSE exceeds the new one.
            for later_index in range(index + 1, len(self.k_values)):
                if self.options.refine and self._sse[self.k_values[later_index]] > self._sse[k]:
                    self._fit_index(later_index, solver)
            report_progress(k / sum(missing))

    def get_sse(self, k_values: Iterable[int]) -> NDArray[np.float64]:
        """Return the SSE at each of `k_values`."""
        return np.array([self._sse[k] for k in k_values])

    def compute_scatter(self, k: int) -> float:
        """Return the SSE about the clusters' means, which are not the centers under cosine."""
        if not self.data.is_normalized:
            return self._sse[k]
        return float(
            compute_statistics(
                self.data, self.compute_labels(k), k, self.options.n_threads
            ).scatters.sum()
        )

    def compute_labels(self, k: int) -> NDArray[np.int32]:
        """Return each row's cluster in the fit at `k`."""
        return assign_labels(self.data, self.centers[k], self.options.n_threads)

    def _fit_index(self, index: int, solver: KMeansSolver) -> None:
        k, refine = self.k_values[index], self.options.refine
        start = self.centers[self.k_values[index - 1]] if refine and index > 0 else None
        n_init = self.options.n_init if k > 1 else 1
        fit = solver.fit(k, self._rng, n_init=n_init, refine=refine, start=start)
        self.centers[k], self._sse[k] = fit.centers, fit.inertia
