# Exact assignment of narrow rows by the filtering algorithm (Kanungo et al. 2002).
#
# The centers descend a k-d tree of the rows. Each node has a pivot p, a center near its box's
# midpoint, and drops each center c that is farther than p from every point of the box. Where few
# rows and centers remain, leaf_scores.pxi compares them; exact distances decide its near ties.
#
# With D the true squared distance, D(x, c) - D(x, p) is a sum of one linear term per feature, so
# its minimum M over the box takes each term at one of two ends. Let U be the maximum of D(x, p)
# over the box, and e < 2⁻⁴⁸ the relative error of a computed distance. The computed M exceeds M by
# at most e (|M| + 2U), and the computed distances of a row keep the order of p and c if
# M > 3eU. So c is dropped only if the computed M exceeds FILTER_MARGIN * U + FILTER_UNDERFLOW: a
# tie, or a NaN, never drops it.
#
# Uses: common/simd, common/constants, common/memory, common/index_ranges, common/thread_pool,
#   common/index_lists, common/row_kernel, common/exact, spatial/kd_tree, kmeans/direct,
#   kmeans/leaf_scores

cdef const double FILTER_MARGIN = 2.0 ** -40  # relative. Correctness: see the derivation above.
# Squared units of X. Correctness: exceeds the error from underflow in any distance.
cdef const double FILTER_UNDERFLOW = 1e-300
# Fills the last vector of a CenterList, so that no lane of it is a pivot. Correctness: far beyond
# the values that `check_values` accepts, with a finite squared distance.
cdef const double SENTINEL_COORDINATE = 1e150

cdef enum:
    # Centers. A longer list replaces its parent only if it is at most 3/4 as long, which limits the
    # lists of a path to 4 times the centers, plus this for each level. Speed only.
    SHORT_LIST_LENGTH = 256
    MIN_SCORED_CENTERS = 4  # centers; for fewer, exact distances are as fast. Speed only.
    BATCH_LEAF_ROWS = 128  # rows in a leaf of a single pass's tree. Speed only.
    MIN_BATCH_ROWS = 1 << 11  # rows in a tree of a single pass. Speed only.
    MAX_TASK_ROWS = 1 << 16  # rows in one task, so that Ctrl-C is prompt. Speed only.
    BATCH_ROWS_PER_CENTER = 32  # a single pass's tree amortizes its top levels. Speed only.
    FILTER_TASKS_PER_THREAD = 8  # subtrees, for load balance. Speed only.
    FILTER_ROW_CYCLES = 16  # cycles per row of a pass over a built tree. Speed only.


cdef struct CenterList:
    # Centers in label order: one column for each feature, then one of labels. Each column is
    # padded with one vector of SENTINEL_COORDINATE.
    double* columns
    Py_ssize_t stride, count


cdef struct FilterPass:
    # Borrowed state that the tasks of one pass over `tree` share.
    const TreeView* tree
    CenterList centers
    int32_t* pivots  # by node, the label of its pivot, or -1 to select one; or NULL
    int32_t* labels  # OUT, by row index
    int32_t* tree_labels  # INOUT, in leaf order, so that only changes are scattered; or NULL


cdef inline Py_ssize_t find_pivot(
    const double* box, CenterList centers, Py_ssize_t d
) noexcept nogil:
    """Return the label of the center that is nearest to the midpoint of `box`."""
    cdef double starts[DOUBLE_LANES]
    cdef vdouble distances, difference, minima = splat_f64(INFINITY), argmins = splat_f64(0)
    cdef Py_ssize_t j, f
    for j from 0 <= j < centers.count by DOUBLE_LANES:
        distances = splat_f64(0)
        for f in range(d):
            difference = load_f64(centers.columns + f * centers.stride + j)
            difference = difference - splat_f64(0.5 * (box[f] + box[d + f]))
            distances = fma_f64(difference, difference, distances)
        argmins = select_less_f64(distances, minima, splat_f64(j), argmins)
        minima = select_less_f64(distances, minima, distances, minima)
    store_f64(starts, argmins)
    j = find_first_bit(~compare_less_f64(splat_f64(min_lanes(minima)), minima))
    j = min(<Py_ssize_t>starts[j] + j, centers.count - 1)
    return <Py_ssize_t>centers.columns[d * centers.stride + j]


