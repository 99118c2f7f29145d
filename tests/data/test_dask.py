"""Dask input gives the results of NumPy input, on the threaded and distributed schedulers."""

import itertools
import os
import pickle
import subprocess
import sys
import time

import dask
import dask.array as da
import distributed
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import fastk
from fastk import KMeans
from fastk._data.dask import ChunkCache
from fastk._kmeans.distributed import cached_passes

X = oracle.make_blobs(3000, 6, 9)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X)) * (np.arange(len(X)) >= 500)
ROW_MASK = np.arange(len(X) + 1000) >= 1000

LAYOUTS = {
    "one chunk": lambda A: da.from_array(A, -1),
    "computed in each pass": lambda A: da.from_array(A, (900, -1)) + 0,
    "many": lambda A: da.from_array(A, (150, -1)),
    "uneven and empty": lambda A: da.from_array(A, ((0, 1, 499, 0, 2497, 3, 0), -1)),
    "split columns": lambda A: da.from_array(A, (700, 4)),
    "unknown sizes": lambda A: da.from_array(np.vstack([A[:1000], A]), (900, -1))[
        da.from_array(ROW_MASK, 900)
    ],
}


def to_dask(values, size=500):
    return da.from_array(values, (size, *values.shape[1:]))


@pytest.fixture(autouse=True)
def threaded_scheduler():
    """Select the threaded scheduler, so only tests that request `client` use the cluster."""
    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture(scope="module")
def two_worker_client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(two_worker_client, threaded_scheduler):
    with dask.config.set(scheduler=two_worker_client), two_worker_client.as_current():
        yield two_worker_client


def assert_same_fit(model, expected):
    assert isinstance(model.labels_, da.Array)
    assert_array_equal(model.labels_.compute(), expected.labels_, strict=True)
    assert model.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-15, atol=1e-10)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-10)
    assert model.n_iter_ == expected.n_iter_


def assert_dask_fit_matches_local(values, X_dask, weights=None, dask_weights=None, **options):
    options.setdefault("init", oracle.to_dense(values[-12:]))
    k = len(options["init"])
    dask_weights = weights if dask_weights is None else dask_weights
    assert_same_fit(
        KMeans(k, **options).fit(X_dask, sample_weight=dask_weights),
        KMeans(k, **options).fit(values, sample_weight=weights),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_fit_is_independent_of_chunking(layout, weights):
    assert_dask_fit_matches_local(X, LAYOUTS[layout](X), weights, tol=0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weight_chunks_may_differ_from_data_chunks(layout):
    unknown_size_weights = da.from_array(np.append(WEIGHTS[:1000], WEIGHTS), 800)[
        da.from_array(ROW_MASK, 800)
    ]
    assert_dask_fit_matches_local(X, LAYOUTS[layout](X), WEIGHTS, unknown_size_weights)


def test_scalar_weight_matches_local_fit():
    assert_dask_fit_matches_local(X, to_dask(X), 2.5)


@pytest.mark.parametrize("dtype", ["f2", "f4", "u1", "i8"])
def test_each_dtype_matches_local_fit(dtype):
    values = (5 * X + 128).astype(dtype)
    assert_dask_fit_matches_local(values, to_dask(values))


def test_sparse_chunks_match_local_fit():
    values = np.where(X > 1, X, 0)
    X_dask = to_dask(values).map_blocks(sparse.csr_matrix)
    assert_dask_fit_matches_local(sparse.csr_matrix(values), X_dask)
    model = KMeans(5, random_state=0).fit(X_dask)
    oracle.assert_nearest_labels(values, model.cluster_centers_, model.labels_.compute())


def test_large_offset_matches_local_fit():
    assert_dask_fit_matches_local(X + 1e9, to_dask(X + 1e9))


def test_low_weight_outlier_does_not_reduce_precision():
    values, weights = np.vstack([[1e15] * 6, X]), np.append(1e-30, np.ones(len(X)))
    model = KMeans(1).fit(da.from_array(values, ((1, len(X)), -1)), sample_weight=weights)
    assert_allclose(model.cluster_centers_[0], X.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_cosine_with_all_zero_chunk_matches_local_fit(weights):
    values = X * (np.arange(len(X)) // 500 != 2)[:, None]
    assert_dask_fit_matches_local(values, to_dask(values), weights, metric="cosine")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(12))
def test_empty_cluster_relocation_matches_local_fit(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(2 + seed, size=(60, 2)).astype(float)  # many ties and duplicates
    weights = rng.integers(3, size=60) if seed % 2 else None
    init = np.vstack([values[:3] + 0.5, np.full((5, 2), 1000)])
    assert_dask_fit_matches_local(values, to_dask(values, 7), weights, init=init, max_iter=1)


@pytest.mark.parametrize("algorithm", ["auto", "lloyd", "elkan"])
@pytest.mark.parametrize("n_features", [2, 96])
def test_emptied_caches_change_no_bit(monkeypatch, algorithm, n_features):
    values = np.random.default_rng(0).normal(size=(2000, n_features))
    options = {"init": values[:40], "tol": 0, "max_iter": 12, "algorithm": algorithm}
    expected = KMeans(40, **options).fit(to_dask(values))
    assert_same_fit(expected, KMeans(40, **options).fit(values))
    get_assigner, calls = cached_passes._get_assigner, itertools.count()

    def empty_every_third_cache(chunk, state, *args):
        if next(calls) % 3 == 0:
            state.clear()
        return get_assigner(chunk, state, *args)

    monkeypatch.setattr(cached_passes, "_get_assigner", empty_every_third_cache)
    actual = KMeans(40, **options).fit(to_dask(values))
    assert next(calls) > 12
    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)
    assert actual.inertia_ == expected.inertia_


def test_sums_stay_accurate_after_a_heavy_outlier_changes_cluster():
    values = np.vstack([X, np.full((3, 6), [[1e9], [3e9], [3.1e9]])])
    weights = np.append(np.ones(len(X)), [1e12, 1, 1])
    init = np.array([X[0], [3e9] * 6, [-1e9] * 6])
    assert_dask_fit_matches_local(values, to_dask(values), weights, init=init, tol=0)
    init = np.array([X[0], [2.1e9] * 6])
    assert_dask_fit_matches_local(values, to_dask(values), init=init, tol=0)


def test_seeding_finds_rare_clusters_at_several_scales():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200_000, 2))
    values[rng.choice(len(values), 6, replace=False), 0] = 10.0 ** np.arange(4, 22, 3)
    model = KMeans(7, max_iter=1, random_state=0).fit(to_dask(values, 50_000))
    assert model.inertia_ < 2.1 * len(values)


def test_refinement_matches_local_fit():
    values = oracle.make_blobs(1500, 2, 12, spread=30)
    assert_dask_fit_matches_local(values, to_dask(values), refine=True, random_state=0)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "init", ["k-means++", "random", "canopy", lambda X, k, random_state: X[:k].compute()]
)
def test_every_init_is_reproducible_and_exact(init, weights):
    first, second = (
        KMeans(5, init=init, n_init=2, random_state=0).fit(to_dask(X), sample_weight=weights)
        for _ in range(2)
    )
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    labels = first.labels_.compute()
    oracle.assert_nearest_labels(X, first.cluster_centers_, labels)
    assert first.inertia_ == pytest.approx(
        oracle.compute_inertia(X, first.cluster_centers_, labels, weights)
    )


