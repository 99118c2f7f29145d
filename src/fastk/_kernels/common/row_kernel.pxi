# The base class of kernels that process the rows in chunks, one task for each chunk.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows

cdef enum:
    # The chunk size fixes the order of floating-point sums, so each of these five affects results.
    MIN_CHUNK_SIZE = 64  # rows, unless there are fewer. Affects results.
    MAX_CHUNK_SIZE = 1024  # rows. Affects results.
    MAX_CHUNK_VALUES = 1 << 18  # stored values, to stay in the L2 cache. Affects results.
    TARGET_CHUNK_COUNT = 16  # chunks, for load balance on small data. Affects results.
    MIN_BALANCED_CHUNK_SIZE = 256  # rows; load balance splits no further. Affects results.
    CHUNK_SIZE_MULTIPLE = 16  # rows. Correctness: a multiple of LANES on every CPU path.

    NARROW_ROW_FEATURES = 32  # features; a row with fewer is narrow. Speed only.
    MAX_ROW_CACHE_FEATURES = 4096  # features; wider rows bypass the RowCache. Speed only.
    NARROW_ROW_CACHE_SIZE = 64  # rows. Speed only.
    WIDE_ROW_CACHE_SIZE = 16  # rows. Speed only.


cdef struct RowCache:
    # One thread's converted rows `first:end`. Their float64 values follow this header.
    Py_ssize_t first, end
    Py_ssize_t version  # of the MatrixView


cdef class RowKernel(BufferOwner):
    """Chunks depend only on the shape and the number of stored values, never on `pool.size`.

    A kernel that keeps one partial sum for each chunk, and merges them in chunk order, therefore
    gives the same bits on any number of threads.
    """

    cdef MatrixView rows
    cdef ThreadPool pool
    cdef Py_ssize_t chunk_size, n_chunks
    cdef Py_ssize_t row_cache_size  # in rows; 0 if converting one row at a time is as fast
    cdef ThreadBuffers row_buffers  # float64 (max_nnz,)
    cdef ThreadBuffers row_caches

    def __init__(self, MatrixView rows not None, ThreadPool pool not None):
        """Partition `rows` into chunks. Both arguments are kept by reference.

        Threads : one caller at a time for each kernel; its methods run on `pool`
        """
        self.rows, self.pool = rows, pool
        cdef Py_ssize_t n = rows.n_samples, d = rows.n_features
        cdef Py_ssize_t size = max(n // TARGET_CHUNK_COUNT, <Py_ssize_t>MIN_BALANCED_CHUNK_SIZE)
        size = min(size, <Py_ssize_t>(MAX_CHUNK_VALUES / (rows.mean_nnz + 1)))
        size = min(max(size, <Py_ssize_t>MIN_CHUNK_SIZE), <Py_ssize_t>MAX_CHUNK_SIZE, max(n, 1))
        self.chunk_size = round_up(size, CHUNK_SIZE_MULTIPLE)
        self.n_chunks = ceil_div(n, self.chunk_size)
        self.row_buffers = self.allocate_buffers(pool.size, rows.max_nnz, sizeof(double))
        cdef bint is_narrow = d < NARROW_ROW_FEATURES
        cdef bint is_packed = rows.is_packed_float64 or rows.is_packed_float32
        cdef bint has_column_gaps = rows.stride != rows.itemsize and d <= MAX_ROW_CACHE_FEATURES
        if rows.indptr or rows.row_indices:
            return
        if has_column_gaps or (is_narrow and not is_packed):
            self.row_cache_size = NARROW_ROW_CACHE_SIZE if is_narrow else WIDE_ROW_CACHE_SIZE
            self.row_caches = self.allocate_buffers(
                pool.size, 1, sizeof(RowCache) + self.row_cache_size * d * sizeof(double)
            )

    cdef inline Py_ssize_t get_chunk_end(self, Py_ssize_t chunk) noexcept nogil:
        return min((chunk + 1) * self.chunk_size, self.rows.n_samples)

    cdef inline Row read_row(self, Py_ssize_t i, int worker) noexcept nogil:
        """Return a view of row i, valid until `worker`'s next `read_row` or `scan_row`."""
        return self.rows.read_row(i, <double*>get_buffer(self.row_buffers, worker))

    cdef inline Row scan_row(self, Py_ssize_t i, int worker) noexcept nogil:
        """Like `read_row`, for sequential access: it may convert the following rows too."""
        if not self.row_cache_size:
            return self.read_row(i, worker)
        cdef RowCache* cache = <RowCache*>get_buffer(self.row_caches, worker)
        cdef double* values = <double*>(cache + 1)
        cdef Py_ssize_t d = self.rows.n_features
        if not cache.first <= i < cache.end or cache.version != self.rows.version:
            cache.version = self.rows.version
            cache.first, cache.end = i, min(i + self.row_cache_size, self.rows.n_samples)
            self.rows.read_row_range(i, cache.end - i, values)
        return Row(values + (i - cache.first) * d, NULL, d, self.rows.is_zero_row(i))

    cdef int run_chunks(self, Task task, double cycles_per_row) except -1 nogil:
        """Run `task(self, chunk, worker)` for every chunk, under the rules of `ThreadPool.run`."""
        return self.pool.run(task, <void*>self, self.n_chunks, cycles_per_row * self.rows.n_samples)

    cdef inline double estimate_read_cycles(self) noexcept nogil:
        """Estimate the cycles to read a row and apply one operation to each value. Speed only."""
        return 12 + self.rows.mean_nnz
