"""Samples the rows of a clustering, and projects them on the plane that best separates it.

The plane starts as that of Fisher's linear discriminants, with shrinkage, which is exact for up to
three clusters. With more, Fisher's criterion spends both axes on a few outlying clusters, so the
plane is then rotated to separate all pairs of means. The means come from all rows, and only the
within-cluster covariance from the sample.
"""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import linalg, sparse
lazy from scipy.spatial import distance
lazy from sklearn.utils.extmath import randomized_svd

from fastk._data.local import LocalDataset
from fastk._data.sampling import draw_seed
from fastk._inspection.clustering import Clustering, group_by_cluster
from fastk._inspection.formatting import format_feature
from fastk._runtime.validation import Rng

type _Floats = NDArray[np.float64]

# Each of these constants affects the picture, and nothing else.
_MAX_POINTS = 5000  # rows in a scatter plot, before small clusters are topped up
_MIN_POINTS = 200  # rows, however wide they are
_MAX_VALUES = 2**21  # matrix elements in the sample, which bounds its memory
_MIN_CLUSTER_POINTS = 30  # rows of each cluster, if it has them and `_MAX_POINTS` allows

# Wider data, or a sample with fewer rows per feature, is first reduced to the leading directions
# between and within the clusters. Otherwise, discriminants would separate any labeling.
_MAX_FULL_RANK_FEATURES = 128
_MIN_ROWS_PER_FEATURE = 5
_MAX_BETWEEN_DIRECTIONS = 64
_MAX_PRINCIPAL_DIRECTIONS = 20

_SHRINKAGE = 0.05  # added to each variance, in units of the mean variance
_MIN_SEPARATION = 1e-6  # a discriminant's eigenvalue, relative to the largest or to this
_MAX_ROTATED_CLUSTERS = 128  # the largest clusters, whose pairs the rotation separates
_START_AXIS_COUNT = 4  # leading discriminants, each pair of which starts a rotation
_ROTATION_STEPS = np.geomspace(0.5, 0.005, 60)  # radians

_MAX_AXIS_FEATURES = 3  # names in an axis label
_MIN_AXIS_LOADING = 0.4  # relative to the largest loading, for a name to be listed
_MAX_NAME_LENGTH = 24  # characters


class Projection(NamedTuple):
    """A sample of rows in plot coordinates: one axis for one feature, and otherwise two."""

    points: _Floats  # (n_points, n_axes)
    codes: NDArray[np.int32]  # (n_points,)
    weights: _Floats  # (n_points,); each cluster's weights sum to its size
    centers: _Floats  # (n_clusters, n_axes)
    axis_labels: list[str]


def project_clustering(clustering: Clustering, rng: Rng) -> Projection:
    """Return a stratified sample and the cluster means, on X's own axes if it has at most two."""
    origin, offsets = clustering.compute_means()
    generator = np.random.default_rng(draw_seed(rng))
    rows = _sample_rows_by_cluster(clustering, generator)
    sample, codes, sizes = clustering.data.take(rows), clustering.codes[rows], clustering.sizes
    weights = np.ones(len(rows)) if clustering.weights is None else clustering.weights[rows]
    weights = weights * (sizes / np.bincount(codes, weights))[codes]
    names = clustering.feature_names
    if sample.n_features <= 2:
        labels = [format_feature(name, 3 * _MAX_NAME_LENGTH) for name in names]
        return Projection(
            sample.gather_dense(slice(None)), codes, weights, origin + offsets, labels
        )

    shares, row_shares = sizes / sizes.sum(), weights / weights.sum()
    matrix, means = _scale_features(sample, origin, offsets, row_shares)
    mean = shares @ means
    means -= mean
    basis = _find_subspace(matrix, means * np.sqrt(shares)[:, None], generator)
    points, centers = matrix @ basis - mean @ basis, means @ basis
    residuals = points - centers[codes]
    within = (residuals.T * row_shares) @ residuals
    directions, n_discriminants = _find_discriminants(centers, shares, within)
    points, centers = points @ directions, centers @ directions

    # Each feature's covariance with each axis. The strongest is made positive.
    loadings = matrix.T @ (row_shares[:, None] * (points - row_shares @ points))
    signs = np.where(loadings[np.abs(loadings).argmax(axis=0), [0, 1]] < 0, -1.0, 1.0)
    kinds = ["discriminant 1", "discriminant 2"][:n_discriminants] + ["principal axis"] * 2
    labels = [_describe_axis(kinds[i], signs[i] * loadings[:, i], names) for i in range(2)]
    return Projection(points * signs, codes, weights, centers * signs, labels)


