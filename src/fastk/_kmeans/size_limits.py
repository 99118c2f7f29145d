"""Validates the limits on cluster sizes, and checks that they are feasible."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._runtime.validation import ArgumentError, check_flag, check_int


class SizeLimits(NamedTuple):
    """The least and the greatest row count of each cluster, as int64 (n_clusters,)."""

    lower: NDArray[np.int64]
    upper: NDArray[np.int64]


def resolve_size_limits(
    size_min: Any, size_max: Any, balanced: Any, n_samples: int, n_clusters: int
) -> SizeLimits:
    """Return the limits that satisfy all three parameters. Raise a ValueError if none do."""
    lower = _read_sizes("size_min", 0 if size_min is None else size_min, n_clusters)
    upper = _read_sizes("size_max", n_samples if size_max is None else size_max, n_clusters)
    if size_max is not None and (lower > upper).any():
        index = (lower > upper).argmax()
        raise ValueError(
            f"size_min={lower[index]} is greater than size_max={upper[index]} for cluster {index}."
        )
    context = f"n_clusters={n_clusters}"
    if check_flag("balanced", balanced):
        smallest, largest = n_samples // n_clusters, -(-n_samples // n_clusters)
        if lower.max() > largest or upper.min() < smallest:
            conflict = f"size_min={lower.max()}" if lower.max() > largest else None
            raise ValueError(
                f"balanced=True needs sizes from {smallest} to {largest} for n_samples={n_samples} "
                f"and {context}, which conflicts with {conflict or f'size_max={upper.min()}'}."
            )
        lower, upper = np.maximum(lower, smallest), np.minimum(upper, largest)
        context += " and balanced=True"
    if (total := sum(lower.tolist())) > n_samples:
        raise ValueError(
            f"size_min needs at least {total} rows for {context}, but n_samples={n_samples}."
        )
    if (total := sum(upper.tolist())) < n_samples:
        raise ValueError(
            f"size_max allows at most {total} rows for {context}, but n_samples={n_samples}."
        )
    return SizeLimits(lower, np.minimum(upper, n_samples))


def _read_sizes(name: str, sizes: Any, n_clusters: int) -> NDArray[np.int64]:
    values = np.asarray(sizes, dtype=object)
    if values.ndim == 0:
        return np.full(n_clusters, check_int(name, values.item(), 0), np.int64)
    if values.shape != (n_clusters,):
        raise ArgumentError(
            f"{name} must be an integer, or one for each of n_clusters={n_clusters}; "
            f"got shape {values.shape}."
        )
    return np.array(
        [check_int(f"{name}[{index}]", size, 0) for index, size in enumerate(values)], np.int64
    )
