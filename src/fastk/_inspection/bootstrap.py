"""`compute_stability`: the bootstrap assessment of each cluster (Hennig 2007)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from sklearn.base import clone
lazy from sklearn.exceptions import NotFittedError
lazy from sklearn.utils import _safe_indexing, indexable
lazy from sklearn.utils.validation import check_is_fitted

from fastk._data.base import Dataset
from fastk._data.chunked import ChunkedDataset
from fastk._data.factory import as_dataset
from fastk._data.local import LocalDataset, as_local_dataset
from fastk._data.sampling import draw_seed
from fastk._data.storage import is_dask
from fastk._inspection.clustering import read_labels
from fastk._inspection.contingency import compute_contingency
from fastk._inspection.stability import ClusterStability
from fastk._runtime.progress import show_progress_bar
from fastk._runtime.threads import parallel_map, resolve_thread_count
from fastk._runtime.validation import Seed, as_rng, check_int
lazy from fastk.estimators._base import CenterEstimator

type _Floats = NDArray[np.float64]
type _Indices = NDArray[np.intp]
# Takes the distinct rows of a resample, their multiplicities and a seed; returns their labels.
type _Refit = Callable[[_Indices, _Indices, int], NDArray[Any]]

# Refits run concurrently while they fit in this budget, and otherwise share the threads one at a
# time. Each needs about twice the size of X, and `_BYTES_PER_ROW`. Speed only.
_CONCURRENT_BYTES = 2**25
_BYTES_PER_ROW = 64


def compute_stability(
    X: Any,
    estimator: Any,
    *,
    n_resamples: int = 50,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> ClusterStability:
    """Measure how well each cluster reappears when `estimator` is refitted on resampled rows.

    Each resample draws as many rows as X has, with replacement, and is fitted with a new seed. On
    the distinct rows drawn, each cluster is compared with the most similar refitted one (Hennig
    2007). A stable cluster is reproducible, but need not be separated from its neighbors.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
        What `estimator.fit` takes. A Dask array needs fastk's `KMeans`.
    estimator : scikit-learn clusterer or pipeline
        It is not modified. If it is fitted and has `predict`, its own clusters are assessed, under
        its own numbers. Otherwise a clone is first fitted on all of X.
    n_resamples : int, default 50
    sample_weight : array-like of shape (n_samples,), optional
        A row keeps its weight when drawn, in the fit and in both indices; 0 excludes it.
    random_state : int, RandomState or Generator, optional
        Seeds the resamples and the refits.
    n_threads : int, optional
        For fastk's estimators; by default, the estimator's own. The result doesn't depend on it.
    progress : bool, optional
        Show a progress bar; by default, only for a slow call in a terminal or notebook.

    Returns
    -------
    ClusterStability

    Examples
    --------
    >>> import fastk
    >>> X = [[0], [1], [2], [50], [51], [52]] * 5
    >>> compute_stability(X, fastk.KMeans(2), random_state=0)
    cluster  size  jaccard  rating
          0    15     1.00  stable
          1    15     1.00  stable
    Every cluster reappears when the rows are resampled. Over 50 resamples: 2 stable;
    adjusted Rand index 1.00.
    """
    n_resamples = check_int("n_resamples", n_resamples, 1)
    if isinstance(estimator, type) or not hasattr(estimator, "fit_predict"):
        raise TypeError(
            f"estimator must be a clusterer with fit_predict, such as KMeans(3); got {estimator!r}."
        )
    generator = np.random.default_rng(draw_seed(as_rng(random_state)))
    first_seed, *seeds = generator.integers(2**32, size=1 + n_resamples).tolist()
    # Size limits count rows, so a weight cannot stand for a row's multiplicity.
    if isinstance(estimator, CenterEstimator) and not hasattr(estimator, "predict_constrained"):
        thread_count = resolve_thread_count(estimator.n_threads if n_threads is None else n_threads)
        data = as_dataset(X, sample_weight, metric=estimator.metric, n_threads=thread_count)
        weights = data.fetch_weights() if isinstance(data, ChunkedDataset) else data.weights
        concurrency = min(thread_count, n_resamples, _count_concurrent_refits(data))
        # A Dask task uses one thread by default, since Dask runs one task for each core.
        fit_threads = n_threads if is_dask(X) else thread_count // concurrency
        first_threads = n_threads if is_dask(X) else thread_count
        labels = _label_all_rows(X, estimator, weights, first_seed, n_threads=first_threads)
        refit = _create_weighted_refit(X, data, weights, estimator, fit_threads)
    else:
        if is_dask(X):
            raise TypeError("X is a Dask collection, so estimator must be fastk's KMeans.")
        (X,), concurrency = indexable(X), 1
        placeholder = np.broadcast_to(0.0, (X.shape[0] if hasattr(X, "shape") else len(X), 1))
        weights = as_local_dataset(placeholder, sample_weight).weights
        labels = _label_all_rows(X, estimator, weights, first_seed)
        refit = _create_generic_refit(X, weights, estimator)

    population = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    codes, names = read_labels(labels[population], len(population))
    weights = None if weights is None else weights[population]

    with show_progress_bar(progress, "stability") as report_progress:

        def assess_resample(seed: int) -> tuple[_Floats, float]:
            counts = np.bincount(np.random.default_rng(seed).integers(len(codes), size=len(codes)))
            drawn = np.flatnonzero(counts > 0)
            new_labels = refit(population[drawn], counts[drawn], seed)
            report_progress(1 / n_resamples)
            drawn_weights = None if weights is None else weights[drawn]
            new_codes = read_labels(new_labels, len(drawn))[0]
            return _compare_labelings(codes[drawn], new_codes, len(names), drawn_weights)

        jaccards, rand_indices = zip(
            *parallel_map(assess_resample, seeds, concurrency), strict=True
        )

    resample_jaccard = np.array(jaccards)
    with np.errstate(invalid="ignore"):  # a cluster that no resample drew gets NaN
        jaccard = np.nansum(resample_jaccard, axis=0) / np.isfinite(resample_jaccard).sum(axis=0)
    sizes = np.bincount(codes, weights)
    return ClusterStability(names, sizes, jaccard, float(np.mean(rand_indices)), resample_jaccard)


def _count_concurrent_refits(data: Dataset) -> int:
    if not isinstance(data, LocalDataset):
        return 1
    refit_bytes = 2 * data.n_stored_values * data.dtype.itemsize + _BYTES_PER_ROW * data.n_samples
    return 1 + _CONCURRENT_BYTES // refit_bytes


def _label_all_rows(
    X: Any, estimator: Any, weights: _Floats | None, seed: int, **parameters: Any
) -> NDArray[Any]:
    """Return the predictions of a fitted `estimator`, or else the labels of a fitted clone."""
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        pass
    else:
        if hasattr(estimator, "predict_constrained"):
            return np.asarray(estimator.predict_constrained(X, weights))
        if hasattr(estimator, "predict"):
            return np.asarray(estimator.predict(X))
    model = clone(estimator).set_params(**parameters)
    unseeded = [name for name, value in _get_seeds(model).items() if value is None]
    return _fit_predict(model.set_params(**dict.fromkeys(unseeded, seed)), X, weights)


def _get_seeds(estimator: Any) -> dict[str, Any]:
    """Return the `random_state` parameters of `estimator` and of any nested estimators."""
    parameters = estimator.get_params().items()
    return {name: value for name, value in parameters if name.split("__")[-1] == "random_state"}


def _fit_predict(model: Any, X: Any, weights: _Floats | None) -> NDArray[Any]:
    prefix = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""  # a pipeline's last step
    options = {} if weights is None else {f"{prefix}sample_weight": weights}
    return np.asarray(model.fit_predict(X, **options))


def _create_weighted_refit(
    X: Any, data: Dataset, weights: _Floats | None, estimator: Any, n_threads: int | None
) -> _Refit:
    """Return the refit of a fastk estimator, which takes multiplicities as weights."""
    parameters = estimator.get_params(deep=False) | {"n_threads": n_threads}

    def refit(rows: _Indices, counts: _Indices, seed: int) -> NDArray[Any]:
        model = type(estimator)(**parameters | {"random_state": seed})
        row_weights = counts.astype(np.float64) if weights is None else counts * weights[rows]
        if isinstance(data, LocalDataset) and not data.is_mapped:
            part = data.take(rows, n_threads)
            return _fit_predict(
                model, part.with_arrays(part.values, row_weights, part.scales), None
            )
        all_weights = np.zeros(data.n_samples)  # a copy of the rows may not fit in memory
        all_weights[rows] = row_weights
        labels: NDArray[Any] = _fit_predict(model, X, all_weights)[rows]
        return labels

    return refit


def _create_generic_refit(X: Any, weights: _Floats | None, estimator: Any) -> _Refit:
    """Return the refit of any clusterer, which gets each row as often as it was drawn."""
    seed_names = list(_get_seeds(estimator))

    def refit(rows: _Indices, counts: _Indices, seed: int) -> NDArray[Any]:
        model = clone(estimator).set_params(**dict.fromkeys(seed_names, seed))
        repeated = np.repeat(rows, counts)
        row_weights = None if weights is None else weights[repeated]
        return _fit_predict(model, _safe_indexing(X, repeated), row_weights)[counts.cumsum() - 1]

    return refit


def _compare_labelings(
    codes: NDArray[np.int32], new_codes: NDArray[np.int32], n_clusters: int, weights: _Floats | None
) -> tuple[_Floats, float]:
    """Return each cluster's best Jaccard index, or NaN if it is absent, and the adjusted Rand."""
    rows, columns, overlaps = compute_contingency(codes, new_codes, weights)
    sizes, new_sizes = np.bincount(rows, overlaps), np.bincount(columns, overlaps)
    jaccard = np.full(n_clusters, np.nan)
    np.fmax.at(jaccard, rows, overlaps / (sizes[rows] + new_sizes[columns] - overlaps))

    # The total weight of the ordered pairs of different rows within the same group.
    self_pairs = len(codes) if weights is None else np.square(weights).sum()
    both, first, second, every = (
        np.square(totals).sum() - self_pairs for totals in (overlaps, sizes, new_sizes, sizes.sum())
    )
    if len(overlaps) == np.count_nonzero(sizes) == np.count_nonzero(new_sizes):
        return jaccard, 1.0  # equal partitions, for which the formula can give 0 / 0
    expected = first * (second / every)
    return jaccard, float((both - expected) / ((first + second) / 2 - expected))
