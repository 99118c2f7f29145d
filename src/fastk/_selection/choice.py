"""The result of `choose_k`, and how it prints."""

import html
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._canopy.canopy import Canopies
from fastk._data.local import LocalDataset
from fastk._runtime.validation import check_int
from fastk._selection.curve import Curve
from fastk._selection.elbow import ElbowCurve
from fastk._selection.final_model import ModelFactory
from fastk._selection.gap import GapCurve
from fastk._selection.overview import plot_overview
from fastk._selection.rule.recommend import Alternative, Structure
lazy from fastk.estimators.kmeans import KMeans

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# `dataclass` does not evaluate an alias, so that defining `Choice` does not import scikit-learn.
type FittedKMeans = KMeans

_LINE_WIDTH = 79  # characters in a printed note
_MAX_LISTED_K_VALUES = 6  # more are printed as a range


@dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """The result of `choose_k`.

    Attributes
    ----------
    k : int
        The recommended number of clusters. It is 1 only if `structure` is "none".
    structure : {"separated", "overlapping", "none"}
        Whether there are clusters, and whether gaps separate them.
    alternatives : tuple of Alternative
        The best few k >= 2 with their scores, best first, even if `k` is 1.
    model : KMeans
        Fitted on every row, with `k` clusters. A refit or a clone starts from k-means++.
    notes : tuple of str
        What to know before relying on `k`.
    k_values : ndarray of int
        The values of k that were tried.
    sample_indices : ndarray of int
        The sampled rows, outliers included. Row numbers in `canopy` index this array.
    elbow, log_elbow : ElbowCurve
        The elbow of the SSE, and of its logarithm.
    gap : GapCurve or None
        The gap statistic; None for sparse data.
    silhouette, calinski_harabasz, davies_bouldin : Curve
        Each score at every k above 1.
    canopy : Canopies
        The canopies at the default thresholds.

    Examples
    --------
    >>> import fastk
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, centers=[[0, 0], [20, 0], [10, 17]], random_state=0)
    >>> fastk.choose_k(X, random_state=0)  # doctest: +ELLIPSIS
    Recommended: k = 3, separated clusters (tried 16 values from 1 to 24)
    Ranking: k=3 (1.00), ...
    Each method alone:
      Elbow               3
      Log elbow           3
      Gap statistic       3
      Silhouette          3
      Calinski-Harabasz   3
      Davies-Bouldin      3
      Canopy              3
    """

    k: int
    structure: Structure
    alternatives: tuple[Alternative, ...]
    model: FittedKMeans
    notes: tuple[str, ...]
    k_values: NDArray[np.int64]
    sample_indices: NDArray[np.int64]
    elbow: ElbowCurve
    log_elbow: ElbowCurve
    gap: GapCurve | None
    silhouette: Curve
    calinski_harabasz: Curve
    davies_bouldin: Curve
    canopy: Canopies
    _criteria: dict[str, NDArray[Any]]  # columns with one entry for each candidate, "k" among them
    _factory: ModelFactory

    @property
    def picks(self) -> dict[str, int]:
        """Each method's own k, by the method's name."""
        scores = self.silhouette, self.calinski_harabasz, self.davies_bouldin
        curves = filter(None, (self.elbow, self.log_elbow, self.gap, *scores))
        return {curve.method: curve.k for curve in curves} | {"Canopy": self.canopy.k}

    def fit_model(
        self, X: Any, k: int | None = None, *, sample_weight: ArrayLike | None = None
    ) -> KMeans:
        """Fit a `KMeans` on X, from the centers that were scored at `k`.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            The data that `choose_k` saw, or more rows like it.
        k : int, optional
            One of `k_values`; by default, the recommended `k`.
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight counts as that many copies of the row; 0 excludes it.

        Returns
        -------
        KMeans
            Like `model`. If `choose_k` found outliers, they get labels but no weight.
        """
        k = self.k if k is None else check_int("k", k, 1)
        if k not in self._centers:
            raise ValueError(f"k={k} was not tried: k_values is {self.k_values.tolist()}.")
        return self._factory.fit_model(X, k, sample_weight)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with one row for each of `k_values`, indexed by k.

        The columns are the rule's `score`, the criteria that it weighs, and the methods' curves.
        A value is NaN where it was not computed.
        """
        import pandas as pd  # type: ignore[import-untyped]

        criteria = pd.DataFrame(self._criteria).set_index("k")
        curves = {
            "sse": self.elbow,
            "gap": self.gap,
            "silhouette": self.silhouette,
            "calinski_harabasz": self.calinski_harabasz,
            "davies_bouldin": self.davies_bouldin,
        }
        return criteria.reindex(pd.Index(self.k_values, name="k")).assign(
            **{name: pd.Series(c.scores, c.k_values) for name, c in curves.items() if c}
        )

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw the recommended clustering, the ranking and the curves; return the figure.

        The overview takes the place of `ax`, or fills a new figure.
        """
        return plot_overview(self, ax)

    @property
    def _sample(self) -> LocalDataset:
        return self._factory.sample.distinct

    @property
    def _centers(self) -> dict[int, NDArray[np.floating]]:
        return self._factory.centers

    def _format_headline(self) -> str:
        k_values = self.k_values.tolist()
        is_range = len(k_values) == k_values[-1] - k_values[0] + 1 > 2
        if is_range or len(k_values) > _MAX_LISTED_K_VALUES:
            count = "" if is_range else f"{len(k_values)} values from "
            tried = f"{count}{k_values[0]} to {k_values[-1]}"
        else:
            tried = " and ".join(", ".join(map(str, k_values)).rsplit(", ", 1))
        structure = "no" if self.structure == "none" else self.structure
        return f"Recommended: k = {self.k}, {structure} clusters (tried {tried})"

    def _format_ranking(self) -> str:
        ranking = ", ".join(f"k={k} ({score:.2f})" for k, score in self.alternatives)
        return f"{'Ranking of k > 1' if self.k == 1 else 'Ranking'}: {ranking or 'empty'}"

    def __repr__(self) -> str:
        rows = [f"  {method:<18}{k:>3}" for method, k in self.picks.items()]
        notes = [textwrap.fill(f"* {n}", _LINE_WIDTH, subsequent_indent="  ") for n in self.notes]
        header = self._format_headline(), self._format_ranking(), "Each method alone:"
        return "\n".join([*header, *rows, *notes])

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><td>{name}</td><td>{k}</td></tr>" for name, k in self.picks.items())
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        return (
            f"<p><b>{self._format_headline()}</b><br>{html.escape(self._format_ranking())}</p>"
            f"<ul>{notes}</ul><table><tr><th>method alone</th><th>k</th></tr>{rows}</table>"
        )