@pytest.mark.parametrize("init", ["k-means++", "random", "canopy"])
def test_zero_weight_rows_are_never_seeds(init):
    values = np.where(WEIGHTS[:, None] > 0, X, 1e6)
    model = KMeans(5, init=init, n_init=1, max_iter=1, random_state=0)
    assert model.fit(to_dask(values), sample_weight=WEIGHTS).cluster_centers_.max() < 100


def test_seeding_finds_rare_clusters_in_few_passes():
    centers = 1000.0 * np.array(list(itertools.product(range(8), repeat=2)))
    sizes = np.where(np.arange(64) % 8, 2, 1000)
    values = np.repeat(centers, sizes, axis=0)
    values += np.random.default_rng(0).normal(size=values.shape)
    reads = []
    X_dask = to_dask(values, 3000).map_blocks(lambda block: reads.append(1) or block, meta=values)
    model = KMeans(64, random_state=0).fit(X_dask)
    assert len(reads) <= 12 * X_dask.npartitions
    assert model.inertia_ < 3 * len(values)


@pytest.mark.parametrize("init", ["k-means++", "random", "canopy"])
def test_fewer_distinct_rows_than_clusters_warns(init):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = KMeans(5, init=init, n_init=1).fit(to_dask(np.tile(X[:3], (20, 1)), 7))
    assert model.inertia_ == 0


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_predict_transform_and_score_match_local_results(layout, metric):
    values = X.astype(np.float32)
    model, X_dask = KMeans(4, metric=metric, random_state=0).fit(values), LAYOUTS[layout](values)
    for method in model.predict, model.transform:
        result, expected = method(X_dask), method(values)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_allclose(result.compute(), expected, rtol=1e-5, atol=1e-5)
    assert model.score(X_dask, None, WEIGHTS) == pytest.approx(model.score(values, None, WEIGHTS))


