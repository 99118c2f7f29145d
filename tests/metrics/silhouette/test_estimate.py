import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import silhouette_score

import fastk


@pytest.fixture(scope="module")
def rare_clusters():
    """Two large clusters, and 50 clusters of 1 to 3 rows that overlap the second."""
    labels = np.repeat(np.arange(52), [6000, 3000, *([1, 2, 3, 2, 2] * 10)])
    X = np.random.default_rng(0).normal(size=(len(labels), 3)) + 30.0 * (labels == 0)[:, None]
    return X, labels


def test_interval_contains_exact_value(rare_clusters):
    exact = fastk.silhouette_score(*rare_clusters)
    for seed in range(25):
        estimate = fastk.silhouette_estimate(*rare_clusters, tolerance=0.06, random_state=seed)
        assert estimate.n_scored < 4000
        assert estimate.low <= exact <= estimate.high
        assert estimate.high - estimate.value <= 0.06
        assert estimate.value - estimate.low <= 0.06


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_interval_contains_exact_value_for_each_metric_and_layout(metric, layout, rare_clusters):
    X, labels = rare_clusters
    estimate = fastk.silhouette_estimate(
        layout(X), labels, metric=metric, tolerance=0.1, random_state=0
    )
    assert estimate.low <= fastk.silhouette_score(X, labels, metric=metric) <= estimate.high


def test_small_tolerance_scores_all_rows(rare_clusters):
    X, labels = (values[::5] for values in rare_clusters)
    estimate = fastk.silhouette_estimate(X, labels, tolerance=1e-4)
    assert estimate.n_scored == len(X)
    assert estimate.low <= silhouette_score(X, labels) <= estimate.high < estimate.low + 1e-9


def test_estimate_is_independent_of_memmap_and_n_threads(rare_clusters, tmp_path):
    X, labels = rare_clusters
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    options = {"tolerance": 0.06, "random_state": 0}
    expected = fastk.silhouette_estimate(X, labels, n_threads=1, **options)
    assert fastk.silhouette_estimate(mapped, labels, n_threads=2, **options) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tolerance", 0),
        ("tolerance", np.nan),
        ("confidence", 1),
        ("confidence", 0),
        ("metric", "precomputed"),
        ("labels", [0, 0, 0]),
    ],
)
def test_invalid_argument_error_names_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        fastk.silhouette_estimate(**{"X": np.eye(3), "labels": [0, 0, 1], name: value})
