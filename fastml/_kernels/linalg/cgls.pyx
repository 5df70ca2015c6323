"""Conjugate gradients on the normal equations of a sparse ridge regression (CGLS).

See Hestenes and Stiefel (1952), "Methods of conjugate gradients for solving linear systems".
"""

from libc.math cimport fabs
from libc.string cimport memcpy, memset

from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.reductions cimport dot
from fastml._kernels.base.simd cimport LANES, iota, lane_sum, less, load, mul_add, splat, vec, vselect
from fastml._kernels.linalg.csr_view cimport CsrView, count_chunks, first_row, view_of

cdef enum:
    GROUP = 8  # entries that are taken at once
    GROUP_VECTORS = GROUP // LANES


cdef inline double row_times(CsrView X, Py_ssize_t i, const double* vector) noexcept nogil:
    """A row's last group reads on into the next row, and is masked, which leaves one branch for the CPU to guess."""
    cdef Py_ssize_t e = X.indptr[i], end = X.indptr[i + 1]
    cdef double gathered[LANES]
    cdef double total = 0
    cdef vec sums = splat(0), terms, values
    cdef int _, c
    if end + GROUP > X.n_stored:
        for e in range(e, end):
            total += X.data[e] * vector[X.indices[e]]
        return total
    while e < end:
        terms = splat(0)
        for _ in range(GROUP_VECTORS):
            for c in range(LANES):
                gathered[c] = vector[X.indices[e + c]]
            values = vselect(less(iota(), splat(end - e)), load(X.data + e), splat(0))
            terms = mul_add(values, load(gathered), terms)
            e += LANES
        sums = sums + terms
    return lane_sum(sums)


