# Evaluates k-means++ candidates for rows with few features, where exact distances are fastest.
#
# It uses a float64 copy with one row per lane. Each new center takes one pass, which also applies
# the previous center's deferred update of `min_distances`.
#
# Uses: common/simd, common/thread_pool, common/rows, screen/screen, kmeans/candidates

@cython.final
cdef class ColumnEvaluator(CandidateEvaluator):
    cdef double* blocks  # (n_blocks, n_features, ROW_BLOCK_SIZE), zero beyond the last row
    cdef double* candidate_potentials  # (n_chunks, MAX_CANDIDATES), with each candidate added
    cdef uint8_t* is_copied  # (n_chunks,), whether `blocks` holds the chunk
    cdef uint8_t* is_pending  # (n_chunks,), whether `min_distances` omits the last center

    def __init__(self, Screen screen not None, Py_ssize_t capacity, Py_ssize_t n_trials):
        CandidateEvaluator.__init__(self, screen.rows, screen.pool, capacity, n_trials)
        self.blocks = <double*>self.allocate(
            self.n_chunks * self.chunk_size, self.rows.n_features * sizeof(double)
        )
        self.candidate_potentials = <double*>self.allocate(
            self.n_chunks, MAX_CANDIDATES * sizeof(double)
        )
        self.is_copied = <uint8_t*>self.allocate(2, self.n_chunks)
        self.is_pending = self.is_copied + self.n_chunks

    cdef void reload_rows(self) noexcept nogil:
        memset(self.is_copied, False, self.n_chunks)

    cdef int init_min_distances(self) except -1 nogil:
        memset(self.is_pending, False, self.n_chunks)
        return CandidateEvaluator.init_min_distances(self)

    cdef Py_ssize_t select_best(self) except -1 nogil:
        cdef double gains[MAX_CANDIDATES]
        cdef Py_ssize_t chunk, t, n_trials = self.candidates.count
        cdef const double* potentials
        self.run_chunks(<Task>ColumnEvaluator.evaluate_chunk, self.estimate_row_cycles())
        memset(self.is_pending, False, self.n_chunks)
        memset(gains, 0, sizeof(gains))
        for chunk in range(self.n_chunks):
            potentials = self.candidate_potentials + chunk * MAX_CANDIDATES
            for t in range(n_trials):
                gains[t] += self.chunk_potentials[chunk] - potentials[t]
        return self.select_first_best(gains, ~0u)

    cdef inline double estimate_row_cycles(self) noexcept nogil:
        """Estimate the cycles per row of `evaluate_chunk`. Speed only."""
        return (self.candidates.count + 1.0) * (self.rows.n_features + 2) / LANES

    cdef int commit_candidate(self, Py_ssize_t best_candidate) except -1 nogil:
        cdef Py_ssize_t chunk
        for chunk in range(self.n_chunks):
            self.chunk_potentials[chunk] = self.candidate_potentials[
                chunk * MAX_CANDIDATES + best_candidate
            ]
        memset(self.is_pending, True, self.n_chunks)
        return CandidateEvaluator.commit_candidate(self, best_candidate)

    cdef void flush_update(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t i, d = self.rows.n_features, end = self.get_chunk_end(chunk)
        cdef const double* center = self.centers.get_point(self.centers.count - 1)
        if self.is_pending[chunk]:
            self.is_pending[chunk] = False
            for i from chunk * self.chunk_size <= i < end by ROW_BLOCK_SIZE:
                update_min_distances(self.blocks + i * d, d, center, self.min_distances + i)

    cdef void copy_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, f, d = self.rows.n_features
        cdef double* target
        cdef Row row
        for i in range(chunk * self.chunk_size, self.get_chunk_end(chunk)):
            row = self.scan_row(i, worker)
            target = self.blocks + (i & -ROW_BLOCK_SIZE) * d + (i & (ROW_BLOCK_SIZE - 1))
            for f in range(d):
                target[f * ROW_BLOCK_SIZE] = row.values[f]
        self.is_copied[chunk] = True

    cdef void evaluate_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef vdouble sums[MAX_CANDIDATES]
        cdef double weights[ROW_BLOCK_SIZE]
        cdef Py_ssize_t i, t, d = self.rows.n_features, end = self.get_chunk_end(chunk)
        cdef Py_ssize_t n_trials = self.candidates.count
        cdef const double* candidates = self.candidates.values
        cdef const double* center = self.centers.get_point(self.centers.count - 1)
        cdef const double* block
        cdef double* min_distances
        cdef double* potentials = self.candidate_potentials + chunk * MAX_CANDIDATES
        cdef bint is_pending = self.is_pending[chunk]
        if not self.is_copied[chunk]:
            self.copy_chunk(chunk, worker)
        for t in range(n_trials):
            sums[t] = splat_f64(0)
        for i in range(ROW_BLOCK_SIZE):
            weights[i] = 1
        for i from chunk * self.chunk_size <= i < end by ROW_BLOCK_SIZE:
            block, min_distances = self.blocks + i * d, self.min_distances + i
            if self.rows.weights:
                for t from 0 <= t < ROW_BLOCK_SIZE by DOUBLE_LANES:
                    store_f64(weights + t, load_prefix_f64(self.rows.weights + i + t, end - i - t))
            if is_pending:
                update_min_distances(block, d, center, min_distances)
            for t from 0 <= t < n_trials - 1 by 2:
                add_potentials(block, d, candidates + t * d, 2, min_distances, weights, sums + t)
            if n_trials % 2:
                t = n_trials - 1
                add_potentials(block, d, candidates + t * d, 1, min_distances, weights, sums + t)
        for t in range(n_trials):
            potentials[t] = sum_lanes(sums[t])


cdef inline void compute_block_distances(
    const double* block, Py_ssize_t d, const double* points, int n_points,
    const double* min_distances, vdouble* out,
) noexcept nogil:
    """Set `out[p]` to the minimum of `min_distances` and the squared distances to `points[p]`.

    block : IN float64 (d, ROW_BLOCK_SIZE)
    points : IN float64 (n_points, d), with n_points 1 or 2
    out : OUT float64 (n_points, ROW_BLOCK_SIZE)
    """
    cdef vdouble difference
    cdef Py_ssize_t f
    cdef int p, v, n_vectors = ROW_BLOCK_SIZE // DOUBLE_LANES
    for v in range(n_points * n_vectors):
        out[v] = splat_f64(0)
    for f in range(d):
        for p in range(n_points):
            for v in range(n_vectors):
                difference = load_f64(block + f * ROW_BLOCK_SIZE + v * DOUBLE_LANES)
                difference = difference - splat_f64(points[p * d + f])
                out[p * n_vectors + v] = fma_f64(difference, difference, out[p * n_vectors + v])
    for v in range(n_points * n_vectors):
        out[v] = min_f64(out[v], load_f64(min_distances + v % n_vectors * DOUBLE_LANES))


cdef inline void update_min_distances(
    const double* block, Py_ssize_t d, const double* center, double* min_distances
) noexcept nogil:
    cdef vdouble distances[ROW_BLOCK_SIZE]
    cdef int v
    compute_block_distances(block, d, center, 1, min_distances, distances)
    for v in range(ROW_BLOCK_SIZE // DOUBLE_LANES):
        store_f64(min_distances + v * DOUBLE_LANES, distances[v])


cdef inline void add_potentials(
    const double* block, Py_ssize_t d, const double* candidates, int n_trials,
    const double* min_distances, const double* weights, vdouble* sums,
) noexcept nogil:
    """Add to `sums[t]` the block's potential with candidate t, for one or two candidates."""
    cdef vdouble distances[ROW_BLOCK_SIZE]
    cdef vdouble potential
    cdef int t, v, n_vectors = ROW_BLOCK_SIZE // DOUBLE_LANES
    compute_block_distances(block, d, candidates, n_trials, min_distances, distances)
    for t in range(n_trials):
        potential = sums[t]
        for v in range(n_vectors):
            potential = fma_f64(
                distances[t * n_vectors + v], load_f64(weights + v * DOUBLE_LANES), potential
            )
        sums[t] = potential
