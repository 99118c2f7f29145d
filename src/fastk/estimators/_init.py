"""Resolves the estimators' `init` and `n_init`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._canopy.seeding import select_canopy_seeds
from fastk._data.base import Dataset
from fastk._data.conversion import as_matrix
from fastk._data.dataframe import is_tabular
from fastk._data.local import as_centers
from fastk._kmeans.seeding import select_greedy_seeds, select_random_seeds
from fastk._kmeans.solver import KMeansResult, KMeansSolver
from fastk._runtime.validation import Rng, check_int, check_option

INITS = ("k-means++", "random", "canopy")

AUTO_N_INIT = 10  # runs for n_init="auto" with a random init, as in scikit-learn. Affects results.


def resolve_n_init(init: Any, n_init: Any, auto_n_init: int, estimator_name: str) -> int:
    """Return the number of runs. "auto" is `auto_n_init` for "random" or a callable, else 1."""
    if isinstance(init, str):
        check_option("init", init, INITS)
    if isinstance(n_init, str):
        check_option("n_init", n_init, ["auto"])
        is_random = callable(init) or (isinstance(init, str) and init == "random")
        return auto_n_init if is_random else 1
    run_count = check_int("n_init", n_init, 1)
    if run_count > 1 and not (isinstance(init, str) or callable(init)):
        warnings.warn(
            f"Explicit initial center position passed: performing only one init in "
            f"{estimator_name} instead of n_init={run_count}.",
            RuntimeWarning,
            stacklevel=3,
        )
        return 1
    return run_count


def fit_from_init(
    solver: KMeansSolver, init: Any, n_init: int, rng: Rng, n_threads: int | None, *, refine: bool
) -> KMeansResult:
    """Return the best of `n_init` runs of `solver`, each started as `init` says."""
    if isinstance(init, str) and init == "k-means++":
        return solver.fit(solver.max_clusters, rng, n_init=n_init, refine=refine)
    initial_centers = (
        init_centers(init, solver.data, solver.max_clusters, rng, n_threads) for _ in range(n_init)
    )
    return solver.fit_from_centers(initial_centers, rng, refine=refine)


def init_centers(
    init: Any, data: Dataset, n_clusters: int, rng: Rng, n_threads: int | None
) -> NDArray[np.float64]:
    """Return one set of initial centers, of shape (n_clusters, n_features)."""
    if isinstance(init, str):
        if init == "random":
            return select_random_seeds(data, n_clusters, rng)
        seeds = select_canopy_seeds(data, n_clusters, rng, n_threads) if init == "canopy" else None
        return select_greedy_seeds(data, n_clusters, rng, n_threads, given=seeds)[0]
    centers = _call_init(init, data, n_clusters, rng) if callable(init) else init
    shape = np.shape(as_matrix(centers, "init") if is_tabular(centers) else centers)
    if len(shape) != 2 or shape[0] != n_clusters:
        raise ValueError(
            f"The shape of the initial centers {shape} does not match the number of clusters "
            f"{n_clusters}."
        )
    if shape[1] != data.n_features:
        raise ValueError(
            f"The shape of the initial centers {shape} does not match the number of features of "
            f"the data {data.n_features}."
        )
    return as_centers(centers, data, "init")


def _call_init(init: Callable[..., Any], data: Dataset, n_clusters: int, rng: Rng) -> Any:
    data.check_values()
    values = data.values if data.is_mapped else data.values.astype(data.dtype, copy=False)
    return init(values, n_clusters, random_state=rng)
