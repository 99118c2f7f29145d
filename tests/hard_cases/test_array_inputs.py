import copy
import itertools

import array_api_strict
import ml_dtypes
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from hard_cases.calls import (
    CALLS,
    GRID_CENTERS,
    LABELS,
    X_BLOBS,
    Case,
    check_call,
    parametrize_calls,
    parametrize_dict,
)
from hard_cases.isolated import run_isolated
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastk
from fastk.vq import vq

X_INTEGER = np.round(8 * X_BLOBS + 40)
X_BOOLEAN = (LABELS[:, None] == np.arange(4)).repeat(8, axis=1) ^ (
    np.random.default_rng(0).random((len(X_BLOBS), 32)) < 0.01
)


def copy_unaligned(X):
    buffer = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    buffer[:] = X
    return buffer


def copy_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def make_modified_csr(**arrays):
    """Return the blobs as CSR, with each named array modified after SciPy's validation."""
    X = sparse.csr_array(X_BLOBS)
    for name, modify in arrays.items():
        setattr(X, name, modify(getattr(X, name)))
    return X


def swap_pairs(values):
    return values.reshape(-1, 2)[:, ::-1].ravel()


def as_int64(values):
    return values.astype(np.int64)


def make_csr_with_duplicates():
    arrays = {"data": lambda a: a.repeat(2) / 2, "indices": lambda a: a.repeat(2)}
    return make_modified_csr(**arrays, indptr=lambda a: 2 * a)


INPUT_FORMATS = {
    "list": Case(X_BLOBS.tolist()),
    "tuple of rows": Case(tuple(X_BLOBS)),
    "objects": Case(X_BLOBS.astype(object)),
    "uint8": Case(X_INTEGER.astype(np.uint8), unit=8),
    "int8": Case((X_INTEGER - 100).astype(np.int8), unit=8),
    "uint64": Case(X_INTEGER.astype(np.uint64), unit=8),
    "float16": Case(X_BLOBS.astype(np.float16)),
    "bfloat16": Case(X_BLOBS.astype(ml_dtypes.bfloat16)),
    "array API": Case(array_api_strict.asarray(X_BLOBS), X_BLOBS),
    "longdouble": Case(X_BLOBS.astype(np.longdouble)),
    "big-endian": Case(X_BLOBS.astype(">f8")),
    "big-endian float32": Case(X_BLOBS.astype(">f4")),
    "big-endian int16": Case(X_INTEGER.astype(">i2"), unit=8),
    "Fortran order": Case(np.asfortranarray(X_BLOBS)),
    "strided": Case(X_BLOBS.astype(np.float32).repeat(2, axis=0).repeat(3, axis=1)[::2, ::3]),
    "reversed": Case(X_BLOBS[::-1, ::-1].copy()[::-1, ::-1]),
    "unaligned": Case(copy_unaligned(X_BLOBS)),
    "unaligned float32": Case(copy_unaligned(X_BLOBS.astype(np.float32))),
    "read-only": Case(copy_read_only(X_BLOBS)),
    "np.matrix": Case(X_BLOBS.view(np.matrix)),
    "nothing masked": Case(np.ma.masked_equal(X_BLOBS, -9999)),
    "pandas": Case(pd.DataFrame(X_BLOBS, columns=["x", "y"])),
    "pandas nullable": Case(
        pd.DataFrame(X_INTEGER).astype({0: "Int64", 1: "Float64"}), X_INTEGER, unit=8
    ),
    "polars": Case(
        pl.DataFrame({"x": X_INTEGER[:, 0].astype(int), "y": X_INTEGER[:, 1]}), X_INTEGER, unit=8
    ),
    "CSR matrix": Case(sparse.csr_matrix(X_BLOBS)),
    "CSR of uint8": Case(sparse.csr_array(X_INTEGER.astype(np.uint8)), unit=8),
    "CSR 64-bit": Case(make_modified_csr(indices=as_int64, indptr=as_int64), X_BLOBS),
    "CSR unsorted": Case(make_modified_csr(data=swap_pairs, indices=swap_pairs), X_BLOBS),
    "CSR repeated": Case(make_csr_with_duplicates(), X_BLOBS),
    "CSR read-only": Case(
        make_modified_csr(data=copy_read_only, indices=copy_read_only, indptr=copy_read_only),
        X_BLOBS,
    ),
    **{
        name: Case(sparse.csr_array(X_BLOBS).asformat(name))
        for name in ("csc", "coo", "lil", "bsr")
    },
}


