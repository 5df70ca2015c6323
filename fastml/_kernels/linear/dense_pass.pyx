"""A `ScorePass` over a dense matrix, whose blocks are packed less the origin and then multiplied twice."""

from fastml._kernels.base.dtypes cimport Real
from fastml._kernels.base.narrow cimport STRIPE
from fastml._kernels.base.reductions cimport dot
from fastml._kernels.base.scalar cimport CACHE_LINE, WIDEST_VECTOR, ceil_div, prefetch, round_up
from fastml._kernels.linalg.matmul cimport Strided, multiply
from fastml._kernels.linalg.patch cimport PANEL_BYTES
from fastml._kernels.linalg.row_stream cimport RowStream
from fastml._kernels.linear.score_pass cimport HESSIAN_PRODUCT, SUMS_OF_SQUARES, ScorePass

cdef enum:
    MOST_BLOCK_ROWS = 128
    # A block of packed rows is read twice. With one score that is most of the work, so it suits the first-level cache.
    BYTES_FOR_ONE_SCORE = 16_384
    BYTES_FOR_MANY_SCORES = 250_000


cdef struct DenseBuffers:  # one worker's, in the packed type
    char* rows  # (height, width): a block of X - origin
    char* scores  # (height, score_width)
    char* slopes  # (k, height)
    char* sums  # (k, width)


