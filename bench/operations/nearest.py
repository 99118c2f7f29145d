"""Queries against thousands of centres: the nearest few of each row, and small batches."""

from functools import partial

from datasets import MINILM
from operation import Operation, summarize_values
from sklearn.neighbors import NearestNeighbors
from workload import Workload

from operations.estimators import prepare_inference

N_NEAREST = 8


def prepare_fastk_nearest(fastk, inputs):
    centers = inputs.centers
    return lambda seed: fastk.assign(inputs.X, centers, n_nearest=min(N_NEAREST, inputs.k))[0]


def prepare_sklearn_nearest(_, inputs):
    index = NearestNeighbors(n_neighbors=min(N_NEAREST, inputs.k)).fit(inputs.centers)
    return lambda seed: index.kneighbors(inputs.X)[1]


def prepare_faiss_search(faiss, inputs, n_nearest=1, max_rows=None):
    index = faiss.IndexFlatL2(inputs.n_features)
    index.add(inputs.centers)
    X = inputs.X[:max_rows]
    return lambda seed: index.search(X, min(n_nearest, inputs.k))[1]


def define_batch_prediction(title, max_rows):
    adapters = {
        "fastk": partial(prepare_inference, max_rows=max_rows),
        "faiss": partial(prepare_faiss_search, max_rows=max_rows),
    }
    return Operation(title, adapters, summarize_values)


OPERATIONS = {
    "n_nearest": Operation(
        f"assign, {N_NEAREST} nearest",
        {
            "fastk": prepare_fastk_nearest,
            "faiss": partial(prepare_faiss_search, n_nearest=N_NEAREST),
            "sklearn": prepare_sklearn_nearest,
        },
        summarize_values,
        n_passes=40,
    ),
    "query_1_row": define_batch_prediction("KMeans.predict, 1 row", 1),
    "query_32_rows": define_batch_prediction("KMeans.predict, 32 rows", 32),
}

WORKLOADS = [
    Workload(operation, MINILM, 4096, "faiss", target, n_iterations=3)
    for operation, target in [("n_nearest", 2), ("query_1_row", 1), ("query_32_rows", 1.5)]
]
