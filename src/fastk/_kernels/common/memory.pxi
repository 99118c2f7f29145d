# Access to NumPy arrays, and ownership of the kernels' buffers.
#
# A large buffer is a NumPy array, which is backed by huge pages; a small one comes from Python's
# raw allocator, which is several times faster. tracemalloc traces both. All functions here but
# `get_buffer` need the GIL.
#
# Uses: common/simd

from cpython.buffer cimport (
    PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer
)
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc

import numpy as np

cdef enum:
    MIN_BUFFER_STRIDE = 16  # bytes. Correctness: aligns every scalar type in a per-thread buffer.
    MAX_SMALL_BUFFER_BYTES = 1 << 14  # bytes; a larger buffer is a NumPy array. Speed only.


cdef char* get_address(object array) except? NULL:
    """Return the address of the first element, borrowed: the caller keeps `array` alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef char* start = <char*>view.buf
    PyBuffer_Release(&view)
    return start


cdef void* get_pointer(object array, object dtype, Py_ssize_t count) except? NULL:
    """Like `get_address`, for an aligned, C-contiguous array of `count` values of `dtype`."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef void* start = view.buf
    cdef bint has_layout = (
        view.len == count * view.itemsize
        and PyBuffer_IsContiguous(&view, b"C")
        and (count == 0 or <uintptr_t>start % view.itemsize == 0)
    )
    PyBuffer_Release(&view)
    if not has_layout or array.dtype != dtype:
        flags = array.flags
        raise ValueError(
            f"array has size={array.size}, dtype={array.dtype}, c_contiguous={flags.c_contiguous}, "
            f"aligned={flags.aligned}; expected {count} contiguous {np.dtype(dtype)} values"
        )
    return start


cdef object as_aligned_float64(object array):
    """Return `array` as aligned, C-contiguous float64. It is copied only if necessary."""
    array = np.ascontiguousarray(array, np.float64)
    return array if array.flags.aligned else array.copy()


cdef object copy_to_array(const double* values, object shape):
    """Return a new float64 array of `shape`, copied from `values`."""
    array = np.empty(shape)
    memcpy(get_address(array), values, array.nbytes)
    return array


cdef int copy_from_array(double* values, object array, Py_ssize_t count) except -1:
    """Copy a C-contiguous float64 `array` of `count` elements to `values`."""
    memcpy(values, get_pointer(array, np.float64, count), count * sizeof(double))
    return 0


cdef struct ThreadBuffers:
    # One buffer for each worker. No two share a pair of cache lines, which CPUs prefetch together.
    char* start
    Py_ssize_t stride


cdef inline void* get_buffer(ThreadBuffers buffers, int worker) noexcept nogil:
    return buffers.start + worker * buffers.stride


cdef inline char* align_address(char* address) noexcept:
    return address + (-<uintptr_t>address) % BUFFER_ALIGNMENT


cdef class BufferOwner:
    """The base class of kernels that own buffers.

    A buffer is freed only when its owner is destroyed, so each call of `allocate` adds memory.
    """

    cdef list owned_objects
    cdef void** small_blocks  # a linked list: each block starts with the address of the next

    def __cinit__(self):
        self.owned_objects = []

    def __dealloc__(self):
        cdef void** block
        while self.small_blocks:
            block, self.small_blocks = self.small_blocks, <void**>self.small_blocks[0]
            PyMem_RawFree(block)

    cdef void* retain_buffer(self, object array) except NULL:
        """Keep `array` alive, and return its first address that is aligned to BUFFER_ALIGNMENT."""
        self.owned_objects.append(array)
        return align_address(get_address(array))

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL:
        """Return an owned, zeroed, aligned buffer for `count` elements of `size` bytes."""
        if not 0 <= <double>count * size <= MAX_SMALL_BUFFER_BYTES:
            return self.retain_buffer(
                np.zeros(<object>count * size + BUFFER_ALIGNMENT - 1, np.uint8)
            )
        cdef void** block = <void**>PyMem_RawMalloc(
            MIN_BUFFER_STRIDE + count * size + BUFFER_ALIGNMENT - 1
        )
        if not block:
            raise MemoryError
        block[0], self.small_blocks = self.small_blocks, block
        return memset(align_address(<char*>block + MIN_BUFFER_STRIDE), 0, count * size)

    cdef ThreadBuffers allocate_buffers(
        self, int n_workers, Py_ssize_t count, Py_ssize_t size
    ) except *:
        """Like `allocate`, with one such buffer for each of `n_workers` workers."""
        cdef Py_ssize_t multiple = max(<int>MIN_BUFFER_STRIDE, 2 * BUFFER_ALIGNMENT)
        cdef ThreadBuffers buffers
        buffers.stride = round_up(<object>count * size, multiple)
        buffers.start = <char*>self.allocate(n_workers, buffers.stride)
        return buffers