def _sample_rows_by_cluster(
    clustering: Clustering, generator: np.random.Generator
) -> NDArray[np.intp]:
    """Return ascending indices of rows with weight > 0, with some from every cluster."""
    data, sizes = clustering.data, clustering.sizes
    if data.n_features == 1:  # a histogram can show any number of rows
        point_count = _MAX_VALUES
    elif data.is_sparse:
        point_count = _MAX_POINTS
    else:
        point_count = int(np.clip(_MAX_VALUES // data.n_features, _MIN_POINTS, _MAX_POINTS))
    groups = group_by_cluster(clustering.codes, len(sizes))
    if clustering.weights is not None:
        groups = [rows[clustering.weights[rows] > 0] for rows in groups]
    if sum(map(len, groups)) > point_count:
        min_count = np.clip(point_count // len(sizes), 1, _MIN_CLUSTER_POINTS)
        counts = np.maximum(point_count * (sizes / sizes.sum()), min_count).round().astype(int)
        groups = [
            generator.choice(rows, min(count, len(rows)), replace=False)
            for rows, count in zip(groups, counts, strict=True)
        ]
    return np.sort(np.concatenate(groups))


def _scale_features(
    sample: LocalDataset, origin: _Floats, offsets: _Floats, row_shares: _Floats
) -> tuple[Any, _Floats]:
    """Return the sample and the cluster means in common coordinates, with a mean variance near 1.

    Each feature of a table is standardized, since the units may differ. Wide data has one unit, and
    standardizing would inflate its rare features. Wide sparse data stays sparse, and so uncentered.
    """
    is_wide = sample.n_features > _MAX_FULL_RANK_FEATURES
    if sample.is_sparse and is_wide:
        matrix = sparse.csr_array(sample.values, dtype=np.float64)
        if sample.scales is not None:
            matrix = sparse.diags_array(sample.scales) @ matrix
        scale = np.abs(matrix.data).max(initial=0) or 1.0
        return matrix / scale, (origin + offsets) / scale
    matrix = sample.gather_dense(slice(None))
    matrix -= origin
    mean = row_shares @ matrix
    matrix -= mean
    variances = np.einsum("i,ij,ij->j", row_shares, matrix, matrix)
    is_constant = np.ptp(matrix, axis=0) == 0
    matrix[:, is_constant] = 0
    scales = np.where(is_constant, np.inf, np.sqrt(variances.mean() if is_wide else variances))
    matrix /= scales
    return matrix, (offsets - mean) / scales


def _find_subspace(matrix: Any, weighted_means: _Floats, generator: np.random.Generator) -> _Floats:
    """Return an orthonormal basis, of shape (n_features, at least 2), for the discriminants."""
    n_rows, n_features = matrix.shape
    if n_features <= min(_MAX_FULL_RANK_FEATURES, n_rows // _MIN_ROWS_PER_FEATURE):
        return np.eye(n_features)
    n_components = int(np.clip(n_rows // _MIN_ROWS_PER_FEATURE**2, 2, _MAX_PRINCIPAL_DIRECTIONS))
    seed = int(generator.integers(2**32))
    between = randomized_svd(weighted_means, _MAX_BETWEEN_DIRECTIONS, n_iter=2, random_state=seed)
    principal = randomized_svd(matrix, n_components, n_iter=2, random_state=seed)
    directions = [*between[2][: max(1, len(weighted_means) - 1)], *principal[2]]
    return np.linalg.qr(np.transpose(directions)).Q


def _find_discriminants(centers: _Floats, shares: _Floats, within: _Floats) -> tuple[_Floats, int]:
    """Return two directions as columns, and how many of them separate `centers`, whose mean is 0.

    Centers that lie on a line have one discriminant, and a single cluster has none. The remaining
    directions are the principal axes of what the discriminants leave unexplained.
    """
    between = (centers.T * shares) @ centers
    total = between + within
    ridge = _SHRINKAGE * (np.trace(total) / len(total) or 1.0)
    separations, vectors = linalg.eigh(between, within + ridge * np.eye(len(total)))
    is_discriminant = separations > _MIN_SEPARATION * max(separations[-1], _MIN_SEPARATION)
    discriminants = vectors[:, is_discriminant][:, ::-1]
    n_discriminants = discriminants.shape[1]
    if n_discriminants > 2:
        largest = np.argsort(-shares, kind="stable")[:_MAX_ROTATED_CLUSTERS]
        return discriminants @ _rotate_plane(centers[largest] @ discriminants, shares[largest]), 2
    uncorrelated = linalg.null_space((total @ discriminants).T)
    principal = uncorrelated @ np.linalg.eigh(uncorrelated.T @ total @ uncorrelated)[1][:, ::-1]
    return np.hstack([discriminants, principal])[:, :2], n_discriminants


def _rotate_plane(centers: _Floats, shares: _Floats) -> _Floats:
    """Return two orthonormal columns that maximize the sum of w_ij log(1 + d_ij²) over all pairs.

    d_ij is the projected distance between two `centers`, in within-cluster standard deviations, and
    w_ij is the product of their `shares`. Gradient ascent runs from each pair of leading axes.
    """
    axes, pair_weights = np.eye(centers.shape[1])[:_START_AXIS_COUNT], np.outer(shares, shares)
    best_score, best_plane = -np.inf, axes[:2].T
    for start in itertools.combinations(axes, 2):
        plane = np.transpose(start)
        for step in _ROTATION_STEPS:
            points = centers @ plane
            squared_distances = distance.cdist(points, points, "sqeuclidean")
            slopes = pair_weights / (1 + squared_distances)
            gradient = centers.T @ (slopes.sum(axis=1)[:, None] * points - slopes @ points)
            gradient -= plane @ (plane.T @ gradient)
            plane = np.linalg.qr(plane + step * gradient / (np.linalg.norm(gradient) or 1.0)).Q
        if (score := np.vdot(pair_weights, np.log1p(squared_distances))) > best_score:
            best_score, best_plane = score, plane
    points = centers @ best_plane
    principal_axes = np.linalg.eigh((points.T * shares) @ points)[1][:, ::-1]
    rotated: _Floats = best_plane @ principal_axes
    return rotated


def _describe_axis(kind: str, loadings: _Floats, names: Sequence[Hashable]) -> str:
    """Return `kind` with the features that increase (+) or decrease (-) most along the axis."""
    magnitudes = np.abs(loadings)
    terms = [
        f"{'+' if loadings[index] > 0 else '\N{MINUS SIGN}'}"
        + format_feature(names[index], _MAX_NAME_LENGTH)
        for index in np.argsort(-magnitudes, kind="stable")[:_MAX_AXIS_FEATURES].tolist()
        if magnitudes[index] > _MIN_AXIS_LOADING * magnitudes.max()
    ]
    return f"{kind}\n{',  '.join(terms)}"
