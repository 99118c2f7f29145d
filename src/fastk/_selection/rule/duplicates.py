"""Repeated rows and sample weights, reduced to one form: distinct rows with weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset

_HASH_BLOCK_VALUES = 2**18  # values hashed at a time. Speed only.
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)  # SplitMix64's

_WEIGHT_CLIP_QUANTILE = 0.95  # heavier rows do not raise the weight of a typical observation
_MAX_COLLISION_ROWS, _MAX_COLLISION_COLUMNS = 2000, 64  # read to estimate the collision rate
_MIN_CHANCE_DUPLICATES = 0.5  # expected copies of a row, for duplicates to count as observations

# Point masses are at most this many distinct rows, each with at least this weight.
_MAX_POINT_MASSES, _MIN_POINT_MASS_WEIGHT = 10, 10


def merge_duplicates(data: LocalDataset) -> LocalDataset:
    """Return a copy of the distinct rows with their summed weights, ordered by hash.

    The result does not depend on the row order, and any prefix of it is a random sample.
    """
    _, first_indices, inverse = np.unique(_hash_rows(data), return_index=True, return_inverse=True)
    distinct = data.take(first_indices)
    weights = np.bincount(inverse, data.weights).astype(np.float64)
    return detach_rows(distinct, None if (weights == 1).all() else weights)


def detach_rows(rows: LocalDataset, weights: NDArray[np.float64] | None) -> LocalDataset:
    """Return copied `rows` with `weights`, and without the reference that keeps their source."""
    return rows.with_arrays(rows.values, weights, rows.scales, is_copy=not rows.is_sparse)


def split_rows(data: LocalDataset, min_rows: int) -> LocalDataset:
    """Return at least `min_rows` rows, by dividing each row's weight among copies of it."""
    copy_count = -(-min_rows // data.n_samples)
    if copy_count == 1:
        return data
    copies = data.take(np.tile(np.arange(data.n_samples), copy_count))
    weights = np.ones(copies.n_samples) if copies.weights is None else copies.weights
    return copies.with_arrays(copies.values, weights / copy_count, copies.scales)


def estimate_unit_weight(distinct: LocalDataset, row_count: int) -> float:
    """Return the weight of one independent observation in `distinct`, merged from `row_count` rows.

    Equal survey answers are independent observations, since few answers are possible. Equal rows
    of continuous values are copies, which add no evidence.
    """
    weights = distinct.weights
    if weights is None:
        return 1.0
    clipped = np.minimum(weights, np.quantile(weights, _WEIGHT_CLIP_QUANTILE))
    typical_weight = float(np.average(clipped, weights=clipped))
    if weights.max() < 2**53 and (weights == np.round(weights)).all():
        row_weight = float(np.gcd.reduce(weights.astype(np.int64)))
    else:
        row_weight = weights.sum() / row_count

    # The number of copies that a row would have by chance, if the columns were independent.
    chance_duplicates = weights.sum() / row_weight
    head = distinct.take(slice(_MAX_COLLISION_ROWS))
    for index in range(min(distinct.n_features, _MAX_COLLISION_COLUMNS)):
        column = head.values[:, [index]]
        levels = np.unique(column.toarray() if head.is_sparse else column, return_inverse=True)[1]
        level_weights = np.bincount(levels.ravel(), head.weights)
        chance_duplicates *= np.square(level_weights / level_weights.sum()).sum()
        if chance_duplicates < _MIN_CHANCE_DUPLICATES:
            return typical_weight
    return min(row_weight, typical_weight)


def count_observations(distinct: LocalDataset, unit_weight: float) -> int:
    """Return the number of independent observations in `distinct`."""
    if distinct.weights is None:
        return distinct.n_samples
    return max(round(min(distinct.weights.sum() / unit_weight, 2**53)), 1)


def draw_observations(
    distinct: LocalDataset, unit_weight: float, max_rows: int, rng: np.random.Generator
) -> LocalDataset:
    """Return up to `max_rows` unweighted rows, by systematic resampling of `distinct`."""
    if distinct.weights is None or np.allclose(distinct.weights / unit_weight, 1):
        return distinct.take(slice(max_rows)).without_weights()
    count = count_observations(distinct, unit_weight)
    quantiles = (rng.choice(count, min(count, max_rows), replace=False) + 0.5) / count
    cumulative = np.cumsum(distinct.weights)
    return distinct.take(np.searchsorted(cumulative, quantiles * cumulative[-1])).without_weights()


def is_point_masses(distinct: LocalDataset) -> bool:
    """Return whether `distinct` is a few heavy rows, other than a filled lattice of answers."""
    weights = distinct.weights
    if weights is None or not 1 < distinct.n_samples <= _MAX_POINT_MASSES:
        return False
    if weights.min() < max(_MIN_POINT_MASS_WEIGHT, weights.max() / _MIN_POINT_MASS_WEIGHT):
        return False
    columns = np.sort(distinct.gather_dense(slice(None)), axis=0)
    gaps = np.diff(columns, axis=0)
    gaps = gaps[:, gaps.any(axis=0)]
    lattice_sizes = 1 + gaps.sum(axis=0) / np.where(gaps > 0, gaps, np.inf).min(axis=0)
    return bool(np.log(lattice_sizes).sum() > np.log(distinct.n_samples + 0.5))


def _hash_rows(data: LocalDataset) -> NDArray[np.uint64]:
    """Return 64-bit hashes that depend on the values alone, not on the dtype or the format."""
    block_rows = max(_HASH_BLOCK_VALUES * data.n_samples // max(data.values.size, 1), 1)
    hashes = []
    for start in range(0, data.n_samples, block_rows):
        block = data.values[start : start + block_rows]
        if data.is_sparse:
            totals = np.cumulative_sum(
                _hash_values(block.data, block.indices), include_initial=True
            )
            hashes.append(np.diff(totals[block.indptr]))
        else:
            hashes.append(_hash_values(block, np.arange(data.n_features)).sum(axis=1))
    return np.concatenate(hashes)


def _hash_values(values: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.uint64]:
    """Hash each value with its column index. 0.0 and -0.0 hash to 0."""
    bits: NDArray[np.uint64] = (np.asarray(values, np.float64) + 0.0).view(np.uint64)
    for multiplier in (2 * columns.astype(np.uint64) + 1, 1):
        for constant in _HASH_MULTIPLIERS:
            bits ^= bits >> 32
            bits *= constant
        bits *= multiplier
    return bits ^ (bits >> 32)
