# Index arrays from Python: their bounds check, and ranges over them.
#
# Kernels index without bounds checks, so every index array from Python passes through this file.
# Each returned pointer is borrowed: the caller keeps the array alive and unchanged.
#
# Uses: common/memory

ctypedef fused unsigned_index:
    uint32_t
    uint64_t


cdef int check_index_bounds(
    const unsigned_index* values, Py_ssize_t count, Py_ssize_t limit, str name, type error_type
) except -1:
    """Raise `error_type` unless all `values` are below `limit`.

    values : IN (count,), signed integers read as unsigned, so that a negative one is too large
    """
    cdef unsigned_index largest = 0
    cdef Py_ssize_t i
    for i in range(count):
        largest = max(largest, values[i])
    if count and largest >= <uint64_t>limit:
        value = <int32_t>largest if unsigned_index is uint32_t else <int64_t>largest
        raise error_type(f"{name} must lie between 0 and {limit - 1}, got {value}")
    return 0


cdef const int32_t* get_label_pointer(
    object labels, Py_ssize_t count, Py_ssize_t limit
) except? NULL:
    """Return the data of int32 `labels` (count,). Raise ValueError unless all are in [0, limit)."""
    cdef const uint32_t* values = <uint32_t*>get_pointer(labels, np.int32, count)
    check_index_bounds(values, count, limit, "labels", ValueError)
    return <const int32_t*>values


cdef const int64_t* get_index_pointer(
    object indices, Py_ssize_t limit, type error_type
) except? NULL:
    """Return the data of 1-D int64 `indices`. Raise `error_type` unless all are in [0, limit)."""
    cdef const uint64_t* values = <uint64_t*>get_pointer(indices, np.int64, len(indices))
    check_index_bounds(values, len(indices), limit, "indices", error_type)
    return <const int64_t*>values


cdef struct IndexRange:
    # `indices[start:stop]`, or `range(start, stop)` if `indices` is NULL.
    const int64_t* indices
    Py_ssize_t start, stop


cdef IndexRange check_indices(object indices, Py_ssize_t limit) except *:
    """Return a range over int64 `indices`, each in [0, limit). None means `range(limit)`."""
    if indices is None:
        return IndexRange(NULL, 0, limit)
    return IndexRange(get_index_pointer(indices, limit, ValueError), 0, len(indices))


cdef inline Py_ssize_t get_index(IndexRange source, Py_ssize_t j) noexcept nogil:
    return source.indices[source.start + j] if source.indices else source.start + j


cdef inline Py_ssize_t get_length(IndexRange source) noexcept nogil:
    return source.stop - source.start


cdef inline IndexRange slice_range(
    IndexRange source, Py_ssize_t first, Py_ssize_t max_count
) noexcept nogil:
    """Return `source[first:first + max_count]`, for `first <= get_length(source)`."""
    cdef Py_ssize_t start = source.start + first
    return IndexRange(source.indices, start, min(start + max_count, source.stop))
