"""Seeded generators of clustering problems, on which the constants of `choose_k` are fitted.

`generate_clustered(seed)` and `generate_noise(seed)` each return one `Problem`.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats


class Problem(NamedTuple):
    family: str
    X: object
    k: int
    metric: str = "euclidean"


def draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_integer(rng, low, high):
    """Draw log-uniformly from `low` to `high`, inclusive."""
    return int(draw_log_uniform(rng, low, high + 1))


def draw_rotation(rng, n_features):
    return np.linalg.qr(rng.normal(size=(n_features, n_features)))[0]


def normalize_rows(X):
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300)


def standardize_columns(X):
    deviations = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(deviations > 0, deviations, 1)


def draw_sizes(rng, k, max_rows=3500):
    """Draw cluster sizes: equal, unequal, with a few dominant clusters, or with a rare one."""
    shares = [
        np.ones(k),
        draw_log_uniform(rng, 1, 3, k),
        draw_log_uniform(rng, 1, 10, k),
        np.where(np.arange(k) <= rng.integers(k) // 3, rng.uniform(2, 12), 1.0),
        np.where(np.arange(k) == 0, draw_log_uniform(rng, 0.02, 0.15), 1.0),
    ][rng.choice(5, p=[0.39, 0.24, 0.19, 0.14, 0.04])]
    row_count = np.clip(k * draw_log_uniform(rng, 30, 500), 80, max_rows)
    return np.maximum(row_count * shares / shares.sum(), 12).astype(int)


SHAPES = {"gaussian": 0.58, "ball": 0.12, "box": 0.1, "student": 0.07, "skewed": 0.07, "arc": 0.06}


def draw_shape(rng):
    return rng.choice(list(SHAPES), p=list(SHAPES.values()))


def draw_cluster(rng, shape, n_samples, n_features):
    """Draw one cluster with about zero mean and unit covariance."""
    size = n_samples, n_features
    X = rng.normal(size=size)
    if shape == "ball":
        radii = rng.random((n_samples, 1)) ** (1 / n_features) * np.sqrt(n_features + 2)
        return normalize_rows(X) * radii
    if shape == "box":
        return rng.uniform(-1, 1, size) * np.sqrt(3)
    if shape == "student":
        return X / np.sqrt(rng.chisquare(5, (n_samples, 1)) / 3.5)
    if shape == "skewed":
        return (rng.gamma(3, size=size) - 3) / np.sqrt(3)
    if shape == "arc" and n_features > 1:
        X[:, 0] = rng.uniform(-1, 1, n_samples) * np.sqrt(3)
        X[:, 1] = 0.7 * X[:, 1] + 0.8 * (X[:, 0] ** 2 - 1)
    return X


def place_centers(rng, factors, separation, slack):
    """Place clusters at random, each pair at least `separation` standard deviations apart.

    Cluster i has the covariance ``factors[i].T @ factors[i]``. With `slack` near 0 the clusters
    are packed tightly.
    """
    k, n_features = factors.shape[:2]
    covariances = factors.mT @ factors
    scale = np.exp(np.linalg.slogdet(factors)[1].mean() / n_features)
    side = separation * scale * k ** (1 / n_features) * slack / np.sqrt(n_features)
    centers = np.zeros((1, n_features))
    for index in range(1, k):
        precisions = np.linalg.inv(covariances[:index] + covariances[index])
        while True:
            proposals = rng.uniform(-side, side, (8, n_features))
            offsets = proposals - centers[:, None]
            axes = offsets @ precisions
            deviations = np.sqrt((axes @ covariances[:index] * axes).sum(axis=2))
            deviations += np.sqrt((axes @ covariances[index] * axes).sum(axis=2))
            distances = (2 * (axes * offsets).sum(axis=2) / deviations).min(axis=0)
            if distances.max() >= separation:
                centers = np.vstack([centers, proposals[(distances >= separation).argmax()]])
                break
            side *= 1.03
    return centers


def draw_factors(rng, k, n_features):
    """Draw each cluster's linear map: spherical or not, of equal or unequal scale."""
    scales = draw_log_uniform(rng, 1, rng.choice([1.001, 1.6, 3, 6], p=[0.4, 0.3, 0.2, 0.1]), k)
    aspect = rng.choice([1.001, 2, 4, 8], p=[0.45, 0.25, 0.2, 0.1])
    is_aligned = rng.random() < 0.4
    return np.array(
        [
            scale
            * draw_log_uniform(rng, 1, aspect, (n_features, 1))
            * (np.eye(n_features) if is_aligned else draw_rotation(rng, n_features))
            for scale in scales
        ]
    )


