# The affine map that is applied to every point before it is encoded in low precision.
#
# The error of a score grows with the squared norm of the row's code (see error_bounds.pxi), so the
# origin is a robust mean of the data. The scale brings typical codes near 1, far from float32's
# overflow and underflow. A poor fit causes more exact reranking, never a different label.
#
# Uses: common/simd, common/memory, common/sorting, common/rows, common/row_scanner,
#   screen/sparse_origin

cdef struct AffineTransform:
    # A point's code is `(point - origin) * scale`.
    double* origin  # (round_up(n_features, LANES),), zero-padded
    double scale  # a power of two, so that scaling is exact
    float* origin_float32  # equal to `origin`; NULL unless the rows are encoded in float32
    OffsetColumns offsets  # the nonzero entries of `origin` if the rows are sparse; else none


cdef enum:
    # The rows that the transform is fitted to, in rows. Speed only.
    MIN_TRANSFORM_SAMPLE = 16
    MAX_TRANSFORM_SAMPLE = 96
    TRANSFORM_SAMPLE_STRIDE = 8  # between those limits, one row in this many
    MAX_TRIMMING_PASSES = 4  # passes that refit the origin without outliers. Speed only.
    OUTLIER_FACTOR = 4  # multiples of the median deviation; beyond it, an outlier. Speed only.
    MIN_SCALE_EXPONENT = -450  # binary exponent. Correctness: keeps `scale ** 2` finite.
    MAX_FLOAT32_EXPONENT = 100  # binary exponent. Correctness: keeps `scale` a normal float32.

# In the units of X. A sample whose spread is outside this range triggers validation.
# Correctness: the range lies well inside the one that `check_values` accepts.
cdef const double MIN_UNCHECKED_SPREAD = 1e-100
cdef const double MAX_UNCHECKED_SPREAD = 1e80


cdef double fit_origin(
    MatrixView rows, double* origin, double* buffer, double* sums
) noexcept nogil:
    """Set `origin` to a trimmed mean of evenly spaced rows, and return their spread.

    The spread is the median L∞ distance from `origin`, or the maximum if the median is 0. It is
    not finite if a sampled value is not. Outliers are trimmed because they would move the origin
    away from all other rows.

    origin : OUT (n_features,), or NULL to measure from zero
    buffer, sums : scratch (n_features,)
    """
    cdef double deviations[MAX_TRANSFORM_SAMPLE]
    cdef double sorted_deviations[MAX_TRANSFORM_SAMPLE]
    cdef Py_ssize_t size = min(
        1 + rows.n_samples // TRANSFORM_SAMPLE_STRIDE, <Py_ssize_t>MAX_TRANSFORM_SAMPLE
    )
    cdef Py_ssize_t s, f, n_inliers, stride, _iteration
    cdef double spread = INFINITY
    cdef Row row
    size = max(size, min(rows.n_samples, <Py_ssize_t>MIN_TRANSFORM_SAMPLE))
    stride = rows.n_samples // size
    memset(deviations, 0, sizeof(deviations))
    if origin:
        rows.read_dense_row(0, buffer, origin)
    for _iteration in range(MAX_TRIMMING_PASSES):
        if origin:
            memset(sums, 0, rows.n_features * sizeof(double))
            n_inliers = 0
            for s in range(size):
                if deviations[s] <= OUTLIER_FACTOR * spread:
                    row = rows.read_row(s * stride, buffer)
                    n_inliers += 1
                    for f in range(row.count):
                        sums[f] += row.values[f] - origin[f]
            for f in range(rows.n_features):
                origin[f] += sums[f] / n_inliers
        for s in range(size):
            row = rows.read_row(s * stride, buffer)
            deviations[s] = compute_max_difference(row.values, origin, row.count)
            if not isfinite(deviations[s]):
                return deviations[s]
            sorted_deviations[s] = deviations[s]
        qsort(sorted_deviations, size, sizeof(double), compare_doubles)
        spread = sorted_deviations[size // 2] or sorted_deviations[size - 1]
        if sorted_deviations[size - 1] <= OUTLIER_FACTOR * spread or not origin:
            break
    return spread


cdef int init_transform(
    AffineTransform* transform, BufferOwner owner, MatrixView rows, MatrixView reference
) except -1:
    """Fit a transform for `rows` to `reference`, which is nonempty and equally wide.

    Sparse `rows` that have offset columns are their own reference.

    transform : OUT; `owner` owns its buffers
    Returns : 1 if the spread is extreme or NaN, so that the caller must validate `rows`; else 0
    """
    cdef Py_ssize_t f, size = round_up(rows.n_features, LANES)
    transform.origin = <double*>owner.allocate(3 * size, sizeof(double))
    cdef double spread = 0
    transform.offsets.count = 0
    if rows.indptr:
        spread = fit_offset_columns(&transform.offsets, owner, rows, MAX_UNCHECKED_SPREAD)
    for f in range(transform.offsets.count):
        transform.origin[transform.offsets.columns[f]] = transform.offsets.values[f]
    return fit_transform(transform, rows, reference, spread)


cdef bint fit_transform(
    AffineTransform* transform, MatrixView rows, MatrixView reference, double spread
) noexcept nogil:
    """The part of `init_transform` that allocates nothing. `spread` is that of offset columns."""
    cdef Py_ssize_t f, size = round_up(rows.n_features, LANES)
    cdef double* scratch = transform.origin + size
    cdef int exponent = 0
    transform.origin_float32 = NULL
    if not transform.offsets.count:
        spread = fit_origin(
            reference, NULL if rows.indptr else transform.origin, scratch, scratch + size
        )
    frexp(spread, &exponent)
    transform.scale = ldexp(1, -max(exponent, <int>MIN_SCALE_EXPONENT))
    cdef bint is_float32 = rows.is_packed_float32 and not (rows.scales or transform.offsets.count)
    if is_float32 and abs(exponent) < MAX_FLOAT32_EXPONENT:
        transform.origin_float32 = <float*>scratch
        for f in range(size):  # round the origin, so that rows and centers subtract the same one
            transform.origin_float32[f] = min(max(transform.origin[f], -FLT_MAX), FLT_MAX)
            transform.origin[f] = transform.origin_float32[f]
    return not MIN_UNCHECKED_SPREAD < spread < MAX_UNCHECKED_SPREAD
