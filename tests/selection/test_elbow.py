import numpy as np
import pytest
from scipy import sparse

import fastk

PETAL_SSE = [550.895333, 86.390220, 31.371359, 19.465989, 13.916909, 11.025145, 9.185076, 7.615402]


@pytest.mark.parametrize(("refine", "n_init"), [(True, 100), (False, 2000)])
def test_petal_scores_match_reference_values(petals, refine, n_init):
    result = fastk.elbow(petals, range(1, 9), n_init=n_init, refine=refine, random_state=0)
    assert result.k == 2
    np.testing.assert_allclose(result.scores, PETAL_SSE, atol=1e-6, rtol=0)


@pytest.mark.parametrize("scale", ["linear", "log"])
@pytest.mark.parametrize("k_values", [range(1, 10), range(1, 21), range(5, 41), range(9, 15), None])
def test_elbow_is_independent_of_k_range(make_grid_blobs, k_values, scale):
    assert fastk.elbow(make_grid_blobs(3, 3), k_values, scale=scale, random_state=0).k == 9


def test_log_scale_selects_finer_clusters(petals):
    assert fastk.elbow(petals, range(1, 9), scale="log", n_init=10, random_state=0).k == 3


def test_sparse_equals_dense(make_grid_blobs):
    X = make_grid_blobs(3, 2)
    results = [fastk.elbow(rows, range(1, 7), random_state=0) for rows in (X, sparse.coo_array(X))]
    assert results[1].k == 6
    assert results[1].scores[-1] == pytest.approx(results[0].scores[-1])


def test_unknown_scale_raises(petals):
    with pytest.raises(ValueError, match="scale"):
        fastk.elbow(petals, scale="sqrt")