def test_results_are_lazy_and_chunked_like_input():
    X_dask, model = LAYOUTS["uneven and empty"](X), KMeans(4, random_state=0)
    assert model.fit_predict(X_dask).chunks == X_dask.chunks[:1]
    assert model.fit_transform(X_dask).chunks == (X_dask.chunks[0], (4,))


def test_fit_does_not_modify_unknown_chunk_sizes():
    X_dask = LAYOUTS["unknown sizes"](X)
    KMeans(2).fit(X_dask)
    assert np.isnan(X_dask.shape[0])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("tolerance", [0.1, 0.001])
def test_silhouette_estimate_matches_local_result(metric, tolerance):
    values = X * (np.arange(len(X)) % 50 > 0)[:, None]
    labels = KMeans(20, random_state=0).fit_predict(values)
    labels[7] = 20  # a singleton cluster
    options = {"metric": metric, "tolerance": tolerance, "random_state": 0}
    expected = fastk.silhouette_estimate(values, labels, **options)
    actual = fastk.silhouette_estimate(to_dask(values), to_dask(3 * labels - 5, 700), **options)
    assert actual.n_scored == expected.n_scored
    assert actual.value == pytest.approx(expected.value, abs=1e-10)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_silhouette_estimate_accepts_numpy_labels(layout):
    labels = np.where(X[:, 0] > 0, "right", "left")
    actual = fastk.silhouette_estimate(LAYOUTS[layout](X), labels, tolerance=0.1, random_state=0)
    expected = fastk.silhouette_estimate(X, labels, tolerance=0.1, random_state=0)
    assert actual.value == pytest.approx(expected.value, abs=1e-10)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.zeros(3000), "Number of labels is 1"), (X[:, 0] * np.nan, "NaN"), (X[1:, 0], "shape")],
)
def test_invalid_labels_raise(labels, message):
    assert message in get_error_message(fastk.silhouette_estimate, to_dask(X), to_dask(labels))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_choose_k_matches_local_result(metric):
    values = X * (np.arange(len(X)) % 50 > 0)[:, None]
    options = {"metric": metric, "sample_size": 600, "n_refs": 2, "random_state": 0}
    actual = fastk.choose_k(LAYOUTS["uneven and empty"](values), range(7, 12), **options)
    expected = fastk.choose_k(values, range(7, 12), **options)
    assert (actual.picks, actual.notes) == (expected.picks, expected.notes)
    assert_array_equal(actual.sample_indices, expected.sample_indices)
    assert_same_fit(actual.model, expected.model)


def test_choose_k_without_sample_size_raises():
    with pytest.raises(ValueError, match="whole Dask array"):
        fastk.choose_k(to_dask(X), sample_size=None)


def get_error_message(call, *args):
    with pytest.raises(ValueError) as caught:
        dask.compute(call(*args))
    return str(caught.value)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
@pytest.mark.parametrize("row", [0, 1703])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_invalid_value_error_matches_local_error(value, row, metric):
    values = X.copy()
    values[row, 2] = value
    model = KMeans(3, metric=metric).fit(X)
    for method in model.fit, model.predict, model.transform, model.score:
        assert get_error_message(method, to_dask(values)) == get_error_message(method, values)


@pytest.mark.parametrize("weights", [0 * WEIGHTS, np.where(np.arange(3000) == 1703, -1, WEIGHTS)])
def test_invalid_weight_error_matches_local_error(weights):
    fit = KMeans(3).fit
    assert get_error_message(fit, to_dask(X), None, to_dask(weights)) == get_error_message(
        fit, X, None, weights
    )


def test_underflow_check_is_global_not_per_chunk():
    assert "too little to square" in get_error_message(KMeans(3).fit, to_dask(X[:20] * 1e-170, 1))
    values = np.vstack([X[:500] * 1e-170, X[500:]])
    assert_dask_fit_matches_local(values, to_dask(values))


@pytest.mark.parametrize(
    ("values", "weights", "message"),
    [
        (X[:, 0], None, "2D"),
        (X[:0], None, "at least one sample"),
        (X[:2], None, "n_clusters=3"),
        (X + 1j, None, "Complex"),
        (X, to_dask(WEIGHTS[1:]), "sample_weight.shape"),
    ],
)
def test_invalid_shapes_and_dtypes_raise(values, weights, message):
    assert message in get_error_message(KMeans(3).fit, da.from_array(values), None, weights)


@pytest.mark.parametrize("layout", ["one chunk", "uneven and empty"])
def test_distributed_fit_matches_local_fit(client, layout):
    assert_dask_fit_matches_local(X, LAYOUTS[layout](X).persist(), WEIGHTS)


