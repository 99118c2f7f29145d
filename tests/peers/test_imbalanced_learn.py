"""imbalanced-learn's samplers, run on fastk's estimators.

It requires an older scikit-learn than fastk does, so `.ci/run` installs it in a second environment.
"""

import numpy as np
import oracle
import pytest

import fastk

imblearn = pytest.importorskip("imblearn")

X, CENTERS, LABELS = oracle.make_four_blobs()


def test_cluster_centroids_undersamples_class_to_its_centers():
    minority_rows = np.full((4, 2), 50.0)
    sampler = imblearn.under_sampling.ClusterCentroids(estimator=fastk.KMeans(random_state=0))
    rows, classes = sampler.fit_resample(
        np.vstack([X, minority_rows]), np.repeat([0, 1], [len(X), 4])
    )
    assert np.bincount(classes).tolist() == [4, 4]
    assert sorted(rows[classes == 0].round().tolist()) == CENTERS.tolist()


def test_kmeans_smote_oversamples_class_within_its_cluster():
    estimator = fastk.MiniBatchKMeans(4, random_state=0)
    sampler = imblearn.over_sampling.KMeansSMOTE(kmeans_estimator=estimator, random_state=0)
    rows, classes = sampler.fit_resample(X, (LABELS == 3).astype(int))
    assert np.bincount(classes).tolist() == [750, 750]
    assert np.abs(rows[classes == 1] - CENTERS[3]).max() < 5
