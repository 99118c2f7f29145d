"""One call that runs every method on shared fits and recommends a k."""

from collections.abc import Iterable
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._canopy.canopy import canopy
from fastk._data.base import Dataset
from fastk._data.factory import as_dataset
from fastk._data.local import LocalDataset
from fastk._data.sampling import sample_rows
from fastk._runtime.progress import scale_progress, show_progress_bar
from fastk._runtime.validation import KMEANS_METRICS, Rng, Seed, as_rng, check_int, check_option
from fastk._selection import notes
from fastk._selection.choice import Choice
from fastk._selection.column_notes import describe_columns
from fastk._selection.final_model import ModelFactory
from fastk._selection.k_grid import check_k_values
from fastk._selection.method_curves import compute_method_curves
from fastk._selection.path import FitOptions
from fastk._selection.rule.duplicates import merge_duplicates
from fastk._selection.rule.evidence import RULE_SEED, collect_evidence
from fastk._selection.rule.recommend import recommend_k
from fastk._selection.rule.sample import clean_sample

_MIN_ROWS_PER_CLUSTER = 20  # sampled rows, at the largest of `k_values`. Affects results.
_FIT_PROGRESS, _RULE_PROGRESS, _CURVE_PROGRESS = 0.35, 0.15, 0.4  # fractions of the progress bar


