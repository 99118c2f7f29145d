"""Fast, exact k-means on a CPU, and an easy way to choose k."""

from fastk._canopy.canopy import Canopies, canopy
from fastk._inspection.alignment import align_labels, align_model
from fastk._inspection.bootstrap import compute_stability
from fastk._inspection.describe import describe_clusters
from fastk._inspection.plot import plot_clusters
from fastk._inspection.profile import ClusterProfile
from fastk._inspection.stability import ClusterStability
from fastk._kmeans.seeding import kmeans_plusplus
from fastk._metrics.scores import calinski_harabasz_score, davies_bouldin_score
from fastk._metrics.silhouette.estimate import SilhouetteEstimate, silhouette_estimate
from fastk._metrics.silhouette.exact import silhouette_samples, silhouette_score
from fastk._metrics.silhouette.plot import plot_silhouette
from fastk._patching import patch_sklearn, unpatch_sklearn
from fastk._primitives.assignment import assign
from fastk._primitives.distances import pairwise_distances
from fastk._primitives.statistics import update_centers
from fastk._runtime.config import __version__, show_config
from fastk._selection.choice import Choice
from fastk._selection.choose import choose_k
from fastk._selection.curve import Curve
from fastk._selection.elbow import ElbowCurve, elbow
from fastk._selection.gap import GapCurve, gap_statistic
from fastk._selection.rule.recommend import Alternative
from fastk._selection.silhouette import silhouette_sweep
from fastk._univariate.fit import KMeans1DResult, fit_kmeans_1d

# These import scikit-learn or SciPy, which are slow to load.
lazy from fastk import vq
lazy from fastk._batch.fit import KMeansBatchResult, fit_kmeans_batch
lazy from fastk.estimators.bisecting import BisectingKMeans
lazy from fastk.estimators.constrained import ConstrainedKMeans
lazy from fastk.estimators.kmeans import KMeans, k_means
lazy from fastk.estimators.minibatch import MiniBatchKMeans

__all__ = [
    "Alternative",
    "BisectingKMeans",
    "Canopies",
    "Choice",
    "ClusterProfile",
    "ClusterStability",
    "ConstrainedKMeans",
    "Curve",
    "ElbowCurve",
    "GapCurve",
    "KMeans",
    "KMeans1DResult",
    "KMeansBatchResult",
    "MiniBatchKMeans",
    "SilhouetteEstimate",
    "__version__",
    "align_labels",
    "align_model",
    "assign",
    "calinski_harabasz_score",
    "canopy",
    "choose_k",
    "compute_stability",
    "davies_bouldin_score",
    "describe_clusters",
    "elbow",
    "fit_kmeans_1d",
    "fit_kmeans_batch",
    "gap_statistic",
    "k_means",
    "kmeans_plusplus",
    "pairwise_distances",
    "patch_sklearn",
    "plot_clusters",
    "plot_silhouette",
    "show_config",
    "silhouette_estimate",
    "silhouette_samples",
    "silhouette_score",
    "silhouette_sweep",
    "unpatch_sklearn",
    "update_centers",
    "vq",
]
