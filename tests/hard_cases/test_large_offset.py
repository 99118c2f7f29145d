import numpy as np
import oracle
import pytest
from hard_cases.calls import (
    GRID_CENTERS,
    LABELS,
    X_BLOBS,
    X_WIDE,
    Case,
    check_call,
    parametrize_calls,
    parametrize_dict,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastk

COORDINATES = (X_BLOBS * 1e-3 + [40.7, -74.0]).astype(np.float32)


def append_constant_column(value):
    return np.column_stack([X_BLOBS, np.full(len(X_BLOBS), value)])


OFFSET_CASES = {
    "coordinates": Case(COORDINATES, unit=1e-3),
    "sparse coordinates": Case(sparse.csr_array(COORDINATES), unit=1e-3),
    "epoch seconds": Case(X_BLOBS + 1.7e9),
    "sparse epoch seconds": Case(sparse.csr_array(X_BLOBS + 1.7e9)),
    "wide": Case(X_WIDE - 1e12),
    "wide float32": Case((X_WIDE + 1e4).astype(np.float32)),
    "int64 microseconds": Case((X_BLOBS * 1000).astype(np.int64) + 17 * 10**14, unit=1000),
    "column of milliseconds": Case(append_constant_column(1.7e12)),
    "column of nanoseconds": Case(append_constant_column(1.7e18)),
    "float32 column of nanoseconds": Case(append_constant_column(1.7e18).astype(np.float32)),
    "sparse column of nanoseconds": Case(sparse.csr_array(append_constant_column(1.7e18))),
}


@parametrize_calls
@parametrize_dict("case", OFFSET_CASES)
def test_results_are_translation_invariant(call, case, cpu_path):
    check_call(call, case)


def shift_groups(X, shift, dtype):
    """Add `shift` to two blobs and `-shift` to the others, so centering cannot remove it."""
    return (X + np.where(LABELS < 2, shift, -shift)[:, None]).astype(dtype)


DISTANT_GROUPS = {
    "float32": shift_groups(X_BLOBS, 1e5, np.float32),
    "wide float32": shift_groups(X_WIDE, 1e5, np.float32),
    "float64": shift_groups(X_BLOBS, 1e13, np.float64),
    "sparse": sparse.csr_array(shift_groups(X_BLOBS, 1e5, np.float32)),
}


@pytest.mark.parametrize("algorithm", ["auto", "lloyd", "elkan"])
@parametrize_dict("X", DISTANT_GROUPS)
def test_distant_groups_stay_at_optimal_init(X, algorithm, cpu_path):
    optimum = oracle.compute_means(X, LABELS, 4).astype(X.dtype)
    model = fastk.KMeans(4, init=optimum, algorithm=algorithm).fit(X)
    assert_array_equal(model.labels_, LABELS)
    assert model.inertia_ == pytest.approx(oracle.compute_inertia(X, optimum, LABELS), rel=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
@parametrize_dict("X", DISTANT_GROUPS)
def test_distances_and_silhouettes_of_distant_groups_match_oracle(X, metric, cpu_path):
    tolerance = 1e-5 if X.dtype == np.float32 else 1e-10
    expected = oracle.compute_pairwise_distances(X, X, metric)
    distances = fastk.pairwise_distances(X, metric=metric)
    if metric == "cosine":
        assert_allclose(distances, expected, rtol=0, atol=tolerance)
    else:
        assert_allclose(distances, expected, rtol=tolerance)
        values = fastk.silhouette_samples(X, LABELS, metric=metric)
        assert_allclose(
            values, oracle.compute_silhouette_values(expected, LABELS), rtol=0, atol=tolerance
        )


@pytest.mark.parametrize("dtype, offset", [(np.float32, 1e4), (np.float64, 1.7e9)])
def test_predict_is_independent_of_batch_size(dtype, offset, cpu_path):
    X = (np.random.default_rng(0).uniform(0, 10, (100_000, 2)) + offset).astype(dtype)
    model = fastk.KMeans(4, init=GRID_CENTERS + offset).fit((X_BLOBS + offset).astype(dtype))
    labels = model.predict(X)
    oracle.assert_nearest_labels(X, model.cluster_centers_, labels)
    for batch_size in (1, 17, 1000):
        assert_array_equal(model.predict(X[:batch_size]), labels[:batch_size])


@pytest.mark.parametrize("n_features", [2, 64])
@pytest.mark.parametrize("distance", [1e8, 1e20, 1e100])
def test_outlier_does_not_reduce_precision_of_other_rows(distance, n_features, cpu_path):
    X = oracle.make_blobs(2000, n_features, 50)
    X[0] = distance
    model = fastk.KMeans(60, random_state=0).fit(X)
    oracle.assert_nearest_labels(X, model.cluster_centers_, model.labels_)
    assert_array_equal(model.predict(X), model.labels_)
    expected = oracle.compute_inertia(X, model.cluster_centers_, model.labels_)
    assert model.inertia_ == pytest.approx(expected, rel=1e-10)


@parametrize_dict("case", OFFSET_CASES)
def test_fit_kmeans_1d_is_translation_invariant(case):
    for values in np.unique(case.values, axis=1).T[:3]:
        if len(np.unique(values)) >= 4:
            result, expected = (fastk.fit_kmeans_1d(v, 4) for v in (values, values - values[0]))
            rounding = len(values) * np.spacing(np.abs(values).max()) ** 2
            assert result.inertia == pytest.approx(expected.inertia, rel=1e-10, abs=rounding)
