# The state of greedy k-means++: each row's squared distance to the centers chosen so far.
#
# The potential is the weighted sum of these distances, and a candidate's gain is the decrease in
# potential if it became a center. Subclasses find the candidate with the largest gain.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows, common/row_kernel, common/exact

cdef enum:
    MAX_CANDIDATES = 32  # per pass. Correctness: each has one bit of a 32-bit mask.
    ROW_BLOCK_SIZE = 16  # rows summed in one fixed tree; divides chunk_size. Affects results.

# Fraction of the potential; gains that differ by less are tied. It exceeds the rounding error of
# their sums, which depends on the CPU path and on the subclass. Affects results.
cdef const double TIE_TOLERANCE = 2.0 ** -42


cdef inline bint advance_cumsum(
    double* remainder, double term, Py_ssize_t index, Py_ssize_t* last_positive
) noexcept nogil:
    """Return True if `remainder < term`; else subtract `term`. One step of inverse-CDF sampling.

    Sets `last_positive` to `index` if `term > 0`.
    """
    if term > 0:
        last_positive[0] = index
        if remainder[0] < term:
            return True
        remainder[0] -= term
    return False


cdef class CandidateEvaluator(RowKernel):
    """Abstract base, for up to `capacity` centers.

    Call `init_min_distances`. Then for each new center: fill `candidates` with `sample_row` and
    `copy_row`, call `select_best`, and pass the last result of that to `commit_candidate`.

    Threads : one caller at a time; runs on `pool` without the GIL
    """

    cdef PointBuffer centers, candidates
    # (n_chunks * chunk_size,), zero beyond the last row:
    cdef double* min_distances  # each row's squared distance to its nearest center
    cdef int32_t* labels  # that center; only ScreenedEvaluator keeps it current
    cdef double* chunk_potentials  # (n_chunks,)

    def __init__(self, MatrixView rows, ThreadPool pool, Py_ssize_t capacity, Py_ssize_t n_trials):
        RowKernel.__init__(self, rows, pool)
        cdef Py_ssize_t n_padded = self.n_chunks * self.chunk_size
        self.centers = allocate_points(rows, capacity)
        self.candidates = allocate_points(rows, min(max(n_trials, 2), <Py_ssize_t>MAX_CANDIDATES))
        self.min_distances = <double*>self.allocate(n_padded, sizeof(double))
        self.labels = <int32_t*>self.allocate(n_padded, sizeof(int32_t))
        self.chunk_potentials = <double*>self.allocate(self.n_chunks, sizeof(double))

    cdef Py_ssize_t select_best(self) except -1 nogil:
        """Return the index of the first candidate whose gain ties with the largest."""
        return 0

    cdef Py_ssize_t select_first_best(self, const double* gains, unsigned mask) noexcept nogil:
        """Of the candidates in `mask`, return the first whose gain ties with the largest.

        gains : IN float64 (candidates.count,)
        """
        cdef Py_ssize_t t
        cdef double threshold = -INFINITY
        for t in range(self.candidates.count):
            if mask >> t & 1:
                threshold = max(threshold, gains[t])
        threshold -= TIE_TOLERANCE * self.compute_potential()
        for t in range(self.candidates.count):
            if mask >> t & 1 and gains[t] >= threshold:
                return t
        return find_first_bit(mask)

    cdef int commit_candidate(self, Py_ssize_t best_candidate) except -1 nogil:
        """Append `best_candidate`, the last result of `select_best`, to `centers`."""
        self.centers.set_point(self.centers.count, self.candidates.get_point(best_candidate))
        self.centers.count += 1
        return 0

    cdef void flush_update(self, Py_ssize_t chunk) noexcept nogil:
        """Update the chunk's `min_distances`, if `commit_candidate` has deferred that."""

    cdef void reload_rows(self) noexcept nogil:
        """Discard what was derived from the rows and weights, which have been overwritten."""

    cdef int prepare_draws(self) except -1 nogil:
        """Called after each change to the centers, before `compute_potential` and `sample_row`."""
        return 0

    cdef int init_min_distances(self) except -1 nogil:
        """Compute `min_distances` from `labels`. Without centers, set them all to 1."""
        cdef double row_cycles = self.estimate_read_cycles() if self.centers.count else 1
        return self.run_chunks(<Task>CandidateEvaluator.dispatch_init_chunk, row_cycles)

    cdef void dispatch_init_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        self.init_chunk(chunk, worker)  # a Task is a plain function, so would bypass an override

    cdef void init_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, first = chunk * self.chunk_size, end = self.get_chunk_end(chunk)
        cdef double* min_distances = self.min_distances
        if self.centers.count == 0:
            memset(self.labels + first, 0, (end - first) * sizeof(int32_t))
            for i in range(first, end):
                min_distances[i] = 1
        else:
            for i in range(first, end):
                min_distances[i] = self.centers.compute_distance(
                    self.scan_row(i, worker), self.labels[i]
                )
        self.update_chunk_potential(chunk)

    cdef inline double compute_block_potential(self, Py_ssize_t first) noexcept nogil:
        """Return the potential of the ROW_BLOCK_SIZE rows from `first`, summed in a fixed tree."""
        cdef double terms[ROW_BLOCK_SIZE]
        cdef Py_ssize_t i, count = min(self.rows.n_samples - first, <Py_ssize_t>ROW_BLOCK_SIZE)
        memcpy(terms, self.min_distances + first, sizeof(terms))
        for i in range(count if self.rows.weights else 0):
            terms[i] *= self.rows.weights[first + i]
        for i in range(8):
            terms[i] += terms[i + 8]
        for i in range(4):
            terms[i] += terms[i + 4]
        return (terms[0] + terms[2]) + (terms[1] + terms[3])

    cdef void update_chunk_potential(self, Py_ssize_t chunk) noexcept nogil:
        """Call this after each change to the chunk's `min_distances`."""
        cdef Py_ssize_t i
        cdef double total = 0
        for i from chunk * self.chunk_size <= i < self.get_chunk_end(chunk) by ROW_BLOCK_SIZE:
            total += self.compute_block_potential(i)
        self.chunk_potentials[chunk] = total

    cdef double compute_potential(self) noexcept nogil:
        cdef Py_ssize_t chunk
        cdef double total = 0
        for chunk in range(self.n_chunks):
            total += self.chunk_potentials[chunk]
        return total

    cdef Py_ssize_t sample_row(self, double uniform, double total) noexcept nogil:
        """Return the row at which the cumulative potential exceeds `uniform * total`.

        Searches nested sums, down to rows. If rounding exhausts a level, its last positive
        term is chosen, so a row with zero potential is returned only if `total` is 0.
        """
        cdef double remainder = uniform * total
        cdef Py_ssize_t i, first, row = 0
        if not total > 0:  # every row is already a center
            while row + 1 < self.rows.n_samples and self.rows.get_weight(row) == 0:
                row += 1
            return row
        first = self.find_block(&remainder)
        for i in range(first, min(first + ROW_BLOCK_SIZE, self.rows.n_samples)):
            if advance_cumsum(&remainder, self.rows.get_weight(i) * self.min_distances[i], i, &row):
                break
        return row

    cdef Py_ssize_t find_block(self, double* remainder) noexcept nogil:
        """Return the first row of the block in which the cumulative potential exceeds `remainder`.

        remainder : INOUT, less the potential of the earlier blocks on return
        """
        cdef Py_ssize_t i, chunk = 0, first = 0
        for i in range(self.n_chunks):
            if advance_cumsum(remainder, self.chunk_potentials[i], i, &chunk):
                break
        else:
            remainder[0] = INFINITY
        self.flush_update(chunk)
        for i from chunk * self.chunk_size <= i < self.get_chunk_end(chunk) by ROW_BLOCK_SIZE:
            if advance_cumsum(remainder, self.compute_block_potential(i), i, &first):
                break
        else:
            remainder[0] = INFINITY
        return first

    cdef void copy_row(self, Py_ssize_t row, PointBuffer points, Py_ssize_t j) noexcept nogil:
        """Copy row `row` to `points[j]`."""
        self.rows.read_dense_row(row, <double*>get_buffer(self.row_buffers, 0), points.get_point(j))
        points.update_norm(j)
