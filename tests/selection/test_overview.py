import pickle
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
from matplotlib import pyplot

import fastk
from fastk._data.local import as_local_dataset
from fastk._selection.overview import plot_overview

Alternative = namedtuple("Alternative", ["k", "score"])


pytestmark = pytest.mark.usefixtures("render_figures")


@pytest.fixture
def choice():
    X = oracle.make_four_blobs(30)[0]
    curve = fastk.silhouette_sweep(X, range(2, 8), random_state=0)
    return SimpleNamespace(
        k=4,
        structure="separated",
        alternatives=(Alternative(4, 2.0), Alternative(2, 1.0)),
        k_values=np.arange(1, 8),
        gap=None,
        **dict.fromkeys(["log_elbow", "silhouette", "calinski_harabasz", "davies_bouldin"], curve),
        _sample=as_local_dataset(X),
        _centers={k: fastk.KMeans(k, random_state=0).fit(X).cluster_centers_ for k in (2, 4)},
    )


def test_overview_shows_clustering_ranking_and_curves_on_common_axis(choice):
    clusters, ranking, *curves = plot_overview(choice, None).axes
    assert clusters.get_title() == "Recommended: k = 4 (separated clusters)"
    np.testing.assert_allclose(clusters.collections[-1].get_offsets(), choice._centers[4])
    assert [label.get_text() for label in ranking.get_yticklabels()] == ["k = 4", "k = 2"]
    assert [bar.get_width() for bar in ranking.patches] == [2, 1]
    assert len(curves) == 4
    assert all(ax.get_shared_x_axes().joined(ax, curves[0]) for ax in curves)


def test_overview_shows_best_alternative_if_k_is_1(choice):
    choice.k, choice.structure = 1, "none"
    clusters = plot_overview(choice, None).axes[0]
    assert clusters.get_title().endswith("the best alternative, k = 4")
    assert len(clusters.get_legend().get_texts()) == 4
    choice.alternatives = ()
    assert len(plot_overview(choice, None).axes[0].get_legend().get_texts()) == 1


@pytest.mark.parametrize("backend", ["agg", "module://matplotlib_inline.backend_inline"])
def test_displayed_figure_is_closed_only_with_inline_backend(choice, backend, monkeypatch):
    figure = plot_overview(choice, None)
    assert pickle.loads(pickle.dumps(figure)).axes
    monkeypatch.setattr(pyplot, "get_backend", lambda: backend)
    assert figure._repr_mimebundle_(include=None, exclude=None) == {}
    assert pyplot.fignum_exists(figure.number) == (backend == "agg")
