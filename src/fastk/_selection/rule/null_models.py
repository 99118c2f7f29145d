"""Whether k-means explains more of the data than of references that have no clusters.

A dense reference has exactly the data's covariance, and shares one more property with it: the
marginal distributions, made unimodal (a Gaussian copula), the Mahalanobis radii (heavy tails, a
sphere) or a constant row sum (a Dirichlet distribution). A sparse reference has the data's entries,
shuffled between the rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastk._data.local import LocalDataset
from fastk._kmeans.solver import KMeansSolver
from fastk._runtime.threads import parallel_map
from fastk._selection.rule.embedding import find_principal_axes
from fastk._selection.rule.mixture import Floats

type Sampler = Callable[[np.random.Generator], Floats]

_K_VALUES = (2, 3, 4, 6, 9, 14)
_MIN_ROWS_PER_CLUSTER = 4
_N_INIT, _TOLERANCE = 2, 1e-3  # of each k-means fit
_MAX_ROWS, _MAX_VALUES = 1500, 2**19  # of a dense table
_MAX_DENSE_DIMS, _MAX_SPARSE_DIMS, _ROWS_PER_DIM = 24, 12, 3  # principal components for the fits
_MIN_RELATIVE_DEVIATION = 1e-4  # a component below this fraction of the first is dropped
_MIN_REFERENCES, _MAX_REFERENCES, _TOTAL_REFERENCE_ROWS = 5, 16, 5000  # for each null model
_DATA_FIT_COUNT = 3  # fits of the data, averaged
_MODEL_ERROR = 0.03  # in the logit of the explained variance; added to the sampling error
_MAX_SIMPLEX_VARIANCE_RATIO = 1e-2  # of the two smallest eigenvalues, for a constant row sum
_MAX_SIMPLEX_COLUMNS = 128  # a wider table is not tested for one
_MODE_WINDOW = 0.2  # fraction of a column's values; their shortest interval contains the mode
_SHUFFLE_REPAIR_ROUNDS = 6
_TINY = 1e-12  # keeps quotients of quantities of order 1 finite
_MAX_CONCURRENT_VALUES = 2**20  # in the tables of all concurrent fits. Speed only.


class NullZScores(NamedTuple):
    """By how many standard errors the data exceeds the references, at the best k."""

    every_model: float  # against the null model that fits the data best
    elliptical: float  # against the one that ignores the marginal distributions


def compare_with_null_models(
    table: Any, is_normalized: bool, rng: np.random.Generator, n_threads: int
) -> NullZScores:
    """Compare an `Embedding.table` with every null model that applies to it."""
    if isinstance(table, np.ndarray):
        table = table[: min(_MAX_ROWS, _MAX_VALUES // table.shape[1])]
        observed, *models = _create_dense_samplers(table[:, table.std(axis=0) > 0], rng)
    else:
        observed, *models = _create_sparse_samplers(table, is_normalized)
    row_count = table.shape[0]
    k_values = [k for k in _K_VALUES if k <= max(row_count // _MIN_ROWS_PER_CLUSTER, 2)]
    reference_count = min(max(_TOTAL_REFERENCE_ROWS // row_count, _MIN_REFERENCES), _MAX_REFERENCES)

    def compute_logits(task: tuple[Sampler, np.random.Generator]) -> Floats:
        sampler, generator = task
        points = sampler(generator)
        solver = KMeansSolver(LocalDataset(points), k_values[-1], tol=_TOLERANCE, n_threads=1)
        sse = np.array([solver.fit(k, generator, n_init=_N_INIT).inertia for k in k_values])
        explained = np.clip(points.var(axis=0).sum() - sse / row_count, _TINY, 1 - _TINY)
        logits: Floats = np.log(explained / (1 - explained))
        return logits

    samplers = [observed] * _DATA_FIT_COUNT + models * reference_count
    tasks = zip(samplers, rng.spawn(len(samplers)), strict=True)
    worker_count = min(n_threads, max(_MAX_CONCURRENT_VALUES // table.size, 1))
    logits = np.array(parallel_map(compute_logits, tasks, worker_count))
    references = logits[_DATA_FIT_COUNT:].reshape(reference_count, len(models), len(k_values))
    # So few references give a noisy variance: it is shrunk toward its mean over k.
    variances = references.var(axis=0, ddof=1)
    variances = (variances + variances.mean(axis=1, keepdims=True)) / 2 + _MODEL_ERROR**2
    excess = logits[:_DATA_FIT_COUNT].mean(axis=0) - references.mean(axis=0)
    z_scores = excess / np.sqrt(variances)
    return NullZScores(float(z_scores.min(axis=0).max()), float(z_scores[0].max()))


def _create_dense_samplers(table: Floats, rng: np.random.Generator) -> list[Sampler]:
    """Return samplers of principal components of total variance 1: the data's, then the models'."""
    axes = find_principal_axes(
        table, min(_MAX_DENSE_DIMS, max(len(table) // _ROWS_PER_DIM, 2)), rng
    )
    deviations = (table @ axes).std(axis=0)
    is_kept = deviations > _MIN_RELATIVE_DEVIATION * deviations[0]
    axes, deviations = axes[:, is_kept] / deviations[is_kept], deviations[is_kept]
    deviations *= np.sqrt(len(table)) / np.linalg.norm(deviations)
    whitened = _whiten(table @ axes)
    radii = np.linalg.norm(whitened, axis=1, keepdims=True)

    def draw_elliptical(rng: np.random.Generator) -> Floats:
        points = rng.standard_normal(whitened.shape)
        for _ in range(2):  # whitening perturbs the radii
            norms = np.linalg.norm(points, axis=1, keepdims=True)
            points = _whiten(points * radii / (norms + _TINY))
        scaled: Floats = points * deviations
        return scaled

    def project(draw_table: Sampler) -> Sampler:
        return lambda rng: _whiten(draw_table(rng) @ axes) * deviations

    table_samplers = filter(None, [_create_copula_sampler(table), _create_dirichlet_sampler(table)])
    return [lambda _: whitened * deviations, draw_elliptical, *map(project, table_samplers)]


def _whiten(points: Floats) -> Floats:
    """Return the orthonormal, centered columns that are closest to `points`."""
    centered = points - points.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered)
    scales = np.maximum(eigenvalues, 1e-10 * eigenvalues[-1] + _TINY) ** -0.5
    whitened: Floats = centered @ ((eigenvectors * scales) @ eigenvectors.T)
    return whitened


def _create_copula_sampler(table: Floats) -> Sampler:
    from scipy.special import ndtri

    row_count = len(table)
    order, normal_scores = table.argsort(axis=0, kind="stable"), np.empty(table.shape)
    marginals = np.take_along_axis(table, order, axis=0)
    if table.shape[1] <= _MAX_DENSE_DIMS:
        marginals = np.apply_along_axis(_make_unimodal, 0, marginals)
    quantiles = ndtri((np.arange(row_count) + 0.5) / row_count)
    np.put_along_axis(normal_scores, order, quantiles[:, None], axis=0)
    is_tall = row_count > table.shape[1]
    factor = np.linalg.qr(normal_scores, mode="r") if is_tall else normal_scores

    def draw_copula(rng: np.random.Generator) -> Floats:
        latent = rng.standard_normal((row_count, len(factor)))
        if is_tall and len(factor) <= _MAX_DENSE_DIMS:
            latent = _whiten(latent)
        rows: Floats = (factor.T @ latent.T).T  # column-major, for the sort
        np.put_along_axis(rows, rows.argsort(axis=0), marginals, axis=0)
        return rows

    return draw_copula


def _make_unimodal(values: Floats) -> Floats:
    """Return sorted `values`, respaced so that their density falls away from its highest mode.

    Otherwise the copula would reproduce the clusters that single columns show.
    """
    from scipy.optimize import isotonic_regression

    window = max(int(len(values) * _MODE_WINDOW), 1)
    mode = (values[window:] - values[:-window]).argmin() + window // 2
    spacings = np.diff(values)
    for side in (spacings[:mode][::-1], spacings[mode:]):
        if len(side):
            side[:] = isotonic_regression(side).x
    unimodal: Floats = values[0] + np.cumulative_sum(spacings, include_initial=True)
    return unimodal


def _create_dirichlet_sampler(table: Floats) -> Sampler | None:
    """Return a moment-matched sampler if the rows are shares of a whole, in any column units."""
    if not 2 < table.shape[1] <= min(len(table) - 2, _MAX_SIMPLEX_COLUMNS):
        return None
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(table.T))
    normal = eigenvectors[:, 0] * np.sign(eigenvectors[0, 0])
    if eigenvalues[0] > _MAX_SIMPLEX_VARIANCE_RATIO * eigenvalues[1] or normal.min() < 1e-6:
        return None
    shares = (table - table.min(axis=0)) * normal
    shares /= shares.sum(axis=1).mean()
    means = shares.mean(axis=0)
    concentration = max((means * (1 - means)).sum() / shares.var(axis=0).sum() - 1, 0.01)
    return lambda rng: rng.dirichlet(concentration * means, len(table)) / normal


def _create_sparse_samplers(table: Any, is_normalized: bool) -> list[Sampler]:
    """Return samplers of principal components, in units of the whole table's total variance."""

    def project(rows: Any, rng: np.random.Generator) -> Floats:
        if is_normalized:
            norms = np.sqrt(rows.power(2).sum(axis=1))
            rows = rows.multiply(1 / np.where(norms > 0, norms, 1)[:, None]).tocsr()
        # Frequent columns would otherwise be the leading components, correlated or not.
        energies = rows.power(2).sum(axis=0)
        rows = rows.multiply((energies + energies.mean()) ** -0.5).tocsr()
        variance = np.square(rows.data).sum() / rows.shape[0] - np.square(rows.mean(axis=0)).sum()
        points: Floats = rows @ find_principal_axes(rows, _MAX_SPARSE_DIMS, rng)
        return points / np.sqrt(max(variance, _TINY))

    return [lambda rng: project(table, rng), lambda rng: project(_shuffle_entries(table, rng), rng)]


def _shuffle_entries(table: Any, rng: np.random.Generator) -> Any:
    """Move entries between rows, keeping each column's values and each row's number of entries."""
    from scipy.sparse import csr_array

    entries = table.tocoo()
    rows = rng.permutation(entries.row).astype(np.int64)
    for _ in range(_SHUFFLE_REPAIR_ROUNDS):
        # Entries that share a cell would be summed, so they are shuffled again.
        cells = rows * table.shape[1] + entries.col
        order = np.argsort(cells, kind="stable")
        repeated = order[1:][np.diff(cells[order]) == 0]
        moved = np.union1d(repeated, rng.integers(len(rows), size=2 * len(repeated)))
        rows[moved] = rng.permutation(rows[moved])
    return csr_array((entries.data, (rows, entries.col)), table.shape)
