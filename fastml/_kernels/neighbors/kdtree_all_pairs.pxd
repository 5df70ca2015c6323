from fastml._kernels.distance.metric_kernel cimport Finish
from fastml._kernels.neighbors.kdtree cimport KdTree

cdef enum:
    # The numbers of neighbours that a point can list: constants, so that its lists stay in registers.
    LISTED = 6
    MORE_LISTED = 10
    MOST_LISTED = 16


cdef inline Py_ssize_t listed_length(Py_ssize_t k) noexcept nogil:
    """The least of those numbers that holds k neighbours, or k itself if none does."""
    if k <= LISTED:
        return LISTED
    return MORE_LISTED if k <= MORE_LISTED else max(k, <Py_ssize_t>MOST_LISTED)


cdef int list_neighbours(KdTree tree, int length, Finish finish, double* distances, Py_ssize_t* neighbours) except -1
