import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics

from fastk import silhouette_samples, silhouette_score
from fastk._data.local import as_local_dataset
from fastk._metrics.silhouette import solver
from fastk._metrics.silhouette.exact import compute_silhouettes

METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan"]


@pytest.fixture(params=["shared", "separate", "separate, low memory"])
def strategy(request, monkeypatch):
    """Forces each solver strategy, with multiple batches and row blocks, on small inputs."""
    cost = np.inf if request.param == "shared" else 0
    monkeypatch.setattr(
        solver.SilhouetteSolver, "_estimate_labeling_cost", lambda self, labeling: cost
    )
    monkeypatch.setattr(solver, "_MAX_TABLE_ENTRIES", 1000)
    monkeypatch.setattr(solver, "_ROW_BLOCK_VALUES", 500)
    monkeypatch.setattr(solver, "_MIN_BLOCK_ROWS_PER_CLUSTER", 1)
    if "memory" in request.param:
        monkeypatch.setattr(solver, "_BASE_MEMORY_BUDGET", -(2**40))


def make_clusters(n_samples, n_features, n_clusters, spread=4.0):
    rng = np.random.default_rng(n_samples)
    labels = rng.permutation(np.arange(n_samples) % n_clusters).astype(np.int32)
    centers = rng.normal(size=(n_clusters, n_features)) * spread
    return centers[labels] + rng.normal(size=(n_samples, n_features)), labels


def compute_expected(X, labels, metric="euclidean"):
    return oracle.compute_silhouette_values(oracle.compute_pairwise_distances(X, X, metric), labels)


def assert_matches_oracle(X, labels, metric):
    actual = silhouette_samples(X, labels, metric=metric)
    tolerance = 1e-5 if X.dtype == np.float32 else 1e-10
    assert_allclose(actual, compute_expected(X, labels, metric), rtol=0, atol=tolerance)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_edge_case_shapes_match_oracle(cpu_path, strategy, metric, dtype):
    for shape in [(3, 2, 2), (17, 1, 16), (33, 129, 3), (65, 17, 5, 0), (257, 9, 31), (531, 3, 2)]:
        if shape[1] > 1 or metric != "cosine":  # where every distance is 0 or 2
            X, labels = make_clusters(*shape)
            assert_matches_oracle(X.astype(dtype), labels, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_overlapping_clusters_with_rows_of_zeros(cpu_path, strategy, metric, container):
    X, labels = make_clusters(200, 12, 4, spread=0.1)
    X[X < 1] = 0
    assert_matches_oracle(container(X), labels, metric)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_far_from_the_origin_and_at_extreme_scales(strategy, metric, container):
    blobs, _, labels = oracle.make_four_blobs(40)
    wide = np.tile(blobs, 5)
    for X in [
        (blobs * 1e-3 + [40.7, -74.0]).astype("f4"),
        blobs + 1.7e9,
        np.column_stack([blobs, np.full(len(blobs), 1.7e18)]),
        (wide + np.where(labels < 2, 1e5, -1e5)[:, None]).astype("f4"),
        (wide * 1e20).astype("f4"),
        (wide * 1e-25).astype("f4"),
    ]:
        assert_matches_oracle(container(X), labels, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_duplicates_and_singletons(strategy, metric):
    X = np.repeat([[0.1, 0.7], [0.1, 0.7], [0.3, 0.2], [5, -1]], [30, 30, 30, 1], axis=0)
    labels = np.repeat([0, 1, 2, 3], [30, 30, 30, 1])
    assert_array_equal(silhouette_samples(X, labels, metric=metric), labels == 2)


@pytest.mark.parametrize("metric", [*METRICS, "chebyshev", "precomputed"])
def test_weights_equal_repeats(strategy, metric):
    X, labels = make_clusters(120, 3, 6, spread=2)
    counts = np.random.default_rng(0).integers(4, size=120) * (labels != 2)
    X[np.argmin(counts)] = 1e30
    repeats = np.repeat(np.arange(120), counts)
    repeated = X[repeats]
    if metric == "precomputed":
        X = oracle.compute_pairwise_distances(X, X, "euclidean")
        repeated = X[np.ix_(repeats, repeats)]
    actual = silhouette_samples(X, labels, metric=metric, sample_weight=counts)
    expected = silhouette_samples(repeated, labels[repeats], metric=metric)
    assert_allclose(actual[repeats], expected, atol=1e-10)
    score = silhouette_score(X, labels, metric=metric, sample_weight=counts)
    assert score == pytest.approx(expected.mean())


def test_uniform_fractional_weights_match_unweighted(strategy):
    X, labels = make_clusters(100, 3, 4)
    actual = silhouette_samples(X, labels, sample_weight=np.full(100, 0.01))
    assert_allclose(actual, compute_expected(X, labels), atol=1e-10)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("queries", [None, [299, 5, 5, 17]])
def test_multiple_labelings_and_query_subset(strategy, metric, queries):
    X, labels = make_clusters(300, 4, 12)
    labelings = [labels, labels % 2, np.full_like(labels, 3), 2 * (labels % 5) + 1]
    increments = []
    data = as_local_dataset(X, metric=metric)
    actual = compute_silhouettes(
        data, labelings, metric, queries=queries, report_progress=increments.append
    )
    assert np.isnan(actual[2]).all()
    for j in (0, 1, 3):
        expected = compute_expected(X, labelings[j], metric)
        assert_allclose(actual[j], expected[queries or slice(None)], atol=1e-10)
    assert sum(increments) == pytest.approx(1)


@pytest.mark.parametrize("spread", [0, 4])
def test_silhouette_is_independent_of_n_threads(strategy, spread, monkeypatch):
    monkeypatch.setattr(solver, "_MAX_TABLE_ENTRIES", 2**15)
    X, labels = make_clusters(9001, 2, 5, spread)
    labels[labels > 2] = 2
    actual = silhouette_samples(X, labels, n_threads=1)
    assert_array_equal(actual, silhouette_samples(X, labels, n_threads=3))
    rows = np.arange(0, 9001, 97)
    sums = oracle.compute_pairwise_distances(X, X[rows], "euclidean").T @ np.eye(3)[labels]
    own = np.eye(3, dtype=bool)[labels[rows]]
    means = sums / (np.bincount(labels) - own)
    a, b = means[own], np.where(own, np.inf, means).min(axis=1)
    assert_allclose(actual[rows], (b - a) / np.maximum(a, b), atol=1e-10)


def test_peak_memory_is_bounded():
    X, labels = make_clusters(20_000, 4, 50)
    tracemalloc.start()
    silhouette_score(X, labels, n_threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 2**20


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "l1"},
        {"metric": "minkowski", "p": 3},
        {"metric": "seuclidean"},
        {"metric": lambda a, b: abs(a - b).max()},
        {"sample_size": 30, "random_state": 0},
    ],
)
def test_options_match_scikit_learn(options):
    X, labels = make_clusters(60, 3, 3)
    names = np.array(["b", "c", "a"])[labels]
    expected = metrics.silhouette_score(X, names, **options)
    assert silhouette_score(X, names, **options) == pytest.approx(expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.lil_matrix])
