import numpy as np
import pytest
from kernels.adversarial import CASE_FACTORIES
from kernels.probing import (
    apply_transform,
    assert_at_most,
    compute_norms,
    decode_levels,
    make_probe,
)
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("code_type", ["float32", "sparse"])
def test_float32_code_is_the_rounded_transformed_row(core, rng, dtype, order, code_type):
    for feature_count in range(1, 35):
        rows = (100 + 7 * rng.normal(size=(21, feature_count))).astype(dtype, order=order)
        rows[1:][rng.random((20, feature_count)) < 0.3] = 0
        probe = make_probe(rows, rows[:1], code_type, fit_transform=True)
        codes, expected = probe.get_codes(), apply_transform(probe, rows).astype(np.float32)
        stored = expected[rows != 0] if code_type == "sparse" else expected.ravel()
        assert_array_equal(codes["values"].view(np.float32), stored)
        assert_allclose(codes["norms"], compute_norms(expected) ** 2, rtol=1e-6)


def test_int8_code_is_the_nearest_level(quant_max, rng):
    for feature_count in range(1, 35):
        rows = rng.normal(size=(21, feature_count))
        probe = make_probe(rows, rows[:1], "int8")
        codes, levels = probe.get_codes(), decode_levels(probe, feature_count)
        scales = np.abs(rows).max(axis=1) / quant_max
        assert_allclose(codes["scales"], scales, rtol=1e-6)
        assert_at_most(np.abs(levels[:, :feature_count] - rows / scales[:, None]), 0.5001)
        assert not levels[:, feature_count:].any()
        assert_allclose(codes["norms"], (scales * compute_norms(levels)) ** 2, rtol=1e-6)


@pytest.mark.parametrize("make_case", CASE_FACTORIES)
def test_stored_error_bounds_the_quantization_error_tightly(quant_max, rng, make_case):
    rows, centers, fit_transform = make_case(rng)
    probe = make_probe(rows, centers, "int8", fit_transform)
    codes, exact = probe.get_codes(), apply_transform(probe, rows)
    levels = decode_levels(probe, rows.shape[1])[:, : rows.shape[1]]
    errors = compute_norms(levels * codes["scales"][:, None].astype(np.longdouble) - exact)
    assert_at_most(errors, codes["errors"])
    assert_at_most(codes["errors"], 1.01 * errors + 2e-6 * compute_norms(exact))


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e16, 1e300])
def test_out_of_range_row_has_an_infinite_norm(core, rng, code_type, value):
    rows = rng.normal(size=(20, 5))
    rows[17, 4] = value
    norms = make_probe(rows, rows[:1], code_type).get_codes()["norms"]
    assert norms[17] == np.inf
    assert np.isfinite(np.delete(norms, 17)).all()
