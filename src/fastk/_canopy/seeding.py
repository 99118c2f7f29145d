"""Initial k-means centers from canopies."""

import math

import numpy as np
from numpy.typing import NDArray

from fastk._data.base import Dataset
from fastk._data.sampling import sample_rows
from fastk._primitives.assignment import assign_labels, compute_assigned_distances, compute_inertia
from fastk._primitives.radius_index import RadiusIndex
from fastk._primitives.statistics import compute_statistics
from fastk._runtime.validation import Rng

_MIN_SAMPLE_SIZE = 2000  # rows. Affects results.
_SAMPLE_ROWS_PER_CLUSTER = 20  # rows, if that gives a larger sample. Affects results.
_RADIUS_RATIO = 0.85  # each radius over the previous one, at most. Affects results.
_TARGET_CANOPIES_PER_CLUSTER = 2  # canopies at which the search stops. Affects results.
# Canopies kept: in high dimensions, one step can make nearly every row a center. Affects results.
_MAX_CANOPIES_PER_CLUSTER = 4


def select_canopy_seeds(
    data: Dataset, n_clusters: int, rng: Rng, n_threads: int | None
) -> NDArray[np.float64]:
    """Return at most `n_clusters` initial centers: the means of the canopies of largest weight.

    The radius decreases until a sample has `_TARGET_CANOPIES_PER_CLUSTER * n_clusters` canopies.
    The result comes from the radius whose seeds have the lowest inertia on the sample.
    """
    sample_size = max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_CLUSTER * n_clusters)
    sample = data.take(sample_rows(data, sample_size, rng))
    index = RadiusIndex(sample, "euclidean", n_threads)
    visit_order = rng.permutation(sample.n_samples)
    target_count = min(_TARGET_CANOPIES_PER_CLUSTER * n_clusters, sample.n_samples)
    max_count = _MAX_CANOPIES_PER_CLUSTER * n_clusters
    center_indices, radius = visit_order[:1], math.inf
    best_seeds, best_inertia = sample.gather_dense(center_indices), math.inf
    while True:
        centers = sample.gather_dense(center_indices)
        labels = assign_labels(sample, centers, n_threads)
        statistics = compute_statistics(sample, labels, len(centers), n_threads)
        largest = np.argsort(-statistics.weights, kind="stable")[:n_clusters]
        seeds = statistics.means[largest[statistics.weights[largest] > 0]]
        if (inertia := compute_inertia(sample, seeds, n_threads)) < best_inertia:
            best_seeds, best_inertia = seeds, inertia
        squared_distances = compute_assigned_distances(sample, centers, labels, n_threads)
        radius = _RADIUS_RATIO * min(radius, math.sqrt(squared_distances.max()))
        if len(centers) >= target_count or radius <= 0:
            return best_seeds
        center_indices = index.compute_cover(visit_order, radius)[:max_count]
