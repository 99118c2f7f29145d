# Entry points through which tests/kernels calls the vector helpers. The library uses none of them.
#
# Every array argument is borrowed for the call, and every result is owned by the caller. The
# functions hold the GIL, and check array sizes but not the indices that the arrays contain.
#
# Uses: common/simd, common/memory, common/index_ranges, common/index_lists, screen/packing,
#   screen/microkernels, screen/top2, pairwise/dense_panel

def get_kernel_parameters():
    """Return this build's compile-time constants, by lowercase name."""
    return {
        "lanes": LANES, "quant_max": QUANT_MAX, "quant_offset": QUANT_OFFSET,
        "center_block_size": CENTER_BLOCK_SIZE, "sentinel_score": SENTINEL_SCORE,
    }


cdef object copy_buffer(const void* values, object shape, object dtype):
    """Return a new array of `shape` and `dtype`, copied from `values`."""
    array = np.empty(shape, dtype)
    memcpy(get_address(array), values, array.nbytes)
    return array


cdef object copy_lanes(vfloat values):
    return copy_buffer(&values, LANES, np.float32)


def call_reduce_lanes(matrix, bint use_max):
    """Return the sum or maximum of each row of `matrix`, IN float32 (LANES, LANES)."""
    cdef vfloat vectors[LANES]
    memcpy(vectors, get_pointer(matrix, np.float32, LANES * LANES), sizeof(vectors))
    return copy_lanes(reduce_lanes(vectors, use_max))


def call_lookup(table, Py_ssize_t size, indices):
    """Return `lookup_f32` of a float32 `table` and int32 `indices`."""
    return copy_lanes(lookup_f32(
        <float*>get_pointer(table, np.float32, round_up(size, LANES)), size,
        get_label_pointer(indices, LANES, size),
    ))


def call_load_prefix(values, Py_ssize_t count):
    """Return one vector loaded from `values[:count]`, IN float32 or float64 (LANES,)."""
    if values.dtype == np.float32:
        return copy_lanes(load_prefix_f32(<float*>get_pointer(values, np.float32, LANES), count))
    cdef vdouble vector = load_prefix_f64(<double*>get_pointer(values, np.float64, LANES), count)
    return copy_buffer(&vector, DOUBLE_LANES, np.float64)


def call_list_equal_indices(values, Py_ssize_t count, int32_t target):
    """Return the padded index list of `values[:count] == target`, and its count."""
    positions = np.zeros(count + LIST_PADDING, np.int32)
    cdef int32_t* out = <int32_t*>get_address(positions)
    cdef Py_ssize_t n_listed = list_equal_indices(
        <int32_t*>get_pointer(values, np.int32, round_up(count, LANES)), count, target, out
    )
    pad_index_list(out, n_listed)
    return positions[:n_listed + LIST_PADDING], n_listed


def call_gather_scatter(values, positions, Py_ssize_t count, lanes):
    """Return `values[positions]`, and then store `lanes` there.

    values : INOUT float32 (n_values,)
    positions : IN int32 (LANES,), a batch of `count` positions and its padding
    lanes : IN float32 (LANES,)
    """
    cdef float* data = <float*>get_pointer(values, np.float32, len(values))
    cdef const int32_t* batch = get_label_pointer(positions, LANES, len(values))
    cdef bint contiguous = is_contiguous(batch, count)
    gathered = copy_lanes(gather_lanes(data, batch, contiguous))
    scatter_lanes(data, batch, contiguous, load_i32(get_pointer(lanes, np.float32, LANES)))
    return gathered


def call_reduce_top2(scores, Py_ssize_t first, Py_ssize_t end, Py_ssize_t first_slot):
    """Return each row's lowest score in `scores[:, first:end]`, its slot, and the second lowest.

    scores : IN float32 (LANES, CENTER_BLOCK_SIZE), the center block at `first_slot`
    """
    cdef const float* data = <float*>get_pointer(scores, np.float32, LANES * CENTER_BLOCK_SIZE)
    cdef Top2 top2 = unpack_top2(reduce_top2(data, first, end, CENTER_BLOCK_SIZE), first_slot)
    slots = copy_buffer(&top2.packed_indices, LANES, np.int32)
    return copy_lanes(top2.best), slots, copy_lanes(top2.second)
