# The weight, mean and scatter of each cluster: all that the Lloyd loop reads of the data.
#
# Uses: common/memory, common/exact

cdef class ClusterStatistics(BufferOwner):
    """Cluster j has the mean `reference_points[j] + offsets[j]`, unless its weight is 0."""

    cdef PointBuffer reference_points
    cdef double* offsets  # (capacity, n_features)
    cdef double* weights  # (capacity,)
    cdef double* scatters  # (capacity,), weighted sums of squared distances from the mean
    cdef uint8_t* changed  # (capacity,), whether the last accumulation updated the cluster

    def __init__(self, PointBuffer reference_points not None):
        cdef Py_ssize_t capacity = reference_points.capacity, d = reference_points.n_features
        self.reference_points = reference_points
        self.offsets = <double*>self.allocate(capacity, d * sizeof(double))
        self.weights = <double*>self.allocate(2 * capacity, sizeof(double))
        self.scatters = self.weights + capacity
        self.changed = <uint8_t*>self.allocate(capacity, 1)

    cdef inline double* get_offset(self, Py_ssize_t j) noexcept nogil:
        return self.offsets + j * self.reference_points.n_features

    cdef double compute_offset_sse(
        self, Py_ssize_t j, const double* point, double* buffer
    ) noexcept nogil:
        """Return `weights[j] * ‖point - mean[j]‖²`: the inertia about `point`, less the scatter.

        point : IN float64 (n_features,)
        buffer : scratch float64 (n_features,), one per thread
        """
        cdef Py_ssize_t f, d = self.reference_points.n_features
        cdef const double* reference = self.reference_points.get_point(j)
        if self.weights[j] == 0:
            return 0
        for f in range(d):
            buffer[f] = point[f] - reference[f]
        return self.weights[j] * compute_squared_distance(buffer, self.get_offset(j), d)
