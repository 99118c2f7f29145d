# A k-d tree over a few split features. The distance over those features is a lower bound on the
# distance over all features.
#
# The tree is complete and stored as a heap: the root is node 1, and node j has children 2j and
# 2j + 1. Each level divides the rows evenly, up to an alignment, so a node's row range follows from
# its index. A split is a stable partition, so the tree is the same on every CPU path.
#
# Uses: common/simd, common/constants, common/memory, common/index_ranges, common/thread_pool,
#   common/index_lists, common/rows, common/row_kernel, common/row_scanner

cdef enum:
    # Features. Correctness: sizes stack arrays, and is below N_ACCUMULATORS, so that the exact
    # distance adds its terms in feature order.
    MAX_SPLIT_FEATURES = 8
    MAX_TREE_DEPTH = 47  # levels. Correctness: node counts must not overflow.
    MIN_LEAF_ROWS = 8  # rows, unless the root is a leaf. Correctness: at least DOUBLE_LANES.
    # Values after each column and scratch region. Correctness: covers an overrun of 4 vectors.
    TREE_PADDING = 40
    BUILD_TASK_LEVELS = 10  # levels that one task splits depth-first, in its cache. Speed only.

# A larger magnitude, or a smaller extent of the root's box, makes a tree validate its rows.
# Correctness: within the limits of `check_values`.
cdef const double MAX_UNCHECKED_COORDINATE = 1e100
cdef const double MIN_UNCHECKED_EXTENT = 1e-100

# The linear congruential generator that selects pivots (Knuth's MMIX multiplier), and the number of
# its weak low bits to discard. Speed only.
cdef const uint64_t PIVOT_LCG_MULTIPLIER = 6364136223846793005ULL
cdef enum:
    PIVOT_LCG_SHIFT = 11


cdef struct TreeView:
    # Borrowed arrays. `order` and the columns are in leaf order.
    Py_ssize_t n_rows, n_features, stride
    Py_ssize_t alignment  # a power of two, of which each node's first position is a multiple
    int depth  # the level of the leaves
    int64_t* order  # (n_rows,), row indices
    double* columns  # (n_features, stride), with stride >= n_rows + TREE_PADDING
    double* boxes  # (2 ** (depth + 1), 2, n_features), each node's minima and maxima


cdef inline IndexRange get_node_range(
    const int64_t* tree_order, Py_ssize_t n_rows, Py_ssize_t position, int level
) noexcept nogil:
    """Return the rows of the node at `position` within `level`.

    tree_order : IN int64 (n_rows,), borrowed by the result; NULL gives positions in that array
    """
    cdef double node_size = n_rows / <double>(<Py_ssize_t>1 << level)
    return IndexRange(
        tree_order, <Py_ssize_t>(position * node_size), <Py_ssize_t>((position + 1) * node_size)
    )


cdef inline IndexRange get_node_positions(
    const TreeView* tree, Py_ssize_t node, int level
) noexcept nogil:
    """Return the positions in `tree.order` of the rows of `node`, which lies at `level`."""
    cdef IndexRange rows = get_node_range(NULL, tree.n_rows, node - (<Py_ssize_t>1 << level), level)
    rows.start &= -tree.alignment
    rows.stop &= -tree.alignment if rows.stop < tree.n_rows else -1
    return rows


cdef inline void prefetch_values(const void* start, Py_ssize_t n_bytes) noexcept nogil:
    cdef Py_ssize_t offset
    for offset from 0 <= offset < n_bytes by CACHE_LINE:
        prefetch(<const char*>start + offset)


cdef inline int choose_tree_depth(Py_ssize_t n_rows, Py_ssize_t max_leaf_rows) noexcept nogil:
    """Return the least depth at which no leaf has more than `max_leaf_rows` rows."""
    cdef int depth = 0
    while max_leaf_rows << depth < n_rows:
        depth += 1
    return depth


cdef inline double estimate_split_cycles(Py_ssize_t n_split_features) noexcept nogil:
    """Return the cycles per row to bound and partition one level of the tree. Speed only."""
    return 3.0 + n_split_features


