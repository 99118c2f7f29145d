"""Decides from the data's shape and a sample whether a fit processes only the distinct rows."""

import math

import numpy as np

from fastk._data.distinct import DistinctRows, find_distinct_rows
from fastk._data.local import LocalDataset
from fastk._kmeans.plusplus import BLOCK_MIN_FEATURES
from fastk._primitives.spatial_index import is_tree_supported
from fastk._runtime import dispatch

# Deduplication changes the order of a fit's sums, so each of these affects results, and none may
# depend on the memory layout, the thread count or the CPU path.
_MIN_CLUSTERS = 32  # clusters; with fewer, a short fit costs less than hashing its rows
# Each k-means++ step still reads a value for every source row. With more clusters, that costs more
# than a k-d tree of all rows does.
_MAX_TREE_CLUSTERS = 1536
_MIN_PAIRS = 2**22  # n_samples * n_clusters; a smaller fit does not amortize the sample
_MAX_ESTIMATED_FRACTION = 0.5  # of the rows that are distinct, by the sample
_MAX_DISTINCT_FRACTION = 0.6  # of the rows; keeps the copy and its fit within the memory bound
_MAX_DISTINCT_VALUES = 2**24  # values; keeps the copy within the budget of a memory-mapped file
_SAMPLE_ROWS_PER_ROOT = 8  # times sqrt(n_samples): a sample of distinct rows has about 32 pairs


def deduplicate_rows(data: LocalDataset, n_clusters: int, n_threads: int | None) -> LocalDataset:
    """Return `DistinctRows` if that makes a fit of `n_clusters` faster, and otherwise `data`."""
    if (
        data.is_sparse
        or data.n_features >= BLOCK_MIN_FEATURES  # blocks are sampled from the rows they evaluate
        or n_clusters < _MIN_CLUSTERS
        or (is_tree_supported(data.n_features) and n_clusters > _MAX_TREE_CLUSTERS)
        or not _MIN_PAIRS / n_clusters <= data.n_samples <= dispatch.core.MAX_HASHED_ROWS
    ):
        return data
    max_count = _MAX_DISTINCT_VALUES / data.n_features
    if _estimate_distinct_count(data) > min(_MAX_ESTIMATED_FRACTION * data.n_samples, max_count):
        return data
    first_rows, inverse = find_distinct_rows(data, n_threads)
    if len(first_rows) > min(_MAX_DISTINCT_FRACTION * data.n_samples, max_count):
        return data
    return DistinctRows(data, first_rows, inverse, n_threads)


def _estimate_distinct_count(data: LocalDataset) -> float:
    """Return Chao's (1984) estimate, from the sampled rows that occur once and twice."""
    size = _SAMPLE_ROWS_PER_ROOT * math.isqrt(data.n_samples)
    sample = data.take(np.random.default_rng(0).integers(data.n_samples, size=size))
    counts = np.bincount(find_distinct_rows(sample, 1)[1])
    n_singles, n_pairs = np.bincount(counts, minlength=3)[1:3].tolist()
    return float(len(counts) + n_singles * (n_singles - 1) / (2 * (n_pairs + 1)))
