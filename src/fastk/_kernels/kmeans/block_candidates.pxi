# Evaluates k-means++ candidates that come from a ProposalBlock, with one pass for the whole block.
#
# The pass fills the micro-kernel's tiles, and lists each pair of a proposal and a row that it may
# be nearer to. `min_distances` only decrease, so the list stays complete for all of the block's
# steps, and each step bounds its candidates' gains from their pairs alone. A chunk whose pairs do
# not fit is screened at each step, as in the base class. Both ways select the same candidate.
#
# Uses: common/simd, common/memory, common/thread_pool, common/index_lists, common/exact,
#   screen/screen, screen/error_bounds, screen/packing, screen/microkernels,
#   kmeans/screened_candidates, kmeans/proposals

cdef enum:
    MAX_PAIRS_PER_ROW = 32  # pairs that a chunk has room for, per row. Speed only.
    PAIR_BUDGET_DIVISOR = 8  # pairs take at most `screen.max_bytes` divided by this. Speed only.
    PRUNING_SAMPLE_SIZE = 256  # rows from which the pruned fraction is estimated. Speed only.
    PROPOSAL_BITS = 8  # bits. Correctness: enough for an index below MAX_BLOCK_PROPOSALS.
    PROPOSAL_MASK = (1 << PROPOSAL_BITS) - 1


cdef struct ProposalPair:
    int32_t position  # of the row in its chunk
    float distance  # a lower bound on the squared distance, in the screen's scale


