"""The result of `compute_stability`, as text, HTML, a data frame and a plot."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastk._inspection import formatting
from fastk._inspection.formatting import format_label, format_number
from fastk._inspection.plot import COLORS
from fastk._plotting import create_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each of these constants affects the wording or the picture, and no value.
# The lowest mean Jaccard index of each rating, and the rating's color.
_RATINGS = {
    "stable": (0.85, COLORS[0]),
    "fairly stable": (0.75, COLORS[4]),
    "doubtful": (0.6, COLORS[1]),
    "unstable": (0.0, COLORS[5]),
}
_MAX_LABEL_LENGTH = 32  # characters
_MAX_PLOTTED_CLUSTERS = 60  # the least stable
_INTERVAL_QUANTILES = (0.1, 0.9)


@dataclass(frozen=True, eq=False, repr=False)
class ClusterStability:
    """The result of `compute_stability`. Each attribute lists clusters in the order of `labels`.

    Attributes
    ----------
    labels : ndarray of shape (n_clusters,)
        The distinct labels of the clustering of all rows, sorted.
    sizes : ndarray of shape (n_clusters,)
        Row counts, or total weights.
    jaccard : ndarray of shape (n_clusters,)
        The mean over the resamples of each cluster's Jaccard index with its most similar refitted
        cluster. 1 means that the same rows always group together.
    adjusted_rand : float
        The mean adjusted Rand index between the clustering and its refits: 1 if they are equal,
        and about 0 if they are unrelated.
    resample_jaccard : ndarray of shape (n_resamples, n_clusters)
        The values that `jaccard` averages; NaN where a resample has no row of a cluster.
    ratings : tuple of str
        By `jaccard`: "stable" from 0.85, "fairly stable" from 0.75, "doubtful" from 0.6, and
        otherwise "unstable".
    summary : str
        A reading of the result in words.

    Examples
    --------
    >>> import fastk
    >>> X = [[0], [1], [2], [50], [51], [52]] * 5
    >>> fastk.compute_stability(X, fastk.KMeans(2), random_state=0).ratings
    ('stable', 'stable')
    """

    labels: NDArray[Any]
    sizes: NDArray[Any]
    jaccard: NDArray[np.float64]
    adjusted_rand: float
    resample_jaccard: NDArray[np.float64]

    @property
    def ratings(self) -> tuple[str, ...]:
        return tuple(
            next((name for name, (low, _) in _RATINGS.items() if value >= low), "unstable")
            for value in self.jaccard
        )

    @property
    def summary(self) -> str:
        ratings = self.ratings
        counts = ", ".join(f"{ratings.count(name)} {name}" for name in _RATINGS if name in ratings)
        if len(ratings) == 1:
            reading = "A single cluster has no boundaries to test."
        elif set(ratings) == {"stable"}:
            reading = "Every cluster reappears when the rows are resampled."
        elif set(ratings) <= {"stable", "fairly stable"}:
            reading = "The clusters reappear, but rows near their boundaries change sides."
        elif "stable" in ratings:
            reading = "Rely on the stable clusters; the others depend on the sample or the seed."
        else:
            reading = (
                "The clusters depend on the sample or the seed: try another k, or more n_init."
            )
        return (
            f"{reading} Over {len(self.resample_jaccard)} resamples: {counts}; "
            f"adjusted Rand index {self.adjusted_rand:.2f}."
        )

    def to_frame(self) -> Any:
        """Return a pandas frame with each cluster's size, mean Jaccard index and rating."""
        columns = {"size": self.sizes, "jaccard": self.jaccard, "rating": self.ratings}
        return formatting.create_frame(list(columns.items()), self.labels)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each cluster's Jaccard index, on `ax` or a new figure, and return the axes.

        A bar is the mean, and its line spans the central 80% of the resamples.
        """
        clusters = np.sort(np.argsort(self.jaccard, kind="stable")[:_MAX_PLOTTED_CLUSTERS])
        clusters = clusters[~np.isnan(self.jaccard[clusters])]
        if ax is None:
            ax = create_figure(figsize=(7, max(2.6, 1.6 + 0.17 * len(clusters))))[1]
        positions, ratings = np.arange(len(clusters)), np.array(self.ratings)[clusters]
        for name, (low, color) in _RATINGS.items():
            if (is_rated := ratings == name).any():
                ax.barh(
                    positions[is_rated], self.jaccard[clusters[is_rated]], color=color, label=name
                )
            ax.axvline(low, color="0.5", linestyle=":", linewidth=1, zorder=0)
        intervals = np.nanquantile(self.resample_jaccard[:, clusters], _INTERVAL_QUANTILES, axis=0)
        ax.hlines(positions, intervals[0], intervals[1], color="black", linewidth=1)
        names = [f"{name} ({size})" for name, size, *_ in self._build_table()[1:]]
        ax.set_yticks(positions, [names[j] for j in clusters], parse_math=False, fontsize="small")
        ax.set_xticks([0, 0.2, 0.4, 0.6, 0.75, 0.85, 1])
        is_complete = len(clusters) == len(self.labels)
        ax.set(
            title=f"Stability: adjusted Rand index {self.adjusted_rand:.2f}",
            xlabel="Jaccard index: mean, and central 80% of the resamples",
            ylabel="cluster (size)" if is_complete else f"the {len(clusters)} least stable",
            xlim=(0, 1.01),
            ylim=(len(clusters) - 0.4, -0.6),
        )
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handlelength=1)
        return ax

    def _build_table(self) -> list[list[str]]:
        return [["cluster", "size", "jaccard", "rating"]] + [
            [format_label(label, _MAX_LABEL_LENGTH), format_number(size), f"{jaccard:.2f}", rating]
            for label, size, jaccard, rating in zip(
                self.labels, self.sizes, self.jaccard, self.ratings, strict=True
            )
        ]

    def __repr__(self) -> str:
        table = formatting.format_text_table(self._build_table())
        return f"{table}\n{textwrap.fill(self.summary, formatting.LINE_WIDTH)}"

    def _repr_html_(self) -> str:
        return formatting.format_html_table(self._build_table(), self.summary)
