"""Builds kernel objects from arrays, and computes reference values in extended precision."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastk._runtime import dispatch
from fastk._runtime.threads import get_thread_pool

UNIT_ROUNDOFF = 2.0**-24  # of float32


def get_parameter(name):
    return dispatch.core.get_kernel_parameters()[name]


def make_view(matrix, weights=None):
    return dispatch.core.MatrixView(matrix, weights, None, lambda: None)


def make_screen(rows, code_type, fit_transform=False, weights=None):
    """Return a screen whose transform is fitted to `rows`, or else is the identity."""
    view = make_view(sp.csr_array(rows) if code_type == "sparse" else rows, weights)
    reference = view if fit_transform else make_view(np.zeros((1, rows.shape[1])))
    screen = dispatch.core.Screen(view, get_thread_pool(1), reference, np.inf, code_type == "int8")
    assert screen.is_quantized == (code_type == "int8")
    return screen


def make_probe(rows, centers, code_type, fit_transform=False):
    return dispatch.core.ScreenProbe(make_screen(rows, code_type, fit_transform), centers)


def round_up(count, multiple):
    return -(-count // multiple) * multiple


def pad_positions(positions, length):
    return np.pad(positions, (0, length - len(positions)), "edge").astype(np.int32)


def apply_transform(probe, points):
    origin, scale = probe.get_transform()
    return (points.astype(np.longdouble) - origin) * scale


def compute_norms(points):
    return np.sqrt(np.square(points, dtype=np.longdouble).sum(axis=-1))


def compute_squared_distances(centers, rows):
    """Return a longdouble (n_centers, n_rows) array."""
    rows = rows.astype(np.longdouble)
    return np.array([np.square(rows - center).sum(axis=1) for center in centers])


def decode_levels(probe, feature_count):
    """Return the int8 code values of the rows, padding included."""
    values = probe.get_codes()["values"].reshape(
        -1, round_up(feature_count, get_parameter("lanes"))
    )
    return (values - np.uint8(get_parameter("quant_offset"))).view(np.int8).astype(np.int64)


def unpack_words(probe, dtype):
    """Return the packed words with one row for each slot, viewed as `dtype`."""
    words = probe.get_panels()["words"]
    return np.ascontiguousarray(words.transpose(0, 2, 1).reshape(-1, words.shape[1])).view(dtype)


def assert_at_most(smaller, larger):
    """Assert `smaller <= larger` elementwise. NaN fails."""
    smaller, larger = np.broadcast_arrays(smaller, larger)
    violated = ~(smaller <= larger)
    assert not violated.any(), (
        f"{violated.sum()} of {violated.size} values exceed their bound, "
        f"first {smaller[violated][0]!r} > {larger[violated][0]!r}"
    )


def assert_panel_matches_numpy(queries, references, metric, rtol):
    """Compare a DistanceMatrix of dense or CSR operands with direct differences in longdouble."""
    actual = np.empty((references.shape[0], queries.shape[0]))
    views = make_view(queries), make_view(references)
    dispatch.core.DistanceMatrix(*views, metric, get_thread_pool(1)).fill_matrix(actual)
    queries, references = (m.toarray() if sp.issparse(m) else m for m in (queries, references))
    if metric == "manhattan":
        expected = np.abs(references[:, None].astype(np.longdouble) - queries).sum(axis=2)
    else:
        expected = compute_squared_distances(references, queries)
    expected = np.sqrt(expected) if metric == "euclidean" else expected
    np.testing.assert_allclose(actual, expected, rtol=rtol)


class ScoredCase(NamedTuple):
    # Each array has shape (n_centers, n_rows), in code units.
    probe: Any
    scores: np.ndarray
    truncated_scores: np.ndarray  # as the top-2 reduction returns them
    squared_distances: np.ndarray


def score_case(rows, centers, code_type, fit_transform):
    probe, lane_count = make_probe(rows, centers, code_type, fit_transform), get_parameter("lanes")
    width = round_up(len(centers), lane_count)
    batches = [
        probe.compute_scores(pad_positions(batch, 2 * lane_count), lane_count, 0, width)
        for batch in np.arange(len(rows)).reshape(-1, lane_count)
    ]
    scores = np.vstack(batches).T[: len(centers)].copy()
    truncated = (scores.view(np.int32) & -get_parameter("center_block_size")).view(np.float32)
    squared_distances = compute_squared_distances(centers, rows) * probe.get_transform()[1] ** 2
    return ScoredCase(probe, scores, truncated, squared_distances)
