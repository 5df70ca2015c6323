"""Non-negative least squares, as far as the columns' products can tell.

Columns enter one at a time, steepest first, and Cholesky's factor of their products is kept up to date.
See Lawson and Hanson (1974), "Solving least squares problems", chapters 23 and 24, and Bro and de Jong (1997),
"A fast non-negativity-constrained least squares algorithm".
"""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from fastml._kernels.base.pool cimport Job
from fastml._kernels.linear.runs cimport add_column, column_dot
from fastml._kernels.linear.updated_factor cimport Triangle, append_column, delete_column, solve_lower, solve_upper

cdef enum:
    MOST_ENTRIES = 10  # for each column, since rounding could make the search cycle

cdef double LEAST_PIVOT = 1e-14  # the share of a column's square that must lie outside the members' span


cdef class NonnegativeSearch(Job):
    """R'R is the members' products, and R' `projected` is their `cross`."""

    cdef const double* products  # (d, d)
    cdef const double* cross  # (d,)
    cdef Py_ssize_t d
    cdef Triangle R
    cdef Py_ssize_t* members  # (R.size,) columns, in the order of R and of the next four
    cdef double* column  # of R, for a newcomer
    cdef double* projected
    cdef double* coef  # none is negative
    cdef double* fitted  # the members' unconstrained coefficients
    cdef double* descent  # (d,)
    cdef uint8_t* barred  # (d,) the members, and the columns that could not enter

    cdef Py_ssize_t steepest(self, const double* lengths, double flat) noexcept nogil:
        """The column along which the error falls fastest for its length, or -1 if none is steeper than `flat`."""
        cdef Py_ssize_t i, j, best = -1
        memcpy(self.descent, self.cross, self.d * sizeof(double))
        for i in range(self.R.size):
            add_column(-self.coef[i], self.products + self.members[i] * self.d, self.descent, self.d)
        for j in range(self.d):
            if self.descent[j] > flat * lengths[j] and not self.barred[j]:
                flat = self.descent[j] / lengths[j]
                best = j
        return best

    cdef bint enter(self, Py_ssize_t column) noexcept nogil:
        """Add it to the factor, unless it depends on the members or would not be positive."""
        cdef Py_ssize_t i, k = self.R.size
        cdef const double* products = self.products + column * self.d
        self.barred[column] = True
        for i in range(k):
            self.column[i] = products[self.members[i]]
        solve_lower(self.R, self.column)
        cdef double pivot = products[column] - column_dot(self.column, self.column, k)
        cdef double slope = self.cross[column] - column_dot(self.column, self.projected, k)
        if not (pivot > LEAST_PIVOT * products[column] and slope > 0):
            return False
        append_column(self.R, self.column, pivot)
        self.projected[k] = slope / sqrt(pivot)
        self.members[k] = column
        self.coef[k] = 0
        self.R.size += 1
        return True

    cdef void leave(self, Py_ssize_t place) noexcept nogil:
        cdef Py_ssize_t i
        self.barred[self.members[place]] = False
        delete_column(self.R, place)
        self.R.size -= 1
        for i in range(place, self.R.size):
            self.members[i] = self.members[i + 1]
            self.coef[i] = self.coef[i + 1]
        for i in range(self.R.size):
            self.projected[i] = self.cross[self.members[i]]
        solve_lower(self.R, self.projected)

    cdef Py_ssize_t approach_fit(self) noexcept nogil:
        """Move towards the members' fit. Returns the place of a coefficient that reached 0 on the way, or -1."""
        cdef Py_ssize_t i, blocking = -1
        cdef double share = 1
        memcpy(self.fitted, self.projected, self.R.size * sizeof(double))
        solve_upper(self.R, self.fitted)
        for i in reversed(range(self.R.size)):
            if self.coef[i] < share * (self.coef[i] - self.fitted[i]):
                share = self.coef[i] / (self.coef[i] - self.fitted[i])
                blocking = i
        for i in range(self.R.size):
            self.coef[i] = max(self.coef[i] + share * (self.fitted[i] - self.coef[i]), 0.0)
        return blocking

    cdef int search(self, const double* lengths, double flat) except -1 nogil:
        cdef Py_ssize_t column, blocking
        for _ in range(MOST_ENTRIES * self.d):
            column = self.steepest(lengths, flat)
            if column < 0:
                break
            if self.enter(column):
                blocking = self.approach_fit()
                while blocking >= 0:
                    self.leave(blocking)
                    blocking = self.approach_fit()
            self.check()
        return 0


def nonnegative_fit(const double[:, ::1] products, const double[::1] cross, const double[::1] lengths, double flat):
    """The x >= 0 that minimises x' products x - 2 cross' x.

    A column enters only if its slope is over `flat` times its entry of `lengths`, which may be infinite.
    """
    cdef NonnegativeSearch job = NonnegativeSearch()
    cdef Py_ssize_t i, d = cross.shape[0]
    if not d or products.shape[0] != d or products.shape[1] != d or lengths.shape[0] != d:
        raise ValueError("The shapes do not agree.")
    job.products = &products[0, 0]
    job.cross = &cross[0]
    job.d = d
    job.members = job.new_indices(d)
    job.R = Triangle(job.new_doubles(d * (d | 8)), d | 8, 0)  # a power of two would crowd the cache's sets
    job.column = job.new_doubles(d)
    job.projected = job.new_doubles(d)
    job.coef = job.new_doubles(d)
    job.fitted = job.new_doubles(d)
    job.descent = job.new_doubles(d)
    job.barred = <uint8_t*>job.allocate_zeros(d, sizeof(uint8_t))
    with nogil:
        job.search(&lengths[0], flat)
    result = np.zeros(d)
    cdef double[::1] coef = result
    for i in range(job.R.size):
        coef[job.members[i]] = job.coef[i]
    return result
