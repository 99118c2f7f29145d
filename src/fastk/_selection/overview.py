"""The figure of `Choice.plot`: the recommended clustering, the ranking of k, and the curves."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
lazy from matplotlib import pyplot

from fastk._inspection.clustering import Clustering
from fastk._inspection.plot import COLORS, draw_clustering
from fastk._plotting import HIGHLIGHT_COLOR, create_figure
from fastk._primitives.assignment import assign_labels
from fastk._runtime.validation import as_rng

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each of these constants affects the picture, and nothing else.
_FIGURE_SIZE = (13, 6.5)  # inches
_ALTERNATIVE_COLOR = "0.65"
_LOG_AXIS_MIN_K = 30  # the k axis is logarithmic if it extends beyond this, and spans a decade


def plot_overview(choice: Any, ax: Axes | None) -> Figure:
    """Draw the `Choice` in place of `ax`, or on a new figure, and return the figure."""
    if ax is None:
        ax = create_figure(figsize=_FIGURE_SIZE)[1]
    figure, subplot_spec = ax.get_figure(), ax.get_subplotspec()
    if figure is None or subplot_spec is None:
        raise ValueError("ax must be a subplot, so that the overview can replace it.")
    ax.remove()
    halves = subplot_spec.subgridspec(1, 2, width_ratios=(3, 2))
    curves = _get_curves(choice)
    cells = halves[1].subgridspec(1 + len(curves), 1, height_ratios=[1.8] + [1] * len(curves))

    _draw_clusters(figure.add_subplot(halves[0]), choice)
    _draw_ranking(figure.add_subplot(cells[0]), choice)
    axes = [figure.add_subplot(cells[1])]
    axes += [figure.add_subplot(cells[1 + row], sharex=axes[0]) for row in range(1, len(curves))]
    for curve_ax, (label, curve) in zip(axes, curves.items(), strict=True):
        _draw_curve(curve_ax, label, curve, choice)
    _format_k_axis(axes, choice.k_values)

    root = figure.figure
    vars(root)["_repr_mimebundle_"] = functools.partial(_close_inline_figure, root)
    return root


def _get_curves(choice: Any) -> dict[str, Any]:
    curves = {
        "SSE": choice.log_elbow,
        "gap": choice.gap,
        "silhouette": choice.silhouette,
        "Calinski-\nHarabasz": choice.calinski_harabasz,
        "Davies-\nBouldin": choice.davies_bouldin,
    }
    return {label: curve for label, curve in curves.items() if curve is not None}


def _draw_clusters(ax: Axes, choice: Any) -> None:
    """Draw the recommended clustering or, if k is 1, the best alternative."""
    k, title = choice.k, f"Recommended: k = {choice.k} ({choice.structure} clusters)"
    if k == 1:
        title = "Recommended: k = 1 (no cluster structure)"
        if choice.alternatives:
            k = choice.alternatives[0].k
            title += f"\nShown: the best alternative, k = {k}"
    sample = choice._sample
    if k == 1:
        labels = np.zeros(sample.n_samples, np.int32)
    else:
        labels = assign_labels(sample, choice._centers[k], sample.n_threads)
    clustering = Clustering(sample, labels, n_threads=sample.n_threads)
    draw_clustering(clustering, ax, as_rng(0), show_counts=False)
    ax.set_title(title, fontweight="bold")


def _draw_ranking(ax: Axes, choice: Any) -> None:
    """Draw a bar for each alternative's score, best first."""
    k_values = [alternative.k for alternative in choice.alternatives]
    scores = [alternative.score for alternative in choice.alternatives]
    colors = [HIGHLIGHT_COLOR if k == choice.k else _ALTERNATIVE_COLOR for k in k_values]
    ax.bar_label(ax.barh(range(len(scores)), scores, color=colors), fmt="%.2f", padding=3)
    ax.set_yticks(range(len(scores)), [f"k = {k}" for k in k_values])
    ax.set(title="Ranking by score" if scores else "No k above 1 was scored", xticks=[])
    ax.margins(x=0.2)
    ax.invert_yaxis()


def _draw_curve(ax: Axes, label: str, curve: Any, choice: Any) -> None:
    """Draw `curve`, with a ring at the k that its own rule selects."""
    errors = getattr(curve, "errors", None)
    ax.errorbar(curve.k_values, curve.scores, errors, fmt=".-", color=COLORS[0], elinewidth=1)
    is_selected = curve.k_values == curve.k
    ax.plot(curve.k_values[is_selected], curve.scores[is_selected], "ko", fillstyle="none", ms=9)
    ax.set_ylabel(label)
    ax.text(1.01, 0.5, f"\N{WHITE CIRCLE} k = {curve.k}", transform=ax.transAxes, va="center")
    ax.margins(y=0.15)
    ax.locator_params(axis="y", nbins=3)
    _mark_alternatives(ax, choice)


def _mark_alternatives(ax: Axes, choice: Any) -> None:
    for k, _ in choice.alternatives:
        if k != choice.k:
            ax.axvline(k, color=_ALTERNATIVE_COLOR, linestyle=":", linewidth=0.8, zorder=0)
    ax.axvline(choice.k, color=HIGHLIGHT_COLOR, linestyle="--", linewidth=1, zorder=0)


def _format_k_axis(axes: list[Axes], k_values: Any) -> None:
    """Set the ticks of the shared k axis, and label them under the last of `axes` only."""
    ax, min_k, max_k = axes[-1], k_values[0], k_values[-1]
    if max_k > max(_LOG_AXIS_MIN_K, 10 * min_k):
        ticks = [step * 10**power for power in range(len(str(max_k))) for step in (1, 2, 5)]
        ticks = [tick for tick in ticks if min_k <= tick <= max_k]
        ax.set_xscale("log")
        ax.set_xticks(ticks, list(map(str, ticks)))
        ax.set_xticks([], minor=True)
    else:
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_xlabel("k")
    for upper_ax in axes[:-1]:
        upper_ax.tick_params(labelbottom=False)
    ax.figure.align_ylabels(axes)


def _close_inline_figure(figure: Figure, **options: Any) -> dict[str, Any]:
    """Deregister `figure` from pyplot when IPython displays it as the value of a cell.

    The inline backend would otherwise display it again, with the other open figures. The empty
    bundle leaves the rendering to IPython's own formatters.
    """
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)
    return {}
