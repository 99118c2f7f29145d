import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastk._data.local import as_local_dataset
from fastk._primitives.radius_index import RadiusIndex


def compute_greedy_cover(is_neighbor, order):
    is_covered, centers = np.zeros(len(is_neighbor), dtype=bool), []
    for row in order:
        if not is_covered[row]:
            centers.append(row)
            is_covered |= is_neighbor[row]
    return centers


def assert_matches_oracle(X, metric, select_radii):
    index = RadiusIndex(as_local_dataset(X, metric=metric), metric, 2)
    distances = oracle.compute_pairwise_distances(X, X, metric)
    order = np.random.default_rng(0).permutation(X.shape[0])
    sorted_radii = sorted(select_radii(distances))
    # Large radii run twice: by linear scan, then with any tree that the small radii built.
    for radius in sorted_radii[::-1] + sorted_radii:
        is_neighbor = distances < radius
        assert_array_equal(
            index.compute_cover(order, radius), compute_greedy_cover(is_neighbor, order)
        )
        for row in order[:9]:
            assert_array_equal(index.query_radius(row, radius), np.flatnonzero(is_neighbor[row]))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
def test_edge_case_shapes(cpu_path, metric, container):
    for shape in [(1, 1), (31, 2), (32, 8), (33, 9), (701, 3), (257, 37)]:
        X = oracle.make_blobs(*shape, 5)
        X[10::11] = 0
        assert_matches_oracle(
            container(X), metric, lambda D: 1e-9 + np.quantile(D, [0.001, 0.02, 0.3, 1]) * 1.0001
        )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("offset", [0, 2.0**50])
def test_radius_is_exclusive_with_ties_and_duplicates(metric, offset):
    X = np.random.default_rng(0).integers(12, size=(600, 2)) + offset
    assert_matches_oracle(X, metric, lambda _: [0, 1, 2, 5])


@pytest.mark.parametrize("container", [np.float32, sparse.csr_array])
def test_radius_is_exclusive_for_screened_rows(container):
    X = np.random.default_rng(0).integers(2, size=(900, 20))
    assert_matches_oracle(container(X), "euclidean", lambda _: [2, np.nextafter(2, 3), 2.5])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_features", [3, 16, 41])
@pytest.mark.parametrize("order", "CF")
def test_scans_are_exact_next_to_the_radius(cpu_path, metric, dtype, n_features, order):
    X = np.random.default_rng(0).normal(size=(301, n_features)).astype(dtype)
    scan = RadiusIndex(as_local_dataset(np.array(X, order=order)), metric)
    # The kernel has no fast path for byte-swapped rows in a tree.
    reference = RadiusIndex(as_local_dataset(X.astype(X.dtype.newbyteorder())), metric)
    reference._index_rows()
    for distance in oracle.compute_pairwise_distances(X[:1], X[-20:], metric)[0]:
        for radius in distance + np.spacing(distance) * np.arange(-2, 3):
            scan._n_selective_scans = 0
            assert_array_equal(scan.query_radius(0, radius), reference.query_radius(0, radius))


def test_selective_queries_build_tree_without_changing_results():
    X = np.random.default_rng(0).integers(30, size=(900, 2))
    index, is_neighbor = (
        RadiusIndex(as_local_dataset(X)),
        oracle.compute_pairwise_distances(X, X, "euclidean") < 2,
    )
    for row in range(60):
        assert_array_equal(index.query_radius(row, 2), np.flatnonzero(is_neighbor[row]))
    assert not index._can_build_tree


def test_cover_with_tiny_radius_contains_every_row():
    X = np.random.default_rng(0).random((200_000, 2))
    order = np.arange(len(X))
    assert_array_equal(RadiusIndex(as_local_dataset(X)).compute_cover(order, 1e-9), order)


def test_pickle_round_trip():
    index = RadiusIndex(as_local_dataset(oracle.make_blobs(100, 2, 3)))
    expected = index.query_radius(3, 2.0)
    assert_array_equal(pickle.loads(pickle.dumps(index)).query_radius(3, 2.0), expected)


def test_invalid_input_raises():
    X = oracle.make_blobs(10, 2, 3)
    with pytest.raises(ValueError, match="between 0 and 9"):
        RadiusIndex(as_local_dataset(X)).query_radius(10, 1.0)
    with pytest.raises(ValueError, match="between 0 and 9"):
        RadiusIndex(as_local_dataset(X)).compute_cover([-1], 1.0)
    with pytest.raises(ValueError, match="NaN"):
        RadiusIndex(as_local_dataset(X * np.nan))
