"""The mean silhouette from a sample of rows, each scored exactly against all rows.

A row's silhouette is a number in [-1, 1], so this is the mean of a bounded variable. The
interval is the empirical-Bernstein confidence sequence of Waudby-Smith and Ramdas (2024). It
assumes nothing about the distribution, and stays valid though sampling stops when it is narrow.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from fastk._data.base import Dataset
from fastk._data.chunked import ChunkedDataset
from fastk._data.factory import as_dataset
from fastk._data.local import LocalDataset
from fastk._metrics.scores import check_labels
from fastk._metrics.silhouette.confidence import ConfidenceSequence
from fastk._metrics.silhouette.distributed import ChunkedSilhouetteBackend
from fastk._metrics.silhouette.exact import compute_silhouettes
from fastk._metrics.silhouette.labeling import Floats, Indices
from fastk._metrics.silhouette.plot import plot_interval
from fastk._runtime.progress import ProgressCallback, scale_progress, show_progress_bar
from fastk._runtime.validation import Rng, Seed, as_rng, check_option, check_real

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIRST_BATCH_SIZE = 256  # draws made before the variance is known. Affects results.
# Draws added to the predicted number, which usually saves a pass over X. Affects results.
_EXTRA_DRAWS = 128
# Absolute half-width of the interval when every row is scored. Correctness: covers the rounding
# error of the exact silhouette in each dtype.
_FLOAT32_MARGIN, _FLOAT64_MARGIN = 1e-5, 1e-10
_BATCH_PROGRESS = 0.9  # fraction of the remaining progress bar that a later batch takes


class SilhouetteBackend(Protocol):
    """Computes exact silhouettes under one labeling of one dataset."""

    def compute_scores(self, queries: Indices | None, report_progress: ProgressCallback) -> Floats:
        """Return the silhouettes of `queries`, or of all rows if it is None."""


class LocalSilhouetteBackend:
    """The `SilhouetteBackend` for in-memory and memory-mapped data."""

    def __init__(
        self, data: LocalDataset, labels: ArrayLike, metric: str, n_threads: int | None
    ) -> None:
        self.data = data if data.weights is None else data.without_weights()
        self.labels, _ = check_labels(labels, data.n_samples)
        self.metric, self.n_threads = metric, n_threads

    def compute_scores(self, queries: Indices | None, report_progress: ProgressCallback) -> Floats:
        return compute_silhouettes(
            self.data,
            [self.labels],
            self.metric,
            queries=queries,
            n_threads=self.n_threads,
            report_progress=report_progress,
        ).ravel()


def _create_backend(
    data: Dataset, labels: ArrayLike, metric: str, n_threads: int | None
) -> SilhouetteBackend:
    if data.is_distributed:
        return ChunkedSilhouetteBackend(cast(ChunkedDataset, data), labels, metric, n_threads)
    return LocalSilhouetteBackend(cast(LocalDataset, data), labels, metric, n_threads)


@dataclass(frozen=True, repr=False)
class SilhouetteEstimate:
    """The result of `silhouette_estimate`.

    Attributes
    ----------
    value : float
        The estimate of the mean silhouette.
    low, high : float
        The confidence interval. If every row was scored, it covers only rounding error.
    n_scored : int
        The number of rows scored.
    confidence : float
        The minimum probability that such an interval contains the exact value.

    Examples
    --------
    >>> import fastk
    >>> fastk.silhouette_estimate([[0], [1], [10], [11]], [0, 0, 1, 1])
    Silhouette 0.8997 (0.8997 to 0.8997 with 99% confidence, from 4 rows)
    """

    value: float
    low: float
    high: float
    n_scored: int
    confidence: float

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the interval, on `ax` or a new figure, and return the axes."""
        return plot_interval(ax, self.value, self.low, self.high)

    def __repr__(self) -> str:
        return (
            f"Silhouette {self.value:.4f} ({self.low:.4f} to {self.high:.4f} with "
            f"{100 * self.confidence:g}% confidence, from {self.n_scored:,} rows)"
        )


