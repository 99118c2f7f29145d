"""`MiniBatchKMeans`. Pickles name this module, so the class stays here."""

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.columns import ColumnSubset
from fastk._data.local import LocalDataset
from fastk._kmeans.minibatch import (
    BatchSampler,
    LabelResult,
    LogCallback,
    MiniBatchSolver,
    MiniBatchState,
    compute_mean_variance,
    fill_empty_clusters,
    label_rows,
    may_have_empty_clusters,
    restrict_state,
    run_minibatch_steps,
    select_best_init,
)
from fastk._kmeans.seeding import check_n_clusters, warn_empty_clusters
from fastk._primitives.statistics import check_cluster_memory
from fastk._runtime.validation import Rng, Seed, as_rng, check_flag, check_int, check_real
from fastk.estimators._base import CenterEstimator
from fastk.estimators._init import init_centers, resolve_n_init

_AUTO_N_INIT = 3  # inits for n_init="auto" with a random init, as in scikit-learn. Affects results.

# The default init_size in units of batch_size, or of n_clusters if that leaves too few rows, as in
# scikit-learn. Affects results.
_INIT_SIZE_FACTOR = 3


class MiniBatchKMeans(CenterEstimator):
    """k-means on small random batches (Sculley 2010), as a scikit-learn estimator.

    Parameters
    ----------
    n_clusters : int, default 8
    init : {"k-means++", "random", "canopy"}, array or callable, default "k-means++"
        As in `KMeans`, on a sample of `init_size` rows.
    max_iter : int, default 100
        The maximum number of passes over the data in `fit`.
    batch_size : int, default 1024
    verbose : int, default 0
        Print the inertia at each step.
    compute_labels : bool, default True
        Finish by labeling every row, for `labels_` and an exact `inertia_`.
    random_state : int, RandomState or Generator, optional
    tol : float, default 0
        If positive, stop when the centers' squared shift in a step is within `tol` times the
        mean variance of the features.
    max_no_improvement : int or None, default 10
        Stop when the smoothed inertia has not decreased for this many steps.
    init_size : int, optional
        By default `3 * batch_size`, or `3 * n_clusters` if that leaves too few rows.
    n_init : int or "auto", default "auto"
        The number of initializations to evaluate; only the best is run. "auto" is 3 for "random"
        or a callable, and otherwise 1.
    reassignment_ratio : float, default 0.01
        A center whose count is below this fraction of the largest count moves to a random row,
        unless it has rows and no other center is within 5 times the batch's root-mean-square
        distance from row to center.
    metric : {"euclidean", "cosine"}, default "euclidean"
        "cosine" is spherical k-means: centers have length 1, and `inertia_` sums cosine
        distances. A row of zeros gets label 0 and weight 0.
    n_threads : int, optional
        By default, every core that the process may use. The result doesn't depend on it.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        float32 if the first X is, and otherwise float64.
    labels_ : int32 array of shape (n_samples,)
        Equal to `predict` of the last X. Only with `compute_labels`.
    inertia_ : float
        Of the last X. Without `compute_labels`, `fit` estimates it from the last batches.
    n_iter_ : int
        The number of passes over the data that `fit` started.
    n_steps_ : int
        The number of batches processed.
    converged_ : bool
        False if `fit` was stopped by `max_iter`.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if X has column names.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, random_state=0)
    >>> for batch in ([[0.0], [10.0]], [[2.0], [12.0]]):
    ...     model = model.partial_fit(batch)
    >>> model.cluster_centers_
    array([[11.],
           [ 1.]])
    """

    inertia_: float
    n_iter_: int
    n_steps_: int
    converged_: bool
    _counts: NDArray[np.float64]
    _lengths: NDArray[np.float64]
    _n_unchecked: int
    _batch_size: int
    _stream: np.random.RandomState | None = None  # `partial_fit`'s generator, for an int seed

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Seed = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.n_threads = n_threads

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster X, from scratch. No cluster is empty if X has `n_clusters` distinct rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            Rows are sampled with probability proportional to it; 0 excludes a row.
        """
        data = source = self._read_local_dataset(X, sample_weight).to_row_major(self.n_threads)
        rng = as_rng(self.random_state)
        sampler = BatchSampler(data, rng)
        n_init = resolve_n_init(self.init, self.n_init, _AUTO_N_INIT, type(self).__name__)
        batch_size, init_size = self._resolve_sizes(sampler)
        max_iter, tol, max_no_improvement = self._check_stopping_criteria()
        centers = select_best_init(
            sampler,
            lambda sample: self._init_centers(sample, rng),
            n_init,
            init_size,
            self._log,
            self.n_threads,
        )
        state = MiniBatchState.from_centers(centers, data.dtype)
        del centers  # at full width, they can be most of the fit's memory
        state, data, columns = restrict_state(state, data, self.n_threads)
        if data is not source:
            sampler = BatchSampler(data, rng)
        solver = self._create_solver(state, data, rng)
        threshold = tol and tol * compute_mean_variance(data, self.n_threads)
        result = run_minibatch_steps(
            solver, sampler, batch_size, max_iter, threshold, max_no_improvement, self._log
        )

        state = trained_state = solver.get_state()
        total_weight = data.n_samples if data.weights is None else float(data.weights.sum())
        labeling, inertia = None, result.mean_inertia * total_weight
        if not check_flag("compute_labels", self.compute_labels):
            data.check_values()  # the batches may have missed an invalid row
        if self.compute_labels or may_have_empty_clusters(data, state.centers, self.n_threads):
            state, labeling, n_empty = fill_empty_clusters(trained_state, data, self.n_threads)
            warn_empty_clusters(n_empty, len(state.centers))
            if self.compute_labels or state is not trained_state:
                inertia = labeling.inertia
        attributes = self._collect_attributes(
            state, columns, labeling if self.compute_labels else None
        )
        attributes["inertia_"] = self._convert_inertia(inertia)
        return self._set_fitted(
            source,
            **attributes,
            n_steps_=result.n_steps,
            n_iter_=math.ceil(result.n_steps * batch_size / sampler.n_samples),
            converged_=result.converged,
            _n_init=n_init,
            _batch_size=batch_size,
            _init_size=init_size,
            _stream=None,
        )

    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take one step, with all of X as the batch. The first call also initializes from X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight is equivalent to that many copies of the row; 0 excludes it.
        """
        is_fitted = "cluster_centers_" in vars(self)
        if is_fitted:
            data = self._read_for_fitted_model(self._read_local_dataset, X, sample_weight)
        else:
            data = self._read_local_dataset(X, sample_weight)
        data = source = data.to_row_major(self.n_threads)
        rng = self._stream or as_rng(self.random_state)
        sampler = BatchSampler(data, rng)
        if is_fitted:
            state = MiniBatchState(
                self.cluster_centers_, self._counts, self._lengths, self._n_unchecked
            )
            batch_size = self._batch_size
        else:
            resolve_n_init(self.init, self.n_init, _AUTO_N_INIT, type(self).__name__)
            self._check_stopping_criteria()
            batch_size, init_size = self._resolve_sizes(sampler)
            state = MiniBatchState.from_centers(
                self._init_centers(sampler.sample_for_seeding(init_size), rng), data.dtype
            )
        state, data, columns = restrict_state(state, data, self.n_threads)
        if data is not source:
            sampler = BatchSampler(data, rng)
        solver = self._create_solver(state, data, rng)
        if sampler.n_samples:  # 0 if the metric is cosine and every row is zero
            solver.run_step(sampler.get_all_rows(), batch_size)

        state, labeling = solver.get_state(), None
        if check_flag("compute_labels", self.compute_labels):
            labeling = label_rows(data, state.centers, self.n_threads)
        else:
            data.check_values()  # the step skips rows of weight 0
        attributes = self._collect_attributes(state, columns, labeling) | {
            "n_steps_": self.n_steps_ + 1 if is_fitted else 1,
            "_batch_size": batch_size,
            "_stream": rng if isinstance(self.random_state, int | np.integer) else None,
        }
        if is_fitted:
            return self._set_attributes(attributes)
        return self._set_fitted(source, **attributes)

    def fit_predict(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.int32]:
        """Fit, and return the labels of X. The arguments are those of `fit`."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _resolve_sizes(self, sampler: BatchSampler) -> tuple[int, int]:
        """Return `batch_size` and `init_size`, validated and clipped to the number of rows."""
        n_clusters = check_n_clusters(self.n_clusters, sampler.data)
        check_cluster_memory(n_clusters, sampler.data.n_features)
        batch_size = min(check_int("batch_size", self.batch_size, 1), sampler.n_samples)
        init_size, fallback_size = _INIT_SIZE_FACTOR * batch_size, _INIT_SIZE_FACTOR * n_clusters
        if self.init_size is not None:
            init_size = check_int("init_size", self.init_size, 1)
            if init_size < n_clusters:
                message = (
                    f"init_size={init_size} should be larger than n_clusters={n_clusters}: "
                    f"using {fallback_size}."
                )
                warnings.warn(message, RuntimeWarning, stacklevel=3)
        if init_size < n_clusters:
            init_size = fallback_size
        return batch_size, min(init_size, sampler.n_samples)

    def _check_stopping_criteria(self) -> tuple[int, float, float]:
        max_no_improvement = math.inf
        if self.max_no_improvement is not None:
            max_no_improvement = check_int("max_no_improvement", self.max_no_improvement, 0)
        max_iter = check_int("max_iter", self.max_iter, 1)
        return max_iter, check_real("tol", self.tol, 0), max_no_improvement

    def _init_centers(self, sample: LocalDataset, rng: Rng) -> NDArray[np.float64]:
        return init_centers(self.init, sample, int(self.n_clusters), rng, self.n_threads)

    def _create_solver(
        self, state: MiniBatchState, data: LocalDataset, rng: Rng
    ) -> MiniBatchSolver:
        reassignment_ratio = check_real("reassignment_ratio", self.reassignment_ratio, 0)
        return MiniBatchSolver(state, data, reassignment_ratio, rng, self._log, self.n_threads)

    def _collect_attributes(
        self, state: MiniBatchState, columns: ColumnSubset, labeling: LabelResult | None
    ) -> dict[str, Any]:
        return {
            "cluster_centers_": columns.expand(state.centers),
            "labels_": labeling.labels if labeling else None,
            "inertia_": self._convert_inertia(labeling.inertia) if labeling else None,
            "_counts": state.counts,
            "_lengths": state.lengths,
            "_n_unchecked": state.n_unchecked,
        }

    @property
    def _log(self) -> LogCallback:
        return print if self.verbose else None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self._stream is not None:
            state["_stream"] = self._stream.get_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_stream" in state:
            self._stream = np.random.RandomState()
            self._stream.set_state(state["_stream"])
