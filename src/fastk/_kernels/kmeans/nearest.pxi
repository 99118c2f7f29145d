# Selects each row's `n_nearest` nearest centers, given its approximate scores against all of them.
#
# 1. The `n_nearest` lowest scores give the initial candidates, whose exact distances fill a heap.
#    Any choice would be correct; this one makes the next step cheap.
# 2. The heap's largest distance gives a score threshold, above which no center can be as near.
#    Every other center gets its exact distance, and replaces the heap's root if it is nearer.
#
# Subclasses compute the scores: nearest_screened.pxi for many rows, nearest_streamed.pxi for few.
#
# Uses: common/simd, common/memory, common/sorting, common/rows, common/row_kernel

cdef struct ScoreBound:
    # For one row: a center j at exact squared distance D scores at most
    # `growth * ((scale * √D + row_error + center_errors[j])² + rounding_error)`.
    double scale
    float row_error, rounding_error, growth
    const float* center_errors  # (round_up(n_centers, LANES),); NULL if all are 0


cdef inline bint is_before(KeyIndex a, KeyIndex b) noexcept nogil:
    """Order by key, then by index."""
    return (a.key < b.key) | (a.key == b.key) & (a.index < b.index)


cdef inline void sift_down(
    KeyIndex* heap, Py_ssize_t size, Py_ssize_t parent, KeyIndex entry
) noexcept nogil:
    """Replace `heap[parent]` with `entry`, and restore the max-heap order of that subtree."""
    cdef Py_ssize_t child = 2 * parent + 1
    while child < size:
        child += is_before(heap[child], heap[min(child + 1, size - 1)])
        if not is_before(entry, heap[child]):
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = entry


