import numpy as np
import pytest
import scipy.sparse as sp
from kernels.probing import make_view
from numpy.testing import assert_allclose

from fastk._runtime.threads import get_thread_pool

CLUSTER_COUNT = 4


def assert_statistics_match(actual, rows, weights, labels):
    for label, (weight, mean, scatter) in enumerate(zip(*actual, strict=True)):
        members, member_weights = rows[labels == label], weights[labels == label]
        assert_allclose(weight, member_weights.sum(), rtol=1e-12)
        if not len(members):
            assert scatter == 0
            continue
        # Offsets from a member keep the reference accurate where longdouble is float64.
        origin = members[member_weights.argmax()]
        offsets = members.astype(np.longdouble) - origin
        mean_offset = np.average(offsets, axis=0, weights=member_weights)
        assert_allclose(mean, origin + mean_offset, rtol=1e-15, atol=1e-12 * np.abs(offsets).max())
        expected = member_weights @ np.square(offsets - mean_offset).sum(axis=1)
        assert_allclose(scatter, expected, rtol=1e-10)


def run_updates(core, matrix, weights, label_series):
    """Check the statistics of the first labels, and of each incremental update after them."""
    rows = matrix.toarray() if sp.issparse(matrix) else matrix
    kernel = core.ClusterAccumulator(make_view(matrix, weights), get_thread_pool(2), CLUSTER_COUNT)
    previous, *later_labels = label_series
    totals, references, offsets, scatters = kernel.compute_statistics(previous)
    assert_statistics_match((totals, references + offsets, scatters), rows, weights, previous)
    padding = (0, -len(rows) % core.get_kernel_parameters()["lanes"])
    for labels in later_labels:
        actual = core.call_update_statistics(
            kernel, np.pad(labels, padding), np.pad(previous, padding)
        )
        assert_statistics_match(actual, rows, weights, labels)
        previous = labels


@pytest.mark.parametrize("convert", [np.float32, np.float64, sp.csr_array])
@pytest.mark.parametrize("shape", [(4201, 1), (4201, 7), (203, 16), (203, 37)])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_incremental_statistics_match_numpy(core, rng, convert, shape, offset):
    rows = offset + rng.normal(size=shape) * (rng.random(shape) < 0.6)
    weights = rng.random(len(rows)) * (rng.random(len(rows)) < 0.9)
    series = [rng.integers(CLUSTER_COUNT, size=len(rows), dtype=np.int32)]
    for moved_fraction in (0.02, 0, 1):
        is_moved = rng.random(len(rows)) < moved_fraction
        series.append(np.where(is_moved, rng.permutation(series[-1]), series[-1]))
    series += [np.maximum(series[-1], 1), series[0]]  # empty cluster 0, then refill it
    run_updates(core, convert(rows), weights, series)


@pytest.mark.parametrize("convert", [np.float64, sp.csr_array])
@pytest.mark.parametrize("magnitude", [1e2, 1e5, 1e12])
@pytest.mark.parametrize("outlier_kind", ["value", "weight"])
def test_statistics_stay_accurate_after_an_outlier_leaves(
    core, rng, convert, magnitude, outlier_kind
):
    rows, weights = rng.normal(size=(100, 5)), rng.uniform(1, 2, 100)
    (rows if outlier_kind == "value" else weights)[0] *= magnitude
    before = np.arange(100, dtype=np.int32) % 3
    after = np.concatenate([[3], before[1:]], dtype=np.int32)
    run_updates(core, convert(rows), weights, [before, after])
