"""A `KMeans` fitted on every row, from the centers that `choose_k` scored."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastk._data.factory import as_dataset
from fastk._data.local import LocalDataset
from fastk._primitives.assignment import assign_with_distances
from fastk._selection.rule.sample import CleanSample
lazy from fastk.estimators.kmeans import KMeans

# A row is an outlier beyond this multiple of the sample's largest squared distance to a center.
_OUTLIER_DISTANCE_FACTOR = 1.5  # Affects results.
_MAX_OUTLIER_SHARE = (
    0.25  # with more, X is unlike the sample, and has no outliers. Affects results.
)


class ModelFactory(NamedTuple):
    """What `Choice.fit_model` needs."""

    sample: CleanSample
    centers: dict[int, NDArray[np.floating]]  # in `sample.columns`
    parameters: dict[str, Any]  # of `KMeans`

    def fit_model(self, X: Any, k: int, sample_weight: ArrayLike | None) -> KMeans:
        """Fit from `centers[k]`, then reset `init`, so that a refit or a clone starts afresh."""
        if self.sample.outlier_count:
            sample_weight = self._exclude_outliers(X, k, sample_weight)
        model = KMeans(k, init=self.sample.columns.expand(self.centers[k]), **self.parameters)
        model.fit(X, sample_weight=sample_weight)
        model.init = "k-means++"
        return model

    def _exclude_outliers(self, X: Any, k: int, sample_weight: ArrayLike | None) -> Any:
        """Return `sample_weight` with 0 for the outliers, which would attract the centers."""
        centers, n_threads = self.centers[k], self.parameters["n_threads"]
        data = as_dataset(X, sample_weight, metric=self.parameters["metric"], n_threads=n_threads)
        if data.n_features != self.sample.columns.n_features:
            return sample_weight  # `KMeans.fit` raises the error
        max_distance = assign_with_distances(self.sample.distinct, centers, n_threads)[1].max()
        centers, limit = (
            self.sample.columns.expand(centers),
            _OUTLIER_DISTANCE_FACTOR * max_distance,
        )
        is_inlier = data.map_rows(_find_inliers, centers, limit, n_threads=n_threads)
        weights = data.fetch_weights()
        weights = is_inlier * (1.0 if weights is None else weights)
        inlier_share = int((weights > 0).sum()) / data.n_nonzero_weights
        return weights if inlier_share >= 1 - _MAX_OUTLIER_SHARE else sample_weight


def _find_inliers(
    chunk: LocalDataset, centers: NDArray[np.floating], limit: float, n_threads: int | None
) -> NDArray[np.bool_]:
    """Return a mask of the rows whose squared distance to some center is at most `limit`."""
    return assign_with_distances(chunk, centers, n_threads)[1] <= limit
