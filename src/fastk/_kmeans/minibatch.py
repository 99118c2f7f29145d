"""Mini-batch k-means (Sculley 2010). For the same seed, the random draws match scikit-learn's.

Two rules differ: reassignment keeps isolated centers, and `fit` ends by filling empty clusters.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastk._data.columns import FIT_PASSES, ColumnSubset, drop_unused_columns
from fastk._data.local import LocalDataset
from fastk._kmeans.relocation import relocate_empty_clusters
from fastk._primitives.assignment import assign_labels, assign_with_distances, compute_inertia
from fastk._primitives.screening import create_single_pass_screen
from fastk._primitives.statistics import compute_statistics
from fastk._runtime import dispatch
from fastk._runtime.threads import resolve_thread_count
from fastk._runtime.validation import Rng

type LogCallback = Callable[[str], None] | None
type Initializer = Callable[[LocalDataset], NDArray[np.float64]]

REASSIGNMENT_PERIOD = 10  # rows per center between checks, as in scikit-learn. Affects results.
EMPTY_CHECK_ROWS = 64  # rows per center sampled by `may_have_empty_clusters`. Speed only.

# A center is isolated if the nearest other center is farther than this multiple of the
# root-mean-square distance from a row to its center. Uniform data gives at most sqrt(12) = 3.5.
# Affects results.
ISOLATION_RATIO = 5


class MiniBatchState(NamedTuple):
    """The state that is carried from one step to the next."""

    centers: NDArray[np.floating]
    counts: NDArray[np.float64]  # cumulative weight assigned to each center
    lengths: NDArray[np.float64]  # norms of the means before normalization, for metric="cosine"
    n_unchecked: int  # rows processed since the last reassignment check

    @classmethod
    def from_centers(
        cls, centers: NDArray[np.floating], dtype: np.dtype[np.floating]
    ) -> MiniBatchState:
        """Return the initial state. For float32, `centers` is clipped to its range and cast."""
        if dtype == np.float32:
            centers = centers.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
        return cls(centers, np.zeros(len(centers)), np.ones(len(centers)), 0)


def restrict_state(
    state: MiniBatchState, data: LocalDataset, n_threads: int | None
) -> tuple[MiniBatchState, LocalDataset, ColumnSubset]:
    """Return `state` and `data` in the columns that either uses, and those columns."""
    data, columns = drop_unused_columns(
        data, len(state.centers), n_threads, given=state.centers, n_passes=FIT_PASSES
    )
    return state._replace(centers=columns.restrict(state.centers)), data, columns


class MiniBatchSolver:
    """Runs update steps on batches drawn from `data`. The initial `state` is not modified.

    A center whose count is below `reassignment_ratio` times the largest count is moved to a random
    row, unless it is isolated and its cluster is not empty.
    """

    def __init__(
        self,
        state: MiniBatchState,
        data: LocalDataset,
        reassignment_ratio: float,
        rng: Rng,
        log: LogCallback,
        n_threads: int | None,
    ) -> None:
        self._data, self._rng, self._log = data, rng, log
        self._reassignment_ratio = reassignment_ratio
        self._n_threads = resolve_thread_count(n_threads)
        self._counts, self._lengths = np.array(state.counts), np.array(state.lengths)
        self._n_unchecked, self._dtype = state.n_unchecked, state.centers.dtype
        self._kernel = dispatch.core.MiniBatch(
            data.matrix_view,
            state.centers,
            self._counts,
            self._lengths if data.is_normalized else None,
        )

    def get_state(self) -> MiniBatchState:
        """Return the current state, with the float64 centers cast to their initial dtype."""
        centers = self._kernel.centers.astype(self._dtype, copy=False)
        return MiniBatchState(centers, self._counts, self._lengths, self._n_unchecked)

    def run_step(self, batch: LocalDataset, nominal_size: int) -> tuple[float, float]:
        """Update the centers; return the batch's prior inertia and the total squared shift."""
        self._n_unchecked += nominal_size
        period = REASSIGNMENT_PERIOD * len(self._counts)
        is_check_due = self._n_unchecked >= period or not self._counts.all()
        screen = create_single_pass_screen(batch, self._kernel.centers, self._n_threads)
        _, inertia, shift = self._kernel.run_step(screen)
        if is_check_due:
            self._n_unchecked = 0
            shift += self._reassign_centers(batch, inertia)
        return inertia, shift

    def _reassign_centers(self, batch: LocalDataset, batch_inertia: float) -> float:
        """Move low-count centers to random rows of `batch`; return the total squared shift."""
        counts = self._counts
        is_low_count = counts < self._reassignment_ratio * counts.max()
        if np.count_nonzero(is_low_count) > batch.n_samples // 2:
            is_low_count[np.argsort(counts)[batch.n_samples // 2 :]] = False
        (moved,) = is_low_count.nonzero()
        if 0 < moved.size < len(counts):
            weight = batch.n_samples if batch.weights is None else batch.weights.sum()
            moved = np.setdiff1d(moved, self._find_isolated(is_low_count, batch_inertia / weight))
        if not moved.size:
            return 0.0
        if self._log:
            self._log(f"[MiniBatchKMeans] Reassigning {moved.size} cluster centers.")
        points = batch.gather_dense(self._rng.choice(batch.n_samples, moved.size, replace=False))
        shift = 0.0
        for center, point in zip(moved, points, strict=True):
            shift += self._kernel.replace_center(int(center), point)
        # Use the smallest retained count, so that they are not reassigned again immediately.
        counts[moved] = counts[~is_low_count].min(initial=counts.max())
        return shift

    def _find_isolated(self, is_low_count: NDArray[np.bool_], mean_inertia: float) -> list[int]:
        """Return the low-count, non-empty centers that are far from every retained center."""
        centers, threshold = self._kernel.centers, ISOLATION_RATIO**2 * mean_inertia
        queries = LocalDataset(centers[is_low_count])
        _, squared_distances = assign_with_distances(
            queries, centers[~is_low_count], self._n_threads
        )
        candidates = np.flatnonzero(is_low_count)[squared_distances > threshold]
        isolated: list[int] = []
        # Of several candidates near each other, the one with the largest count is kept.
        for center in candidates[np.argsort(-self._counts[candidates], kind="stable")]:
            squared_distances = np.square(centers[isolated] - centers[center]).sum(axis=1)
            is_far = (squared_distances > threshold).all()
            if is_far and (self._counts[center] or self._has_rows[center]):
                isolated.append(center)
        return isolated

    @functools.cached_property
    def _has_rows(self) -> NDArray[np.bool_]:
        """Whether each center has rows in the full dataset, which the batches may have missed."""
        labels = assign_labels(self._data, self._kernel.centers, self._n_threads)
        return sum_cluster_weights(self._data, labels, len(self._counts)) > 0


class BatchSampler:
    """Samples rows with replacement. Rows of weight 0 are excluded, also from `n_samples`."""

    def __init__(self, data: LocalDataset, rng: Rng) -> None:
        self.data, self._rng = data, rng
        self._weighted_indices = None if data.weights is None else np.flatnonzero(data.weights)
        self.n_samples = (
            data.n_samples if self._weighted_indices is None else len(self._weighted_indices)
        )

    def sample_uniform(self, size: int) -> LocalDataset:
        """Return `size` rows sampled uniformly, with their weights."""
        rows = self._rng.choice(self.n_samples, size)
        return self.data.take(
            rows if self._weighted_indices is None else self._weighted_indices[rows]
        )

    def sample_weighted(self, size: int) -> LocalDataset:
        """Return `size` rows sampled in proportion to their weights, as an unweighted batch."""
        uniforms = self._rng.random(size)
        if self.data.weights is None:
            return self.data.select_rows((uniforms * self.n_samples).astype(np.intp))
        return self.data.without_weights().select_rows(self._cdf.searchsorted(uniforms, "right"))

    def get_all_rows(self) -> LocalDataset:
        """Return all rows with weight > 0."""
        return self.data if self.n_samples == self.data.n_samples else self.data.drop_zero_weights()

    def sample_for_seeding(self, size: int) -> LocalDataset:
        """Return a uniform sample of `size` rows, or all rows if `size >= n_samples`."""
        return self.sample_uniform(size) if size < self.n_samples else self.get_all_rows()

    @functools.cached_property
    def _cdf(self) -> NDArray[np.float64]:
        assert self.data.weights is not None
        cdf = np.cumsum(self.data.weights)
        cdf /= cdf[-1]
        return cdf


def select_best_init(
    sampler: BatchSampler,
    init_centers: Initializer,
    n_init: int,
    size: int,
    log: LogCallback,
    n_threads: int | None,
) -> NDArray[np.float64]:
    """Initialize on `n_init` samples; return the centers of lowest validation inertia."""
    validation_data = sampler.sample_uniform(size)
    if n_init == 1 and not log:
        return init_centers(sampler.sample_for_seeding(size))
    best_inertia = math.inf
    for init_index in range(1, n_init + 1):
        centers = init_centers(sampler.sample_for_seeding(size))
        inertia = compute_inertia(validation_data, centers, n_threads)
        if log:
            log(f"Inertia for init {init_index}/{n_init}: {inertia}")
        if inertia < best_inertia:
            best_centers, best_inertia = centers, inertia
    return best_centers


def compute_mean_variance(data: LocalDataset, n_threads: int | None) -> float:
    """Return the weighted variance, averaged over features."""
    n_features = (data.source_columns or data).n_features
    statistics = compute_statistics(data, np.zeros(data.n_samples, np.int32), 1, n_threads)
    return float(statistics.scatters[0] / (statistics.weights[0] * n_features))


class MiniBatchResult(NamedTuple):
    n_steps: int
    mean_inertia: float  # per unit of weight; exponentially weighted average (EWA) over batches
    converged: bool


def run_minibatch_steps(
    solver: MiniBatchSolver,
    sampler: BatchSampler,
    batch_size: int,
    max_iter: int,
    threshold: float,
    max_no_improvement: float,
    log: LogCallback,
) -> MiniBatchResult:
    """Run steps until `shift <= threshold` (if positive), or the EWA inertia stops improving."""
    max_steps = max_iter * sampler.n_samples // batch_size
    alpha = min(1.0, 2 * batch_size / (sampler.n_samples + 1))
    ewa_inertia, best_ewa_inertia, n_no_improvement = 0.0, math.inf, 0
    for step in range(1, max_steps + 1):
        inertia, shift = solver.run_step(sampler.sample_weighted(batch_size), batch_size)
        mean_inertia = inertia / batch_size
        # Step 1 measures only the initial centers, so the average starts at step 2.
        ewa_inertia = (
            mean_inertia if step <= 2 else ewa_inertia * (1 - alpha) + mean_inertia * alpha
        )
        if log:
            log(
                f"Minibatch step {step}/{max_steps}: mean batch inertia: {mean_inertia}, "
                f"ewa inertia: {ewa_inertia}"
            )
        if step == 1:
            continue
        if ewa_inertia < best_ewa_inertia:
            best_ewa_inertia, n_no_improvement = ewa_inertia, 0
        else:
            n_no_improvement += 1
        is_shift_small = threshold > 0 and shift <= threshold
        if is_shift_small or n_no_improvement >= max_no_improvement:
            if log:
                reason = (
                    "small centers change" if is_shift_small else "lack of improvement in inertia"
                )
                log(f"Converged ({reason}) at step {step}/{max_steps}")
            return MiniBatchResult(step, ewa_inertia, True)
    return MiniBatchResult(max_steps, ewa_inertia, False)


def sum_cluster_weights(
    data: LocalDataset, labels: NDArray[np.int32], n_clusters: int
) -> NDArray[np.float64]:
    """Return the total sample weight of each cluster."""
    return np.bincount(labels, data.weights, n_clusters).astype(np.float64)


def may_have_empty_clusters(
    data: LocalDataset, centers: NDArray[np.floating], n_threads: int | None
) -> bool:
    """Return False if every center has rows in a strided sample, which avoids a full pass."""
    n_nonzero_weights, n_clusters = data.n_nonzero_weights, len(centers)
    ranks = np.arange(
        0, n_nonzero_weights, max(1, n_nonzero_weights // (EMPTY_CHECK_ROWS * n_clusters))
    )
    sample = data.select_rows(data.get_weighted_indices(ranks))
    return not sum_cluster_weights(
        sample, assign_labels(sample, centers, n_threads), n_clusters
    ).all()


class LabelResult(NamedTuple):
    labels: NDArray[np.int32]
    inertia: float


def label_rows(
    data: LocalDataset, centers: NDArray[np.floating], n_threads: int | None
) -> LabelResult:
    labels, squared_distances = assign_with_distances(data, centers, n_threads)
    return LabelResult(labels, data.compute_weighted_sum(squared_distances))


def fill_empty_clusters(
    state: MiniBatchState, data: LocalDataset, n_threads: int | None
) -> tuple[MiniBatchState, LabelResult, int]:
    """Move the centers of empty clusters to the farthest rows, while distinct rows remain.

    Returns the state (the same object if no center moved), its labels, and the empty cluster count.
    """
    while True:  # a moved center can take all the rows of another
        labeling = label_rows(data, state.centers, n_threads)
        weights = sum_cluster_weights(data, labeling.labels, len(state.centers))
        if weights.all():
            return state, labeling, 0
        labels, centers = labeling.labels.copy(), state.centers.copy()
        relocate_empty_clusters(data, n_threads, centers.astype(np.float64), labels, weights)
        rows = np.flatnonzero(labels != labeling.labels)
        moved, first_indices = np.unique(labels[rows], return_index=True)
        centers[moved] = data.gather_dense(rows[first_indices])
        if np.array_equal(centers, state.centers):
            return state, labeling, int(np.count_nonzero(weights == 0))
        counts, lengths = state.counts.copy(), state.lengths.copy()
        counts[moved], lengths[moved] = counts[weights > 0].min(), 1
        state = state._replace(centers=centers, counts=counts, lengths=lengths)
