# Evaluates k-means++ candidates for sparse rows that share few columns, as in text.
#
# An inverted index lists the rows that store each column (its postings), so the products x·c of a
# candidate c take one step for each column that it shares with a row x. A vectorized pass then
# forms `|x|² + |c|² - 2 x·c` in float64. That is as accurate as `compute_sparse_distance` unless it
# cancels, in which case that function is called. Offset columns (sparse_origin.pxi) would always
# cancel, so they are stored densely and summed by differences. No step uses FMA, so distances have
# the same bits on every CPU path.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows, common/exact,
#   screen/sparse_origin, screen/transform, screen/screen, kmeans/candidates

cdef enum:
    MAX_SHARD_ROWS = 1 << 16  # rows. Correctness: a posting's position is a uint16.
    # Stored entries of a shard for each column, so that `column_starts` stays small. Shards set the
    # order in which gains are summed. Affects results.
    MIN_SHARD_ENTRIES_PER_COLUMN = 2
    SHARED_COLUMN_SAMPLE = 128  # pairs of rows that estimate the postings' length. Affects results.


cdef Py_ssize_t choose_posting_shard_size(Screen screen) noexcept:
    """Return the rows per shard, a multiple of `chunk_size`."""
    cdef MatrixView rows = screen.rows
    cdef Py_ssize_t n_shards = max(
        1, rows.indptr[rows.n_samples] // (MIN_SHARD_ENTRIES_PER_COLUMN * rows.n_features)
    )
    return screen.chunk_size * min(
        ceil_div(screen.n_chunks, n_shards), MAX_SHARD_ROWS // screen.chunk_size
    )


cdef double estimate_shared_columns(MatrixView rows, OffsetColumns* offsets) noexcept:
    """Estimate the mean number of columns, other than `offsets`, that two sparse rows share."""
    cdef Py_ssize_t pair, a, b, a_end, b_end, n_shared = 0, half = rows.n_samples // 2
    cdef Py_ssize_t n_pairs = min(half, <Py_ssize_t>SHARED_COLUMN_SAMPLE)
    cdef int32_t a_column, b_column
    for pair in range(n_pairs):
        a = pair * half // n_pairs
        a_end, b_end = rows.indptr[a + 1], rows.indptr[a + half + 1]
        a, b = rows.indptr[a], rows.indptr[a + half]
        while a < a_end and b < b_end:
            a_column, b_column = rows.columns[a], rows.columns[b]
            n_shared += a_column == b_column
            a += a_column <= b_column
            b += b_column <= a_column
    return max(n_shared / max(n_pairs, 1.0) - offsets.count, 0.0)


cdef bint should_use_postings(Screen screen, Py_ssize_t n_clusters, Py_ssize_t n_trials) noexcept:
    """Return whether a PostingEvaluator fits `screen.max_bytes` and beats a ScreenedEvaluator.

    Costs are in cycles per row, for any CPU path. The choice changes rounding. Affects results.
    """
    cdef MatrixView rows = screen.rows
    cdef OffsetColumns* offsets = &screen.transform.offsets
    if not rows.indptr or rows.indptr[rows.n_samples] > INT32_MAX:
        return False
    cdef double n_starts = <double>rows.n_features * ceil_div(
        rows.n_samples, choose_posting_shard_size(screen)
    )
    cdef double row_bytes = 10 * rows.mean_nnz + 8 * (1 + offsets.count)
    if rows.n_samples * row_bytes + 4 * n_starts > screen.max_bytes:
        return False
    cdef double build_cycles = 60 + 24 * rows.mean_nnz
    cdef double saved_cycles = 40 + 2 * rows.mean_nnz
    if n_clusters * saved_cycles <= build_cycles:
        return False
    saved_cycles -= (n_trials + 1) * (
        1.5 + offsets.count + 2.5 * estimate_shared_columns(rows, offsets)
    )
    return n_clusters * saved_cycles > build_cycles


