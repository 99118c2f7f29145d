# Read-only access to the caller's matrix as float64 rows, for any dtype, memory order or sparsity.
#
# Uses: common/simd, common/constants, common/memory, common/index_ranges

cdef enum:
    MAX_PREFETCH_BYTES = 4096  # bytes of upcoming rows that are prefetched at once. Speed only.
    MAX_PREFETCH_ROWS = 16  # rows. Speed only.
    MIN_PREFETCH_MATRIX_BYTES = 1 << 19  # bytes; a smaller matrix stays in the cache. Speed only.
    STRIDED_UNROLL = 4  # values that one step of a strided conversion reads. Speed only.

ctypedef fused stored_type:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double

cdef enum Format:
    FLOAT64, FLOAT32, FLOAT16, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64

FORMATS = {
    np.dtype(byte_order + code): value_format
    for code, value_format in {
        "f8": FLOAT64, "f4": FLOAT32, "f2": FLOAT16, "b1": UINT8,
        "i1": INT8, "i2": INT16, "i4": INT32, "i8": INT64,
        "u1": UINT8, "u2": UINT16, "u4": UINT32, "u8": UINT64,
    }.items()
    for byte_order in "<>"
}


cdef struct Row:
    # A borrowed view of one row.
    const double* values  # (count,)
    const int32_t* columns  # (count,), ascending; NULL in a dense row
    Py_ssize_t count
    bint is_zero  # the row is normalized and has no direction: its scale is 0


cdef inline void widen_values(
    const stored_type* source, Py_ssize_t stride, Py_ssize_t count, bint is_byte_swapped,
    double* out, Py_ssize_t out_stride,
) noexcept nogil:
    # Values are read with memcpy, since `source` may be unaligned.
    cdef const char* data = <const char*>source
    cdef stored_type value = 0
    cdef Py_ssize_t i, byte, step, size = sizeof(stored_type)
    cdef Py_ssize_t unrolled_end = count - count % STRIDED_UNROLL
    if is_byte_swapped:
        for i in range(count):
            for byte in range(size):
                (<char*>&value)[byte] = data[i * stride + size - 1 - byte]
            out[i * out_stride] = value
    elif stride == size and out_stride == 1:
        for i in range(count):
            memcpy(&value, data + i * size, size)
            out[i] = value
    else:
        for i from 0 <= i < unrolled_end by STRIDED_UNROLL:
            for step in range(STRIDED_UNROLL):
                memcpy(&value, data + (i + step) * stride, size)
                out[(i + step) * out_stride] = value
        for i in range(unrolled_end, count):
            memcpy(&value, data + i * stride, size)
            out[i * out_stride] = value


cdef inline void widen_float32(const float* source, Py_ssize_t count, double* out) noexcept nogil:
    """`widen_values` for packed float32, without the loop prologue that slows narrow rows."""
    cdef Py_ssize_t f, vector_end = count - count % DOUBLE_LANES
    for f from 0 <= f < vector_end by DOUBLE_LANES:
        store_f64(out + f, load_widened(source + f))
    for f in range(DOUBLE_LANES - 1):
        if vector_end + f == count:
            break
        out[vector_end + f] = source[vector_end + f]


cdef inline void decode_float16(double* values, Py_ssize_t count, Py_ssize_t stride) noexcept nogil:
    """Replace float16 bit patterns with their values. Not every compiler has the type."""
    cdef Py_ssize_t i
    cdef int32_t bits, magnitude, bias, float32_bits
    cdef float value = 0
    for i from 0 <= i < count * stride by stride:
        bits = <int32_t>values[i]
        magnitude = bits & 0x7fff
        # Rebias the exponent for float32; that of infinity and NaN becomes 255. A subnormal is
        # decoded as 2 ** -14 more, since the CPU may be set to read subnormal operands as 0.
        bias = 224 if magnitude >= 0x7c00 else 112 + (magnitude < 0x400)
        float32_bits = (magnitude << 13) + (bias << 23)
        memcpy(&value, &float32_bits, 4)
        value -= <float>2.0 ** -14 if magnitude < 0x400 else 0
        values[i] = -value if bits & 0x8000 else value


