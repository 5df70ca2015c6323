"""One pass over the rows of Z = [X - origin, 1] that gives Z' f(Z theta), while each block of rows is in cache.

With f the slope of a loss this is the gradient of a linear model, and with f its curvature a Hessian-vector product.
theta is (d + 1, k), for k scores to a row. Whatever there is one of for each score and row is (k, n).
"""

import numpy as np

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.dtypes cimport Real
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.reductions cimport dot, sum_of
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.linalg.row_stream cimport MOST_SEGMENTS
from fastml._kernels.linear.sparse_dot cimport sparse_dot
from fastml._kernels.loss.losses cimport Loss, LossRun

cdef enum:
    STRIP = 4096  # sums that one task adds over the segments


cdef class ScorePass(Job):
    """A task sums one segment of the rows. Their number ignores the thread count, and so do the totals."""

    cdef int open(self, Py_ssize_t entries_to_a_segment, Py_ssize_t n_entries) except -1:
        """Each segment clears and adds sums of its own, so it needs so many of the matrix's entries to repay them."""
        cdef int worker
        self.n_blocks = ceil_div(self.n, self.height)
        self.n_segments = MOST_SEGMENTS
        while self.n_segments > max(1, min(self.n_blocks, n_entries // entries_to_a_segment)):
            self.n_segments //= 2
        self.plan(self.cost)
        self.n_threads = <int>min(<Py_ssize_t>self.n_threads, self.n_segments)
        self.n_sums = round_up((self.d + 1) * self.k + 1, 16)
        self.sums = self.new_doubles(self.n_segments * self.n_sums)
        self.buffers = <BlockBuffers*>self.allocate(self.n_threads, sizeof(BlockBuffers))
        for worker in range(self.n_threads):
            self.buffers[worker] = BlockBuffers(
                scores=self.new_doubles(self.k * self.height),
                slopes=self.new_doubles(self.k * self.height),
                curvatures=self.new_doubles(self.k * self.height),
                values=self.new_doubles(self.height),
                reach=0,
            )
        return 0

    cdef int begin_pass(self) except -1:
        return 0

    cdef void read_block(self, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil:
        pass

    cdef void score_block(self, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil:
        """Set the worker's scores to the features' part of Z theta."""

    cdef void add_block(self, Py_ssize_t top, Py_ssize_t count, double* sums, int worker) noexcept nogil:
        """Add the features' part of Z' slopes to `sums`, in the layout that `write_feature_sums` reads."""

    cdef void write_feature_sums(self, double* out) noexcept nogil:
        """As (d, k)."""
        memcpy(out, self.sums, self.d * self.k * sizeof(double))

    cdef double apply_loss(self, BlockBuffers* block, Py_ssize_t top, Py_ssize_t count) noexcept nogil:
        """Set the weighted slopes, keep what `apply_curvature` will need, and return the block's weighted loss."""
        cdef Py_ssize_t c, i
        cdef double* slopes
        cdef double* kept
        cdef double* curvatures = block.curvatures if self.k == 1 else <double*>NULL
        self.loss.evaluate(
            LossRun(
                n_rows=count, n_scores=self.k, stride=self.height, scores=block.scores, targets=self.targets + top,
                values=block.values, gradients=block.slopes, curvatures=curvatures,
            )
        )
        for c in range(self.k):
            slopes = block.slopes + c * self.height
            kept = self.by_row + c * self.n + top
            if self.k == 1:
                for i in range(count):
                    kept[i] = block.curvatures[i] * self.weights[top + i] if self.weights else block.curvatures[i]
            else:  # a softmax's slope is the probability, less 1 for the true class
                for i in range(count):
                    kept[i] = slopes[i] + (1.0 if self.targets[top + i] == <double>c else 0.0)
            if self.weights:
                for i in range(count):
                    slopes[i] *= self.weights[top + i]
        if self.weights:
            return dot(block.values, self.weights + top, count)
        return sum_of(block.values, count)

    cdef void apply_curvature(self, BlockBuffers* block, Py_ssize_t top, Py_ssize_t count) noexcept nogil:
        """Multiply each row's scores s by its loss's Hessian. For a softmax that gives w p_c (s_c - p . s)."""
        cdef Py_ssize_t c, i
        cdef const double* kept = self.by_row + top
        cdef double* means = block.values
        cdef double* slopes = block.slopes
        cdef const double* scores = block.scores
        cdef Py_ssize_t n = self.n, height = self.height
        if self.k == 1:
            for i in range(count):
                slopes[i] = kept[i] * scores[i]
            return
        memset(means, 0, count * sizeof(double))
        for c in range(self.k):
            for i in range(count):
                means[i] += kept[c * n + i] * scores[c * height + i]
        for c in range(self.k):
            for i in range(count):
                slopes[c * height + i] = kept[c * n + i] * (scores[c * height + i] - means[i])
            if self.weights:
                for i in range(count):
                    slopes[c * height + i] *= self.weights[top + i]

    cdef void extend_reach(self, BlockBuffers* block, Py_ssize_t top, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t c, i
        cdef double reach = block.reach
        for c in range(self.k):
            for i in range(count):
                if self.by_row[c * self.n + top + i] > 0 and (not self.weights or self.weights[top + i] > 0):
                    reach = max(reach, fabs(block.scores[c * self.height + i]))
        block.reach = reach

    cdef void sum_segment(self, Py_ssize_t segment, int worker) noexcept nogil:
        cdef BlockBuffers* block = &self.buffers[worker]
        cdef double* sums = <double*>memset(self.sums + segment * self.n_sums, 0, self.n_sums * sizeof(double))
        cdef double* intercept_sums = sums + self.d * self.k
        cdef Py_ssize_t b, c, i, top, count
        cdef double intercept
        for b in range(segment * self.n_blocks // self.n_segments, (segment + 1) * self.n_blocks // self.n_segments):
            if b % 16 == 15 and self.cancelled(worker):
                return
            top = b * self.height
            count = min(self.height, self.n - top)
            self.read_block(top, count, worker)
            if self.theta:
                self.score_block(top, count, worker)
                for c in range(self.k):
                    intercept = self.theta[self.d * self.k + c]
                    for i in range(c * self.height, c * self.height + count):
                        block.scores[i] += intercept
            if self.kind == REACH:
                self.extend_reach(block, top, count)
                continue
            if self.kind == GRADIENT:
                intercept_sums[self.k] += self.apply_loss(block, top, count)
            elif self.kind == HESSIAN_PRODUCT:
                self.apply_curvature(block, top, count)
            else:
                for c in range(self.k):
                    for i in range(count):
                        block.slopes[c * self.height + i] = self.by_row[c * self.n + top + i]
            self.add_block(top, count, sums, worker)
            for c in range(self.k):
                intercept_sums[c] += sum_of(<const double*>block.slopes + c * self.height, count)

    cdef void add_segments(self, Py_ssize_t strip, int worker) noexcept nogil:
        cdef Py_ssize_t segment, j, end = min((strip + 1) * STRIP, self.n_sums)
        cdef double* totals = self.sums
        cdef const double* sums
        for segment in range(1, self.n_segments):
            sums = self.sums + segment * self.n_sums
            for j in range(strip * STRIP, end):
                totals[j] += sums[j]

    cdef sum_rows(self, PassKind kind, const double[:, ::1] theta, const double[::1] weights, double[:, ::1] by_row):
        if theta is not None and (theta.shape[0] != self.d + 1 or theta.shape[1] != self.k):
            raise ValueError("The coefficients do not suit the matrix.")
        if by_row.shape[0] != self.k or by_row.shape[1] != self.n or weights is not None and len(weights) != self.n:
            raise ValueError("The shapes do not agree.")
        self.kind = kind
        self.theta = self.weights = NULL
        if theta is not None:
            self.theta = &theta[0, 0]
        if weights is not None:
            self.weights = &weights[0]
        self.by_row = &by_row[0, 0]
        self.begin_pass()
        with nogil:
            self.run(<Task>ScorePass.sum_segment, self.n_segments)
            self.run(<Task>ScorePass.add_segments, ceil_div(self.n_sums, STRIP))
        result = np.empty((self.d + 1, self.k))
        cdef double[:, ::1] out = result
        self.write_feature_sums(&out[0, 0])
        memcpy(&out[self.d, 0], self.sums + self.d * self.k, self.k * sizeof(double))
        return result

    def gradient(self, theta, Loss loss not None, const double[::1] targets, weights, curvatures):
        """The weighted sum of the losses, and its gradient.

        `curvatures` is OUT: each row's weighted second derivative, or with k > 1 the softmax's probabilities.
        """
        if targets.shape[0] != self.n:
            raise ValueError("The shapes do not agree.")
        self.loss = loss
        self.targets = &targets[0]
        gradient = self.sum_rows(GRADIENT, theta, weights, curvatures)
        return self.sums[(self.d + 1) * self.k], gradient

    def hessian_times(self, vector, weights, curvatures):
        """The Hessian, at the point where `gradient` gave these curvatures, times an array shaped like theta."""
        return self.sum_rows(HESSIAN_PRODUCT, vector, weights, curvatures)

    def reach(self, step, weights, curvatures):
        """The most that a step changes any score in which the loss is curved."""
        cdef int worker
        for worker in range(self.n_threads):
            self.buffers[worker].reach = 0
        self.sum_rows(REACH, step, weights, curvatures)
        return max([self.buffers[worker].reach for worker in range(self.n_threads)])

    def transposed_times(self, factors, bint squared=False):
        """Z' factors', for (k, n) factors, with the entries of Z `squared` if wished."""
        return self.sum_rows(SUMS_OF_SQUARES if squared else SUMS, None, None, factors)


cdef class SparsePass(ScorePass):
    """For a checked `Csr` of either float type, with the origin at zero."""

    cdef const int32_t[::1] indices
    cdef const int64_t[::1] indptr
    cdef const float* floats
    cdef const double* doubles
    cdef double** by_class  # for each worker, (k,): one row's scores or slopes

    def __init__(self, X, Py_ssize_t k):
        cdef size_t address = X.data.__array_interface__["data"][0]
        cdef int worker
        self.keep_alive(X.data)
        if X.dtype == np.float32:
            self.floats = <const float*>address
        else:
            self.doubles = <const double*>address
        self.indices = X.indices
        self.indptr = X.indptr
        self.n, self.d = X.shape
        self.k = k
        self.height = 32  # few, so that their entries are still in the first-level cache for `add_block`
        self.cost = len(X.data) * (1.0 + 0.3 * k) + self.n * 10.0 * k + 2.0 * self.d * k
        self.open(16 * self.d + 4096, len(X.data))
        self.by_class = <double**>self.allocate(self.n_threads, sizeof(double*))
        for worker in range(self.n_threads):
            self.by_class[worker] = self.new_doubles(k)

    cdef void score_block(self, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil:
        if self.floats:
            score_sparse_rows(self, self.floats, top, count, worker)
        else:
            score_sparse_rows(self, self.doubles, top, count, worker)

    cdef void add_block(self, Py_ssize_t top, Py_ssize_t count, double* sums, int worker) noexcept nogil:
        if self.floats:
            add_sparse_rows(self, self.floats, top, count, sums, worker)
        else:
            add_sparse_rows(self, self.doubles, top, count, sums, worker)


cdef void score_sparse_rows(
    SparsePass job, const Real* data, Py_ssize_t top, Py_ssize_t count, int worker
) noexcept nogil:
    cdef double* scores = job.buffers[worker].scores
    cdef double* totals = job.by_class[worker]
    cdef const double* coefficients
    cdef double value
    cdef Py_ssize_t i, e, c, start, end, k = job.k
    for i in range(count):
        start, end = job.indptr[top + i], job.indptr[top + i + 1]
        if k > 1:
            memset(totals, 0, k * sizeof(double))
            for e in range(start, end):
                value = data[e]
                coefficients = job.theta + job.indices[e] * k
                for c in range(k):
                    totals[c] += value * coefficients[c]
            for c in range(k):
                scores[c * job.height + i] = totals[c]
        elif start == end or job.kind == HESSIAN_PRODUCT and job.by_row[top + i] == 0:  # as beyond a hinge's margin
            scores[i] = 0
        else:
            scores[i] = sparse_dot(data + start, &job.indices[start], end - start, job.theta)


cdef void add_sparse_rows(
    SparsePass job, const Real* data, Py_ssize_t top, Py_ssize_t count, double* sums, int worker
) noexcept nogil:
    cdef const double* slopes = job.buffers[worker].slopes
    cdef double* own_slopes = job.by_class[worker]
    cdef const int32_t* columns = &job.indices[0] if job.indices.shape[0] else NULL
    cdef bint squared = job.kind == SUMS_OF_SQUARES
    cdef double* column_sums
    cdef double value, slope
    cdef Py_ssize_t i, e, c, start, end, k = job.k
    for i in range(count):
        start, end = job.indptr[top + i], job.indptr[top + i + 1]
        if k > 1 or squared:
            for c in range(k):
                own_slopes[c] = slopes[c * job.height + i]
            for e in range(start, end):
                value = <double>data[e] * data[e] if squared else data[e]
                column_sums = sums + columns[e] * k
                for c in range(k):
                    column_sums[c] += value * own_slopes[c]
        elif slopes[i]:
            slope = slopes[i]
            for e in range(start, end):
                sums[columns[e]] += slope * data[e]
