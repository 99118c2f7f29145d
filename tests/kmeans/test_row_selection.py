"""The row subsets and batches that bisecting and mini-batch k-means run on."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastk._data.local import as_local_dataset
from fastk._kmeans.local_backend import compute_max_bounds

LAYOUTS = [np.asarray, sparse.csr_array]


def test_subset_has_same_bound_budget_as_copy():
    data, indices = as_local_dataset(np.ones((1000, 64))), np.arange(0, 1000, 10)
    subset, copy = data.select_rows(indices), data.take(indices)
    assert subset.n_stored_values == copy.n_stored_values == 100 * 64
    assert compute_max_bounds(subset, 50, "auto") == compute_max_bounds(copy, 50, "auto")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", ["take", "select_rows"])
def test_selected_rows_report_row_index_of_input(layout, method):
    X = np.ones((10, 2))
    X[7, 1] = np.nan
    data = as_local_dataset(layout(X), np.arange(10.0)).without_weights()
    with pytest.raises(ValueError, match="NaN, at row 7, column 1"):
        getattr(data, method)(np.array([7, 8])).check_values()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_operations_on_subset_use_its_rows(layout):
    X = np.arange(12.0).reshape(6, 2)
    subset = as_local_dataset(layout(X), [1, 0, 2, 3, 0, 4]).select_rows(np.array([5, 1, 2]))
    weighted, unweighted = subset.drop_zero_weights(), subset.without_weights()
    assert_array_equal(weighted.gather_dense(slice(None)), X[[5, 2]])
    assert_array_equal(weighted.weights, [4, 2])
    assert_array_equal(unweighted.gather_dense(slice(None)), X[[5, 1, 2]])
    assert unweighted.weights is None
    assert_array_equal(subset.weights, [4, 0, 2])
    assert_array_equal(subset.select_rows(np.array([2, 0])).gather_dense(slice(None)), X[[2, 5]])
