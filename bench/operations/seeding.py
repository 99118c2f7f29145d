"""Greedy k-means++ seeding."""

from functools import partial

import datasets
import numpy as np
from operation import SPARSE_AND_WEIGHTS, Operation, summarize_centers
from sklearn.utils import check_array
from workload import Workload


def prepare_fastk_seeding(fastk, inputs):
    select = partial(fastk.kmeans_plusplus, inputs.X, inputs.k, sample_weight=inputs.sample_weight)
    return lambda seed: select(random_state=seed)[0]


def prepare_sklearn_seeding(sklearn, inputs):
    """scikit-learn's function fails on data frames and small integers, so the call converts X."""
    select = partial(
        sklearn.kmeans_plusplus, n_clusters=inputs.k, sample_weight=inputs.sample_weight
    )
    convert = partial(
        check_array, accept_sparse="csr", dtype=inputs.X_float.dtype, ensure_all_finite=False
    )
    return lambda seed: select(convert(inputs.X), random_state=seed)[0]


def prepare_daal4py_seeding(daal4py, inputs):
    dtype = inputs.X_float.dtype
    precision = "float" if dtype == np.float32 else "double"

    def call(seed):
        seeding = daal4py.kmeans_init(
            inputs.k,
            fptype=precision,
            method="plusPlusDense",
            nTrials=2 + int(np.log(inputs.k)),
            engine=daal4py.engines_mt19937(fptype=precision, seed=seed),
        )
        return seeding.compute(np.ascontiguousarray(inputs.X, dtype)).centroids

    return call


OPERATIONS = {
    "plusplus": Operation(
        "kmeans_plusplus",
        {
            "fastk": prepare_fastk_seeding,
            "sklearn": prepare_sklearn_seeding,
            "daal4py": prepare_daal4py_seeding,
        },
        summarize_centers,
        tolerance=0.2,
        n_seeds=10,  # a seeding's inertia varies more between seeds than a fit's
        n_passes=80,
        supported_inputs=SPARSE_AND_WEIGHTS,
    ),
}

WORKLOADS = [
    Workload("plusplus", datasets.CHINA_PIXELS, 64, "sklearn daal4py", 3),
    Workload("plusplus", datasets.BIRCH1, 100, "sklearn daal4py", 3),
    Workload("plusplus", datasets.FLIGHTS, 50, "one_thread sklearn daal4py", 3),
    Workload("plusplus", datasets.FASHION, 10, "sklearn daal4py", 3),
    Workload("plusplus", datasets.FASHION, 256, "one_thread daal4py", 3),
]
