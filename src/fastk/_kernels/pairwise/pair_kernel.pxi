# The base of the kernels that compute distances between two sets of rows.
#
# Uses: common/simd, common/memory, common/thread_pool, common/rows, pairwise/panel,
#   pairwise/dense_panel, pairwise/sparse_panel

cdef enum:
    # A task must amortize the packing of its panel, yet end within milliseconds. Task boundaries
    # set the order of the silhouette's sums. Affects results.
    PAIR_TASK_CYCLES = 20000000  # cycles
    PAIR_TASK_MAX_REFERENCES = 4096  # rows

    # Dense queries are not packed from UNPACKED_MIN_FEATURES features, where the panel would take
    # too much memory; nor from FEW_ROWS_UNPACKED_MIN_FEATURES, if either operand has at most
    # FEW_ROWS_MAX_COUNT rows to amortize the packing. Affects results.
    UNPACKED_MIN_FEATURES = 1 << 16
    FEW_ROWS_UNPACKED_MIN_FEATURES = 32
    FEW_ROWS_MAX_COUNT = 4


cdef type select_panel_type(MatrixView queries, MatrixView references):
    if queries.indptr:
        return SparsePanel
    if references.indptr:
        return MixedPanel
    if queries.n_features >= UNPACKED_MIN_FEATURES or (
        queries.n_features >= FEW_ROWS_UNPACKED_MIN_FEATURES
        and min(queries.n_samples, references.n_samples) <= FEW_ROWS_MAX_COUNT
    ):
        return DistancePanel
    return DensePanel


cdef class PairKernel(BufferOwner):
    """Owns one DistancePanel for each worker of `pool`.

    queries : IN (n_queries, n_features), retained; unit rows for "cosine"
    references : IN (n_references, n_features), likewise; may be the same object
    metric : a key of METRICS
    max_queries : as for `DistancePanel`
    Validation : none of the values. NaN and infinity propagate; the Python caller raises.
    Reuse : a panel identifies its queries by the address of their indices, so an instance supports
        one call, unless its class resets `DistancePanel.loaded`
    Threads : one caller at a time; methods release the GIL and run on `pool`
    """

    cdef MatrixView queries, references
    cdef ThreadPool pool
    cdef void** panels  # DistancePanel per worker, untyped so that tasks need no reference counts
    cdef Py_ssize_t capacity, block_size  # as in each panel
    cdef double pair_cycles

    def __init__(
        self, MatrixView queries not None, MatrixView references not None, metric,
        ThreadPool pool not None, max_queries=INT32_MAX,
    ):
        cdef DistancePanel panel = None
        if queries.n_features != references.n_features:
            raise ValueError(
                f"references has n_features={references.n_features}; "
                f"expected n_features={queries.n_features}, as in queries"
            )
        self.queries, self.references, self.pool = queries, references, pool
        self.panels = <void**>self.allocate(pool.size, sizeof(void*))
        for worker in range(pool.size):
            panel = select_panel_type(queries, references)(
                queries, references, METRICS[metric], max_queries
            )
            self.owned_objects.append(panel)
            self.panels[worker] = <void*>panel
        self.capacity, self.block_size = panel.capacity, panel.block_size
        self.pair_cycles = panel.pair_cycles

    cdef inline Py_ssize_t compute_band_size(self) noexcept nogil:
        """Return the number of references in a band: one task's rows, in whole blocks."""
        cdef double n_rows = 1 + <double>PAIR_TASK_CYCLES / (self.capacity * self.pair_cycles)
        return round_up(<Py_ssize_t>min(<double>PAIR_TASK_MAX_REFERENCES, n_rows), self.block_size)
