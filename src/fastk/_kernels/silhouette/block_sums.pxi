# Weighted sums of distances over rectangular blocks of pairs, for the silhouette.
#
# Blocks are split into tasks by shape alone. Each task writes partial sums to its own buffer, and
# these are merged in task order, so the result does not depend on the number of threads.
#
# Uses: common/simd, common/memory, common/index_ranges, common/thread_pool, pairwise/panel,
#   pairwise/pair_kernel

cdef enum:
    # The queue runs when either limit, times the number of workers, is reached.
    QUEUED_TASKS_PER_WORKER = 256  # tasks. Speed only.
    # float64 values. Correctness: at least a panel's capacity plus a band's size.
    PARTIAL_SUMS_PER_WORKER = 1 << 17


cdef struct PairBlock:
    # The sum over the references for query q goes to out[out_offset + q - query_start]. Unless
    # `transpose_offset` is -1, each reference's sum over the queries goes likewise from there.
    # Equal offsets mark a diagonal block: its queries are its references, and symmetry is used.
    int64_t query_start, query_stop, reference_start, reference_stop, out_offset, transpose_offset


cdef struct BlockTask:
    IndexRange queries, references  # one panel, and at most one band
    double* partial_sums  # `capacity` values for the queries, then any for the references
    double* query_out
    double* reference_out  # NULL if the references' sums are not required


cdef inline double compute_weighted_sum(
    const double* values, const double* weights, Py_ssize_t padded_width
) noexcept nogil:
    cdef vdouble sums = splat_f64(0)
    cdef Py_ssize_t q
    for q from 0 <= q < padded_width by DOUBLE_LANES:
        sums = fma_f64(load_f64(values + q), load_f64(weights + q), sums)
    return sum_lanes(sums)


cdef int check_block_range(
    Py_ssize_t block_index, str name, int64_t start, int64_t stop, Py_ssize_t limit
) except -1:
    if not 0 <= start <= stop <= limit:
        raise ValueError(
            f"blocks[{block_index}]: {name} range {start}:{stop} is not within 0:{limit}"
        )
    return 0


cdef int check_pair_block(
    PairBlock block, Py_ssize_t b, Py_ssize_t n_queries, Py_ssize_t n_references, Py_ssize_t n_sums
) except -1:
    """Raise ValueError if `block`, at index `b`, would read or write out of bounds."""
    check_block_range(b, "query", block.query_start, block.query_stop, n_queries)
    check_block_range(b, "reference", block.reference_start, block.reference_stop, n_references)
    cdef int64_t stop = block.out_offset + (block.query_stop - block.query_start)
    check_block_range(b, "output", block.out_offset, stop, n_sums)
    if block.transpose_offset != -1:
        stop = block.transpose_offset + (block.reference_stop - block.reference_start)
        check_block_range(b, "transposed output", block.transpose_offset, stop, n_sums)
    return 0


cdef double count_block_terms(PairBlock block) noexcept:
    """Return the number of distances that `block` adds to the output."""
    cdef double terms_per_pair = 1 if block.transpose_offset in (-1, block.out_offset) else 2
    return (
        terms_per_pair
        * (block.query_stop - block.query_start)
        * (block.reference_stop - block.reference_start)
    )


