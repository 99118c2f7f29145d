"""Canopy clustering."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._canopy.plot import plot_canopies
from fastk._canopy.thresholds import select_tight_threshold
from fastk._data.local import LocalDataset, as_local_dataset
from fastk._primitives.radius_index import RadiusIndex
from fastk._runtime.validation import Seed, as_rng, check_memory, check_option, check_real

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_THRESHOLD_RATIO = 1.5  # t1 / t2, unless both are given. Affects results.


class CanopyMembers(Sequence[NDArray[np.int64]]):
    """Each canopy's row indices, computed on access: storing them takes O(k * n_samples)."""

    def __init__(
        self, index: RadiusIndex, center_indices: NDArray[np.int64], radius: float
    ) -> None:
        self._index, self._center_indices, self._radius = index, center_indices, radius

    def __len__(self) -> int:
        return len(self._center_indices)

    @overload
    def __getitem__(self, position: int) -> NDArray[np.int64]: ...
    @overload
    def __getitem__(self, position: slice) -> CanopyMembers: ...
    def __getitem__(self, position: int | slice) -> NDArray[np.int64] | CanopyMembers:
        if isinstance(position, slice):
            return CanopyMembers(self._index, self._center_indices[position], self._radius)
        return self._find_members(int(self._center_indices[position]))

    def __iter__(self) -> Iterator[NDArray[np.int64]]:
        return map(self._find_members, self._center_indices.tolist())

    def _find_members(self, center_index: int) -> NDArray[np.int64]:
        neighbors = self._index.query_radius(center_index, self._radius)
        # Under cosine, a zero row is at distance 1 from every row, including itself.
        return neighbors if len(neighbors) else np.array([center_index])

    def __repr__(self) -> str:
        return f"<the rows of each of {len(self):,} canopies>"


@dataclass(frozen=True, eq=False, repr=False)
class Canopies:
    """The result of `canopy`.

    Attributes
    ----------
    k : int
        The number of canopies.
    centers : ndarray of shape (k, n_features)
        The rows selected as centers; unit vectors under the cosine metric.
    center_indices : ndarray of shape (k,)
        Their row indices.
    members : sequence of k ndarrays
        For each canopy, the sorted indices of the rows closer than `t1` to its center. They are
        computed on access, so leave X unchanged while you use them.
    t1, t2 : float
        The loose and the tight threshold.
    metric : str
        The distance metric.

    Examples
    --------
    >>> import fastk
    >>> fastk.canopy([[0], [1], [3], [9]], t1=4, t2=2)
    Canopy: k = 3 (t1 = 4, t2 = 2, euclidean)
    """

    k: int
    centers: NDArray[np.float64]
    center_indices: NDArray[np.int64]
    members: Sequence[NDArray[np.int64]]
    t1: float
    t2: float
    metric: str
    _data: LocalDataset

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the rows and canopies, on `ax` or a new figure, and return the axes.

        Data with more than two columns is projected on its two principal axes.
        """
        return plot_canopies(ax, self._data, self.centers, self.t1, self.t2, self.metric)

    def __repr__(self) -> str:
        return f"Canopy: k = {self.k} (t1 = {self.t1:.4g}, t2 = {self.t2:.4g}, {self.metric})"


def canopy(
    X: ArrayLike | LocalDataset,
    t1: float | None = None,
    t2: float | None = None,
    *,
    metric: Literal["euclidean", "manhattan", "cosine"] = "euclidean",
    shuffle: bool = False,
    random_state: Seed = None,
    n_threads: int | None = None,
) -> Canopies:
    """Cover the rows with overlapping canopies (McCallum, Nigam and Ungar, 2000).

    The rows are visited in order. A row at distance `t2` or more from all earlier centers becomes
    a center, and its canopy contains every row closer than `t1`. The number of canopies therefore
    depends only on `t2` and the row order.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data.
    t1 : float, optional
        The loose threshold, above `t2`; by default, ``1.5 * t2``.
    t2 : float, optional
        The tight threshold, above 0; by default, ``t1 / 1.5``. If neither is given, `t2` is the
        value of a geometric grid whose centers give the best silhouette on a sample.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
        The distance metric.
    shuffle : bool, default=False
        Visit the rows in random order, not as given.
    random_state : int, RandomState or Generator, optional
        Seeds the shuffle.
    n_threads : int, optional
        The number of threads; by default, all that are available.

    Returns
    -------
    Canopies
        With `k`, `centers`, `members`, `t1`, `t2` and `plot`.

    Examples
    --------
    >>> import fastk
    >>> result = fastk.canopy([[0], [1], [3], [9]], t1=4, t2=2)
    >>> result.k, [rows.tolist() for rows in result.members]
    (3, [[0, 1, 2], [0, 1, 2], [3]])
    """
    check_option("metric", metric, ("euclidean", "manhattan", "cosine"))
    t1, t2 = _check_threshold("t1", t1), _check_threshold("t2", t2)
    if t1 is not None and t2 is not None and t1 <= t2:
        raise ValueError(f"t1 must exceed t2, got t1={t1} and t2={t2}.")
    rng = as_rng(random_state)
    data = as_local_dataset(X, metric=metric, n_threads=n_threads)
    index = RadiusIndex(data, metric, n_threads)
    visit_order = rng.permutation(data.n_samples) if shuffle else None
    if t2 is None and t1 is not None:
        t2 = t1 / _THRESHOLD_RATIO
    t2 = t2 or select_tight_threshold(data, index, visit_order, metric, n_threads)
    t1 = t1 or t2 * _THRESHOLD_RATIO

    center_indices = index.compute_cover(visit_order, t2)
    k = len(center_indices)
    center_bytes = k * data.n_features * np.dtype(np.float64).itemsize
    check_memory(center_bytes, f"t2={t2:g} gives {k:,} centers: increase t2.")
    centers, members = data.gather_dense(center_indices), CanopyMembers(index, center_indices, t1)
    return Canopies(k, centers, center_indices, members, t1, t2, metric, data)


def _check_threshold(name: str, value: float | None) -> float | None:
    if value is None:
        return None
    if check_real(name, value, 0.0) == 0:
        raise ValueError(f"{name} must be above 0, got {value}.")
    return float(value)
