"""NumPy reference implementations, which share no code with fastk."""

import numpy as np


def to_dense(X):
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=np.float64)


def compute_squared_distances(X, centers):
    X = to_dense(X)
    return np.stack([((X - center) ** 2).sum(axis=1) for center in to_dense(centers)], axis=1)


def assert_nearest_labels(X, centers, labels):
    """Assert that each label is the nearest center, within float64 rounding error."""
    squared = compute_squared_distances(X, centers)
    assigned = squared[np.arange(len(squared)), labels]
    wrong_rows = np.flatnonzero(assigned > squared.min(axis=1) * (1 + 1e-12))
    assert wrong_rows.size == 0, f"{wrong_rows.size} wrong labels, the first in row {wrong_rows[0]}"


def compute_means(X, labels, k, weights=None):
    X = to_dense(X)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights)
    result = np.full((k, X.shape[1]), np.nan)
    for cluster in range(k):
        members = (labels == cluster) & (weights > 0)
        if members.any():
            reference_point = X[members][0]
            result[cluster] = reference_point + np.average(
                X[members] - reference_point, 0, weights[members]
            )
    return result


def compute_inertia(X, centers, labels, weights=None):
    squared = ((to_dense(X) - to_dense(centers)[labels]) ** 2).sum(axis=1)
    return squared.sum() if weights is None else squared @ weights


def select_greedy_seeds(X, k, rng, weights=None, n_trials=None):
    """Return the row indices that greedy k-means++ selects, without pruning."""
    X = to_dense(X)
    weights = np.ones(len(X)) if weights is None else weights
    n_trials = n_trials or 2 + int(np.log(k))

    def sample_rows(costs, count):
        cumulative = np.cumsum(costs)
        return np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right")

    rows = list(sample_rows(weights, 1))
    min_distances = compute_squared_distances(X, X[rows])[:, 0]
    while len(rows) < k:
        candidates = sample_rows(weights * min_distances, n_trials)
        new_distances = np.minimum(
            min_distances[:, None], compute_squared_distances(X, X[candidates])
        )
        best = (weights @ (min_distances[:, None] - new_distances)).argmax()
        rows.append(candidates[best])
        min_distances = new_distances[:, best]
    return np.array(rows)


def make_blobs(n_samples, n_features, n_blobs, seed=0, spread=4.0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(n_blobs, n_features)) * spread
    return centers[rng.integers(n_blobs, size=n_samples)] + rng.normal(size=(n_samples, n_features))


def make_four_blobs(n_each=250, seed=0):
    """Return unit-variance blobs on a square grid of spacing 10, their centers and labels."""
    centers = np.array([[0.0, 0.0], [0.0, 10.0], [10.0, 0.0], [10.0, 10.0]])
    labels = np.repeat(np.arange(4), n_each)
    noise = np.random.default_rng(seed).normal(size=(len(labels), 2))
    return centers[labels] + noise, centers, labels


def compute_pairwise_distances(X, Y, metric):
    X, Y = to_dense(X), to_dense(Y)
    if metric == "manhattan":
        return np.stack([np.abs(X - row).sum(axis=1) for row in Y], axis=1)
    if metric == "cosine":
        norm_products = np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(Y, axis=1))
        return 1 - X @ Y.T / np.where(norm_products > 0, norm_products, 1)
    squared = compute_squared_distances(X, Y)
    return np.sqrt(squared) if metric == "euclidean" else squared


def compute_silhouette_values(distances, labels):
    """Return each row's silhouette by Rousseeuw's definition, from the full distance matrix."""
    distances = distances * (1 - np.eye(len(labels)))
    members = np.unique(labels) == labels[:, None]
    sums, sizes = distances @ members, members.sum(axis=0)
    n_neighbors = members @ sizes - 1
    intra_distances = sums[members] / np.maximum(n_neighbors, 1)
    inter_distances = np.where(members, np.inf, sums / sizes).min(axis=1)
    denominators = np.maximum(intra_distances, inter_distances)
    return np.where(
        n_neighbors > 0,
        (inter_distances - intra_distances) / np.where(denominators > 0, denominators, 1),
        0,
    )


def select_canopy_centers(distances, t2):
    """Return, in order, the indices of the rows not within `t2` of an earlier center."""
    centers = []
    for row, row_distances in enumerate(distances):
        if not (row_distances[centers] < t2).any():
            centers.append(row)
    return centers
