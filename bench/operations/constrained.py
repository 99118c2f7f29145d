"""Balanced k-means: one start and a fixed number of iterations, from the same centres."""

from dataclasses import replace

import datasets
import numpy as np
from libraries import define_external_peer
from operation import Operation
from workload import Workload


def prepare_fit(estimator, inputs, **limits):
    options = {"init": inputs.initial_centers, "n_init": 1, "max_iter": inputs.n_iterations}
    return lambda seed: estimator(inputs.k, tol=0, **options, **limits).fit(inputs.X)


def prepare_fastk_fit(fastk, inputs):
    return prepare_fit(fastk.ConstrainedKMeans, inputs, balanced=True)


def prepare_peer_fit(peer, inputs):
    size_min, size_max = inputs.n_samples // inputs.k, -(-inputs.n_samples // inputs.k)
    return prepare_fit(peer.KMeansConstrained, inputs, size_min=size_min, size_max=size_max)


def summarize_balanced_model(inputs, model):
    """Compute the inertia of `labels_`, which need not be the nearest centres."""
    if np.ptp(np.bincount(model.labels_, minlength=inputs.k)) > 1:
        raise ValueError("the cluster sizes differ by more than 1")
    residuals = inputs.X_float - model.cluster_centers_[model.labels_]
    return {"inertia": np.square(residuals, dtype=np.float64).sum()}


def load_pixel_sample(*_):
    return datasets.load_china_pixels()[::14]


LIBRARIES = {
    "kmeans_constrained": define_external_peer("k-means-constrained", ("k_means_constrained",))
}

ADAPTERS = {"fastk": prepare_fastk_fit, "kmeans_constrained": prepare_peer_fit}
OPERATIONS = {
    "balanced_fit": Operation(
        "ConstrainedKMeans.fit, balanced", ADAPTERS, summarize_balanced_model, tolerance=0.05
    )
}

PIXEL_SAMPLE = replace(
    datasets.CHINA_PIXELS,
    name="china_pixels_every_14th",
    n_samples=19_520,
    dtype=np.float64,
    generate=load_pixel_sample,
)

WORKLOADS = [
    Workload("balanced_fit", datasets.LETTER, 26, "kmeans_constrained", 50, n_iterations=20),
    Workload("balanced_fit", PIXEL_SAMPLE, 50, "kmeans_constrained", 50, n_iterations=20),
    Workload("balanced_fit", datasets.BLOBS, 1000, n_iterations=20),
    Workload("balanced_fit", datasets.BLOBS, 1000, suite="memory", n_iterations=2),
]