def assemble_clusters(rng, centers, factors, sizes):
    shape, is_mixed = draw_shape(rng), rng.random() < 0.15
    return np.vstack(
        [
            center
            + draw_cluster(rng, draw_shape(rng) if is_mixed else shape, size, len(center)) @ A
            for center, A, size in zip(centers, factors, sizes, strict=True)
        ]
    )


def generate_mixture(rng):
    n_features = 2 if rng.random() < 0.6 else draw_integer(rng, 3, 40)
    k = draw_integer(rng, 2, 10) if rng.random() < 0.75 else draw_integer(rng, 8, 40)
    factors = draw_factors(rng, k, n_features)
    centers = place_centers(rng, factors, draw_log_uniform(rng, 2.7, 9), rng.uniform(0.2, 1.1))
    return assemble_clusters(rng, centers, factors, draw_sizes(rng, k)), k


def generate_regular_layout(rng):
    """Clusters on a grid, a ring, a ring with a centre, a line or a simplex."""
    layout = rng.choice(
        ["grid", "ring", "star", "line", "simplex"], p=[0.4, 0.15, 0.15, 0.15, 0.15]
    )
    k = draw_integer(rng, 3, 9)
    if layout == "grid":
        height = draw_integer(rng, 2, 5)
        width = height + rng.integers(2)
        centers = np.indices((height, width)).reshape(2, -1).T.astype(float)
    elif layout == "line":
        centers = np.arange(k - 1)[:, None] * draw_rotation(rng, 2)[0]
    elif layout == "simplex":
        centers = np.eye(k) / np.sqrt(2)
    else:
        angles = 2 * np.pi * np.arange(k) / k
        centers = np.column_stack([np.cos(angles), np.sin(angles)]) / (2 * np.sin(np.pi / k))
        if layout == "star":
            centers = np.vstack([[0, 0], centers / min(np.linalg.norm(centers[0]), 1)])
    k, n_features = centers.shape
    centers = centers + rng.normal(size=centers.shape) * rng.choice([0, 0.08])
    scales = draw_log_uniform(rng, 1 / rng.choice([1.001, 2], p=[0.7, 0.3]), 1, k)
    factors = scales[:, None, None] * np.eye(n_features)
    centers *= draw_log_uniform(rng, 2.7, 9)
    return assemble_clusters(rng, centers, factors, draw_sizes(rng, k)), k


def generate_hierarchy(rng):
    """Groups of clusters. The expected k counts the clusters."""
    n_features = 2 if rng.random() < 0.7 else draw_integer(rng, 3, 16)
    counts = rng.integers(1, rng.integers(3, 6), draw_integer(rng, 2, 5))
    counts[0] = max(counts[0], 2)
    separation = draw_log_uniform(rng, 2.8, 8)
    factors = [draw_factors(rng, count, n_features) for count in counts]
    factors = [group / np.linalg.norm(group, 2, axis=(1, 2)).mean() for group in factors]
    groups = [place_centers(rng, group, separation, 0.3) for group in factors]
    radius = max(np.linalg.norm(group - group.mean(axis=0), axis=1).max() for group in groups) + 2
    identities = np.tile(np.eye(n_features), (len(counts), 1, 1))
    origins = place_centers(rng, identities, radius * rng.uniform(2, 4), 0.5)
    centers = np.vstack(
        [origin + group - group.mean(axis=0) for origin, group in zip(origins, groups, strict=True)]
    )
    k = len(centers)
    return assemble_clusters(rng, centers, np.concatenate(factors), draw_sizes(rng, k)), k


