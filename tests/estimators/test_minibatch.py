import inspect

import numpy as np
import oracle
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from fastk import KMeans, MiniBatchKMeans

X = oracle.make_blobs(3000, 5, 12)
WEIGHTS = np.random.default_rng(0).integers(1, 5, len(X))
X_BLOBS, GRID_CENTERS, LABELS = oracle.make_four_blobs()


def assert_same_model(actual, expected):
    assert_array_equal(actual.labels_, expected.labels_)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-10)
    assert actual.inertia_ == pytest.approx(expected.inertia_)
    assert actual.n_steps_ == expected.n_steps_


@pytest.mark.skipif(
    "normalized_sample_weight" not in inspect.getsource(sklearn.cluster.MiniBatchKMeans.fit),
    reason="this scikit-learn ignores sample_weight when it samples batches",
)
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": "random", "batch_size": 100},
        {"n_init": 3, "init_size": 200, "reassignment_ratio": 0.3},
        {"batch_size": 8, "max_iter": 1, "max_no_improvement": None},
    ],
)
def test_fit_matches_sklearn(options, weights):
    actual, expected = (
        estimator(20, random_state=1, **options).fit(X, sample_weight=weights)
        for estimator in (MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans)
    )
    assert_same_model(actual, expected)
    assert actual.n_iter_ == expected.n_iter_


def test_partial_fit_matches_sklearn():
    actual, expected = (
        estimator(20, random_state=1, reassignment_ratio=0.2)
        for estimator in (MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans)
    )
    for rows in np.array_split(np.arange(len(X)), 25):
        for model in (actual, expected):
            model.partial_fit(X[rows], sample_weight=WEIGHTS[rows])
        assert_same_model(actual, expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (17, 3, 5), (1025, 33, 49), (300, 17, 16)])
def test_centers_are_running_means(cpu_path, container, metric, n, d, k):
    rng = np.random.default_rng(0)
    batches, weights = rng.normal(size=(3, n, d)), rng.random((3, n))
    batches[:, :, 2:] *= batches[:, :, 2:] > 0

    def normalize_rows(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows

    centers = normalize_rows(batches[0, :k])
    model = MiniBatchKMeans(k, init=batches[0, :k], reassignment_ratio=0, metric=metric)
    rows, labels = [], []
    for step, batch in enumerate(batches):
        rows.append(normalize_rows(batch))
        labels.append(oracle.compute_squared_distances(rows[-1], centers).argmin(axis=1))
        centers = normalize_rows(
            oracle.compute_means(np.vstack(rows), np.hstack(labels), k, weights[: step + 1].ravel())
        )
        model.partial_fit(container(batch), sample_weight=weights[step])
        assert_allclose(model.cluster_centers_, centers, atol=1e-12)
        oracle.assert_nearest_labels(rows[-1], centers, model.labels_)
        assert model.inertia_ == pytest.approx(-model.score(batch, sample_weight=weights[step]))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "rows",
    [
        (X_BLOBS * 1e-3 + [40.7, -74.0]).astype(np.float32),
        X_BLOBS + 1.7e9,
        np.column_stack([X_BLOBS, np.full(len(X_BLOBS), 1.7e18)]),
    ],
)
def test_fit_is_exact_with_large_offset(rows, container):
    model = MiniBatchKMeans(4, batch_size=100, n_init=3, random_state=0).fit(container(rows))
    assert adjusted_rand_score(LABELS, model.labels_) == 1
    assert_array_equal(model.predict(container(rows)), model.labels_)
    expected = oracle.compute_inertia(rows, model.cluster_centers_, model.labels_)
    assert model.inertia_ == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_zero_weight_equals_removing_row(method):
    row_mask = np.arange(len(X)) % 3 > 0
    X_with_outliers = np.where(row_mask[:, None], X, 1e6)
    models = [MiniBatchKMeans(9, batch_size=50, tol=1e-4, random_state=0) for _ in range(2)]
    getattr(models[0], method)(X_with_outliers, sample_weight=WEIGHTS * row_mask)
    getattr(models[1], method)(X[row_mask], sample_weight=WEIGHTS[row_mask])
    assert_array_equal(models[0].cluster_centers_, models[1].cluster_centers_)
    assert models[0].inertia_ == pytest.approx(models[1].inertia_)


def test_fit_is_independent_of_n_threads():
    rows = oracle.make_blobs(8000, 40, 60)
    serial, parallel = (
        MiniBatchKMeans(60, batch_size=4000, max_iter=5, random_state=0, n_threads=n_threads).fit(
            rows
        )
        for n_threads in (1, 3)
    )
    assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)
    assert serial.inertia_ == parallel.inertia_


def test_cosine_ignores_row_norms_and_zero_rows():
    rows = np.vstack([X * WEIGHTS[:, None], np.zeros((5, 5))])
    model = MiniBatchKMeans(12, metric="cosine", n_init=5, random_state=0).fit(rows)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_array_equal(model.labels_, model.predict(rows))
    assert not model.labels_[-5:].any()
    full_batch = KMeans(12, metric="cosine", init=model.cluster_centers_).fit(X)
    assert model.inertia_ == pytest.approx(full_batch.inertia_, rel=0.02)
    before = model.cluster_centers_
    assert_array_equal(model.partial_fit(rows[-5:]).cluster_centers_, before)


