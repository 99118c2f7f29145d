"""The in-memory dataset: X and its weights, wrapped for the kernels without a copy."""

import mmap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.conversion import check_values, read_matrix
from fastk._data.numeric import FeatureNames, get_result_dtype
from fastk._data.storage import is_on_disk, reject_chunked
from fastk._data.weights import check_weights
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool

if TYPE_CHECKING:
    from fastk._core import MatrixView


class SourceColumns(NamedTuple):
    indices: NDArray[np.int64]  # ascending
    n_features: int  # of the input


class LocalDataset:
    """A `Dataset` in memory or in a memory-mapped file. It is not modified after construction.

    values : (n_samples, n_features), an ndarray of any real dtype and order, or canonical CSR
    weights : float64 (n_samples,); None means all 1
    scales : float64 (n_samples,), inverse row norms by which the kernels multiply the rows; None
        means not normalized. An all-zero row has scale 0 and weight 0.
    feature_names : one entry per column, or None
    n_threads : the thread count of `check_values`
    is_copy : `values` is fastk's copy of the whole input, and counts against the memory budget
    parent : the dataset that these rows come from. `check_values` delegates to it, so that errors
        give row indices of the caller's input.
    source_columns : the columns of the input that `values` has, if it omits all-zero ones

    Validation is lazy: a kernel that meets NaN, infinity or overflow calls `check_values`.
    """

    is_distributed = False
    n_samples: int
    n_features: int

    def __init__(
        self,
        values: Any,
        weights: NDArray[np.float64] | None = None,
        scales: NDArray[np.float64] | None = None,
        name: str = "X",
        feature_names: FeatureNames | None = None,
        n_threads: int | None = None,
        *,
        is_copy: bool = False,
        parent: LocalDataset | None = None,
        source_columns: SourceColumns | None = None,
    ) -> None:
        self.values, self.weights, self.scales = values, weights, scales
        self.name, self.feature_names, self.n_threads = name, feature_names, n_threads
        self.n_samples, self.n_features = values.shape
        self.source_columns = source_columns
        self.dtype = get_result_dtype(values.dtype)
        self.is_sparse = not isinstance(values, np.ndarray)
        self.is_normalized = scales is not None
        self.is_copy, self._parent = is_copy, parent
        self._is_validated = False  # caches the success of `check_values`

    @property
    def matrix_view(self) -> MatrixView:
        """A new kernel view that borrows `values`, `weights` and `scales`."""
        view = dispatch.core.MatrixView(self.values, self.weights, self.scales, self.check_values)
        if self.source_columns:
            view.set_source_columns(*self.source_columns)
        return view

    @property
    def is_mapped(self) -> bool:
        """Whether `values` is a memory-mapped file, which may be larger than memory."""
        owner = self.values
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return isinstance(owner, mmap.mmap)

    @property
    def n_stored_values(self) -> int:
        """`n_samples * n_features` if dense; the number of stored entries if sparse."""
        return int(self.values.size) if self.is_sparse else self.n_samples * self.n_features

    @property
    def n_nonzero_weights(self) -> int:
        """The number of rows with weight > 0."""
        return self.n_samples if self.weights is None else int(np.count_nonzero(self.weights))

    def fetch_weights(self) -> NDArray[np.float64] | None:
        """Return `weights`, which are already in memory."""
        return self.weights

    def get_weighted_indices(self, ranks: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map `ranks` among the rows with weight > 0 to row indices."""
        return ranks if self.weights is None else np.flatnonzero(self.weights)[ranks]

    def compute_weighted_sum(self, values: NDArray[np.float64]) -> float:
        """Return `sum(weights * values)`. Overwrites `values`, of shape (n_samples,)."""
        if self.weights is not None:
            values *= self.weights
        return float(values.sum())

    def with_arrays(
        self,
        values: Any,
        weights: NDArray[np.float64] | None,
        scales: NDArray[np.float64] | None,
        *,
        is_copy: bool = False,
        parent: LocalDataset | None = None,
    ) -> LocalDataset:
        """Return a dataset of these arrays, with the same `name`, `feature_names`, `n_threads`."""
        return LocalDataset(
            values,
            weights,
            scales,
            self.name,
            feature_names=self.feature_names,
            n_threads=self.n_threads,
            is_copy=is_copy,
            parent=parent,
            source_columns=self.source_columns,
        )

    def map_rows(
        self, function: Callable[..., NDArray[Any]], *args: Any, n_threads: int | None
    ) -> NDArray[Any]:
        """Return `function(self, *args, n_threads)`: the dataset is its own single chunk."""
        return function(self, *args, n_threads)

    def reduce[Result](
        self,
        function: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *args: Any,
        n_threads: int | None,
    ) -> Result:
        """Return `function(self, *args, n_threads)`. A single chunk needs no `merge`."""
        return function(self, *args, n_threads)

    def take(
        self, indices: NDArray[np.integer[Any]] | slice, n_threads: int | None = 1
    ) -> LocalDataset:
        """Return the rows at `indices`: a copy, except for a slice of dense rows."""
        weights = None if self.weights is None else np.ascontiguousarray(self.weights[indices])
        scales = None if self.scales is None else np.ascontiguousarray(self.scales[indices])
        if isinstance(indices, slice):
            values = self.values[indices]
        elif self.is_sparse:
            values = _take_sparse_rows(self.values, indices, n_threads)
        else:
            row_indices = np.ascontiguousarray(indices, np.int64)
            view = dispatch.core.MatrixView(self.values, None, None, None, row_indices)
            values = self._copy_rows(view, n_threads)
        return self.with_arrays(values, weights, scales, parent=self)

    def drop_zero_weights(self, n_threads: int | None = 1) -> LocalDataset:
        """Return a copy of the rows with weight > 0, even if that is every row."""
        return self.take(self.get_weighted_indices(np.arange(self.n_nonzero_weights)), n_threads)

    def without_weights(self) -> LocalDataset:
        """Return the same rows, uncopied, with `weights=None`."""
        return self.with_arrays(self.values, None, self.scales, is_copy=self.is_copy, parent=self)

    def select_rows(self, indices: NDArray[np.intp]) -> LocalDataset:
        """Like `take`, but return a `RowSubset` instead of a copy if the rows are dense."""
        return self.take(indices) if self.is_sparse else RowSubset(self, indices)

    def to_row_major(self, n_threads: int | None) -> LocalDataset:
        """Return a C-ordered copy if rows are not contiguous, as in a data frame; else `self`.

        A few passes amortize the copy. A memory-mapped file is never copied: it may not fit.
        """
        values = self.values
        if self.is_sparse or self.n_features == 1 or values.strides[1] == values.itemsize:
            return self
        if self.is_mapped:
            return self
        row_major = self._copy_rows(self.matrix_view, n_threads)
        return self.with_arrays(row_major, self.weights, self.scales, is_copy=True)

    def gather_dense(self, indices: ArrayLike | slice) -> NDArray[np.float64]:
        """Return the rows at `indices` as a dense float64 array, multiplied by their `scales`."""
        if isinstance(indices, slice):
            indices = np.arange(*indices.indices(self.n_samples))
        return self.matrix_view.gather_dense(np.ascontiguousarray(indices, np.int64))

    def to_dense(self) -> NDArray[np.float64]:
        """Return `gather_dense` of every row."""
        if self.is_sparse or self.is_normalized or isinstance(self, RowSubset):
            return self.gather_dense(slice(None))
        return np.array(self.values, np.float64, order="C")

    def check_values(self) -> None:
        """Raise a ValueError for NaN, infinity, or values whose squares overflow or underflow."""
        if self._parent is not None:
            self._parent.check_values()
        elif not self._is_validated:
            check_values(self.values, self.name, self.n_threads, self.feature_names)
            self._is_validated = True

    def _copy_rows(self, view: MatrixView, n_threads: int | None) -> NDArray[Any]:
        scanner = dispatch.core.RowScanner(view, get_thread_pool(n_threads))
        return scanner.copy_rows(self.values.dtype)


class RowSubset(LocalDataset):
    """The rows `row_indices` of a dense dataset, which the k-means kernels read without a copy.

    `values` is the whole matrix of `source`, and gives only the dtype and layout. Read the rows
    through `matrix_view`, `gather_dense` or `take`, and their size from `n_stored_values`.
    """

    def __init__(self, source: LocalDataset, row_indices: NDArray[np.intp]) -> None:
        super().__init__(
            source.values,
            None if source.weights is None else source.weights[row_indices],
            None if source.scales is None else source.scales[row_indices],
            source.name,
            feature_names=source.feature_names,
            n_threads=source.n_threads,
            is_copy=source.is_copy,
            parent=source,
        )
        self._source, self._row_indices = source, np.asarray(row_indices, np.int64)
        self.n_samples = len(row_indices)

    @property
    def matrix_view(self) -> MatrixView:
        return dispatch.core.MatrixView(
            self.values, self.weights, self.scales, self.check_values, self._row_indices
        )

    def take(
        self, indices: NDArray[np.integer[Any]] | slice, n_threads: int | None = 1
    ) -> LocalDataset:
        return self._source.take(self._row_indices[indices], n_threads)

    def without_weights(self) -> LocalDataset:
        return RowSubset(self._source.without_weights(), self._row_indices)

    def select_rows(self, indices: NDArray[np.intp]) -> LocalDataset:
        return RowSubset(self._source, self._row_indices[indices])


def _take_sparse_rows(matrix: Any, indices: NDArray[np.integer[Any]], n_threads: int | None) -> Any:
    """Return `matrix[indices]`: in parallel, unless it needs 64-bit indices or has strides."""
    arrays = matrix.data, matrix.indices, matrix.indptr
    if matrix.indptr.dtype == matrix.indices.dtype == np.int32 and all(
        array.flags.c_contiguous and array.flags.aligned for array in arrays
    ):
        gather = dispatch.core.SparseGather(matrix, np.ascontiguousarray(indices, np.int64))
        if gather.nnz < 2**31:
            shape = len(indices), matrix.shape[1]
            return type(matrix)(gather.copy_rows(get_thread_pool(n_threads)), shape=shape)
    return matrix[indices]


def as_local_dataset(
    X: Any,
    sample_weight: ArrayLike | None = None,
    *,
    metric: str = "euclidean",
    name: str = "X",
    n_threads: int | None = None,
) -> LocalDataset:
    """Validate the shape and dtype of X and `sample_weight`. `metric="cosine"` sets `scales`."""
    if isinstance(X, LocalDataset):
        return X
    if type(X) is not np.ndarray:
        reject_chunked(name, X)
    values, feature_names = read_matrix(X, name)
    weights = None if sample_weight is None else check_weights(sample_weight, values.shape[0])
    scales = None
    if metric == "cosine":
        view = dispatch.core.MatrixView(values, None, None, None)
        scanner = dispatch.core.RowScanner(view, get_thread_pool(n_threads))
        scales, has_degenerate_rows = scanner.compute_inverse_norms()
        if has_degenerate_rows:
            if scales.max() == np.inf:
                check_values(values, name, n_threads, feature_names)
                row = scales.argmax()
                raise ValueError(f"Row {row} of {name} is too small to square: rescale it.")
            weights = np.where(scales > 0, 1.0 if weights is None else weights, 0.0)
    return LocalDataset(values, weights, scales, name, feature_names, n_threads)


class _FeatureSpace(Protocol):
    """The attributes of a local or distributed dataset that other arguments must match."""

    name: str
    feature_names: FeatureNames | None
    n_features: int
    is_normalized: bool


def check_feature_names(first: _FeatureSpace, second: LocalDataset) -> None:
    """Raise a ValueError if both have feature names, and these differ in content or order."""
    expected, actual = first.feature_names, second.feature_names
    if expected is None or actual is None or expected == actual:
        return
    if len(expected) != len(actual):
        difference = f"{second.name} has {len(actual)} features, expected {len(expected)}"
    else:
        index = next(index for index, name in enumerate(actual) if name != expected[index])
        difference = f"column {index} is {actual[index]!r}, expected {expected[index]!r}"
    raise ValueError(
        f"{second.name} must have the same feature names as {first.name}, in the same order: "
        f"{difference}."
    )


def as_centers(centers: Any, data: _FeatureSpace, name: str = "centers") -> NDArray[np.float64]:
    """Validate `centers` against `data`; return them dense, and normalized if `data` is."""
    center_data = read_centers(centers, data, name)
    center_data.check_values()
    return center_data.to_dense()


def read_centers(
    centers: Any, data: _FeatureSpace, name: str = "centers", n_threads: int | None = 1
) -> LocalDataset:
    """Like `as_centers`, but return them uncopied, and leave their values to lazy validation."""
    metric = "cosine" if data.is_normalized else "euclidean"
    centers = np.asarray(centers[:]) if is_on_disk(centers) else centers
    center_data = as_local_dataset(centers, metric=metric, name=name, n_threads=n_threads)
    check_feature_names(data, center_data)
    if center_data.n_features != data.n_features:
        raise ValueError(
            f"X has {data.n_features} features, but {name} has {center_data.n_features}."
        )
    return center_data
