"""The default `t2`: the radius of a geometric grid with the best silhouette on a sample."""

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._metrics.silhouette.exact import compute_silhouettes
from fastk._primitives.distances import pairwise_distances
from fastk._primitives.radius_index import RadiusIndex
from fastk._runtime.validation import encode_labels

_SAMPLE_SIZE = 2000  # rows scored, and the limit on centers from the full data. Affects results.
_RADIUS_RATIO = 0.95  # each radius over the next larger one. Affects results.
_MAX_GRID_SIZE = 200  # radii tried on the sample. Affects results.
_FULL_DATA_GRID_SIZE = 10  # radii tried on the full data. Affects results.
_MAX_SQUARED_COUNT_PER_ROW = 2  # the grid ends above sqrt(this * n) canopies. Affects results.
_MAX_RADIUS_FACTOR = 2  # times the largest distance to a nearest center. Affects results.
_SCORE_TOLERANCE = 1e-6  # absolute; mean silhouettes this close are tied. Affects results.

type LabelsByRadius = dict[float, NDArray[np.intp]]
"""For each radius, the index of each sample row's nearest canopy center."""


def select_tight_threshold(
    data: LocalDataset,
    index: RadiusIndex,
    visit_order: NDArray[np.int64] | None,
    metric: str,
    n_threads: int | None,
) -> float:
    """Return the `t2` whose nearest-center labels have the highest mean silhouette."""
    if visit_order is None:
        visit_order = np.arange(data.n_samples)
    if data.weights is not None and data.weights.any():
        # Under cosine, zero rows have weight 0, and each would be a canopy at every radius.
        visit_order = visit_order[data.weights[visit_order] > 0]
    # A systematic sample preserves the visit order and needs no random numbers.
    sample_size = min(len(visit_order), _SAMPLE_SIZE)
    positions = np.linspace(0, len(visit_order) - 1, sample_size).astype(np.int64)
    sample = data.take(visit_order[positions])
    labelings = _label_radius_grid(sample, metric, n_threads)
    sample_radius = _select_best_radius(sample, labelings, metric, n_threads)
    if sample_size == len(visit_order):
        return sample_radius

    # The full data has more rows in each cluster's tails, so it may need a larger radius.
    labelings = {}
    for step in range(_FULL_DATA_GRID_SIZE):
        radius = sample_radius / _RADIUS_RATIO**step
        centers = data.take(index.compute_cover(visit_order, radius)[:_SAMPLE_SIZE])
        distances = pairwise_distances(sample, centers, metric, n_threads=n_threads)
        labelings[radius] = distances.argmin(axis=1)
    return _select_best_radius(sample, labelings, metric, n_threads)


def _label_radius_grid(sample: LocalDataset, metric: str, n_threads: int | None) -> LabelsByRadius:
    """Label the rows by nearest center, for decreasing radii from one that gives one canopy."""
    index, visit_order = RadiusIndex(sample, metric, n_threads), np.arange(sample.n_samples)
    first_row = sample.take(visit_order[:1])
    max_distance = pairwise_distances(sample, first_row, metric, n_threads=n_threads).max()
    radius = float(max_distance) / _RADIUS_RATIO or 1.0
    labelings: LabelsByRadius = {}
    for _ in range(_MAX_GRID_SIZE):
        center_indices = index.compute_cover(visit_order, radius)
        if labelings and len(center_indices) ** 2 > _MAX_SQUARED_COUNT_PER_ROW * sample.n_samples:
            break
        centers = sample.take(center_indices)
        distances = pairwise_distances(sample, centers, metric, n_threads=n_threads)
        labelings[radius] = distances.argmin(axis=1)
        # Skip radii far above every nearest-center distance, as after an outlier becomes a center.
        max_radius = _MAX_RADIUS_FACTOR * float(distances.min(axis=1).max())
        radius = _RADIUS_RATIO * min(radius, max_radius)
        if radius == 0:
            break
    return labelings


def _select_best_radius(
    sample: LocalDataset, labelings: LabelsByRadius, metric: str, n_threads: int | None
) -> float:
    """Return the median of the radii tied for the best score; the largest if none has a score."""
    encoded = {
        radius: encode_labels(labels, sample.n_samples) for radius, labels in labelings.items()
    }
    radii = [radius for radius, (_, n_labels) in encoded.items() if 1 < n_labels < sample.n_samples]
    if not radii:
        return max(labelings)
    encoded_labels = [encoded[radius][0] for radius in radii]
    scores = compute_silhouettes(sample, encoded_labels, metric, n_threads=n_threads).mean(axis=1)
    ties = np.flatnonzero(scores >= scores.max() - _SCORE_TOLERANCE)
    return radii[int(ties[len(ties) // 2])]
