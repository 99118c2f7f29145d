# Passes over a few thousand low-dimensional points, each measured from many Gaussians: the E-step
# of a Gaussian mixture, and histograms along cylinders.
#
# Points are stored in blocks of POINT_BLOCK_SIZE, column by column, so every loop is vectorized
# across points. The last block is padded with zeros.
#
# Uses: common/simd, common/memory, common/thread_pool

from libc.math cimport log

cdef enum:
    POINT_BLOCK_SIZE = 64  # points; a multiple of DOUBLE_LANES. Affects results: summation order.
    MAX_GAUSSIAN_DIMS = 8  # Correctness: the size of the stack buffers.
    MIXTURE_SHARD_BLOCKS = 4  # blocks for each task, at least. Affects results: summation order.
    MAX_MIXTURE_SHARDS = 32  # tasks with their own sums. Affects results: summation order.
    EXP_SQUARINGS = 10  # in `approximate_exp`. Affects results.
    MIN_EXP_ARGUMENT = -40  # `approximate_exp` clips to it, which avoids denormals.


cdef inline vdouble approximate_exp(vdouble x) noexcept nogil:
    """Return exp(x) for x <= 0, with an absolute error below 1e-6."""
    cdef vdouble limit = splat_f64(MIN_EXP_ARGUMENT), one = splat_f64(1)
    cdef vdouble y = select_less_f64(x, limit, limit, x) * splat_f64(1.0 / (1 << EXP_SQUARINGS))
    cdef int _
    y = fma_f64(fma_f64(y, splat_f64(0.5), one), y, one)
    for _ in range(EXP_SQUARINGS):
        y = y * y
    return y


cdef inline void project_block(
    const double* columns, const double* axis, Py_ssize_t n_dims, double* out
) noexcept nogil:
    """Write each point's dot product with `axis`, over the first `n_dims` columns, to `out`."""
    cdef Py_ssize_t i, f
    cdef vdouble total
    for i from 0 <= i < POINT_BLOCK_SIZE by DOUBLE_LANES:
        total = splat_f64(0)
        for f in range(n_dims):
            total = fma_f64(splat_f64(axis[f]), load_f64(columns + f * POINT_BLOCK_SIZE + i), total)
        store_f64(out + i, total)


cdef inline double dot_block(const double* first, const double* second) noexcept nogil:
    cdef Py_ssize_t i
    cdef vdouble total = splat_f64(0)
    for i from 0 <= i < POINT_BLOCK_SIZE by DOUBLE_LANES:
        total = fma_f64(load_f64(first + i), load_f64(second + i), total)
    return sum_lanes(total)


