"""The base of the datasets that are read by chunks of rows: Dask collections and on-disk arrays."""

import copy
import functools
import itertools
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from fastk._data.conversion import MAX_MAGNITUDE, as_matrix, check_values, find_extremes
from fastk._data.local import LocalDataset, as_local_dataset
from fastk._data.numeric import FeatureNames


class ChunkLayout(NamedTuple):
    """What a chunk needs to know of its dataset, besides its own arrays."""

    first_row: int  # the index of the chunk's first row in X
    n_features: int | None  # None while the dataset has not determined it
    is_normalized: bool


class Chunk(LocalDataset):
    """Consecutive rows of X in memory, with their weights and labels. Errors index the whole X."""

    def __init__(
        self, layout: ChunkLayout, values: Any, weights: Any, labels: Any, n_threads: int | None
    ) -> None:
        metric = "cosine" if layout.is_normalized else "euclidean"
        with offset_error_rows(layout.first_row):
            data = as_local_dataset(values, metric=metric, n_threads=n_threads)
        if layout.n_features not in (None, data.n_features):
            raise ValueError(
                f"X has {data.n_features} features at row {layout.first_row}, but "
                f"{layout.n_features} at row 0."
            )
        if weights is not None:
            weights = np.require(weights, np.float64, ["C", "A"])
        if data.weights is not None:
            weights = data.weights if weights is None else weights * data.weights
        super().__init__(
            data.values, weights, data.scales, feature_names=data.feature_names, n_threads=n_threads
        )
        self.labels, self.first_row = labels, layout.first_row

    def to_row_major(self, n_threads: int | None) -> LocalDataset:
        rows = super().to_row_major(n_threads)
        if rows is not self:
            rows._parent = self  # so that errors index the whole X
        return rows

    def check_values(self) -> None:
        """Reject NaN and values above `MAX_MAGNITUDE`. `ChunkedDataset` checks the spread."""
        if not self._is_validated:
            if not find_extremes(self.values, self.n_threads)[0] <= MAX_MAGNITUDE:
                with offset_error_rows(self.first_row):
                    super().check_values()
            self._is_validated = True


