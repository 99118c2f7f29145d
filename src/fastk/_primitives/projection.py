"""Chooses the axes of a projected screen, or none, from a sample of rows and centers.

Every choice gives the same labels, so all the constants here affect only speed. Costs are cycles
per row and pass, for 64-byte vectors with an int8 dot product.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._primitives.distances import pairwise_distances
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool

if TYPE_CHECKING:
    from fastk._core import Projection, Screen

# Centers; the axes are the principal axes of a quarter of them, within these limits. Speed only.
_MIN_FITTED_CENTERS, _MAX_FITTED_CENTERS = 512, 2048
_SAMPLE_CENTERS = 512  # centers; they estimate the fraction that a projection prunes. Speed only.
_SAMPLE_ROWS = 96  # rows; likewise. Speed only.
_SUBSPACE_ITERATIONS = 2  # more prune hardly any better. Speed only.
_DIMENSIONS = (32, 48, 64, 96, 128, 160, 192, 256)  # the candidates. Speed only.
# Finding one axis from one center costs about as much as this many int8 scores. Speed only.
_AXIS_COST = 100
# A fraction of a row's norm: the typical sum of both screens' quantization errors. Speed only.
_RELATIVE_ERROR = 0.04
# A multiple of the distance to a row's center; bounds rarely prune nearer centers. Speed only.
_UNPRUNED_RADIUS = 1.6


def create_projection(
    data: LocalDataset,
    n_threads: int | None,
    screen: Screen,
    centers: NDArray[np.float64],
    labels: NDArray[np.int32],
    capacity: int,
) -> Projection | None:
    """Return a projection of `screen` if it is estimated to be faster than the bounds."""
    n_clusters, n_features = centers.shape
    n_fitted = min(n_clusters, max(_MIN_FITTED_CENTERS, n_clusters // 4), _MAX_FITTED_CENTERS)
    max_affordable = data.n_samples * n_clusters // (_AXIS_COST * n_fitted)
    limit = min(n_fitted // 2, max_affordable, screen.max_dimensions)
    dimensions = [count for count in _DIMENSIONS if count <= limit]
    if not dimensions:
        return None

    # The sampled centers are other than the fitted ones, as far as there are enough.
    fitted = centers[:: n_clusters // n_fitted][:n_fitted]
    sampled = np.roll(np.arange(n_clusters), -1)[:: max(1, n_clusters // _SAMPLE_CENTERS)]
    row_indices = np.linspace(0, data.n_samples - 1, _SAMPLE_ROWS, dtype=np.intp)
    rows = data.gather_dense(row_indices)
    offsets = np.concatenate([fitted, centers[sampled], rows])
    offsets -= fitted.mean(axis=0)
    scale = 1 / (max(offsets.max(), -offsets.min()) or 1)
    points = _pad_columns(offsets, scale)

    def compute_distances(points: NDArray[np.float32]) -> NDArray[np.floating]:
        """Return the distances from the sampled rows to the sampled centers."""
        sampled_centers, sampled_rows = np.split(points[n_fitted:], [len(sampled)])
        return pairwise_distances(sampled_rows, sampled_centers, n_threads=n_threads)

    def count_centers_within(distances: NDArray[np.floating], radii: NDArray[np.float64]) -> float:
        return float((distances <= radii[:, None]).mean() * n_clusters)

    # The labels are from before the centers moved, so another center is often nearer by now.
    distances = compute_distances(points)
    radii = scale * np.linalg.norm(rows - centers[labels[row_indices]], axis=1)
    radii = np.minimum(radii, distances.min(axis=1))
    n_unpruned = count_centers_within(distances, _UNPRUNED_RADIUS * radii)
    best, min_cost = 0, _estimate_bounded_cost(n_clusters, n_features, n_unpruned)
    dimensions = [
        count
        for count in dimensions
        if _estimate_projected_cost(n_clusters, n_features, count, 0) < min_cost
    ]
    if not dimensions:
        return None

    axes, coordinates = dispatch.core.SubspaceIteration().compute_axes(
        points, n_fitted, dimensions[-1], _SUBSPACE_ITERATIONS, get_thread_pool(n_threads)
    )
    squared_norms = np.einsum("ij,ij->i", points, points)
    radii += _RELATIVE_ERROR * np.sqrt(squared_norms[-len(rows) :])
    for count in dimensions:
        prefix = coordinates[: count - 1]
        tails = np.sqrt((squared_norms - np.einsum("ij,ij->j", prefix, prefix)).clip(0))
        n_pairs = count_centers_within(compute_distances(np.vstack([prefix, tails]).T), radii)
        if (cost := _estimate_projected_cost(n_clusters, n_features, count, n_pairs)) < min_cost:
            best, min_cost = count, cost
    if not best:
        return None
    codes, scales = quantize_axes(axes[: best - 1, :n_features], screen.max_code)
    return dispatch.core.Projection(screen, codes, scales, capacity)


def quantize_axes(
    axes: NDArray[np.float32], max_code: int
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return int8 axes and their scales, as a matrix A with ‖A‖² ≤ 1 - PROJECTION_MARGIN."""
    scales = np.abs(axes).max(axis=1).clip(np.finfo(np.float32).eps) / max_code
    codes = np.rint(axes / scales[:, None]).astype(np.int8)
    # ‖A‖² ≤ 1 + ‖E‖ for E = AAᵀ - I, and ‖E‖⁸ is at most the Frobenius norm of E⁸.
    power = _multiply_by_transpose(codes * scales[:, None].astype(np.float64))
    power[np.diag_indices_from(power)] -= codes.any(axis=1)
    for _ in range(3):
        size = np.abs(power).max() or 1.0
        power = _multiply_by_transpose(power / size) * size**2
    max_eigenvalue = 1 + np.square(power).sum() ** (1 / 16)
    # The second margin covers the rounding of these products, and of the scales.
    factor = np.sqrt((1 - 2 * dispatch.core.PROJECTION_MARGIN) / max_eigenvalue)
    return codes, (scales * factor).astype(np.float32)


def _multiply_by_transpose(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `matrix @ matrix.T` without BLAS, whose threads would keep spinning afterwards."""
    squared_norms = np.square(matrix).sum(axis=1)
    distances = pairwise_distances(matrix, metric="sqeuclidean", n_threads=1)
    product: NDArray[np.float64] = (squared_norms[:, None] + squared_norms - distances) / 2
    return product


def _pad_columns(points: NDArray[np.float64], scale: float) -> NDArray[np.float32]:
    """Return `scale * points` as float32, with the width that `SubspaceIteration` needs."""
    padded = np.zeros((len(points), -(-points.shape[1] // 16) * 16), np.float32)
    np.multiply(points, scale, out=padded[:, : points.shape[1]], casting="same_kind")
    return padded


def _estimate_projected_cost(
    n_clusters: int, n_features: int, n_dimensions: int, n_pairs: float
) -> float:
    """Estimate the cost of narrow tiles, and of full scores for `n_pairs` centers. Speed only."""
    return n_clusters * (n_dimensions + 32) / 128 + (n_pairs + 1) * (25 + n_features / 16)


def _estimate_bounded_cost(n_clusters: int, n_features: int, n_unpruned: float) -> float:
    """Estimate the cost with bounds, which prune whole groups, over a run. Speed only.

    As the centers slow down, bounds save about a third of the work even without clusters.
    """
    return min(0.65 * n_clusters, 8 * n_unpruned + 32) * (n_features + 64) / 128