cdef inline void add_multiple(double* total, double factor, const double* terms, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += factor * terms[i]


cdef class Cgls(Job):
    """Minimises |y - Z coef|² + alpha |coef|², where Z = rows - roots offset' is a `SparseDeviations`.

    The steps stay orthogonal to the rows of `null`, which are orthonormal, and have an entry for each of `involved`.
    """

    cdef CsrView rows, columns
    cdef const double[::1] roots, offset
    cdef const Py_ssize_t[::1] involved
    cdef const double[:, ::1] null
    cdef double alpha
    cdef readonly Py_ssize_t n_steps  # in all descents so far
    cdef Py_ssize_t n_chunks

    cdef double* residual  # (n,)
    cdef double* image  # (n,), Z direction
    cdef double* gradient  # (d,), minus half the objective's
    cdef double* scaled  # (d,), the gradient, preconditioned
    cdef double* direction  # (d,)
    cdef double* squares  # (n_chunks,), of the image
    cdef double* totals  # (n_chunks,), roots . residual
    cdef double shift  # what the offset takes from a product
    cdef double length  # of the step along `direction`

    def __init__(self, Z, double alpha, involved, null):
        self.keep_alive(Z)
        self.rows = view_of(Z.rows)
        self.columns = view_of(Z.columns)
        self.roots = Z.roots.ravel()
        self.offset = Z.offset
        self.alpha = alpha
        self.involved = involved
        self.null = null
        cdef double nanoseconds = 0.4 * self.rows.n_stored + self.rows.n + self.rows.d
        self.plan(2 * nanoseconds)
        self.n_chunks = count_chunks(self.rows, 4 * nanoseconds)
        self.residual = self.new_doubles(self.rows.n)
        self.image = self.new_doubles(self.rows.n)
        self.gradient = self.new_doubles(self.rows.d)
        self.scaled = self.new_doubles(self.rows.d)
        self.direction = self.new_doubles(self.rows.d)
        self.squares = self.new_doubles(self.n_chunks)
        self.totals = self.new_doubles(self.n_chunks)

    cdef void find_image(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef CsrView X = self.rows
        cdef Py_ssize_t i, start = first_row(X, chunk, self.n_chunks), end = first_row(X, chunk + 1, self.n_chunks)
        for i in range(start, end):
            self.image[i] = row_times(X, i, self.direction)
        add_multiple(self.image + start, -self.shift, &self.roots[0] + start, end - start)
        self.squares[chunk] = dot(self.image + start, self.image + start, end - start)

    cdef void move_residual(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t start = first_row(self.rows, chunk, self.n_chunks)
        cdef Py_ssize_t count = first_row(self.rows, chunk + 1, self.n_chunks) - start
        add_multiple(self.residual + start, -self.length, self.image + start, count)
        self.totals[chunk] = dot(<const double*>self.residual + start, &self.roots[0] + start, count)

    cdef void find_gradient(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """The residual's part of it."""
        cdef CsrView X = self.columns
        cdef Py_ssize_t j, start = first_row(X, chunk, self.n_chunks), end = first_row(X, chunk + 1, self.n_chunks)
        for j in range(start, end):
            self.gradient[j] = row_times(X, j, self.residual)
        add_multiple(self.gradient + start, -self.shift, &self.offset[0] + start, end - start)

    cdef double sum_chunks(self, const double* parts) noexcept nogil:
        cdef Py_ssize_t chunk
        cdef double total = 0
        for chunk in range(self.n_chunks):
            total += parts[chunk]
        return total

    cdef double multiply_direction(self) except? -1 nogil:
        """Set `image`, and return its square."""
        self.shift = dot(&self.offset[0], <const double*>self.direction, self.rows.d)
        self.run(<Task>Cgls.find_image, self.n_chunks)
        return self.sum_chunks(self.squares)

    cdef void project(self, double* vector) noexcept nogil:
        cdef Py_ssize_t k, i
        cdef double overlap
        for k in range(self.null.shape[0]):
            overlap = 0
            for i in range(self.involved.shape[0]):
                overlap += self.null[k, i] * vector[self.involved[i]]
            for i in range(self.involved.shape[0]):
                vector[self.involved[i]] -= overlap * self.null[k, i]

    cdef bint precondition(self, const double* scaling, const double* flat) noexcept nogil:
        """Set `scaled`, and return whether no slope is over its `flat`. A column with no scaling has no slope."""
        cdef double* gradient = self.gradient
        cdef double* scaled = self.scaled
        cdef Py_ssize_t j, n_flat = 0
        self.project(gradient)
        for j in range(self.rows.d):
            gradient[j] = gradient[j] if scaling[j] > 0 else 0
            n_flat += fabs(gradient[j]) <= flat[j]
        for j in range(self.rows.d):
            scaled[j] = scaling[j] * gradient[j]
        self.project(scaled)
        return n_flat == self.rows.d

    def descend(
        self, const double[::1] y, double[::1] coef, const double[::1] scaling, const double[::1] flat,
        Py_ssize_t most_steps, double accuracy=0,
    ):
        """Improve `coef` in place, with a diagonal preconditioner. Returns whether it stopped within `most_steps`.

        It stops when every slope is within its `flat`, or when it is proved that what is left to gain is at most
        `accuracy` squared times what has been gained. For the gradient 2g, g'g / alpha bounds what is left.
        """
        cdef Py_ssize_t _, j, n = self.rows.n, d = self.rows.d
        cdef double* direction = self.direction
        cdef const double* gradient = self.gradient
        cdef const double* scaled = self.scaled
        cdef double slope, curvature, size, last_size = 1, gain = 0
        cdef bint stopped = False
        if y.shape[0] != n or not coef.shape[0] == scaling.shape[0] == flat.shape[0] == d:
            raise ValueError("The shapes do not agree.")
        with nogil:
            memcpy(self.residual, &y[0], n * sizeof(double))
            memcpy(direction, &coef[0], d * sizeof(double))
            self.multiply_direction()
            self.length = 1
            memset(direction, 0, d * sizeof(double))
            for _ in range(most_steps):
                self.run(<Task>Cgls.move_residual, self.n_chunks)
                self.shift = self.sum_chunks(self.totals)
                self.run(<Task>Cgls.find_gradient, self.n_chunks)
                add_multiple(self.gradient, -self.alpha, &coef[0], d)
                stopped = self.precondition(&scaling[0], &flat[0])
                if stopped or dot(gradient, gradient, d) < accuracy * accuracy * self.alpha * gain:
                    stopped = True
                    break
                size = dot(gradient, scaled, d)
                for j in range(d):
                    direction[j] = scaled[j] + size / last_size * direction[j]
                last_size = size
                slope = dot(gradient, <const double*>direction, d)
                curvature = self.multiply_direction() + self.alpha * dot(direction, direction, d)
                self.length = slope / curvature
                gain += self.length * slope
                add_multiple(&coef[0], self.length, direction, d)
                self.n_steps += 1
                self.check()
        return stopped
