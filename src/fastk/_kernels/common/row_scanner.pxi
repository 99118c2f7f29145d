# Single passes over the rows: input validation, norms for the cosine metric, and a C-order copy.
#
# Uses: common/simd, common/constants, common/memory, common/thread_pool, common/rows,
#   common/row_kernel, common/exact

cdef enum:
    MAX_COPY_BLOCK_WIDTH = 16  # strided columns that are copied together. Speed only.
    MAX_ELEMENTWISE_COPY_WIDTH = 4  # features; a wider contiguous row uses memcpy. Speed only.
    SCAN_BLOCK_VALUES = 512  # values that are converted at once. Speed only.
    PREFAULT_PAGES_PER_CHUNK = 8  # huge pages; a copy with more is prefaulted. Speed only.

# In the units of X; `find_extremes` stops measuring a spread that reaches it. Correctness: exceeds
# the smallest spread that `check_values` accepts.
cdef const double SUFFICIENT_SPREAD = 1e-100

# Squared units of X; the range of norms that can be normalized. Affects results.
cdef const double MIN_INVERTIBLE_SQUARED_NORM = 1e-250
cdef const double MAX_INVERTIBLE_SQUARED_NORM = 1e250


cdef inline double compute_max_difference(
    const double* values, const double* origin, Py_ssize_t count
) noexcept nogil:
    """Return `max |values - origin|`, or NaN if any difference is NaN.

    values, origin : IN (count,); a NULL `origin` is zero
    """
    # Magnitudes order as their bit patterns do, with NaN highest, and an integer max vectorizes.
    cdef int64_t bits = 0, largest = 0
    cdef double difference = 0
    cdef Py_ssize_t f
    for f in range(count):
        difference = fabs(values[f] - origin[f] if origin else values[f])
        memcpy(&bits, &difference, 8)
        largest = max(largest, bits)
    memcpy(&difference, &largest, 8)
    return difference


cdef inline double update_largest(
    double largest, const double* values, Py_ssize_t count
) noexcept nogil:
    """Return the maximum of `largest` and the magnitudes of `values`, or NaN if any is NaN."""
    cdef double magnitude = compute_max_difference(values, NULL, count)
    return magnitude if magnitude > largest or magnitude != magnitude else largest


cdef inline void gather_elements(
    const char* source, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t size, char* out
) noexcept nogil:
    cdef Py_ssize_t f
    for f in range(count):
        memcpy(out + f * size, source + f * stride, size)


