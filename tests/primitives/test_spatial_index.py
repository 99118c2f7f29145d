"""Assignment, seeding and fits through the k-d tree give the results of the other paths."""

import contextlib
import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastk
from fastk._data.local import as_local_dataset
from fastk._primitives import assignment, screening, spatial_index
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool

pytestmark = pytest.mark.usefixtures("cpu_path")

GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "float32": lambda rng, shape: rng.normal(size=shape).astype(np.float32),
    "ties": lambda rng, shape: rng.integers(0, 2 + 400 ** (1 / shape[1]), shape, np.uint16),
    "far_offset": lambda rng, shape: 1e15 + rng.integers(0, 800, shape) / 8,
    "far_clusters": lambda rng, shape: rng.normal(size=shape) + 1e12 * rng.integers(2, size=shape),
    "heavy_tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e118,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-118,
    "underflow": lambda rng, shape: rng.normal(size=shape) * rng.choice([1, 1e-161], (shape[0], 1)),
    "column_major": lambda rng, shape: np.asfortranarray(rng.random(shape)),
}
each_kind = pytest.mark.parametrize("kind", GENERATORS)
each_width = pytest.mark.parametrize("n_features", [1, 2, 3, 4])


def generate_rows(kind, n_samples, n_features, seed=0):
    return GENERATORS[kind](np.random.default_rng(seed), (n_samples, n_features))


def compute_exact_labels(X, centers):
    """Below 8 features NumPy adds the terms in order, as the exact distance does."""
    return oracle.compute_squared_distances(X, centers).argmin(axis=1)


def assign_by_tree(X, centers, n_threads=1):
    view, pool = as_local_dataset(X).matrix_view, get_thread_pool(n_threads)
    return dispatch.core.BatchTreeAssignment(view, pool).assign_rows(centers)


@contextlib.contextmanager
def expect_tree(minimum=None):
    """Assert that the block builds a fit's tree. `minimum` replaces every threshold."""
    indexes = []

    def record_index(*args):
        indexes.append(spatial_index.create_row_index(*args))
        return indexes[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(screening, "create_row_index", record_index)
        if minimum is not None:
            thresholds = spatial_index._Thresholds(*[minimum] * 4)
            patch.setattr(spatial_index, "_THRESHOLDS", dict.fromkeys(range(1, 5), thresholds))
        yield
    assert any(index is not None and index.tree.order is not None for index in indexes)


def run_without_tree(function):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spatial_index, "_THRESHOLDS", {})
        return function()


def assert_same_model(model, expected):
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_, expected.labels_)
    assert (model.inertia_, model.n_iter_) == (expected.inertia_, expected.n_iter_)


@each_kind
@each_width
def test_assignment_is_exact(kind, n_features):
    X = generate_rows(kind, 4500, n_features)
    centers = generate_rows(kind, 600, n_features, seed=1).astype(float)
    expected = compute_exact_labels(X, centers)
    for n_samples, n_threads in [(4500, 1), (4500, 3), (129, 1), (1, 1)]:
        assert_array_equal(assign_by_tree(X[:n_samples], centers, n_threads), expected[:n_samples])


@each_width
@pytest.mark.parametrize("gap", [0, 1e-16, 1e-12, 1e-8, 1e-7, 1e-6])
def test_assignment_is_exact_between_nearly_equidistant_centers(n_features, gap):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(40, n_features))
    distances = oracle.compute_squared_distances(centers, centers)
    midpoints = (centers + centers[distances.argsort(axis=1)[:, 1]]) / 2
    # In the larger input each midpoint fills whole leaves, whose boxes lie on a bisector.
    for n_copies in (3, 256):
        X = np.repeat(midpoints, n_copies, axis=0)
        X += gap * rng.normal(size=X.shape)
        assert_array_equal(assign_by_tree(X, centers), compute_exact_labels(X, centers))


def test_assignment_is_exact_if_no_node_drops_a_center():
    X = generate_rows("normal", 9000, 3)
    centers = np.repeat(X[:1], 1000, axis=0)
    assert not assign_by_tree(X, centers).any()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_assign_and_predict_select_the_tree(monkeypatch, metric):
    X, centers = generate_rows("normal", 5000, 3), generate_rows("normal", 512, 3, seed=1)
    model = fastk.KMeans(512, init=centers, max_iter=1, metric=metric, n_threads=1).fit(X)
    expected = run_without_tree(lambda: fastk.assign(X, centers, metric=metric))
    monkeypatch.delattr(assignment, "create_single_pass_screen")
    assert_array_equal(fastk.assign(X, centers, metric=metric, n_threads=1), expected)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e121])
