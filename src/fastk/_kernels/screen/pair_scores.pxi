# Scores of selected (row, center) pairs from int8 codes, where whole tiles would mostly be wasted.
#
# A pair is one int32, `slot * LANES + lane`: a packed center, and a row of the current batch. The
# arithmetic is that of the int8 micro-kernel, so error_bounds.pxi applies.
#
# Uses: common/simd, common/constants, common/index_lists, screen/screen, screen/error_bounds,
#   screen/packing, screen/microkernels

cdef enum:
    MAX_PAIR_SLOTS = 1 << 26  # packed centers. Correctness: a pair fits int32 on every path.


cdef struct BatchCodes:
    # The int8 codes of one batch, by lane.
    const char* values[LANES]
    vfloat norms, scales


cdef inline void load_batch_codes(
    BatchCodes* batch, const EncodedRows* codes, const int32_t* positions, bint contiguous
) noexcept nogil:
    """Fill `batch` for the rows `positions`, IN (LANES,), of a padded index list."""
    cdef int lane
    for lane in range(LANES):
        batch.values[lane] = codes.values + positions[lane] * codes.size
    batch.norms = gather_lanes(codes.norms, positions, contiguous)
    batch.scales = gather_lanes(codes.scales, positions, contiguous)


cdef inline void prefetch_codes(
    const EncodedRows* codes, const int32_t* positions, unsigned lanes
) noexcept nogil:
    """Prefetch the codes of the rows `positions`, IN (LANES,), in the masked lanes."""
    cdef const char* code
    cdef Py_ssize_t offset
    while lanes:
        code = codes.values + positions[find_first_bit(lanes)] * codes.size
        lanes &= lanes - 1
        for offset from 0 <= offset < codes.size by CACHE_LINE:
            prefetch(code + offset)


cdef inline vint make_pairs(vint slots, vint lanes) noexcept nogil:
    return slots * splat_i32(LANES) + lanes


cdef inline vint get_pair_slots(vint pairs) noexcept nogil:
    return pairs >> find_first_bit(LANES)


cdef inline Py_ssize_t list_block_pairs(
    const float* scores, Py_ssize_t count, Py_ssize_t first_slot, Py_ssize_t width,
    const vfloat* thresholds, int32_t* pairs, unsigned* lanes,
) noexcept nogil:
    """List the pairs of a block whose score is not above their row's threshold; return the count.

    Few vectors of scores have such a pair, so those are listed first, without a branch for each.

    scores : IN (count, width), from `score_batch`; `width` is at most CENTER_BLOCK_SIZE
    pairs : OUT (count * width + LANES,)
    lanes : INOUT, gains a bit for each row with a pair
    """
    cdef int32_t masks[CENTER_BLOCK_SIZE]  # (width / LANES, LANES): by panel, then by row
    cdef int32_t nonzero[CENTER_BLOCK_SIZE + LANES]
    cdef Py_ssize_t lane, s, i, n_nonzero = 0, n_pairs = 0
    cdef unsigned mask, all_lanes = make_prefix_mask(LANES)
    cdef vfloat threshold
    for lane in range(count):
        threshold = broadcast_lane(thresholds, lane)
        for s from 0 <= s < width by LANES:
            masks[s + lane] = compare_less(threshold, load_f32(scores + lane * width + s))
    for s from 0 <= s < width by LANES:
        mask = ~compare_equal(load_i32(masks + s), splat_i32(all_lanes)) & make_prefix_mask(count)
        lanes[0] |= mask
        n_nonzero += append_masked(nonzero + n_nonzero, get_lane_indices() + splat_i32(s), mask)
    for i in range(n_nonzero):
        s, lane = nonzero[i] & -LANES, nonzero[i] & (LANES - 1)
        n_pairs += append_masked(
            pairs + n_pairs,
            make_pairs(get_lane_indices() + splat_i32(first_slot + s), splat_i32(lane)),
            masks[nonzero[i]] ^ all_lanes,
        )
    return n_pairs


cdef inline void finish_pairs(int32_t* pairs, Py_ssize_t count, Py_ssize_t n_slots) noexcept nogil:
    """Pad a list for `score_pairs`, and replace each slot from `n_slots` on with the last one.

    pairs : INOUT (count + LANES,), not empty
    """
    cdef Py_ssize_t i
    cdef vint values
    store_i32(pairs + count, splat_i32(pairs[count - 1]))
    for i from 0 <= i < count by LANES:
        values = load_i32(pairs + i)
        store_i32(pairs + i, min_i32(
            values, make_pairs(splat_i32(n_slots - 1), values & splat_i32(LANES - 1))
        ))


