# The passes over the data that Lloyd and MultiStart need, for local and for remote rows.
#
# Uses: common/memory, common/thread_pool, common/rows, common/exact, screen/screen,
#   kmeans/strategy, kmeans/statistics, kmeans/accumulator

cdef class LloydBackend(BufferOwner):
    """Abstract base. The caller writes `centers` and reads `statistics`; the backend has labels.

    Call order: each run begins with `assign_and_accumulate(NULL)`. An iteration may call
    `relocate_empty_clusters`, then moves `centers`, and calls `assign_and_accumulate(shifts)`
    unless nothing changed. The other methods follow a run, with `centers` as it left them.

    Method                        Labels, statistics  Bounds       Saved labels
    assign_and_accumulate(NULL)   recomputed          recomputed   kept
    assign_and_accumulate(shifts) updated             updated      kept
    relocate_empty_clusters       updated             invalidated  kept
    compute_utilities             kept                invalidated  kept
    find_farthest_row             kept                kept         kept
    matches_saved_labels          kept                kept         kept
    save_labels                   kept                kept         overwritten

    After `compute_utilities` or an exception, the next assignment must pass NULL.

    Threads : one caller at a time, without the GIL; a method may acquire it and raise
    """

    cdef ThreadPool pool
    cdef MatrixView rows  # None for remote rows
    cdef PointBuffer centers
    cdef ClusterStatistics statistics

    cdef int assign_and_accumulate(self, const double* shifts) except -1 nogil:
        """Assign each row to its nearest center, and update `statistics`.

        shifts : IN float64 (n_clusters,), squared distances moved since the last assignment;
            NULL if `centers` are unrelated to the previous ones
        """
        return 0

    cdef bint relocate_empty_clusters(self) except -1 nogil:
        """Reassign rows to the empty clusters, update `statistics`, and return whether any were."""
        return False

    cdef int compute_utilities(self, double* utilities) except -1 nogil:
        """Compute the increase in inertia that removing each center would cause.

        utilities : OUT float64 (n_clusters,)
        """
        return 0

    cdef int find_farthest_row(self, double* point) except -1 nogil:
        """Copy the row of positive weight that is farthest from its center.

        point : OUT float64 (n_features,)
        """
        return 0

    cdef int save_labels(self) except -1 nogil:
        """Save the labels as those of the best run, if the backend stores labels."""
        return 0

    cdef bint matches_saved_labels(self) except -1 nogil:
        """Return whether each cluster is known to lie within one cluster of the saved labels."""
        return False


