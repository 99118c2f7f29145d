import numpy as np
import pytest
from kernels.probing import UNIT_ROUNDOFF, make_view
from numpy.testing import assert_array_equal

from fastk._data.local import LocalDataset
from fastk._primitives.radius_index import RadiusIndex
from fastk._runtime.threads import get_thread_pool


@pytest.mark.parametrize(("metric", "power"), [("manhattan", 1), ("euclidean", 2)])
@pytest.mark.parametrize("term", [0.99, 1.01], ids=["rounds_down", "rounds_up"])
@pytest.mark.parametrize("is_inside", [False, True])
def test_cover_is_exact_at_the_largest_float32_panel_error(core, metric, power, term, is_inside):
    # One full batch of distant centers, and one row near each. A float32 tile adds 127 terms of
    # about half an ulp to 1, and rounds each sum in the same direction.
    centers = np.zeros((64, 129), np.float32)
    centers[:, -1] = np.arange(64) * 3
    offset = np.array([1, *[(term * UNIT_ROUNDOFF) ** (1 / power)] * 127, 0], np.float32)
    radius = np.linalg.norm(offset.astype(float), power) * (1 + (1e-12 if is_inside else -1e-12))
    index = RadiusIndex(LocalDataset(np.vstack([centers, centers + offset])), metric, n_threads=1)
    cover = index.compute_cover(np.arange(128), radius)
    assert_array_equal(cover, np.arange(64 if is_inside else 128))


def test_box_rounding_does_not_decide_a_row_on_the_boundary(core, rng):
    # Each leaf's box is one row. Box and row distances sum the features in different orders.
    pool = get_thread_pool(1)
    for rows in np.sort(rng.normal(size=(50, 2, 64)), axis=1):
        view, leaf_boxes = make_view(rows), np.stack([rows, rows], axis=1)
        boxes = np.concatenate([[rows, rows], leaf_boxes])  # node 0 is unused; node 1 is the root
        search = core.RadiusSearch(view, pool, "euclidean", np.arange(64), np.arange(2), boxes)
        kernel = core.AssignedDistances(view, pool)
        distance = np.sqrt(kernel.compute_assigned_distances(rows, np.zeros(2, np.int32))[1])
        assert_array_equal(search.query_radius(0, distance), [0])
        assert_array_equal(search.query_radius(0, np.nextafter(distance, np.inf)), [0, 1])
