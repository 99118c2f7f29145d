import warnings

import numpy as np
import oracle
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import fastk


@pytest.mark.parametrize(
    ("n_samples", "n_features", "n_clusters", "n_trials"),
    [
        (1, 1, 1, None), (17, 2, 9, None), (3001, 2, 40, None), (1025, 13, 25, 1),
        (700, 33, 20, None), (600, 130, 12, 19), (500, 3, 8, 70), (900, 301, 12, None),
        (333, 256, 9, 2),
    ],
)  # fmt: skip
@pytest.mark.parametrize("kind", ["float32", "weighted", "sparse", "outlier"])
def test_pruned_seeding_matches_reference(
    cpu_path, n_samples, n_features, n_clusters, n_trials, kind
):
    X = oracle.make_blobs(n_samples, n_features, 6)
    weights = np.random.default_rng(1).integers(1, 9, n_samples) / 7 if kind == "weighted" else None
    if kind == "outlier":
        X[n_samples // 2] *= 1e5
    X = {"float32": X.astype("f4"), "sparse": sparse.csr_array(X * (abs(X) > 0.1))}.get(kind, X)
    centers, indices = fastk.kmeans_plusplus(
        X,
        n_clusters,
        sample_weight=weights,
        random_state=np.random.default_rng(2),
        n_local_trials=n_trials,
    )
    expected = oracle.select_greedy_seeds(
        X, n_clusters, np.random.default_rng(2), weights, n_trials
    )
    assert_array_equal(indices, expected)
    assert_array_equal(centers, oracle.to_dense(X)[indices])


@pytest.mark.parametrize("seed", range(5))
def test_seeds_match_scikit_learn(seed):
    X = oracle.make_blobs(3000, 2 + 11 * seed, 10, seed)
    expected = sklearn.cluster.kmeans_plusplus(X, 30, random_state=seed)[1]
    assert_array_equal(fastk.kmeans_plusplus(X, 30, random_state=seed)[1], expected)


def test_zero_weight_rows_are_never_selected():
    X = np.array([[1e6], [0.0], [1.0], [-1e6]])
    for seed in range(20):
        indices = fastk.kmeans_plusplus(X, 2, sample_weight=[0, 1, 1, 0], random_state=seed)[1]
        assert set(indices) == {1, 2}


@pytest.mark.parametrize("n_features", [1, 40, 100])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_tied_gains_select_first_candidate(cpu_path, n_features, layout):
    integers = np.arange(10.0)[:, None] * np.ones(n_features)  # the oracle's sums are exact
    for seed in range(100):
        expected = oracle.select_greedy_seeds(integers, 3, np.random.RandomState(seed))
        indices = fastk.kmeans_plusplus(layout(integers * 0.1), 3, random_state=seed)[1]
        assert_array_equal(indices, expected)


@pytest.mark.parametrize(
    ("X", "weights", "distinct_count"),
    [
        ([[0], [0]], None, 1),
        ([[1], [0], [1], [0], [2]], None, 3),
        ([[5], [1], [2], [1]], [0, 1, 1, 1], 2),
    ],
)
def test_too_few_distinct_rows_warns_with_count(X, weights, distinct_count):
    for seed in range(10):
        options = {"sample_weight": weights, "random_state": seed}
        with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({distinct_count}\)"):
            fastk.kmeans_plusplus(X, distinct_count + 1, **options)
        with warnings.catch_warnings(action="error"):
            fastk.kmeans_plusplus(X, distinct_count, **options)
