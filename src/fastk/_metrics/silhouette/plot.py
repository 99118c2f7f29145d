"""Plots of silhouettes."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastk._metrics.silhouette.exact import silhouette_samples
from fastk._plotting import resolve_axes
from fastk._runtime.validation import as_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BARS = 500  # bars per cluster; above it, a bar is the mean of several rows. Affects results.
_CLUSTER_SPACING = 0.1  # gap between clusters, in mean cluster sizes. Affects results.


def plot_interval(ax: Axes | None, value: float, low: float, high: float) -> Axes:
    """Draw `value` and its confidence interval on an axis from -1 to 1."""
    ax = resolve_axes(ax)
    ax.axvspan(low, high, alpha=0.3)
    ax.axvline(value, linewidth=1)
    title = f"Silhouette: {value:.3f} ({low:.3f} to {high:.3f})"
    ax.set(title=title, xlabel="mean silhouette", xlim=(-1, 1), yticks=[])
    return ax


def plot_silhouette(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    ax: Axes | None = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> Axes:
    """Draw every row's silhouette, sorted within its cluster, with the mean marked.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data.
    labels : array-like of shape (n_samples,)
        Each row's cluster.
    metric : str, default="euclidean"
        The distance, as in `silhouette_samples`.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.
    n_threads : int, optional
        Threads to use; by default, all that are available.
    progress : bool, optional
        Show a progress bar; by default, only for a slow call in a terminal or notebook.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import fastk
    >>> fastk.plot_silhouette([[0], [1], [10], [11]], ["a", "a", "b", "b"]).get_title()
    'Silhouette: mean 0.900'
    """
    scores = silhouette_samples(X, labels, metric=metric, n_threads=n_threads, progress=progress)
    labels = as_labels(labels, len(scores))
    classes, sizes = np.unique(labels, return_counts=True)
    clusters = np.split(scores[np.lexsort((-scores, labels))], sizes.cumsum()[:-1])
    spacing = _CLUSTER_SPACING * sizes.mean()
    tops = (sizes + spacing).cumsum() - sizes

    ax = resolve_axes(ax)
    for top, cluster, color in zip(tops, clusters, itertools.cycle(range(10))):
        edges = np.linspace(0, len(cluster), min(len(cluster), _MAX_BARS) + 1).astype(int)
        bars = np.add.reduceat(cluster, edges[:-1]) / np.diff(edges)
        ax.stairs(bars, top + edges, orientation="horizontal", fill=True, color=f"C{color}")
    ax.axvline(scores.mean(), color="black", linestyle="--", linewidth=1)
    ax.set_yticks(tops + sizes / 2, list(map(str, classes)), parse_math=False)
    ax.set(title=f"Silhouette: mean {scores.mean():.3f}", xlabel="silhouette", ylabel="cluster")
    ax.set(xlim=(scores.min(initial=0) - 0.05, 1.0), ylim=(tops[-1] + sizes[-1] + spacing, 0))
    return ax
