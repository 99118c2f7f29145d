"""`ConstrainedKMeans`, against SciPy's solvers of linear programs and assignment problems."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment, linprog
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import fastk
from fastk import ConstrainedKMeans

GENERATORS = {
    "normal": lambda rng, n: rng.normal(size=(n, 19)),
    "skewed": lambda rng, n: rng.exponential(size=(n, 2)) ** 2,
    "ties": lambda rng, n: rng.integers(5, size=(n, 2)).astype(float),
    "duplicates": lambda rng, n: rng.normal(size=(n, 3)) * (rng.random((n, 1)) < 0.4),
    "blobs": lambda rng, n: rng.normal(size=(n, 2)) + 100 * rng.geometric(0.5, (n, 1)),
    "offset": lambda rng, n: rng.normal(size=(n, 3)) + 1.7e12,
}
parametrize_generators = pytest.mark.parametrize("generate", GENERATORS.values(), ids=GENERATORS)


def make_model(centers, **options):
    """Return a fitted model with exactly these centers."""
    model = ConstrainedKMeans(len(centers), fixed_centers=centers).fit(centers)
    return model.set_params(**options)


def compute_costs(X, centers, weights=None):
    return cdist(X, centers, "sqeuclidean") * (1 if weights is None else weights[:, None])


def sum_costs(costs, labels):
    return costs[np.arange(len(costs)), labels].sum()


def solve_linear_program(costs, lower, upper):
    n, k = costs.shape
    size_matrix = sparse.kron(np.ones((1, n)), sparse.eye_array(k))
    result = linprog(
        costs.ravel(),
        A_ub=sparse.vstack([size_matrix, -size_matrix]),
        b_ub=np.r_[np.broadcast_to(upper, k), -np.broadcast_to(lower, k)],
        A_eq=sparse.kron(sparse.eye_array(n), np.ones((1, k))),
        b_eq=np.ones(n),
    )
    return result.fun


def assert_optimal(costs, labels, lower, upper):
    """Assert feasibility, and that no cycle of moves lowers the cost. Suits large inputs."""
    k = costs.shape[1]
    sizes = np.bincount(labels, minlength=k)
    assert ((lower <= sizes) & (sizes <= upper)).all()
    deltas = costs - costs[np.arange(len(costs)), labels][:, None]
    graph = np.full((k + 1, k + 1), np.inf)
    np.minimum.at(graph[:k, :k], labels, deltas)
    graph[:k, k][sizes < upper] = graph[k, :k][sizes > lower] = 0
    # The margin also keeps an edge of length 0 from being read as absent.
    margin = 1e-11 * sum_costs(costs, labels) / len(costs) + 1e-300
    floyd_warshall(sparse.csr_array(graph + margin))  # raises NegativeCycleError


def draw_limits(rng, n, k):
    sizes = rng.multinomial(n, rng.dirichlet(np.ones(k)))
    lower_slack, upper_slack = rng.integers(rng.choice([1, 3, n], (2, 1)), size=(2, k))
    return np.maximum(sizes - lower_slack, 0), sizes + upper_slack


@parametrize_generators
def test_predict_constrained_matches_linprog(generate, cpu_path):
    rng = np.random.default_rng(0)
    for trial in range(6):
        n, k = rng.integers(1, 250), rng.integers(1, 12)
        X, centers, (lower, upper) = generate(rng, n), generate(rng, k), draw_limits(rng, n, k)
        weights = [None, rng.exponential(size=n), np.r_[1.0, rng.integers(3, size=n - 1)]][
            trial % 3
        ]
        labels = make_model(centers, size_min=lower, size_max=upper).predict_constrained(X, weights)
        costs, sizes = compute_costs(X, centers, weights), np.bincount(labels, minlength=k)
        assert ((lower <= sizes) & (sizes <= upper)).all()
        expected = solve_linear_program(costs, lower, upper)
        assert sum_costs(costs, labels) == pytest.approx(expected, rel=1e-9)


@parametrize_generators
@pytest.mark.parametrize("size", [1, 3])
def test_many_small_clusters_match_linear_sum_assignment(generate, size):
    rng = np.random.default_rng(1)
    X, centers = generate(rng, 150 * size), generate(rng, 150)
    labels = make_model(centers, balanced=True).predict_constrained(X)
    costs = compute_costs(X, centers)
    slot_costs = np.repeat(costs, size, axis=1)
    assert_array_equal(np.bincount(labels), size)
    expected = slot_costs[linear_sum_assignment(slot_costs)].sum()
    assert sum_costs(costs, labels) == pytest.approx(expected, rel=1e-12)


def test_clusters_beyond_the_edge_budget_match_linear_sum_assignment():
    rng = np.random.default_rng(2)
    X, centers = rng.normal(size=(2, 1600, 4))
    labels = make_model(centers, size_max=1).predict_constrained(X)
    assert_array_equal(labels, linear_sum_assignment(compute_costs(X, centers))[1])


@parametrize_generators
@pytest.mark.parametrize("limits", ["balanced", "size_min", "size_max", "both"])
@pytest.mark.parametrize("max_iter", [1, 8])
def test_labels_are_optimal_for_the_returned_centers(generate, limits, max_iter):
    rng = np.random.default_rng(3)
    X, k = generate(rng, 6007), 20
    lower, upper = {
        "balanced": (300, 301),
        "size_min": (250, len(X)),
        "size_max": (0, 350),
        "both": draw_limits(rng, len(X), k),
    }[limits]
    options = {"balanced": True} if limits == "balanced" else {"size_min": lower, "size_max": upper}
    weights = rng.exponential(size=len(X)) if limits == "both" else None
    model = ConstrainedKMeans(k, max_iter=max_iter, random_state=0, **options)
    model.fit(X, sample_weight=weights)
    costs = compute_costs(X, model.cluster_centers_, weights)
    assert_optimal(costs, model.labels_, lower, upper)
    assert_optimal(costs, model.predict_constrained(X, weights), lower, upper)
    assert model.inertia_ == pytest.approx(sum_costs(costs, model.labels_), rel=1e-10)


@pytest.mark.parametrize("outlier", [0, 1e30])
def test_labels_are_optimal_with_the_int8_screen(outlier, cpu_path):
    rng = np.random.default_rng(12)
    X = (rng.normal(size=(1200, 96)) * rng.exponential(size=96)).astype(np.float32)
    weights = np.r_[0, rng.exponential(size=1199)]
    X[0] += outlier
    labels = make_model(X[1:61], balanced=True).predict_constrained(X, weights)
    assert_optimal(compute_costs(X, X[1:61], weights), labels, 20, 20)


@pytest.mark.parametrize("seed", range(3))
def test_labels_are_optimal_with_distinct_rows_among_many_duplicates(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3, 2))[np.arange(40_000) % 3]
    X[::50] = rng.normal(size=(800, 2))
    model = ConstrainedKMeans(8, balanced=True, max_iter=2, random_state=seed).fit(X)
    assert_optimal(compute_costs(X, model.cluster_centers_), model.labels_, 5000, 5000)


def test_optimality_check_rejects_a_swap():
    costs = compute_costs([[0], [1], [5], [6]], [[0], [6]])
    with pytest.raises(sparse.csgraph.NegativeCycleError):
        assert_optimal(costs, np.array([0, 1, 0, 1]), 2, 2)


@parametrize_generators
def test_fit_converges_to_the_cluster_means(generate):
    X = generate(np.random.default_rng(4), 500)
    model = ConstrainedKMeans(7, balanced=True, tol=0, random_state=0).fit(X)
    assert model.converged_
    means = X[0] + oracle.compute_means(X - X[0], model.labels_, 7)
    assert_allclose(model.cluster_centers_, means, rtol=1e-15, atol=1e-11)


def test_distant_initial_centers_leave_no_rounding_error():
    rng = np.random.default_rng(5)
    X, init = rng.normal(size=(900, 2)), 1e15 * rng.normal(size=(9, 2))
    model = ConstrainedKMeans(9, balanced=True, init=init, max_iter=1).fit(X)
    assert_optimal(compute_costs(X, model.cluster_centers_), model.labels_, 100, 100)


def test_outlier_leaves_the_other_clusters_optimal():
    X = np.r_[np.random.default_rng(6).normal(size=(899, 2)), [[1e12, 0]]]
    model = ConstrainedKMeans(9, balanced=True, init=X[-9:], max_iter=3).fit(X)
    is_inlier = model.labels_ < 8
    costs = compute_costs(X[is_inlier], model.cluster_centers_[:8])
    assert_optimal(costs, model.labels_[is_inlier], 100, 100)


def test_result_is_independent_of_threads_and_cpu_path(cpu_path, results={}):  # noqa: B006
    X = np.random.default_rng(7).integers(12, size=(20_000, 3))
    for n_threads in (1, 3):
        model = ConstrainedKMeans(37, balanced=True, max_iter=4, random_state=0)
        model.set_params(n_threads=n_threads).fit(X)
        actual = model.labels_.tobytes(), model.cluster_centers_.tobytes(), model.inertia_
        assert actual == results.setdefault("expected", actual)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_without_limits_matches_kmeans(metric):
    X = np.random.default_rng(8).normal(size=(500, 4))
    options = {"metric": metric, "random_state": 0, "n_init": 3}
    actual, expected = ConstrainedKMeans(6, **options).fit(X), fastk.KMeans(6, **options).fit(X)
    assert_array_equal(actual.labels_, expected.labels_)
    assert actual.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)
    assert_array_equal(actual.predict_constrained(X), actual.predict(X))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_cosine_labels_are_optimal_and_zero_rows_count(convert):
    X = np.random.default_rng(9).normal(1, size=(300, 5))
    X[::10] = 0
    model = ConstrainedKMeans(6, balanced=True, metric="cosine", random_state=0).fit(convert(X))
    costs = np.nan_to_num(cdist(X, model.cluster_centers_, "cosine"))
    assert_optimal(costs, model.labels_, 50, 50)
    assert model.inertia_ == pytest.approx(sum_costs(costs, model.labels_))


def test_sparse_rows_with_unused_columns_match_dense_rows():
    X = np.random.default_rng(10).normal(size=(200, 3))
    wide = sparse.hstack([sparse.csr_array((200, 2**16)), X], "csr")
    fixed = np.r_[1, np.zeros(2**16 + 2)][None]
    actual = ConstrainedKMeans(4, balanced=True, fixed_centers=fixed, random_state=0).fit(wide)
    expected = ConstrainedKMeans(4, balanced=True, fixed_centers=[[1, 0, 0, 0]], random_state=0)
    assert_array_equal(actual.labels_, expected.fit_predict(np.c_[np.zeros(200), X]))
    assert_array_equal(actual.predict_constrained(wide), actual.labels_)
    assert_array_equal(actual.cluster_centers_[:1], fixed)


def test_zero_weight_rows_count_and_fill_the_nearest_free_slots():
    X, weights = [[0], [1], [10], [11], [2], [3], [9], [12]], [1, 1, 1, 1, 0, 0, 0, 0]
    model = ConstrainedKMeans(2, size_max=[3, 8], init=[[0], [10]]).fit(X, sample_weight=weights)
    assert_array_equal(model.labels_, [0, 0, 1, 1, 0, 1, 1, 1])
    assert_array_equal(model.cluster_centers_, [[0.5], [10.5]])


@pytest.mark.parametrize("init", ["k-means++", "random", "canopy", np.ones((4, 2))])
def test_fixed_centers_come_first_and_never_move(init):
    X, fixed = oracle.make_four_blobs(30)[0], np.array([[0.1, 0.7], [1e3, 1e3]])
    model = ConstrainedKMeans(4, fixed_centers=fixed, init=init, tol=0, random_state=0).fit(X)
    assert_array_equal(model.cluster_centers_[:2], fixed)
    for label in (2, 3):
        assert_allclose(model.cluster_centers_[label], X[model.labels_ == label].mean(axis=0))
    assert_array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize("seed", range(4))
def test_seeds_are_matched_to_unequal_sizes(seed):
    sizes = [60, 10, 30]
    labels = np.repeat(np.arange(3), sizes)
    X = np.random.default_rng(11).normal(100 * labels)[:, None]
    assert_array_equal(
        ConstrainedKMeans(3, size_max=sizes, random_state=seed).fit_predict(X), labels
    )


def test_empty_clusters_are_filled_if_the_limits_allow():
    X, init = np.arange(12.0)[:, None], [[5], [100], [200]]
    assert np.bincount(ConstrainedKMeans(3, size_max=12, init=init).fit_predict(X)).min() > 0
    model = ConstrainedKMeans(3, size_max=[12, 0, 12], init=init).fit(X)
    assert set(model.labels_) == {0, 2}
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(1\)"):
        model = ConstrainedKMeans(3, size_min=[12, 0, 0], init=init).fit(X)
    assert model.converged_
    assert model.cluster_centers_[0] == 5.5


def test_identical_rows_are_balanced():
    labels = ConstrainedKMeans(300, balanced=True, random_state=0).fit_predict(np.ones((30_001, 2)))
    assert_array_equal(np.sort(np.bincount(labels)), [100] * 299 + [101])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size_min": 4}, "at least 12 rows for n_clusters=3, but n_samples=10"),
        ({"size_min": 2**62}, f"at least {3 * 2**62} rows"),
        ({"size_max": [1, 2, 3]}, "at most 6 rows for n_clusters=3, but n_samples=10"),
        ({"size_min": [1, 3, 1], "size_max": 2}, "size_min=3 .* size_max=2 for cluster 1"),
        ({"balanced": True, "size_min": [5, 0, 0]}, "from 3 to 4 .* size_min=5"),
        ({"balanced": True, "size_max": [2, 9, 9]}, "from 3 to 4 .* size_max=2"),
        ({"balanced": True, "size_min": [4, 4, 0]}, "at least 11 rows .* balanced=True"),
        ({"size_min": [1, 2]}, r"n_clusters=3; got shape \(2,\)"),
        ({"size_min": 0.2}, "size_min must be an integer, got 0.2"),
        ({"size_max": [9, -1, 9]}, r"size_max\[1\] must be at least 0"),
        ({"balanced": "yes"}, "balanced must be True or False"),
        ({"fixed_centers": np.zeros((4, 2))}, "4 rows, more than n_clusters=3"),
        ({"fixed_centers": [[0]]}, "X has 2 features, but fixed_centers has 1"),
        ({"fixed_centers": [[0, np.nan]]}, "fixed_centers contains NaN"),
        ({"fixed_centers": pd.DataFrame({"b": [0], "a": [0]})}, "same feature names"),
    ],
)
def test_invalid_limits_raise(options, message):
    with pytest.raises(ValueError, match=message):
        ConstrainedKMeans(3, **options).fit(pd.DataFrame({"a": range(10), "b": range(10)}))


def test_predict_constrained_checks_the_limits_against_the_new_rows():
    model = make_model([[0], [1]], size_min=2)
    with pytest.raises(ValueError, match=r"at least 4 rows .* n_samples=3"):
        model.predict_constrained([[0], [1], [2]])


def test_align_model_renumbers_the_limits():
    X = np.arange(10.0)[:, None]
    model = ConstrainedKMeans(2, size_max=[3, 7], init=[[0], [9]]).fit(X)
    aligned = fastk.align_model(model, make_model([[9], [0]]))
    assert_array_equal(aligned.labels_, 1 - model.labels_)
    assert_array_equal(aligned.predict_constrained(X), aligned.labels_)


def test_compute_stability_applies_the_limits():
    X = np.r_[0:1:40j, 50:51:20j][:, None]
    model = ConstrainedKMeans(2, size_min=30, random_state=0).fit(X)
    stability = fastk.compute_stability(X, model, n_resamples=10, random_state=0)
    assert_array_equal(stability.sizes, 30)
    assert (stability.jaccard > 0.7).all()