@cython.final
cdef class BlockSums(PairKernel):
    cdef BlockTask* tasks  # the queue
    cdef Py_ssize_t n_tasks, max_tasks
    cdef double* partial_sums
    cdef Py_ssize_t n_partial_sums, max_partial_sums
    cdef double n_queued_terms, n_total_terms
    cdef ThreadBuffers query_weights  # (capacity,) per worker; zero in the padding lanes
    cdef object report_progress

    def sum_distance_blocks(
        self, query_indices, reference_indices, blocks, Py_ssize_t n_sums, report_progress
    ):
        """Return the sums that `blocks` describe, each distance weighted by the row summed over.

        query_indices, reference_indices : IN int64, 1-D, borrowed for the call; None is all rows
        blocks : IN int64 (n_blocks, 6), borrowed for the call; the fields of PairBlock, whose
            ranges are positions in the two index arrays
        report_progress : called on the calling thread with each further fraction completed
        Returns : float64 (n_sums,), owned by the caller
        Threads : one call per instance; releases the GIL and runs on `pool`
        """
        cdef IndexRange queries = check_indices(query_indices, self.queries.n_samples)
        cdef IndexRange references = check_indices(reference_indices, self.references.n_samples)
        cdef Py_ssize_t b, n_blocks = len(blocks), n_fields = sizeof(PairBlock) // sizeof(int64_t)
        cdef const PairBlock* pair_blocks = <PairBlock*>get_pointer(
            blocks, np.int64, n_fields * n_blocks
        )
        sums = np.zeros(n_sums)
        cdef double* out = <double*>get_address(sums)
        for b in range(n_blocks):
            check_pair_block(pair_blocks[b], b, get_length(queries), get_length(references), n_sums)
            self.n_total_terms += count_block_terms(pair_blocks[b])
        self.max_tasks = QUEUED_TASKS_PER_WORKER * self.pool.size
        self.max_partial_sums = PARTIAL_SUMS_PER_WORKER * self.pool.size
        self.tasks = <BlockTask*>self.allocate(self.max_tasks, sizeof(BlockTask))
        partial_sums = np.empty(self.max_partial_sums)
        self.partial_sums = <double*>get_address(partial_sums)
        self.report_progress = report_progress
        self.query_weights = self.allocate_buffers(self.pool.size, self.capacity, sizeof(double))
        with nogil:
            for b in range(n_blocks):
                self.enqueue_block(pair_blocks[b], queries.indices, references.indices, out)
            self.flush_tasks()
        return sums

    cdef int enqueue_block(
        self, PairBlock block, const int64_t* query_indices, const int64_t* reference_indices,
        double* out,
    ) except -1 nogil:
        """Enqueue a task for each panel of queries and band of references in `block`."""
        cdef IndexRange queries = IndexRange(query_indices, block.query_start, block.query_stop)
        cdef IndexRange references = IndexRange(
            reference_indices, block.reference_start, block.reference_stop
        )
        cdef Py_ssize_t band, p, first_query, start, stop, band_size = self.compute_band_size()
        cdef bint is_diagonal = block.transpose_offset == block.out_offset
        cdef bint has_transpose = block.transpose_offset >= 0
        cdef IndexRange panel_queries
        cdef double* query_out
        # The band loop is outermost, so that a memory-mapped file is read from disk once.
        for band in range(ceil_div(get_length(references), band_size)):
            for p in range(ceil_div(get_length(queries), self.capacity)):
                first_query = p * self.capacity
                start, stop = band * band_size, (band + 1) * band_size
                panel_queries = slice_range(queries, first_query, self.capacity)
                query_out = out + block.out_offset + first_query
                if is_diagonal:
                    # The panel against itself in full, then only the references after it.
                    if start <= first_query < stop:
                        self.enqueue_task(
                            panel_queries, slice_range(references, first_query, self.capacity),
                            query_out, NULL,
                        )
                    start = max(start, first_query + self.capacity)
                if start < min(stop, get_length(references)):
                    self.enqueue_task(
                        panel_queries, slice_range(references, start, stop - start), query_out,
                        out + block.transpose_offset + start if has_transpose else NULL,
                    )
        return 0

    cdef int enqueue_task(
        self, IndexRange queries, IndexRange references, double* query_out, double* reference_out
    ) except -1 nogil:
        cdef Py_ssize_t n_sums = self.capacity + (get_length(references) if reference_out else 0)
        if self.n_tasks == self.max_tasks or self.n_partial_sums + n_sums > self.max_partial_sums:
            self.flush_tasks()
        self.tasks[self.n_tasks] = BlockTask(
            queries, references, self.partial_sums + self.n_partial_sums, query_out, reference_out
        )
        self.n_tasks += 1
        self.n_partial_sums += n_sums
        self.n_queued_terms += (
            get_length(queries) * get_length(references) * (2 if reference_out else 1)
        )
        return 0

    cdef int flush_tasks(self) except -1 nogil:
        """Run the queued tasks in parallel, merge their sums in order, and empty the queue."""
        cdef Py_ssize_t t, i
        cdef BlockTask task
        if not self.n_tasks:
            return 0
        self.pool.run(
            <Task>BlockSums.compute_partial_sums, <void*>self, self.n_tasks,
            self.n_queued_terms * self.pair_cycles,
        )
        for t in range(self.n_tasks):
            task = self.tasks[t]
            for i in range(get_length(task.queries)):
                task.query_out[i] += task.partial_sums[i]
            for i in range(get_length(task.references) if task.reference_out else 0):
                task.reference_out[i] += task.partial_sums[self.capacity + i]
        with gil:
            self.report_progress(self.n_queued_terms / self.n_total_terms)
        self.n_tasks, self.n_partial_sums, self.n_queued_terms = 0, 0, 0
        return 0

    cdef void compute_partial_sums(self, Py_ssize_t t, int worker) noexcept nogil:
        cdef BlockTask task = self.tasks[t]
        cdef void* panel = self.panels[worker]
        cdef double* query_weights = <double*>get_buffer(self.query_weights, worker)
        cdef Py_ssize_t b, r, q, offset
        cdef IndexRange block
        cdef const double* distances
        cdef double weight
        (<DistancePanel>panel).load_queries(task.queries)
        cdef Py_ssize_t width = (<DistancePanel>panel).padded_width
        memset(task.partial_sums, 0, width * sizeof(double))
        if task.reference_out:
            memset(query_weights, 0, width * sizeof(double))
            for q in range(get_length(task.queries)):
                query_weights[q] = self.queries.get_weight(get_index(task.queries, q))
        for b in range(ceil_div(get_length(task.references), self.block_size)):
            offset = b * self.block_size
            block = (<DistancePanel>panel).compute_block_at(task.references, offset)
            for r in range(get_length(block)):
                distances = (<DistancePanel>panel).get_distances(r)
                weight = self.references.get_weight(get_index(block, r))
                add_weighted_vector(task.partial_sums, distances, weight, width)
                if task.reference_out:
                    task.partial_sums[self.capacity + offset + r] = compute_weighted_sum(
                        distances, query_weights, width
                    )