cdef inline Py_ssize_t filter_centers(
    const double* box, const double* pivot, CenterList centers, Py_ssize_t d, CenterList out,
    double* max_distance,
) noexcept nogil:
    """Copy to `out` the centers that may be nearest to a point of `box`; return their count.

    max_distance : OUT, U
    """
    cdef double ends[2 * MAX_SPLIT_FEATURES]
    cdef double pivot_terms[2 * MAX_SPLIT_FEATURES]
    cdef vdouble values[MAX_SPLIT_FEATURES + 1]
    cdef Py_ssize_t j, f, n_kept = 0
    cdef vdouble low, high, excess
    cdef unsigned mask
    max_distance[0] = 0
    for f in range(d):
        ends[f], ends[d + f] = box[f], box[d + f]
        pivot_terms[f] = -(ends[f] - pivot[f]) * (ends[f] - pivot[f])
        pivot_terms[d + f] = -(ends[d + f] - pivot[f]) * (ends[d + f] - pivot[f])
        max_distance[0] -= min(pivot_terms[f], pivot_terms[d + f])
    cdef vdouble margin = splat_f64(FILTER_MARGIN * max_distance[0] + FILTER_UNDERFLOW)
    for j from 0 <= j < centers.count by DOUBLE_LANES:
        excess = splat_f64(0)
        for f in range(d + 1):
            values[f] = load_f64(centers.columns + f * centers.stride + j)
        for f in range(d):
            low, high = values[f] - splat_f64(ends[f]), values[f] - splat_f64(ends[d + f])
            excess = excess + min_f64(
                fma_f64(low, low, splat_f64(pivot_terms[f])),
                fma_f64(high, high, splat_f64(pivot_terms[d + f])),
            )
        mask = ~compare_less_f64(margin, excess)
        mask &= make_prefix_mask(min(centers.count - j, <Py_ssize_t>DOUBLE_LANES))
        for f in range(d + 1):
            append_masked_f64(out.columns + f * out.stride + n_kept, values[f], mask)
        n_kept += popcount(mask)
    for f in range(d):
        store_f64(out.columns + f * out.stride + n_kept, splat_f64(SENTINEL_COORDINATE))
    return n_kept


cdef inline void store_labels(
    const FilterPass* state, Py_ssize_t start, Py_ssize_t count, const int32_t* labels
) noexcept nogil:
    """Store `labels[:min(count, LANES)]` for the rows from position `start` on."""
    cdef int32_t* tree_labels = state.tree_labels
    cdef unsigned mask = make_prefix_mask(count)
    cdef int lane
    if tree_labels:
        mask &= ~compare_equal(load_i32(labels), load_i32(tree_labels + start))
        if mask:
            store_i32(tree_labels + start, load_i32(labels))
    while mask:
        lane = find_first_bit(mask)
        mask &= mask - 1
        state.labels[state.tree.order[start + lane]] = labels[lane]


