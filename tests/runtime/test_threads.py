import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import oracle
import pytest
import threadpoolctl
from hard_cases import workloads
from hard_cases.calls import parametrize_dict
from hard_cases.isolated import needs_default_allocator, needs_linux, run_isolated
from numpy.testing import assert_array_equal, assert_equal

import fastk
from fastk._runtime.threads import parallel_map, resolve_thread_count, run_interruptibly

X = oracle.make_blobs(20_000, 8, 30)


def fit_kmeans(seed, n_threads=2):
    model = fastk.KMeans(30, random_state=seed, n_threads=n_threads).fit(X)
    return model.cluster_centers_, model.labels_, model.inertia_


def extract_values(result):
    """Return the arrays and scalars of `result`, in a form that `assert_equal` compares."""
    if hasattr(result, "model"):
        return result.model.cluster_centers_, result.silhouette.scores, result.gap.scores
    return vars(result) if hasattr(result, "__dict__") else result


@pytest.mark.parametrize("n_features, dtype", [(3, np.float64), (40, np.float32)])
@parametrize_dict("job", workloads.LINEAR_JOBS | workloads.QUADRATIC_JOBS)
def test_results_are_independent_of_n_threads(job, n_features, dtype):
    rows = oracle.make_blobs(5000, n_features, 10, spread=2).astype(dtype)
    results = []
    for n_threads in (1, 2, 5):
        with threadpoolctl.threadpool_limits(n_threads, "openmp"):
            results.append(extract_values(job(rows)))
    assert_equal(results[1:], [results[0]] * 2)


@pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "ConstrainedKMeans"]
)
def test_fitted_model_is_thread_safe(name):
    model = getattr(fastk, name)(30, random_state=0, n_threads=2).fit(X)

    def call_methods(start):
        rows = X[start : start + 15_000]
        return model.predict(rows), model.transform(rows[:2000]), model.score(rows)

    with ThreadPoolExecutor(8) as pool:
        assert_equal(list(pool.map(call_methods, range(24))), list(map(call_methods, range(24))))


def test_concurrent_fits_match_serial_fits():
    with ThreadPoolExecutor(6) as pool:
        assert_equal(
            list(pool.map(fit_kmeans, range(6))), [fit_kmeans(seed, 1) for seed in range(6)]
        )


def test_canopy_members_are_thread_safe():
    members = fastk.canopy(X, 8, 6).members[:40]
    with ThreadPoolExecutor(8) as pool:
        assert_equal(list(pool.map(members.__getitem__, range(len(members)))), list(members))


