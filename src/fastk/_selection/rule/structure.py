"""Signs that there are clusters at all. Larger values are stronger signs."""

from typing import NamedTuple, Self

import numpy as np

from fastk._data.local import LocalDataset
from fastk._selection.rule.density_dips import DensityDips
from fastk._selection.rule.margins import Margins
from fastk._selection.rule.mixture import Floats, Mixture, compute_components
from fastk._selection.rule.null_models import NullZScores
from fastk._selection.rule.weights import STRUCTURE_THRESHOLD, STRUCTURE_WEIGHTS

_MAX_Z_SCORE = 12  # more is no stronger a sign
_CHANCE_Z_SCORE = 2  # subtracted from the largest of many z-scores
_MAX_SPHERE_RADIUS_DEVIATION = 0.1  # over the mean radius, for points to lie on a sphere
_MIN_ISOLATED_SIZE = 3  # rows in every cluster, for the isolation to count
_ISOLATION_RANGE = (3.5, 35)  # the lower end is that of a uniform interval cut into equal parts


class Candidate(NamedTuple):
    """The k-means fit and the Gaussian mixture at one k."""

    margins: Margins
    mixture: Mixture
    dips: DensityDips


class StructureSigns(NamedTuple):
    """Raw measurements, over all candidates."""

    dip_z_score: float
    isolation: float
    log_elbow: float
    is_curved: bool
    null_z_scores: NullZScores = NullZScores(-np.inf, -np.inf)

    @classmethod
    def measure(
        cls, candidates: list[Candidate], points: Floats, data: LocalDataset, log_elbow: float
    ) -> Self:
        """Measure all but the null models, on the principal components `points` of `data`."""
        all_dips = max(candidate.dips.z_scores.min() for candidate in candidates)
        any_dip = max(candidate.dips.z_scores.max() for candidate in candidates) - _CHANCE_Z_SCORE
        isolation = max(_compute_isolation(points, candidate.margins) for candidate in candidates)
        return cls(max(all_dips, any_dip), isolation, log_elbow, _is_curved(points, data))

    def to_dict(self) -> dict[str, float]:
        """Return each sign on the scale on which it is weighted."""
        # A curved surface has a dip along every chord. Its elliptical reference is curved alike.
        max_dip = self.null_z_scores.elliptical - _CHANCE_Z_SCORE if self.is_curved else np.inf
        isolation = np.clip(self.isolation, *_ISOLATION_RANGE) / _ISOLATION_RANGE[0]
        return {
            "null_models": float(np.clip(self.null_z_scores.every_model, 0, _MAX_Z_SCORE)),
            "density_dips": float(np.clip(min(self.dip_z_score, max_dip), 0, _MAX_Z_SCORE)),
            "isolation": float(np.log(isolation)),
            "log_elbow": self.log_elbow,
        }


def passes_structure_test(signs: dict[str, float]) -> bool:
    """Return whether the weighted sum of `signs` exceeds the threshold."""
    return sum(w * signs[name] for name, w in STRUCTURE_WEIGHTS.items()) > STRUCTURE_THRESHOLD


def _compute_isolation(points: Floats, margins: Margins) -> float:
    """Return the least distance between two k-means clusters over the largest cluster radius."""
    from scipy.spatial.distance import pdist

    if margins.sizes.min() < _MIN_ISOLATED_SIZE:
        return 0.0
    counts, means, scatters = compute_components(points, margins.labels, len(margins.sizes))
    radius = np.sqrt((np.trace(scatters, axis1=1, axis2=2) / counts).max())
    return float(pdist(means).min() / max(radius, np.finfo(np.float64).eps))


def _is_curved(points: Floats, data: LocalDataset) -> bool:
    """Return whether the principal components `points` of `data` lie on an ellipsoid's surface."""
    if data.is_normalized and data.n_features <= points.shape[1]:
        return True
    radii = np.linalg.norm(points / points.std(axis=0), axis=1)
    return points.shape[1] > 1 and bool(radii.std() < _MAX_SPHERE_RADIUS_DEVIATION * radii.mean())
