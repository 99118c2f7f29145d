# The partition of a sorted sequence that minimizes its SSE plus a penalty for each cluster.
#
# With costs[i] the minimum for the first i points, costs[i] = min over j < i of costs[j] +
# sse(j, i) + penalty. Call i a row and j a column. The SSE satisfies the quadrangle inequality, so
# the best column never decreases from one row to the next.
#
# Rows are solved in blocks. Given the costs up to a pivot, the next rows are minimized over the
# columns up to the pivot only. `costs` never decreases, so a later column would give at least
# costs[pivot] + penalty: each row within that limit is final, and the last becomes the next pivot.
#
# Precision. Points are given by their gaps, and each cluster in a block is the union of two ranges
# that meet at the pivot. Its SSE is then a sum of products of non-negative terms. Nothing is
# subtracted, so the relative error does not depend on offsets, on other clusters or on weights.
#
# Uses: common/simd, common/memory, common/thread_pool

cdef enum:
    # Rows that are minimized at once, one in each lane; a multiple of DOUBLE_LANES on every CPU
    # path. Affects results: it selects among partitions that tie within rounding.
    MINIMIZED_ROWS = 8
    COLUMN_CYCLES = 8  # cycles to evaluate one column for those rows. Speed only.
    POLLED_POINTS = 1 << 14  # points between polls for interrupts in a linear pass. Speed only.
    POINT_CYCLES = 16  # cycles for each point of such a pass. Speed only.


cdef struct PivotMoments:
    # Of the points between a position and the pivot.
    double weight
    double distance  # from their mean to the point at the pivot
    double cost  # their SSE; for a position before the pivot, plus that position's `costs`


