from fastml._kernels.base.pool cimport Job
from fastml._kernels.distance.tile cimport Tile
from fastml._kernels.neighbors.pair_rule cimport PairRule
from fastml._kernels.neighbors.top_k cimport Nearest


cdef class NeighborSearch(Job):
    cdef readonly Tile tile
    cdef Py_ssize_t k  # 0 for a search by radius
    cdef PairRule rule

    # The search in hand.
    cdef const Py_ssize_t* rows  # (n_rows,), or null for 0, 1, 2...
    cdef Py_ssize_t n_rows
    cdef double* distances  # (tile.n_rows, k)
    cdef Py_ssize_t* indices  # (tile.n_rows, k)
    cdef Py_ssize_t first_row  # 0, unless those two arrays begin at a later row
    cdef Nearest* matches  # (tile.n_rows,), for a search by radius
    cdef bint counting  # matches are counted, and not kept

    # For kernels that search many times.
    cdef int prepare(self, Py_ssize_t k, PairRule rule) except -1
    cdef int search(
        self, const Py_ssize_t* rows, Py_ssize_t n_rows, double* distances, Py_ssize_t* indices
    ) except -1 nogil
    cdef int search_singletons(self, double* distances, Py_ssize_t* indices) except -1
    cdef void update_tags(self) noexcept nogil
    cdef void update_point(self, Py_ssize_t column) noexcept nogil

    # For subclasses.
    cdef int allocate_workers(self) except -1
    cdef int search_rows(self) except -1 nogil
    cdef void open_row(self, Py_ssize_t row, Nearest* best) noexcept nogil
    cdef void close_row(self, Py_ssize_t row, Nearest* best) noexcept nogil
