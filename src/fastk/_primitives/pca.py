"""The mean and the scatter matrix of a dataset, for principal component analysis.

Rows are weighted, and densified `block_rows` at a time. The block size sets the summation order,
so it affects the last bits of the result.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._primitives.statistics import compute_statistics


def compute_mean(data: LocalDataset, n_threads: int | None) -> NDArray[np.float64]:
    """Return the weighted mean of the rows, of shape (n_features,)."""
    labels = np.zeros(data.n_samples, np.int32)
    mean: NDArray[np.float64] = compute_statistics(data, labels, 1, n_threads).means[0]
    return mean


def iterate_centered_blocks(
    data: LocalDataset, mean: NDArray[np.float64], block_rows: int
) -> Iterator[NDArray[np.float64]]:
    """Yield `X - mean` as dense blocks of at most `block_rows` rows."""
    for start in range(0, data.n_samples, block_rows):
        yield data.gather_dense(slice(start, start + block_rows)) - mean


def compute_scatter_matrix(
    data: LocalDataset, mean: NDArray[np.float64], block_rows: int
) -> NDArray[np.float64]:
    """Return `(X - mean).T @ (X - mean)`: the covariance matrix times `n_samples - 1`."""
    scatter = np.zeros((data.n_features, data.n_features))
    for index, block in enumerate(iterate_centered_blocks(data, mean, block_rows)):
        if data.weights is not None:
            block *= np.sqrt(data.weights[index * block_rows :][:block_rows, None])
        scatter += block.T @ block
    return scatter
