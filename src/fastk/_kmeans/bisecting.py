"""Bisecting k-means (Steinbach, Karypis and Kumar 2000): split one cluster in two at a time."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.columns import restrict_to_used_columns
from fastk._data.local import LocalDataset
from fastk._kmeans.solver import KMeansResult
from fastk._primitives.assignment import assign_labels, compute_assigned_distances
from fastk._primitives.statistics import compute_statistics
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool, parallel_map

BLOCK_BYTES = 2**22  # bytes of rows that traverse the tree together, in cache. Speed only.
MIN_ROWS_PER_SPLIT = 32  # block rows per split, to amortize the cost of a node visit. Speed only.
ROW_OVERHEAD_BYTES = 16  # bytes per row for its index and label during traversal. Speed only.
# Sparse rows per split. More descend the tree in blocks, not singly, unless all its centers stay in
# the cache. Speed only.
MAX_DESCENT_ROWS = 512


class BisectionTree(NamedTuple):
    """Split 0 is the root. A child is the index of a later split, or `~label` for a leaf."""

    centers: NDArray[np.floating]  # (n_splits, 2, n_features)
    children: NDArray[np.int64]  # (n_splits, 2)


class BisectionResult(NamedTuple):
    centers: NDArray[np.floating]
    labels: NDArray[np.int32]
    inertia: float
    tree: BisectionTree
    n_empty: int  # clusters left empty because X has too few distinct rows


class _Leaf(NamedTuple):
    """A heap entry. Leaves are ordered by `priority`, then from left to right."""

    priority: float  # negated inertia or size: the lowest is split first
    path: bytes  # the child index (0 or 1) at each split from the root
    parent: int  # index of a split
    row_indices: NDArray[np.intp]
    center: NDArray[np.floating]
    inertia: float


def fit_bisecting(
    data: LocalDataset,
    n_clusters: int,
    split_cluster: Callable[[LocalDataset], KMeansResult],
    split_by_size: bool,
    n_threads: int | None,
) -> BisectionResult:
    """Repeatedly apply `split_cluster` to the cluster of largest inertia, or of largest size."""
    data = data.to_row_major(n_threads)
    heap = [_Leaf(0, b"", -1, np.arange(data.n_samples), np.empty(0), 0)]
    unsplittable: list[_Leaf] = []  # leaves with only one distinct row
    split_centers: list[NDArray[np.floating]] = []
    children = np.zeros((n_clusters - 1, 2), np.int64)
    while heap and len(split_centers) < n_clusters - 1:
        leaf = heapq.heappop(heap)
        # Many passes amortize a copy, unless the data is mapped or is already a copy.
        subset = _select_rows(
            data, leaf.row_indices, n_threads, in_place=data.is_mapped or data.is_copy
        )
        result = split_cluster(subset) if len(leaf.row_indices) > 1 else None
        if result is None or result.n_empty:
            unsplittable.append(leaf)
            continue
        if split_centers:
            children[leaf.parent, leaf.path[-1]] = len(split_centers)
        for child in _create_children(
            leaf, subset, result, len(split_centers), split_by_size, n_threads
        ):
            heapq.heappush(heap, child)
        split_centers.append(result.centers)
        del subset  # free this copy before the next one is allocated

    leaves = sorted(heap + unsplittable, key=lambda leaf: leaf.path)
    labels = np.zeros(data.n_samples, np.int32)
    if split_centers:
        for label, leaf in enumerate(leaves):
            labels[leaf.row_indices], children[leaf.parent, leaf.path[-1]] = label, ~label
        centers = np.array([leaf.center for leaf in leaves])
        inertia = sum(leaf.inertia for leaf in leaves)
    else:
        centers, inertia = _fit_single_cluster(data, labels, n_threads)
    n_empty = n_clusters - len(leaves)
    tree = BisectionTree(
        np.array(split_centers, data.dtype).reshape(-1, 2, data.n_features),
        children[: len(split_centers)],
    )
    centers = np.concatenate([centers, centers[[-1] * n_empty]]) if n_empty else centers
    return BisectionResult(centers, labels, float(inertia), tree, n_empty)


def _fit_single_cluster(
    data: LocalDataset, labels: NDArray[np.int32], n_threads: int | None
) -> tuple[NDArray[np.floating], float]:
    """Return the center, of shape (1, n_features), and the inertia. `labels` is all 0."""
    data.check_values()
    statistics = compute_statistics(data, labels, 1, n_threads)
    centers = statistics.directions if data.is_normalized else statistics.means
    if data.is_normalized and not centers.any():  # the rows sum to zero: all directions tie
        centers = data.gather_dense(data.get_weighted_indices(np.array([0])))
    centers = centers.astype(data.dtype)
    squared_distances = compute_assigned_distances(data, centers, labels, n_threads)
    return centers, data.compute_weighted_sum(squared_distances)


def _create_children(
    leaf: _Leaf,
    subset: LocalDataset,
    result: KMeansResult,
    split_index: int,
    split_by_size: bool,
    n_threads: int | None,
) -> list[_Leaf]:
    squared_errors = compute_assigned_distances(subset, result.centers, result.labels, n_threads)
    if subset.weights is not None:
        squared_errors *= subset.weights
    children = []
    for side, member_indices in enumerate(_partition_by_label(result.labels)):
        inertia = float(squared_errors.take(member_indices).sum())
        size = (
            len(member_indices)
            if subset.weights is None
            else np.count_nonzero(subset.weights[member_indices])
        )
        priority = -float(size if split_by_size else inertia)
        path, rows = leaf.path + bytes([side]), leaf.row_indices.take(member_indices)
        children.append(_Leaf(priority, path, split_index, rows, result.centers[side], inertia))
    return children


def traverse_tree(
    data: LocalDataset, tree: BisectionTree, n_threads: int | None
) -> NDArray[np.int32]:
    """Return each row's leaf label, following the nearer center at every split."""
    labels = np.zeros(data.n_samples, np.int32)
    if not len(tree.children):
        data.check_values()
        return labels
    if data.is_sparse:
        centers = tree.centers.reshape(-1, data.n_features)
        data, centers = restrict_to_used_columns(data, centers, n_threads)
        if centers.nbytes <= BLOCK_BYTES or data.n_samples <= MAX_DESCENT_ROWS * len(tree.children):
            data.check_values()
            kernel = dispatch.core.TreeDescent(data.matrix_view, get_thread_pool(n_threads))
            return kernel.find_leaves(centers, tree.children)
        tree = tree._replace(centers=centers.reshape(-1, 2, data.n_features))
    data = data.to_row_major(n_threads)
    row_bytes = (
        ROW_OVERHEAD_BYTES + data.n_stored_values * data.values.dtype.itemsize // data.n_samples
    )
    block_size = max(BLOCK_BYTES // row_bytes, MIN_ROWS_PER_SPLIT * len(tree.children))

    def label_block(start: int, n_threads: int | None = 1) -> None:
        pending = [(0, np.arange(start, min(start + block_size, data.n_samples)))]
        while pending:
            node, rows = pending.pop()
            if node < 0:
                labels[rows] = ~node
            elif rows.size:
                subset = _select_rows(data, rows, n_threads, in_place=True)
                sides = _partition_by_label(assign_labels(subset, tree.centers[node], n_threads))
                pending += zip(tree.children[node].tolist(), map(rows.take, sides), strict=True)

    if data.n_samples <= block_size:
        label_block(0, n_threads)
    else:
        parallel_map(label_block, range(0, data.n_samples, block_size), n_threads)
    return labels


def _select_rows(
    data: LocalDataset, rows: NDArray[np.intp], n_threads: int | None, *, in_place: bool
) -> LocalDataset:
    if len(rows) == data.n_samples:
        return data
    return data.select_rows(rows) if in_place else data.take(rows, n_threads)


def _partition_by_label(labels: NDArray[np.int32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices of label 0 and of label 1. `take` is faster than boolean masking."""
    return (labels == 0).nonzero()[0], (labels == 1).nonzero()[0]
