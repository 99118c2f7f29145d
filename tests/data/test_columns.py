"""Wide sparse data gives the results of its used columns."""

import tracemalloc

import numpy as np
import oracle
import pytest
import scipy.sparse as sp

import fastk
from fastk._data import columns
from fastk._data.local import as_local_dataset

N_FEATURES = 2**16 + 5
ESTIMATORS = [fastk.KMeans, fastk.MiniBatchKMeans, fastk.BisectingKMeans]


def make_hashed_rows(dtype=np.float64, offset=0.0, n_features=N_FEATURES):
    """Return wide rows with duplicates and zero rows, their dense form, and its column indices."""
    rng = np.random.default_rng(0)
    dense = rng.uniform(1, 2, (300, 60)) * (rng.random((300, 60)) < 0.1)
    dense[::7], dense[5] = dense[0], 0
    dense[:, 30] += offset
    indices = np.sort(rng.choice(np.arange(2, n_features - 1), 60, replace=False))
    indices[-1] = n_features - 1
    narrow = sp.csr_array(dense.astype(dtype))
    arrays = narrow.data, indices[narrow.indices].astype(np.int32), narrow.indptr
    return sp.csr_array(arrays, shape=(300, n_features)), narrow.toarray(), indices


@pytest.fixture
def compare_with_all_columns(monkeypatch):
    """Return a function that calls `function` with columns dropped, and then with all of them."""

    def call_twice(function):
        widths = []
        restrict = columns.ColumnSubset._copy_columns

        def record_width(self, centers, width):
            widths.append(len(self.indices))
            return restrict(self, centers, width)

        with monkeypatch.context() as patch:
            patch.setattr(columns.ColumnSubset, "_copy_columns", record_width)
            actual = function()
            assert 0 < max(widths) < 100
            patch.setattr(columns, "_MIN_CENTER_VALUES", np.inf)
            return actual, function()

    return call_twice


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8"])
@pytest.mark.parametrize("order", "CF")
def test_kept_columns_are_those_of_the_rows_and_the_given_centers(cpu_path, dtype, order):
    X, _, indices = make_hashed_rows()
    given = np.zeros((5, N_FEATURES), dtype, order)
    given[0, 63], given[3, 2048], given[4, -2], given[2, 77] = 1, -1e-30, np.nan, -0.0
    data, subset = columns.drop_unused_columns(as_local_dataset(X), 8, 2, given=given)
    assert subset.indices.tolist() == sorted({0, 63, 2048, N_FEATURES - 2, *indices})
    assert (data.values != X[:, subset.indices]).nnz == 0
    np.testing.assert_array_equal(subset.expand(subset.restrict(given)), given)


@pytest.mark.parametrize(("used_fraction", "is_dropped"), [(0.6, True), (0.7, False)])
def test_columns_are_kept_if_most_are_used(used_fraction, is_dropped):
    data = as_local_dataset(sp.eye_array(int(20_000 * used_fraction), 20_000, format="csr"))
    assert (columns.drop_unused_columns(data, 100, 1)[0] is not data) == is_dropped


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize(
    ("dtype", "offset", "metric"),
    [("f8", 0, "euclidean"), ("f4", 0, "cosine"), ("f8", 1e9, "euclidean")],
)
def test_fit_equals_the_fit_in_all_columns(
    compare_with_all_columns, estimator, init, dtype, offset, metric
):
    X, _, _ = make_hashed_rows(dtype, offset)
    weights = np.arange(300) % 3
    options = {"init": init, "n_init": 2, "metric": metric, "random_state": 0, "max_iter": 5}
    actual, expected = compare_with_all_columns(
        lambda: estimator(6, **options).fit(X, sample_weight=weights)
    )
    np.testing.assert_array_equal(actual.labels_, expected.labels_)
    np.testing.assert_array_equal(actual.predict(X), actual.labels_)
    np.testing.assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-7)
    assert actual.inertia_ == pytest.approx(expected.inertia_)
    assert actual.cluster_centers_.dtype == dtype
    assert actual.n_features_in_ == N_FEATURES


