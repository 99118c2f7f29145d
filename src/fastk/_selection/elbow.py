"""The elbow method."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.local import as_local_dataset
from fastk._runtime.progress import show_progress_bar
from fastk._runtime.validation import KMEANS_METRICS, Seed, as_rng, check_option
from fastk._selection.curvature import compute_sharpness
from fastk._selection.curve import Curve, plot_curve
from fastk._selection.k_grid import check_k_values, fit_k_grid
from fastk._selection.path import FitOptions, KMeansPath
from fastk._selection.sweep_input import sample_sweep_input

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class ElbowCurve(Curve):
    """The result of `elbow`: a `Curve` whose scores are the SSE.

    Attributes
    ----------
    method, k, k_values, scores, sample_indices
        As in `Curve`.
    sharpness : ndarray of float
        The SSE decrease up to each k, divided by the largest later decrease; 0 at k=1.
    scale : {"linear", "log"}
        The scale on which the decreases were measured.

    Examples
    --------
    >>> import fastk
    >>> fastk.elbow([[0], [2], [10], [12]], [1, 2], random_state=0).sharpness
    array([ 0., 50.])
    """

    sharpness: NDArray[np.float64]
    scale: str

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the SSE with the elbow marked, on `ax` or a new figure, and return the axes."""
        ax = plot_curve(ax, self.method, self.k, self.k_values, self.scores, label="SSE")
        if self.scale == "log" and self.scores.any():
            ax.set_yscale("log")
        return ax

    def _get_columns(self) -> dict[str, NDArray[np.float64]]:
        return {"SSE": self.scores, "sharpness": self.sharpness}


def elbow(
    X: ArrayLike,
    k_values: Iterable[int] | None = None,
    *,
    scale: Literal["linear", "log"] = "linear",
    metric: Literal["euclidean", "cosine"] = "euclidean",
    sample_weight: ArrayLike | None = None,
    sample_size: int | None = None,
    n_init: int = 1,
    refine: bool = True,
    random_state: Seed = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> ElbowCurve:
    """Choose k where the sum of squared errors (SSE) stops decreasing quickly.

    The elbow is the k whose SSE decrease is the largest multiple of every later decrease. Later
    decreases shrink, so extending `k_values` along a flat curve does not change the result. Every
    curve has an elbow, even that of noise: `choose_k` also tests whether it is significant.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data.
    k_values : iterable of int, optional
        The values of k to try. By default, a geometric grid from 1 to ``sqrt(2 * n_samples)``,
        at most 200, with every k next to the sharpest elbows.
    scale : {"linear", "log"}, default="linear"
        Measure decreases in SSE, which favours a few large clusters, or in its logarithm, which
        favours the finest well-separated ones.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine" the fits are spherical k-means, and the scores are sums of cosine distances,
        as `KMeans.inertia_` is.
    sample_weight : array-like of shape (n_samples,), optional
        An integer weight counts as that many copies of the row; 0 excludes it.
    sample_size : int, optional
        Use a random sample of this many rows. By default, all rows of data in memory, and 20,000
        of a Dask collection or an on-disk array.
    n_init : int, default=1
        The number of initializations at each k.
    refine : bool, default=True
        Warm-start the first initialization from the fit at the previous k, and refine it as
        ``KMeans(refine=True)`` does. False gives plain, independent fits.
    random_state : int, RandomState or Generator, optional
        Seeds the fits.
    n_threads : int, optional
        Threads to use; by default, all that are available.
    progress : bool, optional
        Show a progress bar; by default, only for a slow call in a terminal or notebook.

    Returns
    -------
    ElbowCurve
        With `k`, `k_values`, `scores` (the SSE), `sharpness` and `plot`.

    Examples
    --------
    >>> import fastk
    >>> from sklearn.datasets import load_iris
    >>> result = fastk.elbow(load_iris().data[:, 2:], range(1, 9), random_state=0)
    >>> result.k, result.scores[:2].round(2)
    (2, array([550.9 ,  86.39]))
    """
    check_option("scale", scale, ("linear", "log"))
    options = FitOptions.from_arguments(n_init, refine, n_threads)
    rng = as_rng(random_state)
    X, sample_weight, sample_indices = sample_sweep_input(X, sample_weight, sample_size, rng)
    data = as_local_dataset(
        X, sample_weight, metric=check_option("metric", metric, KMEANS_METRICS), n_threads=n_threads
    )
    requested = check_k_values(k_values, data.n_samples)
    with show_progress_bar(progress, "elbow") as report_progress:
        path, grid = fit_k_grid(data, requested, options, rng, report_progress, for_elbows=True)
    curve = compute_elbow_curve(path, grid, scale)
    return replace(curve, sample_indices=sample_indices)


def compute_elbow_curve(path: KMeansPath, k_values: list[int], scale: str) -> ElbowCurve:
    """Return the elbow curve of the fits in `path`."""
    sharpness = compute_sharpness(path, k_values, log=scale == "log")
    method = "Log elbow" if scale == "log" else "Elbow"
    k = k_values[int(sharpness.argmax())]
    # A cosine distance is half the squared distance between unit rows.
    scores = path.get_sse(k_values) / (2 if path.data.is_normalized else 1)
    return ElbowCurve(method, k, np.array(k_values), scores, sharpness, scale)
