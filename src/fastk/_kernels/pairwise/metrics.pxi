# The distance between two rows, dense or sparse, by direct differences in float64.
#
# Uses: common/rows, common/exact

cdef enum Metric:
    EUCLIDEAN, SQEUCLIDEAN, COSINE, MANHATTAN

METRICS = {
    "euclidean": EUCLIDEAN, "sqeuclidean": SQEUCLIDEAN, "cosine": COSINE, "manhattan": MANHATTAN
}


cdef inline double compute_term(double difference, Metric metric) noexcept nogil:
    """Return one feature's contribution to the sum that `finalize_distance` takes."""
    return fabs(difference) if metric == MANHATTAN else difference * difference


cdef inline double finalize_distance(double term_sum, Metric metric) noexcept nogil:
    """Convert a sum of terms to a distance. For unit rows, 1 - a.b = |a - b|^2 / 2."""
    if metric == EUCLIDEAN:
        return sqrt(term_sum)
    return 0.5 * term_sum if metric == COSINE else term_sum


cdef inline Py_ssize_t get_row_column(Row row, Py_ssize_t position) noexcept nogil:
    """Return the column index of `row.values[position]`."""
    return row.columns[position] if row.columns else position


cdef inline double compute_manhattan_distance(
    const double* a, const double* b, Py_ssize_t count
) noexcept nogil:
    cdef double partial_sums[N_ACCUMULATORS]
    cdef double total = 0
    cdef Py_ssize_t f, s, vector_end = count - count % N_ACCUMULATORS
    if vector_end:
        for s in range(N_ACCUMULATORS):
            partial_sums[s] = 0
        for f from 0 <= f < vector_end by N_ACCUMULATORS:
            for s in range(N_ACCUMULATORS):
                partial_sums[s] += fabs(a[f + s] - b[f + s])
        for s in range(N_ACCUMULATORS):
            total += partial_sums[s]
    for f in range(count % N_ACCUMULATORS):
        total += fabs(a[vector_end + f] - b[vector_end + f])
    return total


cdef double sum_sparse_terms(Row a, Row b, Metric metric) noexcept nogil:
    """Sum the terms over the union of both rows' columns, which must be sorted."""
    cdef double total = 0
    cdef Py_ssize_t f, column, b_position = 0
    for f in range(a.count):
        column = get_row_column(a, f)
        while b_position < b.count and get_row_column(b, b_position) < column:
            total += compute_term(b.values[b_position], metric)
            b_position += 1
        if b_position < b.count and get_row_column(b, b_position) == column:
            total += compute_term(a.values[f] - b.values[b_position], metric)
            b_position += 1
        else:
            total += compute_term(a.values[f], metric)
    for f in range(b_position, b.count):
        total += compute_term(b.values[f], metric)
    return total


cdef inline double compute_row_distance(Row a, Row b, Metric metric) noexcept nogil:
    """Return the distance between two rows, each dense or sparse.

    a, b : IN, borrowed for the call; unit or zero rows if `metric` is COSINE
    Threads : any; no shared state
    """
    if metric == COSINE and (a.is_zero or b.is_zero):
        return 1
    if a.columns or b.columns:
        return finalize_distance(sum_sparse_terms(a, b, metric), metric)
    if metric == MANHATTAN:
        return compute_manhattan_distance(a.values, b.values, a.count)
    return finalize_distance(compute_squared_distance(a.values, b.values, a.count), metric)
