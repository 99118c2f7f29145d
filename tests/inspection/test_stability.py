import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastk

BLOBS = oracle.make_four_blobs(50)[0]
NOISE = np.random.default_rng(0).normal(size=(500, 5))


@pytest.mark.parametrize(
    "estimator",
    [
        fastk.KMeans(4, n_init=3),
        fastk.MiniBatchKMeans(4, n_init=3),
        fastk.BisectingKMeans(4, n_init=5),
        cluster.AgglomerativeClustering(4),
        make_pipeline(StandardScaler(), fastk.KMeans(4, n_init=3)),
    ],
)
def test_blobs_are_stable_and_one_gaussian_is_not(estimator):
    blobs = fastk.compute_stability(pd.DataFrame(BLOBS), estimator, n_resamples=10, random_state=0)
    assert blobs.ratings == ("stable",) * 4
    assert blobs.summary.startswith("Every cluster reappears")
    noise = fastk.compute_stability(NOISE, estimator, n_resamples=10, random_state=0)
    assert noise.jaccard.max() < 0.6
    assert noise.adjusted_rand < 0.4 < 0.95 < blobs.adjusted_rand
    assert not hasattr(estimator, "labels_")


def test_values_equal_reference():
    fits = []

    class RandomClusterer(ClusterMixin, BaseEstimator):
        def fit(self, X):
            rows = X[:, 0]
            self.labels_ = (rows + 10 * len(fits)) // (20 + len(fits))
            fits.append(dict(zip(rows, self.labels_, strict=True)))
            return self

    result = fastk.compute_stability(np.arange(100)[:, None], RandomClusterer(), n_resamples=3)
    rand_indices = []
    for refit, jaccard in zip(fits[1:], result.resample_jaccard, strict=True):
        old, new = np.array([(fits[0][row], label) for row, label in refit.items()]).T
        expected = [
            max(((old == a) & (new == b)).sum() / ((old == a) | (new == b)).sum() for b in new)
            for a in range(5)
        ]
        assert_allclose(jaccard, expected)
        rand_indices.append(adjusted_rand_score(old, new))
    assert result.adjusted_rand == pytest.approx(np.mean(rand_indices))
    assert_allclose(result.to_frame()["jaccard"], result.resample_jaccard.mean(axis=0))


def test_result_is_independent_of_threads_and_storage(tmp_path):
    np.save(tmp_path / "X.npy", NOISE)
    model = fastk.KMeans(3, init=NOISE[:3], tol=0)
    expected = fastk.compute_stability(NOISE, model, n_resamples=2, random_state=0, n_threads=1)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for X in NOISE, mapped, sparse.csr_array(NOISE), da.from_array(NOISE, chunks=(300, 5)):
        actual = fastk.compute_stability(X, model, n_resamples=2, random_state=0, n_threads=2)
        assert_array_equal(actual.resample_jaccard, expected.resample_jaccard)


def test_fitted_model_keeps_its_numbers():
    model = fastk.KMeans(5, metric="cosine").fit(NOISE)
    stability = fastk.compute_stability(NOISE, model, n_resamples=1)
    assert_array_equal(stability.sizes, np.bincount(model.labels_))


@pytest.mark.parametrize("model", [fastk.KMeans(4, n_init=3), cluster.KMeans(4, n_init=3)])
def test_rows_of_weight_0_are_excluded(model):
    X, weights = np.vstack([BLOBS, 99 * NOISE[:, :2]]), np.repeat([0.5, 0], [200, 500])
    stability = fastk.compute_stability(X, model, sample_weight=weights, random_state=0)
    assert stability.sizes.tolist() == [25] * 4
    assert stability.adjusted_rand > 0.95


def test_progress_plot_and_html(capsys, render_figures):
    stability = fastk.compute_stability(NOISE, fastk.KMeans(3), n_resamples=5, progress=True)
    assert "stability: 100%" in capsys.readouterr().err
    widths = [bar.get_width() for bar in stability.plot().patches]
    assert_allclose(sorted(widths), sorted(stability.jaccard))
    assert stability.summary in stability._repr_html_()


@pytest.mark.parametrize("estimator", [3, fastk.KMeans, StandardScaler()])
def test_estimator_must_be_clusterer(estimator):
    with pytest.raises(TypeError, match="must be a clusterer"):
        fastk.compute_stability(NOISE, estimator)
