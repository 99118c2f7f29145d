"""An operation: each library's adapter for it, and the summary by which results are compared.

An adapter takes a `LibraryProxy` and a `WorkloadInputs`, does the untimed set-up, and returns the
timed call, which takes a seed. Conversions that a user of the library would need belong inside the
call. An adapter that owns a process is a context manager that yields the call.

A summary function takes the inputs and the call's result, and returns a dictionary of numbers. The
key "inertia" is subject to the loss rule in results.py, and "iterations" must match exactly.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
from datasets import subsample_rows
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.utils.extmath import row_norms
from workload import to_dense

# Relative to the sum of squared row norms. A smaller inertia is rounding error, which must not
# decide a comparison.
MIN_RELATIVE_INERTIA = 1e-13
SPARSE_AND_WEIGHTS = ("sparse", "weights")


@dataclass(frozen=True)
class Operation:
    title: str
    adapters: dict[str, Callable]  # by library name
    summarize: Callable | None = None
    tolerance: float = 1e-3  # relative, between two libraries' summaries
    _: KW_ONLY
    n_seeds: int = 1  # times and summaries are means over this many seeds
    # The remaining fields are for random_workloads.py, which omits operations with no `n_passes`.
    n_passes: int = 0  # a peer's approximate cost, in assignments of every row to k centres
    n_silhouettes: int = 0  # its further cost, in exact silhouette scores
    supported_inputs: tuple[str, ...] = ()  # of "sparse", "weights" and "metric"
    max_k: int = 10_000
    max_features: int = 2048


def share_adapter(adapter, peers="sklearn", **options):
    """Return `Operation.adapters` for fastk and the `peers` that have the same interface."""
    return dict.fromkeys(["fastk", *peers.split()], partial(adapter, **options))


def summarize_centers(inputs, centers):
    """Compute the weighted inertia over all rows, rather than rely on a library's own value."""
    weights = np.ones(inputs.n_samples) if inputs.sample_weight is None else inputs.sample_weight
    distances = pairwise_distances_argmin_min(inputs.X_float, centers)[1]
    minimum = MIN_RELATIVE_INERTIA * (weights @ row_norms(inputs.X_float, squared=True))
    return {"inertia": max(weights @ np.square(distances, dtype=np.float64), minimum)}


def summarize_model(inputs, model):
    return summarize_centers(inputs, model.cluster_centers_)


def summarize_labels(inputs, labels):
    centers = inputs.centers[subsample_rows(np.asarray(labels), 2000)]
    residuals = to_dense(subsample_rows(inputs.X_float, 2000)) - centers
    return {"squared error": np.square(residuals, dtype=np.float64).sum()}


def summarize_values(inputs, values):
    return {"mean": np.mean(values, dtype=np.float64)}
