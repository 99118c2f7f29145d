"""The classical methods' curves that `choose_k` reports, from one set of fits."""

from typing import NamedTuple

import numpy as np

from fastk._data.local import LocalDataset
from fastk._data.sampling import sample_rows
from fastk._metrics.scores import compute_calinski_harabasz, compute_davies_bouldin
from fastk._primitives.statistics import compute_statistics
from fastk._runtime.progress import ProgressCallback, scale_progress
from fastk._runtime.validation import Rng, encode_labels
from fastk._selection.curve import Curve
from fastk._selection.elbow import ElbowCurve, compute_elbow_curve
from fastk._selection.gap import GapCurve, compute_subsampled_gap
from fastk._selection.path import KMeansPath
from fastk._selection.silhouette import compute_silhouette_curve

_MAX_SILHOUETTE_QUERIES = 4000  # rows. Affects results.
_MIN_GAP_MAX_K = 24  # clusters; an adaptive gap curve extends at least this far. Affects results.
_SILHOUETTE_PROGRESS = 0.3  # fraction of the progress; the gap statistic takes the rest


class MethodCurves(NamedTuple):
    """The attributes of `Choice` with the same names."""

    elbow: ElbowCurve
    log_elbow: ElbowCurve
    gap: GapCurve | None
    silhouette: Curve
    calinski_harabasz: Curve
    davies_bouldin: Curve


def compute_method_curves(
    path: KMeansPath,
    grid: list[int],
    metric: str,
    n_refs: int | None,
    rng: Rng,
    report_progress: ProgressCallback,
    *,
    is_adaptive: bool,
) -> MethodCurves:
    """Return each method's curve over `grid`. The rows of `path` must have positive weights."""
    data = path.data
    if data.weights is not None and data.weights.mean() < 1:
        # The scores read weights as counts of rows.
        weights = data.weights / data.weights.mean()
        data = data.with_arrays(data.values, weights, data.scales, parent=data)
    elbows = compute_elbow_curve(path, grid, "linear"), compute_elbow_curve(path, grid, "log")
    k_values = [k for k in grid if k > 1] or grid
    calinski_harabasz, davies_bouldin = _compute_score_curves(path, data, k_values)
    queries = None
    if data.n_samples > _MAX_SILHOUETTE_QUERIES:
        queries = sample_rows(data, _MAX_SILHOUETTE_QUERIES, rng)
    report_silhouette = scale_progress(report_progress, _SILHOUETTE_PROGRESS)
    silhouette = compute_silhouette_curve(
        path, k_values, metric, data.weights, queries, report_silhouette
    )
    gap = None
    if not data.is_sparse:
        # Fits of noise at large k would take most of the time: stop well past the other picks.
        max_k = max(_MIN_GAP_MAX_K, *(2 * curve.k for curve in (*elbows, calinski_harabasz)))
        gap_grid = sorted({1, *(k for k in grid if k <= max_k or not is_adaptive)})
        report_gap = scale_progress(report_progress, 1 - _SILHOUETTE_PROGRESS)
        gap = compute_subsampled_gap(path, gap_grid, n_refs, rng, report_gap)
    return MethodCurves(*elbows, gap, silhouette, calinski_harabasz, davies_bouldin)


def _compute_score_curves(
    path: KMeansPath, data: LocalDataset, k_values: list[int]
) -> tuple[Curve, Curve]:
    """Return the Calinski-Harabasz and Davies-Bouldin curves."""
    n_threads = path.options.n_threads
    row_count = data.n_samples if data.weights is None else data.weights.sum()
    calinski_harabasz, davies_bouldin = np.full((2, len(k_values)), np.nan)
    for index, k in enumerate(k_values):
        labels, n_labels = encode_labels(path.compute_labels(k), data.n_samples)
        if 1 < n_labels < row_count:
            statistics = compute_statistics(data, labels, n_labels, n_threads)
            calinski_harabasz[index] = compute_calinski_harabasz(statistics)
            davies_bouldin[index] = compute_davies_bouldin(data, labels, statistics, n_threads)
    return (
        Curve.from_best_score("Calinski-Harabasz", k_values, calinski_harabasz),
        Curve.from_best_score("Davies-Bouldin", k_values, davies_bouldin, sign=-1),
    )
