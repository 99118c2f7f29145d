# The partition of a sorted sequence into exactly k clusters with the least SSE.
#
# That SSE is convex in k (Aggarwal, Schieber and Tokuyama 1994), so some penalty per cluster makes
# k clusters optimal. The search keeps two optimal partitions, with fewer and with more clusters.
# At the penalty for which both cost the same, either the optimum has a count between theirs and
# replaces one, or both are optimal and can be spliced into an optimum with k clusters.
#
# Uses: common/memory, common/thread_pool, univariate/penalized, univariate/segments

# For a smooth density, the SSE of k clusters is proportional to k ** -2, so one more cluster gains
# 2 * SSE / k. A guess of the penalty allows this factor of deviation from that. Speed only.
cdef const double GAIN_DEVIATION = 2
# Of the penalty. Correctness: a partition with a smaller SSE is found again at a lower penalty, so
# that its rounding error is relative to its SSE.
cdef const double MIN_SSE_FRACTION = 2.0 ** -8


cdef struct Partition:
    int32_t* edges  # (n_clusters + 1,), ascending positions from 0 to n_points
    Py_ssize_t n_clusters
    double sse


cdef inline double guess_penalty(Partition known, double penalty, Py_ssize_t k) noexcept nogil:
    """Extrapolate from `known`, which is optimal at `penalty`, to `k` clusters. Speed only."""
    cdef double gain = 2 * known.sse / known.n_clusters, ratio = <double>known.n_clusters / k
    if ratio < 1:
        return min(penalty, gain * GAIN_DEVIATION) * ratio * ratio * ratio
    return max(penalty, gain / GAIN_DEVIATION) * ratio * ratio * ratio


cdef void splice_partitions(Partition fewer, Partition more, Py_ssize_t k) noexcept nogil:
    """Overwrite `more.edges` with its own first clusters and the last of `fewer`, `k` in all.

    They are joined where a cluster of `more` lies within one of `fewer`. By the quadrangle
    inequality, exchanging the ends of those two does not increase their total SSE.
    """
    cdef Py_ssize_t i = 1, shift = k - fewer.n_clusters
    while more.edges[i + shift] > fewer.edges[i]:
        i += 1
    memcpy(more.edges + i + shift, fewer.edges + i, (fewer.n_clusters + 1 - i) * sizeof(int32_t))


