"""Single passes over the rows: assignment, pairwise distances and the centre update."""

import datasets
import numpy as np
from operation import Operation, share_adapter, summarize_labels, summarize_values
from scipy import sparse
from workload import Workload, to_float32

from operations.vq import prepare_vq


def prepare_fastk_assign(fastk, inputs):
    centers = inputs.centers
    return lambda seed: fastk.assign(inputs.X, centers)[0]


def prepare_sklearn_assign(sklearn, inputs):
    centers = inputs.centers
    return lambda seed: sklearn.pairwise_distances_argmin_min(inputs.X, centers)[0]


def prepare_faiss_assign(faiss, inputs):
    centers = inputs.centers
    return lambda seed: faiss.knn(to_float32(inputs.X), to_float32(centers), 1)[1][:, 0]


def prepare_matrix_product(numpy, inputs):
    """The BLAS product of the same shape as an assignment: a reference for its GFLOP/s."""
    products = np.empty((inputs.n_samples, inputs.k), inputs.X.dtype)
    centers = inputs.centers
    return lambda seed: numpy.matmul(inputs.X, centers.T, out=products)


def prepare_pairwise_distances(library, inputs):
    centers, metric = inputs.centers, inputs.options.get("metric", "euclidean")
    return lambda seed: library.pairwise_distances(inputs.X, centers, metric=metric)


def prepare_scipy_cdist(scipy, inputs):
    centers = inputs.centers
    metric = inputs.options.get("metric", "euclidean").replace("manhattan", "cityblock")
    return lambda seed: scipy.cdist(inputs.X, centers, metric)


def prepare_fastk_update(fastk, inputs):
    options = {"sample_weight": inputs.sample_weight, "previous": inputs.centers}
    labels = inputs.labels
    return lambda seed: fastk.update_centers(inputs.X, labels, inputs.k, **options)


def prepare_scipy_update(scipy, inputs):
    labels, n_samples = inputs.labels, inputs.n_samples

    def call(seed):
        weights = np.ones(n_samples) if inputs.sample_weight is None else inputs.sample_weight
        indptr = np.arange(n_samples + 1)
        membership = sparse.csc_array((weights, labels, indptr), (inputs.k, n_samples))
        totals = np.bincount(labels, weights, inputs.k)[:, None]
        return np.where(totals > 0, membership @ np.asarray(inputs.X) / totals, inputs.centers)

    return call


OPERATIONS = {
    "assign": Operation(
        "assign",
        {
            "fastk": prepare_fastk_assign,
            "sklearn": prepare_sklearn_assign,
            "faiss": prepare_faiss_assign,
            "scipy": prepare_vq,
        },
        summarize_labels,
        n_passes=20,
    ),
    "assign_rate": Operation(
        "assign, wide rows", {"fastk": prepare_fastk_assign, "blas": prepare_matrix_product}
    ),
    "pairwise": Operation(
        "pairwise_distances",
        share_adapter(prepare_pairwise_distances) | {"scipy": prepare_scipy_cdist},
        summarize_values,
        n_passes=50,
        supported_inputs=("metric",),
    ),
    "update_centers": Operation(
        "update_centers",
        {"fastk": prepare_fastk_update, "scipy": prepare_scipy_update},
        summarize_values,
        n_passes=10,
        supported_inputs=("weights",),
    ),
}

WORKLOADS = [
    Workload("assign_rate", datasets.NOISE, 1024, "one_thread blas"),
    Workload("assign_rate", datasets.WIDE_NOISE, 1024, "one_thread blas"),
]
