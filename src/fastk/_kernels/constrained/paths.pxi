# Successive shortest paths on a ClusterGraph: moves rows from clusters with an excess to clusters
# with a deficit, and raises prices so that every row stays at its least `cost + price`.
#
# Each cluster passes a *quota* of rows, between its limits, to the *sink*, node `n_clusters`. Its
# excess is its size minus its quota, and the sink's is the sum of the quotas minus the row count.
# An edge to the sink raises a quota and an edge from it lowers one, both with a delta of 0. The
# length of edge (a, b) is `delta + prices[b] - prices[a]`, which is never negative. When no node
# has an excess, the prices prove by linear programming duality that the total cost is minimal.
#
# Uses: common/memory, common/sorting, constrained/graph

cdef enum:
    NO_NODE = -1
    TRIAL_GROWTH = 8  # a factor; selects among assignments of equal cost. Affects results.


cdef struct Balance:
    int64_t excess  # negative for a deficit
    int64_t max_increase, max_decrease  # of the quota


cdef struct PathStep:
    double delta  # of the edge from `parent`
    int32_t parent
    int32_t position  # in the queue; NO_NODE if the node is not queued
    bint is_settled


@cython.final
cdef class PathSearch(BufferOwner):
    """Dijkstra's algorithm. A settled cluster is queued again at the distance of its threshold.

    Threads : one caller at a time, without the GIL; the search is serial, and polls for interrupts
    """

    cdef ClusterGraph graph
    cdef double* prices  # (sink + 1,), borrowed from the assignment
    cdef Py_ssize_t sink
    cdef Balance* balances  # (sink + 1,), set by the caller
    cdef PathStep* steps  # (sink + 1,)
    cdef double* distances  # (sink + 1,); INFINITY between searches
    cdef int32_t* reached  # (n_reached,), the nodes of finite distance
    cdef KeyIndex* queue  # (queue_size,), a min-heap
    cdef Py_ssize_t n_reached, queue_size
    cdef Py_ssize_t target  # the nearest node with a deficit so far
    cdef double target_distance

    def __init__(self, ClusterGraph graph not None):
        cdef Py_ssize_t j, n_nodes = graph.assignment.n_clusters + 1
        self.graph, self.prices, self.sink = graph, graph.assignment.prices, n_nodes - 1
        self.balances = <Balance*>self.allocate(n_nodes, sizeof(Balance))
        self.steps = <PathStep*>self.allocate(n_nodes, sizeof(PathStep))
        self.distances = <double*>self.allocate(n_nodes, sizeof(double))
        self.reached = <int32_t*>self.allocate(n_nodes, sizeof(int32_t))
        self.queue = <KeyIndex*>self.allocate(n_nodes, sizeof(KeyIndex))
        for j in range(n_nodes):
            self.distances[j] = INFINITY

    cdef int remove_excess(self) except -1 nogil:
        """Augment until no node has an excess, or a path for it. Feasible limits leave none."""
        cdef Py_ssize_t j
        cdef bint has_moved = True
        while has_moved:
            has_moved = False
            for j in range(self.sink + 1):
                if self.balances[j].excess > 0 and self.find_path(j):
                    self.augment_path(j)
                    has_moved = True
        # Undo rounding errors: the next phase derives the quotas from these comparisons.
        for j in range(self.sink):
            if self.balances[j].max_increase:
                self.prices[j] = min(self.prices[j], self.prices[self.sink])
            if self.balances[j].max_decrease:
                self.prices[j] = max(self.prices[j], self.prices[self.sink])
        return 0

    cdef bint find_path(self, Py_ssize_t source) except -1 nogil:
        """Set `target` and `steps`, and raise prices until the path has length 0."""
        cdef Py_ssize_t entry, a
        cdef KeyIndex nearest
        self.target, self.target_distance = NO_NODE, INFINITY
        self.n_reached = self.queue_size = 0
        self.reach_node(source, 0, NO_NODE, 0)
        while self.queue_size and self.queue[0].key < self.target_distance:
            nearest = self.pop_nearest()
            if nearest.index == self.sink:
                self.relax_sink_edges(nearest.key)
            else:
                self.relax_cluster_edges(nearest.index, nearest.key)
        for entry in range(self.n_reached):
            a = self.reached[entry]
            if self.distances[a] < self.target_distance < INFINITY:
                self.prices[a] += self.target_distance - self.distances[a]
            self.distances[a] = INFINITY
        self.graph.assignment.pool.poll_interrupt(self.n_reached * INITIAL_EDGE_LIMIT)
        return self.target != NO_NODE

    cdef void relax_sink_edges(self, double distance) noexcept nogil:
        cdef Py_ssize_t b
        for b in range(self.sink):
            if self.balances[b].max_decrease:
                self.relax_edge(self.sink, b, 0, distance)

    cdef int relax_cluster_edges(self, Py_ssize_t a, double distance) except -1 nogil:
        cdef Node* node = self.graph.nodes + a
        cdef double threshold = node.threshold
        cdef const double* deltas
        cdef Edge* edge
        cdef Py_ssize_t entry, b
        if self.steps[a].is_settled:
            deltas = self.graph.expand_node(a)
            for b in range(self.sink):
                self.relax_edge(a, b, deltas[b], distance)
            threshold = self.graph.get_reserve_threshold(node)
        else:
            self.steps[a].is_settled = True
            if self.balances[a].max_increase:
                self.relax_edge(a, self.sink, 0, distance)
            for entry in range(node.n_edges):
                edge = node.edges + entry
                if self.is_shorter(edge.target, self.extend_path(a, edge.target, edge.delta)):
                    self.graph.refresh_edge(a, edge)
                    self.relax_edge(a, edge.target, edge.delta, distance)
        distance = max(distance, self.distances[a] + (threshold - self.prices[a]))
        if distance < self.target_distance:
            self.queue_node(a, distance)
        return 0

    cdef inline double extend_path(self, Py_ssize_t a, Py_ssize_t b, double delta) noexcept nogil:
        return self.distances[a] + (delta + self.prices[b] - self.prices[a])

    cdef inline bint is_shorter(self, Py_ssize_t b, double distance) noexcept nogil:
        return distance < min(self.distances[b], self.target_distance)

    cdef inline void relax_edge(
        self, Py_ssize_t a, Py_ssize_t b, double delta, double min_distance
    ) noexcept nogil:
        """`min_distance`, that of the search so far, cancels rounding errors in the length."""
        cdef double distance = max(self.extend_path(a, b, delta), min_distance)
        if self.is_shorter(b, distance):
            self.reach_node(b, distance, a, delta)

    cdef void reach_node(
        self, Py_ssize_t b, double distance, Py_ssize_t parent, double delta
    ) noexcept nogil:
        if self.distances[b] == INFINITY:
            self.steps[b].position, self.steps[b].is_settled = NO_NODE, False
            self.reached[self.n_reached] = b
            self.n_reached += 1
        self.distances[b], self.steps[b].parent, self.steps[b].delta = distance, parent, delta
        if self.balances[b].excess < 0:
            self.target, self.target_distance = b, distance
        else:
            self.queue_node(b, distance)

    cdef inline void set_queue_entry(self, Py_ssize_t position, KeyIndex entry) noexcept nogil:
        self.queue[position], self.steps[entry.index].position = entry, position

    cdef void queue_node(self, Py_ssize_t a, double distance) noexcept nogil:
        """Insert node a, or decrease its key."""
        cdef Py_ssize_t position = self.steps[a].position
        if position == NO_NODE:
            position = self.queue_size
            self.queue_size += 1
        while position and distance < self.queue[(position - 1) >> 1].key:
            self.set_queue_entry(position, self.queue[(position - 1) >> 1])
            position = (position - 1) >> 1
        self.set_queue_entry(position, KeyIndex(distance, a))

    cdef KeyIndex pop_nearest(self) noexcept nogil:
        self.queue_size -= 1
        cdef KeyIndex nearest = self.queue[0], last = self.queue[self.queue_size]
        cdef Py_ssize_t position = 0, child = 1
        while child < self.queue_size:
            child += self.queue[child + 1].key < self.queue[child].key
            if last.key <= self.queue[child].key:
                break
            self.set_queue_entry(position, self.queue[child])
            position, child = child, 2 * child + 1
        self.set_queue_entry(position, last)
        self.steps[nearest.index].position = NO_NODE
        return nearest

    cdef int64_t gather_path_rows(self, Py_ssize_t source, int64_t count) noexcept nogil:
        """Call `gather_rows` on each edge. Return the path's capacity, at most `count`."""
        cdef Py_ssize_t a, b = self.target
        while b != source:
            a = self.steps[b].parent
            if b == self.sink:
                count = min(count, self.balances[a].max_increase)
            elif a == self.sink:
                count = min(count, self.balances[b].max_decrease)
            else:
                count = self.graph.gather_rows(a, b, self.steps[b].delta, count)
            b = a
        return count

    cdef int augment_path(self, Py_ssize_t source) except -1 nogil:
        """Move as many rows along the path as tie on each of its edges, such as duplicates."""
        cdef Balance* balances = self.balances
        cdef Py_ssize_t a, b = self.target
        cdef int64_t max_count = min(balances[source].excess, -balances[b].excess)
        cdef int64_t count = 0, trial_count = 0
        # Growing trials keep an edge with few ties from wasting long scans on the others.
        while count == trial_count < max_count:
            trial_count = min(TRIAL_GROWTH * (trial_count + 1), max_count)
            count = self.gather_path_rows(source, trial_count)
        # From the target backwards, so that a cluster's gathered rows leave before others arrive.
        balances[source].excess -= count
        balances[b].excess += count
        while b != source:
            a = self.steps[b].parent
            if b == self.sink:
                self.change_quota(a, count)
            elif a == self.sink:
                self.change_quota(b, -count)
            else:
                self.graph.move_rows(a, b, count)
            b = a
        return 0

    cdef inline void change_quota(self, Py_ssize_t j, int64_t change) noexcept nogil:
        self.balances[j].max_increase -= change
        self.balances[j].max_decrease += change
