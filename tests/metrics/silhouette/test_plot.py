import numpy as np
import oracle
import pytest

import fastk

pytestmark = pytest.mark.usefixtures("render_figures")


def test_silhouette_plot_sorts_each_cluster():
    X, _, labels = oracle.make_four_blobs(30)
    ax = fastk.plot_silhouette(X, np.array(list("abcd"))[labels])
    scores = fastk.silhouette_samples(X, labels)
    assert [label.get_text() for label in ax.get_yticklabels()] == list("abcd")
    for cluster, bars in enumerate(ax.patches):
        np.testing.assert_allclose(bars.get_data().values, -np.sort(-scores[labels == cluster]))


def test_estimate_plot_marks_value():
    X, _, labels = oracle.make_four_blobs(30)
    estimate = fastk.silhouette_estimate(X, labels)
    assert estimate.plot().lines[0].get_xdata()[0] == estimate.value
