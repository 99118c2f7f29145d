# The entry point through which tests/kernels reads codes, panels, scores and error bounds.
#
# Uses: common/simd, common/memory, common/index_ranges, common/exact, screen/transform,
#   screen/screen, screen/error_bounds, screen/packing, screen/microkernels, screen/pair_scores,
#   screen/bisector, screen/projection, kmeans/center_bounds, testing/vector_probes

@cython.final
cdef class ScreenProbe:
    """Encodes the rows of `screen`, which must be one chunk, and packs `centers` in their order.

    Every array argument is borrowed for the call, and every result is owned by the caller. Arrays
    by row have `chunk_size` entries, which is n_samples rounded up to CHUNK_SIZE_MULTIPLE.

    Threads : one caller at a time; holds the GIL
    """

    cdef Screen screen
    cdef PanelPacker packer
    cdef EncodedRows codes

    def __init__(self, Screen screen not None, centers):
        if screen.n_chunks != 1:
            raise ValueError(f"screen has n_chunks={screen.n_chunks}; expected 1")
        self.screen, self.packer = screen, PanelPacker(screen, wrap_points(screen.rows, centers))
        self.packer.allocate_float_codes()
        self.packer.pack(NULL)
        self.codes = screen.encode_chunk(0, screen.all_positions, screen.rows.n_samples, 0)

    def get_transform(self):
        """Return the origin and the scale."""
        cdef AffineTransform transform = self.screen.transform
        return copy_to_array(transform.origin, self.screen.rows.n_features), transform.scale

    def get_codes(self):
        """Return the fields of EncodedRows, by name. `values` is flat bytes."""
        cdef Py_ssize_t n = self.screen.rows.n_samples
        size = 4 * self.codes.indptr[n] if self.codes.indptr else n * self.codes.size
        fields = {
            "values": copy_buffer(self.codes.values, size, np.uint8),
            "norms": copy_buffer(self.codes.norms, n, np.float32),
        }
        if self.screen.is_quantized:
            fields["scales"] = copy_buffer(self.codes.scales, n, np.float32)
            fields["errors"] = copy_buffer(self.codes.errors, n, np.float32)
        return fields

    def get_panels(self):
        """Return the fields of PackedPanels, by name."""
        cdef PackedPanels packed = self.packer.packed
        n_slots = self.packer.n_panels * LANES
        shape = (self.packer.n_panels, packed.n_words, LANES)
        return {
            "words": copy_buffer(packed.words, shape, np.int32),
            "initial_sums": copy_buffer(packed.initial_sums, n_slots, np.int32),
            "norms": copy_buffer(packed.norms, n_slots, np.float32),
            "factors": copy_buffer(packed.factors, n_slots, np.float32),
            "errors": copy_buffer(packed.errors, n_slots, np.float32),
            "radii": copy_buffer(packed.radii, n_slots, np.float32),
        }

    def compute_scores(self, positions, Py_ssize_t count, Py_ssize_t first_slot, Py_ssize_t width):
        """Return the float32 (count, width) result of `score_batch`, under its contract."""
        scores = np.empty((LANES, width), np.float32)
        score_batch(
            &self.packer.packed, &self.codes,
            get_label_pointer(positions, 2 * LANES, self.screen.rows.n_samples), count, first_slot,
            width, <float*>get_address(scores),
        )
        return scores[:count]

    cdef RowErrorBound load_row_bound(self, Py_ssize_t first):
        return load_row_error_bound(
            &self.packer.error_bound, &self.codes, self.screen.all_positions + first, True
        )

    def compute_bounds(self, values):
        """Return the upper and lower bounds of scores, and the maximum scores of squared distances.

        values : IN float32 (chunk_size,), read as scores and as squared distances
        Returns : float32 (3, chunk_size)
        """
        cdef Py_ssize_t i, n = self.screen.chunk_size
        cdef const float* data = <float*>get_pointer(values, np.float32, n)
        cdef ErrorBound* bound = &self.packer.error_bound
        cdef RowErrorBound rows
        bounds = np.empty((3, n), np.float32)
        cdef float* out = <float*>get_address(bounds)
        for i from 0 <= i < n by LANES:
            rows = self.load_row_bound(i)
            store_f32(out + i, compute_upper_bounds(bound, &rows, load_f32(data + i)))
            store_f32(out + n + i, compute_lower_bounds(bound, &rows, load_f32(data + i)))
            store_f32(out + 2 * n + i, compute_max_score(bound, &rows, load_f32(data + i)))
        return bounds

    def compute_thresholds(self, scores, Py_ssize_t best_slot):
        """Return each center's score threshold, if the center in `best_slot` has `scores`.

        scores : IN float32 (chunk_size,)
        Returns : float32 (n_centers, chunk_size)
        """
        cdef Py_ssize_t i, slot, n = self.screen.chunk_size
        cdef const float* data = <float*>get_pointer(scores, np.float32, n)
        cdef const float* errors = self.packer.packed.errors
        cdef const float* radii = self.packer.packed.radii
        cdef ErrorBound* bound = &self.packer.error_bound
        cdef RowErrorBound rows
        cdef ThresholdTerms terms
        thresholds = np.empty((self.packer.centers.count, n), np.float32)
        cdef float* out = <float*>get_address(thresholds)
        for i from 0 <= i < n by LANES:
            rows = self.load_row_bound(i)
            terms = compute_threshold_terms(
                bound, &rows, load_f32(data + i), splat_f32(errors[best_slot]),
                splat_f32(radii[best_slot]),
            )
            for slot in range(self.packer.centers.count):
                store_f32(out + slot * n + i, compute_score_threshold(
                    bound, &terms, splat_f32(errors[slot]), splat_f32(radii[slot])
                ))
        return thresholds

    def compute_pair_scores(self, slots):
        """Return `score_pairs` of each row with its entry of `slots`, IN int32 (chunk_size,)."""
        cdef Py_ssize_t i, n = self.screen.chunk_size
        cdef const int32_t* data = get_label_pointer(slots, n, self.packer.centers.count)
        cdef int32_t pairs[LANES]
        cdef BatchCodes batch
        scores = np.empty(n, np.float32)
        cdef float* out = <float*>get_address(scores)
        for i from 0 <= i < n by LANES:
            load_batch_codes(&batch, &self.codes, self.screen.all_positions + i, True)
            store_i32(pairs, make_pairs(load_i32(data + i), get_lane_indices()))
            score_pairs(&self.packer.packed, &batch, pairs, LANES, out + i)
        return scores

    def compare_centers(self, Py_ssize_t slot, Py_ssize_t other_slot):
        """Return the result of `compare_centers` for each row."""
        cdef Py_ssize_t i
        return np.array([
            compare_centers(
                &self.packer.packed, &self.packer.error_bound, &self.codes, i, slot, other_slot
            )
            for i in range(self.screen.rows.n_samples)
        ])

    def compute_projected_scores(self, Projection projection not None, scores):
        """Return the projected scores, and the highest that the full `scores` allow.

        scores : IN float32 (n_centers, chunk_size)
        Returns : float32 (chunk_size, n_slots) and (n_centers, chunk_size)
        """
        cdef Py_ssize_t i, slot, n = self.screen.chunk_size, k = self.packer.centers.count
        cdef Py_ssize_t width = self.packer.n_panels * LANES
        cdef const float* data = <float*>get_pointer(scores, np.float32, k * n)
        cdef const int32_t* positions = self.screen.all_positions
        cdef RowErrorBound rows, projected_rows
        projected, max_scores = np.empty((n, width), np.float32), np.empty((k, n), np.float32)
        cdef float* out = <float*>get_address(max_scores)
        projection.project_centers(self.packer)
        cdef EncodedRows codes = projection.screen.encode_chunk(0, NULL, 0, 0)
        for i from 0 <= i < n by LANES:
            score_batch(
                &projection.packer.packed, &codes, positions + i, LANES, 0, width,
                <float*>get_address(projected) + i * width,
            )
            rows = self.load_row_bound(i)
            projected_rows = load_row_error_bound(
                &projection.packer.error_bound, &codes, positions + i, True
            )
            for slot in range(k):
                store_f32(out + slot * n + i, projection.project_max_scores(
                    &self.packer.error_bound, &rows, &projected_rows, load_f32(data + slot * n + i)
                ))
        return projected, max_scores

    def list_unpruned_pairs(self, scores, upper_bounds, earlier_shifts, shifts):
        """Store `scores` in new CenterBounds, apply `shifts`, and return the pairs that they list.

        scores : IN float32 (chunk_size, n_slots)
        upper_bounds : IN float32 (chunk_size,), which also set the bases
        earlier_shifts : IN float64 (n_centers,), applied before `store_pairs` stores the scores;
            with None, `store_block` stores them
        shifts : IN float64 (n_centers,)
        Returns : bool (n_centers, chunk_size)
        """
        cdef Py_ssize_t i, j, n = self.screen.chunk_size, k = self.packer.centers.count
        cdef Py_ssize_t width = self.packer.n_panels * LANES
        cdef const float* data = <float*>get_pointer(scores, np.float32, n * width)
        cdef const float* upper = <float*>get_pointer(upper_bounds, np.float32, n)
        cdef CenterBounds bounds = CenterBounds(self.packer)
        cdef int32_t* pairs = <int32_t*>bounds.allocate(LANES * width + 1, sizeof(int32_t))
        cdef uint64_t* bits = <uint64_t*>bounds.allocate(LANES * width + 1, sizeof(uint64_t))
        cdef vfloat negated_scores[LANES]
        cdef RowErrorBound rows
        cdef unsigned lanes
        if n != self.screen.rows.n_samples:
            raise ValueError(f"n_samples={self.screen.rows.n_samples}; expected chunk_size={n}")
        memset(negated_scores, 0, sizeof(negated_scores))
        bounds.reset_levels(<int32_t*>bounds.allocate(n, sizeof(int32_t)))
        if earlier_shifts is not None:
            bounds.add_shifts(<double*>get_pointer(earlier_shifts, np.float64, k))
        for j in range(LANES * width):
            pairs[j] = min(j % width, k - 1) * LANES + j // width
        for i from 0 <= i < n by LANES:
            rows = self.load_row_bound(i)
            bounds.store_bases(i, load_f32(upper + i))
            if earlier_shifts is None:
                bounds.store_block(i, LANES, &rows, data + i * width, 0, width, negated_scores)
            else:
                bounds.store_pairs(i, &rows, pairs, data + i * width, LANES * width)
        bounds.add_shifts(<double*>get_pointer(shifts, np.float64, k))
        is_listed = np.zeros((k, n), bool)
        for i from 0 <= i < n by LANES:
            for j in range(
                bounds.list_pairs(i, LANES, load_f32(upper + i), ~0u, pairs, bits, &lanes)
            ):
                is_listed[pairs[j] // LANES, i + pairs[j] % LANES] = True
        return is_listed

    def create_projection(self, axes, scales):
        return Projection(self.screen, axes, scales, self.packer.centers.capacity)