def test_precomputed_distances_match_oracle(container):
    X, labels = make_clusters(60, 3, 3)
    distances = container(oracle.compute_pairwise_distances(X, X, "euclidean"))
    actual = silhouette_samples(distances, labels, metric="precomputed")
    assert_allclose(actual, compute_expected(X, labels), atol=1e-10)
    options = {"sample_size": 30, "random_state": 0}
    score = silhouette_score(distances, labels, metric="precomputed", **options)
    assert score == pytest.approx(silhouette_score(X, labels, **options))


def test_invalid_input_raises():
    X, labels = make_clusters(10, 3, 2)
    square = oracle.compute_pairwise_distances(X, X, "euclidean")
    for message, rows, names, options in [
        ("Number of labels is 1", X, labels * 0, {}),
        ("Number of labels is 10", X, np.arange(10), {}),
        ("Number of labels is 1", X, labels, {"sample_weight": labels}),
        ("inconsistent numbers", X, labels[1:], {}),
        ("NaN", X * np.nan, labels, {}),
        ("rescale", X * 1e200, labels, {}),
        ("rescale", X * 1e-200, labels, {}),
        ("metric", X, labels, {"metric": "nearness"}),
        ("square", X, labels, {"metric": "precomputed"}),
        ("diagonal", square + 1, labels, {"metric": "precomputed"}),
        ("Negative", -square, labels, {"metric": "precomputed"}),
    ]:
        with pytest.raises(ValueError, match=message):
            silhouette_score(rows, names, **options)
    with pytest.raises(ValueError, match="queries"):
        compute_silhouettes(as_local_dataset(X), [labels], "euclidean", queries=[10])


@pytest.mark.parametrize(
    ("labels", "weights", "message"),
    [
        ([0] * 99 + [1], None, "^sample_size=5 is too small"),
        (np.arange(100) % 99, None, "^sample_size=5 is too small"),
        (np.arange(100) % 2, [0] * 98 + [2, 2], "^sample_size=5 is too small"),
        ([0] * 100, None, "^Number of labels is 1"),
    ],
)
def test_label_count_error_names_sample_size_if_it_is_the_cause(labels, weights, message):
    X = np.arange(100.0)[:, None]
    with pytest.raises(ValueError, match=message):
        silhouette_score(X, labels, sample_size=5, sample_weight=weights, random_state=0)
