# Updates an exact assignment after the centers move, at a cost in proportion to those that moved.
#
# A row whose center did not move can only switch to a center that did: every other distance is the
# same as before. So the moved centers are packed first, and such rows are scored against that
# prefix alone. Each row stores a bound on the distance to its own center. For each batch:
#
# 1. That upper bound gives a threshold, which the score of any center at least as near must meet.
# 2. Tiles list the (row, center) pairs that meet it; with a Projection, tiles of the narrow screen.
#    A row without pairs keeps its label, and its full code is not read.
# 3. The listed pairs get their full scores, and the best of each row gives a tighter threshold.
# 4. Where several pairs of a row meet that one, `compare_centers` or exact distances decide.
#
# With CenterBounds, their levels list the pairs in step 2, and step 3 updates those pairs' levels.
# Tiles then run only in a pass that resets all levels: the first, and each that would otherwise
# cost more than the mean since the last reset. That rule minimizes the mean while costs rise.
#
# Steps 3 and 4 of a batch follow step 2 of the next, by when its codes have been prefetched. A NaN
# threshold lists every center.
#
# Uses: common/simd, common/memory, common/thread_pool, common/index_lists, common/rows,
#   common/row_kernel, screen/screen, screen/error_bounds, screen/packing, screen/microkernels,
#   screen/pair_scores, screen/bisector, screen/projection, kmeans/bounds, kmeans/rerank,
#   kmeans/center_bounds

# A multiple of the centers' quantization error. If the mean drift is larger, loosened upper bounds
# would list too many pairs, so they are all recomputed. Speed only.
cdef const double MAX_DRIFT_RATIO = 1.5


cdef struct PairList:
    # A batch of rows between steps 2 and 3.
    const int32_t* positions
    bint contiguous
    unsigned lanes  # those that have a pair; each also has one with its previous center
    Py_ssize_t count
    int32_t* pairs  # (max_pairs,)


cdef struct PairWorkspace:
    # One thread's state in one chunk.
    int worker
    Py_ssize_t first_row
    EncodedRows codes, tile_codes
    Py_ssize_t n_pairs, n_compared, n_reranked
    float* tile_scores  # (LANES, CENTER_BLOCK_SIZE)
    float* pair_scores  # (max_pairs,)
    uint64_t* pair_bits  # (max_pairs,), for `CenterBounds.list_pairs`; overlaps `pair_scores`
    PairList current, pending