@parametrize_calls
@parametrize_dict("case", INPUT_FORMATS)
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_every_input_format_matches_oracle_and_is_not_modified(call, case):
    original = copy.deepcopy(case.X)
    check_call(call, case)
    if isinstance(original, np.ndarray):
        assert_array_equal(case.X, original)
    elif getattr(original, "format", None) == "csr":
        assert_array_equal(case.X.data, original.data)
        assert_array_equal(case.X.indices, original.indices)


@parametrize_calls
def test_read_only_memmap_matches_oracle(call, tmp_path):
    np.save(tmp_path / "B.npy", X_BLOBS)
    check_call(call, Case(np.load(tmp_path / "B.npy", mmap_mode="r")))


@pytest.mark.parametrize("call", [call for call in CALLS if call != "gap_statistic"])
def test_booleans_are_read_as_zero_and_one(call):
    check_call(call, Case(X_BOOLEAN, unit=0.4))


@pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "ConstrainedKMeans"]
)
@pytest.mark.parametrize(
    "fit_dtype, predict_dtype", list(itertools.permutations(["f4", "f8", "i4"], 2))
)
def test_fitted_model_accepts_other_dtypes(name, fit_dtype, predict_dtype):
    model = getattr(fastk, name)(4, n_init=10, random_state=0).fit(X_INTEGER.astype(fit_dtype))
    X = X_INTEGER.astype(predict_dtype)
    squared_distances = oracle.compute_squared_distances(X, model.cluster_centers_)
    assert_array_equal(model.predict(X), squared_distances.argmin(axis=1))
    assert_allclose(model.transform(X), np.sqrt(squared_distances), rtol=1e-5)
    assert model.score(X) == pytest.approx(-squared_distances.min(axis=1).sum(), rel=1e-10)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "int4"])
def test_user_defined_dtypes_are_read_as_float64(name):
    X = np.array([[0, 1], [1, 1], [6, 4], [7, 4]]).astype(getattr(ml_dtypes, name))
    model = fastk.KMeans(2, init=X[::2]).fit(X)
    assert_array_equal(model.cluster_centers_, [[0.5, 1], [6.5, 4]], strict=True)


def test_array_api_dispatch_changes_no_result():
    code = """
        import array_api_strict as xp, fastk, sklearn

        sklearn.set_config(array_api_dispatch=True)
        X = xp.asarray([[0.0, 0], [1, 0], [10, 5], [11, 5]])
        model = fastk.KMeans(2, init=X[::2, :]).fit(X, sample_weight=xp.ones(4))
        print(model.cluster_centers_.tolist(), model.predict(X), model.transform(X)[0, 0])
    """
    expected = "[[0.5, 0.0], [10.5, 5.0]] [0 0 1 1] 0.5"
    assert run_isolated(code, SCIPY_ARRAY_API="1").strip() == expected


@pytest.mark.parametrize(
    "X",
    [
        sparse.coo_array(([True, True], ([0, 0], [0, 0])), shape=(2, 1)),
        sparse.csr_array(([True, True], [0, 0], [0, 2, 2]), shape=(2, 1)),
        sparse.csc_array(([True, True], [0, 0], [0, 2]), shape=(2, 1)),
    ],
    ids=["coo", "csr", "csc"],
)
def test_duplicate_sparse_booleans_count_once(X):
    assert fastk.pairwise_distances(X)[0, 1] == 1
    assert X.nnz == 2


@pytest.mark.parametrize("dtype", [np.dtypes.StringDType(), [("x", "f8")]])
def test_variable_width_strings_and_records_raise(dtype):
    with pytest.raises(ValueError, match="must hold real numbers"):
        fastk.KMeans(4).fit(X_BLOBS.astype(dtype))


@pytest.mark.parametrize("dtype", [str, object])
def test_text_weights_are_not_parsed(dtype):
    with pytest.raises(ValueError, match=r"sample_weight.*text"):
        fastk.KMeans(4).fit(X_BLOBS, sample_weight=np.full(len(X_BLOBS), "2", dtype))


