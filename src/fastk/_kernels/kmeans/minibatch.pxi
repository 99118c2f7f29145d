# One step of mini-batch k-means (Sculley 2010): each center is the running mean of all rows ever
# assigned to it. With counts of zero, the step is one Lloyd iteration.
#
# One task updates one center from its rows in order, so results are independent of thread count.
#
# Uses: common/simd, common/memory, common/thread_pool, common/index_lists, common/rows,
#   common/exact, screen/screen, kmeans/assignment, kmeans/offsets, kmeans/lloyd

# A running mean with a norm up to this has no direction to normalize. Affects results.
cdef const double MIN_MEAN_NORM = 1e-125

cdef enum:
    # Features; the sums of narrower rows stay in registers. Speed only. Correctness: below 8, where
    # `add_dense_offset` and `compute_squared_distance` sum in feature order.
    MAX_REGISTER_FEATURES = 4


cdef struct CenterUpdate:
    # Weighted sums over one center's rows in a step, with distances to the center before it moved.
    double weight, distance_sum, sse
    double shift  # squared


@cython.final
cdef class MiniBatch(BufferOwner):
    """The centers of a mini-batch fit.

    rows : gives only the batches' n_features, and whether they are sparse
    centers : IN float (n_clusters, n_features), copied
    counts : INOUT float64 (n_clusters,), the weight assigned so far; referenced, not copied
    lengths : INOUT float64 (n_clusters,), referenced; or None. If given, centers have norm 1, and
        the running mean of cluster j is `lengths[j] * centers[j]`.
    Threads : one caller at a time; `run_step` releases the GIL and runs on the screen's pool
    """

    cdef PointBuffer points
    cdef double* counts
    cdef double* lengths
    cdef CenterUpdate* updates
    cdef Assignment assignment  # for the last screen; owns the buffers below
    cdef int32_t* labels  # (n_samples + LANES,): `list_equal_indices` reads whole vectors
    cdef ThreadBuffers sum_buffers  # (3, n_features): offsets, stored weights, reference point
    cdef ThreadBuffers position_lists

    def __init__(self, MatrixView rows not None, centers, counts, lengths):
        self.points = allocate_points(rows, len(centers))
        self.points.load(centers)
        self.counts = <double*>get_pointer(counts, np.float64, len(centers))
        if lengths is not None:
            self.lengths = <double*>get_pointer(lengths, np.float64, len(centers))
        self.owned_objects += [counts, lengths]
        self.updates = <CenterUpdate*>self.allocate(len(centers), sizeof(CenterUpdate))

    @property
    def centers(self):
        """float64 (n_clusters, n_features): a view that the caller must not write to."""
        return self.points.array

    def replace_center(self, Py_ssize_t j, center):
        """Set center j to `center`, and return its squared shift.

        center : IN float64 (n_features,), copied
        """
        if not 0 <= j < self.points.count:
            raise ValueError(f"j={j} is out of range for n_clusters={self.points.count}")
        return self.move_center(j, <double*>get_pointer(center, np.float64, self.points.n_features))

    cdef inline double move_center(self, Py_ssize_t j, const double* center) noexcept nogil:
        cdef Py_ssize_t d = self.points.n_features
        cdef double shift = compute_squared_distance(center, self.points.get_point(j), d)
        self.points.set_point(j, center)
        return shift

    def run_step(self, Screen screen not None):
        """Update the centers, `counts` and `lengths` from the rows of `screen`.

        Validation is lazy, as in `Assignment.assign_rows`.

        Returns : the weighted sums of distances and of squared distances to the centers before the
            update, and the sum of the centers' squared shifts
        """
        cdef CenterUpdate total = CenterUpdate(0, 0, 0, 0)
        cdef Py_ssize_t j, k = self.points.count
        self.assign_batch(screen)
        cdef double cycles = self.estimate_update_cycles(screen)
        with nogil:
            screen.pool.run(<Task>MiniBatch.update_center, <void*>self, k, cycles)
        for j in range(k):
            total.distance_sum += self.updates[j].distance_sum
            total.sse += self.updates[j].sse
            total.shift += self.updates[j].shift
        return total.distance_sum, total.sse, total.shift

    cdef double estimate_update_cycles(self, Screen screen) noexcept:
        """Estimate the cycles of `update_center` for all centers. Speed only."""
        cdef Py_ssize_t n = screen.rows.n_samples
        cdef double center_cycles = self.points.count * (2.0 * self.points.n_features + n / LANES)
        return center_cycles + 2 * n * screen.estimate_read_cycles()

    cdef int assign_batch(self, Screen screen) except -1:
        if self.assignment is None or self.assignment.screen is not screen:
            self.bind_screen(screen)
        with nogil:
            self.assignment.reset_centers(False)
            return self.assignment.assign_rows(self.labels, NULL, NULL)

    def round_to_float32(self):
        """Round the centers to float32 values, in place."""
        cdef Py_ssize_t j
        for j in range(self.points.count):
            round_point_to_float32(self.points.get_point(j), self.points.n_features)
            self.points.update_norm(j)

    cdef int bind_screen(self, Screen screen) except -1:
        cdef Py_ssize_t d = self.points.n_features
        cdef bint is_sparse = screen.rows.indptr != NULL
        cdef bint expects_sparse = self.points.norms != NULL
        if screen.rows.n_features != d or is_sparse != expects_sparse:
            raise ValueError(
                f"batch has n_features={screen.rows.n_features}, sparse={is_sparse}; "
                f"expected n_features={d}, sparse={expects_sparse}"
            )
        self.assignment = None  # free the previous buffers before allocating
        cdef Assignment assignment = Assignment(screen, self.points, 0, False)
        self.labels = <int32_t*>assignment.allocate(screen.rows.n_samples + LANES, sizeof(int32_t))
        self.sum_buffers = assignment.allocate_buffers(screen.pool.size, 3 * d, sizeof(double))
        self.position_lists = assignment.allocate_buffers(
            screen.pool.size, screen.chunk_size + LANES, sizeof(int32_t)
        )
        self.assignment = assignment
        return 0

    cdef void update_center(self, Py_ssize_t j, int worker) noexcept nogil:
        """Sum center j's rows as offsets from a nearby reference point, and move the center."""
        cdef Py_ssize_t chunk, first, entry, n_listed, i, d = self.points.n_features
        cdef int32_t* positions = <int32_t*>get_buffer(self.position_lists, worker)
        cdef double* offsets = <double*>get_buffer(self.sum_buffers, worker)
        cdef double* stored_weights = offsets + d  # see `add_sparse_offset`
        cdef double* reference = self.points.get_point(j)
        cdef CenterUpdate update = CenterUpdate(0, 0, 0, 0)
        cdef double weight, squared_distance = 0
        cdef Row row
        cdef bint is_narrow = (
            d <= MAX_REGISTER_FEATURES
            and self.assignment.rows.is_strided()
            and not self.assignment.rows.weights
            and (self.assignment.rows.is_packed_float32 or self.assignment.rows.is_packed_float64)
        )
        for chunk in range(self.assignment.n_chunks):
            first = chunk * self.assignment.chunk_size
            n_listed = list_equal_indices(
                self.labels + first, self.assignment.get_chunk_end(chunk) - first, j, positions
            )
            for entry in range(n_listed):
                if update.weight > 0 and is_narrow:  # the reference point is set
                    self.add_narrow_rows(
                        j, first, positions + entry, n_listed - entry, reference, offsets, &update
                    )
                    break
                i = first + positions[entry]
                self.assignment.rows.prefetch_ahead(first, positions, entry, n_listed)
                weight = self.assignment.rows.get_weight(i)
                if weight == 0:
                    continue
                if update.weight == 0 and self.counts[j] == 0:
                    # A center without weight may be far from its rows: use the first row.
                    reference = offsets + 2 * d
                    self.assignment.rows.read_dense_row(
                        i, <double*>get_buffer(self.assignment.row_buffers, worker), reference
                    )
                row = self.assignment.read_row(i, worker)
                if row.columns:
                    add_sparse_offset(offsets, weight, row, reference, d)
                else:
                    squared_distance = add_dense_offset(
                        offsets, weight, row.values, False, reference, d
                    )
                if row.columns or reference != self.points.get_point(j):
                    squared_distance = self.points.compute_distance(row, j)
                update.weight += weight
                update.distance_sum += weight * sqrt(squared_distance)
                update.sse += weight * squared_distance
        if update.weight > 0:
            update.shift = self.update_running_mean(
                j, update.weight, reference, offsets, stored_weights
            )
            memset(offsets, 0, 2 * d * sizeof(double))
        self.updates[j] = update

    cdef void add_narrow_rows(
        self, Py_ssize_t j, Py_ssize_t first, const int32_t* positions, Py_ssize_t count,
        const double* reference, double* offsets, CenterUpdate* update,
    ) noexcept nogil:
        """Give the bits of the loop in `update_center`, with the sums in registers.

        The rows `first + positions[:count]` are dense, packed, unscaled and unweighted.
        """
        cdef double sums[MAX_REGISTER_FEATURES]
        cdef Py_ssize_t entry, f, d = self.points.n_features
        cdef const double* center = self.points.get_point(j)
        cdef const char* row
        cdef bint is_float32 = self.assignment.rows.is_packed_float32
        cdef double value, squared_distance, distance_sum = update.distance_sum, sse = update.sse
        for f in range(MAX_REGISTER_FEATURES):
            sums[f] = offsets[f] if f < d else 0
        for entry in range(count):
            row = self.assignment.rows.get_row_address(first + positions[entry])
            squared_distance = 0
            for f in range(MAX_REGISTER_FEATURES):  # a constant, so that the loop is unrolled
                if f < d:
                    value = <double>(<float*>row)[f] if is_float32 else (<double*>row)[f]
                    sums[f] += value - reference[f]
                    squared_distance += (value - center[f]) * (value - center[f])
            distance_sum += sqrt(squared_distance)
            sse += squared_distance
        for f in range(MAX_REGISTER_FEATURES):
            if f < d:
                offsets[f] = sums[f]
        update.weight += count
        update.distance_sum, update.sse = distance_sum, sse

    cdef double update_running_mean(
        self, Py_ssize_t j, double weight, const double* reference, double* offsets,
        const double* stored_weights,
    ) noexcept nogil:
        """Move center j to its new running mean, and return its squared shift."""
        cdef Py_ssize_t f, d = self.points.n_features
        cdef double total_weight = weight + self.counts[j] * (
            self.lengths[j] if self.lengths else 1
        )
        cdef double* mean = offsets
        cdef double offset, length, rate = 1 / total_weight
        self.counts[j] += weight
        if self.points.norms:  # sparse rows: include the implicit zeros
            for f in range(d):
                offset = offsets[f] - (weight - stored_weights[f]) * reference[f]
                mean[f] = reference[f] + offset * rate
        else:
            for f in range(d):
                mean[f] = reference[f] + offsets[f] / total_weight
        if self.lengths:
            length = sqrt(compute_squared_distance(mean, NULL, d))
            self.lengths[j] = length * total_weight / self.counts[j]
            if not length > MIN_MEAN_NORM:  # the rows cancel
                return 0
            rate = 1 / length
            for f in range(d):
                mean[f] *= rate
        return self.move_center(j, mean)
