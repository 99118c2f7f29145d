"""`metric="cosine"` depends on the directions of the rows alone, in every k-means function."""

import numpy as np
import oracle
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastk

RNG = np.random.default_rng(0)
LABELS = np.arange(240) % 4
DIRECTIONS = np.eye(6)[LABELS] + 0.08 * RNG.normal(size=(240, 6))
DIRECTIONS /= np.linalg.norm(DIRECTIONS, axis=1, keepdims=True)
X = DIRECTIONS * 10 ** RNG.uniform(-3, 3, (240, 1))
WITH_ZERO_ROW = np.vstack([X, np.zeros(6)])

parametrize_layouts = pytest.mark.parametrize(
    "layout", [np.asarray, np.asfortranarray, sparse.csr_array]
)


def compute_mean_directions(labels, weights=None):
    means = oracle.compute_means(DIRECTIONS, labels, labels.max() + 1, weights)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


@parametrize_layouts
@pytest.mark.parametrize("n_centers", [1, 4, 100])
def test_assign_returns_cosine_distances(layout, n_centers):
    labels, distances = fastk.assign(layout(WITH_ZERO_ROW), X[:n_centers], metric="cosine")
    expected = oracle.compute_pairwise_distances(WITH_ZERO_ROW, X[:n_centers], "cosine")
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(distances, expected.min(axis=1), atol=1e-12)


def test_assign_rejects_zero_center():
    with pytest.raises(ValueError, match="Row 1 of centers is all zeros"):
        fastk.assign(X, WITH_ZERO_ROW[-2:], metric="cosine")


@parametrize_layouts
def test_update_centers_returns_mean_directions(layout):
    weights = np.linspace(1, 3, 241)
    centers = fastk.update_centers(
        layout(WITH_ZERO_ROW), np.append(LABELS, 0), 4, sample_weight=weights, metric="cosine"
    )
    assert_allclose(centers, compute_mean_directions(LABELS, weights[:-1]), atol=1e-12)


def test_update_centers_treats_opposite_rows_as_empty_cluster():
    arguments = [[1, 0], [-4, 0], [0, 2]], [0, 0, 1], 2
    with pytest.raises(ValueError, match=r"Cluster 0 .* sum to zero"):
        fastk.update_centers(*arguments, metric="cosine")
    centers = fastk.update_centers(*arguments, previous=[[3, 4], [1, 0]], metric="cosine")
    assert_allclose(centers, [[0.6, 0.8], [0, 1]])


@parametrize_layouts
def test_kmeans_plusplus_seeds_unit_rows(layout):
    expected = sklearn.cluster.kmeans_plusplus(DIRECTIONS, 9, random_state=0)
    centers, indices = fastk.kmeans_plusplus(
        layout(WITH_ZERO_ROW), 9, metric="cosine", random_state=0
    )
    assert_array_equal(indices, expected[1])
    assert_allclose(centers, expected[0], atol=1e-12)


@parametrize_layouts
@pytest.mark.parametrize("n_clusters", [1, 4])
def test_bisecting_kmeans_is_spherical(layout, n_clusters):
    data = layout(WITH_ZERO_ROW)
    model = fastk.BisectingKMeans(n_clusters, n_init=5, tol=0, metric="cosine", random_state=0)
    labels = model.fit(data).labels_
    assert_array_equal(labels[:-1], labels[LABELS])
    assert (len(set(labels)), labels[-1]) == (n_clusters, 0)
    assert_array_equal(model.predict(data), labels)
    assert_allclose(model.cluster_centers_, compute_mean_directions(labels[:-1]), atol=1e-12)
    distances = oracle.compute_pairwise_distances(X, model.cluster_centers_, "cosine")
    assert_allclose(model.transform(data)[:-1], distances, atol=1e-12)
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())


def test_bisecting_kmeans_returns_unit_center_for_opposite_rows():
    model = fastk.BisectingKMeans(1, metric="cosine").fit([[2, 0], [-1, 0]])
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[1, 0]], 2)


@parametrize_layouts
def test_elbow_scores_equal_spherical_inertia(layout):
    curve = fastk.elbow(layout(WITH_ZERO_ROW), range(1, 9), metric="cosine", random_state=0)
    assert curve.k == 4
    model = fastk.KMeans(4, init=X[:4], metric="cosine").fit(X)
    assert curve.scores[3] == pytest.approx(model.inertia_)


def test_gap_statistic_ignores_row_norms_and_zero_rows():
    options = {"k_values": range(1, 9), "n_refs": 5, "metric": "cosine", "random_state": 0}
    curve = fastk.gap_statistic(WITH_ZERO_ROW, **options)
    assert curve.k == 4
    assert_allclose(curve.scores, fastk.gap_statistic(DIRECTIONS, **options).scores, atol=1e-4)


@pytest.mark.parametrize("n_features", [3, 10, 50])
def test_gap_statistic_finds_no_clusters_in_random_directions(n_features):
    noise = np.random.default_rng(0).normal(size=(400, n_features))
    assert fastk.gap_statistic(noise, range(1, 9), metric="cosine", random_state=0).k == 1
