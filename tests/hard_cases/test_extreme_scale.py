import numpy as np
import pandas as pd
import polars as pl
import pytest
from hard_cases.calls import (
    CALLS,
    GRID_CENTERS,
    X_BLOBS,
    X_WIDE,
    Case,
    assert_finds_blobs,
    check_call,
    parametrize_calls,
    parametrize_dict,
)
from scipy import sparse

import fastk


def make_scaled_case(X, unit, dtype=np.float64, container=np.asarray):
    return Case(container((X * unit).astype(dtype)), unit=unit)


IN_RANGE = {
    "1e100": make_scaled_case(X_BLOBS, 1e100),
    "1e-100": make_scaled_case(X_BLOBS, 1e-100),
    "float32 1e20": make_scaled_case(X_BLOBS, 1e20, np.float32),
    "float32 1e-25": make_scaled_case(X_BLOBS, 1e-25, np.float32),
    "wide float32 1e36": make_scaled_case(X_WIDE, 1e36, np.float32),
    "wide 1e-100": make_scaled_case(X_WIDE, 1e-100),
    "sparse float32 1e20": make_scaled_case(X_BLOBS, 1e20, np.float32, sparse.csr_array),
    "sparse float32 1e-25": make_scaled_case(X_BLOBS, 1e-25, np.float32, sparse.csr_array),
}

OUT_OF_RANGE = {
    "1e200": make_scaled_case(X_BLOBS, 1e200),
    "1e-200": make_scaled_case(X_BLOBS, 1e-200),
    "1e-160": make_scaled_case(X_BLOBS, 1e-160),
    "1e306": make_scaled_case(X_BLOBS, 1e306),
    "wide 1e155": make_scaled_case(X_WIDE, 1e155),
    "sparse 1e200": make_scaled_case(X_BLOBS, 1e200, container=sparse.csr_array),
    "sparse 1e-200": make_scaled_case(X_BLOBS, 1e-200, container=sparse.csr_array),
    "1e-200 beside a constant": Case(
        np.column_stack([X_BLOBS * 1e-200, np.ones(len(X_BLOBS))]), unit=1e-200
    ),
}


@parametrize_calls
@parametrize_dict("case", IN_RANGE)
def test_scale_in_range_matches_oracle(call, case, cpu_path):
    check_call(call, case)


@parametrize_calls
@parametrize_dict("case", OUT_OF_RANGE)
def test_scale_out_of_range_matches_oracle_or_raises(call, case):
    try:
        check_call(call, case)
    except ValueError as error:
        assert "rescale" in str(error)


LARGE_INTEGERS = np.round(X_BLOBS).astype(np.int64) + 2**60
LOSSY_INPUTS = {
    "int64": LARGE_INTEGERS,
    "negative": -LARGE_INTEGERS,
    "uint64": LARGE_INTEGERS.astype(np.uint64) + np.uint64(2**63),
    "sparse": sparse.csr_array(LARGE_INTEGERS),
    "COO": sparse.coo_array(LARGE_INTEGERS),
    "objects": LARGE_INTEGERS.astype(object),
    "list beyond int64": [[x + 2**70, y] for x, y in LARGE_INTEGERS.tolist()],
    "list with floats": [[x, 0.5] for x in LARGE_INTEGERS[:, 0].tolist()],
    "pandas with floats": pd.DataFrame({"time": LARGE_INTEGERS[:, 0], "y": X_BLOBS[:, 1]}),
    "polars with floats": pl.DataFrame({"time": LARGE_INTEGERS[:, 0], "y": X_BLOBS[:, 1]}),
}


@parametrize_calls
@parametrize_dict("X", LOSSY_INPUTS)
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_integers_that_lose_precision_in_float64_raise(call, X):
    with pytest.raises(ValueError, match="lose precision"):
        CALLS[call](Case(X, X_BLOBS))


TIMESTAMPS = 1700000000000000001 + np.array([[0], [1], [10], [11]]) * 10**12


@pytest.mark.parametrize("convert", [np.array, np.ndarray.tolist, sparse.csr_array, pl.DataFrame])
def test_integers_are_accepted_if_rounding_error_is_negligible(convert):
    model = fastk.KMeans(2, init=TIMESTAMPS[::2]).fit(convert(TIMESTAMPS))
    assert model.labels_.tolist() == [0, 0, 1, 1]
    assert model.inertia_ == pytest.approx(1e24, rel=1e-9)
    assert model.predict(convert(TIMESTAMPS[3:])).tolist() == [1]


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans"])
def test_init_overflowing_float32_gives_finite_centers(name):
    model = getattr(fastk, name)(4, init=GRID_CENTERS * 1e60, random_state=0).fit(
        X_BLOBS.astype(np.float32)
    )
    assert np.isfinite(model.cluster_centers_).all()
    assert np.isfinite(model.inertia_)


@pytest.mark.parametrize("dtype, max_exponent", [(np.float32, 30), (np.float64, 100)])
def test_cosine_is_invariant_to_row_norms(dtype, max_exponent, cpu_path):
    norms = 10.0 ** np.random.default_rng(0).integers(
        -max_exponent, max_exponent, (len(X_BLOBS), 1)
    )
    X = ((X_BLOBS - 5) * norms).astype(dtype)
    assert_finds_blobs(fastk.KMeans(4, metric="cosine", random_state=0).fit(X).labels_)
