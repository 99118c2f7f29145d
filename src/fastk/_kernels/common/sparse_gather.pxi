# Copies selected rows of a CSR matrix.
#
# Uses: common/simd, common/memory, common/index_ranges, common/thread_pool

cdef enum:
    GATHER_ROWS_PER_TASK = 1024  # rows. Speed only.
    GATHER_LOOKAHEAD = 8  # rows; the prefetch distance. Speed only.


@cython.final
cdef class SparseGather:
    """The rows `indices` of a CSR `matrix`, in that order.

    matrix : IN, canonical, with C-contiguous arrays and int32 `indices` and `indptr`; referenced
    indices : IN int64 (n_indices,), each below n_samples; referenced
    Threads : one caller at a time; `copy_rows` releases the GIL and runs on `pool`
    """

    cdef readonly int64_t nnz  # of the selected rows
    cdef object matrix, indices
    cdef Py_ssize_t n_indices, itemsize
    cdef const int64_t* row_indices
    cdef const int32_t* indptr
    cdef const int32_t* columns
    cdef const char* values
    cdef int32_t* out_indptr
    cdef int32_t* out_columns
    cdef char* out_values

    def __init__(self, matrix, indices):
        cdef Py_ssize_t i, n_samples = matrix.shape[0]
        values = matrix.data
        self.matrix, self.indices = matrix, indices
        self.n_indices, self.itemsize = len(indices), values.itemsize
        self.row_indices = get_index_pointer(indices, n_samples, IndexError)
        self.indptr = <int32_t*>get_pointer(matrix.indptr, np.int32, n_samples + 1)
        self.columns = <int32_t*>get_pointer(matrix.indices, np.int32, values.size)
        self.values = <char*>get_pointer(values, values.dtype, values.size)
        for i in range(self.n_indices):
            self.nnz += self.indptr[self.row_indices[i] + 1] - self.indptr[self.row_indices[i]]

    def copy_rows(self, ThreadPool pool not None):
        """Return `data`, `indices` and `indptr` of the selected rows, owned by the caller."""
        cdef Py_ssize_t i, n_tasks = ceil_div(self.n_indices, GATHER_ROWS_PER_TASK)
        if self.nnz > INT32_MAX:
            raise ValueError(f"the rows have nnz={self.nnz}; expected at most {INT32_MAX}")
        values, columns = np.empty(self.nnz, self.matrix.dtype), np.empty(self.nnz, np.int32)
        indptr = np.zeros(self.n_indices + 1, np.int32)
        self.out_values, self.out_columns = get_address(values), <int32_t*>get_address(columns)
        self.out_indptr = <int32_t*>get_address(indptr)
        with nogil:
            for i in range(self.n_indices):
                self.out_indptr[i + 1] = self.out_indptr[i] + (
                    self.indptr[self.row_indices[i] + 1] - self.indptr[self.row_indices[i]]
                )
            pool.run(
                <Task>SparseGather.copy_block, <void*>self, n_tasks,
                20.0 * self.n_indices + self.nnz,
            )
        return values, columns, indptr

    cdef void copy_block(self, Py_ssize_t task, int worker) noexcept nogil:
        """Copy each run of consecutive rows at once."""
        cdef Py_ssize_t i, source, target, count, first = task * GATHER_ROWS_PER_TASK
        cdef Py_ssize_t end = min(first + GATHER_ROWS_PER_TASK, self.n_indices)
        cdef Py_ssize_t size = self.itemsize
        for i in range(first + 1, end + 1):
            if i < end and self.row_indices[i] == self.row_indices[i - 1] + 1:
                continue
            source = self.indptr[self.row_indices[min(i + GATHER_LOOKAHEAD, end - 1)]]
            prefetch(self.columns + source)
            prefetch(self.values + source * size)
            source, target = self.indptr[self.row_indices[first]], self.out_indptr[first]
            count, first = self.out_indptr[i] - target, i
            memcpy(self.out_columns + target, self.columns + source, count * sizeof(int32_t))
            memcpy(self.out_values + target * size, self.values + source * size, count * size)
