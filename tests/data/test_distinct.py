"""A fit of the distinct rows gives the result of all rows, up to rounding."""

import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import fastk
from fastk._data.distinct import DistinctRows, find_distinct_rows
from fastk._data.local import as_local_dataset
from fastk._kmeans import deduplication, local_backend
from fastk._kmeans.deduplication import deduplicate_rows

pytestmark = pytest.mark.usefixtures("cpu_path")


def repeat_rows(n_samples, n_distinct, n_features=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_distinct, n_features))[rng.integers(n_distinct, size=n_samples)]


def fit_model(X, k=32, weights=None, *, deduplicates=True, **options):
    """Fit with deduplication at any size, asserting that it happens; or without it."""

    def select_rows(data, *args):
        if deduplicates:
            data = deduplicate_rows(data, *args)
            assert isinstance(data, DistinctRows)
        return data

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deduplication, "_MIN_PAIRS", 0)
        patch.setattr(local_backend, "deduplicate_rows", select_rows)
        return fastk.KMeans(k, random_state=0, **options).fit(X, sample_weight=weights)


def assert_same_fit(X, *args, **options):
    model = fit_model(X, *args, **options)
    expected = fit_model(X, *args, deduplicates=False, **options)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.labels_, model.predict(X))
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12, atol=1e-12)
    assert_allclose(model.inertia_, expected.inertia_, rtol=1e-9)
    assert model.n_iter_ == expected.n_iter_


@pytest.mark.parametrize("dtype", ["u1", "i2", ">f4", "f8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n_samples", "n_values"), [(1, 2), (9000, 1), (9000, 20), (9000, 250)])
def test_finder_matches_numpy_unique(dtype, order, n_samples, n_values):
    X = np.random.default_rng(0).integers(n_values, size=(n_samples, 3)).astype(dtype, order)
    first_rows, inverse = find_distinct_rows(as_local_dataset(X), 3)
    assert_array_equal(first_rows, np.sort(np.unique(X, axis=0, return_index=True)[1]))
    assert_array_equal(X[first_rows][inverse], X)


def test_only_mostly_repeated_rows_are_deduplicated():
    unique = np.random.default_rng(0).normal(size=(2**17, 2))
    with_zeros = unique * (np.arange(2**17) % 4 > 0)[:, None]
    for X in (unique, with_zeros):
        data = as_local_dataset(X)
        assert deduplication._estimate_distinct_count(data) > len(X) / 2  # so X is never hashed
        assert deduplicate_rows(data, 64, 1) is data
    rows = deduplicate_rows(as_local_dataset(np.tile(unique[: 2**15], (4, 1))), 64, 1)
    assert_array_equal(rows.values, unique[: 2**15])
    assert_array_equal(rows.weights, 4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_init": 3},
        {"refine": True},
        {"metric": "cosine"},
        {"algorithm": "elkan"},
        {"init": "random"},
        {"init": np.full((32, 3), 50.0)},  # every cluster but one starts empty
    ],
    ids=lambda options: next(iter(options), "default"),
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_fit_matches_the_fit_of_all_rows(options, is_weighted):
    X = repeat_rows(5001, 900)
    X[::50] = 0
    weights = np.arange(len(X)) % 3 * np.linspace(1, 2, len(X)) if is_weighted else None
    assert_same_fit(X, 32, weights, **options)


@pytest.mark.parametrize(("n_features", "k"), [(2, 40), (3, 32), (31, 32)])
def test_each_candidate_evaluator_selects_the_same_seeds(n_features, k):
    assert_same_fit(repeat_rows(20_000, 5000, n_features), k, max_iter=2)


def test_sweep_extends_the_same_centers(monkeypatch):
    X = repeat_rows(5000, 900)
    expected = fastk.elbow(X, range(30, 36), random_state=0).scores
    monkeypatch.setattr(deduplication, "_MIN_PAIRS", 0)
    assert isinstance(deduplicate_rows(as_local_dataset(X), 35, 1), DistinctRows)
    assert_allclose(fastk.elbow(X, range(30, 36), random_state=0).scores, expected, rtol=1e-9)


def test_bits_depend_on_neither_threads_nor_layout(tmp_path):
    X = 1e9 + np.random.default_rng(0).integers(70, size=(20_000, 2))  # many ties
    np.save(tmp_path / "X.npy", X)
    expected = fit_model(X, 50, n_threads=1)
    oracle.assert_nearest_labels(X, expected.cluster_centers_, expected.labels_)
    for rows in (X, np.asfortranarray(X), X.astype(int), np.load(tmp_path / "X.npy", "r")):
        model = fit_model(rows, 50, n_threads=3)
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert_array_equal(model.labels_, expected.labels_)


def test_nan_is_reported_at_its_row_of_the_input():
    X = repeat_rows(5000, 900)
    X[4321, 1] = np.nan
    with pytest.raises(ValueError, match="row 4321"):
        fit_model(X)


def test_more_clusters_than_distinct_rows_warns():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(5\)"):
        assert fit_model(repeat_rows(5000, 5)).inertia_ == 0


@pytest.mark.slow
def test_fit_keeps_the_memory_bound():
    X = np.tile(np.random.default_rng(0).random((1_200_000, 4), np.float32), (3, 1))
    tracemalloc.start()
    try:
        model = fit_model(X, 128, n_init=2, max_iter=2)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes - model.labels_.nbytes <= 2 * X.nbytes + 64 * len(X) + 2**26