def make_array_with(value, dtype=np.float64):
    X = X_BLOBS.astype(dtype)
    X[317, 1] = value
    return X


def make_frame_with(column, frame_class=pd.DataFrame):
    return frame_class({"x": X_BLOBS[:, 0], "invalid": column})


def make_malformed_lil():
    X = sparse.lil_array(X_BLOBS)
    X.rows[3][1] = 99
    return X


POSITION = "row 317, column 1"
MASKED = np.ma.masked_equal(make_array_with(-9999), -9999)
DATES = np.arange(len(X_BLOBS)).astype("datetime64[ns]")
INVALID_DENSE = {
    "NaN": (make_array_with(np.nan), f"NaN.*{POSITION}"),
    "float32 NaN": (make_array_with(np.nan, np.float32), f"NaN.*{POSITION}"),
    "float16 NaN": (make_array_with(np.nan, np.float16), f"NaN.*{POSITION}"),
    "all NaN": (X_BLOBS * np.nan, "NaN.*row 0, column 0"),
    "inf": (make_array_with(np.inf), f"inf.*{POSITION}"),
    "float32 -inf": (make_array_with(-np.inf, np.float32), f"inf.*{POSITION}"),
    "None": (make_array_with(None, object).tolist(), f"NaN.*{POSITION}"),
    "pandas NA": (pd.DataFrame(make_array_with(np.nan)).convert_dtypes(), f"NaN.*{POSITION}"),
    "polars null": (
        pl.DataFrame(make_array_with(np.nan)).fill_nan(None),
        "NaN.*row 317, column .*1",
    ),
    "masked": (MASKED, r"masked.*\[317, 1\]"),
    "masked rows": (list(MASKED), r"masked.*\[317, 1\]"),
    "complex": (X_BLOBS + 1j, "[Cc]omplex"),
    "text": (X_BLOBS.astype(str), "strings"),
    "text objects": (make_array_with("1.5", object), "strings"),
    "bytes objects": (make_array_with(b"1.5", object), "strings"),
    "text and None in a list": ([[None, "1.5"], *X_BLOBS[1:].tolist()], "strings"),
    "date objects": (make_array_with(np.datetime64(1, "ns"), object), "dates"),
    "complex objects": (make_array_with(np.complex64(1j), object), "[Cc]omplex"),
    "pandas text": (make_frame_with(["a"] * len(X_BLOBS)), "'invalid'.*text"),
    "polars text": (make_frame_with(["a"] * len(X_BLOBS), pl.DataFrame), "'invalid'.*text"),
    "pandas dates": (make_frame_with(DATES), "'invalid'.*dates"),
    "polars dates": (make_frame_with(DATES, pl.DataFrame), "'invalid'.*dates"),
    "ragged": ([[1.0, 2.0], [3.0]], "inhomogeneous"),
    "no rows": (X_BLOBS[:0], "0 sample"),
    "no columns": (X_BLOBS[:, :0], "0 feature"),
    "3-D": (X_BLOBS[:, :, None], "dim 3|rank"),
}
INVALID_SPARSE = {
    "NaN": (sparse.csr_array(make_array_with(np.nan)), f"NaN.*{POSITION}"),
    "inf": (sparse.csc_array(make_array_with(np.inf)), f"inf.*{POSITION}"),
    "complex": (sparse.csr_array(X_BLOBS + 1j), "[Cc]omplex"),
    "no rows": (sparse.csr_array((0, 2)), "0 sample"),
    "column too high": (make_modified_csr(indices=lambda a: a + 1), "malformed"),
    "negative column": (make_modified_csr(indices=lambda a: a - 1), "malformed"),
    "column beyond 32 bits": (
        make_modified_csr(indices=lambda a: as_int64(a) + 2**32),
        "malformed",
    ),
    "short indptr": (make_modified_csr(indptr=lambda a: a[:-1]), "malformed"),
    "indptr past the end": (make_modified_csr(indptr=lambda a: 2 * a), "malformed"),
    "indptr out of order": (
        make_modified_csr(indptr=lambda a: np.where(a == 8, 100, a)),
        "malformed",
    ),
    "short data": (make_modified_csr(data=lambda a: a[:-1]), "malformed"),
    "LIL column out of range": (make_malformed_lil(), "malformed"),
}


