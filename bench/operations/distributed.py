"""Fits of a persisted Dask array on two worker processes, beside fastk on the rows in memory."""

import math
from contextlib import contextmanager
from functools import partial

import datasets
import numpy as np
from libraries import Library
from operation import Operation, share_adapter, summarize_model
from workload import Workload

from operations.iterations import summarize_iterations

CHUNK_BYTES = 10**8
TOTAL_VALUES = 250_000_000  # 1 GB of float32


def create_fit_call(library, inputs, X, has_fixed_iterations):
    if has_fixed_iterations:
        options = {"init": inputs.initial_centers, "max_iter": inputs.n_iterations, "tol": 0}
        return lambda seed: library.KMeans(inputs.k, **options).fit(X)
    return lambda seed: library.KMeans(inputs.k, random_state=seed).fit(X)


def prepare_local_fit(library, inputs, has_fixed_iterations):
    return create_fit_call(library, inputs, inputs.X, has_fixed_iterations)


@contextmanager
def prepare_cluster_fit(library, inputs, has_fixed_iterations):
    """Start two single-threaded worker processes, and scatter the rows to them before timing."""
    import dask.array as da
    import distributed

    n_chunks = inputs.options.get("n_chunks", 2 * math.ceil(inputs.X.nbytes / CHUNK_BYTES / 2))
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        chunks = np.array_split(inputs.X, n_chunks)
        arrays = [
            da.from_delayed(future, chunk.shape, chunk.dtype)
            for future, chunk in zip(client.scatter(chunks, hash=False), chunks, strict=True)
        ]
        X = da.concatenate(arrays).persist()
        distributed.wait(X)
        # Warm-up: the workers' imports and dask-ml's JIT compilation.
        head = X.blocks[:8].map_blocks(lambda block: block[:50], chunks=(50, inputs.n_features))
        library.KMeans(2, init=inputs.initial_centers[:2], max_iter=1).fit(head)
        yield create_fit_call(library, inputs, X, has_fixed_iterations)


def define_adapters(has_fixed_iterations):
    option = {"has_fixed_iterations": has_fixed_iterations}
    in_memory = {"in_memory": partial(prepare_local_fit, **option)}
    return share_adapter(prepare_cluster_fit, "dask_ml", **option) | in_memory


def define_blobs(name, n_samples, n_features):
    """Return blobs that overlap equally at every `n_features`, so that a fit runs for a while."""
    generate = partial(datasets.generate_blobs, k=50, center_std=4 / math.sqrt(n_features))
    return datasets.Dataset(name, n_samples, n_features, np.float32, generate)


LIBRARIES = {
    "in_memory": Library("fastk in memory", ("fastk",), call_options={"n_threads": 2}),
}
OPERATIONS = {
    "dask_iterate": Operation(
        "Iterations on two Dask workers", define_adapters(True), summarize_iterations, 0.01
    ),
    "dask_fit": Operation(
        "Default fit on two Dask workers", define_adapters(False), summarize_model, 0.01
    ),
}

GIGABYTE_BLOBS = [define_blobs(f"gigabyte_d{d}", TOTAL_VALUES // d, d) for d in (16, 64, 384)]
WORKLOADS = [
    *(
        Workload(operation, dataset, 100, "in_memory", 0.7)
        for operation in OPERATIONS
        for dataset in GIGABYTE_BLOBS
    ),
    # dask-ml takes seconds an iteration, so its default fit, of up to 300, is not measured.
    Workload("dask_iterate", define_blobs("peer_d64", TOTAL_VALUES // 64, 64), 100, "dask_ml", 10),
    # Each chunk has 100 rows, so the time is that of the scheduler and the tasks' fixed costs.
    Workload(
        "dask_iterate",
        define_blobs("chunks_2000", 200_000, 16),
        100,
        n_iterations=5,
        options={"n_chunks": 2000},
        quick_options={"n_chunks": 20},
    ),
]
