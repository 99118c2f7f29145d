"""`ConstrainedKMeans`. Pickles name this module, so the class stays here."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.local import LocalDataset, as_centers
from fastk._kmeans.constrained import assign_constrained, fit_constrained, match_seeds_to_limits
from fastk._kmeans.seeding import check_n_clusters, select_greedy_seeds, warn_empty_clusters
from fastk._kmeans.size_limits import SizeLimits, resolve_size_limits
from fastk._runtime.validation import Rng, Seed, as_rng
from fastk.estimators._base import CenterEstimator
from fastk.estimators._init import AUTO_N_INIT, init_centers, resolve_n_init


class ConstrainedKMeans(CenterEstimator):
    """k-means with limits on the cluster sizes, and with optional fixed centers.

    Each iteration finds an assignment of minimum inertia within the limits (Bradley, Bennett and
    Demiriz 2000). `predict`, `transform` and `score` ignore the limits; `predict_constrained`
    applies them.

    Parameters
    ----------
    n_clusters : int, default 8
        Including the fixed centers.
    size_min, size_max : int or array-like of shape (n_clusters,), optional
        The least and the greatest number of rows in each cluster.
    balanced : bool, default False
        Make the sizes differ by at most 1. `size_min` and `size_max` apply as well.
    fixed_centers : array-like of shape (n_fixed, n_features), optional
        The first centers, which never move. Like all centers, they are rounded to float32 if X is
        float32, and scaled to length 1 for `metric="cosine"`.
    init : {"k-means++", "random", "canopy"}, array or callable, default "k-means++"
        As in `KMeans`. `fixed_centers` replace the first rows of an array, or of a callable's
        result; "k-means++" continues from them.
    n_init, max_iter, tol, verbose, random_state, metric, n_threads
        As in `KMeans`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        float32 if X is, and otherwise float64.
    labels_ : int32 array of shape (n_samples,)
        An assignment to `cluster_centers_` of minimum inertia within the limits.
    inertia_ : float
        The weighted sum of squared distances from the rows to the centers of their `labels_`.
    n_iter_ : int
    converged_ : bool
        False if the run was stopped by `max_iter`.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if X has column names.

    Examples
    --------
    >>> X = [[0], [1], [2], [10]]
    >>> model = ConstrainedKMeans(2, balanced=True, init=[[0], [10]]).fit(X)
    >>> model.labels_, model.cluster_centers_.ravel()
    (array([0, 0, 1, 1], dtype=int32), array([0.5, 6. ]))
    >>> model.predict(X)
    array([0, 0, 0, 1], dtype=int32)
    """

    inertia_: float
    n_iter_: int
    converged_: bool

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: ArrayLike | None = None,
        size_max: ArrayLike | None = None,
        balanced: bool = False,
        fixed_centers: Any = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        metric: str = "euclidean",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.balanced = balanced
        self.fixed_centers = fixed_centers
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.metric = metric
        self.n_threads = n_threads

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            Weights each row in the inertia and in its center. Every row counts as 1 in the sizes,
            even with weight 0.
        """
        data = self._read_local_dataset(X, sample_weight)
        n_clusters = check_n_clusters(self.n_clusters, data)
        limits = self._resolve_limits(data, n_clusters)
        fixed = self._read_fixed_centers(data, n_clusters)
        n_init = resolve_n_init(self.init, self.n_init, AUTO_N_INIT, type(self).__name__)
        rng = as_rng(self.random_state)
        result = fit_constrained(
            data,
            [self._init_centers(data, limits, fixed, rng) for _ in range(n_init)],
            limits,
            n_fixed=len(fixed),
            max_iter=self.max_iter,
            tol=self.tol,
            report=self._print_iteration if self.verbose else None,
            n_threads=self.n_threads,
        )
        warn_empty_clusters(result.n_empty, n_clusters)
        return self._set_fitted(
            data,
            cluster_centers_=result.centers,
            labels_=result.labels,
            inertia_=self._convert_inertia(result.inertia),
            n_iter_=result.n_iter,
            converged_=result.converged,
        )

    def predict_constrained(
        self, X: Any, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.int32]:
        """Return the labels of minimum inertia for which the rows of X alone meet the size limits.

        The arguments are those of `fit`. To apply other limits, call `set_params` first.
        """
        data = self._read_for_fitted_model(self._read_local_dataset, X, sample_weight)
        limits = self._resolve_limits(data, len(self.cluster_centers_))
        return assign_constrained(data, self.cluster_centers_, limits, self.n_threads)

    def _resolve_limits(self, data: LocalDataset, n_clusters: int) -> SizeLimits:
        return resolve_size_limits(
            self.size_min, self.size_max, self.balanced, data.n_samples, n_clusters
        )

    def _read_fixed_centers(self, data: LocalDataset, n_clusters: int) -> NDArray[np.float64]:
        if self.fixed_centers is None:
            return np.empty((0, data.n_features))
        fixed = as_centers(self.fixed_centers, data, "fixed_centers")
        if len(fixed) > n_clusters:
            raise ValueError(
                f"fixed_centers has {len(fixed)} rows, more than n_clusters={n_clusters}."
            )
        return fixed

    def _init_centers(
        self, data: LocalDataset, limits: SizeLimits, fixed: NDArray[np.float64], rng: Rng
    ) -> NDArray[np.float64]:
        n_clusters, n_fixed, is_named = len(limits.lower), len(fixed), isinstance(self.init, str)
        if n_fixed and is_named and self.init == "k-means++":
            centers = select_greedy_seeds(
                data, n_clusters, rng, self.n_threads, given=fixed
            ).centers
        else:
            centers = init_centers(self.init, data, n_clusters, rng, self.n_threads)
        centers[:n_fixed] = fixed
        if is_named:
            return match_seeds_to_limits(data, centers, limits, n_fixed, self.n_threads)
        return centers
