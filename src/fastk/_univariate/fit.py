"""`fit_kmeans_1d` and its result."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.conversion import as_matrix, check_values, read_matrix
from fastk._data.numeric import find_large_columns
from fastk._data.storage import reject_chunked
from fastk._data.weights import check_batch_weights, check_weights
from fastk._kmeans.seeding import warn_empty_batch_clusters, warn_empty_clusters
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool, run_by_cost
from fastk._runtime.validation import check_int, name_problem, reject_masked
from fastk._univariate.pruning import find_centers_by_pruning, is_pruning_faster
from fastk._univariate.sorting import SortedValues, sort_in_parallel, sort_rows
lazy from fastk._data import dataframe, series

_TASK_VALUES = 2**15  # values; shorter rows share a task, to amortize its Python calls. Speed only.
# In the units of the values; a problem with only smaller centers is checked for a spread too small
# to square. Correctness: distinct values near a larger center differ by more than `MIN_SPREAD`.
_MIN_UNCHECKED_CENTER = 1e-100


@dataclass(frozen=True, eq=False)
class KMeans1DResult:
    """The result of `fit_kmeans_1d`. For a batch, each field has one entry per row.

    Attributes
    ----------
    centers : float64 array of shape (n_clusters,)
        Ascending.
    labels : int32 array of shape (n_values,)
        The index of each value's nearest center.
    breaks : float64 array of shape (n_clusters - 1,)
        The inclusive upper limit of each cluster but the last, halfway to the next center.
        `np.searchsorted(breaks, values)` gives `labels`, and bins new values alike.
    inertia : float
        The weighted sum of squared distances from the values to their centers.

    Examples
    --------
    >>> result = fit_kmeans_1d([1, 3, 10, 12], 2)
    >>> np.searchsorted(result.breaks, [0, 6, 7])
    array([0, 0, 1])
    """

    centers: NDArray[np.float64]
    labels: NDArray[np.int32] = field(repr=False)
    breaks: NDArray[np.float64]
    inertia: float | NDArray[np.float64]


def fit_kmeans_1d(
    values: Any,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    n_threads: int | None = None,
) -> KMeans1DResult:
    """Find the clustering of 1-D values with the least inertia: the global optimum.

    Parameters
    ----------
    values : array-like of shape (n_values,) or (n_batches, n_values)
        Each row of 2-D input is a separate problem.
    n_clusters : int
        With fewer distinct values, the last center repeats, with a `ConvergenceWarning`.
    sample_weight : array-like of shape (n_values,) or of the shape of `values`, optional
        An integer weight is equivalent to that many copies of the value; 0 excludes it.
    n_threads : int, optional
        By default, every core that the process may use. The result doesn't depend on it.

    Returns
    -------
    KMeans1DResult

    Examples
    --------
    >>> result = fit_kmeans_1d([12, 1, 30, 3, 10], 3)
    >>> result
    KMeans1DResult(centers=array([ 2., 11., 30.]), breaks=array([ 6.5, 20.5]), inertia=4.0)
    >>> result.labels
    array([1, 0, 2, 0, 1], dtype=int32)
    """
    n_clusters = check_int("n_clusters", n_clusters, 1)
    rows, is_batch = _read_rows(values, n_threads)
    n_rows, n_values = rows.shape
    if n_values < n_clusters:
        advice = " Each row of 2-D values is one problem: pass a column as 1-D." if is_batch else ""
        raise ValueError(f"n_values={n_values} should be >= n_clusters={n_clusters}.{advice}")
    if is_batch and np.ndim(sample_weight) > 1:  # type: ignore[arg-type]
        weights = check_batch_weights(sample_weight, n_rows, n_values)
    elif (weights := check_weights(sample_weight, n_values)) is not None:
        weights = np.broadcast_to(weights, rows.shape)

    centers, breaks = np.empty((n_rows, n_clusters)), np.empty((n_rows, n_clusters - 1))
    labels, inertias = np.empty(rows.shape, np.int32), np.empty(n_rows)

    def fit_rows(part: slice, n_task_threads: int) -> None:
        block = rows[part] if isinstance(rows, np.ndarray) else rows[part].toarray()
        block_weights = None if weights is None else np.ascontiguousarray(weights[part])
        centers[part] = _find_centers(block, block_weights, n_clusters, n_task_threads)
        breaks[part] = _compute_breaks(centers[part])
        inertias[part] = dispatch.core.BreakLabeler().assign_labels(
            dispatch.core.MatrixView(block, None, None, None),
            block_weights,
            centers[part],
            breaks[part],
            labels[part],
            get_thread_pool(n_task_threads),
        )

    step = max(1, _TASK_VALUES // n_values)
    parts = [slice(start, start + step) for start in range(0, n_rows, step)]
    run_by_cost(fit_rows, parts, [1] * len(parts), n_threads)
    n_empty = np.isinf(breaks).sum(axis=1)
    if not is_batch:
        warn_empty_clusters(int(n_empty[0]), n_clusters)
        return KMeans1DResult(centers[0], labels[0], breaks[0], float(inertias[0]))
    for row in np.flatnonzero(np.abs(centers).max(axis=1) < _MIN_UNCHECKED_CENTER).tolist():
        with name_problem(row):
            check_values(as_matrix(rows[row : row + 1].T), "values", n_threads)
    warn_empty_batch_clusters(n_empty, n_clusters)
    return KMeans1DResult(centers, labels, breaks, inertias)


def _read_rows(values: Any, n_threads: int | None) -> tuple[Any, bool]:
    """Return a validated matrix with one problem in each row, and whether `values` is a batch."""
    reject_chunked("values", values)
    reject_masked("values", values)
    feature_names = None
    if type(values) is not np.ndarray and dataframe.is_tabular(values):
        if series.is_scalar_series(values, "values"):
            values = series.read_scalar_series(values, "values")[:, 0]
        else:
            values, feature_names = read_matrix(values, "values")
    array: Any = values if hasattr(values, "nnz") else np.asarray(values)
    if array.ndim not in (1, 2):
        raise ValueError(f"values must be 1-D or 2-D, got an array of rank {array.ndim}.")
    if 0 in array.shape:
        raise ValueError(f"values is empty: it has shape {array.shape}.")
    is_rounded = array.dtype.kind == "f" and isinstance(values, list | tuple)
    if is_rounded and find_large_columns(array[..., :1].ravel()).size:
        array = np.asarray(values, dtype=object)  # lets `as_matrix` see the integers
    if array.ndim == 1:
        column = as_matrix((array.toarray() if hasattr(array, "nnz") else array)[:, None], "values")
        check_values(column, "values", n_threads)
        return column.T, False
    # `as_matrix` checks the precision of integers by column, and here a problem is a row.
    is_dense = isinstance(array, np.ndarray)
    rows = as_matrix(array.T, "values.T").T if is_dense else as_matrix(array, "values")
    check_values(rows, "values", n_threads, feature_names)
    return rows, True


def _find_centers(
    rows: NDArray[Any], weights: NDArray[np.float64] | None, n_clusters: int, n_threads: int
) -> NDArray[np.float64]:
    """Return each row's optimal centers, of shape (n_rows, n_clusters)."""
    if rows.shape[1] <= _TASK_VALUES:
        data = sort_rows(rows, weights)
    else:
        (row,) = rows
        data = sort_in_parallel(row, None if weights is None else weights[0], n_threads)
        if is_pruning_faster(len(data.values), n_clusters):
            return find_centers_by_pruning(data, n_clusters, n_threads)[None]
        data = SortedValues(data.values[None], data.weights)
    solver = dispatch.core.OptimalPartition(get_thread_pool(n_threads), data.values.shape[1])
    return solver.compute_centers(np.asarray(data.values, np.float64), data.weights, n_clusters)


def _compute_breaks(centers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the midpoints, rounded towards the lower center; infinity before a repeated one."""
    lower, upper = centers[:, :-1], centers[:, 1:]
    midpoints = (lower + upper) / 2
    is_nearer_upper = midpoints - lower > upper - midpoints
    midpoints[is_nearer_upper] = np.nextafter(midpoints[is_nearer_upper], -np.inf)
    return np.where(lower < upper, midpoints, np.inf)