cdef inline void assign_node(
    const FilterPass* state, IndexRange rows, CenterList centers, Py_ssize_t d,
    LocalCenters* local, double max_distance,
) noexcept nogil:
    """Assign the rows at positions `rows` to the nearest of `centers`.

    local : scratch, whose `origin` is the pivot that gave `centers` and `max_distance`
    """
    cdef double nearest[2 * LANES]
    cdef double distances[2 * LANES]
    cdef int32_t labels[2 * LANES]
    cdef const double* center_labels = centers.columns + d * centers.stride
    cdef const double* columns = state.tree.columns
    cdef Py_ssize_t i, start, stride = state.tree.stride
    if centers.count == 1:
        store_i32(labels, splat_i32(<int32_t>center_labels[0]))
        for start from rows.start <= start < rows.stop by LANES:
            store_labels(state, start, rows.stop - start, labels)
        return
    cdef bint is_scored = centers.count >= MIN_SCORED_CENTERS and max_distance > MIN_SCORED_BOUND
    if is_scored:
        local.count, local.scale = centers.count, 1 / sqrt(max_distance)
        localize_centers(centers.columns, centers.stride, d, local)
    for start from rows.start <= start < rows.stop by 2 * LANES:
        if not (is_scored and find_nearest_scored(columns + start, stride, d, local, labels)):
            find_nearest_points(
                columns + start, stride, d,
                StridedPoints(centers.columns, center_labels, centers.count, 1, centers.stride),
                nearest, distances,
            )
            for i in range(2 * LANES):
                labels[i] = <int32_t>nearest[i]
        store_labels(state, start, rows.stop - start, labels)
        if start + LANES < rows.stop:
            store_labels(state, start + LANES, rows.stop - start - LANES, labels + LANES)


cdef inline bint should_descend(Py_ssize_t n_rows, Py_ssize_t n_centers) noexcept nogil:
    """Estimate whether filtering for a node's two children saves more than it costs. Speed only.

    It costs as much as scoring 64 rows against each center, plus 2000 scores.
    """
    return (n_rows - 64) * (n_centers - 1) > 2000


cdef inline void traverse_subtree(
    const FilterPass* state, Py_ssize_t node, int top_level, CenterList stack, Py_ssize_t d
) noexcept nogil:
    """Assign the rows of `node`, depth-first. Inlining specializes the loops for a constant `d`."""
    # By level: the centers that reach the current path's node, and the unused part of `stack`.
    cdef CenterList inputs[MAX_TREE_DEPTH + 1]
    cdef double* unused[MAX_TREE_DEPTH + 1]
    cdef const TreeView* tree = state.tree
    cdef const double* box
    cdef CenterList centers
    cdef LocalCenters local
    cdef Py_ssize_t f, pivot
    cdef double max_distance = 0
    cdef int level = top_level
    cdef IndexRange rows
    local.panels = <float*>(stack.columns + (d + 1) * stack.stride)
    inputs[level], unused[level] = state.centers, stack.columns
    while True:
        centers, stack.columns, box = inputs[level], unused[level], tree.boxes + 2 * d * node
        rows = get_node_positions(tree, node, level)
        if level < tree.depth:
            prefetch_values(tree.boxes + 4 * d * node, 4 * d * sizeof(double) + CACHE_LINE)
        pivot = state.pivots[node] if state.pivots else -1
        if pivot < 0:
            pivot = find_pivot(box, centers, d)
            if state.pivots:
                state.pivots[node] = pivot
        for f in range(d):
            local.origin[f] = state.centers.columns[f * state.centers.stride + pivot]
        stack.count = filter_centers(box, local.origin, centers, d, stack, &max_distance)
        if level < tree.depth and should_descend(get_length(rows), stack.count):
            if stack.count <= SHORT_LIST_LENGTH or 4 * stack.count <= 3 * centers.count:
                centers = stack
                stack.columns += round_up(stack.count, DOUBLE_LANES) + DOUBLE_LANES
            node, level = 2 * node, level + 1
            inputs[level], unused[level] = centers, stack.columns
            continue
        assign_node(state, rows, stack, d, &local, max_distance)
        while level > top_level and node & 1:
            node, level = node >> 1, level - 1
        if level == top_level:
            return
        node += 1


