"""Fits of wide rows stay exact in incremental passes, with a projection or center bounds."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

import fastk
from fastk._data.local import as_local_dataset
from fastk._kmeans import local_backend
from fastk._kmeans.solver import KMeansSolver
from fastk._primitives import projection
from fastk._primitives.screening import create_fit_screen
from fastk._runtime import dispatch

N_SAMPLES, N_FEATURES, N_CLUSTERS = 2500, 131, 150


def generate_low_rank(rng, n_samples=N_SAMPLES, n_features=N_FEATURES, rank=8):
    latent = rng.normal(size=(n_samples, rank))
    return latent @ rng.normal(size=(rank, n_features)) + rng.normal(size=(n_samples, n_features))


def add_outliers(X):
    X[::500] *= 300
    return X


INPUTS = {
    "float32": lambda rng: generate_low_rank(rng).astype(np.float32),
    "float16": lambda rng: generate_low_rank(rng).astype(np.float16),
    "offset": lambda rng: generate_low_rank(rng) + 1e9,
    "tiny": lambda rng: generate_low_rank(rng) * 1e-90,
    "ties": lambda rng: (generate_low_rank(rng, rank=4) > 0).astype(np.uint8),
    "duplicates": lambda rng: rng.choice(generate_low_rank(rng, 400), N_SAMPLES),
    "outliers": lambda rng: add_outliers(generate_low_rank(rng)),
    "exact rank": lambda rng: rng.normal(size=(N_SAMPLES, 5)) @ rng.normal(size=(5, N_FEATURES)),
}


@pytest.fixture
def projections(cpu_path, monkeypatch):
    """The projections that fits create. Skips the CPU paths without int8 codes."""
    if not create_fit_screen(as_local_dataset(np.eye(200)), 1, N_CLUSTERS).is_quantized:
        pytest.skip("needs int8 codes")
    created = []

    def record_projection(*args):
        created.append(projection.create_projection(*args))
        return created[-1]

    monkeypatch.setattr(local_backend, "create_projection", record_projection)
    return created


def force_projection(monkeypatch):
    monkeypatch.setattr(projection, "_AXIS_COST", 1)
    monkeypatch.setattr(projection, "_estimate_bounded_cost", lambda *_: np.inf)


def fit_from(X, init, algorithm, metric="euclidean", n_threads=None):
    """Return the result, each iteration's inertia, and the kernel, which counts its passes."""
    data, inertias = as_local_dataset(X, metric=metric), []
    solver = KMeansSolver(
        data,
        len(init),
        algorithm=algorithm,
        report=lambda _, inertia: inertias.append(inertia),
        n_threads=n_threads,
    )
    result = solver.fit_from_centers([data.gather_dense(init)], None)
    return result, inertias, solver._backend._kernel


@pytest.mark.parametrize("is_projected", [False, True])
@pytest.mark.parametrize("kind", INPUTS)
def test_incremental_passes_equal_bounded_passes(projections, monkeypatch, kind, is_projected):
    if is_projected:
        force_projection(monkeypatch)
    X, init = INPUTS[kind](np.random.default_rng(0)), np.arange(N_CLUSTERS)
    result, inertias, kernel = fit_from(X, init, "lloyd")
    assert kernel.n_incremental_passes > 0
    assert kernel.n_level_passes == 0
    assert (projections[0] is not None) == is_projected
    expected, expected_inertias, kernel = fit_from(X, init, "elkan", n_threads=1)
    assert kernel.n_incremental_passes == 0
    assert inertias == expected_inertias
    assert_array_equal(result.labels, expected.labels)
    assert_array_equal(result.centers, expected.centers)
    oracle.assert_nearest_labels(X, result.centers, result.labels)


@pytest.mark.parametrize("kind", INPUTS)
def test_passes_with_center_bounds_equal_bounded_passes(projections, kind):
    X, init = INPUTS[kind](np.random.default_rng(0)), np.arange(2 * N_CLUSTERS)
    result, inertias, kernel = fit_from(X, init, "auto")
    assert kernel.n_level_passes > 0
    expected, expected_inertias, _ = fit_from(X, init, "elkan", n_threads=1)
    assert inertias == expected_inertias
    assert_array_equal(result.labels, expected.labels)
    assert_array_equal(result.centers, expected.centers)


