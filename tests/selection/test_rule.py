"""The k and the structure that `choose_k` reports, for each kind of data that is hard to count."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_blobs
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize, scale

import fastk


def choose_k(X, **options):
    return fastk.choose_k(X, **{"random_state": 0, "n_refs": 2} | options)


def join_notes(choice):
    return " ".join(choice.notes)


def draw_correlated(rng, n_samples, n_features):
    return 0.7 * (rng.normal(size=(n_samples, n_features)) + rng.normal(size=(n_samples, 1)))


NOISE = {
    "uniform": lambda rng: rng.random((1000, 2)),
    "gaussian": lambda rng: rng.normal(size=(500, 10)),
    "correlated": lambda rng: draw_correlated(rng, 500, 6),
    "lognormal": lambda rng: scale(rng.lognormal(size=(500, 4))),
    "heavy tails": lambda rng: rng.standard_t(2, (500, 3)),
    "multivariate t": lambda rng: rng.normal(size=(500, 4)) / rng.chisquare(3, (500, 1)) ** 0.5,
    "2 binary columns": lambda rng: rng.integers(2, size=(400, 2)),
    "8 binary columns": lambda rng: rng.integers(2, size=(600, 8)),
    "1 likert column": lambda rng: rng.integers(1, 6, (500, 1)),
    "3 likert columns": lambda rng: rng.integers(1, 6, (800, 3)),
    "correlated likert": lambda rng: np.clip(np.round(3 + draw_correlated(rng, 600, 2)), 1, 5),
    "ages": lambda rng: np.round(rng.normal(40, 8, (3000, 1))),
    "counts": lambda rng: rng.poisson(2, (600, 4)),
    "simplex": lambda rng: rng.dirichlet(np.ones(4), 1000),
    "standardized simplex": lambda rng: scale(rng.dirichlet([1, 2, 3], 1000)),
    "sphere": lambda rng: normalize(rng.normal(size=(1000, 3))),
    "repeated rows": lambda rng: np.repeat(rng.normal(size=(40, 3)), 25, axis=0),
    "resampled rows": lambda rng: rng.choice(rng.normal(size=(100, 3)), 1000),
    "12 rows": lambda rng: rng.normal(size=(12, 3)),
    "wide": lambda rng: rng.normal(size=(40, 300)),
    "sparse": lambda rng: sparse.random_array((600, 300), density=0.03, rng=rng, format="csr"),
}


@pytest.mark.parametrize("kind", NOISE)
def test_noise_has_k_1_and_still_has_alternatives(kind):
    choice = choose_k(NOISE[kind](np.random.default_rng(0)))
    assert (choice.k, choice.structure) == (1, "none")
    assert min(k for k, _ in choice.alternatives) >= 2
    assert "overlap" not in join_notes(choice)


@pytest.mark.parametrize("n_features", [2, 3, 12, 100])
def test_random_directions_have_k_1(n_features):
    X = np.random.default_rng(0).normal(size=(600, n_features))
    assert choose_k(X, metric="cosine").k == 1


@pytest.mark.parametrize("seed", range(3))
def test_five_overlapping_segments_in_a_small_table(seed):
    centers = [[0, 0], [-1.3, -1.2], [-1.3, 1.2], [1.1, -1.2], [1.1, 1.2]]
    deviations = [0.28, 0.35, 0.35, 0.42, 0.42]
    X, _ = make_blobs([80, 22, 22, 38, 38], centers=centers, cluster_std=deviations, random_state=0)
    assert choose_k(np.round(25 * X), random_state=seed).k == 5


@pytest.mark.parametrize(
    ("load", "expected"),
    [(load_wine, [3]), (load_breast_cancer, [2, 3]), (load_digits, range(2, 31))],
)
def test_standardized_real_tables_overlap(load, expected):
    choice = choose_k(scale(load().data))
    assert choice.k in expected
    assert choice.structure == "overlapping"


def test_tfidf_of_short_texts_overlaps():
    rng = np.random.default_rng(0)
    rates = np.tile(2 / np.arange(5, 805), (6, 1)) * 0.5
    for topic_rates in rates:
        topic_rates[rng.choice(800, 40, replace=False)] += 0.06
    X = TfidfTransformer().fit_transform(rng.poisson(rates[np.arange(1500) % 6]))
    choice = choose_k(X, metric="cosine")
    assert choice.k >= 2
    assert choice.structure == "overlapping"


@pytest.mark.parametrize(("n_features", "extent"), [(2, 100), (2, 1e6), (8, 60)])
def test_outliers_get_a_note_and_no_cluster(n_features, extent):
    centers = 10 * np.eye(4, n_features) * [[1], [1], [1], [0]] - [[0], [0], [0], [10]]
    X, labels = make_blobs(2000, centers=centers, random_state=0)
    outliers = np.random.default_rng(0).uniform(-extent, extent, (20, n_features))
    choice = choose_k(np.vstack([X, outliers]))
    assert (choice.k, choice.structure) == (4, "separated")
    assert "outliers" in join_notes(choice)
    assert len(choice.model.labels_) == 2020
    assert adjusted_rand_score(labels, choice.model.labels_[:2000]) > 0.99


def test_a_sparse_distant_cluster_is_not_outliers():
    centers = [[0, 0], [10, 0], [200, 200]]
    X, _ = make_blobs([900, 900, 60], centers=centers, cluster_std=[1, 1, 10], random_state=0)
    choice = choose_k(X)
    assert choice.k == 3
    assert "outlier" not in join_notes(choice)


@pytest.mark.parametrize("sizes", [(3, 3), (3, 3, 3), (5, 3, 4), (4,) * 4, (3,) * 5, (3,) * 8])
@pytest.mark.parametrize("n_features", [2, 8])
def test_groups_of_a_few_rows(sizes, n_features):
    rng = np.random.default_rng(0)
    centers = 30 * np.column_stack(np.divmod(np.arange(len(sizes)), 3)) @ np.eye(2, n_features)
    X = np.repeat(centers, sizes, axis=0)
    choice = choose_k(X + rng.normal(size=X.shape))
    assert (choice.k, choice.structure) == (len(sizes), "separated")


def test_fewer_rows_than_columns_are_not_called_overlapping():
    X, _ = make_blobs(30, n_features=200, centers=3, random_state=0)
    choice = choose_k(X)
    assert (choice.k, choice.structure, choice.notes) == (3, "separated", ())


@pytest.mark.parametrize("step", [1, 2])
def test_rounding_does_not_change_k(step, make_grid_blobs):
    assert choose_k(np.round(make_grid_blobs(3, 2, 300) / step)).k == 6


def test_survey_segments_are_found():
    rng = np.random.default_rng(0)
    answers = np.array([[1.5, 1.5, 4.5, 3], [4.5, 4.5, 4.5, 1.5], [3, 4.5, 1.5, 4.5]])
    X = np.round(answers[np.arange(900) % 3] + rng.normal(0, 0.6, (900, 4)))
    assert choose_k(np.clip(X, 1, 5)).k == 3


@pytest.mark.parametrize("copy_count", [2, 20])
def test_repeating_every_row_does_not_change_the_ranking(copy_count):
    X = scale(load_wine().data)
    once, repeated = choose_k(X), choose_k(np.tile(X, (copy_count, 1)))
    assert (repeated.k, repeated.structure) == (once.k, once.structure)
    np.testing.assert_allclose(repeated.alternatives, once.alternatives, atol=1e-6)


def test_one_heavily_repeated_row_is_a_cluster(make_grid_blobs):
    choice = choose_k(np.vstack([make_grid_blobs(2, 1, 200), np.full((200, 2), 30.0)]))
    assert choice.k == 3
    assert "outlier" not in join_notes(choice)


@pytest.mark.parametrize("k", [2, 3, 4])
def test_parallel_long_clusters(k):
    X = np.random.default_rng(k).normal(size=(300 * k, 2)) * [10, 1]
    X[:, 1] += 8 * (np.arange(len(X)) % k)
    choice = choose_k(X)
    assert (choice.k, choice.structure) == (k, "separated")
    assert "k-means cuts across" in join_notes(choice)


def test_unequal_topics_in_many_dimensions():
    rng = np.random.default_rng(0)
    blocks = [
        normalize(rng.normal(size=(1, 100)))
        + rng.normal(size=(size, 100)) * rng.permutation(0.2 / np.arange(1, 101) ** 0.5)
        for size in (400, 400, 200, 100, 50, 50)
    ]
    choice = choose_k(np.vstack(blocks), metric="cosine")
    assert (choice.k, choice.structure) == (6, "separated")


def test_both_levels_of_a_hierarchy_are_alternatives(make_grid_blobs):
    X = np.vstack([make_grid_blobs(2, 2) + offset for offset in ([0, 0], [90, 0], [45, 80])])
    choice = choose_k(X)
    assert choice.k == 12
    assert 3 in [k for k, _ in choice.alternatives[:3]]
    assert "separated clusters at k=3" in join_notes(choice)


def test_row_order_does_not_matter():
    X = scale(np.random.default_rng(0).lognormal(size=(400, 6)) + np.arange(400)[:, None] % 2)
    forward, backward = choose_k(X), choose_k(X[::-1])
    assert (forward.k, forward.alternatives) == (backward.k, backward.alternatives)


def test_a_near_tie_is_noted_exactly_when_scores_are_close():
    tie_count = 0
    for distance in np.linspace(2, 6, 9):
        X, _ = make_blobs(300, centers=[[0, 0], [distance, 0], [2, 9]], random_state=0)
        choice = choose_k(X)
        best, second = choice.alternatives[:2]
        is_tie = f"near tie with k={second.k}" in join_notes(choice)
        assert is_tie == (second.score >= 0.4 * best.score)
        tie_count += is_tie
    assert 0 < tie_count < 9


def test_sparse_and_dense_formats_get_the_same_ranking(make_grid_blobs):
    X = np.maximum(make_grid_blobs(3, 2) * 0.4 + np.random.default_rng(0).normal(size=(360, 2)), 0)
    dense, compressed = choose_k(X), choose_k(sparse.csr_array(X))
    assert (compressed.k, compressed.structure) == (dense.k, dense.structure)
    assert compressed.alternatives[0].score == pytest.approx(dense.alternatives[0].score, abs=0.05)
