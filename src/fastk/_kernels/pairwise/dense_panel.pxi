# Distances between dense rows, by direct differences on register tiles.
#
# Each lane holds one query, and reference values are broadcast. Queries are packed in
# micro-panels two vectors wide, feature by feature: (n_micro_panels, n_features, panel_width).
# Direct differences have no catastrophic cancellation, so rows need no centering or error bound.
#
# Uses: common/simd, common/constants, common/index_ranges, common/rows, pairwise/metrics,
#   pairwise/panel

ctypedef fused vector:
    vfloat
    vdouble

ctypedef fused real:
    float
    double

cdef enum:
    # Features summed in registers before the sums move to float64 (KC in BLIS). It also keeps a
    # micro-panel's slice in L1. Correctness: 128 * 2^-24 < 1e-5 bounds the relative error of a
    # float32 sum, and 128 * 255^2 < 2^24 makes sums of 8-bit integers exact.
    FEATURE_BLOCK_SIZE = 128

    # Upper limits of TILE_ROWS and DOUBLE_LANES over all CPU paths. Correctness: array sizes.
    DENSE_MAX_TILE_ROWS = 8
    PANEL_MAX_DOUBLE_LANES = 8

    # Features, and pairs, below which float32 tiles are no faster than float64 tiles, because
    # square roots or setup dominate. Affects results.
    FLOAT32_TILE_MIN_FEATURES = 8
    FLOAT32_TILE_MIN_PAIRS = 257

    # Panel and block sizes set the order of the silhouette's sums. Affects results.
    NARROW_ROW_BYTES = 256  # bytes; rows up to this size are staged without padding
    DENSE_PANEL_MAX_QUERIES = 256  # rows
    DENSE_PANEL_MAX_BYTES = 1 << 22  # bytes of packed queries
    NARROW_BLOCK_ROWS = 16  # references per block, for narrow rows
    WIDE_BLOCK_BYTES = 1 << 18  # bytes per block otherwise, within the next two limits
    WIDE_BLOCK_MIN_ROWS = 32
    WIDE_BLOCK_MAX_ROWS = 64

# Magnitudes between which the squared differences of float32 values are normal and finite.
# Correctness: for a nonzero value outside them, `recompute_out_of_range` must run.
cdef const double FLOAT32_TILE_MIN_VALUE = 1e-10
cdef const double FLOAT32_TILE_MAX_VALUE = 1e15
# Distance units. Correctness: above it, terms that underflowed in float32 are negligible.
cdef const double FLOAT32_TILE_MIN_DISTANCE = 1e-17


cdef inline vector accumulate_term(
    vector total, vector difference, bint is_manhattan
) noexcept nogil:
    if vector is vfloat:
        if is_manhattan:
            return total + abs_f32(difference)
        return fma_f32(difference, difference, total)
    else:
        if is_manhattan:
            return total + abs_f64(difference)
        return fma_f64(difference, difference, total)


cdef inline void sum_distance_tile(
    const char* micro_panel, const char* references, Py_ssize_t stride, Py_ssize_t n_features,
    bint is_manhattan, vector* out,
) noexcept nogil:
    """The micro-kernel: sum the terms of TILE_ROWS references against two vectors of queries.

    micro_panel : IN vector (n_features, 2)
    references : IN (TILE_ROWS, n_features) of the vector's scalar type, rows `stride` bytes apart
    out : OUT vector (TILE_ROWS, 2)
    """
    cdef vector left_sums[TILE_ROWS]
    cdef vector right_sums[TILE_ROWS]
    cdef vector queries[2]
    cdef vector value
    cdef Py_ssize_t f, r
    for r in range(TILE_ROWS):
        if vector is vfloat:
            left_sums[r] = right_sums[r] = splat_f32(0)
        else:
            left_sums[r] = right_sums[r] = splat_f64(0)
    for f in range(n_features):
        for r in range(2):
            memcpy(&queries[r], micro_panel + (2 * f + r) * sizeof(vector), sizeof(vector))
        for r in range(TILE_ROWS):
            if vector is vfloat:
                value = splat_f32((<const float*>(references + r * stride))[f])
            else:
                value = splat_f64((<const double*>(references + r * stride))[f])
            left_sums[r] = accumulate_term(left_sums[r], queries[0] - value, is_manhattan)
            right_sums[r] = accumulate_term(right_sums[r], queries[1] - value, is_manhattan)
    for r in range(TILE_ROWS):
        out[2 * r], out[2 * r + 1] = left_sums[r], right_sums[r]


