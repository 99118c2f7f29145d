"""Wide rows and large k: default fits beside faiss's defaults, and iterations."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import datasets
import numpy as np
from operation import Operation, summarize_model
from workload import Workload, to_float32

from operations.estimators import prepare_fit


def prepare_faiss_fit(faiss, inputs):
    """faiss starts from random rows, samples 256 rows a centre, and runs 25 iterations."""

    def call(seed):
        model = faiss.Kmeans(inputs.n_features, inputs.k, seed=seed)
        model.train(to_float32(inputs.X))
        return SimpleNamespace(cluster_centers_=model.centroids)

    return call


OPERATIONS = {
    "embedding_fit": Operation(
        "KMeans.fit, embeddings",
        {"fastk": prepare_fit, "faiss": prepare_faiss_fit},
        summarize_model,
        tolerance=0.1,
    ),
    "embedding_cosine": Operation(
        "KMeans.fit, cosine", {"fastk": partial(prepare_fit, metric="cosine")}, summarize_model, 0.1
    ),
}

MINILM_F16 = replace(datasets.MINILM, name="wordnet_minilm_f16", dtype=np.float16)
MINILM_F64 = replace(datasets.MINILM, name="wordnet_minilm_f64", dtype=np.float64)
MILLION = datasets.Dataset("million", 1_000_000, 128, np.float32, datasets.generate_embeddings)

WORKLOADS = [
    Workload("embedding_fit", datasets.MINILM, 256, "faiss", 3),
    Workload("embedding_fit", datasets.MINILM, 1024, "faiss", 4),
    Workload("embedding_fit", datasets.MINILM, 4096, "faiss", 6),
    Workload("embedding_fit", datasets.GPT2_TOKENS, 1024, "faiss", 2.5),
    Workload("embedding_fit", MINILM_F16, 1024),
    Workload("embedding_fit", MINILM_F64, 256),
    Workload("embedding_fit", datasets.NOISE, 256),
    Workload("embedding_cosine", datasets.MINILM, 1024),
    Workload("iterate", datasets.MINILM, 2048, "faiss", 15),
    Workload("embedding_fit", MILLION, 16_384, suite="memory"),
]
