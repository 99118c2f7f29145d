# The minimum-cost assignment of rows to centers under size limits: a transportation problem.
#
# A path moves one row on each edge, so a large excess is first reduced in coarse phases. In these
# only one row in `stride` may move, and it stands for `stride` rows. That corrects the prices with
# a few paths for each cluster, after which all rows are reassigned in parallel. The last phase has
# a stride of 1, and is exact from any prices.
#
# Uses: common/memory, common/sorting, common/row_scanner, screen/screen, constrained/pricing,
#   constrained/graph, constrained/paths

cdef enum:
    # These select among assignments of equal cost, so each affects results.
    PHASE_PATHS_PER_CLUSTER = 3  # paths; the stride leaves a phase about this many
    MIN_PHASE_PATHS = 64  # paths, in addition
    COST_SAMPLE_SIZE = 64  # rows that estimate the median cost

# The largest ratio of a price to the costs that are compared with it. Correctness: beyond it, the
# price's rounding error is no longer negligible, and the problem is solved again.
cdef const double MAX_PRICE_RATIO = 2.0 ** 12


cdef inline int64_t scale_count(int64_t count, int64_t stride, int64_t* remainder) noexcept nogil:
    """Return `count / stride`, rounded so that a series of calls sums to its total, rounded up.

    remainder : INOUT, in `(-stride, 0]`; 0 at the start of the series
    """
    cdef int64_t total = count + remainder[0]
    cdef int64_t quotient = total // stride  # rounds toward 0
    quotient += quotient * stride < total
    remainder[0] = total - quotient * stride
    return quotient


