# Decides which of two centers is nearer to a row from the row's int8 code, without reading the row.
#
# G(y) = |y - c|² - |y - b|² = (b - c)·(2y - b - c) is affine in y, with gradient 2 (b - c). So for
# a row x and its dequantized code x̂, within e_x of each other,
#
#     |G(x) - G(x̂)| ≤ 2 e_x |b - c|.
#
# With float32 codes for the centers this is several times tighter than the score threshold, which
# also allows for their quantization, and knows only their norms in place of |b - c|.
#
# Rounding. Let M = |x̂| + |b| + |c|. A center's code is within u times its norm of the center, and
# 2x̂ - b - c takes 3 roundings; together they change G by less than 12 u M². The sum has
# n / LANES + 5 roundings, relative to at most 2 M². The int8 ρ of error_bounds.pxi is
# 5 u (n / LANES + 16), so ρ M² covers both, and the factor g covers the rounding of |b - c|.
#
# Uses: common/simd, screen/screen, screen/error_bounds, screen/packing

cdef inline int compare_centers(
    const PackedPanels* packed, ErrorBound* bound, const EncodedRows* codes, Py_ssize_t position,
    Py_ssize_t slot, Py_ssize_t other_slot,
) noexcept nogil:
    """Return -1 if center `slot` is strictly nearer to the row, 1 if `other_slot` is, or else 0.

    packed : IN, with `float_codes`
    """
    cdef const char* code = codes.values + position * codes.size
    cdef const float* first = packed.float_codes + slot * codes.size
    cdef const float* second = packed.float_codes + other_slot * codes.size
    cdef vfloat factor = splat_f32(2 * codes.scales[position])
    cdef vfloat a, b, difference, row, products = splat_f32(0), squares = splat_f32(0)
    cdef Py_ssize_t f
    for f from 0 <= f < codes.size by LANES:
        a, b = load_f32(first + f), load_f32(second + f)
        row = convert_f32(load_code_bytes(code + f) - splat_i32(QUANT_OFFSET))
        difference = a - b
        products = fma_f32(difference, fma_f32(row, factor, -(a + b)), products)
        squares = fma_f32(difference, difference, squares)
    cdef float size = sqrtf(codes.norms[position]) + packed.radii[slot] + packed.radii[other_slot]
    cdef double margin = bound.rounding * size * size + UNDERFLOW_MARGIN + (
        2 * bound.growth * codes.errors[position] * sqrt(sum_lanes_f32(squares))
    )
    cdef double gap = sum_lanes_f32(products)
    return (gap < -margin) - (gap > margin)
