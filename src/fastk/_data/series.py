"""Reads one pandas, polars or pyarrow series, or one column of a frame, through narwhals.

Import this module lazily: `import fastk` must not load narwhals.
"""

import sys
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies
from numpy.typing import NDArray

from fastk._data.numeric import as_real_array
from fastk._runtime.validation import reject_masked


def is_arrow(X: Any, class_name: str) -> bool:
    return isinstance(X, getattr(sys.modules.get("pyarrow"), class_name, ()))


def is_series(X: Any) -> bool:
    return dependencies.is_into_series(X) or is_arrow(X, "Array")


def wrap_series(series: Any) -> nw.Series[Any]:
    if is_arrow(series, "Array"):
        series = sys.modules["pyarrow"].chunked_array([series])
    wrapped: nw.Series[Any] = nw.from_native(series, series_only=True)
    return wrapped


def is_scalar_series(X: Any, name: str) -> bool:
    """Whether X is a series whose entries are not vectors."""
    if len(getattr(X, "shape", ())) > 1:  # a frame, without the cost of `is_series`
        return False
    return is_series(X) and not (len(X) and read_column(wrap_series(X)[:1], name)[1])


def read_scalar_series(series: Any, name: str) -> NDArray[Any]:
    """Return a series for which `is_scalar_series` holds as one column, with NaN for null."""
    return read_column(wrap_series(series), name)[0]


def encode_categories(column: nw.Series[Any]) -> tuple[NDArray[np.intp], list[Any]]:
    """Return each row's index into the distinct values, and those values. Null is None."""
    values = column.to_list()
    for row in np.flatnonzero(column.is_null().to_numpy()).tolist():
        values[row] = None
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(indices.__getitem__, values), np.intp, len(values)), list(indices)


def read_series(series: Any, name: str) -> NDArray[Any]:
    column = wrap_series(series)
    if not len(column):
        return np.empty((0, 1))
    block, is_vector = read_column(
        column, f"column {column.name!r} of {name}" if column.name else name
    )
    if not is_vector:
        suggestion = f"{name}.to_frame()"
        if column.implementation.is_pyarrow():
            suggestion = f"pyarrow.table({{'x': {name}}})"
        raise ValueError(
            f"Expected 2D data, but {name} is a 1D {type(series).__name__} of scalars. "
            f"For a single feature, pass {suggestion}."
        )
    return block


def read_column(column: nw.Series[Any], name: str) -> tuple[NDArray[Any], bool]:
    """Return `column` as a 2-D numeric block, and whether its entries are vectors."""
    if isinstance(column.dtype, nw.List | nw.Array):
        _reject_null_vectors(column, name)
        lengths, components = _flatten_vectors(column)
        _check_vector_lengths(lengths, name)
        scalars = _convert_values(_extract_values(components, name), name)
        return scalars.reshape(len(column), -1), True
    values = _extract_values(column, name)
    if values.dtype.kind == "O" and any(map(_is_vector, values)):
        _reject_null_vectors(column, name)
        vectors = values.tolist()
        _check_vector_lengths(np.array([len(v) if _is_vector(v) else 0 for v in vectors]), name)
        reject_masked(name, vectors)
        block = _convert_values(vectors, name)
        if block.ndim != 2:
            raise ValueError(f"Input {name} must hold 1D vectors, not shape {block.shape[1:]}.")
        return block, True
    return _convert_values(values[:, None], name), False


def _extract_values(column: nw.Series[Any], name: str) -> NDArray[Any]:
    """Return `column` as a 1-D array, with NaN for null."""
    if column.dtype.is_nested():
        raise ValueError(f"Input {name} must hold numbers or 1D vectors, not {column.dtype}.")
    if column.dtype == nw.Categorical and column.implementation.is_pyarrow():
        native = column.to_native()  # its to_numpy ignores the nulls of a dictionary
        column = wrap_series(native.cast(native.type.value_type))
    if isinstance(column.dtype, nw.Int128 | nw.UInt128):  # NumPy has no such dtype
        return np.array(column.to_list(), dtype=object)
    values = column.to_numpy()
    return np.where(column.is_null().to_numpy(), np.nan, values) if values.dtype == "O" else values


def _convert_values(values: Any, name: str) -> NDArray[Any]:
    try:
        return as_real_array(values, name)
    except (TypeError, ValueError) as error:
        if name in str(error):
            raise
        raise ValueError(f"Input {name} holds non-numeric values: {error}") from error


def _is_vector(value: Any) -> bool:
    return getattr(value, "ndim", 0) > 0 or isinstance(value, (list, tuple))


def _flatten_vectors(column: nw.Series[Any]) -> tuple[NDArray[Any], nw.Series[Any]]:
    """Return the vector lengths and the components in row order. narwhals has no such call."""
    native = column.to_native()
    if column.implementation.is_polars():
        lengths = (native.list if column.dtype == nw.List else native.arr).len()
        return lengths.to_numpy(), wrap_series(native.explode())
    import pyarrow as pa  # type: ignore[import-untyped]
    from pyarrow import compute

    vectors = native if column.implementation.is_pyarrow() else pa.array(native)
    lengths = compute.list_value_length(vectors)
    return lengths.to_numpy(), wrap_series(compute.list_flatten(vectors))


def _reject_null_vectors(column: nw.Series[Any], name: str) -> None:
    if column.null_count():
        row = column.is_null().to_numpy().argmax()
        raise ValueError(f"Input {name} has a null instead of a vector at row {row}.")


def _check_vector_lengths(lengths: NDArray[Any], name: str) -> None:
    if not lengths.all():
        raise ValueError(f"Input {name} has a scalar or an empty vector at row {lengths.argmin()}.")
    row = (lengths != lengths[0]).argmax()
    if row:
        raise ValueError(
            f"Input {name} has vectors of different lengths: {lengths[row]} at row {row}, "
            f"but {lengths[0]} at row 0."
        )
