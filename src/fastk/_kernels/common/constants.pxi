# Constants that several kernels share.

cdef enum:
    CACHE_LINE = 64  # bytes. Speed only.
    PAGE_BYTES = 4096  # bytes. Speed only.
    HUGE_PAGE_BYTES = 2 * 1024 * 1024  # bytes. Speed only.
    MIN_PREFETCH_BYTES = 16  # bytes; a row no longer than this gets no prefetch loop. Speed only.

# Squared units of X. A kernel that computes a squared distance that is not below this value, NaN
# included, validates its rows. Correctness: the square of the largest value that `check_values`
# accepts, which leaves weighted sums of squared distances far from overflow.
cdef const double MAX_UNCHECKED_SQUARED_DISTANCE = 1e240
