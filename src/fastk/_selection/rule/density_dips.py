"""How far the density falls between neighboring components of a mixture.

Points of every component are counted, in a cylinder around the line through the two means. A
convex uniform region or a Gaussian has no dip along any line, however the mixture divides it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool
from fastk._selection.rule.mixture import Floats, Mixture, compute_whiteners

_NEIGHBOR_COUNT = 3  # components that each is compared with
_CYLINDER_TAIL = 0.1  # fraction of a component's points outside its cylinder
_HISTOGRAM_RANGE = (-1 / 3, 4 / 3)  # along the line, with the means at 0 and 1
_BIN_COUNT = 40
_WINDOW_WIDTHS = (4, 8, 12)  # bins; 8 is a third of the distance between the means
_DEPTH_WINDOW_WIDTH = 8  # bins
_MIN_DISTANCE = 1e-12  # standard deviations; keeps coincident means defined
_MODE_Z_SCORE = 4  # a dip of this significance counts as half a boundary between modes


class DensityDips(NamedTuple):
    """Measurements of each pair of neighboring components."""

    pairs: NDArray[np.intp]  # (2, n_pairs) component indices
    distances: Floats  # between the means, in standard deviations
    depths: Floats  # 0 for no dip; near 1 for an empty gap between two large peaks
    z_scores: Floats

    def compute_component_minima(self, values: Floats) -> Floats:
        """Return, for each component, the minimum of `values` over its pairs."""
        minima = np.full(self.pairs.max() + 1, np.inf)
        np.minimum.at(minima, self.pairs.ravel(), np.tile(values, 2))
        return minima

    def count_modes(self) -> float:
        """Return the expected number of groups of components that significant dips separate."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import minimum_spanning_tree
        from scipy.special import expit

        k = self.pairs.max() + 1
        # SciPy reads an edge of weight 0 as missing.
        graph = csr_array((self.z_scores + 1, tuple(self.pairs)), (k, k))
        z_scores = minimum_spanning_tree(graph).data - 1
        return float(k - expit(2 * (_MODE_Z_SCORE - z_scores)).sum())


def measure_dips(points: Floats, mixture: Mixture, n_threads: int) -> DensityDips:
    """Measure the dips of a mixture of at least two components."""
    from scipy.special import chdtri

    means, covariances = mixture.components.means, mixture.covariances
    pairs, distances = _find_neighbor_pairs(mixture)
    first, second = pairs
    whiteners = compute_whiteners((covariances[first] + covariances[second]) / 2)
    offsets = np.matvec(whiteners, means[second] - means[first])
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True) + _MIN_DISTANCE
    kernel = dispatch.core.CylinderHistograms(points, get_thread_pool(n_threads))
    histograms = kernel.count_points(
        means[first],
        whiteners,
        np.vecmat(offsets / lengths, whiteners),
        lengths * _HISTOGRAM_RANGE,
        _BIN_COUNT,
        chdtri(max(points.shape[1] - 1, 1), _CYLINDER_TAIL),
    )
    cumulative = np.cumulative_sum(histograms, axis=1, include_initial=True)
    dips = {width: _find_deepest_dips(cumulative, width) for width in _WINDOW_WIDTHS}
    z_scores = np.max([z_scores for _, z_scores in dips.values()], axis=0)
    return DensityDips(pairs, distances, dips[_DEPTH_WINDOW_WIDTH][0], z_scores)


def _find_neighbor_pairs(mixture: Mixture) -> tuple[NDArray[np.intp], Floats]:
    """Pair each component with its nearest, by the harmonic mean of both Mahalanobis distances."""
    means = mixture.components.means
    k = len(means)
    inverse_distances = np.array(
        [
            1 / (np.linalg.norm((means - mean) @ whitener.T, axis=1) + _MIN_DISTANCE)
            for mean, whitener in zip(means, mixture.whiteners, strict=True)
        ]
    )
    distances = 2 / (inverse_distances + inverse_distances.T)
    np.fill_diagonal(distances, np.inf)
    neighbors = np.argsort(distances, axis=1, kind="stable")[:, : min(_NEIGHBOR_COUNT, k - 1)]
    is_pair = np.zeros((k, k), bool)
    np.put_along_axis(is_pair, neighbors, True, axis=1)
    pairs = np.array(np.nonzero(np.triu(is_pair | is_pair.T)))
    return pairs, distances[*pairs]


def _find_deepest_dips(cumulative: Floats, width: int) -> tuple[Floats, Floats]:
    """Return each histogram's largest relative depth and z-score, in windows of `width` bins."""
    counts = cumulative[:, width:] - cumulative[:, :-width]
    left_peaks = np.maximum.accumulate(counts, axis=1)
    peaks = np.minimum(left_peaks, np.maximum.accumulate(counts[:, ::-1], axis=1)[:, ::-1])
    # Anscombe's transform gives a Poisson count the variance 1/4.
    z_scores = np.sqrt(2) * (np.sqrt(peaks + 3 / 8) - np.sqrt(counts + 3 / 8))
    return ((peaks - counts) / (peaks + 2)).max(axis=1), z_scores.max(axis=1)
