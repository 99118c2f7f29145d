# The micro-kernels: scores `|x|² + |c|² - 2 x·c` of a batch of rows against packed centers.
#
# Centers lie across the lanes, and each word of a row is broadcast from where its code is stored.
# Rows are therefore never packed: a batch is a list of positions, contiguous or not.
#
# Tiles. A dense tile is TILE_ROWS rows by TILE_PANELS panels, and its accumulators stay in
# registers for all `n_words` words. Remaining panels use tiles of `min(MAX_TILE_ROWS, LANES)` rows
# by one panel. A sparse tile is one row by TILE_PANELS panels, or by one; against many panels, a
# sparse row accumulates in memory instead. Tile sizes and `is_quantized` must be compile-time
# constants at each call, so that the loops are unrolled.
#
# Layout. packing.pxi specifies the centers, and screen.pxi the rows. Scores are row-major.
#
# Alignment. Vector loads and stores are unaligned, so each pointer needs only its element's
# alignment. Panels start on a multiple of the vector size, for speed only.
#
# Edge cases. No tile is partial. Padding slots score about SENTINEL_SCORE, and the last dense tile
# is filled from the padding of `positions`. An out-of-range code scores infinity or NaN. Rounding
# can make a score negative, and scores differ between CPU paths; error_bounds.pxi bounds both.
#
# Overruns. With `count` rounded up to a whole tile, and so to at most LANES, the dense kernels
# write that many rows of `scores`, and read LANES more entries of `positions`, to prefetch.
#
# Uses: common/simd, common/constants, screen/sparse_origin, screen/screen, screen/packing

cdef enum:
    # Slots that are scored and ranked at once. Correctness: a power of two, since a top-2 key
    # holds the slot in its low 8 bits; GROWTH_MARGIN covers that many.
    CENTER_BLOCK_SIZE = 256
    MAX_TILE_ROWS = 8  # rows; TILE_ROWS or twice that. Speed only.
    MAX_CODE_PREFETCH_BYTES = 1024  # bytes of each code of the next batch. Speed only.
    MIN_STREAMED_PANELS = 8  # panels from which a sparse row accumulates in memory. Speed only.
    SPARSE_PREFETCH_ENTRIES = 16  # stored entries; the prefetch distance of words. Speed only.


cdef struct RowCode:
    const int32_t* words
    float norm, scale


cdef inline void run_microkernel(
    const PackedPanels* packed, const RowCode* rows, Py_ssize_t slot, float* scores,
    Py_ssize_t width, int n_rows, int n_panels, bint is_quantized,
) noexcept nogil:
    """Score one dense tile: `rows[:n_rows]` against the `n_panels` panels that start at `slot`.

    scores : OUT (n_rows, n_panels * LANES), with a row stride of `width`
    """
    # Only one accumulator array is live. Casting one to the other would cost register copies.
    cdef vfloat sums[MAX_TILE_ROWS][TILE_PANELS]
    cdef vint dots[MAX_TILE_ROWS][TILE_PANELS]
    cdef const int32_t* words = packed.words + slot * packed.n_words
    cdef const int32_t* panel
    cdef vfloat value
    cdef Py_ssize_t w
    cdef int r, p
    for r in range(n_rows):
        for p in range(n_panels):
            if is_quantized:
                dots[r][p] = load_i32(packed.initial_sums + slot + p * LANES)
            else:
                sums[r][p] = load_f32(packed.norms + slot + p * LANES)
    for w in range(max(packed.n_words, 1)):  # `max` removes the test for an empty loop
        for r in range(n_rows):
            for p in range(n_panels):
                panel = words + (p * packed.n_words + w) * LANES
                if is_quantized:
                    dots[r][p] = dot4(dots[r][p], splat_i32(rows[r].words[w]), load_i32(panel))
                else:
                    value = splat_f32((<float*>rows[r].words)[w])
                    sums[r][p] = fma_f32(value, load_f32(<float*>panel), sums[r][p])
    for r in range(n_rows):
        for p in range(n_panels):
            if is_quantized:
                sums[r][p] = fma_f32(
                    convert_f32(dots[r][p]) * splat_f32(rows[r].scale),
                    load_f32(packed.factors + slot + p * LANES),
                    load_f32(packed.norms + slot + p * LANES),
                )
            sums[r][p] = sums[r][p] + splat_f32(rows[r].norm)
    for r in range(n_rows):
        for p in range(n_panels):
            store_f32(scores + r * width + p * LANES, sums[r][p])


