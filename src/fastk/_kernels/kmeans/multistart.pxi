# Keeps the best of several Lloyd runs: from restarts, and from breathing k-means (Fritzke 2020),
# which adds centers to the clusters with the largest SSE and then removes the least useful ones.
#
# Uses: common/memory, common/sorting, common/exact, kmeans/statistics, kmeans/seeding,
#   kmeans/backends, kmeans/lloyd

# Relative decrease in inertia; a cycle that gains less reduces the depth. Affects results.
cdef const double MIN_BREATHING_IMPROVEMENT = 1e-4
# A new center's offset per feature, in standard deviations of its cluster. Affects results.
cdef const double SPLIT_OFFSET = 0.05


cdef enum RemovalState:
    UNDECIDED, REMOVED, FROZEN


cdef inline double draw_random_sign(uint64_t* state) noexcept nogil:
    """Return ±1 from the top bit of a linear congruential generator with Knuth's constants."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return 1 if state[0] >> 63 else -1


@cython.final
cdef class MultiStart(BufferOwner):
    """Runs `lloyd`, and keeps the centers, result and backend labels of the lowest inertia.

    Call `reset_best`, one or more `run_from_*`, optionally `refine`, and then `get_result`.

    Threads : one caller at a time; releases the GIL and runs on the backend's pool
    """

    cdef Lloyd lloyd
    cdef LloydBackend backend
    cdef PointBuffer centers, best_centers
    cdef ClusterStatistics statistics
    cdef LloydResult best_result, last_result
    cdef double* utilities
    cdef KeyIndex* sort_keys
    cdef uint8_t* removal_states  # a RemovalState per center

    def __init__(self, Lloyd lloyd not None):
        self.lloyd, self.backend = lloyd, lloyd.backend
        self.centers, self.statistics = lloyd.centers, lloyd.statistics
        self.best_centers = PointBuffer(np.zeros(self.centers.array.shape), None)
        self.utilities = <double*>self.allocate(self.centers.capacity, sizeof(double))
        self.sort_keys = <KeyIndex*>self.allocate(self.centers.capacity, sizeof(KeyIndex))
        self.removal_states = <uint8_t*>self.allocate(self.centers.capacity, 1)

    def reset_best(self):
        self.best_centers.count = 0

    def get_result(self):
        """Return the best centers, and their LloydResult as a dict.

        Returns : float64 (n_clusters, n_features), a view that later runs overwrite
        """
        return self.best_centers.array[:self.best_centers.count], self.best_result

    def run_from_centers(self, centers):
        """Run once from `centers`.

        centers : IN float (n_clusters, n_features), copied; at most the backend's capacity
        """
        self.centers.load(centers)
        with nogil:
            self.run_and_keep_best(INFINITY)

    def run_from_seedings(self, Seeding seeding not None, uniforms):
        """Run once from greedy k-means++ for each row of `uniforms`.

        seeding : on the same rows as the backend
        uniforms : IN float64 (n_starts, 1 + (n_clusters - 1) * n_trials) in [0, 1), borrowed
        """
        cdef Py_ssize_t start, n_starts = len(uniforms)
        cdef Py_ssize_t n_draws = count_seeding_draws(seeding.n_clusters, seeding.n_trials, 0)
        cdef const double* draws = <double*>get_pointer(uniforms, np.float64, n_starts * n_draws)
        if seeding.n_clusters > self.centers.capacity:
            raise ValueError(
                f"seeding has n_clusters={seeding.n_clusters}; "
                f"expected at most capacity={self.centers.capacity}"
            )
        if seeding.screen.rows is not self.backend.rows:
            raise ValueError("seeding and the backend must use the same MatrixView")
        with nogil:
            for start in range(n_starts):
                self.run_from_draws(seeding, draws + start * n_draws)

    cdef int run_from_draws(self, Seeding seeding, const double* draws) except -1 nogil:
        """Run once from `seeding`, with one row of the `uniforms` of `run_from_seedings`."""
        seeding.fill_centers(0, draws, NULL)
        self.centers.copy_from(seeding.centers)
        return self.run_and_keep_best(INFINITY)

    cdef int run_and_keep_best(self, double target_inertia) except -1 nogil:
        self.lloyd.run_iterations(&self.last_result, target_inertia)
        if self.best_centers.count == 0 or (
            self.last_result.inertia < self.best_result.inertia
            and not self.backend.matches_saved_labels()
        ):
            self.best_result = self.last_result
            self.best_centers.copy_from(self.centers)
            self.backend.save_labels()
        return 0

    def refine_best(self, Py_ssize_t depth, uint64_t seed):
        """Improve the best run by cycles of `breathe_in` and `breathe_out`.

        depth : the number of clusters to split per cycle; decremented after each failed cycle
        seed : for the directions of the splits
        """
        cdef Py_ssize_t k = self.best_centers.count
        cdef double old_inertia
        depth = min(depth, k - 1, self.centers.capacity - k - 1)
        with nogil:
            if depth > 0 and self.last_result.inertia != self.best_result.inertia:
                self.centers.copy_from(self.best_centers)
                self.backend.assign_and_accumulate(NULL)
            while depth > 0 and self.best_result.inertia > 0:
                old_inertia = self.best_result.inertia
                self.breathe_in(depth, &seed)
                # A target of 0 stops at the first stall, which is enough to rank the utilities.
                self.lloyd.run_iterations(&self.last_result, 0)
                self.breathe_out(self.centers.count - k)
                self.run_and_keep_best(old_inertia)
                if not self.best_result.inertia < old_inertia * (1 - MIN_BREATHING_IMPROVEMENT):
                    depth -= 1

    cdef void sort_clusters(self, const double* values, double sign) noexcept nogil:
        """Fill `sort_keys` with the clusters in ascending order of `sign * values`."""
        cdef Py_ssize_t j
        for j in range(self.centers.count):
            self.sort_keys[j] = KeyIndex(sign * values[j], j)
        qsort(self.sort_keys, self.centers.count, sizeof(KeyIndex), compare_keys)

    cdef int breathe_in(self, Py_ssize_t depth, uint64_t* seed) except -1 nogil:
        """Add a center next to that of each of the `depth` clusters with the largest scatter.

        One more is placed on the farthest row: no split finds a small cluster beside a large one.
        """
        cdef Py_ssize_t rank, j, f, d = self.centers.n_features
        cdef double variance, step
        cdef double* new_center
        self.sort_clusters(self.statistics.scatters, -1)
        self.backend.find_farthest_row(self.centers.get_point(self.centers.count))
        self.centers.count += 1
        for rank in range(depth):
            j = self.sort_keys[rank].index
            if self.statistics.scatters[j] > 0:
                variance = self.statistics.scatters[j] / (self.statistics.weights[j] * d)
                step = SPLIT_OFFSET * sqrt(variance)
                new_center = self.centers.get_point(self.centers.count)
                for f in range(d):
                    new_center[f] = self.centers.get_point(j)[f] + step * draw_random_sign(seed)
                self.centers.count += 1
        return 0

    cdef int breathe_out(self, Py_ssize_t n_removed) except -1 nogil:
        """Remove the `n_removed` centers of lowest utility.

        Each removal freezes the nearest center, whose utility it has increased.
        """
        cdef Py_ssize_t rank, j, count = self.centers.count
        self.backend.compute_utilities(self.utilities)
        self.sort_clusters(self.utilities, 1)
        memset(self.removal_states, UNDECIDED, count)
        for rank in range(count):
            j = self.sort_keys[rank].index
            if n_removed and self.removal_states[j] == UNDECIDED:
                self.removal_states[j] = REMOVED
                n_removed -= 1
                j = self.find_nearest_center(j)
                if self.removal_states[j] == UNDECIDED:
                    self.removal_states[j] = FROZEN
        self.centers.count = 0
        for j in range(count):
            if self.removal_states[j] != REMOVED:
                self.centers.set_point(self.centers.count, self.centers.get_point(j))
                self.centers.count += 1
        return 0

    cdef Py_ssize_t find_nearest_center(self, Py_ssize_t center) noexcept nogil:
        cdef Py_ssize_t j, nearest = center
        cdef double distance, min_distance = INFINITY
        for j in range(self.centers.count):
            distance = self.centers.compute_pair_distance(j, center)
            if j != center and distance < min_distance:
                nearest, min_distance = j, distance
        return nearest
