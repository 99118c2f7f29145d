# The screen: low-precision codes of the rows, whose scores prune most exact distances.
#
# Layout. Codes are stored in blocks of `chunk_size` rows: one block for each chunk if they are
# cached, else one for each thread. A dense float32 code is `n_features` floats, unpadded. An int8
# code is `round_up(n_features, LANES)` bytes, each plus QUANT_OFFSET. A sparse code is one float
# for each stored value, and shares the matrix's `indptr` and `columns`.
#
# Overruns. `encode_point` writes whole vectors, so it overwrites up to LANES - 1 floats of the next
# code. Rows are therefore encoded in ascending order, and each block ends in one spare vector.
#
# Validation is lazy. A row with NaN, infinity or a huge value gets an infinite norm and sets
# `has_out_of_range`. The kernel that uses the screen calls `validate_if_out_of_range` after a pass.
#
# Uses: common/simd, common/constants, common/memory, common/thread_pool, common/index_lists,
#   common/rows, common/row_kernel, spatial/row_index, screen/transform, screen/encoding

cdef enum:
    # Bytes of a row. Shorter rows of a contiguous batch are left to the hardware prefetcher, as
    # are all rows shorter than a cache line. Speed only.
    MIN_STREAM_PREFETCH_BYTES = 4 * CACHE_LINE


cdef struct EncodedRows:
    # A view of the codes of one chunk, indexed by position in the chunk.
    char* values  # dense: at `position * size` bytes; sparse: at `indptr[position]` floats
    Py_ssize_t size  # the stride of dense codes, in bytes
    float* norms  # squared
    float* scales  # as in QuantizedBatch; NULL for float32 codes
    float* errors  # likewise
    const int64_t* indptr  # NULL for dense rows
    const int32_t* columns
    int64_t entry_end  # `indptr` at the end of the chunk
    uint8_t* has_gaps  # whether each row lacks an offset column; NULL if there are none
    const AffineTransform* transform


