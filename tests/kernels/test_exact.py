from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from kernels.probing import make_view
from numpy.testing import assert_allclose, assert_array_equal

from fastk._runtime.threads import get_thread_pool


def compute_distances(core, rows, points):
    kernel = core.AssignedDistances(make_view(rows), get_thread_pool(1))
    return kernel.compute_assigned_distances(points, np.arange(len(points), dtype=np.int32))


def compute_rational_distances(rows, points):
    to_fractions = np.frompyfunc(Fraction, 1, 1)
    return ((to_fractions(rows) - to_fractions(points)) ** 2).sum(axis=1).astype(np.float64)


def sum_in_fixed_order(terms):
    """Sum each row with 16 interleaved accumulators, a tree reduction and a sequential tail."""
    unrolled_end = terms.shape[1] // 16 * 16
    sums = np.zeros((len(terms), 16))
    for start in range(0, unrolled_end, 16):
        sums += terms[:, start : start + 16]
    for half in (8, 4, 2, 1):
        sums = sums[:, :half] + sums[:, half:]
    return np.cumsum(np.hstack([sums, terms[:, unrolled_end:]]), axis=1)[:, -1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dense_distance_has_the_same_bits_on_every_cpu_path(core, rng, dtype):
    for feature_count in [*range(1, 50), 1000]:
        rows, points = rng.normal(size=(2, 20, feature_count))
        rows = rows.astype(dtype)
        expected = sum_in_fixed_order((rows - points) ** 2)
        assert_array_equal(compute_distances(core, rows, points), expected)


@pytest.mark.parametrize("relative_distance", [1, 0.1, 1e-3, 1e-6, 1e-9, 1e-15, 0])
def test_sparse_distance_is_accurate_under_cancellation(core, rng, relative_distance):
    rows = rng.normal(size=(20, 37)) * (rng.random((20, 37)) < np.linspace(0, 1, 20)[:, None])
    points = rows + relative_distance * rng.normal(size=rows.shape)
    actual = compute_distances(core, sp.csr_array(rows), points)
    assert_allclose(actual, compute_rational_distances(rows, points), rtol=3e-14)


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("f4", "C")])
@pytest.mark.parametrize("n_features", [3, 15, 16, 17, 47, 64, 128])
def test_direct_assignment_has_the_bits_of_the_exact_distance(core, rng, n_features, dtype, order):
    rows = np.array(rng.normal(size=(301, n_features)), dtype, order=order)
    points = np.tile(rng.normal(size=(4, n_features)), (2, 1))  # every row has a tie
    kernel = core.DirectAssignment(make_view(rows), get_thread_pool(1))
    labels, distances = kernel.assign_rows(points, True)
    expected = np.column_stack(
        [compute_distances(core, rows, np.tile(point, (len(rows), 1))) for point in points]
    )
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_array_equal(distances, expected.min(axis=1))
