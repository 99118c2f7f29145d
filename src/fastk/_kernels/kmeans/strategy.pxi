# Selects how each pass of a fit assigns the rows. Every choice gives the same labels.
#
# A run with enough centers for the screen's RowIndex, if it has one, uses TreeAssignment.
#
# Any other starts with Assignment, whose bounds prune most where clusters are well separated. It
# switches to IncrementalAssignment once that is estimated to be cheaper: with CenterBounds if they
# fit in the screen's memory; else with a projection if one prunes well; and otherwise when few
# centers still move. The switch invalidates the bounds, so it lasts for the rest of the run, unless
# a pass costs more than a full one would.
#
# Uses: common/simd, common/memory, common/exact, screen/screen, screen/pair_scores,
#   kmeans/filtering, kmeans/rerank, kmeans/assignment, kmeans/center_bounds, kmeans/incremental

cdef enum:
    # A factor; the projection is chosen again when n_clusters has changed this much. Speed only.
    PROJECTION_REFRESH_RATIO = 2
    PAYBACK_PASSES = 4  # passes within which CenterBounds must repay their first. Speed only.
    TYPICAL_PAIRS = 3  # pairs per row of a pass with CenterBounds, until measured. Speed only.
    PAIR_GROWTH = 2  # the ratio of a typical pass's pairs to those of a reset. Speed only.
    RESERVED_ROW_BYTES = 64  # bytes per row that CenterBounds leave to other buffers. Speed only.