@cython.final
cdef class Screen(RowKernel):
    """Encodes rows on demand, a chunk at a time."""

    cdef public RowIndex index  # of the same rows; None unless a fit may profit from it
    cdef AffineTransform transform
    cdef readonly bint is_quantized
    cdef double max_bytes
    cdef bint is_cached, has_out_of_range, is_validated
    cdef Py_ssize_t n_words  # 4-byte words in a dense code
    cdef EncodedRows codes  # the start of all blocks
    cdef int32_t* all_positions  # 0 to chunk_size - 1, and LIST_PADDING zeros
    cdef uint8_t* is_chunk_encoded  # (n_chunks,)
    cdef ThreadBuffers staging_buffers  # the float32 codes of LANES points
    cdef ThreadBuffers origin_buffers  # for `encode_offset_row`

    def __init__(
        self, MatrixView rows, ThreadPool pool, MatrixView reference not None, double max_bytes,
        bint is_quantized, Py_ssize_t chunk_size=0,
    ):
        """Fit the transform and allocate the codes. No row is encoded yet.

        rows, pool : kept by reference
        reference : IN (at least 1, n_features), borrowed for the call; the rows or centers to
            which the transform is fitted
        max_bytes : dense codes are cached if they fit in this size; sparse codes always are
        is_quantized : requests int8 codes; ignored for sparse rows, for more than
            MAX_QUANTIZED_FEATURES features, and on a CPU path without an int8 micro-kernel
        chunk_size : that of another screen, to partition the rows alike; 0 chooses it by shape
        Threads : one kernel at a time may use the screen
        """
        RowKernel.__init__(self, rows, pool)
        if chunk_size:
            self.chunk_size, self.n_chunks = chunk_size, ceil_div(rows.n_samples, chunk_size)
        cdef Py_ssize_t d = rows.n_features
        if reference.n_features != d or not reference.n_samples:
            raise ValueError(
                f"reference has shape ({reference.n_samples}, {reference.n_features}); "
                f"expected at least 1 row and n_features={d}"
            )
        if init_transform(&self.transform, self, rows, reference):
            self.validate()
        self.max_bytes = max_bytes
        self.all_positions = <int32_t*>self.allocate(self.chunk_size + LIST_PADDING, 4)
        fill_index_range(self.all_positions, self.chunk_size)
        self.staging_buffers = self.allocate_buffers(
            pool.size, LANES * round_up(d, LANES), sizeof(float)
        )
        if self.transform.offsets.count:
            self.codes.transform = &self.transform
            self.codes.has_gaps = <uint8_t*>self.allocate(rows.n_samples, 1)
            self.origin_buffers = self.allocate_buffers(
                pool.size, rows.max_nnz + LANES, sizeof(double)
            )
        self.allocate_codes(
            is_quantized and QUANT_MAX > 0 and d <= MAX_QUANTIZED_FEATURES and not rows.indptr
        )

    @property
    def max_code(self):
        """The largest magnitude of an int8 code on this CPU path."""
        return QUANT_MAX

    @property
    def max_dimensions(self):
        """The most dimensions of a `Projection` that fits the rest of `max_bytes`, or 0."""
        # A projected row is stored as float32, and as an int8 code.
        return min(self.rows.n_features // 2, self.count_free_bytes() // (sizeof(float) + 1))

    cdef Py_ssize_t count_free_bytes(self) noexcept nogil:
        """Return the bytes per row that cached, in-range int8 codes leave of `max_bytes`, or 0."""
        if not (self.is_quantized and self.is_cached) or self.has_out_of_range:
            return 0
        return <Py_ssize_t>min(self.max_bytes / self.rows.n_samples, 2.0 ** 30) - self.codes.size

    cdef int allocate_codes(self, bint is_quantized) except -1:
        """Allocate empty int8 or float32 codes. Every `PanelPacker` must then pack all panels.

        Earlier codes stay allocated until the screen is destroyed.
        """
        cdef Py_ssize_t d = self.rows.n_features, n = self.rows.n_samples
        self.is_quantized = is_quantized
        self.n_words = ceil_div(d, 4) if is_quantized else d
        self.codes.size = round_up(d, LANES) if is_quantized else 4 * d
        self.is_cached = self.rows.indptr != NULL or n * self.codes.size <= self.max_bytes
        cdef Py_ssize_t n_blocks = self.n_chunks if self.is_cached else self.pool.size
        cdef Py_ssize_t count = n_blocks * self.chunk_size
        cdef Py_ssize_t size = count * self.codes.size
        if self.rows.indptr:
            size = 4 * self.rows.indptr[n]
        self.codes.values = <char*>self.allocate(size + n_blocks * sizeof(vfloat), 1)
        self.codes.norms = <float*>self.allocate(count, 3 * sizeof(float) if is_quantized else 4)
        self.codes.scales = self.codes.errors = NULL
        if is_quantized:
            self.codes.scales = self.codes.norms + count
            self.codes.errors = self.codes.norms + 2 * count
        self.is_chunk_encoded = <uint8_t*>self.allocate(self.n_chunks, 1)
        return 0

    cdef int reload_rows(self) except -1 nogil:
        """Refit the transform and discard the codes, after dense `rows` have been overwritten."""
        self.has_out_of_range = self.is_validated = False
        memset(self.is_chunk_encoded, False, self.n_chunks)
        if fit_transform(&self.transform, self.rows, self.rows, 0):
            with gil:
                self.validate()
        return 0

    cdef int validate(self) except -1:
        self.rows.validate()
        self.is_validated = True
        return 0

    cdef inline int validate_if_out_of_range(self) except -1 nogil:
        """Raise if an out-of-range code came from an invalid value, not from a valid outlier."""
        if self.has_out_of_range and not self.is_validated:
            with gil:
                self.validate()
        return 0

    cdef inline double estimate_panel_cycles(self) noexcept nogil:
        """Estimate the cycles to score one row against one panel. Speed only."""
        return 2 + (self.rows.mean_nnz if self.rows.indptr else 0.5 * self.n_words)

    cdef EncodedRows encode_chunk(
        self, Py_ssize_t chunk, const int32_t* positions, Py_ssize_t n_rows, int worker
    ) noexcept nogil:
        """Return a view of the codes of `chunk`, in which at least the listed rows are encoded.

        positions : IN (n_rows,), a padded index list
        Returns : a view that the screen owns; if not `is_cached`, valid until `worker`'s next call
        Threads : called from tasks; no two at once with the same `chunk` or `worker`
        """
        cdef Py_ssize_t first = chunk * self.chunk_size
        cdef Py_ssize_t block = chunk if self.is_cached else worker
        cdef Py_ssize_t offset = block * self.chunk_size
        cdef EncodedRows codes = self.codes
        codes.values += block * sizeof(vfloat)
        codes.norms += offset
        if self.rows.indptr:
            codes.indptr, codes.columns = self.rows.indptr + first, self.rows.columns
            codes.entry_end = self.rows.indptr[self.get_chunk_end(chunk)]
            codes.has_gaps += first if codes.has_gaps else 0
        else:
            codes.values += offset * self.codes.size
        if self.is_quantized:
            codes.scales += offset
            codes.errors += offset
        if self.is_cached and self.is_chunk_encoded[chunk]:
            return codes
        if self.is_cached:
            positions, n_rows = self.all_positions, self.get_chunk_end(chunk) - first
            self.is_chunk_encoded[chunk] = True
        cdef bint is_float32 = self.transform.origin_float32 != NULL
        cdef bint is_packed = is_float32 or self.rows.is_packed_float64
        # Each call has constant flags, so that it compiles to a specialized loop.
        if is_packed and self.rows.is_strided() and not self.is_quantized:
            if is_float32:
                self.encode_rows(codes, first, positions, n_rows, worker, True, True)
            else:
                self.encode_rows(codes, first, positions, n_rows, worker, False, True)
        elif is_float32:
            self.encode_rows(codes, first, positions, n_rows, worker, True, False)
        else:
            self.encode_rows(codes, first, positions, n_rows, worker, False, False)
        return codes

    cdef inline void encode_rows(
        self, EncodedRows codes, Py_ssize_t first, const int32_t* positions, Py_ssize_t n_rows,
        int worker, bint is_float32, bint is_direct,
    ) noexcept nogil:
        """Encode the rows `first + positions[:n_rows]`.

        `is_direct` means that packed dense rows are read in place and encoded as float32.
        """
        cdef Py_ssize_t start, position, count, length, d = self.rows.n_features
        cdef Py_ssize_t last = self.rows.n_samples - 1 - first, stride = self.rows.row_stride
        cdef const char* base = self.rows.get_row_address(first)
        cdef float* staging = <float*>get_buffer(self.staging_buffers, worker)
        cdef bint contiguous, skips_prefetch, is_quantized = self.is_quantized and not is_direct
        cdef char* outputs[LANES]
        cdef const int32_t* batch_positions
        cdef const void* point
        cdef float* code
        cdef AffineTransform transform = self.transform
        cdef NormAccumulators accumulators
        cdef QuantizedBatch batch
        cdef vfloat norms
        cdef int lane
        memset(&accumulators, 0, sizeof(accumulators))
        for start from 0 <= start < n_rows by LANES:
            count = min(n_rows - start, <Py_ssize_t>LANES)
            batch_positions = positions + start
            contiguous = is_contiguous(batch_positions, count)
            skips_prefetch = self.rows.prefetch_bytes < (
                <int>MIN_STREAM_PREFETCH_BYTES if contiguous else <int>CACHE_LINE
            )
            for lane in range(count):
                position = batch_positions[lane]
                if not skips_prefetch:
                    self.rows.prefetch_row(first + min(position + self.rows.lookahead, last))
                if is_direct:
                    point = base + position * stride
                elif is_float32:
                    point = self.rows.get_row_address(first + position)
                elif contiguous:
                    point = self.scan_row(first + position, worker).values
                else:
                    point = self.read_row(first + position, worker).values
                length, outputs[lane] = d, codes.values + position * codes.size
                if codes.indptr and not is_direct:
                    length = codes.indptr[position + 1] - codes.indptr[position]
                    outputs[lane] = codes.values + 4 * codes.indptr[position]
                code = staging + lane * codes.size if is_quantized else <float*>outputs[lane]
                if codes.has_gaps and not (is_direct or is_float32):
                    codes.has_gaps[position] = encode_offset_row(
                        Row(<double*>point, codes.columns + codes.indptr[position], length, False),
                        transform, <double*>get_buffer(self.origin_buffers, worker), code,
                        &accumulators, lane,
                    )
                else:
                    encode_point(point, is_float32, length, transform, code, &accumulators, lane)
            norms = reduce_squared_norms(&accumulators)
            if ~compare_less(norms, splat_f32(MAX_SQUARED_NORM)) & make_prefix_mask(count):
                self.has_out_of_range = True
            if is_quantized:
                batch = quantize_batch(
                    staging, codes.size, count, &accumulators, norms, QUANT_OFFSET, outputs
                )
                norms = batch.norms
                scatter_lanes(codes.scales, batch_positions, contiguous, bitcast_i32(batch.scales))
                scatter_lanes(codes.errors, batch_positions, contiguous, bitcast_i32(batch.errors))
            scatter_lanes(codes.norms, batch_positions, contiguous, bitcast_i32(norms))
