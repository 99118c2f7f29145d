import numpy as np
import pytest
from kernels.adversarial import CASE_FACTORIES
from kernels.probing import (
    assert_at_most,
    score_case,
)


def compute_bounds(probe, values):
    return np.stack([probe.compute_bounds(row) for row in values], axis=1)


@pytest.fixture(params=CASE_FACTORIES)
def case(request, core, rng, code_type):
    rows, centers, fit_transform = request.param(rng)
    return score_case(rows, centers, code_type, fit_transform)


def test_bounds_enclose_the_true_distance(case):
    for scores in (case.scores, case.truncated_scores):
        upper, lower, _ = compute_bounds(case.probe, scores)
        assert_at_most(np.sqrt(case.squared_distances), upper)
        assert_at_most(lower, np.sqrt(case.squared_distances))


def test_score_is_at_most_the_maximum_score(case):
    max_scores = compute_bounds(case.probe, case.squared_distances.astype(np.float32))[2]
    assert_at_most(case.scores, max_scores)


def test_threshold_admits_every_center_that_is_at_least_as_near(case):
    for slot, scores in enumerate(case.truncated_scores):
        thresholds = case.probe.compute_thresholds(scores, slot)
        is_as_near = case.squared_distances <= case.squared_distances[slot]
        assert_at_most(case.scores[is_as_near], thresholds[is_as_near])


def test_bounds_are_tight_enough_to_prune(core, rng, code_type):
    rows, centers = rng.normal(size=(2, 32, 40))
    case = score_case(rows, centers, code_type, fit_transform=True)
    tolerance = 1.1 if code_type == "int8" else 1.001
    upper, lower, max_scores = compute_bounds(case.probe, case.scores)
    assert_at_most(upper, tolerance * lower)
    assert_at_most(max_scores, tolerance * case.scores)
    thresholds = case.probe.compute_thresholds(case.scores[0], 0)
    assert_at_most(thresholds, tolerance * case.scores[0])


@pytest.mark.parametrize("outlier_index", [0, 16], ids=["row", "center"])
def test_out_of_range_code_prunes_nothing(core, rng, code_type, outlier_index):
    points = rng.normal(size=(32, 5))
    points[outlier_index] *= 1e30
    case = score_case(points[:16], points[16:], code_type, fit_transform=False)
    upper, lower, _ = compute_bounds(case.probe, case.scores)
    assert not (upper < np.sqrt(case.squared_distances)).any()
    assert not (lower > np.sqrt(case.squared_distances)).any()
    thresholds = case.probe.compute_thresholds(case.scores[1], 1)
    assert not (thresholds[:, 0] < case.scores[:, 0]).any()
