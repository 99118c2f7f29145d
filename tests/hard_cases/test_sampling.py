import numpy as np
import pytest
from hard_cases.calls import X_BLOBS

import fastk


def make_hundred_blobs():
    labels = np.arange(20_000) % 100
    grid = 14.0 * np.column_stack(np.divmod(labels, 10))
    return grid + np.random.default_rng(0).normal(size=grid.shape), labels


def make_rare_blob():
    labels = (np.arange(20_000) < 3).astype(int)
    return np.random.default_rng(0).normal(size=(20_000, 2)) + 6 * labels[:, None], labels


@pytest.mark.parametrize("make_data", [make_hundred_blobs, make_rare_blob])
def test_confidence_interval_contains_exact_silhouette(make_data):
    X, labels = make_data()
    exact = fastk.silhouette_score(X, labels)
    for seed in range(10):
        estimate = fastk.silhouette_estimate(X, labels, tolerance=0.02, random_state=seed)
        assert estimate.low <= exact <= estimate.high
        assert estimate.n_scored < len(X) / 4


@pytest.mark.parametrize("k_values", [[1, 4], [4, len(X_BLOBS)]], ids=["one label", "all distinct"])
def test_sweep_scores_nan_only_where_silhouette_is_undefined(k_values):
    curve = fastk.silhouette_sweep(X_BLOBS, k_values, random_state=0)
    assert curve.k == 4
    assert np.isnan(curve.scores).tolist() == [k != 4 for k in k_values]


def test_sweep_of_identical_rows_scores_all_nan():
    curve = fastk.silhouette_sweep(np.ones((50, 2)), [2, 3])
    assert curve.k == 1
    assert np.isnan(curve.scores).all()
