"""A fixed number of iterations from given centres, so that every library does the same work."""

from functools import partial
from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
from operation import SPARSE_AND_WEIGHTS, Operation, share_adapter, summarize_model
from sklearn.preprocessing import normalize
from workload import Workload, to_float32


def prepare_iterations(library, inputs, **options):
    model = library.KMeans(
        inputs.k, init=inputs.initial_centers, max_iter=inputs.n_iterations, tol=0, **options
    )
    return lambda seed: model.fit(inputs.X, sample_weight=inputs.sample_weight)


def prepare_faiss_iterations(faiss, inputs, spherical=False):
    def convert_rows(X):
        if spherical:
            X = np.array(X, dtype=np.float32, order="C")
            faiss.normalize_L2(X)
        return to_float32(X)

    def call(seed):
        model = faiss.Kmeans(
            inputs.n_features,
            inputs.k,
            niter=inputs.n_iterations,
            spherical=spherical,
            min_points_per_centroid=1,
            max_points_per_centroid=inputs.n_samples,  # disables subsampling
        )
        model.train(convert_rows(inputs.X), init_centroids=convert_rows(inputs.initial_centers))
        return SimpleNamespace(cluster_centers_=model.centroids, n_iter_=len(model.obj))

    return call


def prepare_superkmeans_iterations(superkmeans, inputs, quantizer="f32"):
    """superkmeans is approximate, and always starts from its own random centres."""

    def call(seed):
        model = superkmeans.SuperKMeans(
            inputs.k,
            inputs.n_features,
            iters=inputs.n_iterations,
            quantizer=quantizer,
            sampling_fraction=1.0,
            max_points_per_cluster=inputs.n_samples,
            early_termination=False,
            hierarchical=False,
        )
        centers = model.train(to_float32(inputs.X))
        return SimpleNamespace(cluster_centers_=centers, n_iter_=len(model.iteration_stats))

    return call


def summarize_iterations(inputs, model):
    return summarize_model(inputs, model) | {"iterations": model.n_iter_}


def summarize_cosine_iterations(inputs, model):
    similarities = normalize(inputs.X_subsample) @ normalize(model.cluster_centers_).T
    # Smaller distances are rounding error, which must not decide a comparison.
    distances = np.maximum(1 - similarities.max(axis=1), 8 * np.finfo(np.float32).eps)
    return {"inertia": distances.sum(dtype=np.float64), "iterations": model.n_iter_}


OPERATIONS = {
    "iterate": Operation(
        "Iterations from given centres",
        share_adapter(prepare_iterations, "sklearn intelex")
        | {
            "faiss": prepare_faiss_iterations,
            "superkmeans": prepare_superkmeans_iterations,
            "superkmeans_sq8": partial(prepare_superkmeans_iterations, quantizer="sq8"),
        },
        summarize_iterations,
        tolerance=0.01,
        n_passes=30,
        supported_inputs=SPARSE_AND_WEIGHTS,
    ),
    "elkan": Operation(
        "Elkan iterations",
        share_adapter(prepare_iterations, algorithm="elkan"),
        summarize_iterations,
        tolerance=0.01,
        n_passes=80,
        supported_inputs=SPARSE_AND_WEIGHTS,
    ),
    "cosine": Operation(
        "Cosine iterations",
        {
            "fastk": partial(prepare_iterations, metric="cosine"),
            "faiss": partial(prepare_faiss_iterations, spherical=True),
        },
        summarize_cosine_iterations,
        tolerance=0.01,
        n_passes=30,
    ),
}

# A random workload that is kept because it is a loss at full size. scikit-learn's float32 rounding
# empties clusters, whose relocation lowers its inertia: see docs/performance.md.
DUPLICATES = datasets.Dataset(
    "duplicates_frame_weighted",
    5_949,
    1,
    np.float32,
    partial(datasets.generate_duplicates, k=1428),
    preprocess=pd.DataFrame,
    seed=2428349854,
)

WORKLOADS = [
    Workload("iterate", datasets.CHINA_PIXELS, 64, "one_thread sklearn intelex faiss", 6),
    Workload("iterate", datasets.BIRCH1, 100, "one_thread sklearn intelex faiss", 6),
    Workload("iterate", datasets.FLIGHTS, 50, "one_thread sklearn intelex faiss", 4),
    Workload("iterate", datasets.FLIGHTS_F32, 8, "sklearn intelex", 2.5),
    Workload("iterate", datasets.NOISE, 256, "one_thread sklearn faiss superkmeans_sq8", 2.5),
    Workload("iterate", datasets.FASHION, 10, "sklearn intelex faiss", 4),
    Workload("iterate", datasets.FASHION, 256, "one_thread sklearn intelex faiss superkmeans", 4),
    Workload("iterate", datasets.FASHION, 1024, "faiss superkmeans", 2),
    Workload("elkan", datasets.CHINA_PIXELS, 64, "sklearn", 4),
    Workload("elkan", datasets.BIRCH1, 100, "sklearn", 4),
    Workload("elkan", datasets.FLIGHTS, 50, "sklearn", 4),
    Workload("elkan", datasets.FLIGHTS_F32, 8, "sklearn", 4),
    Workload("elkan", datasets.NOISE, 256, "sklearn", 4),
    Workload("elkan", datasets.FASHION, 10, "sklearn", 4),
    Workload("elkan", datasets.FASHION, 256, "sklearn", 4),
    Workload("cosine", datasets.FASHION, 256, "faiss", 3),
    Workload(
        "iterate", DUPLICATES, 1428, "sklearn", suite="random", n_iterations=10, weighted=True
    ),
    Workload("iterate", datasets.NOISE, 256, suite="memory"),
    Workload("iterate", datasets.FASHION, 1024, suite="memory"),
]