@cython.final
cdef class TransportSolver(BufferOwner):
    """Assigns the rows of `screen`, which must be validated, to clusters of limited size.

    lower, upper : IN int64 (n_clusters,), kept by reference; the limits on each cluster's row count
    Threads : one caller at a time; runs on its pool without the GIL. Unusable after an exception.
    """

    cdef PricedAssignment assignment
    cdef ClusterGraph graph
    cdef PathSearch search
    cdef tuple limits
    cdef const int64_t* lower
    cdef const int64_t* upper
    cdef int64_t* sizes  # (n_clusters,)
    cdef double* sort_buffer  # (max(n_clusters, COST_SAMPLE_SIZE),)

    def __init__(self, Screen screen not None, lower, upper):
        cdef Py_ssize_t k = len(lower), n = screen.rows.n_samples
        self.limits = lower, upper
        self.lower = <int64_t*>get_pointer(lower, np.int64, k)
        self.upper = <int64_t*>get_pointer(upper, np.int64, k)
        if n > INT32_MAX:
            raise ValueError(f"n_samples={n}; size limits support at most {INT32_MAX} rows.")
        if (lower < 0).any() or (lower > upper).any() or not lower.sum() <= n <= upper.sum():
            raise ValueError(f"lower and upper are infeasible for n_samples={n}")
        self.assignment = PricedAssignment(screen, k)
        self.graph = ClusterGraph(self.assignment)
        self.search = PathSearch(self.graph)
        self.sizes = <int64_t*>self.allocate(k, sizeof(int64_t))
        self.sort_buffer = <double*>self.allocate(k + COST_SAMPLE_SIZE, sizeof(double))

    def assign_rows(self, centers):
        """Return the labels of minimum total cost.

        centers : IN float (n_clusters, n_features), finite, copied
        Returns : int32 (n_samples,), a view that the next call overwrites
        """
        if len(centers) != self.assignment.n_clusters:
            raise ValueError(f"got {len(centers)} centers; expected {self.assignment.n_clusters}")
        self.assignment.centers.load(centers)
        with nogil:
            self.solve(False)
        return self.assignment.label_array[:self.assignment.rows.n_samples]

    cdef int solve(self, bint is_warm) except -1 nogil:
        """Set the assignment's labels for its centers. `is_warm` starts from the last prices."""
        cdef Py_ssize_t k = self.assignment.n_clusters
        cdef double* prices = self.assignment.prices
        if not is_warm:
            memset(prices, 0, (k + 1) * sizeof(double))
            memset(self.assignment.labels, 0, self.assignment.rows.n_samples * sizeof(int32_t))
        self.run_phases()
        cdef double offset = self.center_prices()
        # Prices that distant centers left behind can hide all differences among the present costs.
        if is_warm and self.has_excessive_price():
            return self.solve(False)
        # A deficit in one distant cluster raises every other price, with the same effect.
        if fabs(offset) > MAX_PRICE_RATIO * self.estimate_median_cost():
            self.run_phases()
            self.center_prices()
        return 0

    cdef int run_phases(self) except -1 nogil:
        cdef Py_ssize_t k = self.assignment.n_clusters
        cdef int64_t excess, stride = INT32_MAX
        cdef int64_t n_paths = PHASE_PATHS_PER_CLUSTER * k + MIN_PHASE_PATHS
        while stride > 1:
            self.assignment.assign_rows(stride == INT32_MAX)
            self.count_sizes()
            excess = self.set_balances(1)
            if excess == 0:
                break
            stride = max(1, min(excess // n_paths, stride // 2))
            self.set_balances(stride)
            self.graph.sample_rows(stride, self.sizes)
            self.graph.build_nodes()
            self.search.remove_excess()
        return 0

    cdef void count_sizes(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef const int32_t* labels = self.assignment.labels
        cdef int64_t* sizes = self.sizes
        memset(sizes, 0, self.assignment.n_clusters * sizeof(int64_t))
        for i in range(self.assignment.rows.n_samples):
            sizes[labels[i]] += 1

    cdef int64_t set_balances(self, int64_t stride) noexcept nogil:
        """Set the quotas that the prices imply, in units of `stride` rows; return the total excess.

        A cluster priced above the sink must be full, and one below it at its lower limit.
        """
        cdef Py_ssize_t j, k = self.assignment.n_clusters
        cdef const double* prices = self.assignment.prices
        cdef Balance* balances = self.search.balances
        cdef Balance remainders = Balance(0, 0, 0)
        cdef int64_t quota, total = 0
        balances[k].excess = 0
        for j in range(k):
            quota = min(max(self.sizes[j], self.lower[j]), self.upper[j])
            if prices[j] != prices[k]:
                quota = self.upper[j] if prices[j] > prices[k] else self.lower[j]
            balances[j] = Balance(
                -scale_count(quota - self.sizes[j], stride, &remainders.excess),
                scale_count(self.upper[j] - quota, stride, &remainders.max_increase),
                scale_count(quota - self.lower[j], stride, &remainders.max_decrease),
            )
            balances[k].excess -= balances[j].excess
            total += max(balances[j].excess, 0)
        return total + max(balances[k].excess, 0)

    cdef double select_median(self, Py_ssize_t count) noexcept nogil:
        qsort(self.sort_buffer, count, sizeof(double), compare_doubles)
        return self.sort_buffer[count // 2] if count else INFINITY

    cdef double center_prices(self) noexcept nogil:
        """Subtract the median price from all prices, and return it."""
        cdef Py_ssize_t j, k = self.assignment.n_clusters
        cdef double* prices = self.assignment.prices
        memcpy(self.sort_buffer, prices, k * sizeof(double))
        cdef double median = self.select_median(k)
        for j in range(k + 1):
            prices[j] -= median
        return median

    cdef double estimate_median_cost(self) noexcept nogil:
        """Return the median positive cost in a sample of the rows, or INFINITY if it has none."""
        cdef Py_ssize_t entry, count = 0, n = self.assignment.rows.n_samples
        for entry in range(COST_SAMPLE_SIZE):
            self.sort_buffer[count] = self.assignment.states[entry * n // COST_SAMPLE_SIZE].cost
            count += self.sort_buffer[count] > 0
        return self.select_median(count)

    cdef bint has_excessive_price(self) noexcept nogil:
        """Return whether a price exceeds MAX_PRICE_RATIO times the total cost."""
        cdef Py_ssize_t i
        cdef double remaining = compute_max_difference(
            self.assignment.prices, NULL, self.assignment.n_clusters + 1
        ) / MAX_PRICE_RATIO
        for i in range(self.assignment.rows.n_samples):
            remaining -= self.assignment.states[i].cost
            if remaining <= 0:
                return False
        return True
