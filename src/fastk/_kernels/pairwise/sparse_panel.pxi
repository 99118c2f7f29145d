# Distances where either operand is sparse, by the expansion
#
#     sum of terms = norm(a) + norm(b) - 2 * sum of cross terms over the shared columns.
#
# The norm is the squared L2 norm and the cross term a * b. For Manhattan they are the L1 norm and
# (|a| + |b| - |a - b|) / 2. A pair for which the expansion cancels is recomputed by differences.
#
# Uses: common/simd, common/memory, common/index_ranges, common/rows, common/exact,
#   pairwise/metrics, pairwise/panel, pairwise/dense_panel

# Fraction of norm(a) + norm(b) below which a result is recomputed.
# Correctness: cancellation then costs at most 3 of float64's 16 digits.
cdef const double MIN_RELATIVE_DISTANCE = 1e-3

cdef enum:
    # Panel and block sizes set the order of the silhouette's sums. Affects results.
    PRODUCT_PANEL_MAX_QUERIES = 512  # rows
    PRODUCT_PANEL_MAX_VALUES = 1 << 21  # packed query values
    PRODUCT_BLOCK_ROWS = 8  # references per block
    PRODUCT_PAIR_OVERHEAD_CYCLES = 3  # cycles per pair, besides one per shared column

    CROSS_TERM_VECTORS = 8  # independent sums that hide FMA latency; a power of 2. Speed only.
    BUCKETS_PER_VALUE = 4  # hash buckets per expected query value, at least. Speed only.


cdef struct QueryEntry:
    # One stored value of a sparse query.
    int32_t column, query
    double value


cdef inline double compute_row_norm(Row row, Metric metric) noexcept nogil:
    """Return the L1 norm for MANHATTAN, and otherwise the squared L2 norm."""
    cdef double total = 0
    cdef Py_ssize_t f
    if metric != MANHATTAN:
        return compute_squared_distance(row.values, NULL, row.count)
    for f in range(row.count):
        total += fabs(row.values[f])
    return total


cdef inline double compute_cross_term(double a, double b, bint is_manhattan) noexcept nogil:
    return 0.5 * (fabs(a) + fabs(b) - fabs(a - b)) if is_manhattan else a * b


cdef class ProductPanel(DistancePanel):
    """Abstract base. Subclasses pack the queries by column and implement `sum_cross_terms`."""

    cdef double* query_norms  # (capacity,), set by `pack_queries`

    def __init__(self, MatrixView queries, MatrixView references, Metric metric, max_queries):
        DistancePanel.__init__(self, queries, references, metric, max_queries)
        self.query_norms = <double*>self.allocate(self.capacity, sizeof(double))

    cdef void choose_sizes(self) noexcept:
        self.capacity = min(
            PRODUCT_PANEL_MAX_VALUES // max(1, self.queries.max_nnz), PRODUCT_PANEL_MAX_QUERIES
        )
        self.block_size = PRODUCT_BLOCK_ROWS
        self.pair_cycles = (
            PRODUCT_PAIR_OVERHEAD_CYCLES + min(self.queries.mean_nnz, self.references.mean_nnz)
        )

    cdef void sum_cross_terms(self, Row reference, double* out) noexcept nogil:
        """Sum the cross terms of `reference` with each loaded query.

        out : OUT float64 (padded_width,)
        """

    cdef void compute_block(self, IndexRange block) noexcept nogil:
        cdef Py_ssize_t r
        for r in range(get_length(block)):
            self.compute_distances(self.read_reference(block, r), self.get_distances(r))
        if self.metric == COSINE:
            self.convert_to_cosine(block)

    cdef inline void compute_distances(self, Row reference, double* out) noexcept nogil:
        cdef Py_ssize_t q, width = self.padded_width
        cdef const double* query_norms = self.query_norms
        cdef double norm = compute_row_norm(reference, self.metric)
        cdef double min_relative = MIN_RELATIVE_DISTANCE
        cdef int64_t n_cancelled = 0
        self.sum_cross_terms(reference, out)
        for q in range(width):
            out[q] = (norm + query_norms[q]) - 2 * out[q]
            n_cancelled += out[q] < min_relative * (norm + query_norms[q])
        if n_cancelled:
            for q in range(width):
                if out[q] < min_relative * (norm + query_norms[q]):
                    out[q] = sum_sparse_terms(reference, self.read_query(q), self.metric)
        if self.metric == EUCLIDEAN:
            for q from 0 <= q < width by DOUBLE_LANES:
                store_f64(out + q, sqrt_f64(load_f64(out + q)))


