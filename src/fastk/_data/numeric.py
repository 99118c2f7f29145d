"""Converts arrays of any dtype to real numbers, and rejects non-numeric or imprecise values."""

import datetime
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FeatureNames = tuple[Hashable, ...]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# Fraction of an integer column's range; the largest accepted error that rounding to float64 causes
# in a difference of two of its values. Affects results.
ROUNDING_TOLERANCE = 1e-6

# Magnitude; half of 2**53, up to which float64 holds every integer. Correctness: see
# `find_large_columns`.
_LARGE_INTEGER = 2.0**52

_TEMPORAL_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_NON_NUMERIC_DESCRIPTIONS = {
    (str, bytes, bytearray): "text. Encode the strings as numbers, or drop them.",
    _TEMPORAL_TYPES: "dates or durations. Convert them to numbers.",
    (complex, np.complexfloating): "complex values. Complex data not supported.",
}


def is_supported_dtype(dtype: np.dtype[Any]) -> bool:
    """Whether the kernels support `dtype`. User-defined dtypes, such as float8, are excluded."""
    return dtype.kind in "fiub" and dtype.itemsize <= 8 and dtype.isbuiltin != 2


def get_result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return float32 for float32 input of either byte order, else float64."""
    return FLOAT32 if dtype.char == "f" else FLOAT64


def reject_non_numeric(name: str, array: NDArray[Any]) -> None:
    """Raise a ValueError for values that NumPy would parse or truncate in a cast to float."""
    if is_supported_dtype(array.dtype):
        return
    types = set(map(type, array.flat)) if array.dtype.kind == "O" else {array.dtype.type}
    for rejected_types, description in _NON_NUMERIC_DESCRIPTIONS.items():
        if any(issubclass(value_type, rejected_types) for value_type in types):
            raise ValueError(f"Input {name} must hold real numbers, but holds {description}")
    if array.dtype.kind != "O" and not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ValueError(f"Input {name} must hold real numbers, but has dtype {array.dtype}.")


def as_real_array(values: Any, name: str) -> NDArray[Any]:
    """Return `values` as an array of any rank with a supported dtype. Copies only to convert."""
    array = np.asarray(values)
    reject_non_numeric(name, array)
    real = array if is_supported_dtype(array.dtype) else array.astype(np.float64)
    may_be_rounded = array.dtype.kind == "O" or isinstance(values, list | tuple)
    if may_be_rounded and real.dtype.kind == "f" and real.ndim == 2 and real.size:
        large_columns = find_large_columns(real[0])
        if large_columns.size:
            objects = np.asarray(values, dtype=object)
            for column in large_columns:
                finite = objects[np.isfinite(real[:, column]), column]
                _check_integers(np.array([int(value) for value in finite], dtype=object), name)
    return real


def describe_column(index: int, feature_names: Sequence[Hashable] | None) -> str:
    """Format column `index` for an error message, by name if `feature_names` is not None."""
    return f"column {index}" if feature_names is None else f"column {feature_names[index]!r}"


def find_large_columns(first_row: NDArray[Any]) -> NDArray[np.intp]:
    """Return the indices of the only columns in which rounding can exceed `ROUNDING_TOLERANCE`.

    float64 holds every integer up to 2**53. A column with one value below 2**52 is therefore either
    exact, or has a range that is comparable to its largest value.
    """
    magnitudes = np.abs(first_row, dtype=np.float64)
    is_large: NDArray[np.bool_] = (magnitudes >= _LARGE_INTEGER) & (magnitudes < np.inf)
    return is_large.nonzero()[0]


def check_precision(
    matrix: Any, name: str, feature_names: Sequence[Hashable] | None = None
) -> None:
    """Raise a ValueError if float64 rounds a 64-bit integer column beyond the tolerance."""
    if matrix.dtype.kind not in "iu" or matrix.dtype.itemsize < 8:
        return
    is_dense = isinstance(matrix, np.ndarray)
    if is_dense:
        large_columns = find_large_columns(matrix[0])
    else:
        large_columns = matrix.indices[find_large_columns(matrix.data[: matrix.indptr[1]])]
    for index in large_columns:
        column = matrix[:, index] if is_dense else matrix[:, [index]].toarray()[:, 0]
        _check_integers(column, f"{describe_column(index, feature_names)} of {name}")


def _check_integers(column: NDArray[Any], name: str) -> None:
    low, high = int(column.min()), int(column.max())
    tolerance = ROUNDING_TOLERANCE * (high - low)
    if np.spacing(float(max(-low, high))) <= tolerance:
        return
    errors = (column - low).astype(np.float64) - (column.astype(np.float64) - float(low))
    if np.ptp(errors) > tolerance:
        raise ValueError(
            f"The integers from {low} to {high} in {name} would lose precision in float64. "
            "Subtract an offset from the column, or convert it to float yourself."
        )
