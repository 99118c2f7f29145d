import subprocess
import sys

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.cluster.vq as scipy_vq
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from fastk import vq

X = oracle.make_blobs(1500, 6, 8)
X_BLOBS, GRID_CENTERS, LABELS = oracle.make_four_blobs()
SHAPES = {"tall": X, "flat": X[:, 0], "wide": oracle.make_blobs(30, 50, 3)}
SEED_KEYWORDS = ["seed", "rng"]


def assert_same_results(result, scipy_result):
    for actual, expected in zip(result, scipy_result, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert_allclose(actual, expected, rtol=1e-4 if actual.dtype == np.float32 else 1e-9)


def test_module_is_imported_lazily():
    script = "import sys, fastk; assert 'scipy' not in sys.modules; fastk.vq.vq([0], [1])"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("dtypes", ["f8 f8", "f4 f4", "f4 f8", "f8 f4", "i2 f4"])
@pytest.mark.parametrize("shape", SHAPES)
def test_vq_matches_scipy(cpu_path, shape, dtypes):
    rows_dtype, code_book_dtype = dtypes.split()
    rows, code_book = (
        (100 * SHAPES[shape][7:]).astype(rows_dtype),
        (100 * SHAPES[shape][:7]).astype(code_book_dtype),
    )
    assert_same_results(vq.vq(rows, code_book), scipy_vq.vq(rows, code_book))


@pytest.mark.parametrize("seed_keyword", SEED_KEYWORDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_kmeans_matches_scipy(shape, seed_keyword):
    result, scipy_result = (
        library.kmeans(SHAPES[shape], 7, 1, **{seed_keyword: 3}) for library in (vq, scipy_vq)
    )
    assert_same_results(result, scipy_result)
    result, scipy_result = (
        library.kmeans(SHAPES[shape], 7, **{seed_keyword: 3}) for library in (vq, scipy_vq)
    )
    assert result[1] == pytest.approx(scipy_result[1])


def test_kmeans_measures_distortion_after_last_update():
    code_book, distortion = vq.kmeans([0.0, 1, 2, 3, 9], [0.0, 1], thresh=1)
    assert_allclose(code_book, [0.5, 14 / 3])
    assert distortion == pytest.approx(1.7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("thresh", [1e-5, 0.1, 1e9])
@pytest.mark.parametrize("shape", SHAPES)
def test_kmeans_selects_restart_by_final_distortion(shape, thresh, dtype):
    rows = SHAPES[shape].astype(dtype)
    code_book, distortion = vq.kmeans(rows, 7, thresh=thresh, rng=0)
    assert distortion == pytest.approx(vq.vq(rows, code_book)[1].mean(dtype=float), rel=1e-6)
    assert distortion == pytest.approx(scipy_vq.kmeans(rows, 7, thresh=thresh, rng=0)[1], rel=1e-4)


@pytest.mark.filterwarnings("ignore:One of the clusters is empty")
@pytest.mark.parametrize("seed_keyword", SEED_KEYWORDS)
@pytest.mark.parametrize("n_steps", [1, 10])
@pytest.mark.parametrize("minit", ["random", "points", "++"])
@pytest.mark.parametrize("shape", SHAPES)
def test_kmeans2_matches_scipy(shape, minit, n_steps, seed_keyword):
    rows, options = SHAPES[shape], {"iter": n_steps, "minit": minit, seed_keyword: 3}
    assert_same_results(vq.kmeans2(rows, 7, **options), scipy_vq.kmeans2(rows, 7, **options))


def test_empty_cluster_handling_matches_scipy():
    guess = np.vstack([[1e3, 1e3], GRID_CENTERS])
    assert_same_results(vq.kmeans(X_BLOBS, guess), scipy_vq.kmeans(X_BLOBS, guess))
    with pytest.warns(UserWarning, match="empty"):
        assert_array_equal(vq.kmeans2(X_BLOBS, guess)[0][0], guess[0])
    with pytest.raises(scipy_vq.ClusterError):
        vq.kmeans2(X_BLOBS, guess, missing="raise")


@pytest.mark.parametrize(
    "rows",
    [
        (X_BLOBS * 1e-3 + [40.7, -74.0]).astype(np.float32),
        X_BLOBS + 1.7e9,
        np.column_stack([X_BLOBS, np.full(len(X_BLOBS), 1.7e18)]),
    ],
)
def test_results_are_exact_with_large_offset(rows):
    code_book, _ = vq.kmeans(rows, 4, thresh=0, rng=0)
    assert code_book.dtype == rows.dtype
    codes, distances = vq.vq(rows, code_book)
    assert adjusted_rand_score(LABELS, codes) == 1
    assert_allclose(
        distances**2, oracle.compute_squared_distances(rows, code_book).min(axis=1), rtol=1e-6
    )
    assert_array_equal(vq.kmeans2(rows, code_book)[1], codes)


def test_random_init_accepts_constant_column():
    centers, labels = vq.kmeans2(
        np.column_stack([X_BLOBS, np.full(len(X_BLOBS), 1.7e18)]), 2, rng=0
    )
    assert_array_equal(centers[:, 2], 1.7e18)
    assert_allclose(centers[:, :2], oracle.compute_means(X_BLOBS, labels, 2))


def test_long_float32_sums_are_exact():
    rows = np.repeat(np.float32([50, 201]), [100_000, 900_000])
    assert vq.kmeans2(rows, np.float32([0.1, 300.1]), 1)[0].tolist() == [50, 201]


def test_kmeans_is_independent_of_n_threads():
    rows = oracle.make_blobs(30_000, 8, 20)
    serial, parallel = (vq.kmeans(rows, 20, 1, rng=0, n_threads=n_threads) for n_threads in (1, 3))
    assert_array_equal(serial[0], parallel[0])
    assert serial[1] == parallel[1]


def test_integer_and_sparse_input_match_float_input():
    rows = (X * 10).astype(np.int16)
    expected = vq.kmeans2(rows.astype(float), 5, minit="++", rng=0)
    assert_same_results(vq.kmeans2(rows, 5, minit="++", rng=0), expected)
    assert_same_results(vq.kmeans2(sparse.coo_array(rows), 5, minit="++", rng=0), expected)


def test_integers_get_64_bit_codes_and_float_distances():
    assert_same_results(
        vq.vq([[0, 0], [6, 8]], [[9, 12], [0, 1]]), (np.int64([1, 0]), np.float64([1, 5]))
    )


def test_empty_input_gives_empty_output():
    assert [part.shape for part in vq.vq(X_BLOBS[:0], GRID_CENTERS)] == [(0,), (0,)]


@pytest.mark.parametrize("function", [vq.vq, vq.kmeans, vq.kmeans2])
@pytest.mark.parametrize(
    ("rows", "code_book", "message"),
    [
        (np.vstack([X_BLOBS, [0, np.nan]]), GRID_CENTERS, "NaN, at row 1000"),
        (pd.DataFrame({"a": [0, 1], "b": [2, np.nan]}), GRID_CENTERS, "column 'b'"),
        (
            pd.DataFrame(X_BLOBS, columns=["a", "b"]),
            pd.DataFrame(GRID_CENTERS, columns=["b", "a"]),
            "same feature names",
        ),
        (X_BLOBS, GRID_CENTERS + np.inf, "infinity"),
        (np.ma.masked_less(X_BLOBS, 0), GRID_CENTERS, "masked"),
        (X_BLOBS, X[:3], "features"),
        (X_BLOBS, GRID_CENTERS[:, 0], "2-dimensional"),
        (X_BLOBS * 1e200, GRID_CENTERS * 1e200, "rescale"),
    ],
)
def test_invalid_input_raises_with_check_finite_false(function, rows, code_book, message):
    with pytest.raises(ValueError, match=message):
        function(rows, code_book, check_finite=False)


def test_invalid_k_minit_and_seed_are_reported():
    with pytest.raises(ValueError, match="whole number"):
        vq.kmeans(X_BLOBS, 2.5)
    with pytest.warns(UserWarning, match="using 2"):
        assert len(vq.kmeans2(X_BLOBS, 2.5, rng=0)[0]) == 2
    with pytest.raises(ValueError, match="n_clusters=1001"):
        vq.kmeans(X_BLOBS, 1001)
    with pytest.raises(ValueError, match="minit"):
        vq.kmeans2(X_BLOBS, 2, minit="best")
    with pytest.raises(TypeError, match="not both"):
        vq.kmeans2(X_BLOBS, 2, rng=0, seed=0)