@cython.final
cdef class MixedPanel(ProductPanel):
    """Dense queries against sparse references."""

    cdef double* packed_values  # (n_features, padded_width)
    cdef ThreadBuffers lane_buffers  # one row buffer for each of DOUBLE_LANES queries

    def __init__(self, MatrixView queries, MatrixView references, Metric metric, max_queries):
        ProductPanel.__init__(self, queries, references, metric, max_queries)
        max_width = round_up(min(self.capacity, queries.n_samples), DOUBLE_LANES)
        self.packed_values = <double*>self.allocate(max_width * queries.n_features, sizeof(double))
        self.lane_buffers = self.allocate_buffers(DOUBLE_LANES, queries.n_features, sizeof(double))

    cdef void pack_queries(self) noexcept nogil:
        cdef Py_ssize_t q, lane, n_features = self.queries.n_features
        cdef const double* rows[PANEL_MAX_DOUBLE_LANES]
        cdef double* buffer
        cdef Row row
        for q from 0 <= q < self.padded_width by DOUBLE_LANES:
            for lane in range(DOUBLE_LANES):
                buffer = <double*>get_buffer(self.lane_buffers, <int>lane)
                row = self.queries.read_row(self.get_query_index(q + lane), buffer)
                rows[lane] = row.values
                self.query_norms[q + lane] = compute_row_norm(row, self.metric)
            transpose_rows(&rows[0], n_features, self.packed_values + q, self.padded_width)

    cdef void sum_cross_terms(self, Row reference, double* out) noexcept nogil:
        # Full groups of vectors, then at most one half group, then single vectors.
        cdef Py_ssize_t group_width = CROSS_TERM_VECTORS * DOUBLE_LANES
        cdef Py_ssize_t half_width = group_width // 2
        cdef Py_ssize_t q, group_end = self.padded_width & -group_width
        for q from 0 <= q < group_end by group_width:
            self.sum_cross_vectors(reference, q, CROSS_TERM_VECTORS, out)
        if self.padded_width & half_width:
            self.sum_cross_vectors(reference, group_end, CROSS_TERM_VECTORS // 2, out)
        for q from self.padded_width & -half_width <= q < self.padded_width by DOUBLE_LANES:
            self.sum_cross_vectors(reference, q, 1, out)

    cdef inline void sum_cross_vectors(
        self, Row reference, Py_ssize_t first_query, int n_vectors, double* out
    ) noexcept nogil:
        """Sum the cross terms of `n_vectors` vectors of queries, starting at `first_query`."""
        cdef vdouble sums[CROSS_TERM_VECTORS]
        cdef vdouble a, b
        cdef const double* values
        cdef Py_ssize_t f, v
        for v in range(n_vectors):
            sums[v] = splat_f64(0)
        for f in range(reference.count):
            values = self.packed_values + reference.columns[f] * self.padded_width + first_query
            for v in range(n_vectors):
                a, b = splat_f64(reference.values[f]), load_f64(values + v * DOUBLE_LANES)
                if self.metric == MANHATTAN:
                    a, b = abs_f64(a) + abs_f64(b) - abs_f64(a - b), splat_f64(0.5)
                sums[v] = fma_f64(a, b, sums[v])
        for v in range(n_vectors):
            store_f64(out + first_query + v * DOUBLE_LANES, sums[v])


@cython.final
cdef class SparsePanel(ProductPanel):
    """Sparse queries, hashed by the low bits of the column, against dense or sparse references."""

    cdef Py_ssize_t n_buckets  # a power of 2
    cdef int64_t* bucket_starts  # bucket b is entries[bucket_starts[b]:bucket_starts[b + 1]]
    cdef QueryEntry* entries

    def __init__(self, MatrixView queries, MatrixView references, Metric metric, max_queries):
        ProductPanel.__init__(self, queries, references, metric, max_queries)
        cdef double n_values = min(self.capacity, queries.n_samples) * queries.mean_nnz
        cdef double min_buckets = min(<double>queries.n_features, BUCKETS_PER_VALUE * n_values)
        self.n_buckets = 1 << int(min_buckets).bit_length()
        self.bucket_starts = <int64_t*>self.allocate(self.n_buckets + 2, sizeof(int64_t))
        self.entries = <QueryEntry*>self.allocate(
            self.capacity * queries.max_nnz, sizeof(QueryEntry)
        )

    cdef void pack_queries(self) noexcept nogil:
        cdef Py_ssize_t q, f, bucket, mask = self.n_buckets - 1
        cdef int64_t* cursor
        cdef Row row
        # Counting sort. Bucket b's write cursor is bucket_starts[b + 1], and it ends at the start
        # of bucket b + 1.
        memset(self.bucket_starts, 0, (self.n_buckets + 2) * sizeof(int64_t))
        for q in range(get_length(self.loaded)):
            row = self.read_query(q)
            self.query_norms[q] = compute_row_norm(row, self.metric)
            for f in range(row.count):
                self.bucket_starts[(row.columns[f] & mask) + 2] += 1
        for bucket in range(self.n_buckets):
            self.bucket_starts[bucket + 2] += self.bucket_starts[bucket + 1]
        for q in range(get_length(self.loaded)):
            row = self.read_query(q)
            for f in range(row.count):
                cursor = &self.bucket_starts[(row.columns[f] & mask) + 1]
                self.entries[cursor[0]] = QueryEntry(row.columns[f], <int32_t>q, row.values[f])
                cursor[0] += 1

    cdef void sum_cross_terms(self, Row reference, double* out) noexcept nogil:
        cdef Py_ssize_t f, e, bucket
        cdef QueryEntry entry
        cdef bint is_manhattan = self.metric == MANHATTAN
        memset(out, 0, self.padded_width * sizeof(double))
        if not self.references.indptr:
            for e in range(self.bucket_starts[self.n_buckets]):
                entry = self.entries[e]
                out[entry.query] += compute_cross_term(
                    reference.values[entry.column], entry.value, is_manhattan
                )
            return
        for f in range(reference.count):
            bucket = reference.columns[f] & (self.n_buckets - 1)
            for e in range(self.bucket_starts[bucket], self.bucket_starts[bucket + 1]):
                entry = self.entries[e]
                if entry.column == reference.columns[f]:
                    out[entry.query] += compute_cross_term(
                        reference.values[f], entry.value, is_manhattan
                    )
