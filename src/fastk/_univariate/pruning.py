"""Finds the optimal centers of many sorted values from a few thousand segments of them.

A segment is a range of the values. It is *open* while an optimal break may lie inside it. Each
round solves two small problems:

- With each segment contracted to its mean, the optimum is a feasible partition: an upper bound.
- With each open segment spread to its two ends, at the same weight and mean, no set of centers
  costs more than before, apart from the added variance. That is Jensen's inequality, since a
  value's cost less its square is concave. Penalized costs from both directions then give a lower
  bound for every partition that breaks at a given edge, or inside a given segment.

Edges and segments whose lower bound exceeds the upper bound are closed and merged, and the others
are split. The bounds differ by the square of the segments' width, so few stay open. When none
does, the contracted problem is exact.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool
from fastk._univariate.sorting import SortedValues

# Segments in a round, at least: a constant, and a multiple of n_clusters ** 2, with fewer than
# which the bounds close little. Speed only, like the next two.
_MIN_SEGMENTS = 1024
_SEGMENTS_PER_SQUARED_CLUSTER = 4
_SPLIT_FACTOR = 4  # the mean number of parts into which an open segment is split
_MIN_VALUES_PER_SEGMENT = 16  # in the first round; with fewer, pruning costs more than it saves

# Relative, per value. Correctness: exceeds the rounding error of either bound, each of which is a
# sum of non-negative terms.
_BOUND_MARGIN = 2.0**-48


class _Segments(NamedTuple):
    edges: NDArray[np.int64]  # (n_segments + 1,), indices of values; never between equal values
    summaries: NDArray[np.float64]  # (n_segments, 3): weight, mean - first value, last - mean
    is_open: NDArray[np.bool_]  # (n_segments,)


def _count_min_segments(n_clusters: int) -> int:
    return max(_MIN_SEGMENTS, _SEGMENTS_PER_SQUARED_CLUSTER * n_clusters**2)


def is_pruning_faster(n_values: int, n_clusters: int) -> bool:
    return n_values >= _MIN_VALUES_PER_SEGMENT * _count_min_segments(n_clusters)


def find_centers_by_pruning(
    data: SortedValues, n_clusters: int, n_threads: int
) -> NDArray[np.float64]:
    """Return the optimal centers of 1-D `data`. Too few distinct values repeat the last center."""
    values, penalty = data.values, 0.0
    segments = _Segments(np.array([0, len(values)]), np.zeros((1, 3)), values[:1] < values[-1:])
    segments.summaries[0, 0] = 1  # a placeholder: exact for equal values, and otherwise replaced
    while True:
        if segments.is_open.any():
            segments = _split_segments(data, segments, _count_min_segments(n_clusters), n_threads)
        weights, lower, upper = segments.summaries.T
        gaps = values[segments.edges[1:-1]] - values[segments.edges[1:-1] - 1]
        capacity = len(weights) + int(segments.is_open.sum())
        solver = dispatch.core.OptimalPartition(get_thread_pool(n_threads), capacity)
        cluster_edges, sse, penalty = solver.find_partition(
            weights, upper[:-1] + gaps + lower[1:], n_clusters, penalty
        )
        if not segments.is_open.any():
            break
        if len(weights) > n_clusters:
            spread_sse = (weights * lower * upper)[segments.is_open].sum()
            max_cost = (sse + spread_sse + penalty * n_clusters) * (1 + _BOUND_MARGIN * len(values))
            spread_weights, spread_gaps = _spread_segments(segments, gaps)
            costs = solver.compute_prefix_costs(spread_weights, spread_gaps, penalty)
            suffixes = solver.compute_prefix_costs(spread_weights[::-1], spread_gaps[::-1], penalty)
            segments = _close_segments(values, segments, costs + suffixes[::-1] <= max_cost)
    edges, summaries, _ = _merge_segments(values, segments, cluster_edges)
    _, lower, upper = summaries.T
    centers = np.where(lower <= upper, values[edges[:-1]] + lower, values[edges[1:] - 1] - upper)
    padded: NDArray[np.float64] = centers.take(np.arange(n_clusters), mode="clip")
    return padded


def _split_segments(
    data: SortedValues, segments: _Segments, min_parts: int, n_threads: int
) -> _Segments:
    """Split the open segments, each in proportion to the number of centers that it would need."""
    values = data.values
    starts, ends = segments.edges[:-1][segments.is_open], segments.edges[1:][segments.is_open]
    widths = values[ends - 1] - values[starts]
    shares = np.cbrt(segments.summaries[segments.is_open, 0]) * np.cbrt(widths) ** 2
    shares = np.maximum(shares, np.finfo(np.float64).tiny)
    total_parts = max(min_parts, _SPLIT_FACTOR * len(starts))
    n_parts = np.ceil(shares / shares.sum() * total_parts).clip(1, ends - starts).astype(np.int64)

    owners = np.repeat(np.arange(len(starts)), n_parts - 1)
    ranks = np.arange(1, len(owners) + 1) - np.searchsorted(owners, owners)
    added = starts[owners] + (ends - starts)[owners] * ranks // n_parts[owners]
    # An edge between equal values moves to their start, or to their end if they start the segment.
    tied = np.flatnonzero(values[added] == values[added - 1])
    added[tied] = values.searchsorted(values[added[tied]])
    tied = np.flatnonzero(added == starts[owners])
    added[tied] = values.searchsorted(values[added[tied]], "right")

    edges = np.sort(np.concatenate([segments.edges, added]))
    edges = edges[np.diff(edges, prepend=-1) > 0]
    parents = segments.edges.searchsorted(edges[:-1], "right") - 1
    is_new = np.diff(edges) < np.diff(segments.edges)[parents]
    summaries = segments.summaries[parents]
    summaries[is_new] = dispatch.core.SegmentSummarizer().summarize(
        values, data.weights, edges[:-1][is_new], edges[1:][is_new], get_thread_pool(n_threads)
    )
    is_open = segments.is_open[parents] & (values[edges[:-1]] < values[edges[1:] - 1])
    return _Segments(edges, summaries, is_open)


def _get_spread_positions(segments: _Segments) -> NDArray[np.int64]:
    """Return the position of each edge among the spread points, two for each open segment."""
    return np.cumulative_sum(1 + segments.is_open, include_initial=True)


def _spread_segments(
    segments: _Segments, gaps: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the weights and gaps of the open segments' ends and the closed segments' means."""
    weights, lower, upper = segments.summaries.T
    is_open, positions = segments.is_open, _get_spread_positions(segments)
    firsts = positions[:-1][is_open]
    widths = np.maximum((lower + upper)[is_open], np.finfo(np.float64).smallest_subnormal)
    spread_weights, spread_gaps = np.repeat(weights, 1 + is_open), np.empty(positions[-1] - 1)
    upper_fractions = lower[is_open] / widths
    spread_weights[firsts] *= np.where(upper_fractions > 0, upper[is_open] / widths, 1)
    spread_weights[firsts + 1] *= upper_fractions
    spread_gaps[firsts] = widths
    spread_gaps[positions[1:-1] - 1] = (upper * ~is_open)[:-1] + gaps + (lower * ~is_open)[1:]
    return spread_weights, spread_gaps


