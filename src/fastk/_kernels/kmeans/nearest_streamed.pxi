# The nearest centers of a few rows, for which packing the centers would cost more than it saves.
#
# The centers are read once, in parallel, and nothing is kept between calls. A score is `|x̃ - c̃|²`
# for float32 codes x̃ and c̃, with features across the lanes. Packed float32 centers are their own
# codes, and are read in place. Other centers, and then the rows too, are encoded about an origin o,
# which is row 0.
#
# Error bound. Let u = 2⁻²⁴, and let D be the true squared distance.
#
# - In place, c̃ = c, so |x̃ - c̃| ≤ √D + e with e = |x̃ - x|, which is 0 for a float32 row.
# - Otherwise, to first order |x̃ - c̃| ≤ √D + u |x - o| + u |c - o| ≤ (1 + u) √D + 2u |x - o|, and
#   e = ENCODING_MARGIN |x - o| exceeds the last term.
#
# A score is a sum of nonnegative terms, so each rounding raises it by a factor of at most 1 + u.
# It overflows only where its threshold does. GROWTH_MARGIN covers the threshold's own rounding.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows, common/row_kernel,
#   common/exact, common/row_scanner, screen/transform, screen/encoding, screen/error_bounds,
#   kmeans/direct, kmeans/nearest

cdef enum:
    # The tile, whose accumulators stay in registers. Speed only.
    STREAM_TILE_ROWS = TILE_ROWS >> 1
    STREAM_TILE_CENTERS = 4  # divides LANES
    # Correctness: the roundings of a term beyond one for each vector of a code. They are 2 for the
    # encoding, 2 for the difference, 1 for the square and at most 4 in `reduce_lanes`.
    EXTRA_STREAM_ROUNDINGS = 9
    # Features for each UNDERFLOW_MARGIN. Correctness: that margin covers 2²⁰ roundings.
    UNDERFLOW_MARGIN_FEATURES = 1 << 19


cdef inline void accumulate_stream_tile(
    vfloat* sums, const float* rows, Py_ssize_t code_size, const float** centers, Py_ssize_t f,
    Py_ssize_t n_remaining, int n_rows,
) noexcept nogil:
    """Add a tile's squared differences in features `f:f + min(n_remaining, LANES)` to `sums`."""
    cdef vfloat center, difference
    cdef int r, c
    for c in range(STREAM_TILE_CENTERS):
        center = load_prefix_f32(centers[c] + f, n_remaining)
        for r in range(n_rows):
            difference = load_f32(rows + r * code_size + f) - center
            sums[r * STREAM_TILE_CENTERS + c] = fma_f32(
                difference, difference, sums[r * STREAM_TILE_CENTERS + c]
            )


cdef inline void score_center_block(
    const float* rows, const float** centers, Py_ssize_t d, Py_ssize_t prefetch_offset,
    float* scores, Py_ssize_t score_stride, int n_rows,
) noexcept nogil:
    """Score `n_rows` rows against LANES centers. `n_rows` is a compile-time constant.

    rows : IN (n_rows, round_up(d, LANES)), zero-padded
    centers : (LANES,) pointers, each to IN (d,)
    prefetch_offset : bytes from each center value to the address to prefetch; 0 for none
    scores : OUT (n_rows, LANES), with a row stride of `score_stride`
    """
    cdef vfloat sums[STREAM_TILE_ROWS * STREAM_TILE_CENTERS]
    cdef vfloat lane_sums[STREAM_TILE_ROWS][LANES]
    cdef Py_ssize_t first, f, vector_end = d & -LANES, code_size = round_up(d, LANES)
    cdef int r, c
    for first from 0 <= first < LANES by STREAM_TILE_CENTERS:
        for c in range(n_rows * STREAM_TILE_CENTERS):
            sums[c] = splat_f32(0)
        for f from 0 <= f < vector_end by LANES:
            if prefetch_offset:
                for c in range(STREAM_TILE_CENTERS):
                    prefetch(<const char*>(centers[first + c] + f) + prefetch_offset)
            accumulate_stream_tile(sums, rows, code_size, centers + first, f, LANES, n_rows)
        if vector_end < d:
            accumulate_stream_tile(
                sums, rows, code_size, centers + first, vector_end, d - vector_end, n_rows
            )
        for r in range(n_rows):
            for c in range(STREAM_TILE_CENTERS):
                lane_sums[r][first + c] = sums[r * STREAM_TILE_CENTERS + c]
    for r in range(n_rows):
        store_f32(scores + r * score_stride, reduce_lanes(lane_sums[r], False))


