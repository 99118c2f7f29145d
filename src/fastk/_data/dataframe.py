"""Reads pandas, polars and pyarrow data as a matrix with feature names, through narwhals.

Import this module lazily: `import fastk` must not load narwhals.
"""

import sys
from collections.abc import Hashable, Iterable
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies
from numpy.typing import NDArray

from fastk._data.numeric import (
    FeatureNames,
    check_precision,
    find_large_columns,
    is_supported_dtype,
)
from fastk._data.series import is_arrow, is_series, read_column, read_series, wrap_series

# Any mix of these has a common type that NumPy supports. In polars, UInt64 and Int8 give Int128.
_PROMOTABLE_DTYPES = {"Float32", "Float64", "Int8", "Int16", "Int32", "Int64"}
_CATEGORICAL_DTYPES = (nw.String, nw.Categorical, nw.Enum)


def is_tabular(X: Any) -> bool:
    """Whether X is a data frame or a series, lazy or not. Dask collections are excluded."""
    return (
        _is_polars_frame(X)
        or dependencies.is_pandas_dataframe(X)
        or dependencies.is_into_dataframe(X)
        or is_arrow(X, "RecordBatch")
        or is_series(X)
        or (dependencies.is_into_lazyframe(X) and not dependencies.is_dask_dataframe(X))
    )


def read_tabular(X: Any, name: str) -> tuple[Any, FeatureNames | None]:
    """Return X as an ndarray or a sparse matrix, and its feature names.

    A column "e" of vectors becomes the features "e[0]", "e[1]" and so on. A series has no feature
    names, nor has a pandas frame with the default labels 0, 1, 2 and so on.
    """
    if isinstance(X, nw.DataFrame):
        X = X.to_native()
    # polars and pandas bypass narwhals: wrapping costs more than reading, and rejects duplicates.
    if _is_polars_frame(X):
        labels, values = X.columns, _read_numeric_frame(X, X.dtypes)
        columns: Iterable[nw.Series[Any]] = (wrap_series(X[label]) for label in labels)
    elif dependencies.is_pandas_dataframe(X):
        labels, values = X.columns.tolist(), _read_uniform_pandas(X)
        columns = _iterate_pandas_columns(X)
    elif is_series(X):
        return read_series(X, name), None
    else:
        labels, frame = _wrap_frame(X, name)
        values, columns = _read_numeric_frame(frame, frame.schema.values()), frame.iter_columns()
    has_names = labels != list(range(len(labels)))
    if values is not None:
        return values, tuple(labels) if has_names else None

    blocks: list[NDArray[Any]] = []
    feature_names: list[Hashable] = []
    for label, column in zip(labels, columns, strict=True):
        block, is_vector = read_column(column, f"column {label!r} of {name}")
        names = _name_components(label, block.shape[1]) if is_vector else [label]
        check_precision(block, name, names)  # before integers are promoted to float
        blocks.append(block)
        feature_names += names
    return _concatenate_blocks(blocks), tuple(feature_names) if has_names else None


def split_frame(X: Any) -> tuple[Any, dict[int, tuple[Hashable, nw.Series[Any]]]]:
    """Return X without its categorical columns, and the name and values of each, by position.

    Input that is not a data frame is returned unchanged.
    """
    if isinstance(X, nw.DataFrame):
        X = X.to_native()
    if not is_tabular(X) or is_series(X):
        return X, {}
    is_pandas = dependencies.is_pandas_dataframe(X)
    if is_pandas:
        labels = X.columns.tolist()
        columns = {
            index: wrap_series(X.iloc[:, index])
            for index, dtype in enumerate(X.dtypes)
            if dtype.kind in "OU"
        }
    else:
        labels, frame = _wrap_frame(X, "X")
        columns = dict(enumerate(frame.iter_columns()))
    categorical = {
        index: (labels[index], column)
        for index, column in columns.items()
        if column.dtype.base_type() in _CATEGORICAL_DTYPES
    }
    if not categorical:
        return X, {}
    numeric = [index for index in range(len(labels)) if index not in categorical]
    if not numeric:
        raise ValueError("X has only text and categorical columns: it needs a numeric one too.")
    if is_pandas:
        return X.iloc[:, numeric], categorical
    return X[:, numeric] if _is_polars_frame(X) else X.select(numeric), categorical


def _is_polars_frame(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("polars"), "DataFrame", ()))


def _wrap_frame(X: Any, name: str) -> tuple[list[Any], nw.DataFrame[Any]]:
    """Return the column labels and the narwhals frame."""
    if is_arrow(X, "RecordBatch"):
        X = sys.modules["pyarrow"].Table.from_batches([X])
    if dependencies.is_pyarrow_table(X):
        labels = X.column_names  # may hold duplicates
        return labels, nw.from_native(X.rename_columns(list(map(str, range(len(labels))))))
    frame = nw.from_native(X)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy {type(X).__name__}. Pass {name}.collect() instead.")
    return frame.columns, frame


def _iterate_pandas_columns(frame: Any) -> Iterable[nw.Series[Any]]:
    for _, column in frame.items():
        yield wrap_series(column)


def _read_uniform_pandas(frame: Any) -> Any:
    """Convert in one call if all dtypes are NumPy numeric, or all sparse; else return None."""
    if 0 in frame.shape:
        return np.empty(frame.shape)
    dtypes = set(frame.dtypes.values)
    if all(isinstance(dtype, np.dtype) and is_supported_dtype(dtype) for dtype in dtypes):
        if len(dtypes) == 1:
            return frame.to_numpy()
        return _discard_if_rounded(frame.to_numpy(np.result_type(*dtypes)))
    sparse_dtype = sys.modules["pandas"].SparseDtype
    if all(
        isinstance(dtype, sparse_dtype)
        and is_supported_dtype(dtype.subtype)
        and dtype.fill_value == 0
        for dtype in dtypes
    ):
        return frame.sparse.to_coo()
    return None


def _read_numeric_frame(frame: Any, dtypes: Iterable[object]) -> NDArray[Any] | None:
    """Convert a polars or narwhals frame in one call if all `dtypes` are promotable, else None."""
    if 0 in frame.shape:
        return np.empty(frame.shape)
    dtype_names = {dtype_class.__name__ for dtype_class in set(map(type, dtypes))}
    if not dtype_names <= _PROMOTABLE_DTYPES:
        return None
    values: NDArray[Any] = frame.to_numpy()
    return values if len(dtype_names) == 1 else _discard_if_rounded(values)


def _discard_if_rounded(values: NDArray[Any]) -> NDArray[Any] | None:
    """Return None if type promotion may have rounded integers, which needs per-column checks."""
    return None if find_large_columns(values[0]).size else values


def _name_components(label: Hashable, length: int) -> list[Hashable]:
    return [f"{label}[{i}]" if isinstance(label, str) else (label, i) for i in range(length)]


def _concatenate_blocks(blocks: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate along axis 1, in Fortran order if every block is one column (faster writes)."""
    if len(blocks) == 1:
        return blocks[0]
    shape = len(blocks[0]), sum(block.shape[1] for block in blocks)
    dtype = np.result_type(*{block.dtype for block in blocks})
    matrix = np.empty(shape, dtype, order="F" if shape[1] == len(blocks) else "C")
    return np.concatenate(blocks, axis=1, out=matrix)