def test_distributed_seeding_refinement_and_silhouette_are_exact(client):
    values = sparse.csr_matrix(np.where(X > 1, X, 0))
    X_dask = to_dask(values.toarray(), 1500).map_blocks(sparse.csr_matrix).persist()
    init = np.vstack([values[:2].toarray(), [1000] * 6])
    assert_dask_fit_matches_local(
        values, X_dask, init=init, refine=True, max_iter=2, random_state=0
    )
    model = KMeans(3, max_iter=1, random_state=0).fit(X_dask)
    labels = model.labels_.compute()
    oracle.assert_nearest_labels(values, model.cluster_centers_, labels)
    estimate = fastk.silhouette_estimate(X_dask, model.labels_, tolerance=0.001)
    assert estimate.value == pytest.approx(fastk.silhouette_score(values, labels), abs=1e-10)


def test_distributed_error_matches_local_error(client):
    values = X.copy()
    values[1703, 2] = np.nan
    assert get_error_message(KMeans(3).fit, to_dask(values)) == get_error_message(
        KMeans(3).fit, values
    )


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def count_caches(dask_worker):
    return sum(isinstance(value, ChunkCache) for value in dask_worker.data.values())


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_caches_are_released_after_fit(client, monkeypatch, error):
    X_dask, cache_counts = to_dask(X).persist(), []

    def report_iteration(self, iteration, inertia):
        cache_counts.append(sum(client.run(count_caches).values()))
        if error:
            raise error

    monkeypatch.setattr(KMeans, "_print_iteration", report_iteration)
    model = KMeans(12, init=X[-12:], max_iter=2, verbose=1)
    if error:
        with pytest.raises(error) as caught:
            model.fit(X_dask)
        assert caught.tb is not None  # its frames still reference the solver
    else:
        model.fit(X_dask)
    assert cache_counts[0] >= X_dask.npartitions
    wait_until(lambda: not any(client.run(count_caches).values()))
    wait_until(lambda: "fastk-merge" not in str(list(client.who_has())))


def test_fit_inside_a_task_does_not_block_its_worker(client):
    def fit_centers(values):
        task_client = distributed.get_client()
        with dask.config.set(scheduler=task_client):
            rows = da.from_array(values, (500, -1)).persist()
            return fastk.KMeans(3, init=values[:3], max_iter=2).fit(rows).cluster_centers_

    futures = [
        client.submit(fit_centers, X, workers=address, pure=False) for address in client.nthreads()
    ]
    expected = KMeans(3, init=X[:3], max_iter=2).fit(X).cluster_centers_
    for future in futures:
        assert_allclose(future.result(timeout=60), expected)


def test_fit_is_stateless_if_caches_exceed_memory_limit(client, monkeypatch):
    monkeypatch.setattr(cached_passes, "_MAX_MEMORY_FRACTION", 1e-9)
    monkeypatch.setattr(cached_passes, "CachedPasses", None)
    assert_dask_fit_matches_local(X, to_dask(X).persist(), max_iter=2)


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_inputs_cause_no_large_graph_warning(client):
    values = np.tile(X[:, :1], (450, 1))  # 10.8 MB, as are the weights and the labels
    weights, X_dask = 1.0 + np.arange(len(values)) % 2, to_dask(values, 700_000)
    assert_dask_fit_matches_local(values, X_dask, weights, init=values[:2], max_iter=1)
    labels = (values[:, 0] > 0).astype(np.int64)
    assert fastk.calinski_harabasz_score(X_dask, labels) == pytest.approx(
        fastk.calinski_harabasz_score(values, labels)
    )
    centers = np.random.default_rng(0).normal(size=(700, 2000))
    assert_array_equal(fastk.assign(to_dask(centers[:9], 5), centers)[0].compute(), range(9))


def test_unpickle_does_not_import_dask(client):
    model = KMeans(3, random_state=0).fit(to_dask(X).persist())
    code = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer); "
        "print(model.predict(model.cluster_centers_), hasattr(model, 'labels_'), "
        "'dask' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(model))
    assert output.decode().strip() == "[0 1 2] False False"
    assert model.labels_.shape == (len(X),)


def test_worker_failure_during_fit_does_not_change_result(client, monkeypatch):
    X_dask = to_dask(X).persist()
    distributed.wait(X_dask)
    expected = KMeans(12, init=X[-12:]).fit(X_dask)
    worker_address = next(address for address, keys in client.has_what().items() if keys)
    worker_pid = client.run(os.getpid, workers=[worker_address])[worker_address]

    def kill_worker(self, iteration, inertia):
        if iteration == 2:
            os.kill(worker_pid, 9)

    monkeypatch.setattr(KMeans, "_print_iteration", kill_worker)
    model = KMeans(12, init=X[-12:], verbose=1).fit(X_dask)
    assert worker_address not in client.nthreads()
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_same_fit(model, KMeans(12, init=X[-12:]).fit(X))
