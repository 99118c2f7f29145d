import numpy as np
import pytest
from kernels.probing import compute_squared_distances, get_parameter, make_probe, pad_positions
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("feature_count", [1, 2, 3, 4, 5, 15, 16, 17, 70])
def test_scores_are_exact_for_integers_in_every_tile_shape(
    lane_count, rng, code_type, feature_count
):
    # With the first feature at the largest level, each int8 scale is 1. All sums are below 2**24.
    limit = get_parameter("quant_max") or 127
    center_count = 6 * lane_count - 3
    points = rng.integers(-limit, limit + 1, (40 + center_count, feature_count)).astype(float)
    points[rng.random(points.shape) < rng.random((len(points), 1))] = 0
    points[:, 0] = rng.choice([-limit, limit], len(points))
    points[[0, 40]], points[[1, 41]], points[2] = limit, -limit, 0
    rows, centers = points[:40], points[40:]
    probe = make_probe(rows, centers, code_type)
    expected = np.full((40, 6 * lane_count), get_parameter("sentinel_score"))
    scale = probe.get_transform()[1]  # not 1 if sparse rows have an offset column
    expected[:, :center_count] = compute_squared_distances(centers, rows).T * scale**2
    for count in range(1, lane_count + 1):
        for batch in (np.arange(count), np.sort(rng.choice(40, count, replace=False))):
            positions = pad_positions(batch, 2 * lane_count)
            for first_slot in range(0, 6 * lane_count, lane_count):
                scores = probe.compute_scores(
                    positions, count, first_slot, 6 * lane_count - first_slot
                )
                assert_array_equal(scores, expected[batch, first_slot:])


def test_int8_scores_apply_both_scales(quant_max, lane_count, rng):
    levels = rng.integers(-quant_max, quant_max, (4 * lane_count, 23))
    levels[:, 0] = quant_max
    rows, centers = np.split(levels * rng.uniform(0.1, 10, (len(levels), 1)), [lane_count])
    positions = pad_positions(np.arange(lane_count), 2 * lane_count)
    scores = make_probe(rows, centers, "int8").compute_scores(
        positions, lane_count, 0, len(centers)
    )
    assert_allclose(scores, compute_squared_distances(centers, rows).T, rtol=1e-5)


def test_int8_dot_product_does_not_overflow_at_the_maximum_width(quant_max, lane_count):
    points = np.outer([1.0, -1.0], np.ones(2**16))
    positions = pad_positions([0, 1], 2 * lane_count)
    scores = make_probe(points, points, "int8").compute_scores(positions, 2, 0, lane_count)
    assert_allclose(scores[:, :2] / 2**16, [[0, 4], [4, 0]], atol=1e-3)


@pytest.mark.parametrize("center_count", [1, 2, 3, 4])
@pytest.mark.parametrize("feature_count", [1, 2, 30])
def test_narrow_panel_scores_are_exact_for_every_row_length(
    lane_count, rng, center_count, feature_count
):
    rows = rng.integers(-50, 50, (64, feature_count)).astype(float)
    rows[rng.random(rows.shape) < np.arange(64)[:, None] % 16 / 15] = 0
    rows[33, 0] = 1e30  # out of range: it must not reach the scores of the rows before it
    centers = rng.integers(-50, 50, (center_count, feature_count)).astype(float)
    probe = make_probe(rows, centers, "sparse")
    expected = np.full((64, lane_count), get_parameter("sentinel_score"))
    expected[:, :center_count] = compute_squared_distances(centers, rows).T
    expected[:, :center_count] *= probe.get_transform()[1] ** 2
    for batch in np.array_split(np.delete(np.arange(64), 33), 16):
        positions = pad_positions(batch, 2 * lane_count)
        scores = probe.compute_scores(positions, len(batch), 0, lane_count)
        assert_array_equal(scores, expected[batch])
