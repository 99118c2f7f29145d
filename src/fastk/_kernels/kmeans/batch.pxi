# Fits many small problems of one shape with one set of kernels, without the GIL.
#
# The kernels are created for a staging matrix, into which each problem is copied in turn.
#
# Uses: common/memory, common/mersenne_twister, common/rows, common/exact, screen/screen,
#   kmeans/seeding, kmeans/backends, kmeans/lloyd, kmeans/multistart

cdef struct FitSummary:
    double inertia, n_iter, converged, n_empty


@cython.final
cdef class BatchResults:
    """Three `arrays`, with one entry for each problem.

    centers : float64 (n_problems, n_clusters, n_features)
    labels : int32 (n_problems, n_samples)
    summaries : float64 (n_problems, 4), each a FitSummary
    """

    cdef tuple arrays
    cdef double* centers
    cdef int32_t* labels
    cdef FitSummary* summaries

    def __init__(self, Py_ssize_t n_problems, Py_ssize_t n_clusters, MatrixView rows not None):
        self.arrays = (
            np.empty((n_problems, n_clusters, rows.n_features)),
            np.empty((n_problems, rows.n_samples), np.int32),
            np.empty((n_problems, sizeof(FitSummary) // sizeof(double))),
        )
        self.centers = <double*>get_address(self.arrays[0])
        self.labels = <int32_t*>get_address(self.arrays[1])
        self.summaries = <FitSummary*>get_address(self.arrays[2])

    cdef void store_best(
        self, Py_ssize_t problem, MultiStart multistart, LocalBackend backend
    ) noexcept nogil:
        cdef Py_ssize_t n = backend.rows.n_samples
        cdef Py_ssize_t size = multistart.best_centers.count * backend.rows.n_features
        cdef LloydResult best = multistart.best_result
        memcpy(self.centers + problem * size, multistart.best_centers.values, size * sizeof(double))
        memcpy(self.labels + problem * n, backend.saved_labels, n * sizeof(int32_t))
        self.summaries[problem] = FitSummary(
            best.inertia, best.n_iter, best.converged, best.n_empty
        )


@cython.final
cdef class ProblemBatch(BufferOwner):
    """Call `load_problems`, then one `fit_from_*`, which returns the arrays of `BatchResults`.

    Threads : one caller at a time; releases the GIL and runs on the backend's pool
    """

    cdef MultiStart multistart
    cdef LocalBackend backend
    cdef readonly Screen screen
    cdef Py_ssize_t n_problems
    cdef const char* values
    cdef const double* weights
    cdef const double* scales
    cdef object arrays  # keeps those three valid

    def __init__(self, MultiStart multistart not None):
        """Keep `multistart` by reference.

        multistart : on a LocalBackend whose rows are the staging matrix: dense, C-contiguous and
            writable, like its weights and scales. Their `validate` must not cache its result.
        """
        self.multistart, self.backend = multistart, multistart.backend
        self.screen = self.backend.strategy.screen

    @property
    def is_reloadable(self):
        """Whether `start_problem` resets all that the kernels derive from the rows."""
        return self.screen.index is None and not self.screen.is_quantized

    def load_problems(self, values, weights, scales):
        """Keep the problems by reference.

        values : IN (n_problems, n_samples, n_features), C-contiguous, of the staging dtype
        weights, scales : IN float64 (n_problems, n_samples); None if the staging matrix has none
        """
        cdef MatrixView rows = self.screen.rows
        self.n_problems, self.arrays = len(values), (values, weights, scales)
        cdef Py_ssize_t n_rows = self.n_problems * rows.n_samples
        if rows.indptr != NULL or not self.is_reloadable or values.itemsize != rows.itemsize:
            raise ValueError(f"the kernels cannot be reloaded with values of dtype {values.dtype}")
        self.values = <char*>get_pointer(values, values.dtype, n_rows * rows.n_features)
        if rows.weights:
            self.weights = <double*>get_pointer(weights, np.float64, n_rows)
        if rows.scales:
            self.scales = <double*>get_pointer(scales, np.float64, n_rows)

    def fit_from_seeds(self, Seeding seeding not None, seeds, Py_ssize_t n_init):
        """Keep each problem's best of `n_init` runs from k-means++.

        seeding : on `screen`, without blocks
        seeds : IN uint32 (n_problems,), of each problem's `RandomState`; borrowed for the call
        """
        if seeding.screen is not self.screen or seeding.proposals is not None or n_init < 1:
            raise ValueError("expected a seeding on screen, without blocks, and n_init >= 1")
        cdef const uint32_t* seed_values = <uint32_t*>get_pointer(seeds, np.uint32, self.n_problems)
        cdef Py_ssize_t n_draws = count_seeding_draws(seeding.n_clusters, seeding.n_trials, 0)
        cdef double* draws = <double*>self.allocate(n_draws, sizeof(double))
        cdef BatchResults results = self.allocate_results(seeding.n_clusters)
        cdef MersenneTwister twister
        cdef Py_ssize_t problem, _run
        with nogil:
            for problem in range(self.n_problems):
                self.start_problem(problem)
                seeding.evaluator.reload_rows()
                seed_twister(&twister, seed_values[problem])
                for _run in range(n_init):
                    draw_uniforms(&twister, draws, n_draws)
                    self.multistart.run_from_draws(seeding, draws)
                results.store_best(problem, self.multistart, self.backend)
        return results.arrays

    def fit_from_centers(self, initial_centers):
        """Run each problem once.

        initial_centers : IN float64 (n_problems, n_clusters, n_features), borrowed for the call
        """
        cdef PointBuffer centers = self.multistart.centers
        cdef Py_ssize_t problem, k = initial_centers.shape[1], size = k * centers.n_features
        cdef double* values = <double*>get_pointer(
            initial_centers, np.float64, self.n_problems * size
        )
        cdef BatchResults results = self.allocate_results(k)
        with nogil:
            for problem in range(self.n_problems):
                self.start_problem(problem)
                centers.count = k
                memcpy(centers.values, values + problem * size, size * sizeof(double))
                self.multistart.run_and_keep_best(INFINITY)
                results.store_best(problem, self.multistart, self.backend)
        return results.arrays

    cdef BatchResults allocate_results(self, Py_ssize_t n_clusters):
        if not 0 < n_clusters <= self.multistart.centers.capacity:
            raise ValueError(
                f"n_clusters={n_clusters}; expected 1 to {self.multistart.centers.capacity}"
            )
        return BatchResults(self.n_problems, n_clusters, self.screen.rows)

    cdef int start_problem(self, Py_ssize_t problem) except -1 nogil:
        """Copy a problem to the staging matrix, and reset the kernels."""
        cdef Py_ssize_t n = self.screen.rows.n_samples
        cdef Py_ssize_t n_bytes = n * self.screen.rows.n_features * self.screen.rows.itemsize
        memcpy(<void*>self.screen.rows.data, self.values + problem * n_bytes, n_bytes)
        if self.weights:
            memcpy(<void*>self.screen.rows.weights, self.weights + problem * n, n * sizeof(double))
        if self.scales:
            memcpy(<void*>self.screen.rows.scales, self.scales + problem * n, n * sizeof(double))
        self.screen.rows.version += 1
        self.multistart.best_centers.count, self.multistart.lloyd.threshold = 0, -1
        return self.screen.reload_rows()
