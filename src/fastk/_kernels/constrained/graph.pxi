# The graph of clusters. Edge (a, b) is the row of a with the least delta to b (see pricing.pxi).
#
# Only the edges that a short path can use are stored. A cluster's rows start in its *reserve*, a
# heap by exit price, and its edges come from the *active* rows taken from that heap. The invariant:
# for every row of a and every cluster b, either a stored edge (a, b) has no larger delta, or
# `delta + prices[b] >= threshold`. Rising prices preserve it. A search that reaches a cluster's
# threshold calls `expand_node`, which raises it. An edge whose row has left keeps its delta as a
# lower bound, until a search needs it and calls `refresh_edge`.
#
# Uses: common/simd, common/memory, common/sorting, common/thread_pool, kmeans/nearest,
#   constrained/costs, constrained/pricing

from libc.float cimport DBL_MAX

cdef enum:
    NO_ROW = -1

    # These six select among assignments of equal cost, so each affects results.
    INITIAL_ACTIVE_ROWS = 16  # rows of each cluster; an expansion doubles them
    INITIAL_EDGE_LIMIT = 32  # edges of each cluster; an expansion doubles it
    EDGE_BUDGET = 1 << 21  # edges of all clusters, beyond one for each row
    MIN_PREFIXED_ROWS = 1024  # active rows; a shorter list gets no `ListPrefix`
    PREFIX_SIZE = 128  # rows of a new `ListPrefix`, at most
    N_PREFIXES = 4093  # entries of their direct-mapped cache

    MIN_SLICE_SIZE = 16  # rows that one task merges into a node's edges. Speed only.
    MAX_SLICE_SIZE = 128  # likewise; bounds the time between checks for Ctrl-C. Speed only.


cdef struct Edge:
    double delta
    int32_t target, row


cdef struct ListPrefix:
    # Each active row of `source` with a delta to `target` of at most `max_delta` was pushed to the
    # front of its list after `n_pushed` other pushes. This saves scans of many tied duplicates.
    double max_delta
    Py_ssize_t n_pushed
    int32_t source, target


cdef struct Node:
    KeyIndex* reserve  # (n_reserved,), a max-heap of (-exit_price, row)
    Edge* edges  # (max_edges,)
    Py_ssize_t n_reserved, n_active, n_edges, edge_limit
    Py_ssize_t n_activated  # rows taken from the reserve, including those that have left since
    Py_ssize_t n_pushed  # insertions at the front of the active list
    int32_t first_active  # the head of a list through `next_active`
    double threshold


cdef inline bint is_sampled(Py_ssize_t i, uint32_t max_hash) noexcept nogil:
    """Select rows by Fibonacci hashing, which spreads a sample evenly over periodic data too."""
    return <uint32_t>(<uint32_t>i * 2654435769u) <= max_hash


cdef inline void merge_dense_edges(
    double* edges, Py_ssize_t n_padded, const double* deltas, const double* rows, int32_t row
) noexcept nogil:
    """Replace each edge for which `deltas` is lower.

    edges : INOUT (2, n_padded), deltas and row indices
    deltas, rows : IN (n_padded,); a NULL `rows` means `row` for all
    """
    cdef vdouble new, old, indices
    cdef Py_ssize_t j
    for j from 0 <= j < n_padded by DOUBLE_LANES:
        new, old = load_f64(deltas + j), load_f64(edges + j)
        indices = load_f64(rows + j) if rows else splat_f64(row)
        indices = select_less_f64(new, old, indices, load_f64(edges + n_padded + j))
        store_f64(edges + n_padded + j, indices)
        store_f64(edges + j, select_less_f64(new, old, new, old))


