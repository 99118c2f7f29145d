# Finds the distinct rows of a dense matrix, by a lock-free hash table with linear probing.
#
# Rows are equal if their stored bytes are. A slot holds 0 if it is empty, and otherwise 1 plus the
# least index inserted so far of one distinct row, so the result is independent of the task order.
#
# Uses: common/simd, common/memory, common/thread_pool, common/row_kernel

cdef extern from * nogil:
    int32_t atomic_load_i32 "__atomic_load_n"(int32_t*, int)
    int32_t compare_and_swap "__sync_val_compare_and_swap"(int32_t*, int32_t, int32_t)
    enum: RELAXED "__ATOMIC_RELAXED"

cdef const uint64_t HASH_MULTIPLIER = 0x4F1BBCDCBFA53E0B  # 2⁶³ / the golden ratio. Speed only.

cpdef enum:
    MAX_HASHED_ROWS = 1 << 30  # rows. Correctness: slot indices fit an int32.


@cython.final
cdef class DistinctRowFinder(RowKernel):
    cdef int32_t* table
    cdef int table_bits
    cdef int32_t* slots  # (n_samples,), each row's slot, and finally its result
    cdef int64_t* chunk_starts  # (n_chunks + 1,), the distinct rows that begin in earlier chunks
    cdef int64_t* first_rows

    def find_distinct_rows(self):
        """Return each distinct row's first index, ascending, and each row's position among those.

        Returns : int64 (n_distinct,) and int32 (n_samples,), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        cdef Py_ssize_t n = self.rows.n_samples
        if self.rows.indptr or not 0 < n <= MAX_HASHED_ROWS:
            raise ValueError(f"rows must be dense, with 0 < n_samples={n} <= {MAX_HASHED_ROWS}")
        self.table_bits = (<object>(n + n // 4)).bit_length()
        table = np.zeros(<Py_ssize_t>1 << self.table_bits, np.int32)
        inverse, chunk_starts = np.empty(n, np.int32), np.zeros(self.n_chunks + 1, np.int64)
        self.table, self.slots = <int32_t*>get_address(table), <int32_t*>get_address(inverse)
        self.chunk_starts = <int64_t*>get_address(chunk_starts)
        with nogil:
            self.run_chunks(<Task>DistinctRowFinder.insert_chunk, 3 * self.estimate_read_cycles())
            self.run_chunks(<Task>DistinctRowFinder.count_first_rows, 4)
        np.cumsum(chunk_starts, out=chunk_starts)
        first_rows = np.empty(self.chunk_starts[self.n_chunks], np.int64)
        self.first_rows = <int64_t*>get_address(first_rows)
        with nogil:
            self.run_chunks(<Task>DistinctRowFinder.number_first_rows, 4)
            self.run_chunks(<Task>DistinctRowFinder.read_numbers, 4)
        return first_rows, inverse

    cdef void insert_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        if self.rows.itemsize == 1:
            self.insert_rows(chunk, 1)
        elif self.rows.itemsize == 2:
            self.insert_rows(chunk, 2)
        elif self.rows.itemsize == 4:
            self.insert_rows(chunk, 4)
        else:
            self.insert_rows(chunk, 8)

    cdef inline uint64_t load_bits(self, const char* row, Py_ssize_t f, int size) noexcept nogil:
        cdef uint64_t bits = 0
        memcpy(&bits, row + f * self.rows.stride, size)
        return bits

    cdef inline void insert_rows(self, Py_ssize_t chunk, int size) noexcept nogil:
        """Insert the chunk's rows, of `size` bytes per value, and set their `slots`."""
        cdef Py_ssize_t i, f, d = self.rows.n_features, end = self.get_chunk_end(chunk)
        cdef size_t slot, slot_mask = (<size_t>1 << self.table_bits) - 1
        cdef const char* row
        cdef const char* other
        cdef uint64_t bits
        cdef int32_t entry
        for i in range(chunk * self.chunk_size, end):
            row, bits = self.rows.get_row_address(i), 0
            for f in range(d):
                bits ^= self.load_bits(row, f, size)
                bits = (bits ^ bits >> 32) * HASH_MULTIPLIER
            bits = (bits ^ bits >> 32) * HASH_MULTIPLIER
            self.slots[i] = bits >> (64 - self.table_bits)
            prefetch(self.table + self.slots[i])
        for i in range(chunk * self.chunk_size, end):
            row, slot = self.rows.get_row_address(i), self.slots[i]
            while True:
                entry, bits = atomic_load_i32(self.table + slot, RELAXED), 0
                if entry:
                    other = self.rows.get_row_address(entry - 1)
                    for f in range(d):
                        bits |= self.load_bits(row, f, size) ^ self.load_bits(other, f, size)
                if bits:
                    slot = (slot + 1) & slot_mask
                elif 0 < entry <= i or compare_and_swap(self.table + slot, entry, i + 1) == entry:
                    break
            self.slots[i] = slot

    cdef void count_first_rows(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Replace each row's slot with the index of its first copy, and count the first copies."""
        cdef Py_ssize_t i, count = 0
        for i in range(chunk * self.chunk_size, self.get_chunk_end(chunk)):
            self.slots[i] = self.table[self.slots[i]] - 1
            count += self.slots[i] == i
        self.chunk_starts[chunk + 1] = count

    cdef void number_first_rows(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Fill `first_rows`, and reuse `table` to map each of them to its position there."""
        cdef Py_ssize_t i = chunk * self.chunk_size, position = self.chunk_starts[chunk]
        while position < self.chunk_starts[chunk + 1]:
            self.first_rows[position], self.table[i] = i, position
            position += self.slots[i] == i
            i += 1

    cdef void read_numbers(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(chunk * self.chunk_size, self.get_chunk_end(chunk)):
            self.slots[i] = self.table[self.slots[i]]
