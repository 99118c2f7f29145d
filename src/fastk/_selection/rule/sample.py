"""The rows on which `choose_k` decides, and their k-means fits."""

from typing import NamedTuple

import numpy as np

from fastk._data.columns import FIT_PASSES, ColumnSubset, drop_unused_columns
from fastk._data.local import LocalDataset
from fastk._runtime.progress import ProgressCallback
from fastk._runtime.validation import Rng
from fastk._selection.k_grid import MAX_DEFAULT_K, compute_max_k, fit_k_grid
from fastk._selection.path import FitOptions, KMeansPath
from fastk._selection.rule.duplicates import (
    count_observations,
    detach_rows,
    estimate_unit_weight,
    is_point_masses,
    split_rows,
)
from fastk._selection.rule.outliers import find_outliers

# For few rows, the default range reaches clusters of this many rows, up to this many clusters.
_SMALL_CLUSTER_ROWS, _MAX_SMALL_CLUSTERS = 3, 10


class CleanSample(NamedTuple):
    """Distinct rows without outliers, in an order that depends on their values alone."""

    distinct: LocalDataset
    columns: ColumnSubset  # those that `distinct` keeps
    unit_weight: float  # of one independent observation
    outlier_count: int  # distinct rows that were removed

    def fit_path(
        self,
        k_values: list[int] | None,
        options: FitOptions,
        rng: Rng,
        report_progress: ProgressCallback,
    ) -> tuple[KMeansPath, list[int]]:
        """Call `fit_k_grid`. `k_values` may exceed the number of distinct rows."""
        count = count_observations(self.distinct, self.unit_weight)
        max_k = max(compute_max_k(count), min(count // _SMALL_CLUSTER_ROWS, _MAX_SMALL_CLUSTERS))
        if is_point_masses(self.distinct):
            max_k = self.distinct.n_samples
        data = split_rows(self.distinct, max(k_values or [1]))
        return fit_k_grid(
            data,
            k_values,
            options,
            rng,
            report_progress,
            for_elbows=True,
            max_k=max_k,
            row_count=self.distinct.n_samples,
        )


def clean_sample(distinct: LocalDataset, row_count: int, n_threads: int) -> CleanSample:
    """Remove outliers and unused columns from what `merge_duplicates` made of `row_count` rows."""
    unit_weight = estimate_unit_weight(distinct, row_count)
    is_outlier = find_outliers(distinct, unit_weight, n_threads)
    if is_outlier.any():
        inliers = distinct.take(np.flatnonzero(~is_outlier))
        distinct = detach_rows(inliers, inliers.weights)
    # With these many centers, every column that `KMeansPath` would drop is dropped here.
    distinct, columns = drop_unused_columns(distinct, MAX_DEFAULT_K, n_threads, n_passes=FIT_PASSES)
    return CleanSample(distinct, columns, unit_weight, int(is_outlier.sum()))
