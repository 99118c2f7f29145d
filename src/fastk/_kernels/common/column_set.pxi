# A set of columns as a bitmap, with which a sparse matrix is renumbered to its used columns.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows

cdef extern from * nogil:
    int64_t atomic_or "__atomic_fetch_or"(int64_t*, int64_t, int)

cdef enum:
    ENTRIES_PER_TASK = 1 << 14  # stored entries of a sparse matrix. Speed only.
    # Columns of a dense matrix. Correctness: a multiple of 64, so that tasks share no word.
    COLUMNS_PER_TASK = 2048
    STREAMED_ROWS = 4  # dense rows read at once; one does not saturate the memory bus. Speed only.


@cython.final
cdef class ColumnSet(BufferOwner):
    """A subset of `range(n_features)`. It always contains column 0, so it is never empty.

    Each `matrix` argument is a MatrixView of `n_features` columns, borrowed for the call.

    Threads : one caller at a time; releases the GIL and runs on `pool`
    """

    cdef ThreadPool pool
    cdef Py_ssize_t n_features, n_words
    cdef int64_t* words  # column f is bit `f % 64` of word `f // 64`
    cdef int32_t* ranks  # (n_words,), the number of members in all earlier words
    # The arguments of the running job:
    cdef MatrixView matrix
    cdef int32_t* out

    def __init__(self, Py_ssize_t n_features, ThreadPool pool not None):
        self.pool, self.n_features, self.n_words = pool, n_features, ceil_div(n_features, 64)
        self.words = <int64_t*>self.allocate(self.n_words, sizeof(int64_t))
        self.ranks = <int32_t*>self.allocate(self.n_words, sizeof(int32_t))
        self.words[0] = 1

    def add_columns(self, MatrixView matrix not None):
        """Add the columns that have a stored entry; if dense, a nonzero value or a NaN."""
        cdef Py_ssize_t n_tasks = ceil_div(self.n_features, COLUMNS_PER_TASK)
        cdef double cycles = <double>matrix.n_samples * self.n_features
        self.bind_matrix(matrix)
        if matrix.indptr:
            self.run_over_entries(<Task>ColumnSet.add_stored_columns)
        else:
            with nogil:
                self.pool.run(<Task>ColumnSet.add_nonzero_columns, <void*>self, n_tasks, cycles)

    def count_columns(self):
        """Return the number of members."""
        cdef Py_ssize_t w, count = 0
        for w in range(self.n_words):
            self.ranks[w] = count
            count += popcount64(self.words[w])
        return count

    def list_columns(self):
        """Return the members in ascending order: int64, owned by the caller."""
        columns = np.empty(self.count_columns(), np.int64)
        cdef int64_t* out = <int64_t*>get_address(columns)
        cdef Py_ssize_t w
        cdef uint64_t word
        for w in range(self.n_words):
            word = self.words[w]
            while word:
                out[0] = 64 * w + find_first_bit64(word)
                out, word = out + 1, word & (word - 1)
        return columns

    def renumber_columns(self, MatrixView matrix not None):
        """Return the index in `list_columns()` of each stored entry's column.

        matrix : sparse, and passed to `add_columns` before
        Returns : int32 (nnz,), owned by the caller
        """
        if not matrix.indptr:
            raise ValueError("matrix is dense; expected a sparse matrix")
        self.bind_matrix(matrix)
        self.count_columns()
        columns = np.empty(matrix.indptr[matrix.n_samples], np.int32)
        self.out = <int32_t*>get_address(columns)
        self.run_over_entries(<Task>ColumnSet.renumber_entries)
        return columns

    cdef int bind_matrix(self, MatrixView matrix) except -1:
        if matrix.n_features != self.n_features:
            raise ValueError(
                f"matrix has n_features={matrix.n_features}; expected {self.n_features}"
            )
        self.matrix = matrix
        return 0

    cdef int run_over_entries(self, Task task) except -1:
        cdef Py_ssize_t nnz = self.matrix.indptr[self.matrix.n_samples]
        with nogil:
            return self.pool.run(task, <void*>self, ceil_div(nnz, ENTRIES_PER_TASK), 2.0 * nnz)

    cdef inline Py_ssize_t get_task_end(self, Py_ssize_t task) noexcept nogil:
        return min((task + 1) * ENTRIES_PER_TASK, self.matrix.indptr[self.matrix.n_samples])

    cdef void add_stored_columns(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef const int32_t* columns = self.matrix.columns
        cdef int64_t* words = self.words
        cdef Py_ssize_t entry
        cdef int64_t bit
        for entry in range(task * ENTRIES_PER_TASK, self.get_task_end(task)):
            bit = <uint64_t>1 << (columns[entry] & 63)
            if not atomic_load(words + (columns[entry] >> 6), SEQ_CST) & bit:
                atomic_or(words + (columns[entry] >> 6), bit, SEQ_CST)

    cdef void add_nonzero_columns(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef double buffer[COLUMNS_PER_TASK]
        cdef uint64_t unions[COLUMNS_PER_TASK]  # the bitwise OR of each column's float64 values
        cdef Py_ssize_t i, f, first = task * COLUMNS_PER_TASK
        cdef Py_ssize_t count = min(self.n_features - first, <Py_ssize_t>COLUMNS_PER_TASK)
        cdef Py_ssize_t r, n_packed = self.matrix.n_samples if self.matrix.is_packed_float64 else 0
        cdef Py_ssize_t unrolled_end = n_packed - n_packed % STREAMED_ROWS
        cdef const uint64_t* streams[STREAMED_ROWS]
        cdef const char* source
        memset(unions, 0, sizeof(unions))
        for i from 0 <= i < unrolled_end by STREAMED_ROWS:
            for r in range(STREAMED_ROWS):
                streams[r] = <const uint64_t*>self.matrix.get_row_address(i + r) + first
            for f in range(count):
                for r in range(STREAMED_ROWS):
                    unions[f] |= streams[r][f]
        for i in range(unrolled_end, self.matrix.n_samples):
            source = self.matrix.get_row_address(i) + first * self.matrix.stride
            if not self.matrix.is_packed_float64:
                self.matrix.convert_values(source, self.matrix.stride, count, buffer, 1)
                source = <char*>buffer
            for f in range(count):
                unions[f] |= (<const uint64_t*>source)[f]
        for f in range(count):  # the shift drops the sign of -0.0
            self.words[(first + f) >> 6] |= <uint64_t>(unions[f] << 1 != 0) << (f & 63)

    cdef void renumber_entries(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef const int32_t* columns = self.matrix.columns
        cdef const int64_t* words = self.words
        cdef const int32_t* ranks = self.ranks
        cdef int32_t* out = self.out
        cdef Py_ssize_t entry, column
        for entry in range(task * ENTRIES_PER_TASK, self.get_task_end(task)):
            column = columns[entry]
            out[entry] = ranks[column >> 6] + popcount64(
                words[column >> 6] & ((<uint64_t>1 << (column & 63)) - 1)
            )