def generate_parallel_clusters(rng):
    k, n_features = draw_integer(rng, 2, 5), rng.choice([2, 2, 2, 3, 5])
    factor = np.eye(n_features)
    factor[0, 0] = draw_log_uniform(rng, 3, 15)
    centers = np.zeros((k, n_features))
    centers[:, 1] = np.arange(k) * rng.uniform(4.5, 11)
    centers[:, 0] = rng.normal(size=k) * factor[0, 0] * rng.choice([0, 0.7])
    X = assemble_clusters(rng, centers, [factor] * k, draw_sizes(rng, k))
    return X @ draw_rotation(rng, n_features) if rng.random() < 0.5 else X, k


def generate_adjacent_regions(rng):
    """Uniformly filled discs, boxes or diamonds with narrow gaps between them."""
    k, norm = draw_integer(rng, 2, 9), rng.choice([1, 2, np.inf])
    radii = draw_log_uniform(rng, 1, rng.choice([1.001, 3]), k)
    gap = rng.uniform(0.15, 0.7) if norm == np.inf else rng.uniform(0, 0.5)
    centers = np.zeros((1, 2))
    while (index := len(centers)) < k:
        parent = rng.integers(index)
        direction = np.eye(2)[rng.integers(2)] * rng.choice([-1, 1])
        if norm == 2:
            direction = draw_rotation(rng, 2)[0] * rng.choice([-1, 1])
        center = centers[parent] + direction * (radii[parent] + radii[index] + gap + 1e-6)
        if (
            np.linalg.norm(centers - center, norm, axis=1) > radii[:index] + radii[index] + gap
        ).all():
            centers = np.vstack([centers, center])
        else:
            radii[index] *= 0.99
    sizes = (min(draw_log_uniform(rng, 80, 400), 2000 / k) * radii**2 / np.mean(radii**2)).astype(
        int
    )
    regions = []
    for center, radius, size in zip(centers, radii, sizes, strict=True):
        points = rng.uniform(-1, 1, (4 * size + 40, 2))
        regions.append(
            center + radius * points[np.linalg.norm(points, norm, axis=1) < 1][: size + 10]
        )
    return np.vstack(regions), k


def generate_table(rng):
    """Classes in a few latent factors, observed through correlated, skewed and noisy columns."""
    k, factor_count = draw_integer(rng, 2, 8), draw_integer(rng, 2, 6)
    n_features = factor_count + draw_integer(rng, 1, 25)
    factors = draw_factors(rng, k, factor_count)
    centers = place_centers(rng, factors, draw_log_uniform(rng, 3, 6.5), rng.uniform(0.2, 0.8))
    sizes = draw_sizes(rng, k, draw_integer(rng, 60, 1200))
    latent = assemble_clusters(rng, centers, factors, sizes)
    X = standardize_columns(latent @ rng.normal(size=(factor_count, n_features)))
    X += (
        rng.normal(size=X.shape) * draw_log_uniform(rng, 0.3, 2, n_features) * rng.uniform(0.1, 0.5)
    )
    skews = rng.uniform(0.01, rng.choice([0.02, 0.4, 0.7]), n_features)
    return standardize_columns(np.exp(skews * X)), k


def generate_curved_classes(rng):
    """Classes on a curved surface: latent clusters, mapped by a random two-layer network."""
    k, factor_count = draw_integer(rng, 2, 12), draw_integer(rng, 2, 6)
    factors = draw_factors(rng, k, factor_count)
    centers = place_centers(rng, factors, draw_log_uniform(rng, 3.5, 7), rng.uniform(0.2, 0.8))
    latent = assemble_clusters(rng, centers, factors, draw_sizes(rng, k))
    hidden = standardize_columns(latent @ rng.normal(size=(factor_count, 30)))
    hidden = np.tanh(hidden * rng.uniform(0.5, 1.5) + rng.normal(size=30))
    X = standardize_columns(hidden @ rng.normal(size=(30, draw_integer(rng, factor_count + 1, 40))))
    return X + rng.normal(size=X.shape) * rng.uniform(0.03, 0.4), k


