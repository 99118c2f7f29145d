"""Monkeypatches scikit-learn to use fastk. No other module names scikit-learn's private modules."""

import importlib
import threading
from contextlib import AbstractContextManager, ExitStack
from types import ModuleType
from typing import Any

from fastk._kmeans.seeding import kmeans_plusplus
from fastk._metrics.scores import calinski_harabasz_score, davies_bouldin_score
from fastk._metrics.silhouette.exact import silhouette_samples, silhouette_score
lazy from fastk.estimators.bisecting import BisectingKMeans
lazy from fastk.estimators.kmeans import KMeans, k_means
lazy from fastk.estimators.minibatch import MiniBatchKMeans

type _Bindings = dict[tuple[ModuleType, str], Any]  # (module, attribute name) -> value

_originals: _Bindings = {}
_lock = threading.Lock()


def patch_sklearn() -> AbstractContextManager[object]:
    """Make scikit-learn, and whatever imports from it afterwards, use fastk.

    This replaces the k-means estimators and functions of `sklearn.cluster`, and the silhouette,
    Calinski-Harabasz and Davies-Bouldin scores of `sklearn.metrics`. It also affects
    `GaussianMixture`, `KBinsDiscretizer` and the spectral methods, in every thread of this process.

    Returns
    -------
    context manager
        The patch applies immediately. Exiting a `with` block reverts it, unless it was already
        active before this call.

    Examples
    --------
    >>> import fastk, sklearn.cluster
    >>> with patch_sklearn():
    ...     sklearn.cluster.KMeans is fastk.KMeans
    True
    >>> sklearn.cluster.KMeans is fastk.KMeans
    False
    """
    replacements = _collect_replacements()
    exit_stack = ExitStack()
    with _lock:
        if not _originals:
            _originals.update({target: getattr(*target) for target in replacements})
            _apply_bindings(replacements)
            exit_stack.callback(unpatch_sklearn)
    return exit_stack


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`, if it is active. Models that were created under it keep working.

    Examples
    --------
    >>> import fastk, sklearn.cluster
    >>> _ = patch_sklearn()
    >>> unpatch_sklearn()
    >>> sklearn.cluster.KMeans is fastk.KMeans
    False
    """
    with _lock:
        _apply_bindings(_originals)
        _originals.clear()


def _collect_replacements() -> _Bindings:
    """Import every target module now, so that none of them later binds a patched name."""
    scores = (silhouette_samples, silhouette_score, calinski_harabasz_score, davies_bouldin_score)
    # The modules that define these names stay unpatched: pickled scikit-learn models name them.
    targets: dict[str, tuple[Any, ...]] = {
        "sklearn.cluster": (KMeans, MiniBatchKMeans, BisectingKMeans, k_means, kmeans_plusplus),
        "sklearn.metrics": scores,
        "sklearn.metrics.cluster": scores,
        # These hold their own references, through `from ... import`.
        "sklearn.cluster._bicluster": (KMeans, MiniBatchKMeans),
        "sklearn.cluster._spectral": (k_means,),
        "sklearn.mixture._base": (kmeans_plusplus,),
    }
    return {
        (importlib.import_module(module_name), replacement.__name__): replacement
        for module_name, replacements in targets.items()
        for replacement in replacements
    }


def _apply_bindings(bindings: _Bindings) -> None:
    for (module, name), value in bindings.items():
        setattr(module, name, value)
