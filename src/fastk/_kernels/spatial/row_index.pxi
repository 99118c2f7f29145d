# The optional spatial index of a fit. _primitives/spatial_index.py sets its thresholds.
#
# Uses: common/simd, spatial/kd_tree

@cython.final
cdef class RowIndex:
    """A tree of the rows, and the least `n_clusters` at which k-means++ and Lloyd use it.

    tree : retained; splits on every feature, in order, and is aligned to a multiple of LANES. No
        row has scale 0. The first step that uses the tree builds it.
    """

    cdef readonly KdTree tree
    cdef Py_ssize_t min_clusters

    def __init__(self, KdTree tree not None, Py_ssize_t min_clusters):
        if tree.view.n_features != tree.rows.n_features or tree.view.alignment % LANES:
            raise ValueError(
                f"tree has {tree.view.n_features} split features and alignment "
                f"{tree.view.alignment}; expected {tree.rows.n_features} and a multiple of {LANES}"
            )
        self.tree, self.min_clusters = tree, min_clusters
