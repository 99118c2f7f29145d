"""`BisectingKMeans`. Pickles name this module, so the class stays here."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.columns import FIT_PASSES, drop_unused_columns
from fastk._data.local import LocalDataset
from fastk._kmeans.bisecting import BisectionTree, fit_bisecting, traverse_tree
from fastk._kmeans.seeding import check_n_clusters, warn_empty_clusters
from fastk._kmeans.solver import ALGORITHMS, KMeansResult, KMeansSolver
from fastk._runtime.threads import resolve_thread_count
from fastk._runtime.validation import Seed, as_rng, check_int, check_option, check_real
from fastk.estimators._base import CenterEstimator
from fastk.estimators._init import INITS, init_centers

STRATEGIES = ("biggest_inertia", "largest_cluster")


class BisectingKMeans(CenterEstimator):
    """Clustering by repeated splits in two, each an exact k-means, as a scikit-learn estimator.

    Parameters
    ----------
    n_clusters : int, default 8
    init : {"random", "k-means++", "canopy"} or callable, default "random"
        For each split. A callable takes `(X, 2, random_state)` and returns two centers.
    n_init : int, default 1
        The number of runs for each split; the one with the lowest inertia is kept.
    random_state : int, RandomState or Generator, optional
    max_iter : int, default 300
        For each run.
    verbose : int, default 0
        Print the inertia at each iteration, and the centers of each split.
    tol : float, default 1e-4
        A run stops when the centers' squared shift is within `tol`, which is not scaled, and
        the inertia has decreased by a fraction below `10 * tol`.
    copy_x : bool, default True
        Accepted as in scikit-learn. X is never modified.
    algorithm : {"auto", "lloyd", "elkan"}, default "auto"
        As in `KMeans`: all give the same result.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}, default "biggest_inertia"
        Split next the cluster with the most inertia, or the one with the most rows. A cluster
        whose rows are all equal is skipped.
    metric : {"euclidean", "cosine"}, default "euclidean"
        "cosine" makes each split a spherical k-means: centers have length 1, and `inertia_` sums
        cosine distances. A row of zeros gets label 0 and weight 0.
    n_threads : int, optional
        By default, every core that the process may use. The result doesn't depend on it.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The leaves of the tree of splits, from left to right.
    labels_ : int32 array of shape (n_samples,)
        Equal to `predict(X)`.
    inertia_ : float
        The weighted sum of squared distances from the rows to their assigned centers.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if X has column names.

    Examples
    --------
    >>> model = BisectingKMeans(3, random_state=0).fit([[0], [2], [20], [22], [90], [92]])
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [1.0, 21.0, 91.0]
    >>> model.cluster_centers_[model.predict([[25]])]
    array([[21.]])
    """

    inertia_: float
    _split_centers: NDArray[np.floating]
    _split_children: NDArray[np.int64]

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: Seed = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "auto",
        bisecting_strategy: str = "biggest_inertia",
        metric: str = "euclidean",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.metric = metric
        self.n_threads = n_threads

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 0 excludes the row.
        """
        data = self._read_local_dataset(X, sample_weight)
        n_clusters = check_n_clusters(self.n_clusters, data)
        init = self.init if callable(self.init) else check_option("init", self.init, INITS)
        n_init = check_int("n_init", self.n_init, 1)
        max_iter = check_int("max_iter", self.max_iter, 1)
        tol = check_real("tol", self.tol, 0)
        algorithm = check_option("algorithm", self.algorithm, ALGORITHMS)
        strategy = check_option("bisecting_strategy", self.bisecting_strategy, STRATEGIES)
        rng, n_threads = as_rng(self.random_state), resolve_thread_count(self.n_threads)
        # A callable `init` receives all columns; each split then drops the unused ones by itself.
        compact, columns = drop_unused_columns(
            data, n_clusters, n_threads, n_passes=0 if callable(init) else FIT_PASSES
        )

        def split_cluster(cluster: LocalDataset) -> KMeansResult:
            solver = KMeansSolver(
                cluster,
                2,
                algorithm=algorithm,
                max_iter=max_iter,
                tol=tol,
                threshold=tol,
                report=self._print_iteration if self.verbose else None,
                n_threads=n_threads,
            )
            init_data = cluster
            if init not in ("random", "k-means++"):
                # "canopy" and callables need the rows with nonzero weight as one array.
                init_data = cluster.drop_zero_weights(n_threads)
            initial_centers = (
                init_centers(init, init_data, 2, rng, n_threads) for _ in range(n_init)
            )
            split = solver.fit_from_centers(initial_centers, rng)
            if self.verbose:
                print(f"New centroids from bisection: {columns.expand(split.centers)}")
            return split

        result = fit_bisecting(
            compact, n_clusters, split_cluster, strategy == "largest_cluster", n_threads
        )
        warn_empty_clusters(result.n_empty, n_clusters)
        return self._set_fitted(
            data,
            cluster_centers_=columns.expand(result.centers),
            labels_=result.labels,
            inertia_=self._convert_inertia(result.inertia),
            _split_centers=columns.expand(result.tree.centers),
            _split_children=result.tree.children,
        )

    def predict(self, X: Any) -> NDArray[np.int32]:
        """Return the leaf that each row of X reaches by taking the nearer center at every split.

        That is not always the nearest of `cluster_centers_`.
        """
        data = self._read_for_fitted_model(self._read_dataset, X)
        tree = BisectionTree(self._split_centers, self._split_children)
        return data.map_rows(traverse_tree, tree, n_threads=self.n_threads)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_pickle_format"] == 1:  # format 1 has no `metric` parameter
            state = state | {"metric": "euclidean"}
        super().__setstate__(state)
