import itertools

import numpy as np
import pytest
from kernels.adversarial import CASE_FACTORIES
from kernels.probing import score_case


def compare_all(case):
    """Return each decision, and the true sign, for all rows and pairs of up to 16 centers."""
    pairs = list(itertools.combinations(range(min(len(case.scores), 16)), 2))
    decisions = np.array([case.probe.compare_centers(*pair) for pair in pairs])
    distances = case.squared_distances
    return decisions, np.array([np.sign(distances[a] - distances[b]) for a, b in pairs])


@pytest.mark.parametrize("make_case", CASE_FACTORIES)
def test_a_decision_is_never_wrong(quant_max, rng, make_case):
    rows, centers, fit_transform = make_case(rng)
    decisions, expected = compare_all(score_case(rows, centers, "int8", fit_transform))
    assert (decisions == expected)[decisions != 0].all()


def test_rounding_does_not_decide_between_nearly_equal_centers(quant_max, rng):
    centers = rng.normal(size=40) + 5e-8 * rng.normal(size=(16, 40))
    decisions, expected = compare_all(score_case(rng.normal(size=(32, 40)), centers, "int8", False))
    assert (decisions == expected)[decisions != 0].all()


def test_underflow_does_not_decide_between_tiny_centers(quant_max, rng):
    centers = 2e-23 * rng.normal(size=(16, 40))
    decisions, expected = compare_all(score_case(np.zeros((16, 40)), centers, "int8", False))
    assert (decisions == expected)[decisions != 0].all()


def test_most_comparisons_are_decided(quant_max, rng):
    decisions, expected = compare_all(score_case(*rng.normal(size=(2, 32, 40)), "int8", True))
    assert (decisions == expected).mean() > 0.9
