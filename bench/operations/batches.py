"""Optimal 1-D k-means beside ckmeans, and batches of fits beside faiss and a loop of fits."""

import datasets
import numpy as np
from datasets import Dataset, generate_noise
from libraries import Library
from operation import Operation
from scipy.cluster.vq import vq
from workload import Workload, to_float32


def prepare_fastk_1d(fastk, inputs):
    values = inputs.X[:, 0] if inputs.n_features == 1 else inputs.X
    return lambda seed: fastk.fit_kmeans_1d(values, inputs.k)


def prepare_ckmeans(ckmeans, inputs):
    rows = (inputs.X.T if inputs.n_features == 1 else inputs.X).astype(np.float64)
    return lambda seed: [ckmeans.ckmeans(row, inputs.k) for row in rows]


def summarize_1d(inputs, result):
    if isinstance(result, list):
        return {"optimum": sum(part.var() * len(part) for row in result for part in row)}
    return {"optimum": np.sum(result.inertia)}


def get_subspaces(inputs):
    """Return a view of X with one problem for each `width` columns."""
    return inputs.X.reshape(inputs.n_samples, -1, inputs.options["width"]).swapaxes(0, 1)


def count_bits(inputs):
    """faiss needs a power of two for k, which the quick size does not keep."""
    return inputs.k.bit_length() - 1


def prepare_fastk_codebooks(fastk, inputs):
    X, k, options = (
        get_subspaces(inputs),
        2 ** count_bits(inputs),
        {"max_iter": inputs.n_iterations},
    )
    return lambda seed: fastk.fit_kmeans_batch(X, k, random_state=seed, **options).centers


def prepare_faiss_codebooks(faiss, inputs):
    """By default, faiss starts from random rows and samples 256 rows a centre."""
    n_subspaces = len(get_subspaces(inputs))

    def call(seed):
        quantizer = faiss.ProductQuantizer(inputs.n_features, n_subspaces, count_bits(inputs))
        quantizer.cp.niter, quantizer.cp.seed = inputs.n_iterations, seed
        quantizer.train(to_float32(inputs.X))
        return faiss.vector_to_array(quantizer.centroids).reshape(n_subspaces, quantizer.ksub, -1)

    return call


def sum_inertias(problems, centers):
    distances = (vq(X, codebook)[1] for X, codebook in zip(problems, centers, strict=True))
    return {"inertia": sum(np.square(values, dtype=np.float64).sum() for values in distances)}


def get_small_problems(inputs):
    return inputs.X.reshape(inputs.n_samples, -1, 2)


def prepare_fastk_batch(fastk, inputs):
    X = get_small_problems(inputs)
    return lambda seed: fastk.fit_kmeans_batch(X, inputs.k, random_state=seed).centers


def prepare_loop(fastk, inputs):
    problems = get_small_problems(inputs)
    fastk.KMeans(inputs.k)  # loads scikit-learn

    def call(seed):
        seeds = (np.random.RandomState(seed).random(len(problems)) * 2**32).astype(int).tolist()
        return [
            fastk.KMeans(inputs.k, random_state=problem_seed).fit(X).cluster_centers_
            for X, problem_seed in zip(problems, seeds, strict=True)
        ]

    return call


LIBRARIES = {
    "ckmeans": Library("ckmeans", ("ckmeans",)),
    "kmeans_loop": Library("loop over fastk.KMeans", ("fastk",)),
}
OPERATIONS = {
    "optimal_1d": Operation(
        "fit_kmeans_1d", {"fastk": prepare_fastk_1d, "ckmeans": prepare_ckmeans}, summarize_1d, 1e-9
    ),
    "batch_codebooks": Operation(
        "fit_kmeans_batch, codebooks",
        {"fastk": prepare_fastk_codebooks, "faiss": prepare_faiss_codebooks},
        lambda inputs, centers: sum_inertias(get_subspaces(inputs), centers),
        tolerance=0.1,
    ),
    "batch_small": Operation(
        "fit_kmeans_batch, small problems",
        {"fastk": prepare_fastk_batch, "kmeans_loop": prepare_loop},
        lambda inputs, centers: sum_inertias(get_small_problems(inputs), centers),
    ),
}

NORMAL_VALUES = Dataset("normal_values", 1_000_000, 1, np.float64, generate_noise)
GPT2_WEIGHTS = Dataset("gpt2_weights", 3072, 768, np.float32, generate_noise, "gpt2_weights")
SMALL_PROBLEMS = Dataset("problems_100x2", 10_000, 200, np.float64, generate_noise)  # one a row

WORKLOADS = [
    Workload("optimal_1d", NORMAL_VALUES, 16, "ckmeans", 3),
    Workload("optimal_1d", GPT2_WEIGHTS, 16, "ckmeans", 3),
    Workload("batch_codebooks", datasets.MINILM, 256, "faiss", 3, options={"width": 8}),
    Workload("batch_codebooks", datasets.GPT2_TOKENS, 256, "faiss", 3, options={"width": 12}),
    Workload("batch_small", SMALL_PROBLEMS, 8, "kmeans_loop", 5),
]
