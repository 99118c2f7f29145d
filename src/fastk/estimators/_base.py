"""The estimators' base class: scikit-learn's conventions, and inference from the centers."""

import operator
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from fastk._data.base import Dataset
from fastk._data.columns import restrict_to_used_columns
from fastk._data.conversion import check_values
from fastk._data.factory import as_dataset
from fastk._data.local import LocalDataset, as_local_dataset
from fastk._data.numeric import is_supported_dtype
from fastk._data.storage import is_dask
from fastk._primitives.assignment import assign_labels, compute_inertia
from fastk._primitives.distances import pairwise_distances
from fastk._runtime.validation import KMEANS_METRICS, check_option

# Increment this when the pickled attributes change, and have `__setstate__` convert the older ones.
PICKLE_FORMAT = 2

_MAX_LISTED_NAMES = 5  # feature names per list in an error message, as in scikit-learn


class CenterEstimator(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ClusterMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """A clusterer whose model is `cluster_centers_`."""

    _estimator_type = "clusterer"  # read by yellowbrick

    metric = "euclidean"
    n_threads: int | None
    cluster_centers_: NDArray[np.floating]
    labels_: NDArray[np.int32]
    n_features_in_: int

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        raise NotImplementedError

    def fit_predict(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.int32]:
        """Fit, and return `labels_`. The arguments are those of `fit`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.floating]:
        """Fit, and return `transform(X)`. The arguments are those of `fit`."""
        return self.fit(X, sample_weight=sample_weight)._compute_distances(X)

    def predict(self, X: Any) -> NDArray[np.int32]:
        """Return the index of the nearest center to each row of X. Ties go to the lowest index."""
        data = self._read_for_fitted_model(self._read_dataset, X, check_center_values=False)
        if isinstance(data, LocalDataset):  # validated lazily: a scan costs as much as a few rows
            return assign_labels(
                data, self.cluster_centers_, self.n_threads, self._check_center_values
            )
        self._check_center_values()
        return data.map_rows(assign_labels, self.cluster_centers_, n_threads=self.n_threads)

    def transform(self, X: Any) -> NDArray[np.floating]:
        """Return the distance from each row of X to each center, in the model's metric."""
        return self._compute_distances(X)

    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the negative inertia of X about the centers, weighted by `sample_weight`."""
        data = self._read_for_fitted_model(self._read_dataset, X, sample_weight)
        sse = data.reduce(
            compute_inertia, operator.add, self.cluster_centers_, n_threads=self.n_threads
        )
        return -self._convert_inertia(sse)

    def _compute_distances(self, X: Any) -> NDArray[np.floating]:
        return self._read_for_fitted_model(self._read_dataset, X).map_rows(
            _compute_center_distances, self.cluster_centers_, self.metric, n_threads=self.n_threads
        )

    def _convert_inertia(self, sse: float) -> float:
        """Convert `sse` to `metric`: for unit vectors, the cosine distance is ‖x - c‖² / 2."""
        return sse / 2 if self.metric == "cosine" else sse

    def _read_local_dataset(self, X: Any, sample_weight: ArrayLike | None = None) -> LocalDataset:
        metric = check_option("metric", self.metric, KMEANS_METRICS)
        return as_local_dataset(X, sample_weight, metric=metric, n_threads=self.n_threads)

    def _read_dataset(self, X: Any, sample_weight: ArrayLike | None = None) -> Dataset:
        metric = check_option("metric", self.metric, KMEANS_METRICS)
        return as_dataset(X, sample_weight, metric=metric, n_threads=self.n_threads)

    def _read_for_fitted_model[DatasetType: Dataset](
        self,
        read_dataset: Callable[..., DatasetType],
        X: Any,
        sample_weight: ArrayLike | None = None,
        *,
        check_center_values: bool = True,
    ) -> DatasetType:
        """Read X with `read_dataset`, and check that it has the features seen in `fit`."""
        if "cluster_centers_" not in vars(self):
            check_is_fitted(self, "cluster_centers_")
        self._check_center_type()
        if check_center_values:
            self._check_center_values()
        data = read_dataset(X, sample_weight)
        self._check_feature_names(data)
        n_features = self.cluster_centers_.shape[1]
        if data.n_features != n_features:
            raise ValueError(
                f"X has {data.n_features} features, but {type(self).__name__} is expecting "
                f"{n_features} features as input."
            )
        return data

    def _check_center_type(self) -> None:
        """Check the type of `cluster_centers_`, which callers may assign or modify after `fit`."""
        centers = self.cluster_centers_
        if not (
            isinstance(centers, np.ndarray)
            and centers.ndim == 2
            and is_supported_dtype(centers.dtype)
        ):
            raise TypeError(
                "cluster_centers_ must be a 2D NumPy array of real numbers: assign "
                f"np.asarray(centers, dtype=float). Got {type(centers).__name__}."
            )

    def _check_center_values(self) -> None:
        check_values(self.cluster_centers_, "cluster_centers_", self.n_threads)

    def _check_feature_names(self, data: Dataset) -> None:
        """Compare with `feature_names_in_`, using the messages that scikit-learn's tools match."""
        actual, fitted = _get_string_names(data), vars(self).get("feature_names_in_")
        expected = None if fitted is None else list(fitted)
        if actual == expected:
            return
        if actual and expected:
            raise ValueError(_describe_name_mismatch(expected, actual))
        estimator = type(self).__name__
        warnings.warn(
            f"X has feature names, but {estimator} was fitted without feature names"
            if actual
            else f"X does not have valid feature names, but {estimator} was fitted with "
            "feature names",
            UserWarning,
            stacklevel=4,
        )

    def _set_fitted(self, data: Dataset, **attributes: Any) -> Self:
        """Set all fitted attributes at once, so that a failed fit leaves the model unchanged."""
        names = _get_string_names(data)
        feature_names = None if names is None else np.array(names, dtype=object)
        return self._set_attributes(
            attributes | {"n_features_in_": data.n_features, "feature_names_in_": feature_names}
        )

    def _set_attributes(self, attributes: dict[str, Any]) -> Self:
        """Set `attributes`. None deletes an attribute, so that no stale value remains."""
        self.__dict__.update(attributes)
        for name, value in attributes.items():
            if value is None:
                delattr(self, name)
        return self

    def _print_iteration(self, iteration: int, inertia: float) -> None:
        if iteration == 0:
            print("Initialization complete")
        print(f"Iteration {iteration}, inertia {self._convert_inertia(inertia)}.")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __getstate__(self) -> dict[str, Any]:
        """Omit Dask `labels_`, whose task graph references the data or the Dask cluster."""
        state: dict[str, Any] = super().__getstate__() | {"_pickle_format": PICKLE_FORMAT}
        return {name: value for name, value in state.items() if not is_dask(value)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_pickle_format"] > PICKLE_FORMAT:
            raise ValueError(
                f"This model was saved in format {state['_pickle_format']}, but this fastk reads "
                f"formats up to {PICKLE_FORMAT}. Upgrade fastk."
            )
        super().__setstate__(state)
        del self._pickle_format

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _get_string_names(data: Dataset) -> list[Any] | None:
    """Return the feature names if all are strings: scikit-learn's convention ignores any others."""
    if data.feature_names is None:
        return None
    is_string = {issubclass(name_type, str) for name_type in set(map(type, data.feature_names))}
    if len(is_string) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names. Convert "
            "them with X.columns = X.columns.astype(str)."
        )
    return list(data.feature_names) if True in is_string else None


def _describe_name_mismatch(expected: list[str], actual: list[str]) -> str:
    lines = []
    for heading, names in (
        ("unseen at fit time", sorted(set(actual) - set(expected))),
        ("seen at fit time, yet now missing", sorted(set(expected) - set(actual))),
    ):
        if names:
            if len(names) > _MAX_LISTED_NAMES:
                names = [*names[:_MAX_LISTED_NAMES], "..."]
            lines += [f"Feature names {heading}:", *(f"- {name}" for name in names)]
    lines = lines or ["Feature names must be in the same order as they were in fit."]
    summary = "The feature names should match those that were passed during fit."
    return "\n".join([summary, *lines, ""])


def _compute_center_distances(
    data: LocalDataset, centers: NDArray[np.floating], metric: str, n_threads: int | None
) -> NDArray[np.floating]:
    data, centers = restrict_to_used_columns(data, centers, n_threads)
    distances = pairwise_distances(data, centers, metric, n_threads=n_threads)
    return distances.astype(data.dtype, copy=False)