def assert_call_raises(call, X, message):
    if call == "vq" and message == "0 sample":  # as in SciPy, empty input gives empty output
        assert [part.shape for part in vq(X, GRID_CENTERS)] == [(0,), (0,)]
        return
    with pytest.raises(ValueError, match=message):
        CALLS[call](Case(X, X_BLOBS))


@parametrize_calls
@pytest.mark.parametrize("X, message", INVALID_DENSE.values(), ids=INVALID_DENSE)
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_invalid_dense_input_error_names_cause(call, X, message, request):
    if call == "describe_clusters" and request.node.callspec.id.startswith(
        ("pandas text", "polars text")
    ):
        pytest.skip("summarizes the text columns of a frame")
    assert_call_raises(call, X, message)


@pytest.mark.parametrize("call", [call for call in CALLS if call != "gap_statistic"])
@pytest.mark.parametrize("X, message", INVALID_SPARSE.values(), ids=INVALID_SPARSE)
def test_invalid_sparse_input_error_names_cause(call, X, message):
    assert_call_raises(call, X, message)


# `fit_kmeans_1d` reads each row as one problem, so it has no entry in CALLS.
@parametrize_dict("case", INPUT_FORMATS)
def test_fit_kmeans_1d_reads_every_input_format(case):
    result = fastk.fit_kmeans_1d(case.X, 1)
    assert_allclose(result.centers[:, 0], case.values.mean(axis=1), atol=1e-12)
    assert_allclose(result.inertia, 2 * case.values.var(axis=1), atol=1e-12)


@parametrize_dict("entry", INVALID_DENSE | {f"sparse {k}": v for k, v in INVALID_SPARSE.items()})
def test_fit_kmeans_1d_error_names_cause(entry):
    X, message = entry
    with pytest.raises(ValueError, match="empty" if message.startswith("0 ") else message):
        fastk.fit_kmeans_1d(X, 1)


@pytest.mark.parametrize("call", [call for call in CALLS if not call.startswith("vq")])
def test_1d_input_raises(call):
    with pytest.raises(ValueError, match="1D"):
        CALLS[call](Case(X_BLOBS[:, 0], X_BLOBS))


@pytest.mark.parametrize("n_features, k", [(2, 1), (2, 60), (64, 1), (64, 60)])
@pytest.mark.parametrize("row", [0, 1501, 2999])
def test_nan_raises_on_every_code_path(row, n_features, k, cpu_path):
    X = oracle.make_blobs(3000, n_features, 5).astype(np.float32)
    centers = X[1 : k + 1].copy()
    X[row, -1] = np.nan
    weights = np.arange(len(X)) != row
    for call in (
        lambda: fastk.assign(X, centers),
        lambda: fastk.pairwise_distances(centers, X),
        lambda: fastk.kmeans_plusplus(X, k, sample_weight=weights),
        lambda: fastk.update_centers(X, np.arange(len(X)) % k, k, sample_weight=weights),
        lambda: fastk.KMeans(k, init=centers).fit(X, sample_weight=weights),
        lambda: fastk.KMeans(k, metric="cosine").fit(X),
        lambda: fastk.MiniBatchKMeans(k, batch_size=8, max_iter=1, compute_labels=False).fit(X),
        lambda: fastk.BisectingKMeans(k).fit(X, sample_weight=weights),
        lambda: fastk.silhouette_score(X, np.arange(len(X)) % 2, sample_size=10),
    ):
        with pytest.raises(ValueError, match=f"NaN, at row {row}, column {n_features - 1}"):
            call()


@pytest.mark.parametrize("call", ["assign", "predict", "partial_fit", "vq", "vq_kmeans2"])
@pytest.mark.parametrize(
    "X", [X_BLOBS[:, :1], np.hstack([X_BLOBS, X_BLOBS])], ids=["narrow", "wide"]
)
def test_n_features_mismatch_raises(call, X):
    with pytest.raises(ValueError, match=r"features|dimension"):
        CALLS[call](Case(X, X_BLOBS))


INVALID_LABELS = {
    "too few": (LABELS[:-1], "inconsistent numbers"),
    "two columns": (np.column_stack([LABELS, LABELS]), "shape"),
    "NaN": (np.where(LABELS == 3, np.nan, LABELS), "NaN|whole numbers"),
    "masked": (np.ma.masked_equal(LABELS, 3), "masked"),
}
LABEL_METRICS = ["silhouette_samples", "silhouette_score", "silhouette_estimate"]
LABEL_METRICS += ["calinski_harabasz_score", "davies_bouldin_score"]


