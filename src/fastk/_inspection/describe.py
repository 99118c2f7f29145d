"""`describe_clusters`: each cluster's size, means, distinctive features and typical rows."""

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.chunked import Chunk
from fastk._data.local import LocalDataset, as_local_dataset
from fastk._inspection.clustering import Clustering, group_by_cluster, read_clustering
from fastk._inspection.contingency import compute_contingency
from fastk._inspection.profile import ClusterProfile, TopCategory
from fastk._primitives.assignment import compute_assigned_distances
from fastk._runtime.threads import parallel_map
from fastk._runtime.validation import check_int, check_option
lazy from fastk._data import series

type _Floats = NDArray[np.float64]

_METRICS = ("euclidean", "seuclidean", "cosine")

# These two partition the rows, so they set the summation order and affect the last bits.
_BLOCK_VALUES = 2**16  # stored values that one NumPy call processes, in cache
_MAX_TASKS = 256  # parallel tasks, each of which returns one value for each feature

# A standard deviation below this fraction of the mean is rounding error. Affects results.
_CONSTANT_TOLERANCE = 2.0**-52


def describe_clusters(
    X: Any,
    labels: ArrayLike,
    *,
    feature_names: Iterable[Hashable] | None = None,
    sample_weight: ArrayLike | None = None,
    n_top_features: int = 10,
    n_exemplars: int = 3,
    metric: str = "euclidean",
    n_threads: int | None = None,
) -> ClusterProfile:
    """Summarize each cluster: its size, its means, and how it differs from the other rows.

    X need not be the matrix that was clustered. Pass the unscaled table to get means in its own
    units, with any further columns, including text and categorical ones.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
    labels : array-like of shape (n_samples,)
        Each row's cluster, as any sortable values, from any clusterer.
    feature_names : sequence, optional
        One name for each column, such as a vectorizer's terms; by default, those of a data frame.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of 0 excludes the row.
    n_top_features : int, default 10
        The maximum length of each cluster's `top_features`.
    n_exemplars : int, default 3
        The maximum length of each cluster's `exemplar_indices`.
    metric : {"euclidean", "seuclidean", "cosine"}, default "euclidean"
        The distance from a row to its cluster's mean, which selects the exemplars and affects
        nothing else. "seuclidean" divides each column by its standard deviation, which suits mixed
        units. "cosine" suits text and embeddings.
    n_threads : int, optional
        By default, every core that the process may use. The result doesn't depend on it.

    Returns
    -------
    ClusterProfile

    Examples
    --------
    >>> X = [[20, 900], [24, 1100], [61, 5200], [67, 4800], [64, 5300]]
    >>> describe_clusters(X, [0, 0, 1, 1, 1], feature_names=["age", "spend"])
    cluster  size  share  top features
          0     2    40%  spend 1,000 (-2.0), age 22 (-2.0)
          1     3    60%  spend 5,100 (+2.0), age 64 (+2.0)
    Cluster mean (difference from the other rows, in standard deviations).
    """
    check_option("metric", metric, _METRICS)
    n_top_features = check_int("n_top_features", n_top_features, 1)
    n_exemplars = check_int("n_exemplars", n_exemplars, 1)
    clustering, categorical = read_clustering(
        X, labels, feature_names, sample_weight, "euclidean", n_threads
    )
    origin, offsets = clustering.compute_means()
    means = origin + offsets
    effect_sizes, deviations = _compute_effect_sizes(clustering, origin, offsets)
    is_sparse = clustering.data.is_sparse
    return ClusterProfile(
        labels=clustering.labels,
        feature_names=tuple(clustering.feature_names),
        sizes=clustering.sizes,
        means=means,
        effect_sizes=effect_sizes,
        top_categories={name: _find_top_categories(clustering, c) for name, c in categorical},
        exemplar_indices=_find_exemplars(clustering, means, deviations, metric, n_exemplars),
        _top_indices=tuple(
            _find_largest(effects if is_sparse else np.abs(effects), n_top_features)
            for effects in effect_sizes
        ),
        _is_sparse=is_sparse,
    )