def _close_segments(
    values: NDArray[np.floating], segments: _Segments, may_break: NDArray[np.bool_]
) -> _Segments:
    """Close and merge segments, given `may_break` for each position among the spread points."""
    positions = _get_spread_positions(segments)
    is_open = segments.is_open & may_break[positions[:-1] + 1]
    is_kept = may_break[positions] | np.r_[True, is_open] | np.r_[is_open, True]
    return _merge_segments(values, segments._replace(is_open=is_open), np.flatnonzero(is_kept))


def _merge_segments(
    values: NDArray[np.floating], segments: _Segments, kept: NDArray[np.int64]
) -> _Segments:
    """Keep only the edges at the indices `kept`, which include the first and the last."""
    weights, lower, upper = segments.summaries.T
    firsts, lasts = values[segments.edges[:-1]], values[segments.edges[1:] - 1]
    starts, sizes = kept[:-1], np.diff(kept)
    totals = np.add.reduceat(weights, starts)
    fractions = weights / totals.repeat(sizes)
    lower = np.add.reduceat(fractions * (firsts - firsts[starts].repeat(sizes) + lower), starts)
    upper = np.add.reduceat(fractions * (lasts[kept[1:] - 1].repeat(sizes) - lasts + upper), starts)
    summaries = np.column_stack([totals, lower, upper])
    return _Segments(segments.edges[kept], summaries, segments.is_open[starts])
