"""k-means++ that samples its candidates in blocks: float32 and narrower types, at large k."""

import itertools

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse, stats
from sklearn.exceptions import ConvergenceWarning

import fastk
from fastk._data.local import as_local_dataset
from fastk._kmeans.seeding import select_greedy_seeds

UINT64_MASK = 2**64 - 1


def generate_splitmix_uniforms(seed):
    for state in itertools.count(int(seed * 2**53) + 0x9E3779B97F4A7C15, 0x9E3779B97F4A7C15):
        bits = state & UINT64_MASK
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & UINT64_MASK
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & UINT64_MASK
        yield ((bits ^ bits >> 31) >> 11) / 2**53


def select_reference_rows(X, k, rng, weights=None, n_trials=None, given=None):
    """Return the rows that block sampling selects, from exact distances to every candidate."""
    X = oracle.to_dense(X).astype(float)
    weights = np.ones(len(X)) if weights is None else weights
    n_trials = n_trials or 2 + int(np.log(k))

    def sample_rows(costs, uniforms):
        cumulative = np.cumsum(costs)
        return np.searchsorted(cumulative, uniforms * cumulative[-1], side="right")

    rows = list(sample_rows(weights, rng.random(1))) if given is None else []
    centers = X[rows] if given is None else given
    min_distances = oracle.compute_squared_distances(X, centers).min(axis=1)
    proposals = iter([])
    for center_count in range(len(centers), k):
        uniforms = rng.random(n_trials)
        if center_count < 8:
            candidates = sample_rows(weights * min_distances, uniforms)
        else:
            accepted = (row for row, threshold in proposals if threshold < min_distances[row])
            candidates = list(itertools.islice(accepted, n_trials))
            if missing_count := n_trials - len(candidates):
                step_count = min((center_count + 1) // 2, k - center_count)
                size = min(-(-step_count * n_trials // 32) * 32, 256) - len(candidates)
                draws = np.fromiter(generate_splitmix_uniforms(uniforms[0]), float, 2 * size)
                drawn = sample_rows(weights * min_distances, draws[::2])
                thresholds = draws[1::2] * min_distances[drawn]
                candidates += list(drawn[:missing_count])
                proposals = zip(drawn[missing_count:], thresholds[missing_count:], strict=True)
        distances = oracle.compute_squared_distances(X, X[candidates])
        distances = np.minimum(min_distances[:, None], distances)
        gains = weights @ (min_distances[:, None] - distances)
        best = (gains >= gains.max() - 2**-42 * (weights @ min_distances)).argmax()
        rows.append(candidates[best])
        min_distances = distances[:, best]
    return np.array(rows)


def make_rows(kind, n_samples=1501, n_features=37):
    rng = np.random.default_rng(0)
    X = oracle.make_blobs(n_samples, n_features, 6).astype("f4")
    match kind:
        case "noise":
            X = rng.standard_normal(X.shape, "f4")
        case "sorted_blobs":  # the pairs of some chunks overflow
            X += 100 * np.repeat(rng.normal(size=(19, n_features)), 79, axis=0).astype("f4")
        case "distant_halves":  # int8 codes cannot prune, and fall back to float32
            X[::2] += 1e4
        case "outlier":  # its code is out of range
            X[700] *= 1e25
        case "duplicates":
            X = rng.integers(0, 2, (100, n_features), "u1")[rng.integers(100, size=n_samples)]
        case "float16":
            X = X.astype("f2")
        case "sparse":
            X = sparse.csr_array(X * (abs(X) > 1))
    return X


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "kind",
    ["noise", "sorted_blobs", "distant_halves", "outlier", "duplicates", "float16", "sparse"],
)
def test_rows_match_reference(cpu_path, kind, is_weighted):
    X = make_rows(kind)
    weights = np.random.default_rng(1).integers(0, 9, X.shape[0]) / 7 if is_weighted else None
    expected = select_reference_rows(X, 90, np.random.RandomState(2), weights)
    for n_threads in (1, 3):
        centers, indices = fastk.kmeans_plusplus(
            X, 90, sample_weight=weights, random_state=2, n_threads=n_threads
        )
        assert_array_equal(indices, expected)
        assert_array_equal(centers, oracle.to_dense(X)[indices])


@pytest.mark.parametrize("n_trials", [1, 17, 32])
def test_trial_counts_match_reference(cpu_path, n_trials):
    X = make_rows("blobs", 700)
    indices = fastk.kmeans_plusplus(X, 64, random_state=0, n_local_trials=n_trials)[1]
    expected = select_reference_rows(X, 64, np.random.RandomState(0), n_trials=n_trials)
    assert_array_equal(indices, expected)


def test_rows_match_reference_when_most_are_pruned(cpu_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 32)) + 50 * rng.normal(size=(50, 32)).repeat(240, axis=0)
    X = X.astype("f4")
    expected = select_reference_rows(X, 64, np.random.RandomState(0))
    assert_array_equal(fastk.kmeans_plusplus(X, 64, random_state=0)[1], expected)


@pytest.mark.parametrize("given_count", [3, 50])
def test_given_centers_are_extended(cpu_path, given_count):
    X = make_rows("blobs")
    given = X[:given_count] + 0.5
    seeds = select_greedy_seeds(as_local_dataset(X), 70, np.random.RandomState(0), 2, given=given)
    expected = select_reference_rows(X, 70, np.random.RandomState(0), given=given)
    assert_array_equal(seeds.row_indices, expected)


def test_cosine_rows_match_reference(cpu_path):
    X = make_rows("blobs")
    X[::5] = 0
    norms = np.linalg.norm(X.astype(float), axis=1)
    unit_rows = X / np.where(norms > 0, norms, 1)[:, None]
    expected = select_reference_rows(unit_rows, 64, np.random.RandomState(0), 1.0 * (norms > 0))
    assert_array_equal(fastk.kmeans_plusplus(X, 64, metric="cosine", random_state=0)[1], expected)


def test_mapped_file_gives_same_rows(cpu_path, tmp_path):
    X = make_rows("noise", 5000)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = fastk.kmeans_plusplus(X, 600, random_state=0)[1]
    assert_array_equal(fastk.kmeans_plusplus(mapped, 600, random_state=0)[1], expected)


@pytest.mark.parametrize("algorithm", ["lloyd", "elkan"])
def test_restarts_equal_separate_seedings(algorithm):
    X, rng = make_rows("noise"), np.random.RandomState(0)
    starts = [fastk.kmeans_plusplus(X, 64, random_state=rng)[0] for _ in range(4)]
    expected = min(fastk.KMeans(64, init=start).fit(X).inertia_ for start in starts)
    model = fastk.KMeans(64, n_init=4, algorithm=algorithm, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("n_trials", [1, 3])
def test_distribution_matches_plain_algorithm(n_trials):
    """Compare each step's distance from the earlier centers with that for float64 input.

    The groups are tight, so without the acceptance step a block would often repeat a group.
    """
    rng = np.random.default_rng(0)
    groups = rng.normal(size=(60, 32)) * rng.lognormal(0, 0.5, (60, 1))
    X = (groups.repeat(4, axis=0) + rng.normal(0, 0.15, (240, 32))).astype("f4")
    distances = oracle.compute_squared_distances(X, X)

    def sample_statistics(X, seed):
        rows = fastk.kmeans_plusplus(X, 64, random_state=seed, n_local_trials=n_trials)[1]
        min_distances = np.minimum.accumulate(distances[rows])
        step_distances = min_distances[np.arange(63), rows[1:]]
        return [*min_distances[[15, 31, 47, 63]].sum(axis=1), *step_distances.reshape(7, 9).sum(1)]

    block = [sample_statistics(X, seed) for seed in range(600)]
    plain = [sample_statistics(X.astype("f8"), seed) for seed in range(600, 1200)]
    assert stats.ks_2samp(block, plain).pvalue.min() > 1e-3


@pytest.mark.parametrize("dtype", ["f8", "i4", "i8"])
def test_wider_types_keep_plain_seeds(dtype):
    X = (100 * make_rows("blobs", 500)).astype(dtype)
    expected = oracle.select_greedy_seeds(X, 64, np.random.RandomState(0))
    assert_array_equal(fastk.kmeans_plusplus(X, 64, random_state=0)[1], expected)


def test_too_few_distinct_rows_are_all_selected():
    X = make_rows("noise", 40).repeat(5, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(40\)"):
        indices = fastk.kmeans_plusplus(X, 100, random_state=0)[1]
    assert len(set(indices[:40] // 5)) == 40


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_value_is_located(value):
    X = make_rows("blobs")
    X[1234, 5] = value
    with pytest.raises(ValueError, match=r"row 1234, column 5"):
        fastk.kmeans_plusplus(X, 64, random_state=0)
