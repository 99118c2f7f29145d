"""The dataset of an on-disk array, such as Zarr's or h5py's. It needs no Dask."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.chunked import Chunk, ChunkedDataset, check_shape
from fastk._data.numeric import get_result_dtype
from fastk._data.storage import is_xarray
from fastk._data.weights import check_weights
from fastk._runtime.validation import as_labels

_CHUNK_BYTES = 2**24  # bytes that one read returns; sets the summation order. Affects results.
_MAX_CHUNK_BYTES = 2**28  # bytes; the same, to fit a storage chunk's rows. Affects results.


class DiskDataset(ChunkedDataset):
    """Reads one chunk at a time on the calling thread, and runs all `n_threads` threads on it.

    Weights, labels and the results of `map_rows` are in memory.
    """

    is_mapped = True

    def __init__(self, X: Any, sample_weight: Any = None, *, is_normalized: bool = False) -> None:
        check_shape(tuple(X.shape))
        n_samples, self.n_features = map(int, X.shape)
        size = _choose_chunk_size(X)
        sizes = [min(size, n_samples - start) for start in range(0, n_samples, size)]
        super().__init__(sizes, is_normalized)
        self.values, self.dtype = X, get_result_dtype(X.dtype)
        self.weights = check_weights(sample_weight, n_samples)

    def map_rows(self, function: Callable[..., Any], *args: Any, n_threads: int | None) -> Any:
        outputs: list[NDArray[Any]] = []
        for index in self.nonempty_chunks:
            result = function(self._read_chunk(index, n_threads), *args, n_threads)
            parts = result if isinstance(result, tuple) else (result,)
            outputs = outputs or [
                np.empty((self.n_samples, *part.shape[1:]), part.dtype) for part in parts
            ]
            for output, part in zip(outputs, parts, strict=True):
                output[self.first_rows[index] : self.first_rows[index + 1]] = part
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]

    def _reduce_chunks[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        chunk_args: dict[int, tuple[Any, ...]],
        args: tuple[Any, ...],
        n_threads: int | None,
    ) -> Result:
        results = (
            function(self._read_chunk(index, n_threads), *own_args, *args, n_threads)
            for index, own_args in chunk_args.items()
        )
        return functools.reduce(merge, results)

    def _read_labels(self, labels: Any) -> NDArray[Any]:
        return as_labels(labels, self.n_samples)

    def _read_chunk(self, index: int, n_threads: int | None) -> Chunk:
        rows = slice(self.first_rows[index], self.first_rows[index + 1])
        values, weights, labels = (
            None if array is None else np.asanyarray(array[rows])
            for array in (self.values, self.weights, self._labels)
        )
        return Chunk(self._get_layout(index), values, weights, labels, n_threads)


def _choose_chunk_size(X: Any) -> int:
    """Return the rows per read: whole storage chunks if possible, so that each is decoded once."""
    row_bytes = int(X.shape[1]) * max(X.dtype.itemsize, 1)
    if is_xarray(X):
        stored_size = X.encoding.get("preferred_chunks", {}).get(X.dims[0])
    else:
        stored_size = (getattr(X, "chunks", None) or (1,))[0]
    step = stored_size if isinstance(stored_size, int) else 1
    size = max(1, _CHUNK_BYTES // (row_bytes * step)) * step
    return max(1, min(size, _MAX_CHUNK_BYTES // row_bytes))
