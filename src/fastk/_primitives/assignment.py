"""The assignment step of k-means: each row's nearest centers, and the distances to them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.columns import restrict_to_used_columns
from fastk._data.conversion import has_valid_values
from fastk._data.factory import as_dataset
from fastk._data.local import LocalDataset, read_centers
from fastk._primitives.screening import create_single_pass_screen
from fastk._primitives.spatial_index import is_tree_assignment_faster
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool
from fastk._runtime.validation import KMEANS_METRICS, check_int, check_memory, check_option

# Features; column-major data with fewer is read in place as fast as from a copy. Speed only.
_ROW_MAJOR_MIN_FEATURES = 6

# Bytes for each result of `assign`: a label, a float64 distance, and a float32 copy of it.
_RESULT_BYTES = 16


def assign_labels(
    data: LocalDataset,
    centers: NDArray[np.floating],
    n_threads: int | None,
    validate_centers: Callable[[], None] | None = None,
) -> NDArray[np.int32]:
    """Return the index of each row's nearest center. Ties go to the lowest index.

    `validate_centers` raises if `centers` has invalid values, and is called at least whenever it
    does. None means that the caller has validated them.
    """
    if data.is_sparse:
        data, centers, validate_centers = _restrict_columns(
            data, centers, n_threads, validate_centers
        )
    if _is_streaming_faster(data, len(centers)):
        return _stream_centers(data, centers, n_threads, validate_centers)[0].ravel()
    if _is_direct_faster(data, len(centers)):
        kernel = dispatch.core.DirectAssignment(data.matrix_view, get_thread_pool(n_threads))
        return kernel.assign_rows(centers, False, validate_centers)[0]
    if validate_centers is not None:
        validate_centers()
    if is_tree_assignment_faster(data, len(centers), n_threads):
        pool = get_thread_pool(n_threads)
        return dispatch.core.BatchTreeAssignment(data.matrix_view, pool).assign_rows(centers)
    screen = create_single_pass_screen(data, centers, n_threads)
    return dispatch.core.assign_screened(screen, centers)


def assign_with_distances(
    data: LocalDataset,
    centers: NDArray[np.floating],
    n_threads: int | None,
    validate_centers: Callable[[], None] | None = None,
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Return the labels of `assign_labels`, and the exact squared distances to those centers."""
    if data.is_sparse:
        data, centers, validate_centers = _restrict_columns(
            data, centers, n_threads, validate_centers
        )
    if _is_streaming_faster(data, len(centers)):
        labels, squared_distances = _stream_centers(data, centers, n_threads, validate_centers)
        return labels.ravel(), squared_distances.ravel()
    if _is_direct_faster(data, len(centers), with_distances=True):
        kernel = dispatch.core.DirectAssignment(data.matrix_view, get_thread_pool(n_threads))
        return kernel.assign_rows(centers, True, validate_centers)
    if data.n_features >= _ROW_MAJOR_MIN_FEATURES:
        data = data.to_row_major(n_threads)
    labels = assign_labels(data, centers, n_threads, validate_centers)
    return labels, compute_assigned_distances(data, centers, labels, n_threads)


