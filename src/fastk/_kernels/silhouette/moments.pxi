# Each cluster's moments about a nearby origin, which give its mean and dispersion without
# cancellation. A task sums one segment: consecutive rows of one cluster. Segments merge in order.
#
# Uses: common/memory, common/index_ranges, common/thread_pool, common/rows, common/row_kernel,
#   common/exact, pairwise/metrics

cdef enum:
    MOMENTS_PREFETCH_ROWS = 16  # rows of prefetch distance. Speed only.
    MOMENTS_READ_COST = 2  # cost of one row's moments, in row reads. Speed only.


@cython.final
cdef class Moments(RowKernel):
    cdef IndexRange row_indices, segment_stops
    cdef const int32_t* segment_labels
    cdef PointBuffer origins
    cdef bint is_manhattan
    cdef double* offsets  # (n_segments, n_features)
    cdef double* dispersions  # (n_segments,)
    # (n_features,) per worker, zero between tasks: the weight of the sparse rows that store each
    # column.
    cdef ThreadBuffers column_weights

    def compute_moments(
        self, row_indices, segment_stops, segment_labels, origins, bint is_manhattan
    ):
        """Return each cluster's weighted sums of `row - origin` and of distances to its origin.

        row_indices : IN int64 (n_rows,); None is all rows
        segment_stops : IN int64 (n_segments,), increasing; each segment's end in `row_indices`
        segment_labels : IN int32 (n_segments,), each below n_clusters
        origins : IN float (n_clusters, n_features). All arrays are borrowed for the call.
        is_manhattan : sum Manhattan distances, instead of squared Euclidean distances
        Returns : float64 (n_clusters, n_features) and (n_clusters,), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        cdef Py_ssize_t j, f, n_features = self.rows.n_features
        cdef Py_ssize_t n_segments = len(segment_stops), n_clusters = len(origins)
        self.row_indices = check_indices(row_indices, self.rows.n_samples)
        self.segment_stops = check_indices(segment_stops, get_length(self.row_indices) + 1)
        self.segment_labels = get_label_pointer(segment_labels, n_segments, n_clusters)
        self.is_manhattan = is_manhattan
        self.origins = allocate_points(self.rows, n_clusters)
        self.origins.load(origins)
        offsets, dispersions = np.zeros((n_segments, n_features)), np.zeros(n_segments)
        self.offsets = <double*>get_address(offsets)
        self.dispersions = <double*>get_address(dispersions)
        self.column_weights = self.allocate_buffers(self.pool.size, n_features, sizeof(double))
        with nogil:
            self.pool.run(
                <Task>Moments.sum_segment, <void*>self, n_segments,
                MOMENTS_READ_COST * self.estimate_read_cycles() * get_length(self.row_indices),
            )
        cluster_offsets = np.zeros((n_clusters, n_features))
        cdef double* out = <double*>get_address(cluster_offsets)
        for j in range(n_segments):
            for f in range(n_features):
                out[self.segment_labels[j] * n_features + f] += self.offsets[j * n_features + f]
        return cluster_offsets, np.bincount(segment_labels, dispersions, n_clusters)

    cdef void sum_segment(self, Py_ssize_t j, int worker) noexcept nogil:
        cdef Py_ssize_t position, i, f, column, n_features = self.rows.n_features
        cdef Py_ssize_t stop = get_index(self.segment_stops, j)
        cdef int32_t label = self.segment_labels[j]
        cdef Row row, origin = Row(self.origins.get_point(label), NULL, n_features, False)
        cdef double* offsets = self.offsets + j * n_features
        cdef double* column_weights = <double*>get_buffer(self.column_weights, worker)
        cdef double weight, total_weight = 0, dispersion = 0
        for position in range(get_index(self.segment_stops, j - 1) if j else 0, stop):
            if position + MOMENTS_PREFETCH_ROWS < stop:
                i = get_index(self.row_indices, position + MOMENTS_PREFETCH_ROWS)
                self.rows.prefetch_row(i)
            i = get_index(self.row_indices, position)
            row, weight = self.read_row(i, worker), self.rows.get_weight(i)
            row.is_zero = False  # a zero row is an ordinary point here, even for cosine
            total_weight += weight
            if self.is_manhattan:
                dispersion += weight * compute_row_distance(row, origin, MANHATTAN)
            else:
                dispersion += weight * self.origins.compute_distance(row, label)
            if self.rows.indptr:
                for f in range(row.count):
                    column = row.columns[f]
                    offsets[column] += weight * (row.values[f] - origin.values[column])
                    column_weights[column] += weight
            else:
                for f in range(n_features):
                    offsets[f] += weight * (row.values[f] - origin.values[f])
        self.dispersions[j] = dispersion
        if self.rows.indptr:
            # Each implicit zero has the offset -origin[f].
            for f in range(n_features):
                offsets[f] -= (total_weight - column_weights[f]) * origin.values[f]
                column_weights[f] = 0
