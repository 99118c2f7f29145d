"""How clearly each row belongs to its k-means cluster, from its two nearest centers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._primitives.assignment import find_nearest_centers
from fastk._primitives.distances import pairwise_distances

_BOUNDARY_WIDTH = 1 / 8  # on each side of a boundary, as a fraction of its centers' distance


class Margins(NamedTuple):
    """One k-means clustering of the observations."""

    labels: NDArray[np.int32]
    sizes: NDArray[np.intp]  # (k,)
    boundary_sizes: NDArray[np.intp]  # (k,) rows near the boundary to the second-nearest center
    wemmert_gancarski: float  # 1 minus the mean ratio of the two nearest distances


def measure_margins(
    observations: LocalDataset, centers: NDArray[np.floating], n_threads: int
) -> Margins:
    """Assign unweighted rows to at least two `centers`."""
    k = len(centers)
    indices, nearest = find_nearest_centers(observations, LocalDataset(centers), 2, n_threads)
    indices, nearest = np.ascontiguousarray(indices.T), nearest.T
    labels = indices[0]
    between = pairwise_distances(
        centers.astype(np.float64), metric="sqeuclidean", n_threads=n_threads
    )[*indices]
    is_near_boundary = nearest[1] - nearest[0] <= 2 * _BOUNDARY_WIDTH * between
    ratios = np.divide(nearest[0], nearest[1], out=np.ones(len(labels)), where=nearest[1] > 0)
    return Margins(
        labels,
        np.bincount(labels, minlength=k),
        np.bincount(labels[is_near_boundary], minlength=k),
        float(1 - np.sqrt(ratios).mean()),
    )
