"""The functions of `fastk.vq`, beside `scipy.cluster.vq`."""

from functools import partial

import datasets
from operation import Operation, share_adapter, summarize_centers, summarize_labels
from workload import Workload


def prepare_vq(library, inputs):
    centers = inputs.centers
    return lambda seed: library.vq.vq(inputs.X, centers)[0]


def prepare_kmeans(library, inputs):
    return lambda seed: library.vq.kmeans(inputs.X_float, inputs.k, rng=seed)[0]


def prepare_kmeans2(library, inputs):
    kmeans2 = partial(library.vq.kmeans2, iter=inputs.n_iterations, minit="matrix")
    return lambda seed: kmeans2(inputs.X_float, inputs.initial_centers)[0]


OPERATIONS = {
    "vq": Operation("vq.vq", share_adapter(prepare_vq, "scipy"), summarize_labels, n_passes=20),
    "vq_kmeans": Operation(
        "vq.kmeans",
        share_adapter(prepare_kmeans, "scipy"),
        summarize_centers,
        tolerance=0.1,
        n_seeds=3,
        n_passes=1500,
    ),
    "vq_kmeans2": Operation(
        "vq.kmeans2",
        share_adapter(prepare_kmeans2, "scipy"),
        summarize_centers,
        tolerance=0.01,
        n_passes=60,
    ),
}

WORKLOADS = [
    Workload("vq", datasets.FLIGHTS, 50, "scipy", 4),
    Workload("vq_kmeans2", datasets.FLIGHTS, 50, "scipy", 4),
]
