"""Validation of the arguments other than X."""

import math
import numbers
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

lazy from fastk._runtime.random_state import create_random_state

type Rng = np.random.RandomState | np.random.Generator
type Seed = int | np.random.RandomState | np.random.Generator | None

KMEANS_METRICS = ("euclidean", "cosine")


_MIN_CHECKED_BYTES = 2**28  # bytes; `check_memory` skips smaller requests. Speed only.


class ArgumentError(ValueError, TypeError):
    """An invalid argument. It has both bases, like scikit-learn's InvalidParameterError."""


@contextmanager
def name_problem(index: int) -> Iterator[None]:
    """Prefix the message of an input error with the `index` of its problem in a batch."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"Problem {index}: {error}",)
        raise


def check_int(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise ArgumentError(f"{name} must be an integer, got {value!r}.")
    if value < minimum:
        raise ArgumentError(f"{name} must be at least {minimum}, got {value}.")
    if value > sys.maxsize:
        raise ArgumentError(f"{name} must be at most {sys.maxsize}, got {value}.")
    return int(value)


def check_real(name: str, value: Any, minimum: float) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):
        raise ArgumentError(f"{name} must be a number, got {value!r}.")
    if not minimum <= float(value) < math.inf:
        raise ArgumentError(f"{name} must be finite and at least {minimum}, got {value}.")
    return float(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_option(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(
            f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}."
        )
    return str(value)


def as_rng(random_state: Seed) -> Rng:
    """Return a generator with scikit-learn's random stream. None selects NumPy's global one."""
    if random_state is None or random_state is np.random:  # type: ignore[comparison-overlap]
        return np.random.mtrand._rand
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return random_state
    return create_random_state(check_int("random_state", random_state, 0))


def reject_masked(name: str, values: Any) -> None:
    if type(values) is np.ndarray:
        return
    if isinstance(values, (list, tuple)) and np.ma.MaskedArray in set(map(type, values)):
        values = np.ma.array(values)  # np.asarray would drop the rows' masks
    if isinstance(values, np.ndarray) and np.ma.is_masked(values):
        first_index = np.argwhere(np.ma.getmaskarray(values))[0].tolist()
        raise ValueError(
            f"{name} has masked values, the first at {first_index}. Fill or drop them."
        )


def as_labels(labels: ArrayLike, n_samples: int) -> NDArray[Any]:
    """Return `labels` as an array of shape (n_samples,), of any dtype."""
    reject_masked("labels", labels)
    values = np.asarray(labels)
    if values.shape == (n_samples, 1):
        values = values[:, 0]
    if values.shape != (n_samples,):
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_samples} rows, but labels has shape {values.shape}."
        )
    return values


def encode_labels(labels: ArrayLike, n_samples: int) -> tuple[NDArray[np.int32], int]:
    """Return each label's index among the sorted unique labels, and the number of those."""
    values = as_labels(labels, n_samples)
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= n_samples:
        # A lookup table takes linear time, whereas np.unique sorts.
        is_present = np.zeros(int(values.max()) + 1, dtype=bool)
        is_present[values] = True
        ranks = np.cumsum(is_present, dtype=np.int32) - np.int32(1)
        codes = np.ascontiguousarray(values, np.int32) if is_present.all() else ranks[values]
        return codes, int(ranks[-1]) + 1
    try:
        nan_rows = np.flatnonzero(values != values)
        unique_labels, inverse = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"labels has missing values or mixes types: {error}") from error
    if nan_rows.size:
        raise ValueError(f"labels contains NaN, the first in row {nan_rows[0]}.")
    return inverse.astype(np.int32), len(unique_labels)


def check_n_labels(n_labels: int, n_samples: float) -> None:
    """Reject a single cluster, and all singletons: the scores are undefined for both."""
    if not 1 < n_labels < n_samples:
        raise ValueError(
            f"Number of labels is {n_labels}. Valid values are 2 to n_samples - 1 (inclusive)"
        )


def check_memory(n_bytes: float, advice: str) -> None:
    """Raise MemoryError for an allocation that overcommit would grant and the OOM killer end."""
    if n_bytes < _MIN_CHECKED_BYTES:
        return
    message = f"This needs {n_bytes / 2**30:,.1f} GiB of memory, more than is available. {advice}"
    if os.name == "posix" and n_bytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise MemoryError(message)
    try:
        np.empty(int(n_bytes), dtype=np.uint8)  # touches no page, but fails under a process limit
    except MemoryError, ValueError:
        raise MemoryError(message) from None
