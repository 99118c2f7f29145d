"""Selection of initial centers. For the same seed, the random draws match scikit-learn's."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from sklearn.exceptions import ConvergenceWarning

from fastk._data.base import Dataset
from fastk._data.columns import FIT_PASSES, drop_unused_columns
from fastk._data.local import as_local_dataset
from fastk._kmeans.fit_backend import select_backend
from fastk._kmeans.plusplus import Seeds
from fastk._runtime.validation import KMEANS_METRICS, Rng, Seed, as_rng, check_int, check_option


def check_n_clusters(n_clusters: Any, data: Dataset) -> int:
    """Validate `n_clusters` against `data`, and return it as an int."""
    count = check_int("n_clusters", n_clusters, 1)
    if data.n_samples < count:
        raise ValueError(f"n_samples={data.n_samples} should be >= n_clusters={count}.")
    if data.is_normalized and data.n_nonzero_weights == 0:
        raise ValueError(
            'Every row of X with weight > 0 is all zeros, so has no direction for metric="cosine".'
        )
    return count


def warn_empty_clusters(n_empty: int, n_clusters: int) -> None:
    if n_empty:
        warnings.warn(
            f"Number of distinct clusters ({n_clusters - n_empty}) found smaller than n_clusters "
            f"({n_clusters}). Possibly due to duplicate points in X.",
            ConvergenceWarning,
            stacklevel=3,
        )


def warn_empty_batch_clusters(n_empty: NDArray[np.integer[Any]], n_clusters: int) -> None:
    """Warn once for a batch, given the number of empty clusters in each problem."""
    if (problems := np.flatnonzero(n_empty)).size:
        warnings.warn(
            f"Number of distinct clusters found smaller than n_clusters ({n_clusters}) in "
            f"{len(problems)} of {len(n_empty)} problems: problem {problems[0]} has "
            f"{n_clusters - n_empty[problems[0]]}. Possibly due to duplicate points.",
            ConvergenceWarning,
            stacklevel=3,
        )


def select_greedy_seeds(
    data: Dataset,
    n_clusters: int,
    rng: Rng,
    n_threads: int | None,
    *,
    given: NDArray[np.floating] | None = None,
    n_trials: int | None = None,
) -> Seeds:
    """Return `given`, truncated or extended by greedy k-means++ to `n_clusters` centers."""
    if given is not None and len(given) >= n_clusters:
        return Seeds(np.asarray(given[:n_clusters], np.float64), np.empty(0, np.int64))
    data, columns = drop_unused_columns(
        data, n_clusters, n_threads, given=given, n_passes=FIT_PASSES
    )
    given = None if given is None else columns.restrict(given)
    seeds = select_backend(data, n_threads).select_greedy_seeds(n_clusters, rng, given, n_trials)
    return seeds._replace(centers=columns.expand(seeds.centers))


def select_random_seeds(data: Dataset, n_clusters: int, rng: Rng) -> NDArray[np.float64]:
    """Sample rows by weight without replacement; repeat them if too few have weight > 0."""
    return select_backend(data, None).select_random_seeds(n_clusters, rng)


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: ArrayLike | None = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
    metric: str = "euclidean",
    n_threads: int | None = None,
) -> tuple[NDArray[np.floating], NDArray[np.int64]]:
    """Select initial centers by greedy k-means++ (Arthur and Vassilvitskii 2007).

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), optional
        A row of weight 0 is never selected.
    x_squared_norms : array-like of shape (n_samples,), optional
        Accepted for compatibility with scikit-learn; only its length is checked.
    random_state : int, RandomState or Generator, optional
    n_local_trials : int, optional
        The number of candidate rows per center; by default `2 + int(log(n_clusters))`.
    metric : {"euclidean", "cosine"}, default "euclidean"
        With "cosine", the centers are unit vectors, and a row of zeros is never selected.
    n_threads : int, optional
        By default, every core that the process may use.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    indices : int64 array of shape (n_clusters,)
        The row index in X of each center. If X has fewer than `n_clusters` distinct rows, some
        indices repeat, with a `ConvergenceWarning`.

    Examples
    --------
    >>> centers, indices = kmeans_plusplus([[0], [1], [10], [11]], 2, random_state=0)
    >>> centers.ravel(), indices
    (array([10.,  1.]), array([2, 1]))
    """
    check_option("metric", metric, KMEANS_METRICS)
    data = as_local_dataset(X, sample_weight, metric=metric, n_threads=n_threads)
    n_clusters = check_n_clusters(n_clusters, data)
    if x_squared_norms is not None and np.shape(x_squared_norms)[:1] != (data.n_samples,):
        raise ValueError(
            f"The length of x_squared_norms {np.shape(x_squared_norms)} should be equal to the "
            f"length of n_samples {data.n_samples}."
        )
    n_trials = None if n_local_trials is None else check_int("n_local_trials", n_local_trials, 1)
    centers, indices = select_greedy_seeds(
        data, n_clusters, as_rng(random_state), n_threads, n_trials=n_trials
    )
    # Once every distinct row is a center, the kernel repeats the first row of weight > 0.
    if indices[-1] == (0 if data.weights is None else (data.weights > 0).argmax()):
        warn_empty_clusters(n_clusters - len(np.unique(centers, axis=0)), n_clusters)
    return centers.astype(data.dtype, copy=False), indices
