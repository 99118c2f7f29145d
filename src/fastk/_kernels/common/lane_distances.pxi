# Exact distances from one point to a vector of rows that are stored by column, one row per lane.
#
# Uses: common/simd, common/exact

cdef inline vdouble compute_lane_terms(
    const char* values, bint is_float32, vdouble point_values, bint is_manhattan
) noexcept nogil:
    cdef vdouble difference = (
        load_widened(<const float*>values) if is_float32 else load_f64(<const double*>values)
    ) - point_values
    return abs_f64(difference) if is_manhattan else difference * difference


cdef inline vdouble compute_lane_distances(
    const char* columns, Py_ssize_t stride, bint is_float32, const double* point, Py_ssize_t d,
    bint is_manhattan,
) noexcept nogil:
    """Return the bits of `compute_squared_distance`, or of `compute_manhattan_distance`.

    columns : IN (d, DOUBLE_LANES), float32 if `is_float32`, else float64; `stride` bytes between
        features
    point : IN (d,)
    """
    cdef vdouble sums[N_ACCUMULATORS]
    cdef vdouble total = splat_f64(0)
    cdef Py_ssize_t f, s, unrolled_end = d - d % N_ACCUMULATORS
    if unrolled_end:
        for s in range(N_ACCUMULATORS):
            sums[s] = splat_f64(0)
        for f from 0 <= f < unrolled_end by N_ACCUMULATORS:
            for s in range(N_ACCUMULATORS):
                sums[s] += compute_lane_terms(
                    columns, is_float32, splat_f64(point[f + s]), is_manhattan
                )
                columns += stride
        if is_manhattan:
            for s in range(N_ACCUMULATORS):
                total += sums[s]
        else:
            for s in range(8):
                sums[s] += sums[s + 8]
            for s in range(4):
                sums[s] += sums[s + 4]
            total = (sums[0] + sums[2]) + (sums[1] + sums[3])
    for f in range(unrolled_end, d):
        total += compute_lane_terms(columns, is_float32, splat_f64(point[f]), is_manhattan)
        columns += stride
    return total
