# Triangle-inequality bounds, which let a pass skip the centers that cannot be a row's nearest.
#
# Each row has an upper bound U on the distance to its assigned center and, for each group of
# centers, a lower bound L on the distance to every other center of that group. One group is
# Hamerly's algorithm, a few are Yinyang, and the smallest groups are fastk's form of Elkan's.
# A group is skipped only if U < L, so neither a tie nor a NaN prunes it.
#
# Bounds are float32 distances, not squared, times the screen's scale. After the centers move,
# U + δ and L - δ are bounds again, where the drift δ is at least the distance moved by the
# assigned center (for U) or by any center of the group (for L). Rounding must not tighten them.
# With float32's unit roundoff u = 2⁻²⁴ and ROUNDING_MARGIN = 4u, each update rounds twice:
#
#     fl(fl(U + δ) (1 + 4u)) ≥ (U + δ) (1 - u)² (1 + 4u) ≥ U + δ
#     fl(fl(L - δ) (1 - 4u)) ≤ (L - δ) (1 + u)² (1 - 4u) ≤ L - δ    if L ≥ δ,
#
# and if L < δ the result is at most 0, which bounds any distance. Each update is valid by itself,
# so errors do not accumulate over iterations. δ is computed in float64, multiplied by 1 + 16u and
# rounded to float32 once; the other 15u cover the float64 error of the squared shift. A subnormal
# δ may lose up to 2⁻¹⁵⁰, which the unused part of the margin, about 2u, covers in any bound above
# 2⁻¹²⁵.
#
# Uses: common/simd, common/memory, common/thread_pool, common/index_lists, common/rows,
#   common/row_kernel

cdef const float ROUNDING_MARGIN = 2.0 ** -22  # relative. Correctness: see the derivation above.

cdef enum:
    BOUND_SAMPLE_SIZE = 128  # rows that estimate what a pass would prune. Speed only.


cdef inline float compute_drift(double shift, double scale) noexcept nogil:
    """Return δ for a center that has moved by the squared distance `shift`."""
    return sqrt(shift) * scale * (1 + 4 * ROUNDING_MARGIN)