cdef class PenalizedPartition(BufferOwner):
    """Solves sequences of up to `capacity` points. Position i lies before point i.

    Threads : one caller at a time; releases the GIL, and uses `pool` only to poll for interrupts
    """

    cdef ThreadPool pool
    cdef Py_ssize_t capacity, n_points
    cdef double penalty
    cdef double* weights  # (n_points,), each at least DBL_MIN
    cdef double* gaps  # (n_points + 1,), the distance across each position; finite at both ends
    cdef double* costs  # (n_points + 1,)
    cdef int32_t* best_columns  # (n_points + 1,), where the last cluster of each prefix starts
    cdef PivotMoments* moments  # (n_points + 1,)

    def __init__(self, ThreadPool pool not None, Py_ssize_t capacity):
        if not 0 < capacity < INT32_MAX:
            raise ValueError(f"Cannot partition {capacity} values; the limit is {INT32_MAX - 1}.")
        self.pool, self.capacity = pool, capacity
        self.weights = <double*>self.allocate(capacity, sizeof(double))
        self.gaps = <double*>self.allocate(capacity + 1, sizeof(double))
        self.costs = <double*>self.allocate(capacity + 1, sizeof(double))
        self.best_columns = <int32_t*>self.allocate(capacity + 1, sizeof(int32_t))
        self.moments = <PivotMoments*>self.allocate(capacity + 1, sizeof(PivotMoments))

    def compute_prefix_costs(self, weights, gaps, double penalty):
        """Return the minimum of SSE + penalty * n_clusters for each prefix of the points.

        weights, gaps : as for `load_points`
        Returns : float64 (n_points + 1,), owned by the caller
        """
        self.load_points(weights, gaps)
        with nogil:
            self.fill_costs(penalty)
        return copy_to_array(self.costs, self.n_points + 1)

    cdef int load_points(self, weights, gaps) except -1:
        """Copy a sequence.

        weights : IN float64 (n_points,), not negative
        gaps : IN float64 (n_points - 1,), not negative; the distances between consecutive points
        """
        if not 0 < len(weights) <= self.capacity:
            raise ValueError(f"weights has {len(weights)} values; expected 1 to {self.capacity}")
        self.n_points = len(weights)
        copy_from_array(self.weights, np.maximum(weights, DBL_MIN), self.n_points)
        return copy_from_array(self.gaps + 1, as_aligned_float64(gaps), self.n_points - 1)

    cdef int fill_costs(self, double penalty) except -1 nogil:
        """Compute `costs` and `best_columns`."""
        cdef Py_ssize_t first_column, last_row, pivot = 0
        cdef double limit
        self.penalty = penalty
        while pivot < self.n_points:
            first_column, limit = self.best_columns[pivot], self.costs[pivot] + penalty
            self.moments[pivot] = PivotMoments(0, 0, self.costs[pivot])
            self.fill_moments(pivot, first_column, -1, INFINITY)
            # A row whose points after the pivot alone cost more than `penalty` exceeds `limit`.
            last_row = self.fill_moments(pivot, self.n_points, 1, penalty)
            self.minimize_rows(pivot + 1, last_row + 1, first_column, pivot, limit)
            pivot += 1
            while pivot < last_row and self.costs[pivot] <= limit >= self.costs[pivot + 1]:
                pivot += 1
        return 0

    @cython.final
    cdef inline Py_ssize_t fill_moments(
        self, Py_ssize_t pivot, Py_ssize_t last, Py_ssize_t step, double max_sse
    ) except -1 nogil:
        """Fill `moments` from `pivot + step` to `last`, and return the last position filled.

        step : 1 or -1; inlining specializes the loop for it
        max_sse : stop before the first position whose SSE exceeds this
        """
        cdef Py_ssize_t position = pivot
        cdef double weight, total = 0, inverse = 0, distance = 0, pivot_moment = 0, sse = 0
        cdef double end_moment = 0  # the weighted sum of distances to the point being added
        cdef double gap = self.gaps[pivot] if step < 0 else 0
        cdef double mean_distance
        while position != last:
            weight = self.weights[position - (step < 0)]
            distance += gap
            end_moment += total * gap
            mean_distance = end_moment * inverse
            total += weight
            inverse = 1 / total
            sse += (weight * inverse) * (end_moment * mean_distance)
            if sse > max_sse:
                break
            pivot_moment += weight * distance
            position += step
            self.moments[position] = PivotMoments(
                total, pivot_moment * inverse, sse + self.costs[position] if step < 0 else sse
            )
            gap = self.gaps[position]
            self.poll_at_point(position)
        return position

    @cython.final
    cdef inline int poll_at_point(self, Py_ssize_t index) except -1 nogil:
        if index % POLLED_POINTS == 0:
            self.pool.poll_interrupt(POINT_CYCLES * POLLED_POINTS)
        return 0

    @cython.final
    cdef int minimize_rows(
        self, Py_ssize_t first_row, Py_ssize_t end_row, Py_ssize_t first_column,
        Py_ssize_t last_column, double limit,
    ) except -1 nogil:
        """Solve the rows `first_row:end_row`, at least up to the first that costs over `limit`.

        Evenly spaced rows are solved first, and bound the columns of the rows between them.
        """
        cdef Py_ssize_t row, stride = 1
        while stride * (MINIMIZED_ROWS + 1) <= end_row - first_row:
            stride *= MINIMIZED_ROWS + 1
        row = first_row + stride - 1
        self.minimize_spaced_rows(row, end_row, stride, first_column, last_column)
        self.pool.poll_interrupt(COLUMN_CYCLES * (last_column - first_column + MINIMIZED_ROWS))
        while stride > 1 and first_row < end_row:
            row = first_row + stride - 1
            if row >= end_row:
                return self.minimize_rows(first_row, end_row, first_column, last_column, limit)
            # Rounding can reverse the order of two rows' best columns.
            self.minimize_rows(
                first_row, row, first_column, max(first_column, self.best_columns[row]), limit
            )
            if self.costs[row] > limit:
                break
            first_row, first_column = row + 1, self.best_columns[row]
        return 0

    @cython.final
    cdef inline void minimize_spaced_rows(
        self, Py_ssize_t first_row, Py_ssize_t end_row, Py_ssize_t stride, Py_ssize_t first_column,
        Py_ssize_t last_column,
    ) noexcept nogil:
        """Solve the rows `first_row:end_row:stride`, one per lane. A tie takes the later column."""
        cdef double weights[MINIMIZED_ROWS]
        cdef double distances[MINIMIZED_ROWS]
        cdef double minima[MINIMIZED_ROWS]
        cdef double columns[MINIMIZED_ROWS]
        cdef Py_ssize_t lane, row, column
        cdef vdouble weight, distance, left_weight, separation, cost, minimum, best_column
        cdef PivotMoments* left
        for lane in range(MINIMIZED_ROWS):
            row = min(first_row + lane * stride, end_row - 1)
            weights[lane], distances[lane] = self.moments[row].weight, self.moments[row].distance
        for lane from 0 <= lane < MINIMIZED_ROWS by DOUBLE_LANES:
            weight, distance = load_f64(weights + lane), load_f64(distances + lane)
            minimum, best_column = splat_f64(INFINITY), splat_f64(last_column)
            for column in range(last_column, first_column - 1, -1):
                left = self.moments + column
                left_weight = splat_f64(left.weight)
                separation = splat_f64(left.distance) + distance
                cost = weight / (left_weight + weight) * (left_weight * separation * separation)
                cost = cost + splat_f64(left.cost)
                best_column = select_less_f64(cost, minimum, splat_f64(column), best_column)
                minimum = min_f64(cost, minimum)
            store_f64(minima + lane, minimum)
            store_f64(columns + lane, best_column)
        for lane in range(MINIMIZED_ROWS):
            row = first_row + lane * stride
            if row >= end_row:
                break
            self.costs[row] = minima[lane] + self.moments[row].cost + self.penalty
            self.best_columns[row] = <int32_t>columns[lane]
