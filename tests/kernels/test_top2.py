import numpy as np
import pytest
from kernels.probing import get_parameter
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("distinct_count", [3, 10_000])
def test_top2_matches_a_stable_sort_of_truncated_scores(core, lane_count, rng, distinct_count):
    block_size = get_parameter("center_block_size")
    values = np.append(rng.lognormal(0, 5, distinct_count), [0, np.inf]).astype(np.float32)
    for end in range(lane_count, block_size + 1, lane_count):
        for first in {0, end // lane_count // 2 * lane_count, end - lane_count}:
            scores = rng.choice(values, (lane_count, block_size))
            truncated = (scores.view(np.int32) & -block_size).view(np.float32)[:, first:end]
            best, slots, second = core.call_reduce_top2(scores, first, end, 512)
            assert_array_equal(slots, 512 + first + truncated.argmin(axis=1))
            assert_array_equal([best, second], np.sort(truncated, axis=1)[:, :2].T)


def test_negative_score_ranks_below_every_positive_score(core, lane_count, rng):
    block_size = get_parameter("center_block_size")
    scores = rng.random((lane_count, block_size), np.float32)
    expected = rng.integers(block_size, size=lane_count)
    scores[np.arange(lane_count), expected] = -1e-7
    assert_array_equal(core.call_reduce_top2(scores, 0, block_size, 0)[1], expected)
