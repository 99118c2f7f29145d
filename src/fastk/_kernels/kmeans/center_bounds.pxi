# A lower bound for each (row, center) pair, in one byte: Elkan's bounds, for int8 screens.
#
# Wide rows are about equally far from most centers, so a bound that a group shares soon fails,
# whereas these leave a few pairs for each row. A pass only reads the bytes of pruned pairs.
#
# Lengths here are in levels, of which LEVELS_PER_RADIUS make the median distance from a row to its
# center. Let T be the sum of a center's drifts since the last `reset_levels`, and B an integer
# that each row chooses then. When a score gives the lower bound L, the pair stores
#
#     s = floor(L + T - B), clamped to [0, MAX_LEVEL].
#
# If s > 0, the triangle inequality makes s + B - T a lower bound for each later T. So for an upper
# bound U on the distance to the row's nearest center, the pair is pruned if
#
#     s > min(ceil(T) + max(floor(U - B), 0), MAX_LEVEL),
#
# since then s ≥ ceil(T) + floor(U - B) + 1 > T + U - B. A NaN gives s = 0, or the largest limit.
#
# Rounding. The unused part of GROWTH_MARGIN (error_bounds.pxi) covers the errors relative to L,
# since B ≤ L + T in a pruned pair, and ROUNDING_MARGIN those of U. A pair is only pruned while
# T < MAX_LEVEL, so LEVEL_MARGIN covers the errors relative to T.
#
# Uses: common/simd, common/memory, common/sorting, screen/screen, screen/error_bounds,
#   screen/packing, screen/pair_scores, kmeans/bounds

cdef enum:
    MAX_LEVEL = 255  # Correctness: the largest byte, at which `compare_byte_sums` saturates.
    LEVELS_PER_RADIUS = 128  # more round less, but saturate after less drift. Speed only.
    LEVELS_BELOW_RADIUS = 32  # U - B at a reset, so that U can still decrease. Speed only.
    LEVEL_PREFETCH_BYTES = 4096  # bytes by which prefetches lead a scan. Speed only.
    VECTOR_LEVELS = 4 * LANES  # levels in a vector

cdef const double LEVEL_MARGIN = 2.0 ** -10  # levels. Correctness: see the derivation above.
# Code units; the lower limit of the radius. Correctness: `level_scale` is finite. Speed only.
cdef const double MIN_LEVEL_RADIUS = 1e-20


cdef struct CenterMask:
    # A subset of the VECTOR_LEVELS centers from `first` on.
    Py_ssize_t first
    uint64_t bits


cdef inline Py_ssize_t count_level_bytes(Py_ssize_t n_centers) noexcept nogil:
    """Return the size of one row's levels."""
    return round_up(n_centers, LANES)


cdef inline vint clamp_levels(vfloat levels, float nan_level) noexcept nogil:
    """Round down to [0, MAX_LEVEL]."""
    cdef vfloat clamped = min_f32(clamp_nonnegative(levels), splat_f32(MAX_LEVEL))
    return convert_i32(
        select_f32(less_f32(splat_f32(-1), abs_f32(levels)), clamped, splat_f32(nan_level))
    )


