"""Decides from the data's shape where a k-d tree of narrow rows is faster than the screen."""

import sys
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastk._data.distinct import DistinctRows
from fastk._data.local import LocalDataset
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool

if TYPE_CHECKING:
    from fastk._core import RowIndex


class _Thresholds(NamedTuple):
    """The least sizes at which a tree repays its construction."""

    pass_rows: int  # rows per thread, for a single assignment
    pass_clusters: int
    fit_rows: int
    fit_clusters: int


# By n_features; with more, boxes prune too little. These are the break-even sizes for a single
# Gaussian, on which a tree prunes less than on uniform or clustered rows. Speed only.
_THRESHOLDS = {
    1: _Thresholds(2048, 256, 2048, 128),
    2: _Thresholds(2048, 384, 4096, 160),
    3: _Thresholds(4096, 512, 16384, 256),
    4: _Thresholds(8192, 1152, 32768, 900),
}
_NEVER = _Thresholds(*[sys.maxsize] * len(_Thresholds._fields))

# Divides `fit_clusters` for distinct rows. At those sizes a tree saves time in all but
# the shortest fits, where deduplication has saved more than it costs. Speed only.
_DISTINCT_ROWS_DIVISOR = 4

_MAX_LEAF_ROWS = 64  # rows. Correctness: half of it, the nodes' alignment, is a multiple of LANES.


def is_tree_supported(n_features: int) -> bool:
    """Return whether enough rows and centers of this width use a k-d tree."""
    return n_features in _THRESHOLDS


def is_tree_assignment_faster(data: LocalDataset, n_centers: int, n_threads: int | None) -> bool:
    """Return whether one pass of `BatchTreeAssignment` applies to `data`, and beats the screen."""
    minima = _THRESHOLDS.get(data.n_features, _NEVER)
    return (
        n_centers >= minima.pass_clusters
        and data.n_samples >= minima.pass_rows * get_thread_pool(n_threads).size
        and _has_point_rows(data)
    )


def create_row_index(
    data: LocalDataset, max_clusters: int, max_bytes: float, n_threads: int | None
) -> RowIndex | None:
    """Return an unbuilt index for fits, or None if none would use it or it exceeds `max_bytes`.

    The thread count has no part in this, since the index changes the rounding of k-means++.
    """
    minima = _THRESHOLDS.get(data.n_features, _NEVER)
    divisor = _DISTINCT_ROWS_DIVISOR if isinstance(data, DistinctRows) else 1
    min_clusters = minima.fit_clusters // divisor
    if (
        max_clusters < min_clusters
        or data.n_samples < minima.fit_rows
        or estimate_index_bytes(data) > max_bytes
        or not _has_point_rows(data)
    ):
        return None
    features = np.arange(data.n_features, dtype=np.int64)
    pool = get_thread_pool(n_threads)
    tree = dispatch.core.KdTree(data.matrix_view, pool, features, _MAX_LEAF_ROWS, True)
    return dispatch.core.RowIndex(tree, min_clusters)


def estimate_index_bytes(data: LocalDataset) -> int:
    """Return the memory of an index in use.

    For each row, that is its float64 values and a byte of boxes for each; its index, label and
    squared distance; and its weight, if any.
    """
    return data.n_samples * (9 * data.n_features + 20 + 8 * (data.weights is not None))


def _has_point_rows(data: LocalDataset) -> bool:
    """Return whether the rows are dense, and none is a zero row, equidistant from all centers."""
    return not data.is_sparse and (data.scales is None or bool(data.scales.all()))
