# Index lists: strictly ascending int32 positions in a chunk, processed in batches of LANES.
#
# A list's buffer has LIST_PADDING entries beyond its largest count. `pad_index_list` fills them
# with valid positions, so that vector code can read a full last batch and prefetch for one more.
#
# Uses: common/simd

cdef enum:
    LIST_PADDING = 2 * LANES  # entries. Correctness: covers those two batches.


cdef int32_t SET_BIT_INDICES[256][8]  # for each byte, the indices of its set bits, then zeros
SET_BIT_INDICES = [
    ([bit for bit in range(8) if byte >> bit & 1] + [0] * 8)[:8] for byte in range(256)
]


cdef inline int append_masked(int32_t* out, vint lanes, unsigned mask) noexcept nogil:
    """Write the lanes whose bit is set in `mask`, and return their count.

    out : OUT (LANES,); the entries after that count are overwritten with unspecified values
    """
    store_i32(out, compress_lanes(lanes, mask, SET_BIT_INDICES))
    return popcount(mask)


cdef inline int append_masked_f64(double* out, vdouble lanes, unsigned mask) noexcept nogil:
    """Like `append_masked`, with `out` of shape (DOUBLE_LANES,)."""
    store_f64(out, compress_f64(lanes, mask, SET_BIT_INDICES))
    return popcount(mask)


cdef inline void pad_index_list(int32_t* positions, Py_ssize_t count) noexcept nogil:
    """Fill the padding with the last position, if there is one.

    positions : INOUT (count + LIST_PADDING,)
    """
    if count:
        store_i32(positions + count, splat_i32(positions[count - 1]))
        store_i32(positions + count + LANES, splat_i32(positions[count - 1]))


cdef inline bint is_contiguous(const int32_t* positions, Py_ssize_t count) noexcept nogil:
    """Return whether the first batch of `positions[:count]` is LANES consecutive positions."""
    return count >= LANES and positions[LANES - 1] - positions[0] == LANES - 1


cdef inline vfloat gather_lanes(
    const float* values, const int32_t* positions, bint contiguous
) noexcept nogil:
    """Return `values[positions[:LANES]]`. `contiguous` is the batch's `is_contiguous`."""
    return load_f32(values + positions[0]) if contiguous else gather_f32(values, positions)


cdef inline void scatter_lanes(
    void* values, const int32_t* positions, bint contiguous, vint lanes
) noexcept nogil:
    """Set `values[positions[:LANES]] = lanes`, for 4-byte values.

    The last lane is stored first, so that a row's own lane overwrites the padding that repeats it.
    """
    cdef int32_t lane_values[LANES]
    cdef int lane
    if contiguous:
        store_i32(<int32_t*>values + positions[0], lanes)
    else:
        store_i32(lane_values, lanes)
        for lane in range(LANES):
            (<int32_t*>values)[positions[LANES - 1 - lane]] = lane_values[LANES - 1 - lane]


cdef inline Py_ssize_t fill_index_range(int32_t* positions, Py_ssize_t count) noexcept nogil:
    """Set `positions[:count] = range(count)`, without padding, and return `count`."""
    cdef Py_ssize_t i
    for i in range(count):
        positions[i] = i
    return count


cdef inline Py_ssize_t list_equal_indices(
    const int32_t* values, Py_ssize_t count, int32_t target, int32_t* positions
) noexcept nogil:
    """List each `i < count` with `values[i] == target`, without padding, and return their count.

    values : IN (round_up(count, LANES),); the entries after `count` are read and ignored
    positions : OUT (round_up(count, LANES),)
    """
    cdef Py_ssize_t i, n_listed = 0
    cdef unsigned mask
    for i from 0 <= i < count by LANES:
        mask = compare_equal(load_i32(values + i), splat_i32(target)) & make_prefix_mask(count - i)
        n_listed += append_masked(positions + n_listed, get_lane_indices() + splat_i32(i), mask)
    return n_listed
