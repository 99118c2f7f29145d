"""The interface that in-memory and chunked datasets share."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._data.numeric import FeatureNames


class Dataset(Protocol):
    """A matrix X and its sample weights, with validated shapes and dtypes.

    `LocalDataset` and `ChunkedDataset` implement it. A dataset is not modified after construction.
    Its values are validated lazily, by `check_values`.
    """

    name: str  # the argument's name in error messages
    weights: Any  # float64 (n_samples,), or the blocks of a `DaskDataset`; None means all 1
    feature_names: FeatureNames | None
    n_samples: int
    n_features: int
    dtype: np.dtype[Any]  # of results: float32 if the values are float32, else float64
    is_sparse: bool
    is_normalized: bool  # rows are read as unit vectors, for metric="cosine"

    @property
    def values(self) -> Any:
        """An ndarray, a CSR matrix, a Dask array or an on-disk array."""

    @property
    def is_distributed(self) -> bool:
        """True for a `ChunkedDataset`. Each feature reads this once, to select its backend."""

    @property
    def is_mapped(self) -> bool:
        """Whether `values` is in a file, which may be larger than memory."""

    @property
    def n_nonzero_weights(self) -> int:
        """The number of rows with weight > 0."""

    def fetch_weights(self) -> NDArray[np.float64] | None:
        """Return the weights of all rows in memory, or None if all are 1."""

    def get_weighted_indices(self, ranks: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map ascending `ranks` among the rows with weight > 0 to row indices."""

    def check_values(self) -> None:
        """Raise a ValueError for NaN, infinity, or values whose squares overflow or underflow."""

    def take(self, indices: NDArray[np.integer[Any]]) -> LocalDataset:
        """Return an in-memory copy of the rows at `indices`, with their weights."""

    def map_rows(
        self, function: Callable[..., NDArray[Any]], *args: Any, n_threads: int | None
    ) -> NDArray[Any]:
        """Concatenate `function(chunk, *args, n_threads)`, one entry per row, over all chunks.

        Each chunk is a `LocalDataset`. The result is a lazy Dask array for Dask data.
        """

    def reduce[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *args: Any,
        n_threads: int | None,
    ) -> Result:
        """Combine `function(chunk, *args, n_threads)` of all chunks with `merge`, in row order."""