@cython.final
cdef class OptimalPartition(PenalizedPartition):
    cdef int32_t* edge_buffers  # (3, capacity + 1)

    def __init__(self, ThreadPool pool, Py_ssize_t capacity):
        PenalizedPartition.__init__(self, pool, capacity)
        self.edge_buffers = <int32_t*>self.allocate(3 * (capacity + 1), sizeof(int32_t))

    def find_partition(self, weights, gaps, Py_ssize_t n_clusters, double penalty):
        """Return the optimal edges, their SSE, and a penalty at which they are optimal.

        weights, gaps : as for `load_points`
        penalty : the first one to try; 0 to estimate it
        Returns : int64 (min(n_clusters, n_points) + 1,), owned by the caller; and two floats
        """
        cdef Partition best
        cdef Py_ssize_t j
        self.load_points(weights, gaps)
        with nogil:
            self.search_penalty(max(n_clusters, 1), penalty, &best)
            best.sse = self.compute_sse(best)
        edges = np.array([best.edges[j] for j in range(best.n_clusters + 1)], np.int64)
        return edges, best.sse, self.penalty

    def compute_centers(self, values, weights, Py_ssize_t n_clusters):
        """Return the optimal centers of each row. Too few distinct values repeat the last center.

        values : INOUT float64 (n_rows, capacity), overwritten. Each row ascends from a finite
            value; infinite values are ignored.
        weights : IN float64 (n_rows, capacity), positive for finite values; or None for 1
        Returns : float64 (n_rows, n_clusters), owned by the caller
        """
        cdef Py_ssize_t row, j, start, end, n_rows = len(values), n = self.capacity
        cdef double* points = <double*>get_pointer(values, np.float64, n_rows * n)
        cdef const double* all_weights = get_optional_weights(weights, n_rows * n)
        cdef Partition best
        centers = np.empty((n_rows, n_clusters))
        cdef double* out = <double*>get_address(centers)
        with nogil:
            for row in range(n_rows):
                self.load_distinct_values(points, all_weights + row * n if all_weights else NULL)
                self.search_penalty(max(n_clusters, 1), 0, &best)
                for j in range(n_clusters):
                    if j < best.n_clusters:
                        start, end = best.edges[j], best.edges[j + 1]
                        self.pool.poll_interrupt(SUMMARY_CYCLES * (end - start))
                        out[j] = compute_segment_mean(
                            summarize_segment(points, self.weights, start, end), points[start],
                            points[end - 1],
                        )
                    else:
                        out[j] = out[j - 1]
                points += n
                out += n_clusters
        return centers

    cdef int load_distinct_values(self, double* values, const double* weights) except -1 nogil:
        """Load one row of `compute_centers`, and move its distinct values to its start."""
        cdef Py_ssize_t i, last = 0
        cdef double weight
        self.weights[0] = 0
        for i in range(self.capacity):
            self.poll_at_point(i)
            weight = max(weights[i], DBL_MIN) if weights else 1
            if values[i] == values[last]:
                self.weights[last] += weight
            elif values[i] < INFINITY:
                last += 1
                self.gaps[last] = values[i] - values[last - 1]
                values[last], self.weights[last] = values[i], weight
        self.n_points = last + 1
        return 0

    cdef int search_penalty(self, Py_ssize_t k, double penalty, Partition* best) except -1 nogil:
        """Find the optimal `min(k, n_points)` clusters.

        best : OUT, a view of `edge_buffers`; its `sse` is not set
        """
        cdef Py_ssize_t i, n = self.n_points
        cdef Partition fewer = Partition(self.edge_buffers, 1, 0)
        cdef Partition more = Partition(self.edge_buffers + n + 1, n, 0)
        cdef Partition trial = Partition(self.edge_buffers + 2 * (n + 1), 0, 0)
        cdef bint is_guess = True
        fewer.edges[0], fewer.edges[1] = 0, n
        fewer.sse = self.compute_sse(fewer)
        for i in range(n + 1):
            self.poll_at_point(i)
            more.edges[i] = i
        if k == 1 or k >= n:
            best[0] = fewer if k == 1 else more
            self.penalty = best.sse
            return 0
        penalty = penalty or guess_penalty(fewer, INFINITY, k)
        while True:
            if not is_guess:
                penalty = max(fewer.sse - more.sse, 0) / (more.n_clusters - fewer.n_clusters)
            self.fill_costs(penalty)
            self.trace_edges(&trial)
            if trial.n_clusters <= k and (
                self.costs[n] - trial.n_clusters * penalty < MIN_SSE_FRACTION * penalty
            ):
                # The penalty may have rounded away part of the SSE. Any penalty above the SSE
                # gives the same count, since no further cluster can gain that much.
                trial.sse = self.compute_sse(trial)
                if 0 < 4 * trial.sse < penalty:
                    penalty, is_guess = 2 * trial.sse, True
                    continue
            if trial.n_clusters == k:
                best[0] = trial
                return 0
            if fewer.n_clusters < trial.n_clusters < more.n_clusters:
                trial.sse = self.compute_sse(trial)
                penalty = guess_penalty(trial, penalty, k)
                if trial.n_clusters < k:
                    fewer, trial = trial, fewer
                else:
                    more, trial = trial, more
                is_guess = fewer.n_clusters == 1 or more.n_clusters == n
            elif is_guess:
                is_guess = False
            else:
                splice_partitions(fewer, more, k)
                best[0] = Partition(more.edges, k, 0)
                return 0

    cdef void trace_edges(self, Partition* partition) noexcept nogil:
        """Set the edges and the count of `partition` from `best_columns`."""
        cdef Py_ssize_t j, position = self.n_points
        partition.n_clusters = 0
        while position:
            position = self.best_columns[position]
            partition.n_clusters += 1
        position = self.n_points
        for j in range(partition.n_clusters, -1, -1):
            partition.edges[j], position = position, self.best_columns[position]

    cdef double compute_sse(self, Partition partition) except -1 nogil:
        cdef Py_ssize_t j, end
        cdef double sse = 0
        for j in range(partition.n_clusters):
            end = self.fill_moments(partition.edges[j], partition.edges[j + 1], 1, INFINITY)
            sse += self.moments[end].cost
        return sse
