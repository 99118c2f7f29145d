"""Choosing k by the mean silhouette."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.local import as_local_dataset
from fastk._data.weights import check_weights
from fastk._metrics.silhouette.exact import compute_silhouettes
from fastk._runtime.progress import ProgressCallback, scale_progress, show_progress_bar
from fastk._runtime.validation import Seed, as_rng, check_option, encode_labels
from fastk._selection.curve import Curve
from fastk._selection.k_grid import check_k_values, fit_k_grid
from fastk._selection.path import FitOptions, KMeansPath
from fastk._selection.sweep_input import sample_sweep_input

# The labelings of one pass share its distances, but each takes memory proportional to n_samples.
# The grouping changes only the rounding of the scores.
_LABELS_PER_PASS = 2**21  # labels, over all labelings. Affects results.
_MIN_LABELINGS_PER_PASS = 3  # labelings. Affects results.


def silhouette_sweep(
    X: ArrayLike,
    k_values: Iterable[int] | None = None,
    *,
    metric: str = "euclidean",
    sample_weight: ArrayLike | None = None,
    sample_size: int | None = None,
    n_init: int = 1,
    refine: bool = True,
    random_state: Seed = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Curve:
    """Choose the k whose clusters have the highest mean silhouette (Rousseeuw, 1987).

    The silhouettes are exact, and each pairwise distance is reused for many values of k. The
    time still grows as ``n_samples ** 2``: `choose_k` samples instead.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data.
    k_values : iterable of int, optional
        The values of k to try; by default, as in `elbow` but from 2.
    metric : {"euclidean", "sqeuclidean", "cosine", "manhattan"}, default="euclidean"
        The silhouette's distance. With "cosine" the fits are spherical k-means too.
    sample_weight : array-like of shape (n_samples,), optional
        An integer weight counts as that many copies of the row; 0 excludes it.
    sample_size : int, optional
        Use a random sample of this many rows. By default, all rows of data in memory, and 20,000
        of a Dask collection or an on-disk array.
    n_init : int, default=1
        The number of initializations at each k.
    refine : bool, default=True
        Use warm-started, refined fits, as in `elbow`.
    random_state : int, RandomState or Generator, optional
        Seeds the fits.
    n_threads : int, optional
        Threads to use; by default, all that are available.
    progress : bool, optional
        Show a progress bar; by default, only for a slow call in a terminal or notebook.

    Returns
    -------
    Curve
        With `k`, `k_values`, `scores` and `plot`. A fit that puts all rows in one cluster, or
        each in its own, scores NaN. If all do, `k` is 1.

    Examples
    --------
    >>> import fastk
    >>> from sklearn.datasets import load_iris
    >>> result = fastk.silhouette_sweep(load_iris().data[:, 2:], range(2, 9), random_state=0)
    >>> result.k, round(float(result.scores[0]), 3)
    (2, 0.765)
    """
    check_option("metric", metric, ("euclidean", "sqeuclidean", "cosine", "manhattan"))
    options = FitOptions.from_arguments(n_init, refine, n_threads)
    rng = as_rng(random_state)
    X, sample_weight, sample_indices = sample_sweep_input(X, sample_weight, sample_size, rng)
    data = as_local_dataset(
        X,
        sample_weight,
        metric="cosine" if metric == "cosine" else "euclidean",
        n_threads=n_threads,
    )
    # Rows of zeros have no weight in a cosine fit, but they count in a silhouette.
    weights = check_weights(sample_weight, data.n_samples)
    requested = check_k_values(k_values, data.n_samples)
    with show_progress_bar(progress, "silhouette sweep") as report_progress:
        path, grid = fit_k_grid(data, requested, options, rng, scale_progress(report_progress, 0.5))
        curve = compute_silhouette_curve(
            path, requested or grid[1:], metric, weights, None, scale_progress(report_progress, 0.5)
        )
    return replace(curve, sample_indices=sample_indices)


def compute_silhouette_curve(
    path: KMeansPath,
    k_values: list[int],
    metric: str,
    weights: NDArray[np.float64] | None,
    queries: NDArray[np.int64] | None,
    report_progress: ProgressCallback,
) -> Curve:
    """Score the fits in `path` by the weighted mean silhouette of `queries`; None is all rows."""
    n_samples = path.data.n_samples
    data = path.data.with_arrays(path.data.values, weights, path.data.scales, parent=path.data)
    query_weights = weights if weights is None or queries is None else weights[queries]
    row_count = n_samples if weights is None else np.ceil(weights).sum()
    scores = np.full(len(k_values), np.nan)
    labelings_per_pass = max(_LABELS_PER_PASS // n_samples, _MIN_LABELINGS_PER_PASS)
    for start in range(0, len(k_values), labelings_per_pass):
        batch = k_values[start : start + labelings_per_pass]
        labelings = {}
        for index, k in enumerate(batch, start):
            labels, n_labels = encode_labels(path.compute_labels(k), n_samples)
            if 1 < n_labels < row_count:
                labelings[index] = labels
        if labelings:
            silhouettes = compute_silhouettes(
                data,
                list(labelings.values()),
                metric,
                queries=queries,
                n_threads=path.options.n_threads,
                report_progress=scale_progress(report_progress, len(batch) / len(k_values)),
            )
            scores[list(labelings)] = np.average(silhouettes, axis=1, weights=query_weights)
    return Curve.from_best_score("Silhouette", k_values, scores)
