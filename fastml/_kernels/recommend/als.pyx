"""One half-round of alternating least squares: every user's factors given the items', or the other way round.

For a row with entries j, whose columns have factors y_j, the factors x solve A x = b, where A = D + sum w_j y_j y_j'
for a diagonal D, and b = sum t_j y_j. A few steps of preconditioned conjugate gradients from the last round's x mostly
suffice (Takács, Pilászy and Tikk, 2011, "Applications of the conjugate gradient method for implicit feedback
collaborative filtering"). Weights far apart need more, and a row that does not converge is solved by elimination.

Factors are float32, padded with zeros to a `width` that is a multiple of 16.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.dtypes cimport Real
from fastml._kernels.base.narrow cimport float_add, float_mul_add, splat32, transpose_step
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.reductions cimport dot
from fastml._kernels.base.scalar cimport ceil_div, prefetch
from fastml._kernels.base.simd cimport LANES, load, splat, store, vec

cdef enum:
    GROUP = 2 * LANES  # floats in a vector, and so entries taken at once
    LARGEST_GROUP = 16  # on any instruction set
    FLOATS_PER_LINE = 16
    MOST_PREFETCHED_LINES = 8  # of one column's factors
    CHUNK_ROWS = 32
    UNPROVED_STEPS = 3  # of conjugate gradients, before testing for convergence where that test is no bound
    MOST_ENTRIES_AHEAD = 256  # that are prefetched past the row in hand


cdef struct AlsWorkspace:  # one worker's; all but `system` are (width,)
    float* residual  # A x - b
    float* preconditioner  # the inverse of an estimate of A's diagonal
    float* preconditioned  # times the residual
    float* direction
    float* image  # A times the direction
    float* scaled_residual  # D^-1 times the residual
    float* scaled_factors  # D x
    double* system  # for elimination, (width, width + 1): A, and then A x - b
    double* column_factors  # one y_j
    double* correction  # the solution of `system`
    Py_ssize_t n_fetched  # the entries before this one have had their columns' factors prefetched


cdef inline Real weight_of(Real value, bint implicit) noexcept nogil:
    """w_j. Implicit feedback gives every column a confidence of 1, which D holds, so an entry adds the rest."""
    return (value if value > 0 else -value) - <Real>1 if implicit else <Real>1


cdef inline float target_of(float value, bint implicit) noexcept nogil:
    """t_j. For implicit feedback it is the confidence times the preference, which is 0 for a dislike."""
    return <float>0 if implicit and value < 0 else value


cdef inline void dot_each(const float** rows, const float* x, Py_ssize_t width, float* out) noexcept nogil:
    """out[j] = rows[j] . x for a group. Adding the halves of zipped vectors leaves each one's sum in its own lane."""
    cdef vec totals[LARGEST_GROUP]
    cdef Py_ssize_t v
    cdef int j, level, half
    for j in range(GROUP):
        totals[j] = splat(0)
    for v in range(width // GROUP):
        for j in range(GROUP):
            totals[j] = float_mul_add(load(rows[j] + v * GROUP), load(x + v * GROUP), totals[j])
    for level in range(4):  # log2 of LARGEST_GROUP
        half = GROUP >> (level + 1)
        for j in range(half):
            transpose_step(sizeof(float), half, totals + j)
            totals[j] = float_add(totals[j], totals[j + half])
    store(out, totals[0])


cdef inline void add_each(const float** rows, const float* amounts, Py_ssize_t width, float* out) noexcept nogil:
    """out += the sum of amounts[j] rows[j] for a group. Four running sums hide each other's latency."""
    cdef vec totals[4]
    cdef vec amount
    cdef Py_ssize_t v
    cdef int j
    for v in range(width // GROUP):
        for j in range(4):
            totals[j] = splat(0) if j else load(out + v * GROUP)
        for j in range(GROUP):
            amount = splat32((<const int32_t*>amounts)[j])
            totals[j % 4] = float_mul_add(load(rows[j] + v * GROUP), amount, totals[j % 4])
        store(out + v * GROUP, float_add(float_add(totals[0], totals[1]), float_add(totals[2], totals[3])))


cdef inline void add_multiple(double* out, const double* row, double factor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        out[k] += factor * row[k]


cdef class AlsSolver(Job):
    """Holds the entries, as compressed rows. `implicit` values are confidences, which if negative mark a dislike."""

    cdef const int64_t[::1] starts
    cdef const int32_t[::1] columns
    cdef const float[::1] values
    cdef bint implicit
    cdef Py_ssize_t width, least_steps
    cdef AlsWorkspace* workspaces

    # The arguments of `solve`.
    cdef float[:, ::1] own
    cdef const float[:, ::1] other
    cdef const float[::1] diagonal, inverse_diagonal, mean_squares
    cdef double tolerance
    cdef Py_ssize_t frozen

    def __init__(self, starts, columns, values, bint implicit, Py_ssize_t width):
        cdef AlsWorkspace* work
        cdef int worker
        self.starts, self.columns, self.values = starts, columns, values
        self.implicit = implicit
        self.width = width
        self.least_steps = UNPROVED_STEPS if implicit and np.abs(values).min(initial=1) < 1 else 1
        self.plan((len(values) + 8 * len(starts)) * width * 0.1)
        self.workspaces = <AlsWorkspace*>self.allocate(self.n_threads, sizeof(AlsWorkspace))
        for worker in range(self.n_threads):
            work = &self.workspaces[worker]
            work.residual = self.new_floats(width)
            work.preconditioner = self.new_floats(width)
            work.preconditioned = self.new_floats(width)
            work.direction = self.new_floats(width)
            work.image = self.new_floats(width)
            work.scaled_residual = self.new_floats(width)
            work.scaled_factors = self.new_floats(width)
            work.system = self.new_doubles(width * (width + 1))
            work.column_factors = self.new_doubles(width)
            work.correction = self.new_doubles(width)

    def solve(self, own, other, diagonal, mean_squares, double tolerance, Py_ssize_t frozen=-1):
        """Solve `own` (rows, width) in place, but for its `frozen` column, given `other` (columns, width).

        `diagonal` is D, and `mean_squares` are those of `other`'s columns. Each row's loss ends within `tolerance`
        x'Dx of its least. With a tolerance of 0, rows are solved directly.
        """
        self.own = own
        self.other = other
        self.diagonal = diagonal
        self.mean_squares = mean_squares
        self.tolerance = tolerance
        self.frozen = frozen
        inverse = 1 / np.where(diagonal > 1e-30, diagonal, 1)  # a bias with no penalty has an entry's weight or more
        if frozen >= 0:
            inverse[frozen] = 0
        self.inverse_diagonal = inverse
        with nogil:
            self.run(<Task>AlsSolver.solve_rows, ceil_div(self.own.shape[0], CHUNK_ROWS))

    cdef void solve_rows(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t row
        cdef AlsWorkspace work = self.workspaces[worker]  # a copy, which shares no cache line with another worker's
        work.n_fetched = self.starts[chunk * CHUNK_ROWS]
        for row in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, self.own.shape[0])):
            if self.tolerance > 0 and self.conjugate_gradients(row, &work, worker):
                continue
            self.form_system(row, worker)
            self.eliminate(row, worker)

    cdef inline void fetch_until(self, AlsWorkspace* work, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t e, k, width = self.width
        cdef const float* factors
        for e in range(work.n_fetched, min(end, self.columns.shape[0])):
            factors = &self.other[0, 0] + self.columns[e] * width
            for k in range(MOST_PREFETCHED_LINES):
                if k * FLOATS_PER_LINE < width:
                    prefetch(factors + k * FLOATS_PER_LINE)
        work.n_fetched = max(work.n_fetched, end)

    cdef double apply(
        self, Py_ssize_t row, const float* x, bint with_targets, float* out, AlsWorkspace* work
    ) noexcept nogil:
        """out = A x, without forming A. `with_targets`, out = A x - b, and it returns the sum of the weights.

        A row's first pass waits on memory and its later ones do not, so those fetch for the next row.
        """
        cdef const float* factors[LARGEST_GROUP]
        cdef float values[LARGEST_GROUP]
        cdef float scores[LARGEST_GROUP]
        cdef float amounts[LARGEST_GROUP]
        cdef float weight_sums[LARGEST_GROUP]
        cdef const float* other = &self.other[0, 0]
        cdef const float* diagonal = &self.diagonal[0]
        cdef float weight, target, total_weight = 0, target_share = with_targets
        cdef Py_ssize_t entry = self.starts[row], end = self.starts[row + 1], width = self.width
        cdef Py_ssize_t j, k, e, count
        cdef bint implicit = self.implicit
        cdef int n_weighted
        for k in range(width):
            out[k] = diagonal[k] * x[k]
        for j in range(GROUP):
            weight_sums[j] = scores[j] = 0
        while entry < end:
            count = min(<Py_ssize_t>GROUP, end - entry)
            if count == GROUP:
                for j in range(GROUP):
                    factors[j] = other + self.columns[entry + j] * width
                memcpy(values, &self.values[entry], GROUP * sizeof(float))
            else:
                for j in range(GROUP):  # a short group repeats its last entry, to no effect
                    e = entry + min(j, count - 1)
                    factors[j] = other + self.columns[e] * width
                    values[j] = self.values[e]
            entry += count
            if with_targets:
                self.fetch_until(work, entry + 2 * GROUP)
            else:
                self.fetch_until(work, min(work.n_fetched + GROUP // 2, end + MOST_ENTRIES_AHEAD))
            n_weighted = 0
            for j in range(GROUP):
                n_weighted += weight_of(values[j], implicit) != 0
            if n_weighted:
                dot_each(factors, x, width, scores)
            elif not with_targets:  # a confidence of 1 adds nothing to A
                continue
            for j in range(GROUP):  # the compiler makes one vector of this, if all its types are 32 bits wide
                weight = weight_of(values[j], implicit)
                target = target_of(values[j], implicit)
                amounts[j] = weight * scores[j] - target_share * target if <int>j < <int>count else <float>0
                weight_sums[j] += weight if <int>j < <int>count else <float>0
            add_each(factors, amounts, width, out)
        if with_targets:
            for j in range(GROUP):
                total_weight += weight_sums[j]
        return total_weight

    cdef bint conjugate_gradients(self, Py_ssize_t row, AlsWorkspace* work, int worker) noexcept nogil:
        """Iterate for about the time that elimination would take. Return whether the row needs no more."""
        cdef Py_ssize_t width = self.width, k, n_steps
        cdef float* x = &self.own[row, 0]
        cdef float total_weight = max(self.apply(row, x, True, work.residual, work), 0.0)
        cdef float alpha, beta, estimate, tiny = 1e-30
        for k in range(width):
            estimate = self.diagonal[k] + total_weight * self.mean_squares[k]
            work.preconditioner[k] = <float>1 / estimate if estimate > tiny else <float>0
        if self.frozen >= 0:
            work.preconditioner[self.frozen] = 0
        for k in range(width):
            work.direction[k] = work.preconditioner[k] * work.residual[k]
        cdef double rho = dot(work.direction, work.residual, width)  # the residual's square, preconditioned
        cdef double rounding = 1e-13 * rho, curvature, last_rho
        for n_steps in range(2 * width):
            if not rho > rounding:
                break
            if n_steps >= self.least_steps and self.has_converged(x, work):
                return True
            if n_steps % 4 == 3 and self.cancelled(worker):
                return True
            self.apply(row, work.direction, False, work.image, work)
            curvature = dot(work.direction, work.image, width)
            if not curvature > 0:
                break
            alpha = rho / curvature
            for k in range(width):
                x[k] -= alpha * work.direction[k]
            for k in range(width):
                work.residual[k] -= alpha * work.image[k]
                work.preconditioned[k] = work.preconditioner[k] * work.residual[k]
            last_rho = rho
            rho = dot(work.preconditioned, work.residual, width)
            beta = rho / last_rho
            for k in range(width):
                work.direction[k] = work.preconditioned[k] + beta * work.direction[k]
        return self.has_converged(x, work)

    cdef bint has_converged(self, const float* x, const AlsWorkspace* work) noexcept nogil:
        """The loss is r' A^-1 r above its least, for the residual r. With no negative weight, r' D^-1 r bounds that."""
        cdef const float* diagonal = &self.diagonal[0]
        cdef const float* inverse_diagonal = &self.inverse_diagonal[0]
        cdef const float* residual = work.residual
        cdef float* scaled_residual = work.scaled_residual
        cdef float* scaled_factors = work.scaled_factors
        cdef Py_ssize_t k, width = self.width
        for k in range(width):
            scaled_residual[k] = inverse_diagonal[k] * residual[k]
        for k in range(width):
            scaled_factors[k] = diagonal[k] * x[k]
        if self.frozen >= 0:
            scaled_factors[self.frozen] = 0
        return dot(scaled_residual, residual, width) <= self.tolerance * dot(scaled_factors, x, width)

    cdef void form_system(self, Py_ssize_t row, int worker) noexcept nogil:
        """The upper triangle of A, and A x - b, in float64."""
        cdef Py_ssize_t width = self.width, stride = width + 1, entry, i
        cdef double* system = self.workspaces[worker].system
        cdef double* y = self.workspaces[worker].column_factors
        cdef double* equation
        cdef const float* x = &self.own[row, 0]
        cdef double weight, target, score
        memset(system, 0, width * stride * sizeof(double))
        for i in range(width):
            system[i * stride + i] = self.diagonal[i]
            system[i * stride + width] = <double>self.diagonal[i] * x[i]
        for entry in range(self.starts[row], self.starts[row + 1]):
            if entry % 16 == 0 and self.cancelled(worker):
                return
            weight = weight_of(<double>self.values[entry], self.implicit)
            target = target_of(self.values[entry], self.implicit)
            score = dot(&self.other[self.columns[entry], 0], x, width)
            for i in range(width):
                y[i] = self.other[self.columns[entry], i]
            for i in range(width):
                equation = system + i * stride
                add_multiple(equation + i, y + i, weight * y[i], width - i)
                equation[width] += y[i] * (weight * score - target)
        if self.frozen >= 0:
            system[self.frozen * stride + self.frozen] = 0

    cdef void eliminate(self, Py_ssize_t row, int worker) noexcept nogil:
        """Solve A correction = A x - b, and take that from x. A factor with no positive pivot is left as it is."""
        cdef Py_ssize_t width = self.width, stride = width + 1, i, j
        cdef double* system = self.workspaces[worker].system
        cdef double* correction = self.workspaces[worker].correction
        cdef double* equation
        cdef double total
        for i in range(width):
            if i % 16 == 15 and self.cancelled(worker):
                return
            equation = system + i * stride
            if equation[i] > 0:
                for j in range(i + 1, width):
                    add_multiple(system + j * stride + j, equation + j, -equation[j] / equation[i], stride - j)
        for i in reversed(range(width)):
            equation = system + i * stride
            total = equation[width]
            for j in range(i + 1, width):
                total -= equation[j] * correction[j]
            correction[i] = total / equation[i] if equation[i] > 0 else 0
            self.own[row, i] -= correction[i]
