# The assignment passes of a fit on one chunk of a distributed dataset, whose loop runs elsewhere.
#
# Uses: common/memory, common/exact, screen/screen, kmeans/strategy, kmeans/accumulator

@cython.final
cdef class ChunkAssignment(BufferOwner):
    """Assigns the rows of `screen` to up to `capacity` centers, and keeps bounds between calls.

    max_groups, use_max_groups, create_projection : as for `AssignmentStrategy`
    Threads : one caller at a time; releases the GIL and runs on the screen's pool
    """

    cdef AssignmentStrategy strategy
    cdef ClusterAccumulator accumulator
    cdef PointBuffer centers, previous_centers
    cdef double* shifts  # (capacity,), squared
    cdef object labels, previous_labels  # int32, padded to the screen's chunk size
    cdef Py_ssize_t n_samples

    def __init__(
        self, Screen screen not None, Py_ssize_t capacity, Py_ssize_t max_groups,
        bint use_max_groups, create_projection,
    ):
        self.n_samples = screen.rows.n_samples
        self.centers = allocate_points(screen.rows, capacity)
        self.previous_centers = allocate_points(screen.rows, capacity)
        self.strategy = AssignmentStrategy(
            screen, self.centers, max_groups, use_max_groups, create_projection
        )
        self.accumulator = ClusterAccumulator(screen.rows, screen.pool, capacity)
        self.shifts = <double*>self.allocate(capacity, sizeof(double))
        self.labels, self.previous_labels = np.zeros(
            (2, screen.n_chunks * screen.chunk_size), np.int32
        )
        self.previous_centers.count = 0

    def assign_rows(self, centers, bint is_first):
        """Return each row's nearest center. The labels depend on `centers` alone.

        centers : IN float (n_clusters, n_features), copied
        is_first : `centers` are unrelated to those of the last call. Speed only.
        Returns : int32 (n_samples,), a view that the call after the next one overwrites
        """
        cdef Py_ssize_t j, d = self.centers.n_features
        self.centers.load(centers)
        is_first = is_first or self.centers.count != self.previous_centers.count
        self.previous_centers.count = 0  # after an exception, the next call discards the bounds
        self.labels, self.previous_labels = self.previous_labels, self.labels
        cdef int32_t* labels = <int32_t*>get_address(self.labels)
        cdef const int32_t* previous_labels = <int32_t*>get_address(self.previous_labels)
        with nogil:
            if is_first:
                self.strategy.assign_first(labels)
            else:
                for j in range(self.centers.count):
                    self.shifts[j] = compute_squared_distance(
                        self.centers.get_point(j), self.previous_centers.get_point(j), d
                    )
                self.strategy.assign_next(labels, previous_labels, self.shifts)
            self.previous_centers.copy_from(self.centers)
        return self.labels[:self.n_samples]

    def sum_changes(self):
        """Return `ClusterAccumulator.sum_changes` between the last two calls of `assign_rows`.

        Both must have had the same number of centers.
        """
        return self.accumulator.sum_changes(
            self.centers, <int32_t*>get_address(self.labels),
            <int32_t*>get_address(self.previous_labels),
        )