cdef inline Py_ssize_t estimate_pair_cycles(Py_ssize_t n_features) noexcept nogil:
    """Estimate the cycles to list and score one pair. Speed only."""
    return 20 + n_features // LANES


cdef void score_pairs(
    const PackedPanels* packed, const BatchCodes* batch, const int32_t* pairs, Py_ssize_t count,
    float* scores,
) noexcept nogil:
    """Set `scores[i]` to the score of `pairs[i]`.

    pairs : IN (round_up(count, LANES),), padded with valid pairs
    scores : OUT (round_up(count, LANES),)
    Overrun : reads a row's code up to a whole vector; the center's code is 0 there
    """
    cdef vint dots[LANES]
    cdef int32_t slots[LANES]
    cdef const char* rows[4]
    cdef const char* centers[4]
    cdef vint sums[4]
    cdef vint lanes
    cdef vfloat products
    cdef Py_ssize_t first, i, p, offset, stride = packed.code_stride
    for first from 0 <= first < count by LANES:
        lanes = load_i32(pairs + first)  # `permute_f32` reads only the low bits
        store_i32(slots, get_pair_slots(lanes))
        for i from 0 <= i < LANES by 4:  # four at a time hide the latency of `dot4`
            for p in range(4):
                rows[p] = batch.values[pairs[first + i + p] & (LANES - 1)]
                centers[p], sums[p] = packed.codes + slots[i + p] * stride, splat_i32(0)
            for offset from 0 <= offset < (stride if first + i < count else 0) by 4 * LANES:
                for p in range(4):
                    sums[p] = dot4(
                        sums[p], load_i32(rows[p] + offset), load_i32(centers[p] + offset)
                    )
            for p in range(4):
                dots[i + p] = sums[p]
        products = convert_f32(reduce_lanes_i32(dots) + gather_i32(packed.initial_sums, slots))
        products = fma_f32(
            products * permute_f32(batch.scales, lanes),
            gather_f32(packed.factors, slots), gather_f32(packed.norms, slots),
        )
        store_f32(scores + first, products + permute_f32(batch.norms, lanes))


cdef inline Py_ssize_t keep_low_scores(
    vfloat max_scores, int32_t* pairs, float* scores, Py_ssize_t count
) noexcept nogil:
    """Keep the pairs and scores not above their row's `max_scores`, in place; return their count.

    pairs, scores : INOUT (round_up(count, LANES),); the padding of `pairs` stays valid pairs
    """
    cdef Py_ssize_t i, n_kept = 0
    cdef unsigned kept
    cdef vfloat values
    cdef vint lanes
    for i from 0 <= i < count by LANES:
        lanes, values = load_i32(pairs + i), load_f32(scores + i)
        kept = ~compare_less(permute_f32(max_scores, lanes), values) & make_prefix_mask(count - i)
        append_masked(<int32_t*>scores + n_kept, bitcast_i32(values), kept)
        n_kept += append_masked(pairs + n_kept, lanes, kept)
    return n_kept


cdef inline Py_ssize_t filter_pairs(
    PanelPacker packer, ThresholdTerms* row_terms, int32_t* pairs, const float* scores,
    Py_ssize_t count,
) noexcept nogil:
    """Keep the pairs whose score is not above their threshold, in place; return their count."""
    cdef int32_t slots[LANES]
    cdef ThresholdTerms terms
    cdef Py_ssize_t i, n_kept = 0
    cdef vfloat thresholds
    cdef vint lanes
    for i from 0 <= i < count by LANES:
        lanes = load_i32(pairs + i)
        store_i32(slots, get_pair_slots(lanes))
        terms.base = permute_f32(row_terms.base, lanes)
        terms.cap = permute_f32(row_terms.cap, lanes)
        terms.per_radius = permute_f32(row_terms.per_radius, lanes)
        terms.per_error = permute_f32(row_terms.per_error, lanes)
        thresholds = compute_score_threshold(
            &packer.error_bound, &terms, gather_f32(packer.packed.errors, slots),
            gather_f32(packer.packed.radii, slots),
        )
        n_kept += append_masked(
            pairs + n_kept, lanes,
            ~compare_less(thresholds, load_f32(scores + i)) & make_prefix_mask(count - i),
        )
    return n_kept