def _compute_effect_sizes(
    clustering: Clustering, origin: _Floats, offsets: _Floats
) -> tuple[_Floats, _Floats]:
    """Return the effect sizes, and each feature's standard deviation (infinity if constant)."""
    shares = clustering.sizes / clustering.sizes.sum()
    mean_offset = np.einsum("j,jf->f", shares, offsets)
    mean = origin + mean_offset
    squares: _Floats = clustering.reduce(_sum_squared_deviations, operator.add, mean)
    variances = squares / clustering.sizes.sum()
    variances -= (origin - mean + mean_offset) ** 2  # the rounding error of `mean`
    deviations = np.sqrt(np.maximum(variances, 0))
    deviations[deviations <= _CONSTANT_TOLERANCE * np.abs(mean)] = np.inf
    # A cluster's mean minus that of the rest is (its mean - the overall mean) / the rest's share.
    rest_shares, largest = 1 - shares, shares.argmax()
    rest_shares[largest] = np.delete(shares, largest).sum() or 1.0
    effect_sizes = offsets - mean_offset
    effect_sizes /= deviations
    effect_sizes /= rest_shares[:, None]
    return effect_sizes, deviations


def _map_blocks[Result](
    function: Callable[[Iterator[slice]], Result], data: LocalDataset, n_threads: int | None
) -> list[Result]:
    """Call `function` in parallel on runs of consecutive blocks of rows, which cover `data`."""
    # A block of sparse rows has a cost for each feature, so it needs as many values as features.
    value_count = max(_BLOCK_VALUES, data.n_features)
    size = max(1, value_count * data.n_samples // max(data.n_stored_values, data.n_samples))
    starts = range(0, data.n_samples, size)
    run_length = max(-(-len(starts) // _MAX_TASKS), data.n_features // size)  # bounds the results
    runs = [starts[first : first + run_length] for first in range(0, len(starts), run_length)]
    return parallel_map(lambda run: function(slice(i, i + size) for i in run), runs, n_threads)


def _sum_squared_deviations(
    data: LocalDataset, codes: NDArray[np.int32], mean: _Floats, n_threads: int | None
) -> _Floats:
    """Return the weighted sum of (x - mean)² for each feature."""

    def sum_block(rows: slice) -> Any:
        block = data.values[rows]
        weights = np.ones(block.shape[0]) if data.weights is None else data.weights[rows]
        if not data.is_sparse:
            deviations = np.subtract(block, mean, order="C")
            return np.einsum("i,if,if->f", weights, deviations, deviations)
        columns, entry_weights = block.indices, np.repeat(weights, np.diff(block.indptr))
        sums = np.bincount(columns, entry_weights * (block.data - mean[columns]) ** 2, len(mean))
        # `cumsum` adds in the order of `bincount`, so a column without zeros gets exactly 0.
        zero_weights = weights.cumsum()[-1] - np.bincount(columns, entry_weights, len(mean))
        return sums + zero_weights * mean**2

    return sum(
        _map_blocks(lambda blocks: sum(map(sum_block, blocks)), data, n_threads),
        np.zeros(len(mean)),
    )


def _find_largest(scores: _Floats, count: int) -> list[int]:
    """Return the indices of up to `count` positive scores, largest first."""
    candidates = np.flatnonzero(scores > 0)
    indices: list[int] = candidates[_find_smallest(-scores[candidates], count)].tolist()
    return indices


def _find_smallest(values: _Floats, count: int) -> NDArray[np.intp]:
    """Return the first `count` entries of a stable argsort, in linear time."""
    threshold = np.partition(values, count)[count] if count < len(values) else np.inf
    candidates = np.flatnonzero(values <= threshold)
    return candidates[np.argsort(values[candidates], kind="stable")[:count]]


class _Exemplars(NamedTuple):
    """The rows nearest one cluster's mean, nearest first."""

    rows: NDArray[np.intp]
    distances: _Floats
    max_count: int


def _find_exemplars(
    clustering: Clustering, means: _Floats, deviations: _Floats, metric: str, count: int
) -> tuple[NDArray[np.intp], ...]:
    exemplars = clustering.reduce(
        _find_chunk_exemplars, _merge_exemplars, means, deviations, metric, count
    )
    return tuple(cluster.rows for cluster in exemplars)


def _find_chunk_exemplars(
    data: LocalDataset,
    codes: NDArray[np.int32],
    means: _Floats,
    deviations: _Floats,
    metric: str,
    count: int,
    n_threads: int | None,
) -> list[_Exemplars]:
    if metric == "seuclidean":
        distances = _compute_standardized_distances(data, codes, means, deviations, n_threads)
    elif metric == "cosine":
        unit_rows = as_local_dataset(data.values, metric="cosine", n_threads=n_threads)
        directions = as_local_dataset(means, metric="cosine").gather_dense(slice(None))
        distances = compute_assigned_distances(unit_rows, directions, codes, n_threads)
        distances[unit_rows.scales == 0] = np.inf
    else:
        distances = compute_assigned_distances(data, means, codes, n_threads)
    first_row = data.first_row if isinstance(data, Chunk) else 0
    exemplars = []
    for rows in group_by_cluster(codes, len(means)):
        rows = rows if data.weights is None else rows[data.weights[rows] > 0]
        nearest = rows[_find_smallest(distances[rows], count)]
        exemplars.append(_Exemplars(first_row + nearest, distances[nearest], count))
    return exemplars


def _merge_exemplars(first: list[_Exemplars], second: list[_Exemplars]) -> list[_Exemplars]:
    merged = []
    for a, b in zip(first, second, strict=True):
        rows, distances = np.append(a.rows, b.rows), np.append(a.distances, b.distances)
        nearest = _find_smallest(distances, a.max_count)
        merged.append(_Exemplars(rows[nearest], distances[nearest], a.max_count))
    return merged


def _compute_standardized_distances(
    data: LocalDataset,
    codes: NDArray[np.int32],
    means: _Floats,
    deviations: _Floats,
    n_threads: int | None,
) -> _Floats:
    """Return each row's squared distance to its mean, with features divided by `deviations`."""
    if data.is_sparse:
        scaled = data.values.astype(np.float64)
        scaled.data /= deviations[scaled.indices]
        return compute_assigned_distances(
            LocalDataset(scaled), means / deviations, codes, n_threads
        )
    distances = np.empty(data.n_samples)

    def fill_blocks(blocks: Iterator[slice]) -> None:
        for rows in blocks:
            residuals = np.subtract(data.values[rows], means[codes[rows]], order="C") / deviations
            distances[rows] = np.einsum("if,if->i", residuals, residuals)

    _map_blocks(fill_blocks, data, n_threads)
    return distances


def _find_top_categories(clustering: Clustering, column: Any) -> tuple[TopCategory, ...]:
    """Return each cluster's value with the largest share there, less its share of the rest."""
    value_codes, values = series.encode_categories(column)
    clusters, categories, totals = compute_contingency(
        clustering.codes, value_codes, clustering.weights
    )
    sizes = clustering.sizes[clusters]
    rest_sizes = clustering.sizes.sum() - sizes
    rest_totals = np.bincount(categories, totals)[categories] - totals
    shares, rest_shares = totals / sizes, rest_totals / np.where(rest_sizes > 0, rest_sizes, 1)
    order = np.lexsort((rest_shares - shares, clusters))
    best = order[np.searchsorted(clusters, np.arange(len(clustering.labels)))]
    return tuple(
        TopCategory(values[categories[cell]], float(shares[cell]), float(rest_shares[cell]))
        for cell in best
    )