cdef bint load_tree_rows(
    TreeView* tree, Py_ssize_t position, RowKernel kernel, IndexRange rows, IndexRange features,
    int worker,
) noexcept nogil:
    """Copy `features` of the consecutive `rows` of `kernel` to the tree, from `position` on.

    Returns : whether the rows need validation. NaN and infinity are stored as 0.
    """
    cdef Py_ssize_t i, f, count = get_length(rows), stride = tree.stride
    cdef double* columns = tree.columns + position
    cdef int64_t n_unchecked = 0
    cdef Row row
    for i in range(count):
        row = kernel.scan_row(rows.start + i, worker)
        tree.order[position + i] = rows.start + i
        for f in range(tree.n_features):
            columns[f * stride + i] = row.values[get_index(features, f)]
    for f in range(tree.n_features):
        for i in range(count):
            n_unchecked += not fabs(columns[f * stride + i]) < MAX_UNCHECKED_COORDINATE
        for i in range(count if n_unchecked else 0):
            if not isfinite(columns[f * stride + i]):
                columns[f * stride + i] = 0
    return n_unchecked > 0


cdef inline bint has_unchecked_extent(const TreeView* tree) noexcept nogil:
    """Return whether the root's box is so small that the rows need validation."""
    cdef Py_ssize_t d = tree.n_features
    return compute_max_difference(tree.boxes + 2 * d, tree.boxes + 3 * d, d) < MIN_UNCHECKED_EXTENT


cdef inline double draw_value(
    const double* values, Py_ssize_t count, uint64_t* random_state
) noexcept nogil:
    random_state[0] = random_state[0] * PIVOT_LCG_MULTIPLIER + 1
    cdef double uniform = <int64_t>(random_state[0] >> PIVOT_LCG_SHIFT) * 2.0 ** -53
    return values[<Py_ssize_t>(uniform * count)]


cdef inline double select_value(
    const double* values, Py_ssize_t count, Py_ssize_t* rank, double* scratch
) noexcept nogil:
    """Quickselect: return the value of `rank` in sorted order.

    rank : INOUT; on return, the number of values before that rank that equal the result
    scratch : (count + DOUBLE_LANES,)
    """
    cdef uint64_t random_state = count
    cdef Py_ssize_t i, n_below, n_above, n_kept
    cdef double first, second, pivot
    cdef vdouble lanes, pivots
    cdef unsigned below, above
    cdef bint keeps_below
    while True:
        first = draw_value(values, count, &random_state)
        second = draw_value(values, count, &random_state)
        pivot = draw_value(values, count, &random_state)
        pivot = min(max(pivot, min(first, second)), max(first, second))
        pivots, n_below, n_above, n_kept = splat_f64(pivot), 0, 0, 0
        for i from 0 <= i < count by DOUBLE_LANES:
            lanes = load_prefix_f64(values + i, count - i)
            n_below += popcount(compare_less_f64(lanes, pivots) & make_prefix_mask(count - i))
            n_above += popcount(compare_less_f64(pivots, lanes) & make_prefix_mask(count - i))
        if n_below <= rank[0] < count - n_above:
            rank[0] -= n_below
            return pivot
        keeps_below = rank[0] < n_below
        for i from 0 <= i < count by DOUBLE_LANES:
            lanes = load_prefix_f64(values + i, count - i)
            below, above = compare_less_f64(lanes, pivots), compare_less_f64(pivots, lanes)
            n_kept += append_masked_f64(
                scratch + n_kept, lanes,
                (below if keeps_below else above) & make_prefix_mask(count - i),
            )
        rank[0] -= 0 if keeps_below else count - n_above
        values, count = scratch, n_kept


