"""The gap statistic's reference distribution: uniform in a bounding box of the data."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._primitives.pca import compute_mean, compute_scatter_matrix, iterate_centered_blocks
from fastk._runtime.threads import run_interruptibly

_BLOCK_VALUES = 2**20  # values per dense block; sets the summation order. Affects results.

# reference="auto" selects the axis-aligned box if the geometric mean of its extents is below this
# fraction of the principal-axis box's. Affects results.
_MAX_EXTENT_RATIO = 0.9

# Fraction of the largest extent; that comparison clips smaller extents to it. Affects results.
_MIN_RELATIVE_EXTENT = 1e-6


def compute_box_extents(data: LocalDataset, reference: str, n_threads: int) -> NDArray[np.float64]:
    """Return the extents of the data's bounding box, along its features or its principal axes.

    k-means is invariant to rotation and translation, so the extents define the reference.
    """
    mean = compute_mean(data, n_threads)
    block_rows = max(_BLOCK_VALUES // data.n_features, 1)
    feature_extents = _compute_extents(iterate_centered_blocks(data, mean, block_rows))
    if reference == "box" or not feature_extents.any():
        return feature_extents
    principal_extents = _compute_principal_extents(data, mean, block_rows)
    if reference == "auto" and len(principal_extents) == len(feature_extents):
        # Data that fills an axis-aligned box leaves the corners of a rotated box empty, and would
        # appear clustered against it. Clipping makes degenerate directions equal in both boxes.
        min_extent = _MIN_RELATIVE_EXTENT * feature_extents.max()
        ratios = np.maximum(feature_extents, min_extent) / np.maximum(principal_extents, min_extent)
        if np.log(ratios).mean() < np.log(_MAX_EXTENT_RATIO):
            return feature_extents
    return principal_extents


def sample_uniform_box(
    n_samples: int, extents: NDArray[np.float64], rng: np.random.Generator
) -> LocalDataset:
    """Sample rows uniformly from a box. `extents` must be at most 1, so that float32 suffices."""
    rows = rng.random((n_samples, len(extents)), dtype=np.float32)
    rows *= extents.astype(np.float32)
    return LocalDataset(rows, n_threads=1)


def _compute_extents(blocks: Iterable[NDArray[np.float64]]) -> NDArray[np.float64]:
    minima, maxima = zip(*((block.min(axis=0), block.max(axis=0)) for block in blocks), strict=True)
    extents: NDArray[np.float64] = np.max(maxima, axis=0) - np.min(minima, axis=0)
    return extents


def _compute_principal_extents(
    data: LocalDataset, mean: NDArray[np.float64], block_rows: int
) -> NDArray[np.float64]:
    if data.n_samples < data.n_features:
        # The Gram matrix is smaller than the scatter matrix, and gives the coordinates directly.
        scales = 1.0 if data.weights is None else np.sqrt(data.weights)[:, None]
        centered = (data.gather_dense(slice(None)) - mean) * scales
        eigenvalues, eigenvectors = run_interruptibly(
            lambda rows: np.linalg.eigh(rows @ rows.T), centered
        )
        return _compute_extents([eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.0)) / scales])
    axes = run_interruptibly(np.linalg.eigh, compute_scatter_matrix(data, mean, block_rows))[1]
    blocks = iterate_centered_blocks(data, mean, block_rows)
    return _compute_extents(block @ axes for block in blocks)