def test_compute_labels_false_estimates_inertia_and_validates_all_rows():
    model = MiniBatchKMeans(12, random_state=np.random.default_rng(0)).fit(X)
    labels = model.set_params(compute_labels=False).fit_predict(X)
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(
        oracle.compute_inertia(X, model.cluster_centers_, labels), 0.1
    )
    with pytest.raises(ValueError, match="NaN, at row 3000"):
        model.fit(np.vstack([X, np.full(5, np.nan)]), sample_weight=np.append(WEIGHTS, 0))


def test_partial_fit_keeps_dtype_and_does_not_mutate_previous_centers():
    model = MiniBatchKMeans(4, random_state=0).partial_fit(X_BLOBS.astype(np.float32))
    first, saved = model.cluster_centers_, model.cluster_centers_.copy()
    assert model.partial_fit(X_BLOBS + 1).cluster_centers_.dtype == np.float32
    assert_array_equal(first, saved)


def test_invalid_batch_leaves_model_unchanged():
    model, expected = (MiniBatchKMeans(4, random_state=0).partial_fit(X_BLOBS) for _ in range(2))
    with pytest.raises(ValueError, match="infinity"):
        model.partial_fit(np.vstack([X_BLOBS, [0, np.inf]]))
    assert_same_model(model.partial_fit(X_BLOBS + 1), expected.partial_fit(X_BLOBS + 1))


def test_converged_is_false_when_max_iter_is_reached():
    assert MiniBatchKMeans(4, random_state=0).fit(X).converged_
    assert not MiniBatchKMeans(4, max_iter=1, random_state=0).fit(X).converged_


def test_too_few_distinct_rows_warn():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(4\)"):
        model = MiniBatchKMeans(6, random_state=0).fit(np.repeat(GRID_CENTERS, 20, axis=0))
    assert model.cluster_centers_.shape == (6, 2)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_clusters", 0),
        ("batch_size", 0),
        ("max_iter", 0),
        ("tol", -1),
        ("init", "best"),
        ("n_init", 0),
        ("init_size", 0),
        ("max_no_improvement", -1),
        ("reassignment_ratio", -1),
        ("compute_labels", "yes"),
        ("metric", "manhattan"),
    ],
)
def test_invalid_parameter_error_names_parameter(name, value, method):
    with pytest.raises(ValueError, match=name):
        getattr(MiniBatchKMeans(**{name: value}), method)(X_BLOBS)


@pytest.mark.parametrize("compute_labels", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("n_clusters", [5, 10])
def test_fit_leaves_no_empty_cluster(n_clusters, container, metric, weighted, compute_labels):
    values = np.r_[np.zeros(1000), 1:10, -50]  # 10 distinct values, and one that may have weight 0
    rows = container(np.column_stack([values, np.full(len(values), 3)]))
    weights = np.r_[np.full(1000, 50), np.ones(9), 0] if weighted else np.ones(len(values))
    for seed in range(15):
        model = MiniBatchKMeans(
            n_clusters, metric=metric, compute_labels=compute_labels, random_state=seed
        )
        labels = model.fit_predict(rows, sample_weight=weights if weighted else None)
        assert set(labels[weights > 0]) == set(range(n_clusters))
        assert_array_equal(labels, model.predict(rows))
        if compute_labels:
            assert model.inertia_ == pytest.approx(-model.score(rows, sample_weight=weights))


def test_fit_relocates_cluster_emptied_by_another_relocation():
    rows = np.array([[0.0], [9], [10]])
    model = MiniBatchKMeans(3, init=[[0], [5], [-99]], reassignment_ratio=0, random_state=0)
    model.fit(rows, sample_weight=[1e12, 1, 1])  # the batches hold only the first row
    assert sorted(model.cluster_centers_.ravel()) == [0, 9, 10]


@pytest.mark.parametrize("compute_labels", [True, False])
def test_too_few_distinct_rows_each_get_center(compute_labels):
    model = MiniBatchKMeans(12, compute_labels=compute_labels, random_state=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(10\)"):
        model.fit(np.r_[np.zeros(1000), 1:10][:, None])
    assert set(model.cluster_centers_.ravel()) == set(range(10))
    assert model.inertia_ == 0


RARE_CLUSTER = np.r_[0:1:1000j, [1000] * 5][:, None]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("batch_size", [1024, 100])  # 100 rows usually miss the rare cluster
def test_fit_keeps_isolated_center(container, batch_size):
    for seed in range(30):
        model = MiniBatchKMeans(2, batch_size=batch_size, init_size=1005, random_state=seed)
        centers = model.fit(container(RARE_CLUSTER)).cluster_centers_
        assert_allclose(np.sort(centers.ravel()), [0.5, 1000], atol=0.05)


@pytest.mark.parametrize("weights", [None, np.full(1005, 1e6)])
def test_partial_fit_keeps_isolated_center_absent_from_later_batches(weights):
    model = MiniBatchKMeans(2, random_state=0).partial_fit(RARE_CLUSTER, sample_weight=weights)
    for _ in range(5):
        model.partial_fit(np.linspace(0, 1, 1005)[:, None], sample_weight=weights)
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [0.5, 1000])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_reassignment_moves_redundant_and_empty_centers(method):
    rows = np.r_[0:1:1000j, [1000] * 3, [1000.1] * 2][:, None]
    model = MiniBatchKMeans(4, init=[[0.5], [1000], [1000.1], [-1000]], random_state=0)
    centers = np.sort(getattr(model, method)(rows).cluster_centers_.ravel())
    assert_allclose(centers, [0.5, 0.5, 0.5, 1000], atol=0.5)
