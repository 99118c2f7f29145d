import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from kernels.probing import assert_at_most, make_probe
from kernels.test_error_bounds import compute_bounds, score_case

import fastk

OFFSET_COLUMNS = [0, 17, 18, 39]


def make_offset_rows(rng, n_samples, offset, gap_fraction, dtype=np.float64):
    """Return mostly zero rows with duplicates, whose OFFSET_COLUMNS are nearly dense."""
    rows = rng.random((n_samples, 40)) * (rng.random((n_samples, 40)) < 0.15)
    values = offset * np.array([1, -1, 0.5, 3]) + rng.integers(3, size=(n_samples, 4))
    rows[:, OFFSET_COLUMNS] = values * (rng.random(values.shape) >= gap_fraction)
    rows[1::9] = rows[0]
    rows[-1] *= gap_fraction == 0
    return rows.astype(dtype)


@pytest.fixture(params=[20, 2000, 1e9, 1.7e18])
def offset(request):
    return request.param


@pytest.mark.parametrize("gap_fraction", [0, 0.05])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_centers", [1, 2, 3, 4, 5, 90])  # up to 4, the panel is narrow
def test_bounds_enclose_the_true_distance(core, rng, offset, gap_fraction, dtype, n_centers):
    rows = make_offset_rows(rng, 128, offset, gap_fraction, dtype)
    centers = np.vstack([rows[-70:], rows[:20] + rng.normal(0, 1e-3, (20, 40))])
    case = score_case(rows, rng.permutation(centers)[:n_centers], "sparse", True)
    assert np.flatnonzero(case.probe.get_transform()[0]).tolist() == OFFSET_COLUMNS
    upper, lower, _ = compute_bounds(case.probe, case.truncated_scores)
    distances = np.sqrt(case.squared_distances)
    assert_at_most(distances, upper)
    assert_at_most(lower, distances)
    # For a row without gaps, the width of the bounds does not grow with the offset.
    has_no_gap = rows[:, OFFSET_COLUMNS].all(axis=1)
    max_widths = 0.05 * case.probe.get_transform()[1] + 1e-3 * distances
    assert_at_most((upper - lower)[:, has_no_gap], max_widths[:, has_no_gap])


@pytest.mark.parametrize(("offset", "gap_fraction"), [(0, 0), (2000, 0.9)])
def test_origin_is_zero_without_a_dense_offset_column(core, rng, offset, gap_fraction):
    rows = make_offset_rows(rng, 128, offset, gap_fraction)
    assert not make_probe(rows, rows[:3], "sparse", True).get_transform()[0].any()


@pytest.mark.parametrize("gap_fraction", [0, 0.05])
@pytest.mark.parametrize("algorithm", ["lloyd", "elkan"])
def test_labels_are_the_nearest_centers(core, rng, offset, gap_fraction, algorithm):
    rows = make_offset_rows(rng, 1500, offset, gap_fraction)
    X = sp.csr_array(rows)
    model = fastk.KMeans(40, algorithm=algorithm, max_iter=5, random_state=0).fit(X)
    oracle.assert_nearest_labels(rows, model.cluster_centers_, model.labels_)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_ties_go_to_the_lowest_index_across_center_blocks(core, rng, offset):
    rows = make_offset_rows(rng, 600, offset, 0.05)
    centers = np.vstack([rows[:200], rows[:200]])
    labels, _ = fastk.assign(sp.csr_array(rows), centers)
    oracle.assert_nearest_labels(rows, centers, labels)
    assert labels.max() < 200


def test_seeds_equal_those_of_exact_distances(core, rng):
    rows = make_offset_rows(rng, 600, 2000, 0.05)
    expected = oracle.select_greedy_seeds(rows, 30, np.random.RandomState(0))
    centers, _ = fastk.kmeans_plusplus(sp.csr_array(rows), 30, random_state=0)
    np.testing.assert_array_equal(centers, rows[expected])


@pytest.mark.parametrize("row", [0, 3])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e200, "too large")])
def test_invalid_value_in_an_offset_column_is_rejected(rng, row, value, message):
    rows = make_offset_rows(rng, 600, 2000, 0)
    centers, rows[row, 17] = rows[:40].copy(), value
    with pytest.raises(ValueError, match=message):
        fastk.assign(sp.csr_array(rows), centers)
