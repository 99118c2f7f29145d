# Assigns each row to the cluster of least `cost + price`. Such labels have the minimum total cost
# for their cluster sizes.
#
# A row's *delta* to a cluster is its cost there minus its cost in its own cluster. Its *exit price*
# is the least `delta + price` among the other clusters: the row keeps its label while its own
# cluster's price is no higher. Prices only rise, so an old exit price remains a lower bound.
#
# The screen bounds each cost from below. Only the clusters that may be among a row's best two get
# an exact cost, so neither the label nor the exit price depends on the screen's rounding.
#
# Uses: common/simd, common/memory, common/sorting, common/thread_pool, common/index_lists,
#   common/rows, common/row_kernel, common/exact, screen/screen, screen/error_bounds,
#   screen/packing, screen/microkernels, kmeans/nearest, constrained/costs

cdef struct RowState:
    double cost  # in the row's own cluster
    double exit_price


cdef struct ClusterChoice:
    KeyIndex rank  # `cost + price`, and the cluster; -1 for the row's own, which so wins a tie
    double cost
    int32_t cluster


cdef inline vfloat clip_negative(vfloat values) noexcept nogil:
    """Replace negative values and NaN with 0."""
    return select_f32(less_f32(splat_f32(0), values), values, splat_f32(0))


