import numpy as np
import oracle
import pytest
from hard_cases.calls import GRID_CENTERS, X_BLOBS, parametrize_dict
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import fastk

parametrize_containers = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


@parametrize_containers
@pytest.mark.parametrize("algorithm", ["auto", "lloyd", "elkan"])
def test_labels_and_inertia_match_returned_centers(algorithm, container, cpu_path):
    X, init = np.c_[[7.0, 3, 3, 8, 1]], np.c_[[2.0, 10, 8, 1]]
    model = fastk.KMeans(4, init=init, algorithm=algorithm).fit(container(X))
    assert model.inertia_ == 0
    assert_array_equal(model.cluster_centers_[model.labels_], X)


@parametrize_containers
@parametrize_dict(
    "init",
    {
        "all equal": 0 * GRID_CENTERS,
        "all far": GRID_CENTERS + 1e9,
        "one near the data": GRID_CENTERS * 1e100,
    },
)
def test_degenerate_init_leaves_no_empty_cluster(init, container):
    model = fastk.KMeans(4, init=init).fit(container(X_BLOBS))
    assert np.bincount(model.labels_, minlength=4).all()
    oracle.assert_nearest_labels(X_BLOBS, model.cluster_centers_, model.labels_)


ESTIMATOR_OPTIONS = {
    "k-means++": ("KMeans", {}),
    "random": ("KMeans", {"init": "random"}),
    "canopy": ("KMeans", {"init": "canopy"}),
    "refined": ("KMeans", {"refine": True, "tol": 0}),
    "cosine": ("KMeans", {"metric": "cosine"}),
    "mini-batch": ("MiniBatchKMeans", {}),
    "bisecting": ("BisectingKMeans", {}),
}


@parametrize_containers
@pytest.mark.parametrize("n_distinct", [1, 3])
@pytest.mark.parametrize("name, options", ESTIMATOR_OPTIONS.values(), ids=ESTIMATOR_OPTIONS)
def test_too_few_distinct_rows_warn_and_return_k_centers(name, options, n_distinct, container):
    X = container(np.tile(X_BLOBS[:n_distinct], (200, 1)))
    with pytest.warns(ConvergenceWarning, match=rf"\({n_distinct}\)"):
        model = getattr(fastk, name)(8, random_state=0, **options).fit(X)
    assert model.cluster_centers_.shape == (8, 2)
    assert np.isfinite(model.cluster_centers_).all()
    assert len(set(model.labels_)) == n_distinct
    assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ < 1e-20
    if name == "KMeans":
        assert model.n_iter_ <= 3


@pytest.mark.parametrize("name", ["elbow", "gap_statistic", "silhouette_sweep", "choose_k"])
@pytest.mark.parametrize("n_distinct", [1, 3])
@pytest.mark.parametrize("k_values", [None, range(1, 9)])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_selected_k_equals_distinct_row_count(name, n_distinct, k_values):
    X = np.tile(GRID_CENTERS[:n_distinct] + 0.1, (50, 1))
    assert getattr(fastk, name)(X, k_values, random_state=0).k == n_distinct


@pytest.mark.parametrize("n_distinct", [1, 3])
def test_canopy_k_equals_distinct_row_count(n_distinct):
    assert fastk.canopy(np.tile(GRID_CENTERS[:n_distinct] + 0.1, (50, 1))).k == n_distinct


@parametrize_containers
def test_identical_rows_have_zero_silhouette(container):
    X = container(np.full((50, 3), 0.1))
    for metric in ("euclidean", "sqeuclidean", "manhattan", "cosine"):
        assert not fastk.silhouette_samples(X, np.arange(50) % 3, metric=metric).any()
