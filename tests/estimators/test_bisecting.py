import numpy as np
import oracle
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from fastk import BisectingKMeans

X = oracle.make_blobs(2000, 5, 12)
WEIGHTS = np.random.default_rng(0).integers(1, 5, len(X))
X_BLOBS, GRID_CENTERS, LABELS = oracle.make_four_blobs()


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("init", ["random", "k-means++"])
@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_fit_matches_sklearn(strategy, init, weights):
    options = {"init": init, "n_init": 2, "tol": 0, "bisecting_strategy": strategy}
    actual, expected = (
        estimator(15, random_state=0, **options).fit(X, sample_weight=weights)
        for estimator in (BisectingKMeans, sklearn.cluster.BisectingKMeans)
    )
    assert_array_equal(actual.labels_, expected.labels_)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_)
    assert actual.inertia_ == pytest.approx(expected.inertia_)
    X_test = oracle.make_blobs(500, 5, 500, seed=1)
    assert_array_equal(actual.predict(X_test), expected.predict(X_test))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "rows",
    [
        (X_BLOBS * 1e-3 + [40.7, -74.0]).astype(np.float32),
        X_BLOBS + 1.7e9,
        np.column_stack([X_BLOBS, np.full(len(X_BLOBS), 1.7e18)]),
    ],
)
def test_fit_is_exact_with_large_offset(cpu_path, rows, container):
    model = BisectingKMeans(4, n_init=5, random_state=0).fit(container(rows))
    assert adjusted_rand_score(LABELS, model.labels_) == 1
    assert_array_equal(model.predict(container(rows)), model.labels_)
    expected = oracle.compute_inertia(rows, model.cluster_centers_, model.labels_)
    assert model.inertia_ == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_zero_weight_equals_removing_row(strategy):
    row_mask = np.arange(len(X)) % 3 > 0
    model = BisectingKMeans(9, bisecting_strategy=strategy, random_state=0)
    expected = model.fit(X[row_mask], sample_weight=WEIGHTS[row_mask]).cluster_centers_
    X_with_outliers = np.where(row_mask[:, None], X, 1e6)
    model.fit(X_with_outliers, sample_weight=WEIGHTS * row_mask)
    assert_allclose(model.cluster_centers_, expected)
    assert_array_equal(model.predict(X_with_outliers), model.labels_)


@pytest.mark.parametrize(
    "init", ["random", "k-means++", "canopy", lambda X, k, random_state: X[:k]]
)
@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_memmap_fit_matches_in_memory_fit(tmp_path, strategy, init):
    np.save(tmp_path / "rows.npy", X)
    mapped, loaded = (
        BisectingKMeans(9, init=init, bisecting_strategy=strategy, random_state=0).fit(
            np.load(tmp_path / "rows.npy", mmap_mode=mode), sample_weight=WEIGHTS
        )
        for mode in ("r", None)
    )
    assert_array_equal(mapped.labels_, loaded.labels_)
    assert mapped.inertia_ == pytest.approx(loaded.inertia_)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_predict_in_many_blocks_equals_labels(container, monkeypatch):
    monkeypatch.setattr("fastk._kmeans.bisecting.BLOCK_BYTES", 1)
    model = BisectingKMeans(7, random_state=0, n_threads=2).fit(container(X))
    assert_array_equal(model.predict(container(X)), model.labels_)


def test_fit_is_independent_of_n_threads_and_algorithm():
    rows = oracle.make_blobs(20_000, 40, 8)
    first, *others = (
        BisectingKMeans(8, algorithm=algorithm, n_threads=n_threads, random_state=0).fit(rows)
        for algorithm, n_threads in [("auto", 1), ("auto", 3), ("lloyd", 2), ("elkan", 2)]
    )
    for other in others:
        assert_array_equal(other.cluster_centers_, first.cluster_centers_)
        assert other.inertia_ == first.inertia_


def test_cluster_of_identical_rows_is_not_split():
    rows = np.vstack([np.full((5000, 2), -100.0), X_BLOBS])
    model = BisectingKMeans(5, bisecting_strategy="largest_cluster", random_state=0).fit(rows)
    assert len(set(model.labels_)) == 5


@pytest.mark.parametrize("n_distinct", [1, 4])
def test_too_few_distinct_rows_warn(n_distinct):
    rows = np.repeat(GRID_CENTERS[-n_distinct:], 20, axis=0)
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({n_distinct}\)"):
        model = BisectingKMeans(6, random_state=0).fit(rows)
    assert model.cluster_centers_.shape == (6, 2)
    assert_array_equal(model.cluster_centers_[model.predict(rows)], rows)
    assert model.inertia_ == 0


def test_n_clusters_may_equal_n_samples():
    assert sorted(BisectingKMeans(40, random_state=0).fit_predict(X[:40])) == list(range(40))


def test_single_cluster_is_weighted_mean_and_validates_input():
    model = BisectingKMeans(1).fit(X, sample_weight=WEIGHTS)
    assert_allclose(model.cluster_centers_[0], np.average(X, 0, WEIGHTS))
    assert model.inertia_ == pytest.approx(-model.score(X, sample_weight=WEIGHTS))
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.full((1, 5), np.nan))


def test_verbose_prints_each_split(capsys):
    BisectingKMeans(4, verbose=1).fit(X_BLOBS)
    assert capsys.readouterr().out.count("New centroids") == 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_clusters", 1001),
        ("init", GRID_CENTERS),
        ("n_init", "auto"),
        ("max_iter", 0),
        ("tol", -1),
        ("algorithm", "full"),
        ("bisecting_strategy", "first"),
    ],
)
def test_invalid_parameter_error_names_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        BisectingKMeans(1).set_params(**{name: value}).fit(X_BLOBS)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("max_rows", [0, 512])  # rows descend in blocks, or singly
def test_sparse_rows_descend_like_dense_rows(cpu_path, monkeypatch, offset, max_rows):
    monkeypatch.setattr("fastk._kmeans.bisecting.BLOCK_BYTES", 0)
    monkeypatch.setattr("fastk._kmeans.bisecting.MAX_DESCENT_ROWS", max_rows)
    X = offset + np.array([[0.0, 0], [2, 0], [20, 0], [22, 0], [20, 8], [22, 8]]).repeat(3, axis=0)
    model = BisectingKMeans(6, init="k-means++", random_state=0).fit(X)
    queries = offset + np.indices((24, 10)).reshape(2, -1).T  # includes exact midpoints
    assert_array_equal(model.predict(sparse.csr_array(queries)), model.predict(queries))
    tied, *neighbors = model.predict(sparse.csr_array(offset + np.array([[1, 0], [0, 0], [2, 0]])))
    assert tied == min(neighbors)