@pytest.mark.parametrize("estimator", [fastk.KMeans, fastk.MiniBatchKMeans])
def test_tol_is_relative_to_the_variance_of_all_columns(compare_with_all_columns, estimator):
    X, _, _ = make_hashed_rows()
    model = estimator(6, tol=10, random_state=0)
    actual, expected = compare_with_all_columns(lambda: model.fit(X).n_iter_)
    assert actual == expected > 2


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_initial_centers_may_be_nonzero_in_unused_columns(compare_with_all_columns, estimator):
    X, _, _ = make_hashed_rows()

    def init_centers(rows, n_clusters, random_state):
        assert rows.shape[1] == N_FEATURES
        centers = rows[random_state.choice(rows.shape[0], n_clusters, replace=False)].toarray()
        centers[0, random_state.choice(N_FEATURES)] = 2
        return centers

    model = estimator(4, init=init_centers, n_init=3, max_iter=1, random_state=0)
    actual, expected = compare_with_all_columns(lambda: model.fit(X).cluster_centers_)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_partial_fit_keeps_the_columns_of_earlier_batches(compare_with_all_columns):
    X, _, _ = make_hashed_rows()

    def fit_batches():
        model = fastk.MiniBatchKMeans(3, random_state=0).partial_fit(X[:200])
        return model.partial_fit(X[200:204]).cluster_centers_

    np.testing.assert_allclose(*compare_with_all_columns(fit_batches), atol=1e-12)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_assignment_counts_unused_columns_and_breaks_ties_by_index(
    cpu_path, compare_with_all_columns, offset
):
    X, dense, indices = make_hashed_rows(offset=offset)
    centers = X[[0, 1, 2, 0, 0, 3, 3]].toarray()
    centers[0, 1] = 0.5
    (labels, distances), expected = compare_with_all_columns(lambda: fastk.assign(X, centers))
    np.testing.assert_array_equal(labels, expected[0])
    np.testing.assert_array_equal(distances, expected[1])
    assert labels[[0, 7, 3]].tolist() == [3, 3, 5]
    oracle.assert_nearest_labels(np.pad(dense, [(0, 0), (1, 0)]), centers[:, [1, *indices]], labels)


def test_labels_of_near_ties_do_not_depend_on_the_other_rows(cpu_path):
    # Each row is orthogonal to every unit center, so the rounding of their norms decides.
    rng = np.random.default_rng(0)
    X = sp.random_array((400, N_FEATURES), density=1e-4, rng=rng, format="csr")
    centers = sp.random_array((30, N_FEATURES), density=1e-3, rng=rng).toarray()
    centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    labels, distances = fastk.assign(X, centers)
    for rows in (slice(1), slice(3, 40), slice(100, 400)):
        np.testing.assert_array_equal(fastk.assign(X[rows], centers)[0], labels[rows])
        np.testing.assert_array_equal(fastk.assign(X[rows], centers)[1], distances[rows])


@pytest.mark.parametrize(
    "function",
    [
        lambda X: fastk.kmeans_plusplus(X, 5, random_state=0)[0],
        lambda X: fastk.KMeans(5, random_state=0).fit(X[:50]).transform(X),
        lambda X: fastk.KMeans(5, random_state=0).fit(X[:50]).score(X),
        lambda X: fastk.update_centers(X, np.arange(300) % 4, 5, previous=np.ones((5, N_FEATURES))),
    ],
)
def test_function_equals_its_result_in_all_columns(compare_with_all_columns, function):
    X, _, _ = make_hashed_rows()
    np.testing.assert_allclose(*compare_with_all_columns(lambda: function(X)), atol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda X: fastk.calinski_harabasz_score(X, np.arange(300) % 4),
        lambda X: fastk.davies_bouldin_score(X, np.arange(300) % 4),
        lambda X: fastk.elbow(X, range(1, 5), refine=False, random_state=0).k,
        lambda X: fastk.silhouette_sweep(X, range(2, 5), refine=False, random_state=0).k,
    ],
)
def test_scores_and_sweeps_allocate_no_wide_centers(function):
    X, dense, _ = make_hashed_rows(n_features=2**22)
    expected = function(sp.csr_array(dense))
    tracemalloc.start()
    actual = function(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert actual == pytest.approx(expected)
    assert peak_bytes < 2 * X.shape[1]


def test_choose_k_returns_a_model_of_all_columns():
    X, dense, indices = make_hashed_rows()
    model = fastk.choose_k(X, range(2, 5), random_state=0).model
    oracle.assert_nearest_labels(dense, model.cluster_centers_[:, indices], model.predict(X))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_error_names_the_original_column(estimator):
    X, _, _ = make_hashed_rows()
    X.data[0] = np.nan
    with pytest.raises(ValueError, match=f"NaN, at row 0, column {X.indices[0]}"):
        estimator(4, random_state=0).fit(X)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e200, "too large")])
def test_predict_rejects_an_invalid_center_in_an_unused_column(value, message):
    X, _, indices = make_hashed_rows()
    model = fastk.KMeans(8, random_state=0).fit(X)
    column = np.setdiff1d(np.arange(1000, N_FEATURES), indices)[0]
    model.cluster_centers_[3, column] = value
    with pytest.raises(ValueError, match=f"{message}.* at row 3, column {column}"):
        model.predict(X)


def test_matrix_without_entries_has_zero_centers():
    model = fastk.KMeans(1).fit(sp.csr_array((20, N_FEATURES)))
    assert model.cluster_centers_.shape == (1, N_FEATURES)
    assert not model.cluster_centers_.any()
