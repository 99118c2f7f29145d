"""Sorts values with their weights, in steps that are parallel and short enough for Ctrl-C."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.numeric import get_result_dtype
from fastk._runtime.threads import parallel_map

# A chunk has this many values times sqrt(n_values), so that the slices that join each chunk to each
# bucket average the square of it. Affects results: the order of the weights of equal values.
_CHUNK_VALUES_PER_ROOT = 96
_SAMPLES_PER_SLICE = 8  # values sampled per chunk and bucket, to balance the buckets. As above.


class SortedValues(NamedTuple):
    """Ascending along the last axis. A value of weight 0 is replaced by infinity."""

    values: NDArray[np.floating]
    weights: NDArray[np.float64] | None


def sort_rows(values: NDArray[Any], weights: NDArray[np.float64] | None) -> SortedValues:
    """Return C-ordered copies, sorted along the last axis. float32 stays float32."""
    values = np.array(values, get_result_dtype(values.dtype), order="C")
    if weights is None:
        values.sort()
        return SortedValues(values, None)
    values[weights == 0] = np.inf
    order = values.argsort()
    return SortedValues(*(np.take_along_axis(array, order, -1) for array in (values, weights)))


def sort_in_parallel(
    values: NDArray[Any], weights: NDArray[np.float64] | None, n_threads: int
) -> SortedValues:
    """Sort 1-D `values` as float64 by regular sampling: first by chunk, and then by bucket."""
    size = _CHUNK_VALUES_PER_ROOT * math.isqrt(len(values))
    chunks = parallel_map(
        lambda part: sort_rows(values[part], None if weights is None else weights[part]),
        [slice(start, start + size) for start in range(0, len(values), size)],
        n_threads,
    )
    stride = max(1, size // (_SAMPLES_PER_SLICE * len(chunks)))
    sample = np.sort(np.concatenate([chunk.values[::stride] for chunk in chunks]))
    splitters = sample[len(sample) * np.arange(len(chunks)) // len(chunks)]
    # A splitter that repeats is a frequent value: its copies get a bucket of their own.
    is_repeated = np.r_[False, splitters[1:] == splitters[:-1]]
    splitters[is_repeated] = np.nextafter(splitters[is_repeated], np.inf)
    splitters = np.append(splitters, splitters.dtype.type(np.inf))
    edges = np.array([chunk.values.searchsorted(splitters) for chunk in chunks])
    offsets = edges.sum(axis=0)
    result = SortedValues(np.empty(offsets[-1]), None if weights is None else np.empty(offsets[-1]))

    def sort_bucket(bucket: int) -> None:
        slices = list(
            map(slice, edges[:, bucket].tolist(), edges[:, bucket + 1].tolist(), strict=True)
        )
        parts = [
            np.concatenate([array[part] for array, part in zip(arrays, slices, strict=True)])
            for arrays in zip(*chunks, strict=True)
            if arrays[0] is not None
        ]
        sorted_parts = sort_rows(parts[0], None if weights is None else parts[1])
        for target, source in zip(result, sorted_parts, strict=True):
            if target is not None:
                target[offsets[bucket] : offsets[bucket + 1]] = source

    parallel_map(sort_bucket, range(len(chunks)), n_threads)
    return result
