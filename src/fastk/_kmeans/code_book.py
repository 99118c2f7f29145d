"""Lloyd's algorithm with the stopping rule of `scipy.cluster.vq.kmeans`."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._primitives.assignment import assign_with_distances
from fastk._primitives.screening import create_fit_screen
from fastk._runtime import dispatch

if TYPE_CHECKING:
    from fastk._core import Screen


def fit_code_book(
    data: LocalDataset,
    initial_books: Iterable[NDArray[np.float64]],
    n_codes: int,
    threshold: float,
    n_threads: int | None,
) -> tuple[NDArray[np.float64], float]:
    """Run from each of `initial_books`; return the best code book and its distortion.

    The distortion is the mean Euclidean distance from the rows to their nearest codes. A run stops
    when it changes by at most `threshold`. Codes with no assigned row are dropped.
    """
    screen = create_fit_screen(data, n_threads, n_codes)
    results = (
        _run_until_converged(data, screen, book, threshold, n_threads) for book in initial_books
    )
    return min(results, key=lambda result: result[1])


def _run_until_converged(
    data: LocalDataset,
    screen: Screen,
    code_book: NDArray[np.float64],
    threshold: float,
    n_threads: int | None,
) -> tuple[NDArray[np.float64], float]:
    previous_distortion, distortion, kernel = -math.inf, math.inf, None
    while abs(previous_distortion - distortion) > threshold:
        if kernel is None:
            counts = np.zeros(len(code_book))
            kernel = dispatch.core.MiniBatch(data.matrix_view, code_book, counts, None)
        counts.fill(0)  # with zero counts, a mini-batch step on all rows is a Lloyd iteration
        previous_distortion, distortion = distortion, kernel.run_step(screen)[0] / data.n_samples
        if data.dtype == np.float32:  # the distortion must be that of the returned float32 codes
            kernel.round_to_float32()
        code_book = kernel.centers
        if np.count_nonzero(counts) < len(code_book):
            code_book, kernel = code_book[counts > 0], None
    # `run_step` computes the distortion before it updates the codes, so recompute it.
    squared_distances = assign_with_distances(data, code_book, n_threads)[1]
    return code_book, float(np.sqrt(squared_distances).mean())
