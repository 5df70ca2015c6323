"""Rows with further features, made as they are read, so that Euclidean distance ranks them as their products do."""

from libc.math cimport sqrt

from fastml._kernels.arrays.rows cimport Rows, Word, pick, read
from fastml._kernels.base.scalar cimport ceil_div

cdef enum:
    FEATURES_PER_LIFT = 32


cdef class LiftedRows(Rows):
    """Rows times their `factors`, with further features that bring their squared lengths up by `shortfalls`.

    Put on one sphere in this way, the points that have the greatest products with a query are the nearest to it:
    Bachrach et al. (2014), "Speeding up the Xbox recommender system using a Euclidean transformation for inner-product
    spaces". A shortfall is spread over several features, so that their range is no greater than that of the others.
    """

    cdef Rows source
    cdef const double[::1] factors, shortfalls

    def __init__(self, Rows source not None, factors, shortfalls):
        self.source = source
        self.factors, self.shortfalls = factors, shortfalls
        self.n, self.d = source.n, source.d + ceil_div(source.d, FEATURES_PER_LIFT)

    cdef Py_ssize_t room(self, Word word) noexcept nogil:
        return self.d * sizeof(double)

    cdef void fetch(
        self, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count, Word word, char* buffer, const char** rows
    ) noexcept nogil:
        cdef Py_ssize_t i, k, number, d = self.source.d
        cdef const double* row
        cdef double* out
        cdef double factor, lift
        for i in range(count):
            number = pick(index, start + i)
            out = <double*>buffer + i * self.d
            row = read(self.source, number, out)
            factor = self.factors[number]
            lift = sqrt(self.shortfalls[number] / (self.d - d))
            for k in range(d):
                out[k] = row[k] * factor
            for k in range(d, self.d):
                out[k] = lift
            rows[i] = <const char*>out