@cython.final
cdef class PostingEvaluator(CandidateEvaluator):
    cdef AffineTransform* transform  # borrowed from the screen, which `owned_objects` keeps
    cdef Py_ssize_t n_shards, shard_size, n_padded
    cdef bint is_indexed
    # The postings of column f in a shard are the entries `starts[f]:starts[f + 1]` of the next two.
    cdef int32_t* column_starts  # (n_shards, n_features + 2)
    cdef uint16_t* posting_positions  # (nnz,), in the shard
    cdef double* posting_values  # (nnz,)
    cdef double* row_norms  # (n_padded,), squared, without the offset columns
    cdef double* offset_values  # (offsets.count, n_padded)
    cdef Py_ssize_t candidate_rows[MAX_CANDIDATES]  # each candidate's row index
    cdef Py_ssize_t best_candidate
    cdef double* shard_gains  # (n_shards, MAX_CANDIDATES)
    cdef ThreadBuffers product_buffers  # float64 (shard_size,), all zero between tasks

    def __init__(self, Screen screen not None, Py_ssize_t capacity, Py_ssize_t n_trials):
        """Requires `should_use_postings`. The first `select_best` builds the index."""
        CandidateEvaluator.__init__(self, screen.rows, screen.pool, capacity, n_trials)
        cdef Py_ssize_t nnz = self.rows.indptr[self.rows.n_samples]
        self.owned_objects.append(screen)
        self.transform = &screen.transform
        self.n_padded = self.n_chunks * self.chunk_size
        self.shard_size = choose_posting_shard_size(screen)
        self.n_shards = ceil_div(self.n_padded, self.shard_size)
        self.column_starts = <int32_t*>self.allocate(
            self.n_shards, (self.rows.n_features + 2) * sizeof(int32_t)
        )
        self.posting_positions = <uint16_t*>self.allocate(nnz, sizeof(uint16_t))
        self.posting_values = <double*>self.allocate(nnz, sizeof(double))
        self.row_norms = <double*>self.allocate(
            1 + self.transform.offsets.count, self.n_padded * sizeof(double)
        )
        self.offset_values = self.row_norms + self.n_padded
        self.shard_gains = <double*>self.allocate(self.n_shards, MAX_CANDIDATES * sizeof(double))
        self.product_buffers = self.allocate_buffers(
            self.pool.size, self.shard_size, sizeof(double)
        )

    cdef void copy_row(self, Py_ssize_t row, PointBuffer points, Py_ssize_t j) noexcept nogil:
        """Replace a candidate in O(nnz) time, by clearing only the previous one's columns."""
        if points is not self.candidates:
            CandidateEvaluator.copy_row(self, row, points, j)
            return
        cdef double* point = points.get_point(j)
        cdef Row entries = self.read_row(self.candidate_rows[j], 0)
        cdef SquaredNorm norm = SquaredNorm(0, 0, 0)
        cdef Py_ssize_t f
        for f in range(entries.count):
            point[entries.columns[f]] = 0
        entries = self.read_row(row, 0)
        for f in range(entries.count):
            point[entries.columns[f]] = entries.values[f]
            add_compensated(&norm.high, &norm.low, entries.values[f] * entries.values[f])
            norm.n_nonzero += entries.values[f] != 0
        self.candidate_rows[j], points.norms[j] = row, norm

    cdef Py_ssize_t select_best(self) except -1 nogil:
        cdef double gains[MAX_CANDIDATES]
        cdef Py_ssize_t shard, t, n_trials = self.candidates.count
        if not self.is_indexed:
            self.pool.run(
                <Task>PostingEvaluator.index_shard, <void*>self, self.n_shards,
                self.rows.n_samples * self.estimate_read_cycles(),
            )
            self.is_indexed = True
        self.pool.run(
            <Task>PostingEvaluator.evaluate_shard, <void*>self, self.n_shards * n_trials,
            self.rows.n_samples * n_trials,
        )
        memset(gains, 0, sizeof(gains))
        for shard in range(self.n_shards):
            for t in range(n_trials):
                gains[t] += self.shard_gains[shard * MAX_CANDIDATES + t]
        return self.select_first_best(gains, ~0u)

    cdef int commit_candidate(self, Py_ssize_t best_candidate) except -1 nogil:
        self.best_candidate = best_candidate
        self.pool.run(
            <Task>PostingEvaluator.commit_shard, <void*>self, self.n_shards, 2 * self.rows.n_samples
        )
        return CandidateEvaluator.commit_candidate(self, best_candidate)

    cdef inline int32_t* get_column_starts(self, Py_ssize_t shard) noexcept nogil:
        return self.column_starts + shard * (self.rows.n_features + 2)

    cdef void index_shard(self, Py_ssize_t shard, int worker) noexcept nogil:
        """Sort the shard's entries by column, with a counting sort."""
        cdef Py_ssize_t i, f, entry, offset_index, first = shard * self.shard_size
        cdef Py_ssize_t end = min(first + self.shard_size, self.rows.n_samples)
        cdef int32_t* starts = self.get_column_starts(shard)
        cdef const double* origin = self.transform.origin
        cdef OffsetColumns offsets = self.transform.offsets
        cdef int32_t column
        cdef double norm
        cdef Row row
        memset(starts, 0, (self.rows.n_features + 2) * sizeof(int32_t))
        for entry in range(self.rows.indptr[first], self.rows.indptr[end]):
            starts[self.rows.columns[entry] + 2] += 1
        for f in range(offsets.count):
            starts[offsets.columns[f] + 2] = 0
        starts[0] = starts[1] = self.rows.indptr[first]
        for f in range(self.rows.n_features):
            starts[f + 2] += starts[f + 1]
        # `starts[f + 1]` advances from the start of column f to its end.
        for i in range(first, end):
            row, norm, offset_index = self.read_row(i, worker), 0, 0
            for f in range(row.count):
                column = row.columns[f]
                if offsets.count and origin[column]:
                    while offsets.columns[offset_index] != column:
                        offset_index += 1
                    self.offset_values[offset_index * self.n_padded + i] = row.values[f]
                else:
                    entry = starts[column + 1]
                    starts[column + 1] += 1
                    self.posting_positions[entry] = i - first
                    self.posting_values[entry] = row.values[f]
                    norm += row.values[f] * row.values[f]
            # Candidates of normalized rows have norm 1.
            self.row_norms[i] = ZERO_ROW_SQUARED_DISTANCE - 1 if row.is_zero else norm

    cdef void evaluate_shard(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t shard = task // self.candidates.count, t = task % self.candidates.count
        self.shard_gains[shard * MAX_CANDIDATES + t] = self.scan_shard(shard, t, worker, False)

    cdef void commit_shard(self, Py_ssize_t shard, int worker) noexcept nogil:
        cdef Py_ssize_t chunk, count = self.shard_size // self.chunk_size
        self.scan_shard(shard, self.best_candidate, worker, True)
        for chunk in range(shard * count, min((shard + 1) * count, self.n_chunks)):
            self.update_chunk_potential(chunk)

    cdef inline void add_products(
        self, Py_ssize_t shard, Row candidate, double* products
    ) noexcept nogil:
        """Add 2 x·c, without the offset columns, to `products`, INOUT (shard_size,)."""
        cdef const int32_t* starts = self.get_column_starts(shard)
        cdef const uint16_t* positions = self.posting_positions
        cdef const double* values = self.posting_values
        cdef Py_ssize_t f, entry
        cdef double factor
        for f in range(candidate.count):
            factor = 2 * candidate.values[f]
            for entry in range(starts[candidate.columns[f]], starts[candidate.columns[f] + 1]):
                products[positions[entry]] += factor * values[entry]

    cdef inline double scan_shard(
        self, Py_ssize_t shard, Py_ssize_t t, int worker, bint is_commit
    ) noexcept nogil:
        """Return the gain of candidate t in a shard; or, if `is_commit`, lower `min_distances`."""
        cdef Py_ssize_t i, f, first = shard * self.shard_size, n_padded = self.n_padded
        cdef Py_ssize_t row = self.candidate_rows[t], n_offsets = self.transform.offsets.count
        cdef Py_ssize_t count = min(self.rows.n_samples - first, self.shard_size)
        cdef double* products = <double*>get_buffer(self.product_buffers, worker)
        cdef double* min_distances = self.min_distances + first
        cdef const double* row_norms = self.row_norms + first
        cdef const double* offset_values = self.offset_values
        cdef const double* weights = self.rows.weights
        cdef vdouble norms, distances, differences, minima, gains = splat_f64(0)
        cdef vdouble candidate_norm = splat_f64(self.row_norms[row])
        cdef unsigned cancelled
        self.add_products(shard, self.read_row(row, worker), products)
        for i from 0 <= i < count by DOUBLE_LANES:
            norms = load_f64(row_norms + i) + candidate_norm
            distances = norms - load_f64(products + i)
            store_f64(products + i, splat_f64(0))
            for f in range(n_offsets):
                differences = load_f64(offset_values + f * n_padded + first + i) - splat_f64(
                    offset_values[f * n_padded + row]
                )
                distances = distances + differences * differences
            cancelled = compare_less_f64(splat_f64(MAX_SPARSE_CANCELLATION) * distances, norms)
            if cancelled:
                distances = self.recompute_distances(first + i, t, distances, cancelled, worker)
            minima = load_f64(min_distances + i)
            distances = min_f64(distances, minima)
            if is_commit:
                store_f64(min_distances + i, distances)
            elif weights:
                gains += (minima - distances) * load_prefix_f64(weights + first + i, count - i)
            else:
                gains += minima - distances
        return sum_lanes(gains)

    cdef vdouble recompute_distances(
        self, Py_ssize_t first, Py_ssize_t t, vdouble distances, unsigned lane_mask, int worker
    ) noexcept nogil:
        """Replace the masked `distances` from candidate t to the rows from `first`."""
        cdef double values[DOUBLE_LANES]
        cdef Py_ssize_t lane
        store_f64(values, distances)
        for lane in range(min(self.rows.n_samples - first, <Py_ssize_t>DOUBLE_LANES)):
            if lane_mask >> lane & 1:
                values[lane] = self.candidates.compute_distance(
                    self.read_row(first + lane, worker), t
                )
        return load_f64(values)
