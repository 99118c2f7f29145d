import pickle

import numpy as np
import oracle
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import pairwise_distances

import fastk


@pytest.fixture
def petals():
    return load_iris().data[:, 2:]


def make_blob_grid(n_columns, n_rows, cluster_size=60):
    """Return shuffled unit-variance blobs whose centers form a grid of spacing 10."""
    centers = 10.0 * np.array(list(np.ndindex(n_columns, n_rows)))
    return make_blobs(cluster_size * len(centers), centers=centers, random_state=0)[0]


@pytest.mark.parametrize(("t2", "k"), [(1.55, 4), (2.38, 2), (3.05, 2), (5.88, 2), (5.9, 1)])
def test_canopy_count_on_petals_in_file_order(petals, t2, k):
    assert fastk.canopy(petals, t2=t2).k == k


@pytest.mark.parametrize(("metric", "t2"), [("euclidean", 3), ("manhattan", 5), ("cosine", 0.1)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_matches_reference_implementation(metric, t2, container):
    X = oracle.make_blobs(300, 5, 6)
    distances = pairwise_distances(X, metric=metric)
    expected_indices = []
    for row in range(len(X)):
        if not (distances[row, expected_indices] < t2).any():
            expected_indices.append(row)

    result = fastk.canopy(container(X), 2 * t2, t2, metric=metric)
    assert result.center_indices.tolist() == expected_indices
    assert len(result.members) == len(result.centers) == result.k
    for center, members in zip(expected_indices, result.members, strict=True):
        np.testing.assert_array_equal(members, np.flatnonzero(distances[center] < 2 * t2))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(
    ("n_columns", "n_rows", "cluster_size"), [(2, 1, 30), (3, 3, 60), (4, 4, 600)]
)
def test_default_thresholds_find_separated_blobs(metric, n_columns, n_rows, cluster_size):
    result = fastk.canopy(make_blob_grid(n_columns, n_rows, cluster_size), metric=metric)
    assert result.k == n_columns * n_rows
    assert result.t1 > result.t2


def test_default_thresholds_find_cosine_clusters():
    rng = np.random.default_rng(0)
    X = np.eye(5)[np.arange(300) % 5] + rng.normal(scale=0.05, size=(300, 5))
    assert fastk.canopy(X * rng.uniform(1, 100, (300, 1)), metric="cosine").k == 5


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("X", [np.ones((1, 3)), np.ones((50, 3)), np.zeros((9, 2)), np.eye(30)])
def test_canopies_cover_all_rows_of_degenerate_data(X, metric):
    assert set(np.concatenate(fastk.canopy(X, metric=metric).members)) == set(range(len(X)))


def test_centers_are_translation_invariant():
    X = np.round(make_blob_grid(2, 2) * 256) / 256
    original, shifted = fastk.canopy(X, 3, 2), fastk.canopy(X + 2.0**40, 3, 2)
    np.testing.assert_array_equal(original.center_indices, shifted.center_indices)
    assert fastk.canopy(X + 2.0**40).k == 4


def test_members_are_not_stored():
    X = np.random.default_rng(0).random((20_000, 2))
    result = fastk.canopy(X, 1e9, 1e-12)
    assert result.k == len(result.members[-1]) == 20_000
    assert len(pickle.dumps(result)) < 10 * X.nbytes


def test_members_can_be_sliced_and_pickled(petals):
    members = fastk.canopy(petals, 1, 0.5).members
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(members))[2:][0], members[2])


def test_shuffle_is_determined_by_random_state(petals):
    runs = [fastk.canopy(petals, 2, 1, shuffle=True, random_state=seed) for seed in (0, 0, 1)]
    first, same_seed, other_seed = (run.center_indices.tolist() for run in runs)
    assert first == same_seed != other_seed
    np.testing.assert_array_equal(runs[0].centers, petals[first])


def test_missing_threshold_is_derived_from_the_other(petals):
    assert (fastk.canopy(petals, t1=3).t2, fastk.canopy(petals, t2=2).t1) == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"t1": 1, "t2": 1}, "t1 must exceed t2"),
        ({"t2": 0}, "t2 must be above 0"),
        ({"t1": -1}, "t1"),
        ({"t2": np.nan}, "t2"),
        ({"metric": "sqeuclidean"}, "metric"),
        ({"X": [[0.0], [np.inf]]}, "inf"),
        ({"X": [[0.0], [np.nan]], "t2": 1}, "NaN"),
    ],
)
def test_invalid_input_error_names_the_cause(petals, arguments, message):
    with pytest.raises(ValueError, match=message):
        fastk.canopy(**{"X": petals} | arguments)
