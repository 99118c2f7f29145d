# Range search on the tree of kd_tree.pxi: finds the rows at distance < radius from given centers.
#
# A batch of centers traverses the tree together as a bit mask, and a center's bit is cleared at a
# node whose box is out of its range. The calling thread traverses the top levels and lists the
# subtrees that remain; the thread pool searches those.
#
# Uses: common/simd, common/constants, common/memory, common/index_ranges, common/thread_pool,
#   common/rows, common/exact, common/lane_distances, spatial/kd_tree, pairwise/metrics,
#   pairwise/panel, pairwise/pair_kernel

cdef enum:
    MAX_BATCH_CENTERS = 64  # centers. Correctness: one bit each in a uint64_t mask.
    MAX_LEAF_ROWS = 256  # rows. Correctness: sizes the stack arrays of the leaf scans.
    MAX_BATCH_VALUES = 1 << 20  # float64 values buffered for a batch's centers. Speed only.
    # Candidates tested serially before the batch's parallel search runs. Speed only.
    MAX_SERIAL_CANDIDATES = 4 * MAX_BATCH_CENTERS
    SUBTREE_LEVELS = 4  # levels below the root of one task's subtree. Speed only.
    SUBTREE_OVERHEAD_PAIRS = 4  # cost of visiting a row, in distances. Speed only.
    # Centers in range of a leaf from which the panel is used. It computes the distances to the
    # whole batch, but each several times faster. Speed only.
    PANEL_MIN_CENTERS = 9
    # A leaf is scanned by column if at least 1 / this of its rows are uncovered. Speed only.
    COLUMN_SCAN_SPEEDUP = 8
    # Features; the range in which packed rows are compared by `estimate_distance`. Correctness: a
    # row fills a vector on every CPU path, and RADIUS_BOX_MARGIN exceeds the rounding of its sum.
    MIN_ESTIMATED_FEATURES = 8
    MAX_ESTIMATED_FEATURES = 1 << 20

# Relative to the radius; absolute for cosine. Correctness: exceeds a panel's error of 1e-5.
cdef const double RADIUS_PANEL_MARGIN = 2e-5
# Relative. Correctness: exceeds the rounding error of a box distance and a row distance.
cdef const double RADIUS_BOX_MARGIN = 1e-9


cdef inline double estimate_distance(
    const char* row, bint is_float32, const double* center, Py_ssize_t d, const double* tail_mask,
    Metric metric,
) noexcept nogil:
    """Return `compute_row_distance` up to the order of its sum, without converting the row first.

    row : IN (d,), float32 if `is_float32`, else float64; d is at least DOUBLE_LANES
    center : IN (d,)
    tail_mask : IN (DOUBLE_LANES,); 1 in the lanes of the last vector that no other vector covers
    """
    cdef Py_ssize_t f, last = d - DOUBLE_LANES, itemsize = 4 if is_float32 else 8
    cdef bint is_manhattan = metric == MANHATTAN
    cdef vdouble total = load_f64(tail_mask) * compute_lane_terms(
        row + last * itemsize, is_float32, load_f64(center + last), is_manhattan
    )
    for f from 0 <= f < last by DOUBLE_LANES:
        total += compute_lane_terms(
            row + f * itemsize, is_float32, load_f64(center + f), is_manhattan
        )
    return finalize_distance(sum_lanes(total), metric)


cdef struct SubtreeTask:
    Py_ssize_t node
    uint64_t center_mask
    int64_t* neighbors  # this subtree's slice of `RadiusSearch.neighbors`
    Py_ssize_t n_neighbors


