"""Dask data frames, xarray and on-disk arrays give the results of the same rows in memory."""

import os
import subprocess
import sys
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import fastk
from fastk import KMeans
from fastk._data import disk

X = oracle.make_blobs(1200, 4, 5)
FRAME = pd.DataFrame(X, columns=list("abcd"))
LABELS = np.arange(len(X)) % 3 + (X[:, 0] > 0)
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X))


class SliceableArray:
    """Like an h5py dataset, it supports slicing but not pickling. It records each read's size."""

    def __init__(self, values):
        self._values, self.shape, self.dtype = values, values.shape, values.dtype
        self.read_sizes = []

    def __getitem__(self, index):
        self.read_sizes.append(len(self._values[index]))
        return self._values[index].copy()

    def __reduce__(self):
        raise TypeError("SliceableArray cannot be pickled")


def write_zarr(values, directory, chunks=(100, 2)):
    return zarr.create_array(directory / "rows.zarr", data=values, chunks=chunks)


def open_lazy_xarray(values, directory):
    xr.Dataset({"X": (("row", "feature"), values)}).to_zarr(directory / "x", consolidated=False)
    return xr.open_zarr(directory / "x", chunks=None, consolidated=False)["X"]


def write_hdf5(values, directory):
    h5py = pytest.importorskip("h5py")
    return h5py.File(directory / "rows.h5", "w").create_dataset("X", data=values, chunks=(100, 2))


def read_vector_parquet(values, directory):
    for index, part in enumerate(np.array_split(values, 3)):
        table = pa.table({"id": np.arange(len(part)), "e": list(part)})
        pa.parquet.write_table(table, directory / f"{index}.parquet")
    return dd.read_parquet(directory)


SOURCES = {
    "dask array": lambda values, _: da.from_array(values, (500, 3)),
    "dask frame": lambda values, _: dd.from_pandas(pd.DataFrame(values), npartitions=3),
    "dask vector series": lambda values, directory: read_vector_parquet(values, directory)["e"],
    "chunked xarray": lambda values, _: xr.DataArray(values).chunk({"dim_0": 500}),
    "lazy xarray": open_lazy_xarray,
    "zarr": write_zarr,
    "h5py": write_hdf5,
    "sliceable": lambda values, _: SliceableArray(values),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(disk, "_CHUNK_BYTES", 500 * X[0].nbytes)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(params=SOURCES)
def create_source(request, tmp_path):
    return lambda values=X: SOURCES[request.param](values, tmp_path)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_estimator_matches_in_memory_result(create_source, metric):
    source = create_source()
    actual, expected = (
        KMeans(6, init=X[:6], metric=metric).fit(rows, sample_weight=WEIGHTS)
        for rows in (source, X)
    )
    assert_array_equal(np.asarray(actual.labels_), expected.labels_, strict=True)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert_allclose(actual.transform(source), expected.transform(X), atol=1e-9)
    assert actual.score(source) == pytest.approx(expected.score(X))


def test_functions_match_in_memory_results(create_source):
    source, model = create_source(), fastk.MiniBatchKMeans(4, random_state=0).fit(X)
    for call in (
        model.predict,
        fastk.BisectingKMeans(4, random_state=0).fit(X).predict,
        lambda rows: fastk.assign(rows, X[:5]),
        lambda rows: fastk.assign(rows, X[:5], n_nearest=2, metric="cosine"),
        lambda rows: fastk.update_centers(rows, LABELS, 5, sample_weight=WEIGHTS, previous=X[:5]),
        lambda rows: fastk.calinski_harabasz_score(rows, LABELS.astype(str)),
        lambda rows: fastk.davies_bouldin_score(rows, 10 - LABELS),
        lambda rows: fastk.silhouette_estimate(rows, LABELS, random_state=0).value,
    ):
        assert_allclose(dask.compute(call(source))[0], call(X), rtol=1e-10)


@pytest.mark.parametrize("sweep", [fastk.elbow, fastk.gap_statistic, fastk.silhouette_sweep])
@pytest.mark.parametrize("rows", [da.from_array(X, 500), SliceableArray(X)], ids=type)
def test_sweep_runs_on_a_stated_sample(sweep, rows):
    options = {"sample_size": 200, "sample_weight": WEIGHTS, "random_state": 0}
    actual, expected = sweep(rows, range(2, 7), **options), sweep(X, range(2, 7), **options)
    assert_array_equal(actual.scores, expected.scores)
    assert "on a sample of 200 rows" in repr(actual)
    assert WEIGHTS[actual.sample_indices].all()


def test_sweep_samples_chunked_data_by_default():
    values = np.tile(X, (20, 1))
    assert len(fastk.elbow(da.from_array(values, 9000), [1, 2, 3]).sample_indices) == 20_000
    assert fastk.elbow(X, [1, 2, 3]).sample_indices is None


def test_nan_error_gives_row_of_whole_input(create_source):
    values = X.copy()
    values[1103, 2] = np.nan
    with pytest.raises(ValueError, match="NaN, at row 1103, column 2"):
        KMeans(3).fit(create_source(values))


def test_frame_keeps_column_names():
    frame = dd.from_pandas(FRAME, npartitions=3)
    model = KMeans(3, init=FRAME[:3]).fit(frame)
    assert list(model.feature_names_in_) == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])
    with pytest.raises(ValueError, match="same feature names"):
        fastk.assign(frame, FRAME[list("dcba")][:3])
    with pytest.raises(ValueError, match="column 'zip'"):
        KMeans(3).fit(frame.assign(zip="02134"))


