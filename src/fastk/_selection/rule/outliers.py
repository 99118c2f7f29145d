"""Isolated rows, to which k-means would give clusters of their own."""

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._primitives.distances import pairwise_distances

_MIN_ROWS = 20  # with fewer, no row is an outlier
_MAX_PROBES = 400  # rows on which typical distances are measured
_MAX_REFERENCES = 20_000  # rows among which neighbors are searched
_MIN_NEIGHBORS, _MAX_NEIGHBORS = 2, 10  # a group of at most this many rows is not a cluster
_BLOCK_DISTANCES = 2**19  # distances held at a time. Speed only.

_TYPICAL_QUANTILE = 0.75  # of the neighbor radii, and of the distances between rows
_MIN_RADIUS_RATIO = 3  # an outlier's neighbor radius over the typical one
_MIN_DISTANCE_RATIO = 0.5  # an outlier's distance from the dense rows over the typical distance
_MAX_GROUP_DIAMETER = 0.6  # of a sparse cluster, over its distance from the dense rows


def find_outliers(distinct: LocalDataset, unit_weight: float, n_threads: int) -> NDArray[np.bool_]:
    """Return a mask of the rows that have few neighbors and are far from all dense regions.

    `distinct` must be in random order, as from `merge_duplicates`.
    """
    is_outlier = np.zeros(distinct.n_samples, bool)
    if distinct.n_samples < _MIN_ROWS:
        return is_outlier
    probes, references = distinct.take(slice(_MAX_PROBES)), distinct.take(slice(_MAX_REFERENCES))
    rank = int(np.clip(round(np.sqrt(distinct.n_samples) / 5), _MIN_NEIGHBORS, _MAX_NEIGHBORS))

    radii = _find_neighbors(probes, references, rank, n_threads)[0]
    max_radius = _MIN_RADIUS_RATIO * np.quantile(radii, _TYPICAL_QUANTILE)
    typical_distance = np.quantile(
        pairwise_distances(probes, n_threads=n_threads), _TYPICAL_QUANTILE
    )
    dense_rows = probes.take(np.flatnonzero(radii <= max_radius))
    distances = _find_neighbors(distinct, dense_rows, 0, n_threads)[0]
    is_far = distances > max(max_radius, _MIN_DISTANCE_RATIO * typical_distance)
    if distinct.weights is not None:
        is_far &= distinct.weights <= rank * unit_weight
    if not is_far.any():
        return is_outlier

    far_indices = np.flatnonzero(is_far)
    radii, neighbors = _find_neighbors(distinct.take(far_indices), references, rank, n_threads)
    is_outlier[far_indices[radii > max_radius]] = True
    for is_member in _find_groups(is_outlier, neighbors[radii > max_radius], 2 * rank):
        # A sparse cluster is compact for its distance. Scattered outliers are not.
        group = distinct.take(np.flatnonzero(is_member)[:_MAX_PROBES])
        diameter = pairwise_distances(group, n_threads=n_threads).mean(dtype=np.float64)
        if diameter < _MAX_GROUP_DIAMETER * distances[is_member].mean():
            is_outlier[is_member] = False
    return is_outlier


def _find_groups(
    is_isolated: NDArray[np.bool_], neighbors: NDArray[np.intp], min_size: int
) -> list[NDArray[np.bool_]]:
    """Return masks of the neighbor graph's components with over `min_size` isolated rows."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    sources = np.repeat(np.flatnonzero(is_isolated), neighbors.shape[1])
    graph = coo_array((np.ones(len(sources)), (sources, neighbors.ravel())), is_isolated.shape * 2)
    components = connected_components(graph, directed=False)[1]
    large = np.flatnonzero(np.bincount(components[is_isolated]) > min_size)
    return [components == component for component in large]


def _find_neighbors(
    queries: LocalDataset, references: LocalDataset, rank: int, n_threads: int
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return each query's distance to its neighbor of `rank` (from 0), and the indices up to it."""
    radii = np.empty(queries.n_samples)
    neighbors = np.empty((queries.n_samples, rank + 1), np.intp)
    block_rows = _BLOCK_DISTANCES // references.n_samples
    for start in range(0, queries.n_samples, block_rows):
        block = slice(start, start + block_rows)
        if block_rows < references.n_samples:  # the kernel packs its second argument
            distances = pairwise_distances(references, queries.take(block), n_threads=n_threads).T
        else:
            distances = pairwise_distances(queries.take(block), references, n_threads=n_threads)
        if rank:
            neighbors[block] = np.argpartition(distances, rank, axis=1)[:, : rank + 1]
        else:
            neighbors[block] = distances.argmin(axis=1, keepdims=True)
        radii[block] = distances[np.arange(len(distances)), neighbors[block, rank]]
    return radii, neighbors
