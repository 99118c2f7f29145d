# The nearest centers of many rows: scores from the screen's tiles, for a strip of rows at a time.
#
# Uses: common/simd, common/memory, common/thread_pool, common/index_lists, common/rows,
#   common/row_kernel, common/exact, screen/screen, screen/error_bounds, screen/packing,
#   screen/microkernels, kmeans/nearest

cdef enum:
    # Rows that share one read of the packed centers; a multiple of LANES. Speed only.
    MAX_STRIP_SIZE = 64


@cython.final
cdef class ScreenedNearestCenters(NearestCenters):
    cdef Screen screen
    cdef PointBuffer centers
    cdef PanelPacker packer
    cdef Py_ssize_t strip_size  # in rows
    cdef Py_ssize_t score_stride  # in floats
    # float32 (LANES, CENTER_BLOCK_SIZE) for `score_batch`, then (strip_size, score_stride)
    cdef ThreadBuffers score_buffers
    cdef int64_t rerank_cycles  # atomic; the net cost of int8 codes so far
    cdef bint needs_fallback  # to float32 codes; the pass is incomplete

    def __init__(self, Screen screen not None, centers, Py_ssize_t n_nearest):
        """Allocate the results.

        screen : kept by reference
        centers : IN float (n_clusters, n_features), finite, kept by reference
        n_nearest : 1 to n_clusters
        """
        RowKernel.__init__(self, screen.rows, screen.pool)
        self.screen, self.centers = screen, wrap_points(screen.rows, centers)
        self.packer = PanelPacker(screen, self.centers)
        self.allocate_results(self.centers.count, n_nearest)
        # With few features, a small strip keeps the scores within a few copies of the centers.
        self.strip_size = min(round_up(self.rows.n_features, LANES), <Py_ssize_t>MAX_STRIP_SIZE)
        self.score_stride = round_up(self.n_centers, LANES)
        self.score_buffers = self.allocate_buffers(
            self.pool.size, LANES * CENTER_BLOCK_SIZE + self.strip_size * self.score_stride,
            sizeof(float),
        )

    def find_nearest(self):
        """Return each row's nearest centers and their squared distances, in ascending order.

        Validation is lazy: a row whose code is out of range triggers `rows.validate()`, which may
        raise. If int8 codes need too much reranking, the pass restarts with float32 codes.

        Returns : int32 and float64 (n_samples, n_nearest), owned by the caller
        Threads : one caller at a time per `screen`; releases the GIL and runs on its pool
        """
        with nogil:
            self.packer.pack(NULL)
            self.run_chunks(<Task>ScreenedNearestCenters.search_chunk, self.estimate_row_cycles())
            self.screen.validate_if_out_of_range()
        if self.needs_fallback:
            self.screen.allocate_codes(False)
            self.rerank_cycles, self.needs_fallback = 0, False
            return self.find_nearest()
        return self.results

    cdef double compute_distance(self, Row row, Py_ssize_t j, int worker) noexcept nogil:
        return self.centers.compute_distance(row, j)

    cdef inline double estimate_tile_cycles(self) noexcept nogil:
        """Estimate the cycles to score one row against all centers. Speed only."""
        return self.packer.n_panels * self.screen.estimate_panel_cycles()

    cdef inline double estimate_row_cycles(self) noexcept nogil:
        return self.estimate_tile_cycles() + self.estimate_selection_cycles()

    cdef inline double estimate_fallback_cycles(self) noexcept nogil:
        """Estimate the cycles that a restart with float32 codes would waste. Speed only."""
        cdef double tile_cycles = self.rows.n_samples * self.estimate_tile_cycles()
        return self.packer.estimate_pack_cycles() + tile_cycles

    cdef void search_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t start, i, count, n_reranked, first = chunk * self.chunk_size
        cdef Py_ssize_t n_rows = self.get_chunk_end(chunk) - first
        cdef float* block_scores = <float*>get_buffer(self.score_buffers, worker)
        cdef float* scores = block_scores + LANES * CENTER_BLOCK_SIZE
        cdef int32_t positions[MAX_CHUNK_SIZE + LIST_PADDING]
        cdef double cycles
        pad_index_list(positions, fill_index_range(positions, n_rows))
        cdef EncodedRows codes = self.screen.encode_chunk(chunk, positions, n_rows, worker)
        for start from 0 <= start < n_rows by self.strip_size:
            if atomic_load(&self.rerank_cycles, SEQ_CST) > self.estimate_fallback_cycles():
                self.needs_fallback = True
                return
            count, n_reranked = min(n_rows - start, self.strip_size), 0
            self.score_strip(&codes, positions + start, count, block_scores, scores)
            for i in range(count):
                n_reranked += self.select_centers(
                    first + start + i, scores + i * self.score_stride,
                    self.get_score_bound(&codes, start + i), worker,
                )
            if self.screen.is_quantized:  # float32 tiles cost four times as much
                cycles = n_reranked * self.estimate_distance_cycles()
                cycles -= 3 * count * self.estimate_tile_cycles()
                atomic_add(&self.rerank_cycles, <int64_t>cycles, SEQ_CST)

    cdef void score_strip(
        self, const EncodedRows* codes, const int32_t* positions, Py_ssize_t n_rows,
        float* block_scores, float* scores,
    ) noexcept nogil:
        """Score the rows `positions[:n_rows]` against all centers.

        block_scores : scratch (LANES, CENTER_BLOCK_SIZE)
        scores : OUT (n_rows, score_stride)
        """
        cdef Py_ssize_t slot, start, i, count, width
        for slot from 0 <= slot < self.score_stride by CENTER_BLOCK_SIZE:
            width = min(self.score_stride - slot, <Py_ssize_t>CENTER_BLOCK_SIZE)
            for start from 0 <= start < n_rows by LANES:
                count = min(n_rows - start, <Py_ssize_t>LANES)
                score_batch(
                    &self.packer.packed, codes, positions + start, count, slot, width, block_scores
                )
                for i in range(count):
                    memcpy(
                        scores + (start + i) * self.score_stride + slot, block_scores + i * width,
                        width * sizeof(float),
                    )

    cdef inline ScoreBound get_score_bound(
        self, const EncodedRows* codes, Py_ssize_t position
    ) noexcept nogil:
        """Return steps 2 and 3 of error_bounds.pxi for the row at `position`."""
        cdef ErrorBound* shared = &self.packer.error_bound
        cdef float rounding_error = shared.rounding * codes.norms[position] + UNDERFLOW_MARGIN
        cdef ScoreBound bound = ScoreBound(
            self.screen.transform.scale, 0, rounding_error, shared.growth, NULL
        )
        if shared.is_quantized:
            bound.row_error, bound.center_errors = codes.errors[position], self.packer.packed.errors
        return bound
