import numpy as np
import pytest
import scipy.sparse as sp
from kernels.probing import assert_panel_matches_numpy

pytestmark = [
    pytest.mark.usefixtures("core"),
    pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"]),
    pytest.mark.parametrize(
        ("convert_queries", "convert_references"),
        [(sp.csr_array, sp.csr_array), (sp.csr_array, np.asarray), (np.asarray, sp.csr_array)],
    ),
]


def make_rows(rng, row_count, feature_count):
    """Return rows whose density rises from 0 to 1."""
    shape = (row_count, feature_count)
    return rng.normal(size=shape) * (rng.random(shape) < np.linspace(0, 1, row_count)[:, None])


def test_every_panel_width_matches_numpy(rng, metric, convert_queries, convert_references):
    for query_count in [*range(1, 73, 2), 64, 513]:
        queries = convert_queries(make_rows(rng, query_count, 19))
        references = convert_references(make_rows(rng, 1 + query_count % 11, 19))
        assert_panel_matches_numpy(queries, references, metric, rtol=1e-12)


def test_near_duplicates_keep_their_precision(rng, metric, convert_queries, convert_references):
    queries = make_rows(rng, 60, 30)
    noise = rng.normal(size=queries.shape) * np.logspace(-17, 0, 60)[:, None]
    references = convert_references(queries * (1 + noise))
    assert_panel_matches_numpy(convert_queries(queries), references, metric, rtol=1e-12)
