# Assigns each row to its nearest center: prune by bounds, score by the screen, rerank exactly.
#
# A batch of rows is scored against one CenterBlock at a time, and each row keeps a running argmin.
# If the second-lowest score exceeds the threshold that the screen's error bound gives, the argmin
# is certain; otherwise exact distances decide.
#
# Uses: common/simd, common/memory, common/sorting, common/thread_pool, common/index_lists,
#   common/row_kernel, common/exact, screen/screen, screen/error_bounds, screen/packing,
#   screen/microkernels, screen/top2, kmeans/groups, kmeans/bounds, kmeans/workspace, kmeans/rerank

cdef enum:
    GROUP_SCAN_CYCLES = 32  # cycles per row to scan a group, besides its tiles. Speed only.
    MAX_BLOCK_GROUPS = CENTER_BLOCK_SIZE // MIN_GROUP_SIZE  # groups in one CenterBlock


cdef inline int64_t estimate_rerank_cycles(
    Workspace* workspace, Py_ssize_t n_rows, Py_ssize_t d
) noexcept nogil:
    """Estimate a chunk's reranking cycles, less those that 8-bit codes saved. Speed only."""
    cdef int64_t saved_cycles = (3 * workspace.n_scored // (8 * LANES) + n_rows // 4) * d
    return workspace.n_reranked * estimate_exact_cycles(d) - saved_cycles


@cython.final
cdef class Assignment(RowKernel):
    """Exact assignment of the rows of `screen` to `centers`.

    Call `reset_centers`, then `assign_rows`. After each change to `centers`, call `apply_shifts`
    or `reset_centers` once, then `assign_rows` again.

    centers : IN, borrowed; the caller updates it between passes
    max_groups : the maximum number of lower bounds per row; 0 disables the bounds
    use_max_groups : use the smallest groups that `max_groups` allows, even if larger are faster
    Threads : one caller at a time per `screen`; the methods run on its pool without the GIL
    """

    cdef Screen screen
    cdef PointBuffer centers
    cdef PanelPacker packer
    cdef TriangleBounds bounds  # None if max_groups is 0
    cdef bint use_max_groups
    cdef bint use_bounds  # until the next `reset_centers`
    cdef Py_ssize_t group_size, n_groups
    cdef int32_t* center_groups  # (capacity,), by label
    cdef KeyIndex* sort_keys
    cdef ThreadBuffers workspaces
    # The arguments of the running `assign_rows`, for its tasks:
    cdef int32_t* labels
    cdef const int32_t* previous_labels
    cdef const int32_t* excluded
    # Atomic:
    cdef int64_t rerank_cycles  # net cost of 8-bit codes since they last saved time
    cdef int64_t needs_fallback  # to float32 codes
    cdef int64_t n_scored, n_reranked  # with int8 codes, (row, center) pairs in the last pass

    def __init__(
        self, Screen screen not None, PointBuffer centers, Py_ssize_t max_groups,
        bint use_max_groups,
    ):
        RowKernel.__init__(self, screen.rows, screen.pool)
        self.screen, self.centers, self.use_max_groups = screen, centers, use_max_groups
        self.packer = PanelPacker(screen, centers)
        if max_groups > 0:
            max_groups = min(max_groups, ceil_div(centers.capacity, MIN_GROUP_SIZE))
            self.bounds = TriangleBounds(self.rows, self.pool, centers.capacity, max_groups)
        self.center_groups = <int32_t*>self.allocate(centers.capacity, sizeof(int32_t))
        self.sort_keys = <KeyIndex*>self.allocate(centers.capacity, sizeof(KeyIndex))
        self.workspaces = self.allocate_buffers(
            self.pool.size, get_workspace_length(self.chunk_size), sizeof(int32_t)
        )

    cdef int reset_centers(self, bint use_bounds) except -1 nogil:
        """Regroup and repack `centers` as unrelated to the previous ones; invalidate the bounds."""
        cdef Py_ssize_t index, k = self.centers.count
        cdef int32_t* center_indices = self.packer.center_indices
        self.use_bounds = use_bounds and self.bounds is not None
        self.group_size = self.choose_group_size()
        self.n_groups = ceil_div(k, self.group_size)
        fill_index_range(center_indices, k)
        sort_into_groups(self.centers, center_indices, k, self.group_size, self.sort_keys)
        for index in range(k):
            self.center_groups[center_indices[index]] = index // self.group_size
        if self.use_bounds:
            self.bounds.reset_groups(self.n_groups)
        return self.packer.pack(NULL)

    cdef inline Py_ssize_t choose_group_size(self) noexcept nogil:
        cdef Py_ssize_t size = MIN_GROUP_SIZE, k = self.centers.count
        if not self.use_bounds:
            return round_up(k, MIN_GROUP_SIZE)
        # A group's tiles should cost more than the overhead of scanning it. Groups and center
        # blocks must nest, so sizes are powers of two.
        while size * self.bounds.max_groups < k or (
            not self.use_max_groups
            and size * self.screen.estimate_panel_cycles() < GROUP_SCAN_CYCLES * LANES
        ):
            size *= 2
        return size

    cdef int apply_shifts(self, const double* shifts) except -1 nogil:
        """Repack the centers that have moved, keeping the groups and the bounds.

        shifts : IN float64 (n_clusters,), squared distances moved since the last `assign_rows`
        """
        if self.use_bounds:
            self.set_drifts(shifts)
        return self.packer.pack(shifts)

    cdef inline void set_drifts(self, const double* shifts) noexcept nogil:
        self.bounds.set_drifts(
            shifts, self.center_groups, self.centers.count, self.screen.transform.scale
        )

    cdef int assign_rows(
        self, int32_t* labels, const int32_t* previous_labels, const int32_t* excluded
    ) except -1 nogil:
        """Write each row's nearest center to `labels`. A tie goes to the lowest label.

        Validation is lazy: a row whose code is out of range triggers `rows.validate()`, which may
        raise. If 8-bit codes need too much reranking, the pass restarts with float32 codes.

        labels : OUT int32 (n_samples,); with bounds, zero-padded to n_chunks * chunk_size
        previous_labels : IN int32 (n_samples,), the last pass's `labels`, in another buffer;
            may be NULL without bounds
        excluded : IN int32 (n_samples,), a center that each row must not be assigned to, or NULL;
            only without bounds, and with at least two centers
        """
        self.labels, self.previous_labels, self.excluded = labels, previous_labels, excluded
        self.rerank_cycles = max(self.rerank_cycles, 0)
        self.n_scored = self.n_reranked = 0
        self.run_chunks(<Task>Assignment.assign_chunk, self.estimate_row_cycles())
        self.screen.validate_if_out_of_range()
        if self.needs_fallback:
            with gil:
                self.screen.allocate_codes(False)
            self.rerank_cycles = self.needs_fallback = 0
            self.reset_centers(self.use_bounds)
            return self.assign_rows(labels, previous_labels, excluded)
        if self.use_bounds:
            self.bounds.is_valid = True
        return 0

    cdef inline double estimate_row_cycles(self) noexcept nogil:
        """Estimate the cycles to score one row against all centers. Speed only."""
        return 8 + self.packer.n_panels * self.screen.estimate_panel_cycles()

    cdef inline double estimate_fallback_cycles(self) noexcept nogil:
        """Estimate the cycles to encode all rows again as float32. Speed only."""
        return self.rows.n_samples * self.estimate_read_cycles() / 2

    cdef inline void add_rerank_cycles(self, int64_t cycles) noexcept nogil:
        """Abort the pass once reranking has cost more than the fallback would."""
        cycles += atomic_add(&self.rerank_cycles, cycles, SEQ_CST)
        if cycles > self.estimate_fallback_cycles():
            atomic_store(&self.needs_fallback, True, SEQ_CST)

    cdef void assign_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Workspace workspace
        cdef Py_ssize_t i, n_active, n_unpruned, first = chunk * self.chunk_size
        cdef Py_ssize_t n_rows = self.get_chunk_end(chunk) - first
        cdef int32_t* labels = self.labels + first
        if atomic_load(&self.needs_fallback, SEQ_CST):
            return
        bind_workspace(&workspace, get_buffer(self.workspaces, worker), self.chunk_size)
        workspace.worker, workspace.chunk, workspace.first_row = worker, chunk, first
        workspace.excluded = self.excluded + first if self.excluded else NULL
        if self.n_groups == 1:  # packed indices equal labels
            workspace.best_indices = labels

        cdef int32_t* active_rows = workspace.active_rows
        if self.use_bounds and self.bounds.is_valid:
            memcpy(labels, self.previous_labels + first, n_rows * sizeof(int32_t))
            n_active = self.bounds.update_bounds(chunk, labels, active_rows, &n_unpruned)
        else:
            n_active, n_unpruned = fill_index_range(active_rows, n_rows), n_rows * self.n_groups
        if n_active == 0:
            return
        pad_index_list(active_rows, n_active)
        workspace.codes = self.screen.encode_chunk(chunk, active_rows, n_active, worker)
        # Scanning group by group is faster only if the bounds prune most (row, group) pairs.
        if self.n_groups == 1 or n_unpruned > n_active * self.n_groups - n_unpruned:
            self.scan_groups(&workspace, 0, self.n_groups, active_rows, n_active, True)
        else:
            self.scan_unpruned_groups(&workspace, n_active)
        if self.n_groups > 1:
            for i in range(n_active):
                labels[active_rows[i]] = self.packer.center_indices[
                    workspace.best_indices[active_rows[i]]
                ]

        if self.screen.is_quantized:
            self.add_rerank_cycles(
                estimate_rerank_cycles(&workspace, n_active, self.rows.n_features)
            )
            atomic_add(&self.n_scored, workspace.n_scored, SEQ_CST)
            atomic_add(&self.n_reranked, workspace.n_reranked, SEQ_CST)

    cdef void scan_unpruned_groups(self, Workspace* workspace, Py_ssize_t n_active) noexcept nogil:
        """Scan each active row's assigned group, and then the other groups that are not pruned.

        The first scan tightens the upper bound, which prunes more groups.
        """
        cdef const int32_t* active_rows = workspace.active_rows
        cdef const int32_t* previous_labels = self.previous_labels + workspace.first_row
        cdef int32_t* assigned_groups = workspace.assigned_groups
        cdef int32_t* positions = workspace.group_rows
        cdef Py_ssize_t i, group, count
        memset(assigned_groups, -1, self.chunk_size * sizeof(int32_t))
        for i in range(n_active):
            assigned_groups[active_rows[i]] = self.center_groups[previous_labels[active_rows[i]]]
        for group in range(self.n_groups):
            count = list_equal_indices(assigned_groups, self.chunk_size, group, positions)
            self.scan_groups(workspace, group, group + 1, positions, count, True)
        for group in range(self.n_groups):
            count = self.bounds.list_unpruned_rows(
                workspace.chunk, group, assigned_groups, positions
            )
            self.scan_groups(workspace, group, group + 1, positions, count, False)

    cdef void scan_groups(
        self, Workspace* workspace, Py_ssize_t first_group, Py_ssize_t end_group,
        int32_t* positions, Py_ssize_t count, bint is_first,
    ) noexcept nogil:
        """Update the argmin of the rows `positions[:count]` over groups `first_group:end_group`."""
        cdef Py_ssize_t i, end = min(end_group * self.group_size, self.packer.n_panels * LANES)
        cdef CenterBlock block = CenterBlock(
            first_group * self.group_size, 0, first_group, is_first
        )
        pad_index_list(positions, count)
        workspace.n_scored += count * (end - block.first_index)
        while block.first_index < end:
            block.width = min(<Py_ssize_t>CENTER_BLOCK_SIZE, end - block.first_index)
            for i from 0 <= i < count by LANES:
                self.assign_batch(
                    workspace, &block, positions + i, min(count - i, <Py_ssize_t>LANES)
                )
            block.first_index += block.width
            block.first_group, block.is_first = block.first_index // self.group_size, False

    cdef inline PackedTop2 reduce_scores(
        self, Workspace* workspace, Py_ssize_t width, PackedTop2* group_top2
    ) noexcept nogil:
        """Return each row's top 2 in the block, and write those of each group to `group_top2`."""
        cdef Py_ssize_t start, size = self.group_size
        cdef PackedTop2 block_top2 = init_top2()
        for start from 0 <= start < width by size:
            group_top2[0] = reduce_top2(workspace.scores, start, min(start + size, width), width)
            block_top2, group_top2 = merge_top2(block_top2, group_top2[0]), group_top2 + 1
        return block_top2

    cdef inline void assign_batch(
        self, Workspace* workspace, CenterBlock* block, const int32_t* positions, Py_ssize_t count
    ) noexcept nogil:
        """Score `count` rows against `block`, and update each row's argmin and bounds."""
        cdef ErrorBound* bound = &self.packer.error_bound
        cdef bint contiguous = is_contiguous(positions, count)
        cdef PackedTop2 group_top2[MAX_BLOCK_GROUPS]
        score_batch(
            &self.packer.packed, &workspace.codes, positions, count, block.first_index, block.width,
            workspace.scores,
        )
        if self.excluded:
            self.mask_excluded_scores(workspace, block, positions, count)
        cdef Top2 top2 = unpack_top2(
            self.reduce_scores(workspace, block.width, group_top2), block.first_index
        )
        cdef RowErrorBound row_bound = load_row_error_bound(
            bound, &workspace.codes, positions, contiguous
        )

        # Merge with the argmin of the earlier blocks.
        cdef vint old_indices = top2.packed_indices, best_indices = top2.packed_indices
        cdef vfloat old_scores = splat_f32(SENTINEL_SCORE)
        if not block.is_first:
            old_scores = gather_lanes(workspace.best_scores, positions, contiguous)
            old_indices = bitcast_i32(
                gather_lanes(<float*>workspace.best_indices, positions, contiguous)
            )
            best_indices = select_i32(
                less_f32(top2.best, old_scores), top2.packed_indices, old_indices
            )
        cdef vfloat best_scores = min_f32(top2.best, old_scores)
        cdef vfloat second_scores = min_f32(max_f32(top2.best, old_scores), top2.second)

        # Certify it, assuming the largest quantization error and norm of any center.
        cdef vfloat error = splat_f32(bound.center_error), radius = splat_f32(bound.center_radius)
        cdef ThresholdTerms terms = compute_threshold_terms(
            bound, &row_bound, best_scores, error, radius
        )
        cdef vfloat thresholds = compute_score_threshold(bound, &terms, error, radius)
        cdef unsigned ambiguous = ~compare_less(thresholds, second_scores) & make_prefix_mask(count)
        cdef RerankState state
        if ambiguous:
            # Retry with the best center's own error and norm, and rerank the rows that still fail.
            store_i32(state.best_indices, best_indices)
            state.terms = compute_threshold_terms(
                bound, &row_bound, best_scores,
                gather_f32(self.packer.packed.errors, state.best_indices),
                gather_f32(self.packer.packed.radii, state.best_indices),
            )
            thresholds = compute_score_threshold(bound, &state.terms, error, radius)
            ambiguous &= ~compare_less(thresholds, second_scores)
            store_f32(state.best_scores, best_scores)
            store_f32(state.thresholds, thresholds)
            rerank_candidates(self.packer, workspace, block, positions, ambiguous, &state)
            best_indices, best_scores = load_i32(state.best_indices), load_f32(state.best_scores)

        cdef unsigned replaced
        if self.use_bounds:
            self.store_bounds(
                workspace, block, positions, contiguous, &row_bound, group_top2, best_indices,
                best_scores,
            )
            if not block.is_first:
                replaced = ~compare_equal(best_indices, old_indices) & make_prefix_mask(count)
                if replaced:
                    self.lower_group_bounds(
                        workspace, positions, replaced,
                        compute_lower_bounds(bound, &row_bound, old_scores),
                    )
        scatter_lanes(workspace.best_indices, positions, contiguous, best_indices)
        if self.centers.count > block.width:
            scatter_lanes(workspace.best_scores, positions, contiguous, bitcast_i32(best_scores))

    cdef inline void store_bounds(
        self, Workspace* workspace, CenterBlock* block, const int32_t* positions, bint contiguous,
        RowErrorBound* row_bound, const PackedTop2* group_top2, vint best_indices,
        vfloat best_scores,
    ) noexcept nogil:
        """Set the upper bound from `best_scores`, and each group's from its lowest other score."""
        cdef ErrorBound* bound = &self.packer.error_bound
        cdef Py_ssize_t _start, size = self.group_size
        cdef float* upper = self.bounds.get_upper_bounds(workspace.chunk)
        cdef float* lower = self.bounds.get_lower_bounds(workspace.chunk, block.first_group)
        cdef vfloat distances = compute_upper_bounds(bound, row_bound, best_scores)
        cdef Top2 top2
        cdef vint is_best
        scatter_lanes(upper, positions, contiguous, bitcast_i32(distances))
        for _start from 0 <= _start < block.width by size:
            top2 = unpack_top2(group_top2[0], block.first_index)
            is_best = equal_i32(best_indices, top2.packed_indices)
            distances = compute_lower_bounds(
                bound, row_bound, select_f32(is_best, top2.second, top2.best)
            )
            if block.first_index > block.first_group * size:  # the group began in an earlier block
                distances = min_f32(distances, gather_lanes(lower, positions, contiguous))
            scatter_lanes(lower, positions, contiguous, bitcast_i32(distances))
            lower, group_top2 = lower + self.chunk_size, group_top2 + 1

    cdef inline void lower_group_bounds(
        self, Workspace* workspace, const int32_t* positions, unsigned lane_mask, vfloat distances
    ) noexcept nogil:
        """Include each replaced best center, at least `distances` away, in its group's bound."""
        cdef float values[LANES]
        cdef float* lower
        cdef int lane
        store_f32(values, distances)
        while lane_mask:
            lane = find_first_bit(lane_mask)
            lane_mask &= lane_mask - 1
            lower = self.bounds.get_lower_bounds(
                workspace.chunk, workspace.best_indices[positions[lane]] // self.group_size
            )
            lower[positions[lane]] = min(lower[positions[lane]], values[lane])

    cdef void mask_excluded_scores(
        self, Workspace* workspace, CenterBlock* block, const int32_t* positions, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t lane, offset
        for lane in range(count):
            offset = workspace.excluded[positions[lane]] - block.first_index
            if 0 <= offset < block.width:
                workspace.scores[lane * block.width + offset] = SENTINEL_SCORE


def assign_screened(Screen screen not None, centers):
    """Return the nearest center of each row of `screen`. Raises what `rows.validate()` raises.

    centers : IN float (n_clusters, n_features), borrowed for the call
    Returns : int32 (n_samples,), owned by the caller
    Threads : one caller at a time per `screen`; releases the GIL and runs on its pool
    """
    cdef Assignment assignment = Assignment(screen, wrap_points(screen.rows, centers), 0, False)
    labels = np.empty(screen.rows.n_samples, np.int32)
    cdef int32_t* label_pointer = <int32_t*>get_address(labels)
    with nogil:
        assignment.reset_centers(False)
        assignment.assign_rows(label_pointer, NULL, NULL)
    return labels
