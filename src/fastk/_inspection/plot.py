"""`plot_clusters`: a scatter plot of a clustering, or a histogram if it has one feature."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._inspection.clustering import Clustering, read_clustering
from fastk._inspection.formatting import format_label, format_number, format_share
from fastk._inspection.projection import Projection, project_clustering
from fastk._plotting import create_figure
from fastk._runtime.validation import KMEANS_METRICS, Rng, Seed, as_rng, check_option

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each of these constants affects the picture, and nothing else.
# Okabe and Ito's palette for color-blind readers, with gray for black and a darker yellow.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555", "#C9BC1F")
# Each marker's area factor, which gives all of them the same amount of ink.
_MARKERS = {"o": 1.0, "s": 0.8, "^": 1.5, "D": 0.8, "v": 1.5, "P": 1.4, "X": 1.4, "*": 2.6}
_MAX_LABELED_CLUSTERS = len(COLORS) * len(_MARKERS)  # the largest; each has a style of its own
_MAX_LEGEND_ROWS = 25
_MAX_INSET_LEGEND_ROWS = 10  # a longer legend would cover the points
_MAX_LABEL_LENGTH = 20  # characters
_MARKER_AREA_LIMITS = (7, 36)  # square points
_TOTAL_MARKER_AREA = 20_000  # square points, shared by all markers within those limits
_LABEL_DISTANCES = (1, 2, 3, 4, 6)  # label heights from a center, tried in this order
_LABEL_ANGLE_COUNT = 12  # directions tried at each distance
_BULK_QUANTILES = (0.05, 0.95)
_MIN_BULK_FRACTION = 0.35  # of a linear axis, between those quantiles
_HISTOGRAM_BIN_LIMITS = (10, 100)


def plot_clusters(
    X: Any,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
    feature_names: Iterable[Hashable] | None = None,
    sample_weight: ArrayLike | None = None,
    metric: str = "euclidean",
    random_state: Seed = 0,
    n_threads: int | None = None,
) -> Axes:
    """Draw the rows by cluster, with each cluster's mean and size.

    Two features are drawn as they are, and one as a stacked histogram. More are projected on the
    two linear directions that best separate the clusters (linear discriminants), and each axis
    names the features that increase (+) or decrease (-) most along it. Of large data, a sample
    with rows from every cluster is drawn; the means and sizes are those of all rows.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
        The text and categorical columns of a data frame are ignored.
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any sortable values.
    ax : matplotlib Axes, optional
        By default, those of a new figure.
    feature_names : sequence, optional
        One name for each column; by default, those of a data frame.
    sample_weight : array-like of shape (n_samples,), optional
        Weights the means, sizes and directions. A row of weight 0 is not drawn.
    metric : {"euclidean", "cosine"}, default "euclidean"
        With "cosine", rows are scaled to length 1, and rows of zeros are not drawn.
    random_state : int, RandomState, Generator or None, default 0
        Seeds the sample.
    n_threads : int, optional
        By default, every core that the process may use.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> X = [[20, 1], [22, 2], [60, 8], [64, 9]]
    >>> ax = plot_clusters(X, ["a", "a", "b", "b"], feature_names=["age", "visits"])
    >>> ax.get_title(), ax.get_xlabel()
    ('2 clusters', 'age')
    """
    check_option("metric", metric, KMEANS_METRICS)
    clustering, _ = read_clustering(X, labels, feature_names, sample_weight, metric, n_threads)
    return draw_clustering(clustering, ax, as_rng(random_state))


def draw_clustering(
    clustering: Clustering, ax: Axes | None, rng: Rng, *, show_counts: bool = True
) -> Axes:
    """Draw `clustering`. Without `show_counts`, the legend gives each size as a share only."""
    projection, sizes = project_clustering(clustering, rng), clustering.sizes
    labeled = np.argsort(-sizes, kind="stable")[:_MAX_LABELED_CLUSTERS]
    legend_columns = -(-len(labeled) // _MAX_LEGEND_ROWS)
    if ax is None:
        ax = create_figure(figsize=(6 + 1.8 * legend_columns, 4.6 + 0.7 * legend_columns))[1]
    styles = _assign_styles(projection.centers, labeled)
    draw = _draw_histogram if projection.points.shape[1] == 1 else _draw_points
    handles, positions = draw(ax, projection, styles)

    title = f"{len(sizes):,} cluster{'s' * (len(sizes) > 1)}"
    if show_counts and len(projection.points) < clustering.data.n_samples:
        title += f" ({len(projection.points):,} of {clustering.data.n_samples:,} rows drawn)"
    ax.set_title(title)
    ax.set_xlabel(projection.axis_labels[0], parse_math=False)
    if clustering.data.n_features > 2:
        _compress_tails(ax, projection)

    names = {j: format_label(clustering.labels[j], _MAX_LABEL_LENGTH) for j in labeled.tolist()}
    entries = {}
    for j in sorted(names):
        share = format_share(sizes[j] / sizes.sum())
        size = f"{format_number(float(sizes[j]))} ({share})" if show_counts else share
        entries[handles[styles[j]]] = f"{names[j]}: {size}"
    title = "cluster: size" if len(names) == len(sizes) else f"the {len(names)} largest: size"
    _draw_legend(ax, entries, title, legend_columns)
    _label_centers(ax, positions[labeled], list(names.values()), styles[labeled])
    return ax


def _get_color(style: int) -> str:
    return COLORS[style % len(COLORS)]


def _get_marker(style: int) -> str:
    """Return a marker such that the first 8 styles, and any two of one color, differ in it."""
    return list(_MARKERS)[(style + style // len(COLORS)) % len(_MARKERS)]


def _assign_styles(centers: NDArray[np.float64], labeled: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return each cluster's style index: distinct among `labeled`, with neighbors' colors apart."""
    styles = np.arange(len(centers)) % _MAX_LABELED_CLUSTERS
    if len(centers) <= len(COLORS):
        return styles
    positions = (centers - centers[0]) / np.where(np.ptp(centers, 0) > 0, np.ptp(centers, 0), 1)
    # From each center to the nearest center that has each color.
    distances = np.full((len(centers), len(COLORS)), np.inf)
    use_counts = np.zeros(len(COLORS), np.intp)
    for j in labeled:
        color = np.where(use_counts < len(_MARKERS), distances[j], -1).argmax()
        styles[j] = color + len(COLORS) * use_counts[color]
        use_counts[color] += 1
        new_distances = np.linalg.norm(positions - positions[j], axis=1)
        distances[:, color] = np.minimum(distances[:, color], new_distances)
    return styles


