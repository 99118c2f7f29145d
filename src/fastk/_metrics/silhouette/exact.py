"""The exact silhouette (Rousseeuw 1987), in bounded memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy import sparse
lazy from sklearn.metrics import pairwise_distances_chunked

from fastk._data.local import LocalDataset, as_local_dataset
from fastk._metrics.silhouette.labeling import Floats, Labeling
from fastk._metrics.silhouette.solver import SilhouetteSolver, score_precomputed
from fastk._primitives.distances import METRICS, as_metric_dataset
from fastk._runtime.progress import ProgressCallback, ignore_progress, show_progress_bar
from fastk._runtime.threads import resolve_thread_count
from fastk._runtime.validation import (
    Seed,
    as_labels,
    as_rng,
    check_int,
    check_n_labels,
    check_option,
    encode_labels,
)

_CHUNK_MIB = 16  # MiB of distances that scikit-learn computes at a time. Speed only.
# Largest accepted precomputed diagonal entry, in eps, as in scikit-learn. Affects results.
_DIAGONAL_TOLERANCE = 100


def silhouette_samples(
    X: Any,
    labels: ArrayLike,
    *,
    metric: str | Callable[..., float] = "euclidean",
    sample_weight: ArrayLike | None = None,
    n_threads: int | None = None,
    progress: bool | None = None,
    **kwds: Any,
) -> NDArray[np.floating[Any]]:
    """Return each row's silhouette, from -1 (misassigned) to 1 (well separated).

    It is ``(b - a) / max(a, b)``, where a is the row's mean distance to the rest of its cluster
    and b is its minimum mean distance to another cluster. A singleton cluster scores 0.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows, or with ``metric="precomputed"``, the square matrix of their distances.
    labels : array-like of shape (n_samples,)
        Each row's cluster. There must be from 2 to ``n_samples - 1`` distinct labels.
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "cosine", "manhattan" or "precomputed". The distances for any
        other metric come from scikit-learn, at its speed.
    sample_weight : array-like of shape (n_samples,), optional
        Each row's weight. An integer weight is the same as repeating the row.
    n_threads : int, optional
        Threads to use; by default, all that are available.
    progress : bool, optional
        Whether to show a progress bar; by default, only for a long interactive call.
    **kwds
        Options for scikit-learn's distance function.

    Returns
    -------
    ndarray of shape (n_samples,)
        float32 if X is, and float64 otherwise.

    Examples
    --------
    >>> import fastk
    >>> fastk.silhouette_samples([[0], [2], [9], [11]], [0, 0, 1, 1])
    array([0.8 , 0.75, 0.75, 0.8 ])
    """
    data = as_local_dataset(X, sample_weight, n_threads=n_threads)
    scores = _validate_and_score(data, labels, metric, n_threads, progress, kwds)
    return scores.astype(data.dtype, copy=False)


def silhouette_score(
    X: Any,
    labels: ArrayLike,
    *,
    metric: str | Callable[..., float] = "euclidean",
    sample_size: int | None = None,
    random_state: Seed = None,
    sample_weight: ArrayLike | None = None,
    n_threads: int | None = None,
    progress: bool | None = None,
    **kwds: Any,
) -> float:
    """Return the mean silhouette of the rows. Higher is better; see `silhouette_samples`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows, or with ``metric="precomputed"``, the square matrix of their distances.
    labels : array-like of shape (n_samples,)
        Each row's cluster. There must be from 2 to ``n_samples - 1`` distinct labels.
    metric : str or callable, default="euclidean"
        As in `silhouette_samples`.
    sample_size : int, optional
        Score only this many random rows, against each other, as scikit-learn does. That is biased
        when clusters are many or small; `silhouette_estimate` is not.
    random_state : int, RandomState or Generator, optional
        Seeds the sampling for `sample_size`.
    sample_weight : array-like of shape (n_samples,), optional
        Each row's weight. An integer weight is the same as repeating the row.
    n_threads : int, optional
        Threads to use; by default, all that are available.
    progress : bool, optional
        Whether to show a progress bar; by default, only for a long interactive call.
    **kwds
        Options for scikit-learn's distance function.

    Returns
    -------
    float
        From -1 to 1.

    Examples
    --------
    >>> import fastk
    >>> round(fastk.silhouette_score([[0], [2], [9], [11]], [0, 0, 1, 1]), 3)
    0.775
    """
    data = as_local_dataset(X, sample_weight, n_threads=n_threads)
    if sample_size is not None:
        sample_size = check_int("sample_size", sample_size, 1)
        data.check_values()
        rows = as_rng(random_state).permutation(data.n_samples)[:sample_size]
        weights = None if data.weights is None else data.weights[rows]
        all_labels = as_labels(labels, data.n_samples)
        labels = all_labels[rows]
        try:
            _check_label_count(encode_labels(labels, len(rows))[0], weights)
        except ValueError as error:
            _check_label_count(encode_labels(all_labels, data.n_samples)[0], data.weights)
            raise ValueError(
                f"sample_size={sample_size} is too small for these labels: increase it, or use "
                f"silhouette_estimate. In the sample: {error}"
            ) from None
        if metric == "precomputed":
            _check_square(data)
        values = data.values[np.ix_(rows, rows) if metric == "precomputed" else rows]
        data = as_local_dataset(values, weights, n_threads=n_threads)
    scores = _validate_and_score(data, labels, metric, n_threads, progress, kwds)
    return float(np.average(scores, weights=data.weights))


def _check_label_count(codes: NDArray[np.int32], weights: Floats | None) -> None:
    # A weight above 1 counts as repeated rows.
    n_rows = len(codes) if weights is None else np.ceil(weights).sum()
    check_n_labels(int(np.count_nonzero(np.bincount(codes, weights))), n_rows)


def _validate_and_score(
    data: LocalDataset,
    labels: ArrayLike,
    metric: str | Callable[..., float],
    n_threads: int | None,
    progress: bool | None,
    options: dict[str, Any],
) -> Floats:
    n_threads = resolve_thread_count(n_threads)
    codes, _ = encode_labels(labels, data.n_samples)
    _check_label_count(codes, data.weights)
    if not (isinstance(metric, str) or callable(metric)):
        raise TypeError(f"metric must be a string or a callable, got {metric!r}.")
    data.check_values()
    with show_progress_bar(progress, "silhouette") as report_progress:
        if metric == "precomputed":
            return _validate_and_score_precomputed(
                data, Labeling(data, codes), n_threads, report_progress
            )
        if not isinstance(metric, str) or metric not in METRICS or set(options) - {"n_jobs"}:
            return _score_with_sklearn(
                data, Labeling(data, codes), metric, options, report_progress
            )
        scores: Floats = compute_silhouettes(
            data, [codes], metric, n_threads=n_threads, report_progress=report_progress
        )[0]
        return scores


def compute_silhouettes(
    data: LocalDataset,
    labelings: Sequence[NDArray[np.int32]] | NDArray[np.int32],
    metric: str,
    *,
    queries: ArrayLike | None = None,
    n_threads: int | None = None,
    report_progress: ProgressCallback | None = None,
) -> Floats:
    """Return the silhouettes of `queries` against all rows, of shape (n_labelings, n_queries).

    `queries` holds row indices; None means all rows. Labels are non-negative integers. A labeling
    with fewer than 2 clusters of positive weight scores NaN.
    """
    metric = METRICS[check_option("metric", metric, METRICS)]
    data = as_metric_dataset(data, metric, data.name, n_threads)
    report_progress = report_progress or ignore_progress
    data.check_values()
    rows = None if queries is None else np.ascontiguousarray(queries, np.int64)
    if rows is not None and rows.size and not 0 <= rows.min() <= rows.max() < data.n_samples:
        raise ValueError(
            f"queries must be from 0 to {data.n_samples - 1}, got {rows.min()} to {rows.max()}."
        )
    scores = np.full((len(labelings), data.n_samples if rows is None else len(rows)), np.nan)
    all_labelings = [Labeling(data, as_labels(labels, data.n_samples)) for labels in labelings]
    valid_indices = [
        j
        for j, labeling in enumerate(all_labelings)
        if np.count_nonzero(labeling.cluster_weights) > 1
    ]
    if not (valid_indices and scores.size):
        report_progress(1.0)
        return scores

    solver = SilhouetteSolver(data, metric, rows, resolve_thread_count(n_threads))
    scores[valid_indices] = solver.compute_scores(
        [all_labelings[j] for j in valid_indices], report_progress
    )
    if metric == "cosine" and data.scales is not None:
        # A zero row is at distance 1 from all rows, so a = b.
        scores[np.ix_(valid_indices, data.scales[solver.queries] == 0)] = 0
    return scores


def _check_square(data: LocalDataset) -> None:
    if data.n_samples != data.n_features:
        raise ValueError(
            f"Precomputed distances must be square, got X of shape {data.values.shape}."
        )


def _validate_and_score_precomputed(
    data: LocalDataset, labeling: Labeling, n_threads: int, report_progress: ProgressCallback
) -> Floats:
    _check_square(data)
    matrix = data.values
    tolerance = _DIAGONAL_TOLERANCE * np.finfo(matrix.dtype).eps if matrix.dtype.kind == "f" else 0
    if (np.abs(matrix.diagonal()) > tolerance).any():
        raise ValueError(
            "The precomputed distance matrix contains non-zero elements on its diagonal."
        )
    if matrix.min() < 0:
        raise ValueError("Negative values in data: precomputed distances must be at least 0.")
    return score_precomputed(data, labeling, n_threads, report_progress)


def _score_with_sklearn(
    data: LocalDataset,
    labeling: Labeling,
    metric: Any,
    options: dict[str, Any],
    report_progress: ProgressCallback,
) -> Floats:
    weights = np.ones(data.n_samples) if data.weights is None else data.weights
    membership = sparse.csr_array((weights, (labeling.labels, np.arange(data.n_samples))))

    def score_chunk(distances: Floats, start: int) -> Floats:
        report_progress(len(distances) / data.n_samples)
        queries = np.arange(start, start + len(distances), dtype=np.int64)
        return labeling.score_from_table(queries, membership @ distances.T)

    options = {"working_memory": _CHUNK_MIB, **options}
    chunks = pairwise_distances_chunked(
        data.values, reduce_func=score_chunk, metric=metric, **options
    )
    return np.concatenate(list(chunks))
