# The two lowest scores of each row of a batch, and the slot of the lowest.
#
# A key is a score's bit pattern with the low bits replaced by its slot within the center block, so
# one integer minimum finds both. Nonnegative floats order as their bit patterns do. Negative scores
# order in reverse, which is harmless: each is within its rounding error of 0, and the error bounds
# clamp it to 0. GROWTH_MARGIN covers the replaced bits.
#
# Uses: common/simd, screen/microkernels

cdef struct PackedTop2:
    # The lowest and second lowest key in each lane.
    vint best
    vint second


cdef inline PackedTop2 init_top2() noexcept nogil:
    cdef PackedTop2 keys
    keys.best = keys.second = splat_i32(INT32_MAX)
    return keys


cdef inline vint pack_key(vfloat scores, vint slots) noexcept nogil:
    return bitcast_i32(scores) & splat_i32(-CENTER_BLOCK_SIZE) | slots


cdef inline PackedTop2 insert_key(PackedTop2 keys, vint key) noexcept nogil:
    keys.second = min_i32(keys.second, max_i32(keys.best, key))
    keys.best = min_i32(keys.best, key)
    return keys


cdef inline PackedTop2 merge_top2(PackedTop2 left, PackedTop2 right) noexcept nogil:
    left.second = min_i32(left.second, right.second)
    return insert_key(left, right.best)


cdef inline PackedTop2 merge_adjacent(
    PackedTop2 left, PackedTop2 right, bint by_block
) noexcept nogil:
    """Reduce two vectors to one, by merging adjacent lanes, or adjacent blocks of four lanes."""
    cdef PackedTop2 even, odd
    cdef vfloat left_best = bitcast_f32(left.best), left_second = bitcast_f32(left.second)
    cdef vfloat right_best = bitcast_f32(right.best), right_second = bitcast_f32(right.second)
    even.best = bitcast_i32(shuffle_even(left_best, right_best, by_block))
    even.second = bitcast_i32(shuffle_even(left_second, right_second, by_block))
    odd.best = bitcast_i32(shuffle_odd(left_best, right_best, by_block))
    odd.second = bitcast_i32(shuffle_odd(left_second, right_second, by_block))
    return merge_top2(even, odd)


cdef inline PackedTop2 reduce_four_rows(
    const float* scores, Py_ssize_t first, Py_ssize_t end, Py_ssize_t stride
) noexcept nogil:
    """Return partial results for four rows: lane r of each block of four belongs to row r."""
    cdef PackedTop2 keys[4]
    cdef vint slots = get_lane_indices() + splat_i32(first)
    cdef Py_ssize_t s
    cdef int r
    for r in range(4):
        keys[r] = init_top2()
        keys[r].best = pack_key(load_f32(scores + r * stride + first), slots)
    for s from first + LANES <= s < end by LANES:
        slots = slots + splat_i32(LANES)
        for r in range(4):
            keys[r] = insert_key(keys[r], pack_key(load_f32(scores + r * stride + s), slots))
    return merge_adjacent(
        merge_adjacent(keys[0], keys[1], False), merge_adjacent(keys[2], keys[3], False), False
    )


cdef inline PackedTop2 reduce_eight_rows(
    const float* scores, Py_ssize_t first, Py_ssize_t end, Py_ssize_t stride
) noexcept nogil:
    cdef PackedTop2 left = reduce_four_rows(scores, first, end, stride)
    return merge_adjacent(left, reduce_four_rows(scores + 4 * stride, first, end, stride), True)


cdef inline PackedTop2 reduce_top2(
    const float* scores, Py_ssize_t first, Py_ssize_t end, Py_ssize_t stride
) noexcept nogil:
    """Return, in lane r, the two lowest keys of `scores[r, first:end]`.

    scores : IN (LANES, stride); all LANES rows are read, even for a smaller batch
    first, end : multiples of LANES, with `first < end <= CENTER_BLOCK_SIZE`
    """
    if LANES == 4:
        return reduce_four_rows(scores, first, end, stride)
    cdef PackedTop2 keys = reduce_eight_rows(scores, first, end, stride)
    if LANES == 16:
        scores += 8 * stride
        keys = merge_adjacent(keys, reduce_eight_rows(scores, first, end, stride), True)
    return keys


cdef struct Top2:
    # For the row in each lane: its lowest score, that score's slot, and its second lowest score.
    vfloat best
    vint packed_indices
    vfloat second


cdef inline Top2 unpack_top2(PackedTop2 keys, Py_ssize_t first_slot) noexcept nogil:
    """Split the keys of the center block at `first_slot`. The scores' low bits are zero."""
    cdef Top2 top2
    top2.best = bitcast_f32(keys.best & splat_i32(-CENTER_BLOCK_SIZE))
    top2.packed_indices = (keys.best & splat_i32(CENTER_BLOCK_SIZE - 1)) + splat_i32(first_slot)
    top2.second = bitcast_f32(keys.second & splat_i32(-CENTER_BLOCK_SIZE))
    return top2
