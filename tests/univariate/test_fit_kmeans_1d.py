import itertools
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastk import fit_kmeans_1d
from fastk._univariate import pruning
from fastk._univariate.sorting import sort_in_parallel, sort_rows

DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(0, 3, n),
    "grid": lambda rng, n: rng.permutation(n).astype(float),
    "duplicates": lambda rng, n: np.r_[0:10, rng.geometric(0.05, n - 10)].astype(float),
    "mostly zeros": lambda rng, n: rng.normal(size=n) * (np.arange(n) % 5 == 0),
    "epoch seconds": lambda rng, n: 1.7e9 + rng.random(n),
    "distant groups": lambda rng, n: rng.choice([-3e9, 0, 1e9], n) + rng.normal(0, 1e-2, n),
    "outliers": lambda rng, n: np.r_[-1e100, 1e50, rng.normal(0, 1e-30, n - 2)],
    "geometric": lambda rng, n: 2.0 ** rng.uniform(-100, 100, n),
}
WEIGHTS = {
    "unweighted": lambda rng, n: np.ones(n),
    "counts": lambda rng, n: np.r_[np.ones(10), rng.integers(0, 4, n - 10)],
    "extreme": lambda rng, n: 10.0 ** rng.uniform(-15, 15, n),
}


def compute_exact_sse(values, weights):
    values, weights = list(map(Fraction, values)), list(map(Fraction, weights))
    mean = sum(w * x for w, x in zip(weights, values, strict=True)) / sum(weights)
    return sum(w * (x - mean) ** 2 for w, x in zip(weights, values, strict=True))


def compute_optimal_inertias(values, weights, max_clusters):
    """Return the optimum for 1 to `max_clusters`, by the O(k * n ** 2) recurrence."""
    order = np.argsort(values)
    values, weights = (array[order][weights[order] > 0] for array in (values, weights))
    # The SSE is the sum of w[i] * w[j] * (x[i] - x[j]) ** 2 over pairs, over the total weight.
    pairs = np.triu(np.outer(weights, weights) * np.subtract.outer(values, values) ** 2)
    sums = pairs[::-1].cumsum(axis=0)[::-1].cumsum(axis=1)
    totals = np.triu(np.broadcast_to(weights, pairs.shape)).cumsum(axis=1)
    sses = np.divide(sums, totals, out=np.full_like(sums, np.inf), where=totals > 0)
    costs = [sses[0]]
    for _ in range(max_clusters - 1):
        costs.append(np.minimum(costs[-1], (costs[-1][:-1, None] + sses[1:]).min(axis=0)))
    return [cost[-1] for cost in costs]


def assert_optimal(result, values, weights, expected):
    distances = np.abs(values[:, None] - result.centers)
    assert_array_equal(distances[np.arange(len(values)), result.labels], distances.min(axis=1))
    assert_array_equal(result.labels, np.searchsorted(result.breaks, values))
    assert result.inertia == pytest.approx(weights @ distances.min(axis=1) ** 2, rel=1e-10, abs=0)
    rounding = weights @ np.spacing(result.centers[result.labels]) ** 2
    assert expected * (1 - 1e-10) <= result.inertia <= expected * (1 + 1e-10) + rounding


@pytest.mark.parametrize("seed", range(10))
def test_inertia_equals_minimum_over_all_labelings(seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=6), rng.integers(1, 9, 6).astype(float)
    expected = min(
        sum(compute_exact_sse(values[labels == j], weights[labels == j]) for j in set(labels))
        for labels in (np.array([0, *rest]) for rest in itertools.product(range(3), repeat=5))
    )
    result = fit_kmeans_1d(values, 3, sample_weight=weights)
    assert_optimal(result, values, weights, float(expected))


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_inertia_equals_quadratic_recurrence(distribution, weighting, cpu_path):
    rng = np.random.default_rng(0)
    for n_values in (12, 60, 250):
        values = DISTRIBUTIONS[distribution](rng, n_values)
        weights = WEIGHTS[weighting](rng, n_values)
        for k, expected in enumerate(compute_optimal_inertias(values, weights, n_values)[:45], 1):
            result = fit_kmeans_1d(values, k, sample_weight=weights)
            assert_optimal(result, values, weights, expected)


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_pruning_keeps_the_optimum(distribution, weighting, monkeypatch):
    monkeypatch.setattr(pruning, "_MIN_SEGMENTS", 16)
    rng = np.random.default_rng(0)
    values, weights = DISTRIBUTIONS[distribution](rng, 3000), WEIGHTS[weighting](rng, 3000)
    for k in (1, 2, 3, 4, 7, 12):
        centers = pruning.find_centers_by_pruning(sort_in_parallel(values, weights, 1), k, 1)
        inertia = weights @ np.abs(values[:, None] - centers).min(axis=1) ** 2
        expected = fit_kmeans_1d(values, k, sample_weight=weights).inertia
        assert inertia == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize("distribution", ["normal", "duplicates", "mostly zeros"])
