import tracemalloc

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score, silhouette_score

import fastk


def notes_of(choice):
    return " ".join(choice.notes)


def topics(n_topics):
    """Sparse word counts: each document draws most of its words from its topic's twenty."""
    rng = np.random.default_rng(0)
    rates = np.repeat(np.eye(n_topics), 20, axis=1)[np.arange(600) % n_topics] + 0.01
    return sparse.csr_array(rng.poisson(rates))


def test_clear_blobs_need_no_notes(make_grid_blobs):
    X = make_grid_blobs(3, 3)
    choice = fastk.choose_k(X, random_state=0)
    assert set(choice.picks.values()) == {choice.k} == {9}
    assert choice.notes == ()
    assert isinstance(choice.model, fastk.KMeans)
    oracle.assert_nearest_labels(X, choice.model.cluster_centers_, choice.model.labels_)
    for curve, score in [
        (choice.silhouette, silhouette_score),
        (choice.calinski_harabasz, calinski_harabasz_score),
        (choice.davies_bouldin, davies_bouldin_score),
    ]:
        assert curve.scores[curve.k_values == 9] == pytest.approx(score(X, choice.model.labels_))


@pytest.mark.parametrize(("k", "n_features"), [(2, 64), (7, 5), (12, 16), (30, 8)])
def test_mixtures_of_unequal_sizes(k, n_features):
    rng = np.random.default_rng(k)
    rows = np.repeat(rng.normal(scale=10, size=(k, n_features)), rng.integers(15, 150, k), axis=0)
    assert fastk.choose_k(rows + rng.normal(size=rows.shape), random_state=0).k == k


def test_noise_has_no_structure(noise):
    choice = fastk.choose_k(noise, random_state=0)
    assert choice.k == choice.model.n_clusters == 1
    assert "No cluster structure" in notes_of(choice)


def test_a_range_without_one_is_honoured(noise):
    choice = fastk.choose_k(noise, range(2, 6), random_state=0)
    assert 2 <= choice.k <= 5
    assert "No cluster structure" in notes_of(choice)


def test_overlapping_clusters_are_found_and_called_so():
    X = np.random.default_rng(0).normal(size=(2000, 8))
    X[::2] += 1.1
    choice = fastk.choose_k(X, range(1, 9), random_state=0)
    assert choice.k == 2
    assert "overlap" in notes_of(choice)


def test_a_long_cluster_is_not_counted_twice():
    X = np.random.default_rng(0).normal(size=(6000, 2))
    X[:4000, 1] *= 3
    X[4000:, 0] += 6
    choice = fastk.choose_k(X, range(1, 9), random_state=0)
    assert (choice.log_elbow.k > 2, choice.k) == (True, 2)


def test_a_small_cluster_beside_a_large_one_is_kept():
    X = np.random.default_rng(0).normal(size=(8000, 8))
    X[:60, 0] += 12
    assert fastk.choose_k(X, range(1, 6), random_state=0).k == 2


def test_groups_of_clusters_give_a_coarse_alternative(make_grid_blobs):
    X = np.vstack([make_grid_blobs(3, 1), make_grid_blobs(3, 1) + 200])
    choice = fastk.choose_k(X, random_state=0)
    assert choice.k == 6
    assert "separated clusters at k=2" in notes_of(choice)


@pytest.mark.parametrize("k_values", [range(2, 10), range(9, 15), range(2, 8)])
def test_a_pick_at_the_edge_is_noted(make_grid_blobs, k_values):
    assert "edge of the range" in notes_of(
        fastk.choose_k(make_grid_blobs(3, 3), k_values, random_state=0)
    )


def test_a_dominant_column_is_named_and_stays_text(make_grid_blobs):
    frame = pd.DataFrame(make_grid_blobs(2, 2) * [1, 1000], columns=["age", "<script>pay"])
    choice = fastk.choose_k(frame, random_state=0)
    assert "Column '<script>pay' dominates" in notes_of(choice)
    assert "&lt;script&gt;pay" in choice._repr_html_()
    assert "<script>" not in choice._repr_html_()
    assert list(choice.model.feature_names_in_) == list(frame.columns)


def test_sparse_data_goes_without_the_gap():
    choice = fastk.choose_k(topics(6), random_state=0)
    assert (choice.k, choice.gap) == (6, None)
    assert "gap statistic was left out" in notes_of(choice)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_cosine_ignores_length_and_empty_rows(layout):
    lengths = (
        np.random.default_rng(0).lognormal(sigma=2, size=(600, 1)) * (np.arange(600) > 40)[:, None]
    )
    choice = fastk.choose_k(layout(topics(5).toarray() * lengths), metric="cosine", random_state=0)
    assert (choice.k, choice.model.metric, len(choice.model.labels_)) == (5, "cosine", 600)


def test_random_directions_have_no_structure():
    X = np.random.default_rng(0).normal(size=(500, 12))
    assert fastk.choose_k(X, metric="cosine", random_state=0).k == 1


def test_far_from_the_origin(make_grid_blobs):
    X = np.column_stack([make_grid_blobs(2, 2) + 1.7e9, np.full(240, 1.7e18)])
    assert set(fastk.choose_k(X, random_state=0).picks.values()) == {4}


def test_a_memmap_is_sampled_and_never_copied(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(20, size=(200_000, 128), dtype=np.uint8)
    X += rng.integers(200, size=(5, 128), dtype=np.uint8)[np.arange(len(X)) % 5]
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    fastk.choose_k(X[:50])  # so that imports are not counted
    tracemalloc.start()
    choice = fastk.choose_k(mapped, range(1, 8), sample_size=500, n_refs=3, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (choice.k, len(choice.model.labels_)) == (5, 200_000)
    assert "sample of 500 of the 200,000 rows" in notes_of(choice)
    assert peak < 2 * X.nbytes  # as float32 it would take four times


def test_wide_data_gets_its_gap_from_fewer_rows():
    choice = fastk.choose_k(oracle.make_blobs(1200, 600, 3), range(1, 5), n_refs=3, random_state=0)
    assert (choice.k, choice.gap.k, choice.gap.n_samples) == (3, 3, 1000)
    assert "gap statistic was measured on a random sample of 1,000" in notes_of(choice)


def test_threads_give_the_same_bits():
    X = oracle.make_blobs(6000, 6, 5)
    one, two = (fastk.choose_k(X, range(1, 9), random_state=0, n_threads=n) for n in (1, 2))
    assert repr(one) == repr(two)
    np.testing.assert_array_equal(one.model.cluster_centers_, two.model.cluster_centers_)
    for name in "elbow", "gap", "silhouette", "calinski_harabasz", "davies_bouldin":
        np.testing.assert_array_equal(getattr(one, name).scores, getattr(two, name).scores)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "manhattan"}, "metric"),
        ({"sample_size": 0}, "sample_size"),
        ({"n_refs": 1}, "n_refs"),
        ({"X": np.zeros((5, 2)), "metric": "cosine"}, "zero"),
    ],
)
def test_bad_input_is_named(petals, arguments, message):
    with pytest.raises(ValueError, match=message):
        fastk.choose_k(**{"X": petals} | arguments)


def test_scores_do_not_depend_on_the_seed_when_every_row_is_used():
    X = np.random.default_rng(0).lognormal(size=(300, 6))
    first, *others = (fastk.choose_k(X, random_state=seed).alternatives for seed in (0, 1, None))
    assert others == [first, first]
