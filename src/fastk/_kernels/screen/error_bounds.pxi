# Rigorous bounds on true distances, from approximate scores.
#
# Notation. x is a row, c a center, u = 2⁻²⁴, n the most values in a row, and L = LANES. All lengths
# are in code units: multiply a distance in X by `transform.scale`. The score S is
# `|x|² + |c|² - 2 x·c`, evaluated in float32 over the codes. For float32 codes, D is the true
# squared distance. For int8 codes, x, c and D refer to the dequantized codes until step 3.
#
# 1. Rounding. Let a = |x|, b = √D and T = a² + b², so that |c| ≤ a + b. Each source of error is
# then at most a quadratic form in (a, b), and so at most its largest eigenvalue times T. To first
# order in u, for float32 codes:
#
#     source                      roundings             relative to        at most
#     accumulating the score      n + 1                 |c|² + 2 |x||c|    4.24 T
#     adding |x|²                 1                     |x|²               T
#     the two squared norms       ⌈n/L⌉ + log₂ L + 1    |x|² + |c|²        2.62 T
#     products, without FMA       1                     2 |x||c|           2.42 T
#     encoding (encoding.pxi)     1                     2b (|x| + |c|)     3.24 T
#
# With 4 ≤ L ≤ 16 the total is below (4.9 n + 27) u T. An int8 dot product is exact, and 4 roundings
# turn it into a score; the norms take 2 more than above, to be scaled. Each rounding is relative to
# at most (|x| + |c|)² ≤ (2a + b)² ≤ 5 T. In both cases
#
#     |S - D| ≤ ρ (|x|² + D),    ρ = 5 u n_roundings,
#
# where n_roundings is n + 6 for float32 and (n + 6) / L + 16 for int8. The bound does not depend on
# |c|, so a distant center costs the near ones no precision. With sparse rows a center has more
# than n values, so packing.pxi takes its norm from a float64 sum. A sparse row's gaps (see
# sparse_origin.pxi) are values of its code, so n also counts every offset column. Their squares
# enter |x|² as one rounded float64 sum; that one addition is within the 5 u T that n gains.
#
# 2. Solving for D and S. Let E = ρ |x|² + UNDERFLOW_MARGIN. For ρ ≤ 1/2, both 1 / (1 - ρ) and 1 + ρ
# are at most 1 + 2ρ. So with g = 1 + 2ρ + GROWTH_MARGIN,
#
#     (S - E) / g ≤ D ≤ g (S + E),    S ≤ g (D + E).
#
# 3. Quantization. An int8 code is within its stored error e of its point (encoding.pxi). By the
# triangle inequality, the true distance is within e_x + e_c of √D. For float32 codes, e = 0.
#
# Out-of-range codes make these bounds infinite or NaN. Callers must write each comparison so that
# a NaN bound does not prune a candidate.
#
# Uses: common/simd, common/index_lists, screen/screen

cdef enum:
    # Correctness: the terms of ρ in step 1.
    ROUNDING_FACTOR = 5  # the largest ratio of (|x| + |c|)² to T
    EXTRA_ROUNDINGS = 6  # roundings, beyond one for each value
    EXTRA_QUANTIZED_ROUNDINGS = 16  # roundings, beyond one for each vector of a norm

# Correctness: step 2 needs ρ ≤ 1/2. Above this value ρ is set to infinity, and nothing is pruned.
cdef const double MAX_RELATIVE_ROUNDING = 0.25

# Relative. Correctness: a top-2 key drops 8 of a score's 23 fraction bits, which is less than 2⁻¹⁵
# of it. The other 2⁻¹⁵ = 512 u covers the float32 arithmetic in this file.
cdef const double GROWTH_MARGIN = 2.0 ** -14

# Squared code units. Correctness: an operation that underflows loses at most 2⁻¹²⁶, even if it
# flushes to zero, and a finite ρ implies fewer than 2²⁰ roundings for each sum.
cdef const float UNDERFLOW_MARGIN = 2.0 ** -100

# A factor. Correctness: covers the rounding of an int8 code's computed norm, which is below 0.001.
cdef const double RADIUS_MARGIN = 1.01


cdef struct ErrorBound:
    # The terms that all rows share, for one set of packed centers.
    float rounding  # ρ
    float growth  # g
    bint is_quantized
    float center_error  # the largest e_c
    float center_radius  # an upper bound on every |c|


cdef struct RowErrorBound:
    # For the row in each lane:
    vfloat rounding_error  # E
    vfloat errors  # e_x


cdef ErrorBound compute_error_bound(
    Py_ssize_t max_nnz, bint is_quantized, float max_squared_norm, float max_error
) noexcept nogil:
    """Return the bound for rows of up to `max_nnz` values, and centers with these maxima."""
    cdef ErrorBound bound
    cdef double n_roundings = max_nnz + EXTRA_ROUNDINGS
    if is_quantized:
        n_roundings = n_roundings / LANES + EXTRA_QUANTIZED_ROUNDINGS
    bound.rounding = ROUNDING_FACTOR * n_roundings * 2.0 ** -24
    if max_squared_norm == INFINITY or bound.rounding > MAX_RELATIVE_ROUNDING:
        bound.rounding = INFINITY
    bound.growth = 1 + 2 * min(bound.rounding, MAX_RELATIVE_ROUNDING) + GROWTH_MARGIN
    bound.is_quantized = is_quantized
    bound.center_error = max_error
    bound.center_radius = RADIUS_MARGIN * sqrtf(max_squared_norm) + max_error
    return bound