@cython.final
cdef class RadiusSearch(PairKernel):
    """Range queries and greedy covers. An instance supports any number of calls.

    rows : IN (n_samples, n_features), retained; finite, which the caller has checked
    metric : a key of METRICS
    split_features, tree_order, boxes : IN, retained; those of a built `KdTree` of `rows`,
        with fewer than MAX_LEAF_ROWS mean rows per leaf.
        Without `split_features`, `tree_order` must be None: the search is then a linear scan.
    Threads : one caller at a time; methods release the GIL and run on `pool`
    """

    cdef Metric metric
    cdef IndexRange tree_order, split_features
    cdef int depth, subtree_level
    cdef const double* boxes
    cdef bint has_upper_bounds  # whether a box also bounds its rows' distances from above
    cdef bint can_scan_columns  # whether leaves are consecutive rows that `scan_columns` accepts
    cdef bint can_estimate  # whether the rows are those that `estimate_distance` accepts
    cdef double* tail_mask  # its argument
    cdef double radius
    cdef IndexRange batch  # the row indices of the current centers
    cdef Py_ssize_t max_batch_size
    cdef Row centers[MAX_BATCH_CENTERS]
    cdef ThreadBuffers center_buffers  # one per position in the batch
    cdef SubtreeTask* subtrees
    cdef Py_ssize_t n_subtrees
    cdef int64_t* neighbors  # (n_samples,)
    # Valid only during `compute_cover`, and NULL during `query_radius`.
    cdef uint8_t* is_row_covered
    cdef uint8_t* is_node_covered  # whether all of a node's rows are covered

    def __init__(self, MatrixView rows, ThreadPool pool, metric, split_features, tree_order, boxes):
        PairKernel.__init__(self, rows, rows, metric, pool, MAX_BATCH_CENTERS)
        self.metric, self.depth = METRICS[metric], len(boxes).bit_length() - 2
        self.split_features = check_indices(split_features, 0 if rows.indptr else rows.n_features)
        self.tree_order = check_indices(tree_order, rows.n_samples)
        if (
            get_length(self.tree_order) != rows.n_samples
            or (tree_order is None) != (get_length(self.split_features) == 0)
            or not 0 <= self.depth <= MAX_TREE_DEPTH
            or rows.n_samples >> self.depth >= MAX_LEAF_ROWS
        ):
            raise ValueError(
                f"len(tree_order)={get_length(self.tree_order)} and len(boxes)={len(boxes)} "
                f"do not describe a tree of n_samples={rows.n_samples}"
            )
        cdef Py_ssize_t n_split_features = get_length(self.split_features)
        cdef Py_ssize_t n_box_values = (<Py_ssize_t>4 << self.depth) * n_split_features
        self.boxes = <double*>get_pointer(boxes, np.float64, n_box_values)
        self.owned_objects.append((split_features, tree_order, boxes))
        self.has_upper_bounds = n_split_features == rows.n_features and self.metric != COSINE
        self.can_estimate = (
            (rows.is_packed_float32 or rows.is_packed_float64)
            and rows.is_strided()
            and self.metric != COSINE
            and MIN_ESTIMATED_FEATURES <= rows.n_features <= MAX_ESTIMATED_FEATURES
        )
        self.tail_mask = <double*>self.allocate(DOUBLE_LANES, sizeof(double))
        cdef Py_ssize_t lane
        for lane in range(-rows.n_features & (DOUBLE_LANES - 1), DOUBLE_LANES):
            self.tail_mask[lane] = 1
        self.can_scan_columns = (
            not (n_split_features or self.can_estimate)
            and self.metric != COSINE
            and rows.is_strided()
            and rows.n_samples >> self.depth >= DOUBLE_LANES
            and (rows.has_packed_columns or rows.n_features < N_ACCUMULATORS)
        )
        self.subtree_level = max(0, self.depth - SUBTREE_LEVELS)
        self.max_batch_size = min(
            self.capacity, MAX_BATCH_CENTERS, 1 + MAX_BATCH_VALUES // (rows.max_nnz + 1)
        )
        self.center_buffers = self.allocate_buffers(
            self.max_batch_size, rows.max_nnz, sizeof(double)
        )
        self.subtrees = <SubtreeTask*>self.allocate(
            <Py_ssize_t>1 << self.subtree_level, sizeof(SubtreeTask)
        )
        self.neighbors = <int64_t*>self.allocate(rows.n_samples, sizeof(int64_t))

    def query_radius(self, int64_t row_index, double radius):
        """Return the indices of the rows at distance < `radius` from row `row_index`.

        Returns : int64 (n_neighbors,), in `tree_order`, owned by the caller
        """
        cdef Py_ssize_t t, n_neighbors = 0, n_samples = self.references.n_samples
        if not 0 <= row_index < n_samples:
            raise ValueError(f"row_index={row_index} must be between 0 and {n_samples - 1}")
        self.radius, self.is_row_covered, self.is_node_covered = radius, NULL, NULL
        self.batch = IndexRange(&row_index, 0, 0)
        with nogil:
            self.read_candidate(row_index)
            self.batch.stop += 1
            self.search_batch()
        for t in range(self.n_subtrees):
            n_neighbors += self.subtrees[t].n_neighbors
        out = np.empty(n_neighbors, np.int64)
        cdef int64_t* cursor = <int64_t*>get_address(out)
        for t in range(self.n_subtrees):
            n_neighbors = self.subtrees[t].n_neighbors
            memcpy(cursor, self.subtrees[t].neighbors, n_neighbors * sizeof(int64_t))
            cursor += n_neighbors
        return out

    def compute_cover(self, visit_order, double radius, Py_ssize_t max_centers):
        """Select each visited row as a center, unless an earlier center is at distance < `radius`.

        visit_order : IN int64 (n_visits,), row indices, borrowed for the call; None for all rows
        Returns : int64, the row indices of the first `max_centers` centers, owned by the caller
        """
        cdef IndexRange candidates = check_indices(visit_order, self.references.n_samples)
        cdef Py_ssize_t position, i, worker, n_tested = 0
        out = np.empty(min(get_length(candidates), max(max_centers, 1)), np.int64)
        is_row_covered = np.zeros(self.references.n_samples, np.uint8)
        is_node_covered = np.zeros(<Py_ssize_t>2 << self.depth, np.uint8)
        cdef int64_t* center_indices = <int64_t*>get_address(out)
        self.is_row_covered = <uint8_t*>get_address(is_row_covered)
        self.is_node_covered = <uint8_t*>get_address(is_node_covered)
        self.radius, self.batch = radius, IndexRange(center_indices, 0, 0)
        for worker in range(self.pool.size):
            # Invalidate the centers that an earlier call packed, possibly from the same address.
            (<DistancePanel>self.panels[worker]).loaded = self.batch
        with nogil:
            for position in range(get_length(candidates)):
                i = get_index(candidates, position)
                if self.is_row_covered[i]:
                    continue
                self.is_row_covered[i] = True
                if not self.is_row_within_radius(self.panels[0], i, self.get_batch_mask()):
                    self.read_candidate(i)
                    center_indices[self.batch.stop] = i
                    self.batch.stop += 1
                    if self.batch.stop >= max_centers:
                        break
                n_tested += 1
                if (
                    get_length(self.batch) == self.max_batch_size
                    or n_tested == MAX_SERIAL_CANDIDATES
                ):
                    self.pool.poll_interrupt(n_tested * get_length(self.batch) * self.pair_cycles)
                    self.search_batch()
                    self.batch.start, n_tested = self.batch.stop, 0
        return out[:self.batch.stop].copy()

    cdef inline void read_candidate(self, Py_ssize_t i) noexcept nogil:
        """Read row `i` into the first unused entry of `centers`, without extending the batch."""
        cdef int position = <int>get_length(self.batch)
        cdef double* buffer = <double*>get_buffer(self.center_buffers, position)
        self.centers[position] = self.references.read_row(i, buffer)

    cdef inline uint64_t get_batch_mask(self) noexcept nogil:
        cdef Py_ssize_t n_centers = get_length(self.batch)
        return ~<uint64_t>0 >> (MAX_BATCH_CENTERS - n_centers) if n_centers else 0

    cdef inline bint is_within_radius(self, Row row, uint64_t center_mask) noexcept nogil:
        """Return whether any center in `center_mask` is at distance < `radius` from `row`."""
        cdef int center
        while center_mask:
            center = find_first_bit64(center_mask)
            if compute_row_distance(row, self.centers[center], self.metric) < self.radius:
                return True
            center_mask &= center_mask - 1
        return False

    cdef inline bint is_row_within_radius(
        self, void* panel, Py_ssize_t i, uint64_t center_mask
    ) noexcept nogil:
        """`is_within_radius` for row i, which is read into the buffer of `panel` if necessary."""
        cdef double* buffer = (<DistancePanel>panel).reference_buffer
        if not self.can_estimate:
            return self.is_within_radius(self.references.read_row(i, buffer), center_mask)
        while center_mask:
            if self.compute_comparable_distance(
                panel, i, find_first_bit64(center_mask)
            ) < self.radius:
                return True
            center_mask &= center_mask - 1
        return False

    cdef inline double compute_comparable_distance(
        self, void* panel, Py_ssize_t i, int center
    ) noexcept nogil:
        """Return a distance from row i to `center` that is below `radius` iff the exact one is."""
        cdef double* buffer = (<DistancePanel>panel).reference_buffer
        cdef double distance
        if self.can_estimate:
            distance = estimate_distance(
                self.references.data + i * self.references.row_stride,
                self.references.is_packed_float32, self.centers[center].values,
                self.references.n_features, self.tail_mask, self.metric,
            )
            if fabs(distance - self.radius) > RADIUS_BOX_MARGIN * self.radius:
                return distance
        return compute_row_distance(
            self.references.read_row(i, buffer), self.centers[center], self.metric
        )

    cdef inline double compute_box_distance(
        self, Py_ssize_t node, int center, bint to_farthest
    ) noexcept nogil:
        """Return the distance from `center` to the nearest or farthest point of a node's box."""
        cdef Py_ssize_t f, d = get_length(self.split_features)
        cdef const double* box = self.boxes + 2 * d * node
        cdef double value, below, above, total = 0
        for f in range(d):
            value = self.centers[center].values[get_index(self.split_features, f)]
            below, above = box[f] - value, value - box[d + f]
            total += compute_term(
                min(below, above) if to_farthest else max(below, above, 0.0), self.metric
            )
        return finalize_distance(total, self.metric)

    cdef inline bint is_box_within_radius(self, Py_ssize_t node, int center) noexcept nogil:
        return self.has_upper_bounds and (
            self.compute_box_distance(node, center, True) * (1 + RADIUS_BOX_MARGIN) < self.radius
        )

    cdef inline IndexRange get_node_rows(self, Py_ssize_t node, int level) noexcept nogil:
        cdef Py_ssize_t position = node - (<Py_ssize_t>1 << level)
        return get_node_range(self.tree_order.indices, get_length(self.tree_order), position, level)

    cdef int search_batch(self) except -1 nogil:
        """List the subtrees in range of the batch, then search them in parallel."""
        cdef Py_ssize_t t, pairs_per_row = 0
        cdef Py_ssize_t subtree_size = get_length(self.tree_order) >> self.subtree_level
        self.n_subtrees = 0
        self.search_node(1, self.get_batch_mask(), NULL, 0)
        for t in range(self.n_subtrees):
            pairs_per_row += SUBTREE_OVERHEAD_PAIRS + popcount64(self.subtrees[t].center_mask)
        return self.pool.run(
            <Task>RadiusSearch.search_subtree, <void*>self, self.n_subtrees,
            pairs_per_row * self.pair_cycles * subtree_size,
        )

    cdef void search_subtree(self, Py_ssize_t t, int worker) noexcept nogil:
        cdef SubtreeTask subtree = self.subtrees[t]
        self.search_node(subtree.node, subtree.center_mask, &subtree, worker)
        self.subtrees[t] = subtree

    cdef void search_node(
        self, Py_ssize_t node, uint64_t center_mask, SubtreeTask* subtree, int worker
    ) noexcept nogil:
        """Search `node` recursively. If `subtree` is NULL, only append tasks to `subtrees`."""
        cdef uint64_t untested = center_mask
        cdef int center
        cdef double min_distance
        cdef Py_ssize_t first_row
        if self.is_node_covered and self.is_node_covered[node]:
            return
        while untested:
            center = find_first_bit64(untested)
            untested &= untested - 1
            min_distance = self.compute_box_distance(node, center, False)
            if min_distance * (1 - RADIUS_BOX_MARGIN) >= self.radius:
                center_mask ^= <uint64_t>1 << center
        if not center_mask:
            return
        # `node >> level` is nonzero from that level down.
        if not subtree and node >> self.subtree_level:
            first_row = self.get_node_rows(node, self.subtree_level).start
            self.subtrees[self.n_subtrees] = SubtreeTask(
                node, center_mask, self.neighbors + first_row, 0
            )
            self.n_subtrees += 1
        elif node >> self.depth and self.is_row_covered:
            self.cover_leaf(node, center_mask, self.panels[worker])
        elif node >> self.depth:
            self.collect_neighbors(node, subtree, self.panels[worker])
        else:
            self.search_node(2 * node, center_mask, subtree, worker)
            self.search_node(2 * node + 1, center_mask, subtree, worker)
            if self.is_node_covered:
                self.is_node_covered[node] = (
                    self.is_node_covered[2 * node] & self.is_node_covered[2 * node + 1]
                )

    cdef void collect_neighbors(
        self, Py_ssize_t leaf, SubtreeTask* subtree, void* panel
    ) noexcept nogil:
        """Append the leaf's rows within `radius` of `centers[0]` to `subtree.neighbors`."""
        cdef IndexRange rows = self.get_node_rows(leaf, self.depth)
        cdef Py_ssize_t r, n_rows = get_length(rows), n_neighbors = subtree.n_neighbors
        cdef int64_t* neighbors = subtree.neighbors
        cdef double distances[MAX_LEAF_ROWS]
        cdef double radius = self.radius
        if self.is_box_within_radius(leaf, 0):
            memcpy(neighbors + n_neighbors, rows.indices + rows.start, n_rows * sizeof(int64_t))
            subtree.n_neighbors += n_rows
            return
        if get_length(self.split_features):  # otherwise the rows are read sequentially
            prefetch_index_range(self.references, rows)
        # Two loops: in one, each store address would depend on the previous row's distance.
        if self.can_scan_columns:
            self.scan_columns(rows, 1, distances)
        else:
            for r in range(n_rows):
                distances[r] = self.compute_comparable_distance(panel, get_index(rows, r), 0)
        for r in range(n_rows):
            neighbors[n_neighbors] = get_index(rows, r)
            n_neighbors += distances[r] < radius
        subtree.n_neighbors = n_neighbors

    cdef void cover_leaf(self, Py_ssize_t leaf, uint64_t center_mask, void* panel) noexcept nogil:
        """Mark the leaf's rows within `radius` of a center in `center_mask` as covered."""
        cdef int64_t indices[MAX_LEAF_ROWS]
        cdef IndexRange block, rows = self.get_node_rows(leaf, self.depth)
        cdef IndexRange uncovered = IndexRange(&indices[0], 0, 0)
        cdef Py_ssize_t b, r, n_covered = 0
        cdef bint is_covered
        cdef bint covers_box = self.is_box_within_radius(leaf, find_first_bit64(center_mask))
        cdef bint use_panel = not covers_box and popcount64(center_mask) >= PANEL_MIN_CENTERS
        for r in range(get_length(rows)):
            indices[uncovered.stop] = get_index(rows, r)
            uncovered.stop += not self.is_row_covered[get_index(rows, r)]
        if self.can_scan_columns and COLUMN_SCAN_SPEEDUP * uncovered.stop >= get_length(rows):
            self.cover_leaf_by_column(leaf, center_mask)
            return
        if get_length(self.split_features) and not covers_box:
            prefetch_index_range(self.references, uncovered)
        for b in range(ceil_div(get_length(uncovered), self.block_size)):
            block = slice_range(uncovered, b * self.block_size, self.block_size)
            if use_panel:
                (<DistancePanel>panel).load_queries(self.batch)
                (<DistancePanel>panel).compute_block(block)
            for r in range(get_length(block)):
                if use_panel:
                    is_covered = self.is_within_radius_by_panel(
                        <DistancePanel>panel, block, r, center_mask
                    )
                else:
                    is_covered = covers_box or self.is_row_within_radius(
                        panel, get_index(block, r), center_mask
                    )
                n_covered += is_covered
                self.is_row_covered[get_index(block, r)] = is_covered
        self.is_node_covered[leaf] = n_covered == get_length(uncovered)

    cdef void cover_leaf_by_column(self, Py_ssize_t leaf, uint64_t center_mask) noexcept nogil:
        cdef double distances[MAX_LEAF_ROWS]
        cdef IndexRange rows = self.get_node_rows(leaf, self.depth)
        cdef uint8_t* is_covered = self.is_row_covered + rows.start
        cdef uint8_t all_covered = True
        cdef double radius = self.radius
        cdef Py_ssize_t r
        self.scan_columns(rows, center_mask, distances)
        for r in range(get_length(rows)):
            is_covered[r] |= distances[r] < radius
            all_covered &= is_covered[r]
        self.is_node_covered[leaf] = all_covered

    cdef void scan_columns(self, IndexRange rows, uint64_t center_mask, double* out) noexcept nogil:
        """Find each row's least distance to a center in `center_mask`, with one row per lane.

        The bits are those of `compute_row_distance`. Requires `can_scan_columns`.

        out : OUT (get_length(rows),)
        """
        cdef double columns[N_ACCUMULATORS][MAX_LEAF_ROWS]
        cdef Py_ssize_t f, n_rows = get_length(rows), stride = self.references.stride
        cdef const char* data = self.references.get_row_address(rows.start)
        if not self.references.has_packed_columns:
            for f in range(self.references.n_features):
                self.references.read_column(rows.start, n_rows, f, columns[f])
            data, stride = <char*>columns, sizeof(columns[0])
        elif self.references.format == FLOAT32:
            self.scan_vectors(data, stride, True, n_rows, center_mask, out)
            return
        self.scan_vectors(data, stride, False, n_rows, center_mask, out)

    cdef inline void scan_vectors(
        self, const char* columns, Py_ssize_t stride, bint is_float32, Py_ssize_t n_rows,
        uint64_t center_mask, double* out,
    ) noexcept nogil:
        """The loop of `scan_columns`. Inlining specializes it for a constant `is_float32`."""
        cdef Py_ssize_t r, f, start, d = self.references.n_features
        cdef Py_ssize_t itemsize = sizeof(float) if is_float32 else sizeof(double)
        cdef uint64_t untested
        cdef const char* lanes
        cdef const double* center
        cdef vdouble least
        for start from 0 <= start < n_rows by DOUBLE_LANES:
            r = min(start, n_rows - DOUBLE_LANES)  # the last vector overlaps the one before
            lanes, least, untested = columns + r * itemsize, splat_f64(INFINITY), center_mask
            if d >= N_ACCUMULATORS and start * itemsize % CACHE_LINE == 0:
                for f in range(d):  # hardware prefetchers cannot track one stream for each column
                    prefetch(lanes + f * stride + 2 * CACHE_LINE)
            while untested:
                center = self.centers[find_first_bit64(untested)].values
                untested &= untested - 1
                least = min_f64(
                    least,
                    compute_lane_distances(lanes, stride, is_float32, center, d, True)
                    if self.metric == MANHATTAN
                    else compute_lane_distances(lanes, stride, is_float32, center, d, False),
                )
            store_f64(out + r, sqrt_f64(least) if self.metric == EUCLIDEAN else least)

    cdef inline bint is_within_radius_by_panel(
        self, DistancePanel panel, IndexRange block, Py_ssize_t r, uint64_t center_mask
    ) noexcept nogil:
        """Test row `r` of the panel's last block, exactly if a distance is within the margin."""
        cdef const double* distances = panel.get_distances(r)
        cdef double margin = RADIUS_PANEL_MARGIN * (1 if self.metric == COSINE else self.radius)
        cdef double inner_radius = self.radius - margin, outer_radius = self.radius + margin
        cdef int64_t n_inner = 0, n_outer = 0
        cdef Py_ssize_t q
        for q in range(get_length(self.batch)):
            n_inner += distances[q] < inner_radius
            n_outer += distances[q] < outer_radius
        return n_inner > 0 or (
            n_outer > 0 and self.is_within_radius(panel.read_reference(block, r), center_mask)
        )
