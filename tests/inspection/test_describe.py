import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import fastk

RNG = np.random.default_rng(0)
LABELS = RNG.choice(["b", "a", "c"], 30_000)
X = (RNG.normal(size=(len(LABELS), 5)) + (LABELS == "a")[:, None]) * [1, 10, 100, 1, 1]
X[:, 3] *= RNG.random(len(X)) < 0.2
LAYOUTS = {
    "dense": np.asarray,
    "sparse": sparse.csr_array,
    "frame": pd.DataFrame,
    "dask": lambda X: da.from_array(X, chunks=(7000, 2)),
}


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", "cosine"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_equal_groupby_and_reference(layout, metric):
    profile = fastk.describe_clusters(LAYOUTS[layout](X), LABELS, metric=metric)
    groups = pd.DataFrame(X).groupby(LABELS)
    assert_array_equal(profile.sizes, groups.size())
    assert_allclose(profile.means, groups.mean())
    options = {"V": X.var(axis=0)} if metric == "seuclidean" else {}
    for j, label in enumerate("abc"):
        rows = np.flatnonzero(label == LABELS)
        effects = (X[rows].mean(axis=0) - X[label != LABELS].mean(axis=0)) / X.std(axis=0)
        assert_allclose(profile.effect_sizes[j], effects)
        if layout != "sparse":
            assert_array_equal(profile.top_features[j], np.argsort(-np.abs(effects)))
        distances = cdist(X[rows], profile.means[[j]], metric, **options)[:, 0]
        assert_array_equal(profile.exemplar_indices[j], rows[distances.argsort()[:3]])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_integer_weights_equal_repeated_rows(layout):
    weights = np.random.default_rng(1).integers(3, size=len(X)) * (LABELS != "b")
    actual = fastk.describe_clusters(LAYOUTS[layout](X), LABELS, sample_weight=weights)
    expected = fastk.describe_clusters(X.repeat(weights, axis=0), LABELS.repeat(weights))
    assert actual.labels.tolist() == ["a", "c"]
    for name in "sizes", "means", "effect_sizes":
        assert_allclose(getattr(actual, name), getattr(expected, name))
    assert weights[np.concatenate(actual.exemplar_indices)].all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_constant_column_has_no_effect(layout):
    values = LAYOUTS[layout](np.column_stack([X, np.full((len(X), 2), [0.1, 1.7e18])]))
    weights = np.random.default_rng(1).random(len(X))
    profile = fastk.describe_clusters(values, LABELS, sample_weight=weights)
    assert_array_equal(profile.effect_sizes[:, -2:], 0)


def test_single_cluster_has_no_top_features():
    profile = fastk.describe_clusters(X, np.zeros(len(X)))
    assert profile.top_features == ((),)
    assert "100%  none" in repr(profile)


def test_top_features_of_sparse_text_are_present_terms():
    counts = sparse.csr_array([[2, 1, 0], [1, 0, 0], [0, 0, 3], [0, 0, 3]])
    terms = np.array(["cat", "dog", "tax"])
    profile = fastk.describe_clusters(counts, [0, 0, 1, 1], feature_names=terms)
    assert profile.top_features == (("cat", "dog"), ("tax",))
    assert "50%  cat, dog\n" in repr(profile)


@pytest.mark.parametrize(
    "create_frame",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).astype({"city": "category"}),
        lambda columns: pd.DataFrame(columns, index=list("uvwxyzst")).astype({"city": object}),
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns).cast({"city": pl.Categorical}),
        pa.table,
        pa.record_batch,
    ],
)
def test_categorical_column_gives_most_over_represented_value(create_frame):
    cities = ["Rome", "Rome", "Rome", "Oslo", "Rome", "Rome", None, None]
    frame = create_frame({"city": cities, "age": [1, 2, 3, 4, 5, 6, 7, 8]})
    profile = fastk.describe_clusters(frame, [0, 0, 0, 1, 1, 1, 2, 2])
    assert profile.top_categories == {"city": (("Rome", 1, 0.4), ("Oslo", 1 / 3, 0), (None, 1, 0))}
    assert profile.to_frame().loc[1].to_dict() == {"size": 3, "age": 5, "city": "Oslo"}
    assert "city = Oslo (33% vs 0%)" in repr(profile)


def test_user_text_stays_literal(render_figures):
    frame = pd.DataFrame({"<b>$\\bad{$": [1, 2, 8, 9], "size": ["<i>", "<i>", "x", "x"]})
    profile = fastk.describe_clusters(frame, ["<u>", "<u>", "$\\bad{$", "$\\bad{$"])
    assert not any(tag in profile._repr_html_() for tag in ("<b>", "<i>", "<u>"))
    assert profile.to_frame().columns.tolist() == ["size", "<b>$\\bad{$", "size"]
    assert_array_equal(profile.plot().images[0].get_array(), profile.effect_sizes)


def test_heat_map_of_wide_data_has_each_cluster_top_feature(render_figures):
    profile = fastk.describe_clusters(np.eye(40, 500, 100), np.arange(40))
    names = [label.get_text() for label in profile.plot().get_xticklabels()]
    assert names == [f"x{index}" for index in range(100, 140)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [0, 1]}, "labels has shape"),
        ({"labels": [0, 1, np.nan]}, "NaN"),
        ({"feature_names": ["a"]}, "1 names, but X has 2"),
        ({"n_exemplars": 0}, "n_exemplars"),
        ({"X": pd.DataFrame({"a": list("xyz")})}, "only text"),
        ({"X": pd.DataFrame({"a": list("xyz"), "b": [1, np.nan, 2]})}, "row 1, column 'b'"),
    ],
)
def test_invalid_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        fastk.describe_clusters(**{"X": np.eye(3, 2), "labels": [0, 1, 1]} | arguments)
