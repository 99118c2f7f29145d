"""Replaces repeated rows, as in images and counts, with one weighted row each."""

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool


class DistinctRows(LocalDataset):
    """A copy of the distinct rows of `source`, in order, each with the total weight of its copies.

    inverse : int32 (source.n_samples,), the index here of each row of `source`
    """

    def __init__(
        self,
        source: LocalDataset,
        first_rows: NDArray[np.int64],
        inverse: NDArray[np.int32],
        n_threads: int | None,
    ) -> None:
        rows = source.take(first_rows, n_threads)
        weights = np.bincount(inverse, source.weights).astype(np.float64, copy=False)
        super().__init__(rows.values, weights, rows.scales, is_copy=True, parent=source)
        self.source, self.inverse = source, inverse


def find_distinct_rows(
    data: LocalDataset, n_threads: int | None
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return the `first_rows` and `inverse` of `DistinctRows`."""
    finder = dispatch.core.DistinctRowFinder(data.matrix_view, get_thread_pool(n_threads))
    return finder.find_distinct_rows()
