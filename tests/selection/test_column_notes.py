import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

from fastk._data.local import as_local_dataset
from fastk._selection.column_notes import describe_columns

ROW_COUNT = 600


def get_notes(X, sample_weight=None, metric="euclidean"):
    return describe_columns(as_local_dataset(X, sample_weight, metric=metric))


def create_table(**columns):
    """Return three standard normal columns with two clusters, followed by `columns`."""
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    values[::2] += 2
    return pd.DataFrame(values, columns=["a", "b", "c"]).assign(**columns)


def standardize(frame):
    return StandardScaler().set_output(transform="pandas").fit_transform(frame)


def create_word_counts(rng):
    frequencies = 1 / np.arange(1, 2001)
    topics = [rng.permutation(frequencies / frequencies.sum()) for _ in range(3)]
    return sparse.csr_array(np.array([rng.multinomial(30, topics[i % 3]) for i in range(900)]))


def add_outliers(X, rng):
    return np.vstack([X, rng.uniform(0, 300, (len(X) // 100, X.shape[1]))])


CLEAN = {
    "blobs": lambda rng: make_blobs(500, 4, centers=5, random_state=rng.integers(99))[0],
    "blobs along one axis": lambda rng: rng.normal(size=(500, 3)) + [[0, 0, 0], [60, 0, 0]] * 250,
    "unbalanced blobs": lambda rng: rng.normal(size=(500, 2)) + 20 * (rng.random((500, 1)) < 0.08),
    "outliers": lambda rng: add_outliers(rng.normal(size=(1000, 3)), rng),
    "iris": lambda rng: load_iris().data,
    "uniform": lambda rng: rng.random((5000, 4), np.float32),
    "sorted": lambda rng: np.column_stack([np.sort(rng.random(500)), rng.random(500)]),
    "integers": lambda rng: rng.integers(20_000, 90_000, (200, 3)),
    "Likert": lambda rng: rng.integers(1, 6, (300, 6)),
    "binary": lambda rng: rng.random((300, 8)) < 0.3,
    "ranks": lambda rng: rng.random((300, 3)).argsort(axis=0),
    "pixels": lambda rng: load_digits().data,
    "standardized pixels": lambda rng: StandardScaler().fit_transform(load_digits().data),
    "binary pixels": lambda rng: load_digits().data > 7,
    "embeddings": lambda rng: rng.normal(size=(800, 384)) / np.sqrt(np.arange(1, 385)),
    "word counts": create_word_counts,
    "word presence": lambda rng: create_word_counts(rng) > 0,
    "TF-IDF": lambda rng: TfidfTransformer().fit_transform(create_word_counts(rng)),
    "one column": lambda rng: rng.normal(size=(100, 1)),
    "constant": lambda rng: np.full((50, 3), 0.1),
    "sparse zeros": lambda rng: sparse.csr_array((50, 3)),
    "three rows": lambda rng: np.arange(6.0).reshape(3, 2),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_clean_data_has_no_notes(kind):
    for seed in range(5):
        assert get_notes(CLEAN[kind](np.random.default_rng(seed))) == []


@pytest.mark.parametrize("kind", ["pixels", "embeddings", "TF-IDF", "sparse zeros"])
def test_clean_data_has_no_notes_with_cosine_metric(kind):
    assert get_notes(CLEAN[kind](np.random.default_rng(0)), metric="cosine") == []


@pytest.mark.parametrize(
    "prepare", [pd.DataFrame, standardize, lambda frame: standardize(frame).astype(np.float32)]
)
def test_id_columns_are_named_and_not_reported_as_dominant(prepare):
    rng = np.random.default_rng(0)
    frame = create_table(
        row=np.arange(ROW_COUNT),
        account=10**6 + 10 * rng.permutation(ROW_COUNT),
        sampled=rng.choice(10 * ROW_COUNT, ROW_COUNT, replace=False),
    )
    assert get_notes(prepare(frame)) == [
        "Columns 'row', 'account' and 'sampled' look like IDs, not measurements: drop them."
    ]


def test_counter_is_found_in_small_sample_of_long_table():
    counter = np.sort(np.random.default_rng(0).choice(10**9, ROW_COUNT, replace=False))
    (note,) = get_notes(create_table(counter=counter).to_numpy())
    assert note.startswith("Column 3 looks like an ID")


@pytest.mark.parametrize(
    ("name", "is_id"), [("store_id", True), ("StoreID", True), ("paid", False), ("COVID", False)]
)
def test_id_is_recognized_by_name(name, is_id):
    frame = standardize(create_table(**{name: np.arange(ROW_COUNT) % 40}))
    assert len(get_notes(frame)) == is_id


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_dominant_column_is_named(layout, metric):
    income = np.random.default_rng(1).normal(50_000, 9000, ROW_COUNT)
    (note,) = get_notes(layout(create_table(income=income).to_numpy()), metric=metric)
    assert note.startswith("Column 3 dominates the distances, with >99% of")
    assert "standardise" in note


def test_dominant_column_is_found_beside_sparse_text():
    rng = np.random.default_rng(0)
    X = sparse.hstack([CLEAN["TF-IDF"](rng), rng.integers(1990, 2020, (900, 1))], format="csr")
    (note,) = get_notes(X)
    assert note.startswith("Column 2000 dominates")


def test_dominant_column_beside_id_gets_share_of_remaining_variance():
    frame = create_table(row=1000 * np.arange(ROW_COUNT))
    frame["a"] *= 10
    id_note, scale_note = get_notes(frame)
    assert id_note.startswith("Column 'row' looks like an ID")
    share = frame["a"].var() / frame[["a", "b", "c"]].var().sum()
    assert f"'a' dominates the distances, with {share:.0%} of the remaining" in scale_note


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("is_standardized", [False, True])
def test_one_hot_columns_are_named(is_standardized, drop_first):
    regions = np.random.default_rng(0).choice(list("nsew"), ROW_COUNT)
    frame = standardize(create_table()).assign(region=regions)
    frame = pd.get_dummies(frame, drop_first=drop_first)
    (note,) = get_notes(standardize(frame) if is_standardized else frame)
    assert "'region_n', 'region_s' and 'region_w' are one-hot encoded" in note
    assert ("as 0 and 1" in note) == is_standardized


def test_rare_categories_do_not_make_numeric_column_dominant():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=2000), np.eye(100)[rng.integers(100, size=2000)]])
    for layout in np.asarray, sparse.csr_array:
        (note,) = get_notes(layout(X))
        assert "one-hot" in note


def test_standardized_binary_column_is_named():
    (note,) = get_notes(standardize(create_table(member=np.arange(ROW_COUNT) % 3 == 0)))
    assert note.startswith("Column 'member' is binary, with 25% of the variance")


@pytest.mark.parametrize("zero_fraction", [0, 0.5])
def test_skewed_column_is_named_until_its_logarithm_is_taken(zero_fraction):
    rng = np.random.default_rng(0)
    spending = rng.lognormal(3, 1.2, ROW_COUNT) * (rng.random(ROW_COUNT) >= zero_fraction)
    (note,) = get_notes(standardize(create_table(spending=spending)))
    assert note.startswith("Column 'spending' is heavily skewed")
    assert get_notes(standardize(create_table(spending=np.log1p(spending)))) == []


def test_rows_count_in_proportion_to_their_weights():
    frame = create_table()
    frame.loc[300:, "a"] *= 1000
    assert "'a' dominates" in get_notes(frame)[0]
    assert get_notes(frame, np.repeat([1, 0], 300)) == []
    assert get_notes(frame, np.repeat([1, 1e-12], 300)) == []


def test_names_are_not_read_as_templates():
    (note,) = get_notes(create_table(**{"{a|b} {Columns}": np.arange(ROW_COUNT)}))
    assert note.startswith("Column '{a|b} {Columns}' looks like an ID")
