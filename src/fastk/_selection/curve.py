"""The result of scoring each value of k."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from fastk._plotting import HIGHLIGHT_COLOR, resolve_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The k axis is logarithmic if both limits are exceeded.
_MAX_LINEAR_K = 30  # the largest k. Affects results.
_MAX_LINEAR_RATIO = 10  # the largest k divided by the smallest. Affects results.


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """One method's score at each k, and the k that it selects.

    Attributes
    ----------
    method : str
        The method's name.
    k : int
        The selected number of clusters.
    k_values : ndarray of int
        The values of k that were scored, in ascending order.
    scores : ndarray of float
        The score at each of `k_values`; NaN where the method defines none.
    sample_indices : ndarray of int, or None
        The rows of X that a sweep sampled, to which the scores refer; None if it drew no sample.

    Examples
    --------
    >>> import fastk
    >>> fastk.silhouette_sweep([[0], [1], [10], [11]], [2, 3], random_state=0)
    Silhouette: k = 2
      k     score
      2  0.899749  <-
      3  0.447222
    """

    method: str
    k: int
    k_values: NDArray[np.int64]
    scores: NDArray[np.float64]
    sample_indices: NDArray[np.int64] | None = field(default=None, kw_only=True)

    @classmethod
    def from_best_score(
        cls, method: str, k_values: list[int], scores: NDArray[np.float64], *, sign: int = 1
    ) -> Self:
        """Select the k that maximizes ``sign * scores``, or 1 if all scores are NaN."""
        k = 1 if np.isnan(scores).all() else k_values[int(np.nanargmax(sign * scores))]
        return cls(method, k, np.array(k_values), scores)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve with `k` marked, on `ax` or a new figure, and return the axes."""
        return plot_curve(ax, self.method, self.k, self.k_values, self.scores)

    def _get_columns(self) -> dict[str, NDArray[np.float64]]:
        return {"score": self.scores}

    def __repr__(self) -> str:
        columns = [["k", *map(str, self.k_values)]]
        for name, values in self._get_columns().items():
            columns.append([name, *(f"{value:.6g}" for value in values)])
        padded = [[cell.rjust(max(map(len, cells)) + 2) for cell in cells] for cells in columns]
        marks = ["", *("  <-" if k == self.k else "" for k in self.k_values)]
        rows = map("".join, zip(*padded, marks, strict=True))
        title = f"{self.method}: k = {self.k}"
        if self.sample_indices is not None:
            title += f", on a sample of {len(self.sample_indices):,} rows"
        return "\n".join([title, *rows])


def plot_curve(
    ax: Axes | None,
    method: str,
    k: int,
    k_values: NDArray[np.int64],
    scores: NDArray[np.float64],
    *,
    label: str = "score",
    errors: NDArray[np.float64] | None = None,
) -> Axes:
    """Draw `scores` against `k_values`, with `k` marked."""
    ax = resolve_axes(ax)
    ax.errorbar(k_values, scores, errors, marker="o", markersize=3, elinewidth=1)
    ax.axvline(k, color=HIGHLIGHT_COLOR, linestyle="--", linewidth=1)
    ax.plot(k_values[k_values == k], scores[k_values == k], "o", color=HIGHLIGHT_COLOR, zorder=3)
    ax.set(title=f"{method}: k = {k}", xlabel="k", ylabel=label)
    if k_values[-1] > _MAX_LINEAR_K and _MAX_LINEAR_RATIO * k_values[0] < k_values[-1]:
        ticks = [step * 10**power for power in range(7) for step in (1, 2, 5)]
        ticks = [tick for tick in ticks if k_values[0] <= tick <= k_values[-1]]
        ax.set_xscale("log")
        ax.set_xticks(ticks, list(map(str, ticks)))
        ax.set_xticks([], minor=True)
    else:
        ax.locator_params(axis="x", integer=True)
    return ax
