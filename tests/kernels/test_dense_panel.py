import numpy as np
import pytest
from kernels.probing import UNIT_ROUNDOFF, assert_panel_matches_numpy

pytestmark = [
    pytest.mark.usefixtures("core"),
    pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"]),
]


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("feature_count", [1, 8, 33, 129])
def test_every_tile_shape_matches_numpy(rng, metric, dtype, rtol, feature_count):
    for query_count in range(1, 36):
        points = 1000 + rng.normal(size=(query_count + 17 + query_count % 9, feature_count))
        assert_panel_matches_numpy(*np.split(points.astype(dtype), [query_count]), metric, rtol)


def test_8_bit_distances_are_exact(rng, metric):
    queries, references = rng.choice(np.uint8([0, 255]), (2, 20, 1000))
    assert_panel_matches_numpy(queries, references, metric, rtol=3e-16)


@pytest.mark.parametrize("term", [0.99, 1.01], ids=["rounds_down", "rounds_up"])
def test_float32_error_is_bounded_when_all_roundings_share_a_sign(metric, term):
    queries = np.full((17, 1000), term * UNIT_ROUNDOFF, np.float32)
    queries = queries if metric == "manhattan" else np.sqrt(queries)
    queries[:, 0] = 1
    assert_panel_matches_numpy(queries, np.zeros_like(queries), metric, rtol=1e-5)


def test_float32_underflow_and_overflow_are_recomputed(rng, metric):
    points = rng.normal(size=(2, 64, 9)) * np.logspace(-36, 36, 64)[:, None]
    assert_panel_matches_numpy(*points.astype(np.float32), metric, rtol=1e-5)
