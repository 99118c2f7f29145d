# Low-precision codes of points: float32, or int8 with one scale for each point.
#
# Points are encoded in batches of LANES, so that one `reduce_lanes` gives a sum for each of them.
# Below, x is the exactly transformed point, u = 2⁻²⁴ is float32's unit roundoff, and |·| is the
# Euclidean norm. error_bounds.pxi builds on these two results.
#
# float32 code x̃. The scale is a power of two, so each value is rounded to float32 once:
#
#     |x̃ - x| ≤ u |x|.
#
# int8 code s q. With p = max |x̃ᵢ|, `quantize_batch` computes in float32
#
#     s = p / QUANT_MAX,    v = x̃ (QUANT_MAX / p),    q = round(v),    r = v - q.
#
# The residual r is exact. s v differs from x by four roundings (x̃, s, the inverse of s, and the
# product), so by the triangle inequality
#
#     |s q - x| ≤ s |r| + |s v - x| ≤ s |r| + 4u |x|.
#
# The stored error is `RESIDUAL_MARGIN s |r| + ENCODING_MARGIN |x̃|`, which is at least that.
#
# Uses: common/simd, common/rows, screen/sparse_origin, screen/transform

cdef enum:
    # Features. Correctness: 2¹⁶ products of a row byte (at most 254) and a center byte (at most
    # 127 in magnitude) sum to less than 2³¹.
    MAX_QUANTIZED_FEATURES = 1 << 16

# Squared code units; a code whose squared norm is not below it is out of range. Correctness:
# scores stay below 4 * 2¹⁰⁰, so they neither overflow nor reach SENTINEL_SCORE.
cdef const float MAX_SQUARED_NORM = 2.0 ** 100

# Code units; the lower limit of p. Correctness: 1 / s is finite, and s² is a normal float32.
cdef const float MIN_QUANTIZED_RANGE = 1e-15

# A factor. Correctness: a lane of |r|² sums at most MAX_QUANTIZED_FEATURES / 4 terms, so its
# relative error is about 2¹⁴ u < 0.001 at most, and that of the square root is half as large.
cdef const float RESIDUAL_MARGIN = 1.002

# Relative to |x̃|. Correctness: exceeds 4u = 2.4e-7, with room for the rounding of |x̃| itself.
cdef const float ENCODING_MARGIN = 1e-6


cdef inline vfloat encode_vector(
    const void* point, bint is_float32, Py_ssize_t f, Py_ssize_t n_remaining,
    AffineTransform* transform,
) noexcept nogil:
    """Return the code of `point[f:f + LANES]`. It reads at most `n_remaining` values."""
    cdef const double* values = <double*>point + f
    cdef vdouble scale = splat_f64(transform.scale)
    if is_float32:  # only the subtraction rounds
        return splat_f32(transform.scale) * (
            load_prefix_f32(<float*>point + f, n_remaining) - load_f32(transform.origin_float32 + f)
        )
    return narrow_f64(
        scale * (load_prefix_f64(values, n_remaining) - load_f64(transform.origin + f)),
        scale * (
            load_prefix_f64(values + DOUBLE_LANES, n_remaining - DOUBLE_LANES)
            - load_f64(transform.origin + f + DOUBLE_LANES)
        ),
    )


cdef struct NormAccumulators:
    # One vector for each point of a batch. Its lanes reduce to the code's
    vfloat squares[LANES]  # squared norm, by a sum,
    vfloat max_abs[LANES]  # and largest magnitude, by a maximum.


cdef inline void encode_point(
    const void* point, bint is_float32, Py_ssize_t count, AffineTransform transform, float* code,
    NormAccumulators* accumulators, int lane,
) noexcept nogil:
    """Write the float32 code of one point.

    point : IN (count,); float32 if `is_float32`, which needs `origin_float32`; else float64
    code : OUT (round_up(count, LANES),); the values after `count` are zeros
    accumulators : OUT, entry `lane` only
    """
    cdef vfloat values, squares = splat_f32(0), max_abs = splat_f32(0)
    cdef Py_ssize_t f, vector_end = count & -LANES
    for f from 0 <= f < vector_end by LANES:
        values = encode_vector(point, is_float32, f, LANES, &transform)
        squares, max_abs = fma_f32(values, values, squares), max_f32(max_abs, abs_f32(values))
        store_f32(code + f, values)
    if vector_end < count:
        values = encode_vector(point, is_float32, vector_end, count - vector_end, &transform)
        squares, max_abs = fma_f32(values, values, squares), max_f32(max_abs, abs_f32(values))
        store_f32(code + vector_end, values)
    accumulators.squares[lane], accumulators.max_abs[lane] = squares, max_abs


