import numpy as np
from kernels.probing import pad_positions, round_up
from numpy.testing import assert_array_equal


def test_list_equal_indices_handles_every_byte_mask(core):
    values = np.unpackbits(np.arange(256, dtype=np.uint8)).astype(np.int32)
    for shifted in (values, np.roll(values, 8)):
        positions, count = core.call_list_equal_indices(shifted, len(shifted), 1)
        assert_array_equal(positions[:count], np.flatnonzero(shifted))


def test_index_list_ignores_the_tail_and_repeats_its_last_position(core, lane_count, rng):
    for length in range(1, 4 * lane_count):
        values = rng.integers(2, size=round_up(length, lane_count), dtype=np.int32)
        values[rng.integers(length)] = values[length:] = 1
        expected = np.flatnonzero(values[:length])
        positions, count = core.call_list_equal_indices(values, length, 1)
        assert count == len(expected)
        assert_array_equal(positions, pad_positions(expected, count + 2 * lane_count))


def test_gather_and_scatter_access_only_the_listed_positions(core, lane_count, rng):
    batches = [np.arange(3, 3 + lane_count), np.array([0, lane_count - 1])]
    for count in range(1, lane_count + 1):
        batches.append(np.sort(rng.choice(2 * lane_count, count, replace=False)))
    for batch in batches:
        values = rng.normal(size=2 * lane_count).astype(np.float32)
        lanes = rng.normal(size=lane_count).astype(np.float32)
        positions, expected = pad_positions(batch, lane_count), values.copy()
        gathered = core.call_gather_scatter(values, positions, len(batch), lanes)
        assert_array_equal(gathered, expected[positions])
        expected[batch] = lanes[: len(batch)]
        assert_array_equal(values, expected)
