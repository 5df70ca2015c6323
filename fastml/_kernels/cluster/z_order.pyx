"""An order of the points in which runs are compact: that of a grid's cells along a Z-shaped curve.

A cell's number has a bit for each halving of a box, always across its longest side. See Morton (1966), "A computer
oriented geodetic data base and a new technique in file sequencing".
"""

import numpy as np

cimport cython
from libc.stdint cimport int64_t, uint16_t, uint32_t
from libc.string cimport memset

from fastml._kernels.arrays.rows cimport Rows, read
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div, highest_bit

cdef enum:
    MOST_BITS = 16
    POINTS_PER_CELL = 16  # at least, on average
    MOST_SEGMENTS = 16  # each has a count for every cell
    ROWS_PER_CHECK = 1 << 18


cdef struct Axis:
    double low, per_level, top_level
    uint16_t* bits  # by level: what it adds to a cell's number


@cython.internal
cdef class CellSort(Job):
    """A counting sort. It is stable, so the number of segments does not change the result."""

    cdef Rows points
    cdef Axis* axes
    cdef Py_ssize_t n_cells, segment_rows
    cdef uint16_t* cells  # by row
    cdef int64_t* places  # (n_segments, n_cells): first counts, and then the next place in `order`
    cdef double** row_buffers  # by worker
    cdef uint32_t[::1] order

    cdef int halve(self, lows, highs, int n_bits) except -1:
        cdef Py_ssize_t j, level, bit, n_levels
        sides, halvings = highs - lows, []
        for _ in range(n_bits):
            halvings.append(sides.argmax())
            sides[halvings[len(halvings) - 1]] /= 2
        halvings.reverse()  # from the lowest bit
        self.axes = <Axis*>self.allocate(self.points.d, sizeof(Axis))
        for j in range(self.points.d):
            n_levels = 1 << halvings.count(j)
            self.axes[j] = Axis(lows[j], 1 / sides[j] if sides[j] > 1e-300 else 0, n_levels - 1, NULL)
            self.axes[j].bits = <uint16_t*>self.allocate_zeros(n_levels, sizeof(uint16_t))
            n_levels = 1
            for bit in range(n_bits):
                if halvings[bit] == j:
                    for level in range(n_levels):
                        self.axes[j].bits[n_levels + level] = self.axes[j].bits[level] | 1 << bit
                    n_levels *= 2
        return 0

    cdef void count_segment(self, Py_ssize_t segment, int worker) noexcept nogil:
        cdef int64_t* counts = self.places + segment * self.n_cells
        cdef Py_ssize_t row, j, cell, d = self.points.d
        cdef const Axis* axes = self.axes
        cdef const double* point
        cdef double level
        memset(counts, 0, self.n_cells * sizeof(int64_t))
        for row in range(segment * self.segment_rows, min((segment + 1) * self.segment_rows, self.points.n)):
            point = read(self.points, row, self.row_buffers[worker])
            cell = 0
            for j in range(d):
                level = (point[j] - axes[j].low) * axes[j].per_level
                cell |= axes[j].bits[<Py_ssize_t>min(level if level > 0 else 0, axes[j].top_level)]
            self.cells[row] = cell
            counts[cell] += 1
            if (row + 1) % ROWS_PER_CHECK == 0 and self.cancelled(worker):
                return

    cdef void place_segment(self, Py_ssize_t segment, int worker) noexcept nogil:
        cdef int64_t* places = self.places + segment * self.n_cells
        cdef uint32_t* order = &self.order[0]
        cdef Py_ssize_t row, cell
        for row in range(segment * self.segment_rows, min((segment + 1) * self.segment_rows, self.points.n)):
            cell = self.cells[row]
            order[places[cell]] = row
            places[cell] += 1
            if (row + 1) % ROWS_PER_CHECK == 0 and self.cancelled(worker):
                return


def z_order(Rows points not None, lows, highs):
    """Fewer than 2^32 rows, by their cells in a grid over a box. Its outermost cells also take the points beyond."""
    cdef CellSort job = CellSort()
    cdef int worker, n_bits = min(highest_bit(points.n // POINTS_PER_CELL | 1), <int>MOST_BITS)
    job.points = points
    job.plan(points.n * 10.0)
    job.halve(lows, highs, n_bits)
    cdef Py_ssize_t cell, segment, n_segments = min(job.n_threads, <int>MOST_SEGMENTS)
    cdef int64_t count, place = 0
    job.n_cells = 1 << n_bits
    job.segment_rows = ceil_div(points.n, n_segments)
    job.cells = <uint16_t*>job.allocate(points.n, sizeof(uint16_t))
    job.places = job.new_int64s(n_segments * job.n_cells)
    job.row_buffers = <double**>job.allocate(job.n_threads, sizeof(double*))
    for worker in range(job.n_threads):
        job.row_buffers[worker] = job.new_doubles(points.d)
    job.order = order = np.empty(points.n, np.uint32)
    with nogil:
        job.run(<Task>CellSort.count_segment, n_segments)
        for cell in range(job.n_cells):
            for segment in range(n_segments):
                count = job.places[segment * job.n_cells + cell]
                job.places[segment * job.n_cells + cell] = place
                place += count
        job.run(<Task>CellSort.place_segment, n_segments)
    return order
