import numpy as np
import pytest
from hard_cases import workloads
from hard_cases.calls import parametrize_dict
from hard_cases.isolated import needs_default_allocator, needs_linux, run_isolated
from hard_cases.workloads import (
    LINEAR_JOBS,
    MIB,
    QUADRATIC_JOBS,
    compute_memory_bound,
    measure_working_memory,
)
from numpy.testing import assert_array_equal

import fastk

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct", "ignore:.*clusters is empty")


@parametrize_dict("job", QUADRATIC_JOBS)
def test_silhouette_allocates_no_distance_matrix(job):
    X = workloads.make_blobs(11_500, 8, np.float64)  # 0.7 MiB, and 1 GiB of distances
    assert measure_working_memory(job, X) < 32 * MIB


@pytest.fixture(scope="module")
def memmap(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapped") / "X.npy"
    np.save(path, workloads.make_blobs(100_000, 64, np.float64))  # 49 MiB
    return np.load(path, mmap_mode="r")


@pytest.mark.parametrize("name", sorted(LINEAR_JOBS.keys() - {"gap_statistic"}))
def test_read_only_memmap_is_not_copied(name, memmap):
    assert measure_working_memory(LINEAR_JOBS[name], memmap) < memmap.nbytes * 0.6


LARGE_INPUTS = {
    "narrow": lambda: workloads.make_blobs(4_000_000, 2),
    "wide": lambda: workloads.make_blobs(200_000, 256),
    "Fortran order": lambda: np.asfortranarray(workloads.make_blobs(1_000_000, 64)),
    "uint8": lambda: workloads.make_blobs(200_000, 64).astype(np.int64).astype(np.uint8),
    "duplicates": lambda: workloads.make_duplicates(2_000_000, 4),
    "ties": lambda: workloads.make_ties(500_000, 64),
    "sparse": lambda: workloads.make_documents(200_000),
}


@pytest.fixture(scope="module", params=LARGE_INPUTS)
def large_input(request):
    return LARGE_INPUTS[request.param]()


@pytest.mark.slow
@pytest.mark.parametrize("name", LINEAR_JOBS)
def test_memory_is_within_documented_bound(name, large_input):
    if not isinstance(large_input, np.ndarray) and name in workloads.DENSE_ONLY:
        pytest.skip("supports only dense input")
    assert measure_working_memory(LINEAR_JOBS[name], large_input) < compute_memory_bound(
        large_input
    )


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_large_k_allocates_no_distance_matrix(algorithm):
    def job(rows):
        k = len(rows) // 20
        return fastk.KMeans(k, init=rows[:k], max_iter=1, algorithm=algorithm).fit(rows).labels_

    X = workloads.make_blobs(40_000, 2)  # 305 MiB of distances
    assert measure_working_memory(job, X) < compute_memory_bound(X)


def test_canopy_members_are_not_materialized():
    X = workloads.make_blobs(50_000, 2, np.float64)
    result = fastk.canopy(X, t1=1e9, t2=1e-9)
    assert result.k == len(result.members[-1]) == len(X)
    assert measure_working_memory(lambda X: fastk.canopy(X, t1=1e9, t2=1e-9).k, X) < 16 * MIB


OVERSIZED_CALLS = {
    "pairwise_distances(make_rows(10**6))": "fewer rows",
    "pairwise_distances(make_rows(10**5))": "fewer rows",
    "KMeans(3000, init=X[:3000], max_iter=1).fit(X[:3000]).transform(make_rows(10**6))": (
        "fewer rows"
    ),
    "KMeans(10_000, algorithm='elkan').fit(make_rows(10**7))": 'algorithm="auto"',
    "KMeans(100).fit(sparse.eye_array(100, 2**30))": "fewer clusters",
    "MiniBatchKMeans(100).fit(sparse.eye_array(100, 2**30))": "fewer clusters",
    "BisectingKMeans(100).fit(sparse.eye_array(100, 2**30))": "fewer clusters",
    "kmeans_plusplus(sparse.eye_array(100, 2**30), 100)": "fewer clusters",
    "update_centers(X, np.zeros(len(X), int), 2**31)": "fewer clusters",
    "calinski_harabasz_score(sparse.eye_array(2**20), np.arange(2**20) // 2)": "fewer clusters",
}


@pytest.fixture(scope="module")
def error_messages():
    """The error message of each call, in a process whose address space may grow by 2 GiB."""
    code = f"""
        import resource
        import numpy as np
        from scipy import sparse
        from fastk import *

        X = np.random.default_rng(0).random((5000, 2))
        def make_rows(n):
            return np.broadcast_to(X[0], (n, 2))

        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**31, size + 2**31))
        for call in {list(OVERSIZED_CALLS)}:
            try:
                eval(call)
                print("no error")
            except (MemoryError, ValueError) as error:
                print(error)
        assert KMeans(3).fit(X).converged_
    """
    return dict(
        zip(OVERSIZED_CALLS, run_isolated(code, OMP_NUM_THREADS="2").splitlines(), strict=True)
    )


@needs_linux
@needs_default_allocator
@pytest.mark.parametrize("call", OVERSIZED_CALLS)
def test_oversized_allocation_error_names_remedy(call, error_messages):
    assert OVERSIZED_CALLS[call] in error_messages[call]


@pytest.mark.slow
def test_input_size_exceeds_int32():
    n_samples, n_features = 2**21 + 1000, 1024
    X = np.zeros((n_samples, n_features), np.uint8)
    X[-500:] = 9
    labels = np.arange(n_samples) >= n_samples - 500
    assert_array_equal(fastk.assign(X, X[[0, -1]])[0], labels)
    assert_array_equal(fastk.update_centers(X, labels, 2), X[[0, -1]])
    assert_array_equal(fastk.pairwise_distances(X, X[:1])[:, 0], 9 * 32 * labels)
    assert fastk.silhouette_score(X, labels, metric="sqeuclidean") == 1
    model = fastk.KMeans(2, random_state=0).fit(X)
    assert_array_equal(model.labels_ != model.labels_[0], labels)
    assert model.inertia_ == 0


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["auto", "lloyd", "elkan"])
def test_n_samples_times_n_clusters_exceeds_int32(algorithm):
    centers = np.arange(2100, dtype=np.float32)[:, None]
    labels = np.arange(2**20) % len(centers)
    model = fastk.KMeans(len(centers), init=centers + 0.25, algorithm=algorithm)
    assert_array_equal(model.fit(centers[labels]).labels_, labels)
    assert_array_equal(model.cluster_centers_, centers)


@pytest.mark.slow
def test_distance_matrix_size_exceeds_int32():
    X = np.arange(46_400, dtype=np.float32)[:, None]
    distances = fastk.pairwise_distances(X)
    assert_array_equal(distances[-1], X[::-1, 0])
    assert_array_equal(distances[:, -1], X[::-1, 0])
