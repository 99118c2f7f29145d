# Reranks by exact distances the rows whose nearest center the screen's scores cannot certify.
#
# Uses: common/simd, common/rows, common/exact, screen/error_bounds, screen/packing,
#   screen/microkernels, screen/bisector, kmeans/workspace

cdef struct RerankState:
    # For the row in each lane of a batch:
    int32_t best_indices[LANES]  # the packed index of the best center
    float best_scores[LANES]  # and its score
    float thresholds[LANES]  # no center with a higher score can be as near
    ThresholdTerms terms  # from which a tighter threshold follows for each center


cdef inline Py_ssize_t estimate_exact_cycles(Py_ssize_t n_features) noexcept nogil:
    """Estimate the cycles of one exact distance, with its share of fetching the row. Speed only."""
    return 50 + n_features // 3


cdef inline Py_ssize_t list_rerank_candidates(
    PanelPacker packer, Workspace* workspace, CenterBlock* block, int lane, RerankState* state
) noexcept nogil:
    """List the centers of `block` that may be nearest to the row in `lane`; return their number.

    The lowest-scoring center is included.
    """
    cdef const float* scores = workspace.scores + lane * block.width
    cdef const float* errors = packer.packed.errors + block.first_index
    cdef const float* radii = packer.packed.radii + block.first_index
    cdef int32_t* candidates = workspace.candidates + lane * CENTER_BLOCK_SIZE
    cdef Py_ssize_t n_centers = min(block.width, packer.centers.count - block.first_index)
    cdef Py_ssize_t first, j, n_bits, n_candidates = 0
    cdef uint64_t pruned, remaining  # one bit per center
    cdef vfloat thresholds
    cdef ThresholdTerms terms
    terms.base = broadcast_lane(&state.terms.base, lane)
    terms.cap = broadcast_lane(&state.terms.cap, lane)
    terms.per_radius = broadcast_lane(&state.terms.per_radius, lane)
    terms.per_error = broadcast_lane(&state.terms.per_error, lane)
    for first from 0 <= first < n_centers by 64:
        pruned, n_bits = 0, min(n_centers - first, 64)
        for j from 0 <= j < n_bits by LANES:
            thresholds = compute_score_threshold(
                &packer.error_bound, &terms,
                load_f32(errors + first + j), load_f32(radii + first + j),
            )
            pruned |= <uint64_t>compare_less(thresholds, load_f32(scores + first + j)) << j
        remaining = ~pruned & ~<uint64_t>0 >> (64 - n_bits)
        while remaining:
            candidates[n_candidates] = first + find_first_bit64(remaining)
            n_candidates, remaining = n_candidates + 1, remaining & (remaining - 1)
    return n_candidates


cdef inline bint rerank_by_code(
    PanelPacker packer, Workspace* workspace, CenterBlock* block, Py_ssize_t position, int lane,
    Py_ssize_t n_candidates, RerankState* state,
) noexcept nogil:
    """Try to do the work of `rerank_row` by `compare_centers`; return whether that decided."""
    cdef const int32_t* candidates = workspace.candidates + lane * CENTER_BLOCK_SIZE
    cdef const float* scores = workspace.scores + lane * block.width
    cdef Py_ssize_t i, best_index = -1
    cdef float best_score = 0
    cdef int order = 1
    if not block.is_first and not workspace.best_scores[position] > state.thresholds[lane]:
        best_index, best_score = workspace.best_indices[position], workspace.best_scores[position]
    for i in range(n_candidates):
        if best_index >= 0:
            order = compare_centers(
                &packer.packed, &packer.error_bound, &workspace.codes, position, best_index,
                block.first_index + candidates[i],
            )
        if order == 0:
            return False
        if order > 0:
            best_index, best_score = block.first_index + candidates[i], scores[candidates[i]]
    state.best_indices[lane], state.best_scores[lane] = best_index, best_score
    workspace.n_reranked += n_candidates // 2
    return True


cdef inline unsigned find_overlapping_centers(
    const PackedPanels* packed, Row row, Py_ssize_t slot
) noexcept nogil:
    """Return a bit for each center of the panel at `slot` with a nonzero word in `row.columns`."""
    cdef const float* words = <float*>packed.words + slot
    cdef vfloat largest = splat_f32(0)
    cdef Py_ssize_t f
    for f in range(row.count):
        largest = max_f32(largest, abs_f32(load_f32(words + row.columns[f] * packed.word_stride)))
    return compare_less(splat_f32(0), largest)


