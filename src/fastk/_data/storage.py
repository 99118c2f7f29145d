"""Recognizes input that is not in memory, without importing its library or reading its values."""

import sys
from typing import Any

import numpy as np

# Array libraries that hold their values in memory define at least one of these.
_IN_MEMORY_ATTRIBUTES = (
    "__array_interface__",
    "__array_namespace__",
    "__array_ufunc__",
    "__buffer__",
    "__dlpack__",
    "nnz",
)


def is_dask(X: Any) -> bool:
    """Whether X is a Dask collection, or wraps one. If it is, Dask is already loaded."""
    # Look at the type, since a pandas frame is slow to report a missing attribute.
    if type(X) is np.ndarray or not hasattr(type(X), "__dask_graph__"):
        return False
    is_collection = getattr(sys.modules.get("dask"), "is_dask_collection", None)
    return is_collection is not None and bool(is_collection(X))


def is_xarray(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("xarray"), "DataArray", ()))


def is_on_disk(X: Any) -> bool:
    """Whether X is an array that loads the slices it is asked for, as in Zarr, h5py and netCDF4."""
    if type(X) is np.ndarray:
        return False
    if is_xarray(X):
        return not (X._in_memory or is_dask(X))  # xarray has no public test for a lazy variable
    return (
        not any(hasattr(type(X), attribute) for attribute in _IN_MEMORY_ATTRIBUTES)
        and hasattr(type(X), "__getitem__")
        and isinstance(getattr(X, "dtype", None), np.dtype)
        and hasattr(X, "shape")
    )


def reject_chunked(name: str, X: Any) -> None:
    """Raise a TypeError if X is a Dask collection or an on-disk array. Reads no value."""
    if is_dask(X):
        kind, loaded = "a Dask collection", f"{name}.compute()"
    elif is_on_disk(X):
        kind, loaded = f"an on-disk {type(X).__name__}", f"np.asarray({name}[:])"
    else:
        return
    raise TypeError(
        f"{name} is {kind}, which this call would have to load whole. Pass {loaded} if it fits in "
        "memory. KMeans, assign, choose_k and silhouette_estimate read X by chunks."
    )