def test_parallel_sort_orders_values_and_drops_zero_weights(distribution):
    rng = np.random.default_rng(0)
    values = DISTRIBUTIONS[distribution](rng, 300_000).astype(np.float32)
    assert_array_equal(sort_in_parallel(values, None, 2).values, np.sort(values))
    weights = np.abs(values, dtype=float) // 0.5
    expected = sort_rows(values[weights > 0], weights[weights > 0])
    assert_equal(tuple(sort_in_parallel(values, weights, 2)), tuple(expected))


@pytest.mark.parametrize(
    "shape, k", [(200_000, 9), (40_000, 200), ((3, 40_000), 5), ((700, 99), 6)]
)
def test_result_is_bit_identical_at_any_thread_count(shape, k):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=shape).round(4), rng.random(shape)
    results = [fit_kmeans_1d(values, k, sample_weight=weights, n_threads=n) for n in (1, 2, 7)]
    for result in results[1:]:
        assert_equal(vars(result), vars(results[0]))


@pytest.mark.parametrize("weight_shape", [(), (900,), (80, 900)])
@pytest.mark.parametrize("convert", [np.asfortranarray, sparse.csr_array, pd.DataFrame])
def test_each_row_of_batch_equals_separate_fit(convert, weight_shape):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(80, 900)), 1 + rng.random(weight_shape)
    batch = fit_kmeans_1d(convert(values), 5, sample_weight=weights)
    for row in (0, 40, 79):
        row_weights = np.broadcast_to(weights, values.shape)[row]
        expected = fit_kmeans_1d(values[row], 5, sample_weight=row_weights)
        assert_equal({name: value[row] for name, value in vars(batch).items()}, vars(expected))


@pytest.mark.parametrize(
    "convert",
    [
        *(list, tuple, pd.Series, pl.Series, pa.array, sparse.coo_array),
        lambda values: pd.Series(values, dtype="Int64"),
        *(lambda values, t=t: values.astype(t) for t in ("u1", "f2", "f4", ">f8", "g", object)),
    ],
)
def test_every_input_format_gives_same_result(convert):
    values = np.random.default_rng(0).integers(200, size=50)
    assert_equal(vars(fit_kmeans_1d(convert(values), 4)), vars(fit_kmeans_1d(1.0 * values, 4)))


def test_integer_weights_equal_repeated_values():
    rng = np.random.default_rng(0)
    values, counts = rng.normal(size=40_000), rng.integers(0, 4, 40_000)
    weighted = fit_kmeans_1d(values, 6, sample_weight=counts)
    repeated = fit_kmeans_1d(values.repeat(counts), 6)
    assert_allclose(weighted.centers, repeated.centers, rtol=1e-10)
    assert_array_equal(weighted.labels.repeat(counts), repeated.labels)


def test_adjacent_floats_get_separate_clusters():
    values = 1 + np.arange(6) * 2.0**-52
    result = fit_kmeans_1d(values, 6)
    assert_array_equal(result.labels, range(6))
    assert result.inertia == 0


@pytest.mark.parametrize("n_distinct", [1, 3])
@pytest.mark.parametrize("n_values", [9, 40_000])
def test_too_few_distinct_values_repeat_last_center(n_values, n_distinct):
    values = np.arange(n_values) % n_distinct
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({n_distinct}\)"):
        result = fit_kmeans_1d(values, 5)
    assert_array_equal(result.centers, np.minimum(range(5), n_distinct - 1))
    assert_array_equal(result.labels, values)
    assert np.searchsorted(result.breaks, 99) == n_distinct - 1


def test_batch_warning_names_first_problem():
    with pytest.warns(ConvergenceWarning, match="1 of 2 problems: problem 1 has 1"):
        fit_kmeans_1d([[1, 2, 3], [4, 4, 4]], 2)


@pytest.mark.parametrize(
    "values, options, message",
    [
        ([1, np.nan, 3], {}, "NaN, at row 1"),
        (pl.Series([1, 2, None]), {}, "NaN, at row 2"),
        ([[1, 2], [3, np.inf]], {}, "infinity, at row 1, column 1"),
        (np.ma.masked_equal([1, 2, 3], 2), {}, "masked"),
        (["1", "2"], {}, "text"),
        (pd.Series(["1", "2"]), {}, "text"),
        ([1e200, 0], {}, "too large"),
        (2**62 + np.arange(4), {}, "lose precision"),
        ([2**62 + 1, 2.0**62], {}, "lose precision"),
        (2**62 + np.arange(8).reshape(2, 4) + [[0], [-(2**62)]], {}, "lose precision"),
        ([[1, 2, 3], [1e-130, 2e-130, 3e-130]], {}, "Problem 1.*too little"),
        ([], {}, "empty"),
        (pd.Series([], dtype=float), {}, "empty"),
        (3.0, {}, "rank 0"),
        ([1], {}, "n_clusters=2"),
        ([[1], [2], [3]], {}, "pass a column as 1-D"),
        ([1, 2], {"sample_weight": [1, -1]}, "row 1 has -1"),
        ([1, 2], {"sample_weight": [1]}, "shape"),
        ([[1, 2], [3, 4]], {"sample_weight": [[1, 1], [0, 0]]}, "Problem 1.*zero for every"),
        ([1, 2], {"n_threads": 0}, "n_threads"),
    ],
)
def test_invalid_input_error_names_cause(values, options, message):
    with pytest.raises(ValueError, match=message):
        fit_kmeans_1d(values, 2, **options)
