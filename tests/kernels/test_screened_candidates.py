import numpy as np
import pytest
from kernels.adversarial import CASE_FACTORIES
from kernels.probing import UNIT_ROUNDOFF, assert_at_most, compute_squared_distances, make_screen


def check_gain_bounds(core, rows, centers, candidates, code_type, fit_transform, weights=None):
    """Check the bounds and marks against exact gains, and return the marks."""
    distances = compute_squared_distances(centers, rows)
    screen = make_screen(rows, code_type, fit_transform, weights)
    labels = distances.argmin(axis=0).astype(np.int32)
    lower, upper, masks = core.compute_gain_bounds(screen, centers, labels, candidates)
    row_gains = np.maximum(distances.min(axis=0) - compute_squared_distances(candidates, rows), 0)
    gains = row_gains.sum(axis=1) if weights is None else row_gains @ weights
    assert_at_most(gains, upper)
    # The margin on `upper` also covers the rounding of the float32 sums in `lower`.
    assert_at_most(lower, gains * (1 + len(rows) * UNIT_ROUNDOFF))
    is_marked = masks >> np.arange(len(candidates))[:, None] & 1 == 1
    assert is_marked[row_gains > 0].all()
    return is_marked


@pytest.mark.parametrize("make_case", CASE_FACTORIES)
def test_gain_bounds_enclose_the_exact_gain(core, rng, code_type, make_case):
    rows, points, fit_transform = make_case(rng)
    centers, candidates = points[:1], points[1:33]
    weights = rng.lognormal(0, 3, len(rows))
    check_gain_bounds(core, rows, centers, candidates, code_type, fit_transform, weights)
    for row in rows[:8]:  # the errors of one row cannot average out
        check_gain_bounds(core, row[None], centers, candidates, code_type, fit_transform=False)


def test_upper_bound_holds_when_a_float32_sum_absorbs_terms(core, code_type):
    # In each chunk of 1024 rows, all terms after the first are below half an ulp of the sum.
    rows, weights = np.zeros((2**14, 1)), np.full(2**14, 0.99 * UNIT_ROUNDOFF)
    weights[::1024] = 1
    check_gain_bounds(core, rows, np.ones((1, 1)), rows[:1], code_type, False, weights)


def test_triangle_inequality_prunes_no_row_beyond_the_midpoint(core, rng, code_type):
    center, candidate = rng.normal(size=(2, 1, 6))
    offsets = np.logspace(-9, -0.5, 200)
    rows = center + (0.5 + np.concatenate([offsets, -offsets]))[:, None] * (candidate - center)
    is_marked = check_gain_bounds(core, rows, center, candidate, code_type, fit_transform=True)
    assert not is_marked[0, 200:][offsets > 0.01].any()
