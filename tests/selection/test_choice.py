"""The attributes and methods of a `Choice`."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs

import fastk


@pytest.fixture(scope="module")
def X():
    return make_blobs(300, centers=[[0, 0], [20, 0], [10, 17]], random_state=0)[0]


@pytest.fixture(scope="module")
def choice(X):
    return fastk.choose_k(X, range(1, 8), random_state=0)


def test_result_classes_are_public(X, choice):
    assert type(choice) is fastk.Choice
    assert type(choice.alternatives[0]) is fastk.Alternative
    assert type(choice.elbow) is fastk.ElbowCurve
    assert type(choice.gap) is fastk.GapCurve
    assert type(choice.silhouette) is fastk.Curve
    assert type(choice.canopy) is fastk.Canopies
    assert type(fastk.silhouette_estimate(X, choice.model.labels_)) is fastk.SilhouetteEstimate


def test_alternatives_are_sorted_and_start_with_k(choice):
    k_values, scores = zip(*choice.alternatives, strict=True)
    assert k_values[0] == choice.k == 3
    assert len(set(k_values)) >= 3
    assert list(scores) == sorted(scores, reverse=True)


@pytest.mark.parametrize("k", range(1, 8))
def test_fit_model_reproduces_the_scored_fit(X, choice, k):
    model = choice.fit_model(X, k)
    assert model.n_clusters == k
    assert model.inertia_ == pytest.approx(choice.elbow.scores[k - 1], rel=1e-3)


def test_fit_model_rejects_an_untried_k(X, choice):
    with pytest.raises(ValueError, match="k=9 was not tried"):
        choice.fit_model(X, 9)


def test_model_refits_and_clones_like_a_new_kmeans(X, choice):
    other = make_blobs(200, n_features=5, centers=7, random_state=1)[0]
    expected = fastk.KMeans(3, random_state=0)
    assert choice.model.get_params() == expected.get_params()
    for model in (clone(choice.model), choice.fit_model(X)):
        assert_array_equal(model.fit(other).cluster_centers_, expected.fit(other).cluster_centers_)


def test_fit_model_ignores_outliers_but_not_shifted_data(X):
    contaminated = np.vstack([X, [[1e5, 0], [0, -1e5]]])
    choice = fastk.choose_k(contaminated, range(1, 6), random_state=0)
    assert np.abs(choice.fit_model(contaminated, 4).cluster_centers_).max() < 30
    distributed = choice.fit_model(da.from_array(contaminated, (100, 2)), 4)
    assert np.abs(distributed.cluster_centers_).max() < 30
    assert choice.fit_model(X + 1000, 3).cluster_centers_.min() > 990


def test_frame_has_a_row_for_each_k(choice):
    frame = choice.to_frame()
    assert list(frame.index) == list(range(1, 8))
    assert frame["score"].idxmax() == 3
    assert frame["score"].sum() == pytest.approx(1)
    assert_array_equal(frame["sse"], choice.elbow.scores)
    assert_array_equal(frame["silhouette"][1:], choice.silhouette.scores)
    assert frame.loc[2:].notna().all(axis=None)


@pytest.mark.parametrize(
    ("k_values", "expected"),
    [((2, 10), "2 and 10"), ((2, 3, 9), "2, 3 and 9"), (range(2, 11), "2 to 10"), ([3], "3")],
)
def test_k_values_print_as_given(X, k_values, expected):
    choice = fastk.choose_k(X, k_values, random_state=0)
    assert list(choice.k_values) == list(k_values)
    assert f"(tried {expected})" in repr(choice)
    assert f"(tried {expected})" in choice._repr_html_()


def test_choice_survives_pickling(X, choice):
    restored = pickle.loads(pickle.dumps(choice))
    assert repr(restored) == repr(choice)
    assert_array_equal(restored.fit_model(X).labels_, choice.model.labels_)


def test_an_id_column_is_named(X):
    frame = pd.DataFrame(X, columns=["income", "spending"]).assign(CustomerID=np.arange(300))
    assert "'CustomerID'" in " ".join(fastk.choose_k(frame, random_state=0).notes)