@cython.final
cdef class AssignmentStrategy:
    """The assignment passes of fits to the rows of `screen`.

    centers, max_groups, use_max_groups : as for `Assignment`; `use_max_groups` never switches
    create_projection : `create_projection(screen, centers, labels, capacity)` returns a
        Projection, or None if none pays. Its arrays are IN views, and `labels` are the last pass's.
    Threads : one caller at a time per `screen`, without the GIL; may acquire it and raise
    """

    cdef Screen screen
    cdef PointBuffer centers
    cdef Assignment bounded
    cdef IncrementalAssignment incremental  # None if the screen never has int8 codes
    cdef TreeAssignment filtering  # None if no run will use it
    cdef CenterBounds center_bounds  # None until a run uses them
    cdef object create_projection
    cdef Py_ssize_t projected_count  # n_clusters at the last call of `create_projection`
    cdef bint is_incremental, was_bounded  # of the next pass, and of the last
    cdef bint may_switch  # in this run
    cdef bint may_use_levels  # in any run
    cdef Py_ssize_t n_incremental_passes, n_level_passes

    def __init__(
        self, Screen screen not None, PointBuffer centers not None, Py_ssize_t max_groups,
        bint use_max_groups, create_projection,
    ):
        self.screen, self.centers, self.create_projection = screen, centers, create_projection
        self.bounded = Assignment(screen, centers, max_groups, use_max_groups)
        if screen.is_quantized and not use_max_groups and centers.capacity < MAX_PAIR_SLOTS:
            self.incremental = IncrementalAssignment(self.bounded.packer)
        self.may_use_levels = max_groups > 0
        if screen.index is not None and not use_max_groups:
            self.filtering = TreeAssignment(screen.index.tree, centers)

    cdef inline bint is_filtering(self) noexcept nogil:
        return self.filtering is not None and self.centers.count >= self.screen.index.min_clusters

    cdef int assign_first(self, int32_t* labels) except -1 nogil:
        """Start a run, with centers that are unrelated to the previous ones."""
        if self.is_filtering():
            return self.filtering.assign_rows(labels, NULL)
        self.is_incremental, self.was_bounded = False, True
        self.may_switch = self.incremental is not None
        self.bounded.reset_centers(True)
        return self.bounded.assign_rows(labels, NULL, NULL)

    cdef int assign_next(
        self, int32_t* labels, const int32_t* previous_labels, const double* shifts
    ) except -1 nogil:
        """Continue a run. The arguments are those of `IncrementalAssignment.assign_rows`."""
        cdef bint was_bounded = self.was_bounded
        if self.is_filtering():
            return self.filtering.assign_rows(labels, previous_labels if shifts else NULL)
        if self.may_switch and self.screen.is_quantized and was_bounded:
            self.select_pass(previous_labels, shifts)
        self.was_bounded = not self.is_incremental
        if self.is_incremental:
            self.incremental.assign_rows(labels, previous_labels, shifts)
            return self.review_pass(was_bounded)
        if shifts and was_bounded:
            self.bounded.apply_shifts(shifts)
        else:
            self.bounded.reset_centers(True)
        return self.bounded.assign_rows(labels, previous_labels, NULL)

    cdef int assign_second_nearest(self, int32_t* out, const int32_t* labels) except -1 nogil:
        """Write each row's nearest center other than `labels`. This ends the run."""
        self.bounded.reset_centers(False)
        return self.bounded.assign_rows(out, NULL, labels)

    cdef int select_pass(self, const int32_t* labels, const double* shifts) except -1 nogil:
        """Set `is_incremental`, and prepare `incremental`, after a pass of `bounded`."""
        cdef Py_ssize_t j, n_moved = 0
        cdef bint uses_levels = False
        for j in range(self.centers.count):
            n_moved += not shifts or shifts[j] != 0
        if self.may_use_levels and self.screen.count_free_bytes() >= (
            count_level_bytes(self.centers.capacity) + RESERVED_ROW_BYTES
        ):
            uses_levels = self.are_levels_faster(labels, shifts, n_moved)
        else:
            self.update_projection(labels)
        if uses_levels or self.incremental.center_bounds is not None:
            with gil:
                if self.center_bounds is None:
                    self.bounded.bounds.free_lower_bounds()
                    self.center_bounds = CenterBounds(self.bounded.packer)
                self.incremental.center_bounds = self.center_bounds if uses_levels else None
        self.is_incremental = uses_levels or self.is_incremental_faster(n_moved)
        self.incremental.is_valid = False
        return 0

    cdef int review_pass(self, bint is_first) except -1 nogil:
        """Clear `is_incremental` if the pass of `incremental` has cost too much. Speed only."""
        cdef double n_samples = self.screen.rows.n_samples
        self.n_incremental_passes += 1
        if self.incremental.center_bounds is None:
            # The first pass is no guide: the previous labels may be far off.
            self.is_incremental = self.may_switch = is_first or (
                self.incremental.pair_cycles / n_samples < self.bounded.estimate_row_cycles()
            )
            return 0
        self.n_level_passes += 1
        # Many centers may lie within the screen's error of the nearest, as in isotropic noise.
        if self.incremental.is_resetting and self.incremental.estimate_level_cycles(
            PAIR_GROWTH * self.incremental.n_pairs / n_samples
        ) > self.incremental.estimate_tile_cycles(self.centers.count):
            self.is_incremental = self.may_use_levels = False
            with gil:
                self.center_bounds = self.incremental.center_bounds = None
        return 0

    cdef inline double estimate_bounded_cycles(self, double n_scored) noexcept nogil:
        """Estimate a row's cycles, if `bounded` scores `n_scored` centers for it. Speed only."""
        return self.bounded.n_groups + n_scored * (
            self.screen.estimate_panel_cycles() / LANES
            + GROUP_SCAN_CYCLES / <double>self.bounded.group_size
        )

    cdef bint are_levels_faster(
        self, const int32_t* labels, const double* shifts, Py_ssize_t n_moved
    ) noexcept nogil:
        """Compare passes with CenterBounds with the cheaper other kind. Speed only."""
        cdef double n_scored = self.centers.count
        if shifts:
            self.bounded.set_drifts(shifts)
            n_scored *= self.bounded.bounds.estimate_unpruned_groups(labels) / self.bounded.n_groups
        return (PAYBACK_PASSES + 1) * (
            min(
                self.estimate_bounded_cycles(n_scored),
                self.incremental.estimate_tile_cycles(n_moved),
            ) - self.incremental.estimate_level_cycles(TYPICAL_PAIRS)
        ) > self.incremental.estimate_reset_cycles()

    cdef bint is_incremental_faster(self, Py_ssize_t n_moved) noexcept nogil:
        """Compare a pass of tiles with the last bounded one, in cycles per row. Speed only."""
        cdef double n_samples = self.screen.rows.n_samples
        cdef double bounded_cycles = self.estimate_bounded_cycles(self.bounded.n_scored / n_samples)
        # Pairs that are not scored are not reranked either.
        bounded_cycles += (1 - self.incremental.estimate_scored_fraction(n_moved)) * (
            self.bounded.n_reranked / n_samples * estimate_exact_cycles(self.centers.n_features)
        )
        if self.incremental.projection is None and 2 * n_moved > self.centers.count:
            return False  # the same tiles, with an upper bound as a weaker threshold
        return self.incremental.estimate_tile_cycles(n_moved) < bounded_cycles

    cdef int update_projection(self, const int32_t* labels) except -1 nogil:
        cdef Py_ssize_t k = self.centers.count, last = self.projected_count
        if k < PROJECTION_REFRESH_RATIO * last and last < PROJECTION_REFRESH_RATIO * k:
            return 0
        self.projected_count = k
        with gil:
            self.incremental.projection = None  # frees its memory first
            if self.screen.max_dimensions:
                label_array = np.empty(self.screen.rows.n_samples, np.int32)
                memcpy(get_address(label_array), labels, label_array.nbytes)
                self.incremental.projection = self.create_projection(
                    self.screen, self.centers.array[:k], label_array, self.centers.capacity
                )
        return 0
