from fastml._kernels.distance.tile cimport PointTile, Workspace
from fastml._kernels.neighbors.pair_rule cimport Cutoff, RuleKind


cdef struct Bounds:  # on a pair's true key
    double lower, upper


cdef struct FilteredRow:
    Py_ssize_t number
    const Workspace* workspace  # at the filter's tile
    const char* words  # as that took the row


cdef class Filter:
    cdef readonly PointTile tile
    cdef PointTile checker  # the tile that `bounds` consults for each pair, or None

    cdef Cutoff cutoff(self, RuleKind kind, Cutoff cutoff, Py_ssize_t row) noexcept nogil
    cdef Bounds bounds(self, double key, const FilteredRow* row, Py_ssize_t column) noexcept nogil
