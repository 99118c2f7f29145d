"""The sharpness of an SSE curve's elbow at each k."""

import numpy as np
from numpy.typing import NDArray

from fastk._selection.path import KMeansPath

# Fraction of the total SSE below which an SSE is rounding error of an exact fit. Affects results.
_MIN_RELATIVE_SSE = 1e-20
_MIN_RELATIVE_SHARPNESS = 1 / 3  # of the maximum, for k to count as an elbow. Affects results.


def clip_sse(sse: NDArray[np.float64], total: float) -> NDArray[np.float64]:
    """Return `sse / total`, clipped so that all exact fits have the same positive value."""
    return np.maximum(sse / (total or 1.0), _MIN_RELATIVE_SSE)


def compute_sharpness(path: KMeansPath, k_values: list[int], *, log: bool) -> NDArray[np.float64]:
    """Return, for each of `k_values`, the SSE decrease up to k divided by the largest after k.

    Decreases are per added cluster, so `path.k_values` need not be evenly spaced. The sharpness
    is 0 where it is undefined.
    """
    # With under 2 rows per cluster, the SSE tends to 0 for any distribution.
    usable_k = [k for k in path.k_values if k <= path.row_count // 2 + 1]
    sse = path.get_sse(usable_k)
    relative_sse = clip_sse(sse, sse[0])
    decreases = -np.diff(np.log(relative_sse) if log else relative_sse) / np.diff(usable_k)
    max_later_decreases = np.maximum.accumulate(decreases[::-1])[::-1][1:]
    ratios = decreases[:-1] / np.maximum(max_later_decreases, _MIN_RELATIVE_SSE)
    sharpness_by_k = dict(zip(usable_k[1:-1], np.maximum(ratios, 0.0), strict=True))
    return np.array([sharpness_by_k.get(k, 0.0) for k in k_values])


def find_elbows(path: KMeansPath, k_values: list[int], max_count: int, *, log: bool) -> list[int]:
    """Return up to `max_count` of `k_values` in descending order of sharpness.

    Each has a sharpness above `_MIN_RELATIVE_SHARPNESS` times the maximum.
    """
    sharpness = compute_sharpness(path, k_values, log=log)
    order = np.argsort(-sharpness, kind="stable")[:max_count]
    return [k_values[i] for i in order if sharpness[i] > _MIN_RELATIVE_SHARPNESS * sharpness.max()]