def test_filtered_frame_with_empty_partition_and_callable_init():
    frame = dd.from_pandas(FRAME.assign(row=range(len(X))), npartitions=3)
    frame = frame[frame.row >= 500][list("abcd")]
    model = KMeans(3, init=lambda rows, k, random_state: rows[:k].compute(), n_init=1).fit(frame)
    assert_array_equal(model.labels_, KMeans(3, init=X[500:503]).fit_predict(X[500:]))


def test_labels_align_with_partitions_of_parquet_frame(tmp_path):
    values = X.astype(np.float32)
    frame = read_vector_parquet(values, tmp_path)
    model = KMeans(3, random_state=0).fit(frame[["e"]])
    assert list(model.feature_names_in_) == [f"e[{i}]" for i in range(4)]
    assert model.cluster_centers_.dtype == np.float32
    labeled = frame.assign(label=model.labels_).compute()
    assert_array_equal(labeled["label"], fastk.assign(values, model.cluster_centers_)[0])


def test_vector_length_must_agree_between_partitions(tmp_path):
    for index, width in enumerate([4, 3]):
        pa.parquet.write_table(pa.table({"e": list(X[:10, :width])}), tmp_path / f"{index}.parquet")
    with pytest.raises(ValueError, match="3 features at row 10, but 4 at row 0"):
        KMeans(2).fit(dd.read_parquet(tmp_path))


@pytest.mark.parametrize("rows", [X, da.from_array(X, 500), SliceableArray(X)], ids=type)
def test_dask_series_as_weights_and_labels(rows):
    weights = dd.from_pandas(pd.Series(WEIGHTS, dtype="Int64"), npartitions=7)
    labels = dd.from_pandas(pd.Series(LABELS.astype(str)), npartitions=2)
    actual = KMeans(3, init=X[:3]).fit(rows, sample_weight=weights)
    expected = KMeans(3, init=X[:3]).fit(X, sample_weight=WEIGHTS)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_)
    assert fastk.silhouette_estimate(rows, labels, random_state=0).value == pytest.approx(
        fastk.silhouette_estimate(X, LABELS, random_state=0).value
    )


def test_label_error_gives_row_of_whole_input():
    labels = np.where(np.arange(len(X)) == 1103, 9, 0)
    with pytest.raises(ValueError, match="row 1103 has 9"):
        fastk.update_centers(da.from_array(X, 500), da.from_array(labels, 70), 2)


def test_unsupported_collections_raise():
    with pytest.raises(TypeError, match="lazy Dataset"):
        KMeans(2).fit(xr.Dataset({"a": ("row", X[:, 0])}).chunk(100))
    with pytest.raises(ValueError, match="to_frame"):
        KMeans(2).fit(dd.from_pandas(FRAME).a)


def test_on_disk_results_are_numpy_arrays_and_reads_are_bounded():
    source = SliceableArray(X)
    model = KMeans(3, random_state=0).fit(source)
    assert type(model.labels_) is type(model.transform(source)) is np.ndarray
    assert max(source.read_sizes) == 500


