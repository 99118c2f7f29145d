import numpy as np
import pytest
from scipy import sparse

import fastk
from fastk._data.local import as_local_dataset
from fastk._selection import reference
from fastk._selection.gap_rules import RULES, GapStatistics, compute_standard_error

# From R's cluster::clusGap, with squared distances and 1,000 references.
PETAL_GAPS = {
    "box": [-0.091, 0.719, 1.310, 1.544, 1.644, 1.650, 1.622, 1.642],
    "pca": [-0.097, 0.445, 0.760, 0.806, 0.857, 0.891, 0.917, 0.981],
}


def compute_petal_gaps(petals, **options):
    return fastk.gap_statistic(
        petals, range(1, 9), n_refs=200, n_init=20, random_state=0, **options
    )


@pytest.mark.parametrize("box", PETAL_GAPS)
@pytest.mark.parametrize("refine", [True, False])
def test_petal_gaps_match_r(petals, box, refine):
    result = compute_petal_gaps(petals, reference=box, refine=refine)
    np.testing.assert_allclose(result.scores, PETAL_GAPS[box], atol=0.03)
    assert ((result.errors > 0.04) & (result.errors < 0.09)).all()


@pytest.mark.parametrize(("rule", "k"), [("largest_rise", 2), ("tibshirani", 5), ("auto", 5)])
def test_rules_select_expected_k_on_petals(petals, rule, k):
    assert compute_petal_gaps(petals, reference="box", rule=rule).k == k


def test_each_rule_selects_expected_k():
    means = np.array([0.0, 1.0, 1.06, 1.12, 1.18, 1.1, 2.6, 3.45, 3.5, 2.0])
    gaps = GapStatistics(list(range(1, 11)), np.tile(means, (2, 1)), means, np.full(10, 0.1))
    assert {name: gaps.k_values[rule(gaps)] for name, rule in RULES.items()} == {
        "tibshirani": 2,
        "first_se_max": 4,
        "first_max": 5,
        "largest_rise": 7,
        "global_se_max": 8,
        "auto": 8,
        "global_max": 9,
    }


def test_standard_error():
    assert compute_standard_error(np.array([1.0, 2.0, 3.0])) == pytest.approx((1 + 1 / 3) ** 0.5)


@pytest.mark.parametrize("k_values", [range(1, 21), None])
def test_default_rule_finds_fifteen_clusters(make_grid_blobs, k_values):
    assert fastk.gap_statistic(make_grid_blobs(5, 3), k_values, random_state=0).k == 15


def test_default_rule_selects_one_cluster_for_noise(noise):
    assert fastk.gap_statistic(noise, range(1, 21), random_state=0).k == 1


@pytest.mark.parametrize(("n", "d"), [(333, 4), (6, 40)])
def test_the_principal_box_of_tall_and_wide_data(n, d, monkeypatch):
    monkeypatch.setattr(reference, "_BLOCK_VALUES", 100)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) @ rng.normal(size=(d, d)) + 50
    axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False).Vh
    extents = reference.compute_box_extents(as_local_dataset(X), "pca", 1)
    np.testing.assert_allclose(np.sort(extents), np.sort(np.ptp(X @ axes.T, axis=0)), atol=1e-5)


def test_sparse_data_raises():
    with pytest.raises(TypeError, match="sparse"):
        fastk.gap_statistic(sparse.csr_array(np.eye(9)))


@pytest.mark.parametrize(("name", "value"), [("n_refs", 1), ("reference", "ball"), ("rule", "max")])
def test_invalid_option_error_names_parameter(petals, name, value):
    with pytest.raises(ValueError, match=name):
        fastk.gap_statistic(petals, **{name: value})
