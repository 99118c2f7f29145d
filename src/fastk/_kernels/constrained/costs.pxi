# A row's *cost* in a cluster: its weight times its exact squared distance to the center.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows, common/row_kernel,
#   common/exact, common/lane_distances

cdef enum:
    COST_BATCH_SIZE = 8  # rows that share one read of the centers. Speed only.


@cython.final
cdef class AssignmentCosts(RowKernel):
    """The costs of `rows` for `centers`. Call `pack_centers` after each change of `centers`."""

    cdef PointBuffer centers
    cdef Py_ssize_t n_padded  # `n_clusters`, rounded up to a multiple of DOUBLE_LANES
    cdef double* panels  # (n_padded / DOUBLE_LANES, n_features, DOUBLE_LANES); NULL if sparse
    cdef ThreadBuffers cost_buffers  # float64 (COST_BATCH_SIZE, n_padded)
    cdef ThreadBuffers batch_buffers  # float64 (COST_BATCH_SIZE, max_nnz)

    def __init__(self, MatrixView rows, ThreadPool pool, Py_ssize_t n_clusters):
        RowKernel.__init__(self, rows, pool)
        self.centers = allocate_points(rows, n_clusters)
        self.n_padded = round_up(n_clusters, DOUBLE_LANES)
        if not rows.indptr:
            self.panels = <double*>self.allocate(self.n_padded, rows.n_features * sizeof(double))
        cdef Py_ssize_t size = COST_BATCH_SIZE * sizeof(double)
        self.cost_buffers = self.allocate_buffers(pool.size, self.n_padded, size)
        self.batch_buffers = self.allocate_buffers(pool.size, rows.max_nnz, size)

    cdef int pack_centers(self) except -1 nogil:
        cdef Py_ssize_t n_panels = self.n_padded // DOUBLE_LANES if self.panels else 0
        cdef double cycles = self.n_padded * self.rows.n_features
        return self.pool.run(<Task>AssignmentCosts.pack_panel, <void*>self, n_panels, cycles)

    cdef void pack_panel(self, Py_ssize_t panel, int worker) noexcept nogil:
        cdef Py_ssize_t lane, f, first = panel * DOUBLE_LANES, d = self.rows.n_features
        cdef double* values = self.panels + first * d
        for lane in range(min(self.centers.count - first, <Py_ssize_t>DOUBLE_LANES)):
            for f in range(d):
                values[f * DOUBLE_LANES + lane] = self.centers.get_point(first + lane)[f]

    cdef inline double estimate_row_cycles(self) noexcept nogil:
        """Estimate the cycles to compute all costs of one row. Speed only."""
        return 50 + self.n_padded * self.estimate_read_cycles() / 8

    cdef double* compute_costs(
        self, const int32_t* batch, Py_ssize_t count, int worker
    ) noexcept nogil:
        """Return the bits of `compute_cost` for each row of `batch` and each cluster.

        batch : IN (count,), row indices; `count <= COST_BATCH_SIZE`
        Returns : (count, n_padded), padded with INFINITY; valid until `worker`'s next call
        """
        cdef Row rows[COST_BATCH_SIZE]
        cdef double weights[COST_BATCH_SIZE]
        cdef double* costs = <double*>get_buffer(self.cost_buffers, worker)
        cdef double* buffer = <double*>get_buffer(self.batch_buffers, worker)
        cdef Py_ssize_t entry, j, d = self.rows.n_features, n_padded = self.n_padded
        cdef const double* panels = self.panels
        cdef vdouble distances
        for entry in range(count):
            rows[entry] = self.rows.read_row(batch[entry], buffer + entry * self.rows.max_nnz)
            weights[entry] = self.rows.get_weight(batch[entry])
        if panels:
            for j from 0 <= j < n_padded by DOUBLE_LANES:
                for entry in range(count):
                    distances = compute_lane_distances(
                        <const char*>(panels + j * d), sizeof(vdouble), False, rows[entry].values,
                        d, False,
                    )
                    store_f64(costs + entry * n_padded + j, distances * splat_f64(weights[entry]))
        for entry in range(count):
            for j in range(self.centers.count if rows[entry].is_zero or not panels else 0):
                costs[entry * n_padded + j] = (
                    self.centers.compute_distance(rows[entry], j) * weights[entry]
                )
            for j in range(self.centers.count, n_padded):
                costs[entry * n_padded + j] = INFINITY
        return costs

    cdef double compute_cost(self, Py_ssize_t i, Py_ssize_t j, int worker) noexcept nogil:
        return self.centers.compute_distance(self.read_row(i, worker), j) * self.rows.get_weight(i)
