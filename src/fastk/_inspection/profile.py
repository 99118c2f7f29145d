"""The result of `describe_clusters`, as text, HTML, a data frame and a heat map."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._inspection import formatting
from fastk._inspection.formatting import format_feature, format_label, format_number, format_share
from fastk._plotting import create_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each of these constants affects the display, and nothing else.
_MAX_NAME_LENGTH = 32  # characters
_MAX_PRINTED_FEATURES = 3  # of dense data, for each cluster
_MIN_PRINTED_EFFECT = 0.2  # standard deviations; Cohen's "small" effect
_MIN_PRINTED_EXCESS = 0.1  # a category's share of the cluster minus its share of the rest
_MAX_HEAT_MAP_FEATURES = 24  # or one for each cluster, if there are more clusters
_MAX_HEAT_MAP_CLUSTERS = 60  # the largest
_MAX_ANNOTATED_CELLS = 300
_COLOR_LIMITS = (0.5, 3.0)  # standard deviations; bounds on the end of the color scale


class TopCategory(NamedTuple):
    """The value whose share of a cluster most exceeds its share of the other rows."""

    value: Any
    share: float
    rest_share: float


@dataclass(frozen=True, eq=False, repr=False)
class ClusterProfile:
    """The result of `describe_clusters`. Each attribute lists clusters in the order of `labels`.

    Attributes
    ----------
    labels : ndarray of shape (n_clusters,)
        The distinct labels, sorted.
    feature_names : tuple
        The names of the numeric columns, or their indices if they have none.
    sizes : ndarray of shape (n_clusters,)
        Row counts, or total weights.
    means : ndarray of shape (n_clusters, n_features)
        In the units of X.
    effect_sizes : ndarray of shape (n_clusters, n_features)
        The cluster's mean minus the mean of all other rows, in standard deviations of the whole
        column; 0 for a constant column or a single cluster.
    top_features : tuple of tuples
        Each cluster's features with the largest absolute effect size, largest first. For sparse X,
        only features with a positive effect are listed: the cluster's terms.
    top_categories : dict
        For each text or categorical column, one `(value, share, rest_share)` for each cluster: the
        value whose share of the cluster most exceeds its share of the other rows. Null is None.
    exemplar_indices : tuple of arrays
        The positions in X of each cluster's rows that are nearest its mean, nearest first.

    Examples
    --------
    >>> import fastk
    >>> profile = fastk.describe_clusters([[1, 5], [3, 5], [8, 5]], ["a", "a", "b"])
    >>> profile.sizes.tolist(), profile.means.tolist(), profile.top_features
    ([2, 1], [[2.0, 5.0], [8.0, 5.0]], ((0,), (0,)))
    """

    labels: NDArray[Any]
    feature_names: tuple[Hashable, ...]
    sizes: NDArray[Any]
    means: NDArray[np.float64]
    effect_sizes: NDArray[np.float64]
    top_categories: dict[Hashable, tuple[TopCategory, ...]]
    exemplar_indices: tuple[NDArray[np.intp], ...]
    _top_indices: tuple[list[int], ...]  # the column indices of `top_features`
    _is_sparse: bool  # whether X was sparse

    @property
    def top_features(self) -> tuple[tuple[Hashable, ...], ...]:
        return tuple(tuple(self.feature_names[f] for f in top) for top in self._top_indices)

    def to_frame(self) -> Any:
        """Return a pandas frame with each cluster's size, means and top categories."""
        columns: list[tuple[Hashable, Any]] = [("size", self.sizes)]
        columns += zip(self.feature_names, self.means.T, strict=True)
        for name, categories in self.top_categories.items():
            columns.append((name, [category.value for category in categories]))
        return formatting.create_frame(columns, self.labels)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the effect sizes as a heat map, on `ax` or a new figure, and return the axes.

        The cells of a small map show the means. Of many features, the top features are drawn.
        """
        clusters = np.sort(np.argsort(-self.sizes, kind="stable")[:_MAX_HEAT_MAP_CLUSTERS])
        features = self._select_features(clusters)
        cells = np.ix_(clusters, features)
        effects = self.effect_sizes[cells]
        is_annotated = effects.size <= _MAX_ANNOTATED_CELLS and not self._is_sparse
        if ax is None:
            width, height = (0.6, 0.22) if is_annotated else (0.2, 0.18)  # inches per cell
            size = max(6, 3 + width * len(features)), max(3.4, 2.2 + height * len(clusters))
            ax = create_figure(figsize=size)[1]
        limit = float(np.clip(np.abs(effects).max(), *_COLOR_LIMITS))
        image = ax.imshow(effects, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
        colorbar = ax.figure.colorbar(image, ax=ax, extend="both", aspect=30, pad=0.02)
        colorbar.set_label("effect size (sd)")

        options: dict[str, Any] = {"parse_math": False, "fontsize": 10 if is_annotated else 8}
        names = [format_feature(self.feature_names[f], _MAX_NAME_LENGTH) for f in features]
        rotation: dict[str, Any] = {
            "rotation": 40 if is_annotated else 60,
            "rotation_mode": "xtick",
        }
        ax.set_xticks(range(len(names)), names, **options, **rotation)
        rows = self._format_clusters(clusters)
        ax.set_yticks(range(len(rows)), [f"{name} ({size})" for name, size, _ in rows], **options)
        is_complete = len(clusters) == len(self.labels)
        ax.set_ylabel("cluster (size)" if is_complete else f"the {len(rows)} largest clusters")
        ax.set_title("Cluster means" if is_annotated else "Each cluster against the other rows")
        if is_annotated:
            for (i, j), mean in np.ndenumerate(self.means[cells]):
                color = "white" if abs(effects[i, j]) > 0.6 * limit else "black"
                ax.text(j, i, format_number(mean), ha="center", va="center", color=color, size=8)
        return ax

    def _select_features(self, clusters: NDArray[np.intp]) -> list[int]:
        """Return all features if they are few, or else the top ones, grouped by cluster."""
        if len(self.feature_names) <= _MAX_HEAT_MAP_FEATURES:
            return list(range(len(self.feature_names)))
        ranked = sorted(
            (rank, j, f) for j in clusters for rank, f in enumerate(self._top_indices[j])
        )
        positions: dict[int, tuple[int, int]] = {}
        for rank, j, f in ranked:
            if len(positions) < max(_MAX_HEAT_MAP_FEATURES, len(clusters)):
                positions.setdefault(f, (int(j), rank))
        return sorted(positions, key=positions.__getitem__) or list(range(_MAX_HEAT_MAP_FEATURES))

    def _format_clusters(self, clusters: NDArray[np.intp]) -> list[list[str]]:
        total = self.sizes.sum()
        return [
            [format_label(label, _MAX_NAME_LENGTH), format_number(size), format_share(size / total)]
            for label, size in zip(self.labels[clusters], self.sizes[clusters], strict=True)
        ]

    def _format_features(self, j: int) -> str:
        top, effects = self._top_indices[j], self.effect_sizes[j]
        names = [format_feature(self.feature_names[f], _MAX_NAME_LENGTH) for f in top]
        items = names
        if not self._is_sparse:
            items = [
                f"{name} {format_number(self.means[j, f])} ({effects[f]:+.1f})"
                for name, f in zip(names, top[:_MAX_PRINTED_FEATURES], strict=False)
                if abs(effects[f]) >= _MIN_PRINTED_EFFECT
            ]
        for name, categories in self.top_categories.items():
            value, share, rest_share = categories[j]
            if share - rest_share >= _MIN_PRINTED_EXCESS:
                text = format_label("(missing)" if value is None else value, _MAX_NAME_LENGTH)
                shares = f"{format_share(share)} vs {format_share(rest_share)}"
                items.append(f"{format_feature(name, _MAX_NAME_LENGTH)} = {text} ({shares})")
        return formatting.ITEM_SEPARATOR.join(items) or "none"

    def _build_table(self) -> tuple[list[list[str]], str]:
        """Return the rows of the printed table, and its caption."""
        rows = [["cluster", "size", "share", "top features"]]
        for j, cells in enumerate(self._format_clusters(np.arange(len(self.labels)))):
            rows.append([*cells, self._format_features(j)])
        if self._is_sparse:
            return rows, "The features that are most over-represented come first."
        return rows, "Cluster mean (difference from the other rows, in standard deviations)."

    def __repr__(self) -> str:
        rows, caption = self._build_table()
        return f"{formatting.format_text_table(rows)}\n{caption}"

    def _repr_html_(self) -> str:
        return formatting.format_html_table(*self._build_table())