@cython.final
cdef class MatrixView:
    """A view of a 2-D array or of a canonical CSR matrix. Any number of threads may read it.

    Validation is lazy: the view never scans the values. A kernel that computes a NaN or an
    out-of-range result sets a flag in its task, and calls `validate()` with the GIL after the job.
    That raises an error that names the cause, or returns if the values are valid.
    """

    cdef readonly Py_ssize_t n_samples, n_features
    cdef Py_ssize_t max_nnz  # stored values in a row; n_features if dense
    cdef double mean_nnz
    cdef Py_ssize_t row_stride, stride, itemsize  # in bytes; `stride` is between a row's values
    cdef Py_ssize_t prefetch_bytes  # of each row
    cdef Py_ssize_t lookahead  # the prefetch distance, in rows
    cdef Format format
    cdef bint is_byte_swapped
    # Each row is contiguous, aligned and in native byte order; for float64, also without `scales`.
    cdef bint is_packed_float64, is_packed_float32
    # Dense float32 or float64, unscaled, and each column is contiguous, aligned and native.
    cdef readonly bint has_packed_columns
    cdef const char* data
    cdef const int32_t* columns  # NULL if dense
    cdef const int64_t* indptr  # NULL if dense
    cdef const int64_t* row_indices  # these three are NULL if the argument was None
    cdef const double* weights
    cdef const double* scales
    # A matrix without its all-zero columns gives the same distances, given these two:
    cdef const int64_t* source_columns  # NULL unless `set_source_columns` was called
    cdef Py_ssize_t n_source_features
    cdef Py_ssize_t version  # counts the times that `ProblemBatch` has overwritten the arrays
    cdef object validate
    cdef object arrays  # keeps the pointers above valid

    def __init__(self, matrix, weights, scales, validate, row_indices=None):
        """Keep every array by reference; none may change while the view is in use.

        matrix : IN, an ndarray of a dtype in FORMATS with any strides and byte order, or a CSR
            matrix whose structure the caller has checked; only CSR index arrays may be copied
        weights : IN float64 (n_samples,), or None for 1
        scales : IN float64 (n_samples,), a factor that normalizes each row, 0 for a zero row;
            or None
        validate : a callable without arguments; None if no kernel will call it
        row_indices : IN int64 (n_samples,), the rows of a dense `matrix` to view; None for all.
            `weights` and `scales` are indexed by position in the view.
        """
        cdef Py_ssize_t i
        self.n_samples, self.n_features = matrix.shape
        self.n_source_features = self.n_features
        if isinstance(matrix, np.ndarray):
            values, columns, indptr = matrix, None, None
            self.row_stride, self.stride = values.strides
            self.mean_nnz = self.max_nnz = self.n_features
        else:
            values = matrix.data
            columns = np.ascontiguousarray(matrix.indices, np.int32)
            indptr = np.ascontiguousarray(matrix.indptr, np.int64)
            self.stride = values.strides[0]
            self.columns = <int32_t*>get_pointer(columns, np.int32, values.size)
            self.indptr = <int64_t*>get_pointer(indptr, np.int64, self.n_samples + 1)
            self.max_nnz = 1
            for i in range(self.n_samples):
                self.max_nnz = max(self.max_nnz, self.indptr[i + 1] - self.indptr[i])
            self.mean_nnz = values.size / max(1.0, self.n_samples)
        if row_indices is not None:
            self.row_indices = get_index_pointer(
                row_indices, 0 if self.indptr else self.n_samples, IndexError
            )
            self.n_samples = len(row_indices)
        dtype = values.dtype
        self.format = FORMATS[dtype]
        cdef Py_ssize_t size = values.itemsize
        self.itemsize = size
        self.prefetch_bytes = 1
        if self.stride == size:
            self.prefetch_bytes = <int>min(self.mean_nnz * size, <double>MAX_PREFETCH_BYTES)
        self.lookahead = min(
            <Py_ssize_t>MAX_PREFETCH_ROWS, MAX_PREFETCH_BYTES // (self.prefetch_bytes + 1) + 1
        )
        self.is_byte_swapped = not dtype.isnative
        self.data = get_address(values)
        if weights is not None:
            self.weights = <double*>get_pointer(weights, np.float64, self.n_samples)
        if scales is not None:
            self.scales = <double*>get_pointer(scales, np.float64, self.n_samples)
        cdef bint is_aligned = (<uintptr_t>self.data | self.row_stride) % size == 0
        cdef bint is_packed = self.stride == size and is_aligned and not self.is_byte_swapped
        self.is_packed_float64 = is_packed and self.format == FLOAT64 and scales is None
        self.is_packed_float32 = is_packed and self.format == FLOAT32
        self.has_packed_columns = (
            self.format in (FLOAT32, FLOAT64)
            and self.is_strided()
            and self.row_stride == size
            and (<uintptr_t>self.data | self.stride) % size == 0
            and not self.is_byte_swapped
        )
        self.validate = validate
        self.arrays = (values, columns, indptr, weights, scales, row_indices)

    def set_source_columns(self, columns, Py_ssize_t n_source_features):
        """Declare the matrix to be the `columns` of a wider one. Call it before any kernel.

        columns : IN int64 (n_features,), ascending, kept by reference
        """
        self.source_columns = <int64_t*>get_pointer(columns, np.int64, self.n_features)
        self.n_source_features = n_source_features
        self.arrays += (columns,)

    cdef inline double get_weight(self, Py_ssize_t i) noexcept nogil:
        return self.weights[i] if self.weights else 1.0

    cdef inline bint is_zero_row(self, Py_ssize_t i) noexcept nogil:
        return self.scales != NULL and self.scales[i] == 0

    cdef inline bint is_strided(self) noexcept nogil:
        """Return whether value (i, f) is stored, unscaled, at `i * row_stride + f * stride`."""
        return not (self.indptr or self.row_indices or self.scales)

    cdef inline const char* get_row_address(self, Py_ssize_t i) noexcept nogil:
        if self.indptr:
            return self.data + self.indptr[i] * self.stride
        return self.data + (self.row_indices[i] if self.row_indices else i) * self.row_stride

    cdef inline void prefetch_row(self, Py_ssize_t i) noexcept nogil:
        """Prefetch the first `prefetch_bytes` bytes of row i."""
        cdef const char* data = self.get_row_address(i)
        cdef Py_ssize_t offset
        prefetch(data + self.prefetch_bytes - 1)
        if self.prefetch_bytes > MIN_PREFETCH_BYTES:
            for offset from 0 <= offset < self.prefetch_bytes by CACHE_LINE:
                prefetch(data + offset)

    cdef inline void prefetch_ahead(
        self, Py_ssize_t first, const int32_t* positions, Py_ssize_t entry, Py_ssize_t count
    ) noexcept nogil:
        """Prefetch for a loop over the rows `first + positions[:count]`. Call at each `entry`."""
        cdef Py_ssize_t ahead
        if self.n_samples * self.prefetch_bytes < MIN_PREFETCH_MATRIX_BYTES:
            return
        if entry == 0:
            for ahead in range(min(self.lookahead, count)):
                self.prefetch_row(first + positions[ahead])
        if entry + self.lookahead < count:
            self.prefetch_row(first + positions[entry + self.lookahead])

    cdef inline Row read_row(self, Py_ssize_t i, double* buffer) noexcept nogil:
        """Return row i, scaled, as a view of the matrix or of `buffer`.

        buffer : scratch (max_nnz,), which must outlive the view
        """
        cdef Row row
        cdef const char* source = self.get_row_address(i)
        row.values, row.columns, row.count, row.is_zero = buffer, NULL, self.n_features, False
        if self.indptr:
            row.columns = self.columns + self.indptr[i]
            row.count = self.indptr[i + 1] - self.indptr[i]
        if self.is_packed_float64:
            row.values = <const double*>source
            return row
        if self.is_packed_float32:
            widen_float32(<const float*>source, row.count, buffer)
        else:
            self.convert_values(source, self.stride, row.count, buffer, 1)
        return self.apply_scale(i, row)

    cdef inline Row apply_scale(self, Py_ssize_t i, Row row) noexcept nogil:
        """Multiply `row`, a writable copy of row i, by `scales[i]` if there are scales."""
        cdef Py_ssize_t f
        cdef double scale
        if self.scales:
            scale = self.scales[i]
            row.is_zero = scale == 0
            for f in range(row.count):
                (<double*>row.values)[f] *= scale
        return row

    cdef void read_row_range(self, Py_ssize_t first, Py_ssize_t count, double* out) noexcept nogil:
        """Convert and scale the rows `first:first + count`. Requires dense, no `row_indices`.

        out : OUT (count, n_features)
        """
        cdef Py_ssize_t i, f, offset, d = self.n_features
        cdef const char* source = self.get_row_address(first)
        if self.row_stride == d * self.stride:
            self.convert_values(source, self.stride, count * d, out, 1)
        else:
            for f in range(d):
                # Hardware prefetchers cannot track one stream for each column.
                for offset from 0 <= offset < count * self.itemsize by CACHE_LINE:
                    prefetch(source + count * self.row_stride + offset)
                self.convert_values(source, self.row_stride, count, out + f, d)
                source += self.stride
        for i in range(count if self.scales else 0):
            self.apply_scale(first + i, Row(out + i * d, NULL, d, False))

    cdef inline void read_column(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t f, double* out
    ) noexcept nogil:
        """Convert and scale feature f of rows `first:first + count`, as in `read_row_range`.

        out : OUT (count,)
        """
        cdef const double* scales = self.scales
        cdef Py_ssize_t i
        self.convert_values(
            self.data + first * self.row_stride + f * self.stride, self.row_stride, count, out, 1
        )
        for i in range(count if scales else 0):
            out[i] *= scales[first + i]

    cdef void read_columns(
        self, Py_ssize_t first, Py_ssize_t count, double* out, Py_ssize_t out_stride
    ) noexcept nogil:
        """`read_column` for every feature. Requires `is_strided`.

        out : OUT (n_features, out_stride), written up to `round_up(count, LANES)` in each row
        """
        cdef vfloat vectors[LANES]
        cdef const char* row
        cdef Py_ssize_t i, f, lane, d = self.n_features, last = first + count - 1
        cdef Py_ssize_t vector_end = d - d % LANES if self.is_packed_float32 else 0
        cdef double* column
        for i from 0 <= i < count by LANES:
            for f from 0 <= f < vector_end by LANES:
                for lane in range(LANES):
                    row = self.data + min(first + i + lane, last) * self.row_stride
                    vectors[lane] = load_f32(<const float*>row + f)
                transpose_lanes(vectors)
                for lane in range(LANES):
                    column = out + (f + lane) * out_stride + i
                    store_f64(column, load_widened(<float*>&vectors[lane]))
                    store_f64(
                        column + DOUBLE_LANES, load_widened(<float*>&vectors[lane] + DOUBLE_LANES)
                    )
        for f in range(vector_end, d):
            self.read_column(first, count, f, out + f * out_stride)

    cdef void read_dense_row(self, Py_ssize_t i, double* buffer, double* out) noexcept nogil:
        """Write row i, scaled, with its implicit zeros.

        buffer : scratch (max_nnz,)
        out : OUT (n_features,)
        """
        cdef Row row = self.read_row(i, buffer)
        cdef Py_ssize_t f
        if self.indptr:
            memset(out, 0, self.n_features * sizeof(double))
            for f in range(row.count):
                out[row.columns[f]] = row.values[f]
        else:
            memcpy(out, row.values, row.count * sizeof(double))

    def gather_dense(self, indices):
        """Return a dense, scaled copy of the rows at `indices`.

        indices : IN int64 (n_indices,), each below n_samples, borrowed for the call
        Returns : float64 (n_indices, n_features), owned by the caller
        Threads : any; holds the GIL
        """
        cdef const int64_t* row_indices = get_index_pointer(indices, self.n_samples, IndexError)
        cdef Py_ssize_t i
        buffer, points = np.empty(self.max_nnz), np.empty((len(indices), self.n_features))
        cdef double* buffer_data = <double*>get_address(buffer)
        cdef double* out = <double*>get_address(points)
        for i in range(len(indices)):
            self.read_dense_row(row_indices[i], buffer_data, out + i * self.n_features)
        return points

    cdef void convert_values(
        self, const char* source, Py_ssize_t stride, Py_ssize_t count, double* out,
        Py_ssize_t out_stride,
    ) noexcept nogil:
        """Convert stored values to float64, without `scales`.

        source : IN, `count` values of the matrix's dtype, `stride` bytes apart
        out : OUT, `count` values, `out_stride` elements apart
        """
        cdef bint swap_bytes = self.is_byte_swapped
        if self.format == FLOAT32:
            widen_values(<const float*>source, stride, count, swap_bytes, out, out_stride)
        elif self.format == FLOAT64:
            widen_values(<const double*>source, stride, count, swap_bytes, out, out_stride)
        elif self.format == INT8:
            widen_values(<const int8_t*>source, stride, count, swap_bytes, out, out_stride)
        elif self.format == INT16:
            widen_values(<const int16_t*>source, stride, count, swap_bytes, out, out_stride)
        elif self.format == INT32:
            widen_values(<const int32_t*>source, stride, count, swap_bytes, out, out_stride)
        elif self.format == INT64:
            widen_values(<const int64_t*>source, stride, count, swap_bytes, out, out_stride)
        elif self.format == UINT8:
            widen_values(<const uint8_t*>source, stride, count, swap_bytes, out, out_stride)
        elif self.format == UINT32:
            widen_values(<const uint32_t*>source, stride, count, swap_bytes, out, out_stride)
        elif self.format == UINT64:
            widen_values(<const uint64_t*>source, stride, count, swap_bytes, out, out_stride)
        else:
            widen_values(<const uint16_t*>source, stride, count, swap_bytes, out, out_stride)
            if self.format == FLOAT16:
                decode_float16(out, count, out_stride)
