"""`scipy.cluster.vq` on fastk's kernels. A given seed yields the same random draws as in SciPy."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import ClusterError
from scipy.cluster.vq import whiten as scipy_whiten
from scipy.sparse import issparse

from fastk._data.conversion import read_matrix
from fastk._data.local import LocalDataset, as_centers, read_centers
from fastk._data.numeric import FeatureNames, as_real_array, get_result_dtype
from fastk._data.storage import reject_chunked
from fastk._kmeans.code_book import fit_code_book
from fastk._kmeans.seeding import check_n_clusters, select_greedy_seeds
from fastk._kmeans.solver import KMeansSolver
from fastk._primitives.assignment import assign_labels, find_nearest_centers
from fastk._primitives.pca import compute_mean, compute_scatter_matrix
from fastk._primitives.statistics import check_cluster_memory, compute_statistics
from fastk._runtime.threads import run_interruptibly
from fastk._runtime.validation import (
    Rng,
    Seed,
    as_rng,
    check_int,
    check_option,
    check_real,
    reject_masked,
)
lazy from fastk._data.dataframe import is_tabular
lazy from fastk._data.series import is_scalar_series

__all__ = ["ClusterError", "kmeans", "kmeans2", "vq", "whiten"]

_EMPTY_CLUSTER_MESSAGE = (
    "One of the clusters is empty. Re-run kmeans with a different initialization."
)

# The size of a dense block in the covariance sum, in values and at least in rows. It sets the
# summation order. Affects results.
_BLOCK_VALUES = 2**16
_MIN_BLOCK_ROWS = 256


def whiten(obs: Any, check_finite: bool | None = None) -> Any:
    """Divide each feature by its standard deviation, with SciPy's `whiten`.

    Parameters
    ----------
    obs : array-like of shape (n_samples, n_features) or (n_samples,)
        In memory: a Dask collection or an on-disk array raises a TypeError.
    check_finite : bool, optional
        Whether to reject NaN and infinity, as SciPy does by default.

    Returns
    -------
    whitened : array of the shape of `obs`
        A constant feature is unchanged, with a RuntimeWarning.

    Examples
    --------
    >>> whiten([[0.0, 10.0], [4.0, 30.0]])
    array([[0., 1.],
           [2., 3.]])
    """
    reject_chunked("obs", obs)
    return scipy_whiten(obs, check_finite)


def vq(
    obs: Any, code_book: Any, check_finite: bool = True, *, n_threads: int | None = None
) -> tuple[NDArray[np.signedinteger[Any]], NDArray[np.floating]]:
    """Find each observation's nearest code.

    Parameters
    ----------
    obs : array-like of shape (n_samples, n_features) or (n_samples,)
    code_book : array-like of shape (n_codes, n_features) or (n_codes,)
    check_finite : bool, default True
        Accepted as in SciPy. NaN and infinity are always rejected, at no extra cost.
    n_threads : int, optional
        By default, every core that the process may use.

    Returns
    -------
    codes : integer array of shape (n_samples,)
        Ties go to the lowest index.
    distances : array of shape (n_samples,)
        Euclidean, not squared.

    Examples
    --------
    >>> vq([0.0, 4.0, 9.0], [1.0, 10.0])
    (array([0, 0, 1], dtype=int32), array([1., 3., 1.]))
    """
    obs, code_book = _read_argument(obs, "obs"), _read_argument(code_book, "code_book")
    common_dtype = np.promote_types(obs.values.dtype, code_book.values.dtype)
    code_dtype = np.int32 if common_dtype.kind == "f" else np.int64
    distance_dtype = get_result_dtype(common_dtype)
    if not obs.values.size and obs.values.shape == (0, *code_book.values.shape[1:]):
        return np.empty(0, code_dtype), np.empty(0, distance_dtype)
    data = obs.as_local_dataset(n_threads)
    _check_ndim(code_book, obs)
    centers = read_centers(code_book.as_local_dataset(n_threads), data, code_book.name)
    codes, squared_distances = find_nearest_centers(data, centers, None, n_threads)
    distances = np.sqrt(squared_distances, out=squared_distances).astype(distance_dtype, copy=False)
    return codes.astype(code_dtype, copy=False), distances


def kmeans(
    obs: Any,
    k_or_guess: Any,
    iter: int = 20,
    thresh: float = 1e-5,
    check_finite: bool = True,
    *,
    rng: Any = None,
    seed: Seed = None,
    n_threads: int | None = None,
) -> tuple[NDArray[np.floating], np.floating]:
    """Find a code book by k-means. Codes with no assigned observation are dropped.

    Parameters
    ----------
    obs : array-like of shape (n_samples, n_features) or (n_samples,)
    k_or_guess : int or array-like
        The number of codes, which are initialized to random observations; or the initial codes.
    iter : int, default 20
        The number of random initializations; the run with the lowest distortion is returned.
    thresh : float, default 1e-5
        A run stops when the distortion changes by no more than this.
    check_finite : bool, default True
        Accepted as in SciPy. NaN and infinity are always rejected.
    rng : int or Generator, optional
        Passed to `numpy.random.default_rng`.
    seed : int, RandomState or Generator, optional
        SciPy's older argument: an int seeds a `RandomState`.
    n_threads : int, optional
        By default, every core that the process may use.

    Returns
    -------
    code_book : array of shape (n_codes, n_features) or (n_codes,)
    distortion : float
        The mean Euclidean distance from the observations to their nearest codes in `code_book`.

    Examples
    --------
    >>> book, distortion = kmeans([0.0, 2.0, 10.0, 12.0], [0.0, 12.0])
    >>> book, float(distortion)
    (array([ 1., 11.]), 1.0)
    """
    obs, guess = _read_argument(obs, "obs"), _read_argument(k_or_guess, "k_or_guess")
    data = obs.as_local_dataset(n_threads)
    n_init, thresh = check_int("iter", iter, 1), check_real("thresh", thresh, 0)
    generator = _resolve_rng(rng, seed)
    initial_books: Iterable[NDArray[np.float64]]
    if math.prod(guess.values.shape) != 1:
        code_book = _as_code_book(guess, obs, data)
        k, initial_books = len(code_book), [code_book]
    else:
        k = _read_count("k_or_guess", guess.values)
        if k != guess.values:
            raise ValueError(f"A single k_or_guess must be a whole number, got {k_or_guess!r}.")
        initial_books = (_sample_rows(data, k, generator) for _ in range(n_init))
    code_book, distortion = fit_code_book(data, initial_books, k, thresh, n_threads)
    return _match_input_type(obs, data, code_book), data.dtype.type(distortion)


def kmeans2(
    data: Any,
    k: Any,
    iter: int = 10,
    thresh: float = 1e-5,
    minit: str = "random",
    missing: str = "warn",
    check_finite: bool = True,
    *,
    rng: Any = None,
    seed: Seed = None,
    n_threads: int | None = None,
) -> tuple[NDArray[np.floating], NDArray[np.int32]]:
    """Run a fixed number of k-means iterations.

    Parameters
    ----------
    data : array-like of shape (n_samples, n_features) or (n_samples,)
    k : int or array-like
        The number of clusters, or the initial centers.
    iter : int, default 10
    thresh : float
        Unused, as in SciPy.
    minit : {"random", "points", "++", "matrix"}, default "random"
        Start from a Gaussian with the data's mean and covariance, from random rows, by k-means++,
        or from `k` itself.
    missing : {"warn", "raise"}, default "warn"
        An empty cluster keeps its center with a warning, or raises `ClusterError`.
    check_finite : bool, default True
        Accepted as in SciPy. NaN and infinity are always rejected.
    rng : int or Generator, optional
        Passed to `numpy.random.default_rng`.
    seed : int, RandomState or Generator, optional
        SciPy's older argument: an int seeds a `RandomState`.
    n_threads : int, optional
        By default, every core that the process may use.

    Returns
    -------
    centers : array of shape (n_clusters, n_features) or (n_clusters,)
        The means of the clusters that `labels` define.
    labels : int32 array of shape (n_samples,)
        As in SciPy, these are from before the last update of the centers.

    Examples
    --------
    >>> kmeans2([0.0, 2.0, 10.0, 12.0], [0.0, 12.0], minit="matrix")
    (array([ 1., 11.]), array([0, 0, 1, 1], dtype=int32))
    """
    obs, guess = _read_argument(data, "data"), _read_argument(k, "k")
    data = obs.as_local_dataset(n_threads)
    n_iter = check_int("iter", iter, 1)
    check_option("missing", missing, ("warn", "raise"))
    generator = _resolve_rng(rng, seed)
    if minit == "matrix" or math.prod(guess.values.shape) != 1:
        centers = _as_code_book(guess, obs, data)
    else:
        n_clusters = _read_count("k", guess.values)
        if n_clusters != guess.values:
            warnings.warn(f"k={k!r} is not a whole number: using {n_clusters}.", stacklevel=2)
        centers = _init_centers(minit, data, n_clusters, generator, n_threads)

    def handle_empty_cluster(*_: object) -> bool:
        if missing == "raise":
            raise ClusterError(_EMPTY_CLUSTER_MESSAGE)
        warnings.warn(_EMPTY_CLUSTER_MESSAGE, stacklevel=2)
        return False  # keep the previous center

    # The labels that SciPy returns are those from before the last update of the centers.
    if n_iter > 1:
        solver = KMeansSolver(
            data,
            len(centers),
            max_iter=n_iter - 1,
            tol=0,
            relocation=handle_empty_cluster,
            dtype=np.dtype(np.float64),
            n_threads=n_threads,
        )
        result = solver.fit_from_centers([centers], generator)
        centers, labels = result.centers.astype(np.float64), result.labels
    else:
        labels = assign_labels(data, centers, n_threads)
    statistics = compute_statistics(data, labels, len(centers), n_threads)
    if not statistics.weights.all():
        handle_empty_cluster()
    centers = np.where(statistics.weights[:, None] > 0, statistics.means, centers)
    return _match_input_type(obs, data, centers), labels


def _init_centers(
    minit: str, data: LocalDataset, k: int, rng: Rng, n_threads: int | None
) -> NDArray[np.float64]:
    check_option("minit", minit, ("random", "points", "++", "matrix"))
    check_cluster_memory(k, data.n_features)
    if minit == "points":
        return _sample_rows(data, k, rng)
    if minit == "++":
        first_center = data.gather_dense(rng.choice(data.n_samples, 1))
        return select_greedy_seeds(data, k, rng, n_threads, given=first_center, n_trials=1)[0]
    return _sample_gaussian(data, k, rng, n_threads)


def _sample_rows(data: LocalDataset, k: int, rng: Rng) -> NDArray[np.float64]:
    return data.gather_dense(rng.choice(data.n_samples, check_n_clusters(k, data), replace=False))


def _sample_gaussian(
    data: LocalDataset, k: int, rng: Rng, n_threads: int | None
) -> NDArray[np.float64]:
    """Sample `k` points from the normal distribution with the data's mean and covariance."""
    mean = compute_mean(data, n_threads)
    # Each branch finds a `factor` such that `factor.T @ factor` is the scatter matrix.
    if data.n_features > data.n_samples:
        centered = data.gather_dense(slice(None)) - mean
        _, singular_values, axes = run_interruptibly(
            lambda matrix: np.linalg.svd(matrix, full_matrices=False), centered
        )
        factor = singular_values[:, None] * axes
    else:
        block_rows = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES // data.n_features)
        scatter = compute_scatter_matrix(data, mean, block_rows)
        try:
            factor = run_interruptibly(np.linalg.cholesky, scatter).T
        except np.linalg.LinAlgError:  # a feature is constant, or linearly dependent on others
            eigenvalues, axes = run_interruptibly(np.linalg.eigh, scatter)
            factor = (axes * np.sqrt(eigenvalues.clip(0))).T
    points: NDArray[np.float64] = rng.standard_normal((k, len(factor))) @ factor
    return points / math.sqrt(max(data.n_samples - 1, 1)) + mean