cdef void build_heap(KeyIndex* heap, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t parent
    for parent in range(size // 2 - 1, -1, -1):
        sift_down(heap, size, parent, heap[parent])


cdef void select_lowest_scores(
    const float* scores, Py_ssize_t n_centers, float max_score, KeyIndex* heap, Py_ssize_t size
) noexcept nogil:
    """Fill `heap` with `size` distinct centers: those of the lowest scores, unless one is NaN.

    scores : IN (round_up(n_centers, LANES),)
    max_score : an upper bound on the `size` lowest scores
    heap : OUT (size,), with `1 <= size <= n_centers`
    """
    cdef Py_ssize_t first, j
    cdef unsigned mask
    for j in range(size):
        heap[j] = KeyIndex(scores[j], j)
    build_heap(heap, size)
    cdef float limit = min(max_score, <float>heap[0].key)
    for first from size & -LANES <= first < n_centers by LANES:
        mask = ~compare_less(splat_f32(limit), load_f32(scores + first)) & make_prefix_mask(LANES)
        while mask:
            j, mask = first + find_first_bit(mask), mask & (mask - 1)
            if size <= j < n_centers and scores[j] < heap[0].key:
                sift_down(heap, size, 0, KeyIndex(scores[j], j))
                limit = min(max_score, <float>heap[0].key)


cdef inline Py_ssize_t count_score_groups(Py_ssize_t n_nearest) noexcept nogil:
    """Return so many groups that few of the lowest scores share one. Speed only."""
    return round_up(2 * n_nearest, LANES)


cdef float bound_lowest_scores(
    const float* scores, Py_ssize_t n_centers, float* minima, KeyIndex* heap, Py_ssize_t size
) noexcept nogil:
    """Return an upper bound on the `size` lowest scores, which avoids most heap updates.

    It is the `size`-th lowest among the minima of interleaved groups of scores.

    minima : scratch (count_score_groups(size),)
    heap : scratch (size,)
    """
    cdef Py_ssize_t group, first, n_groups = count_score_groups(size)
    cdef vfloat minimum
    if 2 * n_groups > n_centers:
        return INFINITY
    for group from 0 <= group < n_groups by LANES:
        minimum = load_f32(scores + group)
        for first from group + n_groups <= first <= n_centers - LANES by n_groups:
            minimum = min_f32(minimum, load_f32(scores + first))
        store_f32(minima + group, minimum)
    select_lowest_scores(minima, n_groups, INFINITY, heap, size)
    return heap[0].key


cdef inline vfloat compute_code_radius(ScoreBound* bound, double squared_distance) noexcept nogil:
    """Return `scale * √D + row_error` in every lane, for D = `squared_distance`."""
    return splat_f32(bound.scale * sqrt(squared_distance) + bound.row_error)


cdef class NearestCenters(RowKernel):
    """The base class of kernels that find each row's nearest centers, in ascending order."""

    cdef Py_ssize_t n_centers, n_nearest
    cdef tuple results
    cdef int32_t* labels  # (n_samples, n_nearest), the data of `results[0]`
    cdef double* squared_distances  # likewise, of `results[1]`
    # KeyIndex (n_nearest,), then a mask of the initial candidates for each vector of scores.
    # The masks are 0 between rows.
    cdef ThreadBuffers heaps
    cdef ThreadBuffers group_minima  # for `bound_lowest_scores`

    cdef int allocate_results(self, Py_ssize_t n_centers, Py_ssize_t n_nearest) except -1:
        if not 1 <= n_nearest <= n_centers:
            raise ValueError(f"n_nearest is {n_nearest}; expected 1 to n_centers={n_centers}")
        self.n_centers, self.n_nearest = n_centers, n_nearest
        shape = (self.rows.n_samples, n_nearest)
        self.results = np.empty(shape, np.int32), np.empty(shape)
        self.labels = <int32_t*>get_address(self.results[0])
        self.squared_distances = <double*>get_address(self.results[1])
        self.heaps = self.allocate_buffers(
            self.pool.size, 1,
            n_nearest * sizeof(KeyIndex) + ceil_div(n_centers, LANES) * sizeof(unsigned),
        )
        self.group_minima = self.allocate_buffers(
            self.pool.size, count_score_groups(n_nearest), sizeof(float)
        )
        return 0

    cdef double compute_distance(self, Row row, Py_ssize_t j, int worker) noexcept nogil:
        """Return the exact squared distance from `row` to center j. Subclasses override this."""
        return NAN

    cdef inline double estimate_distance_cycles(self) noexcept nogil:
        """Estimate the cycles of one exact distance and its heap update. Speed only."""
        return 50 + self.rows.mean_nnz / 3

    cdef inline double estimate_selection_cycles(self) noexcept nogil:
        """Estimate the cycles of one `select_centers`. Speed only."""
        return 4.0 * self.n_centers / LANES + 2 * self.n_nearest * self.estimate_distance_cycles()

    cdef Py_ssize_t select_centers(
        self, Py_ssize_t i, const float* scores, ScoreBound bound, int worker
    ) noexcept nogil:
        """Write the results of row i, and return the number of exact distances in step 2.

        scores : IN (round_up(n_centers, LANES),); a NaN score or bound prunes nothing
        Threads : called from tasks; no two at once with the same `i` or `worker`
        """
        cdef Py_ssize_t first, j, rank, n_reranked = 0, size = self.n_nearest, k = self.n_centers
        cdef KeyIndex* heap = <KeyIndex*>get_buffer(self.heaps, worker)
        cdef unsigned* initial_masks = <unsigned*>(heap + size)
        cdef float* minima = <float*>get_buffer(self.group_minima, worker)
        cdef Row row = self.read_row(i, worker)
        cdef KeyIndex entry
        cdef vfloat radius, thresholds
        cdef unsigned mask
        if row.is_zero:  # all distances are equal, and unrelated to the scores
            bound.rounding_error = INFINITY

        select_lowest_scores(
            scores, k, bound_lowest_scores(scores, k, minima, heap, size), heap, size
        )
        for rank in range(size):
            j = heap[rank].index
            heap[rank].key = self.compute_distance(row, j, worker)
            initial_masks[j // LANES] |= 1u << j % LANES
        build_heap(heap, size)

        radius = compute_code_radius(&bound, heap[0].key)
        for first from 0 <= first < k by LANES:
            thresholds = radius
            if bound.center_errors:
                thresholds = radius + load_f32(bound.center_errors + first)
            thresholds = fma_f32(thresholds, thresholds, splat_f32(bound.rounding_error))
            mask = ~compare_less(thresholds * splat_f32(bound.growth), load_f32(scores + first))
            mask &= make_prefix_mask(k - first) & ~initial_masks[first // LANES]
            initial_masks[first // LANES] = 0
            while mask:
                j, mask = first + find_first_bit(mask), mask & (mask - 1)
                entry = KeyIndex(self.compute_distance(row, j, worker), j)
                n_reranked += 1
                if is_before(entry, heap[0]):
                    sift_down(heap, size, 0, entry)
                    radius = compute_code_radius(&bound, heap[0].key)

        for rank in range(size - 1, -1, -1):
            self.labels[i * size + rank] = heap[0].index
            self.squared_distances[i * size + rank] = heap[0].key
            sift_down(heap, rank, 0, heap[rank])
        return n_reranked