def test_concurrent_callers_share_worker_threads():
    code = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        import fastk, oracle

        X = oracle.make_blobs(100_000, 8, 30)
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(lambda seed: fastk.kmeans_plusplus(X, 20, n_threads=2), range(24)))
        print(sum(thread.name.startswith("fastk") for thread in threading.enumerate()))
    """
    assert 1 <= int(run_isolated(code)) < max(2, joblib.cpu_count())


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_workers_match_serial_results(backend):
    delayed_seeding = joblib.delayed(fastk.kmeans_plusplus)
    results = joblib.Parallel(2, backend=backend)(
        delayed_seeding(X, 30, random_state=i) for i in range(4)
    )
    assert_equal(results, [fastk.kmeans_plusplus(X, 30, random_state=i) for i in range(4)])


def test_joblib_workers_divide_default_thread_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = joblib.Parallel(2)(joblib.delayed(resolve_thread_count)(None) for _ in range(2))
    assert counts == [max(1, joblib.cpu_count() // 2)] * 2


@needs_linux
def test_child_forked_during_call_can_fit():
    code = """
        import multiprocessing, threading
        import numpy as np
        import fastk, oracle

        X = oracle.make_blobs(20_000, 8, 30)
        def compute_results(_=None):
            inertia = fastk.KMeans(30, random_state=0, n_threads=2).fit(X).inertia_
            gaps = fastk.gap_statistic(X[:300], [1, 2], n_refs=4, random_state=0, n_threads=2)
            return inertia, *gaps.scores

        def assign_until_done():
            while not done.is_set():
                fastk.assign(X, X[:500], n_threads=2)

        expected, done = compute_results(), threading.Event()
        threading.Thread(target=assign_until_done).start()
        try:
            with multiprocessing.get_context("fork").Pool(3) as pool:
                assert pool.map_async(compute_results, range(6)).get(timeout=120) == [expected] * 6
        finally:
            done.set()
    """
    run_isolated(code)


def test_kernels_release_gil():
    code = """
        import os, sys, threading, time
        import numpy as np
        import fastk

        # All distances tie, so the call runs for hours. The switch interval disables preemption.
        X = np.broadcast_to(np.ones(64), (10**7, 64))
        sys.setswitchinterval(1000)
        call = threading.Thread(target=fastk.assign, args=(X, X[:100_000]))
        call.start()
        time.sleep(0.5)
        print(call.is_alive(), flush=True)
        os._exit(0)
    """
    assert run_isolated(code) == "True"


def test_call_succeeds_in_atexit_handler():
    code = """
        import atexit
        import fastk, oracle

        X = oracle.make_blobs(50_000, 2, 3, spread=50)
        fastk.assign(X, X[:2])
        atexit.register(lambda: print(fastk.gap_statistic(X, [1, 3], n_refs=2, n_threads=2).k))
    """
    assert run_isolated(code) == "3"


def test_threadpoolctl_limits_default_and_restores_it():
    before = resolve_thread_count(None)
    with threadpoolctl.threadpool_limits(1):
        assert (resolve_thread_count(None), resolve_thread_count(3)) == (1, 3)
        with threadpoolctl.threadpool_limits(7, "openmp"):
            assert resolve_thread_count(None) == 7
        assert resolve_thread_count(None) == 1
    with threadpoolctl.threadpool_limits(7, "blas"):
        assert resolve_thread_count(None) == before
    assert "fastk" in [library["internal_api"] for library in threadpoolctl.threadpool_info()]


def test_threadpoolctl_limits_are_thread_local():
    default = resolve_thread_count(None)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:

        def get_counts():
            counts = [
                thread.submit(resolve_thread_count, None).result() for thread in (first, second)
            ]
            return [*counts, resolve_thread_count(None)]

        first_limit = first.submit(threadpoolctl.threadpool_limits, 1, "openmp").result()
        assert get_counts() == [1, default, default]
        second_limit = second.submit(threadpoolctl.threadpool_limits, 7, "openmp").result()
        assert get_counts() == [1, 7, default]
        first.submit(first_limit.restore_original_limits).result()
        assert get_counts() == [default, 7, default]
        second.submit(second_limit.restore_original_limits).result()
        assert get_counts() == [default] * 3


def test_parallel_map_runs_under_callers_limit():
    default, barrier = resolve_thread_count(None), threading.Barrier(2, timeout=60)

    def get_count(_):
        barrier.wait()  # so one of the two items runs on a pool thread
        return resolve_thread_count(None)

    with threadpoolctl.threadpool_limits(default + 5, "openmp"):
        assert parallel_map(get_count, range(2), 2) == [default + 5] * 2
    assert parallel_map(get_count, range(2), 2) == [default] * 2


@needs_linux
def test_forked_child_inherits_limit():
    code = """
        import os, threadpoolctl
        from fastk._runtime.threads import resolve_thread_count

        with threadpoolctl.threadpool_limits(77, "openmp"):
            if os.fork() == 0:
                os._exit(resolve_thread_count(None))
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_isolated(code) == "77"


@pytest.mark.parametrize("n_threads", [-1, -2, np.int8(-3), -5000])
def test_negative_thread_count_is_read_as_in_joblib(n_threads):
    with threadpoolctl.threadpool_limits(1, "openmp"):
        assert resolve_thread_count(n_threads) == joblib.effective_n_jobs(int(n_threads))
    assert_equal(fit_kmeans(0, n_threads), fit_kmeans(0, 1))


@pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "ConstrainedKMeans"]
)
def test_estimators_reject_n_jobs_as_in_scikit_learn(name):
    with pytest.raises(TypeError, match="n_jobs"):
        getattr(fastk, name)(2, n_jobs=2)


