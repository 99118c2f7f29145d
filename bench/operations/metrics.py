"""Scores of a given clustering."""

from functools import partial

import datasets
import numpy as np
from operation import Operation, share_adapter, summarize_values
from workload import Workload


def prepare_score(library, inputs, function_name, **options):
    compute_score = partial(getattr(library, function_name), inputs.X, inputs.labels, **options)
    return lambda seed: compute_score()


def prepare_silhouette(library, inputs, function_name="silhouette_score"):
    metric = inputs.options.get("metric", "euclidean")
    return prepare_score(library, inputs, function_name, metric=metric)


def prepare_genieclust_silhouette(genieclust, inputs):
    labels = np.unique(inputs.labels, return_inverse=True)[1]
    return lambda seed: genieclust.silhouette_index(np.asarray(inputs.X, np.float64), labels)


def prepare_scalable_silhouette(scalable, inputs):
    labels = np.unique(inputs.labels, return_inverse=True)[1]
    return lambda seed: scalable.compute_exact(np.asarray(inputs.X), labels)["global_silhouette"]


def prepare_silhouette_estimate(fastk, inputs):
    labels = inputs.labels
    return lambda seed: fastk.silhouette_estimate(inputs.X, labels, random_state=seed).value


def define_linear_score(function_name):
    adapters = share_adapter(prepare_score, function_name=function_name)
    return Operation(function_name, adapters, summarize_values, n_passes=15)


OPERATIONS = {
    "silhouette": Operation(
        "silhouette_score",
        share_adapter(prepare_silhouette)
        | {"genieclust": prepare_genieclust_silhouette, "scalable": prepare_scalable_silhouette},
        summarize_values,
        n_passes=10,
        n_silhouettes=2,
        supported_inputs=("sparse", "metric"),
    ),
    "silhouette_samples": Operation(
        "silhouette_samples",
        share_adapter(prepare_silhouette, function_name="silhouette_samples"),
        summarize_values,
        n_passes=10,
        n_silhouettes=1,
        supported_inputs=("sparse", "metric"),
    ),
    "silhouette_estimate": Operation(
        "silhouette_estimate",
        # No peer returns a confidence interval, so the exact score is the alternative.
        {"fastk": prepare_silhouette_estimate, "sklearn": prepare_silhouette},
        summarize_values,
        tolerance=0.1,
        n_passes=10,
        n_silhouettes=1,
    ),
    "calinski_harabasz": define_linear_score("calinski_harabasz_score"),
    "davies_bouldin": define_linear_score("davies_bouldin_score"),
}

WORKLOADS = [
    Workload("silhouette", datasets.BIRCH1, 100, "sklearn scalable", 30, n_samples=20_000),
    Workload("silhouette", datasets.LETTER, 26, "one_thread sklearn genieclust", 15),
    Workload("silhouette", datasets.FASHION, 10, "one_thread sklearn", 6, n_samples=20_000),
    Workload("silhouette_estimate", datasets.BLOBS, 12, "one_thread", n_samples=1_000_000),
    Workload("silhouette_estimate", datasets.BLOBS, 12, n_samples=10_000_000),
    Workload("silhouette", datasets.LETTER, 26, "sklearn", suite="memory"),
    Workload("silhouette", datasets.FASHION, 10, suite="memory", n_samples=20_000),
    Workload("silhouette_estimate", datasets.BLOBS, 12, suite="memory"),
]
