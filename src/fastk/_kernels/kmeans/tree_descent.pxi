# Labels rows by descending a bisection tree with exact distances, one row at a time.
#
# Uses: common/memory, common/thread_pool, common/rows, common/row_kernel, common/exact

@cython.final
cdef class TreeDescent(RowKernel):
    cdef PointBuffer centers
    cdef const int64_t* children
    cdef int32_t* labels

    def find_leaves(self, centers, children):
        """Return each row's leaf label. A tie goes left. The caller has validated the rows.

        centers : IN float (2 * n_splits, n_features), the left and right center of each split
        children : IN int64 (n_splits, 2), a later split's index or `~label`; both are borrowed
        Returns : int32 (n_samples,), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        self.centers = wrap_points(self.rows, centers)
        cdef Py_ssize_t j, n_splits = len(children)
        self.children = <int64_t*>get_pointer(children, np.int64, self.centers.count)
        for j in range(self.centers.count):
            if not (self.children[j] < 0 or j // 2 < self.children[j] < n_splits):
                raise ValueError(f"split {j // 2} has the invalid child {self.children[j]}")
        labels = np.empty(self.rows.n_samples, np.int32)
        self.labels = <int32_t*>get_address(labels)
        cdef double cycles = 2 * len(children).bit_length() * self.estimate_read_cycles()
        with nogil:
            self.run_chunks(<Task>TreeDescent.descend_chunk, cycles)
        return labels

    cdef void descend_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        cdef int64_t node
        cdef double left_distance
        cdef Row row
        for i in range(chunk * self.chunk_size, self.get_chunk_end(chunk)):
            row, node = self.scan_row(i, worker), 0
            while node >= 0:
                left_distance = self.centers.compute_distance(row, 2 * node)
                node = self.children[
                    2 * node + (self.centers.compute_distance(row, 2 * node + 1) < left_distance)
                ]
            self.labels[i] = ~node
