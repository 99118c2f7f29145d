from types import SimpleNamespace

import numpy as np
import oracle
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastk


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(1, 1, 1), (50, 1, 2), (4099, 2, 17), (2500, 3, 300), (3001, 13, 70), (1500, 70, 33),
     (700, 300, 49)],
)  # fmt: skip
@pytest.mark.parametrize("kind", ["float32", "float64", "sparse"])
@pytest.mark.filterwarnings("ignore:algorithm='elkan'")
def test_fixed_point_is_independent_of_algorithm_and_n_threads(cpu_path, n, d, k, kind):
    X = oracle.make_blobs(n, d, 12, spread=1.5)
    X = sparse.csr_array(X * (abs(X) > 0.3)) if kind == "sparse" else X.astype(kind)
    options = {"n_clusters": k, "tol": 0, "random_state": 0}
    reference = fastk.KMeans(**options, algorithm="lloyd", n_threads=1).fit(X)
    oracle.assert_nearest_labels(X, reference.cluster_centers_, reference.labels_)
    means = oracle.compute_means(X, reference.labels_, k)
    assert_allclose(reference.cluster_centers_, means, atol=1e-6 if kind == "float32" else 1e-12)
    inertia = oracle.compute_inertia(X, reference.cluster_centers_, reference.labels_)
    assert reference.inertia_ == pytest.approx(inertia, rel=1e-11)
    assert reference.converged_
    for algorithm, n_threads in [("elkan", 2), ("auto", 3)]:
        other = fastk.KMeans(**options, algorithm=algorithm, n_threads=n_threads).fit(X)
        assert_array_equal(other.labels_, reference.labels_)
        assert_array_equal(other.cluster_centers_, reference.cluster_centers_)
        assert (other.inertia_, other.n_iter_) == (reference.inertia_, reference.n_iter_)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("options", [{}, {"init": "random", "n_init": 3}, {"n_init": 4}], ids=str)
def test_fit_with_zero_tol_matches_sklearn(seed, options):
    X = oracle.make_blobs(1500, 2 + 9 * seed, 7, seed, spread=1)
    weights = np.random.default_rng(seed).random(len(X)) if seed % 2 else None
    actual, expected = (
        module.KMeans(11, tol=0, random_state=seed, **options).fit(X, sample_weight=weights)
        for module in (fastk, sklearn.cluster)
    )
    assert_array_equal(actual.labels_, expected.labels_)
    assert actual.n_iter_ == expected.n_iter_
    assert actual.inertia_ == pytest.approx(expected.inertia_, rel=1e-10)


def test_default_tol_stops_no_earlier_than_sklearn():
    n_equal_fits = 0
    for seed in range(12):
        X = oracle.make_blobs(4000, 2 + seed, 5, seed, spread=1)
        actual = fastk.KMeans(9, random_state=seed).fit(X)
        expected = sklearn.cluster.KMeans(9, random_state=seed).fit(X)
        assert actual.n_iter_ >= expected.n_iter_
        if actual.n_iter_ == expected.n_iter_:
            assert_array_equal(actual.labels_, expected.labels_)
            n_equal_fits += 1
    assert n_equal_fits >= 10


def test_bounds_valid_after_float32_fallback(cpu_path):
    # Feature 0 dominates the int8 scale, so the other features quantize to zero.
    X = oracle.make_blobs(3000, 40, 30, spread=1)
    X[:, 0] = np.random.default_rng(0).choice([-1e3, 1e3], len(X))
    model = fastk.KMeans(60, algorithm="elkan", random_state=0).fit(X)
    oracle.assert_nearest_labels(X, model.cluster_centers_, model.labels_)


def test_refinement_finds_every_cluster_of_grid(cpu_path):
    grid = np.array([(x, y) for x in range(8) for y in range(8)]) * 10.0
    labels = np.repeat(np.arange(64), 30)
    X = grid[labels] + np.random.default_rng(0).normal(size=(len(labels), 2))
    optimum = oracle.compute_inertia(X, oracle.compute_means(X, labels, 64), labels)
    options = {"n_clusters": 64, "init": "random", "n_init": 1, "random_state": 0}
    assert fastk.KMeans(**options).fit(X).inertia_ > 2 * optimum
    refined = fastk.KMeans(**options, refine=True).fit(X)
    assert refined.inertia_ == pytest.approx(optimum)
    assert_array_equal(refined.labels_, refined.predict(X))


@pytest.mark.parametrize("seed", range(5))
def test_refinement_finds_small_cluster_beside_large_one(seed):
    X = np.random.default_rng(seed).normal(size=(4000, 8))
    X[:30, 0] += 12
    labels = fastk.KMeans(2, refine=True, random_state=seed).fit(X).labels_
    assert_array_equal(np.flatnonzero(labels == labels[0]), np.arange(30))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_cosine_fit_is_spherical_kmeans(cpu_path, convert):
    X = oracle.make_blobs(900, 40, 5) * np.random.default_rng(0).uniform(0.1, 9, (900, 1))
    X[::100] = 0
    model = fastk.KMeans(5, metric="cosine", tol=0, random_state=0).fit(convert(X))
    is_nonzero = X.any(axis=1)
    unit_rows, labels = (
        X[is_nonzero] / np.linalg.norm(X[is_nonzero], axis=1)[:, None],
        model.labels_[is_nonzero],
    )
    means = oracle.compute_means(unit_rows, labels, 5)
    assert_allclose(model.cluster_centers_, means / np.linalg.norm(means, axis=1)[:, None])
    similarities = unit_rows @ model.cluster_centers_.T
    assert_array_equal(labels, similarities.argmax(axis=1))
    assert model.inertia_ == pytest.approx((1 - similarities.max(axis=1)).sum())
    assert model.score(convert(X)) == pytest.approx(-model.inertia_)
    assert not model.labels_[~is_nonzero].any()
    assert_array_equal(model.predict(convert(X)), model.labels_)


def test_k_means_forwards_every_parameter_of_estimator(monkeypatch):
    options = {name: object() for name in fastk.KMeans().get_params()}
    received = {}

    def record_parameters(model, X, sample_weight):
        received.update(model.get_params())
        return SimpleNamespace(cluster_centers_=None, labels_=None, inertia_=None)

    monkeypatch.setattr(fastk.KMeans, "fit", record_parameters)
    fastk.k_means([[0.0]], **options)
    assert received == options
