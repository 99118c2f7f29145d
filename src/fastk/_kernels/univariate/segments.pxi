# Passes over 1-D values: the means of ranges of sorted values, and labels from breaks.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows

cdef enum:
    LABELED_CHUNK_SIZE = 4096  # values whose inertia one task sums. Affects results.
    LABEL_CYCLES = 12  # cycles to label one value. Speed only.
    SUMMARY_CYCLES = 4  # cycles to add one value to a SegmentSummary. Speed only.


cdef struct SegmentSummary:
    double weight
    double lower_extent, upper_extent  # the distances from the mean to the first and last value


cdef SegmentSummary summarize_segment(
    const double* values, const double* weights, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    """Summarize the ascending `values[start:end]`. `weights` are positive, or NULL for 1."""
    cdef double weight, total = 0, lower_moment = 0, upper_moment = 0
    cdef Py_ssize_t i
    for i in range(start, end):
        weight = weights[i] if weights else 1
        total += weight
        lower_moment += weight * (values[i] - values[start])
        upper_moment += weight * (values[end - 1] - values[i])
    return SegmentSummary(total, lower_moment / total, upper_moment / total)


cdef inline double compute_segment_mean(
    SegmentSummary summary, double first, double last
) noexcept nogil:
    """Return the mean from the nearer end, which keeps it precise and between both ends."""
    if summary.lower_extent <= summary.upper_extent:
        return first + summary.lower_extent
    return last - summary.upper_extent


cdef const double* get_optional_weights(weights, Py_ssize_t count) except? NULL:
    return NULL if weights is None else <double*>get_pointer(weights, np.float64, count)


@cython.final
cdef class SegmentSummarizer:
    cdef const double* values
    cdef const double* weights
    cdef const int64_t* starts
    cdef const int64_t* ends
    cdef SegmentSummary* summaries

    def summarize(self, values, weights, starts, ends, ThreadPool pool not None):
        """Return the SegmentSummary of each range `starts[i]:ends[i]`.

        values : IN float64 (n_values,), ascending; all arrays are borrowed for the call
        weights : IN float64 (n_values,), positive; or None for 1
        starts, ends : IN int64 (n_segments,), with `0 <= starts < ends <= n_values`
        Returns : float64 (n_segments, 3), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        cdef Py_ssize_t n_segments = len(starts)
        self.values = <double*>get_pointer(values, np.float64, len(values))
        self.weights = get_optional_weights(weights, len(values))
        self.starts = <int64_t*>get_pointer(starts, np.int64, n_segments)
        self.ends = <int64_t*>get_pointer(ends, np.int64, n_segments)
        if not ((starts >= 0) & (starts < ends) & (ends <= len(values))).all():
            raise IndexError(f"expected 0 <= starts < ends <= {len(values)}")
        cdef double cycles = SUMMARY_CYCLES * (ends - starts).sum()
        summaries = np.empty((n_segments, 3))
        self.summaries = <SegmentSummary*>get_address(summaries)
        with nogil:
            pool.run(<Task>SegmentSummarizer.store_summary, <void*>self, n_segments, cycles)
        return summaries

    cdef void store_summary(self, Py_ssize_t i, int worker) noexcept nogil:
        self.summaries[i] = summarize_segment(
            self.values, self.weights, self.starts[i], self.ends[i]
        )


@cython.final
cdef class BreakLabeler(BufferOwner):
    cdef MatrixView rows
    cdef Py_ssize_t n_clusters, chunks_per_row
    cdef const double* weights
    cdef const double* centers
    cdef const double* breaks
    cdef int32_t* labels
    cdef double* inertias
    cdef ThreadBuffers value_buffers

    def assign_labels(
        self, MatrixView rows not None, weights, centers, breaks, labels, ThreadPool pool not None
    ):
        """Label each value with the number of its row's `breaks` below it; return the inertias.

        rows : dense (n_rows, n_values), one problem in each row; all are borrowed for the call
        weights : IN float64 (n_rows, n_values), or None for 1
        centers : IN float64 (n_rows, n_clusters)
        breaks : IN float64 (n_rows, n_clusters - 1), ascending in each row
        labels : OUT int32 (n_rows, n_values)
        Returns : float64 (n_rows,), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        cdef Py_ssize_t n_rows = rows.n_samples, size = n_rows * rows.n_features
        self.rows, self.n_clusters = rows, centers.shape[1]
        self.chunks_per_row = ceil_div(rows.n_features, LABELED_CHUNK_SIZE)
        self.weights = get_optional_weights(weights, size)
        self.centers = <double*>get_pointer(centers, np.float64, n_rows * self.n_clusters)
        self.breaks = <double*>get_pointer(breaks, np.float64, n_rows * (self.n_clusters - 1))
        self.labels = <int32_t*>get_pointer(labels, np.int32, size)
        self.value_buffers = self.allocate_buffers(pool.size, LABELED_CHUNK_SIZE, sizeof(double))
        inertias = np.empty((n_rows, self.chunks_per_row))
        self.inertias = <double*>get_address(inertias)
        with nogil:
            pool.run(
                <Task>BreakLabeler.label_chunk, <void*>self, n_rows * self.chunks_per_row,
                LABEL_CYCLES * size,
            )
        return inertias.sum(axis=1)

    cdef void label_chunk(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t row = task // self.chunks_per_row, k = self.n_clusters
        cdef Py_ssize_t first = task % self.chunks_per_row * LABELED_CHUNK_SIZE
        cdef Py_ssize_t count = min(self.rows.n_features - first, <Py_ssize_t>LABELED_CHUNK_SIZE)
        cdef Py_ssize_t i, half, n_candidates = k, offset = row * self.rows.n_features + first
        cdef const double* breaks = self.breaks + row * (k - 1)
        cdef double* values = <double*>get_buffer(self.value_buffers, worker)
        cdef int32_t* labels = self.labels + offset
        cdef double residual, inertia = 0
        self.rows.convert_values(
            self.rows.get_row_address(row) + first * self.rows.stride, self.rows.stride, count,
            values, 1,
        )
        # A branchless binary search, one step at a time for all values, whose loads then overlap.
        memset(labels, 0, count * sizeof(int32_t))
        while n_candidates > 1:
            half = n_candidates // 2
            for i in range(count):
                labels[i] += half & -<Py_ssize_t>(breaks[labels[i] + half - 1] < values[i])
            n_candidates -= half
        for i in range(count):
            residual = values[i] - self.centers[row * k + labels[i]]
            inertia += (self.weights[offset + i] if self.weights else 1) * residual * residual
        self.inertias[task] = inertia