cdef inline void transpose_rows(
    const real** rows, Py_ssize_t n_features, real* out, Py_ssize_t stride
) noexcept nogil:
    """Set `out[f * stride + r] = rows[r][f]`.

    rows : IN DOUBLE_LANES pointers, each to (n_features,)
    out : OUT (n_features, stride); only the first DOUBLE_LANES columns are written
    """
    cdef Py_ssize_t f, r
    for f in range(n_features):
        for r in range(DOUBLE_LANES):
            out[f * stride + r] = rows[r][f]


cdef inline bint stage_as_float32(
    const double* values, Py_ssize_t count, float* out
) noexcept nogil:
    """Copy `values` to `out`. Return whether a squared difference may underflow or overflow."""
    cdef Py_ssize_t f
    cdef int is_out_of_range = 0
    cdef float magnitude
    for f in range(count):
        out[f] = <float>values[f]
        magnitude = fabsf(out[f])
        is_out_of_range |= (
            ((magnitude > 0) & (magnitude < <float>FLOAT32_TILE_MIN_VALUE))
            | (not magnitude < <float>FLOAT32_TILE_MAX_VALUE)
        )
    return is_out_of_range


cdef inline double estimate_dense_pair_cycles(Py_ssize_t row_bytes) noexcept:
    """Return 2 cycles for the root and store, plus one for every two vectors of a row.

    The estimate sizes tasks, and so orders sums. Affects results.
    """
    return 2 + row_bytes / (16.0 * DOUBLE_LANES)