def test_run_interruptibly_starts_thread_only_from_main_thread():
    def get_thread_ids():
        return threading.get_ident(), run_interruptibly(lambda _: threading.get_ident(), X)

    assert len(set(get_thread_ids())) == 2
    with ThreadPoolExecutor(1) as pool:
        assert len(set(pool.submit(get_thread_ids).result())) == 1


@pytest.mark.parametrize("value, count", [("3", 3), ("5,2", 5), ("", 0), ("0", 0), ("all", 0)])
def test_omp_num_threads_at_import_sets_default(value, count):
    code = """
        import os
        from fastk._runtime.threads import resolve_thread_count
        os.environ["OMP_NUM_THREADS"] = "1"  # as starting a Dask cluster does
        print(resolve_thread_count(None))
    """
    assert int(run_isolated(code, OMP_NUM_THREADS=value)) == (count or joblib.cpu_count())


@needs_linux
def test_cpu_affinity_sets_default_thread_count():
    code = f"""
        import os
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        from fastk._runtime.threads import resolve_thread_count
        print(resolve_thread_count(None))
    """
    assert run_isolated(code, OMP_NUM_THREADS="") == "1"


def test_parallel_map_preserves_order_when_nested():
    products = parallel_map(lambda a: parallel_map(lambda b: a * b, range(9), 3), range(9), 3)
    assert_array_equal(products, np.outer(range(9), range(9)))


def test_parallel_map_propagates_worker_exception():
    barrier, caller = threading.Barrier(2, timeout=60), threading.current_thread()

    def raise_on_worker(_):
        barrier.wait()
        if threading.current_thread() is not caller:
            raise KeyError

    with pytest.raises(KeyError):
        parallel_map(raise_on_worker, range(2), 2)


@needs_linux
@needs_default_allocator
def test_repeated_fits_do_not_leak_memory():
    code = """
        import resource
        import fastk, oracle

        X = oracle.make_blobs(100, 4, 3)
        def measure_rss_after(n_fits):
            for _ in range(n_fits):
                fastk.KMeans(3).fit(X).predict(X)
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

        before = measure_rss_after(500)
        print(measure_rss_after(10_000) - before)
    """
    assert int(run_isolated(code)) < 2**19


def test_n_threads_1_starts_no_thread():
    code = """
        import contextlib, threading
        import numpy as np
        import fastk, fastk.vq

        X = np.random.default_rng(0).random((3000, 200))
        with_nan = np.vstack([X, X, np.full(200, np.nan)])
        small_k = {"k_values": [2], "refine": False}
        for data in X, np.asfortranarray(X * 1e18).astype(np.int64), with_nan:
            labels, centers = np.arange(len(data)) % 2, np.asarray(data[:2], float)
            calls = [
                (fastk.assign, [centers], {}), (fastk.update_centers, [labels, 2], {}),
                (fastk.kmeans_plusplus, [2], {}), (fastk.k_means, [2], {"max_iter": 2}),
                (fastk.pairwise_distances, [centers], {}), (fastk.canopy, [1e30], {}),
                (fastk.silhouette_score, [labels], {"sample_size": 500}),
                (fastk.silhouette_estimate, [labels], {"tolerance": 0.5}),
                (fastk.elbow, [], small_k), (fastk.silhouette_sweep, [], small_k),
                (fastk.gap_statistic, [], small_k | {"n_refs": 2, "reference": "box"}),
            ]
            calls += [(call, args, kwargs | {"metric": "cosine"}) for call, args, kwargs in calls]
            calls += [(fastk.calinski_harabasz_score, [labels], {}), (fastk.vq.vq, [centers], {})]
            calls += [(fastk.davies_bouldin_score, [labels], {}), (fastk.vq.kmeans, [centers], {})]
            for estimator in fastk.MiniBatchKMeans, fastk.BisectingKMeans:
                def fit_transform(X, estimator=estimator, **kwargs):
                    return estimator(2, max_iter=2, metric="cosine", **kwargs).fit_transform(X)
                calls.append((fit_transform, [], {}))
            for call, args, kwargs in calls:
                with contextlib.suppress(*[ValueError] * (data is with_nan)):
                    call(data, *args, **kwargs, n_threads=1)
                assert threading.active_count() == 1, (call, kwargs)
    """
    run_isolated(code)
