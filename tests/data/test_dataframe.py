"""pandas, polars and pyarrow input gives the NumPy result, or an error that names the column."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hard_cases.calls import (
    CALLS,
    LABELS,
    X_BLOBS,
    Case,
    check_call,
    parametrize_calls,
    parametrize_dict,
)
from numpy.testing import assert_array_equal

import fastk
from fastk._data.local import as_local_dataset

pytestmark = pytest.mark.filterwarnings("ignore:X has feature names")

X = np.array([[0.0, 0], [1, 0], [10, 5], [11, 5]])
LIBRARIES = {
    "pandas": lambda columns: pa.table(columns).to_pandas(),
    "pandas Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: pl.from_arrow(pa.table(columns)),
    "Table": pa.table,
    "RecordBatch": pa.record_batch,
}
parametrize_libraries = parametrize_dict("make_frame", LIBRARIES)


def make_vectors(matrix, size=-1):
    return pa.array(list(matrix), pa.list_(pa.from_numpy_dtype(matrix.dtype), size))


@parametrize_calls
@parametrize_libraries
def test_every_call_reads_scalar_and_vector_columns(call, make_frame):
    check_call(
        call, Case(make_frame({"x": X_BLOBS[:, 0], "e": make_vectors(X_BLOBS[:, 1:])}), X_BLOBS)
    )


@parametrize_calls
@parametrize_libraries
def test_null_error_names_column_in_every_call(call, make_frame):
    frame = make_frame(
        {"a": X_BLOBS[:, 0], "b": pa.array(X_BLOBS[:, 1], mask=np.arange(len(X_BLOBS)) == 317)}
    )
    with pytest.raises(ValueError, match="NaN, at row 317, column 'b'"):
        CALLS[call](Case(frame, X_BLOBS))


NUMERIC_COLUMNS = {
    **{name: pa.array([1, 0, 0, 1], name) for name in ("i1", "i8", "u8", "f4", "f8")},
    "boolean": pa.array([True, False, False, True]),
    "decimal": pa.array(map(Decimal, ["1.0", "0", "0", "1"])),
    "categorical": pa.array([1, 0, 0, 1]).dictionary_encode(),
}


@parametrize_libraries
@parametrize_dict("column", NUMERIC_COLUMNS)
def test_numeric_columns_are_read_and_their_nulls_named(make_frame, column):
    data = as_local_dataset(make_frame({"a": [1, 2, 3, 4], "b": column}))
    assert_array_equal(data.values, [[1, 1], [2, 0], [3, 0], [4, 1]])
    assert data.feature_names == ("a", "b")
    with pytest.raises(ValueError, match="NaN, at row 2, column 'b'"):
        fastk.KMeans(2).fit(make_frame({"a": [1, 2, 3, 4], "b": column.take([0, 1, None, 3])}))


INVALID_COLUMNS = {
    "infinity": ([0, 1, np.inf], "infinity, at row 2, column 'b'"),
    "text": (["02134", "10001", "94110"], "'b'.*text"),
    "bytes": ([b"1", b"2", b"3"], "'b'.*text"),
    "text categories": (pa.array(["1", "2", "1"]).dictionary_encode(), "'b'.*text"),
    "dates": ([datetime.date(2020, 1, 1)] * 3, "'b'.*dates"),
    "timestamps": (pa.array([1, 2, 3], pa.timestamp("ns", "UTC")), "'b'.*dates"),
    "durations": (pa.array([1, 2, 3], pa.duration("ns")), "'b'.*durations"),
    "structs": ([{"x": 1}] * 3, "'b'"),
    "large integers": ([2**60 + 1, 2**60 + 2, 2**60 + 3], "'b'.*lose precision"),
    "ragged vectors": ([[1, 2], [3, 4], [5]], "'b'.*lengths: 1 at row 2"),
    "null vector": ([[1, 2], None, [3, 4]], "'b'.*null.*row 1"),
    "null fixed vector": (pa.array([None, [1], [2]], pa.list_(pa.int8(), 1)), "'b'.*null.*row 0"),
    "empty vector": ([[1], [], [2]], "'b'.*empty vector at row 1"),
    "null component": ([[1, 2], [3, None], [4, 5]], r"NaN, at row 1, column 'b\[1\]'"),
    "text vectors": ([["1"], ["2"], ["3"]], "'b'.*text"),
    "matrices": ([[[1, 2]]] * 3, "'b'"),
}


@parametrize_libraries
@pytest.mark.parametrize("column, message", INVALID_COLUMNS.values(), ids=INVALID_COLUMNS)
def test_invalid_column_error_names_column(make_frame, column, message):
    with pytest.raises(ValueError, match=message):
        fastk.KMeans(2).fit(make_frame({"a": [0.0, 1, 2], "b": column}))


@parametrize_libraries
@pytest.mark.parametrize("size", [-1, 2], ids=["list", "fixed size"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vector_column_is_matrix_of_its_dtype(make_frame, size, dtype):
    frame = make_frame({"e": make_vectors(np.vstack([-X, X]).astype(dtype), size)})[4:]
    model = fastk.KMeans(2, init=frame[1:3]).fit(frame)
    assert_array_equal(model.cluster_centers_, np.array([[0.5, 0], [10.5, 5]], dtype), strict=True)
    assert model.feature_names_in_.tolist() == ["e[0]", "e[1]"]
    assert model.predict(frame).tolist() == [0, 0, 1, 1]
    assert_array_equal(as_local_dataset(frame["e"]).values, X.astype(dtype), strict=True)


@pytest.mark.parametrize("library", ["pandas Arrow", "polars", "Table", "RecordBatch"])
@pytest.mark.parametrize("size", [-1, 2], ids=["list", "fixed size"])
def test_vector_column_is_not_copied(library, size):
    vectors = make_vectors(X, size)
    values = as_local_dataset(LIBRARIES[library]({"e": vectors})).values
    assert np.shares_memory(values, vectors.values.to_numpy())


def test_vector_column_may_have_several_chunks():
    column = pa.chunked_array([make_vectors(X[:1]), make_vectors(X[1:])])
    assert_array_equal(as_local_dataset(column).values, X)


@parametrize_libraries
@pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "ConstrainedKMeans"]
)
def test_estimators_check_feature_names(make_frame, name):
    model = getattr(fastk, name)(2).fit(make_frame({"a": X[:, 0], "b": X[:, 1]}))
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(make_frame({"b": X[:, 1], "a": X[:, 0]}))


CALLS_WITH_CENTERS = {
    "assign": fastk.assign,
    "previous": lambda frame, centers: fastk.update_centers(frame, LABELS, 4, previous=centers),
    "init": lambda frame, centers: fastk.KMeans(4, init=centers).fit(frame),
    "mini-batch init": lambda frame, centers: fastk.MiniBatchKMeans(4, init=centers).fit(frame),
}


@parametrize_libraries
@parametrize_dict("function", CALLS_WITH_CENTERS)
def test_center_feature_names_must_match_data(make_frame, function):
    frame, (a, b) = make_frame({"a": X_BLOBS[:, 0], "b": X_BLOBS[:, 1]}), X_BLOBS[::100].T
    function(frame, make_frame({"a": a, "b": b}))
    function(frame, pd.DataFrame(X_BLOBS[::100]))
    with pytest.raises(ValueError, match="column 0 is 'b', expected 'a'"):
        function(frame, make_frame({"b": b, "a": a}))
    with pytest.raises(ValueError, match="column 1 is 'c', expected 'b'"):
        function(frame, make_frame({"a": a, "c": b}))


UNUSUAL_FRAMES = {
    "integer labels": pd.DataFrame(X, columns=[2020, 2021]).astype({2020: "Int64"}),
    "tuple labels": pd.DataFrame(
        X, columns=pd.MultiIndex.from_product([["a"], ["x", "y"]])
    ).convert_dtypes(),
    "duplicate labels": pd.DataFrame(X, columns=["a", "a"]).convert_dtypes(),
    "duplicate Arrow names": pa.table(list(X.T), names=["a", "a"]),
    "attribute names": pd.DataFrame(X, columns=["_mask", "dtype"]),
    "128-bit integers": pl.DataFrame(X).cast(pl.Int128),
    "objects": pd.DataFrame(X, dtype=object),
    "lists": pd.DataFrame({"e": X.tolist()}),
    "sparse": pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "sparse with fill value 5": pd.DataFrame(X).astype(pd.SparseDtype(float, 5)),
    "partly sparse": pd.DataFrame(X).astype({1: pd.SparseDtype(float, 0)}),
}


@parametrize_dict("frame", UNUSUAL_FRAMES)
def test_unusual_frames_are_read(frame):
    model = fastk.KMeans(2, init=X[::2]).fit(frame)
    assert_array_equal(model.cluster_centers_, [[0.5, 0], [10.5, 5]])
    assert model.predict(frame).tolist() == [0, 0, 1, 1]


def test_sparse_frame_stays_sparse():
    assert as_local_dataset(UNUSUAL_FRAMES["sparse"]).is_sparse


@parametrize_libraries
def test_empty_frame_raises(make_frame):
    with pytest.raises(ValueError, match="0 sample"):
        fastk.KMeans(2).fit(make_frame({"e": make_vectors(X)})[:0])


@parametrize_calls
@pytest.mark.parametrize(
    "data, remedy",
    [
        (pl.LazyFrame(X_BLOBS), r"collect\(\)"),
        (pd.Series(X_BLOBS[:, 0]), r"to_frame\(\)"),
        (pl.Series(X_BLOBS[:, 0]), r"to_frame\(\)"),
        (pa.array(X_BLOBS[:, 0]), r"pyarrow\.table"),
    ],
    ids=["lazy", "pandas series", "polars series", "Arrow array"],
)
def test_lazy_frame_and_scalar_series_errors_name_conversion(call, data, remedy):
    if call.startswith("vq") and not isinstance(data, pl.LazyFrame):
        remedy = "is 1-dimensional"  # as in SciPy, 1-D data is valid with a 1-D code book
    with pytest.raises((TypeError, ValueError), match=remedy):
        CALLS[call](Case(data, X_BLOBS))


@parametrize_libraries
@pytest.mark.parametrize("function", [fastk.pairwise_distances, fastk.vq.vq, fastk.vq.kmeans2])
def test_second_operand_with_reordered_columns_raises(make_frame, function):
    columns = {"a": [0.0, 1.0, 10.0], "b": [0.0, 0.0, 5.0]}
    with pytest.raises(ValueError, match="same feature names"):
        function(make_frame(columns), make_frame(dict(reversed(columns.items()))))