def find_nearest_centers(
    data: LocalDataset, centers: LocalDataset, n_nearest: int | None, n_threads: int | None
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Return each row's nearest centers and their exact squared distances, in ascending order.

    Both have shape (n_samples, n_nearest), or (n_samples,) if `n_nearest` is None. The values of
    `centers` are validated here.
    """
    needs_conversion = (
        centers.is_sparse or centers.is_normalized or centers.values.dtype != centers.dtype
    )
    if n_nearest is None and not needs_conversion:
        return assign_with_distances(data, centers.values, n_threads, centers.check_values)
    count = n_nearest or 1
    if data.is_sparse and not centers.is_sparse:
        data, values = restrict_to_used_columns(data, centers.values, n_threads)
        centers = centers.with_arrays(values, None, centers.scales, parent=centers)
    if not centers.is_sparse and _is_streaming_faster(data, centers.n_samples):
        labels, squared_distances = dispatch.core.StreamedNearestCenters(
            data.matrix_view, get_thread_pool(n_threads), centers.matrix_view, count
        ).find_nearest()
    else:
        centers.check_values()
        points = centers.to_dense()
        if count == 1:
            labels, squared_distances = assign_with_distances(data, points, n_threads)
        else:
            screen = create_single_pass_screen(data.to_row_major(n_threads), points, n_threads)
            kernel = dispatch.core.ScreenedNearestCenters(screen, points, count)
            labels, squared_distances = kernel.find_nearest()
    shape = (-1,) if n_nearest is None else (-1, n_nearest)
    return labels.reshape(shape), squared_distances.reshape(shape)


def _restrict_columns(
    data: LocalDataset,
    centers: NDArray[np.floating],
    n_threads: int | None,
    validate_centers: Callable[[], None] | None,
) -> tuple[LocalDataset, NDArray[np.floating], Callable[[], None] | None]:
    """Drop the unused columns. They are zero, so valid centers need no second scan of them."""
    data, restricted = restrict_to_used_columns(data, centers, n_threads)
    if validate_centers and restricted is not centers and has_valid_values(restricted, n_threads):
        validate_centers = None
    return data, restricted, validate_centers


def _stream_centers(
    data: LocalDataset,
    centers: NDArray[np.floating],
    n_threads: int | None,
    validate_centers: Callable[[], None] | None = None,
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Return each row's nearest center and squared distance, both of shape (n_samples, 1)."""
    view = dispatch.core.MatrixView(centers, None, None, validate_centers)
    pool = get_thread_pool(n_threads)
    return dispatch.core.StreamedNearestCenters(data.matrix_view, pool, view, 1).find_nearest()


def _is_streaming_faster(data: LocalDataset, n_centers: int) -> bool:
    """Estimate whether scoring the centers in place costs less than the alternatives. Speed only.

    The streamed kernel scores 16 centers at once, and its setup costs about 2**14 operations of
    `_is_direct_faster`. Packing the centers for a screen is amortized from `8 + n_features / 3`
    rows, at most 192; and from 16 sparse rows, which the streamed kernel makes dense.
    """
    if n_centers < 16 or data.n_samples * n_centers * (data.n_features + 16) < 2**14:
        return False
    return data.n_samples <= min(8 + data.n_features // 3, 16 if data.is_sparse else 192)


def _is_direct_faster(data: LocalDataset, n_centers: int, with_distances: bool = False) -> bool:
    """Estimate whether computing every exact distance costs less than screening. Speed only.

    A screen's setup costs about as much as the exact distances of 4 rows plus 2**15 operations,
    at `n_features + 16` operations per distance. For sparse data, packing a center costs more than
    its exact distances if it has more features than the rows have entries, counting 4 more for each
    row.

    Dense, unnormalized data has a direct kernel that is vectorized across rows, and is 4 times as
    fast. It beats a screen on any number of rows up to 200 operations per row below 16 features,
    and up to 12 centers if the data is column-major. `with_distances` costs a screen a second pass,
    which is worth 4 centers.
    """
    n_samples, n_features = data.n_samples, data.n_features
    if data.is_sparse and data.n_stored_values + 4 * n_samples < n_features:
        return True
    setup_cost, excess_centers = 2**15, n_centers
    if n_samples >= 8 and not (data.is_sparse or data.is_normalized):
        max_centers = 200 // (n_features + 1) if n_features < 16 else 0
        if data.values.strides[0] == data.values.itemsize and n_features <= 1024:
            max_centers = max(max_centers, 12)
        setup_cost, excess_centers = 2**17, n_centers - max_centers - 4 * with_distances
    return (n_samples - 4) * excess_centers * (n_features + 16) <= setup_cost


def compute_assigned_distances(
    data: LocalDataset,
    centers: NDArray[np.floating],
    labels: NDArray[np.int32],
    n_threads: int | None,
) -> NDArray[np.float64]:
    """Return the exact squared distance from each row i to `centers[labels[i]]`."""
    kernel = dispatch.core.AssignedDistances(data.matrix_view, get_thread_pool(n_threads))
    return kernel.compute_assigned_distances(centers, labels)


def compute_inertia(
    data: LocalDataset, centers: NDArray[np.floating], n_threads: int | None
) -> float:
    """Return the weighted sum of squared distances from the rows to their nearest centers."""
    return data.compute_weighted_sum(assign_with_distances(data, centers, n_threads)[1])


def assign(
    X: Any,
    centers: Any,
    *,
    n_nearest: int | None = None,
    metric: str = "euclidean",
    n_threads: int | None = None,
) -> tuple[NDArray[np.int32], NDArray[np.floating]]:
    """Find each row's nearest center, or its `n_nearest` nearest centers.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    centers : array-like of shape (n_clusters, n_features)
    n_nearest : int, optional
        From 1 to n_clusters. Each result then has this many columns, nearest center first.
    metric : {"euclidean", "cosine"}, default "euclidean"
        With "cosine", a row of zeros is at distance 1 from every center, so it gets label 0.
    n_threads : int, optional
        By default, every core that the process may use.

    Returns
    -------
    labels : int32 array of shape (n_samples,) or (n_samples, n_nearest)
        Ties go to the lowest index.
    distances : array of shape (n_samples,) or (n_samples, n_nearest)
        Euclidean (not squared) or cosine; float32 if X is, and otherwise float64.

    Examples
    --------
    >>> assign([[0, 0], [3, 4], [9, 9]], [[0, 0], [9, 8]])
    (array([0, 0, 1], dtype=int32), array([0., 5., 1.]))
    >>> assign([[4]], [[0], [9], [5]], n_nearest=2)
    (array([[2, 0]], dtype=int32), array([[1., 4.]]))
    """
    metric = check_option("metric", metric, KMEANS_METRICS)
    data = as_dataset(X, metric=metric, n_threads=n_threads)
    center_data = read_centers(centers, data, n_threads=n_threads)
    if center_data.scales is not None and not center_data.scales.all():
        raise ValueError(
            f"Row {center_data.scales.argmin()} of centers is all zeros, so it has no cosine "
            "distance."
        )
    if n_nearest is not None:
        n_nearest = check_int("n_nearest", n_nearest, 1)
        if n_nearest > center_data.n_samples:
            raise ValueError(
                f"n_nearest must be at most the number of centers, {center_data.n_samples}, "
                f"got {n_nearest}."
            )
    labels, distances = data.map_rows(_assign_rows, center_data, n_nearest, n_threads=n_threads)
    return labels, distances


def _assign_rows(
    data: LocalDataset, centers: LocalDataset, n_nearest: int | None, n_threads: int | None
) -> Any:
    if n_nearest is not None:
        check_memory(_RESULT_BYTES * data.n_samples * n_nearest, "Use a smaller n_nearest.")
    labels, squared_distances = find_nearest_centers(data, centers, n_nearest, n_threads)
    if data.is_normalized:  # for unit vectors, 1 - cos(x, c) = ‖x - c‖² / 2
        distances = np.divide(squared_distances, 2, out=squared_distances)
    else:
        distances = np.sqrt(squared_distances, out=squared_distances)
    return labels, distances.astype(data.dtype, copy=False)
