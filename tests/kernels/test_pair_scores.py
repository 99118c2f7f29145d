import numpy as np
import pytest
from kernels.probing import score_case
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("n_features", [1, 31, 64, 65, 200])
def test_pair_scores_equal_tile_scores(quant_max, rng, n_features):
    rows, centers = rng.normal(size=(48, n_features)), rng.normal(size=(37, n_features))
    case = score_case(rows, centers, "int8", fit_transform=True)
    slots = rng.integers(len(centers), size=len(rows), dtype=np.int32)
    assert_array_equal(case.probe.compute_pair_scores(slots), case.scores[slots, range(len(rows))])
