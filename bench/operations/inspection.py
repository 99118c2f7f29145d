"""The profile of a clustering, its stability, and the alignment of its labels."""

import datasets
import numpy as np
from libraries import Library
from operation import Operation, summarize_values
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix
from workload import Workload


def prepare_describe(fastk, inputs):
    labels = inputs.labels
    return lambda seed: fastk.describe_clusters(inputs.X, labels)


def prepare_groupby_profile(pandas, inputs):
    """Return the sizes, the effect sizes and each cluster's three rows nearest its mean."""
    labels = inputs.labels

    def call(seed):
        frame = pandas.DataFrame(inputs.X)
        groups = frame.groupby(labels)
        sizes, means = groups.size(), groups.mean()
        rest_means = (frame.sum() - means.mul(sizes, axis=0)).div(len(frame) - sizes, axis=0)
        offsets = frame.to_numpy() - means.loc[labels].to_numpy()
        distances = pandas.Series(np.einsum("ij,ij->i", offsets, offsets))
        exemplars = distances.sort_values().groupby(labels).head(3)
        return sizes, (means - rest_means) / frame.std(), exemplars

    return call


def prepare_fastk_alignment(fastk, inputs):
    labels, reference_labels = inputs.labels, create_reference_labels(inputs)
    return lambda seed: fastk.align_labels(labels, reference_labels)


def prepare_sklearn_alignment(_, inputs):
    labels, reference_labels = inputs.labels, create_reference_labels(inputs)

    def call(seed):
        rows, columns = linear_sum_assignment(-contingency_matrix(labels, reference_labels))
        renaming = np.full(inputs.k, -1)
        renaming[np.unique(labels)[rows]] = np.unique(reference_labels)[columns]
        return renaming[labels]

    return call


def create_reference_labels(inputs):
    """Return `inputs.labels` under other numbers, with a tenth of the rows in random clusters."""
    rng = np.random.default_rng(0)
    random_labels = rng.integers(inputs.k, size=inputs.n_samples)
    is_moved = rng.random(inputs.n_samples) < 0.1
    return np.where(is_moved, random_labels, rng.permutation(inputs.k)[inputs.labels])


def get_resample_count(inputs):
    return inputs.options.get("n_resamples", 10)


def prepare_stability(fastk, inputs):
    def call(seed):
        model = fastk.KMeans(inputs.k, random_state=seed)
        options = {"n_resamples": get_resample_count(inputs), "random_state": seed}
        return fastk.compute_stability(inputs.X, model, **options).jaccard

    return call


def prepare_stability_loop(sklearn, inputs):
    """Return the same bootstrap, also with multiplicities as weights, around scikit-learn."""

    def call(seed):
        rng, n_samples = np.random.default_rng(seed), inputs.n_samples
        labels = sklearn.KMeans(inputs.k, random_state=seed).fit_predict(inputs.X)
        jaccards, rand_indices = [], []
        for _ in range(get_resample_count(inputs)):
            counts = np.bincount(rng.integers(n_samples, size=n_samples))
            rows = np.flatnonzero(counts)
            model = sklearn.KMeans(inputs.k, random_state=rng.integers(2**32))
            new_labels = model.fit_predict(inputs.X_float[rows], sample_weight=counts[rows])
            overlaps = contingency_matrix(labels[rows], new_labels)
            unions = overlaps.sum(axis=1, keepdims=True) + overlaps.sum(axis=0) - overlaps
            jaccards.extend((overlaps / unions).max(axis=1))
            rand_indices.append(adjusted_rand_score(labels[rows], new_labels))
        return jaccards

    return call


LIBRARIES = {"pandas": Library("pandas", ("pandas",))}

OPERATIONS = {
    "describe_clusters": Operation(
        "describe_clusters",
        {"fastk": prepare_describe, "pandas": prepare_groupby_profile},
        n_passes=30,
    ),
    "align_labels": Operation(
        "align_labels",
        {"fastk": prepare_fastk_alignment, "sklearn": prepare_sklearn_alignment},
        n_passes=20,
        max_k=1000,
        max_features=16,
    ),
    "stability": Operation(
        "compute_stability",
        {"fastk": prepare_stability, "sklearn": prepare_stability_loop},
        summarize_values,
        tolerance=0.25,  # the libraries draw different resamples
        n_passes=1100,
        supported_inputs=("sparse",),
        max_k=100,
    ),
}

WORKLOADS = [
    Workload("describe_clusters", datasets.FLIGHTS, 30),
    Workload("describe_clusters", datasets.FASHION, 10),
    Workload("describe_clusters", datasets.WORDNET, 26),
    Workload("stability", datasets.IRIS, 3, "sklearn", 5, options={"n_resamples": 50}),
    Workload("stability", datasets.LETTER, 26, "sklearn", 5, options={"n_resamples": 20}),
    Workload("stability", datasets.FLIGHTS, 8, "sklearn", 5, options={"n_resamples": 5}),
]
