"""Drops the unused columns of sparse data, such as hashed text, so that dense centers stay small.

A column that is zero in the rows and in the centers adds nothing to any distance or mean.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fastk._data.base import Dataset
from fastk._data.local import LocalDataset, SourceColumns
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool, parallel_map
from fastk._runtime.validation import check_memory

# Passes over the centers in a short fit, and in `compute_statistics`. Speed only.
FIT_PASSES = 16
STATISTICS_PASSES = 2

# A search for unused columns needs this many reads of center values, plus this many per stored
# entry, to cost under 3% of the work if it finds too few. Speed only.
_MIN_CENTER_VALUES = 2**17
_MIN_CENTER_VALUES_PER_ENTRY = 16
# Of the columns; dropping fewer than the rest does not amortize the copies. Speed only.
_MAX_USED_FRACTION = 2 / 3
_SAMPLED_COLUMNS = 64  # columns of the given centers that estimate that fraction. Speed only.
_BLOCK_VALUES = 2**21  # center values that one task copies, between checks for Ctrl-C. Speed only.


class ColumnSubset(NamedTuple):
    """Converts centers, with features along the last axis, between all columns and the kept ones.

    indices : the kept columns in ascending order, or None for all: then no method copies
    n_features : the number of all columns
    """

    indices: NDArray[np.int64] | None
    n_features: int
    n_threads: int | None

    def covers(self, centers: NDArray[np.floating]) -> bool:
        """Return whether the 2-D `centers` are zero in every dropped column."""
        if self.indices is None:
            return True
        used = dispatch.core.ColumnSet(self.n_features, get_thread_pool(self.n_threads))
        used.add_columns(dispatch.core.MatrixView(centers, None, None, None))
        columns = used.list_columns()
        return bool(
            (self.indices.take(self.indices.searchsorted(columns), mode="clip") == columns).all()
        )

    def restrict[Array: NDArray[Any]](self, centers: Array) -> Array:
        """Return the kept columns of `centers`."""
        return centers if self.indices is None else self._copy_columns(centers, len(self.indices))

    def expand[Array: NDArray[Any]](self, centers: Array) -> Array:
        """Return `centers` with zeros in the dropped columns."""
        return centers if self.indices is None else self._copy_columns(centers, self.n_features)

    def _copy_columns[Array: NDArray[Any]](self, centers: Array, width: int) -> Array:
        source = centers.reshape(-1, centers.shape[-1])
        check_memory(len(source) * width * source.itemsize, "Ask for fewer clusters or features.")
        target = np.zeros((len(source), width), source.dtype)
        block_size = 1 + _BLOCK_VALUES // self.n_features

        def copy_block(start: int) -> None:
            for index in range(start, min(start + block_size, len(source))):
                if width == self.n_features:
                    target[index][self.indices] = source[index]
                else:
                    target[index] = source[index][self.indices]

        if len(source) <= block_size:
            copy_block(0)
        else:
            parallel_map(copy_block, range(0, len(source), block_size), self.n_threads)
        return cast(Array, target.reshape(*centers.shape[:-1], width))


def drop_unused_columns[DatasetType: Dataset](
    data: DatasetType,
    n_centers: int,
    n_threads: int | None,
    *,
    given: NDArray[np.floating] | None = None,
    n_passes: int = 1,
) -> tuple[DatasetType, ColumnSubset]:
    """Return `data` in the columns that it or `given` uses, or unchanged if that is faster.

    n_centers, n_passes : the caller will make about `n_passes` passes over `n_centers` centers
    given : centers of shape (n_given, n_features), whose nonzero columns are kept too
    """
    n_features = data.n_features
    unchanged = data, ColumnSubset(None, n_features, n_threads)
    if not (data.is_sparse and isinstance(data, LocalDataset)):
        return unchanged
    min_values = _MIN_CENTER_VALUES + _MIN_CENTER_VALUES_PER_ENTRY * data.n_stored_values
    if n_passes * n_centers * n_features < min_values:
        return unchanged
    if given is not None:
        sample = given[:, :: 1 + n_features // _SAMPLED_COLUMNS]
        if sample.any(axis=0).mean() > _MAX_USED_FRACTION:
            return unchanged

    used, view = dispatch.core.ColumnSet(n_features, get_thread_pool(n_threads)), data.matrix_view
    max_used = _MAX_USED_FRACTION * n_features
    used.add_columns(view)
    if given is not None and used.count_columns() <= max_used:
        used.add_columns(dispatch.core.MatrixView(given, None, None, None))
    if used.count_columns() > max_used:
        return unchanged

    indices, values = used.list_columns(), data.values
    arrays = values.data, used.renumber_columns(view), values.indptr
    values = type(values)(arrays, shape=(data.n_samples, len(indices)))
    source_columns = SourceColumns(indices, n_features)
    if outer := data.source_columns:
        source_columns = outer._replace(indices=outer.indices[indices])
    compact = LocalDataset(
        values,
        data.weights,
        data.scales,
        data.name,
        n_threads=data.n_threads,
        parent=data,
        source_columns=source_columns,
    )
    return cast(DatasetType, compact), ColumnSubset(indices, n_features, n_threads)


def restrict_to_used_columns(
    data: LocalDataset, centers: NDArray[np.floating], n_threads: int | None
) -> tuple[LocalDataset, NDArray[np.floating]]:
    """Return `data` and `centers` with the same distances, for one pass of assignment."""
    data, columns = drop_unused_columns(data, len(centers), n_threads, given=centers)
    return data, columns.restrict(centers)