cdef inline void score_dense_rows(
    PackedPanels packed, EncodedRows codes, const int32_t* positions, Py_ssize_t count,
    Py_ssize_t first_slot, Py_ssize_t width, float* scores, bint is_quantized,
) noexcept nogil:
    cdef RowCode rows[MAX_TILE_ROWS]
    cdef int r, n_rows = min(<int>MAX_TILE_ROWS, <int>LANES)
    cdef Py_ssize_t first, s, slot, offset, tile_end = width - width % (TILE_PANELS * LANES)
    cdef Py_ssize_t prefetch_end = min(
        codes.size - MIN_PREFETCH_BYTES, <Py_ssize_t>MAX_CODE_PREFETCH_BYTES
    )
    cdef float* out
    for first from 0 <= first < count by n_rows:
        # Hardware prefetchers cannot track this many short streams.
        for offset from 0 <= offset < prefetch_end by CACHE_LINE:
            for r in range(n_rows):
                prefetch(codes.values + positions[first + LANES + r] * codes.size + offset)
        for r in range(n_rows):
            rows[r].words = <int32_t*>(codes.values + positions[first + r] * codes.size)
            rows[r].norm = codes.norms[positions[first + r]]
            rows[r].scale = codes.scales[positions[first + r]] if is_quantized else 0
        for s from 0 <= s < tile_end by TILE_PANELS * LANES:
            slot, out = first_slot + s, scores + first * width + s
            run_microkernel(&packed, rows, slot, out, width, TILE_ROWS, TILE_PANELS, is_quantized)
            if n_rows > TILE_ROWS:  # the compiler would not unroll the equivalent loop
                run_microkernel(
                    &packed, rows + TILE_ROWS, slot, out + TILE_ROWS * width, width, TILE_ROWS,
                    TILE_PANELS, is_quantized,
                )
        for s from tile_end <= s < width by LANES:
            slot, out = first_slot + s, scores + first * width + s
            run_microkernel(&packed, rows, slot, out, width, n_rows, 1, is_quantized)


cdef inline void run_sparse_microkernel(
    const PackedPanels* packed, const EncodedRows* codes, Py_ssize_t position, Py_ssize_t slot,
    float* scores, int n_panels,
) noexcept nogil:
    """Score the sparse row at `position` against the `n_panels` panels that start at `slot`.

    scores : OUT (n_panels * LANES,)
    """
    # Four independent accumulators for each panel hide the latency of the FMA.
    cdef vfloat sums[TILE_PANELS][4]
    cdef const float* words = <float*>packed.words + slot
    cdef const float* values = <float*>codes.values
    cdef Py_ssize_t entry, stride = packed.word_stride
    cdef Py_ssize_t start = codes.indptr[position], end = codes.indptr[position + 1]
    cdef Py_ssize_t unrolled_end = end - ((end - start) & 3)
    cdef int p, s
    for p in range(n_panels):
        sums[p][0] = load_f32(packed.norms + slot + p * LANES)
        sums[p][1] = splat_f32(codes.norms[position])
        sums[p][2] = sums[p][3] = splat_f32(0)
    for entry from start <= entry < unrolled_end by 4:
        for s in range(4):
            for p in range(n_panels):
                sums[p][s] = fma_f32(
                    splat_f32(values[entry + s]),
                    load_f32(words + p * LANES + codes.columns[entry + s] * stride),
                    sums[p][s],
                )
    for entry in range(unrolled_end, end):
        for p in range(n_panels):
            sums[p][0] = fma_f32(
                splat_f32(values[entry]),
                load_f32(words + p * LANES + codes.columns[entry] * stride), sums[p][0],
            )
    for p in range(n_panels):
        store_f32(scores + p * LANES, (sums[p][0] + sums[p][2]) + (sums[p][1] + sums[p][3]))


cdef inline void stream_sparse_row(
    const PackedPanels* packed, const EncodedRows* codes, Py_ssize_t position,
    Py_ssize_t first_slot, Py_ssize_t width, float* scores,
) noexcept nogil:
    """Score a sparse row against so many panels that they may exceed the cache.

    scores : OUT (width,)
    """
    cdef const float* panels = <float*>packed.words + first_slot
    cdef const float* words
    cdef const float* next_words
    cdef Py_ssize_t s, entry, ahead
    cdef vfloat value = splat_f32(codes.norms[position])
    for s from 0 <= s < width by LANES:
        store_f32(scores + s, load_f32(packed.norms + first_slot + s) + value)
    for entry in range(codes.indptr[position], codes.indptr[position + 1]):
        ahead = min(entry + SPARSE_PREFETCH_ENTRIES, codes.entry_end - 1)
        words = panels + codes.columns[entry] * packed.word_stride
        next_words = panels + codes.columns[ahead] * packed.word_stride
        value = splat_f32((<float*>codes.values)[entry])
        for s from 0 <= s < width by LANES:
            prefetch(next_words + s)
            store_f32(scores + s, fma_f32(value, load_f32(words + s), load_f32(scores + s)))