cdef inline void mark_lowest_values(
    const double* values, Py_ssize_t count, double median, Py_ssize_t n_ties, uint8_t* masks
) noexcept nogil:
    """Set a bit for each value below `median`, and for the first `n_ties` that equal it.

    masks : OUT, one for each vector of `values`
    """
    cdef Py_ssize_t i
    cdef vdouble lanes
    cdef unsigned below, ties, valid
    for i from 0 <= i < count by DOUBLE_LANES:
        lanes = load_prefix_f64(values + i, count - i)
        valid = make_prefix_mask(min(count - i, <Py_ssize_t>DOUBLE_LANES))
        below = compare_less_f64(lanes, splat_f64(median)) & valid
        ties = ~compare_less_f64(splat_f64(median), lanes) & ~below & valid if n_ties else 0
        while popcount(ties) > n_ties:
            valid >>= 1
            ties &= valid
        n_ties -= popcount(ties)
        masks[0] = below | ties
        masks += 1


cdef inline void partition_column(
    double* values, Py_ssize_t count, const uint8_t* masks, double* scratch
) noexcept nogil:
    """Move the marked values, of any 8-byte type, before the others, keeping the order of each.

    At least DOUBLE_LANES values must be unmarked, so that no store passes the end of `values`.
    """
    cdef Py_ssize_t i, n_marked = 0
    cdef vdouble lanes
    cdef unsigned mask
    for i from 0 <= i < count by DOUBLE_LANES:
        lanes, mask = load_prefix_f64(values + i, count - i), masks[0]
        append_masked_f64(scratch + i - n_marked, lanes, mask ^ make_prefix_mask(DOUBLE_LANES))
        n_marked += append_masked_f64(values + n_marked, lanes, mask)
        masks += 1
    memcpy(values + n_marked, scratch, (count - n_marked) * sizeof(double))


cdef inline Py_ssize_t compute_box(TreeView* tree, IndexRange rows, double* box) noexcept nogil:
    """Write the minima and maxima of `rows` to `box`, and return the widest feature."""
    cdef Py_ssize_t i, f, widest = 0, d = tree.n_features, count = get_length(rows)
    cdef const double* values
    cdef vdouble minima, maxima
    for f in range(d):
        values = tree.columns + f * tree.stride + rows.start
        minima = maxima = splat_f64(values[0])
        if count < DOUBLE_LANES:
            for i in range(count):
                minima = min_f64(minima, splat_f64(values[i]))
                maxima = max_f64(maxima, splat_f64(values[i]))
        else:
            minima = maxima = load_f64(values + count - DOUBLE_LANES)
            for i from 0 <= i < count - DOUBLE_LANES by DOUBLE_LANES:
                minima = min_f64(minima, load_f64(values + i))
                maxima = max_f64(maxima, load_f64(values + i))
        box[f], box[d + f] = min_lanes(minima), -min_lanes(-maxima)
        widest = f if box[d + f] - box[f] > box[d + widest] - box[widest] else widest
    return widest


cdef void build_subtree(
    TreeView* tree, Py_ssize_t node, int level, int last_level, double* scratch
) noexcept nogil:
    """Bound `node` and its descendants down to `last_level`; split each at its widest feature.

    scratch : (the node's row count + TREE_PADDING,)
    """
    cdef IndexRange rows = get_node_positions(tree, node, level)
    cdef Py_ssize_t f = compute_box(tree, rows, tree.boxes + 2 * tree.n_features * node)
    if level == tree.depth:
        return
    cdef Py_ssize_t count = get_length(rows)
    cdef Py_ssize_t rank = get_length(get_node_positions(tree, 2 * node, level + 1))
    cdef double* columns = tree.columns + rows.start
    cdef uint8_t* masks = <uint8_t*>(scratch + count - rank + DOUBLE_LANES)
    cdef double median = select_value(columns + f * tree.stride, count, &rank, scratch)
    mark_lowest_values(columns + f * tree.stride, count, median, rank, masks)
    for f in range(tree.n_features):
        partition_column(columns + f * tree.stride, count, masks, scratch)
    partition_column(<double*>tree.order + rows.start, count, masks, scratch)
    if level < last_level:
        build_subtree(tree, 2 * node, level + 1, last_level, scratch)
        build_subtree(tree, 2 * node + 1, level + 1, last_level, scratch)


