"""For each gap in a table, the nearest rows that have a value there.

Rows are compared by their mean squared difference over the columns that both have (Dixon, 1979, "Pattern recognition
with partly missing data"). Each pair has columns of its own, so no tree or bound applies, and every pair is measured.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, isnan

from fastml._kernels.base.heap cimport GREATEST_ON_TOP, sift_down
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.base.simd cimport LANES, at_most, bits, equal, lane, load, mask, mul_add, splat, vec, vselect

cdef enum:
    BAND_ROWS = 16
    BLOCK_VALUES = 2048  # of the donors, which stay in the first cache while a band passes


@cython.internal
cdef class DonorSearch(Job):
    """A panel holds the first value of each of LANES donors, then the second, and so on. Each gap has a heap."""

    cdef const double[:, ::1] rows
    cdef const double[:, :, ::1] panels
    cdef const Py_ssize_t[::1] starts, columns  # row i has the gaps from starts[i], and each gap is in one column
    cdef double[:, ::1] keys
    cdef Py_ssize_t[:, ::1] donors

    cdef void search_band(self, Py_ssize_t band, int worker) noexcept nogil:
        cdef Py_ssize_t n_panels = self.panels.shape[0], step = ceil_div(BLOCK_VALUES, LANES * self.rows.shape[1])
        cdef Py_ssize_t row, first = 0
        while first < n_panels and not self.cancelled(worker):
            for row in range(band * BAND_ROWS, min((band + 1) * BAND_ROWS, self.rows.shape[0])):
                self.scan(row, first, min(first + step, n_panels))
            first += step

    cdef void scan(self, Py_ssize_t row, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t panel, j, d = self.rows.shape[1]
        cdef const double* x = &self.rows[row, 0]
        cdef const double* values
        cdef vec zero = splat(0), one = splat(1), bound = splat(self.worst_key(row)), total, count, difference
        cdef mask shared
        cdef unsigned near
        cdef int i
        for panel in range(first, end):
            values = &self.panels[panel, 0, 0]
            total = count = zero
            for j in range(d):
                difference = splat(x[j]) - load(values + j * LANES)
                shared = equal(difference, difference)
                difference = vselect(shared, difference, zero)
                total = mul_add(difference, difference, total)
                count = count + vselect(shared, one, zero)
            near = bits(at_most(total, bound * count))
            if near:
                for i in range(LANES):
                    if near >> i & 1:
                        self.offer(row, panel * LANES + i, values + i, lane(total, i) / lane(count, i))
                bound = splat(self.worst_key(row))

    cdef inline double worst_key(self, Py_ssize_t row) noexcept nogil:
        """No farther donor serves any gap of the row. It is a little high, so that rounding turns none away."""
        cdef double worst = 0
        cdef Py_ssize_t gap
        for gap in range(self.starts[row], self.starts[row + 1]):
            worst = max(worst, self.keys[gap, 0])
        return worst * (1 + 1e-14)

    cdef inline void offer(self, Py_ssize_t row, Py_ssize_t donor, const double* values, double key) noexcept nogil:
        cdef Py_ssize_t gap
        for gap in range(self.starts[row], self.starts[row + 1]):
            if key < self.keys[gap, 0] and not isnan(values[self.columns[gap] * LANES]):
                sift_down(GREATEST_ON_TOP, &self.keys[gap, 0], &self.donors[gap, 0], self.keys.shape[1], 0, key, donor)


def as_panels(table):
    """The donors as `nearest_donors` reads them."""
    n, d = table.shape
    padded = np.full((ceil_div(n, LANES) * LANES, d), np.nan)
    padded[:n] = table
    return np.ascontiguousarray(padded.reshape(-1, LANES, d).transpose(0, 2, 1))


def nearest_donors(const double[:, ::1] rows, const double[:, :, ::1] panels, Py_ssize_t k):
    """For each NaN of `rows` in turn, the mean squared differences and numbers of its k nearest donors, in no order.

    Of equally near donors the lowest wins. Where there are too few, the rest are infinitely far and numbered 0.
    """
    if k < 1 or rows.shape[1] < 1 or panels.shape[1] != rows.shape[1] or panels.shape[2] != LANES:
        raise ValueError("k must be positive, and the panels must be of the rows' columns.")
    cdef DonorSearch job = DonorSearch()
    gap_rows, gap_columns = np.isnan(rows).nonzero()
    keys = np.full((len(gap_rows), k), INFINITY)
    donors = np.zeros((len(gap_rows), k), np.intp)
    job.rows = rows
    job.panels = panels
    job.starts = gap_rows.searchsorted(np.arange(rows.shape[0] + 1))
    job.columns = np.ascontiguousarray(gap_columns)
    job.keys = keys
    job.donors = donors
    job.plan(<double>rows.shape[0] * panels.shape[0] * rows.shape[1])
    with nogil:
        job.run(<Task>DonorSearch.search_band, ceil_div(rows.shape[0], BAND_ROWS))
    return keys, donors
