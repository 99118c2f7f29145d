"""Rows and centers whose errors come close to the screen's bounds."""

from typing import NamedTuple

import numpy as np
from kernels.probing import UNIT_ROUNDOFF, get_parameter

ROW_COUNT = 64


class Case(NamedTuple):
    rows: np.ndarray  # a multiple of 16 rows, in one chunk
    centers: np.ndarray
    fit_transform: bool = False


def make_large_offset(rng):
    points = 1e9 + 1e-3 * rng.normal(size=(ROW_COUNT + 20, 9))
    return Case(points[:ROW_COUNT], points[ROW_COUNT:], fit_transform=True)


def make_float32_offset(rng):
    points = 1e4 + rng.normal(size=(ROW_COUNT + 20, 19))
    return Case(points[:ROW_COUNT].astype(np.float32), points[ROW_COUNT:], fit_transform=True)


def make_mixed_scales(rng):
    points = rng.normal(size=(ROW_COUNT + 40, 21)) * np.logspace(-6, 2, 21)
    points *= 10 ** rng.uniform(-4, 4, (len(points), 1))
    return Case(points[:ROW_COUNT], points[ROW_COUNT:], fit_transform=True)


def make_one_feature(rng):
    """With one feature the rounding bound is smallest, and int8 codes have no residual."""
    return Case(rng.uniform(-2, 2, (ROW_COUNT, 1)), rng.uniform(-2, 2, (60, 1)))


def make_cancellation(rng):
    """All points are near a distant one, so a score is mostly rounding error."""
    points = [1.03, 0.02] + rng.normal(size=(ROW_COUNT + 60, 2)) * 1e-4
    return Case(points[:ROW_COUNT], points[ROW_COUNT:])


def make_absorbed_terms(rng):
    """Each product is about half an ulp of the running score, so all roundings share a sign."""
    points = np.sqrt(UNIT_ROUNDOFF / 2) * rng.uniform(0.99, 1.01, (32, 1)) * np.ones(1024)
    points[:, 0] = 1.001
    return Case(points[:16], points[16:])


def make_dense_centers(rng):
    """A row has one nonzero value, but a center's norm has thousands of terms that round down."""
    points = np.zeros((32, 4096))
    points[:, 0] = 1.001 + 1e-4 * rng.normal(size=32)
    points[16:, 1:] = np.sqrt(0.99 * UNIT_ROUNDOFF)
    return Case(points[:16], points[16:])


def make_long_rows(rng):
    """Constant features give the sums of squared levels and residuals a systematic error."""
    points = np.ones((20, 2**14)) * rng.uniform(1, 2, (20, 1))
    points[2:17, 1:] *= rng.uniform(0.3, 0.499, (15, 1)) / get_quant_max()
    return Case(points[:16], points[16:])


def make_exact_levels(rng):
    """Like `make_cancellation`, but without int8 residuals, which would hide the rounding."""
    points = 1.03 + 1e-4 * rng.normal(size=(ROW_COUNT + 60, 1))
    return Case(points[:ROW_COUNT], points[ROW_COUNT:])


def make_longest_rows(rng):
    """At the maximum int8 width, the sum of squared levels exceeds 2**24 and rounds."""
    points = (1 + 1e-4 * rng.normal(size=(18, 1))) * np.ones(2**16)
    return Case(points[:16], points[16:])


def make_underflow(rng):
    """Squares range from normal float32 values, through subnormal ones, to zero."""
    points = rng.normal(size=(ROW_COUNT + 20, 7)) * 10 ** rng.uniform(-26, -17, (ROW_COUNT + 20, 1))
    return Case(points[:ROW_COUNT], points[ROW_COUNT:])


def get_quant_max():
    return get_parameter("quant_max") or 127


def make_line_points(offsets, first_feature):
    """Return points along one diagonal. A `first_feature` of QUANT_MAX makes the int8 scale 1."""
    points = np.outer(offsets, np.resize([1, -1, -1], 64))
    points[:, 0] = first_feature
    return points


def sample_half_integers(rng, count):
    """Return values whose rounding residual is almost 1/2, of either sign."""
    return rng.integers(-3, 4, count) + rng.choice([-0.499, 0.499], count)


def make_aligned_residuals(rng):
    """Each quantization residual is maximal, and parallel to each row-center difference."""
    rows = make_line_points(sample_half_integers(rng, ROW_COUNT), get_quant_max())
    centers = make_line_points(sample_half_integers(rng, 60), get_quant_max())
    # Scales that differ slightly from 1 break the ties between centers in both directions.
    return Case(rows, centers * rng.uniform(0.997, 1.003, (60, 1)))


def make_small_aligned_residuals(rng):
    """The aligned residuals are small relative to the distances, so first-order terms dominate."""
    rows = make_line_points(40 + sample_half_integers(rng, ROW_COUNT), get_quant_max())
    centers = make_line_points(np.sort(sample_half_integers(rng, 30)) - 40, get_quant_max())
    return Case(rows, centers)


def make_distant_rows(rng):
    """Rows are far from all centers, which activates the affine term of the score threshold."""
    rows = make_line_points(sample_half_integers(rng, ROW_COUNT), get_quant_max())
    return Case(rows, make_line_points(rng.uniform(-8, 8, 60), 0))


CASE_FACTORIES = [
    make_large_offset,
    make_float32_offset,
    make_mixed_scales,
    make_one_feature,
    make_cancellation,
    make_absorbed_terms,
    make_dense_centers,
    make_long_rows,
    make_exact_levels,
    make_longest_rows,
    make_underflow,
    make_aligned_residuals,
    make_small_aligned_residuals,
    make_distant_rows,
]
