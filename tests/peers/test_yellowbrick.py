"""yellowbrick's visualizers, run on fastk's estimators."""

import matplotlib
import numpy as np
import oracle
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import silhouette_samples

import fastk

with matplotlib.rc_context():  # importing it modifies rcParams
    from yellowbrick.cluster import KElbowVisualizer, SilhouetteVisualizer

X = oracle.make_four_blobs()[0]


@pytest.mark.parametrize("estimator", [fastk.KMeans, fastk.MiniBatchKMeans, fastk.BisectingKMeans])
def test_yellowbrick_finds_elbow(estimator):
    model = estimator(n_init=5, random_state=0)
    visualizer = KElbowVisualizer(model, k=(2, 10), timings=False, ax=Figure().subplots()).fit(X)
    assert visualizer.elbow_value_ == 4
    assert visualizer.ax.lines


def test_yellowbrick_draws_silhouettes():
    model = fastk.KMeans(4, random_state=0)
    # Its default colors come from a function that matplotlib 3.11 no longer has.
    visualizer = SilhouetteVisualizer(model, colors=list("rgbk"), ax=Figure().subplots()).fit(X)
    np.testing.assert_allclose(visualizer.silhouette_samples_, silhouette_samples(X, model.labels_))
    assert len(visualizer.ax.collections) == 4
