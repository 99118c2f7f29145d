"""Validates sample weights."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.numeric import reject_non_numeric
from fastk._runtime.validation import name_problem, reject_masked

# Exclusive limits on the largest sample_weight. Correctness: with the limits on the values of X,
# no weighted sum of squares overflows or underflows float64.
_WEIGHT_RANGE = (1e-40, 1e40)


def check_weights(sample_weight: ArrayLike | None, n_samples: int) -> NDArray[np.float64] | None:
    """Return contiguous float64 weights of shape (n_samples,), or None if all are 1."""
    if sample_weight is None:
        return None
    reject_masked("sample_weight", sample_weight)
    sample_weight = np.asarray(sample_weight)
    reject_non_numeric("sample_weight", sample_weight)
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold one number per row: {error}") from error
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_samples,)}.")
    min_weight, max_weight = weights.min(), weights.max()
    if not (min_weight >= 0 and max_weight < np.inf):
        row = np.argmin(np.isfinite(weights) & (weights >= 0))
        raise ValueError(
            f"sample_weight must be finite, not NaN and not negative; row {row} has {weights[row]}."
        )
    if max_weight == 0:
        raise ValueError("sample_weight is zero for every row: at least one must be non-zero.")
    if not _WEIGHT_RANGE[0] < max_weight < _WEIGHT_RANGE[1]:
        raise ValueError(
            f"The largest sample_weight is {max_weight:g}, outside the supported range "
            f"{_WEIGHT_RANGE}: rescale the weights."
        )
    return None if min_weight == max_weight == 1 else np.require(weights, requirements=["C", "A"])


def check_batch_weights(
    sample_weight: Any, n_batches: int, n_samples: int
) -> NDArray[np.float64] | None:
    """Like `check_weights` for each row of `sample_weight`. An error names the row's index."""
    reject_masked("sample_weight", sample_weight)
    rows = np.asarray(sample_weight)
    if rows.shape != (n_batches, n_samples):
        raise ValueError(f"sample_weight.shape == {rows.shape}, expected {(n_batches, n_samples)}.")
    try:
        weights = check_weights(rows.ravel(), rows.size)
        if weights is None:
            return None
        weights = weights.reshape(rows.shape)
        check_weights(weights[weights.max(axis=1).argmin()], n_samples)
    except ValueError:
        for index, row in enumerate(rows):
            with name_problem(index):
                check_weights(row, n_samples)
        raise
    return weights
