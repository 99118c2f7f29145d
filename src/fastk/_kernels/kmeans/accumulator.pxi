# Updates ClusterStatistics incrementally, from the rows that change cluster.
#
# The sums are of offsets from a reference point near each cluster, so they keep their precision
# far from the origin. When a sum is much smaller than the terms added to and subtracted from it,
# as after an outlier leaves, its cluster is recomputed about a better reference point.
#
# Uses: common/simd, common/memory, common/index_ranges, common/thread_pool, common/index_lists,
#   common/rows, common/row_kernel, common/exact, kmeans/statistics, kmeans/offsets

# The largest ratio of a sum's absolute terms to the sum. Affects results.
cdef const double MAX_CANCELLATION = 2.0 ** 12
# Of a chunk; the hardware prefetcher covers a row list at least this dense. Speed only.
cdef const double MIN_SEQUENTIAL_FRACTION = 0.75

cdef enum:
    # Passes. Correctness: each brings a reference point at least 12 digits closer to its mean, so
    # these span float64's range.
    MAX_RECOMPUTE_PASSES = 32


cdef struct PartialSums:
    # The sums over one cluster's rows in one shard. In memory the struct is followed by float64
    # (n_features,), the weighted sum of `row - reference_point`; or for sparse rows by the
    # (2, n_features) of `add_sparse_offset`. A shard holds `capacity` such records.
    int64_t n_rows, is_modified  # rows of nonzero weight; changed since the last merge
    double weight, sse  # `sse` is about the reference point
    double absolute_weight, absolute_sse  # the same, with each removal counted as an addition


cdef enum RowFormat:
    SPARSE_ROWS, FLOAT32_ROWS, FLOAT64_ROWS


