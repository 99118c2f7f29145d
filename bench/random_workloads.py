"""Workloads that were not used for tuning: every operation, on inputs sampled from a seed."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from datasets import MINILM, WORDNET, Dataset, generate_blobs, generate_duplicates
from registry import OPERATIONS
from scipy import sparse
from workload import Workload


def generate_uniform(rng, n_samples, n_features, k):
    return rng.random((n_samples, n_features), dtype=np.float32)


def generate_heavy_tailed(rng, n_samples, n_features, k):
    return generate_blobs(rng, n_samples, n_features, k) * rng.lognormal(size=(n_samples, 1))


def generate_sorted(rng, n_samples, n_features, k):
    X = generate_blobs(rng, n_samples, n_features, k, center_std=3)
    return X[np.argsort(X[:, 0])]


DISTRIBUTIONS = {
    "clustered": partial(generate_blobs, center_std=3),
    "uniform": generate_uniform,
    "heavy_tailed": generate_heavy_tailed,
    "sorted": generate_sorted,
    "duplicates": generate_duplicates,
}
LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "frame": pd.DataFrame,
    "sparse": lambda X: sparse.csr_matrix(X * (np.quantile(X[:1000], 0.9) < X)),
}
DTYPES = ["float32", "float64", "uint8"]
METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan"]
REAL_DATA_PROBABILITY = 0.25  # of embeddings for a dense layout, and of TF-IDF for a sparse one
TEXT_COST_FEATURES = 512  # dense features that cost a peer as much as a TF-IDF row
MAX_TEXT_K = 200  # centers are dense, with one value for each word


def choose_one(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def generate_rows(rng, n_samples, n_features, *, distribution, dtype, k):
    X = DISTRIBUTIONS[distribution](rng, n_samples, n_features, k)
    if dtype == "uint8":
        low, high = np.quantile(X[:: max(1, n_samples // 1000)], [0.001, 0.999])
        X = np.clip((X - low) * (255 / (high - low)), 0, 255)
    return X


def estimate_peer_seconds(operation, n_samples, n_features, k):
    """Return scikit-learn's approximate time on two cores. It only bounds the sampled sizes."""
    per_pass = n_samples * (k * (n_features + 32) / 6e10 + (n_features + 4) / 2e9) + k * 2e-6
    per_silhouette = n_samples**2 * (n_features + 400) / 5e10
    n_passes = operation.n_seeds * operation.n_passes
    return n_passes * per_pass + operation.n_silhouettes * per_silhouette


def sample_size(rng, operation, seconds_range, features_range, dtype, max_samples=5e6):
    """Sample log-uniform `(n_samples, n_features, k)` until its cost is in `seconds_range`."""
    min_seconds, max_seconds = seconds_range
    ranges = (100, max_samples), features_range, (2, operation.max_k)
    while True:
        n_samples, n_features, k = map(round, np.exp(rng.uniform(*np.log(ranges).T)))
        has_enough_rows = 4 * k <= n_samples and (dtype != "uint8" or k <= 32**n_features)
        seconds = estimate_peer_seconds(operation, n_samples, n_features, k)
        is_affordable = n_samples * n_features <= 5e7 and min_seconds <= seconds <= max_seconds
        if has_enough_rows and is_affordable:
            return n_samples, n_features, k


def sample_dataset(rng, operation, layout, seconds_range):
    """Return a dataset, a number of its rows, and k."""
    if rng.random() < REAL_DATA_PROBABILITY and operation.max_features >= MINILM.n_features:
        if layout == "sparse":
            dataset, n_features = WORDNET, TEXT_COST_FEATURES
            operation = replace(operation, max_k=min(operation.max_k, MAX_TEXT_K))
        else:
            dataset = replace(MINILM, name=f"{MINILM.name}_{layout}", preprocess=LAYOUTS[layout])
            n_features = MINILM.n_features
        # These have too few rows for the cheapest calls to reach the lower end of the range.
        n_samples, _, k = sample_size(
            rng, operation, (0, seconds_range[1]), (n_features,) * 2, None, dataset.n_samples
        )
        return dataset, n_samples, k

    distribution, dtype = choose_one(rng, DISTRIBUTIONS), choose_one(rng, DTYPES)
    features_range = 32 if layout == "sparse" else 1, operation.max_features
    n_samples, n_features, k = sample_size(rng, operation, seconds_range, features_range, dtype)
    dataset = Dataset(
        f"{distribution}_{layout}",
        n_samples,
        n_features,
        dtype,
        partial(generate_rows, distribution=distribution, dtype=dtype, k=k),
        preprocess=LAYOUTS[layout],
        seed=rng.integers(2**32),
    )
    return dataset, n_samples, k


def select_peers(operation, layout, weighted, metric, n_features):
    """Return the peers that accept the input and are not much slower than the others on it."""
    # clusGap is for small inputs only, and superkmeans is approximate.
    excluded = {"fastk", "clusgap", "superkmeans", "superkmeans_sq8"}
    if layout == "sparse" or weighted:
        excluded |= {"intelex", "daal4py", "faiss"}
    if layout == "sparse" or metric != "euclidean" or n_features > 64:
        excluded |= {"genieclust", "scalable"}
    return " ".join(name for name in operation.adapters if name not in excluded)


def sample_workload(rng, operation_name, seconds_range):
    operation = OPERATIONS[operation_name]
    supported = operation.supported_inputs
    layout = choose_one(rng, [name for name in LAYOUTS if name != "sparse" or name in supported])
    weighted = "weights" in supported and choose_one(rng, [False, False, True])
    # scikit-learn has no sqeuclidean metric for sparse input.
    metrics = [metric for metric in METRICS if layout != "sparse" or metric != "sqeuclidean"]
    metric = choose_one(rng, metrics) if "metric" in supported else "euclidean"
    dataset, n_samples, k = sample_dataset(rng, operation, layout, seconds_range)
    name_parts = [dataset.name, "weighted" * weighted, metric * (metric != "euclidean")]
    is_fit = operation.n_seeds > 1 or operation_name in ("iterate", "elkan", "cosine")
    return Workload(
        operation_name,
        replace(dataset, name="_".join(filter(None, name_parts))),
        k,
        select_peers(operation, layout, weighted, metric, dataset.n_features),
        target=2 if is_fit or operation.n_silhouettes else 1,
        suite="random",
        n_samples=n_samples,
        n_iterations=10,
        weighted=weighted,
        options={"metric": metric},
    )


def sample_workloads(seed, data_directory, quick):
    """Yield each operation's workloads. They don't depend on which other operations exist."""
    # Most log-uniform sizes are small, so the full size adds a large one.
    seconds_ranges = [(0, 0.2)] if quick else [(0, 2), (0.4, 2)]
    for name, operation in OPERATIONS.items():
        if operation.n_passes:
            rng = np.random.default_rng([seed, *name.encode()])
            for seconds_range in seconds_ranges:
                workload = sample_workload(rng, name, seconds_range)
                yield replace(workload, data_directory=data_directory)