def _draw_points(
    ax: Axes, projection: Projection, styles: NDArray[np.intp]
) -> tuple[dict[int, Any], NDArray[np.float64]]:
    """Draw a scatter plot. Return the artist of each style, and the positions of the centers."""
    point_styles = styles[projection.codes]
    area = np.clip(_TOTAL_MARKER_AREA / len(point_styles), *_MARKER_AREA_LIMITS)
    (x, y), counts = projection.points.T, np.bincount(point_styles)
    handles = {
        style: ax.scatter(
            x[point_styles == style],
            y[point_styles == style],
            s=area * _MARKERS[_get_marker(style)],
            color=_get_color(style),
            marker=_get_marker(style),
            alpha=0.75,
            linewidths=0,
            snap=False,  # snapping to pixels can shrink a small marker to nothing
        )
        for style in np.argsort(-counts, kind="stable").tolist()  # small clusters on top
        if counts[style]
    }
    center_area = 50 if len(styles) <= _MAX_INSET_LEGEND_ROWS else 16
    x, y = projection.centers.T
    ax.scatter(x, y, s=center_area, c="black", edgecolors="white", zorder=3)
    ax.set_ylabel(projection.axis_labels[1], parse_math=False)
    return handles, projection.centers


def _compress_tails(ax: Axes, projection: Projection) -> None:
    """Give a projected axis an asinh scale if a few rows would squeeze the rest into a corner."""
    axes = (ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale)
    for values, (axis, set_scale) in zip(projection.points.T, axes, strict=True):
        bulk_width = np.ptp(
            np.quantile(values, _BULK_QUANTILES, weights=projection.weights, method="inverted_cdf")
        )
        if 0 < bulk_width < _MIN_BULK_FRACTION * np.ptp(values):
            set_scale("asinh", linear_width=bulk_width / 4)
            # 0, and the powers of 10 times 1 and 3 that lie beyond the linear region.
            ticks = np.outer(10.0 ** (np.floor(np.log10(bulk_width)) + np.arange(-1, 4)), [1, 3])
            ticks = np.concatenate([[0], *np.outer([-1, 1], ticks[ticks > bulk_width / 8])])
            ticks = np.sort(ticks[(values.min() <= ticks) & (ticks <= values.max())])
            axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
            axis.set_ticks([], minor=True)
            axis.set_label_text(axis.get_label_text().replace("\n", " (asinh scale)\n"))


