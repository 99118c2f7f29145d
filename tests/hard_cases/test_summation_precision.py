import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastk
from fastk.vq import kmeans2

# A float32 sum of the value 201 is inexact after 83,000 terms.
parametrize_sizes = pytest.mark.parametrize(
    "n_samples", [500_000, pytest.param(10_000_000, marks=pytest.mark.slow)]
)


def make_two_valued_data(n_samples):
    labels = (np.arange(n_samples) % 10 > 0).astype(np.int32)
    return np.array([[50], [201]], np.float32)[labels], labels


@parametrize_sizes
@pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "ConstrainedKMeans"]
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_centers_of_many_equal_rows_are_exact(name, container, n_samples):
    model = getattr(fastk, name)(2, random_state=0).fit(
        container(make_two_valued_data(n_samples)[0])
    )
    assert sorted(model.cluster_centers_.ravel()) == [50, 201]
    assert model.inertia_ == 0


@parametrize_sizes
def test_means_of_many_equal_rows_are_exact(n_samples):
    X, labels = make_two_valued_data(n_samples)
    weights = np.full(n_samples, 0.1, np.float32)
    assert_array_equal(fastk.update_centers(X, labels, 2, sample_weight=weights), [[50], [201]])
    assert_array_equal(kmeans2(X, X[:2] + 7, minit="matrix")[0], [[50], [201]])


@parametrize_sizes
def test_sums_over_float32_noise_keep_float64_precision(n_samples):
    X = np.random.default_rng(0).random((n_samples, 1), np.float32) + np.float32(100)
    model = fastk.KMeans(2, random_state=0).fit(X)
    values, labels = X[:, 0].astype(np.float64), model.labels_
    inertia = ((values - model.cluster_centers_[labels, 0]) ** 2).sum()
    assert model.inertia_ == pytest.approx(inertia, rel=1e-10)
    assert model.score(X) == pytest.approx(-inertia, rel=1e-10)

    within = sum(values[labels == j].var() * (labels == j).sum() for j in range(2))
    ratio = (values.var() * n_samples - within) / (within / (n_samples - 2))
    assert fastk.calinski_harabasz_score(X, labels) == pytest.approx(ratio, rel=1e-9)


@parametrize_sizes
def test_silhouette_sums_keep_precision(n_samples):
    # Each row is at distance 0.3 from half of its cluster, and at mean distance 1 from the other.
    X = np.array([[0, 0], [0.3, 0], [0, 0.85], [0.3, 0.85]], np.float32)[np.arange(n_samples) % 4]
    estimate = fastk.silhouette_estimate(
        X, X[:, 1] > 0, metric="manhattan", tolerance=0.1, random_state=0
    )
    assert estimate.value == pytest.approx(
        1 - 0.3 * (n_samples / 4) / (n_samples / 2 - 1), abs=1e-5
    )
