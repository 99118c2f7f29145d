import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

import fastk


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outlier", [999_999, 1e15])
def test_outlier_does_not_trigger_early_stopping(outlier, dtype):
    X = np.random.default_rng(0).random((5000, 2)).astype(dtype)
    X[0] = outlier
    default_inertia, zero_tol_inertia = (
        np.mean([fastk.KMeans(21, random_state=seed, **tol).fit(X).inertia_ for seed in range(10)])
        for tol in ({}, {"tol": 0})
    )
    assert default_inertia <= 1.02 * zero_tol_inertia


@pytest.mark.parametrize("algorithm", ["auto", "lloyd", "elkan"])
def test_max_iter_clears_converged_and_labels_match_centers(algorithm):
    X = np.random.default_rng(0).random((5000, 2))
    model = fastk.KMeans(21, max_iter=2, algorithm=algorithm, random_state=0).fit(X)
    assert (model.converged_, model.n_iter_) == (False, 2)
    assert_array_equal(model.labels_, model.predict(X))
    assert model.inertia_ == pytest.approx(
        oracle.compute_inertia(X, model.cluster_centers_, model.labels_)
    )
    assert model.set_params(max_iter=300).fit(X).converged_


@pytest.mark.filterwarnings("ignore:Number of distinct")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_differing_by_few_ulps_converge(dtype, metric):
    ulps = np.random.default_rng(0).integers(4, size=(2000, 3))
    X = (1 + ulps * np.finfo(dtype).eps).astype(dtype)
    for seed in range(10):
        assert fastk.KMeans(20, tol=0, metric=metric, random_state=seed).fit(X).converged_
