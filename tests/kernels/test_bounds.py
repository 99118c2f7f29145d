import numpy as np
import pytest
from kernels.probing import assert_at_most, make_view
from numpy.testing import assert_array_equal

from fastk._runtime.threads import get_thread_pool

ROW_COUNT = 253  # the last vector is partial on every CPU path
CHUNK_SIZE = 256
GROUP_COUNT = 3


def update_bounds(core, upper, lower, labels, shifts):
    """Update in place; return the active rows and the exact drifts of centers and of groups."""
    groups = np.arange(len(shifts), dtype=np.int32) % GROUP_COUNT
    rows = make_view(np.zeros((ROW_COUNT, 1)))
    active = core.call_update_bounds(rows, get_thread_pool(1), upper, lower, labels, shifts, groups)
    drifts = np.sqrt(shifts.astype(np.longdouble))
    return active, drifts, np.array([[drifts[groups == g].max()] for g in range(GROUP_COUNT)])


@pytest.mark.parametrize("center_count", [3, 20, 200])
@pytest.mark.parametrize("step", [1e-9, 1e-7, 1e-4, 1e-2])
def test_bounds_hold_after_a_series_of_worst_case_shifts(core, rng, center_count, step):
    # Each assigned center moves directly away from its row, and each other one directly toward it.
    labels = rng.integers(center_count, size=CHUNK_SIZE, dtype=np.int32)
    upper = rng.uniform(0, 1, CHUNK_SIZE).astype(np.float32)
    lower = rng.uniform(0.5, 2, (GROUP_COUNT, CHUNK_SIZE)).astype(np.float32)
    assigned, others = upper.astype(np.longdouble), lower.astype(np.longdouble)
    for _ in range(50):
        shifts = (step * rng.random(center_count)) ** 2
        active, drifts, group_drifts = update_bounds(core, upper, lower, labels, shifts)
        assigned, others = assigned + drifts[labels], others - group_drifts
        assert_at_most(assigned, upper)
        assert_at_most(lower, np.maximum(others, 0))
        assert_array_equal(active, np.flatnonzero((upper >= lower).any(axis=0)[:ROW_COUNT]))
    assert_at_most(upper, assigned + 1e-4)
    assert_at_most(others - 1e-4, lower)


def test_lower_bound_holds_when_the_drift_cancels_it(core, rng):
    labels, upper = np.zeros(CHUNK_SIZE, np.int32), np.zeros(CHUNK_SIZE, np.float32)
    for shifts in rng.lognormal(0, 10, (20, GROUP_COUNT)):
        lower = np.outer(np.sqrt(shifts), 1 + np.logspace(-8, 0, CHUNK_SIZE)).astype(np.float32)
        before = lower.copy()
        _, _, group_drifts = update_bounds(core, upper, lower, labels, shifts)
        assert_at_most(lower, np.maximum(before - group_drifts, 0))


def test_tie_or_nan_keeps_a_row_active(core):
    labels, upper = np.zeros(CHUNK_SIZE, np.int32), np.zeros(CHUNK_SIZE, np.float32)
    lower = np.ones((GROUP_COUNT, CHUNK_SIZE), np.float32)
    upper[5], lower[1, 40], lower[2, 249] = np.nan, np.nan, 0
    active, _, _ = update_bounds(core, upper, lower, labels, np.zeros(GROUP_COUNT))
    assert_array_equal(active, [5, 40, 249])
