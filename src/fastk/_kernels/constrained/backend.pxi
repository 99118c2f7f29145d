# Lloyd's passes under size limits: each assignment step is a minimum-cost assignment.
#
# Uses: common/memory, common/thread_pool, kmeans/accumulator, kmeans/backends, constrained/pricing,
#   constrained/transport

# Relative to the costs of the rows that change cluster. Labels that gain no more than this are a
# tie, and are discarded so that the loop converges. Affects results.
cdef const double MIN_RELABELING_GAIN = 2.0 ** -48


@cython.final
cdef class ConstrainedBackend(LloydBackend):
    """The backend for the rows and limits of `solver`. It does not support breathing.

    n_fixed : the first `n_fixed` centers never move
    relocation : as for `LocalBackend`; its labels may violate the limits
    """

    cdef TransportSolver solver
    cdef PricedAssignment assignment
    cdef ClusterAccumulator accumulator
    cdef Py_ssize_t n_fixed
    cdef object relocation
    cdef bint relocated  # since the last assignment
    cdef int32_t* previous_labels  # padded like the assignment's labels
    cdef double* chunk_costs  # (n_chunks, 2): the relabeled rows' old and new total cost
    cdef readonly object saved_labels  # int32 (n_samples,), overwritten by a better run
    cdef int32_t* saved_label_data

    def __init__(self, TransportSolver solver not None, Py_ssize_t n_fixed, relocation):
        self.solver, self.assignment, self.relocation = solver, solver.assignment, relocation
        self.rows, self.pool = self.assignment.rows, self.assignment.pool
        self.centers = self.assignment.centers
        self.n_fixed = min(max(n_fixed, 0), self.centers.capacity)
        self.accumulator = ClusterAccumulator(self.rows, self.pool, self.centers.capacity)
        self.statistics = self.accumulator.statistics
        self.previous_labels = <int32_t*>self.allocate(
            len(self.assignment.label_array), sizeof(int32_t)
        )
        self.chunk_costs = <double*>self.allocate(2 * self.assignment.n_chunks, sizeof(double))
        self.saved_labels = np.zeros(self.rows.n_samples, np.int32)
        self.saved_label_data = <int32_t*>get_address(self.saved_labels)

    cdef int assign_and_accumulate(self, const double* shifts) except -1 nogil:
        cdef int32_t* labels = self.assignment.labels
        self.copy_labels(self.previous_labels, labels)
        self.solver.solve(shifts != NULL)
        if not shifts:
            self.statistics.reference_points.copy_from(self.centers)
        elif not (self.relocated or self.has_lower_cost()):
            self.copy_labels(labels, self.previous_labels)
        self.relocated = False
        return self.update_statistics(self.previous_labels if shifts else NULL)

    cdef int update_statistics(self, const int32_t* previous_labels) except -1 nogil:
        self.accumulator.update_statistics(self.assignment.labels, previous_labels)
        memset(self.statistics.changed, False, self.n_fixed)  # Lloyd moves only changed clusters
        return 0

    cdef bint has_lower_cost(self) except -1 nogil:
        """Return whether the labels cost less than `previous_labels`, beyond rounding."""
        cdef Py_ssize_t chunk, n_chunks = self.assignment.n_chunks
        cdef double old_cost = 0, new_cost = 0
        self.pool.run(
            <Task>ConstrainedBackend.sum_chunk_costs, <void*>self, n_chunks, self.rows.n_samples
        )
        for chunk in range(n_chunks):
            old_cost += self.chunk_costs[2 * chunk]
            new_cost += self.chunk_costs[2 * chunk + 1]
        return old_cost - new_cost > MIN_RELABELING_GAIN * old_cost

    cdef void sum_chunk_costs(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        cdef double old_cost = 0, new_cost = 0
        for i in range(chunk * self.assignment.chunk_size, self.assignment.get_chunk_end(chunk)):
            if self.assignment.labels[i] != self.previous_labels[i]:
                old_cost += self.assignment.costs.compute_cost(i, self.previous_labels[i], worker)
                new_cost += self.assignment.states[i].cost
        self.chunk_costs[2 * chunk], self.chunk_costs[2 * chunk + 1] = old_cost, new_cost

    cdef bint relocate_empty_clusters(self) except -1 nogil:
        with gil:
            self.relocated = self.relocation(
                self.centers.array, self.assignment.label_array[:self.rows.n_samples],
                copy_to_array(self.statistics.weights, self.centers.count),
            )
        if self.relocated:
            self.update_statistics(NULL)
        return self.relocated

    cdef int save_labels(self) except -1 nogil:
        self.copy_labels(self.saved_label_data, self.assignment.labels)
        return 0

    cdef inline void copy_labels(self, int32_t* target, const int32_t* source) noexcept nogil:
        memcpy(target, source, self.rows.n_samples * sizeof(int32_t))
