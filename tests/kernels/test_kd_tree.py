import numpy as np
import pytest
from kernels.probing import make_view
from numpy.testing import assert_array_equal

from fastk._runtime.threads import get_thread_pool


def build_reference_tree(X, depth, alignment):
    """Return the order and the boxes of a tree that splits by a stable sort."""
    order, boxes = np.arange(len(X)), np.zeros((2 << depth, 2, X.shape[1]))
    for level in range(depth + 1):
        edges = np.arange((2 << level) + 1) * len(X) >> (level + 1)
        edges[:-1] &= -alignment
        for position in range(1 << level):
            start, middle, stop = edges[2 * position : 2 * position + 3]
            rows = X[order[start:stop]]
            boxes[(1 << level) + position] = rows.min(axis=0), rows.max(axis=0)
            if level < depth:
                ranked = np.argsort(rows[:, np.ptp(rows, axis=0).argmax()], kind="stable")
                halves = [np.sort(half) for half in np.split(ranked, [middle - start])]
                order[start:stop] = order[start:stop][np.concatenate(halves)]
    return order, boxes


@pytest.mark.parametrize("n_samples", [1, 7, 16, 17, 65, 1000, 40_001])
@pytest.mark.parametrize(("max_leaf_rows", "is_aligned"), [(16, False), (64, True)])
@pytest.mark.parametrize("n_values", [1, 3, 10**9], ids=["constant", "ties", "distinct"])
def test_tree_equals_stable_median_splits(
    core, rng, n_samples, max_leaf_rows, is_aligned, n_values
):
    X = rng.integers(n_values, size=(n_samples, 4)).astype(float)
    view, features = core.MatrixView(X, None, None, lambda: None), np.array([3, 0, 1])
    tree = core.KdTree(view, get_thread_pool(3), features, max_leaf_rows, is_aligned)
    tree.build()
    depth = ((n_samples - 1) // max_leaf_rows).bit_length()
    alignment = max_leaf_rows // 2 if is_aligned else 1
    order, boxes = build_reference_tree(X[:, features], depth, alignment)
    assert_array_equal(tree.order, order)
    assert_array_equal(tree.boxes, boxes)


def test_tree_rejects_leaves_smaller_than_a_vector(core):
    with pytest.raises(ValueError, match="max_leaf_rows=8"):
        core.KdTree(make_view(np.eye(3)), get_thread_pool(1), np.arange(3), 8, False)
