"""Calls of about a millisecond or less, where checks and set-up are much of the time."""

from functools import partial

import numpy as np
import pandas as pd
from datasets import IRIS, Dataset, generate_blobs
from workload import Workload


def to_frame(X):
    return pd.DataFrame(X).add_prefix("x")


def define_small_blobs(name, n_samples, n_features, dtype, k, **options):
    generate = partial(generate_blobs, k=k, center_std=3)
    return Dataset(name, n_samples, n_features, dtype, generate, **options)


NARROW = define_small_blobs("small_narrow", 3000, 2, np.float64, 4)
MEDIUM = define_small_blobs("small_medium", 400, 16, np.float32, 8)
WIDE = define_small_blobs("small_wide", 300, 128, np.float32, 5)
FRAME = define_small_blobs("small_frame", 2000, 12, np.float64, 8, preprocess=to_frame)
SHAPES = [(IRIS, 3), (NARROW, 4), (MEDIUM, 8), (WIDE, 5), (FRAME, 8)]

WORKLOADS = [
    Workload(operation, dataset, k, peers, 1, suite="small", options=options)
    for operation, peers, options in [
        ("vq", "scipy", {}),
        ("assign", "scipy faiss", {}),
        ("predict", "sklearn", {}),
        ("pairwise", "scipy", {"metric": "cosine"}),
        ("update_centers", "scipy", {}),
        ("canopy", "numpy", {}),
        ("silhouette", "sklearn", {}),
        ("bisecting_fit", "sklearn", {}),
        ("elbow", "sklearn", {}),
    ]
    for dataset, k in SHAPES
]
