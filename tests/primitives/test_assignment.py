import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import fastk

# (n_samples, n_features, n_clusters): 1, primes, and the sizes ±1 of a SIMD vector, a tile,
# a center block and a row block.
SHAPES = [
    (1, 1, 1), (700, 1, 1), (1, 5, 9), (1023, 1, 7), (1025, 2, 15), (257, 3, 17), (999, 7, 31),
    (1024, 15, 33), (401, 17, 48), (331, 31, 255), (257, 32, 257), (509, 33, 64), (255, 129, 50),
    (67, 300, 530),
]  # fmt: skip


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("input_type", ["float32", "float64", "sparse"])
def test_assign_matches_oracle(cpu_path, shape, input_type):
    n, d, k = shape
    rng = np.random.default_rng(n)
    X, centers = rng.normal(size=(n, d)), rng.normal(size=(k, d))
    X = sparse.csr_array(X * (X > 0.5)) if input_type == "sparse" else X.astype(input_type)
    labels, distances = fastk.assign(X, centers)
    squared_distances = oracle.compute_squared_distances(X, centers)
    assert_array_equal(labels, squared_distances.argmin(axis=1))
    assert_allclose(
        distances,
        np.sqrt(squared_distances.min(axis=1)),
        1e-6 if input_type == "float32" else 1e-12,
    )
    assert (labels.dtype, distances.dtype) == (np.int32, X.dtype)


def make_near_ties(rng, d, k):
    """Return rows offset slightly from the midpoints between centers, and the centers."""
    centers = rng.normal(size=(k, d))
    a, b = centers[rng.integers(k, size=(2, 600))]
    return (a + b) / 2 + (a - b) * rng.choice([1e-4, 1e-7, 1e-10], (600, 1)), centers


def make_outlier_rows(rng, d, k):
    X = rng.normal(size=(600, d))
    X[::50] *= 10.0 ** rng.integers(3, 60, (12, 1))
    return X, rng.normal(size=(k, d))


def make_outlier_center(rng, d, k):
    centers = rng.normal(size=(k, d))
    centers[0] *= 1e6
    return rng.normal(size=(600, d)), centers


