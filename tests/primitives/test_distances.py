from unittest.mock import Mock

import joblib
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastk import pairwise_distances
from fastk._primitives import distances

METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan"]
SHAPES = [
    (1, 1, 1), (1, 40, 33), (40, 3, 33), (7, 9, 2), (8, 16, 7), (9, 17, 8), (15, 31, 127),
    (17, 33, 128), (65, 32, 129), (63, 257, 17), (601, 5, 3), (5, 1301, 3), (6, 7, 1031),
]  # fmt: skip


def assert_matches_oracle(X, Y, metric):
    actual = pairwise_distances(X, Y, metric)
    tolerance = 1e-5 if actual.dtype == np.float32 else 1e-10
    expected = oracle.compute_pairwise_distances(X, X if Y is None else Y, metric)
    if Y is None:
        np.fill_diagonal(expected, 0)
    if metric == "cosine":
        assert_allclose(actual, expected, rtol=0, atol=tolerance)
    else:
        assert_allclose(actual, expected, rtol=tolerance)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i1"])
def test_edge_case_shapes(cpu_path, metric, dtype):
    rng = np.random.default_rng(0)
    for n_x, n_y, n_features in SHAPES:
        rows = rng.uniform(-128, 128, (n_x + n_y, n_features)) + 128 * (dtype == "u1")
        assert_matches_oracle(rows[:n_x].astype(dtype), rows[n_x:].astype(dtype), metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("sparse_operands", ["X", "Y", "XY"])
def test_sparse_input_with_empty_rows(cpu_path, metric, sparse_operands):
    rng = np.random.default_rng(0)
    for n_x, n_y, n_features in SHAPES:
        shape = (n_x + n_y, n_features)
        rows = rng.normal(size=shape) * (rng.random(shape) < 0.1)
        X = sparse.csr_array(rows[:n_x]) if "X" in sparse_operands else rows[:n_x]
        Y = sparse.csc_matrix(rows[n_x:]) if "Y" in sparse_operands else rows[n_x:]
        assert_matches_oracle(X, Y, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_single_input_is_symmetric_and_zero_for_equal_rows(cpu_path, metric, container):
    rows = oracle.make_blobs(531, 40, 3)
    rows[500], rows[7] = rows[3], 0
    assert_matches_oracle(container(rows), None, metric)
    actual = pairwise_distances(container(rows), metric=metric, n_threads=2)
    assert actual[3, 500] == 0
    assert_array_equal(actual, actual.T)
    assert_array_equal(actual, pairwise_distances(container(rows), metric=metric, n_threads=1))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_features", [2, 50])
def test_large_offsets_and_extreme_scales(cpu_path, metric, container, n_features):
    rows = oracle.make_blobs(70, n_features, 4)
    for X in [
        (rows * 1e-3 + 40.7).astype("f4"),
        rows + 1.7e9,
        np.column_stack([rows, np.full(70, 1.7e18)]),
        (rows + np.where(np.arange(70) % 2, 1e5, -1e5)[:, None]).astype("f4"),
        (rows * 1e20).astype("f4"),
        (rows * 1e-25).astype("f4"),
    ]:
        assert_matches_oracle(container(X), None, metric)


def test_long_float32_sums_do_not_lose_small_terms(cpu_path):
    X = np.full((5, 20_000), 2e-4, "f4")
    X[:, 0] = 1
    assert_matches_oracle(X, np.zeros_like(X), "sqeuclidean")


def test_sparse_input_with_maximum_n_features():
    X = sparse.csr_array(([3.0, 4.0, 1.0], [0, 2**30, 2**30], [0, 1, 2, 3]), (3, 2**31 - 1))
    assert_allclose(pairwise_distances(X)[1], [5, 0, 3])


def test_result_dtype_and_input_layouts():
    X = oracle.make_blobs(20, 9, 2).astype("f4")
    assert pairwise_distances(X).dtype == np.float32
    assert pairwise_distances(X, X.astype("f8")).dtype == np.float64
    for layout in [np.asfortranarray(X), X.astype(">f4"), np.repeat(X, 2, axis=1)[:, ::2]]:
        assert_array_equal(pairwise_distances(layout), pairwise_distances(X))
    assert_array_equal(pairwise_distances(X, metric="l1"), pairwise_distances(X, None, "manhattan"))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_non_finite_error_names_argument_and_row(metric, container, value, name):
    finite = oracle.make_blobs(40, 9, 2)
    non_finite = finite.copy()
    non_finite[33, 4] = value
    with pytest.raises(ValueError, match=f"X contains {name}, at row 33"):
        pairwise_distances(container(non_finite), container(finite), metric)
    with pytest.raises(ValueError, match=f"Y contains {name}, at row 33"):
        pairwise_distances(container(finite), container(non_finite), metric)


def test_invalid_arguments_raise():
    X = oracle.make_blobs(10, 3, 2)
    with pytest.raises(ValueError, match="X has 3 features, but Y has 2"):
        pairwise_distances(X, X[:, :2])
    with pytest.raises(ValueError, match="metric must be one of"):
        pairwise_distances(X, metric="hamming")
    for extreme in [X * 1e200, X * 1e-200, (X * 1e20).astype("f4"), (X * 1e-25).astype("f4")]:
        with pytest.raises(ValueError, match="rescale"):
            pairwise_distances(extreme, metric="sqeuclidean")
    with pytest.raises(ValueError, match="rescale"):
        pairwise_distances([[1e-200]], [[2e-200]])
    assert not pairwise_distances(np.ones((3, 2))).any()
    with pytest.raises(MemoryError, match="fewer rows"):
        pairwise_distances(np.zeros((10**6, 1)))


@pytest.mark.parametrize("n_jobs, expected", [(1, 1), (3, 3), (-1, joblib.cpu_count())])
def test_n_jobs_sets_the_thread_count(monkeypatch, n_jobs, expected):
    X = oracle.make_blobs(500, 4, 3)
    reference, limit_thread_count = pairwise_distances(X), Mock(wraps=distances.limit_thread_count)
    monkeypatch.setattr(distances, "limit_thread_count", limit_thread_count)
    assert_array_equal(pairwise_distances(X, n_jobs=n_jobs), reference)
    limit_thread_count.assert_called_once_with(500 * 500, 4, expected)


@pytest.mark.parametrize("options", [{"n_jobs": 0}, {"n_jobs": 1.5}, {"n_jobs": 2, "n_threads": 2}])
def test_invalid_n_jobs_raises(options):
    with pytest.raises(ValueError, match="n_jobs"):
        pairwise_distances([[0.0]], **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_prefaulted_result_matches_blockwise_result(dtype):
    X = oracle.make_blobs(20_001, 3, 5).astype(dtype)
    expected = np.hstack([pairwise_distances(X[:701], block) for block in np.array_split(X, 20)])
    assert_allclose(pairwise_distances(X[:701], X), expected, rtol=1e-5)
