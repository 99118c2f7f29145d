"""Seeding and assignment of sparse rows that share few columns."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import fastk


def make_documents(n_samples=701, n_features=120, seed=0):
    """Return dense rows of up to 4 Zipf-distributed terms. Some rows are empty."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / (np.arange(n_features) + 10)
    terms = rng.choice(n_features, (n_samples, 4), p=frequencies / frequencies.sum())
    X = np.zeros((n_samples, n_features))
    np.put_along_axis(X, terms, rng.uniform(0.5, 2, terms.shape), axis=1)
    X[::50] = 0
    return X


def normalize_rows(X):
    norms = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(norms > 0, norms, 1)


@pytest.mark.parametrize(
    "kind", ["plain", "unit", "float32", "weighted", "year", "gaps", "duplicates", "cancelling"]
)
def test_seeding_matches_reference(cpu_path, kind):
    X, rng, weights = make_documents(), np.random.default_rng(1), None
    match kind:
        case "unit":
            X = normalize_rows(X)
        case "float32":
            X = X.astype(np.float32)
        case "weighted":
            weights = rng.integers(0, 9, len(X)) / 7
        case "year" | "gaps":
            X[:, 7] = 2000 + rng.integers(5, size=len(X))
            X[3::40, 7] *= kind == "year"
        case "duplicates":
            X = X[rng.integers(40, size=len(X))]
        case "cancelling":  # a large value in too few rows for an offset column
            X[::3, 7] = 1e5
    indices = fastk.kmeans_plusplus(
        sparse.csr_array(X), 24, sample_weight=weights, random_state=np.random.default_rng(2)
    )[1]
    assert_array_equal(
        indices, oracle.select_greedy_seeds(X, 24, np.random.default_rng(2), weights)
    )


@pytest.mark.parametrize(
    "options", [{"metric": "cosine"}, {"n_local_trials": 40}, {"n_threads": 3}], ids=str
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_seeding_matches_dense_rows(options, dtype):
    X = make_documents(1500, 2000).astype(dtype)
    actual, expected = (
        fastk.kmeans_plusplus(rows, 70, random_state=0, **options)[1]
        for rows in (sparse.csr_array(X), X)
    )
    assert_array_equal(actual, expected)


def test_copies_of_a_center_are_never_selected():
    X = sparse.csr_array(np.tile(make_documents()[1:21] * 0.1, (30, 1)))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(20\)"):
        indices = fastk.kmeans_plusplus(X, 24, random_state=0)[1]
    assert len(set(indices[:20] % 20)) == 20


@pytest.mark.parametrize("n_clusters", [7, 40, 150, 300])
def test_ties_among_disjoint_centers_go_to_lowest_index(cpu_path, n_clusters):
    # Every center has four ones, so all distances are exact integers.
    rng = np.random.default_rng(0)
    X, centers = (
        rng.permuted(np.tile(np.arange(900) < 4, (count, 1)), axis=1).astype(float)
        for count in (400, n_clusters)
    )
    labels = fastk.assign(sparse.csr_array(X), centers)[0]
    assert_array_equal(labels, (X @ centers.T).argmax(axis=1))


def test_center_values_that_underflow_in_float32_decide_labels(cpu_path):
    centers = np.eye(40, 60)
    centers[:2] = 0
    centers[0, 50], centers[1, 51] = 1e-60, 1e-60
    X = np.zeros((300, 60))
    X[:, 51], X[1::2, 9] = 1e-60, 1
    assert_array_equal(fastk.assign(sparse.csr_array(X), centers)[0], np.tile([1, 9], 150))
