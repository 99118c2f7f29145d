# Evaluates k-means++ candidates for wide or sparse rows.
#
# One pass screens all candidates, skipping the rows that the triangle inequality prunes. It bounds
# each candidate's gain, and marks the rows whose distance it may reduce. Exact distances are
# computed only for marked rows and for candidates that may be best, so the selected candidate is
# the same as with exact distances throughout.
#
# Uses: common/simd, common/memory, common/thread_pool, common/index_lists, common/exact,
#   screen/encoding, screen/screen, screen/error_bounds, screen/packing, screen/microkernels,
#   screen/pair_scores, kmeans/rerank, kmeans/candidates

# Factor on a gain's upper bound. Correctness: covers the rounding of a chunk's float32 sums.
cdef const double GAIN_MARGIN = 1.0002
# Ratio of squared distances. Correctness: the triangle inequality's (1/2)², less rounding.
cdef const double SAFE_DISTANCE_RATIO = 0.2499

cdef enum:
    # Rows per (center, candidate) pair; with fewer, pruning costs more than it saves. Speed only.
    MIN_ROWS_PER_PAIR = 8
    # Rows per wasted exact distance in a step; with fewer, float32 codes are faster. Speed only.
    MIN_ROWS_PER_WASTED_DISTANCE = 4
    # The first steps waste the most, so int8 codes fall back to float32 only once the excess is one
    # distance per row for this many centers of the seeding, plus MIN_EXCESS_PASSES. Speed only.
    CENTERS_PER_EXCESS_PASS = 32
    MIN_EXCESS_PASSES = 4  # exact distances per row. Speed only.
    # Few candidates leave most of a tile's lanes unused, so wide int8 codes are scored by pairs.
    MIN_LANES_PER_CANDIDATE = 3  # Speed only.
    MIN_PAIR_SCORING_FEATURES = 256  # Speed only.


cdef struct GainBounds:
    # In the screen's scale, with weights divided by `max_weight`; but `compute_chunk_gains`
    # overwrites `lower` with exact, unscaled gains.
    double lower[MAX_CANDIDATES]
    double upper[MAX_CANDIDATES]


