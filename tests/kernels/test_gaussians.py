"""The mixture kernels, against SciPy and NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool

SHAPES = pytest.mark.parametrize(("n_points", "n_dims"), [(1, 1), (64, 2), (701, 3), (9001, 8)])


def make_gaussians(n_points, n_dims, count=5):
    """Return points, means, whiteners, and the squared Mahalanobis distances (count, n_points)."""
    rng = np.random.default_rng(0)
    points, means = 2 * rng.normal(size=(n_points, n_dims)), rng.normal(size=(count, n_dims))
    whiteners = np.tril(0.2 * rng.normal(size=(count, n_dims, n_dims)) + 0.7 * np.eye(n_dims))
    return points, means, whiteners, (((points - means[:, None]) @ whiteners.mT) ** 2).sum(axis=2)


@SHAPES
def test_expectation_step_matches_scipy_at_any_thread_count(n_points, n_dims, cpu_path):
    points, means, whiteners, distances = make_gaussians(n_points, n_dims)
    log_scales, log_background = np.linspace(-2, 0, len(means)), -9.0
    results = [
        dispatch.core.MixtureExpectation(points, get_thread_pool(n_threads)).compute_statistics(
            means, whiteners, log_scales, log_background
        )
        for n_threads in (1, 3)
    ]
    for one_thread, three_threads in zip(*results, strict=True):
        assert_array_equal(one_thread, three_threads)

    moments, log_likelihoods, labels = results[0]
    joint = np.vstack([log_scales[:, None] - distances / 2, np.full(n_points, log_background)])
    offsets = np.pad(points - means[:, None], ((0, 0), (0, 0), (0, 1)), constant_values=1)
    expected = np.einsum("ji,jif,jig->jfg", softmax(joint, axis=0)[:-1], offsets, offsets)
    assert_allclose(moments, expected, atol=1e-5 * n_points)
    expected = logsumexp(joint, axis=0).sum(), joint.max(axis=0).sum()
    assert_allclose(log_likelihoods, expected, atol=1e-5 * n_points)
    assert_array_equal(labels, joint[:-1].argmax(axis=0))


@SHAPES
def test_cylinder_histograms_match_numpy(n_points, n_dims, cpu_path):
    points, means, whiteners, distances = make_gaussians(n_points, n_dims)
    axes, ranges = whiteners[:, -1].copy(), np.tile([-1.0, 2.0], (len(means), 1))
    kernel = dispatch.core.CylinderHistograms(points, get_thread_pool(2))
    positions = np.matvec(points - means[:, None], axes)
    expected = [
        np.histogram(along[squared - along**2 <= 2 * n_dims], 7, (-1, 2))[0]
        for along, squared in zip(positions, distances, strict=True)
    ]
    assert_array_equal(kernel.count_points(means, whiteners, axes, ranges, 7, 2 * n_dims), expected)


def test_too_many_dimensions_raise():
    with pytest.raises(ValueError, match="n_dims=9"):
        dispatch.core.MixtureExpectation(np.zeros((4, 9)), get_thread_pool(1))