@pytest.mark.parametrize("name", [*LABEL_METRICS, "update_centers"])
@pytest.mark.parametrize("labels, message", INVALID_LABELS.values(), ids=INVALID_LABELS)
def test_invalid_labels_raise(name, labels, message):
    with pytest.raises(ValueError, match=message):
        getattr(fastk, name)(X_BLOBS, labels, *([4] if name == "update_centers" else []))


@pytest.mark.parametrize("name", LABEL_METRICS)
@pytest.mark.parametrize(
    "labels", [0 * LABELS, np.arange(len(X_BLOBS))], ids=["one", "all distinct"]
)
def test_scores_raise_for_one_or_n_samples_clusters(name, labels):
    with pytest.raises(ValueError, match="Number of labels"):
        getattr(fastk, name)(X_BLOBS, labels)


@pytest.mark.parametrize("name", ["silhouette_score", *LABEL_METRICS[3:]])
@pytest.mark.parametrize(
    "label_values",
    [list("abcd"), [-1, 2**62, 2**32, 0], np.array([255, 0, 1, 2], "u1"), [0.5, 1, 2, 3]],
)
def test_scores_are_invariant_to_label_values(name, label_values):
    score = getattr(fastk, name)
    assert score(X_BLOBS, np.asarray(label_values)[LABELS]) == pytest.approx(
        score(X_BLOBS, LABELS), rel=1e-12
    )


@pytest.mark.parametrize("label", [-1, 4, 2**31, 2**32, -(2**63)])
def test_labels_out_of_range_raise(label):
    with pytest.raises(ValueError, match=f"row 317 has {label}"):
        fastk.update_centers(X_BLOBS, np.where(np.arange(len(X_BLOBS)) == 317, label, LABELS), 4)


INVALID_ARGUMENTS = [
    ("n_clusters", [0, -1, 2.5, "4", None, True, len(X_BLOBS) + 1, 2**31, 10**30]),
    ("n_init", [0, 1.5, "many", 10**30]),
    ("max_iter", [0, -1, np.inf, None]),
    ("tol", [-1, np.nan, np.inf, "0"]),
    (
        "init",
        [
            "best",
            None,
            GRID_CENTERS[:3],
            GRID_CENTERS[:, :1],
            GRID_CENTERS * np.nan,
            lambda *args, **_: GRID_CENTERS.T,
        ],
    ),
    ("random_state", [-1, 0.5, "seed"]),
    ("n_threads", [0, 1.5, "2"]),
]


@pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "ConstrainedKMeans"]
)
@pytest.mark.parametrize("argument, values", INVALID_ARGUMENTS, ids=dict(INVALID_ARGUMENTS))
def test_invalid_argument_error_names_parameter(name, argument, values):
    for value in values:
        with pytest.raises((ValueError, TypeError), match=argument):
            getattr(fastk, name)(**{"n_clusters": 4, argument: value}).fit(X_BLOBS)


@pytest.mark.parametrize("name", ["elbow", "gap_statistic", "silhouette_sweep", "choose_k"])
@pytest.mark.parametrize(
    "k_values", [[], [0, 2], [2.5], [2, len(X_BLOBS) + 1], 5, "23", range(10**12)]
)
def test_invalid_k_values_error_names_parameter(name, k_values):
    with pytest.raises((ValueError, TypeError), match="k_values"):
        getattr(fastk, name)(X_BLOBS, k_values)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
@pytest.mark.parametrize("n_features", [3, 31, 32, 131])
def test_fortran_order_matches_c_order_for_any_n_features(n_features, dtype, metric, cpu_path):
    X_float64 = np.random.default_rng(0).integers(100, size=(531, n_features)).astype(float)
    X_float64[70] = 0
    X = np.asfortranarray(X_float64.astype(dtype))
    model = fastk.KMeans(19, metric=metric, random_state=0).fit(X)
    expected = fastk.KMeans(19, metric=metric, random_state=0).fit(X_float64)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.predict(X), expected.labels_)
    assert_allclose(model.transform(X), expected.transform(X_float64), rtol=1e-12)
