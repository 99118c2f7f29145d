# The matrix of distances between references and queries. Each task computes one panel of queries
# against one band of references.
#
# Uses: common/simd, common/constants, common/memory, common/index_ranges, common/thread_pool,
#   pairwise/panel, pairwise/dense_panel, pairwise/pair_kernel

cdef enum:
    # Cycles per pair; a cheaper distance is recomputed, which beats a strided write. Speed only.
    SYMMETRY_MIN_PAIR_CYCLES = 5
    # A band has MATRIX_BAND_MIN_ROWS rows, plus 1 / MATRIX_BAND_DIVISOR of the references up to
    # MATRIX_BAND_MAX_VALUES output values: enough tasks, each on few pages. Speed only.
    MATRIX_BAND_MIN_ROWS = 256
    MATRIX_BAND_DIVISOR = 16
    MATRIX_BAND_MAX_VALUES = 1 << 22
    MATRIX_OVERHEAD_ROWS = 8  # rows added to each side in the cost estimate. Speed only.
    MATRIX_PREFAULT_PAGES = 8  # huge pages per task above which `out` is prefaulted. Speed only.
    MATRIX_NARROW_COLUMNS = 8  # columns of `out` up to which it is written by column. Speed only.
    PANEL_MAJOR_MAX_PANELS = 4  # panels up to which tasks are ordered by panel. Speed only.


cdef inline void copy_distances(const double* source, Py_ssize_t count, real* out) noexcept nogil:
    cdef Py_ssize_t q, vector_end = count & -<Py_ssize_t>DOUBLE_LANES
    for q from 0 <= q < vector_end by DOUBLE_LANES:
        if real is float:
            store_narrowed(out + q, load_f64(source + q))
        else:
            store_f64(out + q, load_f64(source + q))
    for q in range(count & (DOUBLE_LANES - 1)):
        out[vector_end + q] = <real>source[vector_end + q]


cdef inline void interleave_distances(
    const double* distances, Py_ssize_t capacity, Py_ssize_t first, Py_ssize_t end,
    Py_ssize_t width, real* out,
) noexcept nogil:
    """Transpose `distances[:width, first:end]` to whole rows; vectorized for a constant `width`."""
    cdef Py_ssize_t q, r
    for q in range(first, end):
        for r in range(width):
            out[q * width + r] = <real>distances[r * capacity + q]


cdef double write_distance_block(
    DistanceMatrix matrix, DistancePanel panel, IndexRange block, real* out
) noexcept nogil:
    """Copy the panel's last block to `out`. Return the sum of its distances, padding included."""
    cdef Py_ssize_t r, q, first = panel.first_required, n_queries = get_length(panel.loaded)
    cdef Py_ssize_t n_references = get_length(block), stride = matrix.out_stride
    cdef vdouble sums = splat_f64(0)
    cdef const double* distances = panel.out
    cdef Py_ssize_t capacity = panel.capacity
    cdef real* out_row
    for r in range(n_references):
        for q from first <= q < n_queries by DOUBLE_LANES:
            sums = sums + load_f64(panel.get_distances(r) + q)
    if matrix.writes_reference_rows:
        out_row = out + block.start * stride + panel.loaded.start + first
        for r in range(n_references):
            copy_distances(panel.get_distances(r) + first, n_queries - first, out_row + r * stride)
    if matrix.writes_query_rows:
        out += panel.loaded.start * stride + block.start
        if stride == n_references == 2:
            interleave_distances(distances, capacity, first, n_queries, 2, out)
        elif stride == n_references == 3:
            interleave_distances(distances, capacity, first, n_queries, 3, out)
        elif stride == n_references == 4:
            interleave_distances(distances, capacity, first, n_queries, 4, out)
        elif stride <= MATRIX_NARROW_COLUMNS:  # keep the longer loop innermost
            for r in range(n_references):
                for q in range(first, n_queries):
                    out[q * stride + r] = <real>distances[r * capacity + q]
        else:
            for q in range(first, n_queries):
                # The next block's cache line: hardware cannot track one stream for each row.
                prefetch(out + q * stride + 2 * n_references - 1)
                for r in range(n_references):
                    out[q * stride + r] = <real>distances[r * capacity + q]
    return sum_lanes(sums)


