"""Rules that select k from a gap curve. Each returns an index into `k_values`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import stdtrit

_SIGNIFICANCE_LEVEL = 0.001  # probability; of the "auto" rule's one-sided t-test. Affects results.
# The curve has a plateau if it extends to this multiple of the selected k. Affects results.
_MIN_PLATEAU_RATIO = 2


class GapStatistics(NamedTuple):
    """The gap curve against each reference, and the mean curve with its standard errors."""

    k_values: list[int]
    by_reference: NDArray[np.float64]
    means: NDArray[np.float64]
    errors: NDArray[np.float64]


def compute_standard_error(by_reference: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the standard error of one further draw minus the mean of `by_reference`."""
    std: NDArray[np.float64] = by_reference.std(axis=0, ddof=1)
    return std * math.sqrt(1 + 1 / len(by_reference))


def _find_first(condition: NDArray[np.bool_]) -> int:
    """Return the first index where `condition` is true, or else `len(condition)`."""
    return int(np.append(condition, True).argmax())


def _find_first_within_error(gaps: GapStatistics, peak: int) -> int:
    return int((gaps.means >= gaps.means[peak] - gaps.errors[peak]).argmax())


def _select_first_max(gaps: GapStatistics) -> int:
    return _find_first(gaps.means[:-1] >= gaps.means[1:])


def _select_global_max(gaps: GapStatistics) -> int:
    return int(gaps.means.argmax())


def _select_tibshirani(gaps: GapStatistics) -> int:
    return _find_first(gaps.means[:-1] >= gaps.means[1:] - gaps.errors[1:])


def _select_first_se_max(gaps: GapStatistics) -> int:
    return _find_first_within_error(gaps, _select_first_max(gaps))


def _select_global_se_max(gaps: GapStatistics) -> int:
    return _find_first_within_error(gaps, _select_global_max(gaps))


def _select_largest_rise(gaps: GapStatistics) -> int:
    increases = np.diff(gaps.means) / np.diff(gaps.k_values)
    return int(np.append(-np.inf, increases).argmax())


def _select_auto(gaps: GapStatistics) -> int:
    """Select the curve's maximum, or index 0 unless that is significantly above the first gap."""
    selected, peak = _select_global_se_max(gaps), _select_global_max(gaps)
    has_peak = gaps.means[peak] - gaps.means[-1] > gaps.errors[peak]
    has_plateau = _MIN_PLATEAU_RATIO * gaps.k_values[selected] <= gaps.k_values[-1]
    if not (has_peak or has_plateau):
        # On a curved manifold the gap increases without limit, even with no clusters.
        selected = _select_tibshirani(gaps)

    # Paired differences cancel the sampling error of each reference's total variance.
    increases = gaps.by_reference[:, selected] - gaps.by_reference[:, 0]
    critical_value = stdtrit(len(increases) - 1, 1 - _SIGNIFICANCE_LEVEL)
    margin = critical_value * compute_standard_error(increases)
    return selected if increases.mean() > margin else 0


RULES: dict[str, Callable[[GapStatistics], int]] = {
    "auto": _select_auto,
    "tibshirani": _select_tibshirani,
    "first_se_max": _select_first_se_max,
    "global_se_max": _select_global_se_max,
    "first_max": _select_first_max,
    "global_max": _select_global_max,
    "largest_rise": _select_largest_rise,
}
