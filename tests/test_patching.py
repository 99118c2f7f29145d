import pickle

import numpy as np
import oracle
import pytest
import sklearn.cluster
import sklearn.metrics
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import KBinsDiscretizer

import fastk
from fastk._data.local import LocalDataset

X, _, LABELS = oracle.make_four_blobs(30)
BLOCK_MATRIX = np.random.default_rng(0).random((24, 18)) + 5 * np.kron(np.eye(3), np.ones((8, 6)))
SKLEARN_KMEANS = sklearn.cluster.KMeans


@pytest.fixture(autouse=True)
def unpatch_on_teardown():
    yield
    fastk.unpatch_sklearn()


def test_patching_rebinds_public_names_and_unpatching_restores_them():
    before = [dict(vars(module)) for module in (sklearn.cluster, sklearn.metrics)]
    fastk.patch_sklearn()
    fastk.patch_sklearn()
    for name in ("KMeans", "MiniBatchKMeans", "BisectingKMeans", "k_means", "kmeans_plusplus"):
        assert getattr(sklearn.cluster, name) is getattr(fastk, name)
    assert sklearn.metrics.silhouette_score is fastk.silhouette_score
    fastk.unpatch_sklearn()
    assert [vars(sklearn.cluster), vars(sklearn.metrics)] == before


def test_only_outermost_block_unpatches_even_on_error():
    with pytest.raises(KeyError), fastk.patch_sklearn():
        with fastk.patch_sklearn():
            pass
        assert sklearn.cluster.KMeans is fastk.KMeans
        raise KeyError
    assert sklearn.cluster.KMeans is SKLEARN_KMEANS


def make_bicluster_call(name, **options):
    model = getattr(sklearn.cluster, name)(3, random_state=0, **options)
    return lambda: model.fit(BLOCK_MATRIX).row_labels_


KMEANS_CALLERS = {
    "mixture": lambda: GaussianMixture(4, random_state=0).fit_predict(X),
    "mixture seeds": lambda: GaussianMixture(
        4, init_params="k-means++", random_state=0
    ).fit_predict(X),
    "bins": lambda: KBinsDiscretizer(2, encode="ordinal", strategy="kmeans").fit_transform(X)[:, 0],
    "spectral": lambda: sklearn.cluster.SpectralClustering(
        4, gamma=0.1, random_state=0
    ).fit_predict(X),
    "coclusters": make_bicluster_call("SpectralCoclustering"),
    "coclusters by batches": make_bicluster_call("SpectralCoclustering", mini_batch=True),
    "biclusters": make_bicluster_call("SpectralBiclustering", n_components=2, n_best=2),
}


@pytest.mark.parametrize("caller", KMEANS_CALLERS)
def test_patch_applies_to_sklearn_internal_callers(caller, monkeypatch):
    reads = []
    get_view = LocalDataset.matrix_view.fget
    monkeypatch.setattr(
        LocalDataset, "matrix_view", property(lambda data: reads.append(data) or get_view(data))
    )
    expected = KMEANS_CALLERS[caller]()
    assert not reads
    with fastk.patch_sklearn():
        actual = KMEANS_CALLERS[caller]()
    assert reads
    assert sklearn.metrics.adjusted_rand_score(expected, actual) == 1


def test_delegated_metric_does_not_recurse_when_patched():
    expected = sklearn.metrics.silhouette_score(X, LABELS, metric="chebyshev")
    with fastk.patch_sklearn():
        actual = sklearn.metrics.silhouette_score(X, LABELS, metric="chebyshev")
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans"])
def test_pickle_preserves_class_with_and_without_patch(name):
    sklearn_model = getattr(sklearn.cluster, name)(4).fit(X)
    with fastk.patch_sklearn():
        assert type(pickle.loads(pickle.dumps(sklearn_model))) is type(sklearn_model)
        fastk_pickle = pickle.dumps(getattr(sklearn.cluster, name)(4).fit(X))
    assert type(pickle.loads(fastk_pickle)) is getattr(fastk, name)


def test_patched_discretizer_matches_unpatched_on_nanosecond_timestamps():
    timestamps = 1700000000000000001 + np.arange(6)[:, None] * 10**12
    expected = KBinsDiscretizer(2, strategy="kmeans").fit(timestamps).bin_edges_[0]
    with fastk.patch_sklearn():
        actual = KBinsDiscretizer(2, strategy="kmeans").fit(timestamps).bin_edges_[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-15)
