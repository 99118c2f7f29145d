"""Property-based tests, on every CPU path."""

import numpy as np
import oracle
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse

import fastk

pytestmark = [
    pytest.mark.usefixtures("cpu_path"),
    pytest.mark.filterwarnings("ignore:Number of distinct", "ignore:algorithm='elkan'"),
]

# The function-scoped `cpu_path` fixture is intentionally shared by all examples of a test.
deterministic = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

seeds = st.integers(0, 2**32 - 1)
float_dtypes = st.sampled_from([np.float32, np.float64])
# Sizes on both sides of the vector, tile, center block and chunk boundaries.
sample_counts = st.sampled_from([1, 2, 3, 15, 16, 17, 61, 255, 257, 700])
feature_counts = st.sampled_from([1, 2, 3, 7, 16, 17, 31, 32, 33, 67])
cluster_counts = st.sampled_from([1, 2, 3, 15, 17, 33, 49, 257])
metrics = st.sampled_from(["euclidean", "sqeuclidean", "manhattan"])

DISTORTIONS = {
    "none": lambda X, rng: X,
    "duplicates": lambda X, rng: X[rng.integers(min(len(X), 7), size=len(X))],
    "ties": lambda X, rng: np.sign(X),
    "near ties": lambda X, rng: np.sign(X) + 1e-7 * X,
    "large offset": lambda X, rng: X + 1e6,
    "distant groups": lambda X, rng: X + rng.choice([-1e6, 1e6], (len(X), 1)),
    "outliers": lambda X, rng: X * np.where(rng.random((len(X), 1)) < 0.02, 1e12, 1),
    "mixed scales": lambda X, rng: X * 10.0 ** rng.integers(-6, 7, X.shape[1]),
    "mostly zeros": lambda X, rng: X * (rng.random(X.shape) < 0.2),
}


@st.composite
def draw_problem(draw, distortions=tuple(DISTORTIONS), dtypes=float_dtypes):
    """Draw X, and centers sampled from its rows with replacement."""
    rng = np.random.default_rng(draw(seeds))
    X = oracle.make_blobs(draw(sample_counts), draw(feature_counts), 6, rng)
    X = DISTORTIONS[draw(st.sampled_from(distortions))](X, rng).astype(draw(dtypes))
    return X, X[rng.integers(len(X), size=min(draw(cluster_counts), len(X)))]


def round_problem(problem):
    """Round X and centers to small integers, for which translation and scaling are exact."""
    return (np.round(points) for points in problem)


def get_fit_results(model):
    return model.labels_, model.cluster_centers_, model.inertia_, model.n_iter_


def get_tolerance(X):
    return 1e-5 if X.dtype == np.float32 else 1e-10


tie_free_problems = draw_problem(["none", "large offset"], st.just(np.float64))


@deterministic
@given(draw_problem(), st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]))
def test_labels_and_distances_equal_oracle(problem, container):
    X, centers = problem
    labels, distances = fastk.assign(container(X), centers)
    oracle.assert_nearest_labels(X, centers, labels)
    nearest = oracle.compute_squared_distances(X, centers).min(axis=1)
    assert_allclose(distances, np.sqrt(nearest), rtol=get_tolerance(X))


@deterministic
@given(draw_problem(["none", "ties"]))
def test_ties_resolve_to_lowest_index(problem):
    X, centers = round_problem(problem)
    expected = oracle.compute_squared_distances(X, centers).argmin(axis=1)
    assert_array_equal(fastk.assign(X, centers)[0], expected)
    assert_array_equal(fastk.assign(sparse.csr_array(X), centers)[0], expected)


@deterministic
@given(draw_problem(), seeds, st.sampled_from(["KMeans", "MiniBatchKMeans"]), st.integers(1, 20))
def test_labels_and_inertia_match_centers(problem, seed, name, max_iter):
    X, centers = problem
    model = getattr(fastk, name)(len(centers), max_iter=max_iter, random_state=seed).fit(X)
    oracle.assert_nearest_labels(X, model.cluster_centers_, model.labels_)
    assert_array_equal(model.predict(X), model.labels_)
    expected = oracle.compute_inertia(X, model.cluster_centers_, model.labels_)
    assert model.inertia_ == pytest.approx(expected, rel=1e-9, abs=0)


@deterministic
@given(draw_problem(), seeds, st.sampled_from(["euclidean", "cosine"]), st.booleans())
def test_fit_is_independent_of_algorithm_and_n_threads(problem, seed, metric, refine):
    X, centers = problem
    assume(X.any())
    options = {"random_state": seed, "metric": metric, "refine": refine}
    first, *others = (
        get_fit_results(
            fastk.KMeans(len(centers), algorithm=name, n_threads=n_threads, **options).fit(X)
        )
        for name, n_threads in [("lloyd", 1), ("elkan", 2), ("auto", 3)]
    )
    assert_equal(others, [first, first])