cdef inline bint encode_offset_row(
    Row row, AffineTransform transform, double* buffer, float* code,
    NormAccumulators* accumulators, int lane,
) noexcept nogil:
    """Like `encode_point`, for a sparse row with offset columns. Return whether it has a gap.

    buffer : scratch (row.count + LANES,)
    """
    cdef const double* origin = transform.origin
    cdef Py_ssize_t f, index, cursor = 0, n_stored = 0
    cdef double gap, gap_norm = 0
    for f in range(row.count):
        buffer[f] = origin[row.columns[f]]
        n_stored += buffer[f] != 0
    for f in range(LANES):
        buffer[row.count + f] = 0
    transform.origin = buffer
    encode_point(row.values, False, row.count, transform, code, accumulators, lane)
    if n_stored == transform.offsets.count:
        return False
    index = find_next_gap(&transform.offsets, row.columns, row.count, &cursor, 0)
    while index < transform.offsets.count:
        gap = transform.offsets.values[index] * transform.scale
        gap_norm += gap * gap
        index = find_next_gap(&transform.offsets, row.columns, row.count, &cursor, index + 1)
    (<float*>&accumulators.squares[lane])[0] += <float>gap_norm
    return True


cdef inline vfloat reduce_squared_norms(NormAccumulators* accumulators) noexcept nogil:
    """Return each code's squared norm, or infinity if that is out of range or NaN.

    accumulators : INOUT; `squares` is overwritten
    """
    cdef vfloat norms = reduce_lanes(accumulators.squares, False)
    return select_f32(less_f32(norms, splat_f32(MAX_SQUARED_NORM)), norms, splat_f32(INFINITY))


cdef struct QuantizedBatch:
    # For the point in each lane:
    vfloat scales  # s
    vfloat norms  # |s q|², or infinity for a point that is out of range
    vfloat errors  # an upper bound on |s q - x|
    vfloat totals  # Σ qᵢ, which is exact since it is below 2²⁴


cdef inline QuantizedBatch quantize_batch(
    const float* codes, Py_ssize_t size, Py_ssize_t count, NormAccumulators* accumulators,
    vfloat norms, int offset, char** outputs,
) noexcept nogil:
    """Quantize `count <= LANES` float32 codes to the bytes `q + offset`, with |qᵢ| ≤ QUANT_MAX.

    codes : IN (count, size), from `encode_point`; `size` is a multiple of LANES
    accumulators : INOUT; `max_abs` is read, and both fields are overwritten
    norms : IN, from `reduce_squared_norms`
    outputs : (count,) pointers, each to OUT bytes (size,)
    """
    cdef vfloat max_abs = max_f32(
        reduce_lanes(accumulators.max_abs, True), splat_f32(MIN_QUANTIZED_RANGE)
    )
    # float32 has a spacing of 1 near 1.5 * 2²³, so adding it rounds to an integer in the low bits.
    cdef vfloat rounding_bias = splat_f32(3 * 2 ** 22 + offset)
    cdef vfloat value, level, residual, inverse_scale, squares, residual_squares, total
    cdef vfloat totals[LANES]
    cdef float inverse_scales[LANES]
    cdef QuantizedBatch batch
    cdef Py_ssize_t f, lane
    store_f32(inverse_scales, splat_f32(QUANT_MAX) / max_abs)
    for lane in range(LANES):
        inverse_scale = splat_f32(inverse_scales[lane])
        squares = residual_squares = total = splat_f32(0)
        for f from 0 <= f < (size if lane < count else 0) by LANES:
            value = load_f32(codes + lane * size + f) * inverse_scale
            level = value + rounding_bias
            store_low_bytes(outputs[lane] + f, bitcast_i32(level))
            level = level - rounding_bias
            residual = value - level
            squares = fma_f32(level, level, squares)
            residual_squares = fma_f32(residual, residual, residual_squares)
            total = total + level
        accumulators.squares[lane], totals[lane] = squares, total
        accumulators.max_abs[lane] = residual_squares  # reused as scratch
    batch.scales, batch.totals = max_abs / splat_f32(QUANT_MAX), reduce_lanes(totals, False)
    squares = reduce_lanes(accumulators.squares, False) * batch.scales * batch.scales
    batch.norms = select_f32(less_f32(norms, splat_f32(MAX_SQUARED_NORM)), squares, norms)
    residual = sqrt_f32(reduce_lanes(accumulators.max_abs, False))
    batch.errors = splat_f32(RESIDUAL_MARGIN) * batch.scales * residual
    batch.errors = batch.errors + splat_f32(ENCODING_MARGIN) * sqrt_f32(norms)
    return batch
