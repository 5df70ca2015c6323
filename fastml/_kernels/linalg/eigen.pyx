"""The eigenvectors of a symmetric matrix, on the caller's thread alone.

LAPACK wakes its own threads even for a small matrix, and they then spin for tens of milliseconds beside ours.
See Golub and Van Loan (2013), "Matrix Computations", section 8.3.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport copysign, fabs, sqrt

from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.reductions cimport dot

cdef double NEGLIGIBLE = 1e-3 * DBL_EPSILON  # beside the greatest entry, which is scaled to about 1


cdef inline void subtract_multiple(double* total, double factor, const double* terms, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] -= factor * terms[i]


cdef inline void rotate(double* upper, double* lower, double cosine, double sine, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef double above
    for i in range(n):
        above = upper[i]
        upper[i] = cosine * above + sine * lower[i]
        lower[i] = cosine * lower[i] - sine * above


cdef class SymmetricQr(Job):
    """Once the matrix is reduced, V matrix V' is tridiagonal, with `values` on its diagonal and `links` beside it."""

    cdef Py_ssize_t n
    cdef double[:, ::1] A  # row k ends up holding v, for the reflection I - v v' of the rows after it
    cdef double[:, ::1] V
    cdef double[::1] values
    cdef double* links
    cdef double* image

    cdef void reflect(self, Py_ssize_t k) noexcept nogil:
        """Householder's reflection, which clears row and column k past the entry beside the diagonal."""
        cdef Py_ssize_t i, size = self.n - k - 1
        cdef double* v = &self.A[k, k + 1]
        cdef double* w = self.image
        cdef double length = sqrt(dot(v, v, size)), scale = 0
        self.values[k] = self.A[k, k]
        self.links[k] = -copysign(length, v[0])
        if length > NEGLIGIBLE:
            scale = 1 / sqrt(length * (length + fabs(v[0])))
        v[0] -= self.links[k]
        for i in range(size):
            v[i] *= scale
        for i in range(size):
            w[i] = dot(&self.A[k + 1 + i, k + 1], v, size)
        subtract_multiple(w, dot(v, w, size) / 2, v, size)
        for i in range(size):
            subtract_multiple(&self.A[k + 1 + i, k + 1], v[i], w, size)
            subtract_multiple(&self.A[k + 1 + i, k + 1], w[i], v, size)

    cdef int reduce(self) except -1 nogil:
        cdef Py_ssize_t k, i, size, n = self.n
        cdef double* row
        for k in range(n - 1):
            self.reflect(k)
            self.check()
        self.values[n - 1] = self.A[n - 1, n - 1]
        for k in reversed(range(n - 1)):
            size = n - k - 1
            for i in range(k + 1, n):
                row = &self.V[i, k + 1]
                subtract_multiple(row, dot(row, &self.A[k, k + 1], size), &self.A[k, k + 1], size)
            self.check()
        return 0

    cdef inline bint is_linked(self, Py_ssize_t k) noexcept nogil:
        return fabs(self.links[k]) > NEGLIGIBLE + DBL_EPSILON / 2 * (fabs(self.values[k]) + fabs(self.values[k + 1]))

    cdef void chase_bulge(self, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        """An implicit QR step on those rows, with Wilkinson's shift."""
        cdef double* d = &self.values[0]
        cdef double* e = self.links
        cdef double gap = (d[last - 1] - d[last]) / 2, square = e[last - 1] * e[last - 1]
        cdef double x = d[first] - d[last] + square / (gap + copysign(sqrt(gap * gap + square), gap)), bulge = e[first]
        cdef double length, cosine, sine, turn
        cdef Py_ssize_t k
        for k in range(first, last):
            length = sqrt(x * x + bulge * bulge)
            cosine = x / length if length > 1e-140 else 1
            sine = bulge / length if length > 1e-140 else 0
            if k > first:
                e[k - 1] = length
            turn = (d[k + 1] - d[k]) * sine + 2 * cosine * e[k]
            d[k] += sine * turn
            d[k + 1] -= sine * turn
            e[k] = x = cosine * turn - e[k]
            if k + 1 < last:
                bulge = sine * e[k + 1]
                e[k + 1] *= cosine
            rotate(&self.V[k, 0], &self.V[k + 1, 0], cosine, sine, self.V.shape[1])

    cdef int diagonalise(self) except -1 nogil:
        cdef Py_ssize_t first, last
        for last in reversed(range(1, self.n)):
            while self.is_linked(last - 1):
                first = last - 1
                while first and self.is_linked(first - 1):
                    first -= 1
                if first:
                    self.links[first - 1] = 0
                self.chase_bulge(first, last)
                self.check()
        return 0


def eigenpairs(matrix):
    """The eigenvalues, falling, and their vectors as rows. Only the lower triangle is read."""
    cdef SymmetricQr job = SymmetricQr()
    cdef Py_ssize_t n = len(matrix)
    if not n or matrix.shape != (n, n):
        raise ValueError("The matrix is empty, or not square.")
    whole = np.where(np.tri(n, dtype=bool), matrix, matrix.T)
    exponent = np.frexp(np.abs(whole).max())[1]
    job.n = n
    job.A = np.ldexp(whole, -exponent, order="C")
    job.V = vectors = padded_identity(job, n)
    job.values = values = np.empty(n)
    job.links = job.new_doubles(n)
    job.image = job.new_doubles(n)
    with nogil:
        job.reduce()
        job.diagonalise()
    order = np.argsort(-values, kind="stable")
    return np.ldexp(values[order], exponent), vectors[order, :n]


cdef padded_identity(Job job, Py_ssize_t n):
    """Its rows are whole cache lines, so that no vector straddles two."""
    cdef Py_ssize_t width = (n + 7) // 8 * 8
    identity = np.asarray(<double[:n, :width]><double*>job.allocate_zeros(n * width, sizeof(double)))
    np.fill_diagonal(identity, 1)
    return identity
