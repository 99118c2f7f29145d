import numpy as np
import oracle
import pytest
from scipy import sparse

import fastk
from fastk._canopy.seeding import select_canopy_seeds
from fastk._data.local import as_local_dataset


def select_seeds(X, k, weights=None, seed=0):
    data = as_local_dataset(X, weights)
    return select_canopy_seeds(data, k, np.random.default_rng(seed), None)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_each_blob_gets_a_seed(seed, container):
    X, centers, _ = oracle.make_four_blobs(1000)
    seeds = select_seeds(container(X), 4, seed=seed)
    assert oracle.compute_squared_distances(centers, seeds).min(axis=1).max() < 1


def test_zero_weight_rows_are_excluded():
    X, _, _ = oracle.make_four_blobs(50)
    X[0] = 1e6
    assert select_seeds(X, 5, np.arange(200) > 0).max() < 20


def test_duplicates_give_fewer_seeds():
    X = np.repeat(np.eye(3), 40, axis=0)
    np.testing.assert_array_equal(np.unique(select_seeds(X, 7), axis=0), np.unique(X, axis=0))


@pytest.mark.parametrize("k", [1, 2, 4, 37, 200])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_canopy_init_gives_n_clusters_nonempty_clusters(k, metric):
    X = oracle.make_blobs(200, 30, 4)
    model = fastk.KMeans(k, init="canopy", metric=metric, random_state=0).fit(X)
    assert len(np.unique(model.labels_)) == len(model.cluster_centers_) == k
