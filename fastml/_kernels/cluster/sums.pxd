from libc.stdint cimport int32_t

from fastml._kernels.arrays.rows cimport Rows
from fastml._kernels.base.pool cimport Job


cdef enum:
    NO_CLUSTER = -1


cdef struct Move:  # of a row from one cluster to that of its label
    int32_t offset  # the row, within its chunk
    int32_t source  # the cluster that it left, or NO_CLUSTER


cdef struct ClusterTotals:
    double mass_high, mass_low  # the sum of the points' weights, if they have any
    double count
    double squares  # of the distances to the origin, over the rows that came to this cluster first
    double padding[4]  # to a cache line


cdef class ClusterSums(Job):
    cdef Rows points
    cdef bint sparse
    cdef Py_ssize_t k, d
    cdef const double* weights  # (n,), or null
    cdef Py_ssize_t stride  # d, in whole cache lines, so that no two owners write to one
    cdef Py_ssize_t n_segments, segment_rows
    cdef double* high  # (n_segments, k, stride): high + low is the weighted sum of a cluster's points in a segment
    cdef double* low
    cdef ClusterTotals* totals  # (n_segments, k)
    cdef double** row_buffers  # (n_threads, d), for dense points
    cdef const double* origin  # (d,): the first row, or for sparse points zero

    # The arguments of `apply_moves`, while it runs.
    cdef const int32_t* labels
    cdef const Move* moves
    cdef const Py_ssize_t* n_moves
    cdef Py_ssize_t chunk_rows, n_owners

    cdef void transfer(self, Py_ssize_t row, Py_ssize_t source, Py_ssize_t target) noexcept nogil
    cdef void apply_owned_moves(self, Py_ssize_t task, int worker) noexcept nogil
    cdef int apply_moves(
        self, const int32_t* labels, const Move* moves, const Py_ssize_t* n_moves, Py_ssize_t chunk_rows
    ) except -1 nogil
    cdef double count(self, Py_ssize_t cluster) noexcept nogil
    cdef double mass(self, Py_ssize_t cluster) noexcept nogil
    cdef void mean(self, Py_ssize_t cluster, double* out) noexcept nogil
    cdef double variance(self) noexcept nogil