cdef class CenterFilter(RowKernel):
    """The base of the kernels below: holds up to `capacity` centers, and each thread's lists."""

    cdef CenterList centers
    cdef ThreadBuffers stacks
    cdef Py_ssize_t stack_stride

    cdef int allocate_lists(self, Py_ssize_t capacity, int depth) except -1:
        cdef Py_ssize_t n_columns = self.rows.n_features + 1
        if self.rows.indptr or self.rows.n_features > MAX_SPLIT_FEATURES:
            raise ValueError(
                f"rows must be dense, with n_features={self.rows.n_features} "
                f"at most {<int>MAX_SPLIT_FEATURES}"
            )
        self.centers.stride = round_up(capacity, DOUBLE_LANES) + DOUBLE_LANES
        self.centers.columns = <double*>self.allocate(n_columns * self.centers.stride, 8)
        self.stack_stride = 4 * self.centers.stride + (depth + 1) * (
            min(self.centers.stride, <Py_ssize_t>SHORT_LIST_LENGTH) + 2 * DOUBLE_LANES
        )
        # The lists, and after them the panels of a LocalCenters.
        self.stacks = self.allocate_buffers(
            self.pool.size, n_columns * (self.stack_stride + self.centers.stride + LANES), 8
        )
        return 0

    cdef void load_centers(self, PointBuffer points) noexcept nogil:
        cdef Py_ssize_t j, f, d = points.n_features, k = points.count
        cdef double* column
        self.centers.count = k
        for f in range(d + 1):
            column = self.centers.columns + f * self.centers.stride
            for j in range(k):
                column[j] = points.values[j * d + f] if f < d else j
            store_f64(column + k, splat_f64(SENTINEL_COORDINATE if f < d else 0))

    cdef void assign_subtree(
        self, const FilterPass* state, Py_ssize_t node, int level, int worker
    ) noexcept nogil:
        cdef CenterList stack = CenterList(
            <double*>get_buffer(self.stacks, worker), self.stack_stride, 0
        )
        if self.rows.n_features == 2:
            traverse_subtree(state, node, level, stack, 2)
        elif self.rows.n_features == 3:
            traverse_subtree(state, node, level, stack, 3)
        elif self.rows.n_features == 4:
            traverse_subtree(state, node, level, stack, 4)
        else:
            traverse_subtree(state, node, level, stack, self.rows.n_features)


