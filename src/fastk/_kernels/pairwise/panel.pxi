# A DistancePanel packs a range of query rows once, then computes the distances from successive
# blocks of reference rows to all of them. The base class loops over pairs; subclasses vectorize.
#
# Uses: common/simd, common/memory, common/index_ranges, common/rows, pairwise/metrics

cdef enum:
    # Queries in one float32 micro-panel (NR in BLIS): two vectors. Fixed by the micro-kernel.
    PANEL_WIDTH = 2 * LANES
    # Cycles to read two rows in the base class. It sizes tasks, and so orders sums.
    # Affects results.
    ROW_PAIR_OVERHEAD_CYCLES = 20


cdef class DistancePanel(BufferOwner):
    """Call `load_queries`, then `compute_block` and `get_distances` for each block.

    queries, references : IN, with equal n_features; retained. Their values are not validated.
    max_queries : the most queries that the caller will load at once
    Layout : `out` is float64 (block_size, capacity), owned by the panel. In each row, entries
        `first_required:padded_width` are readable. Those past the loaded queries are padding,
        finite for finite input, so that callers can use whole vectors.
    Threads : one panel per worker; no method locks
    """

    cdef MatrixView queries, references
    cdef Metric metric
    cdef Py_ssize_t capacity  # maximum number of loaded queries; a multiple of PANEL_WIDTH
    cdef Py_ssize_t block_size  # maximum number of references in a block; a multiple of TILE_ROWS
    cdef double pair_cycles  # estimated cost of one distance
    cdef IndexRange loaded  # the loaded queries
    cdef Py_ssize_t padded_width  # their count, rounded up to DOUBLE_LANES
    cdef Py_ssize_t first_required  # `compute_block` may skip the queries before this position
    cdef bint has_zero_query  # whether a loaded query is a normalized row of zeros
    cdef double* out
    cdef double* query_buffer
    cdef double* reference_buffer

    def __init__(self, MatrixView queries, MatrixView references, Metric metric, max_queries):
        self.queries, self.references, self.metric = queries, references, metric
        self.choose_sizes()
        self.capacity = min(self.capacity, queries.n_samples, <Py_ssize_t>max_queries)
        self.capacity = round_up(max(1, self.capacity), PANEL_WIDTH)
        self.block_size = round_up(max(1, min(self.block_size, references.n_samples)), TILE_ROWS)
        self.out = <double*>self.allocate(self.block_size * self.capacity, sizeof(double))
        self.query_buffer = <double*>self.allocate(queries.max_nnz, sizeof(double))
        self.reference_buffer = <double*>self.allocate(references.max_nnz, sizeof(double))

    cdef void choose_sizes(self) noexcept:
        """Set `pair_cycles`, and `capacity` and `block_size` before rounding."""
        self.capacity = self.block_size = 1
        self.pair_cycles = (
            ROW_PAIR_OVERHEAD_CYCLES + self.queries.mean_nnz + self.references.mean_nnz
        )

    cdef inline double* get_distances(self, Py_ssize_t r) noexcept nogil:
        """Return the distances from reference `r` of the last block to each loaded query.

        Returns : view of row `r` of `out`, valid until the next `compute_block`
        """
        return self.out + r * self.capacity

    cdef inline Py_ssize_t get_query_index(self, Py_ssize_t q) noexcept nogil:
        """Return the row index of loaded query `q`. Padding lanes repeat the last query."""
        return get_index(self.loaded, min(q, get_length(self.loaded) - 1))

    cdef inline Row read_query(self, Py_ssize_t q) noexcept nogil:
        """Return a view of loaded query `q`, valid until the next call."""
        return self.queries.read_row(self.get_query_index(q), self.query_buffer)

    cdef inline Row read_reference(self, IndexRange block, Py_ssize_t r) noexcept nogil:
        """Return a view of reference `r` of `block`, valid until the panel reads another."""
        return self.references.read_row(get_index(block, r), self.reference_buffer)

    cdef void load_queries(self, IndexRange queries) noexcept nogil:
        """Pack `queries`, unless the same pointer, start and stop are already loaded.

        queries : IN, 1 to `capacity` row indices; borrowed and unchanged until the next load
        """
        cdef Py_ssize_t q
        cdef int64_t n_zero_queries = 0
        cdef const double* scales = self.queries.scales
        if memcmp(&queries, &self.loaded, sizeof(IndexRange)):
            self.loaded, self.padded_width = queries, round_up(get_length(queries), DOUBLE_LANES)
            for q in range(get_length(queries) if scales else 0):
                n_zero_queries += scales[get_index(queries, q)] == 0
            self.has_zero_query = n_zero_queries > 0
            self.pack_queries()

    cdef void pack_queries(self) noexcept nogil:
        """Copy the loaded queries to the subclass's layout."""

    cdef void compute_block(self, IndexRange block) noexcept nogil:
        """Write the distances from each reference in `block` to each loaded query to `out`.

        block : IN, at most `block_size` row indices, borrowed for the call
        """
        cdef Py_ssize_t r, q
        cdef Row reference
        for r in range(get_length(block)):
            reference = self.read_reference(block, r)
            for q in range(self.first_required, get_length(self.loaded)):
                self.get_distances(r)[q] = compute_row_distance(
                    reference, self.read_query(q), self.metric
                )

    cdef inline IndexRange compute_block_at(
        self, IndexRange references, Py_ssize_t offset
    ) noexcept nogil:
        """Compute and return the block of `references` at `offset`, and prefetch the next."""
        cdef IndexRange block = slice_range(references, offset, self.block_size)
        prefetch_index_range(
            self.references, slice_range(references, offset + self.block_size, self.block_size)
        )
        self.compute_block(block)
        return block

    cdef void convert_to_cosine(self, IndexRange block) noexcept nogil:
        """Convert the squared distances in `out` to cosine distances; 1 if either row is zero."""
        cdef Py_ssize_t r, q, width = self.padded_width
        cdef double* out
        cdef bint is_zero
        for r in range(get_length(block)):
            out, is_zero = self.get_distances(r), self.references.is_zero_row(get_index(block, r))
            for q from 0 <= q < width by DOUBLE_LANES:
                store_f64(out + q, splat_f64(1) if is_zero else splat_f64(0.5) * load_f64(out + q))
        for q in range(get_length(self.loaded) if self.has_zero_query else 0):
            if self.queries.is_zero_row(get_index(self.loaded, q)):
                for r in range(get_length(block)):
                    self.get_distances(r)[q] = 1


cdef inline void add_weighted_vector(
    double* sums, const double* values, double weight, Py_ssize_t padded_width
) noexcept nogil:
    """Add `weight * values` to `sums`.

    sums : INOUT float64 (padded_width,), a multiple of DOUBLE_LANES; one writer at a time
    values : IN float64 (padded_width,)
    """
    cdef Py_ssize_t q
    for q from 0 <= q < padded_width by DOUBLE_LANES:
        store_f64(sums + q, fma_f64(load_f64(values + q), splat_f64(weight), load_f64(sums + q)))


cdef inline void prefetch_index_range(MatrixView matrix, IndexRange rows) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(get_length(rows)):
        matrix.prefetch_row(get_index(rows, j))