@cython.final
cdef class PricedAssignment(RowKernel):
    """The labels of the screen's rows for `centers` and `prices`. Requires validated values.

    Threads : one caller at a time; runs on `pool` without the GIL
    """

    cdef Screen screen
    cdef PanelPacker packer
    cdef AssignmentCosts costs
    cdef PointBuffer centers
    cdef Py_ssize_t n_clusters, n_padded  # as in `costs`
    cdef double* prices  # (n_padded + 1,); entry `n_clusters` is free for the caller
    cdef object label_array
    cdef int32_t* labels  # (round_up(n_samples, LANES),), the data of `label_array`
    cdef int32_t* second_labels  # (n_samples,), each row's second choice when it was last assigned
    cdef RowState* states  # (n_samples,)
    cdef bint has_new_centers  # `states` belong to other centers
    cdef ThreadBuffers score_buffers  # float32 (LANES, round_up(n_clusters, LANES))

    def __init__(self, Screen screen not None, Py_ssize_t n_clusters):
        RowKernel.__init__(self, screen.rows, screen.pool)
        cdef Py_ssize_t n = self.rows.n_samples
        self.screen, self.costs = screen, AssignmentCosts(self.rows, self.pool, n_clusters)
        self.centers = self.costs.centers
        self.packer = PanelPacker(screen, self.centers)
        self.n_clusters, self.n_padded = n_clusters, self.costs.n_padded
        self.prices = <double*>self.allocate(self.n_padded + 1, sizeof(double))
        self.label_array = np.zeros(round_up(n, LANES), np.int32)
        self.labels = <int32_t*>get_address(self.label_array)
        self.second_labels = <int32_t*>self.allocate(n, sizeof(int32_t))
        self.states = <RowState*>self.allocate(n, sizeof(RowState))
        self.score_buffers = self.allocate_buffers(
            self.pool.size, LANES * round_up(n_clusters, LANES), sizeof(float)
        )

    cdef int assign_rows(self, bint has_new_centers) except -1 nogil:
        """Update `labels` and `states`. In a tie a row keeps its label, or else takes the lowest.

        has_new_centers : False promises that `centers` are unchanged, and that no price has fallen
        """
        self.has_new_centers = has_new_centers
        if has_new_centers:
            self.costs.pack_centers()
            self.packer.pack(NULL)
        cdef double cycles = 100 + self.packer.n_panels * (8 + self.screen.estimate_panel_cycles())
        return self.run_chunks(<Task>PricedAssignment.assign_chunk, cycles)

    cdef void assign_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef int32_t positions[MAX_CHUNK_SIZE + LIST_PADDING]
        cdef Py_ssize_t i, start, entry, n_rows = 0, first = chunk * self.chunk_size
        cdef Py_ssize_t width = round_up(self.n_clusters, LANES)
        cdef float* scores = <float*>get_buffer(self.score_buffers, worker)
        cdef float* row_scores
        for i in range(first, self.get_chunk_end(chunk)):
            positions[n_rows] = i - first
            n_rows += (
                self.has_new_centers or self.states[i].exit_price < self.prices[self.labels[i]]
            )
        if not n_rows:
            return
        pad_index_list(positions, n_rows)
        cdef EncodedRows codes = self.screen.encode_chunk(chunk, positions, n_rows, worker)
        for start from 0 <= start < n_rows by LANES:
            score_batch(
                &self.packer.packed, &codes, positions + start,
                min(n_rows - start, <Py_ssize_t>LANES), 0, width, scores,
            )
            for entry in range(start, min(start + LANES, n_rows)):
                row_scores = scores + (entry - start) * width
                self.bound_distances(row_scores, &codes, positions[entry])
                self.select_label(first + positions[entry], row_scores, worker)

    cdef inline void bound_distances(
        self, float* scores, const EncodedRows* codes, Py_ssize_t position
    ) noexcept nogil:
        """Apply steps 2 and 3 of error_bounds.pxi to the row at `position`.

        scores : INOUT (round_up(n_clusters, LANES),); then lower bounds on its squared distances,
            in code units
        """
        cdef ErrorBound shared = self.packer.error_bound
        cdef vfloat error = splat_f32(shared.rounding * codes.norms[position] + UNDERFLOW_MARGIN)
        cdef vfloat bounds, factor = splat_f32(1 / shared.growth)
        cdef const float* center_errors = self.packer.packed.errors
        cdef Py_ssize_t j, k = self.n_clusters
        for j from 0 <= j < k by LANES:
            bounds = clip_negative((load_f32(scores + j) - error) * factor)
            if shared.is_quantized:
                bounds = sqrt_f32(bounds) - splat_f32(codes.errors[position])
                bounds = clip_negative(bounds - load_f32(center_errors + j))
                bounds = bounds * bounds
            store_f32(scores + j, bounds)

    cdef inline ClusterChoice evaluate_cluster(
        self, Row row, double weight, int32_t j
    ) noexcept nogil:
        cdef ClusterChoice choice
        choice.cost, choice.cluster = self.centers.compute_distance(row, j) * weight, j
        choice.rank = KeyIndex(choice.cost + self.prices[j], j)
        return choice

    cdef void select_label(self, Py_ssize_t i, const float* bounds, int worker) noexcept nogil:
        """Assign row i. `bounds` is the result of `bound_distances`."""
        cdef Row row = self.read_row(i, worker)
        cdef double weight = self.rows.get_weight(i), scale = self.screen.transform.scale
        cdef const double* prices = self.prices
        cdef Py_ssize_t first, j, k = self.n_clusters
        cdef int32_t label = self.labels[i], guess = self.second_labels[i]
        cdef vdouble keys, factor = splat_f64(weight / scale / scale)
        cdef unsigned mask
        if guess == label:
            guess = (label + 1) % k
        cdef ClusterChoice choice, best = self.evaluate_cluster(row, weight, label)
        cdef ClusterChoice second = self.evaluate_cluster(row, weight, guess)
        best.rank.index = -1
        if is_before(second.rank, best.rank):
            best, second = second, best
        for first from 0 <= first < k by DOUBLE_LANES:
            keys = load_widened(bounds + first) * factor + load_f64(prices + first)
            mask = ~compare_less_f64(splat_f64(second.rank.key), keys)
            mask &= make_prefix_mask(DOUBLE_LANES)
            while mask:
                j, mask = first + find_first_bit(mask), mask & (mask - 1)
                if j < k and j != label and j != guess:
                    choice = self.evaluate_cluster(row, weight, j)
                    if is_before(choice.rank, best.rank):
                        best, second = choice, best
                    elif is_before(choice.rank, second.rank):
                        second = choice
        self.labels[i], self.second_labels[i] = best.cluster, second.cluster
        self.states[i] = RowState(best.cost, second.cost - best.cost + prices[second.cluster])

    cdef inline void update_state(self, Py_ssize_t i, double* costs) noexcept nogil:
        """Set `states[i]` for `labels[i]`.

        costs : INOUT (n_padded,), the row's costs; then its deltas, INFINITY for its own cluster
        """
        cdef Py_ssize_t j
        cdef double cost = costs[self.labels[i]]
        cdef vdouble deltas, minima = splat_f64(INFINITY)
        costs[self.labels[i]] = INFINITY
        for j from 0 <= j < self.n_padded by DOUBLE_LANES:
            deltas = load_f64(costs + j) - splat_f64(cost)
            store_f64(costs + j, deltas)
            minima = min_f64(minima, deltas + load_f64(self.prices + j))
        self.states[i] = RowState(cost, min_lanes(minima))