@cython.final
cdef class BatchTreeAssignment(CenterFilter):
    """A single pass, in which each task builds the tree of one batch of consecutive rows.

    rows : dense, with at most MAX_SPLIT_FEATURES features, and no row of scale 0
    """

    cdef Py_ssize_t batch_size
    cdef ThreadBuffers tree_buffers
    cdef int32_t* labels
    cdef bint needs_validation

    def assign_rows(self, centers):
        """Return each row's nearest center. Raises what `rows.validate()` raises.

        centers : IN float (n_clusters, n_features), borrowed for the call
        Returns : int32 (n_samples,), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        cdef PointBuffer points = wrap_points(self.rows, centers)
        cdef Py_ssize_t n = self.rows.n_samples, d = self.rows.n_features
        cdef Py_ssize_t size = min(
            BATCH_ROWS_PER_CENTER * points.count, ceil_div(n, self.pool.size),
            <Py_ssize_t>MAX_TASK_ROWS,
        )
        self.batch_size = round_up(min(max(size, <Py_ssize_t>MIN_BATCH_ROWS), n), BATCH_LEAF_ROWS)
        cdef int depth = choose_tree_depth(self.batch_size, BATCH_LEAF_ROWS)
        self.allocate_lists(points.count, depth)
        self.tree_buffers = self.allocate_buffers(
            self.pool.size, (d + 2) * (self.batch_size + TREE_PADDING) + (4 * d << depth), 8
        )
        labels = np.empty(n, np.int32)
        self.labels = <int32_t*>get_address(labels)
        with nogil:
            self.load_centers(points)
            self.pool.run(
                <Task>BatchTreeAssignment.assign_batch, <void*>self, ceil_div(n, self.batch_size),
                n * (depth * estimate_split_cycles(d) + FILTER_ROW_CYCLES),
            )
        if self.needs_validation:
            self.rows.validate()
        return labels

    cdef void assign_batch(self, Py_ssize_t batch, int worker) noexcept nogil:
        cdef IndexRange rows = slice_range(
            IndexRange(NULL, 0, self.rows.n_samples), batch * self.batch_size, self.batch_size
        )
        cdef Py_ssize_t n = get_length(rows), d = self.rows.n_features
        cdef Py_ssize_t stride = self.batch_size + TREE_PADDING
        cdef double* scratch = <double*>get_buffer(self.tree_buffers, worker)
        cdef TreeView tree = TreeView(
            n, d, stride, BATCH_LEAF_ROWS // 2, choose_tree_depth(n, BATCH_LEAF_ROWS),
            <int64_t*>(scratch + stride), scratch + 2 * stride, scratch + (d + 2) * stride,
        )
        cdef IndexRange features = IndexRange(NULL, 0, d)
        cdef bint is_unchecked = load_tree_rows(&tree, 0, self, rows, features, worker)
        build_subtree(&tree, 1, 0, tree.depth, scratch)
        if is_unchecked or has_unchecked_extent(&tree):
            self.needs_validation = True
        cdef FilterPass state = FilterPass(&tree, self.centers, NULL, self.labels, NULL)
        self.assign_subtree(&state, 1, 0, worker)


@cython.final
cdef class TreeAssignment(CenterFilter):
    """The passes of a fit, over one tree of all rows.

    tree : retained; that of a RowIndex
    centers : IN, borrowed; the caller updates it between passes
    Threads : one caller at a time per `tree`, without the GIL; may acquire it and raise
    """

    cdef KdTree tree
    cdef PointBuffer points
    cdef FilterPass state
    cdef size_t n_passes  # since the last call without `previous_labels`
    cdef const int32_t* previous_labels
    cdef int task_level

    def __init__(self, KdTree tree not None, PointBuffer centers not None):
        RowKernel.__init__(self, tree.rows, tree.pool)
        self.tree, self.points = tree, centers
        self.allocate_lists(centers.capacity, tree.view.depth)
        self.state.tree = &tree.view
        self.state.tree_labels = <int32_t*>self.allocate(self.rows.n_samples + LANES, 4)
        self.state.pivots = <int32_t*>self.allocate(<Py_ssize_t>2 << tree.view.depth, 4)
        cdef Py_ssize_t n_tasks = max(
            FILTER_TASKS_PER_THREAD * (self.pool.size - 1), self.rows.n_samples // MAX_TASK_ROWS
        )
        self.task_level = min(tree.view.depth, choose_tree_depth(n_tasks, 1))

    cdef int assign_rows(self, int32_t* labels, const int32_t* previous_labels) except -1 nogil:
        """Write each row's nearest center to `labels`. The first call builds the tree if needed.

        labels : OUT int32 (n_samples,)
        previous_labels : IN int32 (n_samples,), the last call's `labels`, unmodified; or NULL
        """
        if not self.tree.is_built:
            with gil:
                self.tree.build()
        self.load_centers(self.points)
        self.state.centers, self.state.labels = self.centers, labels
        self.previous_labels = previous_labels
        # Any center is a valid pivot, and centers slow down, so double the pivots' lifetime.
        self.n_passes = self.n_passes + 1 if previous_labels else 1
        if popcount64(self.n_passes) == 1:
            memset(self.state.pivots, -1, (2 * sizeof(int32_t)) << self.tree.view.depth)
        self.run_chunks(<Task>TreeAssignment.init_labels, 1)
        return self.pool.run(
            <Task>TreeAssignment.assign_task, <void*>self, <Py_ssize_t>1 << self.task_level,
            <double>self.rows.n_samples * FILTER_ROW_CYCLES,
        )

    cdef void init_labels(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t first = chunk * self.chunk_size
        cdef Py_ssize_t n_bytes = (self.get_chunk_end(chunk) - first) * sizeof(int32_t)
        if self.previous_labels:
            memcpy(self.state.labels + first, self.previous_labels + first, n_bytes)
        else:
            memset(self.state.tree_labels + first, -1, n_bytes)

    cdef void assign_task(self, Py_ssize_t position, int worker) noexcept nogil:
        cdef Py_ssize_t node = (<Py_ssize_t>1 << self.task_level) + position
        self.assign_subtree(&self.state, node, self.task_level, worker)
