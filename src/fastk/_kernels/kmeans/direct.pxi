# Assignment by exact distances alone, for so few centers, features or rows that a screen would
# cost more than it saves.
#
# Uses: common/simd, common/constants, common/memory, common/thread_pool, common/rows,
#   common/row_kernel, common/exact, common/lane_distances, common/row_scanner

cdef enum:
    DIRECT_BLOCK_SIZE = 64  # rows transposed at once; a multiple of 4 * DOUBLE_LANES. Speed only.
    # Rows of N_ACCUMULATORS features or more are transposed too, if that is amortized. Speed only.
    DIRECT_WIDE_ROWS = 32  # rows transposed at once; a multiple of LANES
    MAX_TRANSPOSED_FEATURES = 1024
    TRANSPOSED_FEATURES_PER_CENTER = 12  # at most, if the rows are contiguous
    FLOAT32_TRANSPOSED_FEATURES = 128  # for any centers: float32 rows transpose by vectors, in L1

# Squared units of X. A chunk whose largest squared distance is not above this validates the rows.
# Correctness: well above the square of the smallest spread that `check_values` accepts.
cdef const double MIN_UNCHECKED_SQUARED_DISTANCE = 1e-200


cdef bint is_clearly_valid(PointBuffer points) noexcept:
    """Return True only if `check_values` accepts `points`. It costs far less for a few points."""
    cdef Py_ssize_t d = points.n_features, last = points.count - 1
    cdef double largest = compute_max_difference(points.values, NULL, points.count * d)
    return largest * largest < MAX_UNCHECKED_SQUARED_DISTANCE and (
        last == 0 or points.compute_pair_distance(0, last) > MIN_UNCHECKED_SQUARED_DISTANCE
    )


cdef struct StridedPoints:
    const double* values  # feature f of point j is at `j * point_stride + f * feature_stride`
    const double* labels  # (count,); NULL means j
    Py_ssize_t count, point_stride, feature_stride


cdef inline void find_nearest_points(
    const double* columns, Py_ssize_t column_stride, Py_ssize_t d, StridedPoints points,
    double* labels, double* distances,
) noexcept nogil:
    """Find the first nearest of `points` for four vectors of rows, with one row per lane.

    For `d` below N_ACCUMULATORS, this sums in the order of `compute_squared_distance`.

    columns : IN (d, 4 * DOUBLE_LANES), with `column_stride` values between features
    labels, distances : OUT (4 * DOUBLE_LANES,); the distances are squared
    """
    cdef vdouble sums[4]
    cdef vdouble minima[4]
    cdef vdouble argmins[4]
    cdef vdouble difference, value, label
    cdef Py_ssize_t j, f, v
    for v in range(4):
        minima[v], argmins[v] = splat_f64(INFINITY), splat_f64(0)
    for j in range(points.count):
        for v in range(4):
            difference = load_f64(columns + v * DOUBLE_LANES)
            difference = difference - splat_f64(points.values[j * points.point_stride])
            sums[v] = difference * difference
        for f in range(1, d):
            value = splat_f64(points.values[j * points.point_stride + f * points.feature_stride])
            for v in range(4):
                difference = load_f64(columns + f * column_stride + v * DOUBLE_LANES) - value
                sums[v] = sums[v] + difference * difference
        label = splat_f64(points.labels[j] if points.labels else j)
        for v in range(4):
            argmins[v] = select_less_f64(sums[v], minima[v], label, argmins[v])
            minima[v] = select_less_f64(sums[v], minima[v], sums[v], minima[v])
    for v in range(4):
        store_f64(labels + v * DOUBLE_LANES, argmins[v])
        store_f64(distances + v * DOUBLE_LANES, minima[v])


