import numpy as np
import pytest
from kernels.adversarial import CASE_FACTORIES
from kernels.probing import assert_at_most, score_case

from fastk._primitives.projection import quantize_axes
from fastk._runtime.threads import get_thread_pool

AXIS_COUNT = 15


def compute_projected_scores(rows, centers, axes, max_code, fit_transform):
    """Return the projected scores, their limits, and the full scores, each centers by rows."""
    case = score_case(rows, centers, "int8", fit_transform)
    projection = case.probe.create_projection(*quantize_axes(axes.astype(np.float32), max_code))
    projected, max_scores = case.probe.compute_projected_scores(projection, case.scores)
    return projected.T[: len(centers)], max_scores, case.scores


def pad_features(points):
    return np.pad(points, [(0, 0), (0, max(0, 2 * (AXIS_COUNT + 1) - points.shape[1]))])


@pytest.mark.parametrize("axis_kind", ["principal", "random", "coordinate"])
@pytest.mark.parametrize("make_case", CASE_FACTORIES)
def test_projected_score_is_at_most_its_limit(quant_max, rng, make_case, axis_kind):
    rows, centers, fit_transform = make_case(rng)
    rows, centers = pad_features(rows), pad_features(centers)
    axes = np.eye(AXIS_COUNT, rows.shape[1])
    if axis_kind == "principal":
        axes = np.linalg.svd(np.vstack([rows, centers]), full_matrices=False).Vh[:AXIS_COUNT]
    elif axis_kind == "random":
        axes = np.linalg.qr(rng.normal(size=axes.shape).T).Q.T
    projected, limits, _ = compute_projected_scores(rows, centers, axes, quant_max, fit_transform)
    assert not (projected > limits).any()


@pytest.mark.parametrize("quantized", ["rows", "center"])
def test_limit_covers_the_quantization_of_projected_points(quant_max, quantized):
    # f preserves distances from the origin. Each axis averages three features, so that all
    # projected coordinates but the first round up by a third of a level, away from the origin.
    axes = np.kron(np.eye(AXIS_COUNT), np.full(3, 3**-0.5))
    point = np.full(axes.shape[1], float(quant_max))
    point[3::3] -= 1
    rows, centers = np.zeros((16, len(point))), np.zeros((1, len(point)))
    if quantized == "rows":
        rows = np.outer(np.resize([1, -1], 16), point)
    else:
        centers[0] = point
    projected, limits, _ = compute_projected_scores(rows, centers, axes, quant_max, False)
    assert_at_most(projected, limits)


def test_projected_scores_are_tight_within_the_subspace(quant_max, rng):
    axes = np.linalg.qr(rng.normal(size=(100, AXIS_COUNT))).Q.T
    rows, centers = rng.normal(size=(2, 32, AXIS_COUNT)) @ axes
    projected, limits, _ = compute_projected_scores(rows, centers, axes, quant_max, False)
    assert_at_most(limits, 1.3 * projected)


def test_subspace_iteration_finds_the_leading_axes(core, rng):
    basis = np.linalg.qr(rng.normal(size=(48, 48))).Q
    points = (rng.normal(size=(300, 48)) * np.r_[[10] * 8, [0.1] * 40] @ basis).astype(np.float32)
    axes, coordinates = core.SubspaceIteration().compute_axes(
        points, 200, 12, 2, get_thread_pool(2)
    )
    np.testing.assert_allclose(axes @ axes.T, np.eye(12), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(axes[:8] @ basis[:8].T, axis=1), 1, atol=1e-3)
    np.testing.assert_allclose(coordinates, axes @ points.T, atol=1e-4)