@cython.final
cdef class LocalBackend(LloydBackend):
    """The backend for the rows of `screen`, with up to `capacity` centers.

    max_groups, use_max_groups, create_projection : as for `AssignmentStrategy`
    relocation : `relocation(centers, labels, weights)` returns whether it changed `labels`.
        `centers` is an IN view, `labels` an INOUT int32 (n_samples,) view, and `weights` a copy
        of the clusters' weights.
    """

    cdef AssignmentStrategy strategy
    cdef ClusterAccumulator accumulator
    cdef object relocation
    cdef bint relocated  # since the last assignment, which invalidates the bounds
    cdef object label_buffers  # (2, n_chunks * chunk_size); the next two swap rows in each pass
    cdef int32_t* labels
    cdef int32_t* previous_labels
    cdef object saved_label_array
    cdef int32_t* saved_labels
    cdef int32_t* label_mapping  # (capacity,), from `labels` to `saved_labels`
    cdef double* row_scores  # (n_samples,), allocated on first use

    def __init__(
        self, Screen screen not None, Py_ssize_t capacity, Py_ssize_t max_groups,
        bint use_max_groups, create_projection, relocation,
    ):
        cdef Py_ssize_t n_padded = screen.n_chunks * screen.chunk_size
        self.rows, self.pool, self.relocation = screen.rows, screen.pool, relocation
        self.centers = allocate_points(self.rows, capacity)
        self.strategy = AssignmentStrategy(
            screen, self.centers, max_groups, use_max_groups, create_projection
        )
        self.accumulator = ClusterAccumulator(self.rows, self.pool, capacity)
        self.statistics = self.accumulator.statistics
        self.label_buffers = np.zeros((2, n_padded), np.int32)
        self.labels = <int32_t*>get_address(self.label_buffers)
        self.previous_labels = self.labels + n_padded
        self.label_mapping = <int32_t*>self.allocate(capacity, sizeof(int32_t))
        self.take_labels()

    @property
    def n_incremental_passes(self):
        """The number of passes so far that `IncrementalAssignment` made."""
        return self.strategy.n_incremental_passes

    @property
    def n_level_passes(self):
        """The number of those that used `CenterBounds`."""
        return self.strategy.n_level_passes

    def take_labels(self):
        """Return the saved labels, and replace them with zeros.

        Returns : int32 (n_samples,), owned by the caller
        """
        labels = self.saved_label_array
        self.saved_label_array = np.zeros(self.rows.n_samples, np.int32)
        self.saved_labels = <int32_t*>get_address(self.saved_label_array)
        return labels

    cdef int assign_and_accumulate(self, const double* shifts) except -1 nogil:
        self.labels, self.previous_labels = self.previous_labels, self.labels
        cdef bint is_first = not shifts
        if self.relocated:  # the labels are no longer an exact assignment to the old centers
            self.relocated, shifts = False, NULL
        if not is_first:
            self.strategy.assign_next(self.labels, self.previous_labels, shifts)
            return self.accumulator.update_statistics(self.labels, self.previous_labels)
        self.strategy.assign_first(self.labels)
        self.statistics.reference_points.copy_from(self.centers)
        return self.accumulator.update_statistics(self.labels, NULL)

    cdef bint relocate_empty_clusters(self) except -1 nogil:
        with gil:
            self.relocated = self.relocation(
                self.centers.array[:self.centers.count],
                self.label_buffers[int(self.labels > self.previous_labels), :self.rows.n_samples],
                copy_to_array(self.statistics.weights, self.centers.count),
            )
        if self.relocated:
            self.accumulator.update_statistics(self.labels, NULL)
        return self.relocated

    cdef int compute_utilities(self, double* utilities) except -1 nogil:
        cdef Py_ssize_t i
        # `previous_labels` is no longer needed, and receives each row's second-nearest center.
        self.strategy.assign_second_nearest(self.previous_labels, self.labels)
        self.compute_row_scores(<Task>LocalBackend.compute_chunk_utilities)
        memset(utilities, 0, self.centers.count * sizeof(double))
        for i in range(self.rows.n_samples):
            utilities[self.labels[i]] += self.row_scores[i]
        return 0

    cdef int find_farthest_row(self, double* point) except -1 nogil:
        cdef Py_ssize_t i, farthest = 0
        cdef double max_distance = -1
        cdef double* buffer = <double*>get_buffer(self.accumulator.row_buffers, 0)
        self.compute_row_scores(<Task>LocalBackend.compute_chunk_distances)
        for i in range(self.rows.n_samples):
            if self.row_scores[i] > max_distance and self.rows.get_weight(i) > 0:
                farthest, max_distance = i, self.row_scores[i]
        self.rows.read_dense_row(farthest, buffer, point)
        return 0

    cdef int compute_row_scores(self, Task task) except -1 nogil:
        if not self.row_scores:
            with gil:
                self.row_scores = <double*>self.allocate(self.rows.n_samples, sizeof(double))
        cdef double cycles = self.rows.n_samples * self.accumulator.estimate_read_cycles()
        return self.pool.run(task, <void*>self, self.accumulator.n_chunks, cycles)

    cdef void compute_chunk_distances(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        cdef Row row
        for i in range(chunk * self.accumulator.chunk_size, self.accumulator.get_chunk_end(chunk)):
            row = self.accumulator.scan_row(i, worker)
            self.row_scores[i] = self.centers.compute_distance(row, self.labels[i])

    cdef void compute_chunk_utilities(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        cdef Row row
        for i in range(chunk * self.accumulator.chunk_size, self.accumulator.get_chunk_end(chunk)):
            row = self.accumulator.scan_row(i, worker)
            self.row_scores[i] = self.rows.get_weight(i) * (
                self.centers.compute_distance(row, self.previous_labels[i])
                - self.centers.compute_distance(row, self.labels[i])
            )

    cdef int save_labels(self) except -1 nogil:
        return self.pool.run(
            <Task>LocalBackend.save_chunk_labels, <void*>self, self.accumulator.n_chunks,
            self.rows.n_samples,
        )

    cdef void save_chunk_labels(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t first = chunk * self.accumulator.chunk_size
        cdef Py_ssize_t n_rows = self.accumulator.get_chunk_end(chunk) - first
        memcpy(self.saved_labels + first, self.labels + first, n_rows * sizeof(int32_t))

    cdef bint matches_saved_labels(self) except -1 nogil:
        cdef Py_ssize_t i
        memset(self.label_mapping, -1, self.centers.count * sizeof(int32_t))
        for i in range(self.rows.n_samples):
            if self.label_mapping[self.labels[i]] < 0:
                self.label_mapping[self.labels[i]] = self.saved_labels[i]
            elif self.label_mapping[self.labels[i]] != self.saved_labels[i]:
                return False
        return True


@cython.final
cdef class CallbackBackend(LloydBackend):
    """The backend for rows that the Python object `remote` holds. It stores no labels.

    Each method of `remote` receives a copy of the centers, float64 (n_clusters, n_features), and
    returns contiguous float64 arrays, which are copied:

    assign_and_accumulate : the tuple of `ClusterAccumulator.compute_statistics`, which must not
        change while the labels do not. Its second argument is True at the start of a run.
    relocate_empty_clusters : that tuple after relocation, or None if no row was reassigned
    compute_utilities : (n_clusters,)
    find_farthest_row : (n_features,)
    """

    cdef object remote

    def __init__(
        self, remote, ThreadPool pool not None, Py_ssize_t capacity, Py_ssize_t n_features
    ):
        self.remote, self.pool = remote, pool
        self.centers = PointBuffer(np.zeros((capacity, n_features)), None)
        self.statistics = ClusterStatistics(PointBuffer(np.zeros((capacity, n_features)), None))

    cdef bint load_statistics(self, arrays) except -1:
        """Copy `arrays` into `statistics`. Return False if `arrays` is None."""
        cdef Py_ssize_t k = self.centers.count
        if arrays is None:
            return False
        weights, reference_points, offsets, scatters = arrays
        self.statistics.reference_points.load(reference_points)
        copy_from_array(self.statistics.weights, weights, k)
        copy_from_array(self.statistics.offsets, offsets, k * self.centers.n_features)
        copy_from_array(self.statistics.scatters, scatters, k)
        memset(self.statistics.changed, True, k)
        return True

    cdef object copy_centers(self):
        return self.centers.array[:self.centers.count].copy()

    cdef int assign_and_accumulate(self, const double* shifts) except -1 nogil:
        with gil:
            arrays = self.remote.assign_and_accumulate(self.copy_centers(), shifts == NULL)
            return self.load_statistics(arrays)

    cdef bint relocate_empty_clusters(self) except -1 nogil:
        with gil:
            return self.load_statistics(self.remote.relocate_empty_clusters(self.copy_centers()))

    cdef int compute_utilities(self, double* utilities) except -1 nogil:
        with gil:
            values = self.remote.compute_utilities(self.copy_centers())
            return copy_from_array(utilities, values, self.centers.count)

    cdef int find_farthest_row(self, double* point) except -1 nogil:
        with gil:
            row = self.remote.find_farthest_row(self.copy_centers())
            return copy_from_array(point, row, self.centers.n_features)
