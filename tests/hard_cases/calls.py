"""Every public function, run on some representation of four blobs and compared with the oracle.

A hard input is a `Case`. Each entry of `CALLS` takes one, optionally with `n_threads`, asserts that
the result equals the oracle's, and returns it.
"""

import functools

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment

import fastk.vq

X_BLOBS, GRID_CENTERS, LABELS = oracle.make_four_blobs(100)
# The same blobs with enough features to select the int8 screen.
X_WIDE = np.hstack([X_BLOBS, 0.1 * np.random.default_rng(1).normal(size=(len(X_BLOBS), 38))])
K_VALUES = range(1, 8)


class Case:
    """The input `X`, and its float64 `values`, in which a blob has standard deviation `unit`.

    The oracle uses `rows`, which is `(values - values[0]) / unit`.
    """

    def __init__(self, X, values=None, unit=1.0):
        self.X, self.unit = X, unit
        self.values = oracle.to_dense(X if values is None else values)
        self.centers = self.values[:: len(X_BLOBS) // 4]
        self.rows = self.standardize(self.values)
        self.means = oracle.compute_means(self.rows, LABELS, 4)
        self.is_float32 = getattr(getattr(X, "dtype", None), "char", "") == "f"
        self.tolerance = 1e-5 if self.is_float32 else 1e-10

    def standardize(self, points):
        return (np.asarray(points, np.float64) - self.values[0]) / self.unit

    @functools.cached_property
    def resolution(self):
        """The rounding error of a stored center, by feature; 0 for a constant feature."""
        max_abs = np.abs(self.values).max(axis=0) * (np.ptp(self.values, axis=0) > 0)
        return max_abs / self.unit * (2.0**-23 if self.is_float32 else 2.0**-52)

    def compute_distances(self, points):
        return oracle.compute_pairwise_distances(self.rows, self.standardize(points), "euclidean")

    def assert_means(self, centers):
        assert (np.abs(self.standardize(centers) - self.means) <= self.resolution + 1e-10).all()


@functools.lru_cache(maxsize=4)
def compute_distance_matrix(case, metric):
    return oracle.compute_pairwise_distances(case.rows, case.rows, metric)


def compute_silhouettes(case, metric="euclidean"):
    return oracle.compute_silhouette_values(compute_distance_matrix(case, metric), LABELS)


def assert_finds_blobs(labels):
    """Assert that `labels` equals LABELS up to a permutation; return each blob's label."""
    blob_labels = labels[:: len(X_BLOBS) // 4]
    assert len(set(blob_labels)) == 4
    assert_array_equal(labels, blob_labels[LABELS])
    return blob_labels


def check_assign(case, **options):
    labels, distances = fastk.assign(case.X, case.centers, **options)
    expected = case.compute_distances(case.centers)
    oracle.assert_nearest_labels(case.rows, case.standardize(case.centers), labels)
    assert_allclose(distances / np.float64(case.unit), expected.min(axis=1), rtol=case.tolerance)
    return labels, distances


def check_update_centers(case, **options):
    centers = fastk.update_centers(case.X, LABELS, 4, **options)
    case.assert_means(centers)
    return centers


def check_pairwise_distances(case, metric, **options):
    distances = fastk.pairwise_distances(case.X, metric=metric, **options)
    expected = compute_distance_matrix(case, metric)
    assert_allclose(distances / np.float64(case.unit), expected, rtol=case.tolerance)
    return distances


def check_kmeans_plusplus(case, **options):
    centers, rows = fastk.kmeans_plusplus(case.X, 4, random_state=0, **options)
    assert_array_equal(rows, oracle.select_greedy_seeds(case.rows, 4, np.random.RandomState(0)))
    assert_array_equal(centers, case.values[rows])
    return rows


def check_estimator(case, name, **options):
    model = getattr(fastk, name)(4, random_state=0, **options).fit(case.X)
    blob_labels = assert_finds_blobs(model.labels_)
    if name != "MiniBatchKMeans":  # its centers are means of samples
        case.assert_means(model.cluster_centers_[blob_labels])
    distances = case.compute_distances(model.cluster_centers_)
    inertia = (distances.min(axis=1) ** 2).sum()
    assert_array_equal(model.predict(case.X), model.labels_)
    assert_allclose(model.transform(case.X) / np.float64(case.unit), distances, rtol=case.tolerance)
    assert model.inertia_ / case.unit / case.unit == pytest.approx(inertia, rel=1e-10)
    assert model.score(case.X) / case.unit / case.unit == pytest.approx(-inertia, rel=1e-10)
    return model.labels_, model.cluster_centers_, model.inertia_


def check_predict(case, **options):
    model = fastk.KMeans(4, init=case.centers, **options).fit(case.values)
    labels = model.predict(case.X)
    assert_array_equal(labels, LABELS)
    return labels


def check_predict_constrained(case, **options):
    sizes = len(X_BLOBS) // 4 + np.array([-20, 0, 0, 20])
    model = fastk.ConstrainedKMeans(4, size_max=sizes, fixed_centers=case.centers, **options)
    labels = model.fit(case.values).predict_constrained(case.X)
    costs = case.compute_distances(model.cluster_centers_) ** 2
    slot_costs = np.repeat(costs, sizes, axis=1)
    assert_array_equal(np.bincount(labels), sizes)
    assert costs[np.arange(len(costs)), labels].sum() == pytest.approx(
        slot_costs[linear_sum_assignment(slot_costs)].sum(), rel=1e-10
    )
    return labels


def check_partial_fit(case, **options):
    model = fastk.MiniBatchKMeans(4, init=case.centers, random_state=0, **options)
    model.partial_fit(case.values).partial_fit(case.X)
    assert_array_equal(model.labels_, LABELS)
    return model.cluster_centers_


def check_fit_kmeans_batch(case, **options):
    result = fastk.fit_kmeans_batch([case.X, case.X], 4, n_init=3, random_state=0, **options)
    for centers, labels, inertia in zip(result.centers, result.labels, result.inertia, strict=True):
        case.assert_means(centers[assert_finds_blobs(labels)])
        expected = (case.compute_distances(centers).min(axis=1) ** 2).sum()
        assert inertia / case.unit / case.unit == pytest.approx(expected, rel=1e-10)
    return result.centers, result.inertia


def check_silhouette_samples(case, metric, **options):
    values = fastk.silhouette_samples(case.X, LABELS, metric=metric, **options)
    assert_allclose(values, compute_silhouettes(case, metric), rtol=0, atol=case.tolerance)
    return values


def check_silhouette_score(case, **options):
    score = fastk.silhouette_score(case.X, LABELS, **options)
    assert score == pytest.approx(compute_silhouettes(case).mean(), abs=case.tolerance)
    return score


def check_silhouette_estimate(case, **options):
    estimate = fastk.silhouette_estimate(case.X, LABELS, random_state=0, **options)
    assert estimate.low <= compute_silhouettes(case).mean() <= estimate.high <= estimate.low + 0.02
    return estimate.value


def check_calinski_harabasz_score(case, **options):
    score = fastk.calinski_harabasz_score(case.X, LABELS, **options)
    within = oracle.compute_inertia(case.rows, case.means, LABELS)
    between = case.rows.var(axis=0).sum() * len(X_BLOBS) - within
    assert score == pytest.approx(between / 3 / (within / (len(X_BLOBS) - 4)), rel=1e-10)
    return score


def check_davies_bouldin_score(case, **options):
    score = fastk.davies_bouldin_score(case.X, LABELS, **options)
    dispersions = np.linalg.norm(case.rows - case.means[LABELS], axis=1).reshape(4, -1).mean(axis=1)
    separations = oracle.compute_pairwise_distances(case.means, case.means, "euclidean") + np.diag(
        [np.inf] * 4
    )
    expected = ((dispersions[:, None] + dispersions) / separations).max(axis=1).mean()
    assert score == pytest.approx(expected, rel=1e-10 + case.resolution.max())
    return score


def check_elbow(case, **options):
    curve = fastk.elbow(case.X, K_VALUES, scale="log", random_state=0, **options)
    optimal_inertia = oracle.compute_inertia(case.rows, case.means, LABELS)
    rounding_error = len(X_BLOBS) * (case.resolution**2).sum()
    assert curve.scores[3] / case.unit / case.unit == pytest.approx(
        optimal_inertia, abs=1e-6 + rounding_error
    )
    assert curve.k == 4
    return curve.scores


def check_gap_statistic(case, **options):
    curve = fastk.gap_statistic(case.X, K_VALUES, n_refs=4, random_state=0, **options)
    assert curve.k == 4
    return curve.scores


def check_silhouette_sweep(case, **options):
    curve = fastk.silhouette_sweep(case.X, K_VALUES[1:], random_state=0, **options)
    assert curve.scores[2] == pytest.approx(compute_silhouettes(case).mean(), abs=case.tolerance)
    assert curve.k == 4
    return curve.scores


def check_canopy(case, **options):
    result = fastk.canopy(case.X, 5.1 * case.unit, 3.1 * case.unit, **options)
    distances = compute_distance_matrix(case, "euclidean")
    assert_array_equal(result.center_indices, oracle.select_canopy_centers(distances, 3.1))
    for row, members in zip(result.center_indices, result.members, strict=True):
        assert_array_equal(members, np.flatnonzero(distances[row] < 5.1))
    return result.center_indices


def check_default_canopy(case, **options):
    result = fastk.canopy(case.X, **options)
    assert result.k == 4
    return result.t2


def check_choose_k(case, **options):
    choice = fastk.choose_k(case.X, K_VALUES, n_refs=4, random_state=0, **options)
    assert choice.k == 4
    assert_finds_blobs(choice.model.labels_)
    return choice.model.cluster_centers_, choice.silhouette.scores


def check_describe_clusters(case, **options):
    profile = fastk.describe_clusters(case.X, LABELS, **options)
    case.assert_means(profile.means)
    deviations = np.where(np.ptp(case.rows, axis=0) > 0, case.rows.std(axis=0), np.inf)
    expected = (case.means - case.rows.mean(axis=0)) / 0.75 / deviations
    assert_allclose(profile.effect_sizes, expected, atol=1e-9 + 10 * case.resolution.max())
    return profile.means, profile.effect_sizes, profile.exemplar_indices


def check_compute_stability(case, **options):
    model = fastk.KMeans(4, init=case.centers)
    stability = fastk.compute_stability(case.X, model, n_resamples=2, random_state=0, **options)
    assert_array_equal(stability.jaccard, 1)
    return stability.resample_jaccard


def check_vq(case, **options):
    labels, distances = fastk.vq.vq(case.X, case.centers, **options)
    expected = case.compute_distances(case.centers).min(axis=1)
    oracle.assert_nearest_labels(case.rows, case.standardize(case.centers), labels)
    assert_allclose(distances / np.float64(case.unit), expected, rtol=case.tolerance)
    return labels, distances


def check_vq_kmeans(case, **options):
    centers, distortion = fastk.vq.kmeans(case.X, case.centers, thresh=1e-5 * case.unit, **options)
    case.assert_means(centers)
    expected = case.compute_distances(centers).min(axis=1).mean()
    assert float(distortion) / case.unit == pytest.approx(expected, rel=1e-5)
    return centers


def check_vq_kmeans2(case, **options):
    centers, labels = fastk.vq.kmeans2(case.X, case.centers, minit="matrix", **options)
    case.assert_means(centers)
    assert_array_equal(labels, LABELS)
    return centers


CALLS = {
    call.__name__.removeprefix("check_"): call
    for call in (
        check_assign,
        check_update_centers,
        check_kmeans_plusplus,
        check_predict,
        check_predict_constrained,
        check_partial_fit,
        check_fit_kmeans_batch,
        check_silhouette_score,
        check_silhouette_estimate,
        check_calinski_harabasz_score,
        check_davies_bouldin_score,
        check_elbow,
        check_gap_statistic,
        check_silhouette_sweep,
        check_canopy,
        check_default_canopy,
        check_choose_k,
        check_describe_clusters,
        check_compute_stability,
        check_vq,
        check_vq_kmeans,
        check_vq_kmeans2,
    )
} | {
    "euclidean_distances": functools.partial(check_pairwise_distances, metric="euclidean"),
    "manhattan_distances": functools.partial(check_pairwise_distances, metric="manhattan"),
    "euclidean_silhouettes": functools.partial(check_silhouette_samples, metric="euclidean"),
    "sqeuclidean_silhouettes": functools.partial(check_silhouette_samples, metric="sqeuclidean"),
    "manhattan_silhouettes": functools.partial(check_silhouette_samples, metric="manhattan"),
    "KMeans": functools.partial(check_estimator, name="KMeans"),
    "elkan": functools.partial(check_estimator, name="KMeans", algorithm="elkan", init="random"),
    "refined": functools.partial(check_estimator, name="KMeans", init="canopy", refine=True),
    "MiniBatchKMeans": functools.partial(check_estimator, name="MiniBatchKMeans", n_init=3),
    "ConstrainedKMeans": functools.partial(
        check_estimator, name="ConstrainedKMeans", balanced=True
    ),
    "BisectingKMeans": functools.partial(check_estimator, name="BisectingKMeans", n_init=10),
}

DENSE_ONLY = {"gap_statistic"}

parametrize_calls = pytest.mark.parametrize("call", CALLS)


def parametrize_dict(name, entries):
    """Parametrize the argument `name` with the values of `entries`, using the keys as ids."""
    return pytest.mark.parametrize(name, entries.values(), ids=entries)


def check_call(call, case):
    """Assert that CALLS[call] matches the oracle, or raises on unsupported sparse input."""
    if call in DENSE_ONLY and hasattr(case.X, "toarray"):
        with pytest.raises((TypeError, ValueError), match="parse"):
            CALLS[call](case)
    else:
        CALLS[call](case)
