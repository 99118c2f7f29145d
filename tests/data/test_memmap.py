"""Read-only memory maps are not copied, and give the same results as in-memory arrays."""

import subprocess
import sys
import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

import fastk
from fastk import KMeans

DTYPES = ["u1", "i2", "i8", "f2", "f4", "f8", ">f4"]


def make_pixels(n_samples, n_features, n_blobs):
    return np.clip(6 * oracle.make_blobs(n_samples, n_features, n_blobs) + 128, 0, 255)


@pytest.fixture
def make_memmap(tmp_path):
    def save_and_map(values):
        np.save(tmp_path / "rows.npy", values)
        return np.load(tmp_path / "rows.npy", mmap_mode="r")

    return save_and_map


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n_features", "order"), [(3, "C"), (40, "C"), (40, "F")])
def test_fit_and_predict_match_in_memory_results(make_memmap, dtype, n_features, order):
    values = make_pixels(5000, n_features, 7).astype(dtype, order)
    X = make_memmap(values)
    model, expected = (KMeans(10, random_state=0).fit(rows) for rows in (X, values))
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(X), expected.labels_)
    oracle.assert_nearest_labels(values, model.cluster_centers_, model.labels_)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_choose_k_and_silhouette_estimate_accept_memmap(make_memmap, dtype):
    values = make_pixels(4000, 8, 5).astype(dtype)
    X = make_memmap(values)
    choice = fastk.choose_k(X, range(2, 9), sample_size=500, n_refs=2, random_state=0)
    assert choice.k == 5
    labels = choice.model.labels_
    oracle.assert_nearest_labels(values, choice.model.cluster_centers_, labels)
    estimate = fastk.silhouette_estimate(X, labels, tolerance=0.05, random_state=0)
    assert estimate.n_scored < len(X)
    assert estimate.low < fastk.silhouette_score(values, labels) < estimate.high


@pytest.mark.parametrize("dtype", ["u1", "f2"])
@pytest.mark.parametrize(
    "call",
    [
        lambda X: KMeans(5, max_iter=3, random_state=0, n_threads=2).fit(X),
        lambda X: KMeans(5, max_iter=3, metric="cosine", random_state=0, n_threads=2).fit(X),
        lambda X: KMeans(5, n_threads=2).fit(X[:100]).predict(X),
        lambda X: fastk.silhouette_estimate(X, X[:, 0] > 128, tolerance=0.3, n_threads=2),
        lambda X: fastk.choose_k(X, [4, 5], sample_size=200, n_refs=2, n_threads=2),
    ],
    ids=["fit", "cosine", "predict", "silhouette_estimate", "choose_k"],
)
def test_memmap_is_not_copied(make_memmap, dtype, call):
    X = make_memmap(np.tile(make_pixels(2000, 256, 5).astype(dtype), (60, 1)))
    tracemalloc.start()  # the kernels allocate through NumPy, so their buffers are traced
    try:
        call(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2


FIT_AND_MEASURE = """
import re, sys, threading, time
import numpy as np
from fastk import KMeans

peak = 0
def poll_memory():
    global peak
    while True:
        with open("/proc/self/status") as status:
            peak = max(peak, 1024 * int(re.search(r"RssAnon:\\s*(\\d+)", status.read())[1]))
        time.sleep(0.005)
threading.Thread(target=poll_memory, daemon=True).start()

model = KMeans(50, max_iter=20, random_state=0).fit(np.load(sys.argv[1], mmap_mode="r"))
print(peak)
np.save(sys.argv[2], model.labels_)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads anonymous memory from /proc")
def test_fit_of_4_gb_memmap_allocates_under_1_gb(tmp_path):
    rows, labels = tmp_path / "rows.npy", tmp_path / "labels.npy"
    rng = np.random.default_rng(0)
    centers = 4 * rng.standard_normal((50, 64), np.float32)
    try:
        X = np.lib.format.open_memmap(rows, "w+", np.float32, (16_000_000, 64))
        for block in np.split(X, 100):
            block[:] = rng.standard_normal(block.shape, np.float32)
            block += centers[rng.integers(50, size=len(block))]
        X.flush()
        peak = int(subprocess.check_output([sys.executable, "-c", FIT_AND_MEASURE, rows, labels]))
        print(f"{X.nbytes / 1e9:.1f} GB file, {peak / 1e9:.2f} GB of anonymous memory at the peak")
        assert peak < 1e9
        expected = KMeans(50, max_iter=20, random_state=0).fit(np.array(X))
        assert_array_equal(np.load(labels), expected.labels_)
    finally:
        rows.unlink()