@cython.final
cdef class BlockEvaluator(ScreenedEvaluator):
    """For dense rows. While `proposals` is not empty, `candidates` are its accepted rows."""

    cdef ProposalBlock proposals
    cdef PanelPacker block_packer
    cdef Py_ssize_t pair_capacity  # of each chunk
    cdef ProposalPair* pairs  # (n_chunks, pair_capacity), sorted by proposal
    cdef int32_t* pair_offsets  # (n_chunks, MAX_BLOCK_PROPOSALS + 1), the start of each proposal
    cdef uint8_t* has_pairs  # (n_chunks,), whether `pairs` is complete for the current block
    cdef Py_ssize_t n_chunks_with_pairs
    # Per thread: one batch's scores, and a chunk's unsorted pairs as two arrays.
    cdef ThreadBuffers score_buffers, key_buffers, value_buffers

    def __init__(
        self, Screen screen not None, Py_ssize_t capacity, Py_ssize_t n_trials,
        ProposalBlock proposals not None,
    ):
        ScreenedEvaluator.__init__(self, screen, capacity, n_trials)
        self.proposals = proposals
        self.block_packer = PanelPacker(screen, allocate_points(self.rows, MAX_BLOCK_PROPOSALS))
        self.pair_capacity = <Py_ssize_t>min(
            <double>MAX_PAIRS_PER_ROW * self.chunk_size,
            screen.max_bytes / (PAIR_BUDGET_DIVISOR * sizeof(ProposalPair) * self.n_chunks),
        )
        self.pairs = <ProposalPair*>self.allocate(
            self.n_chunks * self.pair_capacity, sizeof(ProposalPair)
        )
        self.pair_offsets = <int32_t*>self.allocate(self.n_chunks, 4 * (MAX_BLOCK_PROPOSALS + 1))
        self.has_pairs = <uint8_t*>self.allocate(self.n_chunks, 1)
        cdef Py_ssize_t n_unsorted = self.pair_capacity + MAX_BLOCK_PROPOSALS + LANES
        self.score_buffers = self.allocate_buffers(self.pool.size, LANES * MAX_BLOCK_PROPOSALS, 4)
        self.key_buffers = self.allocate_buffers(self.pool.size, n_unsorted, 4)
        self.value_buffers = self.allocate_buffers(self.pool.size, n_unsorted, 4)

    cdef int bound_gains(self) except -1 nogil:
        if self.proposals.size == 0:
            return ScreenedEvaluator.bound_gains(self)
        if self.proposals.is_new:
            self.n_chunks_with_pairs = 0
            self.update_safe_distances()
            if not self.screen.has_out_of_range and self.is_block_pass_faster():
                self.list_pairs()
        if self.n_chunks_with_pairs == 0:
            return ScreenedEvaluator.bound_gains(self)
        if self.n_chunks_with_pairs < self.n_chunks:
            self.packer.pack(NULL)
            memset(self.safe_distances, 0, self.centers.count * sizeof(float))
        cdef double screened_fraction = 1 - <double>self.n_chunks_with_pairs / self.n_chunks
        return self.run_chunks(
            <Task>BlockEvaluator.bound_chunk_gains,
            self.estimate_pair_list_cycles() + screened_fraction * self.estimate_screen_cycles(),
        )

    cdef inline double estimate_pair_list_cycles(self) noexcept nogil:
        """Estimate the cycles per row of `read_pairs`. Speed only."""
        return self.candidates.count * (10.0 / self.centers.count + 20.0 / self.chunk_size)

    cdef bint is_block_pass_faster(self) noexcept nogil:
        """Compare the cost per step with that of a pass pruned by `safe_distances`. Speed only."""
        cdef Py_ssize_t i, n = self.rows.n_samples, n_unpruned = 0, n_sampled = 0
        cdef double scale = self.screen.transform.scale * self.screen.transform.scale
        cdef double n_trials = self.candidates.count
        cdef double panel_cycles = self.screen.estimate_panel_cycles()
        for i from 0 <= i < n by ceil_div(n, PRUNING_SAMPLE_SIZE):
            n_sampled += 1
            n_unpruned += scale * self.min_distances[i] >= self.safe_distances[self.labels[i]]
        # A pass with so few panels is limited by memory bandwidth, to about half the tile's rate.
        cdef double pruned_cycles = (
            1 + 2 * panel_cycles * ceil_div(self.candidates.count, LANES) * n_unpruned / n_sampled
            + self.centers.count * n_trials * self.estimate_pair_cycles() / n
        )
        return panel_cycles * n_trials / LANES < pruned_cycles

    cdef int list_pairs(self) except -1 nogil:
        """Run the pass for a new block, and set `n_chunks_with_pairs`."""
        cdef Py_ssize_t chunk
        self.block_packer.centers.count = self.proposals.size
        self.pool.run(
            <Task>BlockEvaluator.copy_proposal, <void*>self, self.proposals.size,
            self.proposals.size * self.estimate_read_cycles(),
        )
        self.block_packer.pack(NULL)
        self.run_chunks(
            <Task>BlockEvaluator.list_chunk_pairs,
            self.block_packer.n_panels * self.screen.estimate_panel_cycles(),
        )
        # With an out-of-range code, a bound may be NaN.
        if not self.screen.has_out_of_range and self.block_packer.error_bound.rounding < INFINITY:
            for chunk in range(self.n_chunks):
                self.n_chunks_with_pairs += self.has_pairs[chunk]
        return 0

    cdef void copy_proposal(self, Py_ssize_t t, int worker) noexcept nogil:
        self.rows.read_dense_row(
            self.proposals.rows[t], <double*>get_buffer(self.row_buffers, worker),
            self.block_packer.centers.get_point(t),
        )

    cdef void list_chunk_pairs(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Score the chunk against the block, and set its `has_pairs`, `pairs` and offsets."""
        cdef Py_ssize_t first = chunk * self.chunk_size, n_rows = self.get_chunk_end(chunk) - first
        cdef int32_t* positions = <int32_t*>get_buffer(self.workspaces, worker)
        pad_index_list(positions, fill_index_range(positions, n_rows))
        cdef EncodedRows codes = self.screen.encode_chunk(chunk, positions, n_rows, worker)
        cdef ErrorBound* error_bound = &self.block_packer.error_bound
        cdef float* scores = <float*>get_buffer(self.score_buffers, worker)
        cdef int32_t* keys = <int32_t*>get_buffer(self.key_buffers, worker)
        cdef float* values = <float*>get_buffer(self.value_buffers, worker)
        cdef vdouble scale = splat_f64(self.screen.transform.scale * self.screen.transform.scale)
        cdef Py_ssize_t i, r, count, n_pairs = 0, width = self.proposals.size
        cdef float max_scores[LANES]
        cdef RowErrorBound row_bound
        cdef vfloat distances
        self.has_pairs[chunk] = False
        for i from 0 <= i < n_rows by LANES:
            count = min(n_rows - i, <Py_ssize_t>LANES)
            score_batch(&self.block_packer.packed, &codes, positions + i, count, 0, width, scores)
            row_bound = load_row_error_bound(error_bound, &codes, positions + i, count == LANES)
            distances = narrow_f64(
                scale * load_f64(self.min_distances + first + i),
                scale * load_f64(self.min_distances + first + i + DOUBLE_LANES),
            )
            store_f32(max_scores, compute_max_score(error_bound, &row_bound, distances))
            for r in range(count):
                n_pairs += list_low_scores(
                    scores + r * width, width, max_scores[r], (i + r) << PROPOSAL_BITS,
                    keys + n_pairs, values + n_pairs,
                )
                if n_pairs > self.pair_capacity:
                    return
        self.convert_scores(&codes, keys, values, n_pairs)
        self.sort_pairs(chunk, keys, values, n_pairs)
        self.has_pairs[chunk] = True

    cdef void convert_scores(
        self, const EncodedRows* codes, int32_t* keys, float* values, Py_ssize_t n_pairs
    ) noexcept nogil:
        """Replace the scores in `values` with lower bounds on the squared distances."""
        cdef ErrorBound error_bound = self.block_packer.error_bound
        cdef int32_t indices[LANES]
        cdef RowErrorBound row_bound
        cdef vfloat distances
        cdef Py_ssize_t i
        error_bound.center_error = 0  # each proposal's own error is subtracted instead
        store_i32(keys + n_pairs, splat_i32(0))
        for i from 0 <= i < n_pairs by LANES:
            store_i32(indices, load_i32(keys + i) >> PROPOSAL_BITS)
            row_bound = load_row_error_bound(&error_bound, codes, indices, False)
            distances = compute_lower_bounds(&error_bound, &row_bound, load_f32(values + i))
            if error_bound.is_quantized:
                store_i32(indices, load_i32(keys + i) & splat_i32(PROPOSAL_MASK))
                distances = distances - gather_f32(self.block_packer.packed.errors, indices)
            distances = clamp_nonnegative(distances)
            store_f32(values + i, distances * distances)

    cdef void sort_pairs(
        self, Py_ssize_t chunk, const int32_t* keys, const float* distances, Py_ssize_t n_pairs
    ) noexcept nogil:
        """Store the pairs by a stable counting sort on the proposal."""
        cdef int32_t* offsets = self.pair_offsets + chunk * (MAX_BLOCK_PROPOSALS + 1)
        cdef ProposalPair* pairs = self.pairs + chunk * self.pair_capacity
        cdef Py_ssize_t i, t
        memset(offsets, 0, (MAX_BLOCK_PROPOSALS + 1) * sizeof(int32_t))
        for i in range(n_pairs):
            offsets[keys[i] & PROPOSAL_MASK] += 1
        for t in range(self.proposals.size):
            offsets[t + 1] += offsets[t]
        for i in range(n_pairs - 1, -1, -1):
            t = keys[i] & PROPOSAL_MASK
            offsets[t] -= 1
            pairs[offsets[t]] = ProposalPair(keys[i] >> PROPOSAL_BITS, distances[i])

    cdef void bound_chunk_gains(self, Py_ssize_t chunk, int worker) noexcept nogil:
        if self.has_pairs[chunk]:
            self.read_pairs(chunk)
        else:
            self.screen_chunk(chunk, worker)

    cdef void read_pairs(self, Py_ssize_t chunk) noexcept nogil:
        """Set the chunk's `gains` from the candidates' pairs."""
        cdef const int32_t* offsets = self.pair_offsets + chunk * (MAX_BLOCK_PROPOSALS + 1)
        cdef const ProposalPair* pairs = self.pairs + chunk * self.pair_capacity
        cdef Py_ssize_t i, t, proposal, position, first = chunk * self.chunk_size
        cdef const double* min_distances = self.min_distances + first
        cdef double gain, total, scale = self.screen.transform.scale * self.screen.transform.scale
        for t in range(self.candidates.count):
            proposal, total = self.proposals.accepted[t], 0
            for i in range(offsets[proposal], offsets[proposal + 1]):
                position = pairs[i].position
                gain = max(scale * min_distances[position] - pairs[i].distance, 0.0)
                total += self.rows.get_weight(first + position) * gain
            self.gains[chunk].lower[t], self.gains[chunk].upper[t] = 0, total / self.max_weight

    cdef Py_ssize_t list_affected_rows(
        self, Py_ssize_t chunk, Py_ssize_t candidate, int32_t* positions
    ) noexcept nogil:
        if not (self.proposals.size and self.n_chunks_with_pairs and self.has_pairs[chunk]):
            return ScreenedEvaluator.list_affected_rows(self, chunk, candidate, positions)
        cdef const int32_t* offsets = self.pair_offsets + chunk * (MAX_BLOCK_PROPOSALS + 1)
        cdef const ProposalPair* pairs = self.pairs + chunk * self.pair_capacity
        cdef const double* min_distances = self.min_distances + chunk * self.chunk_size
        cdef double scale = self.screen.transform.scale * self.screen.transform.scale
        cdef Py_ssize_t i, count = 0, proposal = self.proposals.accepted[candidate]
        for i in range(offsets[proposal], offsets[proposal + 1]):
            positions[count] = pairs[i].position
            count += pairs[i].distance <= scale * min_distances[pairs[i].position]
        return count


cdef inline Py_ssize_t list_low_scores(
    const float* scores, Py_ssize_t width, float max_score, int32_t row_key, int32_t* keys,
    float* values,
) noexcept nogil:
    """List each `scores[t]` that is not above `max_score`, with the key `row_key + t`.

    scores : IN (width,), a multiple of BLOCK_SIZE_MULTIPLE
    keys, values : OUT (width,)
    Returns : the number listed
    """
    cdef Py_ssize_t start, t, count = 0
    cdef unsigned pruned, remaining
    for start from 0 <= start < width by BLOCK_SIZE_MULTIPLE:
        pruned = 0
        for t from 0 <= t < BLOCK_SIZE_MULTIPLE by LANES:
            pruned |= compare_less(splat_f32(max_score), load_f32(scores + start + t)) << t
        remaining = ~pruned
        while remaining:
            t = start + find_first_bit(remaining)
            remaining &= remaining - 1
            keys[count], values[count] = row_key + t, scores[t]
            count += 1
    return count
