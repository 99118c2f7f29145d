"""Notes on the columns that determine a clustering: IDs, scale, one-hot encoding and skew.

The checks run in that order, and a column that is reported as an ID or as one-hot is excluded from
the later ones, so that no two remedies conflict.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._inspection.formatting import format_share

type _Floats = NDArray[np.float64]
type _Indices = NDArray[np.intp]

# Each of these constants affects the notes, and nothing else.
_MAX_VALUES = 2**17  # matrix elements that one check reads
_ROW_LIMITS = (256, 4096)  # rows; bounds on the subsample, whatever the number of columns
_MAX_COLUMNS = 256  # columns; of wider data, those with the largest variance are checked
_MAX_LISTED_COLUMNS = 5  # names in one note
_MIN_ROWS = 10  # rows; fewer give no notes

# Independent draws give about one tie for every two gaps of one lattice step, so this many such
# gaps without a tie have probability exp(-10).
_MIN_UNIT_GAPS = 20
_UNIT_GAP_TOLERANCE = 0.1  # fraction of the smallest gap; covers rounding to float32
_MAX_COUNTER_DEVIATION = 0.05  # fraction of the range, between a counter and a straight line
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z](ID|Id)$")

_MAX_DOMINANT_COLUMNS = 5
_MIN_DOMINANT_SHARE = 0.5  # fraction of the total variance
_MIN_DOMINANT_RATIO = 8  # standard deviation, relative to the median of the other columns
_MIN_SCALE_STEP = 2.5  # standard deviation, relative to the largest of the other columns
_MODE_GAP = 25  # median gaps between sorted values; a wider gap separates two modes
_MAX_MODE_FRACTION = 0.1  # modes per row

_MIN_ONE_HOT_SHARE = 0.1  # fraction of the total variance, for all one-hot groups together
_MIN_BINARY_SHARE = 0.2  # fraction of the total variance, for one binary column
_MIN_ONE_HOT_COVERAGE = 0.4  # fraction of the rows, if the encoder dropped a category
_MIN_EXPECTED_OVERLAPS = 10  # rows with two indicators set, had the columns been independent

_MAX_SKEW_COLUMNS = 100  # wider data is taken for pixels, counts or embeddings
_MIN_SKEW_ROWS = 30  # rows above the column's minimum
_MIN_SKEW_COVERAGE = 0.25  # the same, as a fraction of the rows
_MIN_SKEWNESS = 2.0  # third standardized moment; that of the exponential distribution
_MIN_QUARTILE_RATIO = 1.25  # upper over lower half of the interquartile range
_MAX_TAIL_GAP = 0.5  # fraction of the range of `_SKEW_QUANTILES`; a wider one precedes a cluster
_SKEW_QUANTILES = np.array([0.25, 0.5, 0.75, 0.9, 0.98])
_MIN_SKEW_SHARE = 0.1  # fraction of the total variance, for all skewed columns together


class _Columns(NamedTuple):
    """A subsample of the columns to check, in the order of X."""

    names: NDArray[Any]  # as printed
    values: _Floats  # (n_columns, n_rows)
    variances: _Floats  # about 0 for metric="cosine", where an offset has the effect of a scale
    other_variances: _Floats  # of the nonconstant columns beyond `_MAX_COLUMNS`

    def select(self, mask: NDArray[np.bool_]) -> _Columns:
        return _Columns(
            self.names[mask], self.values[mask], self.variances[mask], self.other_variances
        )

    @property
    def variance_shares(self) -> _Floats:
        shares: _Floats = self.variances / (self.variances.sum() + self.other_variances.sum())
        return shares


def describe_columns(data: LocalDataset) -> list[str]:
    """Return a note, with its remedy, for each kind of column that determines the clustering."""
    rows = data.get_weighted_indices(np.arange(data.n_nonzero_weights))
    if len(rows) < _MIN_ROWS:
        return []
    indices, columns = _sample_columns(data, rows)
    if not len(indices):
        return []

    notes = []
    is_id = _find_id_columns(data, rows, indices, columns.values)
    if is_id.any():
        template = "{Columns} {looks like an ID|look like IDs}, not {a measurement|measurements}: "
        notes.append(_format_note(template + "drop {it|them}.", columns.names[is_id]))
        columns = columns.select(~is_id)
    variance = "the remaining variance" if is_id.any() else "the variance"

    is_high = columns.values == columns.values.max(axis=1, keepdims=True)
    is_low = columns.values == columns.values.min(axis=1, keepdims=True)
    is_binary = (is_high | is_low).all(axis=1)
    notes += _describe_scale(columns, is_binary, variance, data.is_normalized)
    notes += _describe_indicators(columns, is_binary, is_high, variance)
    if not (data.is_sparse or data.is_normalized) and data.n_features <= _MAX_SKEW_COLUMNS:
        notes += _describe_skew(columns)
    return notes


def _sample_columns(data: LocalDataset, rows: NDArray[np.int64]) -> tuple[_Indices, _Columns]:
    """Return the indices of the nonconstant columns to check, and a subsample of their values."""
    row_size = max(1, data.n_stored_values // data.n_samples)  # stored values
    row_count = min(len(rows), int(np.clip(_MAX_VALUES // row_size, *_ROW_LIMITS)))
    if data.is_sparse:
        row_count = min(row_count, _MAX_VALUES // min(data.n_features, _MAX_COLUMNS))
    # Stratified sampling in proportion to the weights. A fixed stride could alias with the rows.
    cumulative = np.cumsum(np.ones(len(rows)) if data.weights is None else data.weights[rows])
    positions = (np.arange(row_count) + np.random.default_rng(0).random(row_count)) / row_count
    block = data.values[rows[np.searchsorted(cumulative, positions * cumulative[-1])]]
    block = block.astype(np.float64, copy=False)

    if data.is_sparse:
        indices = np.unique(block.indices)
        block = block[:, indices]
        means = np.ravel(block.sum(axis=0)) / row_count
        variances = np.ravel(block.power(2).sum(axis=0)) / row_count - means**2
    else:
        indices = np.arange(data.n_features)
        means, variances = block.mean(axis=0), (block - block[0]).var(axis=0)
    order = np.argsort(-variances, kind="stable")[: np.count_nonzero(variances > 0)]
    if data.is_normalized:
        variances = variances + means**2
    kept = np.sort(order[:_MAX_COLUMNS])
    names = data.feature_names
    printed = [str(i) if names is None else repr(str(names[i])) for i in indices[kept]]
    columns = _Columns(
        np.array(printed, dtype=object),
        _transpose_to_dense(block[:, kept]),
        variances[kept],
        variances[order[_MAX_COLUMNS:]],
    )
    return indices[kept], columns


def _transpose_to_dense(block: Any) -> _Floats:
    dense = block if isinstance(block, np.ndarray) else block.toarray()
    return np.ascontiguousarray(dense.T, np.float64)


def _find_id_columns(
    data: LocalDataset, rows: NDArray[np.int64], indices: _Indices, subsample: _Floats
) -> NDArray[np.bool_]:
    """Return a mask over `indices`: the columns that have an ID's values, or an ID's name."""
    # Consecutive rows, because a subsample would lose the gaps of one step.
    head = data.values[rows[: _MAX_VALUES // len(indices)]]
    values = _transpose_to_dense(head[:, indices])
    gaps = np.diff(np.sort(values, axis=1), axis=1)
    min_gaps = gaps.min(axis=1, keepdims=True)
    unit_gap_counts = (gaps <= (1 + _UNIT_GAP_TOLERANCE) * min_gaps).sum(axis=1)
    is_id: NDArray[np.bool_] = unit_gap_counts >= min(_MIN_UNIT_GAPS, gaps.shape[1])

    # A small sample of a long table has no such gaps, but its counter is linear in the row index.
    for column in np.flatnonzero((np.diff(values, axis=1) > 0).all(axis=1)):
        counter = values[column]
        deviation = np.abs(counter - np.linspace(counter[0], counter[-1], len(counter))).max()
        is_linear = deviation <= _MAX_COUNTER_DEVIATION * (counter[-1] - counter[0])
        is_id[column] |= is_linear and (counter == counter.round()).all()
    is_id &= min_gaps[:, 0] > 0
    if is_id.all():  # ranks or quantiles
        is_id[:] = False

    if data.feature_names is not None:
        for position, index in enumerate(indices):
            if _ID_NAME.search(str(data.feature_names[index])):
                is_id[position] |= len(np.unique(subsample[position])) > 2  # not one-hot
    return is_id


def _describe_scale(
    columns: _Columns, is_binary: NDArray[np.bool_], variance: str, is_normalized: bool
) -> Iterator[str]:
    """Report the few columns, if any, whose scale is far above that of all others."""
    # A binary column counts as balanced: a rare category is not a small unit.
    scales = np.where(is_binary, np.ptp(columns.values, axis=1) / 2, np.sqrt(columns.variances))
    order = np.argsort(-scales, kind="stable")
    for count in range(1, min(_MAX_DOMINANT_COLUMNS + 1, len(order))):
        dominant, others = order[:count], scales[order[count:]]
        share = columns.variance_shares[dominant].sum()
        typical_scale = np.median(np.append(others, np.sqrt(columns.other_variances)))
        min_scale = max(_MIN_SCALE_STEP * others[0], _MIN_DOMINANT_RATIO * typical_scale)
        if share < _MIN_DOMINANT_SHARE or scales[dominant[-1]] < min_scale:
            continue
        if is_binary[dominant].any():  # `_describe_indicators` reports it
            return
        # Clusters that lie far apart along a column increase its variance, but not its unit.
        mode_scale = max(map(_compute_mode_scale, columns.values[dominant]))
        if is_normalized or not 0 < mode_scale < _MIN_SCALE_STEP * typical_scale:
            quantity = "the squared row lengths" if is_normalized else variance
            yield _format_note(
                f"{{Columns}} {{dominates|dominate}} the distances, with {format_share(share)} of "
                f"{quantity}. If the units differ, standardise the numeric columns.",
                columns.names[dominant],
            )
        return


def _compute_mode_scale(values: _Floats) -> float:
    """Return the pooled standard deviation within the groups of `values` that wide gaps split."""
    values = np.sort(values - values[0])
    gaps = np.diff(values)
    modes = np.append(0, np.cumsum(gaps > _MODE_GAP * np.median(gaps[gaps > 0])))
    if modes[-1] > _MAX_MODE_FRACTION * len(values):  # a sparse tail, not clusters
        return float(values.std())
    means = np.bincount(modes, values) / np.bincount(modes)
    return float(np.sqrt(np.mean((values - means[modes]) ** 2)))


def _describe_indicators(
    columns: _Columns, is_binary: NDArray[np.bool_], is_high: NDArray[np.bool_], variance: str
) -> Iterator[str]:
    """Report one-hot groups, or else binary columns, that have a large share of the variance."""
    shares = columns.variance_shares
    reported = [column for group in _find_one_hot_groups(is_binary, is_high) for column in group]
    kind = "are one-hot encoded"
    if shares[reported].sum() < _MIN_ONE_HOT_SHARE:
        reported = np.flatnonzero(is_binary & (shares >= _MIN_BINARY_SHARE)).tolist()
        kind = "{is|are} binary"
        if not reported or is_binary.all():
            return
    remedy = "Drop {it|them}, or scale {it|them} down."
    if len(reported) == len(shares):
        remedy = "Add numeric columns, or group the rows by category."
    elif (np.ptp(columns.values[reported], axis=1) > 1).all():
        remedy = "Drop {it|them}, or keep {it|them} as 0 and 1, unscaled."
    yield _format_note(
        f"{{Columns}} {kind}, with {format_share(shares[reported].sum())} of {variance}: "
        f"the clusters may only repeat the categories. {remedy}",
        columns.names[reported],
    )


def _find_one_hot_groups(
    is_binary: NDArray[np.bool_], is_high: NDArray[np.bool_]
) -> Iterator[range]:
    """Yield the runs of adjacent binary columns that are mutually exclusive, beyond chance."""
    start, row_count = 0, is_high.shape[1]
    while start < len(is_binary):
        stop, is_covered = start, np.zeros(row_count, bool)
        while stop < len(is_binary) and is_binary[stop] and not (is_covered & is_high[stop]).any():
            is_covered |= is_high[stop]
            stop += 1
        if stop - start > 1 and is_covered.mean() >= _MIN_ONE_HOT_COVERAGE:
            frequencies = is_high[start:stop].mean(axis=1)
            overlaps = row_count * (frequencies.sum() ** 2 - frequencies @ frequencies) / 2
            if is_covered.all() or overlaps >= _MIN_EXPECTED_OVERLAPS:
                yield range(start, stop)
                start = stop - 1
        start += 1


def _describe_skew(columns: _Columns) -> Iterator[str]:
    """Report the columns with a long right tail, if they have a large share of the variance."""
    is_skewed = np.array([_is_skewed(values) for values in columns.values], bool)
    if columns.variance_shares[is_skewed].sum() >= _MIN_SKEW_SHARE:
        yield _format_note(
            "{Columns} {is|are} heavily skewed, so a few large values determine the clusters. "
            "Apply a logarithm or PowerTransformer before standardising.",
            columns.names[is_skewed],
        )


def _is_skewed(values: _Floats) -> bool:
    """Whether the density decays smoothly to the right, unlike outliers or a distant cluster."""
    tail = values[values > values.min()] - values.min()  # without a spike at 0
    if len(tail) < max(_MIN_SKEW_ROWS, _MIN_SKEW_COVERAGE * len(values)):
        return False
    deviations = (tail - tail.mean()) / tail.max()
    squares = deviations**2
    if np.mean(squares * deviations) <= _MIN_SKEWNESS * squares.mean() ** 1.5:
        return False
    tail.sort()
    ranks = (_SKEW_QUANTILES * len(tail)).astype(int)
    gaps = np.diff(tail[ranks[0] : ranks[-1] + 1])
    if gaps.max() >= _MAX_TAIL_GAP * gaps.sum():
        return False
    # The slopes of the quantile function are reciprocal densities.
    slopes = np.diff(tail[ranks]) / np.diff(_SKEW_QUANTILES)
    return bool(slopes[1] >= _MIN_QUARTILE_RATIO * slopes[0] and (np.diff(slopes) > 0).all())


def _format_note(template: str, names: Iterable[str]) -> str:
    """Replace "{Columns}" with `names`, and each "{singular|plural}" with the form that agrees."""
    listed = list(names)
    if len(listed) > _MAX_LISTED_COLUMNS:
        listed[_MAX_LISTED_COLUMNS - 1 :] = [f"{len(listed) - _MAX_LISTED_COLUMNS + 1} more"]
    *first, last = listed
    subject = f"Columns {', '.join(first)} and {last}" if first else f"Column {last}"
    text = re.sub(r"\{([^{|]*)\|([^}]*)\}", r"\2" if first else r"\1", template)
    return text.replace("{Columns}", subject)
