import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import sparse

import fastk

pytestmark = pytest.mark.usefixtures("render_figures")


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_two_columns_are_drawn_unchanged_with_literal_names():
    frame = pd.DataFrame({"$\\bad{$": [1, 3, 9], "city": list("xyz"), "b": [2, 4, 7]})
    ax = pyplot.subplots()[1]
    assert fastk.plot_clusters(frame, ["$\\bad{$", "$\\bad{$", "_z"], ax=ax) is ax
    offsets = [dots.get_offsets().tolist() for dots in ax.collections]
    assert offsets == [[[1, 2], [3, 4]], [[9, 7]], [[2, 3], [9, 7]]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$\\bad{$", "b")
    assert get_legend_texts(ax) == ["$\\bad{$: 2 (67%)", "_z: 1 (33%)"]


def test_one_column_gives_weighted_histogram():
    ax = fastk.plot_clusters([[0.5], [1], [8], [9]], [0, 0, 1, 1], sample_weight=[1, 2, 4, 0])
    bars = [patch.get_data() for patch in ax.patches]
    assert [(bar.values - bar.baseline).sum() for bar in bars] == [3, 4]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, da.from_array])
@pytest.mark.parametrize(("n_features", "noise"), [(5, 1000), (400, 1)])
@pytest.mark.parametrize("k", [2, 3, 5])
def test_projection_separates_clusters(k, n_features, noise, layout):
    labels = np.arange(600) % k
    X = np.random.default_rng(0).normal(size=(600, n_features))
    X[:, 0] *= noise
    X[:, 1:5] += 20 * np.eye(k, 4)[labels]
    *clusters, centers = fastk.plot_clusters(layout(X), labels).collections
    for j, dots in enumerate(clusters):
        points = np.asarray(dots.get_offsets())
        assert_allclose(points.mean(axis=0), centers.get_offsets()[j], atol=1e-8)
        axes = slice(min(k - 1, 2))
        nearest = fastk.assign(points[:, axes], np.asarray(centers.get_offsets())[:, axes])[0]
        assert (nearest == j).mean() > 0.98


def test_sample_keeps_small_cluster():
    labels = np.repeat([0, 1], [200_000, 5])
    ax = fastk.plot_clusters(np.random.default_rng(0).normal(size=(len(labels), 3)), labels)
    assert [len(dots.get_offsets()) for dots in ax.collections] == [5000, 5, 2]
    assert get_legend_texts(ax) == ["0: 200,000 (>99%)", "1: 5 (<1%)"]


@pytest.mark.parametrize(("k", "n_styles"), [(50, 50), (200, 64)])
def test_many_clusters_have_distinct_styles(k, n_styles):
    ax = fastk.plot_clusters(np.random.default_rng(0).normal(size=(1000, 4)), np.arange(1000) % k)
    styles = {
        (dots.get_facecolor().tobytes(), dots.get_paths()[0].vertices.tobytes())
        for dots in ax.collections[:-1]
    }
    assert len(styles) == len(get_legend_texts(ax)) == n_styles


@pytest.mark.parametrize(
    "X",
    [
        np.ones((4, 1)),
        np.full((4, 1), 1.7e18),
        np.full((4, 5), 0.1),
        np.eye(4, 300),
        1e100 * np.eye(4, 3),
        sparse.csr_array((4, 300)),
        np.ones((1, 3)),
    ],
)
@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_data_is_drawn(X, k):
    ax = fastk.plot_clusters(X, np.arange(X.shape[0]) % k)
    assert len(get_legend_texts(ax)) == min(k, X.shape[0])
    assert np.isfinite(ax.dataLim.bounds).all()
