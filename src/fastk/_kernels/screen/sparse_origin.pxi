# The origin of sparse rows: zero, except in nearly dense columns with a large offset.
#
# One such column, a year for example, would dominate each row's norm and so its error bound. With
# the offset subtracted, a stored value v has the code `(v - origin) * scale`. A row that does not
# store an offset column has a gap there, whose code is `-origin * scale`. Gap codes are not
# stored: encoding.pxi adds them to the row's norm, and microkernels.pxi to its scores.
#
# Uses: common/memory, common/rows

cdef enum:
    ORIGIN_SAMPLE = 15  # rows; odd, so that a nonzero median is a stored value. Speed only.
    # Multiples of the rows' spread; a smaller offset hardly widens the error bound. Speed only.
    MIN_OFFSET_RATIO = 2

# Of the largest offset; a lower limit on the spread that keeps gap codes in range. Speed only.
cdef const double MIN_RELATIVE_SPREAD = 2.0 ** -40


cdef struct OffsetColumns:
    # The nonzero entries of a sparse origin.
    Py_ssize_t count
    int32_t* columns  # (count,), ascending
    double* values  # (count,)


cdef inline double find_median(double* values, Py_ssize_t count) noexcept nogil:
    """Sort the few `values`, INOUT (count,), by insertion, and return the middle one."""
    cdef Py_ssize_t i, j
    cdef double value
    for i in range(1, count):
        value, j = values[i], i
        while j and value < values[j - 1]:
            values[j], j = values[j - 1], j - 1
        values[j] = value
    return values[count // 2]


cdef double fit_offset_columns(
    OffsetColumns* offsets, BufferOwner owner, MatrixView rows, double max_offset
) except -1:
    """Find the columns whose median in a sample of sparse `rows` is far from zero.

    offsets : OUT, with magnitudes below `max_offset`; `owner` owns its buffers
    Returns : the sample's median L∞ distance from the medians; unspecified if `offsets.count` is 0
    """
    cdef Row sample[ORIGIN_SAMPLE]
    cdef double values[ORIGIN_SAMPLE]
    cdef double sorted_values[ORIGIN_SAMPLE]
    cdef double deviations[ORIGIN_SAMPLE]
    cdef Py_ssize_t s, i, n_stored, n_entries = 0, n_medians = 0
    cdef Py_ssize_t stride = rows.n_samples // ORIGIN_SAMPLE
    cdef double median, spread, largest = 0
    cdef int32_t column
    offsets.count = 0
    if not stride:
        return 0
    for s in range(ORIGIN_SAMPLE):
        n_entries += rows.indptr[s * stride + 1] - rows.indptr[s * stride]
    cdef double* buffer = <double*>owner.allocate(3 * n_entries, sizeof(double))
    offsets.values, offsets.columns = buffer + n_entries, <int32_t*>(buffer + 2 * n_entries)
    for s in range(ORIGIN_SAMPLE):
        sample[s], deviations[s] = rows.read_row(s * stride, buffer), 0
        buffer += sample[s].count

    # Merge the sampled rows, consuming one column at a time.
    while n_entries:
        column, n_stored = INT32_MAX, 0
        for s in range(ORIGIN_SAMPLE):
            if sample[s].count:
                column = min(column, sample[s].columns[0])
        for s in range(ORIGIN_SAMPLE):
            values[s] = 0
            if sample[s].count and sample[s].columns[0] == column:
                values[s] = sample[s].values[0]
                sample[s].values += 1
                sample[s].columns += 1
                sample[s].count -= 1
                n_stored += 1
        n_entries -= n_stored
        median = 0
        if 2 * n_stored > ORIGIN_SAMPLE:
            memcpy(sorted_values, values, sizeof(values))
            median = find_median(sorted_values, ORIGIN_SAMPLE)
            offsets.columns[n_medians], offsets.values[n_medians] = column, median
            n_medians += 1
        for s in range(ORIGIN_SAMPLE):
            if not fabs(values[s]) < max_offset:
                return 0
            deviations[s] = max(deviations[s], fabs(values[s] - median))

    spread = find_median(deviations, ORIGIN_SAMPLE) or deviations[ORIGIN_SAMPLE - 1]
    for i in range(n_medians):
        if fabs(offsets.values[i]) > MIN_OFFSET_RATIO * spread > 0:
            offsets.columns[offsets.count] = offsets.columns[i]
            offsets.values[offsets.count] = offsets.values[i]
            offsets.count += 1
            largest = max(largest, fabs(offsets.values[i]))
    return max(spread, MIN_RELATIVE_SPREAD * largest)


cdef inline Py_ssize_t find_next_gap(
    const OffsetColumns* offsets, const int32_t* columns, Py_ssize_t count, Py_ssize_t* cursor,
    Py_ssize_t index,
) noexcept nogil:
    """Return the first offset column from `index` on that a row lacks, or `offsets.count`.

    columns : IN (count,), the row's stored columns
    cursor : INOUT, a position in `columns`; 0 in the first call for a row
    """
    while index < offsets.count:
        while cursor[0] < count and columns[cursor[0]] < offsets.columns[index]:
            cursor[0] += 1
        if cursor[0] == count or columns[cursor[0]] != offsets.columns[index]:
            break
        index += 1
    return index