@cython.final
cdef class StreamedNearestCenters(NearestCenters):
    cdef MatrixView centers
    cdef bint is_in_place
    cdef AffineTransform transform  # the scale is 1; the origin is 0 if `is_in_place`
    cdef Py_ssize_t code_size, score_stride  # in floats
    # These three are padded to a multiple of STREAM_TILE_ROWS rows.
    cdef float* row_codes  # (n_samples, code_size)
    cdef float* scores  # (n_samples, score_stride)
    cdef float* row_errors  # (n_samples,), e
    # float64 (2, code_size), then float32 (LANES, code_size) unless `is_in_place`
    cdef ThreadBuffers point_buffers
    cdef bint has_out_of_range, has_tiny_distance

    def __init__(
        self, MatrixView rows, ThreadPool pool, MatrixView centers not None, Py_ssize_t n_nearest
    ):
        """Allocate the results, and one score for each pair of a row and a center.

        rows, pool : kept by reference; at least 1 row
        centers : IN dense (n_clusters, n_features), kept by reference; `centers.validate` may be
            None if the values are known to be valid
        n_nearest : 1 to n_clusters
        """
        RowKernel.__init__(self, rows, pool)
        cdef Py_ssize_t n = round_up(rows.n_samples, STREAM_TILE_ROWS)
        if centers.indptr != NULL or centers.n_features != rows.n_features or not n:
            raise ValueError(
                f"centers have sparse={centers.indptr != NULL}, n_features={centers.n_features} "
                f"for n_samples={rows.n_samples}; "
                f"expected sparse=False, n_features={rows.n_features}, n_samples >= 1"
            )
        self.allocate_results(centers.n_samples, n_nearest)
        self.centers = centers
        self.is_in_place = centers.is_packed_float32 and not centers.scales
        self.code_size = round_up(rows.n_features, LANES)
        self.score_stride = round_up(self.n_centers, LANES) | LANES  # odd, against cache conflicts
        self.row_codes = <float*>self.allocate(
            n, (self.code_size + self.score_stride + 1) * sizeof(float)
        )
        self.scores = self.row_codes + n * self.code_size
        self.row_errors = self.scores + n * self.score_stride
        self.point_buffers = self.allocate_buffers(
            pool.size, self.code_size,
            2 * sizeof(double) + (0 if self.is_in_place else LANES * sizeof(float)),
        )
        self.transform.origin = <double*>self.allocate(self.code_size, sizeof(double))
        self.transform.scale = 1
        if not self.is_in_place:
            rows.read_dense_row(0, <double*>get_buffer(self.row_buffers, 0), self.transform.origin)

    def find_nearest(self):
        """Return each row's nearest centers and their squared distances, in ascending order.

        Validation is lazy: an out-of-range result triggers `centers.validate()` or
        `rows.validate()`, which may raise.

        Returns : int32 and float64 (n_samples, n_nearest), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        cdef Py_ssize_t n = self.rows.n_samples, k = self.n_centers, d = self.rows.n_features
        with nogil:
            self.pool.run(<Task>StreamedNearestCenters.encode_row, <void*>self, n, n * d)
            self.pool.run(
                <Task>StreamedNearestCenters.score_centers, <void*>self, ceil_div(k, LANES),
                self.estimate_score_cycles(),
            )
        # Centers that differ too little to square have equal scores.
        if self.has_out_of_range or self.scores[0] == self.scores[k - 1]:
            if self.centers.validate is not None:
                self.centers.validate()
            self.rows.validate()
        with nogil:
            self.pool.run(
                <Task>StreamedNearestCenters.search_row, <void*>self, n,
                n * self.estimate_selection_cycles(),
            )
        if self.has_tiny_distance:
            self.rows.validate()
        return self.results

    cdef inline double estimate_score_cycles(self) noexcept nogil:
        """Estimate the cycles to read all centers, and score all rows against them. Speed only."""
        cdef double n_vectors = self.n_centers * (2.0 + self.code_size // LANES)
        return n_vectors * (4 + 0.5 * self.rows.n_samples)

    cdef double compute_distance(self, Row row, Py_ssize_t j, int worker) noexcept nogil:
        cdef Row center = self.centers.read_row(j, <double*>get_buffer(self.point_buffers, worker))
        if row.is_zero:
            return ZERO_ROW_SQUARED_DISTANCE
        if self.rows.indptr:
            return compute_sparse_distance(
                row, center.values, compute_squared_norm(center.values, self.rows), center.count
            )
        return compute_squared_distance(row.values, center.values, row.count)

    cdef inline void encode(self, const double* point, float* code) noexcept nogil:
        """Write the zero-padded code of `point`, IN (n_features,), to `code`, OUT (code_size,)."""
        cdef NormAccumulators unused
        encode_point(point, False, self.rows.n_features, self.transform, code, &unused, 0)

    cdef void encode_row(self, Py_ssize_t i, int worker) noexcept nogil:
        cdef Py_ssize_t d = self.rows.n_features
        cdef double* row = <double*>get_buffer(self.point_buffers, worker)
        cdef double* decoded = row + self.code_size
        cdef float* code = self.row_codes + i * self.code_size
        self.rows.read_dense_row(i, decoded, row)
        self.encode(row, code)
        if not compute_max_difference(row, NULL, d) < MAX_UNCHECKED_SPREAD:
            self.has_out_of_range = True
        if self.is_in_place:
            widen_float32(code, d, decoded)
            self.row_errors[i] = sqrt(compute_squared_distance(row, decoded, d))
        else:
            self.row_errors[i] = ENCODING_MARGIN * sqrt(
                compute_squared_distance(row, self.transform.origin, d)
            )

    cdef void score_centers(self, Py_ssize_t block, int worker) noexcept nogil:
        """Score all rows against the LANES centers from `block * LANES`; the last one repeats."""
        cdef Py_ssize_t lane, j, i = 0, n = self.rows.n_samples, d = self.rows.n_features
        cdef Py_ssize_t prefetch_offset = 0, stride = self.score_stride
        cdef double* buffer = <double*>get_buffer(self.point_buffers, worker)
        cdef float* codes = <float*>(buffer + 2 * self.code_size)
        cdef float* scores = self.scores + block * LANES
        cdef const float* centers[LANES]
        cdef const float* rows
        for lane in range(LANES):
            j = min(block * LANES + lane, self.n_centers - 1)
            if self.is_in_place:
                centers[lane] = <const float*>self.centers.get_row_address(j)
            else:
                centers[lane] = codes + lane * self.code_size
                self.encode(self.centers.read_row(j, buffer).values, <float*>centers[lane])
        if self.is_in_place:  # hardware prefetchers cannot track a tile's short streams
            prefetch_offset = STREAM_TILE_CENTERS * self.centers.row_stride
        while i < n:
            rows = self.row_codes + i * self.code_size
            if i + 1 < n:  # a padded tile is faster than two single rows
                score_center_block(
                    rows, centers, d, prefetch_offset, scores + i * stride, stride, STREAM_TILE_ROWS
                )
                i += STREAM_TILE_ROWS
            else:
                score_center_block(rows, centers, d, prefetch_offset, scores + i * stride, 0, 1)
                i += 1
            prefetch_offset = 0
        if compare_less(load_f32(scores), splat_f32(INFINITY)) != make_prefix_mask(LANES):
            self.has_out_of_range = True

    cdef void search_row(self, Py_ssize_t i, int worker) noexcept nogil:
        cdef Py_ssize_t n_roundings = self.code_size // LANES + EXTRA_STREAM_ROUNDINGS
        cdef ScoreBound bound = ScoreBound(1, self.row_errors[i], UNDERFLOW_MARGIN, 1, NULL)
        bound.rounding_error *= ceil_div(self.code_size, UNDERFLOW_MARGIN_FEATURES)
        bound.growth = (1 + GROWTH_MARGIN) * (1 + 2.0 ** -24) ** <double>n_roundings
        self.select_centers(i, self.scores + i * self.score_stride, bound, worker)
        if not self.squared_distances[i * self.n_nearest] > MIN_UNCHECKED_SQUARED_DISTANCE:
            self.has_tiny_distance = True
