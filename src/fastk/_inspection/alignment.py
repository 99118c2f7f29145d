"""Renumbers clusters to match a reference, so that their numbers survive a refit."""

import copy
import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.optimize import linear_sum_assignment
lazy from sklearn.utils.validation import check_is_fitted

from fastk._data.local import as_local_dataset
from fastk._data.storage import is_dask, reject_chunked
from fastk._inspection.clustering import read_labels
from fastk._inspection.contingency import compute_contingency
from fastk._primitives.distances import pairwise_distances
from fastk._runtime.validation import check_memory
lazy from fastk.estimators._base import CenterEstimator

_NOISE_LABEL = -1  # scikit-learn's label for a row that is in no cluster

# The fitted attributes, of any estimator, that have one entry for each cluster.
_PER_CLUSTER_ATTRIBUTES = ("cluster_centers_", "_counts", "_lengths")
_PER_CLUSTER_PARAMETERS = ("size_min", "size_max")  # likewise, unless they are scalars


def align_labels(
    labels: ArrayLike, reference_labels: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> NDArray[Any]:
    """Rename the clusters of `labels`, so that the most rows have their label in the reference.

    Clusters are matched one to one, so the partition doesn't change. If the reference has more
    clusters, some of its labels are not used. If it has fewer, the unmatched clusters get the
    numbers after its largest, or the names "new 1", "new 2" and so on if its labels are not
    numbers. The label -1 means noise, as in DBSCAN: it is kept, and is matched with no cluster.

    Parameters
    ----------
    labels, reference_labels : array-like of shape (n_samples,)
        Two clusterings of the same rows, in the same order, as any sortable values.
    sample_weight : array-like of shape (n_samples,), optional

    Returns
    -------
    ndarray of shape (n_samples,)

    Examples
    --------
    >>> align_labels([2, 2, 0, 0, 1], [0, 0, 1, 1, 1])
    array([0, 0, 1, 1, 2])
    >>> align_labels([1, 1, 0], ["loyal", "loyal", "lapsed"]).tolist()
    ['loyal', 'loyal', 'lapsed']
    """
    reject_chunked("labels", labels)
    reject_chunked("reference_labels", reference_labels)
    labels, reference_labels = np.asanyarray(labels), np.asanyarray(reference_labels)
    n_samples = labels.size
    if not n_samples or {labels.shape, reference_labels.shape} - {(n_samples,), (n_samples, 1)}:
        raise ValueError(
            "labels and reference_labels must have one entry for each of the same rows, got shapes "
            f"{labels.shape} and {reference_labels.shape}. For different rows, use align_model."
        )
    weights = as_local_dataset(np.broadcast_to(0.0, (n_samples, 1)), sample_weight).weights
    codes, names = read_labels(labels, n_samples)
    reference_codes, reference_names = read_labels(reference_labels, n_samples)

    check_memory(32 * len(names) * len(reference_names), "Use fewer distinct labels.")
    table = compute_contingency(codes, reference_codes, weights)
    overlaps = np.zeros((len(names), len(reference_names)))
    overlaps[table.rows, table.columns] = table.totals
    clusters, targets = (np.flatnonzero(x != _NOISE_LABEL) for x in (names, reference_names))
    rows, columns = linear_sum_assignment(overlaps[np.ix_(clusters, targets)], maximize=True)

    unmatched, noise = np.delete(clusters, rows), np.flatnonzero(names == _NOISE_LABEL)
    new_names = _create_names(reference_names, len(unmatched), has_noise=bool(noise.size))
    indices = np.empty(len(names), np.intp)
    indices[clusters[rows]] = targets[columns]
    indices[[*unmatched, *noise]] = len(reference_names) + np.arange(len(new_names))
    all_names = np.array([*reference_names.tolist(), *new_names]) if new_names else reference_names
    aligned: NDArray[Any] = all_names[indices][codes]
    return aligned


def _create_names(used_names: NDArray[Any], count: int, *, has_noise: bool) -> list[Any]:
    """Return `count` labels that are not in `used_names`, then the noise label if `has_noise`."""
    used = used_names.tolist()
    if isinstance(used[-1], int | float):
        first = max(int(used[-1]) + 1, 0)
        return [*range(first, first + count), *[_NOISE_LABEL] * has_noise]
    names = (name for i in itertools.count(1) if (name := f"new {i}") not in used)
    return [*itertools.islice(names, count), *[str(_NOISE_LABEL)] * has_noise]


def align_model[Model: CenterEstimator](model: Model, reference_model: Any) -> Model:
    """Return a copy of `model` in which each cluster has the number of its match in the reference.

    Centers are matched one to one, with the least total squared distance (cosine distance for a
    cosine model). The copy's centers, `labels_`, predictions and further `partial_fit` calls all
    use the new numbers, which still run from 0 to `n_clusters - 1`. So if `model` has more clusters
    than the reference, the unmatched ones get the last numbers. If it has fewer, a cluster whose
    match has a number beyond that range gets an unused one.

    `predict` resolves a tie by the lowest new number. For a row that is exactly as far from two
    different centers, such as a row of zeros in a cosine model, it may differ from `labels_`.

    Parameters
    ----------
    model : KMeans, MiniBatchKMeans, BisectingKMeans or ConstrainedKMeans
        A fitted fastk estimator. It is not modified. Size limits follow their clusters, and fixed
        centers are renumbered like the others.
    reference_model : estimator
        Any fitted model with `cluster_centers_`, in the same features and units as `model`.

    Returns
    -------
    estimator of the class of `model`

    Examples
    --------
    >>> import fastk
    >>> old = fastk.KMeans(2, init=[[0], [9]]).fit([[0], [2], [10], [12]])
    >>> new = fastk.KMeans(2, init=[[9], [0]]).fit([[1], [3], [11], [13]])
    >>> new.labels_.tolist(), align_model(new, old).labels_.tolist()
    ([1, 1, 0, 0], [0, 0, 1, 1])
    """
    if not isinstance(model, CenterEstimator):
        raise TypeError(
            "model must be fastk's KMeans or another of its estimators, got "
            f"{type(model).__module__}.{type(model).__name__}. Pass the last step of a pipeline; "
            "for another clusterer, use align_labels."
        )
    centers, reference_centers = _read_centers(model, reference_model)
    metric = "cosine" if model.metric == "cosine" else "sqeuclidean"
    costs = pairwise_distances(centers, reference_centers, metric, n_threads=model.n_threads)
    clusters, matches = linear_sum_assignment(costs)
    numbers = np.full(len(centers), len(centers), np.int32)
    numbers[clusters] = matches
    is_unnumbered = numbers >= len(centers)
    numbers[is_unnumbered] = np.setdiff1d(np.arange(len(centers)), numbers)
    # Rows go to the first of several equal centers, so equal centers must keep their order.
    groups = np.unique(centers, axis=0, return_inverse=True)[1]
    numbers[np.argsort(groups, kind="stable")] = numbers[np.lexsort((numbers, groups))]
    return _renumber_clusters(model, numbers)


def _read_centers(model: CenterEstimator, reference_model: Any) -> list[NDArray[np.float64]]:
    """Return the centers of both models, after checking that they have the same features."""
    check_is_fitted(model, "cluster_centers_")
    if not hasattr(reference_model, "cluster_centers_"):
        raise TypeError(
            "reference_model must be a fitted model with cluster_centers_, but this "
            f"{type(reference_model).__name__} has none."
        )
    models = {"model": model, "reference_model": reference_model}
    centers = []
    for name, estimator in models.items():
        data = as_local_dataset(estimator.cluster_centers_, name=f"{name}.cluster_centers_")
        data.check_values()
        centers.append(data.gather_dense(slice(None)))
    if (actual := centers[0].shape[1]) != (expected := centers[1].shape[1]):
        raise ValueError(f"model has {actual} features, but reference_model has {expected}.")
    names = (getattr(estimator, "feature_names_in_", ()) for estimator in models.values())
    for name, reference_name in zip(*names, strict=False):
        if name != reference_name:
            raise ValueError(
                "model and reference_model must have the same feature names, in the same order: "
                f"got {name!r} and {reference_name!r}."
            )
    return centers


def _renumber_clusters[Model: CenterEstimator](model: Model, numbers: NDArray[np.int32]) -> Model:
    """Return a copy of `model` in which cluster j has become cluster `numbers[j]`."""
    result, attributes = copy.deepcopy(model), vars(model)
    for name in attributes.keys() & _PER_CLUSTER_ATTRIBUTES:
        setattr(result, name, attributes[name][np.argsort(numbers)])
    for name in attributes.keys() & _PER_CLUSTER_PARAMETERS:
        if np.ndim(attributes[name]):
            setattr(result, name, np.asarray(attributes[name])[np.argsort(numbers)])
    if (labels := attributes.get("labels_")) is not None:
        result.labels_ = (
            labels.map_blocks(numbers.take, dtype=np.int32) if is_dask(labels) else numbers[labels]
        )
    if (children := vars(result).get("_split_children")) is not None:
        is_leaf = children < 0  # a leaf is stored as ~label
        children[is_leaf] = ~numbers[~children[is_leaf]]
    return result
