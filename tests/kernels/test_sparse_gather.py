import numpy as np
import pytest
import scipy.sparse as sp

from fastk._data.local import LocalDataset
from fastk._runtime.threads import get_thread_pool


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
@pytest.mark.parametrize(
    "indices",
    [[], [7], [3, 3, 4, 4, 2999, 0], range(3000), np.flatnonzero(np.arange(3000) % 11)[::-1]],
)
def test_gathered_rows_equal_those_of_scipy(core, rng, dtype, indices):
    matrix = sp.csr_array(
        rng.integers(200, size=(3000, 9)) * (rng.random((3000, 9)) < 0.2), dtype=dtype
    )
    indices = np.array(indices, np.int64)
    expected = matrix[indices]
    actual = core.SparseGather(matrix, indices).copy_rows(get_thread_pool(2))
    for array, name in zip(actual, ["data", "indices", "indptr"], strict=True):
        np.testing.assert_array_equal(array, getattr(expected, name), strict=True)


def test_row_index_is_checked(core):
    with pytest.raises(IndexError):
        core.SparseGather(sp.eye_array(3, format="csr"), np.array([3]))


def test_take_accepts_64_bit_indices():
    matrix = sp.eye_array(5, format="csr")
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    assert LocalDataset(matrix).take(np.array([4, 1])).values.indices.tolist() == [4, 1]
