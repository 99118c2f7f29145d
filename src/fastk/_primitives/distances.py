"""The matrix of distances between two sets of rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset, as_local_dataset, check_feature_names
from fastk._data.numeric import FLOAT64
from fastk._runtime import dispatch
from fastk._runtime.threads import check_n_threads, get_thread_pool, resolve_thread_count
from fastk._runtime.validation import check_memory, check_option

METRICS = {
    "euclidean": "euclidean",
    "sqeuclidean": "sqeuclidean",
    "cosine": "cosine",
    "manhattan": "manhattan",
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
}
"""Maps each accepted `metric` to the name that the kernels use."""

# Validation is lazy: it runs only if the sum of all distances is outside this range.
# Correctness: a sum inside it excludes NaN and infinity, and the largest distance fits float32.
_SAFE_SUM_RANGE = (1e-20, 1e30)

_REDUCTION_BLOCK_SIZE = 2**22  # values reduced between two checks for Ctrl-C. Speed only.


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    n_threads: int | None = None,
    n_jobs: int | None = None,
) -> NDArray[np.floating[Any]]:
    """Compute the distance from each row of X to each row of Y.

    Distances stay accurate however far the rows lie from the origin, and equal rows are at
    exactly 0. For the cosine metric, a row of zeros is at distance 1 from every other row.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples_X, n_features)
    Y : array-like or sparse matrix of shape (n_samples_Y, n_features), optional
        X by default.
    metric : {"euclidean", "sqeuclidean", "cosine", "manhattan"}, default="euclidean"
        The distance. "l2", "l1" and "cityblock" are accepted too.
    n_threads : int, optional
        By default, every core that the process may use. -1 is all cores, -2 all but one.
    n_jobs : int, optional
        scikit-learn's name for `n_threads`. Pass at most one of the two.

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Y)
        float32 if both inputs are, and float64 otherwise.

    Examples
    --------
    >>> import fastk
    >>> fastk.pairwise_distances([[0, 0], [3, 4]], [[0, 0], [3, 0]])
    array([[0., 3.],
           [5., 4.]])
    """
    metric = METRICS[check_option("metric", metric, METRICS)]
    if n_jobs is not None:
        if n_threads is not None:
            raise ValueError(f"Pass n_threads or n_jobs, not both: got {n_threads=} and {n_jobs=}.")
        n_threads = check_n_threads(n_jobs, "n_jobs")
    n_threads = resolve_thread_count(n_threads)
    x_data = as_metric_dataset(X, metric, "X", n_threads)
    is_symmetric = Y is None or Y is X
    y_data = x_data if is_symmetric else as_metric_dataset(Y, metric, "Y", n_threads)
    check_feature_names(x_data, y_data)
    if x_data.n_features != y_data.n_features:
        raise ValueError(f"X has {x_data.n_features} features, but Y has {y_data.n_features}.")
    dtype = x_data.dtype if x_data.dtype == y_data.dtype else FLOAT64
    n_pairs = x_data.n_samples * y_data.n_samples
    check_memory(n_pairs * dtype.itemsize, "Compute the distances of fewer rows at a time.")
    n_threads = limit_thread_count(n_pairs, x_data.n_features, n_threads)

    out = np.empty((x_data.n_samples, y_data.n_samples), dtype)
    # One operand, by default Y, is packed into panels; the other is read row by row.
    is_transposed = _should_pack_x(x_data, y_data)
    packed, streamed = (x_data, y_data) if is_transposed else (y_data, x_data)
    packed_view = packed.matrix_view
    kernel = dispatch.core.DistanceMatrix(
        packed_view,
        packed_view if is_symmetric else streamed.matrix_view,
        metric,
        get_thread_pool(n_threads),
    )
    distance_sum = kernel.fill_matrix(out, None, is_transposed)
    if not _SAFE_SUM_RANGE[0] < distance_sum < _SAFE_SUM_RANGE[1]:
        x_data.check_values()
        y_data.check_values()
        has_distinct_rows = distance_sum != 0
        if not has_distinct_rows and metric.endswith("euclidean"):
            # The squared differences may have underflowed to 0; absolute differences don't.
            manhattan = pairwise_distances(x_data, y_data, "manhattan", n_threads=n_threads)
            has_distinct_rows = _find_maximum(manhattan) != 0
        if (
            has_distinct_rows
            and metric != "cosine"
            and not np.finfo(dtype).tiny <= _find_maximum(out) < np.inf
        ):
            raise ValueError(f"The distances overflow or underflow {dtype}: rescale the data.")
    if is_symmetric and metric == "cosine":
        np.fill_diagonal(out, 0)  # for rows of zeros
    return out


def as_metric_dataset(X: Any, metric: str, name: str, n_threads: int | None) -> LocalDataset:
    """Return X as a dataset, normalized for the cosine metric. A dataset keeps its weights."""
    data = as_local_dataset(X, metric=metric, name=name, n_threads=n_threads)
    if metric != "cosine" or data.is_normalized:
        return data
    normalized = as_local_dataset(data.values, metric=metric, name=name, n_threads=n_threads)
    return data.with_arrays(data.values, data.weights, normalized.scales)


def limit_thread_count(n_pairs: int, row_size: int, n_threads: int) -> int:
    """Cap `n_threads`, so that each thread's work outweighs allocating its buffers. Speed only.

    A pair of rows costs about `row_size + 16` operations, and a thread needs 2**19 of them.
    """
    return min(n_threads, 1 + n_pairs * (row_size + 16) // 2**19)


def _find_maximum(distances: NDArray[np.floating[Any]]) -> float:
    """Return the largest distance, reduced in blocks so that Ctrl-C is handled between them."""
    blocks = np.array_split(distances.reshape(-1), 1 + distances.size // _REDUCTION_BLOCK_SIZE)
    return float(np.max([block.max() for block in blocks]))


def _should_pack_x(x_data: LocalDataset, y_data: LocalDataset) -> bool:
    """Return whether packing X is faster than packing Y. Speed only.

    Of one dense and one sparse operand, pack the dense unless `nnz < n_features`. Of two dense ones
    with up to 16 features, pack X if Y would not fill the 8 lanes of a vector.
    """
    if x_data.is_sparse == y_data.is_sparse:
        is_narrow = x_data.n_features <= 16 and not x_data.is_sparse
        return is_narrow and y_data.n_samples < 8 <= x_data.n_samples
    sparse = x_data if x_data.is_sparse else y_data
    return bool(sparse.values.nnz < sparse.n_features) == x_data.is_sparse
