# Prunes the clusters that cannot be a query's nearest other cluster.
#
# Let r be the distance from the query to a cluster's mean. By Jensen's inequality, the mean
# distance to the cluster's rows is at least r and at most sqrt(r^2 + dispersion), where the
# dispersion is the mean squared distance to the mean. For Manhattan the dispersion is the mean
# distance, and the triangle inequality gives the upper bound r + dispersion. A cluster is pruned
# if its lower bound exceeds the smallest upper bound.
#
# Uses: common/simd, common/memory, common/index_ranges, common/thread_pool

cdef enum:
    PRUNING_TASK_QUERIES = 256  # queries per task. Speed only.

# Relative. Correctness: exceeds the rounding error of the float64 distances and dispersions.
cdef const double PRUNING_MARGIN = 1e-9


@cython.final
cdef class ClusterPruner:
    cdef Py_ssize_t n_clusters, n_queries
    cdef double* distances
    cdef const double* dispersions
    cdef const int32_t* labels
    cdef double mean_error
    cdef bint is_manhattan
    cdef uint8_t* out

    def mark_candidates(
        self, distances, dispersions, labels, double mean_error, bint is_manhattan,
        ThreadPool pool not None,
    ):
        """Return whether each cluster may be each query's nearest other cluster.

        distances : INOUT float64 (n_clusters, n_queries), from each mean to each query, squared
            unless `is_manhattan`. The entry of each query's own cluster is set to infinity.
        dispersions : IN float64 (n_clusters,); infinite for a cluster of zero weight
        labels : IN int32 (n_queries,), each below n_clusters. All arrays are borrowed for the call.
        mean_error : upper bound on the distance from any computed mean to the exact mean
        Returns : bool (n_clusters, n_queries), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        self.n_clusters, self.n_queries = distances.shape
        self.distances = <double*>get_pointer(distances, np.float64, distances.size)
        self.dispersions = <double*>get_pointer(dispersions, np.float64, self.n_clusters)
        self.labels = get_label_pointer(labels, self.n_queries, self.n_clusters)
        self.mean_error, self.is_manhattan = mean_error, is_manhattan
        out = np.zeros((self.n_clusters, self.n_queries), np.bool_)
        self.out = <uint8_t*>get_address(out)
        with nogil:
            pool.run(
                <Task>ClusterPruner.mark_chunk, <void*>self,
                ceil_div(self.n_queries, PRUNING_TASK_QUERIES), self.n_clusters * self.n_queries,
            )
        return out

    cdef void mark_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef double thresholds[PRUNING_TASK_QUERIES]
        cdef Py_ssize_t j, q, first = chunk * PRUNING_TASK_QUERIES, stride = self.n_queries
        cdef Py_ssize_t count = min(stride - first, <Py_ssize_t>PRUNING_TASK_QUERIES)
        cdef double* distances = self.distances + first
        cdef uint8_t* out = self.out + first
        cdef double dispersion, margin_factor = 1 + PRUNING_MARGIN
        for q in range(count):
            thresholds[q] = distances[self.labels[first + q] * stride + q] = INFINITY
        for j in range(self.n_clusters):
            dispersion = self.dispersions[j]
            for q in range(count):
                thresholds[q] = min(thresholds[q], distances[j * stride + q] + dispersion)
        for q in range(count):
            if self.is_manhattan:
                thresholds[q] = (thresholds[q] + self.mean_error) * margin_factor
            else:
                thresholds[q] = (sqrt(thresholds[q]) + 2 * self.mean_error) ** 2 * margin_factor
        for j in range(self.n_clusters):
            if self.dispersions[j] < INFINITY:
                for q in range(count):
                    out[j * stride + q] = distances[j * stride + q] <= thresholds[q]
