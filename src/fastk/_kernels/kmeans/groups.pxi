# Partitions the centers into groups of neighbors. The centers of a group share one lower bound.
#
# Uses: common/simd, common/sorting, common/exact

cpdef enum:
    # Centers. Correctness: a power of two and a multiple of LANES on every CPU path, so that
    # panels, groups and center blocks nest.
    MIN_GROUP_SIZE = 16


cdef Py_ssize_t find_farthest_center(
    PointBuffer centers, const int32_t* order, Py_ssize_t count, Py_ssize_t origin, KeyIndex* keys
) noexcept nogil:
    """Return the center in `order[:count]` that is farthest from center `origin`.

    Also sets `keys[i]` to `order[i]` and its squared distance from `origin`.
    """
    cdef Py_ssize_t i, farthest = 0
    for i in range(count):
        keys[i] = KeyIndex(centers.compute_pair_distance(order[i], origin), order[i])
        if keys[i].key > keys[farthest].key:
            farthest = i
    return order[farthest]


cdef void sort_into_groups(
    PointBuffer centers, int32_t* order, Py_ssize_t count, Py_ssize_t group_size, KeyIndex* keys
) noexcept nogil:
    """Permute `order` so that each `group_size` consecutive entries are neighbors.

    Sorts the centers along the line through two distant ones, and recurses on both halves.

    order : INOUT int32 (count,), indices into `centers`
    keys : scratch (count,)
    """
    cdef Py_ssize_t i, pivot, half = ceil_div(count, group_size) // 2 * group_size
    if half == 0:
        return
    pivot = find_farthest_center(centers, order, count, order[0], keys)
    pivot = find_farthest_center(centers, order, count, pivot, keys)
    for i in range(count):
        keys[i].key -= centers.compute_pair_distance(order[i], pivot)
    qsort(keys, count, sizeof(KeyIndex), compare_keys)
    for i in range(count):
        order[i] = keys[i].index
    sort_into_groups(centers, order, half, group_size, keys)
    sort_into_groups(centers, order + half, count - half, group_size, keys)