cdef Py_ssize_t choose_shard_count(
    MatrixView rows, Py_ssize_t capacity, Py_ssize_t record_bytes
) noexcept:
    """Return the number of shards, which sets the summation order. Affects results.

    Each pass reloads a shard's sums into the cache, so a shard has at least 2048 rows and 128 per
    cluster, and all shards together take at most 1 MiB, or one byte per 8 values if that is more.
    """
    cdef Py_ssize_t max_bytes = max(2 ** 20, <Py_ssize_t>(rows.n_samples * rows.mean_nnz / 8))
    cdef Py_ssize_t min_rows = max(2048, 128 * capacity)
    return max(1, min(rows.n_samples // min_rows, max_bytes // (capacity * record_bytes), 1024))


@cython.final
cdef class ClusterAccumulator(RowKernel):
    """Computes the statistics of up to `capacity` clusters of `rows`.

    Shards of rows depend only on the data's shape and merge in order, so results are independent
    of the thread count. A task handles one range of clusters in one shard.

    Threads : one caller at a time; runs on `pool` without the GIL
    """

    cdef ClusterStatistics statistics
    cdef Py_ssize_t n_shards, shard_size, record_bytes
    cdef Py_ssize_t n_cluster_ranges  # adds parallelism when wide rows allow only few shards
    cdef ThreadBuffers shards, position_lists
    cdef uint8_t* is_stale  # (capacity,), the clusters to recompute from all their rows
    cdef bint all_stale
    cdef const int32_t* labels
    cdef const int32_t* previous_labels  # NULL while recomputing

    def __init__(self, MatrixView rows, ThreadPool pool, Py_ssize_t capacity):
        RowKernel.__init__(self, rows, pool)
        cdef Py_ssize_t n_sums = rows.n_features * (2 if rows.indptr else 1)
        self.statistics = ClusterStatistics(allocate_points(rows, capacity))
        self.record_bytes = sizeof(PartialSums) + n_sums * sizeof(double)
        self.n_shards = choose_shard_count(rows, capacity, self.record_bytes)
        # A multiple of LANES on every CPU path.
        self.shard_size = round_up(ceil_div(rows.n_samples, self.n_shards), 16)
        self.shards = self.allocate_buffers(self.n_shards, capacity, self.record_bytes)
        self.position_lists = self.allocate_buffers(
            pool.size, self.chunk_size + LANES, sizeof(int32_t)
        )
        self.is_stale = <uint8_t*>self.allocate(capacity, 1)

    def compute_statistics(self, labels):
        """Return weights, reference points, offsets and scatters, which depend on `labels` alone.

        Does not validate the rows: a NaN or infinity gives a non-finite scatter.

        labels : IN int32 (n_samples,), each below `capacity`; borrowed for the call
        Returns : float64 (capacity,), (capacity, n_features), (capacity, n_features), (capacity,);
            the reference points are a view that the next call overwrites, the others are copies
        """
        cdef PointBuffer references = self.statistics.reference_points
        cdef Py_ssize_t i, j, k = references.capacity, n_initialized = 0
        cdef const int32_t* label_pointer = get_label_pointer(labels, self.rows.n_samples, k)
        cdef double* buffer = <double*>get_buffer(self.row_buffers, 0)
        with nogil:
            # Each cluster's reference point is its first row of positive weight.
            references.count = k
            memset(self.is_stale, 0, k)
            for i in range(self.rows.n_samples):
                j = label_pointer[i]
                if not self.is_stale[j] and self.rows.get_weight(i) > 0:
                    self.rows.read_dense_row(i, buffer, references.get_point(j))
                    references.update_norm(j)
                    self.is_stale[j] = True
                    n_initialized += 1
                    if n_initialized == k:
                        break
            self.update_statistics(label_pointer, NULL)
        return (
            copy_to_array(self.statistics.weights, k),
            references.array,
            copy_to_array(self.statistics.offsets, (k, self.rows.n_features)),
            copy_to_array(self.statistics.scatters, k),
        )

    cdef int update_statistics(
        self, const int32_t* labels, const int32_t* previous_labels
    ) except -1 nogil:
        """Update `statistics` for `labels`. The caller has initialized its reference points.

        labels : IN int32 (n_samples,), borrowed for the call
        previous_labels : IN int32 (n_samples,), the last call's `labels`, or NULL to recompute
            every cluster. Unless it is NULL, both arrays are padded to a multiple of LANES.
        """
        cdef Py_ssize_t j, _pass, k = self.statistics.reference_points.count
        cdef bint any_stale
        self.labels, self.previous_labels = labels, previous_labels
        self.all_stale = previous_labels == NULL
        memset(self.is_stale, self.all_stale, k)
        memset(self.statistics.changed, 0, k)
        for _pass in range(MAX_RECOMPUTE_PASSES):
            self.accumulate_shards()
            self.pool.run(
                <Task>ClusterAccumulator.merge_shards, <void*>self, k,
                k * self.n_shards * self.record_bytes // sizeof(double),
            )
            self.previous_labels, self.all_stale, any_stale = NULL, False, False
            for j in range(k):
                any_stale |= self.is_stale[j]
            if not any_stale:
                break
        return 0

    cdef object sum_changes(
        self, PointBuffer centers, const int32_t* labels, const int32_t* previous_labels
    ):
        """Return the sums about `centers` over the rows whose label differs from the previous one.

        A row is added to its new cluster and subtracted from its old one. The result depends on
        the arguments alone. The next `update_statistics` must recompute every cluster.

        labels, previous_labels : IN int32 (n_samples,), padded to a multiple of LANES
        Returns : new float64 arrays: the `weight` (k,), the offsets (k, n_features), the `sse`
            (k,), and the `absolute_weight` and `absolute_sse` (2, k) of `PartialSums`
        """
        cdef Py_ssize_t j, k = centers.count, d = self.rows.n_features
        cdef PartialSums total
        offset_array, total_array = np.zeros((k, d)), np.empty((4, k))
        cdef double* offsets = <double*>get_address(offset_array)
        cdef double* totals = <double*>get_address(total_array)
        with nogil:
            self.statistics.reference_points.copy_from(centers)
            self.labels, self.previous_labels, self.all_stale = labels, previous_labels, False
            memset(self.is_stale, True, k)  # so that each shard starts from zero
            self.accumulate_shards()
            for j in range(k):
                total = self.sum_shards(j)
                totals[j], totals[k + j] = total.weight, total.sse
                totals[2 * k + j], totals[3 * k + j] = total.absolute_weight, total.absolute_sse
                if total.absolute_weight:
                    self.add_shard_offsets(j, offsets + j * d)
        return total_array[0], offset_array, total_array[1], total_array[2:]

    cdef int accumulate_shards(self) except -1 nogil:
        self.n_cluster_ranges = self.choose_range_count(self.statistics.reference_points.count)
        return self.pool.run(
            <Task>ClusterAccumulator.accumulate_shard, <void*>self,
            self.n_shards * self.n_cluster_ranges, self.estimate_pass_cycles(),
        )

    cdef inline Py_ssize_t choose_range_count(self, Py_ssize_t k) noexcept nogil:
        """Aim at 4 tasks per extra thread, with at most one range per 32 cycles of a row's cost,
        since every range rescans the labels. Speed only."""
        return min(
            ceil_div(4 * self.pool.size - 3, self.n_shards), k,
            1 + <int>self.estimate_read_cycles() // 32,
        )

    cdef inline double estimate_pass_cycles(self) noexcept nogil:
        """Assume that an incremental pass reads a tenth of the rows. Speed only."""
        cdef double fraction = 0.1 if self.previous_labels else 1
        return self.rows.n_samples * self.estimate_read_cycles() * fraction

    cdef inline PartialSums* get_sums(self, Py_ssize_t shard, Py_ssize_t j) noexcept nogil:
        return <PartialSums*>(<char*>get_buffer(self.shards, shard) + j * self.record_bytes)

    cdef void accumulate_shard(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t k = self.statistics.reference_points.count, n_ranges = self.n_cluster_ranges
        cdef Py_ssize_t shard = task // n_ranges, range_index = task % n_ranges
        cdef Py_ssize_t low = k * range_index // n_ranges, high = k * (range_index + 1) // n_ranges
        cdef Py_ssize_t end = min((shard + 1) * self.shard_size, self.rows.n_samples)
        cdef Py_ssize_t first, j, count
        cdef int32_t* positions = <int32_t*>get_buffer(self.position_lists, worker)
        for j in range(low, high):
            if self.is_stale[j]:
                memset(self.get_sums(shard, j), 0, self.record_bytes)
        if self.all_stale and n_ranges == 1 and not (self.rows.weights or self.rows.indptr):
            self.sum_unweighted_shard(shard, end, worker)
            return
        for first from shard * self.shard_size <= first < end by self.chunk_size:
            count = self.list_rows(first, min(self.chunk_size, end - first), low, high, positions)
            if self.rows.indptr:
                self.add_rows(shard, first, positions, count, low, high, worker, SPARSE_ROWS)
            elif self.rows.is_packed_float32 and not self.rows.scales:
                self.add_rows(shard, first, positions, count, low, high, worker, FLOAT32_ROWS)
            else:
                self.add_rows(shard, first, positions, count, low, high, worker, FLOAT64_ROWS)

    cdef void sum_unweighted_shard(
        self, Py_ssize_t shard, Py_ssize_t end, int worker
    ) noexcept nogil:
        """Give the bits of `add_rows` for every dense row, with fewer stores for each."""
        cdef Py_ssize_t j, d = self.rows.n_features
        cdef PartialSums* sums
        if d == 2:
            self.add_unweighted_rows(shard, end, worker, 2)
        elif d == 3:
            self.add_unweighted_rows(shard, end, worker, 3)
        else:
            self.add_unweighted_rows(shard, end, worker, d)
        for j in range(self.statistics.reference_points.count):
            sums = self.get_sums(shard, j)
            sums.weight = sums.absolute_weight = sums.n_rows
            sums.absolute_sse, sums.is_modified = sums.sse, sums.n_rows > 0

    cdef inline void add_unweighted_rows(
        self, Py_ssize_t shard, Py_ssize_t end, int worker, Py_ssize_t d
    ) noexcept nogil:
        """Update only the offsets, `n_rows` and `sse`. Inlining specializes for a constant `d`."""
        cdef Py_ssize_t i, first = shard * self.shard_size, record_bytes = self.record_bytes
        cdef Py_ssize_t row_stride = self.rows.row_stride
        cdef const int32_t* labels = self.labels
        cdef const double* references = self.statistics.reference_points.values
        cdef char* records = <char*>get_buffer(self.shards, shard)
        cdef const char* data = self.rows.data
        cdef bint is_float32 = self.rows.is_packed_float32 and self.rows.is_strided()
        cdef bint is_in_place = is_float32 or self.rows.is_packed_float64 and self.rows.is_strided()
        cdef const void* row
        cdef PartialSums* sums
        cdef double distance
        for i in range(first, end):
            row = data + i * row_stride if is_in_place else <char*>self.scan_row(i, worker).values
            sums = <PartialSums*>(records + labels[i] * record_bytes)
            distance = add_dense_offset(
                <double*>(sums + 1), 1, row, is_float32, references + labels[i] * d, d
            )
            sums.sse += distance
            sums.n_rows += 1

    cdef inline Py_ssize_t list_rows(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t low, Py_ssize_t high,
        int32_t* positions,
    ) noexcept nogil:
        """List the rows of `first:first + count` that change the sums of clusters `low:high`."""
        cdef const int32_t* labels = self.labels + first
        cdef const int32_t* previous = self.previous_labels
        cdef const uint8_t* is_stale = self.is_stale
        cdef Py_ssize_t i, entry, n_moved = 0, n_listed = 0
        cdef size_t width = high - low
        cdef unsigned moved
        if self.all_stale and self.n_cluster_ranges == 1:
            return fill_index_range(positions, count)
        if not previous:
            for i in range(count):
                positions[n_listed] = i
                n_listed += is_stale[labels[i]] & (<size_t>(labels[i] - low) < width)
            return n_listed
        previous += first
        for i from 0 <= i < count by LANES:
            moved = ~compare_equal(load_i32(labels + i), load_i32(previous + i))
            n_moved += append_masked(
                positions + n_moved, get_lane_indices() + splat_i32(i),
                moved & make_prefix_mask(count - i)
            )
        for entry in range(n_moved):
            i = positions[entry]
            positions[n_listed] = i
            n_listed += (<size_t>(labels[i] - low) < width) | (<size_t>(previous[i] - low) < width)
        return n_listed

    cdef inline void add_rows(
        self, Py_ssize_t shard, Py_ssize_t first, const int32_t* positions, Py_ssize_t count,
        Py_ssize_t low, Py_ssize_t high, int worker, RowFormat row_format,
    ) noexcept nogil:
        """Add each listed row to its cluster and subtract it from its previous one, within
        clusters `low:high`. Inlining specializes the loop for a constant `row_format`."""
        cdef Py_ssize_t i, j, entry, is_removal
        cdef Py_ssize_t d = self.rows.n_features, record_bytes = self.record_bytes
        cdef const int32_t* labels = self.labels
        cdef const int32_t* previous = self.previous_labels
        cdef const double* references = self.statistics.reference_points.values
        cdef char* records = <char*>get_buffer(self.shards, shard)
        cdef bint is_sequential = count >= MIN_SEQUENTIAL_FRACTION * self.chunk_size
        cdef double weight, distance
        cdef PartialSums* sums
        cdef Row row
        for entry in range(count):
            i = first + positions[entry]
            if not is_sequential:
                self.rows.prefetch_ahead(first, positions, entry, count)
            weight = self.rows.get_weight(i)
            if row_format == FLOAT32_ROWS and weight:
                row.values = <double*>self.rows.get_row_address(i)
            else:
                row = self.scan_row(i, worker) if is_sequential else self.read_row(i, worker)
            if weight == 0:
                # The row adds nothing, but a NaN or infinity in it must still reach the scatter.
                if not isfinite(compute_squared_distance(row.values, NULL, row.count)):
                    self.get_sums(shard, labels[i]).sse = NAN
                continue
            for is_removal in range(2):
                j = previous[i] if is_removal else labels[i]
                if low <= j < high:
                    sums = <PartialSums*>(records + j * record_bytes)
                    if row_format == SPARSE_ROWS:
                        distance = self.statistics.reference_points.compute_distance(row, j)
                        add_sparse_offset(<double*>(sums + 1), weight, row, references + j * d, d)
                    else:
                        distance = add_dense_offset(
                            <double*>(sums + 1), weight, row.values, row_format == FLOAT32_ROWS,
                            references + j * d, d,
                        )
                    sums.n_rows += 1 - 2 * is_removal
                    sums.is_modified = True
                    sums.weight += weight
                    sums.sse += weight * distance
                    sums.absolute_weight += fabs(weight)
                    sums.absolute_sse += fabs(weight) * distance
                if not previous:
                    break
                weight = -weight

    cdef inline PartialSums sum_shards(self, Py_ssize_t j) noexcept nogil:
        """Return cluster j's sums over all shards, and clear their `is_modified`."""
        cdef Py_ssize_t shard
        cdef PartialSums total = PartialSums(0, self.is_stale[j], 0, 0, 0, 0)
        cdef PartialSums* sums
        for shard in range(self.n_shards):
            sums = self.get_sums(shard, j)
            total.n_rows += sums.n_rows
            total.weight += sums.weight
            total.sse += sums.sse
            total.absolute_weight += sums.absolute_weight
            total.absolute_sse += sums.absolute_sse
            if sums.is_modified:
                total.is_modified, sums.is_modified = True, False
        return total

    cdef inline void add_shard_offsets(self, Py_ssize_t j, double* offset) noexcept nogil:
        """Add cluster j's weighted sum of `row - reference_point` to `offset`, INOUT (d,)."""
        cdef Py_ssize_t shard, f, d = self.rows.n_features
        cdef PartialSums* sums
        cdef const double* offset_sums
        cdef const double* reference = self.statistics.reference_points.get_point(j)
        cdef double weight
        for shard in range(self.n_shards):
            sums = self.get_sums(shard, j)
            offset_sums, weight = <double*>(sums + 1), sums.weight
            if self.rows.indptr:  # include the implicit zeros
                for f in range(d):
                    offset[f] += offset_sums[f] - (weight - offset_sums[d + f]) * reference[f]
            else:
                for f in range(d):
                    offset[f] += offset_sums[f]

    cdef void merge_shards(self, Py_ssize_t j, int worker) noexcept nogil:
        """Update cluster j's statistics, and mark it stale if its sums have cancelled."""
        cdef Py_ssize_t f, d = self.rows.n_features
        cdef PartialSums total = self.sum_shards(j)
        cdef double* offset = self.statistics.get_offset(j)
        if not total.is_modified:
            return
        self.statistics.changed[j], self.is_stale[j] = True, False
        memset(offset, 0, d * sizeof(double))
        if total.n_rows == 0:
            self.statistics.weights[j] = 0
            self.statistics.scatters[j] = 0 * total.sse  # propagates NaN
            return
        if total.absolute_weight > MAX_CANCELLATION * total.weight:
            self.is_stale[j] = True
            return
        self.add_shard_offsets(j, offset)
        for f in range(d):
            offset[f] /= total.weight
        cdef double scatter = total.sse - total.weight * compute_squared_distance(offset, NULL, d)
        self.statistics.weights[j] = total.weight
        self.statistics.scatters[j] = 0 if scatter < 0 else scatter
        if total.absolute_sse > MAX_CANCELLATION * scatter:
            self.is_stale[j] = self.move_reference_point(j) or total.absolute_weight != total.weight

    cdef bint move_reference_point(self, Py_ssize_t j) noexcept nogil:
        """Move cluster j's reference point to its mean, and return whether it changed."""
        cdef double* reference = self.statistics.reference_points.get_point(j)
        cdef double* offset = self.statistics.get_offset(j)
        cdef double old_value
        cdef bint moved = False
        cdef Py_ssize_t f
        for f in range(self.rows.n_features):
            old_value = reference[f]
            reference[f] += offset[f]
            offset[f] -= reference[f] - old_value
            moved |= reference[f] != old_value
        self.statistics.reference_points.update_norm(j)
        return moved
