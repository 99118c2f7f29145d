# The exact squared distance, which defines every label, and buffers of points to measure against.
#
# "Exact" means float64 differences, squared and summed without FMA in one fixed order, so that the
# result has the same bits on every CPU path.
#
# Uses: common/simd, common/constants, common/memory, common/index_ranges, common/thread_pool,
#   common/rows, common/row_kernel

cdef enum:
    # Interleaved partial sums; a multiple of DOUBLE_LANES on every CPU path. Affects results.
    N_ACCUMULATORS = 16
    # The largest ratio of a point's squared norm to a sparse squared distance that is computed in
    # plain float64; cancellation then loses at most 4 bits. Affects results.
    MAX_SPARSE_CANCELLATION = 16

# A ratio of squared distance to squared norm. Below it, cancellation has consumed the extra 53 bits
# of a compensated sum. Affects results.
cdef const double MIN_COMPENSATED_RATIO = 1e-17

# Under the cosine metric, a zero row is orthogonal to every center. Affects results.
cdef const double ZERO_ROW_SQUARED_DISTANCE = 2


cdef inline double compute_squared_distance(
    const double* a, const double* b, Py_ssize_t count
) noexcept nogil:
    """Return `‖a - b‖²`.

    a, b : IN (count,); a NULL `b` is the origin
    """
    cdef vdouble accumulators[N_ACCUMULATORS >> 1]  # enough for DOUBLE_LANES == 2
    cdef double sums[N_ACCUMULATORS]
    cdef vdouble differences
    cdef double difference, total = 0
    cdef Py_ssize_t f, v, unrolled_end = count - count % N_ACCUMULATORS
    if unrolled_end:
        for v in range(N_ACCUMULATORS // DOUBLE_LANES):
            accumulators[v] = splat_f64(0)
        for f from 0 <= f < unrolled_end by N_ACCUMULATORS:
            for v in range(N_ACCUMULATORS // DOUBLE_LANES):
                differences = load_f64(a + f + v * DOUBLE_LANES)
                if b:
                    differences = differences - load_f64(b + f + v * DOUBLE_LANES)
                accumulators[v] = accumulators[v] + differences * differences
        memcpy(sums, accumulators, sizeof(sums))
        for v in range(8):
            sums[v] += sums[v + 8]
        for v in range(4):
            sums[v] += sums[v + 4]
        total = (sums[0] + sums[2]) + (sums[1] + sums[3])
    for f in range(N_ACCUMULATORS - 1):  # a constant, so that the loop is unrolled
        if unrolled_end + f == count:
            break
        difference = a[unrolled_end + f] - b[unrolled_end + f] if b else a[unrolled_end + f]
        total += difference * difference
    return total


cdef struct SquaredNorm:
    # A point's squared norm as `high + low`, in twice the precision of float64.
    double high, low
    Py_ssize_t n_nonzero


cdef inline void add_compensated(double* high, double* low, double term) noexcept nogil:
    """Add `term` to `high`, and the rounding error to `low` (Knuth's two-sum)."""
    cdef double total = high[0] + term
    cdef double rounded_term = total - high[0]
    low[0] += (high[0] - (total - rounded_term)) + (term - rounded_term)
    high[0] = total


cdef SquaredNorm compute_squared_norm(const double* point, MatrixView rows) noexcept nogil:
    """Return the norm of `point`, IN (rows.n_features,).

    Each value is summed by its source column, so dropping zero columns changes no bit.
    """
    cdef const int64_t* source_columns = rows.source_columns
    cdef Py_ssize_t count = rows.n_features, n_source = rows.n_source_features
    cdef double highs[N_ACCUMULATORS]
    cdef double lows[N_ACCUMULATORS]
    cdef SquaredNorm norm = SquaredNorm(0, 0, 0)
    cdef Py_ssize_t f, s, unrolled_end = n_source - n_source % N_ACCUMULATORS
    for s in range(N_ACCUMULATORS):
        highs[s] = lows[s] = 0
    if source_columns:
        f = 0
        while f < count and source_columns[f] < unrolled_end:
            s = source_columns[f] & (N_ACCUMULATORS - 1)
            add_compensated(&highs[s], &lows[s], point[f] * point[f])
            f += 1
        unrolled_end = f
    else:
        for f from 0 <= f < unrolled_end by N_ACCUMULATORS:
            for s in range(N_ACCUMULATORS):
                add_compensated(&highs[s], &lows[s], point[f + s] * point[f + s])
    for f in range(unrolled_end, count):
        add_compensated(&norm.high, &norm.low, point[f] * point[f])
    for s in range(N_ACCUMULATORS):
        add_compensated(&norm.high, &norm.low, highs[s])
        norm.low += lows[s]
    for f in range(count):
        norm.n_nonzero += point[f] != 0
    return norm


cdef double compute_sparse_distance(
    Row row, const double* point, SquaredNorm norm, Py_ssize_t n_features
) noexcept nogil:
    """Return `‖row - point‖²` in O(row.count) time, unless cancellation is extreme.

    The row's stored columns contribute their squared differences. The other columns contribute
    `norm` minus the point's squares in the stored columns (`overlaps`).

    point : IN (n_features,), with squared norm `norm`
    """
    cdef double totals[4]
    cdef double overlaps[4]
    cdef double value, mask
    cdef Py_ssize_t f, s, unrolled_end = row.count & -4
    for s in range(4):
        totals[s] = overlaps[s] = 0
    for f from 0 <= f < unrolled_end by 4:
        for s in range(4):
            value = point[row.columns[f + s]]
            totals[s] += (row.values[f + s] - value) * (row.values[f + s] - value)
            overlaps[s] += value * value
    # A constant trip count avoids a mispredicted branch. Steps beyond the row add zero.
    for s in range(3 if row.count else 0):
        f = min(unrolled_end + s, row.count - 1)
        mask = (unrolled_end + s - row.count) >> 63 & 1
        value = point[row.columns[f]]
        totals[0] += (row.values[f] - value) * (row.values[f] - value) * mask
        overlaps[0] += value * value * mask
    value = norm.high - ((overlaps[0] + overlaps[2]) + (overlaps[1] + overlaps[3]))
    value += (totals[0] + totals[2]) + (totals[1] + totals[3])
    if MAX_SPARSE_CANCELLATION * value >= norm.high:
        return value
    return compute_compensated_sparse_distance(row, point, norm, n_features)


cdef double compute_compensated_sparse_distance(
    Row row, const double* point, SquaredNorm norm, Py_ssize_t n_features
) noexcept nogil:
    """Like `compute_sparse_distance`, with the subtraction from `norm` in twice the precision."""
    cdef double value, total = 0, remainder = 0
    cdef double squared_norm = norm.high
    cdef Py_ssize_t f, entry = 0
    for f in range(row.count):
        value = point[row.columns[f]]
        total += (row.values[f] - value) * (row.values[f] - value)
        add_compensated(&norm.high, &norm.low, -value * value)
        norm.n_nonzero -= value != 0
    if norm.n_nonzero == 0:
        return total
    remainder = max(norm.high + norm.low, 0.0)
    if total + remainder < MIN_COMPENSATED_RATIO * squared_norm:
        # Sum the other columns directly, in O(n_features) time.
        remainder = 0
        for f in range(n_features):
            if entry < row.count and row.columns[entry] == f:
                entry += 1
            else:
                remainder += point[f] * point[f]
    return total + remainder


@cython.final
cdef class PointBuffer(BufferOwner):
    """Up to `capacity` dense float64 points, such as centers, of which `count` are in use.

    Tasks may read concurrently, and may write distinct points.
    """

    cdef Py_ssize_t count, capacity, n_features
    cdef double* values  # (capacity, n_features), the data of `array`
    cdef SquaredNorm* norms  # (capacity,); NULL if the rows are dense
    cdef object array
    cdef MatrixView rows

    def __init__(self, array, MatrixView rows):
        """Wrap `array` without a copy, with `count = 0`.

        array : INOUT float64 (capacity, n_features), C-contiguous, kept by reference
        rows : those that `compute_distance` will receive, kept by reference; None means dense
        """
        self.capacity, self.n_features = array.shape
        self.array, self.rows = array, rows
        self.values = <double*>get_pointer(array, np.float64, self.capacity * self.n_features)
        if rows is not None and rows.indptr:
            self.norms = <SquaredNorm*>self.allocate(self.capacity, sizeof(SquaredNorm))

    cdef int load(self, object points) except -1:
        """Replace the points with a copy of `points`, a real (count, n_features) array."""
        cdef Py_ssize_t j
        if not 0 < len(points) <= self.capacity or points.shape[1] != self.n_features:
            raise ValueError(
                f"points has shape {points.shape}; "
                f"expected 1 to {self.capacity} rows and n_features={self.n_features}"
            )
        self.count = len(points)
        self.array[:self.count] = points
        for j in range(self.count):
            self.update_norm(j)
        return 0

    cdef inline double* get_point(self, Py_ssize_t j) noexcept nogil:
        return self.values + j * self.n_features

    cdef inline void update_norm(self, Py_ssize_t j) noexcept nogil:
        """Recompute `norms[j]`. Required after each write through `get_point(j)`."""
        if self.norms:
            self.norms[j] = compute_squared_norm(self.get_point(j), self.rows)

    cdef inline void set_point(self, Py_ssize_t j, const double* point) noexcept nogil:
        """Copy `point` (n_features,) to point j, and update its norm."""
        if point != self.get_point(j):
            memcpy(self.get_point(j), point, self.n_features * sizeof(double))
            self.update_norm(j)

    cdef void copy_from(self, PointBuffer other) noexcept nogil:
        """Copy all points of `other`. Requires equal widths and `other.count <= capacity`."""
        cdef Py_ssize_t j
        self.count = other.count
        for j in range(self.count):
            self.set_point(j, other.get_point(j))

    cdef inline double compute_pair_distance(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        return compute_squared_distance(self.get_point(i), self.get_point(j), self.n_features)

    cdef inline double compute_distance(self, Row row, Py_ssize_t j) noexcept nogil:
        """Return the exact squared distance from `row` to point j."""
        if row.is_zero:
            return ZERO_ROW_SQUARED_DISTANCE
        if self.norms:
            return compute_sparse_distance(row, self.get_point(j), self.norms[j], self.n_features)
        return compute_squared_distance(row.values, self.get_point(j), row.count)


cdef PointBuffer allocate_points(MatrixView rows, Py_ssize_t capacity):
    """Return an empty, zeroed buffer for `capacity` points to compare with `rows`."""
    return PointBuffer(np.zeros((capacity, rows.n_features)), rows)


cdef PointBuffer wrap_points(MatrixView rows, object array):
    """Return a full, read-only buffer over `array`, which is copied only to convert it."""
    cdef PointBuffer points = PointBuffer(as_aligned_float64(array), rows)
    cdef Py_ssize_t j
    if points.capacity == 0 or points.n_features != rows.n_features:
        raise ValueError(
            f"points has shape {array.shape}; "
            f"expected at least 1 row and n_features={rows.n_features}"
        )
    points.count = points.capacity
    for j in range(points.count):
        points.update_norm(j)
    return points


@cython.final
cdef class AssignedDistances(RowKernel):
    """Exact squared distances from rows to their assigned points."""

    cdef PointBuffer points
    cdef const int32_t* labels
    cdef double* out
    cdef bint needs_validation

    def compute_assigned_distances(self, points, labels):
        """Return the squared distance from each row to `points[labels[i]]`.

        Calls `rows.validate` if a distance is NaN or too large.

        points : IN float (n_points, n_features), borrowed for the call
        labels : IN int32 (n_samples,), each below n_points, borrowed for the call
        Returns : float64 (n_samples,), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        self.points = wrap_points(self.rows, points)
        self.labels = get_label_pointer(labels, self.rows.n_samples, len(points))
        out = np.empty(self.rows.n_samples)
        self.out = <double*>get_address(out)
        with nogil:
            self.run_chunks(
                <Task>AssignedDistances.compute_chunk_distances, self.estimate_read_cycles()
            )
        if self.needs_validation:
            self.rows.validate()
        return out

    cdef void compute_chunk_distances(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(chunk * self.chunk_size, self.get_chunk_end(chunk)):
            self.out[i] = self.points.compute_distance(self.scan_row(i, worker), self.labels[i])
            if not self.out[i] < MAX_UNCHECKED_SQUARED_DISTANCE:
                self.needs_validation = True
