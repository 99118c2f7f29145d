# The k-means loop, for every kind of data. A LloydBackend makes the passes over the rows.
#
# Uses: common/memory, common/thread_pool, common/exact, kmeans/statistics, kmeans/backends

# Multiples of `tol`; convergence needs a relative SSE decrease of at most this. Affects results.
cdef const double SSE_TOLERANCE_FACTOR = 10
# A run has stalled when its SSE decrease is at most the mean SSE per cluster divided by this.
# Affects results.
cdef const double STALL_RATIO = 100
# Iterations for which a stalled run's last SSE decrease is extrapolated. Affects results.
cdef const double STALL_HORIZON = 10
# A point with a squared norm up to this has no direction to normalize. Affects results.
cdef const double MIN_CENTER_SQUARED_NORM = 1e-250
# A center whose squared norm is this close to 1 is not normalized again. Affects results.
cdef const double UNIT_TOLERANCE_FLOAT32 = 1e-6
cdef const double UNIT_TOLERANCE_FLOAT64 = 1e-14


cdef struct LloydResult:
    double inertia
    double shift  # the sum of the centers' squared shifts in the last iteration
    Py_ssize_t n_iter
    Py_ssize_t n_empty
    bint converged


cdef inline void round_point_to_float32(double* point, Py_ssize_t d) noexcept nogil:
    """Round `point`, INOUT float64 (d,), to finite float32 values."""
    cdef Py_ssize_t f
    for f in range(d):
        point[f] = <float>min(max(point[f], -FLT_MAX), FLT_MAX)