def choose_k(
    X: ArrayLike,
    k_values: Iterable[int] | None = None,
    *,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    sample_weight: ArrayLike | None = None,
    sample_size: int | None = 20_000,
    n_refs: int | None = None,
    n_init: int = 1,
    refine: bool = True,
    random_state: Seed = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Choice:
    """Recommend a number of clusters, and return a model fitted with it.

    Each promising k >= 2 is scored by a weighted sum of criteria: the elbow of the log SSE, the
    likelihood of a Gaussian mixture, and how well the clusters are separated. A second test,
    against references without clusters, decides whether there is any structure; if not, `k` is 1.
    Duplicate rows are merged and outliers are left out first, and the row order does not matter.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
        The data. Standardize columns that have different units.
    k_values : iterable of int, optional
        The values of k to choose from: ``(2, 10)`` means those two. Include 1 to allow
        "no clusters". By default, a geometric grid from 1 to ``sqrt(2 * n_samples)``, at most
        200, with every k next to the candidates.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows are read as unit vectors, and rows of zeros are left out.
    sample_weight : array-like of shape (n_samples,), optional
        An integer weight counts as that many copies of the row; 0 excludes it.
    sample_size : int or None, default=20_000
        Choose on at most this many random rows, or 20 for each cluster of the largest k asked
        for if that is more. None uses every row.
    n_refs : int, optional
        References for the gap statistic; by default 6 for small data, falling to 4.
    n_init : int, default=1
        The number of initializations at each k.
    refine : bool, default=True
        Use warm-started, refined fits, as in `elbow`.
    random_state : int, RandomState or Generator, optional
        Seeds the sample, the rows that the silhouette scores and the gap statistic's references.
        The recommendation depends only on the sample, so not on the seed if every row is used.
    n_threads : int, optional
        Threads to use; by default, all that are available.
    progress : bool, optional
        Show a progress bar; by default, only for a slow call in a terminal or notebook.

    Returns
    -------
    Choice
        With `k`, `structure`, `alternatives`, `model`, `notes`, each method's curve, and `plot`.

    Examples
    --------
    >>> import fastk
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(1000, n_features=8, centers=12, random_state=0)
    >>> choice = fastk.choose_k(X, random_state=0)
    >>> choice.k, choice.model.cluster_centers_.shape
    (12, (12, 8))
    """
    check_option("metric", metric, KMEANS_METRICS)
    options = FitOptions.from_arguments(n_init, refine, n_threads)
    rng = as_rng(random_state)
    if n_refs is not None:
        check_int("n_refs", n_refs, 2)
    data = as_dataset(X, sample_weight, metric=metric, n_threads=n_threads)
    if sample_size is None and data.is_distributed:
        raise ValueError("sample_size=None would fetch the whole Dask array: give a number.")
    data.check_values()
    row_count = data.n_nonzero_weights
    if row_count == 0:
        raise ValueError("Every row of X is all zeros, which has no direction under cosine.")
    requested = check_k_values(k_values, row_count)
    size = row_count if sample_size is None else check_int("sample_size", sample_size, 1)
    size = max(size, _MIN_ROWS_PER_CLUSTER * max(requested or [0]))

    with show_progress_bar(progress, "choose k") as report_progress:
        indices, rows = _draw_sample(data, size, rng, is_weighted=sample_weight is not None)
        canopies = canopy(rows.without_weights(), metric=metric, n_threads=n_threads)
        column_notes = describe_columns(rows)
        rows = merge_duplicates(rows)
        sample = clean_sample(rows, len(indices), options.n_threads)
        del rows  # so that one copy of the sample remains

        report_fits = scale_progress(report_progress, _FIT_PROGRESS)
        path, grid = sample.fit_path(
            requested, options, np.random.default_rng(RULE_SEED), report_fits
        )
        evidence = collect_evidence(sample, path, grid, is_adaptive=requested is None)
        recommendation = recommend_k(evidence, sample.distinct)
        grid = sorted({*grid, *evidence.candidates})
        is_one_group = recommendation.structure == "none" and grid[0] == 1
        alternatives = recommendation.alternatives
        k = alternatives[0].k if alternatives and not is_one_group else grid[0]
        report_progress(_RULE_PROGRESS)

        report_curves = scale_progress(report_progress, _CURVE_PROGRESS)
        curves = compute_method_curves(
            path, grid, metric, n_refs, rng, report_curves, is_adaptive=requested is None
        )
        factory = ModelFactory(
            sample,
            {k: path.centers[k] for k in grid},
            {
                "metric": metric,
                "n_threads": n_threads,
                "random_state": random_state
                if isinstance(random_state, int | np.integer)
                else None,
            },
        )
        model = factory.fit_model(X, k, sample_weight)
        report_progress(1.0)

    return Choice(
        k=k,
        structure=recommendation.structure,
        alternatives=alternatives,
        model=model,
        notes=(
            *notes.describe_structure(k, recommendation, grid),
            *notes.describe_alternatives(k, recommendation),
            *notes.describe_range(k, recommendation, grid, sample.distinct.n_samples),
            *notes.describe_outliers(sample.outlier_count),
            *column_notes,
            *notes.describe_sampling(len(indices), row_count),
            *notes.describe_gap(curves.gap, path.data.n_samples),
        ),
        k_values=np.array(grid),
        sample_indices=indices,
        canopy=canopies,
        **curves._asdict(),
        _criteria={"k": np.array(list(evidence.candidates)), "score": recommendation.scores}
        | evidence.criteria,
        _factory=factory,
    )


def _draw_sample(
    data: Dataset, size: int, rng: Rng, *, is_weighted: bool
) -> tuple[NDArray[np.int64], LocalDataset]:
    """Return the indices of up to `size` rows of positive weight, and those rows in memory."""
    weights = data.fetch_weights() if is_weighted and data.n_nonzero_weights > size else None
    if weights is None:
        indices = sample_rows(data, size, rng)
        is_whole = not data.is_distributed and len(indices) == data.n_samples
        return indices, cast(LocalDataset, data) if is_whole else data.take(indices)

    # Priority sampling (Duffield, Lund and Thorup, 2007) keeps every heavy row, without bias.
    priorities = weights / (1 - rng.random(data.n_samples))
    order = np.argpartition(-priorities, size)
    indices = np.sort(order[:size])
    rows, weights = data.take(indices), np.maximum(weights[indices], priorities[order[size]])
    return indices, rows.with_arrays(rows.values, weights, rows.scales)