def generate_irregular_clusters(rng):
    """Distinct clusters, each a chain or a clump of parts with shallow dips between them."""
    k = draw_integer(rng, 2, 14)
    n_features = 2 if rng.random() < 0.6 else draw_integer(rng, 3, 16)
    max_part_count, part_separation = rng.integers(3, 9), rng.uniform(1.8, 3.2)
    clusters = []
    for size in draw_sizes(rng, k, 6000) * 2:
        factors = draw_factors(rng, rng.integers(1, max_part_count + 1), n_features)
        factors /= np.linalg.norm(factors, axis=(1, 2), keepdims=True)
        centers = place_centers(rng, factors, part_separation, 0.1)
        part_sizes = 1 + rng.multinomial(size, rng.dirichlet(np.full(len(factors), 4.0)))
        cluster = assemble_clusters(rng, centers, factors, part_sizes)
        clusters.append((cluster - cluster.mean(axis=0)) / np.sqrt(cluster.var(axis=0).sum()))
    covariances = [np.cov(cluster.T) + 0.02 * np.eye(n_features) for cluster in clusters]
    factors = np.linalg.cholesky(covariances).mT
    centers = place_centers(rng, factors, rng.uniform(4, 8), rng.uniform(0.3, 1.5))
    return np.vstack([c + cluster for c, cluster in zip(centers, clusters, strict=True)]), k


def generate_few_rows(rng):
    k, n_features = draw_integer(rng, 2, 6), draw_integer(rng, 1, rng.choice([4, 100]))
    separation = draw_log_uniform(rng, 10, 40) * max(1, n_features / 4) ** 0.35
    centers = place_centers(rng, np.tile(np.eye(n_features), (k, 1, 1)), separation, 0.5)
    X = np.repeat(centers, rng.integers(3, rng.choice([6, 6, 12]), k), axis=0)
    return X + rng.normal(size=X.shape), k


def generate_survey(rng):
    """Latent classes that answer binary or Likert questions."""
    k, level_count = draw_integer(rng, 2, 6), rng.choice([2, 5, 7])
    n_features = draw_integer(rng, 12 if level_count == 2 else 4, 30)
    centers = place_centers(rng, np.tile(np.eye(n_features), (k, 1, 1)), rng.uniform(5, 9), 0.3)
    X = np.repeat(centers - centers.mean(axis=0), draw_sizes(rng, k, 1200), axis=0)
    X += rng.normal(size=X.shape)
    return np.clip(np.floor(X / X.std() * level_count / 4 + level_count / 2), 0, level_count - 1), k


def generate_embeddings(rng):
    """Topics on a sphere, each with a low-rank internal variation, around a common direction."""
    k, n_features = draw_integer(rng, 2, 20), draw_integer(rng, 32, 160)
    spread, rank = rng.uniform(0.5, 1.8), draw_integer(rng, 2, 16)
    internal_scale = rng.uniform(0, 0.3)
    topics = []
    for size in draw_sizes(rng, k, 1200):
        axes = normalize_rows(rng.normal(size=(rank + 1, n_features)))
        internal = rng.normal(size=(size, rank)) * internal_scale / np.sqrt(np.arange(1, rank + 1))
        noise = rng.normal(size=(size, n_features)) * spread / np.sqrt(n_features)
        topics.append(axes[0] + internal @ axes[1:] + noise)
    return np.vstack(topics) + rng.normal(size=n_features) * rng.uniform(0, 0.1), k