cdef class DensePass(ScorePass):
    """For a matrix of any type that `Rows` reads. A value that is not finite shows in the result.

    With `float32`, for X of that type and a softmax's Hessian products, each block is multiplied in float32.
    """

    cdef RowStream stream
    cdef bint float32
    cdef Py_ssize_t width, score_width  # d and k, rounded up to whole vectors
    cdef char* coefficients  # (d, score_width); or (width,) for one score
    cdef DenseBuffers* dense_buffers

    def __init__(self, X, origin, Py_ssize_t k, bint float32=False):
        cdef int worker, itemsize = sizeof(float) if float32 else sizeof(double)
        cdef Py_ssize_t n_bytes = BYTES_FOR_ONE_SCORE if k == 1 else BYTES_FOR_MANY_SCORES
        if float32 and k == 1:
            raise ValueError("Products in float32 are for several scores.")
        self.n, self.d = X.shape
        self.k = k
        self.float32 = float32
        self.width = round_up(self.d, WIDEST_VECTOR // itemsize)
        self.score_width = 1 if k == 1 else round_up(k, WIDEST_VECTOR // itemsize)
        self.height = min(<Py_ssize_t>MOST_BLOCK_ROWS, round_up(ceil_div(n_bytes, self.width * itemsize), 8))
        self.cost = self.n * (self.d * (0.25 + 0.03 * self.score_width) + 3.0 * k)
        self.open(min(512, 64 * k) * self.d, self.n * self.d)
        self.stream = RowStream.__new__(RowStream)
        self.stream.open(X, origin, float32, self.cost)
        self.coefficients = <char*>self.allocate_zeros(self.width * self.score_width, itemsize)
        self.dense_buffers = <DenseBuffers*>self.allocate(self.n_threads, sizeof(DenseBuffers))
        for worker in range(self.n_threads):
            self.dense_buffers[worker] = DenseBuffers(
                rows=<char*>self.allocate_zeros(self.height * self.width, itemsize),
                scores=<char*>self.allocate(self.height * self.score_width, itemsize),
                slopes=<char*>self.allocate(k * self.height, itemsize),
                sums=<char*>self.allocate(k * self.width, itemsize),
            )

    cdef int begin_pass(self) except -1:
        cdef Py_ssize_t j, c
        if self.float32 and self.kind != HESSIAN_PRODUCT:
            raise ValueError("Only Hessian products are made in float32.")
        for j in range(self.d if self.theta else 0):
            for c in range(self.k):
                if self.float32:
                    (<float*>self.coefficients)[j * self.score_width + c] = <float>self.theta[j * self.k + c]
                else:
                    (<double*>self.coefficients)[j * self.score_width + c] = self.theta[j * self.k + c]
        return 0

    cdef void read_block(self, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil:
        cdef char* rows = self.dense_buffers[worker].rows
        cdef Py_ssize_t e
        self.stream.pack(top, count, rows, self.width * self.stream.itemsize, PANEL_BYTES, worker)
        if self.kind == SUMS_OF_SQUARES:
            for e in range(count * self.width):
                (<double*>rows)[e] *= (<double*>rows)[e]

    cdef void score_block(self, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil:
        """The next block is prefetched meanwhile, a few rows at a time."""
        cdef const char* rows = self.dense_buffers[worker].rows
        cdef double* scores = self.buffers[worker].scores
        cdef Py_ssize_t i, width = self.width, stride = self.stream.rows.stride
        cdef const char* ahead = self.stream.rows.data + (top + count) * stride
        if self.float32:
            score_dense_rows(self, <const float*>rows, count, ahead, worker)
        elif self.k > 1:
            score_dense_rows(self, <const double*>rows, count, ahead, worker)
        else:
            for i in range(count):
                prefetch_run(ahead + i * stride, stride)
                scores[i] = dot(<const double*>rows + i * width, <const double*>self.coefficients, width)

    cdef void add_block(self, Py_ssize_t top, Py_ssize_t count, double* sums, int worker) noexcept nogil:
        if self.float32:
            add_dense_rows(self, <const float*>self.dense_buffers[worker].rows, count, sums, worker)
        else:
            add_dense_rows(self, <const double*>self.dense_buffers[worker].rows, count, sums, worker)

    cdef void write_feature_sums(self, double* out) noexcept nogil:
        cdef Py_ssize_t j, c
        for c in range(self.k):
            for j in range(self.d):
                out[j * self.k + c] = self.sums[c * self.d + j]


cdef void score_dense_rows(
    DensePass job, const Real* rows, Py_ssize_t count, const char* ahead, int worker
) noexcept nogil:
    cdef Real* by_row = <Real*>job.dense_buffers[worker].scores
    cdef double* scores = job.buffers[worker].scores
    cdef Py_ssize_t c, i = 0, stride = job.stream.rows.stride, score_width = job.score_width
    while i < count:
        prefetch_run(ahead + i * stride, STRIPE * stride)
        multiply(
            job.float32, row_major(rows + i * job.width, job.width, sizeof(Real)),
            row_major(job.coefficients, score_width, sizeof(Real)), <char*>(by_row + i * score_width),
            score_width * sizeof(Real), min(<Py_ssize_t>STRIPE, count - i), job.k, job.d,
        )
        i += STRIPE
    for c in range(job.k):
        for i in range(count):
            scores[c * job.height + i] = by_row[i * score_width + c]


cdef void add_dense_rows(DensePass job, const Real* rows, Py_ssize_t count, double* sums, int worker) noexcept nogil:
    cdef Real* slopes = <Real*>job.dense_buffers[worker].slopes
    cdef Real* block_sums = <Real*>job.dense_buffers[worker].sums
    cdef const double* wide_slopes = job.buffers[worker].slopes
    cdef Py_ssize_t c, i, j, d = job.d, width = job.width, height = job.height
    for c in range(job.k):
        for i in range(c * height, c * height + count):
            slopes[i] = <Real>wide_slopes[i]
    multiply(
        job.float32, row_major(slopes, height, sizeof(Real)), row_major(rows, width, sizeof(Real)),
        <char*>block_sums, width * sizeof(Real), job.k, d, count,
    )
    for c in range(job.k):
        for j in range(d):
            sums[c * d + j] += block_sums[c * width + j]


cdef inline void prefetch_run(const char* start, Py_ssize_t n_bytes) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(ceil_div(n_bytes, CACHE_LINE)):
        prefetch(start + line * CACHE_LINE)


cdef inline Strided row_major(const void* data, Py_ssize_t width, Py_ssize_t itemsize) noexcept nogil:
    return Strided(<const char*>data, width * itemsize, itemsize)
