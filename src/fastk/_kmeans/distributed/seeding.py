"""Seeding in a few passes, whatever k is: greedy k-means++ runs on a weighted sample in memory.

The sample starts as one drawn by weight. Each further round adds rows drawn by their squared
distance to the current seeds, which finds small, distant clusters. Rounds end when one finds
little. Each row is weighted by the inverse of its probability of being drawn in any round.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.chunked import Chunk, ChunkedDataset
from fastk._data.local import LocalDataset
from fastk._data.sampling import draw_seed
from fastk._kmeans.plusplus import Seeds, get_default_trial_count, run_kmeans_plusplus
from fastk._primitives.assignment import assign_with_distances, compute_inertia
from fastk._runtime.validation import Rng

_MAX_ROUNDS = 6  # of two passes each: one to draw rows, and one to fetch them. Affects results.
# Another round follows one that reduces the inertia to less than this fraction. Affects results.
_REPEAT_RATIO = 0.5
# Times the default trials per center; they are cheap on a sample, and lower the inertia.
# Affects results.
_TRIAL_FACTOR = 4


class _Reservoir(NamedTuple):
    """The rows with the smallest keys, in key order. A key is drawn from Exponential(rate).

    This is a sample without replacement, weighted by rate (Efraimidis and Spirakis 2006).
    """

    row_indices: NDArray[np.int64]
    keys: NDArray[np.float64]
    total_rate: float  # of all rows, drawn or not


class _Round(NamedTuple):
    centers: NDArray[np.float64] | None
    threshold: float  # the round drew the rows whose key is below this


def select_sampled_seeds(
    data: ChunkedDataset,
    n_clusters: int,
    rng: Rng,
    n_threads: int | None,
    given: NDArray[np.floating] | None,
    n_trials: int | None,
) -> Seeds:
    """Extend `given` to `n_clusters` centers."""
    size = _choose_sample_size(n_clusters, data.n_features)
    n_trials = n_trials or _TRIAL_FACTOR * get_default_trial_count(n_clusters)
    rounds: list[_Round] = []
    rows, centers = np.empty(0, np.int64), None
    for _ in range(_MAX_ROUNDS):
        reservoir = draw_rows(data, size + 1, rng, n_threads, centers)
        is_exhaustive = len(reservoir.keys) <= size
        rounds.append(_Round(centers, np.inf if is_exhaustive else reservoir.keys[size]))
        rows = np.union1d(rows, reservoir.row_indices[:size])
        sample = _reweight_sample(data.take(rows), rounds, n_threads)
        seeds = run_kmeans_plusplus(sample, n_clusters, rng, n_threads, given, n_trials)
        if is_exhaustive or (
            centers is not None
            and compute_inertia(sample, seeds.centers, n_threads)
            > _REPEAT_RATIO * reservoir.total_rate
        ):
            break
        centers = seeds.centers
    return Seeds(seeds.centers, rows[seeds.row_indices])


def draw_rows(
    data: ChunkedDataset,
    count: int,
    rng: Rng,
    n_threads: int | None,
    centers: NDArray[np.float64] | None = None,
) -> _Reservoir:
    """Sample up to `count` rows without replacement, in one pass, at the `_compute_rates`."""
    seed, merge = draw_seed(rng), functools.partial(_merge_reservoirs, count)
    reservoir: _Reservoir = data.reduce(
        _sample_chunk, merge, count, seed, centers, n_threads=n_threads
    )
    return reservoir


def _choose_sample_size(n_clusters: int, n_features: int) -> int:
    """Return the rows per round: 32 per cluster, down to 8 if they are wide. Affects results."""
    return max(8 * n_clusters, min(32 * n_clusters + 2**12, 2**23 // n_features))


def _compute_rates(
    data: LocalDataset, centers: NDArray[np.float64] | None, n_threads: int | None
) -> NDArray[np.float64]:
    """Return the weights, times the squared distances to the nearest of `centers` if given."""
    if centers is None:
        rates = np.ones(data.n_samples)
    else:
        rates = assign_with_distances(data, centers, n_threads)[1]
    return rates if data.weights is None else np.multiply(rates, data.weights, out=rates)


def _reweight_sample(
    sample: LocalDataset, rounds: list[_Round], n_threads: int | None
) -> LocalDataset:
    """Return `sample` with weights whose sums are estimates of those over all rows."""
    exponents = np.zeros(sample.n_samples)
    for centers, threshold in rounds:
        rates = _compute_rates(sample, centers, n_threads)
        with np.errstate(over="ignore"):
            exponents[rates > 0] += rates[rates > 0] * threshold
    weights = _compute_rates(sample, None, n_threads) / -np.expm1(-exponents)
    return sample.with_arrays(sample.values, weights, sample.scales)


def _sample_chunk(
    chunk: Chunk, count: int, seed: int, centers: NDArray[np.float64] | None, n_threads: int
) -> _Reservoir:
    rates = _compute_rates(chunk, centers, n_threads)
    keys = np.random.default_rng([seed, chunk.first_row]).standard_exponential(chunk.n_samples)
    with np.errstate(all="ignore"):
        keys /= rates
    limit = np.partition(keys, count - 1)[count - 1] if count < len(keys) else np.inf
    rows = np.flatnonzero((keys <= limit) & (rates > 0))
    rows = rows[np.argsort(keys[rows], kind="stable")[:count]]
    return _Reservoir(chunk.first_row + rows, keys[rows], float(rates.sum()))


def _merge_reservoirs(count: int, first: _Reservoir, second: _Reservoir) -> _Reservoir:
    rows, keys = (
        np.append(first.row_indices, second.row_indices),
        np.append(first.keys, second.keys),
    )
    selected = np.argsort(keys, kind="stable")[:count]
    return _Reservoir(rows[selected], keys[selected], first.total_rate + second.total_rate)
