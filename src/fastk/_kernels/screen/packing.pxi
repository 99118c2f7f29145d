# Centers, encoded and packed into panels for the micro-kernels.
#
# A center's packed index (its slot) is its position in the packed order. A panel holds LANES
# consecutive slots, word-major: word w of slot s is
#
#     words[(s // LANES * n_words + w) * LANES + s % LANES].
#
# A word is one float32 code value times -2, or four int8 code values. The last panel is padded
# with slots whose words are 0 and whose norm is SENTINEL_SCORE, so no micro-kernel has a tail.
#
# Sparse rows read words at random, so for them the panels are interleaved, and each stored value
# reads consecutive cache lines: word w of slot s is `words[w * word_stride + s]`. Against at most
# four centers, the one panel is narrow, to stay in the cache: `word_stride` is their count. A load
# then also reads words of the next columns, into lanes that the micro-kernel discards.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows, common/exact,
#   screen/sparse_origin, screen/encoding, screen/screen, screen/error_bounds

cdef enum:
    MAX_NARROW_CENTERS = 4  # centers. Correctness: the lanes of a vquad.

# Squared code units. Correctness: finite, and above every in-range score (see MAX_SQUARED_NORM).
cdef const float SENTINEL_SCORE = 2.0 ** 120


cdef struct PackedPanels:
    int32_t* words  # (n_panels, n_words, LANES); for sparse rows (n_words, word_stride)
    Py_ssize_t n_words
    Py_ssize_t word_stride  # between a slot's consecutive words
    bint has_exact_zeros  # for sparse rows: a word is 0 only if its center's value is
    # One entry for each slot. All but `norms` are set for int8 codes only.
    float* norms  # the code's squared norm
    int32_t* initial_sums  # -QUANT_OFFSET Σ qᵢ, which cancels the rows' offset in a dot product
    float* factors  # -2 times the quantization scale
    float* errors  # an upper bound on the distance from the code to the center
    float* radii  # an upper bound on the center's norm
    char* codes  # (n_slots, code_stride): the same int8 codes by slot, padded with zeros
    Py_ssize_t code_stride
    float* float_codes  # (n_slots, round_up(n_features, LANES)) before quantization, or NULL