cdef class ScreenedEvaluator(CandidateEvaluator):
    cdef Screen screen
    cdef PanelPacker packer
    cdef double max_weight  # dividing by it keeps the weights in float32's range
    cdef float* safe_distances  # per center; rows within this scaled squared distance are pruned
    cdef unsigned candidate_mask  # the candidates that the current exact pass measures
    cdef Py_ssize_t cached_candidate  # the likely best of several, or -1
    cdef double* cached_distances  # by row, exact; valid for the rows marked for that candidate
    cdef int64_t n_wasted_distances  # the step's exact distances that reassigned no row; atomic
    cdef int64_t excess_distances  # wasted distances beyond the break-even rate of recent steps
    cdef GainBounds* gains  # (n_chunks,)
    cdef int32_t* n_marked  # (n_chunks,)
    cdef int32_t* marked_rows  # (n_chunks, chunk_size), positions that a candidate may be nearer to
    cdef uint32_t* row_masks  # (n_chunks, chunk_size), a bit for each such candidate
    # 4-byte items. `screen_chunk`: scores (LANES, MAX_CANDIDATES), distances (chunk_size + LANES,)
    # and padded positions. Other passes: padded positions.
    cdef ThreadBuffers workspaces

    def __init__(self, Screen screen not None, Py_ssize_t capacity, Py_ssize_t n_trials):
        CandidateEvaluator.__init__(self, screen.rows, screen.pool, capacity, n_trials)
        cdef Py_ssize_t count = self.n_chunks * self.chunk_size
        self.screen = screen
        self.packer = PanelPacker(screen, self.candidates)
        self.reload_rows()
        self.safe_distances = <float*>self.allocate(capacity + LANES, sizeof(float))
        self.gains = <GainBounds*>self.allocate(self.n_chunks, sizeof(GainBounds))
        self.n_marked = <int32_t*>self.allocate(self.n_chunks, sizeof(int32_t))
        self.marked_rows = <int32_t*>self.allocate(count, sizeof(int32_t))
        self.cached_distances = <double*>self.allocate(count, sizeof(double))
        self.row_masks = <uint32_t*>self.allocate(count, sizeof(uint32_t))
        self.workspaces = self.allocate_buffers(
            self.pool.size, LANES * MAX_CANDIDATES + 2 * (self.chunk_size + LIST_PADDING), 4
        )

    cdef void reload_rows(self) noexcept nogil:
        cdef Py_ssize_t i
        self.max_weight = 0
        for i in range(self.rows.n_samples if self.rows.weights else 1):
            self.max_weight = max(self.max_weight, self.rows.get_weight(i))

    cdef void init_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        CandidateEvaluator.init_chunk(self, chunk, worker)
        if self.screen.is_cached and 0 < self.centers.count < self.centers.capacity:
            # Encode the chunk while its rows are in the cache.
            self.screen.encode_chunk(chunk, NULL, 0, worker)

    cdef int commit_candidate(self, Py_ssize_t best_candidate) except -1 nogil:
        cdef Py_ssize_t n = self.rows.n_samples
        self.candidate_mask = 1u << best_candidate
        self.run_chunks(<Task>ScreenedEvaluator.commit_chunk, self.estimate_exact_cycles())
        self.excess_distances = max(
            self.excess_distances + self.n_wasted_distances - n // MIN_ROWS_PER_WASTED_DISTANCE, 0
        )
        if self.screen.is_quantized and self.excess_distances > n * (
            MIN_EXCESS_PASSES + self.centers.capacity // CENTERS_PER_EXCESS_PASS
        ):
            with gil:
                self.screen.allocate_codes(False)
        return CandidateEvaluator.commit_candidate(self, best_candidate)

    cdef int bound_gains(self) except -1 nogil:
        """Set each chunk's `gains`, and prepare `list_affected_rows`."""
        self.packer.pack(NULL)
        self.update_safe_distances()
        return self.run_chunks(<Task>ScreenedEvaluator.screen_chunk, self.estimate_screen_cycles())

    cdef Py_ssize_t select_best(self) except -1 nogil:
        cdef GainBounds bounds, exact
        cdef Py_ssize_t t
        cdef unsigned measured = 0, remaining = ~0u >> (32 - self.candidates.count)
        cdef double scale = self.screen.transform.scale, guaranteed_gain = 0
        cdef double tolerance = TIE_TOLERANCE * self.compute_potential()
        self.bound_gains()
        self.screen.validate_if_out_of_range()
        self.sum_gains(&bounds)
        for t in range(self.candidates.count):
            guaranteed_gain = max(guaranteed_gain, bounds.lower[t])
        self.cached_candidate, self.n_wasted_distances = -1, 0
        # Measure in descending order of the upper bound, while that may tie with the best gain.
        while True:
            for t in range(0 if self.screen.has_out_of_range else self.candidates.count):
                if bounds.upper[t] * GAIN_MARGIN < (
                    guaranteed_gain - tolerance / self.max_weight * scale * scale
                ):
                    remaining &= ~(1u << t)
            if not remaining:
                return self.select_first_best(exact.lower, measured) if measured else 0
            t = self.find_max_gain(bounds.upper, remaining)
            if not measured:
                if popcount(remaining) == 1:
                    return t
                self.cached_candidate = t
            # With few centers, the candidates affect the same rows: read those only once.
            self.candidate_mask = remaining if popcount(remaining) > self.centers.count else 1u << t
            self.run_chunks(
                <Task>ScreenedEvaluator.compute_chunk_gains, self.estimate_exact_cycles()
            )
            self.sum_gains(&exact)
            measured |= self.candidate_mask
            remaining &= ~measured
            guaranteed_gain = max(guaranteed_gain, (
                exact.lower[self.find_max_gain(exact.lower, measured)] / self.max_weight
                * scale * scale
            ))

    cdef inline double estimate_screen_cycles(self) noexcept nogil:
        """Estimate the cycles per row of `screen_chunk`. Speed only."""
        return 2 + self.packer.n_panels * self.screen.estimate_panel_cycles()

    cdef inline double estimate_exact_cycles(self) noexcept nogil:
        """Estimate the cycles per row of an exact pass; it reads marked rows only. Speed only."""
        cdef int n_candidates = popcount(self.candidate_mask)
        return 1 + 2 * n_candidates * self.estimate_read_cycles() / self.centers.count

    cdef inline double estimate_pair_cycles(self) noexcept nogil:
        """Estimate the cycles of one distance between a center and a candidate. Speed only."""
        return self.estimate_read_cycles() / 4

    cdef int update_safe_distances(self) except -1 nogil:
        cdef Py_ssize_t n_pairs = self.centers.count * self.candidates.count
        if self.rows.indptr or MIN_ROWS_PER_PAIR * n_pairs > self.rows.n_samples:
            memset(self.safe_distances, 0, self.centers.count * sizeof(float))
            return 0
        return self.pool.run(
            <Task>ScreenedEvaluator.compute_safe_distance, <void*>self, self.centers.count,
            n_pairs * self.estimate_pair_cycles(),
        )

    cdef inline Py_ssize_t find_max_gain(self, const double* gains, unsigned mask) noexcept nogil:
        cdef Py_ssize_t t, argmax = find_first_bit(mask)
        for t in range(self.candidates.count):
            if mask >> t & 1 and gains[t] > gains[argmax]:
                argmax = t
        return argmax

    cdef void sum_gains(self, GainBounds* total) noexcept nogil:
        cdef Py_ssize_t chunk, t
        memset(total, 0, sizeof(GainBounds))
        for chunk in range(self.n_chunks):
            for t in range(self.candidates.count):
                total.lower[t] += self.gains[chunk].lower[t]
                total.upper[t] += self.gains[chunk].upper[t]

    cdef void compute_safe_distance(self, Py_ssize_t j, int worker) noexcept nogil:
        """A row within half the distance from center j to every candidate keeps its label."""
        cdef double distance = INFINITY, scale = self.screen.transform.scale
        cdef Py_ssize_t t
        for t in range(self.candidates.count):
            distance = min(distance, compute_squared_distance(
                self.centers.get_point(j), self.candidates.get_point(t), self.rows.n_features
            ))
        distance *= SAFE_DISTANCE_RATIO * scale * scale
        self.safe_distances[j] = (
            min(distance, MAX_SQUARED_NORM) if distance > 1 / MAX_SQUARED_NORM else 0
        )

    cdef void screen_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t first = chunk * self.chunk_size, count = self.get_chunk_end(chunk) - first
        cdef Py_ssize_t i, n_listed = 0, n_centers = self.centers.count
        cdef float* scores = <float*>get_buffer(self.workspaces, worker)
        cdef float* distances = scores + LANES * MAX_CANDIDATES
        cdef int32_t* positions = <int32_t*>distances + self.chunk_size + LANES
        cdef const double* min_distances = self.min_distances + first
        cdef const int32_t* labels = self.labels + first
        cdef vdouble scale = splat_f64(self.screen.transform.scale * self.screen.transform.scale)
        cdef unsigned unpruned
        for i from 0 <= i < round_up(count, LANES) by DOUBLE_LANES:
            store_narrowed(distances + i, load_f64(min_distances + i) * scale)
        for i from 0 <= i < count by LANES:
            unpruned = ~compare_less(
                load_f32(distances + i), lookup_f32(self.safe_distances, n_centers, labels + i)
            )
            n_listed += append_masked(
                positions + n_listed, get_lane_indices() + splat_i32(i),
                unpruned & make_prefix_mask(count - i)
            )
        pad_index_list(positions, n_listed)
        if self.packer.n_panels == 1:  # inlining specializes the loop for one panel
            self.screen_rows(chunk, positions, n_listed, distances, scores, worker, 1)
        else:
            self.screen_rows(
                chunk, positions, n_listed, distances, scores, worker, self.packer.n_panels
            )

    cdef inline void screen_rows(
        self, Py_ssize_t chunk, const int32_t* positions, Py_ssize_t n_listed,
        const float* distances, float* scores, int worker, Py_ssize_t n_panels,
    ) noexcept nogil:
        """Set the chunk's `gains`, `marked_rows` and `row_masks` from the listed rows."""
        cdef EncodedRows codes = self.screen.encode_chunk(chunk, positions, n_listed, worker)
        cdef ErrorBound* error_bound = &self.packer.error_bound
        cdef Py_ssize_t i, r, p, count, n_marked = 0, first = chunk * self.chunk_size
        cdef int32_t* marked_rows = self.marked_rows + first
        cdef uint32_t* row_masks = self.row_masks + first
        cdef vfloat lower[8]  # MAX_CANDIDATES values in vectors of 4 lanes
        cdef vfloat upper[8]
        cdef float lows[LANES]
        cdef float highs[LANES]
        cdef float weights[LANES]
        cdef vfloat distance, high, score, gain, weight
        cdef RowErrorBound row_bound
        cdef unsigned pruned, all_candidates = ~0u >> (32 - self.candidates.count)
        cdef bint contiguous, scores_pairs = (
            self.screen.is_quantized and self.rows.n_features >= MIN_PAIR_SCORING_FEATURES
            and MIN_LANES_PER_CANDIDATE * self.candidates.count <= LANES
        )
        # Of the rows of `scores`. Lanes beyond the last candidate are loaded and ignored.
        cdef Py_ssize_t stride = self.candidates.count if scores_pairs else n_panels * LANES
        cdef int32_t pairs[LANES * LANES]
        cdef BatchCodes batch
        for i in range(LANES * stride if scores_pairs else 0):
            pairs[i] = i % stride * LANES + i // stride
        for p in range(n_panels):
            lower[p] = upper[p] = splat_f32(0)
        store_f32(weights, splat_f32(1))
        for i from 0 <= i < n_listed by LANES:
            count = min(n_listed - i, <Py_ssize_t>LANES)
            contiguous = is_contiguous(positions + i, count)
            if scores_pairs:
                load_batch_codes(&batch, &codes, positions + i, contiguous)
                if not contiguous:
                    prefetch_codes(&codes, positions + i + LANES, make_prefix_mask(LANES))
                score_pairs(&self.packer.packed, &batch, pairs, count * stride, scores)
            else:
                score_batch(&self.packer.packed, &codes, positions + i, count, 0, stride, scores)
            # A candidate's gain from a row lies between `low - score` and `high - score`.
            row_bound = load_row_error_bound(error_bound, &codes, positions + i, contiguous)
            distance = gather_lanes(distances, positions + i, contiguous)
            high = compute_max_score(error_bound, &row_bound, distance)
            store_f32(highs, high)
            store_f32(lows, distance - (high - distance))
            if self.rows.weights:
                for r in range(count):
                    weights[r] = self.rows.weights[first + positions[i + r]] / self.max_weight
            for r in range(count):
                pruned, weight = 0, splat_f32(weights[r])
                for p in range(n_panels):
                    score = load_f32(scores + r * stride + p * LANES)
                    gain = clamp_nonnegative(splat_f32(lows[r]) - score)
                    lower[p] = fma_f32(gain, weight, lower[p])
                    gain = clamp_nonnegative(splat_f32(highs[r]) - score)
                    upper[p] = fma_f32(gain, weight, upper[p])
                    pruned |= compare_less(splat_f32(highs[r]), score) << (p * LANES)
                marked_rows[n_marked], row_masks[n_marked] = positions[i + r], ~pruned
                n_marked += ~pruned & all_candidates != 0
        self.n_marked[chunk] = n_marked
        for p in range(n_panels):
            store_f32(lows, lower[p])
            store_f32(highs, upper[p])
            for r in range(LANES):
                self.gains[chunk].lower[p * LANES + r] = lows[r]
                self.gains[chunk].upper[p * LANES + r] = highs[r]

    cdef Py_ssize_t list_affected_rows(
        self, Py_ssize_t chunk, Py_ssize_t candidate, int32_t* positions
    ) noexcept nogil:
        """List the chunk's rows that `candidate` may be nearer to, and return their count.

        positions : OUT (chunk_size + LANES,), ascending
        """
        cdef Py_ssize_t i, n_listed = 0, count = self.n_marked[chunk]
        cdef Py_ssize_t first = chunk * self.chunk_size
        cdef unsigned affected
        cdef vint bits
        for i from 0 <= i < count by LANES:
            bits = load_i32(self.row_masks + first + i) & splat_i32(1u << candidate)
            affected = ~compare_equal(bits, splat_i32(0)) & make_prefix_mask(count - i)
            n_listed += append_masked(
                positions + n_listed, load_i32(self.marked_rows + first + i), affected
            )
        return n_listed

    cdef void compute_chunk_gains(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Write the exact gains of the candidates in `candidate_mask` to `gains[chunk].lower`."""
        cdef int32_t* positions = <int32_t*>get_buffer(self.workspaces, worker)
        cdef Py_ssize_t entry, i, t, count, n_distances = 0, first = chunk * self.chunk_size
        cdef unsigned remaining = self.candidate_mask
        cdef double distance, gain
        while remaining:
            t, gain = find_first_bit(remaining), 0
            remaining &= remaining - 1
            count = self.list_affected_rows(chunk, t, positions)
            for entry in range(count):
                self.rows.prefetch_ahead(first, positions, entry, count)
                i = first + positions[entry]
                distance = self.candidates.compute_distance(self.read_row(i, worker), t)
                gain += self.rows.get_weight(i) * max(self.min_distances[i] - distance, 0.0)
                if t == self.cached_candidate:
                    self.cached_distances[i] = distance
            self.gains[chunk].lower[t] = gain
            n_distances += count
        self.count_wasted_distances(n_distances)

    cdef void commit_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Reassign the rows that are nearer to the one candidate in `candidate_mask`."""
        cdef Py_ssize_t candidate = find_first_bit(self.candidate_mask)
        cdef int32_t* positions = <int32_t*>get_buffer(self.workspaces, worker)
        cdef Py_ssize_t entry, i, n_reassigned = 0, first = chunk * self.chunk_size
        cdef Py_ssize_t count = self.list_affected_rows(chunk, candidate, positions)
        cdef bint is_cached = candidate == self.cached_candidate
        cdef double distance
        for entry in range(count):
            i = first + positions[entry]
            if is_cached:
                distance = self.cached_distances[i]
            else:
                self.rows.prefetch_ahead(first, positions, entry, count)
                distance = self.candidates.compute_distance(self.read_row(i, worker), candidate)
            if distance < self.min_distances[i]:
                self.min_distances[i], self.labels[i] = distance, self.centers.count
                n_reassigned += 1
        if n_reassigned:
            self.update_chunk_potential(chunk)
        self.count_wasted_distances((0 if is_cached else count) - n_reassigned)

    cdef inline void count_wasted_distances(self, Py_ssize_t count) noexcept nogil:
        if count and self.screen.is_quantized:
            atomic_add(&self.n_wasted_distances, count, SEQ_CST)