@cython.final
cdef class DirectAssignment(RowKernel):
    cdef PointBuffer centers
    cdef int32_t* labels
    cdef double* squared_distances  # NULL if not requested
    cdef ThreadBuffers column_buffers  # float64 (n_features, DIRECT_WIDE_ROWS)
    cdef bint needs_validation

    def assign_rows(self, centers, bint return_distances, validate_centers=None):
        """Return each row's nearest center and, if `return_distances`, its squared distance.

        Validation is lazy: `rows.validate()` runs, and may raise, after an out-of-range distance.

        centers : IN float (n_clusters, n_features), borrowed
        validate_centers : a callable that runs if `centers` may be invalid; None if they are valid
        Returns : int32 (n_samples,), and float64 (n_samples,) or None; owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        self.centers = wrap_points(self.rows, centers)
        if validate_centers is not None and not is_clearly_valid(self.centers):
            validate_centers()
        labels = np.empty(self.rows.n_samples, np.int32)
        distances = np.empty(self.rows.n_samples) if return_distances else None
        self.labels = <int32_t*>get_address(labels)
        self.squared_distances = <double*>get_address(distances) if return_distances else NULL
        cdef Task task = <Task>DirectAssignment.assign_by_row
        if self.rows.n_features < N_ACCUMULATORS and self.rows.is_strided():
            task = <Task>DirectAssignment.assign_by_column
        elif self.should_transpose_wide_rows():
            task = <Task>DirectAssignment.assign_wide_rows_by_column
            self.column_buffers = self.allocate_buffers(
                self.pool.size, self.rows.n_features * DIRECT_WIDE_ROWS, sizeof(double)
            )
        with nogil:
            self.run_chunks(task, self.estimate_row_cycles())
        if self.needs_validation:
            self.rows.validate()
        return labels, distances

    cdef inline bint should_transpose_wide_rows(self) noexcept:
        cdef Py_ssize_t d = self.rows.n_features
        if not self.rows.is_strided() or self.rows.n_samples < DOUBLE_LANES:
            return False
        return d <= MAX_TRANSPOSED_FEATURES and (
            self.rows.row_stride == self.rows.itemsize
            or d <= TRANSPOSED_FEATURES_PER_CENTER * self.centers.count
            or d <= FLOAT32_TRANSPOSED_FEATURES and self.rows.is_packed_float32
        )

    cdef inline double estimate_row_cycles(self) noexcept nogil:
        """Estimate the cycles to assign one row. Speed only."""
        return self.centers.count * self.estimate_read_cycles() / 8

    cdef inline void store_distances(
        self, Py_ssize_t first, const double* distances, Py_ssize_t n_rows
    ) noexcept nogil:
        # The maximum is out of range after NaN, at an extreme scale, or if all rows are centers.
        cdef double max_distance = compute_max_difference(distances, NULL, n_rows)
        if not MIN_UNCHECKED_SQUARED_DISTANCE < max_distance < MAX_UNCHECKED_SQUARED_DISTANCE:
            self.needs_validation = True
        if self.squared_distances:
            memcpy(self.squared_distances + first, distances, n_rows * sizeof(double))

    cdef void assign_by_row(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef double distances[MAX_CHUNK_SIZE]
        cdef Py_ssize_t i, j, first = chunk * self.chunk_size
        cdef Py_ssize_t n_rows = self.get_chunk_end(chunk) - first
        cdef double distance, min_distance
        cdef int32_t label
        cdef Row row
        for i in range(n_rows):
            self.rows.prefetch_row(min(first + i + self.rows.lookahead, self.rows.n_samples - 1))
            row, min_distance, label = self.scan_row(first + i, worker), INFINITY, 0
            for j in range(self.centers.count):
                distance = self.centers.compute_distance(row, j)
                label = j if distance < min_distance else label
                min_distance = min(min_distance, distance)
            self.labels[first + i], distances[i] = label, min_distance
        self.store_distances(first, distances, n_rows)

    cdef void assign_wide_rows_by_column(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Like `assign_by_column`, from N_ACCUMULATORS features."""
        cdef double distances[MAX_CHUNK_SIZE + DIRECT_BLOCK_SIZE]  # the last vector overruns
        cdef double labels[MAX_CHUNK_SIZE + DIRECT_BLOCK_SIZE]
        cdef double* columns = <double*>get_buffer(self.column_buffers, worker)
        cdef Py_ssize_t i, j, start, n_rows, d = self.rows.n_features
        cdef Py_ssize_t first = chunk * self.chunk_size, end = self.get_chunk_end(chunk)
        cdef vdouble sums, minima, argmins
        for start from first <= start < end by DIRECT_WIDE_ROWS:
            n_rows = min(end - start, <Py_ssize_t>DIRECT_WIDE_ROWS)
            self.rows.read_columns(start, n_rows, columns, DIRECT_WIDE_ROWS)
            for i from 0 <= i < n_rows by DOUBLE_LANES:
                minima, argmins = splat_f64(INFINITY), splat_f64(0)
                for j in range(self.centers.count):
                    sums = compute_lane_distances(
                        <char*>(columns + i), DIRECT_WIDE_ROWS * sizeof(double), False,
                        self.centers.get_point(j), d, False,
                    )
                    argmins = select_less_f64(sums, minima, splat_f64(j), argmins)
                    minima = select_less_f64(sums, minima, sums, minima)
                store_f64(labels + start - first + i, argmins)
                store_f64(distances + start - first + i, minima)
        for i in range(end - first):
            self.labels[first + i] = <int32_t>labels[i]
        self.store_distances(first, distances, end - first)

    cdef void assign_by_column(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Assign with one row per lane."""
        cdef double columns[N_ACCUMULATORS][DIRECT_BLOCK_SIZE]
        cdef double distances[MAX_CHUNK_SIZE + DIRECT_BLOCK_SIZE]  # the last block overruns
        cdef double labels[DIRECT_BLOCK_SIZE]
        cdef Py_ssize_t i, f, start, n_rows, d = self.rows.n_features
        cdef Py_ssize_t first = chunk * self.chunk_size, end = self.get_chunk_end(chunk)
        cdef StridedPoints centers = StridedPoints(
            self.centers.values, NULL, self.centers.count, d, 1
        )
        memset(columns, 0, d * sizeof(columns[0]))
        for start from first <= start < end by DIRECT_BLOCK_SIZE:
            n_rows = min(end - start, <Py_ssize_t>DIRECT_BLOCK_SIZE)
            for f in range(d):
                self.rows.convert_values(
                    self.rows.get_row_address(start) + f * self.rows.stride, self.rows.row_stride,
                    n_rows, columns[f], 1,
                )
            for i from 0 <= i < n_rows by 4 * DOUBLE_LANES:
                find_nearest_points(
                    &columns[0][i], DIRECT_BLOCK_SIZE, d, centers, labels + i,
                    distances + start - first + i,
                )
            for i in range(n_rows):
                self.labels[start + i] = <int32_t>labels[i]
        self.store_distances(first, distances, end - first)
