"""`fit_kmeans_batch` and its result. It divides the problems into tasks, and collects the fits."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._batch.problems import Problems, broadcast_argument, read_matrices
from fastk._batch.solvers import Fits, fit_group, fit_problem
from fastk._data.numeric import is_supported_dtype
from fastk._kmeans.seeding import warn_empty_batch_clusters
from fastk._runtime.threads import resolve_thread_count, run_by_cost
from fastk._runtime.validation import (
    KMEANS_METRICS,
    Seed,
    as_rng,
    check_int,
    check_option,
    check_real,
)
from fastk.estimators._init import AUTO_N_INIT, resolve_n_init

# n_samples * n_clusters of a problem that may share its kernels with others. Correctness: below
# the size at which a fit deduplicates rows, and so would stop reading the staging matrix.
_MAX_GROUPED_PAIRS = 2**20
_MAX_GROUP_VALUES = (
    2**17
)  # values of X in one task, whose copy then stays in the cache. Speed only.
_MIN_GROUP_VALUES = 2**12  # values that amortize the creation of a task's kernels. Speed only.
_GROUPS_PER_THREAD = 4  # tasks, for load balance. Speed only.
_SEED_RANGE = 2**32  # the seeds that `RandomState` accepts. Affects results.


@dataclass(frozen=True, eq=False, repr=False)
class KMeansBatchResult:
    """The result of `fit_kmeans_batch`. Each field has one entry per problem.

    Attributes
    ----------
    centers : array of shape (n_batches, n_clusters, n_features)
        float32 if every problem is, and otherwise float64.
    labels : int32 array of shape (n_batches, n_samples), or a list of arrays if X is a list
    inertia : float64 array of shape (n_batches,)
    n_iter : int64 array of shape (n_batches,)
    converged : bool array of shape (n_batches,)
    seeds : uint32 array of shape (n_batches,)
        `KMeans(..., random_state=seeds[i]).fit(X[i])` repeats problem i exactly.

    Examples
    --------
    >>> fit_kmeans_batch(np.arange(24).reshape(3, 4, 2), 2, random_state=0, n_init=5)
    KMeansBatchResult(n_batches=3, n_clusters=2, n_features=2, total_inertia=24, n_converged=3)
    """

    centers: NDArray[np.floating]
    labels: NDArray[np.int32] | list[NDArray[np.int32]]
    inertia: NDArray[np.float64]
    n_iter: NDArray[np.int64]
    converged: NDArray[np.bool_]
    seeds: NDArray[np.uint32]

    def __repr__(self) -> str:
        n_batches, n_clusters, n_features = self.centers.shape
        return (
            f"KMeansBatchResult({n_batches=}, {n_clusters=}, {n_features=}, "
            f"total_inertia={self.inertia.sum():g}, n_converged={self.converged.sum()})"
        )


class _Task(NamedTuple):
    indices: NDArray[np.intp]  # of one problem, or of several arrays of one shape and dtype
    n_values: int


def fit_kmeans_batch(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Any = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    metric: str = "euclidean",
    random_state: Seed = None,
    n_threads: int | None = None,
) -> KMeansBatchResult:
    """Fit many independent k-means problems at once, each exactly as `KMeans` would.

    Parameters
    ----------
    X : array of shape (n_batches, n_samples, n_features), or a list of matrices
        An array may have any strides. The matrices of a list may be frames or sparse, and may
        differ in their number of rows.
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), or one for each problem, optional
    init : as in `KMeans`, or an array of shape (n_batches, n_clusters, n_features)
        A callable may be called from several threads at once.
    n_init, max_iter, tol, metric
        As in `KMeans`.
    random_state : int, RandomState or Generator, optional
        Draws each problem's seed, which the result holds in `seeds`.
    n_threads : int, optional
        By default, every core that the process may use. The result doesn't depend on it.

    Returns
    -------
    KMeansBatchResult

    Examples
    --------
    >>> X = [[[0], [2], [9]], [[1], [20], [22], [24]]]
    >>> result = fit_kmeans_batch(X, 2, random_state=0)
    >>> np.sort(result.centers[:, :, 0]), result.inertia
    (array([[ 1.,  9.],
           [ 1., 22.]]), array([2., 8.]))
    """
    matrices = read_matrices(X)
    n_batches, n_threads = len(matrices), resolve_thread_count(n_threads)
    problems = Problems(
        matrices,
        None
        if sample_weight is None
        else broadcast_argument("sample_weight", sample_weight, 1, n_batches),
        broadcast_argument("init", init, 2, n_batches),
        n_clusters=check_int("n_clusters", n_clusters, 1),
        n_init=resolve_n_init(init, n_init, AUTO_N_INIT, "fit_kmeans_batch"),
        max_iter=check_int("max_iter", max_iter, 1),
        tol=check_real("tol", tol, 0),
        metric=check_option("metric", metric, KMEANS_METRICS),
        seeds=(as_rng(random_state).random(n_batches) * _SEED_RANGE).astype(np.uint32),
    )
    is_array = isinstance(matrices, np.ndarray)
    labels: Any = np.empty(np.shape(matrices)[:2], np.int32) if is_array else [None] * n_batches
    summaries = np.empty((n_batches, 4))
    center_blocks: dict[int, tuple[NDArray[np.intp], NDArray[np.floating]]] = {}

    def store_fits(indices: NDArray[np.intp], fits: Fits) -> None:
        center_blocks[int(indices[0])], summaries[indices] = (indices, fits.centers), fits.summaries
        if is_array:
            labels[indices] = fits.labels
        else:
            for index, problem_labels in zip(indices.tolist(), fits.labels, strict=True):
                labels[index] = problem_labels

    def run_task(task: _Task, n_task_threads: int) -> None:
        if len(task.indices) > 1 and (fits := fit_group(problems, task.indices)):
            store_fits(task.indices, fits)
        else:
            for indices in task.indices[:, None]:
                store_fits(indices, fit_problem(problems, int(indices[0]), n_task_threads))

    tasks = _create_tasks(problems, n_threads)
    run_by_cost(run_task, tasks, [max(1, task.n_values) for task in tasks], n_threads)
    centers = _stack_centers(center_blocks, n_batches)
    sse, n_iter, converged, n_empty = summaries.T
    warn_empty_batch_clusters(n_empty.astype(np.int64), n_clusters)
    inertia = sse / (2 if metric == "cosine" else 1)  # for unit vectors, ‖x - c‖² / 2
    return KMeansBatchResult(
        centers, labels, inertia, n_iter.astype(np.int64), converged > 0, problems.seeds
    )


def _create_tasks(problems: Problems, n_threads: int) -> list[_Task]:
    """Group the small arrays by shape and dtype; each other problem is a task of its own."""
    matrices, inits = problems.matrices, problems.inits
    if isinstance(inits[0], str):
        may_group = inits[0] == "k-means++"
    else:
        may_group = isinstance(inits, np.ndarray) or all(type(i) is np.ndarray for i in inits)
    tasks: list[_Task] = []
    groups: dict[tuple[tuple[int, ...], np.dtype[Any]], Any] = defaultdict(list)
    if isinstance(matrices, np.ndarray):
        groups[matrices.shape[1:], matrices.dtype] = np.arange(len(matrices))
    else:
        for index, matrix in enumerate(matrices):
            if type(matrix) is np.ndarray and matrix.ndim == 2:
                groups[matrix.shape, matrix.dtype].append(index)
            else:
                tasks.append(_Task(np.array([index]), _estimate_value_count(matrix)))
    total = sum(math.prod(shape) * len(indices) for (shape, _), indices in groups.items())
    max_values = min(
        max(total // (_GROUPS_PER_THREAD * n_threads), _MIN_GROUP_VALUES), _MAX_GROUP_VALUES
    )
    for (shape, dtype), indices in groups.items():
        size, count = math.prod(shape), 1
        is_small = size and shape[0] * problems.n_clusters <= _MAX_GROUPED_PAIRS
        if may_group and is_small and is_supported_dtype(dtype):
            count = max(1, max_values // size)
        parts = np.array_split(indices, math.ceil(len(indices) / count))
        tasks += [_Task(part, size * len(part)) for part in parts]
    return tasks


def _estimate_value_count(matrix: Any) -> int:
    """Return the size of an unvalidated problem, for scheduling. Speed only."""
    if isinstance(matrix, list | tuple):
        return len(matrix)
    if hasattr(type(matrix), "nnz"):
        return int(matrix.nnz)
    return math.prod(size for size in getattr(matrix, "shape", ()) if isinstance(size, int))


def _stack_centers(
    blocks: dict[int, tuple[NDArray[np.intp], NDArray[np.floating]]], n_batches: int
) -> NDArray[np.floating]:
    """Join the `(indices, centers)` of each task, which `blocks` holds by its first index."""
    shape = blocks[0][1].shape[1:]
    dtype = np.result_type(*{centers.dtype for _, centers in blocks.values()})
    stacked = np.empty((n_batches, *shape), dtype)
    for first, (indices, centers) in sorted(blocks.items()):
        if centers.shape[1:] != shape:
            raise ValueError(
                f"Problem {first}: X has {centers.shape[2]} features, but problem 0 has {shape[1]}."
            )
        stacked[indices] = centers
    return stacked
