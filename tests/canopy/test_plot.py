import sys

import numpy as np
import oracle
import pytest
from sklearn.datasets import load_iris

import fastk

pytestmark = pytest.mark.usefixtures("render_figures")


@pytest.mark.parametrize(("metric", "norm"), [("euclidean", 2), ("manhattan", 1)])
def test_circle_radii_equal_thresholds(metric, norm):
    result = fastk.canopy(load_iris().data[:, 2:], 4, 3.05, metric=metric)
    circles = result.plot().lines
    assert len(circles) == 2 * result.k
    for circle, radius in (circles[0], 3.05), (circles[result.k], 4):
        offsets = circle.get_xydata() - result.centers[0]
        np.testing.assert_allclose(np.linalg.norm(offsets, norm, axis=1), radius)


@pytest.mark.parametrize("n_features", [1, 7])
def test_plot_supports_any_n_features(n_features):
    result = fastk.canopy(oracle.make_blobs(100, n_features, 3))
    assert [len(collection.get_offsets()) for collection in result.plot().collections] == [
        100,
        result.k,
    ]


def test_missing_matplotlib_error_names_extra(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ImportError, match="`plot` extra"):
        patch.setitem(sys.modules, "matplotlib", None)
        fastk.canopy(np.eye(3)).plot()
