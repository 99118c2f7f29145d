# Comparators for qsort.

cdef int compare_doubles(const void* a, const void* b) noexcept nogil:
    """Compare two doubles, or two structs whose first field is a double. Neither may be NaN."""
    return ((<double*>a)[0] > (<double*>b)[0]) - ((<double*>a)[0] < (<double*>b)[0])


cdef struct KeyIndex:
    double key
    int32_t index


cdef int compare_keys(const void* a, const void* b) noexcept nogil:
    """Compare two KeyIndex by key, then index, so that every C library's qsort agrees."""
    return compare_doubles(a, b) or (<KeyIndex*>a).index - (<KeyIndex*>b).index
