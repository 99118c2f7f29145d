"""Converts input to an ndarray or a canonical CSR matrix, and validates its values."""

from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from sklearn.utils import check_array

from fastk._data.numeric import (
    FeatureNames,
    as_real_array,
    check_precision,
    describe_column,
    is_supported_dtype,
)
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool
from fastk._runtime.validation import reject_masked
lazy from fastk._data import dataframe

# Limits on the largest magnitude, and on the largest difference between rows, in the units of X.
# Correctness: squared distances and their weighted sums stay well within float64's range.
MAX_MAGNITUDE = 1e120
MIN_SPREAD = 1e-120

_MAX_SPARSE_FEATURES = 2**31 - 1  # columns. Correctness: the kernels use int32 column indices.


def as_matrix(X: Any, name: str = "X") -> Any:
    """Return a 2-D real ndarray (uncopied if X is one), or CSR with sorted, unique indices."""
    return read_matrix(X, name)[0]


def read_matrix(X: Any, name: str) -> tuple[Any, FeatureNames | None]:
    """Return the result of `as_matrix`, and the feature names of X or None."""
    if type(X) is np.ndarray and X.dtype.char in "fd" and X.ndim == 2 and X.size:
        return X, None  # passes every check below
    reject_masked(name, X)
    feature_names = None
    if isinstance(X, np.ndarray):
        X = np.asarray(X)  # drops subclasses such as np.matrix
    if not _is_kernel_compatible(X):
        if dataframe.is_tabular(X):
            X, feature_names = dataframe.read_tabular(X, name)
        if not _is_kernel_compatible(X):
            X = _convert_matrix(X, name)
    check_precision(X, name, feature_names)
    return X, feature_names


def _is_kernel_compatible(X: Any) -> bool:
    """Whether the kernels accept X unconverted. This fast path skips `check_array`."""
    if isinstance(X, np.ndarray):
        return X.ndim == 2 and X.size > 0 and is_supported_dtype(X.dtype)
    return bool(
        type(X).__name__ in ("csr_array", "csr_matrix")
        and X.ndim == 2
        and is_supported_dtype(X.dtype)
        and X.indptr.shape == (X.shape[0] + 1,)
        and X.data.shape == X.indices.shape == (X.data.size,)
        and X.shape[1] <= _MAX_SPARSE_FEATURES
        and all(array.dtype == np.int32 and array.flags.carray for array in (X.indptr, X.indices))
        and dispatch.core.is_canonical_csr(X.indptr, X.indices, X.shape[1])
    )


def _convert_matrix(X: Any, name: str) -> Any:
    X = _to_canonical_csr(X, name) if sparse.issparse(X) else as_real_array(X, name)
    if _is_kernel_compatible(X):
        return X
    # This raises scikit-learn's errors for a wrong shape, which its tools expect.
    dtype = None if is_supported_dtype(X.dtype) else np.float64
    return check_array(X, "csr", dtype=dtype, ensure_all_finite=False, input_name=name)


def _to_canonical_csr(X: Any, name: str) -> Any:
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D sparse {name}, got one of shape {X.shape}.")
    if X.shape[1] > _MAX_SPARSE_FEATURES:
        raise ValueError(f"{name} has {X.shape[1]} columns; the sparse limit is 2**31 - 1.")
    try:
        if X.format == "lil":  # its row lists are mutable and unvalidated, so validate it as CSR
            X = X.tocsr()
        # Wrap the same arrays in a new object: SciPy's checks mutate it and cache flags.
        if X.format in ("csr", "csc", "bsr"):
            X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
            X.check_format(full_check=True)
            if (np.diff(X.indptr) < 0).any():
                raise ValueError("indptr must not decrease")
        elif X.format == "coo":
            X = type(X)((X.data, (X.row, X.col)), shape=X.shape)
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}") from error
    is_narrow_integer = X.dtype.kind in "iu" and X.dtype.itemsize < 8
    if is_narrow_integer and not getattr(X, "has_canonical_format", True):
        X = X.astype(np.float64)  # summing duplicate entries could overflow
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def find_extremes(matrix: Any, n_threads: int | None) -> tuple[float, slice, float]:
    """Return the largest magnitude (or NaN), a row range that contains it, and the spread.

    The spread is the largest difference from row 0 (from zero, if sparse). It is exact only below
    1e-100, which suffices for a comparison with `MIN_SPREAD`.
    """
    view = dispatch.core.MatrixView(matrix, None, None, None)
    return dispatch.core.RowScanner(view, get_thread_pool(n_threads)).find_extremes()


def has_valid_values(matrix: Any, n_threads: int | None) -> bool:
    """Return whether `check_values` accepts `matrix`."""
    largest, _, spread = find_extremes(matrix, n_threads)
    return largest <= MAX_MAGNITUDE and not 0 < spread < MIN_SPREAD


def _locate_largest(matrix: Any, rows: slice, feature_names: FeatureNames | None) -> str:
    block = matrix[rows]
    if isinstance(block, np.ndarray):
        row, column = np.unravel_index(np.abs(block).argmax(), block.shape)
    else:
        entry = np.abs(block.data).argmax()
        row, column = np.searchsorted(block.indptr, entry, "right") - 1, block.indices[entry]
    return f"row {rows.start + row}, {describe_column(int(column), feature_names)}"


def check_values(
    matrix: Any, name: str, n_threads: int | None, feature_names: FeatureNames | None = None
) -> None:
    """Raise a ValueError for NaN, infinity, or values whose squares overflow or underflow."""
    largest, rows, spread = find_extremes(matrix, n_threads)
    if not largest <= MAX_MAGNITUDE:
        location = _locate_largest(matrix, rows, feature_names)
        if np.isfinite(largest):
            raise ValueError(
                f"{name} is too large to square ({largest:g} at {location}): rescale it."
            )
        invalid_value = "NaN" if np.isnan(largest) else "infinity"
        raise ValueError(f"Input {name} contains {invalid_value}, at {location}.")
    if 0 < spread < MIN_SPREAD:
        raise ValueError(
            f"The rows of {name} differ by {spread:g} at most, too little to square: rescale it."
        )
