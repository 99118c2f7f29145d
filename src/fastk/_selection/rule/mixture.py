"""Gaussian mixtures with full covariances and a uniform background, fitted by EM."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool

type Floats = NDArray[np.float64]

_MAX_ITERATIONS = 12
_TOLERANCE = 2e-3  # log-likelihood gain per point at which EM stops
_INITIAL_BACKGROUND, _MIN_BACKGROUND, _MAX_BACKGROUND = 0.02, 1e-6, 0.3  # fractions of the points
_MIN_COUNT = 1e-9  # points; keeps an empty component defined
_MIN_VARIANCE = 1e-8  # added to every covariance; the points' largest variance is 1


class Components(NamedTuple):
    """The sufficient statistics of each Gaussian."""

    counts: Floats  # (k,)
    means: Floats  # (k, n_dims)
    scatters: Floats  # (k, n_dims, n_dims), about the means


class Mixture(NamedTuple):
    """A fitted mixture. Log-likelihoods omit a term that is the same for every k."""

    components: Components
    covariances: Floats
    whiteners: Floats  # see `compute_whiteners`
    labels: NDArray[np.int32]
    log_likelihood: float
    entropy: float  # minus the sum of each point's largest log posterior


def compute_whiteners(covariances: Floats) -> Floats:
    """Return the inverse of each covariance's lower Cholesky factor."""
    return np.linalg.inv(np.linalg.cholesky(covariances))


def compute_components(points: Floats, labels: NDArray[np.integer], k: int) -> Components:
    """Return the statistics of the `k` clusters that `labels` defines."""
    sizes = np.bincount(labels, minlength=k)
    counts = sizes + _MIN_COUNT
    means = np.column_stack([np.bincount(labels, column, k) / counts for column in points.T])
    offsets = (points - means[labels])[np.argsort(labels, kind="stable")]
    clusters = np.split(offsets, np.cumsum(sizes)[:-1])
    return Components(counts, means, np.array([cluster.T @ cluster for cluster in clusters]))


def compute_gaussian_log_likelihood(points: Floats) -> float:
    """Return the log-likelihood of one Gaussian for centered `points`, on a mixture's scale."""
    point_count, n_dims = points.shape
    covariance = points.T @ points / point_count + _MIN_VARIANCE * np.eye(n_dims)
    return float(-point_count * (np.linalg.slogdet(covariance)[1] + n_dims) / 2)


def merge_closest_pair(components: Components) -> Components:
    """Merge the two components whose union loses the least classification likelihood."""
    counts, means, scatters = components
    i, j = np.triu_indices(len(counts), 1)
    offsets, shares = means[j] - means[i], counts[j] / (counts[i] + counts[j])
    between = (counts[i] * shares)[:, None, None] * offsets[:, :, None] * offsets[:, None]
    unions = Components(
        counts[i] + counts[j],
        means[i] + shares[:, None] * offsets,
        scatters[i] + scatters[j] + between,
    )

    def compute_costs(parts: Components) -> Floats:
        log_determinants = np.linalg.slogdet(_estimate_covariances(parts, components))[1]
        costs: Floats = parts.counts * (log_determinants / 2 - np.log(parts.counts))
        return costs

    costs = compute_costs(components)
    best = (compute_costs(unions) - costs[i] - costs[j]).argmin()
    return Components._make(
        np.concatenate([np.delete(old, [i[best], j[best]], axis=0), new[[best]]])
        for old, new in zip(components, unions, strict=True)
    )


class MixtureSolver:
    """Fits mixtures to one set of points. Use it from one thread."""

    def __init__(self, points: Floats, n_threads: int) -> None:
        self._point_count, n_dims = points.shape
        self._kernel = dispatch.core.MixtureExpectation(points, get_thread_pool(n_threads))
        self._log_uniform = n_dims * np.log(2 * np.pi) / 2 - np.log(np.ptp(points, axis=0)).sum()

    def fit(self, components: Components) -> Mixture:
        """Run EM from `components`."""
        background, previous_likelihood = _INITIAL_BACKGROUND, -np.inf
        for _ in range(_MAX_ITERATIONS):
            covariances = _estimate_covariances(components, components)
            whiteners = compute_whiteners(covariances)
            shares = (1 - background) * components.counts / components.counts.sum()
            moments, (likelihood, complete_likelihood), labels = self._kernel.compute_statistics(
                components.means,
                whiteners,
                np.log(shares) + np.log(whiteners.diagonal(axis1=1, axis2=2)).sum(axis=1),
                np.log(background) + self._log_uniform,
            )
            entropy = likelihood - complete_likelihood
            mixture = Mixture(components, covariances, whiteners, labels, likelihood, entropy)
            if likelihood - previous_likelihood < _TOLERANCE * self._point_count:
                break
            previous_likelihood = likelihood
            counts, sums = moments[:, -1, -1] + _MIN_COUNT, moments[:, -1, :-1]
            shifts = sums / counts[:, None]
            scatters = moments[:, :-1, :-1] - shifts[:, :, None] * sums[:, None]
            components = Components(counts, components.means + shifts, scatters)
            background = 1 - counts.sum() / self._point_count
            background = min(max(background, _MIN_BACKGROUND), _MAX_BACKGROUND)
        return mixture


def _estimate_covariances(parts: Components, mixture: Components) -> Floats:
    """Shrink each of `parts` toward the pooled covariance of `mixture`, by n_dims + 2 points."""
    n_dims = parts.means.shape[1]
    pooled = mixture.scatters.sum(axis=0) / mixture.counts.sum()
    covariances: Floats = parts.scatters + (n_dims + 2) * pooled
    covariances /= (parts.counts + n_dims + 2)[:, None, None]
    return covariances + _MIN_VARIANCE * np.eye(n_dims)
