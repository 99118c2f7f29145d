"""Fits one problem as `KMeans` does, or a group of small ones in one kernel call."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._batch.problems import Problems, take_entries
from fastk._data.conversion import check_values
from fastk._data.local import LocalDataset, as_centers, as_local_dataset
from fastk._data.numeric import find_large_columns
from fastk._data.weights import check_batch_weights
from fastk._kmeans.plusplus import create_seeding, get_default_trial_count
from fastk._kmeans.solver import KMeansSolver
from fastk._runtime import dispatch
from fastk._runtime.validation import as_rng, name_problem
from fastk.estimators._init import fit_from_init

# A factor. Rows that lie this many times their own size apart, as a subspace's do, are copied to
# consecutive memory before their many passes. Speed only.
_MIN_COPIED_ROW_SPACING = 4


class Fits(NamedTuple):
    """The results of problems of one shape, along the first axis."""

    centers: NDArray[np.floating]
    labels: NDArray[np.int32]
    summaries: NDArray[np.float64]  # (n_problems, 4): SSE, n_iter, converged and n_empty


class _StagingDataset(LocalDataset):
    """Holds each problem of a `ProblemBatch` in turn, so it may not cache a validation."""

    def check_values(self) -> None:
        check_values(self.values, self.name, 1)


def _create_solver(problems: Problems, data: LocalDataset, n_threads: int) -> KMeansSolver:
    return KMeansSolver(
        data, problems.n_clusters, max_iter=problems.max_iter, tol=problems.tol, n_threads=n_threads
    )


def fit_problem(problems: Problems, index: int, n_threads: int) -> Fits:
    """Fit the problem at `index`. An input error names that index."""
    with name_problem(index):
        weights = None if problems.weights is None else problems.weights[index]
        data = as_local_dataset(
            problems.matrices[index], weights, metric=problems.metric, n_threads=n_threads
        )
        if not (data.is_sparse or data.is_mapped):
            row_bytes = data.n_features * data.values.itemsize
            if abs(data.values.strides[0]) >= _MIN_COPIED_ROW_SPACING * row_bytes:
                data = data.take(np.arange(data.n_samples), n_threads)
        solver, rng = _create_solver(problems, data, n_threads), as_rng(problems.seeds[index])
        result = fit_from_init(
            solver, problems.inits[index], problems.n_init, rng, n_threads, refine=False
        )
    summary = result.inertia, result.n_iter, result.converged, result.n_empty
    return Fits(result.centers[None], result.labels[None], np.array([summary], np.float64))


def fit_group(problems: Problems, indices: NDArray[np.intp]) -> Fits | None:
    """Fit arrays of one shape and dtype on one thread, with the results of `fit_problem`.

    Returns None if they need `fit_problem`, which also reports any invalid input.
    """
    try:
        return _fit_stacked(problems, indices)
    except ValueError, TypeError:
        return None


def _fit_stacked(problems: Problems, indices: NDArray[np.intp]) -> Fits | None:
    values: NDArray[Any] = np.ascontiguousarray(take_entries(problems.matrices, indices))
    n_problems, n_samples, n_features = values.shape
    if values.dtype.kind in "iu" and find_large_columns(values[:, 0].ravel()).size:
        return None  # the check of their precision depends on each problem's range
    weights = None
    if problems.weights is not None:
        weights = check_batch_weights(take_entries(problems.weights, indices), *values.shape[:2])
    stacked = as_local_dataset(
        values.reshape(-1, n_features),
        None if weights is None else weights.ravel(),
        metric=problems.metric,
        n_threads=1,
    )
    if stacked.is_normalized and stacked.weights is not None:  # rows of zeros now have weight 0
        check_batch_weights(stacked.weights.reshape(n_problems, -1), n_problems, n_samples)

    arrays = stacked.values, stacked.weights, stacked.scales
    first_values, first_weights, first_scales = (
        None if array is None else array[:n_samples].copy() for array in arrays
    )
    staging = _StagingDataset(first_values, first_weights, first_scales, n_threads=1)
    batch = dispatch.core.ProblemBatch(_create_solver(problems, staging, 1).multistart)
    if not batch.is_reloadable:
        return None
    batch.load_problems(values, stacked.weights, stacked.scales)
    k = problems.n_clusters
    if isinstance(problems.inits[0], str):
        seeding = create_seeding(staging, batch.screen, k, get_default_trial_count(k))
        fits = Fits(*batch.fit_from_seeds(seeding, problems.seeds[indices], problems.n_init))
    else:
        inits = np.asanyarray(take_entries(problems.inits, indices))
        if inits.shape != (n_problems, k, n_features):
            return None
        centers = as_centers(inits.reshape(-1, n_features), staging, "init")
        fits = Fits(*batch.fit_from_centers(centers.reshape(inits.shape)))
    return fits._replace(centers=fits.centers.astype(staging.dtype, copy=False))