@cython.final
cdef class PanelPacker(BufferOwner):
    """Owns the packed form of `centers`, and the error bound of scores against it."""

    cdef Screen screen
    cdef PointBuffer centers
    cdef PackedPanels packed
    cdef ErrorBound error_bound
    cdef Py_ssize_t n_panels  # of panels in use
    cdef int32_t* center_indices  # the center in each slot; the owner may permute it before `pack`
    cdef const double* shifts

    def __init__(self, Screen screen not None, PointBuffer centers not None):
        """Allocate for `centers.capacity` centers. Both arguments are kept by reference."""
        cdef Py_ssize_t slot, n_slots = round_up(centers.capacity, LANES), d = centers.n_features
        if d >= 2 ** 31 // LANES:  # `pack_panel` gathers with int32 offsets
            raise ValueError(
                f"X has {d} features, too many for dense centers; "
                f"expected fewer than {2 ** 31 // LANES}"
            )
        self.screen, self.centers = screen, centers
        self.packed.words = <int32_t*>self.allocate(n_slots, d * sizeof(int32_t))
        self.center_indices = <int32_t*>self.allocate(n_slots, 6 * sizeof(int32_t))
        self.packed.initial_sums = self.center_indices + n_slots
        self.packed.norms = <float*>self.packed.initial_sums + n_slots
        self.packed.factors = self.packed.norms + n_slots
        self.packed.errors = self.packed.factors + n_slots
        self.packed.radii = self.packed.errors + n_slots
        if screen.is_quantized:
            self.packed.code_stride = round_up(d, 4 * LANES)
            self.packed.codes = <char*>self.allocate(n_slots, self.packed.code_stride)
        for slot in range(centers.capacity):
            self.center_indices[slot] = slot

    cdef int allocate_float_codes(self) except -1:
        """Make `pack` keep `packed.float_codes` too."""
        cdef Py_ssize_t n_slots = round_up(self.centers.capacity, LANES)
        self.packed.float_codes = <float*>self.allocate(
            n_slots, round_up(self.centers.n_features, LANES) * sizeof(float)
        )
        return 0

    cdef int pack(self, const double* shifts) except -1 nogil:
        """Update `packed` and `error_bound` from `centers`.

        shifts : IN (centers.count,), by center; a panel whose shifts are all 0 is skipped. NULL
            packs every panel, as is required the first time and after a change of
            `centers.count`, `center_indices` or `screen.is_quantized`.
        Threads : one caller at a time, outside any task; runs on `screen.pool`
        """
        cdef Py_ssize_t slot
        cdef float max_error = 0, max_squared_norm = 0
        self.n_panels, self.shifts = ceil_div(self.centers.count, LANES), shifts
        self.packed.n_words, self.packed.word_stride = self.screen.n_words, LANES
        if self.screen.rows.indptr:
            self.packed.word_stride = self.n_panels * LANES
            if self.centers.count <= MAX_NARROW_CENTERS:
                self.packed.word_stride = self.centers.count
        if not shifts:
            self.packed.has_exact_zeros = (
                self.centers.norms != NULL and self.packed.word_stride >= LANES
                and not self.screen.transform.offsets.count
            )
        self.screen.pool.run(
            <Task>PanelPacker.pack_panel, <void*>self, self.n_panels, self.estimate_pack_cycles()
        )
        for slot in range(self.centers.count):
            max_squared_norm = max(max_squared_norm, self.packed.norms[slot])
            if self.screen.is_quantized:
                max_error = max(max_error, self.packed.errors[slot])
        self.error_bound = compute_error_bound(
            self.screen.rows.max_nnz + self.screen.transform.offsets.count,
            self.screen.is_quantized, max_squared_norm, max_error,
        )
        return 0

    cdef inline double estimate_pack_cycles(self) noexcept nogil:
        """Estimate the cycles to pack all centers. Speed only."""
        return self.centers.count * (30 + 2.0 * self.centers.n_features)

    cdef vfloat replace_with_exact_norms(
        self, Py_ssize_t slot, Py_ssize_t count, vfloat norms
    ) noexcept nogil:
        """Replace the finite `norms` of the panel at `slot` with rounded float64 sums.

        For sparse rows, the error bound allows roundings for a row's `max_nnz` values, but a
        float32 sum over a center's `n_features` values has far more.
        """
        cdef float lane_norms[LANES]
        cdef double norm, scale = self.screen.transform.scale
        cdef OffsetColumns offsets = self.screen.transform.offsets
        cdef Row origin = Row(offsets.values, offsets.columns, offsets.count, False)
        cdef Py_ssize_t lane
        store_f32(lane_norms, norms)
        for lane in range(count):
            if lane_norms[lane] < MAX_SQUARED_NORM:
                norm = self.centers.compute_distance(origin, self.center_indices[slot + lane])
                lane_norms[lane] = norm * scale * scale
        return load_f32(lane_norms)

    cdef void check_nonzero_counts(
        self, Py_ssize_t slot, Py_ssize_t count, vint nonzero_counts
    ) noexcept nogil:
        """Clear `has_exact_zeros` if a value in the panel at `slot` underflowed, or is NaN."""
        cdef int32_t counts[LANES]
        cdef Py_ssize_t lane
        store_i32(counts, nonzero_counts)
        for lane in range(count):
            if counts[lane] != self.centers.norms[self.center_indices[slot + lane]].n_nonzero:
                self.packed.has_exact_zeros = False

    cdef void pack_panel(self, Py_ssize_t panel, int worker) noexcept nogil:
        cdef Py_ssize_t w, lane, stride, slot = panel * LANES, d = self.centers.n_features
        cdef Py_ssize_t count = min(self.centers.count - slot, <Py_ssize_t>LANES)
        cdef Py_ssize_t size = round_up(d, LANES), n_words = self.packed.n_words
        cdef float* codes = <float*>get_buffer(self.screen.staging_buffers, worker)
        cdef int32_t* words = self.packed.words + slot * (1 if self.centers.norms else n_words)
        cdef int32_t offsets[LANES]  # of each lane's first word; 0 for padding
        cdef char* outputs[LANES]
        cdef NormAccumulators accumulators
        cdef QuantizedBatch batch
        cdef vfloat values
        cdef vint nonzero_counts = splat_i32(0)
        cdef bint has_moved = not self.shifts
        for lane in range(0 if has_moved else count):
            has_moved |= self.shifts[self.center_indices[slot + lane]] > 0
        if not has_moved:
            return
        if self.packed.float_codes:
            codes = self.packed.float_codes + slot * size
        memset(&accumulators, 0, sizeof(accumulators))
        for lane in range(count):
            encode_point(
                self.centers.get_point(self.center_indices[slot + lane]), False, d,
                self.screen.transform, codes + lane * size, &accumulators, lane,
            )
            outputs[lane] = self.packed.codes + (slot + lane) * self.packed.code_stride
        cdef vfloat norms = reduce_squared_norms(&accumulators)
        if self.centers.norms:
            norms = self.replace_with_exact_norms(slot, count, norms)
        cdef vint is_used = less_f32(convert_f32(get_lane_indices()), splat_f32(count))
        if self.screen.is_quantized:
            batch = quantize_batch(codes, size, count, &accumulators, norms, 0, outputs)
            norms = batch.norms
            values = batch.totals * splat_f32(-QUANT_OFFSET)
            store_i32(self.packed.initial_sums + slot, convert_i32(values))
            store_f32(self.packed.factors + slot, splat_f32(-2) * batch.scales)
            store_f32(self.packed.errors + slot, batch.errors)
            values = splat_f32(RADIUS_MARGIN) * sqrt_f32(norms) + batch.errors
            store_f32(self.packed.radii + slot, values)
            stride = self.packed.code_stride // 4
            store_i32(offsets, get_lane_indices() * splat_i32(stride) & is_used)
            for w in range(n_words):
                store_i32(words + w * LANES, gather_i32(outputs[0] + 4 * w, offsets) & is_used)
        elif self.packed.word_stride < LANES:
            for lane in range(count):
                for w in range(n_words):
                    (<float*>words)[w * count + lane] = -2 * codes[lane * size + w]
        else:
            store_i32(offsets, get_lane_indices() * splat_i32(size) & is_used)
            stride = self.packed.word_stride
            for w in range(n_words):
                values = splat_f32(-2) * gather_f32(codes + w, offsets)
                store_i32(words + w * stride, bitcast_i32(values) & is_used)
                nonzero_counts -= less_f32(splat_f32(0), abs_f32(values))
            if self.centers.norms:
                self.check_nonzero_counts(slot, count, nonzero_counts)
        store_f32(self.packed.norms + slot, select_f32(is_used, norms, splat_f32(SENTINEL_SCORE)))
