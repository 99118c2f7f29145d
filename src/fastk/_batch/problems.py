"""Reads the arguments of a batch as one entry for each problem, without a copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.storage import reject_chunked
from fastk._runtime.validation import reject_masked

type Entries = Sequence[Any] | NDArray[Any]  # one for each problem


@dataclass(frozen=True)
class Problems:
    """The arguments of `fit_kmeans_batch`. Those that are the same for all problems are valid."""

    matrices: Entries
    weights: Entries | None
    inits: Entries
    seeds: NDArray[np.uint32]
    n_clusters: int
    n_init: int
    max_iter: int
    tol: float
    metric: str


def read_matrices(X: Any) -> Entries:
    """Return a list or tuple as it is, a 3-D sparse array as a list, and others as a 3-D array."""
    if not isinstance(X, list | tuple):
        reject_chunked("X", X)
        reject_masked("X", X)
        is_sparse = hasattr(X, "nnz")
        X = X if is_sparse else np.asarray(X)
        if X.ndim != 3:
            raise ValueError(
                "X must have shape (n_batches, n_samples, n_features), or be a list of matrices; "
                f"got shape {X.shape}."
            )
        X = [X[index] for index in range(X.shape[0])] if is_sparse else X
    if not len(X):
        raise ValueError("X holds no problem: n_batches is 0.")
    matrices: Entries = X
    return matrices


def broadcast_argument(name: str, value: Any, ndim: int, n_batches: int) -> Entries:
    """Return `value` for each problem. It is shared unless it has more than `ndim` dimensions."""
    if isinstance(value, list | tuple):
        is_shared = not value or np.ndim(value[0]) < ndim
    else:
        is_shared = isinstance(value, str) or callable(value) or np.ndim(value) <= ndim
        if not is_shared:
            reject_masked(name, value)
            value = np.asarray(value)
    if is_shared:
        return [value] * n_batches
    if len(value) != n_batches:
        raise ValueError(f"{name} has entries for {len(value)} problems, but X has {n_batches}.")
    entries: Entries = value
    return entries


def take_entries(entries: Entries, indices: NDArray[np.intp]) -> Entries:
    """Return the entries at `indices`: a copy of an array's, or a list."""
    if isinstance(entries, np.ndarray):
        return entries[indices]
    return [entries[index] for index in indices.tolist()]