@deterministic
@given(draw_problem(["none", "ties"]), st.integers(-(2**23), 2**23), seeds)
def test_labels_are_translation_invariant(problem, shift, seed):
    X, centers = round_problem(problem)
    shift *= 1 if X.dtype == np.float32 else 2**29
    assert_equal(fastk.assign(X + shift, centers + shift), fastk.assign(X, centers))
    shifted, unshifted = (
        fastk.kmeans_plusplus(rows, len(centers), random_state=seed)[1] for rows in (X + shift, X)
    )
    assert_array_equal(shifted, unshifted)


@deterministic
@given(draw_problem(), st.integers(-40, 40), seeds)
def test_labels_are_invariant_to_power_of_two_scaling(problem, exponent, seed):
    X, centers = problem
    scale = 2.0 ** (exponent if X.dtype == np.float32 else 8 * exponent)
    scaled, unscaled = (
        fastk.KMeans(len(centers), random_state=seed).fit(rows) for rows in (X * scale, X)
    )
    assert_array_equal(scaled.labels_, unscaled.labels_)
    assert_array_equal(scaled.cluster_centers_, unscaled.cluster_centers_ * scale)


@deterministic
@given(tie_free_problems, seeds)
def test_integer_weights_equal_repeated_rows(problem, seed):
    X, centers = problem
    weights = np.random.default_rng(seed).integers(4, size=len(X))
    assume(weights.sum() >= len(centers))
    weighted = fastk.KMeans(len(centers), init=centers).fit(X, sample_weight=weights)
    repeated = fastk.KMeans(len(centers), init=centers).fit(X.repeat(weights, axis=0))
    assert_array_equal(weighted.labels_.repeat(weights), repeated.labels_)
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-12, atol=1e-10)


@deterministic
@given(draw_problem(["none", "large offset", "mostly zeros"], st.just(np.float64)))
def test_sparse_equals_dense(problem):
    X, centers = problem
    # Perturb the centers: rows with disjoint nonzero columns would give tied distances.
    centers = centers + np.random.default_rng(0).normal(0, 0.1, centers.shape)
    dense_model, sparse_model = (
        fastk.KMeans(len(centers), init=centers).fit(rows) for rows in (X, sparse.csr_array(X))
    )
    assert_allclose(
        sparse_model.cluster_centers_[sparse_model.labels_],
        dense_model.cluster_centers_[dense_model.labels_],
        atol=1e-8,
    )
    assert sparse_model.inertia_ == pytest.approx(dense_model.inertia_, rel=1e-9)


@deterministic
@given(draw_problem())
def test_inertia_is_non_increasing(problem):
    X, centers = problem
    models = [fastk.KMeans(len(centers), init=centers, max_iter=n, tol=0) for n in range(1, 7)]
    models.append(fastk.KMeans(len(centers), init=centers, tol=0, refine=True, random_state=0))
    initial_inertia = oracle.compute_squared_distances(X, centers).min(axis=1).sum()
    inertias = np.array([initial_inertia] + [model.fit(X).inertia_ for model in models])
    assert (inertias[1:] <= inertias[:-1] * (1 + 1e-10)).all()


@deterministic
@given(draw_problem(), metrics, st.sampled_from([np.asarray, sparse.csr_array]), seeds)
def test_distances_and_silhouettes_equal_oracle(problem, metric, container, seed):
    X = problem[0][:257]
    labels = np.random.default_rng(seed).integers(4, size=len(X))
    if seed % 2:  # true clusters, most of which a row can skip
        labels = oracle.compute_squared_distances(X, problem[1]).argmin(axis=1)
    distances = oracle.compute_pairwise_distances(X, X, metric)
    assert_allclose(
        fastk.pairwise_distances(container(X), metric=metric), distances, rtol=get_tolerance(X)
    )
    if 1 < len(set(labels)) < len(X):
        values = fastk.silhouette_samples(container(X), labels, metric=metric)
        assert_allclose(
            values, oracle.compute_silhouette_values(distances, labels), 0, get_tolerance(X)
        )


@deterministic
@given(
    draw_problem(),
    st.sampled_from(["euclidean", "manhattan", "cosine"]),
    st.sampled_from([None, 1e-9, 0.3, 2, 30, 1e9]),
    st.sampled_from([np.asarray, sparse.csr_array]),
    seeds,
)
def test_canopies_cover_every_row(problem, metric, t2, container, seed):
    X = problem[0][:257]
    result = fastk.canopy(container(X), t2=t2, metric=metric, shuffle=True, random_state=seed)
    assert_array_equal(np.unique(np.concatenate(list(result.members))), np.arange(len(X)))
    assert result.k == len(result.centers) == len(result.members)
