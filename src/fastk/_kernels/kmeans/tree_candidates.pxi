# Evaluates k-means++ candidates for narrow rows and many centers, in time proportional to the rows
# near each candidate.
#
# Each node of a k-d tree stores the largest `min_distances` of its rows, and a candidate skips the
# nodes whose box is at least that far away. Rounding is monotonic, so the computed distance to a
# box never exceeds that to a row in it.
#
# Draws follow the original row order. They descend a sum tree over that order, in which each node
# is recomputed from its SUM_FANOUT children after one of them has changed.
#
# Uses: common/simd, common/memory, common/index_ranges, common/thread_pool, spatial/kd_tree,
#   kmeans/candidates

cdef enum:
    SUM_FANOUT = 16  # children. Correctness: `refresh_sum` reads their flags as two uint64.
    MAX_SUM_LEVELS = 16  # levels. Correctness: covers any row count.
    SUM_TASK_LEVEL = 2  # the level whose nodes are refreshed in parallel. Speed only.
    MIN_PART_LEAVES = 32  # leaves in one task. Affects results: sets the order of a gain's sum.
    MAX_LEAF_PARTS = 256  # tasks for one candidate. Affects results, likewise.
    LEAF_LOOKAHEAD = 3  # leaves; the prefetch distance. Speed only.
    LEAF_GAIN_CYCLES = 80  # cycles to evaluate a candidate on a leaf. Speed only.
    LEAF_UPDATE_CYCLES = 400  # cycles to apply a new center to a leaf. Speed only.


