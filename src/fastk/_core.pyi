"""The compiled kernels; each is documented where kernels/ defines it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type _Doubles = NDArray[np.float64]
type _Points = NDArray[np.floating]
type _Labels = NDArray[np.int32]
type _Indices = NDArray[np.int64]

class ThreadPool:
    size: int
    is_busy: bool
    estimated_cycles: float
    def __init__(
        self, size: int, submit: Callable[..., None], poll: Callable[[], None]
    ) -> None: ...

class MatrixView:
    has_packed_columns: bool
    def __init__(
        self,
        matrix: Any,
        weights: _Doubles | None,
        scales: _Doubles | None,
        validate: Callable[[], None] | None,
        row_indices: NDArray[np.int64] | None = None,
    ) -> None: ...
    def set_source_columns(self, columns: NDArray[np.int64], n_source_features: int) -> None: ...
    def gather_dense(self, indices: NDArray[np.int64]) -> _Doubles: ...

class RowKernel:
    def __init__(self, rows: MatrixView, pool: ThreadPool) -> None: ...

class RowScanner(RowKernel):
    def find_extremes(self) -> tuple[float, slice, float]: ...
    def compute_inverse_norms(self) -> tuple[_Doubles, bool]: ...
    def copy_rows(self, dtype: np.dtype[Any]) -> NDArray[Any]: ...

def is_canonical_csr(indptr: _Labels, indices: _Labels, n_columns: int) -> bool: ...

class TreeDescent(RowKernel):
    def find_leaves(self, centers: _Points, children: NDArray[np.int64]) -> _Labels: ...

class SparseGather:
    nnz: int
    def __init__(self, matrix: Any, indices: NDArray[np.int64]) -> None: ...
    def copy_rows(self, pool: ThreadPool) -> tuple[NDArray[Any], _Labels, _Labels]: ...

class ColumnSet:
    def __init__(self, n_features: int, pool: ThreadPool) -> None: ...
    def add_columns(self, matrix: MatrixView) -> None: ...
    def count_columns(self) -> int: ...
    def list_columns(self) -> NDArray[np.int64]: ...
    def renumber_columns(self, matrix: MatrixView) -> NDArray[np.int32]: ...

class AssignedDistances(RowKernel):
    def compute_assigned_distances(self, points: _Points, labels: _Labels) -> _Doubles: ...

MAX_HASHED_ROWS: int

class DistinctRowFinder(RowKernel):
    def find_distinct_rows(self) -> tuple[_Indices, _Labels]: ...

class KdTree:
    order: _Indices
    boxes: _Doubles
    def __init__(
        self,
        rows: MatrixView,
        pool: ThreadPool,
        split_features: _Indices,
        max_leaf_rows: int,
        is_aligned: bool,
    ) -> None: ...
    def build(self) -> int: ...

class RowIndex:
    tree: KdTree
    def __init__(self, tree: KdTree, min_clusters: int) -> None: ...

class Screen:
    max_code: int
    max_dimensions: int
    index: RowIndex | None
    is_quantized: bool
    def __init__(
        self,
        rows: MatrixView,
        pool: ThreadPool,
        reference: MatrixView,
        max_bytes: float,
        is_quantized: bool,
    ) -> None: ...

MIN_GROUP_SIZE: int

def assign_screened(screen: Screen, centers: _Points) -> _Labels: ...

class SubspaceIteration:
    def compute_axes(
        self,
        points: NDArray[np.float32],
        n_fitted: int,
        n_axes: int,
        n_iterations: int,
        pool: ThreadPool,
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]: ...

PROJECTION_MARGIN: float

class Projection:
    n_dimensions: int
    def __init__(
        self, source: Screen, axes: NDArray[np.int8], scales: NDArray[np.float32], capacity: int
    ) -> None: ...

class DirectAssignment(RowKernel):
    def assign_rows(
        self,
        centers: _Points,
        return_distances: bool,
        validate_centers: Callable[[], None] | None = None,
    ) -> tuple[_Labels, _Doubles]: ...

class ScreenedNearestCenters:
    def __init__(self, screen: Screen, centers: _Points, n_nearest: int) -> None: ...
    def find_nearest(self) -> tuple[_Labels, _Doubles]: ...

class StreamedNearestCenters:
    def __init__(
        self, rows: MatrixView, pool: ThreadPool, centers: MatrixView, n_nearest: int
    ) -> None: ...
    def find_nearest(self) -> tuple[_Labels, _Doubles]: ...

class BatchTreeAssignment(RowKernel):
    def assign_rows(self, centers: _Points) -> _Labels: ...

class ClusterAccumulator:
    def __init__(self, rows: MatrixView, pool: ThreadPool, capacity: int) -> None: ...
    def compute_statistics(
        self, labels: _Labels
    ) -> tuple[_Doubles, _Doubles, _Doubles, _Doubles]: ...

class Seeding:
    def __init__(
        self, screen: Screen, n_clusters: int, n_trials: int, uses_blocks: bool = False
    ) -> None: ...
    def draw_from_source(self, source: MatrixView, inverse: _Labels) -> None: ...
    def select_centers(
        self,
        uniforms: _Doubles,
        initial_centers: _Points | None = None,
        labels: _Labels | None = None,
    ) -> tuple[_Doubles, NDArray[np.int64]]: ...

class LloydBackend: ...

class LocalBackend(LloydBackend):
    def __init__(
        self,
        screen: Screen,
        capacity: int,
        max_groups: int,
        use_max_groups: bool,
        create_projection: Callable[..., Projection | None],
        relocation: Callable[[_Doubles, _Labels, _Doubles], bool],
    ) -> None: ...
    def take_labels(self) -> _Labels: ...

class ChunkAssignment:
    def __init__(
        self,
        screen: Screen,
        capacity: int,
        max_groups: int,
        use_max_groups: bool,
        create_projection: Callable[..., Projection | None],
    ) -> None: ...
    def assign_rows(self, centers: _Doubles, is_first: bool) -> _Labels: ...
    def sum_changes(self) -> tuple[_Doubles, _Doubles, _Doubles, _Doubles]: ...

class CallbackBackend(LloydBackend):
    def __init__(self, remote: Any, pool: ThreadPool, capacity: int, n_features: int) -> None: ...

class TransportSolver:
    def __init__(self, screen: Screen, lower: _Indices, upper: _Indices) -> None: ...
    def assign_rows(self, centers: _Points) -> _Labels: ...

class ConstrainedBackend(LloydBackend):
    saved_labels: _Labels
    def __init__(
        self,
        solver: TransportSolver,
        n_fixed: int,
        relocation: Callable[[_Doubles, _Labels, _Doubles], bool],
    ) -> None: ...

class Lloyd:
    threshold: float
    def __init__(
        self,
        backend: LloydBackend,
        max_iter: int,
        tol: float,
        threshold: float | None,
        is_float32: bool,
        is_normalized: bool,
        report: Callable[[int, float], None] | None,
    ) -> None: ...

class MultiStart:
    def __init__(self, lloyd: Lloyd) -> None: ...
    def reset_best(self) -> None: ...
    def run_from_centers(self, centers: _Points) -> None: ...
    def run_from_seedings(self, seeding: Seeding, uniforms: _Doubles) -> None: ...
    def refine_best(self, depth: int, seed: int) -> None: ...
    def get_result(self) -> tuple[_Doubles, dict[str, Any]]: ...

class MiniBatch:
    centers: _Doubles
    def __init__(
        self, rows: MatrixView, centers: _Points, counts: _Doubles, lengths: _Doubles | None
    ) -> None: ...
    def replace_center(self, j: int, center: _Doubles) -> float: ...
    def run_step(self, screen: Screen) -> tuple[float, float, float]: ...
    def round_to_float32(self) -> None: ...

class PairKernel:
    def __init__(
        self, queries: MatrixView, references: MatrixView, metric: str, pool: ThreadPool
    ) -> None: ...

class DistanceMatrix(PairKernel):
    def fill_matrix(
        self, out: _Points, query_indices: _Indices | None = None, transpose: bool = False
    ) -> float: ...

class BlockSums(PairKernel):
    def sum_distance_blocks(
        self,
        query_indices: _Indices,
        reference_indices: _Indices,
        blocks: _Indices,
        n_sums: int,
        report_progress: Callable[[float], None],
    ) -> _Doubles: ...

class MultiLabelingSums(PairKernel):
    def sum_by_labeling(
        self,
        query_indices: _Indices,
        reference_indices: _Indices,
        segment_stops: _Indices,
        segment_clusters: _Labels,
        n_clusters: int,
        report_progress: Callable[[float], None],
    ) -> _Doubles: ...

class PrecomputedSums(RowKernel):
    def sum_precomputed_rows(
        self, query_indices: _Indices, labels: _Labels, n_clusters: int
    ) -> _Doubles: ...

class Moments(RowKernel):
    def compute_moments(
        self,
        row_indices: _Indices,
        segment_stops: _Indices,
        segment_labels: _Labels,
        origins: _Points,
        is_manhattan: bool,
    ) -> tuple[_Doubles, _Doubles]: ...

class ClusterPruner:
    def mark_candidates(
        self,
        distances: _Doubles,
        dispersions: _Doubles,
        labels: _Labels,
        mean_error: float,
        is_manhattan: bool,
        pool: ThreadPool,
    ) -> NDArray[np.bool_]: ...

class RadiusSearch(PairKernel):
    def __init__(
        self,
        rows: MatrixView,
        pool: ThreadPool,
        metric: str,
        split_features: _Indices,
        tree_order: _Indices | None,
        boxes: _Doubles,
    ) -> None: ...
    def query_radius(self, row_index: int, radius: float) -> _Indices: ...
    def compute_cover(
        self, visit_order: _Indices | None, radius: float, max_centers: int
    ) -> _Indices: ...

class GaussianKernel:
    def __init__(self, points: _Doubles, pool: ThreadPool) -> None: ...

class MixtureExpectation(GaussianKernel):
    def compute_statistics(
        self, means: _Doubles, whiteners: _Doubles, log_scales: _Doubles, log_background: float
    ) -> tuple[_Doubles, _Doubles, _Labels]: ...

class CylinderHistograms(GaussianKernel):
    def count_points(
        self,
        means: _Doubles,
        whiteners: _Doubles,
        axes: _Doubles,
        ranges: _Doubles,
        n_bins: int,
        squared_radius: float,
    ) -> _Doubles: ...

class SegmentSummarizer:
    def summarize(
        self,
        values: _Points,
        weights: _Doubles | None,
        starts: _Indices,
        ends: _Indices,
        pool: ThreadPool,
    ) -> _Doubles: ...

class BreakLabeler:
    def assign_labels(
        self,
        rows: MatrixView,
        weights: _Doubles | None,
        centers: _Doubles,
        breaks: _Doubles,
        labels: _Labels,
        pool: ThreadPool,
    ) -> _Doubles: ...

class OptimalPartition:
    def __init__(self, pool: ThreadPool, capacity: int) -> None: ...
    def compute_prefix_costs(
        self, weights: _Doubles, gaps: _Points, penalty: float
    ) -> _Doubles: ...
    def find_partition(
        self, weights: _Doubles, gaps: _Points, n_clusters: int, penalty: float
    ) -> tuple[_Indices, float, float]: ...
    def compute_centers(
        self, values: _Doubles, weights: _Doubles | None, n_clusters: int
    ) -> _Doubles: ...

class ProblemBatch:
    screen: Screen
    is_reloadable: bool
    def __init__(self, multistart: MultiStart) -> None: ...
    def load_problems(
        self, values: NDArray[Any], weights: _Doubles | None, scales: _Doubles | None
    ) -> None: ...
    def fit_from_seeds(
        self, seeding: Seeding, seeds: NDArray[np.uint32], n_init: int
    ) -> tuple[_Doubles, _Labels, _Doubles]: ...
    def fit_from_centers(self, initial_centers: _Doubles) -> tuple[_Doubles, _Labels, _Doubles]: ...
