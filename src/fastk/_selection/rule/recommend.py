"""From evidence to a ranking of k >= 2 and a verdict on the structure."""

from typing import Literal, NamedTuple

import numpy as np

from fastk._data.local import LocalDataset
from fastk._selection.rule.duplicates import is_point_masses
from fastk._selection.rule.evidence import Evidence
from fastk._selection.rule.mixture import Floats
from fastk._selection.rule.structure import Candidate, passes_structure_test
from fastk._selection.rule.weights import CRITERION_WEIGHTS

type Structure = Literal["separated", "overlapping", "none"]

_MIN_ALTERNATIVES, _MAX_ALTERNATIVES = 3, 5
_MIN_PLAUSIBLE_SCORE = 0.01  # a k below it is listed only as another level, or to reach the minimum
_MIN_LEVEL_SHARPNESS = 2  # of the elbow, for a k to be another level of a hierarchy

# The definition of "separated". Two Gaussians that are 5 standard deviations apart have 3% of their
# rows near the boundary.
_MAX_BOUNDARY_SHARE, _MAX_CLUSTER_BOUNDARY_SHARE = 0.03, 0.1  # of all rows; of any one cluster
_MIN_WEMMERT_GANCARSKI = 0.1  # below it, rows are about equally far from all centers
_MIN_DIP_DEPTH = 0.8  # from each component to its nearest, where k-means has no clear margins
_MIN_LABEL_AGREEMENT = 0.8  # fraction of rows on which k-means must agree with such a mixture


class Alternative(NamedTuple):
    """A number of clusters, and its share of the evidence.

    Attributes
    ----------
    k : int
        At least 2.
    score : float
        From 0 to 1. The scores of all candidates sum to 1.

    Examples
    --------
    >>> import fastk
    >>> rows = [[0], [1], [2], [50], [51], [52], [100], [101], [102]]
    >>> fastk.choose_k(rows, random_state=0).alternatives[0].k
    3
    """

    k: int
    score: float


class Recommendation(NamedTuple):
    """The decision."""

    structure: Structure
    alternatives: tuple[Alternative, ...] = ()
    scores: Floats = np.empty(0)  # one for each candidate
    levels: tuple[int, ...] = ()  # other k with separated clusters and a sharp elbow
    is_cut_by_kmeans: bool = False  # k-means does not reproduce the separated clusters


def recommend_k(evidence: Evidence, distinct: LocalDataset) -> Recommendation:
    """Apply the two linear models to the evidence on `distinct`."""
    if not evidence.candidates:
        return Recommendation("none")
    k_values = np.array(list(evidence.candidates))
    has_structure = passes_structure_test(evidence.structure_signs)
    if not has_structure and distinct.n_samples in k_values and is_point_masses(distinct):
        scores = (k_values == distinct.n_samples).astype(np.float64)
        return Recommendation("separated", (Alternative(distinct.n_samples, 1.0),), scores)

    logits = np.sum([w * evidence.criteria[name] for name, w in CRITERION_WEIGHTS.items()], axis=0)
    scores = np.exp(logits - logits.max())
    scores /= scores.sum()
    order = np.argsort(-logits, kind="stable")
    is_level = evidence.criteria["log_elbow"] >= np.log(_MIN_LEVEL_SHARPNESS)
    is_level &= [_has_clear_margins(candidate) for candidate in evidence.candidates.values()]
    is_level[order[0]] = False
    alternatives = tuple(
        Alternative(int(k_values[index]), float(scores[index]))
        for index in _select_alternatives(order, scores, is_level)
    )
    if not has_structure:
        return Recommendation("none", alternatives, scores)

    best = evidence.candidates[alternatives[0].k]
    levels = tuple(k for k, _ in alternatives if k in k_values[is_level])
    if _has_clear_margins(best):
        return Recommendation("separated", alternatives, scores, levels)
    dips = best.dips
    is_nearest_pair = np.isin(dips.distances, dips.compute_component_minima(dips.distances))
    if dips.depths[is_nearest_pair].min() >= _MIN_DIP_DEPTH:
        is_cut = _compute_label_agreement(best) < _MIN_LABEL_AGREEMENT
        return Recommendation("separated", alternatives, scores, levels, is_cut)
    return Recommendation("overlapping", alternatives, scores, levels)


def _select_alternatives(order: np.ndarray, scores: Floats, is_level: np.ndarray) -> list[int]:
    """Return a subsequence of `order`: the plausible candidates and the levels of a hierarchy."""
    ranks = np.arange(len(order))
    is_plausible = scores[order] >= _MIN_PLAUSIBLE_SCORE
    # Priority 0: plausible and among the best. 1: a level. 2: any other plausible k. 3: the rest.
    priorities = np.select(
        [is_plausible & (ranks < _MIN_ALTERNATIVES), is_level[order], is_plausible], [0, 1, 2], 3
    )
    count = np.clip((priorities < 3).sum(), _MIN_ALTERNATIVES, _MAX_ALTERNATIVES)
    return list(order[np.sort(np.argsort(priorities, kind="stable")[:count])])


def _has_clear_margins(candidate: Candidate) -> bool:
    _, sizes, boundary_sizes, wemmert_gancarski = candidate.margins
    return bool(
        wemmert_gancarski >= _MIN_WEMMERT_GANCARSKI
        and boundary_sizes.sum() <= _MAX_BOUNDARY_SHARE * sizes.sum()
        and (boundary_sizes <= _MAX_CLUSTER_BOUNDARY_SHARE * sizes).all()
    )


def _compute_label_agreement(candidate: Candidate) -> float:
    """Return the fraction of rows that are in the majority component of their k-means cluster."""
    k, labels = len(candidate.margins.sizes), candidate.margins.labels.astype(np.int64)
    contingency = np.bincount(labels * k + candidate.mixture.labels, minlength=k * k)
    return float(contingency.reshape(k, k).max(axis=1).sum() / len(labels))