@cython.final
cdef class TreeEvaluator(CandidateEvaluator):
    """`tree` is that of a RowIndex. It is retained, and built if needed, which may raise."""

    cdef KdTree tree
    cdef double* tree_distances  # (n_samples,), `min_distances` in leaf order
    cdef double* tree_weights  # likewise; NULL if all are 1
    cdef double* max_distances  # by node
    cdef ThreadBuffers leaf_lists  # for each candidate, the int32 nodes of the leaves in its range
    cdef Py_ssize_t n_listed[MAX_CANDIDATES]
    cdef double* part_gains  # (candidates.capacity, MAX_LEAF_PARTS)
    cdef Py_ssize_t n_parts, best_candidate
    # The sum tree. Level 0 has one node for each ROW_BLOCK_SIZE rows, and `top_level` the root.
    cdef double* sums[MAX_SUM_LEVELS]
    cdef uint8_t* is_stale[MAX_SUM_LEVELS]
    cdef Py_ssize_t level_sizes[MAX_SUM_LEVELS]
    cdef int top_level

    def __init__(self, KdTree tree not None, Py_ssize_t capacity, Py_ssize_t n_trials):
        tree.build()
        CandidateEvaluator.__init__(self, tree.rows, tree.pool, capacity, n_trials)
        cdef Py_ssize_t n = self.rows.n_samples, n_leaves = <Py_ssize_t>1 << tree.view.depth
        cdef Py_ssize_t size = ceil_div(n, ROW_BLOCK_SIZE)
        self.tree = tree
        self.tree_distances = <double*>self.allocate(n, sizeof(double))
        if self.rows.weights:
            self.tree_weights = <double*>self.allocate(n + DOUBLE_LANES, sizeof(double))
        self.max_distances = <double*>self.allocate(2 * n_leaves, sizeof(double))
        self.leaf_lists = self.allocate_buffers(self.candidates.capacity, 2 * n_leaves, 4)
        self.part_gains = <double*>self.allocate(self.candidates.capacity * MAX_LEAF_PARTS, 8)
        for self.top_level in range(MAX_SUM_LEVELS):
            self.level_sizes[self.top_level] = size
            self.sums[self.top_level] = <double*>self.allocate(size + SUM_FANOUT, sizeof(double))
            self.is_stale[self.top_level] = <uint8_t*>self.allocate(size + SUM_FANOUT, 1)
            if size == 1 and self.top_level >= SUM_TASK_LEVEL:
                break
            size = ceil_div(size, SUM_FANOUT)

    cdef int init_min_distances(self) except -1 nogil:
        cdef Py_ssize_t node, level, n_leaves = <Py_ssize_t>1 << self.tree.view.depth
        CandidateEvaluator.init_min_distances(self)
        for level in range(self.top_level + 1):
            memset(self.is_stale[level], True, self.level_sizes[level])
        self.refresh_sums(n_leaves)
        if self.centers.count:
            self.pool.run(
                <Task>TreeEvaluator.init_leaf, <void*>self, n_leaves, n_leaves * LEAF_UPDATE_CYCLES
            )
            for node in range(n_leaves - 1, 0, -1):
                self.update_max_distance(node)
        return 0

    cdef inline IndexRange get_leaf_positions(self, Py_ssize_t node) noexcept nogil:
        return get_node_positions(&self.tree.view, node, self.tree.view.depth)

    cdef void init_leaf(self, Py_ssize_t position, int worker) noexcept nogil:
        cdef Py_ssize_t i, node = (<Py_ssize_t>1 << self.tree.view.depth) + position
        cdef IndexRange rows = self.get_leaf_positions(node)
        cdef double max_distance = 0
        for i in range(rows.start, rows.stop):
            self.tree_distances[i] = self.min_distances[self.tree.view.order[i]]
            max_distance = max(max_distance, self.tree_distances[i])
            if self.tree_weights:
                self.tree_weights[i] = self.rows.weights[self.tree.view.order[i]]
        self.max_distances[node] = max_distance

    cdef inline bint update_max_distance(self, Py_ssize_t node) noexcept nogil:
        """Recompute an inner node's `max_distances`, and return whether it changed."""
        cdef double old_value = self.max_distances[node]
        self.max_distances[node] = max(
            self.max_distances[2 * node], self.max_distances[2 * node + 1]
        )
        return self.max_distances[node] != old_value

    cdef Py_ssize_t select_best(self) except -1 nogil:
        cdef double gains[MAX_CANDIDATES]
        cdef Py_ssize_t t, part, n_leaves = 0, n_trials = self.candidates.count
        # The previous step's list predicts the length of these.
        cdef double cycles = n_trials * (self.n_listed[0] + self.tree.view.depth) * LEAF_GAIN_CYCLES
        self.pool.run(<Task>TreeEvaluator.list_leaves, <void*>self, n_trials, cycles / 2)
        for t in range(n_trials):
            n_leaves += self.n_listed[t]
        self.set_part_count(n_leaves // n_trials)
        self.pool.run(
            <Task>TreeEvaluator.evaluate_part, <void*>self, n_trials * self.n_parts,
            n_leaves * LEAF_GAIN_CYCLES,
        )
        for t in range(n_trials):
            gains[t] = 0
            for part in range(self.n_parts):
                gains[t] += self.part_gains[t * self.n_parts + part]
        return self.select_first_best(gains, ~0u)

    cdef void list_leaves(self, Py_ssize_t t, int worker) noexcept nogil:
        """List the leaves in which candidate t may be nearer to a row than the row's center."""
        cdef const TreeView* tree = &self.tree.view
        cdef const double* candidate = self.candidates.get_point(t)
        cdef const double* box
        # Breadth-first, without branches. The levels alternate between the halves of the buffer.
        cdef int32_t* nodes = <int32_t*>get_buffer(self.leaf_lists, t)
        cdef int32_t* parents = nodes + (<Py_ssize_t>1 << tree.depth)
        cdef Py_ssize_t i, f, node, n_parents, _level, count = 1, d = tree.n_features
        cdef double gap, distance
        if tree.depth & 1:
            nodes, parents = parents, nodes
        nodes[0] = 1
        for _level in range(tree.depth):
            nodes, parents, n_parents, count = parents, nodes, count, 0
            for i in range(2 * n_parents):
                node = 2 * parents[i >> 1] + (i & 1)
                box, distance = tree.boxes + 2 * d * node, 0
                for f in range(d):
                    gap = candidate[f] - min(max(candidate[f], box[f]), box[d + f])
                    distance += gap * gap
                nodes[count] = node
                count += distance < self.max_distances[node]
        self.n_listed[t] = count

    cdef inline void set_part_count(self, Py_ssize_t n_leaves) noexcept nogil:
        self.n_parts = min(1 + n_leaves // MIN_PART_LEAVES, <Py_ssize_t>MAX_LEAF_PARTS)

    cdef inline vdouble compute_distances(self, const double* point, Py_ssize_t i) noexcept nogil:
        """Return the exact squared distances from `point` to the rows from position i on."""
        cdef const TreeView* tree = &self.tree.view
        cdef vdouble difference, distances = splat_f64(0)
        cdef Py_ssize_t f
        for f in range(tree.n_features):
            difference = load_f64(tree.columns + f * tree.stride + i) - splat_f64(point[f])
            distances = distances + difference * difference
        return distances

    cdef inline void prefetch_leaf(self, Py_ssize_t t, Py_ssize_t entry) noexcept nogil:
        """Prefetch the leaf at position `entry` in candidate t's list, if there is one."""
        cdef IndexRange rows
        cdef Py_ssize_t f, n_bytes, stride = self.tree.view.stride
        if entry < self.n_listed[t]:
            rows = self.get_leaf_positions((<int32_t*>get_buffer(self.leaf_lists, t))[entry])
            n_bytes = get_length(rows) * sizeof(double)
            prefetch_values(self.tree_distances + rows.start, n_bytes)
            for f in range(self.rows.n_features):
                prefetch_values(self.tree.view.columns + f * stride + rows.start, n_bytes)

    cdef void evaluate_part(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t i, entry, t = task // self.n_parts, part = task % self.n_parts
        cdef Py_ssize_t count = self.n_listed[t]
        cdef const int32_t* leaves = <int32_t*>get_buffer(self.leaf_lists, t)
        cdef const double* candidate = self.candidates.get_point(t)
        cdef vdouble decrease, gain = splat_f64(0)
        cdef IndexRange rows
        for entry in range(count * part // self.n_parts, count * (part + 1) // self.n_parts):
            self.prefetch_leaf(t, entry + LEAF_LOOKAHEAD)
            rows = self.get_leaf_positions(leaves[entry])
            for i from rows.start <= i < rows.stop by DOUBLE_LANES:
                decrease = load_prefix_f64(self.tree_distances + i, rows.stop - i)
                decrease = max_f64(decrease - self.compute_distances(candidate, i), splat_f64(0))
                if self.tree_weights:
                    decrease = decrease * load_f64(self.tree_weights + i)
                gain = gain + decrease
        self.part_gains[task] = sum_lanes(gain)

    cdef int commit_candidate(self, Py_ssize_t best_candidate) except -1 nogil:
        cdef const int32_t* leaves = <int32_t*>get_buffer(self.leaf_lists, best_candidate)
        cdef Py_ssize_t entry, node, count = self.n_listed[best_candidate]
        self.best_candidate = best_candidate
        self.set_part_count(count)
        self.pool.run(
            <Task>TreeEvaluator.update_part, <void*>self, self.n_parts, count * LEAF_UPDATE_CYCLES
        )
        for entry in range(count):
            node = leaves[entry] >> 1
            while node and self.update_max_distance(node):
                node >>= 1
        self.refresh_sums(count)
        return CandidateEvaluator.commit_candidate(self, best_candidate)

    cdef void update_part(self, Py_ssize_t part, int worker) noexcept nogil:
        cdef const int32_t* leaves = <int32_t*>get_buffer(self.leaf_lists, self.best_candidate)
        cdef const double* center = self.candidates.get_point(self.best_candidate)
        cdef Py_ssize_t i, entry, lane, count = self.n_listed[self.best_candidate]
        cdef double values[DOUBLE_LANES]
        cdef vdouble old_distances, distances, maxima
        cdef IndexRange rows
        cdef unsigned mask
        for entry in range(count * part // self.n_parts, count * (part + 1) // self.n_parts):
            rows, maxima = self.get_leaf_positions(leaves[entry]), splat_f64(0)
            for i from rows.start <= i < rows.stop by DOUBLE_LANES:
                old_distances = load_prefix_f64(self.tree_distances + i, rows.stop - i)
                distances = min_f64(self.compute_distances(center, i), old_distances)
                maxima = max_f64(maxima, distances)
                mask = compare_less_f64(distances, old_distances)
                store_f64(values, distances)
                while mask:
                    lane = find_first_bit(mask)
                    mask &= mask - 1
                    self.tree_distances[i + lane] = values[lane]
                    self.set_min_distance(self.tree.view.order[i + lane], values[lane])
            self.max_distances[leaves[entry]] = -min_lanes(-maxima)

    cdef inline void set_min_distance(self, size_t row, double distance) noexcept nogil:
        """Store `distance`, and mark the sums above `row`. Concurrent tasks may set one flag."""
        cdef size_t node = row // ROW_BLOCK_SIZE
        cdef int level
        self.min_distances[row] = distance
        self.is_stale[0][node] = True
        for level in range(1, self.top_level + 1):
            node //= SUM_FANOUT
            if self.is_stale[level][node]:
                break
            self.is_stale[level][node] = True

    cdef int refresh_sums(self, Py_ssize_t n_changed_leaves) except -1 nogil:
        cdef Py_ssize_t n_tasks = self.level_sizes[SUM_TASK_LEVEL]
        if n_changed_leaves * SUM_FANOUT >= n_tasks:  # or else most tasks would be empty
            self.pool.run(
                <Task>TreeEvaluator.refresh_task, <void*>self, n_tasks,
                n_changed_leaves * LEAF_UPDATE_CYCLES,
            )
        self.refresh_sum(self.top_level, 0)
        return 0

    cdef void refresh_task(self, Py_ssize_t node, int worker) noexcept nogil:
        if self.is_stale[SUM_TASK_LEVEL][node]:
            self.refresh_sum(SUM_TASK_LEVEL, node)

    cdef void refresh_sum(self, int level, Py_ssize_t node) noexcept nogil:
        """Recompute `node`, of a `level` above 0, after its stale descendants."""
        cdef uint64_t flags[2]
        cdef Py_ssize_t half, child, first = node * SUM_FANOUT
        cdef double* children = self.sums[level - 1]
        cdef double total = 0
        memcpy(flags, self.is_stale[level - 1] + first, SUM_FANOUT)
        for half in range(2):
            while flags[half]:
                child = first + 8 * half + (find_first_bit64(flags[half]) >> 3)
                flags[half] &= flags[half] - 1
                if level == 1:
                    children[child] = self.compute_block_potential(child * ROW_BLOCK_SIZE)
                    self.is_stale[0][child] = False
                else:
                    self.refresh_sum(level - 1, child)
        for child from first <= child < first + SUM_FANOUT by 4:
            total += (children[child] + children[child + 1]) + (
                children[child + 2] + children[child + 3]
            )
        self.sums[level][node], self.is_stale[level][node] = total, False

    cdef double compute_potential(self) noexcept nogil:
        return self.sums[self.top_level][0]

    cdef Py_ssize_t find_block(self, double* remainder) noexcept nogil:
        cdef Py_ssize_t child, first, node = 0
        cdef int level
        for level in range(self.top_level - 1, -1, -1):
            first = node * SUM_FANOUT
            for child in range(first, first + SUM_FANOUT):
                if advance_cumsum(remainder, self.sums[level][child], child, &node):
                    break
            else:
                remainder[0] = INFINITY
        return node * ROW_BLOCK_SIZE