@cython.final
cdef class ClusterGraph(BufferOwner):
    """Call order: `sample_rows`, `build_nodes`, then the other methods, while prices only rise.

    Threads : one caller at a time, without the GIL; runs on the assignment's pool
    """

    cdef PricedAssignment assignment
    cdef Node* nodes  # (n_clusters,)
    cdef Py_ssize_t max_edges  # of one node
    cdef KeyIndex* reserves  # (n_samples,), partitioned among the nodes
    cdef int32_t* next_active  # (n_samples,)
    # One node's edges to all clusters: float64 (n_padded,) deltas, then (n_padded,) row indices.
    cdef ThreadBuffers dense_edges
    cdef int32_t* listed_rows  # (pool.size * MAX_SLICE_SIZE,), the rows that `merge_slice` reads
    cdef ListPrefix* prefixes  # (n_prefixes,); an unused entry has `source == target`
    cdef Py_ssize_t n_prefixes
    cdef Py_ssize_t n_listed, n_slices
    cdef ThreadBuffers edge_heaps  # KeyIndex (max_edges + 1,)

    def __init__(self, PricedAssignment assignment not None):
        cdef Py_ssize_t j, k = assignment.n_clusters, n = assignment.rows.n_samples
        cdef int n_workers = assignment.pool.size
        self.assignment = assignment
        self.max_edges = min(k, ceil_div(EDGE_BUDGET + n, k))
        self.nodes = <Node*>self.allocate(k, sizeof(Node))
        cdef Edge* edges = <Edge*>self.allocate(k, self.max_edges * sizeof(Edge))
        for j in range(k):
            self.nodes[j].edges = edges + j * self.max_edges
        self.reserves = <KeyIndex*>self.allocate(n, sizeof(KeyIndex))
        self.next_active = <int32_t*>self.allocate(n, sizeof(int32_t))
        self.dense_edges = self.allocate_buffers(n_workers, 2 * assignment.n_padded, sizeof(double))
        self.listed_rows = <int32_t*>self.allocate(n_workers * MAX_SLICE_SIZE, sizeof(int32_t))
        self.n_prefixes = min(k * k, <Py_ssize_t>N_PREFIXES)
        self.prefixes = <ListPrefix*>self.allocate(self.n_prefixes, sizeof(ListPrefix))
        self.edge_heaps = self.allocate_buffers(n_workers, self.max_edges + 1, sizeof(KeyIndex))

    cdef void sample_rows(self, Py_ssize_t stride, const int64_t* sizes) noexcept nogil:
        """Put about one row in `stride` in its cluster's reserve. No other row will move.

        sizes : IN (n_clusters,), the number of rows with each label
        """
        cdef Py_ssize_t i, j, start = 0
        cdef uint32_t max_hash = 0xffffffffu // stride
        cdef const int32_t* labels = self.assignment.labels
        cdef const RowState* states = self.assignment.states
        cdef Node* node
        for j in range(self.assignment.n_clusters):
            self.nodes[j].reserve, self.nodes[j].n_reserved = self.reserves + start, 0
            start += sizes[j]
        for i in range(self.assignment.rows.n_samples):
            if is_sampled(i, max_hash):
                node = self.nodes + labels[i]
                node.reserve[node.n_reserved] = KeyIndex(-states[i].exit_price, i)
                node.n_reserved += 1

    cdef int build_nodes(self) except -1 nogil:
        cdef Py_ssize_t k = self.assignment.n_clusters
        cdef double cycles = k * INITIAL_ACTIVE_ROWS * self.assignment.costs.estimate_row_cycles()
        memset(self.prefixes, 0, self.n_prefixes * sizeof(ListPrefix))
        return self.assignment.pool.run(
            <Task>ClusterGraph.build_node, <void*>self, k, cycles + self.assignment.rows.n_samples
        )

    cdef void build_node(self, Py_ssize_t a, int worker) noexcept nogil:
        cdef Node* node = self.nodes + a
        cdef int32_t rows[INITIAL_ACTIVE_ROWS]
        cdef Py_ssize_t entry
        build_heap(node.reserve, node.n_reserved)
        node.n_active, node.n_activated, node.first_active = 0, 0, NO_ROW
        node.edge_limit = min(<Py_ssize_t>INITIAL_EDGE_LIMIT, self.max_edges)
        self.activate_rows(node, INITIAL_ACTIVE_ROWS)
        cdef int32_t row = node.first_active
        for entry in range(node.n_active):
            rows[entry], row = row, self.next_active[row]
        self.merge_rows(rows, node.n_active, self.clear_dense_edges(worker), worker)
        self.store_edges(node, worker)

    cdef const double* expand_node(self, Py_ssize_t a) except NULL nogil:
        """Double the activated rows and the edge limit of cluster a, and recompute its edges.

        Returns : (n_clusters,), the least delta of an active row to each cluster, up to the
            reserve's threshold but without the edge limit; valid until the next call
        """
        cdef Node* node = self.nodes + a
        node.edge_limit = min(2 * node.edge_limit, self.max_edges)
        self.activate_rows(node, node.n_activated)
        self.update_edges(node, node.n_active)
        return <double*>get_buffer(self.dense_edges, 0)

    cdef inline double get_reserve_threshold(self, const Node* node) noexcept nogil:
        return -node.reserve[0].key if node.n_reserved else INFINITY

    cdef inline void push_active(self, Node* node, int32_t row) noexcept nogil:
        self.next_active[row], node.first_active = node.first_active, row
        node.n_active, node.n_pushed = node.n_active + 1, node.n_pushed + 1

    cdef void activate_rows(self, Node* node, Py_ssize_t count) noexcept nogil:
        """Activate up to `count` rows, and discard the edges, which the caller must recompute."""
        cdef Py_ssize_t _row
        for _row in range(min(count, node.n_reserved)):
            self.push_active(node, node.reserve[0].index)
            node.n_reserved, node.n_activated = node.n_reserved - 1, node.n_activated + 1
            sift_down(node.reserve, node.n_reserved, 0, node.reserve[node.n_reserved])
        node.n_edges, node.threshold = 0, self.get_reserve_threshold(node)

    cdef int update_edges(self, Node* node, Py_ssize_t count) except -1 nogil:
        """Add the first `count` active rows to the edges. Slices merge in order, as rows do."""
        cdef Py_ssize_t j, n_padded = self.assignment.n_padded
        cdef int32_t row = node.first_active
        cdef int n_workers = self.assignment.pool.size
        cdef double* deltas = self.clear_dense_edges(0)
        cdef const double* other
        for j in range(node.n_edges):
            deltas[node.edges[j].target] = node.edges[j].delta
            deltas[n_padded + node.edges[j].target] = node.edges[j].row
        while count:
            self.n_listed = 0
            while count and self.n_listed < n_workers * MAX_SLICE_SIZE:
                self.listed_rows[self.n_listed] = row
                self.n_listed += self.assignment.states[row].exit_price <= node.threshold
                row, count = self.next_active[row], count - 1
            self.n_slices = min(max(self.n_listed // MIN_SLICE_SIZE, 1), n_workers)
            self.assignment.pool.run(
                <Task>ClusterGraph.merge_slice, <void*>self, self.n_slices,
                self.n_listed * self.assignment.costs.estimate_row_cycles(),
            )
            for j in range(1, self.n_slices):
                other = <double*>get_buffer(self.dense_edges, j)
                merge_dense_edges(deltas, n_padded, other, other + n_padded, NO_ROW)
        self.store_edges(node, 0)
        return 0

    cdef void merge_slice(self, Py_ssize_t index, int worker) noexcept nogil:
        """Merge a slice of `listed_rows` into `dense_edges[index]`, cleared unless index is 0."""
        cdef Py_ssize_t start = self.n_listed * index // self.n_slices
        cdef Py_ssize_t end = self.n_listed * (index + 1) // self.n_slices
        if index:
            self.clear_dense_edges(index)
        self.merge_rows(
            self.listed_rows + start, end - start, <double*>get_buffer(self.dense_edges, index),
            worker,
        )

    cdef double* clear_dense_edges(self, int index) noexcept nogil:
        cdef double* deltas = <double*>get_buffer(self.dense_edges, index)
        cdef Py_ssize_t j, n_padded = self.assignment.n_padded
        for j from 0 <= j < n_padded by DOUBLE_LANES:
            store_f64(deltas + j, splat_f64(INFINITY))
        return deltas

    cdef void merge_rows(
        self, const int32_t* rows, Py_ssize_t count, double* edges, int worker
    ) noexcept nogil:
        """Update the states of `rows` (count,), and merge their deltas into the dense `edges`."""
        cdef Py_ssize_t start, entry, size, n_padded = self.assignment.n_padded
        cdef double* costs
        for start from 0 <= start < count by COST_BATCH_SIZE:
            size = min(count - start, <Py_ssize_t>COST_BATCH_SIZE)
            costs = self.assignment.costs.compute_costs(rows + start, size, worker)
            for entry in range(start, start + size):
                self.assignment.update_state(rows[entry], costs)
                merge_dense_edges(edges, n_padded, costs, NULL, rows[entry])
                costs += n_padded

    cdef void store_edges(self, Node* node, int worker) noexcept nogil:
        """Keep the `dense_edges` up to the threshold; lower it if they exceed the edge limit."""
        cdef Py_ssize_t first, j, entry, count = 0, n_padded = self.assignment.n_padded
        cdef const double* deltas = <double*>get_buffer(self.dense_edges, worker)
        cdef const double* prices = self.assignment.prices
        cdef KeyIndex* heap = <KeyIndex*>get_buffer(self.edge_heaps, worker)
        cdef KeyIndex candidate
        cdef vdouble limit = splat_f64(min(node.threshold, DBL_MAX))
        cdef unsigned mask
        for first from 0 <= first < n_padded by DOUBLE_LANES:
            mask = ~compare_less_f64(limit, load_f64(deltas + first) + load_f64(prices + first))
            mask &= make_prefix_mask(DOUBLE_LANES)
            while mask:
                j, mask = first + find_first_bit(mask), mask & (mask - 1)
                candidate = KeyIndex(deltas[j] + prices[j], j)
                if count <= node.edge_limit:
                    heap[count] = candidate
                    count += 1
                    if count > node.edge_limit:
                        build_heap(heap, count)
                elif candidate.key < heap[0].key:
                    sift_down(heap, count, 0, candidate)
        if count > node.edge_limit:  # the root is the cheapest edge that is omitted
            node.threshold = heap[0].key
            heap, count = heap + 1, count - 1
        for entry in range(count):
            j = heap[entry].index
            node.edges[entry] = Edge(deltas[j], j, <int32_t>deltas[n_padded + j])
        node.n_edges = count

    cdef inline double compute_delta(self, int32_t row, Py_ssize_t b, double limit) noexcept nogil:
        """Return the row's delta to b, or INFINITY if its exit price is above `limit`."""
        if self.assignment.states[row].exit_price > limit:
            return INFINITY
        return self.assignment.costs.compute_cost(row, b, 0) - self.assignment.states[row].cost

    cdef inline ListPrefix* get_prefix(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        return self.prefixes + (a * self.assignment.n_clusters + b) % self.n_prefixes

    cdef Py_ssize_t get_scan_length(self, Py_ssize_t a, Py_ssize_t b, double delta) noexcept nogil:
        """Return how many leading active rows of a include all with at most `delta` to b."""
        cdef ListPrefix* prefix = self.get_prefix(a, b)
        if prefix.source == a and prefix.target == b and delta <= prefix.max_delta:
            return min(self.nodes[a].n_pushed - prefix.n_pushed, self.nodes[a].n_active)
        return self.nodes[a].n_active

    cdef void create_prefix(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """Move the active rows of a with the least deltas to b to the front of their list."""
        cdef KeyIndex heap[PREFIX_SIZE]
        cdef Py_ssize_t entry, n_pushed = self.nodes[a].n_pushed
        cdef int32_t row = self.nodes[a].first_active
        cdef double delta, max_delta = -INFINITY
        for entry in range(PREFIX_SIZE):
            heap[entry] = KeyIndex(INFINITY, NO_ROW)
        while row != NO_ROW:
            delta = self.compute_delta(row, b, heap[0].key + self.assignment.prices[b])
            if delta < heap[0].key:
                sift_down(heap, PREFIX_SIZE, 0, KeyIndex(delta, row))
            row = self.next_active[row]
        for entry in range(PREFIX_SIZE):  # any number of rows may tie with the root
            if heap[entry].key < heap[0].key:
                max_delta = max(max_delta, heap[entry].key)
        self.gather_rows(a, b, max_delta, PREFIX_SIZE)
        self.get_prefix(a, b)[0] = ListPrefix(max_delta, n_pushed, a, b)

    cdef Py_ssize_t gather_rows(
        self, Py_ssize_t a, Py_ssize_t b, double delta, Py_ssize_t max_count
    ) noexcept nogil:
        """Move the active rows of a with at most `delta` to b to the front of their list.

        Returns : their number, at most `max_count`; at least 1 if `delta` is that of an edge
        """
        cdef Node* node = self.nodes + a
        cdef double limit = delta + self.assignment.prices[b]
        cdef int32_t row, gathered = NO_ROW, last = NO_ROW
        cdef int32_t* link = &node.first_active
        cdef Py_ssize_t count = 0, n_remaining = self.get_scan_length(a, b, delta)
        while n_remaining and count < max_count:
            row, n_remaining = link[0], n_remaining - 1
            if self.compute_delta(row, b, limit) <= delta:
                link[0] = self.next_active[row]
                self.next_active[row], gathered = gathered, row
                last = last if count else row
                count += 1
            else:
                link = self.next_active + row
        if count:
            self.next_active[last], node.first_active = node.first_active, gathered
        node.n_pushed += count
        return count

    cdef int move_rows(self, Py_ssize_t a, Py_ssize_t b, Py_ssize_t count) except -1 nogil:
        """Move the first `count` active rows of a to b, and add them to the edges of b."""
        cdef Node* node = self.nodes + a
        cdef Py_ssize_t _row
        cdef int32_t row
        for _row in range(count):
            row = node.first_active
            node.first_active, node.n_active = self.next_active[row], node.n_active - 1
            self.assignment.labels[row], self.assignment.states[row].exit_price = b, -INFINITY
            self.push_active(self.nodes + b, row)
        return self.update_edges(self.nodes + b, count)

    cdef int refresh_edge(self, Py_ssize_t a, Edge* edge) except -1 nogil:
        """If the edge's row has left a, take the next best; beyond the threshold, INFINITY."""
        cdef Node* node = self.nodes + a
        if self.assignment.labels[edge.row] == a:
            return 0
        cdef double old_delta = edge.delta
        cdef Py_ssize_t length = self.get_scan_length(a, edge.target, old_delta)
        self.scan_rows(node, edge, old_delta, length)
        if self.get_scan_length(a, edge.target, edge.delta) > length:
            length = node.n_active
            self.scan_rows(node, edge, old_delta, length)
        if length == node.n_active >= MIN_PREFIXED_ROWS and old_delta < edge.delta < INFINITY:
            self.create_prefix(a, edge.target)
        return self.assignment.pool.poll_interrupt(length)

    cdef void scan_rows(
        self, const Node* node, Edge* edge, double min_delta, Py_ssize_t count
    ) noexcept nogil:
        """Set `edge` to the best of the first `count` active rows; none is below `min_delta`."""
        cdef double delta, limit = node.threshold, price = self.assignment.prices[edge.target]
        cdef int32_t row = node.first_active
        edge.delta = INFINITY
        while count and edge.delta > min_delta:
            delta = self.compute_delta(row, edge.target, limit)
            if delta < edge.delta and delta + price <= limit:
                edge.delta, edge.row, limit = delta, row, delta + price
            row, count = self.next_active[row], count - 1
