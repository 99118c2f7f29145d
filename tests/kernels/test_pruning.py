import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fastk._runtime.threads import get_thread_pool


def mark_candidates(core, queries, labels, clusters, means, mean_error, metric):
    is_manhattan = metric == "cityblock"
    moment = metric if is_manhattan else "sqeuclidean"
    dispersions = [cdist([m], rows, moment).mean() for m, rows in zip(means, clusters, strict=True)]
    return core.ClusterPruner().mark_candidates(
        cdist(means, queries, moment),
        np.array(dispersions),
        np.array(labels, np.int32),
        mean_error,
        is_manhattan,
        get_thread_pool(1),
    )


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_nearest_other_cluster_is_kept_and_most_others_are_pruned(core, rng, metric):
    clusters = rng.normal(size=(20, 15, 3)) * rng.random((20, 1, 1))
    clusters += rng.uniform(-9, 9, (20, 1, 3))
    queries, labels = clusters.reshape(-1, 3), np.repeat(np.arange(20), 15)
    is_marked = mark_candidates(core, queries, labels, clusters, clusters.mean(1), 0, metric)
    mean_distances = np.array([cdist(rows, queries, metric).mean(axis=0) for rows in clusters])
    mean_distances[labels, np.arange(300)] = np.inf
    assert is_marked[mean_distances.argmin(axis=0), np.arange(300)].all()
    assert not is_marked[labels, np.arange(300)].any()
    assert is_marked.mean() < 0.2


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("mean_error", [0, 2**20])
def test_tied_clusters_that_attain_opposite_bounds_are_both_kept(core, rng, metric, mean_error):
    # The pair (r, ±h) attains its upper bound, and the single row its lower bound. Pythagorean
    # triples make the tie exact, and are large enough that their squares round.
    for trial in range(100):
        m, n = rng.integers(2**15, 2**16), rng.integers(2**14) * (trial % 2)
        r, h = m * m - n * n, 2 * m * n
        distance = r + h if metric == "cityblock" else m * m + n * n
        clusters = [[[0, 0]], [[r, h], [r, -h]], [[distance, 0]]]
        means = [[0, 0], [r - mean_error, 0], [distance + mean_error, 0]]
        is_marked = mark_candidates(core, [[0, 0]], [0], clusters, means, mean_error, metric)
        assert is_marked[:, 0].tolist() == [False, True, True]


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_tied_clusters_whose_distances_round_differently_are_all_kept(core, rng, metric):
    origin = np.zeros((1, 500))
    means = np.vstack([origin, rng.permuted(np.tile(rng.random(500), (30, 1)), axis=1)])
    assert mark_candidates(core, origin, [0], means[:, None], means, 0, metric)[1:].all()
