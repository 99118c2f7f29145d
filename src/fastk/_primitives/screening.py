"""Creates screens: selects the encoding of the rows (float32 or int8) and its memory budget."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastk._data.local import LocalDataset
from fastk._primitives.spatial_index import create_row_index, estimate_index_bytes
from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool

if TYPE_CHECKING:
    from fastk._core import Screen

# Bytes; for memory-mapped data, the limit on cached codes, and separately on bounds. Speed only.
MAPPED_DATA_MAX_BYTES = 2**28

# Features; with fewer, the reranking that int8 codes cause costs more than they save. Speed only.
_QUANTIZE_MIN_FEATURES = 32

# Centers that one float32 vector multiplication scores, in the cost model. Speed only.
_CENTERS_PER_VECTOR = 16

# Vector multiplications per row from which int8 codes are faster than float32. A fit amortizes
# the quantization over its passes, so its threshold is lower. Speed only.
_QUANTIZE_MIN_COST_FIT = 96
_QUANTIZE_MIN_COST_SINGLE_PASS = 256

# Values; against one vector of centers, int8 codes are faster only for rows that exceed the L2
# cache. Speed only.
_QUANTIZE_MIN_VALUES_FEW_CENTERS = 2**18


def create_fit_screen(data: LocalDataset, n_threads: int | None, n_clusters: int = 1) -> Screen:
    """Create a screen for many passes. A spatial index, then cached codes, use the budget."""
    data = data.to_row_major(n_threads)
    view, max_bytes = data.matrix_view, compute_cache_budget(data)
    is_quantized = _should_quantize(data, n_clusters, _QUANTIZE_MIN_COST_FIT)
    index = create_row_index(data, n_clusters, max_bytes, n_threads)
    if index is not None:
        max_bytes -= estimate_index_bytes(data)
    screen = dispatch.core.Screen(view, get_thread_pool(n_threads), view, max_bytes, is_quantized)
    screen.index = index
    return screen


def create_single_pass_screen(
    data: LocalDataset, centers: NDArray[np.floating], n_threads: int | None
) -> Screen:
    """Create a screen that caches no codes, and takes its origin and scale from `centers`."""
    is_quantized = len(centers) > _CENTERS_PER_VECTOR and _should_quantize(
        data, len(centers), _QUANTIZE_MIN_COST_SINGLE_PASS
    )
    reference = dispatch.core.MatrixView(centers, None, None, None)
    pool = get_thread_pool(n_threads)
    return dispatch.core.Screen(data.matrix_view, pool, reference, 0, is_quantized)


def create_uncached_screen(data: LocalDataset, n_clusters: int, n_threads: int | None) -> Screen:
    """Create a screen for many passes that encodes dense rows again in each, to save memory."""
    is_quantized = _should_quantize(data, n_clusters, _QUANTIZE_MIN_COST_SINGLE_PASS)
    view = data.matrix_view
    return dispatch.core.Screen(view, get_thread_pool(n_threads), view, 0, is_quantized)


def compute_cache_budget(data: LocalDataset) -> float:
    """Return the bytes that cached codes may take. Speed only.

    For memory-mapped data, that is at most a third of its size: more would amount to a copy.
    Otherwise it is 1.5 times the data's size, 32 bytes per row and 32 MiB, less any copy of X
    already made. The rest of the memory bound in docs/guarantees.md is for bounds and labels.
    """
    if data.is_mapped:
        return float(min(MAPPED_DATA_MAX_BYTES, data.values.nbytes / 3))
    budget = 1.5 * data.n_stored_values * data.dtype.itemsize + 32 * data.n_samples + 2**25
    return float(budget - (data.values.nbytes if data.is_copy else 0))


def _should_quantize(data: LocalDataset, n_clusters: int, min_cost: int) -> bool:
    """Return whether a row's float32 scores take at least `min_cost` vector multiplications."""
    if (
        n_clusters <= _CENTERS_PER_VECTOR
        and data.n_stored_values < _QUANTIZE_MIN_VALUES_FEW_CENTERS
    ):
        return False
    cost = data.n_features * math.ceil(n_clusters / _CENTERS_PER_VECTOR)
    return data.n_features >= _QUANTIZE_MIN_FEATURES and cost >= min_cost
