"""Labels of any dtype, for the scores of chunked data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastk._data.chunked import Chunk, ChunkedDataset, offset_error_rows
from fastk._primitives.statistics import (
    ClusterStatistics,
    compute_statistics,
    merge_statistics,
    validate_if_out_of_range,
)
from fastk._runtime.validation import check_n_labels, encode_labels


def summarize_classes(
    data: ChunkedDataset, n_threads: int | None
) -> tuple[NDArray[Any], ClusterStatistics]:
    """Return the sorted unique labels, 2 to `n_samples - 1` of them, and their statistics.

    The statistics are unweighted.
    """
    classes = data.reduce(_find_unique_labels, np.union1d, n_threads=n_threads)
    check_n_labels(len(classes), data.n_samples)
    statistics = data.reduce(
        _compute_class_statistics, merge_statistics, classes, n_threads=n_threads
    )
    return classes, validate_if_out_of_range(data, statistics)


def encode_classes(classes: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.int32]:
    """Return each label's index in the sorted array `classes`."""
    return np.asarray(np.searchsorted(classes, labels), np.int32)


def _find_unique_labels(chunk: Chunk, n_threads: int) -> NDArray[Any]:
    with offset_error_rows(chunk.first_row):
        codes, n_labels = encode_labels(chunk.labels, chunk.n_samples)
    classes = np.empty(n_labels, chunk.labels.dtype)
    classes[codes] = chunk.labels
    return classes


def _compute_class_statistics(
    chunk: Chunk, classes: NDArray[Any], n_threads: int
) -> ClusterStatistics:
    labels = encode_classes(classes, chunk.labels)
    return compute_statistics(chunk.without_weights(), labels, len(classes), n_threads)
