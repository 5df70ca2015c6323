"""The 16-bit codes of dense points, either stored or made afresh for each run of rows. See short_codes.pxd."""

from libc.string cimport memcpy

from fastml._kernels.arrays.rows cimport Rows, read
from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.floats cimport FLOAT_LANES
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.base.simd cimport LANES
from fastml._kernels.cluster.short_codes cimport RADIUS, ShortCode, ShortGrid, code_bytes, encode

cdef enum:
    CHUNK = 256  # rows
    READ_AHEAD = 2 * FLOAT_LANES  # places past the end of a list that a scan reads


def short_code_bytes(Py_ssize_t d):
    """The size of one point's code."""
    return code_bytes(d)


cdef inline void encode_point(PointCodes codes, Py_ssize_t row, double* buffer, char* out) noexcept nogil:
    cdef float excess = encode(&codes.grid, read(codes.points, row, buffer), 1, <ShortCode*>out)
    (<ShortCode*>out).residual += excess


cdef class PointCodes(Job):
    """Nearly all of the points should lie within `radius` of the `origin`."""

    def __init__(self, Rows points not None, const double[::1] origin, double radius, bint stored):
        cdef double* padded_origin = <double*>self.allocate_zeros(points.d + LANES, sizeof(double))
        cdef int worker
        memcpy(padded_origin, &origin[0], points.d * sizeof(double))
        self.points = points
        self.grid = ShortGrid(points.d, padded_origin, RADIUS / radius)
        if not stored:
            return
        self.plan(points.n * (10 + 0.3 * points.d))
        self.stored = <char*>self.allocate(points.n, code_bytes(points.d))
        self.row_buffers = <double**>self.allocate(self.n_threads, sizeof(double*))
        for worker in range(self.n_threads):
            self.row_buffers[worker] = self.new_doubles(points.d)
        with nogil:
            self.run(<Task>PointCodes.store_chunk, ceil_div(points.n, CHUNK))

    cdef void store_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t row, size = code_bytes(self.grid.d)
        for row in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.points.n)):
            encode_point(self, row, self.row_buffers[worker], self.stored + row * size)

    cdef CodeBuffers new_buffers(self, Arena arena, Py_ssize_t run_rows) except *:
        cdef CodeBuffers buffers
        buffers.top = 0
        buffers.run = NULL if self.stored else <char*>arena.allocate(run_rows, code_bytes(self.grid.d))
        buffers.listed = <const ShortCode**>arena.allocate(run_rows + READ_AHEAD, sizeof(ShortCode*))
        buffers.centre = <ShortCode*>arena.allocate(1, code_bytes(self.grid.d))
        buffers.row = arena.new_doubles(self.grid.d)
        return buffers

    cdef void take_run(
        self, CodeBuffers* buffers, Py_ssize_t top, const Py_ssize_t* rows, Py_ssize_t n_rows
    ) noexcept nogil:
        """Have at hand the codes of some of the rows in the run from `top`."""
        cdef Py_ssize_t j, size = code_bytes(self.grid.d)
        buffers.top = top
        if self.stored:
            buffers.run = self.stored + top * size
            return
        for j in range(n_rows):
            encode_point(self, rows[j], buffers.row, buffers.run + (rows[j] - top) * size)

    cdef const ShortCode** list_codes(
        self, CodeBuffers* buffers, const Py_ssize_t* rows, Py_ssize_t n_rows
    ) noexcept nogil:
        """The codes of one or more of the rows at hand. The last is repeated, for the scans to read ahead."""
        cdef const ShortCode** listed = buffers.listed
        cdef const char* run = buffers.run
        cdef Py_ssize_t j, top = buffers.top, size = code_bytes(self.grid.d)
        for j in range(n_rows):
            listed[j] = <const ShortCode*>(run + (rows[j] - top) * size)
        for j in range(n_rows, n_rows + READ_AHEAD):
            listed[j] = listed[n_rows - 1]
        return listed
