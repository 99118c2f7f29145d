"""The gap statistic."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.local import as_local_dataset
from fastk._data.sampling import sample_rows
from fastk._runtime.progress import ProgressCallback, scale_progress, show_progress_bar
from fastk._runtime.threads import parallel_map
from fastk._runtime.validation import (
    KMEANS_METRICS,
    Rng,
    Seed,
    as_rng,
    check_int,
    check_memory,
    check_option,
)
from fastk._selection.curvature import clip_sse
from fastk._selection.curve import Curve, plot_curve
from fastk._selection.gap_rules import RULES, GapStatistics, compute_standard_error
from fastk._selection.k_grid import check_k_values, fit_k_grid
from fastk._selection.path import FitOptions, KMeansPath, count_weighted_rows
from fastk._selection.reference import compute_box_extents, sample_uniform_box
from fastk._selection.sweep_input import sample_sweep_input

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CONCURRENT_BYTES = 16 * 2**20  # bytes in all concurrently fitted references. Speed only.
_DEFAULT_N_REFS = 20  # references. Affects results.

# The limits of `compute_subsampled_gap`. A minimum overrides a maximum.
_MAX_REFERENCE_VALUES = 2**19  # values in one reference. Affects results.
_MIN_REFERENCE_ROWS = 1000  # rows in one subsampled reference. Affects results.
_MIN_ROWS_PER_CLUSTER = 10  # rows per cluster at the largest k. Affects results.
_MAX_TOTAL_ROWS = 25_000  # rows in all references. Affects results.
_MAX_TOTAL_VALUES = 2**22  # values in all references. Affects results.
_MIN_N_REFS, _MAX_N_REFS = 4, 6  # references. Affects results.


@dataclass(frozen=True, eq=False, repr=False)
class GapCurve(Curve):
    """The result of `gap_statistic`: a `Curve` whose scores are the gaps.

    Attributes
    ----------
    method, k, k_values, scores, sample_indices
        As in `Curve`.
    errors : ndarray of float
        Each gap's standard error: ``sqrt(1 + 1 / n_refs)`` times the standard deviation of
        the references' log SSE.
    n_samples : int
        The number of rows compared with each reference.

    Examples
    --------
    >>> import fastk
    >>> fastk.gap_statistic([[0], [1], [50], [51]], [1, 2], random_state=0).errors.shape
    (2,)
    """

    errors: NDArray[np.float64]
    n_samples: int

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the gaps with error bars, on `ax` or a new figure, and return the axes."""
        return plot_curve(
            ax, self.method, self.k, self.k_values, self.scores, label="gap", errors=self.errors
        )

    def _get_columns(self) -> dict[str, NDArray[np.float64]]:
        return {"gap": self.scores, "error": self.errors}


