import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastk._data.local import as_local_dataset
from fastk._primitives.pca import compute_mean, compute_scatter_matrix


@pytest.mark.parametrize("block_rows", [1, 7, 100, 101])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_scatter_matrix_matches_numpy_covariance(container, block_rows):
    X = oracle.make_blobs(100, 5, 3) + 1e6
    data = as_local_dataset(container(X))
    mean = compute_mean(data, 1)
    assert_allclose(mean, X.mean(axis=0), rtol=1e-14)
    assert_allclose(compute_scatter_matrix(data, mean, block_rows) / 99, np.cov(X.T), rtol=1e-9)