def silhouette_estimate(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    tolerance: float = 0.01,
    confidence: float = 0.99,
    metric: str = "euclidean",
    random_state: Seed = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> SilhouetteEstimate:
    """Estimate the mean silhouette with a confidence interval, in time linear in the rows.

    Random rows are scored exactly, against all rows, until the interval is narrow enough. So,
    unlike the silhouette of a subsample, the estimate is not biased by many or rare clusters.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
        The data.
    labels : array-like of shape (n_samples,)
        Each row's cluster, with 2 to ``n_samples - 1`` distinct values.
    tolerance : float, default=0.01
        The maximum distance of `low` and `high` from `value`.
    confidence : float, default=0.99
        The minimum probability that the interval contains the exact value, between 0 and 1.
    metric : {"euclidean", "sqeuclidean", "cosine", "manhattan"}, default="euclidean"
        The distance.
    random_state : int, RandomState or Generator, optional
        Seeds the sampling.
    n_threads : int, optional
        Threads to use; by default, all that are available.
    progress : bool, optional
        Show a progress bar; by default, only for a slow call in a terminal or notebook.

    Returns
    -------
    SilhouetteEstimate
        With `value`, `low` and `high`.

    Examples
    --------
    >>> import fastk
    >>> import numpy as np
    >>> labels = np.arange(20_000) % 2
    >>> X = np.random.default_rng(0).normal(size=(20_000, 2)) + 10 * labels[:, None]
    >>> estimate = fastk.silhouette_estimate(X, labels, random_state=0)
    >>> estimate.low < fastk.silhouette_score(X, labels) < estimate.high
    True
    """
    check_option("metric", metric, ("euclidean", "sqeuclidean", "cosine", "manhattan"))
    if check_real("tolerance", tolerance, 0.0) == 0:
        raise ValueError("tolerance must be above 0; silhouette_score gives the exact value.")
    if not 0 < check_real("confidence", confidence, 0.0) < 1:
        raise ValueError(f"confidence must lie strictly between 0 and 1, got {confidence}.")
    data = as_dataset(X, metric=metric, n_threads=n_threads)
    with show_progress_bar(progress, "silhouette estimate") as report_progress:
        rng = as_rng(random_state)
        backend = _create_backend(data, labels, metric, n_threads)
        return _estimate_mean(data, backend, tolerance, confidence, rng, report_progress)


def _estimate_mean(
    data: Dataset,
    backend: SilhouetteBackend,
    tolerance: float,
    confidence: float,
    rng: Rng,
    report_progress: ProgressCallback,
) -> SilhouetteEstimate:
    """Score random rows until the margin is at most `tolerance`, or all if that costs no more."""

    def build_estimate(value: float, margin: float, n_scored: int) -> SilhouetteEstimate:
        low, high = max(value - margin, -1.0), min(value + margin, 1.0)
        return SilhouetteEstimate(value, low, high, n_scored, confidence)

    sequence = ConfidenceSequence(tolerance, confidence)
    batch_size, batch_progress, remaining_progress = _FIRST_BATCH_SIZE, 0.0, 1.0
    # By symmetry, scoring all rows costs as much as scoring a sample of half of them.
    while 2 * batch_size < data.n_samples - sequence.n_draws:
        rows, inverse = np.unique(rng.choice(data.n_samples, batch_size), return_inverse=True)
        scores = backend.compute_scores(rows, scale_progress(report_progress, batch_progress))
        sequence.add_draws(scores[inverse])
        remaining_progress -= batch_progress
        if sequence.margin <= tolerance:
            report_progress(remaining_progress)
            return build_estimate(sequence.value, sequence.margin, sequence.n_draws)
        batch_size = sequence.predict_remaining_draws() + _EXTRA_DRAWS
        batch_progress = _BATCH_PROGRESS * remaining_progress

    scores = backend.compute_scores(None, scale_progress(report_progress, remaining_progress))
    margin = _FLOAT32_MARGIN if data.dtype == np.float32 else _FLOAT64_MARGIN
    return build_estimate(float(scores.mean()), min(margin, tolerance), data.n_samples)