cdef void add_gap_terms(
    const PackedPanels* packed, const EncodedRows* codes, Py_ssize_t position,
    Py_ssize_t first_slot, Py_ssize_t width, float* scores,
) noexcept nogil:
    """Add the products of a sparse row's gap codes to its `scores`, INOUT (width,)."""
    cdef const OffsetColumns* offsets = &codes.transform.offsets
    cdef const int32_t* columns = codes.columns + codes.indptr[position]
    cdef const float* words
    cdef Py_ssize_t s, cursor = 0, count = codes.indptr[position + 1] - codes.indptr[position]
    cdef Py_ssize_t index = find_next_gap(offsets, columns, count, &cursor, 0)
    cdef vfloat code
    while index < offsets.count:
        code = splat_f32(<float>(-offsets.values[index] * codes.transform.scale))
        words = <float*>packed.words + <Py_ssize_t>offsets.columns[index] * packed.word_stride
        for s from 0 <= s < width by LANES:
            store_f32(scores + s, fma_f32(
                code, load_f32(words + first_slot + s), load_f32(scores + s)
            ))
        index = find_next_gap(offsets, columns, count, &cursor, index + 1)


cdef inline void score_narrow_panel(
    PackedPanels packed, EncodedRows codes, const int32_t* positions, Py_ssize_t count,
    float* scores,
) noexcept nogil:
    """Score sparse rows against a narrow panel.

    A mispredicted loop exit costs more than a short row's arithmetic. So each step takes 8 entries,
    and sets the values of those that belong to the following rows to zero.
    """
    cdef vquad sums[2]
    cdef vquad values
    cdef const float* words = <float*>packed.words
    cdef const float* row_values = <float*>codes.values
    cdef Py_ssize_t r, entry, end, stride = packed.word_stride
    cdef vfloat norms = load_f32(packed.norms)
    cdef int half, s
    for r in range(count):
        entry, end = codes.indptr[positions[r]], codes.indptr[positions[r] + 1]
        sums[0], sums[1] = splat_quad(codes.norms[positions[r]]), splat_quad(0)
        while entry < end and entry + 8 <= codes.entry_end:
            for half in range(2):
                values = mask_quad(load_quad(row_values + entry), <int32_t>(end - entry))
                for s in range(4):
                    sums[s & 1] = sums[s & 1] + broadcast_quad_lane(values, s) * load_quad(
                        words + codes.columns[entry + s] * stride
                    )
                entry += 4
        while entry < end:
            values = splat_quad(row_values[entry])
            sums[0] = sums[0] + values * load_quad(words + codes.columns[entry] * stride)
            entry += 1
        values = load_quad(packed.norms) + mask_quad(sums[0] + sums[1], <int32_t>stride)
        store_f32(scores, norms)
        store_quad(scores, values)
        if codes.has_gaps and codes.has_gaps[positions[r]]:
            add_gap_terms(&packed, &codes, positions[r], 0, LANES, scores)
            memcpy(scores + stride, packed.norms + stride, (LANES - stride) * sizeof(float))
        scores += LANES


cdef inline void score_sparse_rows(
    PackedPanels packed, EncodedRows codes, const int32_t* positions, Py_ssize_t count,
    Py_ssize_t first_slot, Py_ssize_t width, float* scores,
) noexcept nogil:
    cdef Py_ssize_t r, s, tile_end = width - width % (TILE_PANELS * LANES)
    for r in range(count):
        if width >= MIN_STREAMED_PANELS * LANES:
            stream_sparse_row(&packed, &codes, positions[r], first_slot, width, scores)
        else:
            for s from 0 <= s < tile_end by TILE_PANELS * LANES:
                run_sparse_microkernel(
                    &packed, &codes, positions[r], first_slot + s, scores + s, TILE_PANELS
                )
            for s from tile_end <= s < width by LANES:
                run_sparse_microkernel(&packed, &codes, positions[r], first_slot + s, scores + s, 1)
        if codes.has_gaps and codes.has_gaps[positions[r]]:
            add_gap_terms(&packed, &codes, positions[r], first_slot, width, scores)
        scores += width


cdef void score_batch(
    const PackedPanels* packed, const EncodedRows* codes, const int32_t* positions,
    Py_ssize_t count, Py_ssize_t first_slot, Py_ssize_t width, float* scores,
) noexcept nogil:
    """Set `scores[r, s]` to the score of row `positions[r]` against slot `first_slot + s`.

    packed, codes : IN, both int8 or both float32, from the same `Screen`
    positions : IN (2 * LANES,), part of a padded index list; the first `count <= LANES` are scored
    first_slot, width : multiples of LANES, within the packed panels
    scores : OUT (LANES, width); the rows from `count` on are unspecified
    Threads : any; it writes only `scores`
    """
    if codes.indptr and packed.word_stride < LANES:
        score_narrow_panel(packed[0], codes[0], positions, count, scores)
    elif codes.indptr:
        score_sparse_rows(packed[0], codes[0], positions, count, first_slot, width, scores)
    elif QUANT_MAX > 0 and codes.scales:
        score_dense_rows(packed[0], codes[0], positions, count, first_slot, width, scores, True)
    else:
        score_dense_rows(packed[0], codes[0], positions, count, first_slot, width, scores, False)
