# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, cpow=True
# cython: auto_pickle=False, binding=False, infer_types=False
"""The kernels, compiled once for each CPU path; _runtime/dispatch.py selects one build.

The includes form one translation unit, so that calls between them can be inlined. They share one
namespace, and each may use only the includes before it.
"""

cimport cython

# Foundations
include "_kernels/common/simd.pxi"
include "_kernels/common/constants.pxi"
include "_kernels/common/memory.pxi"
include "_kernels/common/sorting.pxi"
include "_kernels/common/mersenne_twister.pxi"
include "_kernels/common/index_ranges.pxi"
include "_kernels/common/thread_pool.pxi"
include "_kernels/common/index_lists.pxi"
include "_kernels/common/rows.pxi"
include "_kernels/common/row_kernel.pxi"
include "_kernels/common/exact.pxi"
include "_kernels/common/lane_distances.pxi"
include "_kernels/common/row_scanner.pxi"
include "_kernels/common/distinct.pxi"
include "_kernels/common/column_set.pxi"
include "_kernels/common/sparse_gather.pxi"

# The k-d tree
include "_kernels/spatial/kd_tree.pxi"
include "_kernels/spatial/row_index.pxi"

# Fast, approximate distances with rigorous error bounds
include "_kernels/screen/sparse_origin.pxi"
include "_kernels/screen/transform.pxi"
include "_kernels/screen/encoding.pxi"
include "_kernels/screen/screen.pxi"
include "_kernels/screen/error_bounds.pxi"
include "_kernels/screen/packing.pxi"
include "_kernels/screen/microkernels.pxi"
include "_kernels/screen/top2.pxi"
include "_kernels/screen/pair_scores.pxi"
include "_kernels/screen/bisector.pxi"
include "_kernels/screen/subspace.pxi"
include "_kernels/screen/projection.pxi"

# k-means
include "_kernels/kmeans/direct.pxi"
include "_kernels/kmeans/tree_descent.pxi"
include "_kernels/kmeans/nearest.pxi"
include "_kernels/kmeans/nearest_screened.pxi"
include "_kernels/kmeans/nearest_streamed.pxi"
include "_kernels/kmeans/leaf_scores.pxi"
include "_kernels/kmeans/filtering.pxi"
include "_kernels/kmeans/groups.pxi"
include "_kernels/kmeans/bounds.pxi"
include "_kernels/kmeans/workspace.pxi"
include "_kernels/kmeans/rerank.pxi"
include "_kernels/kmeans/assignment.pxi"
include "_kernels/kmeans/center_bounds.pxi"
include "_kernels/kmeans/incremental.pxi"
include "_kernels/kmeans/strategy.pxi"
include "_kernels/kmeans/statistics.pxi"
include "_kernels/kmeans/offsets.pxi"
include "_kernels/kmeans/accumulator.pxi"
include "_kernels/kmeans/chunk_assignment.pxi"
include "_kernels/kmeans/candidates.pxi"
include "_kernels/kmeans/column_candidates.pxi"
include "_kernels/kmeans/tree_candidates.pxi"
include "_kernels/kmeans/screened_candidates.pxi"
include "_kernels/kmeans/posting_candidates.pxi"
include "_kernels/kmeans/proposals.pxi"
include "_kernels/kmeans/block_candidates.pxi"
include "_kernels/kmeans/source_sampler.pxi"
include "_kernels/kmeans/seeding.pxi"
include "_kernels/kmeans/backends.pxi"
include "_kernels/kmeans/lloyd.pxi"
include "_kernels/kmeans/multistart.pxi"
include "_kernels/kmeans/minibatch.pxi"
include "_kernels/kmeans/batch.pxi"

# Optimal k-means in one dimension
include "_kernels/univariate/penalized.pxi"
include "_kernels/univariate/segments.pxi"
include "_kernels/univariate/optimal.pxi"

# k-means under size limits
include "_kernels/constrained/costs.pxi"
include "_kernels/constrained/pricing.pxi"
include "_kernels/constrained/graph.pxi"
include "_kernels/constrained/paths.pxi"
include "_kernels/constrained/transport.pxi"
include "_kernels/constrained/backend.pxi"

# All pairs: distances, silhouettes and radius searches
include "_kernels/pairwise/metrics.pxi"
include "_kernels/pairwise/panel.pxi"
include "_kernels/pairwise/dense_panel.pxi"
include "_kernels/pairwise/sparse_panel.pxi"
include "_kernels/pairwise/pair_kernel.pxi"
include "_kernels/pairwise/matrix.pxi"
include "_kernels/silhouette/block_sums.pxi"
include "_kernels/silhouette/cluster_sums.pxi"
include "_kernels/silhouette/moments.pxi"
include "_kernels/silhouette/pruning.pxi"
include "_kernels/spatial/radius.pxi"

# Gaussian mixtures, for choose_k
include "_kernels/mixture/gaussians.pxi"

# Entry points for tests/kernels only; _core.pyi omits them, so that mypy rejects any other use
include "_kernels/testing/vector_probes.pxi"
include "_kernels/testing/screen_probe.pxi"
include "_kernels/testing/kmeans_probes.pxi"
