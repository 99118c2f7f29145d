# Rejection sampling of k-means++ candidates, so that the candidates of later steps are known early.
#
# A block of proposals is drawn independently with probability proportional to `weight * D`, where D
# is `min_distances` at that time. Steps consume them in order, and accept each with probability
# D' / D, where D' <= D is the current value. An accepted row therefore has probability proportional
# to `weight * D'`, as in the plain algorithm, whatever the block's size.
#
# Uses: common/simd, kmeans/candidates

cdef enum:
    MAX_BLOCK_PROPOSALS = 256  # proposals. Affects results.
    # Proposals. Affects results. Correctness: the bits of a mask, and at least MAX_CANDIDATES.
    BLOCK_SIZE_MULTIPLE = 32
    CENTERS_PER_BLOCK_STEP = 2  # existing centers for each step of a block. Affects results.


cdef inline double draw_uniform(uint64_t* state) noexcept nogil:
    """Return a uniform value in [0, 1) from SplitMix64 (Steele, Lea and Flood 2014)."""
    state[0] += 0x9e3779b97f4a7c15ULL
    cdef uint64_t bits = state[0]
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL
    return ((bits ^ bits >> 31) >> 11) * 2.0 ** -53


@cython.final
cdef class ProposalBlock:
    """The current block. Its evaluator's `min_distances` must have no deferred update."""

    cdef Py_ssize_t rows[MAX_BLOCK_PROPOSALS]
    cdef double thresholds[MAX_BLOCK_PROPOSALS]  # uniform in [0, D); accepted if below D'
    cdef Py_ssize_t size, n_consumed
    cdef Py_ssize_t accepted[MAX_CANDIDATES]  # the last step's proposals, as ascending indices
    cdef bint is_new  # the last step drew this block

    cdef inline void clear(self) noexcept nogil:
        self.size = self.n_consumed = 0

    cdef void accept_candidates(
        self, CandidateEvaluator evaluator, Py_ssize_t n_trials, double seed
    ) noexcept nogil:
        """Set `accepted[:n_trials]`. Requires a positive potential.

        seed : uniform in [0, 1); seeds the next block, if this one is exhausted
        """
        cdef Py_ssize_t t, count = 0
        while count < n_trials and self.n_consumed < self.size:
            t = self.n_consumed
            self.accepted[count] = t
            count += self.thresholds[t] < evaluator.min_distances[self.rows[t]]
            self.n_consumed += 1
        self.is_new = count < n_trials
        if self.is_new:
            # The new block starts with the rows accepted so far. For this step, D' = D in the rest.
            for t in range(count):
                self.rows[t] = self.rows[self.accepted[t]]
            self.draw_proposals(evaluator, count, n_trials, <uint64_t>(seed * 2.0 ** 53))
            for t in range(n_trials):
                self.accepted[t] = t
            self.n_consumed = n_trials

    cdef void draw_proposals(
        self, CandidateEvaluator evaluator, Py_ssize_t first, Py_ssize_t n_trials, uint64_t state
    ) noexcept nogil:
        """Set `size`, and draw the proposals from `first` on."""
        cdef Py_ssize_t t, n_centers = evaluator.centers.count
        cdef Py_ssize_t n_steps = min(
            ceil_div(n_centers, CENTERS_PER_BLOCK_STEP), evaluator.centers.capacity - n_centers
        )
        cdef double potential = evaluator.compute_potential()
        self.size = min(
            round_up(n_steps * n_trials, BLOCK_SIZE_MULTIPLE), <Py_ssize_t>MAX_BLOCK_PROPOSALS
        )
        for t in range(first, self.size):
            self.rows[t] = evaluator.sample_row(draw_uniform(&state), potential)
            self.thresholds[t] = draw_uniform(&state) * evaluator.min_distances[self.rows[t]]
