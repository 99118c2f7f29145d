import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import silhouette_score

import fastk
from fastk._selection import silhouette


def test_petal_scores_match_reference_values(petals):
    result = fastk.silhouette_sweep(petals, range(2, 9), n_init=100, random_state=0)
    expected = [0.765390, 0.660480, 0.612871, 0.588373, 0.576960, 0.574067, 0.591880]
    assert result.k == 2
    np.testing.assert_allclose(result.scores, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_maximum_score_matches_true_labels(metric, layout):
    labels = np.arange(200) % 4
    X = 20 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(200, 4))
    result = fastk.silhouette_sweep(layout(X), metric=metric, random_state=0)
    assert result.k == 4
    assert result.scores.max() == pytest.approx(silhouette_score(X, labels, metric=metric))


def test_undefined_silhouette_scores_nan():
    result = fastk.silhouette_sweep([[0], [1], [10], [11]], range(1, 5), random_state=0)
    assert np.isnan(result.scores).tolist() == [True, False, False, True]
    assert result.k == 2


def test_identical_rows_have_one_label_at_every_k():
    result = fastk.silhouette_sweep(np.ones((20, 2)), range(2, 5))
    assert np.isnan(result.scores).all()
    assert result.k == 1


def test_scores_are_independent_of_pass_count(make_grid_blobs, monkeypatch):
    expected = fastk.silhouette_sweep(make_grid_blobs(3, 2), range(1, 12), random_state=0)
    monkeypatch.setattr(silhouette, "_LABELS_PER_PASS", 1)
    actual = fastk.silhouette_sweep(make_grid_blobs(3, 2), range(1, 12), random_state=0)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-10)