@cython.final
cdef class DistanceMatrix(PairKernel):
    cdef IndexRange query_indices
    cdef void* out
    cdef bint is_float32  # the type of `out`
    cdef Py_ssize_t out_stride  # values per row
    # Which operand indexes the rows of `out`. Both, if only one triangle is computed.
    cdef bint writes_reference_rows, writes_query_rows
    cdef Py_ssize_t band_size, n_bands, n_panels
    cdef ThreadBuffers distance_sums  # one float64 per worker

    def fill_matrix(self, out, query_indices=None, bint transpose=False):
        """Write the distance from each reference to each selected query.

        out : OUT float32 or float64 (n_references, n_selected), C order, borrowed for the call;
            (n_selected, n_references) if `transpose`
        query_indices : IN int64 (n_selected,), borrowed for the call; None selects all queries
        Returns : the approximate sum of the distances. If it is non-finite or extreme, the caller
            must validate the input and the range of `out`.
        Threads : one call per instance; releases the GIL and runs on `pool`
        """
        self.query_indices = check_indices(query_indices, self.queries.n_samples)
        cdef Py_ssize_t worker, n_references = self.references.n_samples
        cdef Py_ssize_t n_selected = get_length(self.query_indices)
        self.is_float32 = out.itemsize == 4
        dtype = np.float32 if self.is_float32 else np.float64
        self.out = get_pointer(out, dtype, <object>n_references * n_selected)
        self.out_stride = n_references if transpose else n_selected
        cdef bint use_symmetry = (
            self.queries is self.references
            and query_indices is None
            and self.pair_cycles > <double>SYMMETRY_MIN_PAIR_CYCLES
        )
        self.writes_reference_rows = use_symmetry or not transpose
        self.writes_query_rows = use_symmetry or transpose

        cdef Py_ssize_t band_size = MATRIX_BAND_MIN_ROWS + min(
            n_references // MATRIX_BAND_DIVISOR, MATRIX_BAND_MAX_VALUES // (self.out_stride + 1)
        )
        self.band_size = min(self.compute_band_size(), round_up(band_size, self.block_size))
        self.n_bands = ceil_div(n_references, self.band_size)
        self.n_panels = ceil_div(n_selected, self.capacity)
        self.distance_sums = self.allocate_buffers(self.pool.size, 1, sizeof(double))
        cdef double cycles = (
            <double>(n_references + MATRIX_OVERHEAD_ROWS)
            * (n_selected + MATRIX_OVERHEAD_ROWS)
            * self.pair_cycles
        )
        cdef Py_ssize_t n_bytes = out.nbytes, row_bytes = self.out_stride * out.itemsize
        cdef Py_ssize_t rows_per_task = (
            self.writes_reference_rows * self.band_size + self.writes_query_rows * self.capacity
        )
        with nogil:
            if min(n_bytes, rows_per_task * row_bytes) > MATRIX_PREFAULT_PAGES * HUGE_PAGE_BYTES:
                prefault(self.pool, self.out, n_bytes)
            self.pool.run(
                <Task>DistanceMatrix.fill_band, <void*>self, self.n_bands * self.n_panels, cycles
            )
        cdef double total = 0
        for worker in range(self.pool.size):
            total += (<double*>get_buffer(self.distance_sums, worker))[0]
        return total

    cdef void fill_band(self, Py_ssize_t task, int worker) noexcept nogil:
        # Consecutive tasks share a band, so that each thread first touches its own pages of `out`.
        # With few panels they share a panel instead, which then stays packed.
        cdef bint is_panel_major = self.n_panels <= PANEL_MAJOR_MAX_PANELS
        cdef Py_ssize_t band = task % self.n_bands if is_panel_major else task // self.n_panels
        cdef Py_ssize_t p = task // self.n_bands if is_panel_major else task % self.n_panels
        cdef IndexRange queries = slice_range(self.query_indices, p * self.capacity, self.capacity)
        cdef bint use_symmetry = self.writes_reference_rows and self.writes_query_rows
        cdef Py_ssize_t b, stop = queries.stop if use_symmetry else self.references.n_samples
        cdef IndexRange block, references = slice_range(
            IndexRange(NULL, 0, stop), band * self.band_size, self.band_size
        )
        cdef void* panel = self.panels[worker]
        cdef double* total = <double*>get_buffer(self.distance_sums, worker)
        for b in range(ceil_div(max(0, get_length(references)), self.block_size)):
            block = slice_range(references, b * self.block_size, self.block_size)
            (<DistancePanel>panel).load_queries(queries)
            (<DistancePanel>panel).first_required = (
                max(0, block.start - queries.start) if use_symmetry else 0
            )
            (<DistancePanel>panel).compute_block(block)
            total[0] += (
                write_distance_block(self, <DistancePanel>panel, block, <float*>self.out)
                if self.is_float32
                else write_distance_block(self, <DistancePanel>panel, block, <double*>self.out)
            )
