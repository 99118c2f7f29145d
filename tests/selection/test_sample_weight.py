"""An integer `sample_weight` equals repeated rows."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastk


@pytest.fixture
def weighted(make_grid_blobs):
    """Six blobs, of which two have weight 0."""
    X = make_grid_blobs(3, 2, 40)
    return X, np.random.default_rng(0).integers(1, 5, len(X)) * (X[:, 0] < 15)


def test_choose_k_equals_repeats(weighted):
    X, weights = weighted
    actual = fastk.choose_k(X, sample_weight=weights, random_state=0)
    expected = fastk.choose_k(np.repeat(X, weights, axis=0), random_state=0)
    assert actual.k == 4
    assert actual.alternatives == expected.alternatives
    assert actual.to_frame().equals(expected.to_frame())
    assert_allclose(actual.model.cluster_centers_, expected.model.cluster_centers_)
    assert len(actual.model.labels_) == len(X)


@pytest.mark.parametrize("factor", [1e-9, 0.37, 1e9])
def test_choose_k_ignores_the_scale_of_the_weights(weighted, factor):
    X, weights = weighted
    choice = fastk.choose_k(X, sample_weight=weights * factor, random_state=0)
    assert (choice.k, choice.silhouette.k, choice.structure) == (4, 4, "separated")


def test_sampling_keeps_the_heavy_rows(make_grid_blobs):
    light = np.random.default_rng(0).uniform(-5, 25, (20_000, 2))
    X = np.vstack([light, make_grid_blobs(3, 1)])
    weights = np.where(np.arange(len(X)) < len(light), 1, 10_000)
    options = {"sample_size": 400, "n_refs": 2, "random_state": 0}
    choice = fastk.choose_k(X, sample_weight=weights, **options)
    assert choice.k == 3
    assert (choice.sample_indices >= len(light)).sum() == 180
    distributed = fastk.choose_k(da.from_array(X, (7000, 2)), sample_weight=weights, **options)
    assert distributed.alternatives == choice.alternatives


@pytest.mark.parametrize("name", ["elbow", "gap_statistic", "silhouette_sweep"])
def test_sweeps_equal_repeats(weighted, name):
    X, weights = weighted
    actual = getattr(fastk, name)(X, sample_weight=weights, random_state=0)
    expected = getattr(fastk, name)(np.repeat(X, weights, axis=0), random_state=0)
    assert actual.k == expected.k == 4
    assert_array_equal(actual.k_values[[0, -1]], expected.k_values[[0, -1]])
    tolerance = 0.05 if name == "gap_statistic" else 1e-9  # the references are random
    scores = [curve.scores[curve.k_values == 4] for curve in (actual, expected)]
    assert_allclose(*scores, rtol=tolerance)


@pytest.mark.parametrize("name", ["elbow", "gap_statistic", "silhouette_sweep", "choose_k"])
def test_negative_weights_are_rejected(weighted, name):
    X, weights = weighted
    with pytest.raises(ValueError, match="sample_weight"):
        getattr(fastk, name)(X, sample_weight=weights - 1)