def draw_documents(rng, sizes, topic_share):
    """Draw word counts or TF-IDF rows, with `topic_share` of the words from the row's topic."""
    word_count, mean_length = draw_integer(rng, 200, 2000), draw_log_uniform(rng, 8, 60)
    zipf = 1 / (np.arange(word_count) + rng.choice([3, 20, 1000]))
    blocks = []
    for size in sizes:
        frequencies = (1 - topic_share) * zipf / zipf.sum()
        words = rng.choice(word_count, draw_integer(rng, 15, 50), replace=False)
        frequencies[words] += topic_share * rng.dirichlet(np.full(len(words), 2.0))
        lengths = mean_length * rng.lognormal(0, 0.3, (size, 1))
        blocks.append(rng.poisson(lengths * frequencies))
    counts = np.vstack(blocks).astype(float)
    counts = counts[counts.any(axis=1)]
    if rng.random() < 0.7:
        counts *= 1 + np.log((1 + len(counts)) / (1 + (counts > 0).sum(axis=0)))
    return sparse.csr_array(counts)


def generate_documents(rng):
    k = draw_integer(rng, 2, 12)
    return draw_documents(rng, draw_sizes(rng, k, 800), rng.uniform(0.35, 0.9)), k


def add_outliers(rng, X):
    count = max(1, int(len(X) * rng.uniform(0.002, 0.025)))
    extent = np.ptp(X, axis=0) * draw_log_uniform(rng, 1, 20)
    return np.vstack([X, X.mean(axis=0) + extent * rng.uniform(-1, 1, (count, X.shape[1]))])


def add_background(rng, X):
    count = int(len(X) * draw_log_uniform(rng, 0.03, 0.35))
    margin = np.ptp(X, axis=0) * rng.uniform(0, 0.2)
    low, high = X.min(axis=0) - margin, X.max(axis=0) + margin
    return np.vstack([X, rng.uniform(low, high, (count, X.shape[1]))])


# Each family's probability, and whether its rows may be contaminated, rounded and standardized.
CLUSTERED_FAMILIES = {
    generate_mixture: (0.31, True),
    generate_regular_layout: (0.13, True),
    generate_hierarchy: (0.11, True),
    generate_parallel_clusters: (0.06, True),
    generate_adjacent_regions: (0.06, True),
    generate_irregular_clusters: (0.05, True),
    generate_table: (0.09, False),
    generate_curved_classes: (0.05, False),
    generate_few_rows: (0.04, False),
    generate_survey: (0.03, False),
    generate_embeddings: (0.045, False),
    generate_documents: (0.025, False),
}


def generate_clustered(seed):
    rng = np.random.default_rng([0, seed])
    probabilities = [probability for probability, _ in CLUSTERED_FAMILIES.values()]
    generate = rng.choice(list(CLUSTERED_FAMILIES), p=probabilities)
    X, k = generate(rng)
    family = generate.__name__.removeprefix("generate_")
    if generate in (generate_embeddings, generate_documents):
        return Problem(family, X, k, "cosine")
    if CLUSTERED_FAMILIES[generate][1]:
        if rng.random() < 0.1:
            family, X = "background", add_background(rng, X)
        if rng.random() < 0.1:
            step = X.std(axis=0) * rng.uniform(0.05, 0.4) / np.sqrt(k)
            X = np.round(X / step) * step
        if rng.random() < 0.6:
            X = standardize_columns(X)
        if rng.random() < 0.07:
            family, X = "outliers", add_outliers(rng, X)
    return Problem(family, X, k)


def draw_correlated(rng, n_samples, n_features):
    """Draw standard normal columns that share a few latent factors."""
    loadings = rng.normal(size=(draw_integer(rng, 1, n_features), n_features))
    X = rng.normal(size=(n_samples, len(loadings))) @ loadings / np.linalg.norm(loadings, axis=0)
    share = rng.uniform(0.2, 0.95)
    return np.sqrt(share) * X + np.sqrt(1 - share) * rng.normal(size=X.shape)


def draw_likert(rng, latent):
    level_count = rng.choice([3, 4, 5, 5, 7, 10])
    if rng.random() < 0.5:
        return np.floor(stats.norm.cdf(latent) * level_count)
    shifted = latent + rng.uniform(-0.7, 0.7, latent.shape[1])
    return np.clip(np.floor((shifted / 4.5 + 0.5) * level_count), 0, level_count - 1)


