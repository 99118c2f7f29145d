"""`KMeans` and `k_means`. Pickles name this module, so the class stays here."""

import warnings
from typing import Any, Self

from numpy.typing import ArrayLike

from fastk._kmeans.seeding import warn_empty_clusters
from fastk._kmeans.solver import KMeansResult, KMeansSolver
from fastk._runtime.validation import Seed, as_rng, check_flag
from fastk.estimators._base import CenterEstimator
from fastk.estimators._init import AUTO_N_INIT, fit_from_init, resolve_n_init


class KMeans(CenterEstimator):
    """Exact k-means clustering, as a scikit-learn estimator.

    Parameters
    ----------
    n_clusters : int, default 8
    init : {"k-means++", "random", "canopy"}, array or callable, default "k-means++"
        An array has shape (n_clusters, n_features); a callable takes `(X, n_clusters,
        random_state)` and returns one. "canopy" starts from canopy centers, and adds any that are
        missing by k-means++.
    n_init : int or "auto", default "auto"
        The number of runs; the one with the lowest inertia is kept. "auto" is 10 for "random" or
        a callable, and otherwise 1.
    max_iter : int, default 300
    tol : float, default 1e-4
        A run stops when the centers' squared shift is within `tol` times the mean variance of
        the features, and the inertia has decreased by a fraction below `10 * tol`.
    verbose : int, default 0
        Print the inertia at each iteration.
    random_state : int, RandomState or Generator, optional
    copy_x : bool, default True
        Accepted as in scikit-learn. X is never modified.
    algorithm : {"auto", "lloyd", "elkan"}, default "auto"
        All give the same result. "lloyd" stores no distance bounds, "elkan" one per row for
        every 16 centers, and "auto" the number that it estimates to be fastest.
    metric : {"euclidean", "cosine"}, default "euclidean"
        "cosine" is spherical k-means: centers have length 1, and `inertia_` sums cosine
        distances. A row of zeros gets label 0 and weight 0.
    refine : bool, default False
        Escape poor local optima by breathing k-means (Fritzke 2020): move the centers with the
        lowest utility to the clusters with the highest inertia.
    n_threads : int, optional
        By default, every core that the process may use. The result doesn't depend on it.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        float32 if X is, and otherwise float64.
    labels_ : int32 array of shape (n_samples,)
        Equal to `predict(X)`. For a Dask array it is a lazy Dask array, which pickles omit.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centers.
    n_iter_ : int
    converged_ : bool
        False if the run was stopped by `max_iter`.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if X has column names.

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> model.cluster_centers_
    array([[9., 1.],
           [0., 1.]])
    >>> model.predict([[1, 1], [8, 1]])
    array([1, 0], dtype=int32)
    """

    inertia_: float
    n_iter_: int
    converged_: bool

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        metric: str = "euclidean",
        refine: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.refine = refine
        self.n_threads = n_threads

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster X.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight is equivalent to that many copies of the row; 0 excludes it.
        """
        data = self._read_dataset(X, sample_weight)
        n_init = resolve_n_init(self.init, self.n_init, AUTO_N_INIT, type(self).__name__)
        rng, refine = as_rng(self.random_state), check_flag("refine", self.refine)
        solver = KMeansSolver(
            data,
            self.n_clusters,
            algorithm=self.algorithm,
            max_iter=self.max_iter,
            tol=self.tol,
            report=self._print_iteration if self.verbose else None,
            n_threads=self.n_threads,
        )
        if self.algorithm == "elkan" and self.n_clusters == 1:
            message = "algorithm='elkan' doesn't make sense for a single cluster: it saves nothing."
            warnings.warn(message, RuntimeWarning, stacklevel=2)

        result = fit_from_init(solver, self.init, n_init, rng, self.n_threads, refine=refine)
        if self.verbose:
            print(_describe_stop(result, solver.lloyd.threshold))
        warn_empty_clusters(result.n_empty, self.n_clusters)
        return self._set_fitted(
            data,
            cluster_centers_=result.centers,
            labels_=result.labels,
            inertia_=self._convert_inertia(result.inertia),
            n_iter_=result.n_iter,
            converged_=result.converged,
            _n_init=n_init,
        )


def _describe_stop(result: KMeansResult, threshold: float) -> str:
    if not result.converged:
        return f"Stopped after max_iter={result.n_iter} iterations, without converging."
    reason = f"center shift {result.shift} within tolerance {threshold}"
    if result.shift == 0:
        reason = f"strict convergence ({reason})"
    return f"Converged at iteration {result.n_iter - 1}: {reason}."


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    init: Any = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    verbose: int = False,
    tol: float = 1e-4,
    random_state: Seed = None,
    copy_x: bool = True,
    algorithm: str = "auto",
    return_n_iter: bool = False,
    metric: str = "euclidean",
    refine: bool = False,
    n_threads: int | None = None,
) -> tuple[Any, ...]:
    """Cluster X by k-means, in one call.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), optional
    init, n_init, max_iter, verbose, tol, random_state, copy_x, algorithm, metric, refine, n_threads
        As in `KMeans`.
    return_n_iter : bool, default False

    Returns
    -------
    centers, labels, inertia, and `n_iter` if `return_n_iter` is True

    Examples
    --------
    >>> centers, labels, inertia = k_means([[0], [2], [10], [12]], 2, random_state=0)
    >>> centers.ravel(), inertia
    (array([11.,  1.]), 4.0)
    """
    model = KMeans(
        n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        verbose=verbose,
        random_state=random_state,
        copy_x=copy_x,
        algorithm=algorithm,
        metric=metric,
        refine=refine,
        n_threads=n_threads,
    ).fit(X, sample_weight=sample_weight)
    results = (model.cluster_centers_, model.labels_, model.inertia_)
    return (*results, model.n_iter_) if return_n_iter else results
