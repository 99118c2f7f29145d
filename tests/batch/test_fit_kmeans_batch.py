import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastk import KMeans, fit_kmeans_batch
from fastk._batch import fit


def make_problems(shape, dtype=np.float64):
    """Return problems whose offsets, scales and numbers of duplicates differ widely."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    X[::3] = X[::3].round(1)
    X[1::4] += 1e4
    return (X * 10.0 ** rng.integers(-12, 12, (len(X), 1, 1))).astype(dtype)


def assert_equals_separate_fits(X, k, weights=None, inits=None, **options):
    init = options.pop("init", "k-means++")
    result = fit_kmeans_batch(
        X,
        k,
        sample_weight=weights,
        init=init if inits is None else inits,
        random_state=0,
        **options,
    )
    for i, seed in enumerate(result.seeds):
        model = KMeans(k, init=init if inits is None else inits[i], random_state=seed, **options)
        model.fit(X[i], sample_weight=None if weights is None else weights[i])
        assert_array_equal(result.centers[i], model.cluster_centers_)
        assert_array_equal(result.labels[i], model.labels_, strict=True)
        assert result.inertia[i] == model.inertia_
        assert (result.n_iter[i], result.converged[i]) == (model.n_iter_, model.converged_)
    return result


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "n_samples, n_features, k",
    [
        (9, 2, 1),
        (100, 2, 4),
        (600, 3, 40),
        (70, 17, 5),
        (40, 130, 6),
        (50, 60, 3),
        (90, 40, 64),
        (2100, 1, 128),
    ],
)
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_each_problem_equals_separate_fit(n_samples, n_features, k, dtype, metric, cpu_path):
    X = make_problems((16, n_samples, n_features), dtype)
    X += 0 if metric == "euclidean" else np.abs(X).max(axis=(1, 2), keepdims=True)
    options = {"metric": metric, "max_iter": 9, "n_threads": 1}
    assert assert_equals_separate_fits(X, k, **options).centers.dtype == dtype
    weights = (
        np.random.default_rng(0).integers(4, size=X.shape[:2]) * np.logspace(0, 30, 16)[:, None]
    )
    weights[2] = 1
    assert_equals_separate_fits(X, k, weights, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"n_init": 40},  # draws more than one state of the generator
        {"tol": 0.1},
        {"max_iter": 1},
        {"init": "random"},
        {"init": "canopy"},
        {"init": lambda X, k, random_state: X[random_state.permutation(len(X))[:k]]},
        {"init": np.zeros((5, 3))},  # relocates empty clusters
        {"inits": make_problems((20, 60, 3))[:, :5]},
        {"inits": list(make_problems((20, 60, 3))[:, :5]), "metric": "cosine"},
    ],
)
def test_options_have_their_meaning_in_kmeans(options):
    assert_equals_separate_fits(make_problems((20, 60, 3)), 5, **options)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8", "f2", "u1", "i8"])
def test_small_arrays_share_kernels(dtype, metric, monkeypatch):
    monkeypatch.delattr(fit, "fit_problem")
    X = np.random.default_rng(0).integers(9, size=(30, 50, 2)).astype(dtype)
    assert_equals_separate_fits(X, 3, np.ones((30, 1)) + X[:, :, 0], metric=metric)
    assert_equals_separate_fits(list(X), 3, inits=1 + X[:, :3], metric=metric)


@pytest.mark.parametrize("n_samples", [50, 20_000])
def test_strided_views_are_only_read(n_samples):
    vectors = np.random.default_rng(0).random((n_samples, 20), np.float32)
    vectors.flags.writeable = False
    assert_equals_separate_fits(vectors.reshape(n_samples, 5, 4).swapaxes(0, 1), 20, max_iter=5)
    assert_equals_separate_fits(vectors.reshape(n_samples, 4, 5).T.swapaxes(1, 2), 3, max_iter=5)


def test_list_may_mix_lengths_and_types():
    rng = np.random.default_rng(0)
    converters = [np.asarray, np.float32, np.asarray, pd.DataFrame, sparse.csr_array]
    X = [converters[i % 5](rng.normal(size=(20 + i % 3, 2))) for i in range(40)]
    weights = [rng.random(matrix.shape[0]) for matrix in X]
    assert assert_equals_separate_fits(X, 3, weights).centers.dtype == np.float64


def test_weights_may_be_shared():
    X, weights = make_problems((6, 6, 2)), np.arange(6)
    shared = fit_kmeans_batch(X, 2, sample_weight=weights.tolist(), random_state=0)
    assert_equal(vars(shared), vars(assert_equals_separate_fits(X, 2, [weights] * 6)))


@pytest.mark.parametrize("shape", [(500, 40, 2), (3, 9000, 8), (1, 9000, 8)])
def test_result_is_bit_identical_at_any_thread_count(shape):
    X = make_problems(shape)
    results = [fit_kmeans_batch(X, 6, max_iter=9, random_state=0, n_threads=n) for n in (1, 2, 7)]
    for result in results[1:]:
        assert_equal(vars(result), vars(results[0]))


def test_seeds_are_the_documented_draws():
    expected = (np.random.RandomState(3).random(5) * 2**32).astype(np.uint32)
    assert_array_equal(fit_kmeans_batch(np.ones((5, 1, 1)), 1, random_state=3).seeds, expected)


def test_one_warning_names_first_problem_with_too_few_distinct_rows():
    X = make_problems((9, 20, 2))
    X[[4, 7]] = 5
    with pytest.warns(ConvergenceWarning, match="2 of 9 problems: problem 4 has 1") as record:
        fit_kmeans_batch(X, 3)
    assert len(record) == 1


@pytest.mark.parametrize("convert", [np.array, list])
@pytest.mark.parametrize(
    "argument, position, value, message",
    [
        ("X", (13, 1), np.nan, "NaN, at row 13, column 1"),
        ("X", (13, 0), 1e200, "too large"),
        ("X", ..., 1e-130 * np.arange(20)[:, None], "too little"),
        ("sample_weight", 13, -1, "row 13 has -1"),
        ("sample_weight", ..., 0, "zero for every row"),
        ("init", (1, 1), np.inf, "init contains infinity"),
    ],
)
def test_invalid_value_error_names_problem(argument, position, value, message, convert):
    arguments = {"X": make_problems((9, 20, 2)), "sample_weight": np.ones((9, 20))}
    arguments["X"][2] = 0  # passes a validation, which must not cover the later problems
    if argument == "init":
        arguments["init"] = np.ones((9, 2, 2))
    arguments[argument][5][position] = value
    with pytest.raises(ValueError, match=f"^Problem 5: .*{message}"):
        fit_kmeans_batch(n_clusters=2, **{name: convert(a) for name, a in arguments.items()})


@pytest.mark.parametrize(
    "X, options, message",
    [
        (np.eye(3), {}, r"shape \(3, 3\)"),
        ([], {}, "no problem"),
        ([np.eye(3), np.eye(4)], {}, "Problem 1: X has 4 features, but problem 0 has 3"),
        ([np.eye(3), np.eye(3)[:1]], {}, "Problem 1: n_samples=1"),
        ([np.eye(3), np.zeros((3, 3))], {"metric": "cosine"}, "Problem 1: .*all zeros"),
        ([np.eye(3), 2**62 + np.eye(3, dtype=int)], {}, "Problem 1: .*lose precision"),
        ([np.eye(3)] * 2, {"sample_weight": np.ones((3, 3))}, "entries for 3 problems"),
        ([np.eye(3)] * 2, {"sample_weight": [[1, 1, 1], [1, 1]]}, "Problem 1: sample_weight"),
        ([np.eye(3)] * 2, {"init": np.eye(3)}, "Problem 0: .*initial centers"),
        *(
            ([np.eye(3)], {name: value}, f"^{name}")
            for name, value in {"init": "x", "n_init": 0, "tol": -1, "metric": "l1"}.items()
        ),
    ],
)
def test_invalid_argument_error_names_cause(X, options, message):
    with pytest.raises(ValueError, match=message):
        fit_kmeans_batch(X, 2, **options)