@cython.final
cdef class IncrementalAssignment(RowKernel):
    """Exact assignment from the previous labels. The screen of `packer` must have int8 codes.

    packer : borrowed; `assign_rows` reorders and repacks it
    Threads : one caller at a time per screen; runs on its pool without the GIL
    """

    cdef Screen screen
    cdef PanelPacker packer
    cdef Projection projection  # or None; the owner may replace it between passes
    cdef CenterBounds center_bounds  # or None, as it must be with a projection; see `is_valid`
    cdef bint is_resetting  # whether the pass resets `center_bounds`
    cdef double excess_cycles  # per row, of the tiles and pairs since that reset
    cdef Py_ssize_t n_passes  # since that reset
    cdef int32_t* slots  # (capacity,), by label
    cdef float* drifts  # (capacity,), by slot; rounded up as in bounds.pxi
    cdef float* upper_bounds  # (n_chunks, chunk_size)
    # Whether the bounds held before the move. The owner clears it with new labels or a new
    # `center_bounds`.
    cdef bint is_valid
    cdef Py_ssize_t n_moved, max_pairs
    cdef ThreadBuffers pair_buffers, list_buffers
    cdef int32_t* labels
    cdef const int32_t* previous_labels
    cdef const double* shifts
    cdef int64_t n_pairs  # atomic; those that the last pass listed
    cdef int64_t pair_cycles  # atomic; its estimated cost in steps 3 and 4

    def __init__(self, PanelPacker packer not None):
        RowKernel.__init__(self, packer.screen.rows, packer.screen.pool)
        cdef Py_ssize_t capacity = packer.centers.capacity
        self.screen, self.packer = packer.screen, packer
        packer.allocate_float_codes()
        self.slots = <int32_t*>self.allocate(capacity, sizeof(int32_t))
        self.drifts = <float*>self.allocate(capacity, sizeof(float))
        self.upper_bounds = <float*>self.allocate(self.n_chunks * self.chunk_size, sizeof(float))
        self.max_pairs = LANES * (capacity + 3 * LANES)
        self.pair_buffers = self.allocate_buffers(self.pool.size, 4 * self.max_pairs, 4)
        self.list_buffers = self.allocate_buffers(
            self.pool.size, LANES * CENTER_BLOCK_SIZE + 2 * (self.chunk_size + LIST_PADDING), 4
        )

    cdef int assign_rows(
        self, int32_t* labels, const int32_t* previous_labels, const double* shifts
    ) except -1 nogil:
        """Write each row's nearest center to `labels`. A tie goes to the lowest label.

        labels : OUT int32 (n_samples,)
        previous_labels : IN int32 (n_samples,), the exact assignment before the move
        shifts : IN float64 (n_clusters,), squared distances moved; with NULL, `previous_labels` may
            be any labels
        """
        cdef Py_ssize_t j, slot, k = self.packer.centers.count, n_static = 0
        cdef double drift, total_drift = 0, scale = self.screen.transform.scale
        self.labels, self.previous_labels, self.n_moved = labels, previous_labels, 0
        self.shifts = shifts
        for j in range(k):
            if self.center_bounds is not None or not shifts or shifts[j] != 0:
                slot, self.n_moved = self.n_moved, self.n_moved + 1
            else:
                slot, n_static = k - 1 - n_static, n_static + 1
            drift = compute_drift(shifts[j], scale) if shifts else INFINITY
            self.slots[j], self.packer.center_indices[slot], self.drifts[slot] = slot, j, drift
            total_drift += drift
        self.packer.pack(NULL)
        if self.projection is not None:
            self.projection.project_centers(self.packer)
        if self.center_bounds is not None:
            self.prepare_center_bounds()
        self.is_valid &= total_drift < MAX_DRIFT_RATIO * k * self.packer.error_bound.center_error
        self.n_pairs = self.pair_cycles = 0
        cdef double row_cycles = self.estimate_tile_cycles(self.n_moved)
        if self.center_bounds is not None and not self.is_resetting:
            row_cycles = self.estimate_level_cycles(1)
        self.run_chunks(<Task>IncrementalAssignment.assign_chunk, row_cycles)
        self.is_valid = True
        return 0

    cdef void prepare_center_bounds(self) noexcept nogil:
        """Apply `shifts` to `center_bounds`, and decide whether the pass resets them."""
        cdef double cycles
        self.center_bounds.add_shifts(self.shifts)
        self.is_resetting = not (self.is_valid and self.shifts)
        if not self.is_resetting:
            cycles = estimate_pair_cycles(self.rows.n_features) * (
                self.center_bounds.estimate_pair_count(
                    self.upper_bounds, self.previous_labels, self.shifts
                )
            )
            self.is_resetting = cycles * self.n_passes > self.excess_cycles
            self.excess_cycles, self.n_passes = self.excess_cycles + cycles, self.n_passes + 1
        if self.is_resetting:
            self.center_bounds.reset_levels(self.previous_labels)
            self.excess_cycles, self.n_passes = self.estimate_reset_cycles(), 1

    cdef inline double estimate_reset_cycles(self) noexcept nogil:
        """Estimate the cycles per row to compute all levels. Speed only."""
        return self.packer.n_panels * (self.screen.estimate_panel_cycles() + 8)

    cdef inline double estimate_level_cycles(self, double n_pairs) noexcept nogil:
        """Estimate the cycles of a row for which `center_bounds` list `n_pairs`. Speed only."""
        cdef double scan_cycles = 40 + self.packer.centers.count / 4.0
        return scan_cycles + n_pairs * estimate_pair_cycles(self.rows.n_features)

    cdef inline double estimate_scored_fraction(self, Py_ssize_t n_moved) noexcept nogil:
        """Estimate the fraction of pairs in step 2, if clusters have equal sizes. Speed only."""
        cdef double fraction = n_moved / <double>self.packer.centers.count
        return fraction * (2 - fraction)

    cdef double estimate_tile_cycles(self, Py_ssize_t n_moved) noexcept nogil:
        """Estimate the cycles per row in steps 1 and 2. Speed only."""
        cdef double panel_cycles = self.screen.estimate_panel_cycles()
        if self.projection is not None:
            panel_cycles = self.projection.screen.estimate_panel_cycles()
        cdef double n_panels = self.estimate_scored_fraction(n_moved) * self.packer.n_panels
        return 30 + (n_panels + 1) * (panel_cycles + 2)

    cdef void assign_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef PairWorkspace workspace
        cdef Py_ssize_t i, first = chunk * self.chunk_size, d = self.rows.n_features
        cdef Py_ssize_t n_rows = self.get_chunk_end(chunk) - first, n_moved_rows = 0
        memset(&workspace, 0, sizeof(workspace))
        workspace.worker, workspace.first_row = worker, first
        workspace.current.pairs = <int32_t*>get_buffer(self.pair_buffers, worker)
        workspace.pending.pairs = workspace.current.pairs + self.max_pairs
        workspace.pair_scores = <float*>workspace.pending.pairs + self.max_pairs
        workspace.pair_bits = <uint64_t*>workspace.pair_scores
        workspace.tile_scores = <float*>get_buffer(self.list_buffers, worker)
        workspace.codes = self.screen.encode_chunk(chunk, self.screen.all_positions, n_rows, worker)
        workspace.tile_codes = workspace.codes
        if self.projection is not None:
            workspace.tile_codes = self.projection.screen.encode_chunk(chunk, NULL, 0, worker)

        cdef int32_t* moved_rows = <int32_t*>workspace.tile_scores + LANES * CENTER_BLOCK_SIZE
        cdef int32_t* static_rows = moved_rows + self.chunk_size + LIST_PADDING
        memcpy(self.labels + first, self.previous_labels + first, n_rows * sizeof(int32_t))
        if self.n_moved == self.packer.centers.count:
            n_moved_rows = fill_index_range(moved_rows, n_rows)
        for i in range(n_moved_rows, n_rows):
            moved_rows[n_moved_rows] = static_rows[i - n_moved_rows] = i
            n_moved_rows += self.slots[self.labels[first + i]] < self.n_moved
        self.assign_list(&workspace, moved_rows, n_moved_rows, self.packer.centers.count)
        self.assign_list(&workspace, static_rows, n_rows - n_moved_rows, self.n_moved)
        self.resolve_pairs(&workspace, &workspace.pending)
        atomic_add(&self.n_pairs, workspace.n_pairs, SEQ_CST)
        atomic_add(&self.pair_cycles, (
            (workspace.n_pairs + 2 * workspace.n_compared) * estimate_pair_cycles(d)
            + workspace.n_reranked * estimate_exact_cycles(d)
        ), SEQ_CST)

    cdef void assign_list(
        self, PairWorkspace* workspace, int32_t* positions, Py_ssize_t count, Py_ssize_t n_slots
    ) noexcept nogil:
        """Compare the previous centers of the rows `positions[:count]` with the first `n_slots`."""
        cdef int32_t own_slots[LANES]
        cdef Py_ssize_t i, lane, n_rows
        cdef RowErrorBound row_bound
        cdef vfloat distances
        pad_index_list(positions, count)
        for i from 0 <= i < count by LANES:
            for lane in range(LANES):
                own_slots[lane] = self.slots[
                    self.previous_labels[workspace.first_row + positions[i + lane]]
                ]
            n_rows = min(count - i, <Py_ssize_t>LANES)
            workspace.current.positions, workspace.current.lanes = positions + i, 0
            workspace.current.contiguous = is_contiguous(positions + i, n_rows)
            row_bound = load_row_error_bound(
                &self.packer.error_bound, &workspace.codes, positions + i,
                workspace.current.contiguous,
            )
            distances = self.update_upper_bounds(workspace, own_slots, &row_bound)
            if self.center_bounds is None:
                self.list_by_tiles(workspace, n_rows, own_slots, n_slots, &row_bound, distances)
            else:
                self.list_by_levels(workspace, n_rows, own_slots, &row_bound, distances)
            workspace.current.count += append_masked(
                workspace.current.pairs + workspace.current.count,
                make_pairs(load_i32(own_slots), get_lane_indices()), workspace.current.lanes,
            )
            self.resolve_pairs(workspace, &workspace.pending)
            workspace.pending, workspace.current = workspace.current, workspace.pending

    cdef inline vfloat update_upper_bounds(
        self, PairWorkspace* workspace, const int32_t* own_slots, RowErrorBound* row_bound
    ) noexcept nogil:
        """Step 1: update the upper bounds of `workspace.current`, and return them."""
        cdef const int32_t* positions = workspace.current.positions
        cdef bint contiguous = workspace.current.contiguous
        cdef float* upper_bounds = self.upper_bounds + workspace.first_row
        cdef int32_t pairs[LANES]
        cdef float scores[LANES]
        cdef BatchCodes batch
        cdef vfloat distances
        if self.is_valid:
            distances = gather_lanes(upper_bounds, positions, contiguous)
            distances = distances + gather_f32(self.drifts, own_slots)
            distances = distances * splat_f32(1 + ROUNDING_MARGIN)
        else:
            load_batch_codes(&batch, &workspace.codes, positions, contiguous)
            store_i32(pairs, make_pairs(load_i32(own_slots), get_lane_indices()))
            score_pairs(&self.packer.packed, &batch, pairs, LANES, scores)
            prefetch_codes(&workspace.codes, positions + LANES, make_prefix_mask(LANES))
            distances = compute_upper_bounds(&self.packer.error_bound, row_bound, load_f32(scores))
        scatter_lanes(upper_bounds, positions, contiguous, bitcast_i32(distances))
        return distances

    cdef inline void list_by_tiles(
        self, PairWorkspace* workspace, Py_ssize_t count, const int32_t* own_slots,
        Py_ssize_t n_slots, RowErrorBound* row_bound, vfloat distances,
    ) noexcept nogil:
        """Step 2: list in `workspace.current` the other centers that may be within `distances`."""
        cdef ErrorBound* bound = &self.packer.error_bound
        cdef const PackedPanels* packed = &self.packer.packed
        cdef PairList* listed = &workspace.current
        cdef const int32_t* positions = listed.positions
        cdef Py_ssize_t first, width, lane, end = round_up(n_slots, LANES)
        cdef float* scores = workspace.tile_scores
        cdef vfloat thresholds = compute_max_score(bound, row_bound, distances * distances)
        cdef RowErrorBound projected_bound
        if self.projection is not None:
            packed = &self.projection.packer.packed
            projected_bound = load_row_error_bound(
                &self.projection.packer.error_bound, &workspace.tile_codes, positions,
                listed.contiguous,
            )
            thresholds = self.projection.project_max_scores(
                bound, row_bound, &projected_bound, thresholds
            )
        listed.count = 0
        for first from 0 <= first < end by CENTER_BLOCK_SIZE:
            width = min(end - first, <Py_ssize_t>CENTER_BLOCK_SIZE)
            score_batch(packed, &workspace.tile_codes, positions, count, first, width, scores)
            for lane in range(count):
                if 0 <= own_slots[lane] - first < width:
                    scores[lane * width + own_slots[lane] - first] = INFINITY
            listed.count += list_block_pairs(
                scores, count, first, width, &thresholds, listed.pairs + listed.count, &listed.lanes
            )
        if self.is_valid and self.projection is not None:  # or else they were just read
            prefetch_codes(&workspace.codes, positions, listed.lanes)

    cdef inline void list_by_levels(
        self, PairWorkspace* workspace, Py_ssize_t count, const int32_t* labels,
        RowErrorBound* row_bound, vfloat distances,
    ) noexcept nogil:
        """Like `list_by_tiles`, from `center_bounds`, for a batch of consecutive rows."""
        cdef PairList* listed = &workspace.current
        cdef Py_ssize_t lane, first_row = workspace.first_row + listed.positions[0]
        cdef unsigned moved_lanes = 0
        if self.is_resetting:
            distances = min_f32(
                distances, self.store_levels(workspace, count, labels, row_bound, distances)
            )
            store_f32(self.upper_bounds + first_row, distances)
        for lane in range(count):
            moved_lanes |= <unsigned>(not self.shifts or self.shifts[labels[lane]] != 0) << lane
        listed.count = self.center_bounds.list_pairs(
            first_row, count, distances, moved_lanes, listed.pairs, workspace.pair_bits,
            &listed.lanes,
        )
        if self.is_valid and not self.is_resetting:  # or else they were just read
            prefetch_codes(&workspace.codes, listed.positions, listed.lanes)

    cdef vfloat store_levels(
        self, PairWorkspace* workspace, Py_ssize_t count, const int32_t* labels,
        RowErrorBound* row_bound, vfloat distances,
    ) noexcept nogil:
        """Store all levels of the current batch; return the upper bounds of its lowest scores."""
        cdef const int32_t* positions = workspace.current.positions
        cdef Py_ssize_t first, width, lane, first_row = workspace.first_row + positions[0]
        cdef Py_ssize_t end = self.packer.n_panels * LANES
        cdef vfloat negated_scores[LANES]
        for lane in range(LANES):
            negated_scores[lane] = splat_f32(-INFINITY)
        self.center_bounds.store_bases(first_row, distances)
        for first from 0 <= first < end by CENTER_BLOCK_SIZE:
            width = min(end - first, <Py_ssize_t>CENTER_BLOCK_SIZE)
            score_batch(
                &self.packer.packed, &workspace.codes, positions, count, first, width,
                workspace.tile_scores,
            )
            self.center_bounds.store_block(
                first_row, count, row_bound, workspace.tile_scores, first, width, negated_scores
            )
        for lane in range(count):
            self.center_bounds.hide_center(first_row + lane, labels[lane])
        return compute_upper_bounds(
            &self.packer.error_bound, row_bound, -reduce_lanes(negated_scores, True)
        )

    cdef void resolve_pairs(self, PairWorkspace* workspace, PairList* listed) noexcept nogil:
        """Steps 3 and 4: set the labels and the upper bounds of the rows that have pairs."""
        cdef ErrorBound* bound = &self.packer.error_bound
        cdef const int32_t* positions = listed.positions
        cdef int32_t* pairs = listed.pairs
        cdef float* scores = workspace.pair_scores
        cdef int32_t best_slots[LANES]
        cdef float best_scores[LANES]
        cdef float distances[LANES]
        cdef Py_ssize_t i, lane, n_pairs = listed.count
        cdef BatchCodes batch
        cdef int32_t is_better
        if not listed.lanes:
            return
        workspace.n_pairs += n_pairs
        finish_pairs(pairs, n_pairs, self.packer.centers.count)
        load_batch_codes(&batch, &workspace.codes, positions, listed.contiguous)
        score_pairs(&self.packer.packed, &batch, pairs, n_pairs, scores)
        cdef RowErrorBound row_bound = load_row_error_bound(
            bound, &workspace.codes, positions, listed.contiguous
        )
        if self.center_bounds is not None:
            self.center_bounds.store_pairs(
                workspace.first_row + positions[0], &row_bound, pairs, scores, n_pairs
            )
        cdef vfloat radii = gather_lanes(
            self.upper_bounds + workspace.first_row, positions, listed.contiguous
        )
        n_pairs = keep_low_scores(
            compute_max_score(bound, &row_bound, radii * radii), pairs, scores, n_pairs
        )
        store_f32(best_scores, splat_f32(INFINITY))
        store_i32(best_slots, splat_i32(0))
        for i in range(n_pairs):
            lane = pairs[i] & (LANES - 1)
            is_better = -<int32_t>(scores[i] < best_scores[lane])  # a branch would be mispredicted
            best_slots[lane] ^= (best_slots[lane] ^ pairs[i] // LANES) & is_better
            best_scores[lane] = min(best_scores[lane], scores[i])

        # The nearest center is at most as far as the best-scoring one.
        cdef vfloat errors = gather_f32(self.packer.packed.errors, best_slots)
        cdef ErrorBound row_errors = bound[0]
        row_errors.center_error = 0  # each best center's own error is added instead
        radii = compute_upper_bounds(&row_errors, &row_bound, load_f32(best_scores))
        store_f32(distances, radii + errors)
        cdef ThresholdTerms terms = compute_threshold_terms(
            bound, &row_bound, load_f32(best_scores), errors,
            gather_f32(self.packer.packed.radii, best_slots),
        )
        n_pairs = filter_pairs(self.packer, &terms, pairs, scores, n_pairs)
        self.rerank_pairs(workspace, positions, pairs, n_pairs, best_slots)
        while listed.lanes:
            lane = find_first_bit(listed.lanes)
            listed.lanes &= listed.lanes - 1
            i = workspace.first_row + positions[lane]
            self.labels[i] = self.packer.center_indices[best_slots[lane]]
            self.upper_bounds[i] = distances[lane]
            if self.center_bounds is not None:
                self.center_bounds.hide_center(i, best_slots[lane])

    cdef inline void rerank_pairs(
        self, PairWorkspace* workspace, const int32_t* positions, const int32_t* pairs,
        Py_ssize_t n_pairs, int32_t* best_slots,
    ) noexcept nogil:
        """Step 4: replace each of `best_slots` with the nearest center among that row's pairs."""
        cdef const int32_t* center_indices = self.packer.center_indices
        cdef unsigned ambiguous = 0
        cdef Py_ssize_t i, lane
        cdef int32_t slot
        cdef int order
        cdef double distance, min_distance
        cdef Row row
        for i in range(n_pairs):
            lane, slot = pairs[i] & (LANES - 1), pairs[i] // LANES
            if slot == best_slots[lane] or ambiguous >> lane & 1:
                continue
            workspace.n_compared += 1
            order = compare_centers(
                &self.packer.packed, &self.packer.error_bound, &workspace.codes, positions[lane],
                best_slots[lane], slot,
            )
            if order > 0:
                best_slots[lane] = slot
            elif order == 0:
                ambiguous |= 1u << lane
                self.rows.prefetch_row(workspace.first_row + positions[lane])
        while ambiguous:
            lane, ambiguous = find_first_bit(ambiguous), ambiguous & (ambiguous - 1)
            row = self.read_row(workspace.first_row + positions[lane], workspace.worker)
            min_distance = INFINITY
            for i in range(n_pairs):
                if pairs[i] & (LANES - 1) != lane:
                    continue
                workspace.n_reranked += 1
                slot = pairs[i] // LANES
                distance = self.packer.centers.compute_distance(row, center_indices[slot])
                if distance < min_distance or (
                    distance == min_distance
                    and center_indices[slot] < center_indices[best_slots[lane]]
                ):
                    min_distance, best_slots[lane] = distance, slot