cdef inline RowErrorBound load_row_error_bound(
    ErrorBound* bound, const EncodedRows* codes, const int32_t* positions, bint contiguous
) noexcept nogil:
    """Return the terms of a batch of encoded rows.

    positions : IN (LANES,), from a padded index list; `contiguous` is its `is_contiguous`
    """
    cdef RowErrorBound rows
    cdef vfloat norms = gather_lanes(codes.norms, positions, contiguous)
    rows.rounding_error = fma_f32(norms, splat_f32(bound.rounding), splat_f32(UNDERFLOW_MARGIN))
    rows.errors = splat_f32(0)
    if bound.is_quantized:
        rows.errors = gather_lanes(codes.errors, positions, contiguous)
    return rows


cdef inline vfloat clamp_nonnegative(vfloat values) noexcept nogil:
    return max_f32(values, splat_f32(0))


cdef inline vfloat add_rounding_error(
    ErrorBound* bound, RowErrorBound* rows, vfloat values
) noexcept nogil:
    """Return `g (values + E)`: the largest D for a score, or the largest score for a D."""
    return (clamp_nonnegative(values) + rows.rounding_error) * splat_f32(bound.growth)


cdef inline vfloat compute_upper_bounds(
    ErrorBound* bound, RowErrorBound* rows, vfloat scores
) noexcept nogil:
    """Return an upper bound on the true distance (not squared) to a center with `scores`."""
    cdef vfloat distances = sqrt_f32(add_rounding_error(bound, rows, scores))
    return distances + rows.errors + splat_f32(bound.center_error)


cdef inline vfloat compute_lower_bounds(
    ErrorBound* bound, RowErrorBound* rows, vfloat scores
) noexcept nogil:
    """Return a lower bound, possibly negative, on the true distance to a center with `scores`."""
    cdef vfloat squared_distances = (scores - rows.rounding_error) * splat_f32(1 / bound.growth)
    cdef vfloat distances = sqrt_f32(clamp_nonnegative(squared_distances))
    return distances - rows.errors - splat_f32(bound.center_error)


cdef inline vfloat compute_max_score(
    ErrorBound* bound, RowErrorBound* rows, vfloat squared_distances
) noexcept nogil:
    """Return the highest score of a center whose true squared distance is at most the given one."""
    cdef vfloat distances
    if bound.is_quantized:
        distances = sqrt_f32(squared_distances) + rows.errors + splat_f32(bound.center_error)
        squared_distances = distances * distances
    return add_rounding_error(bound, rows, squared_distances)


# The score threshold: the highest score that a candidate c can have if it is truly at least as near
# to x as the best-scoring center b. A candidate with a higher score is pruned.
#
# For float32 codes, step 2 applies twice: D_c ≤ D_b ≤ g (S_b + E), and S_c ≤ g (D_c + E).
#
# For int8 codes, step 3 would count e_x twice at the full distance, although it moves both
# distances alike. Write x̂, b̂, ĉ for the dequantized codes, r for an upper bound on a center's
# norm, and R = √(g (S_b + E)) + e_b, so that |x̂ - b| ≤ R. Two bounds hold:
#
#     |x̂ - c|² ≤ R² + 2 e_x (r_b + r_c),    since |y - c|² - |y - b|² is at most 0 at y = x, and is
#                                           affine in y with gradient 2 (b - c);
#     |x̂ - c| ≤ R + 2 e_x,                  by the triangle inequality.
#
# The candidate's own error adds at most e_c (2 (R + 2 e_x) + max e_c) to the smaller of them, which
# bounds D_c = |x̂ - ĉ|². Step 2 turns that into a score.

cdef struct ThresholdTerms:
    # For the row in each lane, the threshold is `min(base + per_radius r_c, cap) + per_error e_c`.
    vfloat base, cap, per_radius, per_error


cdef inline ThresholdTerms compute_threshold_terms(
    ErrorBound* bound, RowErrorBound* rows, vfloat scores, vfloat error, vfloat radius
) noexcept nogil:
    """Return the terms for S_b = `scores`, e_b ≤ `error` and r_b = `radius`."""
    cdef ThresholdTerms terms
    cdef vfloat distance, growth = splat_f32(bound.growth)
    cdef vfloat squared_distance = add_rounding_error(bound, rows, scores)
    if not bound.is_quantized:
        terms.base = terms.per_radius = terms.per_error = splat_f32(0)
        terms.cap = add_rounding_error(bound, rows, squared_distance)
        return terms
    cdef vfloat twice_error = rows.errors + rows.errors
    distance = sqrt_f32(squared_distance) + error
    terms.base = add_rounding_error(bound, rows, fma_f32(twice_error, radius, distance * distance))
    terms.per_radius = twice_error * growth
    distance = distance + twice_error
    terms.cap = add_rounding_error(bound, rows, distance * distance)
    terms.per_error = (distance + distance + splat_f32(bound.center_error)) * growth
    return terms


cdef inline vfloat compute_score_threshold(
    ErrorBound* bound, ThresholdTerms* terms, vfloat error, vfloat radius
) noexcept nogil:
    """Return the threshold for a candidate with e_c ≤ `error` and r_c = `radius`."""
    if not bound.is_quantized:
        return terms.cap
    cdef vfloat scores = min_f32(fma_f32(radius, terms.per_radius, terms.base), terms.cap)
    return fma_f32(error, terms.per_error, scores)
