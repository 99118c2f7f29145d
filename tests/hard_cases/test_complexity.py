"""Time and memory grow with n_samples and n_clusters at each job's expected complexity."""

import functools
import time

import numpy as np
import pytest
import threadpoolctl
from hard_cases import workloads
from hard_cases.calls import parametrize_dict
from hard_cases.workloads import LINEAR_JOBS, MIB, QUADRATIC_JOBS, measure_working_memory

import fastk

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Number of distinct", "ignore:.*clusters is empty"),
]

# Allows for cache misses and more iterations; an extra power of n_samples is a factor of 10.
TIME_MARGIN = 3

parametrize_datasets = parametrize_dict(
    "make_data",
    {
        "blobs": functools.partial(workloads.make_blobs, n_features=8),
        "duplicates": functools.partial(workloads.make_duplicates, n_features=8),
        "ties": functools.partial(workloads.make_ties, n_features=48),
    },
)


def measure_cpu_time(job, X):
    """Return the minimum single-thread CPU time of up to 3 runs, in seconds."""
    times = []
    with threadpoolctl.threadpool_limits(1):
        while len(times) < 3 and sum(times) < 0.5:
            start = time.process_time()
            job(X)
            times.append(time.process_time() - start)
    return min(times)


def assert_growth_factor(factor, job, small, large):
    assert measure_working_memory(job, large) < 10 * measure_working_memory(job, small) + 64 * MIB
    assert measure_cpu_time(job, large) < TIME_MARGIN * factor * measure_cpu_time(job, small)


@parametrize_datasets
@parametrize_dict("job", LINEAR_JOBS)
def test_linear_jobs_scale_linearly(job, make_data):
    assert_growth_factor(10, job, make_data(20_000), make_data(200_000))


def test_size_limits_scale_linearly_when_duplicates_span_many_clusters():
    small, large = (workloads.make_duplicates(n_samples, 4) for n_samples in (80_000, 800_000))
    assert_growth_factor(10, LINEAR_JOBS["ConstrainedKMeans"], small, large)


@pytest.mark.parametrize("name", sorted(LINEAR_JOBS.keys() - workloads.DENSE_ONLY))
def test_linear_jobs_scale_linearly_on_sparse_input(name):
    assert_growth_factor(
        10, LINEAR_JOBS[name], workloads.make_documents(5000), workloads.make_documents(50_000)
    )


@parametrize_datasets
@parametrize_dict("job", QUADRATIC_JOBS)
def test_pairwise_jobs_scale_quadratically(job, make_data):
    assert_growth_factor(100, job, make_data(2000), make_data(20_000))


@parametrize_datasets
def test_canopy_with_small_t2_scales_linearly(make_data):
    # Both sizes have enough canopies to select the k-d tree over the linear scan.
    small, large = make_data(200_000), make_data(2_000_000)
    assert_growth_factor(10, lambda X: fastk.canopy(X, 1e9, 1e-9).centers, small, large)


@pytest.mark.parametrize("init", ["k-means++", "zeros"])
@parametrize_datasets
def test_kmeans_scales_linearly_in_n_clusters(init, make_data):
    X = make_data(50_000)

    def make_job(k):
        centers = np.zeros((k, X.shape[1])) if init == "zeros" else init
        return lambda X: fastk.KMeans(k, init=centers, max_iter=5, tol=0, random_state=0).fit(X)

    assert measure_cpu_time(make_job(400), X) < TIME_MARGIN * 10 * measure_cpu_time(make_job(40), X)
