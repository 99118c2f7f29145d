"""The criteria that rank each k, on the scales on which they are weighted.

docs/choosing-k.md defines them. Every constant here affects results: after a change, refit the
weights with bench/fit_choose_k.py.
"""

import numpy as np

from fastk._selection.curvature import clip_sse, compute_sharpness
from fastk._selection.path import KMeansPath
from fastk._selection.rule.mixture import Floats, Mixture, compute_gaussian_log_likelihood
from fastk._selection.rule.structure import Candidate

_SHARPNESS_RANGE, _LINEAR_SHARPNESS_RANGE = (0.6, 10), (0.6, 30)
_SLOPE_RANGE, _SLOPE_K_RATIO = (0.01, 10), 1.5  # of log SSE over log k; the largest k it reaches
_MIN_VARIANCE_RATIO = 1e-9

# Shortfalls from the best candidate count logarithmically beyond these scales.
_WEMMERT_GANCARSKI_SCALE, _LOG_VARIANCE_RATIO_SCALE = 1 / 30, 0.05
_LIKELIHOOD_SCALE, _LIKELIHOOD_SCALE_PER_POINT = 5, 0.01

# The ICL's entropy is doubled and the BIC's penalty reduced: clusters are seldom exactly Gaussian.
_ENTROPY_FACTOR, _PENALTY_FACTOR = 2, 0.3
_CONFIRMING_Z_SCORE = 2.5  # of every dip of the mixture with the best ICL
_MAX_LIKELIHOOD_GAIN = 3  # BIC penalties for one component; more is no better
_DISTANCE_RANGE = (1, 8)  # standard deviations
_MAX_CLUSTER_SIZE = 30  # rows; more is no better

# Added to non-negative quantities before their logarithm is taken.
_GAIN_OFFSET, _ENTROPY_OFFSET, _SIZE_OFFSET, _SHAPE_OFFSET = 0.15, 0.02, 0.01, 0.025


def compute_criteria(
    candidates: dict[int, Candidate], points: Floats, path: KMeansPath
) -> dict[str, Floats]:
    """Return each criterion's value for each of `candidates`, which ascend in k."""
    return (
        _compute_sse_criteria(list(candidates), path)
        | _compute_likelihood_criteria(candidates, points)
        | _compute_geometry_criteria(candidates)
    )


def compute_icl(mixture: Mixture) -> float:
    """Return the integrated completed likelihood (Biernacki, Celeux and Govaert, 2000)."""
    return _compute_bic(mixture) - _ENTROPY_FACTOR * mixture.entropy


def _compute_bic(mixture: Mixture) -> float:
    k, n_dims = mixture.components.means.shape
    penalty = k * _compute_component_penalty(len(mixture.labels), n_dims)
    return float(mixture.log_likelihood - _PENALTY_FACTOR * penalty)


def _compute_component_penalty(point_count: int, n_dims: int) -> float:
    parameter_count = (n_dims + 1) * (n_dims + 2) / 2
    return float(parameter_count * np.log(point_count) / 2)


def _compress_shortfall(values: Floats, scale: float) -> Floats:
    return np.arcsinh((values - values.max()) / scale)


def _compute_sse_criteria(k_values: list[int], path: KMeansPath) -> dict[str, Floats]:
    sharpness = compute_sharpness(path, k_values, log=True)
    linear_sharpness = compute_sharpness(path, k_values, log=False)
    k, sse = np.array(k_values), clip_sse(path.get_sse(k_values), path.get_sse([1])[0])
    ratios = np.maximum(1 / sse - 1, _MIN_VARIANCE_RATIO) * np.maximum(path.row_count - k, 1)
    return {
        "log_elbow": np.log(np.clip(sharpness, *_SHARPNESS_RANGE)),
        "linear_elbow": np.log(np.clip(linear_sharpness, *_LINEAR_SHARPNESS_RANGE)),
        "later_slope": np.log(np.clip(_compute_later_slopes(k_values, path), *_SLOPE_RANGE)),
        "variance_ratio": _compress_shortfall(np.log(ratios / (k - 1)), _LOG_VARIANCE_RATIO_SCALE),
    }


