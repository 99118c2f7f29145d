import numpy as np
import pytest
from hard_cases.calls import GRID_CENTERS, LABELS, X_BLOBS, assert_finds_blobs, parametrize_dict
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastk

ESTIMATORS = ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "ConstrainedKMeans"]
parametrize_containers = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])

X_WITH_OUTLIER = np.vstack([[1e9, -1e9], X_BLOBS])
INLIER_MASK = np.arange(len(X_WITH_OUTLIER)) > 0
FIT_OPTIONS = {
    "an empty cluster": {"init": np.vstack([GRID_CENTERS[:3], [-1e3, 1e3]])},
    "a center at the outlier": {"init": np.vstack([GRID_CENTERS[:3], X_WITH_OUTLIER[0]])},
    "k-means++": {"n_clusters": 12},
    "a large tol": {"n_clusters": 12, "tol": 0.02},
    "refined": {"n_clusters": 12, "refine": True},
}


@parametrize_containers
@parametrize_dict("options", FIT_OPTIONS)
def test_zero_weight_equals_removing_row(options, container, cpu_path):
    options = {"n_clusters": 4, "random_state": 0, **options}
    model = fastk.KMeans(**options).fit(container(X_WITH_OUTLIER), sample_weight=INLIER_MASK)
    expected = fastk.KMeans(**options).fit(container(X_BLOBS))
    assert_array_equal(model.labels_[1:], expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-10)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-10)
    assert model.n_iter_ == expected.n_iter_


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_zero_weight_rows_get_no_center(name, init):
    X, weights = (
        np.vstack([X_BLOBS, np.tile(X_BLOBS, (20, 1)) + 1e6]),
        np.arange(21 * len(X_BLOBS)) < len(X_BLOBS),
    )
    model = getattr(fastk, name)(4, init=init, n_init=10, random_state=0)
    assert_finds_blobs(model.fit(X, sample_weight=weights).labels_[: len(X_BLOBS)])
    assert np.abs(model.cluster_centers_).max() < 11


@parametrize_containers
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
def test_silhouette_weights_equal_repeated_rows(metric, container):
    weights = np.random.default_rng(0).integers(4, size=len(X_WITH_OUTLIER)) * INLIER_MASK
    X, labels = X_WITH_OUTLIER, np.append(0, LABELS)
    score = fastk.silhouette_score(container(X), labels, metric=metric, sample_weight=weights)
    expected = fastk.silhouette_score(X.repeat(weights, 0), labels.repeat(weights), metric=metric)
    assert score == pytest.approx(expected, abs=1e-10)


@parametrize_containers
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_integer_weights_equal_repeated_rows(metric, container):
    weights = np.random.default_rng(0).integers(4, size=len(X_BLOBS))
    options = {"init": np.vstack([X_BLOBS[:10], X_BLOBS[:2]]), "metric": metric}
    model = fastk.KMeans(12, **options).fit(container(X_BLOBS), sample_weight=weights)
    expected = fastk.KMeans(12, **options).fit(container(X_BLOBS.repeat(weights, axis=0)))
    assert_array_equal(model.labels_.repeat(weights), expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-10)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-10)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("weight", [1e-30, 1e30])
def test_labels_are_invariant_to_weight_scale(name, weight):
    model = getattr(fastk, name)(4, n_init=10, random_state=0)
    assert_finds_blobs(model.fit(X_BLOBS, sample_weight=np.full(len(X_BLOBS), weight)).labels_)


def make_weights_with(value):
    return np.where(np.arange(len(X_BLOBS)) == 317, value, 1)


INVALID_WEIGHTS = {
    "negative": (make_weights_with(-1), "row 317"),
    "NaN": (make_weights_with(np.nan), "row 317"),
    "inf": (make_weights_with(np.inf), "row 317"),
    "all zero": (np.zeros(len(X_BLOBS)), "zero"),
    "huge": (make_weights_with(1e300), "rescale"),
    "tiny": (np.full(len(X_BLOBS), 1e-300), "rescale"),
    "complex": (make_weights_with(1j), "complex"),
    "text": (["heavy"] * len(X_BLOBS), "number"),
    "masked": (np.ma.masked_equal(make_weights_with(9), 9), "masked"),
    "too few": (np.ones(3), "shape"),
    "2-D": (np.ones(X_BLOBS.shape), "shape"),
}
WEIGHTED_CALLS = {
    **{
        name: lambda w, name=name: getattr(fastk, name)(4).fit(X_BLOBS, None, w)
        for name in ESTIMATORS
    },
    "partial_fit": lambda w: fastk.MiniBatchKMeans(4).partial_fit(X_BLOBS, sample_weight=w),
    "score": lambda w: fastk.KMeans(4).fit(X_BLOBS).score(X_BLOBS, sample_weight=w),
    "k_means": lambda w: fastk.k_means(X_BLOBS, 4, sample_weight=w),
    "fit_kmeans_1d": lambda w: fastk.fit_kmeans_1d(X_BLOBS[:, 0], 4, sample_weight=w),
    "fit_kmeans_batch": lambda w: fastk.fit_kmeans_batch([X_BLOBS] * 2, 4, sample_weight=[w, w]),
    "kmeans_plusplus": lambda w: fastk.kmeans_plusplus(X_BLOBS, 4, sample_weight=w),
    "update_centers": lambda w: fastk.update_centers(X_BLOBS, LABELS, 4, sample_weight=w),
    "silhouette_samples": lambda w: fastk.silhouette_samples(X_BLOBS, LABELS, sample_weight=w),
    "silhouette_score": lambda w: fastk.silhouette_score(X_BLOBS, LABELS, sample_weight=w),
}


@parametrize_dict("call", WEIGHTED_CALLS)
@pytest.mark.parametrize("weights, message", INVALID_WEIGHTS.values(), ids=INVALID_WEIGHTS)
def test_invalid_weights_raise(call, weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        call(weights)