cdef inline void rerank_row(
    PanelPacker packer, Workspace* workspace, CenterBlock* block, Py_ssize_t position, int lane,
    Py_ssize_t n_candidates, RerankState* state,
) noexcept nogil:
    """Find the nearest of a row's candidates and its best center from earlier blocks.

    A tie goes to the lowest label. A sparse row ties with all equally long centers that share no
    column with it, as after the seeding of text. For those, `compute_sparse_distance` is the sum of
    both squared norms, which is computed without reading the centers.
    """
    cdef Row row = packer.screen.read_row(workspace.first_row + position, workspace.worker)
    cdef const int32_t* candidates = workspace.candidates + lane * CENTER_BLOCK_SIZE
    cdef const int32_t* center_indices = packer.center_indices
    cdef int32_t index, best_index = -1
    cdef int32_t excluded = workspace.excluded[position] if workspace.excluded else -1
    cdef double distance, min_distance = INFINITY, row_norm = -1
    cdef Py_ssize_t i, panel_slot = -1
    cdef unsigned overlapping = ~0u
    cdef bint checks_overlap = packer.packed.has_exact_zeros and not row.is_zero
    workspace.n_reranked += n_candidates
    if not block.is_first and not workspace.best_scores[position] > state.thresholds[lane]:
        best_index = workspace.best_indices[position]
        state.best_scores[lane] = workspace.best_scores[position]
        min_distance = packer.centers.compute_distance(row, center_indices[best_index])
    for i in range(n_candidates):
        index = block.first_index + candidates[i]
        if index == excluded:
            continue
        if checks_overlap and index & -LANES != panel_slot:
            panel_slot = index & -LANES
            overlapping = find_overlapping_centers(&packer.packed, row, panel_slot)
        if overlapping >> (index & (LANES - 1)) & 1:
            distance = packer.centers.compute_distance(row, center_indices[index])
        else:
            if row_norm < 0:
                row_norm = compute_sparse_distance(
                    row, packer.centers.get_point(center_indices[index]), SquaredNorm(0, 0, 0),
                    packer.centers.n_features,
                )
            distance = packer.centers.norms[center_indices[index]].high + row_norm
        if best_index < 0 or distance < min_distance or (
            distance == min_distance and center_indices[index] < center_indices[best_index]
        ):
            best_index, min_distance = index, distance
            state.best_scores[lane] = workspace.scores[lane * block.width + candidates[i]]
    state.best_indices[lane] = best_index


cdef void rerank_candidates(
    PanelPacker packer, Workspace* workspace, CenterBlock* block, const int32_t* positions,
    unsigned lane_mask, RerankState* state,
) noexcept nogil:
    """Set `state.best_indices` and `state.best_scores` by exact distances, in the masked lanes.

    All candidate lists are built first, so that the rows' prefetches overlap.

    workspace : INOUT, with the `scores` of this batch against `block`
    positions : IN int32 (LANES,), the batch's rows
    state : INOUT, fully initialized from the scores
    Threads : runs in the task that owns `workspace`
    """
    cdef Py_ssize_t n_candidates[LANES]
    cdef unsigned remaining = lane_mask
    cdef int lane
    cdef bint can_compare = (
        packer.packed.float_codes and packer.screen.is_quantized and not workspace.excluded
    )
    while remaining:
        lane = find_first_bit(remaining)
        remaining &= remaining - 1
        n_candidates[lane] = list_rerank_candidates(packer, workspace, block, lane, state)
        if n_candidates[lane] == 1 and block.is_first and state.thresholds[lane] < SENTINEL_SCORE:
            lane_mask &= ~(1u << lane)
        elif can_compare and rerank_by_code(
            packer, workspace, block, positions[lane], lane, n_candidates[lane], state
        ):
            lane_mask &= ~(1u << lane)
        else:
            packer.screen.rows.prefetch_row(workspace.first_row + positions[lane])
    while lane_mask:
        lane = find_first_bit(lane_mask)
        lane_mask &= lane_mask - 1
        rerank_row(packer, workspace, block, positions[lane], lane, n_candidates[lane], state)
