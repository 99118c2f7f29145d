"""The k grid, fits and validation that all methods of choosing k share."""

import dataclasses
import pickle

import numpy as np
import oracle
import pytest

import fastk

parametrize_selectors = pytest.mark.parametrize(
    "select_k", [fastk.elbow, fastk.gap_statistic, fastk.silhouette_sweep, fastk.choose_k]
)
parametrize_curve_selectors = pytest.mark.parametrize(
    "select_k", [fastk.elbow, fastk.gap_statistic, fastk.silhouette_sweep]
)


def test_default_grid_is_refined_around_elbow(make_grid_blobs):
    result = fastk.elbow(make_grid_blobs(7, 7), random_state=0)
    assert result.k == 49
    assert {1, 48, 49, 50, 76} <= set(result.k_values)
    assert len(result.k_values) < 45


@pytest.mark.parametrize("seed", range(3))
def test_sse_is_non_increasing_in_k(seed):
    X = np.random.default_rng(seed).random((800, 3))
    assert (np.diff(fastk.elbow(X, random_state=seed).scores) <= 0).all()


@parametrize_selectors
def test_result_reports_sorted_unique_k_values(select_k, make_grid_blobs):
    result = select_k(make_grid_blobs(2, 2), np.array([6, 2, 4, 4, 3]), random_state=0)
    assert (result.k, result.k_values.tolist()) == (4, [2, 3, 4, 6])


@parametrize_curve_selectors
def test_result_is_independent_of_n_threads(select_k):
    X = oracle.make_blobs(4000, 6, 5)
    serial, parallel = (
        select_k(X, range(2, 8), random_state=0, n_threads=count) for count in (1, 2)
    )
    np.testing.assert_array_equal(serial.scores, parallel.scores)


@parametrize_curve_selectors
@pytest.mark.parametrize(
    "transform",
    [
        lambda X: X + 1.7e9,
        lambda X: (X * 1e-3 + [40.7, -74.0]).astype(np.float32),
        lambda X: np.column_stack([X, np.full(len(X), 1.7e18)]),
        lambda X: X * 1e40,
        lambda X: X * 1e-40,
    ],
)
def test_result_is_invariant_to_translation_and_scale(select_k, transform, make_grid_blobs):
    assert select_k(transform(make_grid_blobs(2, 2)), range(1, 9), random_state=0).k == 4


@parametrize_selectors
@pytest.mark.parametrize("n_distinct", [1, 2, 5])
def test_duplicate_rows_give_one_cluster_per_distinct_row(select_k, n_distinct):
    X = np.repeat(oracle.make_blobs(n_distinct, 3, 1), 50, axis=0)
    assert select_k(X, random_state=0).k == n_distinct


@parametrize_selectors
@pytest.mark.parametrize("n_samples", [1, 2, 3, 7])
def test_tiny_inputs(select_k, n_samples):
    X = oracle.make_blobs(n_samples, 2, 1)
    for k_values in None, range(1, n_samples + 1):
        assert 1 <= select_k(X, k_values, random_state=0).k <= n_samples


@parametrize_selectors
def test_results_are_frozen_and_picklable(select_k, petals):
    result = select_k(petals, range(1, 5), random_state=np.random.default_rng(0))
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.k = 3


@parametrize_selectors
def test_progress_reaches_100_percent(select_k, petals, capsys):
    select_k(petals, progress=True)
    assert "100%" in capsys.readouterr().err


@parametrize_selectors
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"k_values": []}, ValueError, "k_values is empty"),
        ({"k_values": [0, 1]}, ValueError, "k_values must be at least 1"),
        ({"k_values": range(1, 10**12)}, ValueError, "n_samples=150"),
        ({"k_values": [2.5]}, TypeError, "integer"),
        ({"k_values": 8}, TypeError, "range"),
        ({"n_init": 0}, ValueError, "n_init"),
        ({"refine": "yes"}, TypeError, "refine"),
        ({"n_threads": 0}, ValueError, "n_threads"),
        ({"X": [[0.0], [1.0], [np.nan], [3.0]]}, ValueError, "NaN"),
        ({"X": np.empty((0, 2))}, ValueError, "0 sample"),
    ],
)
def test_invalid_input_error_names_cause(select_k, arguments, error, message, petals):
    with pytest.raises(error, match=message):
        select_k(**{"X": petals} | arguments)
