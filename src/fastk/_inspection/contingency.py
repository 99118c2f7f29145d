"""The weighted contingency table of two labelings, stored by its nonzero cells."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Contingency(NamedTuple):
    """The cells with a positive total weight, in row-major order."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    totals: NDArray[np.float64]


def compute_contingency(
    row_codes: NDArray[np.integer[Any]],
    column_codes: NDArray[np.integer[Any]],
    weights: NDArray[np.float64] | None,
) -> Contingency:
    """Sum `weights` for each pair of nonnegative codes, in memory linear in their length."""
    column_count = int(column_codes.max(initial=0)) + 1
    keys = row_codes * np.intp(column_count) + column_codes
    if keys.max(initial=0) < len(keys):
        totals = np.bincount(keys, weights)
        cells = np.arange(len(totals))
    else:
        cells, inverse = np.unique(keys, return_inverse=True)
        totals = np.bincount(inverse, weights)
    is_positive = totals > 0
    rows, columns = np.divmod(cells[is_positive], column_count)
    return Contingency(rows, columns, totals[is_positive].astype(np.float64))
