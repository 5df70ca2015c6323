# Points have places, LEAF to a leaf, and near points tend to share a leaf. Level 0 is the leaves, and node i of a level
# has nodes FAN i to FAN i + FAN - 1 of the level below as its children, as in the k-d tree.

from libc.stdint cimport uint32_t

from fastml._kernels.base.pool cimport Job

ctypedef uint32_t Members  # some of a leaf's places or of a node's children, a bit for each


cdef class PairReader(Job):
    cdef Members wanted(self, Py_ssize_t leaf, int level, Py_ssize_t node) noexcept nogil
    cdef void read(self, Py_ssize_t leaf, Py_ssize_t other, Members rows, const Members* near) noexcept nogil


cdef class NearPairs(Job):
    cdef readonly Py_ssize_t n
    cdef Py_ssize_t n_leaves
    cdef const Py_ssize_t* points  # [place]: its point's number
    cdef Members* present  # [leaf]: the places that hold a point
    cdef double limit  # the greatest key within the radius
    cdef PairReader reader  # of the scan in hand

    cdef int scan(self, PairReader reader) except -1
    cdef int scan_leaves(self) except -1 nogil
