"""Radius queries among the rows of a dataset, for canopy clustering."""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.local import LocalDataset
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool, resolve_thread_count
from fastk._runtime.validation import check_option

if TYPE_CHECKING:
    from fastk._core import RadiusSearch

# Features; column-major data with more is copied: a cache line of each exceeds L1. Speed only.
_MAX_COLUMN_SCAN_FEATURES = 256
_MAX_SPLIT_FEATURES = 8  # features that the k-d tree splits on. Speed only.

# The cost of building the tree, in linear scans by `query_radius` and in centers found by
# `compute_cover` without a tree. Speed only.
_TREE_COST_IN_SCANS = 24
_TREE_COST_IN_CENTERS = 128

# A query is selective if it returns fewer than n_samples divided by this. Only then would a tree
# help it, and only then is sorting its result faster than a boolean mask. Speed only.
_SELECTIVITY_DIVISOR = 8

# Rows; a leaf holds up to twice this. Leaves are larger where bounding boxes prune less: the tree
# splits on all features, on some, or on none. Speed only.
_LEAF_SIZE_ALL_FEATURES = 16
_LEAF_SIZE_SOME_FEATURES = 32
_LEAF_SIZE_NO_FEATURES = 128

# The most rows, and values, that are sampled to rank the features by variance. Speed only.
_VARIANCE_SAMPLE_ROWS = 1024
_VARIANCE_SAMPLE_VALUES = 2**20


class RadiusIndex:
    """Answers radius queries by linear scans, then by a k-d tree once they have cost as much.

    The tree splits on the features with the highest variance; sparse data is always scanned.
    Distances are exact, and "within" is strict. For the cosine metric, `data` holds unit rows,
    and a row of zeros is at distance 1 from every row, itself included.
    """

    def __init__(
        self, data: LocalDataset, metric: str = "euclidean", n_threads: int | None = None
    ) -> None:
        self.metric = check_option("metric", metric, ("euclidean", "manhattan", "cosine"))
        self.n_threads = resolve_thread_count(n_threads)
        is_scanned_in_place = (
            data.n_features <= _MAX_COLUMN_SCAN_FEATURES and data.matrix_view.has_packed_columns
        )
        self.data = data if is_scanned_in_place else data.to_row_major(self.n_threads)
        self.data.check_values()
        # The tree arguments of `RadiusSearch`; with no split features, it is a linear scan.
        n_nodes = 1 << max(data.n_samples // _LEAF_SIZE_NO_FEATURES, 1).bit_length()
        self._tree: tuple[Any, ...] = np.empty(0, np.int64), None, np.empty((n_nodes, 2, 0))
        self._n_selective_scans = 0
        self._thread_local = threading.local()

    def compute_cover(self, order: ArrayLike | None, radius: float) -> NDArray[np.int64]:
        """Select rows greedily, in `order`, that are not within `radius` of an earlier one.

        None is the order of the rows.
        """
        order = None if order is None else np.ascontiguousarray(order, np.int64)
        if self._can_build_tree:
            centers = self._get_kernel().compute_cover(order, radius, _TREE_COST_IN_CENTERS)
            if len(centers) < _TREE_COST_IN_CENTERS:
                return centers
            self._index_rows()
        return self._get_kernel().compute_cover(order, radius, self.data.n_samples)

    def query_radius(self, row: int, radius: float) -> NDArray[np.int64]:
        """Return the sorted indices of the rows within `radius` of the row with index `row`."""
        if self._n_selective_scans > _TREE_COST_IN_SCANS and self._can_build_tree:
            self._index_rows()
        neighbors = self._get_kernel().query_radius(row, radius)
        is_selective = len(neighbors) < self.data.n_samples // _SELECTIVITY_DIVISOR
        if not len(self._thread_local.tree[0]):  # a linear scan returns sorted indices
            self._n_selective_scans += is_selective
            return neighbors
        if is_selective:
            neighbors.sort()
            return neighbors
        is_neighbor = np.zeros(self.data.n_samples, dtype=bool)
        is_neighbor[neighbors] = True
        return np.flatnonzero(is_neighbor)

    @property
    def _can_build_tree(self) -> bool:
        return not (self.data.is_sparse or len(self._tree[0]))

    def _index_rows(self) -> None:
        """Replace the linear scan with a k-d tree, whose search reads whole rows."""
        self.data = self.data.to_row_major(self.n_threads)
        split_features = _select_split_features(self.data)
        splits_all_features = len(split_features) == self.data.n_features
        leaf_size = _LEAF_SIZE_ALL_FEATURES if splits_all_features else _LEAF_SIZE_SOME_FEATURES
        pool = get_thread_pool(self.n_threads)
        view = self.data.matrix_view
        tree = dispatch.core.KdTree(view, pool, split_features, 2 * leaf_size - 1, False)
        tree.build()
        self._tree = split_features, tree.order, tree.boxes

    def _get_kernel(self) -> RadiusSearch:
        """Return the calling thread's kernel, cached since its constructor traverses the tree."""
        pool, tree, local = get_thread_pool(self.n_threads), self._tree, self._thread_local
        if getattr(local, "pool", None) is not pool or local.tree is not tree:
            local.kernel = dispatch.core.RadiusSearch(
                self.data.matrix_view, pool, self.metric, *tree
            )
            local.pool, local.tree = pool, tree
        kernel: RadiusSearch = local.kernel
        return kernel

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_thread_local"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _thread_local=threading.local())


def _select_split_features(data: LocalDataset) -> NDArray[np.int64]:
    if data.n_features <= _MAX_SPLIT_FEATURES:
        return np.arange(data.n_features, dtype=np.int64)
    n_rows = max(2, min(_VARIANCE_SAMPLE_ROWS, _VARIANCE_SAMPLE_VALUES // data.n_features))
    sample = data.gather_dense(np.linspace(0, data.n_samples - 1, n_rows).astype(np.intp))
    return np.argsort(-(sample - sample[0]).var(axis=0))[:_MAX_SPLIT_FEATURES].astype(np.int64)