@cython.final
cdef class CenterBounds(BufferOwner):
    """The levels of the rows of `packer.screen`. Each center's slot must equal its label.

    Before each pass, call `add_shifts`. After `reset_levels`, the pass must call `store_bases` and
    `store_block` for every row before `list_pairs`. A batch is the rows from `first_row` on.

    Threads : a method with `first_row` runs in the task that owns the batch; the others run between
        passes
    """

    cdef PanelPacker packer
    cdef uint8_t* levels  # s, (n_samples, stride); a scan reads and ignores one more vector
    cdef Py_ssize_t stride
    cdef float* bases  # B, (n_chunks * chunk_size,)
    cdef float level_scale  # levels per code unit
    cdef double* total_drifts  # T, (capacity,)
    cdef float* center_offsets  # T less the center's quantization error, padded to whole panels
    cdef uint8_t* drift_levels  # ceil(T), padded to whole vectors
    # The centers that a row must check: [0] if its own center did not move, and else [1].
    cdef CenterMask* masks[2]
    cdef Py_ssize_t n_masks[2]

    def __init__(self, PanelPacker packer not None):
        cdef Screen screen = packer.screen
        cdef Py_ssize_t n_slots = round_up(packer.centers.capacity, VECTOR_LEVELS)
        self.packer = packer
        self.levels = <uint8_t*>self.allocate(
            screen.rows.n_samples * count_level_bytes(packer.centers.capacity) + VECTOR_LEVELS, 1
        )
        self.bases = <float*>self.allocate(screen.n_chunks * screen.chunk_size, sizeof(float))
        self.total_drifts = <double*>self.allocate(n_slots, sizeof(double))
        self.center_offsets = <float*>self.allocate(n_slots, sizeof(float))
        self.drift_levels = <uint8_t*>self.allocate(n_slots, 1)
        self.masks[0] = <CenterMask*>self.allocate(n_slots // VECTOR_LEVELS, 2 * sizeof(CenterMask))
        self.masks[1] = self.masks[0] + n_slots // VECTOR_LEVELS

    cdef void reset_levels(self, const int32_t* labels) noexcept nogil:
        """Set T to 0, and fit the scale to a sample of rows and their `labels`, IN (n_samples,)."""
        cdef Py_ssize_t i, count = 0, n = self.packer.screen.rows.n_samples
        cdef double distances[BOUND_SAMPLE_SIZE]
        for i from 0 <= i < n by ceil_div(n, BOUND_SAMPLE_SIZE):
            distances[count] = self.packer.centers.compute_distance(
                self.packer.screen.read_row(i, 0), labels[i]
            )
            count += 1
        qsort(distances, count, sizeof(double), compare_doubles)
        cdef double radius = sqrt(distances[count // 2]) * self.packer.screen.transform.scale
        radius = min(max(radius, <double>self.packer.error_bound.center_error), FLT_MAX)
        self.level_scale = LEVELS_PER_RADIUS / max(radius, MIN_LEVEL_RADIUS)
        self.stride = count_level_bytes(self.packer.centers.count)
        memset(self.total_drifts, 0, self.packer.centers.count * sizeof(double))
        memset(self.drift_levels, 0, self.stride)
        for i in range(self.packer.centers.count):
            self.center_offsets[i] = -self.packer.packed.errors[i] * self.level_scale

    cdef void add_shifts(self, const double* shifts) noexcept nogil:
        """Update T and `masks`, once `packer` holds the moved centers.

        shifts : IN float64 (n_centers,), squared distances moved; NULL if they are unknown
        """
        cdef Py_ssize_t first, j, k = self.packer.centers.count
        cdef double total, scale = self.packer.screen.transform.scale * self.level_scale
        cdef uint64_t moved, used
        self.n_masks[0] = self.n_masks[1] = 0
        for first from 0 <= first < k by VECTOR_LEVELS:
            moved = used = 0
            for j in range(first, min(first + VECTOR_LEVELS, k)):
                used |= <uint64_t>1 << (j - first)
                if shifts and shifts[j] == 0:
                    continue
                moved |= <uint64_t>1 << (j - first)
                total = self.total_drifts[j] + (compute_drift(shifts[j], scale) if shifts else NAN)
                total = total if total < MAX_LEVEL else MAX_LEVEL
                self.total_drifts[j] = total
                self.center_offsets[j] = total - self.packer.packed.errors[j] * self.level_scale
                self.drift_levels[j] = <uint8_t>min(total + 1 + LEVEL_MARGIN, <double>MAX_LEVEL)
            self.masks[0][self.n_masks[0]] = CenterMask(first, moved)
            self.masks[1][self.n_masks[1]] = CenterMask(first, used)
            self.n_masks[0] += moved != 0
            self.n_masks[1] += 1

    cdef double estimate_pair_count(
        self, const float* upper_bounds, const int32_t* labels, const double* shifts
    ) noexcept nogil:
        """Estimate the pairs per row that the next pass would list. Speed only.

        upper_bounds, labels : IN (n_samples,), from the last pass
        """
        cdef Py_ssize_t i, m, n_pairs = 0, n_sampled = 0, n = self.packer.screen.rows.n_samples
        cdef int32_t limits[LANES]
        cdef bint has_moved
        for i from 0 <= i < n by ceil_div(n, BOUND_SAMPLE_SIZE):
            store_i32(
                limits, self.compute_limits(splat_f32(upper_bounds[i]), splat_f32(self.bases[i]))
            )
            n_sampled, has_moved = n_sampled + 1, shifts[labels[i]] != 0
            for m in range(self.n_masks[has_moved]):
                n_pairs += popcount64(self.find_unpruned(
                    self.levels + i * self.stride, self.masks[has_moved][m], limits[0]
                ))
        return <double>n_pairs / n_sampled

    cdef inline vint compute_limits(self, vfloat upper_bounds, vfloat bases) noexcept nogil:
        """Return floor(U - B), clamped."""
        cdef vfloat scale = splat_f32(self.level_scale * (1 + ROUNDING_MARGIN))
        return clamp_levels(upper_bounds * scale - bases, MAX_LEVEL)

    cdef inline uint64_t find_unpruned(
        self, const uint8_t* row_levels, CenterMask mask, uint8_t limit
    ) noexcept nogil:
        return mask.bits & compare_byte_sums(
            row_levels + mask.first, self.drift_levels + mask.first, limit
        )

    cdef inline vint compute_levels(
        self, ErrorBound bound, vfloat scores, RowErrorBound* rows, vfloat offsets
    ) noexcept nogil:
        """Return s, for `offsets` = `center_offsets` - B."""
        bound.center_error = 0
        cdef vfloat distances = compute_lower_bounds(&bound, rows, scores)
        return clamp_levels(fma_f32(distances, splat_f32(self.level_scale), offsets), 0)

    cdef inline void store_bases(self, Py_ssize_t first_row, vfloat upper_bounds) noexcept nogil:
        cdef vfloat levels = min_f32(upper_bounds * splat_f32(self.level_scale), splat_f32(1 << 22))
        store_f32(
            self.bases + first_row,
            convert_f32(convert_i32(levels)) - splat_f32(LEVELS_BELOW_RADIUS),
        )

    cdef void store_block(
        self, Py_ssize_t first_row, Py_ssize_t count, RowErrorBound* rows, const float* scores,
        Py_ssize_t first_slot, Py_ssize_t width, vfloat* max_negated_scores,
    ) noexcept nogil:
        """Store the levels of `scores`, IN (count, width) from `score_batch`.

        max_negated_scores : INOUT (count,); the lanes of each reduce to minus a row's lowest score
        """
        cdef const float* offsets = self.center_offsets + first_slot
        cdef ErrorBound bound = self.packer.error_bound
        cdef uint8_t* levels
        cdef RowErrorBound row
        cdef vfloat values, base, largest
        cdef Py_ssize_t lane, s
        for lane in range(count):
            levels = self.levels + (first_row + lane) * self.stride + first_slot
            row.rounding_error = broadcast_lane(&rows.rounding_error, lane)
            row.errors = broadcast_lane(&rows.errors, lane)
            base, largest = splat_f32(self.bases[first_row + lane]), max_negated_scores[lane]
            for s from 0 <= s < width by LANES:
                values = load_f32(scores + lane * width + s)
                largest = max_f32(largest, -values)
                store_low_bytes(levels + s, self.compute_levels(
                    bound, values, &row, load_f32(offsets + s) - base
                ))
            max_negated_scores[lane] = largest

    cdef inline void store_pairs(
        self, Py_ssize_t first_row, RowErrorBound* rows, const int32_t* pairs, const float* scores,
        Py_ssize_t count,
    ) noexcept nogil:
        """Store the levels of `pairs` and their `scores`, both IN as for `score_pairs`."""
        cdef uint8_t* levels = self.levels + first_row * self.stride
        cdef vfloat bases = load_f32(self.bases + first_row)
        cdef int32_t slots[LANES]
        cdef int32_t values[LANES]
        cdef RowErrorBound row
        cdef Py_ssize_t i, p, stride = self.stride
        cdef ErrorBound bound = self.packer.error_bound
        cdef vint lanes
        for i from 0 <= i < count by LANES:
            lanes = load_i32(pairs + i)
            store_i32(slots, get_pair_slots(lanes))
            row.rounding_error = permute_f32(rows.rounding_error, lanes)
            row.errors = permute_f32(rows.errors, lanes)
            store_i32(values, self.compute_levels(
                bound, load_f32(scores + i), &row,
                gather_f32(self.center_offsets, slots) - permute_f32(bases, lanes),
            ))
            store_i32(slots, (lanes & splat_i32(LANES - 1)) * splat_i32(stride) + load_i32(slots))
            for p in range(min(count - i, <Py_ssize_t>LANES)):
                levels[slots[p]] = values[p]

    cdef inline void hide_center(self, Py_ssize_t row, Py_ssize_t label) noexcept nogil:
        """Keep a row's own center out of its lists. It needs `store_pairs` if the label changes."""
        self.levels[row * self.stride + label] = MAX_LEVEL

    cdef Py_ssize_t list_pairs(
        self, Py_ssize_t first_row, Py_ssize_t count, vfloat upper_bounds, unsigned moved_lanes,
        int32_t* pairs, uint64_t* bits, unsigned* lanes,
    ) noexcept nogil:
        """List a batch's pairs that are not pruned, in any order, and return their count.

        moved_lanes : the rows whose own center has moved; the others skip the centers that have not
        pairs, bits : OUT and scratch (count * n_centers + 1,)
        lanes : OUT, a bit for each row with a pair
        """
        cdef int32_t limits[LANES]
        cdef const uint8_t* row_levels
        cdef const CenterMask* masks
        cdef Py_ssize_t lane, m, row_start, i = 0, n_pairs = 0
        cdef Py_ssize_t lookahead = round_up(LEVEL_PREFETCH_BYTES, self.stride)
        cdef uint64_t unpruned
        cdef unsigned listed = 0
        store_i32(limits, self.compute_limits(upper_bounds, load_f32(self.bases + first_row)))
        # A queue of nonzero masks, without branches. Each entry then becomes the pair of its
        # lowest bit, and appends its other bits.
        for lane in range(count):
            row_levels, row_start = self.levels + (first_row + lane) * self.stride, n_pairs
            masks = self.masks[moved_lanes >> lane & 1]
            for m in range(self.n_masks[moved_lanes >> lane & 1]):
                prefetch(row_levels + masks[m].first + lookahead)
                unpruned = self.find_unpruned(row_levels, masks[m], limits[lane])
                bits[n_pairs], pairs[n_pairs] = unpruned, masks[m].first * LANES + lane
                n_pairs += unpruned != 0
            listed |= <unsigned>(n_pairs > row_start) << lane
        while i < n_pairs:
            unpruned = bits[i] & (bits[i] - 1)
            bits[n_pairs], pairs[n_pairs] = unpruned, pairs[i]
            pairs[i] += find_first_bit64(bits[i]) * LANES
            i, n_pairs = i + 1, n_pairs + (unpruned != 0)
        lanes[0] = listed
        return n_pairs
