# A second, narrower screen, whose scores exclude most centers from the full one.
#
# For any matrix A with ‖A‖² ≤ 1 - η, map a point x to f(x) = (Ax, t), where t² = |x|² - |Ax|².
# t is the norm that the positive definite I - AᵀA defines, so by the reverse triangle inequality
#
#     |f(x) - f(c)|² = |A (x - c)|² + (t_x - t_c)² ≤ |x - c|².
#
# The bound is tight if A holds the principal axes of the centers, and valid for any A.
#
# Rounding. f is applied to dequantized int8 codes and A is int8 too, so the dot products are exact
# and each coordinate of Ax has 3 roundings. The two sums in t² have fewer roundings than the
# screen's ρ allows (error_bounds.pxi), so t² is within ρ |x|². Since t ≥ √η |x|, t is then within
# ρ |x| / √η, and f(x) within (1 / √η + 1) ρ |x|. The projected points are the rows of an ordinary
# Screen, whose own bound covers their quantization.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows, common/row_kernel,
#   common/exact, screen/screen, screen/error_bounds, screen/packing, screen/microkernels

# η. Correctness: the caller scales the axes by it, and PROJECTION_ERROR_FACTOR is 1 / √η + 1.
PROJECTION_MARGIN = 2.0 ** -8
cdef const float PROJECTION_ERROR_FACTOR = 17


def _skip_validation():
    """Projected rows are finite if the rows are, which the full screen checks."""


