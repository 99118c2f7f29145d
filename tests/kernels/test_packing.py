import numpy as np
import pytest
from kernels.adversarial import CASE_FACTORIES
from kernels.probing import (
    apply_transform,
    assert_at_most,
    compute_norms,
    decode_levels,
    get_parameter,
    make_probe,
    unpack_words,
)
from numpy.testing import assert_allclose, assert_array_equal

SHAPES = [(1, 1), (3, 4), (15, 5), (16, 16), (17, 19), (41, 34)]


@pytest.mark.parametrize("shape", SHAPES)
def test_float32_panels_hold_the_codes_times_minus_two(core, rng, shape):
    centers, count = 5 + rng.normal(size=shape), shape[0]
    probe = make_probe(centers, centers, "float32", fit_transform=True)
    words, norms = unpack_words(probe, np.float32), probe.get_panels()["norms"]
    expected = apply_transform(probe, centers).astype(np.float32)
    assert_array_equal(words[:count], -2 * expected)
    assert_allclose(norms[:count], compute_norms(expected) ** 2, rtol=1e-6)
    assert not words[count:].any()
    assert_array_equal(norms[count:], get_parameter("sentinel_score"))


@pytest.mark.parametrize("shape", SHAPES)
def test_int8_panels_hold_the_same_codes_as_equal_rows(quant_max, rng, shape):
    centers, count = rng.normal(size=shape), shape[0]
    probe = make_probe(centers, centers, "int8")
    words, panels, codes = unpack_words(probe, np.int8), probe.get_panels(), probe.get_codes()
    levels = decode_levels(probe, shape[1])[:, : words.shape[1]]
    assert_array_equal(words[:count], levels)
    assert_array_equal(
        panels["initial_sums"][:count], -get_parameter("quant_offset") * levels.sum(1)
    )
    assert_array_equal(panels["factors"][:count], -2 * codes["scales"])
    assert_array_equal(panels["norms"][:count], codes["norms"])
    assert_array_equal(panels["errors"][:count], codes["errors"])
    assert not words[count:].any()
    assert_array_equal(panels["norms"][count:], get_parameter("sentinel_score"))


@pytest.mark.parametrize("make_case", CASE_FACTORIES)
def test_radius_bounds_the_center_norm(quant_max, rng, make_case):
    rows, centers, fit_transform = make_case(rng)
    probe = make_probe(rows, centers, "int8", fit_transform)
    radii = probe.get_panels()["radii"][: len(centers)]
    assert_at_most(compute_norms(apply_transform(probe, centers)), radii)
