from fastml._kernels.base.pool cimport Job
from fastml._kernels.loss.losses cimport Loss


cdef enum PassKind:
    GRADIENT
    HESSIAN_PRODUCT
    REACH
    SUMS  # Z' times given factors
    SUMS_OF_SQUARES  # the same with each entry of Z squared


cdef struct BlockBuffers:  # one worker's
    double* scores  # (k, height)
    double* slopes  # (k, height): f of the scores
    double* curvatures  # (k, height)
    double* values  # (height,)
    double reach  # the greatest so far


cdef class ScorePass(Job):
    cdef readonly Py_ssize_t n, d, k
    cdef readonly double cost  # nanoseconds of a pass on one core, roughly
    cdef Py_ssize_t height, n_blocks, n_segments
    cdef Py_ssize_t n_sums  # in a segment: d k for the features, k for the intercepts, and the loss
    cdef BlockBuffers* buffers
    cdef double* sums  # (n_segments, n_sums), each segment on cache lines of its own

    # The pass in hand.
    cdef PassKind kind
    cdef Loss loss
    cdef const double* theta
    cdef const double* targets
    cdef const double* weights
    cdef double* by_row  # (k, n): curvatures to write or read, or the factors of SUMS

    cdef int open(self, Py_ssize_t entries_to_a_segment, Py_ssize_t n_entries) except -1
    cdef int begin_pass(self) except -1
    cdef void read_block(self, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil
    cdef void score_block(self, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil
    cdef void add_block(self, Py_ssize_t top, Py_ssize_t count, double* sums, int worker) noexcept nogil
    cdef void write_feature_sums(self, double* out) noexcept nogil
    cdef double apply_loss(self, BlockBuffers* block, Py_ssize_t top, Py_ssize_t count) noexcept nogil
    cdef void apply_curvature(self, BlockBuffers* block, Py_ssize_t top, Py_ssize_t count) noexcept nogil
    cdef void extend_reach(self, BlockBuffers* block, Py_ssize_t top, Py_ssize_t count) noexcept nogil
    cdef void sum_segment(self, Py_ssize_t segment, int worker) noexcept nogil
    cdef void add_segments(self, Py_ssize_t strip, int worker) noexcept nogil
    cdef sum_rows(self, PassKind kind, const double[:, ::1] theta, const double[::1] weights, double[:, ::1] by_row)
