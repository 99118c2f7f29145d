"""Every public function as a job on data of any size, for the memory and complexity tests."""

import tracemalloc

import numpy as np
from scipy import sparse

import fastk.vq

K = 20
MIB = 2**20


def make_blobs(n_samples, n_features, dtype=np.float32):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_samples, n_features), dtype)
    X += (20 * rng.normal(size=(K, n_features))).astype(dtype)[make_labels(X)]
    return X


def make_duplicates(n_samples, n_features):
    """Return copies of 5 rows (fewer than K), with every 1000th row distinct."""
    X = make_blobs(5, n_features)[np.arange(n_samples) % 5]
    X[::1000] = make_blobs(len(X[::1000]), n_features)
    return X


def make_ties(n_samples, n_features):
    """Return one-hot rows: all distances tie, so the screen must rerank every row."""
    return np.eye(n_features, dtype=np.float32)[np.arange(n_samples) % n_features]


def make_documents(n_samples, n_features=5000):
    columns = np.random.default_rng(0).integers(n_features // K, size=(n_samples, 10))
    columns += (np.arange(n_samples) % K * (n_features // K))[:, None]
    entries = np.ones(columns.size), (np.arange(columns.size) // 10, columns.ravel())
    return sparse.csr_array(entries, shape=(n_samples, n_features))


def make_labels(X):
    return np.arange(X.shape[0], dtype=np.int32) % K


def get_first_rows(X):
    return X[:K].toarray() if sparse.issparse(X) else np.array(X[:K])


def make_fit_job(name, **options):
    return lambda X: getattr(fastk, name)(K, random_state=0, **options).fit(X).labels_


def make_selection_job(name, **options):
    return lambda X: getattr(fastk, name)(X, [2, 5], refine=False, random_state=0, **options)


def make_vq_job(name, **options):
    return lambda X: getattr(fastk.vq, name)(X, get_first_rows(X), **options)


# O(n_samples) jobs.
LINEAR_JOBS = {
    "assign": lambda X: fastk.assign(X, get_first_rows(X)),
    "update_centers": lambda X: fastk.update_centers(X, make_labels(X), K),
    "pairwise_distances": lambda X: fastk.pairwise_distances(X, get_first_rows(X)),
    "kmeans_plusplus": lambda X: fastk.kmeans_plusplus(X, K, random_state=0),
    "KMeans": make_fit_job("KMeans", max_iter=5, n_init=2),
    "elkan": make_fit_job("KMeans", max_iter=5, algorithm="elkan", init="random", n_init=1),
    "cosine": make_fit_job("KMeans", max_iter=5, metric="cosine"),
    "refined": make_fit_job("KMeans", max_iter=5, refine=True, init="canopy"),
    "relocation": lambda X: fastk.KMeans(K, init=0 * get_first_rows(X), max_iter=5).fit(X).labels_,
    "MiniBatchKMeans": make_fit_job("MiniBatchKMeans", max_iter=2),
    "BisectingKMeans": make_fit_job("BisectingKMeans", max_iter=5),
    "ConstrainedKMeans": make_fit_job("ConstrainedKMeans", max_iter=2, balanced=True),
    "fit_kmeans_1d": lambda X: fastk.fit_kmeans_1d(X.sum(axis=1), K).labels,
    "fit_kmeans_batch": lambda X: fastk.fit_kmeans_batch([X, X], K, max_iter=5, random_state=0),
    "calinski_harabasz_score": lambda X: fastk.calinski_harabasz_score(X, make_labels(X)),
    "davies_bouldin_score": lambda X: fastk.davies_bouldin_score(X, make_labels(X)),
    "cosine silhouette": lambda X: fastk.silhouette_samples(X, make_labels(X), metric="cosine"),
    "silhouette_estimate": lambda X: fastk.silhouette_estimate(
        X, make_labels(X), tolerance=0.1, random_state=0
    ),
    "canopy": lambda X: fastk.canopy(X).centers,
    "canopy with a huge t1": lambda X: fastk.canopy(X, 1e9, 30).members[0],
    "elbow": make_selection_job("elbow"),
    "gap_statistic": make_selection_job("gap_statistic", n_refs=2),
    "choose_k": make_selection_job("choose_k", n_refs=2, sample_size=2000),
    "describe_clusters": lambda X: fastk.describe_clusters(X, make_labels(X)),
    "compute_stability": lambda X: fastk.compute_stability(
        X, fastk.KMeans(K, max_iter=2), n_resamples=2, random_state=0
    ),
    "vq": make_vq_job("vq"),
    "kmeans": make_vq_job("kmeans"),
    "kmeans2": make_vq_job("kmeans2", minit="matrix"),
}
DENSE_ONLY = {"gap_statistic"}
# O(n_samples²) jobs.
QUADRATIC_JOBS = {
    "silhouette": lambda X: fastk.silhouette_samples(X, make_labels(X)),
    "silhouette of many labels": lambda X: fastk.silhouette_score(X, np.arange(X.shape[0]) // 2),
    "silhouette_sweep": make_selection_job("silhouette_sweep"),
}


def measure_working_memory(job, X):
    """Return the peak bytes that `job(X)` allocates, excluding its input and output.

    The kernels allocate through NumPy, so tracemalloc traces every buffer.
    """
    job(X[:100])  # trigger the lazy imports
    tracemalloc.start()
    try:
        result = job(X)
        retained, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    del result
    return peak - retained


def compute_memory_bound(X):
    """Return the bound of docs/guarantees.md in bytes, without its term for the centers."""
    return 2 * X.size * (4 if X.dtype == np.float32 else 8) + 64 * X.shape[0] + 64 * MIB