@cython.final
cdef class TriangleBounds(RowKernel):
    """Stores and updates the bounds. `Assignment` writes the tight values and sets `is_valid`.

    Threads : `set_drifts` runs between passes; the other methods run in the task for `chunk`
    """

    cdef Py_ssize_t max_groups, n_groups, n_centers
    cdef float* upper_bounds  # (n_chunks, chunk_size)
    cdef float* lower_bounds  # (n_chunks, n_groups, chunk_size), or NULL until `reset_groups`
    cdef BufferOwner lower_bound_owner
    cdef float* drifts  # (capacity,); `lookup_f32` may read up to LANES values beyond
    cdef float* group_drifts  # (n_groups,), the maximum of `drifts` in each group
    cdef bint is_valid  # whether the bounds held for the centers before the last move

    def __init__(
        self, MatrixView rows, ThreadPool pool, Py_ssize_t capacity, Py_ssize_t max_groups
    ):
        RowKernel.__init__(self, rows, pool)
        self.max_groups = max_groups
        self.upper_bounds = <float*>self.allocate(self.n_chunks * self.chunk_size, sizeof(float))
        self.drifts = <float*>self.allocate(capacity + max_groups + LANES, sizeof(float))
        self.group_drifts = self.drifts + capacity

    cdef int reset_groups(self, Py_ssize_t n_groups) except -1 nogil:
        """Invalidate the bounds and lay them out for `n_groups`, at most `max_groups`."""
        self.n_groups, self.is_valid = n_groups, False
        if not self.lower_bounds:
            with gil:
                self.lower_bound_owner = BufferOwner()
                self.lower_bounds = <float*>self.lower_bound_owner.allocate(
                    self.n_chunks * self.chunk_size, self.max_groups * sizeof(float)
                )
        return 0

    cdef void free_lower_bounds(self) noexcept:
        """Release their memory until the next `reset_groups`."""
        self.lower_bound_owner, self.lower_bounds, self.is_valid = None, NULL, False

    cdef inline float* get_upper_bounds(self, Py_ssize_t chunk) noexcept nogil:
        return self.upper_bounds + chunk * self.chunk_size

    cdef inline float* get_lower_bounds(self, Py_ssize_t chunk, Py_ssize_t group) noexcept nogil:
        return self.lower_bounds + (chunk * self.n_groups + group) * self.chunk_size

    cdef void set_drifts(
        self, const double* shifts, const int32_t* center_groups, Py_ssize_t n_centers, double scale
    ) noexcept nogil:
        """Record one move of the centers, which `update_bounds` then applies to each chunk.

        shifts : IN float64 (n_centers,), squared distances moved, before scaling by `scale`
        center_groups : IN int32 (n_centers,), each below n_groups
        """
        cdef Py_ssize_t j, group
        self.n_centers = n_centers
        memset(self.group_drifts, 0, self.n_groups * sizeof(float))
        for j in range(n_centers):
            group = center_groups[j]
            self.drifts[j] = compute_drift(shifts[j], scale)
            self.group_drifts[group] = max(self.group_drifts[group], self.drifts[j])

    cdef double estimate_unpruned_groups(self, const int32_t* labels) noexcept nogil:
        """Estimate the groups per row that `update_bounds` would not prune. Speed only.

        labels : IN int32 (n_samples,), from before the move
        """
        cdef Py_ssize_t i, group, chunk, position, count = 0, n_sampled = 0, n = self.rows.n_samples
        cdef float upper
        for i from 0 <= i < n by ceil_div(n, BOUND_SAMPLE_SIZE):
            chunk, position, n_sampled = i // self.chunk_size, i % self.chunk_size, n_sampled + 1
            upper = self.upper_bounds[i] + self.drifts[labels[i]]
            for group in range(self.n_groups):
                count += not (
                    upper < self.get_lower_bounds(chunk, group)[position] - self.group_drifts[group]
                )
        return <double>count / n_sampled

    cdef Py_ssize_t update_bounds(
        self, Py_ssize_t chunk, const int32_t* labels, int32_t* active_rows, Py_ssize_t* n_unpruned
    ) noexcept nogil:
        """Apply the drifts to `chunk`, and list the rows whose label may have changed.

        labels : IN int32 (chunk_size,), the chunk's labels before the move; padding is 0
        active_rows : OUT int32 (chunk_size + LANES,), ascending positions in the chunk
        n_unpruned : OUT, the number of (row, group) pairs without U < L, padding included
        Returns : the number of active rows
        """
        cdef Py_ssize_t i, group, n_active = 0, n_pairs = 0, n_centers = self.n_centers
        cdef Py_ssize_t n_rows = self.get_chunk_end(chunk) - chunk * self.chunk_size
        cdef unsigned active_masks[MAX_CHUNK_SIZE >> 2]  # one per vector of at least 4 rows
        cdef float* upper = self.get_upper_bounds(chunk)
        cdef float* lower
        cdef const float* drifts = self.drifts
        cdef vfloat bound, drift
        cdef unsigned mask
        for i from 0 <= i < n_rows by LANES:
            bound = load_f32(upper + i) + lookup_f32(drifts, n_centers, labels + i)
            store_f32(upper + i, bound * splat_f32(1 + ROUNDING_MARGIN))
            active_masks[i // LANES] = 0
        for group in range(self.n_groups):
            lower, drift = self.get_lower_bounds(chunk, group), splat_f32(self.group_drifts[group])
            for i from 0 <= i < n_rows by LANES:
                bound = (load_f32(lower + i) - drift) * splat_f32(1 - ROUNDING_MARGIN)
                store_f32(lower + i, bound)
                mask = ~compare_less(load_f32(upper + i), bound) & make_prefix_mask(LANES)
                active_masks[i // LANES] |= mask
                n_pairs += popcount(mask)
        for i from 0 <= i < n_rows by LANES:
            mask = active_masks[i // LANES] & make_prefix_mask(n_rows - i)
            n_active += append_masked(
                active_rows + n_active, get_lane_indices() + splat_i32(i), mask
            )
        n_unpruned[0] = n_pairs
        return n_active

    cdef Py_ssize_t list_unpruned_rows(
        self, Py_ssize_t chunk, Py_ssize_t group, const int32_t* assigned_groups, int32_t* positions
    ) noexcept nogil:
        """List the rows assigned to other groups that may have a nearer center in `group`.

        assigned_groups : IN int32 (chunk_size,)
        positions : OUT int32 (chunk_size + LANES,), ascending positions in the chunk
        Returns : the number of rows listed
        """
        cdef Py_ssize_t i, n_listed = 0
        cdef Py_ssize_t n_rows = self.get_chunk_end(chunk) - chunk * self.chunk_size
        cdef const float* upper = self.get_upper_bounds(chunk)
        cdef const float* lower = self.get_lower_bounds(chunk, group)
        cdef unsigned skipped
        for i from 0 <= i < n_rows by LANES:
            skipped = compare_equal(load_i32(assigned_groups + i), splat_i32(group))
            skipped |= compare_less(load_f32(upper + i), load_f32(lower + i))
            n_listed += append_masked(
                positions + n_listed, get_lane_indices() + splat_i32(i),
                ~skipped & make_prefix_mask(n_rows - i),
            )
        return n_listed