def _resolve_rng(rng: Any, seed: Seed) -> Rng:
    if rng is None:
        return as_rng(seed)
    if seed is not None:
        raise TypeError(f"Pass rng or seed, not both: got {rng=} and {seed=}.")
    return np.random.default_rng(rng)


def _read_count(name: str, value: Any) -> int:
    return int(check_real(name, value.item(), 1))


@dataclass(slots=True)
class _Argument:
    """An argument as an array of any rank or a sparse matrix, with its feature names."""

    values: Any
    name: str
    feature_names: FeatureNames | None = None

    def as_local_dataset(self, n_threads: int | None) -> LocalDataset:
        """Return the argument as a dataset. A 1-D array is a single feature."""
        values = self.values[:, None] if self.values.ndim == 1 else self.values
        matrix, _ = read_matrix(values, self.name)
        return LocalDataset(matrix, None, None, self.name, self.feature_names, n_threads)


def _read_argument(values: Any, name: str) -> _Argument:
    if type(values) is np.ndarray or isinstance(values, int):
        return _Argument(np.asarray(values), name)
    reject_chunked(name, values)
    reject_masked(name, values)
    if not (is_tabular(values) or issparse(values)) or is_scalar_series(values, name):
        return _Argument(as_real_array(values, name), name)
    if 0 in (shape := getattr(values, "shape", ())):
        return _Argument(np.empty(shape), name)
    matrix, feature_names = read_matrix(values, name)
    return _Argument(matrix, name, feature_names)


def _check_ndim(code_book: _Argument, obs: _Argument) -> None:
    if code_book.values.ndim != obs.values.ndim:
        raise ValueError(
            f"{obs.name} is {obs.values.ndim}-dimensional, but {code_book.name} has shape "
            f"{code_book.values.shape}."
        )


def _as_code_book(code_book: _Argument, obs: _Argument, data: LocalDataset) -> NDArray[np.float64]:
    _check_ndim(code_book, obs)
    return as_centers(code_book.as_local_dataset(1), data, code_book.name)


def _match_input_type(
    obs: _Argument, data: LocalDataset, centers: NDArray[np.float64]
) -> NDArray[np.floating]:
    """Return `centers` with the `ndim` and the float dtype of the observations."""
    return (centers[:, 0] if obs.values.ndim == 1 else centers).astype(data.dtype)
