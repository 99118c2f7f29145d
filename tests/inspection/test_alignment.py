import itertools
import pickle

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster

import fastk

X, CENTERS, LABELS = oracle.make_four_blobs(50)


def test_agreement_is_maximal():
    for labels, reference in np.random.default_rng(0).integers(4, size=(20, 2, 40)):
        permutations = map(np.array, itertools.permutations(range(4)))
        expected = max((numbers[labels] == reference).sum() for numbers in permutations)
        aligned = fastk.align_labels(labels, reference)
        assert (aligned == reference).sum() == expected
        assert len(set(zip(aligned, labels, strict=True))) == len(set(aligned)) == 4


@pytest.mark.parametrize(
    ("labels", "reference", "expected"),
    [
        ([0, 1, 1, 2, 2], [7, 7, 7, 3, 3], [8, 7, 7, 3, 3]),
        ([0, 0, 0, 1, 1], [2, 2, 1, 0, 0], [2, 2, 2, 0, 0]),
        ([0, 1, 1, 2], ["a", "a", "a", "new 1"], ["new 2", "a", "a", "new 1"]),
        (["x", "y", "y"], [1, 0, 0], [1, 0, 0]),
        ([-1, -1, 0, 0, 1], [0, 0, -1, -1, 0], [-1, -1, 1, 1, 0]),
    ],
)
def test_labels_with_other_k_names_or_noise(labels, reference, expected):
    assert fastk.align_labels(labels, reference).tolist() == expected


def test_weights_decide_the_match():
    assert fastk.align_labels([0, 0, 0], [1, 1, 2], sample_weight=[1, 1, 3]).tolist() == [2, 2, 2]


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans"])
@pytest.mark.parametrize("order", [[1, 2, 3, 0], [2, 0, 3, 1]])
def test_aligned_model_is_consistent(name, order):
    reference = cluster.KMeans(4, init=CENTERS[order]).fit(X)
    model = getattr(fastk, name)(4, n_init=10, random_state=0).fit(X)
    original = pickle.dumps(model)
    aligned = pickle.loads(pickle.dumps(fastk.align_model(model, reference)))
    for labels in aligned.labels_, aligned.predict(X), aligned.transform(X).argmin(axis=1):
        assert_array_equal(labels, reference.labels_)
    assert pickle.dumps(model) == original


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_partial_fit_commutes_with_alignment(metric):
    model = fastk.MiniBatchKMeans(4, metric=metric, random_state=0).partial_fit(X[30:] + 1)
    order = [1, 2, 3, 0]
    reference = fastk.KMeans(4)
    reference.cluster_centers_ = model.cluster_centers_[order]
    aligned = fastk.align_model(model, reference).partial_fit(X + 2)
    assert_allclose(aligned.cluster_centers_, model.partial_fit(X + 2).cluster_centers_[order])


@pytest.mark.parametrize(
    ("centers", "expected"), [([99, 20, 10, 0], [0, 10, 20, 99]), ([10, 20], [20, 10])]
)
def test_model_with_other_k(centers, expected):
    reference, model = (
        fastk.KMeans(len(rows), init=rows).fit(rows)
        for rows in (np.c_[[0, 10, 20]], np.c_[centers])
    )
    assert fastk.align_model(model, reference).cluster_centers_.ravel().tolist() == expected


@pytest.mark.filterwarnings("ignore:Number of distinct")
@pytest.mark.parametrize("name", ["KMeans", "BisectingKMeans"])
def test_duplicate_centers_keep_labels_equal_to_predictions(name):
    rows = CENTERS[[0, 0, 3, 3, 3]]
    model = getattr(fastk, name)(4, random_state=0).fit(rows)
    for order in itertools.permutations(range(4)):
        aligned = fastk.align_model(model, fastk.KMeans(4, init=CENTERS[[*order]]).fit(X))
        assert_array_equal(aligned.labels_, aligned.predict(rows))


def test_dask_labels_stay_lazy():
    model = fastk.KMeans(4, init=CENTERS[::-1]).fit(da.from_array(X, chunks=(70, 2)))
    aligned = fastk.align_model(model, fastk.KMeans(4, init=CENTERS).fit(X))
    assert_array_equal(aligned.labels_.compute(), LABELS)


def test_invalid_input_names_its_cause():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = fastk.KMeans(2).fit(frame)
    with pytest.raises(ValueError, match="same rows"):
        fastk.align_labels([0, 1], [0, 1, 1])
    with pytest.raises(ValueError, match="same feature names"):
        fastk.align_model(model, fastk.KMeans(2).fit(frame[["b", "a"]]))
    with pytest.raises(ValueError, match="has 2 features, but reference_model has 1"):
        fastk.align_model(model, fastk.KMeans(2).fit(X[:, :1]))
    with pytest.raises(TypeError, match="fitted model"):
        fastk.align_model(model, fastk.KMeans(2))
    with pytest.raises(TypeError, match="use align_labels"):
        fastk.align_model(cluster.KMeans(2).fit(X), model)
