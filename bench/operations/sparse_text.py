"""Sparse text as users hold it: hashed, with a year column appended, and with many clusters."""

from dataclasses import replace
from functools import partial

import numpy as np
from datasets import WORDNET, compute_tfidf
from operation import Operation, summarize_model
from scipy import sparse
from workload import Workload

HASHED_FEATURES = 2**20


def hash_columns(counts):
    """Return TF-IDF with each word in a random column, as from `HashingVectorizer`."""
    X = compute_tfidf(counts)
    columns = np.random.default_rng(0).choice(HASHED_FEATURES, X.shape[1], replace=False)
    arrays = X.data, columns[X.indices].astype(np.int32), X.indptr
    return sparse.csr_matrix(arrays, shape=(X.shape[0], HASHED_FEATURES)).sorted_indices()


def append_year(counts):
    years = 2000 + np.arange(counts.shape[0])[:, None] % 5
    return sparse.hstack([compute_tfidf(counts), years], "csr")


def prepare_short_fit(library, inputs, **options):
    """Run a fixed number of iterations after seeding. scikit-learn has no cosine metric."""
    create_model = partial(library.KMeans, inputs.k, max_iter=inputs.n_iterations, tol=0, **options)
    return lambda seed: create_model(random_state=seed).fit(inputs.X)


def prepare_text_predict(library, inputs):
    """Use the means of a round-robin partition as the centers of every library."""
    X, k = inputs.X, inputs.k
    model = library.KMeans(k, init="random", max_iter=1, random_state=0).fit(X[: 10 * k])
    model.cluster_centers_ = np.vstack([np.asarray(X[j::k].mean(axis=0)) for j in range(k)])
    return lambda seed: model.predict(X)


def define_short_fit(title, summarize, **fastk_options):
    adapters = {"fastk": partial(prepare_short_fit, **fastk_options), "sklearn": prepare_short_fit}
    return Operation(title, adapters, summarize, 0.1)


TEXT = replace(WORDNET, name="text", n_samples=20_000)
HASHED_TEXT = replace(TEXT, name="text_hashed", preprocess=hash_columns)
TEXT_WITH_YEAR = replace(TEXT, name="text_with_year", preprocess=append_year)

OPERATIONS = {
    "text_fit": define_short_fit("KMeans.fit, text, fixed iterations", summarize_model),
    "text_cosine_fit": define_short_fit(
        "KMeans.fit, text, cosine, fixed iterations", None, metric="cosine"
    ),
    "text_predict": Operation(
        "KMeans.predict, text", dict.fromkeys(("fastk", "sklearn"), prepare_text_predict), None
    ),
}

WORKLOADS = [
    Workload("text_fit", HASHED_TEXT, 20, "sklearn", 5, n_iterations=10),
    Workload("text_fit", HASHED_TEXT, 20, "sklearn", n_iterations=10, suite="memory"),
    Workload("text_fit", TEXT, 100, n_iterations=10),
    Workload("text_fit", TEXT_WITH_YEAR, 100, n_iterations=10),
    Workload("text_predict", HASHED_TEXT, 20, "sklearn", 1),
    Workload("predict", TEXT, 100),
    Workload("predict", TEXT_WITH_YEAR, 100),
    Workload("text_fit", WORDNET, 100, "sklearn", 5, n_iterations=10),
    Workload("text_cosine_fit", WORDNET, 100, "sklearn", 5, n_iterations=10),
    Workload("text_fit", WORDNET, 1000, "sklearn", 5, n_iterations=10, suite="extra"),
    Workload("text_cosine_fit", WORDNET, 1000, "sklearn", 5, n_iterations=10, suite="extra"),
    Workload("bisecting_fit", TEXT, 20, "sklearn", 2),
]