@cython.final
cdef class Lloyd(BufferOwner):
    """Lloyd's algorithm on `backend.centers`.

    tol : the limit on the last shift, relative to the data's mean variance
    threshold : that limit as an absolute value, or None to derive it from `tol` in the first run
    is_float32, is_normalized : round the centers to float32; scale them to norm 1
    report : None, or `report(iteration, inertia)`, called at the start of each iteration
    Threads : one caller at a time per `backend`; runs on its pool without the GIL
    """

    cdef LloydBackend backend
    cdef PointBuffer centers
    cdef ClusterStatistics statistics
    cdef Py_ssize_t max_iter
    cdef double tol
    cdef readonly double threshold  # -1 until derived from `tol`
    cdef bint is_float32, is_normalized
    cdef object report
    cdef double* shifts  # (capacity,), squared
    cdef double* offset_sses  # (capacity,), see `compute_offset_sse`
    cdef ThreadBuffers point_buffers  # (n_features,) per thread, and one for the data's mean

    def __init__(
        self, LloydBackend backend not None, Py_ssize_t max_iter, double tol, threshold,
        bint is_float32, bint is_normalized, report,
    ):
        self.backend, self.centers, self.statistics = backend, backend.centers, backend.statistics
        self.max_iter, self.tol, self.report = max(max_iter, 1), tol, report
        self.threshold = -1 if threshold is None else threshold
        self.is_float32, self.is_normalized = is_float32, is_normalized
        self.shifts = <double*>self.allocate(2 * self.centers.capacity, sizeof(double))
        self.offset_sses = self.shifts + self.centers.capacity
        self.point_buffers = self.allocate_buffers(
            backend.pool.size + 1, self.centers.n_features, sizeof(double)
        )

    cdef int run_iterations(self, LloydResult* result, double target_inertia) except -1 nogil:
        """Iterate from `centers`. On return, the backend's labels match the final centers.

        result : OUT
        target_inertia : abort a stalled run that will not reach it; INFINITY never aborts
        """
        cdef double sse, old_sse
        cdef bint relocated
        self.for_each_center(<Task>Lloyd.project_center)
        self.backend.assign_and_accumulate(NULL)
        if self.threshold < 0:
            self.threshold = self.tol * self.compute_mean_variance()
        sse = self.compute_inertia()

        result.n_iter, result.converged = 0, False
        while result.n_iter < self.max_iter and not result.converged:
            if self.report is not None:
                self.report_inertia(result.n_iter)
            result.n_iter += 1

            # Update step: move each center to its cluster's mean.
            relocated = self.count_empty_clusters() > 0 and self.backend.relocate_empty_clusters()
            self.for_each_center(<Task>Lloyd.update_center)
            result.shift = self.sum_over_clusters(self.shifts)
            old_sse, sse = sse, self.sum_over_clusters(self.statistics.scatters)

            # Assignment step.
            if result.shift > 0 or relocated:
                self.backend.assign_and_accumulate(self.shifts)

            result.converged = self.has_converged(result.shift, old_sse - sse, sse)
            if self.should_abort(old_sse - sse, target_inertia):
                break
        result.inertia, result.n_empty = self.compute_inertia(), self.count_empty_clusters()
        return 0

    cdef inline bint has_converged(self, double shift, double decrease, double sse) noexcept nogil:
        # A small shift alone is not enough: one outlier inflates the variance, and so `threshold`.
        return shift == 0 or (
            shift <= self.threshold
            and decrease <= SSE_TOLERANCE_FACTOR * self.tol * sse
            and self.count_empty_clusters() == 0
        )

    cdef inline bint should_abort(self, double decrease, double target_inertia) noexcept nogil:
        """Return whether the run has stalled too far above `target_inertia`."""
        cdef double sse = self.sum_over_clusters(self.statistics.scatters)
        return (
            STALL_RATIO * decrease * self.centers.count <= sse
            and sse - STALL_HORIZON * fabs(decrease) > target_inertia
        )

    cdef void update_center(self, Py_ssize_t j, int worker) noexcept nogil:
        """Move center j to its cluster's projected mean, and set `shifts[j]`."""
        cdef Py_ssize_t f, d = self.centers.n_features
        cdef double* mean = <double*>get_buffer(self.point_buffers, worker)
        cdef const double* reference = self.statistics.reference_points.get_point(j)
        cdef const double* offset = self.statistics.get_offset(j)
        self.shifts[j] = 0
        if self.statistics.changed[j] and self.statistics.weights[j] > 0:
            for f in range(d):
                mean[f] = reference[f] + offset[f]
            if self.project_point(mean):
                self.shifts[j] = compute_squared_distance(mean, self.centers.get_point(j), d)
                if self.shifts[j] > 0:
                    self.centers.set_point(j, mean)

    cdef void project_center(self, Py_ssize_t j, int worker) noexcept nogil:
        self.project_point(self.centers.get_point(j))
        self.centers.update_norm(j)

    cdef inline bint project_point(self, double* point) noexcept nogil:
        """Normalize and round `point` as configured. Return False if it cannot be normalized."""
        cdef Py_ssize_t f, d = self.centers.n_features
        cdef double scale, squared_norm = 1
        cdef double tolerance = (
            UNIT_TOLERANCE_FLOAT32 if self.is_float32 else UNIT_TOLERANCE_FLOAT64
        )
        if self.is_normalized:
            squared_norm = compute_squared_distance(point, NULL, d)
        if not squared_norm > MIN_CENTER_SQUARED_NORM:
            return False
        if fabs(squared_norm - 1) > tolerance:
            scale = 1 / sqrt(squared_norm)
            for f in range(d):
                point[f] *= scale
        if self.is_float32:
            round_point_to_float32(point, d)
        return True

    cdef int report_inertia(self, Py_ssize_t iteration) except -1 nogil:
        cdef double inertia = self.compute_inertia()
        with gil:
            self.report(iteration, inertia)
        return 0

    cdef double compute_inertia(self) except -1 nogil:
        self.for_each_center(<Task>Lloyd.store_offset_sse)
        cdef double scatter = self.sum_over_clusters(self.statistics.scatters)
        return scatter + self.sum_over_clusters(self.offset_sses)

    cdef void store_offset_sse(self, Py_ssize_t j, int worker) noexcept nogil:
        self.offset_sses[j] = self.statistics.compute_offset_sse(
            j, self.centers.get_point(j), <double*>get_buffer(self.point_buffers, worker)
        )

    cdef double compute_mean_variance(self) noexcept nogil:
        """Return the mean of the features' weighted variances, from the cluster statistics."""
        cdef Py_ssize_t j, f, d = self.centers.n_features
        cdef double* mean = <double*>get_buffer(self.point_buffers, self.backend.pool.size)
        cdef double* buffer = <double*>get_buffer(self.point_buffers, 0)
        cdef double fraction, weight = 0, scatter = self.sum_over_clusters(self.statistics.scatters)
        cdef const double* reference
        memset(mean, 0, d * sizeof(double))
        for j in range(self.centers.count):
            if self.statistics.weights[j] > 0:
                weight += self.statistics.weights[j]
                fraction = self.statistics.weights[j] / weight
                reference = self.statistics.reference_points.get_point(j)
                for f in range(d):
                    mean[f] += fraction * (
                        reference[f] - mean[f] + self.statistics.get_offset(j)[f]
                    )
        for j in range(self.centers.count):
            scatter += self.statistics.compute_offset_sse(j, mean, buffer)
        if self.backend.rows is not None:
            d = self.backend.rows.n_source_features
        return scatter / (weight * d)

    cdef Py_ssize_t count_empty_clusters(self) noexcept nogil:
        cdef Py_ssize_t j, n_empty = 0
        for j in range(self.centers.count):
            n_empty += self.statistics.weights[j] == 0
        return n_empty

    cdef double sum_over_clusters(self, const double* values) noexcept nogil:
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(self.centers.count):
            total += values[j]
        return total

    cdef int for_each_center(self, Task task) except -1 nogil:
        """Run `task(j)` on the pool. The cycle estimate is for `update_center`. Speed only."""
        cdef double cycles = self.centers.count * (20 + 2.0 * self.centers.n_features)
        return self.backend.pool.run(task, <void*>self, self.centers.count, cycles)
