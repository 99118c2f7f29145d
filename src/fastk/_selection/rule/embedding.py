"""Observations as continuous values, and in a few principal components."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset

MAX_COLUMNS = 1024  # of a dense table: those with the most variance are kept
_MAX_DIMS = 8  # principal components; at most the kernels' MAX_GAUSSIAN_DIMS
_MIN_DIMS, _ROWS_PER_DIM = 2, 10  # few rows get fewer components
_MIN_RELATIVE_DEVIATION = 1e-7  # a component below this fraction of the first is rounding error

# A table is treated as sparse, in whatever format, if it is this wide and this empty.
_MIN_SPARSE_COLUMNS, _MAX_SPARSE_DENSITY = 25, 0.25
_MIN_LATTICE_TIES = 0.8  # fraction of tied rows from which a column's levels form a lattice

_MAX_EXACT_PCA_COLUMNS = 128  # wider tables use subspace iteration
_PCA_ITERATIONS, _PCA_OVERSAMPLING = 4, 8
_VARIANCE_BLOCK_VALUES = 2**20  # values converted to float64 at a time. Speed only.


class Embedding(NamedTuple):
    """Observations in two forms, both scaled to magnitudes of about 1."""

    table: Any  # the columns that vary: a centered, jittered ndarray, or a CSR array
    points: NDArray[np.float64]  # (n_samples, n_dims) principal components; n_dims may be 0


def embed_observations(observations: LocalDataset, rng: np.random.Generator) -> Embedding:
    """Return the embedding of unweighted rows, in which discrete values leave no density gaps."""
    X = observations.values
    if observations.is_sparse:
        X = X[:, np.unique(X.indices[X.data != 0])]
        nonzero_count, column_count = X.count_nonzero(), X.shape[1]
    else:
        nonzero_count, column_count = np.count_nonzero(X), np.count_nonzero(X.any(axis=0))
    max_nonzero_count = _MAX_SPARSE_DENSITY * observations.n_samples * column_count
    if column_count >= _MIN_SPARSE_COLUMNS and nonzero_count < max_nonzero_count:
        table, points = _embed_sparse(X, observations.scales, rng)
    else:
        X = X.toarray() if observations.is_sparse else X
        table, points = _embed_dense(X, observations.is_normalized, rng)

    points = points[:, : np.clip(len(points) // _ROWS_PER_DIM, _MIN_DIMS, _MAX_DIMS)]
    deviations = points.std(axis=0)
    scale = deviations.max(initial=0)
    points = (points - points.mean(axis=0))[:, deviations > _MIN_RELATIVE_DEVIATION * scale]
    return Embedding(table, np.ascontiguousarray(points / scale))


def find_principal_axes(X: Any, max_count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return up to `max_count` leading principal axes of dense or sparse `X`, as columns."""
    mean = X.mean(axis=0)
    if isinstance(X, np.ndarray) and X.shape[1] <= _MAX_EXACT_PCA_COLUMNS:
        centered = X - mean
        return np.linalg.eigh(centered.T @ centered)[1][:, ::-1][:, :max_count]
    basis = rng.standard_normal((X.shape[0], max_count + _PCA_OVERSAMPLING))
    for _ in range(_PCA_ITERATIONS + 1):
        axes = X.T @ basis - np.outer(mean, basis.sum(axis=0))
        basis = np.linalg.qr(X @ axes - mean @ axes)[0]
    principal_axes: NDArray[np.float64] = np.linalg.svd(axes, full_matrices=False)[0]
    return principal_axes[:, :max_count]


def _embed_dense(X: NDArray[Any], is_normalized: bool, rng: np.random.Generator) -> Embedding:
    table = np.asfortranarray(X[:, _select_columns(X)], np.float64)
    if not is_normalized:
        table -= table[0].copy()  # jitter must not be lost to a large offset
    for column in table.T:
        _jitter_ties(column, rng)
    if is_normalized:
        norms = np.linalg.norm(table, axis=1, keepdims=True)
        table /= np.where(norms > 0, norms, 1)
    table = table[:, np.ptp(table, axis=0) > 0]
    table -= table.mean(axis=0)
    table /= np.abs(table).max(initial=0)
    return Embedding(table, table @ find_principal_axes(table, _MAX_DIMS, rng))


def _select_columns(X: NDArray[Any]) -> NDArray[np.intp]:
    """Return the indices of up to `MAX_COLUMNS` columns, leaving out those of all zeros."""
    indices = np.flatnonzero(X.any(axis=0))
    if len(indices) <= MAX_COLUMNS:
        return indices
    blocks = np.array_split(indices, 1 + X.size // _VARIANCE_BLOCK_VALUES)
    variances = np.concatenate([X[:, block].var(axis=0, dtype=np.float64) for block in blocks])
    kept: NDArray[np.intp] = np.sort(indices[np.argsort(-variances, kind="stable")[:MAX_COLUMNS]])
    return kept


def _jitter_ties(column: NDArray[np.float64], rng: np.random.Generator) -> None:
    """Spread each tied value uniformly over its rounding interval, in place."""
    levels, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    is_tied = counts > 1
    if len(levels) == 1 or not is_tied.any():
        return
    gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
    widths = np.minimum(gaps[:-1], gaps[1:])
    if is_tied.sum() > 1 and counts[is_tied].sum() > _MIN_LATTICE_TIES * len(column):
        # A few values off the lattice, such as imputed ones, must not narrow its intervals.
        widths = np.maximum(widths, np.median(np.diff(levels[is_tied])))
    column += (widths * is_tied)[inverse] * rng.uniform(-0.5, 0.5, len(column))


def _embed_sparse(
    X: Any, scales: NDArray[np.float64] | None, rng: np.random.Generator
) -> Embedding:
    from scipy.sparse import csr_array

    table = csr_array(X if X.dtype != np.float16 else X.astype(np.float32)).astype(np.float64)
    table.eliminate_zeros()
    table = table[:, np.unique(table.indices)]
    if scales is not None:
        table.data *= np.repeat(scales, np.diff(table.indptr))
    table.data /= np.abs(table.data).max()
    axes = find_principal_axes(table, _MAX_DIMS, rng)
    # Jitter would fill the table, so its projection is drawn instead. A standard deviation of half
    # a column's mean entry closes the gap between absence and presence.
    deviations = np.bincount(table.indices, np.abs(table.data)) / np.bincount(table.indices) / 2
    factor = np.linalg.qr(axes * deviations[:, None], mode="r")
    return Embedding(table, table @ axes + rng.normal(size=(table.shape[0], len(factor))) @ factor)
