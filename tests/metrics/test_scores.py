import itertools

import numpy as np
import oracle
import pytest
from scipy import sparse
from sklearn import metrics

import fastk
from fastk._metrics import scores

parametrize_scores = pytest.mark.parametrize(
    "name", ["calinski_harabasz_score", "davies_bouldin_score"]
)


@parametrize_scores
@pytest.mark.parametrize(("n", "d", "k"), [(3, 1, 2), (257, 3, 7), (500, 33, 61)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_matches_scikit_learn(name, n, d, k, layout):
    X, labels = oracle.make_blobs(n, d, 5), 10 * (np.arange(n) % k) - 1
    expected = getattr(metrics, name)(X, labels)
    assert getattr(fastk, name)(layout(X), labels) == pytest.approx(expected, rel=1e-7)


def test_davies_bouldin_is_independent_of_block_size(monkeypatch):
    X, labels = oracle.make_blobs(300, 3, 5), np.arange(300) % 41
    expected = fastk.davies_bouldin_score(X, labels)
    monkeypatch.setattr(scores, "_PAIRS_PER_BLOCK", 200)
    assert fastk.davies_bouldin_score(X, labels) == pytest.approx(expected, rel=1e-12)


@parametrize_scores
@pytest.mark.parametrize(
    "transform",
    [
        lambda X: X + 2.0**32,
        lambda X: X * 2.0**-60,
        lambda X: np.column_stack([X, np.full(len(X), 1.7e18)]),
    ],
)
def test_result_is_invariant_to_translation_and_scale(name, transform):
    X, _, labels = oracle.make_four_blobs()
    X = np.round(X * 256) / 256  # so that the transforms are exact
    score = getattr(fastk, name)
    assert score(transform(X), labels) == pytest.approx(score(X, labels), rel=1e-8)


@parametrize_scores
@pytest.mark.parametrize("X", [np.ones((4, 2)), [[0], [0], [1], [1]], [[-1], [1], [-2], [2]]])
def test_degenerate_clusters_score_as_in_scikit_learn(name, X):
    labels = ["a", "a", "b", "b"]
    assert getattr(fastk, name)(X, labels) == getattr(metrics, name)(X, labels)


@parametrize_scores
def test_result_is_independent_of_n_threads(name):
    X, labels = oracle.make_blobs(100_000, 8, 5), np.arange(100_000) % 9
    score = getattr(fastk, name)
    assert score(X, labels, n_threads=1) == score(X, labels, n_threads=2)


@parametrize_scores
@pytest.mark.parametrize(
    ("X", "labels", "message"),
    [
        (np.eye(3), [0, 0, 0], "Number of labels is 1"),
        (np.eye(3), [0, 1, 2], "Number of labels is 3"),
        (np.eye(3), [0, 1], "inconsistent"),
        ([[0], [np.nan], [1]], [0, 1, 1], "NaN"),
    ],
)
def test_invalid_input_error_names_cause(name, X, labels, message):
    with pytest.raises(ValueError, match=message):
        getattr(fastk, name)(X, labels)


@pytest.mark.parametrize("names", list(itertools.permutations(range(3))))
def test_davies_bouldin_is_accurate_with_outlier_for_any_label_order(names):
    labels = np.take(names, [0, 1, 1, 2, 2])
    score = fastk.davies_bouldin_score([[1e20], [0], [2], [10], [12]], labels)
    assert score == pytest.approx(0.4 / 3, rel=1e-12)


def test_davies_bouldin_is_accurate_for_distant_groups_of_clusters():
    near = np.array([[0.0], [2], [10], [12]])
    X = np.vstack([near * 1e-9, near + 1e15, near - 1e12])
    assert fastk.davies_bouldin_score(X, np.arange(12) // 2) == pytest.approx(0.2, rel=1e-12)
