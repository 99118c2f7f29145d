# Adds one row's weighted offset from a reference point to a running sum.
#
# Uses: common/simd, common/rows

cdef inline double add_dense_offset(
    double* sums, double weight, const void* row, bint is_float32, const double* reference,
    Py_ssize_t d,
) noexcept nogil:
    """Add `weight * (row - reference)` to `sums`, and return `‖row - reference‖²`.

    The squares go into 8 interleaved partial sums, so that every CPU path rounds alike.

    sums : INOUT float64 (d,)
    row : IN (d,), float32 if `is_float32`, else float64
    reference : IN float64 (d,)
    """
    cdef vdouble squares[4]
    cdef vdouble offsets
    cdef double offset, distance = 0
    cdef Py_ssize_t start, f, s, vector_end = d & -8
    if vector_end:
        for s in range(4):
            squares[s] = splat_f64(0)
        for start from 0 <= start < vector_end by 8:
            for s in range(8 // DOUBLE_LANES):
                f = start + s * DOUBLE_LANES
                offsets = (
                    load_widened(<float*>row + f) if is_float32 else load_f64(<double*>row + f)
                )
                offsets = offsets - load_f64(reference + f)
                store_f64(sums + f, load_f64(sums + f) + splat_f64(weight) * offsets)
                squares[s] = squares[s] + offsets * offsets
        if DOUBLE_LANES == 2:
            squares[0], squares[1] = squares[0] + squares[2], squares[1] + squares[3]
        distance = sum_lanes(squares[0] if DOUBLE_LANES == 8 else squares[0] + squares[1])
    for s in range(7):  # a constant trip count, so that the loop is unrolled
        f = vector_end + s
        if f == d:
            break
        offset = (<double>(<float*>row)[f] if is_float32 else (<double*>row)[f]) - reference[f]
        sums[f] += weight * offset
        distance += offset * offset
    return distance


cdef inline void add_sparse_offset(
    double* sums, double weight, Row row, const double* reference, Py_ssize_t d
) noexcept nogil:
    """Add `weight * (row - reference)` to `sums[0]` and `weight` to `sums[1]`, in stored columns.

    The implicit zeros of rows with total weight w add `-(w - sums[1]) * reference` to the offset,
    which the caller applies once.

    sums : INOUT float64 (2, d)
    reference : IN float64 (d,)
    """
    cdef Py_ssize_t f, column
    for f in range(row.count):
        column = row.columns[f]
        sums[column] += weight * (row.values[f] - reference[column])
        sums[d + column] += weight
