# Approximate principal axes by subspace iteration. They only decide how much a Projection prunes,
# so float32 is enough. BLAS is not used, because its threads ignore `n_threads` and Ctrl-C.
#
# Uses: common/simd, common/memory, common/thread_pool, screen/error_bounds

cdef enum:
    AXES_PER_TASK = 4  # axes that share one read of the points. Speed only.


@cython.final
cdef class SubspaceIteration:
    """Threads : one caller at a time; releases the GIL and runs on `pool`"""

    cdef const float* points
    cdef float* axes
    cdef float* products
    cdef float* coordinates
    cdef Py_ssize_t n_points, n_fitted, n_features

    def compute_axes(
        self, points, Py_ssize_t n_fitted, Py_ssize_t n_axes, int n_iterations,
        ThreadPool pool not None,
    ):
        """Return orthonormal axes, by roughly decreasing variance, and the points' coordinates.

        An axis beyond the rank of the points may be 0.

        points : IN float32 (n_points, n_features), centered; n_features is a multiple of 16
        n_fitted : the axes are those of `points[:n_fitted]`
        n_axes : a multiple of 4, at most `n_fitted`
        Returns : float32 (n_axes, n_features) and (n_axes, n_points), owned by the caller
        """
        cdef Py_ssize_t n_points = len(points), n_features = points.shape[1], _iteration
        if n_features % 16 or n_axes % AXES_PER_TASK or not n_axes <= n_fitted <= n_points:
            raise ValueError(f"invalid sizes: {points.shape=}, {n_fitted=}, {n_axes=}")
        self.points = <float*>get_pointer(points, np.float32, n_points * n_features)
        self.n_fitted, self.n_features = n_fitted, n_features
        axes, products = points[:n_axes].copy(), np.empty((n_axes, n_features), np.float32)
        coordinates = np.empty((n_axes, n_points), np.float32)
        self.axes, self.products = <float*>get_address(axes), <float*>get_address(products)
        self.coordinates, self.n_points = <float*>get_address(coordinates), n_points
        cdef double cycles = n_axes * n_points * n_features / <double>LANES
        with nogil:
            self.orthonormalize_axes(n_axes)
            for _iteration in range(n_iterations):
                pool.run(
                    <Task>SubspaceIteration.multiply_axes, <void*>self, n_axes // AXES_PER_TASK,
                    2 * cycles,
                )
                memcpy(self.axes, self.products, n_axes * n_features * sizeof(float))
                self.orthonormalize_axes(n_axes)
            self.orthonormalize_axes(n_axes)  # one run leaves nearly dependent axes oblique
            pool.run(
                <Task>SubspaceIteration.store_coordinates, <void*>self, n_axes // AXES_PER_TASK,
                cycles,
            )
        return axes, coordinates

    cdef void multiply_axes(self, Py_ssize_t task, int worker) noexcept nogil:
        """Multiply AXES_PER_TASK axes by the scatter matrix of the fitted points."""
        cdef Py_ssize_t i, a, d = self.n_features, first = task * AXES_PER_TASK * d
        cdef float dots[AXES_PER_TASK]
        memset(self.products + first, 0, AXES_PER_TASK * d * sizeof(float))
        for i in range(self.n_fitted):
            compute_dots(self.points + i * d, self.axes + first, AXES_PER_TASK, d, dots)
            for a in range(AXES_PER_TASK):
                add_multiple(self.products + first + a * d, self.points + i * d, dots[a], d)

    cdef void store_coordinates(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t i, a, d = self.n_features, first = task * AXES_PER_TASK
        cdef float dots[AXES_PER_TASK]
        for i in range(self.n_points):
            compute_dots(self.points + i * d, self.axes + first * d, AXES_PER_TASK, d, dots)
            for a in range(AXES_PER_TASK):
                self.coordinates[(first + a) * self.n_points + i] = dots[a]

    cdef void orthonormalize_axes(self, Py_ssize_t n_axes) noexcept nogil:
        """Run modified Gram-Schmidt."""
        cdef Py_ssize_t a, f, later, d = self.n_features
        cdef float* axis
        cdef float dot
        for a in range(n_axes):
            axis = self.axes + a * d
            compute_dots(axis, axis, 1, d, &dot)
            dot = 1 / sqrtf(dot) if dot > UNDERFLOW_MARGIN else 0
            for f in range(d):
                axis[f] *= dot
            for later in range(a + 1, n_axes):
                compute_dots(self.axes + later * d, axis, 1, d, &dot)
                add_multiple(self.axes + later * d, axis, -dot, d)


cdef inline void compute_dots(
    const float* point, const float* axes, int n_axes, Py_ssize_t d, float* dots
) noexcept nogil:
    """Set `dots[a] = point · axes[a]`, for up to AXES_PER_TASK axes of length `d`."""
    cdef vfloat sums[AXES_PER_TASK]
    cdef Py_ssize_t f, a
    for a in range(n_axes):
        sums[a] = splat_f32(0)
    for f from 0 <= f < d by LANES:
        for a in range(n_axes):
            sums[a] = fma_f32(load_f32(point + f), load_f32(axes + a * d + f), sums[a])
    for a in range(n_axes):
        dots[a] = sum_lanes_f32(sums[a])


cdef inline void add_multiple(
    float* target, const float* source, float factor, Py_ssize_t d
) noexcept nogil:
    cdef Py_ssize_t f
    for f from 0 <= f < d by LANES:
        store_f32(
            target + f, fma_f32(load_f32(source + f), splat_f32(factor), load_f32(target + f))
        )
