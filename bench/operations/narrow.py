"""Rows of 2 to 4 features with many centres, and pixels, most of which repeat."""

from dataclasses import replace
from functools import partial

import datasets
import numpy as np
from libraries import Library
from operation import Operation, summarize_model
from workload import Workload

from operations.estimators import prepare_fit


def generate_uniform(rng, n_samples, n_features):
    return rng.random((n_samples, n_features))


def select_centers(inputs):
    """Return evenly spaced rows, since fitting this many centres would take a peer minutes."""
    return datasets.subsample_rows(inputs.X, inputs.k)


def prepare_fastk_assign(fastk, inputs):
    centers = select_centers(inputs)
    return lambda seed: fastk.assign(inputs.X, centers)[0]


def prepare_fastk_predict(fastk, inputs):
    centers = select_centers(inputs)
    model = fastk.KMeans(len(centers), init=centers, max_iter=1).fit(centers)
    return lambda seed: model.predict(inputs.X)


def prepare_kdtree_query(spatial, inputs):
    centers = select_centers(inputs)
    return lambda seed: spatial.KDTree(centers).query(inputs.X, workers=-1)[1]


def summarize_assignment(inputs, labels):
    return {"squared error": np.square(inputs.X - select_centers(inputs)[labels]).sum()}


def define_assignment(title, adapter):
    adapters = {"fastk": adapter, "kdtree": prepare_kdtree_query}
    return Operation(title, adapters, summarize_assignment)


LIBRARIES = {"kdtree": Library("SciPy KDTree", ("scipy.spatial",))}

OPERATIONS = {
    "narrow_assign": define_assignment("assign, narrow rows", prepare_fastk_assign),
    "narrow_predict": define_assignment("KMeans.predict, narrow rows", prepare_fastk_predict),
    "narrow_fit": Operation(
        "KMeans.fit, narrow rows", {"fastk": prepare_fit}, summarize_model, tolerance=0.1
    ),
}

UNIFORM_2D = datasets.Dataset("uniform_2d", 1_000_000, 2, np.float64, generate_uniform)
generate_blobs = partial(datasets.generate_blobs, k=100, center_std=6)
BLOBS_3D = datasets.Dataset("blobs_3d", 200_000, 3, np.float32, generate_blobs)
BLOBS_4D = datasets.Dataset("blobs_4d", 200_000, 4, np.float32, generate_blobs)
PIXELS_UINT8 = replace(datasets.CHINA_PIXELS, name="china_pixels_uint8", dtype=np.uint8)

WORKLOADS = [
    Workload("narrow_assign", UNIFORM_2D, 20_000, "kdtree", target=2),
    Workload("narrow_predict", UNIFORM_2D, 20_000, "kdtree", target=2),
    Workload("narrow_fit", UNIFORM_2D, 1000, n_samples=400_000),
    Workload("narrow_fit", UNIFORM_2D, 20_000, n_samples=400_000),
    Workload("narrow_fit", BLOBS_3D, 5000),
    Workload("narrow_fit", BLOBS_4D, 1000),
    Workload("narrow_fit", BLOBS_4D, 10_000),
    *(
        Workload("narrow_fit", pixels, k)
        for pixels in (datasets.CHINA_PIXELS, PIXELS_UINT8)
        for k in (64, 256)
    ),
]