class ChunkedDataset(ABC):
    """A `Dataset` that is never in memory whole: functions run on each `Chunk`."""

    name = "X"
    is_distributed = True
    is_mapped = False
    values: Any
    weights: Any = None
    feature_names: FeatureNames | None = None
    n_features: int
    dtype: np.dtype[Any]
    is_sparse = False

    def __init__(self, chunk_sizes: Sequence[int], is_normalized: bool) -> None:
        self.chunk_sizes, self.is_normalized = tuple(chunk_sizes), is_normalized
        self.first_rows = [0, *itertools.accumulate(chunk_sizes)]
        self.n_samples = self.first_rows[-1]
        self._labels: Any = None
        self._is_validated = False  # caches the success of `check_values`

    @abstractmethod
    def map_rows(self, function: Callable[..., Any], *args: Any, n_threads: int | None) -> Any:
        """As in `Dataset`. `function` may also return a tuple of arrays, for a tuple of results."""

    @abstractmethod
    def _reduce_chunks[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        chunk_args: dict[int, tuple[Any, ...]],
        args: tuple[Any, ...],
        n_threads: int | None,
    ) -> Result:
        """Merge `function(chunk, *chunk_args[i], *args, n_threads)` for the chunk indices i."""

    @abstractmethod
    def _read_labels(self, labels: Any) -> Any:
        """Validate the shape of `labels`, and return the value for `self._labels`."""

    def with_labels(self, labels: Any) -> Self:
        """Return a shallow copy in which each `Chunk` has its slice of `labels`."""
        labeled = copy.copy(self)
        labeled._labels = self._read_labels(labels)
        return labeled

    def reduce[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *args: Any,
        n_threads: int | None,
    ) -> Result:
        """Combine `function(chunk, *args, n_threads)` of all chunks with `merge`, in row order."""
        chunk_args = dict.fromkeys(self.nonempty_chunks, ())
        return self._reduce_chunks(function, merge, chunk_args, args, n_threads)

    def take(self, indices: NDArray[np.integer[Any]]) -> LocalDataset:
        """Fetch the rows at `indices`. Only the chunks that contain them are read."""
        rows, inverse = np.unique(indices, return_inverse=True)
        parts = self._map_positions(_take_rows, rows, self.chunk_sizes)
        stack: Any = sparse.vstack if self.is_sparse else np.concatenate
        values, weights, scales = zip(*parts, strict=True)
        return LocalDataset(
            as_matrix(stack(values)),
            np.concatenate(weights) if self.weights is not None or self.is_normalized else None,
            np.concatenate(scales) if self.is_normalized else None,
            feature_names=self.feature_names,
            n_threads=1,
        ).take(inverse)

    def take_labels(self, indices: NDArray[np.integer[Any]]) -> NDArray[Any]:
        """Fetch the labels of `with_labels` at `indices`."""
        rows, inverse = np.unique(indices, return_inverse=True)
        return np.concatenate(self._map_positions(_take_labels, rows, self.chunk_sizes))[inverse]

    def fetch_weights(self) -> NDArray[np.float64] | None:
        """Return the weights of all rows in memory, or None if all are 1."""
        if self.weights is None and self.n_nonzero_weights == self.n_samples:
            return None
        return np.concatenate(self.reduce(_list_weights, operator.add, n_threads=None))

    @functools.cached_property
    def nonempty_chunks(self) -> list[int]:
        """The indices of the chunks that have rows."""
        return [index for index, size in enumerate(self.chunk_sizes) if size]

    @property
    def n_nonzero_weights(self) -> int:
        """The number of rows with weight > 0."""
        return sum(self._nonzero_weight_counts)

    def get_weighted_indices(self, ranks: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map ascending `ranks` among the rows with weight > 0 to row indices."""
        if self.n_nonzero_weights == self.n_samples:
            return ranks
        return np.concatenate(
            self._map_positions(_get_weighted_indices, ranks, self._nonzero_weight_counts)
        )

    def check_values(self) -> None:
        """Raise a ValueError for NaN, infinity, or values whose squares overflow or underflow."""
        if not self._is_validated:
            first_row = self.take(np.array([0])).values
            origin = None if self.is_sparse else first_row[0].astype(np.float64)
            spread = self.reduce(_check_and_compute_spread, max, origin, n_threads=None)
            # Two rows with the same spread raise the same error as in-memory data.
            check_values(np.array([[0], [min(spread, 1.0)]]), "X", 1)
            self._is_validated = True

    def _get_layout(self, index: int) -> ChunkLayout:
        return ChunkLayout(self.first_rows[index], self.n_features, self.is_normalized)

    @functools.cached_property
    def _nonzero_weight_counts(self) -> Sequence[int]:
        """The number of rows with weight > 0 in each chunk."""
        if self.weights is None and not self.is_normalized:
            return self.chunk_sizes
        nonzero_counts = iter(self.reduce(_count_nonzero_weights, operator.add, n_threads=None))
        return [size and next(nonzero_counts) for size in self.chunk_sizes]

    def _map_positions(
        self, function: Callable[..., list[Any]], positions: NDArray[Any], sizes: Sequence[int]
    ) -> list[Any]:
        """Split ascending `positions` among chunks of the given `sizes`, and run `function`.

        It receives a chunk and chunk-relative positions, and returns a list. The lists are joined.
        """
        ends = np.cumsum(sizes)
        chunk_positions = np.split(positions, np.searchsorted(positions, ends[:-1]))
        chunk_args = {
            index: (selected - ends[index] + sizes[index],)
            for index, selected in enumerate(chunk_positions)
            if selected.size
        }
        return self._reduce_chunks(function, operator.add, chunk_args, (), None)


def check_shape(shape: tuple[Any, ...]) -> None:
    """Raise a ValueError unless X of this `shape` is a non-empty matrix. NaN means unknown."""
    if len(shape) != 2:
        raise ValueError(f"Expected a 2D array, but X has shape {shape}.")
    if 0 in shape:
        raise ValueError(f"X needs at least one sample and one feature; got shape {shape}.")


@contextmanager
def offset_error_rows(first_row: int) -> Iterator[None]:
    """Add `first_row` to the row indices in the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        message = re.sub(r"(?<=[Rr]ow )\d+", lambda row: str(first_row + int(row[0])), str(error))
        raise ValueError(message) from None


def _take_rows(chunk: Chunk, rows: NDArray[np.int64], n_threads: int) -> list[tuple[Any, Any, Any]]:
    selected = chunk.take(rows)
    if not find_extremes(selected.values, 1)[0] <= MAX_MAGNITUDE:
        chunk.check_values()  # only the chunk knows the row's index in X
    weights = np.ones(len(rows)) if selected.weights is None else selected.weights
    return [(selected.values, weights, selected.scales)]


def _take_labels(chunk: Chunk, rows: NDArray[np.int64], n_threads: int) -> list[NDArray[Any]]:
    return [chunk.labels[rows]]


def _list_weights(chunk: Chunk, n_threads: int) -> list[NDArray[np.float64]]:
    return [np.ones(chunk.n_samples) if chunk.weights is None else chunk.weights]


def _count_nonzero_weights(chunk: Chunk, n_threads: int) -> list[int]:
    return [chunk.n_nonzero_weights]


def _get_weighted_indices(
    chunk: Chunk, ranks: NDArray[np.int64], n_threads: int
) -> list[NDArray[np.int64]]:
    return [chunk.first_row + chunk.get_weighted_indices(ranks)]


def _check_and_compute_spread(
    chunk: Chunk, origin: NDArray[np.float64] | None, n_threads: int
) -> float:
    largest, _, spread = find_extremes(chunk.values, n_threads)
    if not largest <= MAX_MAGNITUDE:
        chunk.check_values()
    return spread if origin is None else max(spread, np.abs(chunk.values[0] - origin).max())
