"""Canopy clustering, beside a NumPy loop."""

import numpy as np
from operation import Operation, summarize_values
from sklearn.metrics import pairwise_distances_argmin_min


def compute_thresholds(inputs):
    """Return `(t1, t2)`. k random rows cover the subsample within t2, which bounds the count."""
    distances = pairwise_distances_argmin_min(inputs.X_subsample, inputs.initial_centers)[1]
    t2 = 1.01 * float(distances.max()) or 1.0
    return 1.5 * t2, t2


def prepare_fastk_canopy(fastk, inputs):
    t1, t2 = compute_thresholds(inputs)
    return lambda seed: len(list(fastk.canopy(inputs.X, t1, t2).members))


def prepare_numpy_canopy(_, inputs):
    t1, t2 = compute_thresholds(inputs)

    def call(seed):
        X = np.asarray(inputs.X, inputs.X_float.dtype)
        is_candidate, members = np.ones(inputs.n_samples, dtype=bool), []
        while is_candidate.any():
            differences = X - X[is_candidate.argmax()]
            squared_distances = np.einsum("ij,ij->i", differences, differences)
            members.append(np.flatnonzero(squared_distances < t1**2))
            is_candidate &= squared_distances >= t2**2
        return len(members)

    return call


OPERATIONS = {
    "canopy": Operation(
        "canopy",
        {"fastk": prepare_fastk_canopy, "numpy": prepare_numpy_canopy},
        summarize_values,
        tolerance=0.05,
        n_passes=100,
    ),
}
