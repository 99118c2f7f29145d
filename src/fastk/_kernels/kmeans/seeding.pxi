# Greedy k-means++ (Arthur and Vassilvitskii 2007): sample `n_trials` candidate rows with
# probability proportional to their potential, and keep the one that reduces the total most.
#
# Uses: common/constants, common/memory, common/index_ranges, common/rows, common/exact,
#   screen/screen, kmeans/candidates, kmeans/column_candidates, kmeans/tree_candidates,
#   kmeans/screened_candidates, kmeans/posting_candidates, kmeans/proposals,
#   kmeans/block_candidates, kmeans/source_sampler

cdef enum:
    MAX_COLUMN_TERMS = 200  # n_features * (n_trials + 1) for a ColumnEvaluator. Speed only.
    FIRST_BLOCK_CENTER = 8  # centers that are selected before the first block. Affects results.


cdef inline Py_ssize_t count_seeding_draws(
    Py_ssize_t n_clusters, Py_ssize_t n_trials, Py_ssize_t n_initial
) noexcept nogil:
    """Return the number of uniforms needed: 1 for the first center, `n_trials` for each other."""
    return (n_clusters - n_initial) * n_trials if n_initial else 1 + (n_clusters - 1) * n_trials


@cython.final
cdef class Seeding:
    """Selects `n_clusters` of the rows of `screen` as centers.

    Threads : one caller at a time per `screen`; releases the GIL and runs on its pool
    """

    cdef Screen screen
    cdef PointBuffer centers
    cdef CandidateEvaluator evaluator
    cdef CandidateEvaluator sampler  # draws the candidates; `evaluator`, or a SourceSampler
    cdef ProposalBlock proposals  # None if each step samples its own candidates
    cdef Py_ssize_t n_clusters, n_trials

    def __init__(
        self, Screen screen not None, Py_ssize_t n_clusters, Py_ssize_t n_trials,
        bint uses_blocks=False,
    ):
        """Allocate the evaluator. `screen` is kept by reference.

        uses_blocks : sample by `ProposalBlock`, which selects other rows from the same
            distribution; ignored for more than MAX_CANDIDATES trials
        """
        if n_clusters < 1 or n_trials < 1:
            raise ValueError(f"n_clusters={n_clusters} and n_trials={n_trials} must be at least 1")
        self.screen, self.n_clusters, self.n_trials = screen, n_clusters, n_trials
        cdef MatrixView rows = screen.rows
        cdef bint is_narrow = rows.n_features * (n_trials + 1) <= MAX_COLUMN_TERMS
        # The float64 copy and the codes must both fit.
        cdef double row_bytes = <double>sizeof(double) * rows.n_features + screen.codes.size
        cdef bint copy_fits = rows.n_samples * row_bytes <= screen.max_bytes
        if uses_blocks and n_trials <= MAX_CANDIDATES:
            self.proposals = ProposalBlock()
        if should_use_postings(screen, n_clusters, n_trials):
            self.evaluator = PostingEvaluator(screen, n_clusters, n_trials)
        elif rows.indptr:  # dense copies of a block's rows would cost more than they save
            self.evaluator = ScreenedEvaluator(screen, n_clusters, n_trials)
        elif self.proposals is not None:
            self.evaluator = BlockEvaluator(screen, n_clusters, n_trials, self.proposals)
        elif screen.index is not None and n_clusters >= screen.index.min_clusters:
            self.evaluator = TreeEvaluator(screen.index.tree, n_clusters, n_trials)
        elif is_narrow and copy_fits and not screen.is_quantized:
            self.evaluator = ColumnEvaluator(screen, n_clusters, n_trials)
        else:
            self.evaluator = ScreenedEvaluator(screen, n_clusters, n_trials)
        self.centers, self.sampler = self.evaluator.centers, self.evaluator

    def draw_from_source(self, MatrixView source, inverse):
        """Draw from `source`, whose distinct rows `screen` holds; row indices then refer to it.

        source, inverse : as for `SourceSampler`
        """
        if self.proposals is not None or source.n_features != self.screen.rows.n_features:
            raise ValueError("source needs uses_blocks=False, and the n_features of screen")
        self.sampler = SourceSampler(source, inverse, self.evaluator)

    def select_centers(self, uniforms, initial_centers=None, labels=None):
        """Return the centers, and the row indices of those that follow `initial_centers`.

        uniforms : IN float64 in [0, 1), `count_seeding_draws` values; borrowed for the call
        initial_centers : IN float (n_initial, n_features), copied as the first centers; or None
        labels : IN int32 (n_samples,), each row's nearest initial center, copied; or None
        Returns : float64 (n_clusters, n_features), a view that the next call overwrites; and
            int64 (n_clusters - n_initial,), owned by the caller
        """
        cdef Py_ssize_t n_initial = 0 if initial_centers is None else len(initial_centers)
        cdef Py_ssize_t n_samples = self.screen.rows.n_samples
        if n_initial:
            self.centers.load(initial_centers)
            memcpy(
                self.evaluator.labels, get_label_pointer(labels, n_samples, n_initial),
                n_samples * sizeof(int32_t),
            )
        cdef const double* draws = <double*>get_pointer(
            uniforms, np.float64, count_seeding_draws(self.n_clusters, self.n_trials, n_initial)
        )
        rows = np.empty(self.n_clusters, np.int64)
        cdef int64_t* row_indices = <int64_t*>get_address(rows)
        with nogil:
            self.fill_centers(n_initial, draws, row_indices)
        return self.centers.array, rows[n_initial:]

    cdef int fill_centers(
        self, Py_ssize_t n_initial, const double* draws, int64_t* row_indices
    ) except -1 nogil:
        """Select `centers[n_initial:]`. Validation is lazy, and may raise.

        draws : IN float64, `count_seeding_draws` values
        row_indices : OUT int64 (n_clusters,), written from `n_initial` on; or NULL
        """
        cdef Py_ssize_t row
        self.centers.count = n_initial
        if self.proposals is not None:
            self.proposals.clear()
        self.evaluator.init_min_distances()
        while self.centers.count < self.n_clusters:
            self.sampler.prepare_draws()
            if self.centers.count == 0:
                row = self.sampler.sample_row(draws[0], self.sampler.compute_potential())
                self.sampler.copy_row(row, self.centers, 0)
                self.centers.count = 1
                self.evaluator.init_min_distances()
                draws += 1
            else:
                row = self.add_center(draws)
                draws += self.n_trials
            # The screen may not have encoded every row, but a NaN reaches the potential.
            if not self.evaluator.compute_potential() < MAX_UNCHECKED_SQUARED_DISTANCE:
                with gil:
                    self.screen.validate()
            if row_indices:
                row_indices[self.centers.count - 1] = row
        return 0

    cdef Py_ssize_t add_center(self, const double* draws) except -1 nogil:
        """Append the best of `n_trials` candidates to `centers`, and return its row index."""
        cdef Py_ssize_t candidate_rows[MAX_CANDIDATES]
        cdef Py_ssize_t t, count, best_candidate = -1, n_tried = 0
        cdef double potential = self.sampler.compute_potential()
        cdef bint uses_block = self.proposals is not None
        if uses_block and self.centers.count >= FIRST_BLOCK_CENTER and potential > 0:
            self.proposals.accept_candidates(self.evaluator, self.n_trials, draws[0])
        elif uses_block:
            self.proposals.clear()
            uses_block = False
        # Beyond MAX_CANDIDATES, use several rounds: each starts with the previous round's best.
        while n_tried < self.n_trials:
            count = 0
            if best_candidate >= 0:
                candidate_rows[0], count = candidate_rows[best_candidate], 1
            while n_tried < self.n_trials and count < self.evaluator.candidates.capacity:
                if uses_block:
                    candidate_rows[count] = self.proposals.rows[self.proposals.accepted[count]]
                else:
                    candidate_rows[count] = self.sampler.sample_row(draws[n_tried], potential)
                count += 1
                n_tried += 1
            self.evaluator.candidates.count = count
            for t in range(count):
                self.sampler.copy_row(candidate_rows[t], self.evaluator.candidates, t)
            best_candidate = self.evaluator.select_best()
        self.evaluator.commit_candidate(best_candidate)
        return candidate_rows[best_candidate]