def make_out_of_range_center(rng, d, k):
    centers = rng.normal(size=(k, d))
    centers[k // 2] *= 1e50
    return rng.normal(size=(600, d)), centers


def make_mixed_scales(rng, d, k):
    scales = 10.0 ** rng.integers(-6, 6, d)
    return rng.normal(size=(600, d)) * scales, rng.normal(size=(k, d)) * scales


def make_distant_groups(rng, d, k):
    offsets = rng.choice([-1e7, 1e7], (600 + k, 1))
    points = rng.normal(size=(600 + k, d)) + offsets
    return points[:600], points[600:]


def make_mixed_row_norms(rng, d, k):
    points = rng.normal(size=(600 + k, d)) * rng.choice([1e-30, 1, 1, 1], (600 + k, 1))
    return points[:600], points[600:]


ADVERSARIAL_GENERATORS = [
    make_near_ties,
    make_outlier_rows,
    make_outlier_center,
    make_out_of_range_center,
    make_mixed_scales,
    make_distant_groups,
    make_mixed_row_norms,
]


@pytest.mark.parametrize("make_inputs", ADVERSARIAL_GENERATORS)
@pytest.mark.parametrize(("d", "k"), [(2, 20), (12, 300), (64, 70)])
def test_screening_is_exact_on_adversarial_inputs(cpu_path, make_inputs, d, k):
    X, centers = make_inputs(np.random.default_rng(d), d, k)
    oracle.assert_nearest_labels(X, centers, fastk.assign(X, centers)[0])
    oracle.assert_nearest_labels(X, centers, fastk.assign(sparse.csr_array(X), centers)[0])


@pytest.mark.parametrize("d", [2, 40])
def test_ties_go_to_the_lowest_index(cpu_path, d):
    rng = np.random.default_rng(0)
    X, centers = rng.integers(3, size=(500, d)), rng.integers(3, size=(150, d))
    centers = np.vstack([centers, centers[::-1]])
    assert_array_equal(
        fastk.assign(X, centers)[0], oracle.compute_squared_distances(X, centers).argmin(1)
    )


def test_sparse_labels_are_exact_when_centers_have_far_more_values_than_rows(cpu_path):
    # A float32 sum of many equal squares has a bias that exceeds the gaps between these norms.
    n_features, n_clusters, n_samples = 1_000_000, 8, 40
    X = sparse.csr_array(np.full((n_samples, 1), 0.01))
    X.resize(n_samples, n_features)
    centers = np.zeros((n_clusters, n_features))
    for j, nnz in enumerate(np.linspace(n_features // 2, n_features - 1, n_clusters, dtype=int)):
        centers[j, 1 : nnz + 1] = nnz**-0.5
    for nearest in range(n_clusters):
        centers[nearest] *= 1 - 1e-6 * (nearest + 1)
        assert_array_equal(fastk.assign(X, centers)[0], np.full(n_samples, nearest))


# A few rows take the streamed kernel, and many take the screen.
ROW_COUNTS = [1, 7, 300]


def assert_sorted_nearest(X, centers, n_nearest):
    """Compare with the oracle by distances, since it may order near ties differently."""
    labels, distances = fastk.assign(X, centers, n_nearest=n_nearest)
    squared_distances = oracle.compute_squared_distances(X, centers)
    expected = np.sort(squared_distances, axis=1)[:, :n_nearest]
    assert_allclose(np.take_along_axis(squared_distances, labels, axis=1), expected, 1e-12)
    assert_allclose(distances, np.sqrt(expected), 1e-6 if X.dtype == np.float32 else 1e-12)
    assert (np.diff(np.sort(labels, axis=1)) > 0).all()
    assert (np.diff(distances) >= 0).all()
    assert (labels.dtype, distances.dtype) == (np.int32, X.dtype)


@pytest.mark.parametrize("shape", [*SHAPES, (1, 70, 1001), (9, 5, 300), (30, 67, 49)], ids=str)
@pytest.mark.parametrize("input_type", ["float32", "float64", "sparse"])
def test_n_nearest_matches_oracle(cpu_path, shape, input_type):
    n, d, k = shape
    rng = np.random.default_rng(n)
    X, centers = rng.normal(size=(n, d)), rng.normal(size=(k, d))
    X = sparse.csr_array(X * (X > 0.5)) if input_type == "sparse" else X.astype(input_type)
    for n_nearest in {1, min(k, 2), min(k, 17), k}:
        assert_sorted_nearest(X, centers.astype(X.dtype), n_nearest)


@pytest.mark.parametrize("make_inputs", ADVERSARIAL_GENERATORS)
@pytest.mark.parametrize(("d", "k"), [(12, 300), (64, 270)])
def test_n_nearest_is_exact_on_adversarial_inputs(cpu_path, make_inputs, d, k):
    X, centers = make_inputs(np.random.default_rng(d), d, k)
    assert_sorted_nearest(X, centers, 3)
    assert_sorted_nearest(sparse.csr_array(X[:100]), centers, 3)
    for first in range(0, 100, 10):
        assert_sorted_nearest(X[first : first + 10], centers, 1)


@pytest.mark.parametrize("center_dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e4, 1), (0, 1e-22), (0, 1e19), (0, 1e30)])
def test_small_batches_are_exact_on_near_ties(cpu_path, center_dtype, offset, scale):
    rng = np.random.default_rng(0)
    centers = (offset + scale * rng.normal(size=(100, 50))).astype(center_dtype)
    a, b = centers.astype(np.float64)[rng.integers(100, size=(2, 10, 20))]
    for X in (a + b) / 2 + (a - b) * rng.choice([1e-5, 1e-8, 1e-10], (10, 20, 1)):
        oracle.assert_nearest_labels(X, centers, fastk.assign(X, centers)[0])


@pytest.mark.parametrize("n_samples", ROW_COUNTS)
@pytest.mark.parametrize("d", [2, 40])
def test_n_nearest_orders_ties_by_index(cpu_path, n_samples, d):
    rng = np.random.default_rng(0)
    X, centers = rng.integers(3, size=(n_samples, d)), rng.integers(3, size=(500, d))
    centers = np.vstack([centers, centers[::-1]])
    expected = oracle.compute_squared_distances(X, centers).argsort(axis=1, kind="stable")
    assert_array_equal(fastk.assign(X, centers, n_nearest=9)[0], expected[:, :9])


@pytest.mark.parametrize("n_samples", ROW_COUNTS)
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_n_nearest_with_cosine_metric(cpu_path, n_samples, layout):
    rng = np.random.default_rng(0)
    X, centers = rng.normal(size=(n_samples + 1, 40)), rng.normal(size=(300, 40))
    expected = cdist(X, centers, "cosine")
    X[0], expected[0] = 0, 1
    labels, distances = fastk.assign(layout(X), layout(centers), n_nearest=5, metric="cosine")
    assert_array_equal(labels, expected.argsort(axis=1, kind="stable")[:, :5])
    assert_allclose(distances, np.sort(expected, axis=1)[:, :5], atol=1e-12)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_results_are_identical_for_any_batch_size_and_thread_count(cpu_path, layout):
    rng = np.random.default_rng(0)
    X, centers = layout(rng.normal(size=(700, 70))), rng.normal(size=(2000, 70)).astype(np.float32)
    labels, distances = fastk.assign(X, centers, n_nearest=4, n_threads=1)
    for n_samples in (1, 5, 16, 31, 32, 700):
        actual = fastk.assign(X[:n_samples], centers, n_nearest=4, n_threads=3)
        assert_array_equal(actual, (labels[:n_samples], distances[:n_samples]))
        actual = fastk.assign(X[:n_samples], centers)
        assert_array_equal(actual, (labels[:n_samples, 0], distances[:n_samples, 0]))


@pytest.mark.parametrize("n_nearest", [0, -1, 4, 1.0, True, "2"])
def test_invalid_n_nearest_is_rejected(n_nearest):
    with pytest.raises(ValueError, match="n_nearest must be"):
        fastk.assign(np.eye(3), np.eye(3), n_nearest=n_nearest)


def test_n_nearest_results_that_cannot_fit_raise_memory_error():
    X = np.broadcast_to(1.0, (10**7, 1))
    with pytest.raises(MemoryError, match="smaller n_nearest"):
        fastk.assign(X, X, n_nearest=len(X))


def test_n_nearest_allocates_no_table_of_rows_by_centers():
    X, centers = np.random.default_rng(0).normal(size=(2, 4000, 40))
    tracemalloc.start()
    try:
        fastk.assign(X, centers, n_nearest=3, n_threads=2)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(X) * len(centers)


def make_model(centers):
    model = fastk.KMeans(1).fit(centers)
    model.cluster_centers_ = centers
    return model


@pytest.mark.parametrize("n_samples", ROW_COUNTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predict_sees_an_edit_of_one_center_value(cpu_path, n_samples, dtype):
    centers = np.random.default_rng(0).normal(size=(501, 35)).astype(dtype)
    model, X = make_model(centers), np.repeat(centers[-1:], n_samples, axis=0)
    assert (model.predict(X) == 500).all()
    model.cluster_centers_[-1, -1] = 100
    expected = oracle.compute_squared_distances(X, centers).argmin(axis=1)
    assert (expected != 500).all()
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("n_samples", ROW_COUNTS)
@pytest.mark.parametrize("n_clusters", [3, 501])
@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        (np.float32, np.nan, "contains NaN"),
        (np.float32, -np.inf, "contains infinity"),
        (np.float64, np.nan, "contains NaN"),
        (np.float64, 1e130, "is too large"),
    ],
)
def test_invalid_values_raise_for_any_batch_size(
    cpu_path, n_samples, n_clusters, dtype, value, message
):
    rng = np.random.default_rng(0)
    X, centers = (rng.normal(size=(n, 35)).astype(dtype) for n in (n_samples, n_clusters))
    model = make_model(centers.copy())
    for index in [(0, 0), (1, 17), (-1, -1)]:
        model.cluster_centers_[:] = centers
        model.cluster_centers_[index] = value
        with pytest.raises(ValueError, match=f"cluster_centers_ {message}"):
            model.predict(X)
        with pytest.raises(ValueError, match=f"centers {message}"):
            fastk.assign(X, model.cluster_centers_, n_nearest=2)
    X[-1, -1] = value
    for n_nearest in (None, 2):
        with pytest.raises(ValueError, match=f"X {message}"):
            fastk.assign(X, centers, n_nearest=n_nearest)


@pytest.mark.parametrize("n_samples", ROW_COUNTS)
@pytest.mark.parametrize("n_clusters", [3, 501])
def test_predict_rejects_centers_that_differ_too_little(n_samples, n_clusters):
    rng = np.random.default_rng(0)
    model = make_model(rng.normal(size=(n_clusters, 35)))
    model.cluster_centers_ *= 1e-130
    with pytest.raises(ValueError, match="cluster_centers_ differ by"):
        model.predict(rng.normal(size=(n_samples, 35)))
