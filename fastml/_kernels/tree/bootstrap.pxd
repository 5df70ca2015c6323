from libc.stdint cimport uint64_t

from fastml._kernels.base.arena cimport Arena


cdef class Bootstrap(Arena):
    cdef Py_ssize_t n, n_draws
    cdef double* cumulative  # (n,), of the weights; or null if they are equal
    cdef Py_ssize_t* guide  # (n,): the first row whose cumulative weight may be above i / n of the total

    cdef void count_draws(self, uint64_t seed, double* counts) noexcept nogil
