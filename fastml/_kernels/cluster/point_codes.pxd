from fastml._kernels.arrays.rows cimport Rows
from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.pool cimport Job
from fastml._kernels.cluster.short_codes cimport ShortCode, ShortGrid


cdef struct CodeBuffers:  # one worker's, for a run of rows
    Py_ssize_t top  # the run's first row
    char* run  # its codes: among those stored, or else in room of its own
    const ShortCode** listed
    ShortCode* centre  # (1,)
    double* row  # (d,)


cdef class PointCodes(Job):
    cdef Rows points
    cdef ShortGrid grid
    cdef char* stored  # (n,), or null
    cdef double** row_buffers  # by worker, while the codes are being stored

    cdef CodeBuffers new_buffers(self, Arena arena, Py_ssize_t run_rows) except *
    cdef void store_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil
    cdef void take_run(
        self, CodeBuffers* buffers, Py_ssize_t top, const Py_ssize_t* rows, Py_ssize_t n_rows
    ) noexcept nogil
    cdef const ShortCode** list_codes(
        self, CodeBuffers* buffers, const Py_ssize_t* rows, Py_ssize_t n_rows
    ) noexcept nogil
