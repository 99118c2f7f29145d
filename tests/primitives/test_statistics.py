import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastk


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (97, 3, 5), (9001, 17, 7), (2500, 300, 40)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_update_centers_matches_oracle(cpu_path, n, d, k, convert):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.5)
    labels, weights = np.arange(n) % k, rng.random(n)
    centers = fastk.update_centers(convert(X), labels, k, sample_weight=weights)
    assert_allclose(centers, oracle.compute_means(X, labels, k, weights), atol=1e-13)


def test_empty_cluster_keeps_previous_center_or_raises():
    X, labels = [[1.0], [3.0]], [0, 0]
    assert_array_equal(fastk.update_centers(X, labels, 2, previous=[[7], [8]]), [[2], [8]])
    with pytest.raises(ValueError, match="Cluster 1 is empty"):
        fastk.update_centers(X, labels, 2)
