from libc.stdint cimport int32_t

from fastml._kernels.linalg.patch cimport PANEL_BYTES
from fastml._kernels.linalg.row_stream cimport RowStream


cdef struct PackedRows:  # a block of the rows of Z, in panels
    char* panels
    Py_ssize_t start, count
    double* sums  # of its segment
    int32_t* lists  # for each PATCH_ROWS columns, how many rows have more than zeros there, and then which; or NULL


cdef struct Tile:  # of the result: a panel's columns, from row `top` to before row `bottom`
    Py_ssize_t panel, top, bottom


cdef class GramMatrix(RowStream):
    cdef const double[:, :] Y
    cdef const double[::1] y_origin
    cdef const double* weights  # (n,), or NULL
    cdef Py_ssize_t size  # the columns of Z
    cdef Py_ssize_t height  # those of them whose products with all the others are wanted
    cdef Py_ssize_t padded_size, padded_height
    cdef Py_ssize_t block_rows, n_blocks, n_segments, n_panels, n_tiles
    cdef Py_ssize_t panel_pitch  # bytes from one panel of a block to the next
    cdef Tile* tiles
    cdef PackedRows* blocks  # one for each worker; or if they are shared, (n_segments, n_shared)
    cdef Py_ssize_t n_shared, n_done  # blocks of each segment: those in hand at once, or 0; and those before them
    cdef double* sums  # (n_segments, padded_height + 2, padded_size): an upper triangle, the squares and the totals
    cdef double[:, ::1] out

    cdef int prepare(self, X, const double[:, :] Y, const double[::1] origin, bint float32, bint whole) except -1
    cdef int cut_tiles(self) except -1
    cdef object compute(self)
    cdef bint take_block(self, PackedRows* block, Py_ssize_t segment, Py_ssize_t number, int worker) noexcept nogil
    cdef void fill(self, const PackedRows* block, int worker) noexcept nogil
    cdef void list_rows(self, const PackedRows* block) noexcept nogil
    cdef void add_margins(self, const PackedRows* block, Py_ssize_t panel) noexcept nogil
    cdef void weigh(self, const PackedRows* block, const double* weights) noexcept nogil
    cdef const char* add_tile(
        self, const PackedRows* block, Tile tile, const char* ahead, const char* ahead_end
    ) noexcept nogil
    cdef void clear_row(self, Py_ssize_t i, int worker) noexcept nogil
    cdef void add_segment(self, Py_ssize_t segment, int worker) noexcept nogil
    cdef void take_shared(self, Py_ssize_t task, int worker) noexcept nogil
    cdef void add_shared(self, Py_ssize_t task, int worker) noexcept nogil
    cdef const double* total_row(self, Py_ssize_t i, Py_ssize_t first) noexcept nogil
    cdef void gather_rows(self, Py_ssize_t chunk, int worker) noexcept nogil


cdef inline char* packed_column(GramMatrix job, const PackedRows* block, Py_ssize_t j) noexcept nogil:
    """Where column j of a block starts. Its entries are PANEL_BYTES apart."""
    cdef Py_ssize_t byte = j * job.itemsize
    return block.panels + byte // PANEL_BYTES * job.panel_pitch + byte % PANEL_BYTES