def gap_statistic(
    X: ArrayLike,
    k_values: Iterable[int] | None = None,
    *,
    n_refs: int = _DEFAULT_N_REFS,
    reference: Literal["auto", "box", "pca"] = "auto",
    rule: str = "auto",
    metric: Literal["euclidean", "cosine"] = "euclidean",
    sample_weight: ArrayLike | None = None,
    sample_size: int | None = None,
    n_init: int = 1,
    refine: bool = True,
    random_state: Seed = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> GapCurve:
    """Choose k where the data clusters most tightly compared with uniform noise.

    The gap at k is the mean log SSE of k-means on noise, minus the log SSE on the data
    (Tibshirani, Walther and Hastie, 2001). Noise and data are fitted with the same options.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The data. Sparse matrices are rejected, as their references would be dense.
    k_values : iterable of int, optional
        The values of k to try; by default, as in `elbow`. Include 1 to allow "no clusters".
    n_refs : int, default=20
        The number of reference datasets, at least 2.
    reference : {"auto", "box", "pca"}, default="auto"
        Draw the noise in the data's bounding box along its columns ("box") or its principal
        axes ("pca"). "auto" is "pca", unless the other box is over 10% smaller per side.
    rule : str, default="auto"
        The rule that selects k from the curve:

        - "tibshirani": the first k whose gap is within one error of the next, or above it.
        - "first_max", "global_max": the first local maximum; the highest gap.
        - "first_se_max", "global_se_max": the first k within one error of that maximum.
        - "largest_rise": the k reached by the largest increase per cluster.
        - "auto": "global_se_max", or "tibshirani" if the curve is still increasing at its end;
          but the first k, unless the selected gap is significantly above the first gap.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine" the rows are unit vectors, fitted by spherical k-means, and rows of zeros
        are left out.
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
        Seeds the noise and the fits.
    n_threads : int, optional
        Threads to use; by default, all that are available.
    progress : bool, optional
        Show a progress bar; by default, only for a slow call in a terminal or notebook.

    Returns
    -------
    GapCurve
        With `k`, `k_values`, `scores` (the gaps), `errors` and `plot`.

    Examples
    --------
    >>> import fastk
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=(300, 2))
    >>> fastk.gap_statistic(noise, range(1, 9), random_state=0).k
    1
    >>> fastk.gap_statistic(noise + 10 * (np.arange(300) % 3)[:, None], random_state=0).k
    3
    """
    n_refs = check_int("n_refs", n_refs, 2)
    check_option("reference", reference, ("auto", "box", "pca"))
    check_option("rule", rule, tuple(RULES))
    options = FitOptions.from_arguments(n_init, refine, n_threads)
    rng = as_rng(random_state)
    X, sample_weight, sample_indices = sample_sweep_input(X, sample_weight, sample_size, rng)
    data = as_local_dataset(
        X, sample_weight, metric=check_option("metric", metric, KMEANS_METRICS), n_threads=n_threads
    )
    if 0 < data.n_nonzero_weights < data.n_samples:
        data = data.drop_zero_weights(n_threads)
    if data.is_sparse:
        raise TypeError(
            "gap_statistic cannot take sparse data, as its uniform references are dense. "
            "Use choose_k, elbow or silhouette_sweep, or reduce X with TruncatedSVD first."
        )
    row_count = count_weighted_rows(data)
    check_memory(
        2 * _compute_reference_bytes(row_count, data.n_features),
        "Pass a sample of the rows, or use choose_k.",
    )
    requested = check_k_values(k_values, data.n_samples)
    with show_progress_bar(progress, "gap statistic") as report_progress:
        path, grid = fit_k_grid(
            data, requested, options, rng, scale_progress(report_progress, 1 / (n_refs + 1))
        )
        report_references = scale_progress(report_progress, n_refs / (n_refs + 1))
        curve = compute_gap_curve(
            path, grid, row_count, n_refs, reference, rule, rng, report_references
        )
    return replace(curve, sample_indices=sample_indices)


def compute_subsampled_gap(
    path: KMeansPath,
    k_values: list[int],
    n_refs: int | None,
    rng: Rng,
    report_progress: ProgressCallback,
) -> GapCurve:
    """Return the gap curve for `choose_k`, on a subsample if `path.data` is large.

    k-means converges slowly on uniform references, so their size is limited.
    """
    data = path.data
    max_rows = max(
        _MAX_REFERENCE_VALUES // data.n_features,
        _MIN_REFERENCE_ROWS,
        _MIN_ROWS_PER_CLUSTER * k_values[-1],
    )
    if data.n_samples > max_rows:
        data = data.take(sample_rows(data, max_rows, rng))
        path = KMeansPath(data, path.options, rng)
        path.fit(k_values)
    row_count = min(
        count_weighted_rows(data), max_rows, max(_MAX_TOTAL_ROWS // _MIN_N_REFS, data.n_samples)
    )
    if n_refs is None:
        # The gap's variance decreases with n_samples, so larger data needs fewer references.
        max_refs = min(_MAX_TOTAL_ROWS, _MAX_TOTAL_VALUES // data.n_features) // row_count
        n_refs = min(max(max_refs, _MIN_N_REFS), _MAX_N_REFS)
    return compute_gap_curve(
        path, k_values, row_count, n_refs, "auto", "auto", rng, report_progress
    )


def compute_gap_curve(
    path: KMeansPath,
    k_values: list[int],
    row_count: int,
    n_refs: int,
    reference: str,
    rule: str,
    rng: Rng,
    report_progress: ProgressCallback,
) -> GapCurve:
    """Return the gap curve of `path`, against `n_refs` references of `row_count` rows."""
    data, options = path.data, path.options
    extents = compute_box_extents(data, reference, options.n_threads)
    scale = extents.max() or 1.0
    reference_bytes = _compute_reference_bytes(row_count, data.n_features)
    n_workers = max(1, min(options.n_threads, n_refs, _MAX_CONCURRENT_BYTES // reference_bytes))
    reference_options = options if n_workers == 1 else replace(options, n_threads=1)

    def fit_reference(seed: np.random.SeedSequence) -> NDArray[np.float64]:
        generator = np.random.default_rng(seed)
        reference_data = sample_uniform_box(row_count, extents / scale, generator)
        reference_path = KMeansPath(reference_data, reference_options, generator)
        reference_path.fit(k_values, scale_progress(report_progress, 1 / n_refs))
        return reference_path.get_sse(k_values)

    seeds = np.random.SeedSequence(int.from_bytes(rng.bytes(16))).spawn(n_refs)
    reference_sse = np.array(parallel_map(fit_reference, seeds, n_workers))
    sse = np.array([path.compute_scatter(k) for k in [1, *k_values]]) / scale / scale
    if data.weights is not None:
        sse *= row_count / data.weights.sum()
    by_reference = np.log(clip_sse(reference_sse, sse[0]) / clip_sse(sse[1:], sse[0]))
    gaps = GapStatistics(
        k_values, by_reference, by_reference.mean(axis=0), compute_standard_error(by_reference)
    )
    k = k_values[RULES[rule](gaps)]
    return GapCurve("Gap statistic", k, np.array(k_values), gaps.means, gaps.errors, data.n_samples)


def _compute_reference_bytes(row_count: int, n_features: int) -> int:
    return row_count * n_features * np.dtype(np.float32).itemsize
