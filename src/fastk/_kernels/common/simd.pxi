# Declarations of simd.h, libc and compiler builtins, and vector operations composed from them.
#
# The vector types are declared as scalars, so that Cython passes their arithmetic operators through
# to C. simd.h specifies each operation.

from libc.float cimport DBL_MIN, FLT_MAX
from libc.math cimport INFINITY, NAN, fabs, fabsf, frexp, isfinite, ldexp, sqrt, sqrtf
from libc.stdint cimport (
    INT32_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
)
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy, memset

cdef extern from "simd.h" nogil:
    ctypedef float vfloat
    ctypedef double vdouble
    ctypedef int vint
    ctypedef float vquad
    enum: LANES, DOUBLE_LANES, TILE_ROWS, TILE_PANELS, QUANT_MAX, QUANT_OFFSET
    enum: BUFFER_ALIGNMENT

    vfloat load_f32(const float*)
    vdouble load_f64(const double*)
    vint load_i32(const void*)
    void store_f32(float*, vfloat)
    void store_f64(double*, vdouble)
    void store_i32(void*, vint)
    vfloat splat_f32(float)
    vdouble splat_f64(double)
    vint splat_i32(int32_t)
    vquad load_quad(const float*)
    void store_quad(float*, vquad)
    vquad splat_quad(float)
    vquad broadcast_quad_lane(vquad, int)
    vquad mask_quad(vquad, int32_t)
    vint get_lane_indices()
    vint gather_i32(const void*, const int32_t*)

    vint bitcast_i32(vfloat)
    vfloat bitcast_f32(vint)
    vfloat convert_f32(vint)
    vint convert_i32(vfloat)
    void store_narrowed(float*, vdouble)
    vint load_code_bytes(const void*)
    void store_low_bytes(void*, vint)
    vint less_f32(vfloat, vfloat)
    vint equal_i32(vint, vint)
    vdouble select_less_f64(vdouble, vdouble, vdouble, vdouble)
    vint select_i32(vint, vint, vint)
    vfloat select_f32(vint, vfloat, vfloat)
    vfloat abs_f32(vfloat)
    vdouble abs_f64(vdouble)
    vfloat shuffle_even(vfloat, vfloat, bint)
    vfloat shuffle_odd(vfloat, vfloat, bint)

    unsigned compare_less(vfloat, vfloat)
    unsigned compare_equal(vint, vint)
    uint64_t compare_byte_sums(const void*, const void*, uint8_t)
    vfloat fma_f32(vfloat, vfloat, vfloat)
    vdouble fma_f64(vdouble, vdouble, vdouble)
    vdouble min_f64(vdouble, vdouble)
    vfloat min_f32(vfloat, vfloat)
    vfloat max_f32(vfloat, vfloat)
    vfloat sqrt_f32(vfloat)
    vdouble sqrt_f64(vdouble)
    float sum_lanes_f32(vfloat)
    double sum_lanes(vdouble)
    vdouble load_widened(const float*)
    vint min_i32(vint, vint)
    vint max_i32(vint, vint)
    vint dot4(vint, vint, vint)
    vfloat load_prefix_f32(const float*, Py_ssize_t)
    vdouble load_prefix_f64(const double*, Py_ssize_t)
    vfloat permute_f32(vfloat, vint)
    vfloat narrow_f64(vdouble, vdouble)
    vint compress_lanes(vint, unsigned, const void*)
    unsigned compare_less_f64(vdouble, vdouble)
    vdouble max_f64(vdouble, vdouble)
    vdouble compress_f64(vdouble, unsigned, const void*)
    double min_lanes(vdouble)

    void spin_pause()
    void yield_thread()

cdef extern from * nogil:
    int find_first_bit "__builtin_ctz"(unsigned)
    int find_first_bit64 "__builtin_ctzll"(uint64_t)
    int popcount "__builtin_popcount"(unsigned)
    int popcount64 "__builtin_popcountll"(uint64_t)
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    # Entries; for a larger table, a gather is faster than one permute for each vector. Speed only.
    MAX_PERMUTE_TABLE_SIZE = LANES * ((LANES >> 1) - 2)


cdef inline Py_ssize_t ceil_div(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return (count + size - 1) // size


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return ceil_div(count, size) * size


cdef inline unsigned make_prefix_mask(Py_ssize_t count) noexcept nogil:
    """Return a mask with one bit for each of the first `min(count, LANES)` lanes."""
    return (1u << min(count, <Py_ssize_t>LANES)) - 1


cdef inline vfloat broadcast_lane(const vfloat* values, int lane) noexcept nogil:
    """Return a vector with `values[0][lane]` in every lane."""
    return splat_f32((<const float*>values)[lane])


cdef inline vfloat gather_f32(const float* values, const int32_t* indices) noexcept nogil:
    return bitcast_f32(gather_i32(values, indices))


cdef inline vfloat lookup_f32(
    const float* table, Py_ssize_t size, const int32_t* indices
) noexcept nogil:
    """Return `table[indices]`, like `gather_f32` but faster for a small table.

    table : IN (round_up(size, LANES),); the entries after `size` are read and ignored
    indices : IN (LANES,), each below `size`
    """
    cdef vint index_vector = load_i32(indices)
    cdef vfloat result = splat_f32(0)
    cdef Py_ssize_t start
    if size > MAX_PERMUTE_TABLE_SIZE:
        return gather_f32(table, indices)
    for start from 0 <= start < size by LANES:
        result = select_f32(
            equal_i32(index_vector & splat_i32(-LANES), splat_i32(start)),
            permute_f32(load_f32(table + start), index_vector),
            result,
        )
    return result


cdef inline void transpose_lanes(vfloat* vectors) noexcept nogil:
    """Swap lane j of `vectors[i]` with lane i of `vectors[j]`.

    vectors : INOUT (LANES,)
    """
    cdef vfloat inputs[LANES]
    cdef int i, count = LANES
    while count > 1:
        count //= 2
        for i in range(LANES):
            inputs[i] = vectors[i]
        for i in range(LANES // 2):
            vectors[i] = shuffle_even(inputs[2 * i], inputs[2 * i + 1], 4 * count < LANES)
            vectors[LANES // 2 + i] = shuffle_odd(
                inputs[2 * i], inputs[2 * i + 1], 4 * count < LANES
            )


cdef inline vint reduce_lanes_i32(vint* vectors) noexcept nogil:
    """Return, in lane i, the sum of the lanes of `vectors[i]`, which is overwritten."""
    cdef vfloat first, second
    cdef int i, count = LANES
    while count > 1:
        count //= 2
        for i in range(count):
            first, second = bitcast_f32(vectors[2 * i]), bitcast_f32(vectors[2 * i + 1])
            vectors[i] = bitcast_i32(shuffle_even(first, second, 4 * count < LANES))
            vectors[i] = vectors[i] + bitcast_i32(shuffle_odd(first, second, 4 * count < LANES))
    return vectors[0]


cdef inline vfloat reduce_lanes(vfloat* vectors, bint use_max) noexcept nogil:
    """Return, in lane i, the sum of the lanes of `vectors[i]`, or their maximum if `use_max`.

    vectors : INOUT (LANES,), overwritten
    """
    cdef vfloat even, odd
    cdef int i, count = LANES
    while count > 1:
        count //= 2
        for i in range(count):
            even = shuffle_even(vectors[2 * i], vectors[2 * i + 1], 4 * count < LANES)
            odd = shuffle_odd(vectors[2 * i], vectors[2 * i + 1], 4 * count < LANES)
            vectors[i] = max_f32(even, odd) if use_max else even + odd
    return vectors[0]
