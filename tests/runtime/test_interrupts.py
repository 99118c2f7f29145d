import pickle

import numpy as np
import pandas as pd
import pytest
from hard_cases.calls import X_BLOBS
from hard_cases.isolated import needs_linux, run_isolated
from sklearn.exceptions import NotFittedError

import fastk

parametrize_estimators = pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "ConstrainedKMeans"]
)

# Each takes many seconds, on 100,000 rows of 64 columns.
LONG_CALLS = [
    "KMeans(6000).fit(X)",
    "KMeans(6000, init=X[:6000], n_threads=1).fit(X)",
    "KMeans(6000, init=X[:6000], algorithm='elkan').fit(X)",
    "KMeans(6000, init=np.zeros((6000, 64))).fit(X)",
    "KMeans(2000, init='canopy', refine=True).fit(X)",
    "KMeans(2, n_init=10**6).fit(X[:200])",
    "MiniBatchKMeans(6000, max_no_improvement=None).fit(X)",
    "BisectingKMeans(6000, n_init=10).fit(X)",
    "ConstrainedKMeans(6000, balanced=True, init=X[:6000]).fit(X)",
    "ConstrainedKMeans(200, balanced=True, n_init=1000, init=lambda X, k, **_: 0 * X[:k]).fit(X)",
    "fit_kmeans_1d(X.ravel(), 50_000)",
    "fit_kmeans_1d(X_tall[: 10**6], 9)",
    "fit_kmeans_batch(X.reshape(2, -1, 64), 6000)",
    "fit_kmeans_batch(X.reshape(-1, 100, 2), 8, n_init=10**4)",
    "assign(X_tall, X)",
    "assign(X_tall, np.zeros((6000, 64)))",
    "kmeans_plusplus(X, 50_000)",
    "silhouette_score(X, labels)",
    "silhouette_score(documents, labels)",
    "silhouette_estimate(X, labels, tolerance=1e-4)",
    "davies_bouldin_score(X, np.arange(len(X)) // 2)",
    "canopy(X, t2=2.0)",
    "canopy(documents, t2=0.1)",
    "elbow(X)",
    "gap_statistic(X[:2000], range(1, 9), n_refs=10**4)",
    "gap_statistic(X.reshape(-1, 2000), [1, 2], n_refs=1000)",
    "kmeans2(X.reshape(-1, 4000), 5)",
    "silhouette_sweep(X, [2, 3], refine=False)",
    "choose_k(X)",
    "kmeans2(X, 6000, 1000, minit='points')",
]


def measure_interrupt_latencies(calls, signal_delay):
    """Return each call's seconds from signal to KeyboardInterrupt; assert that a refit works."""
    code = f"""
        import signal, time
        import numpy as np
        from fastk import *
        from fastk.vq import kmeans2
        from hard_cases import workloads

        # The SIGINT handler on SIGALRM, which a timer sends without another thread.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        X = np.random.default_rng(0).random((100_000, 64), np.float32)
        X_tall = np.broadcast_to(X[0], (10**7, 64))
        documents, labels = workloads.make_documents(len(X)), workloads.make_labels(X)
        expected = KMeans(5, max_iter=3, random_state=0).fit(X).inertia_
        for call in {calls}:
            signal_time = time.perf_counter() + {signal_delay}
            signal.setitimer(signal.ITIMER_REAL, {signal_delay})
            try:
                eval("lambda: " + call)()  # an interrupt inside eval would set the exit status
                raise AssertionError(call + " ended before the interrupt")
            except KeyboardInterrupt:
                print(time.perf_counter() - signal_time)
            assert KMeans(5, max_iter=3, random_state=0).fit(X).inertia_ == expected
    """
    return dict(zip(calls, map(float, run_isolated(code).split()), strict=True))


@needs_linux
def test_interrupt_aborts_long_call_and_next_call_succeeds():
    long_calls = [
        "assign(X_tall, np.zeros_like(X))",
        "gap_statistic(X[:500], range(1, 99), n_refs=10**5)",
    ]
    assert len(measure_interrupt_latencies(long_calls, 0.3)) == len(long_calls)


@needs_linux
@pytest.mark.slow
@pytest.mark.parametrize("signal_delay", [0.1, 0.5])
def test_interrupt_latency_is_under_200_ms(signal_delay):
    latencies = measure_interrupt_latencies(LONG_CALLS, signal_delay)
    assert {call: latency for call, latency in latencies.items() if latency > 0.2} == {}


@needs_linux
@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["X", "X[:500], np.tile(X, (72, 1))"])
def test_signals_are_handled_during_page_faults_of_10_gb_output(arguments):
    code = f"""
        import signal, time
        import numpy as np
        from fastk import pairwise_distances

        X = np.random.default_rng(0).random((36_000, 24))
        arguments = [{arguments}]
        pairwise_distances(X[:10])
        times = [time.perf_counter()]
        signal.signal(signal.SIGALRM, lambda *_: times.append(time.perf_counter()))
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        result = pairwise_distances(*arguments)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(np.diff([*times, time.perf_counter()]).max())
    """
    assert float(run_isolated(code)) < 0.2


def raise_keyboard_interrupt(*args, **kwargs):
    raise KeyboardInterrupt


def run_failing_fits(model):
    """Make `model.fit` raise at each stage, on frames with other n_features and names."""
    frame = pd.DataFrame(np.hstack([X_BLOBS, X_BLOBS]), columns=list("abcd"))
    init = model.init
    with pytest.raises(ValueError, match="NaN"):
        model.fit(frame.mask(frame > 12))
    with pytest.raises(ValueError, match="n_samples"):
        model.fit(frame[:2])
    with pytest.raises(TypeError, match="string names"):
        model.fit(frame.rename(columns={"a": 0}))
    with pytest.raises(Warning, match="distinct"):
        model.fit(0 * frame)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(init=raise_keyboard_interrupt).fit(frame)
    model.set_params(init=init)


@parametrize_estimators
@pytest.mark.filterwarnings("error:Number of distinct")
def test_failed_first_fit_leaves_estimator_unfitted(name):
    model = getattr(fastk, name)(4, random_state=0)
    run_failing_fits(model)
    assert vars(model) == vars(getattr(fastk, name)(4, random_state=0))
    with pytest.raises(NotFittedError):
        model.predict(X_BLOBS)


@parametrize_estimators
@pytest.mark.filterwarnings("error:Number of distinct")
def test_failed_refit_leaves_model_unchanged(name):
    model = getattr(fastk, name)(4, random_state=0).fit(pd.DataFrame(X_BLOBS, columns=["x", "y"]))
    before = pickle.dumps(model)
    run_failing_fits(model)
    assert pickle.dumps(model) == before


def test_failed_partial_fit_leaves_model_unchanged():
    model = fastk.MiniBatchKMeans(4, random_state=0).partial_fit(X_BLOBS)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(np.vstack([X_BLOBS, [np.nan, 0]]))
    assert pickle.dumps(model) == before
