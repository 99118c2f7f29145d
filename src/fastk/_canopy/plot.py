"""The plot of canopies."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._plotting import HIGHLIGHT_COLOR, resolve_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Limits on what is drawn. Affects results (the plot only).
_MAX_POINTS = 5000  # rows
_MAX_VALUES = 2**22  # values in the dense copy of those rows
_MAX_CIRCLES = 500  # canopies; above this, no thresholds are drawn
_CIRCLE_VERTICES = 129  # 4n + 1, so that Manhattan outlines include their corners


def plot_canopies(
    ax: Axes | None,
    data: LocalDataset,
    centers: NDArray[np.float64],
    t1: float,
    t2: float,
    metric: str,
) -> Axes:
    """Draw a sample of the rows, the centers and, for at most 2 features, the thresholds."""
    ax = resolve_axes(ax)
    n_points = min(_MAX_POINTS, max(2, _MAX_VALUES // data.n_features))
    points = data.gather_dense(slice(None, None, -(-data.n_samples // n_points)))
    points, projected_centers = _project_to_plane(points, centers)
    ax.scatter(points[:, 0], points[:, 1], s=4, color="0.6", linewidths=0)
    ax.scatter(*projected_centers.T, marker="x", color=HIGHLIGHT_COLOR, zorder=3)
    ax.set_title(f"Canopy: k = {len(centers)}")
    if data.n_features > 2:
        ax.set(xlabel="first principal axis", ylabel="second principal axis")
    elif metric != "cosine" and len(centers) <= _MAX_CIRCLES:
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTICES)
        outline = np.array([np.cos(angles), np.sin(angles)])
        if metric == "manhattan":
            outline /= np.abs(outline).sum(axis=0)
        for name, radius, style, alpha in ("t2", t2, "-", 0.9), ("t1", t1, ":", 0.6):
            x, y = projected_centers.T[:, None, :] + radius * outline[:, :, None]
            circles = ax.plot(x, y, style, color="C0", linewidth=0.8, alpha=alpha)
            circles[0].set_label(f"{name} = {radius:.3g}")
        ax.legend(fontsize="small", loc="upper right")
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def _project_to_plane(
    points: NDArray[np.float64], centers: NDArray[np.float64]
) -> list[NDArray[Any]]:
    """Return both arrays with 2 columns, by PCA of `points` or by zero padding."""
    if points.shape[1] > 2:
        mean = points.mean(axis=0)
        components = np.linalg.svd(points - mean, full_matrices=False).Vh[:2]
        points, centers = (points - mean) @ components.T, (centers - mean) @ components.T
    return [np.pad(rows, [(0, 0), (0, 2 - rows.shape[1])]) for rows in (points, centers)]
