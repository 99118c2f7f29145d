# Weighted sums of distances from each query to each cluster, as (n_clusters, n_queries) arrays.
#
# Uses: common/simd, common/constants, common/memory, common/index_ranges, common/thread_pool,
#   common/rows, common/row_kernel, pairwise/metrics, pairwise/panel, pairwise/pair_kernel

cdef enum:
    # Panels to split few queries into, for parallelism. A panel's contents decide which tiny
    # float32 distances are recomputed. Affects results.
    LABELING_TARGET_PANELS = 8
    PRECOMPUTED_READ_COST = 3  # cost of summing a row by label, in row reads. Speed only.


@cython.final
cdef class MultiLabelingSums(PairKernel):
    """Computes each distance once for the clusters of any number of labelings.

    The references are sorted into segments: consecutive rows with equal labels in every labeling.
    Each segment is summed once, and that sum is added to its cluster in each labeling.
    """

    cdef IndexRange query_indices
    cdef IndexRange band  # the references of the current job
    cdef Py_ssize_t first_segment  # the segment that contains the band's first row
    cdef const int64_t* segment_stops
    cdef const int32_t* segment_clusters
    cdef Py_ssize_t n_labelings, queries_per_task
    cdef double* out  # (n_clusters, out_stride); vector stores overrun into each row's padding
    cdef Py_ssize_t out_stride
    cdef ThreadBuffers segment_sums  # (capacity,) per worker; zero between tasks

    def sum_by_labeling(
        self, query_indices, reference_indices, segment_stops, segment_clusters,
        Py_ssize_t n_clusters, report_progress,
    ):
        """Return the weighted sum of distances from each query to each cluster's references.

        query_indices, reference_indices : IN int64, 1-D; None is all rows
        segment_stops : IN int64 (n_segments,), increasing; each segment's end in the references
        segment_clusters : IN int32 (n_segments, n_labelings), each below `n_clusters`, which
            counts the clusters of all labelings. All arrays are borrowed for the call.
        report_progress : called on the calling thread with each further fraction completed
        Returns : float64 (n_clusters, n_queries), a view of a padded array that the caller owns
        Threads : one call per instance; releases the GIL and runs on `pool`
        """
        self.query_indices = check_indices(query_indices, self.queries.n_samples)
        cdef IndexRange references = check_indices(reference_indices, self.references.n_samples)
        cdef Py_ssize_t n_queries = get_length(self.query_indices)
        cdef Py_ssize_t n_references = get_length(references), n_segments = len(segment_stops)
        self.segment_stops = check_indices(segment_stops, n_references + 1).indices
        if segment_stops[n_segments - 1] != n_references or (np.diff(segment_stops) < 1).any():
            raise ValueError(
                f"segment_stops must be strictly increasing and end at n_references={n_references}"
            )
        self.n_labelings = segment_clusters.shape[1]
        self.segment_clusters = get_label_pointer(
            segment_clusters, n_segments * self.n_labelings, n_clusters
        )
        self.queries_per_task = min(
            self.capacity, round_up(n_queries // LABELING_TARGET_PANELS + 1, PANEL_WIDTH)
        )
        # An odd number of cache lines, so that the rows of `out` map to different cache sets.
        cdef Py_ssize_t line_values = CACHE_LINE // sizeof(double)
        self.out_stride = (ceil_div(n_queries, line_values) | 1) * line_values
        out = np.zeros((n_clusters, self.out_stride))
        self.out = <double*>get_address(out)
        self.segment_sums = self.allocate_buffers(self.pool.size, self.capacity, sizeof(double))
        cdef Py_ssize_t band, band_size = self.compute_band_size()
        self.first_segment = 0
        for band in range(ceil_div(n_references, band_size)):
            self.band = slice_range(references, band * band_size, band_size)
            while self.segment_stops[self.first_segment] <= self.band.start:
                self.first_segment += 1
            with nogil:
                self.pool.run(
                    <Task>MultiLabelingSums.sum_panel, <void*>self,
                    ceil_div(n_queries, self.queries_per_task),
                    self.pair_cycles * n_queries * get_length(self.band),
                )
            report_progress(get_length(self.band) / <double>n_references)
        return out[:, :n_queries]

    cdef void sum_panel(self, Py_ssize_t task, int worker) noexcept nogil:
        """Add the current band's distances to the columns of `out` for one panel of queries."""
        cdef void* panel = self.panels[worker]
        cdef double* sums = <double*>get_buffer(self.segment_sums, worker)
        cdef Py_ssize_t first_query = task * self.queries_per_task
        cdef double* out = self.out + first_query
        cdef Py_ssize_t b, r, j, cluster, segment = self.first_segment
        cdef IndexRange block
        cdef double weight
        (<DistancePanel>panel).load_queries(
            slice_range(self.query_indices, first_query, self.queries_per_task)
        )
        cdef Py_ssize_t width = (<DistancePanel>panel).padded_width
        for b in range(ceil_div(get_length(self.band), self.block_size)):
            block = (<DistancePanel>panel).compute_block_at(self.band, b * self.block_size)
            for r in range(get_length(block)):
                weight = self.references.get_weight(get_index(block, r))
                add_weighted_vector(sums, (<DistancePanel>panel).get_distances(r), weight, width)
                if block.start + r + 1 == min(self.segment_stops[segment], self.band.stop):
                    for j in range(self.n_labelings):
                        cluster = self.segment_clusters[segment * self.n_labelings + j]
                        add_weighted_vector(out + cluster * self.out_stride, sums, 1, width)
                    memset(sums, 0, width * sizeof(double))
                    segment += 1


@cython.final
cdef class PrecomputedSums(RowKernel):
    """Sums by cluster where `rows` is a square distance matrix, dense or sparse."""

    cdef IndexRange query_indices
    cdef const int32_t* labels
    cdef Py_ssize_t n_clusters
    cdef double* out  # (n_queries, n_clusters)

    def sum_precomputed_rows(self, query_indices, labels, Py_ssize_t n_clusters):
        """Return the weighted sum of each query row's entries over each cluster's columns.

        query_indices : IN int64 (n_queries,), borrowed for the call; None is all rows
        labels : IN int32 (n_samples,), each below `n_clusters`, borrowed for the call
        Returns : float64 (n_clusters, n_queries), Fortran order, owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        if self.rows.n_features != self.rows.n_samples:
            raise ValueError(
                f"rows has shape ({self.rows.n_samples}, {self.rows.n_features}); "
                "expected a square matrix"
            )
        self.query_indices = check_indices(query_indices, self.rows.n_samples)
        self.labels = get_label_pointer(labels, self.rows.n_samples, n_clusters)
        self.n_clusters = n_clusters
        cdef Py_ssize_t n_queries = get_length(self.query_indices)
        out = np.zeros((n_queries, n_clusters))
        self.out = <double*>get_address(out)
        with nogil:
            self.pool.run(
                <Task>PrecomputedSums.sum_row, <void*>self, n_queries,
                PRECOMPUTED_READ_COST * self.estimate_read_cycles() * n_queries,
            )
        return out.T

    cdef void sum_row(self, Py_ssize_t q, int worker) noexcept nogil:
        cdef Row row = self.read_row(get_index(self.query_indices, q), worker)
        cdef double* sums = self.out + q * self.n_clusters
        cdef Py_ssize_t f, column
        for f in range(row.count):
            column = get_row_column(row, f)
            sums[self.labels[column]] += self.rows.get_weight(column) * row.values[f]