def draw_mixed_columns(rng, latent):
    marginals = [
        stats.norm(),
        stats.uniform(),
        stats.expon(),
        stats.poisson(3),
        stats.bernoulli(0.4),
    ]
    columns = [rng.choice(marginals).ppf(stats.norm.cdf(column)) for column in latent.T]
    return standardize_columns(np.column_stack(columns))


def draw_repeated_rows(rng, X):
    X = X[: draw_integer(rng, 30, 300)]
    return np.repeat(X, rng.integers(2, 12, len(X) if rng.random() < 0.5 else None), axis=0)


# Each takes a generator, independent standard normal columns and correlated ones.
NOISE_FAMILIES = {
    "uniform": lambda rng, Z, C: stats.norm.cdf(Z) * rng.uniform(1, rng.choice([1, 4]), Z.shape[1]),
    "ball": lambda rng, Z, C: draw_cluster(rng, "ball", *Z.shape),
    "rotated box": lambda rng, Z, C: stats.norm.cdf(Z) @ draw_rotation(rng, Z.shape[1]),
    "gaussian": lambda rng, Z, C: Z,
    "correlated": lambda rng, Z, C: C * draw_log_uniform(rng, 1, 4, C.shape[1]),
    "lognormal": lambda rng, Z, C: np.exp(rng.uniform(0.3, 1.2) * (Z if rng.random() < 0.6 else C)),
    "exponential": lambda rng, Z, C: rng.gamma(rng.choice([1, 1, 2]), size=Z.shape),
    "heavy tails": lambda rng, Z, C: rng.standard_t(rng.choice([1, 2, 3, 3, 5]), Z.shape),
    "multivariate t": lambda rng, Z, C: C / np.sqrt(rng.chisquare(rng.uniform(2, 6), (len(C), 1))),
    "binary": lambda rng, Z, C: rng.uniform(0, rng.choice([0, 1.3]), Z.shape[1]) < Z,
    "likert": lambda rng, Z, C: draw_likert(rng, Z if rng.random() < 0.6 else C),
    "counts": lambda rng, Z, C: rng.poisson(draw_log_uniform(rng, 0.5, 15), Z.shape),
    "ages": lambda rng, Z, C: np.round(40 + rng.uniform(2, 14) * Z[:, : rng.integers(1, 3)]),
    "mixed columns": lambda rng, Z, C: draw_mixed_columns(rng, Z if rng.random() < 0.5 else C),
    "simplex": lambda rng, Z, C: rng.dirichlet(
        np.full(Z.shape[1] + 1, rng.choice([1, 1, 2, 5])), len(Z)
    ),
    "sphere": lambda rng, Z, C: normalize_rows(rng.normal(size=(len(Z), Z.shape[1] + 1))),
    "directions": lambda rng, Z, C: rng.normal(
        rng.choice([0, 0, 1]), size=(len(Z), draw_integer(rng, 2, 150))
    ),
    "repeated rows": lambda rng, Z, C: draw_repeated_rows(
        rng, [Z, C, stats.norm.cdf(Z)][rng.integers(3)]
    ),
    "tiny": lambda rng, Z, C: [Z, C, stats.norm.cdf(Z)][rng.integers(3)][
        : draw_integer(rng, 6, 30)
    ],
    "wide": lambda rng, Z, C: rng.choice([rng.normal, rng.uniform, rng.exponential])(
        size=(min(len(Z), 500), draw_integer(rng, 30, 300))
    ),
    "outliers": lambda rng, Z, C: add_outliers(rng, C),
    "documents": lambda rng, Z, C: draw_documents(rng, [np.clip(len(Z), 100, 800)], 0),
}


def generate_noise(seed):
    rng = np.random.default_rng([1, seed])
    family = list(NOISE_FAMILIES)[seed % len(NOISE_FAMILIES)]
    shape = draw_integer(rng, 50, 2500), draw_integer(rng, 2, 20)
    X = NOISE_FAMILIES[family](rng, rng.normal(size=shape), draw_correlated(rng, *shape))
    if family in ("directions", "documents"):
        return Problem(family, X, 1, "cosine")
    X = X.astype(float)
    return Problem(family, standardize_columns(X) if rng.random() < 0.4 else X, 1)
