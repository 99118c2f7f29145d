"""The empirical-Bernstein confidence sequence of Waudby-Smith and Ramdas (2024)."""

import math

import numpy as np
from numpy.typing import NDArray

_MAX_LAMBDA = 0.9  # dimensionless cap on lambda_t, since psi diverges at 1. Affects results.
_MAX_VARIANCE = 0.25  # of a variable in [0, 1]; assumed for the first batch. Affects results.


class ConfidenceSequence:
    """A confidence interval, valid at any stopping time, for the mean of i.i.d. draws in [-1, 1].

    Each batch has a weight lambda_t in (0, 1) that depends only on earlier batches. `value` is
    the lambda-weighted mean. For draws x rescaled to [0, 1], with m the estimate before x's
    batch, the margin is ``(log(2 / alpha) + sum(psi(lambda_t) * (x - m)²)) / sum(lambda_t)``.
    `_tolerance` and `_variance` are on that scale.
    """

    def __init__(self, tolerance: float, confidence: float) -> None:
        self.n_draws = 0
        self.value = 0.0
        self._tolerance = tolerance / 2
        self._margin_numerator = math.log(2 / (1 - confidence))
        self._lambda_sum = 0.0
        self._variance = _MAX_VARIANCE
        self._power_sums = np.zeros(2)  # of the draws and of their squares

    @property
    def margin(self) -> float:
        """The interval's half-width."""
        return 2 * self._margin_numerator / self._lambda_sum

    def predict_remaining_draws(self) -> int:
        """Predict the number of further draws after which `margin <= tolerance`."""
        lambda_t = self._compute_lambda()
        gain_per_draw = lambda_t * self._tolerance - _compute_psi(lambda_t) * self._variance
        deficit = self._margin_numerator - self._tolerance * self._lambda_sum
        return math.ceil(deficit / gain_per_draw)

    def add_draws(self, draws: NDArray[np.float64]) -> None:
        """Update `value` and `margin` with one batch."""
        lambda_t = self._compute_lambda()
        deviations = draws - self.value
        self._margin_numerator += _compute_psi(lambda_t) * float(np.square(deviations / 2).sum())
        self._lambda_sum += lambda_t * len(draws)
        self.value += lambda_t * float(deviations.sum()) / self._lambda_sum
        self.n_draws += len(draws)
        self._power_sums += draws.sum(), np.square(draws).sum()
        mean, mean_square = self._power_sums / self.n_draws
        self._variance = float(mean_square - 2 * mean * self.value + self.value**2) / 4

    def _compute_lambda(self) -> float:
        """Return the lambda_t that reaches the tolerance soonest at the current variance."""
        return min(self._tolerance / (self._tolerance + self._variance), _MAX_LAMBDA)


def _compute_psi(lambda_t: float) -> float:
    """Return the cumulant generating function of a centered unit exponential variable."""
    return -math.log1p(-lambda_t) - lambda_t
