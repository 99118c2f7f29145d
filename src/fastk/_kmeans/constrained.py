"""k-means and assignment under limits on the cluster sizes. Sizes count rows, not weights."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastk._data.columns import FIT_PASSES, drop_unused_columns, restrict_to_used_columns
from fastk._data.local import LocalDataset
from fastk._kmeans.relocation import find_farthest_rows
from fastk._kmeans.size_limits import SizeLimits
from fastk._kmeans.solver import KMeansResult, check_center_memory, check_stopping_rule
from fastk._primitives.assignment import assign_labels, compute_assigned_distances
from fastk._primitives.screening import create_uncached_screen
from fastk._runtime import dispatch

if TYPE_CHECKING:
    from fastk._core import TransportSolver


def fit_constrained(
    data: LocalDataset,
    initial_centers: Sequence[NDArray[np.float64]],
    limits: SizeLimits,
    *,
    n_fixed: int,
    max_iter: int,
    tol: float,
    report: Callable[[int, float], None] | None,
    n_threads: int | None,
) -> KMeansResult:
    """Run once from each array in `initial_centers`, and return the best result.

    n_fixed : the number of leading centers that never move
    The result's `n_empty` omits fixed clusters, and those with an upper limit of 0.
    """
    max_iter, tol = check_stopping_rule(max_iter, tol)
    data.check_values()
    n_clusters = len(limits.lower)
    is_used = np.any([centers.any(axis=0) for centers in initial_centers], axis=0)
    data, columns = drop_unused_columns(
        data, n_clusters, n_threads, given=is_used[None].astype(np.float32), n_passes=FIT_PASSES
    )
    check_center_memory(n_clusters, data.n_features)
    data = data.to_row_major(n_threads)
    is_movable = (np.arange(n_clusters) >= n_fixed) & (limits.upper > 0)
    backend = dispatch.core.ConstrainedBackend(
        _create_solver(data, limits, n_threads),
        n_fixed,
        functools.partial(_relocate_empty_clusters, data, limits, is_movable, n_threads),
    )
    is_float32 = data.dtype == np.float32
    multistart = dispatch.core.MultiStart(
        dispatch.core.Lloyd(backend, max_iter, tol, None, is_float32, data.is_normalized, report)
    )
    for centers in initial_centers:
        multistart.run_from_centers(columns.restrict(centers))
    centers, summary = multistart.get_result()
    labels = backend.saved_labels
    del multistart, backend  # frees their buffers before another solver allocates its own
    _assign_zero_weight_rows(data, centers, limits, labels, n_threads)
    result = KMeansResult(columns.expand(centers.astype(data.dtype)), labels, **summary)
    if result.n_empty:
        is_empty = np.bincount(labels, data.weights, n_clusters) == 0
        result = result._replace(n_empty=int(np.count_nonzero(is_empty & is_movable)))
    return result


def assign_constrained(
    data: LocalDataset, centers: NDArray[np.floating], limits: SizeLimits, n_threads: int | None
) -> NDArray[np.int32]:
    """Return the labels within `limits` that minimize the weighted sum of squared distances."""
    data.check_values()
    data, centers = restrict_to_used_columns(data, centers, n_threads)
    labels = _create_solver(data.to_row_major(n_threads), limits, n_threads).assign_rows(centers)
    _assign_zero_weight_rows(data, centers, limits, labels, n_threads)
    return labels


def match_seeds_to_limits(
    data: LocalDataset,
    seeds: NDArray[np.float64],
    limits: SizeLimits,
    n_fixed: int,
    n_threads: int | None,
) -> NDArray[np.float64]:
    """Reorder `seeds[n_fixed:]`, so that a seed with more nearest rows gets larger limits."""
    midpoints = (limits.lower + limits.upper)[n_fixed:]
    if len(np.unique(midpoints)) <= 1:
        return seeds
    sizes = np.bincount(assign_labels(data, seeds, n_threads), minlength=len(seeds))[n_fixed:]
    order = np.arange(len(seeds))
    order[n_fixed + midpoints.argsort(kind="stable")] = n_fixed + sizes.argsort(kind="stable")
    return seeds[order]


def _create_solver(
    data: LocalDataset, limits: SizeLimits, n_threads: int | None
) -> TransportSolver:
    screen = create_uncached_screen(data, len(limits.lower), n_threads)
    return dispatch.core.TransportSolver(screen, *limits)


def _assign_zero_weight_rows(
    data: LocalDataset,
    centers: NDArray[np.floating],
    limits: SizeLimits,
    labels: NDArray[np.int32],
    n_threads: int | None,
) -> None:
    """Relabel the rows of weight 0 in place, by unweighted distance within the remaining limits."""
    if data.weights is None or data.weights.all():
        return
    indices = np.flatnonzero(data.weights == 0)
    sizes = np.bincount(labels[data.weights > 0], minlength=len(centers))
    remaining = SizeLimits(np.maximum(limits.lower - sizes, 0), limits.upper - sizes)
    rows = data.select_rows(indices).without_weights()
    labels[indices] = _create_solver(rows, remaining, n_threads).assign_rows(centers)


def _relocate_empty_clusters(
    data: LocalDataset,
    limits: SizeLimits,
    is_movable: NDArray[np.bool_],
    n_threads: int | None,
    centers: NDArray[np.float64],
    labels: NDArray[np.int32],
    cluster_weights: NDArray[np.float64],
) -> bool:
    """Move a row of high cost to each movable cluster of weight 0. Return whether any moved.

    A row moves only if the next assignment can keep it there: its cluster is above its lower
    limit, or can take a row of weight 0 in exchange.
    """
    targets = np.flatnonzero((cluster_weights == 0) & is_movable)
    if not targets.size:
        return False
    costs = compute_assigned_distances(data, centers, labels, n_threads)
    if data.weights is not None:
        costs *= data.weights
    sizes = np.bincount(labels, minlength=len(centers))
    surplus = sizes - limits.lower
    if not sizes[targets].any():
        costs[surplus[labels] == 0] = 0
    has_moved = False
    for target, row in zip(targets, find_farthest_rows(costs, len(targets)), strict=False):
        if sizes[target] or surplus[labels[row]] > 0:
            surplus[labels[row]] -= sizes[target] == 0
            labels[row], has_moved = target, True
    return has_moved