@cython.final
cdef class KdTree(RowKernel):
    """The tree of all `rows`. The first call of `build` fills it; later calls do nothing.

    split_features : IN int64 (n_split_features,), retained; must be empty for sparse rows. If
        empty, the rows keep their order.
    max_leaf_rows : at least 2 * MIN_LEAF_ROWS; a leaf has at least half as many, or is the root
    is_aligned : start each node at a multiple of `max_leaf_rows / 2`, a power of two
    Threads : one caller at a time; runs on `pool`
    """

    cdef TreeView view
    cdef IndexRange split_features
    cdef readonly object order, boxes  # the arrays of `view`; None before `build`
    cdef int level, last_level  # the levels that the current job splits
    cdef double* scratch
    cdef bint is_built, needs_validation

    def __init__(
        self, MatrixView rows, ThreadPool pool, split_features, Py_ssize_t max_leaf_rows,
        bint is_aligned,
    ):
        RowKernel.__init__(self, rows, pool)
        self.split_features = check_indices(split_features, 0 if rows.indptr else rows.n_features)
        self.owned_objects.append(split_features)
        cdef Py_ssize_t n = rows.n_samples, d = get_length(self.split_features)
        if d > MAX_SPLIT_FEATURES or max_leaf_rows < 2 * MIN_LEAF_ROWS or n == 0:
            raise ValueError(
                f"len(split_features)={d}, max_leaf_rows={max_leaf_rows}, n_samples={n}; expected "
                f"at most {<int>MAX_SPLIT_FEATURES}, at least {2 * MIN_LEAF_ROWS}, and at least 1"
            )
        self.view = TreeView(
            n, d, round_up(n, DOUBLE_LANES) + TREE_PADDING, max_leaf_rows // 2 if is_aligned else 1,
            choose_tree_depth(n, max_leaf_rows), NULL, NULL, NULL,
        )

    cpdef int build(self) except -1:
        """Fill `order` and `boxes`. Releases the GIL, and raises what `rows.validate()` raises."""
        cdef TreeView* tree = &self.view
        cdef int task_level = max(0, tree.depth - BUILD_TASK_LEVELS)
        if self.is_built:
            return 0
        self.order = np.arange(tree.n_rows, dtype=np.int64)
        self.boxes = np.zeros((<Py_ssize_t>2 << tree.depth, 2, tree.n_features))
        tree.order = <int64_t*>get_address(self.order)
        tree.boxes = <double*>get_address(self.boxes)
        if tree.n_features:
            tree.columns = <double*>self.allocate(tree.n_features * tree.stride, sizeof(double))
            scratch = np.empty(tree.n_rows + (<Py_ssize_t>TREE_PADDING << task_level))
            self.scratch = <double*>get_address(scratch)
            with nogil:
                self.run_chunks(<Task>KdTree.load_chunk, self.estimate_read_cycles())
                for self.level in range(task_level + 1):
                    self.last_level = self.level if self.level < task_level else tree.depth
                    self.pool.run(
                        <Task>KdTree.build_node, <void*>self, <Py_ssize_t>1 << self.level,
                        tree.n_rows * estimate_split_cycles(tree.n_features)
                        * (self.last_level - self.level + 1),
                    )
            if self.needs_validation or has_unchecked_extent(tree):
                self.rows.validate()
        self.is_built = True
        return 0

    cdef void load_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef IndexRange rows = IndexRange(NULL, chunk * self.chunk_size, self.get_chunk_end(chunk))
        if load_tree_rows(&self.view, rows.start, self, rows, self.split_features, worker):
            self.needs_validation = True

    cdef void build_node(self, Py_ssize_t position, int worker) noexcept nogil:
        cdef Py_ssize_t node = (<Py_ssize_t>1 << self.level) + position
        cdef Py_ssize_t start = get_node_positions(&self.view, node, self.level).start
        build_subtree(
            &self.view, node, self.level, self.last_level,
            self.scratch + start + position * TREE_PADDING,
        )