@pytest.mark.parametrize("kind", ["low rank", "isotropic"])
def test_center_bounds_are_abandoned_if_distances_are_concentrated(projections, kind):
    rng = np.random.default_rng(0)
    X = generate_low_rank(rng, 20_000) if kind == "low rank" else rng.normal(size=(20_000, 131))
    result, _, kernel = fit_from(X, np.arange(200), "auto")
    assert (kernel.n_level_passes >= result.n_iter - 1) == (kind == "low rank")
    assert kernel.n_level_passes > 0
    assert_array_equal(result.labels, fastk.assign(X, result.centers)[0])


def test_center_bounds_follow_arbitrary_moves(projections):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 5)) @ rng.normal(size=(5, 320))
    screen = create_fit_screen(as_local_dataset(X), None, 300)
    assignment = dispatch.core.ChunkAssignment(screen, 300, 32, False, lambda *_: None)
    centers = X[:300].copy()
    # The first move fails the group bounds but keeps most labels, which selects center bounds.
    assignment.assign_rows(centers + 0.8 * rng.normal(size=centers.shape), True)
    for step in range(40):
        assert_array_equal(assignment.assign_rows(centers, False), fastk.assign(X, centers)[0])
        moved = rng.choice(300, rng.choice([1, 3, 300]), replace=False)
        targets = rng.choice(X if step % 5 else centers, len(moved))
        fractions = [1e-6, 0.01, 0.05] if len(moved) == 300 else [0.1, 0.3, 1]
        centers[moved] += rng.choice(fractions) * (targets - centers[moved])
        if step == 35:
            centers[0] = 1e40  # its code is out of range


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_zero_rows_keep_label_zero_under_cosine(projections, monkeypatch, algorithm):
    force_projection(monkeypatch)
    X = generate_low_rank(np.random.default_rng(1)).astype(np.float32)
    X[-20:] = 0
    result, _, kernel = fit_from(X, np.arange(N_CLUSTERS), algorithm, "cosine")
    assert kernel.n_incremental_passes > 0
    assert not result.labels[-20:].any()
    assert_array_equal(result.labels, fastk.assign(X, result.centers, metric="cosine")[0])


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_restarts_and_refinement_reuse_bounds_or_a_projection(projections, monkeypatch, algorithm):
    force_projection(monkeypatch)
    X = generate_low_rank(np.random.default_rng(2), 1500)
    options = {"n_init": 2, "refine": True, "random_state": 0}
    model = fastk.KMeans(150, algorithm=algorithm, **options).fit(X)
    expected_types = [dispatch.core.Projection] if algorithm == "lloyd" else []
    assert [type(created) for created in projections] == expected_types
    expected = fastk.KMeans(150, algorithm="elkan", **options).fit(X)
    assert_array_equal(model.labels_, expected.labels_)


def test_an_out_of_range_row_does_not_change_incremental_labels(projections):
    X = generate_low_rank(np.random.default_rng(3))
    X[-1] *= 1e40
    result = fit_from(X, np.arange(N_CLUSTERS), "lloyd")[0]
    assert_array_equal(result.labels, fit_from(X, np.arange(N_CLUSTERS), "elkan")[0].labels)


@pytest.mark.parametrize("kind", ["low rank", "isotropic", "separated"])
def test_projection_is_chosen_only_for_overlapping_low_rank_clusters(projections, kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8000, 512), dtype=np.float32)
    if kind == "low rank":
        X += generate_low_rank(rng, 8000, 512, rank=12)
    elif kind == "separated":
        X += 10 * generate_low_rank(rng, 200, 512, rank=12)[np.arange(8000) % 200]
    fastk.KMeans(512, init=X[:512], max_iter=1, algorithm="lloyd").fit(X)
    assert (projections[0] is not None) == (kind == "low rank")


@pytest.mark.parametrize("max_code", [90, 127])
@pytest.mark.parametrize("kind", ["orthonormal", "oblique", "repeated", "zero"])
def test_quantized_axes_are_a_contraction(kind, max_code):
    axes = np.random.default_rng(0).normal(size=(63, 200))
    if kind != "oblique":
        axes = np.linalg.qr(axes.T).Q.T
    axes[40:] = {"repeated": axes[0], "zero": 0}.get(kind, axes[40:])
    codes, scales = projection.quantize_axes(axes.astype(np.float32), max_code)
    assert np.abs(codes).max() == max_code
    squared_norm = np.linalg.norm(codes * scales[:, None].astype(np.float64), 2) ** 2
    assert 0.8 < squared_norm <= 1 - dispatch.core.PROJECTION_MARGIN
