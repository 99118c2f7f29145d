# Draws k-means++ candidates from the source of deduplicated rows, in the source's order, so that a
# seed selects the same rows as without deduplication.
#
# Uses: common/index_ranges, common/thread_pool, common/rows, kmeans/candidates

@cython.final
cdef class SourceSampler(CandidateEvaluator):
    """Mirrors the `min_distances` of `evaluator`. It only samples, and evaluates no candidates.

    rows : the source, retained
    inverse : IN int32 (n_samples,), each source row's index in `evaluator.rows`; retained
    """

    cdef CandidateEvaluator evaluator
    cdef const int32_t* inverse

    def __init__(self, MatrixView rows, inverse, CandidateEvaluator evaluator not None):
        CandidateEvaluator.__init__(self, rows, evaluator.pool, 1, 1)
        self.evaluator = evaluator
        self.inverse = get_label_pointer(inverse, rows.n_samples, evaluator.rows.n_samples)
        self.owned_objects.append(inverse)

    cdef int prepare_draws(self) except -1 nogil:
        self.pool.run(
            <Task>SourceSampler.flush_evaluator, <void*>self, self.evaluator.n_chunks,
            self.evaluator.rows.n_samples,
        )
        return self.run_chunks(<Task>SourceSampler.sum_chunk, 2)

    cdef void flush_evaluator(self, Py_ssize_t chunk, int worker) noexcept nogil:
        self.evaluator.flush_update(chunk)

    cdef void sum_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef const double* distances = self.evaluator.min_distances
        cdef const double* weights = self.rows.weights
        cdef Py_ssize_t i, s, first = chunk * self.chunk_size, end = self.get_chunk_end(chunk)
        cdef double sums[4]
        memset(sums, 0, sizeof(sums))
        for i from first <= i < (end & -4) by 4:
            for s in range(4):
                sums[s] += distances[self.inverse[i + s]] * (weights[i + s] if weights else 1.0)
        for i in range(end & -4, end):
            sums[0] += distances[self.inverse[i]] * self.rows.get_weight(i)
        self.chunk_potentials[chunk] = (sums[0] + sums[2]) + (sums[1] + sums[3])

    cdef void flush_update(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(chunk * self.chunk_size, self.get_chunk_end(chunk)):
            self.min_distances[i] = self.evaluator.min_distances[self.inverse[i]]
