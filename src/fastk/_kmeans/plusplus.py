"""Greedy k-means++ (Arthur and Vassilvitskii 2007) on in-memory data."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.distinct import DistinctRows
from fastk._data.local import LocalDataset
from fastk._primitives.assignment import assign_labels
from fastk._primitives.screening import create_fit_screen
from fastk._runtime import dispatch
from fastk._runtime.validation import Rng, check_memory

if TYPE_CHECKING:
    from fastk._core import Screen, Seeding

# Estimated bytes per center and feature, for `check_memory`. Affects results: rejects large inputs.
_BYTES_PER_CENTER_VALUE = 16

# The smallest problem that samples its candidates in blocks. Affects results.
BLOCK_MIN_FEATURES = 32
_BLOCK_MIN_CLUSTERS = 64


class Seeds(NamedTuple):
    centers: NDArray[np.float64]  # (n_clusters, n_features)
    row_indices: NDArray[np.int64]  # of the selected rows


def get_default_trial_count(n_clusters: int) -> int:
    """Return scikit-learn's default for `n_local_trials`."""
    return 2 + int(math.log(n_clusters))


def count_uniforms(n_clusters: int, n_trials: int) -> int:
    """Return the number of random draws in a seeding: 1, then `n_trials` per further center."""
    return 1 + (n_clusters - 1) * n_trials


def create_seeding(data: LocalDataset, screen: Screen, n_clusters: int, n_trials: int) -> Seeding:
    """Create the kernel for `screen`, an encoding of `data`.

    Sampling in blocks changes the rows that a seed selects, so it depends only on the shape, dtype
    and `n_clusters`. Types wider than float32 never use it, and keep scikit-learn's seeds.
    """
    uses_blocks = (
        np.can_cast(data.values.dtype, np.float32)
        and data.n_features >= BLOCK_MIN_FEATURES
        and n_clusters >= _BLOCK_MIN_CLUSTERS
    )
    seeding = dispatch.core.Seeding(screen, n_clusters, n_trials, uses_blocks)
    if isinstance(data, DistinctRows):
        seeding.draw_from_source(data.source.matrix_view, data.inverse)
    return seeding


def run_kmeans_plusplus(
    data: LocalDataset,
    n_clusters: int,
    rng: Rng,
    n_threads: int | None,
    given: NDArray[np.floating] | None,
    n_trials: int | None,
    screen: Screen | None = None,
) -> Seeds:
    """Extend `given` to `n_clusters` centers. `screen`, if not None, is an encoding of `data`."""
    check_memory(
        _BYTES_PER_CENTER_VALUE * n_clusters * data.n_features,
        "Ask for fewer clusters or features.",
    )
    n_trials = n_trials or get_default_trial_count(n_clusters)
    screen = screen or create_fit_screen(data, n_threads, n_clusters)
    seeding = create_seeding(data, screen, n_clusters, n_trials)
    if given is None:
        return Seeds(*seeding.select_centers(rng.random(count_uniforms(n_clusters, n_trials))))
    uniforms = rng.random((n_clusters - len(given)) * n_trials)
    return Seeds(*seeding.select_centers(uniforms, given, assign_labels(data, given, n_threads)))
