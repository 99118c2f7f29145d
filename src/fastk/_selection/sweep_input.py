"""Selects the rows that a sweep over k fits."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.factory import as_dataset
from fastk._data.sampling import sample_rows
from fastk._data.storage import is_dask, is_on_disk
from fastk._runtime.validation import Rng, check_int

_CHUNKED_SAMPLE_SIZE = 20_000  # rows; the default for data that is not in memory. Affects results.


class SweepInput(NamedTuple):
    X: Any
    sample_weight: ArrayLike | None
    sample_indices: NDArray[np.int64] | None  # None if X is the caller's input


def sample_sweep_input(
    X: Any, sample_weight: ArrayLike | None, sample_size: int | None, rng: Rng
) -> SweepInput:
    """Return a random sample in memory, or the input if it is in memory and no size is given."""
    if sample_size is None and not (is_dask(X) or is_on_disk(X)):
        return SweepInput(X, sample_weight, None)
    size = _CHUNKED_SAMPLE_SIZE if sample_size is None else check_int("sample_size", sample_size, 1)
    data = as_dataset(X, sample_weight, n_threads=1)
    indices = sample_rows(data, size, rng)
    sample = data.take(indices)
    sample.check_values()  # an error then gives the row's index in X
    return SweepInput(sample.values, sample.weights, indices)
