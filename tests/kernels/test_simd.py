import numpy as np
import pytest
from kernels.probing import round_up
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("use_max", [False, True])
def test_reduce_lanes_reduces_each_vector_into_its_lane(core, lane_count, rng, use_max):
    for upper_limit in (0, 1000):
        matrix = rng.integers(-1000, upper_limit, (lane_count, lane_count)).astype(np.float32)
        expected = matrix.max(axis=1) if use_max else matrix.sum(axis=1)
        assert_array_equal(core.call_reduce_lanes(matrix, use_max), expected)


def test_lookup_matches_indexing_for_every_table_size(core, lane_count, rng):
    for size in range(1, lane_count**2):
        table = rng.normal(size=round_up(size, lane_count)).astype(np.float32)
        table[size:] = np.nan
        indices = rng.integers(size, size=lane_count, dtype=np.int32)
        indices[:2] = size - 1, 0
        assert_array_equal(core.call_lookup(table, size, indices), table[indices])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_load_prefix_zeroes_the_remaining_lanes(core, lane_count, rng, dtype):
    values = rng.normal(size=lane_count).astype(dtype)
    width = lane_count * 4 // values.itemsize
    for count in range(1 - width, 2 * width):  # `encode_vector` also passes negative counts
        expected = np.where(np.arange(width) < count, values[:width], 0)
        assert_array_equal(core.call_load_prefix(values, count), expected)