@cython.final
cdef class DensePanel(DistancePanel):
    """Dense queries against dense references."""

    cdef bint is_float32  # the tiles' type; otherwise float64
    cdef bint queries_out_of_range  # the result of `stage_rows` for the loaded queries
    cdef Py_ssize_t n_features, itemsize
    cdef char* micro_panels
    # `block_size` rows in the tiles' type, `staged_stride` bytes apart. The micro-kernel reads
    # whole tiles, so it also reads stale rows past a short block; their sums are discarded.
    cdef char* staged_rows
    cdef Py_ssize_t staged_stride
    cdef double* read_buffer

    def __init__(self, MatrixView queries, MatrixView references, Metric metric, max_queries):
        DistancePanel.__init__(self, queries, references, metric, max_queries)
        self.staged_stride = self.n_features * self.itemsize
        if self.staged_stride > NARROW_ROW_BYTES:
            # An odd number of cache lines, so that a tile's references map to different sets.
            self.staged_stride = (ceil_div(self.staged_stride, CACHE_LINE) | 1) * CACHE_LINE
        self.read_buffer = <double*>self.allocate(
            self.n_features * (1 if self.staged_stride > NARROW_ROW_BYTES else self.block_size),
            sizeof(double),
        )
        self.micro_panels = <char*>self.allocate(self.capacity * self.n_features, self.itemsize)
        self.staged_rows = <char*>self.allocate(self.block_size, self.staged_stride)

    cdef void choose_sizes(self) noexcept:
        cdef Format format = self.queries.format
        cdef bint is_normalized = self.queries.scales or self.references.scales
        cdef double n_pairs = <double>self.queries.n_samples * self.references.n_samples
        self.n_features = self.queries.n_features
        self.is_float32 = (
            self.n_features >= FLOAT32_TILE_MIN_FEATURES
            and n_pairs >= <double>FLOAT32_TILE_MIN_PAIRS
            and format == self.references.format
            and (format == FLOAT32 or format in (INT8, UINT8) and not is_normalized)
        )
        self.itemsize = sizeof(float) if self.is_float32 else sizeof(double)
        cdef Py_ssize_t row_bytes = max(1, self.n_features) * self.itemsize
        self.capacity = min(DENSE_PANEL_MAX_BYTES // row_bytes, DENSE_PANEL_MAX_QUERIES)
        if row_bytes <= NARROW_ROW_BYTES:
            self.block_size = NARROW_BLOCK_ROWS
        else:
            self.block_size = min(
                max(WIDE_BLOCK_BYTES // row_bytes, WIDE_BLOCK_MIN_ROWS), WIDE_BLOCK_MAX_ROWS
            )
        self.pair_cycles = estimate_dense_pair_cycles(row_bytes)

    cdef inline bint stage_rows(self, MatrixView matrix, IndexRange rows) noexcept nogil:
        """Copy `rows` to `staged_rows`. Return whether a value is out of float32 tiles' range."""
        cdef Py_ssize_t r, n_rows = get_length(rows)
        cdef bint is_out_of_range = False
        if self.staged_stride <= NARROW_ROW_BYTES and not (rows.indices or matrix.row_indices):
            if not self.is_float32:
                matrix.read_row_range(rows.start, n_rows, <double*>self.staged_rows)
                return False
            matrix.read_row_range(rows.start, n_rows, self.read_buffer)
            return stage_as_float32(
                self.read_buffer, n_rows * self.n_features, <float*>self.staged_rows
            )
        for r in range(n_rows):
            is_out_of_range |= self.stage_row(
                matrix.read_row(get_index(rows, r), self.read_buffer),
                self.staged_rows + r * self.staged_stride,
            )
        return is_out_of_range

    cdef inline bint stage_row(self, Row row, char* out) noexcept nogil:
        if self.is_float32:
            return stage_as_float32(row.values, row.count, <float*>out)
        memcpy(out, row.values, row.count * sizeof(double))
        return False

    cdef void pack_queries(self) noexcept nogil:
        cdef Py_ssize_t q, offset, width = PANEL_WIDTH if self.is_float32 else LANES
        cdef IndexRange rows
        self.queries_out_of_range = False
        if self.n_features < FLOAT32_TILE_MIN_FEATURES and not (
            self.loaded.indices or self.queries.row_indices
        ):
            self.pack_columns()
            return
        if self.loaded.indices:
            prefetch_index_range(self.queries, self.loaded)
        for q from 0 <= q < self.padded_width by DOUBLE_LANES:
            rows = slice_range(self.loaded, q, DOUBLE_LANES)
            self.queries_out_of_range |= self.stage_rows(self.queries, rows)
            offset = (q & -width) * self.n_features + (q & (width - 1))
            if self.is_float32:
                pack_staged_rows(self, get_length(rows), <float*>self.micro_panels + offset, width)
            else:
                pack_staged_rows(self, get_length(rows), <double*>self.micro_panels + offset, width)

    cdef void pack_columns(self) noexcept nogil:
        """Pack consecutive float64 queries by column, which is faster for few features."""
        cdef double column[DENSE_PANEL_MAX_QUERIES]
        cdef double* out = <double*>self.micro_panels
        cdef Py_ssize_t q, f, n_queries = get_length(self.loaded), d = self.n_features
        for f in range(d):
            self.queries.read_column(self.loaded.start, n_queries, f, column)
            for q in range(n_queries, round_up(n_queries, LANES)):
                column[q] = column[n_queries - 1]
            for q from 0 <= q < n_queries by LANES:
                memcpy(out + q * d + f * LANES, column + q, LANES * sizeof(double))

    cdef void compute_block(self, IndexRange block) noexcept nogil:
        cdef vdouble tile[2 * DENSE_MAX_TILE_ROWS]
        cdef bint is_out_of_range = self.stage_rows(self.references, block)
        if self.is_float32:
            compute_distance_tiles(self, get_length(block), <vfloat*>tile)
        else:
            compute_distance_tiles(self, get_length(block), <vdouble*>tile)
        if self.metric == COSINE:
            self.convert_to_cosine(block)
        if is_out_of_range or self.queries_out_of_range:
            self.recompute_out_of_range(block)

    cdef void recompute_out_of_range(self, IndexRange block) noexcept nogil:
        """Recompute in float64 each distance that may have underflowed or overflowed."""
        cdef Py_ssize_t r, q
        cdef double* out
        for r in range(get_length(block)):
            out = self.get_distances(r)
            for q in range(self.first_required, self.padded_width):
                if not FLOAT32_TILE_MIN_DISTANCE < out[q] < INFINITY:
                    out[q] = compute_row_distance(
                        self.read_reference(block, r), self.read_query(q), self.metric
                    )


# Functions rather than methods, because they are specialized by a fused type.

cdef inline void pack_staged_rows(
    DensePanel panel, Py_ssize_t n_rows, real* out, Py_ssize_t panel_width
) noexcept nogil:
    """Transpose `n_rows` staged rows into DOUBLE_LANES lanes, padding with the last row."""
    cdef const real* rows[PANEL_MAX_DOUBLE_LANES]
    cdef Py_ssize_t r
    for r in range(DOUBLE_LANES):
        rows[r] = <real*>(panel.staged_rows + min(r, n_rows - 1) * panel.staged_stride)
    transpose_rows(&rows[0], panel.n_features, out, panel_width)


cdef void compute_distance_tiles(
    DensePanel panel, Py_ssize_t n_references, vector* tile
) noexcept nogil:
    """Run the micro-kernel over the staged references, and write distances to `panel.out`.

    tile : scratch vector (TILE_ROWS, 2); its type selects float32 or float64 tiles
    """
    cdef vdouble total
    cdef Py_ssize_t width = PANEL_WIDTH if vector is vfloat else LANES
    cdef Py_ssize_t n_features = panel.n_features, stride = panel.staged_stride
    cdef Py_ssize_t capacity = panel.capacity
    cdef Py_ssize_t p, f, first_row, r, v, block_features, n_vectors
    cdef const char* micro_panel
    cdef const char* references
    cdef double* out
    cdef bint needs_sqrt
    for p in range(panel.first_required // width, ceil_div(panel.padded_width, width)):
        n_vectors = min(width, panel.padded_width - p * width) // DOUBLE_LANES
        for f from 0 <= f < n_features by FEATURE_BLOCK_SIZE:
            micro_panel = panel.micro_panels + (p * n_features + f) * 2 * sizeof(vector)
            block_features = min(n_features - f, <int>FEATURE_BLOCK_SIZE)
            needs_sqrt = panel.metric == EUCLIDEAN and f + block_features == n_features
            for first_row from 0 <= first_row < n_references by TILE_ROWS:
                references = panel.staged_rows + first_row * stride + f * panel.itemsize
                if panel.metric == MANHATTAN:
                    sum_distance_tile(micro_panel, references, stride, block_features, True, tile)
                else:
                    sum_distance_tile(micro_panel, references, stride, block_features, False, tile)
                out = panel.get_distances(first_row) + p * width
                for v in range(n_vectors):
                    for r in range(min(<Py_ssize_t>TILE_ROWS, n_references - first_row)):
                        if vector is vfloat:
                            total = load_widened(<float*>&tile[2 * r] + v * DOUBLE_LANES)
                        else:
                            total = tile[2 * r + v]
                        if f:
                            total = total + load_f64(out + r * capacity)
                        store_f64(out + r * capacity, sqrt_f64(total) if needs_sqrt else total)
                    out += DOUBLE_LANES