cdef class GaussianKernel(BufferOwner):
    """The base class: a blocked copy of the points, and their Mahalanobis distances.

    points : IN float64 (n_points, n_dims), with n_dims <= MAX_GAUSSIAN_DIMS; copied

    Gaussian j is given by `means[j]` and by `whiteners[j]`, the inverse of its covariance's lower
    Cholesky factor.
    """

    cdef ThreadPool pool
    cdef Py_ssize_t n_points, n_dims, n_blocks, n_gaussians
    cdef double* blocks  # (n_blocks, n_dims, POINT_BLOCK_SIZE)
    cdef const double* means  # (n_gaussians, n_dims)
    cdef const double* whiteners  # (n_gaussians, n_dims, n_dims); the upper triangle is not read

    def __init__(self, points, ThreadPool pool not None):
        self.pool = pool
        self.n_points, self.n_dims = points.shape
        cdef Py_ssize_t i, f, d = self.n_dims
        if not 1 <= d <= MAX_GAUSSIAN_DIMS:
            raise ValueError(f"points has n_dims={d}; expected 1 to {MAX_GAUSSIAN_DIMS}")
        cdef const double* values = <double*>get_pointer(points, np.float64, self.n_points * d)
        self.n_blocks = ceil_div(self.n_points, POINT_BLOCK_SIZE)
        self.blocks = <double*>self.allocate(self.n_blocks * d * POINT_BLOCK_SIZE, sizeof(double))
        for i in range(self.n_points):
            for f in range(d):
                self.get_column(i // POINT_BLOCK_SIZE, f)[i % POINT_BLOCK_SIZE] = values[i * d + f]

    cdef int set_gaussians(self, means, whiteners) except -1:
        cdef Py_ssize_t d = self.n_dims
        self.n_gaussians = len(means)
        self.means = <double*>get_pointer(means, np.float64, self.n_gaussians * d)
        self.whiteners = <double*>get_pointer(whiteners, np.float64, self.n_gaussians * d * d)
        return 0

    cdef inline double estimate_cycles(self) noexcept nogil:
        return (4 + 0.25 * self.n_dims * self.n_dims) * self.n_points * self.n_gaussians

    cdef inline double* get_column(self, Py_ssize_t block, Py_ssize_t f) noexcept nogil:
        return self.blocks + (block * self.n_dims + f) * POINT_BLOCK_SIZE

    cdef inline Py_ssize_t get_point_count(self, Py_ssize_t block) noexcept nogil:
        return min(self.n_points - block * POINT_BLOCK_SIZE, <Py_ssize_t>POINT_BLOCK_SIZE)

    cdef inline void compute_offsets(
        self, Py_ssize_t block, Py_ssize_t j, double* offsets
    ) noexcept nogil:
        """Write the block's columns minus `means[j]` to `offsets`."""
        cdef Py_ssize_t i, f
        cdef const double* column
        cdef vdouble mean
        for f in range(self.n_dims):
            column, mean = self.get_column(block, f), splat_f64(self.means[j * self.n_dims + f])
            for i from 0 <= i < POINT_BLOCK_SIZE by DOUBLE_LANES:
                store_f64(offsets + f * POINT_BLOCK_SIZE + i, load_f64(column + i) - mean)

    cdef inline void compute_mahalanobis(
        self, const double* offsets, Py_ssize_t j, double* out
    ) noexcept nogil:
        """Write the squared norms of `offsets` under Gaussian j's covariance to `out`."""
        cdef Py_ssize_t i, f, d = self.n_dims
        cdef double coordinates[POINT_BLOCK_SIZE]
        memset(out, 0, POINT_BLOCK_SIZE * sizeof(double))
        for f in range(d):
            project_block(offsets, self.whiteners + (j * d + f) * d, f + 1, coordinates)
            for i in range(POINT_BLOCK_SIZE):
                out[i] += coordinates[i] * coordinates[i]


@cython.final
cdef class MixtureExpectation(GaussianKernel):
    """A task sums one shard of blocks. Shards depend on the shape alone, and merge in order."""

    cdef const double* log_scales
    cdef double log_background
    cdef Py_ssize_t n_shards
    cdef double* moments  # (n_shards, n_gaussians, n_dims + 1, n_dims + 1)
    cdef double* log_likelihoods  # (n_shards, 2)
    cdef int32_t* labels
    cdef ThreadBuffers densities  # (n_gaussians, POINT_BLOCK_SIZE) per worker

    def compute_statistics(self, means, whiteners, log_scales, double log_background):
        """Run the E-step of a mixture of Gaussians and a constant background density.

        means : IN float64 (n_gaussians, n_dims). All arrays are borrowed for the call.
        whiteners : IN float64 (n_gaussians, n_dims, n_dims)
        log_scales : IN float64 (n_gaussians,), each component's log density at its mean
        Returns, owned by the caller:
            float64 (n_gaussians, n_dims + 1, n_dims + 1), the posterior-weighted sums of the outer
                products of `[point - mean, 1]`;
            float64 (2,), the log-likelihood, and the same with each point's densest component only;
            int32 (n_points,), each point's densest Gaussian.
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        self.set_gaussians(means, whiteners)
        self.log_scales = <double*>get_pointer(log_scales, np.float64, self.n_gaussians)
        self.log_background = log_background
        self.n_shards = min(
            ceil_div(self.n_blocks, MIXTURE_SHARD_BLOCKS), <Py_ssize_t>MAX_MIXTURE_SHARDS
        )
        moments = np.zeros((self.n_shards, self.n_gaussians, self.n_dims + 1, self.n_dims + 1))
        log_likelihoods = np.zeros((self.n_shards, 2))
        labels = np.empty(self.n_points, np.int32)
        # Not from `allocate_buffers`, whose memory would accumulate over the iterations.
        densities = np.empty((self.pool.size, self.n_gaussians, POINT_BLOCK_SIZE))
        self.densities = ThreadBuffers(get_address(densities), densities.strides[0])
        self.moments = <double*>get_address(moments)
        self.log_likelihoods = <double*>get_address(log_likelihoods)
        self.labels = <int32_t*>get_address(labels)
        with nogil:
            self.pool.run(
                <Task>MixtureExpectation.sum_shard, <void*>self, self.n_shards,
                2 * self.estimate_cycles(),
            )
        return moments.sum(axis=0), log_likelihoods.sum(axis=0), labels

    cdef void sum_shard(self, Py_ssize_t shard, int worker) noexcept nogil:
        cdef double* densities = <double*>get_buffer(self.densities, worker)
        cdef double normalizers[POINT_BLOCK_SIZE]
        cdef Py_ssize_t block, first_block = self.n_blocks * shard // self.n_shards
        for block in range(first_block, self.n_blocks * (shard + 1) // self.n_shards):
            self.compute_posteriors(shard, block, densities, normalizers)
            self.add_moments(shard, block, densities, normalizers)

    cdef void compute_posteriors(
        self, Py_ssize_t shard, Py_ssize_t block, double* densities, double* normalizers
    ) noexcept nogil:
        """Write the posteriors as `densities * normalizers`; also the labels and log-likelihoods.

        A padding point gets the normalizer 0.
        """
        cdef double offsets[MAX_GAUSSIAN_DIMS * POINT_BLOCK_SIZE]
        cdef double maxima[POINT_BLOCK_SIZE]
        cdef double best_indices[POINT_BLOCK_SIZE]
        cdef double* density
        cdef vdouble value, maximum, best_index, total
        cdef Py_ssize_t i, j, count = self.get_point_count(block)
        cdef double log_maxima = 0, log_totals = 0
        for j in range(self.n_gaussians):
            self.compute_offsets(block, j, offsets)
            self.compute_mahalanobis(offsets, j, densities + j * POINT_BLOCK_SIZE)
        for i from 0 <= i < POINT_BLOCK_SIZE by DOUBLE_LANES:
            maximum, best_index = splat_f64(-INFINITY), splat_f64(0)
            for j in range(self.n_gaussians):
                density = densities + j * POINT_BLOCK_SIZE + i
                value = fma_f64(load_f64(density), splat_f64(-0.5), splat_f64(self.log_scales[j]))
                store_f64(density, value)
                best_index = select_less_f64(maximum, value, splat_f64(j), best_index)
                maximum = select_less_f64(maximum, value, value, maximum)
            value = splat_f64(self.log_background)
            maximum = select_less_f64(maximum, value, value, maximum)
            total = approximate_exp(value - maximum)
            for j in range(self.n_gaussians):
                density = densities + j * POINT_BLOCK_SIZE + i
                value = approximate_exp(load_f64(density) - maximum)
                store_f64(density, value)
                total = total + value
            store_f64(maxima + i, maximum)
            store_f64(best_indices + i, best_index)
            store_f64(normalizers + i, splat_f64(1) / total)
        for i in range(count):
            self.labels[block * POINT_BLOCK_SIZE + i] = <int32_t>best_indices[i]
            log_maxima += maxima[i]
            log_totals -= log(normalizers[i])
        for i in range(count, POINT_BLOCK_SIZE):
            normalizers[i] = 0
        self.log_likelihoods[2 * shard] += log_maxima + log_totals
        self.log_likelihoods[2 * shard + 1] += log_maxima

    cdef void add_moments(
        self, Py_ssize_t shard, Py_ssize_t block, const double* densities, const double* normalizers
    ) noexcept nogil:
        cdef double offsets[(MAX_GAUSSIAN_DIMS + 1) * POINT_BLOCK_SIZE]
        cdef double weighted[POINT_BLOCK_SIZE]
        cdef double* moments
        cdef Py_ssize_t i, j, f, g, size = self.n_dims + 1
        for i in range(POINT_BLOCK_SIZE):
            offsets[self.n_dims * POINT_BLOCK_SIZE + i] = 1
        for j in range(self.n_gaussians):
            self.compute_offsets(block, j, offsets)
            moments = self.moments + (shard * self.n_gaussians + j) * size * size
            for f in range(size):
                for i in range(POINT_BLOCK_SIZE):
                    weighted[i] = (
                        densities[j * POINT_BLOCK_SIZE + i] * normalizers[i]
                        * offsets[f * POINT_BLOCK_SIZE + i]
                    )
                for g in range(f + 1):
                    moments[f * size + g] += dot_block(weighted, offsets + g * POINT_BLOCK_SIZE)
                    moments[g * size + f] = moments[f * size + g]


@cython.final
cdef class CylinderHistograms(GaussianKernel):
    """A task fills one cylinder's histogram."""

    cdef const double* axes
    cdef const double* ranges
    cdef double squared_radius
    cdef Py_ssize_t n_bins
    cdef double* counts

    def count_points(
        self, means, whiteners, axes, ranges, Py_ssize_t n_bins, double squared_radius
    ):
        """Return, for each Gaussian, a histogram of the points in a cylinder through its mean.

        A point's position is `axes[j] @ (point - means[j])`. It is in the cylinder if its squared
        Mahalanobis distance exceeds its squared position by at most `squared_radius`.

        means : IN float64 (n_gaussians, n_dims). All arrays are borrowed for the call.
        whiteners : IN float64 (n_gaussians, n_dims, n_dims)
        axes : IN float64 (n_gaussians, n_dims); positions have unit variance under the Gaussian
        ranges : IN float64 (n_gaussians, 2), the first and the last bin edge
        Returns : float64 (n_gaussians, n_bins), owned by the caller
        Threads : one caller at a time; releases the GIL and runs on `pool`
        """
        self.set_gaussians(means, whiteners)
        self.axes = <double*>get_pointer(axes, np.float64, self.n_gaussians * self.n_dims)
        self.ranges = <double*>get_pointer(ranges, np.float64, 2 * self.n_gaussians)
        self.n_bins, self.squared_radius = n_bins, squared_radius
        counts = np.zeros((self.n_gaussians, n_bins))
        self.counts = <double*>get_address(counts)
        with nogil:
            self.pool.run(
                <Task>CylinderHistograms.fill_histogram, <void*>self, self.n_gaussians,
                self.estimate_cycles(),
            )
        return counts

    cdef void fill_histogram(self, Py_ssize_t j, int _worker) noexcept nogil:
        cdef double offsets[MAX_GAUSSIAN_DIMS * POINT_BLOCK_SIZE]
        cdef double positions[POINT_BLOCK_SIZE]
        cdef double squared_distances[POINT_BLOCK_SIZE]
        cdef double bin_position, start = self.ranges[2 * j]
        cdef double scale = self.n_bins / (self.ranges[2 * j + 1] - start)
        cdef Py_ssize_t block, i
        for block in range(self.n_blocks):
            self.compute_offsets(block, j, offsets)
            self.compute_mahalanobis(offsets, j, squared_distances)
            project_block(offsets, self.axes + j * self.n_dims, self.n_dims, positions)
            for i in range(self.get_point_count(block)):
                if squared_distances[i] - positions[i] * positions[i] <= self.squared_radius:
                    bin_position = (positions[i] - start) * scale
                    if 0 <= bin_position < self.n_bins:
                        self.counts[j * self.n_bins + <Py_ssize_t>bin_position] += 1