def _draw_histogram(
    ax: Axes, projection: Projection, styles: NDArray[np.intp]
) -> tuple[dict[int, Any], NDArray[np.float64]]:
    """Draw a stacked histogram. Return the artist of each style, and the centers' positions."""
    values, point_styles = projection.points[:, 0], styles[projection.codes]
    bin_count = int(np.clip(2 * np.sqrt(len(values)), *_HISTOGRAM_BIN_LIMITS))
    low, high = values.min(), values.max()
    if (values == values.round()).all():  # whole bins per integer, or the counts would alternate
        width = np.ceil((high - low + 1) / bin_count)
        edges = low - 0.5 + width * np.arange((high - low) // width + 2)
    else:
        edges = np.histogram_bin_edges(values, bin_count)
    handles, bottom = {}, np.zeros(len(edges) - 1)
    for style in np.unique(styles).tolist():
        is_member = point_styles == style
        top = (
            bottom
            + np.histogram(values[is_member], edges, weights=projection.weights[is_member])[0]
        )
        handles[style] = ax.stairs(top, edges, baseline=bottom, fill=True, color=_get_color(style))
        bottom = top
    ax.vlines(projection.centers, 0, bottom.max(), color="black", linestyle=":", linewidth=1)
    ax.set(ylabel="rows", ylim=(0, 1.2 * bottom.max()))
    return handles, np.insert(projection.centers, 1, bottom.max(), axis=1)


def _draw_legend(ax: Axes, entries: dict[Any, str], title: str, column_count: int) -> None:
    """Draw the legend beside the axes, or inside if it is short and the layout is manual."""
    figure = ax.get_figure(root=True)
    is_short = len(entries) <= _MAX_INSET_LEGEND_ROWS
    placement: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    if is_short and figure is not None and figure.get_layout_engine() is None:
        placement = {"loc": "best"}
    legend = ax.legend(
        entries,
        entries.values(),
        title=title,
        ncols=column_count,
        fontsize="medium" if is_short else "small",
        alignment="left",
        handlelength=1,
        handletextpad=0.4,
        columnspacing=1,
        **placement,
    )
    for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
        text.set_parse_math(False)
        if handle is not None and hasattr(handle, "set_sizes"):
            handle.set(sizes=[45], alpha=1)


def _label_centers(
    ax: Axes, centers: NDArray[np.float64], names: list[str], styles: NDArray[np.intp]
) -> None:
    """Write each name at the position nearest its center where it covers no other name."""
    font_size = 10 if len(names) <= _MAX_INSET_LEGEND_ROWS else 8
    height = 1.5 * font_size  # points, like all lengths here
    ax.autoscale_view()
    to_points = 72 / ax.figure.dpi
    # The layout engine has yet to make room for the legend, so assume narrower axes.
    extent = np.array([0.75, 1]) * ax.bbox.size * to_points
    anchors = ax.transAxes.inverted().transform(ax.transData.transform(centers)) * extent
    angles = np.pi / 2 + np.linspace(0, 2 * np.pi, _LABEL_ANGLE_COUNT, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    # The centers and half sizes of the occupied boxes, starting with the center markers.
    boxes, half_sizes = anchors, np.full(anchors.shape, 2.0)
    for center, anchor, name, style in zip(centers, anchors, names, styles, strict=True):
        half_size = np.array([0.65 * font_size * len(name) + 0.6 * font_size, height]) / 2
        offsets = np.concatenate(
            [directions * (half_size + (distance - 0.6) * height) for distance in _LABEL_DISTANCES]
        )
        candidates = anchor + offsets
        overlaps = half_size + half_sizes - np.abs(candidates[:, None] - boxes)
        costs = np.maximum(overlaps, 0).prod(axis=2).sum(axis=1)
        costs += height * np.maximum(
            np.abs(candidates - extent / 2) + half_size - extent / 2, 0
        ).sum(1)
        best = costs.argmin()
        boxes, half_sizes = np.vstack([boxes, candidates[best]]), np.vstack([half_sizes, half_size])
        placement = {"xy": center, "xytext": offsets[best], "textcoords": "offset points"}
        line = {"arrowstyle": "-", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", **placement, arrowprops=line, zorder=2)  # below every name
        ax.annotate(
            name,
            **placement,
            ha="center",
            va="center",
            fontsize=font_size,
            parse_math=False,
            bbox={"boxstyle": "round,pad=0.15", "fc": "white", "ec": _get_color(style)},
            in_layout=False,
            zorder=4,
        )
