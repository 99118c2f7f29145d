# One thread's state while it assigns the rows of one chunk.
#
# A row is identified by its position in the chunk, and a center by its packed index: its index
# in the panels, which `PanelPacker.center_indices` maps to its label. A batch is up to LANES rows.
#
# The arrays lie in one per-thread buffer of 4-byte items, in the order of the struct's fields: two
# of shape (LANES, CENTER_BLOCK_SIZE), then five of shape (chunk_size + LIST_PADDING,). The padding
# takes the overrun of `append_masked` and `pad_index_list`. No content outlives a chunk.
#
# Uses: common/simd, common/index_lists, screen/screen, screen/microkernels

cdef struct Workspace:
    int worker
    Py_ssize_t chunk, first_row
    EncodedRows codes
    const int32_t* excluded  # by position, a center that the row must not be assigned to; or NULL
    Py_ssize_t n_scored, n_reranked  # (row, center) pairs

    float* scores  # of one batch against one CenterBlock; the row stride is the block's width
    int32_t* candidates  # for each row of the batch, the centers to rerank, as offsets in the block
    float* best_scores  # by position, the score of `best_indices`
    int32_t* active_rows  # positions of the rows whose label may change
    int32_t* best_indices  # by position, the packed index of the nearest center so far
    int32_t* assigned_groups  # by position, the group of the previous label; -1 if not active
    int32_t* group_rows  # positions of the rows to score against one group


cdef struct CenterBlock:
    # Up to CENTER_BLOCK_SIZE consecutive packed centers. `width` is a multiple of LANES.
    Py_ssize_t first_index, width, first_group
    bint is_first  # whether the rows have no best center yet


cdef inline Py_ssize_t get_workspace_length(Py_ssize_t chunk_size) noexcept nogil:
    """Return the number of 4-byte items in the buffer of a Workspace."""
    return 2 * LANES * CENTER_BLOCK_SIZE + 5 * (chunk_size + LIST_PADDING)


cdef inline void bind_workspace(
    Workspace* workspace, void* buffer, Py_ssize_t chunk_size
) noexcept nogil:
    """Point the arrays of `workspace` into the borrowed `buffer`, and zero its counters."""
    cdef Py_ssize_t length = chunk_size + LIST_PADDING
    workspace.n_scored = workspace.n_reranked = 0
    workspace.scores = <float*>buffer
    workspace.candidates = <int32_t*>workspace.scores + LANES * CENTER_BLOCK_SIZE
    workspace.best_scores = <float*>workspace.candidates + LANES * CENTER_BLOCK_SIZE
    workspace.active_rows = <int32_t*>workspace.best_scores + length
    workspace.best_indices = workspace.active_rows + length
    workspace.assigned_groups = workspace.best_indices + length
    workspace.group_rows = workspace.assigned_groups + length
