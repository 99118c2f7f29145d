"""Selects the dataset class for an input."""

from typing import Any

from numpy.typing import ArrayLike

from fastk._data.base import Dataset
from fastk._data.disk import DiskDataset
from fastk._data.local import as_local_dataset
from fastk._data.storage import is_dask, is_on_disk
lazy from fastk._data.dask import DaskDataset


def as_dataset(
    X: Any,
    sample_weight: ArrayLike | None = None,
    *,
    metric: str = "euclidean",
    n_threads: int | None = None,
) -> Dataset:
    """Return a `DaskDataset`, a `DiskDataset`, or else the result of `as_local_dataset`."""
    if is_dask(X):
        return DaskDataset(X, sample_weight, is_normalized=metric == "cosine")
    if is_on_disk(X):
        return DiskDataset(X, sample_weight, is_normalized=metric == "cosine")
    return as_local_dataset(X, sample_weight, metric=metric, n_threads=n_threads)