def test_invalid_value_is_reported_with_its_position(value):
    X = generate_rows("normal", 5000, 2)
    centers = X[:400].copy()
    X[4321, 1] = value
    for call in (
        lambda: fastk.assign(X, centers, n_threads=1),
        lambda: fastk.kmeans_plusplus(X, 400),
        lambda: fastk.KMeans(400, init=centers).fit(X),
    ):
        with pytest.raises(ValueError, match=r"row 4321|rescale"):
            call()


def test_rows_that_are_too_close_together_are_rejected():
    X = generate_rows("normal", 5000, 2) * 1e-130
    with pytest.raises(ValueError, match="rescale"):
        assign_by_tree(X, np.eye(2))


def test_sparse_rows_zero_rows_and_small_budgets_get_no_tree():
    X = generate_rows("normal", 5000, 2)
    X[7] = 0
    dense = as_local_dataset(X)
    assert spatial_index.create_row_index(dense, 400, np.inf, 1) is not None
    assert spatial_index.create_row_index(dense, 400, X.nbytes, 1) is None
    for data in (as_local_dataset(sparse.csr_array(X)), as_local_dataset(X, metric="cosine")):
        assert spatial_index.create_row_index(data, 400, np.inf, 1) is None
        assert not spatial_index.is_tree_assignment_faster(data, 400, 1)


@pytest.mark.parametrize(("n_samples", "n_trials"), [(40, None), (5000, None), (700, 40), (700, 1)])
@pytest.mark.parametrize("is_weighted", [False, True])
@each_width
def test_seeding_matches_the_plain_algorithm(n_samples, n_trials, is_weighted, n_features):
    X = generate_rows("normal", n_samples, n_features)
    weights = np.arange(n_samples) % 3 * np.linspace(1, 2, n_samples) if is_weighted else None
    k = 3 if n_samples < 100 else 20
    expected = oracle.select_greedy_seeds(X, k, np.random.default_rng(1), weights, n_trials)
    options = {"sample_weight": weights, "n_local_trials": n_trials}
    with expect_tree(minimum=1):
        indices = fastk.kmeans_plusplus(X, k, random_state=np.random.default_rng(1), **options)[1]
    assert_array_equal(indices, expected)


@each_kind
@each_width
@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_fit_has_the_same_bits_as_without_the_tree(kind, n_features):
    X = generate_rows(kind, 3001, n_features)
    weights = np.arange(len(X)) % 4 if n_features % 2 else None

    def fit_model(n_threads):
        model = fastk.KMeans(150, random_state=0, max_iter=12, n_threads=n_threads)
        return model.fit(X, sample_weight=weights)

    expected = run_without_tree(lambda: fit_model(1))
    assert_array_equal(expected.labels_, compute_exact_labels(X, expected.cluster_centers_))
    for n_threads in (1, 3):
        with expect_tree(minimum=1):
            assert_same_model(fit_model(n_threads), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"n_init": 3},
        {"refine": True},
        {"metric": "cosine"},
        {"algorithm": "lloyd"},
        {"init": np.full((40, 3), 50.0)},  # every cluster but one starts empty
    ],
    ids=lambda options: next(iter(options)),
)
def test_fit_options_give_the_same_bits_as_without_the_tree(options):
    X = generate_rows("normal", 2000, 3)
    with expect_tree(minimum=1):
        model = fastk.KMeans(40, random_state=0, **options).fit(X)
    assert_same_model(model, run_without_tree(lambda: type(model)(**model.get_params()).fit(X)))


def test_sweep_may_cross_the_threshold_between_runs():
    X = generate_rows("normal", 2000, 2)
    with expect_tree(minimum=42):
        scores = fastk.elbow(X, range(38, 46), random_state=0).scores
    expected = run_without_tree(lambda: fastk.elbow(X, range(38, 46), random_state=0))
    assert_allclose(scores, expected.scores, rtol=0)


def test_more_clusters_than_distinct_rows_warns():
    X = np.tile(np.arange(10.0), 1000).reshape(-1, 2)
    with expect_tree(), pytest.warns(UserWarning, match=r"distinct clusters \(5\)"):
        assert fastk.KMeans(200, random_state=0).fit(X).inertia_ == 0


@pytest.mark.slow
@pytest.mark.parametrize(("n_features", "is_weighted"), [(4, False), (2, True)])
def test_fit_with_the_tree_keeps_the_memory_bound(n_features, is_weighted):
    X = np.random.default_rng(0).random((3_000_000, n_features), np.float32)
    weights = np.ones(len(X)) + X[:, 0] if is_weighted else None
    model = fastk.KMeans(1000, n_init=2, max_iter=2, random_state=0)
    tracemalloc.start()
    try:
        with expect_tree():
            model.fit(X, sample_weight=weights)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes - model.labels_.nbytes <= 2 * X.nbytes + 64 * len(X) + 2**26