def test_zarr_predict_holds_a_fraction_of_the_array(tmp_path):
    values = np.tile(X, (4, 100))
    source, model = write_zarr(values, tmp_path, (200, 400)), KMeans(3).fit(values[:50])
    tracemalloc.start()
    try:
        model.predict(source)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < values.nbytes / 3


def test_on_disk_centers_are_loaded(tmp_path):
    assert_array_equal(fastk.assign(X, write_zarr(X[:3], tmp_path)), fastk.assign(X, X[:3]))


REJECTING_CALLS = {
    "BisectingKMeans.fit": fastk.BisectingKMeans(2).fit,
    "ConstrainedKMeans.fit": fastk.ConstrainedKMeans(2).fit,
    "predict_constrained": lambda rows: fastk.ConstrainedKMeans(2).fit(X).predict_constrained(rows),
    "MiniBatchKMeans.fit": fastk.MiniBatchKMeans(2).fit,
    "MiniBatchKMeans.partial_fit": fastk.MiniBatchKMeans(2).partial_fit,
    "align_labels": lambda rows: fastk.align_labels(rows, LABELS),
    "align_labels reference": lambda rows: fastk.align_labels(LABELS, rows),
    "canopy": fastk.canopy,
    "fit_kmeans_1d": lambda rows: fastk.fit_kmeans_1d(rows, 2),
    "fit_kmeans_batch": lambda rows: fastk.fit_kmeans_batch([rows], 2),
    "kmeans_plusplus": lambda rows: fastk.kmeans_plusplus(rows, 3),
    "pairwise_distances": fastk.pairwise_distances,
    "pairwise_distances Y": lambda rows: fastk.pairwise_distances(X, rows),
    "plot_silhouette": lambda rows: fastk.plot_silhouette(rows, LABELS),
    "silhouette_samples": lambda rows: fastk.silhouette_samples(rows, LABELS),
    "silhouette_score": lambda rows: fastk.silhouette_score(rows, LABELS, sample_size=100),
    "vq.kmeans": lambda rows: fastk.vq.kmeans(rows, 3),
    "vq.kmeans2": lambda rows: fastk.vq.kmeans2(rows, 3),
    "vq.vq": lambda rows: fastk.vq.vq(rows, X[:3]),
    "vq.whiten": fastk.vq.whiten,
}


@pytest.mark.parametrize("name", REJECTING_CALLS)
def test_other_calls_raise_and_read_nothing(name):
    def fail_on_compute(*args, **kwargs):
        pytest.fail("the call computed a Dask graph")

    on_disk = SliceableArray(X)
    sources = da.from_array(X), dd.from_pandas(FRAME), xr.DataArray(X).chunk(500), on_disk
    for source in sources:
        with dask.config.set(scheduler=fail_on_compute), pytest.raises(TypeError, match="whole"):
            REJECTING_CALLS[name](source)
    assert not on_disk.read_sizes


QUERY_PLANNING_PROGRAM = """
import dask.array as da, dask.dataframe as dd, numpy as np, pandas as pd, fastk
assert da.array_expr_enabled()
X = np.random.default_rng(0).normal(size=(300, 4))
weights = np.arange(300) % 3
expected = fastk.KMeans(3, init=X[:3]).fit(X, sample_weight=weights)
array = da.from_array(X, (70, 3))
for source in array, (array + 0).persist(), dd.from_pandas(pd.DataFrame(X), npartitions=2):
    model = fastk.KMeans(3, init=X[:3]).fit(source, sample_weight=da.from_array(weights, 50))
    assert isinstance(model.labels_, da.Array)
    assert (model.labels_.compute() == expected.labels_).all()
    assert np.allclose(model.transform(source).persist().compute(), expected.transform(X))
    assert np.allclose(fastk.assign(source, X[:3])[1].compute(), fastk.assign(X, X[:3])[1])
    score = fastk.silhouette_estimate(source, model.labels_, tolerance=1e-6).value
    assert np.isclose(score, fastk.silhouette_score(X, expected.labels_))
    assert fastk.KMeans(3).fit(source, sample_weight=2).converged_
"""


def test_query_planning_gives_the_same_results():
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", QUERY_PLANNING_PROGRAM], env=environment, check=True)
