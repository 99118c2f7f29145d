"""The values of k to fit: the caller's, or a geometric grid refined around candidate elbows."""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from fastk._data.local import LocalDataset
from fastk._metrics.scores import compute_variance_ratio
from fastk._runtime.progress import ProgressCallback, scale_progress
from fastk._runtime.validation import Rng, check_int
from fastk._selection.curvature import find_elbows
from fastk._selection.path import FitOptions, KMeansPath

MAX_DEFAULT_K = 200  # clusters; the upper limit of the default grid. Affects results.
N_CANDIDATES = 3  # elbows of the log SSE that are examined. Affects results.
_GRID_RATIO = 1.2  # ratio of consecutive k in the coarse grid. Affects results.
_COARSE_GRID_PROGRESS = 0.75  # fraction of the progress bar that the coarse grid takes


def check_k_values(k_values: Iterable[int] | None, n_samples: int) -> list[int] | None:
    """Return `k_values` validated, sorted and deduplicated."""
    if k_values is None:
        return None
    if not isinstance(k_values, Iterable):
        raise TypeError(
            f"k_values must be a sequence of integers such as range(1, 11), got {k_values!r}."
        )
    unique_k = set()
    for value in k_values:
        k = check_int("each of k_values", value, 1)
        if k > n_samples:
            raise ValueError(f"k_values contains {k}, which exceeds n_samples={n_samples}.")
        unique_k.add(k)
    if not unique_k:
        raise ValueError("k_values is empty.")
    return sorted(unique_k)


def fit_k_grid(
    data: LocalDataset,
    k_values: list[int] | None,
    options: FitOptions,
    rng: Rng,
    report_progress: ProgressCallback,
    *,
    for_elbows: bool = False,
    max_k: int | None = None,
    row_count: int | None = None,
) -> tuple[KMeansPath, list[int]]:
    """Fit k=1 and `k_values`, or an adaptive grid if None; return the fits and the grid.

    The sharpness at either end of the grid needs fits outside it. Those are added if `for_elbows`
    is set or the grid is adaptive. `max_k` replaces the adaptive grid's default upper limit.
    """
    path, limit = KMeansPath(data, options, rng, row_count), data.n_nonzero_weights
    grid = k_values or _build_coarse_grid(min(max_k or compute_max_k(path.row_count), limit))
    auxiliary_k = [1]
    if for_elbows or not k_values:
        neighbors = [grid[0] - 1, grid[-1] + 1, math.ceil(grid[-1] * _GRID_RATIO) + 1]
        auxiliary_k += [k for k in neighbors if 1 <= k <= limit]
    if k_values:
        path.fit(grid + auxiliary_k, report_progress)
        return path, grid

    path.fit(grid + auxiliary_k, scale_progress(report_progress, _COARSE_GRID_PROGRESS))
    while midpoints := _find_adjacent_midpoints(find_candidates(path, grid), grid):
        path.fit(midpoints)
        grid = sorted(grid + midpoints)
    report_progress(1 - _COARSE_GRID_PROGRESS)
    return path, grid


def compute_max_k(row_count: int) -> int:
    """Return the default upper limit of the grid."""
    return min(math.isqrt(2 * row_count), MAX_DEFAULT_K)


def _build_coarse_grid(max_k: int) -> list[int]:
    grid = [1]
    while grid[-1] < max_k:
        grid.append(min(max(grid[-1] + 1, int(grid[-1] * _GRID_RATIO)), max_k))
    return grid


def find_candidates(path: KMeansPath, grid: list[int]) -> set[int]:
    """Return the values of k around which to refine `grid`."""
    candidates = {
        *find_elbows(path, grid, N_CANDIDATES, log=True),
        *find_elbows(path, grid, 1, log=False),
    }
    # An elbow between two grid points has low sharpness, but the variance ratio peaks near it.
    sse = path.get_sse(grid)
    ratios = [
        compute_variance_ratio(sse[0] - within, within, path.row_count, k)
        for k, within in zip(grid[1:], sse[1:], strict=True)
    ]
    if ratios:
        candidates.add(grid[1 + int(np.argmax(ratios))])
    return candidates


def _find_adjacent_midpoints(candidates: set[int], grid: list[int]) -> list[int]:
    return [
        (low + high) // 2
        for low, high in pairwise(grid)
        if high - low > 1 and candidates & {low, high}
    ]