@cython.final
cdef class RowScanner(RowKernel):
    """Passes that accept unvalidated values, NaN and infinity included."""

    cdef double* out
    cdef double* origin
    cdef bint has_degenerate_rows

    def find_extremes(self):
        """Return the statistics that `check_values` tests. It never calls `rows.validate`.

        Returns : the largest magnitude, or NaN if there is one; a slice of rows that contains it;
            and the spread, which is the largest difference from row 0 (from zero, if sparse). A
            spread of SUFFICIENT_SPREAD or more is only a lower bound.
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        cdef Py_ssize_t chunk, argmax = 0
        cdef double spread = 0
        self.out = <double*>self.allocate(2 * self.n_chunks + self.rows.max_nnz, sizeof(double))
        self.origin = NULL
        if not self.rows.indptr and self.n_chunks:
            self.origin = self.out + 2 * self.n_chunks
            self.rows.read_dense_row(0, <double*>get_buffer(self.row_buffers, 0), self.origin)
        with nogil:
            self.run_chunks(<Task>RowScanner.find_chunk_extremes, self.estimate_read_cycles())
        for chunk in range(self.n_chunks):
            if self.out[argmax] == self.out[argmax] and not self.out[chunk] <= self.out[argmax]:
                argmax = chunk
            spread = max(spread, self.out[self.n_chunks + chunk])
        return self.out[argmax], slice(argmax * self.chunk_size, self.get_chunk_end(argmax)), spread

    def compute_inverse_norms(self):
        """Return `1 / ‖row‖`: 0 for a zero row, and infinity if the norm is out of range or NaN.

        Returns : float64 (n_samples,), owned by the caller, who raises for an infinite entry; and
            whether any entry is 0 or infinite
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        out = np.empty(self.rows.n_samples)
        self.out = <double*>get_address(out)
        with nogil:
            self.run_chunks(
                <Task>RowScanner.compute_chunk_inverse_norms, self.estimate_read_cycles()
            )
        return out, self.has_degenerate_rows

    def copy_rows(self, dtype):
        """Return a C-order copy of dense rows, byte for byte: no conversion and no `scales`.

        dtype : the matrix's own dtype
        Returns : `dtype` (n_samples, n_features), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        if self.rows.indptr != NULL or dtype.itemsize != self.rows.itemsize:
            raise ValueError(
                f"rows have sparse={self.rows.indptr != NULL}, itemsize={self.rows.itemsize}; "
                f"expected sparse=False, itemsize={dtype.itemsize}"
            )
        copy = np.empty((self.rows.n_samples, self.rows.n_features), dtype)
        self.out = <double*>get_address(copy)
        cdef Py_ssize_t n_bytes = copy.nbytes
        with nogil:
            if n_bytes > PREFAULT_PAGES_PER_CHUNK * HUGE_PAGE_BYTES * self.n_chunks:
                prefault(self.pool, self.out, n_bytes)
            self.run_chunks(<Task>RowScanner.copy_chunk, self.estimate_read_cycles())
        return copy

    cdef void copy_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        if self.rows.itemsize == 8:
            self.copy_elements(chunk, 8)
        elif self.rows.itemsize == 4:
            self.copy_elements(chunk, 4)
        elif self.rows.itemsize == 2:
            self.copy_elements(chunk, 2)
        else:
            self.copy_elements(chunk, 1)

    cdef inline void copy_elements(self, Py_ssize_t chunk, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t i, start, d = self.rows.n_features, stride = self.rows.stride
        cdef Py_ssize_t end = self.get_chunk_end(chunk)
        # Strided columns are copied in blocks, so that each column is read as a sequential stream.
        cdef Py_ssize_t block_width = min(<Py_ssize_t>MAX_COPY_BLOCK_WIDTH, CACHE_LINE // size)
        cdef Py_ssize_t width = d if stride == size else block_width
        cdef const char* source
        cdef char* target
        for start from 0 <= start < d by width:
            for i in range(chunk * self.chunk_size, end):
                if self.rows.row_indices:
                    self.rows.prefetch_row(min(i + self.rows.lookahead, end - 1))
                source = self.rows.get_row_address(i) + start * stride
                target = <char*>self.out + (i * d + start) * size
                if stride == size and d > MAX_ELEMENTWISE_COPY_WIDTH:
                    memcpy(target, source, d * size)
                elif d - start >= block_width:
                    # Each row prefetches one column of the next block.
                    prefetch(source + (block_width + (i & (block_width - 1))) * stride)
                    prefetch(target + 2 * CACHE_LINE)
                    gather_elements(source, stride, block_width, size, target)
                else:
                    gather_elements(source, stride, d - start, size, target)

    cdef void find_chunk_extremes(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, first = chunk * self.chunk_size, end = self.get_chunk_end(chunk)
        cdef Row row
        cdef double largest = 0, spread = 0
        cdef bint is_strided = self.rows.is_strided()
        for i in range(first, end):
            row = self.scan_row(i, worker)
            largest = update_largest(largest, row.values, row.count)
            if spread < SUFFICIENT_SPREAD:
                spread = max(spread, compute_max_difference(row.values, self.origin, row.count))
            elif is_strided:
                largest = self.scan_in_memory_order(i, end - i, largest)
                break
        self.out[chunk], self.out[self.n_chunks + chunk] = largest, spread

    cdef double scan_in_memory_order(
        self, Py_ssize_t first, Py_ssize_t n_rows, double largest
    ) noexcept nogil:
        """Return `largest`, updated with the strided rows `first:first + n_rows`."""
        cdef double values[SCAN_BLOCK_VALUES]
        # The values form `n_runs` runs of `length` values, `stride` bytes apart.
        cdef Py_ssize_t n_runs = n_rows, length = self.rows.n_features
        cdef Py_ssize_t run_stride = self.rows.row_stride, stride = self.rows.stride
        cdef Py_ssize_t run, start, count
        if run_stride == length * stride:
            n_runs, length = 1, n_runs * length
        elif run_stride == self.rows.itemsize:
            n_runs, length, run_stride, stride = length, n_runs, stride, run_stride
        for run in range(n_runs):
            for start from 0 <= start < length by SCAN_BLOCK_VALUES:
                count = min(length - start, <Py_ssize_t>SCAN_BLOCK_VALUES)
                self.rows.convert_values(
                    self.rows.get_row_address(first) + run * run_stride + start * stride, stride,
                    count, values, 1,
                )
                largest = update_largest(largest, values, count)
        return largest

    cdef void compute_chunk_inverse_norms(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef double column[MAX_CHUNK_SIZE]
        cdef Py_ssize_t i, f, first = chunk * self.chunk_size
        cdef Py_ssize_t n_rows = self.get_chunk_end(chunk) - first
        cdef double* out = self.out + first
        cdef int64_t n_degenerate = 0
        cdef int64_t is_invertible
        cdef Row row
        if self.rows.n_features < N_ACCUMULATORS and self.rows.is_strided():
            memset(out, 0, n_rows * sizeof(double))
            for f in range(self.rows.n_features):  # the order of `compute_squared_distance`
                self.rows.read_column(first, n_rows, f, column)
                for i in range(n_rows):
                    out[i] += column[i] * column[i]
        else:
            for i in range(n_rows):
                row = self.scan_row(first + i, worker)
                out[i] = compute_squared_distance(row.values, NULL, row.count)
        for i in range(n_rows):
            is_invertible = (
                (out[i] > MIN_INVERTIBLE_SQUARED_NORM) & (out[i] < MAX_INVERTIBLE_SQUARED_NORM)
            )
            n_degenerate += 1 - is_invertible
            out[i] = 1 / sqrt(out[i] if is_invertible else 0)
        for i in range(n_rows if n_degenerate else 0):
            if out[i] == INFINITY:
                self.has_degenerate_rows = True
                row = self.read_row(first + i, worker)
                if compute_max_difference(row.values, NULL, row.count) == 0:
                    out[i] = 0


def is_canonical_csr(indptr, indices, Py_ssize_t n_columns):
    """Return whether `indptr` is valid and each row has strictly ascending columns in range.

    indptr : IN int32 (n_rows + 1,), borrowed for the call
    indices : IN int32 (nnz,), borrowed for the call
    Threads : any; releases the GIL and runs on the calling thread
    """
    cdef Py_ssize_t i, n_rows = len(indptr) - 1, count = len(indices), n_descents = 0
    cdef const int32_t* offsets = <int32_t*>get_pointer(indptr, np.int32, n_rows + 1)
    cdef const int32_t* columns = <int32_t*>get_pointer(indices, np.int32, count)
    cdef uint32_t largest = columns[0] if count else 0
    if n_rows < 1 or offsets[0] != 0 or offsets[n_rows] != count:
        return False
    with nogil:
        # Count all non-increasing neighbors, then subtract those that span a row boundary.
        for i in range(1, count):
            n_descents += columns[i] <= columns[i - 1]
            largest = max(largest, <uint32_t>columns[i])
        for i in range(n_rows):
            if not offsets[i] <= offsets[i + 1] <= count:
                largest = n_columns
                break
            if 0 < offsets[i] < offsets[i + 1]:
                n_descents -= columns[offsets[i]] <= columns[offsets[i] - 1]
    return n_descents == 0 and largest < n_columns
