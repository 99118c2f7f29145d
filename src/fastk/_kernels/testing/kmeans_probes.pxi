# Entry points through which tests/kernels calls the k-means kernels' internal steps.
#
# Every array argument is borrowed for the call, and every result is owned by the caller. Each
# function has one caller at a time for its kernel or pool.
#
# Uses: common/simd, common/memory, common/index_ranges, common/thread_pool, common/rows,
#   screen/screen, kmeans/bounds, kmeans/statistics, kmeans/accumulator, kmeans/screened_candidates

def call_update_bounds(MatrixView rows, ThreadPool pool, upper, lower, labels, shifts, groups):
    """Apply one move of the centers to the bounds of one chunk, and return its active rows.

    upper, lower : INOUT float32 (chunk_size,) and (n_groups, chunk_size), at scale 1
    labels : IN int32 (chunk_size,)
    shifts, groups : IN float64 and int32 (n_centers,), as for `TriangleBounds.set_drifts`
    """
    cdef Py_ssize_t n_unpruned, k = len(shifts), n_groups = len(lower)
    cdef TriangleBounds bounds = TriangleBounds(rows, pool, k, n_groups)
    cdef Py_ssize_t n = bounds.chunk_size
    bounds.reset_groups(n_groups)
    bounds.upper_bounds = <float*>get_pointer(upper, np.float32, n)
    bounds.lower_bounds = <float*>get_pointer(lower, np.float32, n_groups * n)
    bounds.set_drifts(
        <double*>get_pointer(shifts, np.float64, k), get_label_pointer(groups, k, n_groups), k, 1
    )
    active_rows = np.empty(n + LANES, np.int32)
    return active_rows[:bounds.update_bounds(
        0, get_label_pointer(labels, n, k), <int32_t*>get_address(active_rows), &n_unpruned
    )]


def call_update_statistics(ClusterAccumulator accumulator not None, labels, previous_labels):
    """Update the last statistics incrementally, and return the weights, means and scatters.

    labels, previous_labels : IN int32 (round_up(n_samples, LANES),)
    """
    cdef ClusterStatistics statistics = accumulator.statistics
    cdef Py_ssize_t k = statistics.reference_points.count
    cdef Py_ssize_t n = round_up(accumulator.rows.n_samples, LANES)
    cdef const int32_t* current = get_label_pointer(labels, n, k)
    cdef const int32_t* previous = get_label_pointer(previous_labels, n, k)
    with nogil:
        accumulator.update_statistics(current, previous)
    means = statistics.reference_points.array
    means = means + copy_to_array(statistics.offsets, means.shape)
    return copy_to_array(statistics.weights, k), means, copy_to_array(statistics.scatters, k)


def compute_gain_bounds(Screen screen not None, centers, labels, candidates):
    """Screen the k-means++ `candidates` for rows that are assigned to `centers[labels]`.

    Returns : the lower and upper bounds that `select_best` compares, float64 (n_candidates,) in
        the units of X; and each row's mask of marked candidates, uint32 (n_samples,)
    """
    cdef Py_ssize_t chunk, i, first, n = screen.rows.n_samples, n_candidates = len(candidates)
    cdef ScreenedEvaluator evaluator = ScreenedEvaluator(screen, len(centers), n_candidates)
    cdef GainBounds gains
    evaluator.centers.load(centers)
    evaluator.candidates.load(candidates)
    memcpy(evaluator.labels, get_label_pointer(labels, n, len(centers)), n * sizeof(int32_t))
    with nogil:
        evaluator.init_min_distances()
        evaluator.select_best()
        # Screen again, since `select_best` may replace the lower bounds with exact gains.
        evaluator.run_chunks(<Task>ScreenedEvaluator.screen_chunk, 0)
    evaluator.sum_gains(&gains)
    masks = np.zeros(n, np.uint32)
    cdef uint32_t* out = <uint32_t*>get_address(masks)
    for chunk in range(evaluator.n_chunks):
        first = chunk * evaluator.chunk_size
        for i in range(first, first + evaluator.n_marked[chunk]):
            out[first + evaluator.marked_rows[i]] = evaluator.row_masks[i]
    cdef double unit = evaluator.max_weight / screen.transform.scale ** 2
    lower = copy_to_array(gains.lower, n_candidates) * unit
    return lower, copy_to_array(gains.upper, n_candidates) * (unit * GAIN_MARGIN), masks
