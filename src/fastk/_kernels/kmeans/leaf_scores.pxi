# Finds the nearest of a tree node's few centers by float32 scores, or reports a near tie.
#
# Points are translated to a center p, and scaled by 1 / √U, where U bounds the squared distance
# from p to the node's box. Then a row has ‖x‖ ≤ 1, and a center that filtering has kept is about
# as near as p to some point of the box, so ‖c‖ ≤ 2 up to rounding. With u = 2⁻²⁴, rounding the
# coordinates and the d terms changes the score ‖c‖² - 2 x·c by at most
#
#     (d + 3) u (‖c‖² + 2 ‖x‖ ‖c‖) + (d + 2) u ‖c‖² ≤ (12 d + 32) u,
#
# so a row whose two lowest scores differ by more than twice that has a certain nearest center.
#
# Uses: common/simd, spatial/kd_tree

# Correctness: times d + 3, it exceeds (24 d + 64) u by enough to cover the float64 errors.
cdef const float SCORE_GAP_PER_TERM = 24 * 2.0 ** -24
# Squared units of X. Correctness: a smaller U is not far enough above float64's underflow.
cdef const double MIN_SCORED_BOUND = 1e-250


cdef struct LocalCenters:
    double origin[MAX_SPLIT_FEATURES]  # p
    double scale
    Py_ssize_t count
    # Borrowed, (ceil_div(count, LANES), d + 2, LANES): -2c, then ‖c‖², then the int32 label.
    float* panels


cdef inline vfloat load_local(
    const double* values, const LocalCenters* local, Py_ssize_t f
) noexcept nogil:
    """Translate, scale and round LANES `values` of feature f."""
    cdef vdouble origin = splat_f64(local.origin[f]), scale = splat_f64(local.scale)
    return narrow_f64(
        (load_f64(values) - origin) * scale, (load_f64(values + DOUBLE_LANES) - origin) * scale
    )


cdef inline void localize_centers(
    const double* columns, Py_ssize_t stride, Py_ssize_t d, LocalCenters* local
) noexcept nogil:
    """Fill `local.panels`. The caller has set the other fields.

    columns : IN (d + 1, round_up(local.count, LANES)), the centers' features and then their labels
    """
    cdef Py_ssize_t j, f
    cdef vfloat values, squared_norms
    cdef float* panel
    for j from 0 <= j < local.count by LANES:
        panel, squared_norms = local.panels + j * (d + 2), splat_f32(0)
        for f in range(d):
            values = load_local(columns + f * stride + j, local, f)
            squared_norms = fma_f32(values, values, squared_norms)
            store_f32(panel + f * LANES, values * splat_f32(-2))
        store_f32(panel + d * LANES, squared_norms)
        for f in range(LANES):
            (<int32_t*>panel)[(d + 1) * LANES + f] = <int32_t>columns[d * stride + j + f]


cdef inline bint find_nearest_scored(
    const double* columns, Py_ssize_t stride, Py_ssize_t d, const LocalCenters* local,
    int32_t* labels,
) noexcept nogil:
    """Find the center with the lowest score for 2 * LANES rows. Return whether all are certain.

    columns : IN (d, 2 * LANES), with `stride` values between features
    labels : OUT (2 * LANES,)
    """
    cdef vfloat rows[MAX_SPLIT_FEATURES][2]
    cdef vfloat best[2]
    cdef vfloat second[2]
    cdef vint argmins[2]
    cdef vint label
    cdef const float* center
    cdef vfloat scores, min_gap = splat_f32(SCORE_GAP_PER_TERM * (d + 3))
    cdef Py_ssize_t j, f, v
    cdef unsigned is_certain = make_prefix_mask(LANES)
    for v in range(2):
        best[v] = second[v] = splat_f32(INFINITY)
        argmins[v] = splat_i32(0)
        for f in range(d):
            rows[f][v] = load_local(columns + f * stride + v * LANES, local, f)
    for j in range(local.count):
        center = local.panels + (j & -LANES) * (d + 1) + j
        label = splat_i32((<int32_t*>center)[(d + 1) * LANES])
        for v in range(2):
            scores = splat_f32(center[d * LANES])
            for f in range(d):
                scores = fma_f32(rows[f][v], splat_f32(center[f * LANES]), scores)
            argmins[v] = select_i32(less_f32(scores, best[v]), label, argmins[v])
            second[v] = min_f32(second[v], max_f32(best[v], scores))
            best[v] = min_f32(best[v], scores)
    for v in range(2):
        store_i32(labels + v * LANES, argmins[v])
        is_certain &= compare_less(min_gap, second[v] - best[v])
    return is_certain == make_prefix_mask(LANES)
