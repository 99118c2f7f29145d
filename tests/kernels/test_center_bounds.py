import numpy as np
import pytest
from kernels.adversarial import CASE_FACTORIES
from kernels.probing import get_parameter, round_up, score_case


def list_pairs(case, upper_bounds, earlier_drifts, drifts):
    """Return whether each (center, row) pair is listed. Lengths are in code units."""
    padding = round_up(len(case.scores), get_parameter("lanes")) - len(case.scores)
    scores = np.ascontiguousarray(np.pad(case.scores.T, [(0, 0), (0, padding)], "edge"))
    scale = case.probe.get_transform()[1]
    return case.probe.list_unpruned_pairs(
        scores,
        np.nextafter(upper_bounds.astype(np.float32), np.float32(np.inf)),
        None if earlier_drifts is None else (earlier_drifts / scale) ** 2,
        (drifts / scale) ** 2,
    )


@pytest.mark.parametrize("is_stored_by_pairs", [False, True])
@pytest.mark.parametrize("relative_drift", [0, 0.01, 0.5, 3])
@pytest.mark.parametrize("make_case", CASE_FACTORIES)
def test_a_center_that_may_be_within_the_upper_bound_is_listed(
    quant_max, rng, make_case, relative_drift, is_stored_by_pairs
):
    rows, centers, fit_transform = make_case(rng)
    case = score_case(rows, centers, "int8", fit_transform)
    distances = np.sqrt(case.squared_distances)
    drifts = relative_drift * float(np.median(distances)) * rng.random((2, len(centers)))
    # Each center moves straight towards each row.
    distances = np.maximum(distances - drifts[1][:, None], 0)
    for upper_bounds in distances[:8]:
        earlier_drifts = drifts[0] if is_stored_by_pairs else None
        assert list_pairs(case, upper_bounds, earlier_drifts, drifts[1])[
            distances <= upper_bounds
        ].all()


@pytest.mark.parametrize("is_stored_by_pairs", [False, True])
def test_centers_beyond_the_upper_bound_are_pruned(quant_max, rng, is_stored_by_pairs):
    case = score_case(rng.normal(size=(32, 40)), rng.normal(size=(150, 40)), "int8", True)
    distances = np.sqrt(case.squared_distances)
    upper_bounds = distances.min(axis=0)
    drifts = np.full(150, 0.05 * float(upper_bounds.mean()))
    is_listed = list_pairs(case, upper_bounds, 5 * drifts if is_stored_by_pairs else None, drifts)
    assert not is_listed[distances > 1.1 * upper_bounds + drifts[0]].any()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bound_or_drift_that_is_not_finite_prunes_nothing(quant_max, rng, value):
    case = score_case(*rng.normal(size=(2, 32, 40)), "int8", True)
    assert list_pairs(case, np.full(32, value), None, np.zeros(32)).all()
    assert list_pairs(case, np.zeros(32), None, np.full(32, value)).all()
