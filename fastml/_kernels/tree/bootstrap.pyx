"""Rows drawn with replacement, in proportion to their weights. A sample is a count for each row, and never a copy."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.random cimport random_at

import numpy as np


cdef class Bootstrap(Arena):
    """Weights, if given, are safe to sum and not all zero."""

    def __init__(self, Py_ssize_t n, Py_ssize_t n_draws, const double[::1] weights):
        cdef Py_ssize_t i, row = 0
        cdef double total = 0
        self.n, self.n_draws = n, n_draws
        if weights is None:
            return
        self.cumulative = self.new_doubles(n)
        for i in range(n):
            total += weights[i]
            self.cumulative[i] = total
        self.guide = self.new_indices(n)  # the indexed search of Chen and Asau (1974)
        for i in range(n):
            while self.cumulative[row] <= total * i / n * (1 - 1e-15):
                row += 1
            self.guide[i] = row

    cdef void count_draws(self, uint64_t seed, double* counts) noexcept nogil:
        cdef Py_ssize_t i, row, n = self.n
        cdef double share, point
        memset(counts, 0, n * sizeof(double))
        for i in range(self.n_draws):
            share = <int64_t>(random_at(seed ^ 0x626F6F74, i) >> 12) * 2.0 ** -52  # so that share x < x
            row = <Py_ssize_t>(share * n)
            if self.cumulative:
                point = share * self.cumulative[n - 1]
                row = self.guide[row]
                while self.cumulative[row] <= point:
                    row += 1
            counts[row] += 1

    def counts(self, uint64_t seed):
        """How many times each row is drawn for the tree that has this seed."""
        result = np.empty(self.n)
        cdef double[::1] counts = result
        with nogil:
            self.count_draws(seed, &counts[0])
        return result