@cython.final
cdef class Projection(RowKernel):
    """The projected rows of `source`, and up to `capacity` projected centers.

    source : kept by reference
    axes : IN int8 (n_dimensions - 1, n_features), at most `source.max_code` in magnitude;
        n_dimensions is a multiple of 16, and at most `source.max_dimensions`
    scales : IN float32 (n_dimensions - 1,); A is `scales[:, None] * axes`
    Threads : one caller at a time per `source`; releases the GIL and runs on its pool
    """

    cdef Screen source
    cdef Screen screen  # of the projected rows
    cdef PanelPacker packer  # of the projected centers, in the packed order of the full ones
    cdef readonly Py_ssize_t n_dimensions
    cdef PackedPanels axes  # packed like centers whose score is the dot product
    cdef float* zeros  # (chunk_size,), the row norms that make it so
    cdef float* projected_rows
    cdef const PackedPanels* source_centers
    cdef ThreadBuffers center_buffers  # LANES projected centers, then LANES codes with QUANT_OFFSET

    def __init__(self, Screen source not None, axes, scales, Py_ssize_t capacity):
        RowKernel.__init__(self, source.rows, source.pool)
        cdef Py_ssize_t m = len(axes) + 1, d = self.rows.n_features
        if m % 16 or m > source.max_dimensions or axes.shape[1] != d:
            raise ValueError(f"axes of shape {axes.shape} cannot project this screen")
        self.source, self.n_dimensions = source, m
        self.pack_axes(axes, scales)
        self.zeros = <float*>self.allocate(self.chunk_size, sizeof(float))
        self.center_buffers = self.allocate_buffers(
            self.pool.size, LANES, m * sizeof(float) + source.codes.size
        )
        projected = np.empty((self.n_chunks * self.chunk_size, m), np.float32)
        self.projected_rows = <float*>get_address(projected)
        with nogil:
            self.run_chunks(
                <Task>Projection.project_chunk, m // LANES * source.estimate_panel_cycles()
            )
        view = MatrixView(projected[:self.rows.n_samples], None, None, _skip_validation)
        self.screen = Screen(view, self.pool, view, INFINITY, True, self.chunk_size)
        self.packer = PanelPacker(self.screen, allocate_points(view, capacity))

    cdef int pack_axes(self, axes, scales) except -1:
        cdef Py_ssize_t m = self.n_dimensions, n_words = self.source.n_words
        padded = np.zeros((m, 4 * n_words), np.int8)
        padded[:m - 1, :axes.shape[1]] = axes
        words = padded.view(np.int32).reshape(-1, LANES, n_words).transpose(0, 2, 1).ravel()
        starts = padded.sum(axis=1, dtype=np.int32) * np.int32(-QUANT_OFFSET)
        factors = np.pad(scales, (0, 1))
        self.axes.n_words = n_words
        self.axes.words = <int32_t*>self.allocate(m * n_words, sizeof(int32_t))
        memcpy(self.axes.words, get_address(words), words.nbytes)
        self.axes.initial_sums = <int32_t*>get_pointer(starts, np.int32, m)
        self.axes.factors = <float*>get_pointer(factors, np.float32, m)
        self.axes.norms = <float*>self.allocate(m, sizeof(float))
        self.owned_objects += [starts, factors]
        return 0

    cdef inline void project_batch(
        self, EncodedRows codes, Py_ssize_t first, float* out
    ) noexcept nogil:
        """Write f of the LANES codes from position `first` on to `out`, (LANES, n_dimensions)."""
        cdef vfloat sums[LANES]
        cdef float tails[LANES]
        cdef vfloat values, norms = load_f32(codes.norms + first)
        cdef Py_ssize_t lane, f, m = self.n_dimensions
        codes.norms = self.zeros
        score_batch(&self.axes, &codes, self.source.all_positions + first, LANES, 0, m, out)
        for lane in range(LANES):
            sums[lane] = splat_f32(0)
            for f from 0 <= f < m by LANES:
                values = load_f32(out + lane * m + f)
                sums[lane] = fma_f32(values, values, sums[lane])
        store_f32(tails, sqrt_f32(clamp_nonnegative(norms - reduce_lanes(sums, False))))
        for lane in range(LANES):
            out[lane * m + m - 1] = tails[lane]

    cdef void project_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, first = chunk * self.chunk_size
        cdef Py_ssize_t n_rows = self.get_chunk_end(chunk) - first
        cdef EncodedRows codes = self.source.encode_chunk(chunk, NULL, 0, worker)
        for i from 0 <= i < n_rows by LANES:
            self.project_batch(codes, i, self.projected_rows + (first + i) * self.n_dimensions)

    cdef int project_centers(self, PanelPacker source_packer) except -1 nogil:
        """Project and pack the centers that `source_packer` has just packed."""
        self.source_centers = &source_packer.packed
        self.packer.centers.count = source_packer.centers.count
        self.pool.run(
            <Task>Projection.project_panel, <void*>self, source_packer.n_panels,
            source_packer.n_panels * self.n_dimensions * self.source.estimate_panel_cycles(),
        )
        return self.packer.pack(NULL)

    cdef void project_panel(self, Py_ssize_t panel, int worker) noexcept nogil:
        cdef const PackedPanels* packed = self.source_centers
        cdef Py_ssize_t lane, f, slot = panel * LANES, m = self.n_dimensions
        cdef Py_ssize_t count = min(self.packer.centers.count - slot, <Py_ssize_t>LANES)
        cdef float* projected = <float*>get_buffer(self.center_buffers, worker)
        cdef double* points = self.packer.centers.get_point(slot)
        cdef float scales[LANES]
        cdef EncodedRows codes = self.source.codes
        cdef const char* code
        codes.values, codes.norms = <char*>(projected + LANES * m), packed.norms + slot
        codes.scales = scales
        store_f32(scales, load_f32(packed.factors + slot) * splat_f32(-0.5))
        for lane in range(count):
            code = packed.codes + (slot + lane) * packed.code_stride
            for f in range(codes.size):
                codes.values[lane * codes.size + f] = <char>(code[f] + QUANT_OFFSET)
        self.project_batch(codes, 0, projected)
        for f in range(count * m):
            points[f] = projected[f]

    cdef inline vfloat project_max_scores(
        self, ErrorBound* bound, RowErrorBound* rows, RowErrorBound* projected_rows, vfloat scores
    ) noexcept nogil:
        """Return the highest projected score of a center whose full score is at most `scores`."""
        cdef vfloat rounding = splat_f32(bound.rounding)
        # ρ |x| is at most √(ρ E).
        cdef vfloat errors = fma_f32(
            rounding, splat_f32(bound.center_radius),
            sqrt_f32(rounding) * sqrt_f32(rows.rounding_error),
        )
        cdef vfloat distances = splat_f32(self.screen.transform.scale) * fma_f32(
            errors, splat_f32(PROJECTION_ERROR_FACTOR),
            sqrt_f32(add_rounding_error(bound, rows, scores)),
        )
        return compute_max_score(&self.packer.error_bound, projected_rows, distances * distances)
