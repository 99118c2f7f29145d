"""The measurements from which `choose_k` decides: criteria for each k, and signs of structure."""

from typing import NamedTuple

import numpy as np

from fastk._data.local import LocalDataset
from fastk._kmeans.solver import KMeansSolver
from fastk._selection.curvature import compute_sharpness
from fastk._selection.k_grid import find_candidates
from fastk._selection.path import KMeansPath
from fastk._selection.rule.criteria import compute_criteria, compute_icl
from fastk._selection.rule.density_dips import measure_dips
from fastk._selection.rule.duplicates import draw_observations
from fastk._selection.rule.embedding import MAX_COLUMNS, embed_observations
from fastk._selection.rule.margins import Margins, measure_margins
from fastk._selection.rule.mixture import (
    Floats,
    Mixture,
    MixtureSolver,
    compute_components,
    merge_closest_pair,
)
from fastk._selection.rule.null_models import compare_with_null_models
from fastk._selection.rule.sample import CleanSample
from fastk._selection.rule.structure import Candidate, StructureSigns, passes_structure_test

# Seeds the fits, the jitter and the null models, so that a sample has one answer. Affects results.
RULE_SEED = 0
_MAX_OBSERVATIONS, _MAX_OBSERVATION_VALUES = 4000, 2**21
_MIN_OBSERVATIONS_PER_CLUSTER = 10  # overrides both limits

_INITIAL_K_VALUES = frozenset([*range(2, 13), 16, 22])  # candidates whenever they are in the grid
_NOMINEE_COUNT = 3  # further candidates, from each criterion that needs no mixture
_MAX_EXHAUSTIVE_K_VALUES = 30  # of the caller's, for all to be candidates
_MAX_ICL_STEPS = 4  # rounds that add the neighbors of the best ICL

# A mixture also starts from a larger one, if that needs at most these merges and components.
_MAX_MERGES, _MAX_MERGED_COMPONENTS = 6, 40
# The largest candidate up to each of these k also starts from k-means on these whitened principal
# components. That separates long clusters, which plain k-means cuts across.
_WHITENED_STARTS = ((10, slice(None)), (6, slice(None)), (6, slice(0, 1)), (6, slice(1, 2)))


class Evidence(NamedTuple):
    """The inputs of both linear models. It is empty if no k >= 2 can be scored."""

    candidates: dict[int, Candidate]  # by ascending k
    criteria: dict[str, Floats]  # one value for each candidate
    structure_signs: dict[str, float]


def collect_evidence(
    sample: CleanSample,
    path: KMeansPath,
    grid: list[int],
    *,
    is_adaptive: bool,
    needs_exact_signs: bool = False,
) -> Evidence:
    """Measure the promising k in `grid`. If `is_adaptive`, `path` gains fits between them.

    Unless `needs_exact_signs`, signs that pass the structure test may be lower bounds.
    """
    distinct, n_threads = sample.distinct, path.options.n_threads
    k_values = [k for k in grid if 2 <= k <= distinct.n_samples]
    if not k_values:
        return Evidence({}, {}, {})
    rng = np.random.default_rng(RULE_SEED)
    max_rows = _MAX_OBSERVATION_VALUES // min(distinct.n_features, MAX_COLUMNS)
    max_rows = max(min(max_rows, _MAX_OBSERVATIONS), _MIN_OBSERVATIONS_PER_CLUSTER * k_values[-1])
    observations = draw_observations(distinct, sample.unit_weight, max_rows, rng)
    table, points = embed_observations(observations, rng)
    if not points.size:
        return Evidence({}, {}, {})

    search = _CandidateSearch(observations, points, path)
    if not is_adaptive and len(k_values) <= _MAX_EXHAUSTIVE_K_VALUES:
        search.fit_mixtures(set(k_values))
    else:
        search.fit_mixtures(search.nominate(grid, k_values))
        search.ascend_icl(set(range(2, k_values[-1] + 1) if is_adaptive else k_values))
    candidates = {
        k: Candidate(search.get_margins(k), mixture, measure_dips(points, mixture, n_threads))
        for k, mixture in sorted(search.mixtures.items())
    }
    criteria = compute_criteria(candidates, points, path)

    # The null models are slow, and can only raise the signs.
    max_log_elbow = float(criteria["log_elbow"].max())
    signs = StructureSigns.measure(list(candidates.values()), points, distinct, max_log_elbow)
    if needs_exact_signs or not passes_structure_test(signs.to_dict()):
        z_scores = compare_with_null_models(table, distinct.is_normalized, rng, n_threads)
        signs = signs._replace(null_z_scores=z_scores)
    return Evidence(candidates, criteria, signs.to_dict())


class _CandidateSearch:
    """Fits a Gaussian mixture at each promising k."""

    def __init__(self, observations: LocalDataset, points: Floats, path: KMeansPath) -> None:
        self.mixtures: dict[int, Mixture] = {}
        self._observations, self._points, self._path = observations, points, path
        self._solver = MixtureSolver(points, path.options.n_threads)
        self._margins: dict[int, Margins] = {}

    def get_margins(self, k: int) -> Margins:
        """Return the margins of the k-means fit at `k`, measured on first use."""
        if k not in self._margins:
            centers, n_threads = self._path.centers[k], self._path.options.n_threads
            self._margins[k] = measure_margins(self._observations, centers, n_threads)
        return self._margins[k]

    def nominate(self, grid: list[int], k_values: list[int]) -> set[int]:
        """Return the small values of `k_values`, and the best by the cheap criteria."""
        nominees = set(_INITIAL_K_VALUES | find_candidates(self._path, grid))
        indices = np.array([self.get_margins(k).wemmert_gancarski for k in k_values])
        for scores in (indices, compute_sharpness(self._path, k_values, log=True)):
            order = np.argsort(-scores, kind="stable")
            nominees.update(k_values[index] for index in order[:_NOMINEE_COUNT])
        return nominees.intersection(k_values)

    def ascend_icl(self, allowed: set[int]) -> None:
        """Add the `allowed` neighbors of the k with the best ICL, until it has both."""
        for _ in range(_MAX_ICL_STEPS):
            best = max(self.mixtures, key=lambda k: compute_icl(self.mixtures[k]))
            neighbors = ({best - 1, best + 1} & allowed).difference(self.mixtures)
            if not neighbors:
                return
            self._path.fit(neighbors)
            self.fit_mixtures(neighbors)

    def fit_mixtures(self, k_values: set[int]) -> None:
        """Keep the most likely of several starts at each of `k_values`."""
        points = self._points
        for k in sorted(k_values, reverse=True):
            starts = [compute_components(points, self.get_margins(k).labels, k)]
            larger = min((other for other in self.mixtures if other > k), default=None)
            if larger and larger <= min(k + _MAX_MERGES, _MAX_MERGED_COMPONENTS):
                components = self.mixtures[larger].components
                for _ in range(larger - k):
                    components = merge_closest_pair(components)
                starts.append(components)
            for max_k, columns in _WHITENED_STARTS:
                is_due = k <= min(max_k, len(points)) and (larger is None or larger > max_k)
                if is_due and points[:, columns].size:
                    whitened = LocalDataset(points[:, columns] / points[:, columns].std(axis=0))
                    solver = KMeansSolver(whitened, k, n_threads=self._path.options.n_threads)
                    labels = solver.fit(k, np.random.default_rng(RULE_SEED)).labels
                    starts.append(compute_components(points, labels, k))
            mixtures = map(self._solver.fit, starts)
            self.mixtures[k] = max(mixtures, key=lambda mixture: mixture.log_likelihood)