def _compute_later_slopes(k_values: list[int], path: KMeansPath) -> list[float]:
    """Return the steepest decrease of log SSE over log k, from each k to a slightly larger one.

    The largest fitted k has the slope that leads to it.
    """
    fitted, sse = np.array(path.k_values), path.get_sse(path.k_values)
    log_k, log_sse = np.log(fitted), np.log(clip_sse(sse, sse[0]))
    slopes = []
    for index in np.searchsorted(fitted, k_values).clip(max=len(fitted) - 2):
        stop = np.searchsorted(fitted, _SLOPE_K_RATIO * fitted[index], side="right")
        later = slice(index + 1, max(stop, index + 2))
        slopes.append(((log_sse[index] - log_sse[later]) / (log_k[later] - log_k[index])).max())
    return slopes


def _compute_likelihood_criteria(
    candidates: dict[int, Candidate], points: Floats
) -> dict[str, Floats]:
    _, mixtures, dips = zip(*candidates.values(), strict=True)
    scale = _LIKELIHOOD_SCALE + _LIKELIHOOD_SCALE_PER_POINT * len(points)
    icl = np.array([compute_icl(mixture) for mixture in mixtures])
    is_confirmed = dips[icl.argmax()].z_scores.min() > _CONFIRMING_Z_SCORE
    likelihoods = [compute_gaussian_log_likelihood(points), *(m.log_likelihood for m in mixtures)]
    gains = np.diff(np.maximum.accumulate(likelihoods)) / np.diff([1, *candidates])
    gains /= _compute_component_penalty(*points.shape)
    return {
        "bic": _compress_shortfall(np.array([_compute_bic(m) for m in mixtures]), scale),
        "confirmed_icl": _compress_shortfall(icl, scale) * is_confirmed,
        "likelihood_gain": np.log(np.minimum(gains, _MAX_LIKELIHOOD_GAIN) + _GAIN_OFFSET),
        "entropy": np.log([m.entropy / len(points) + _ENTROPY_OFFSET for m in mixtures]),
    }


def _compute_geometry_criteria(candidates: dict[int, Candidate]) -> dict[str, Floats]:
    margins, mixtures, dips = zip(*candidates.values(), strict=True)
    indices = np.array([margin.wemmert_gancarski for margin in margins])
    sizes = [mixture.components.counts for mixture in mixtures]
    separations = np.log(np.clip([dip.distances.min() for dip in dips], *_DISTANCE_RANGE))
    max_separations = np.maximum.accumulate(separations[::-1])[::-1]
    mode_count = max(dip.count_modes() for dip in dips)
    shapes = np.array([_measure_shapes(mixture) for mixture in mixtures])
    elongation, heterogeneity = np.log(shapes.T + _SHAPE_OFFSET)
    return {
        "wemmert_gancarski": _compress_shortfall(indices, _WEMMERT_GANCARSKI_SCALE),
        "smallest_cluster": np.log([min(m.sizes.min() + 1, _MAX_CLUSTER_SIZE) for m in margins]),
        "balance": np.log([size.min() / size.mean() + _SIZE_OFFSET for size in sizes]),
        "separation_drop": separations - np.append(max_separations[1:], separations[-1]),
        "missing_modes": np.log(np.maximum(mode_count / np.array(list(candidates)), 1)),
        "elongation": elongation,
        "heterogeneity": heterogeneity,
    }


def _measure_shapes(mixture: Mixture) -> tuple[float, float]:
    """Return the log variance that is added by making the covariances spherical, and equal."""
    covariances, counts = mixture.covariances, mixture.components.counts
    shares, n_dims = counts / counts.sum(), covariances.shape[1]
    actual = shares @ np.linalg.slogdet(covariances)[1] / n_dims
    spherical = shares @ np.log(np.trace(covariances, axis1=1, axis2=2) / n_dims)
    pooled = np.linalg.slogdet(np.tensordot(shares, covariances, 1))[1] / n_dims
    return spherical - actual, pooled - actual
