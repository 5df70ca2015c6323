cimport numpy as cnp

from fastml._kernels.base.pool cimport Job


cdef extern from "Python.h":
    const Py_ssize_t GONE "PY_SSIZE_T_MAX"  # later than any time, and past any slot


cpdef enum Method:
    SINGLE
    COMPLETE
    AVERAGE
    WEIGHTED
    WARD
    CENTROID
    MEDIAN


cdef enum UpdateRule:  # how the distance to a union follows from the distances to its two parts
    TAKE_LESSER
    TAKE_GREATER
    TAKE_MEAN  # weighted, and on squares less a share of the distance between the parts
    WARDS_FORMULA


cdef struct MethodTraits:
    UpdateRule rule
    bint reducible  # a union is never nearer to a third cluster than the nearer of its parts
    bint squared  # it works on squared Euclidean distances
    bint sized  # the sizes of the clusters enter their distance


cpdef MethodTraits traits_of(Method method) except *
cdef int raise_not_finite() except -1 nogil


cdef struct Merge:
    Py_ssize_t a  # the slot that the union keeps
    Py_ssize_t b
    double distance


cdef struct MergeRow:  # a row of a float64 array of merges: a point of each cluster, and their distance
    double a, b, height


cdef struct LinkageRow:  # a row of SciPy's linkage matrix
    double left, right, height, size


cdef struct ClusterState:  # its times are counts of merges made
    Py_ssize_t point  # any one of its points
    Py_ssize_t n_members  # its points, not counting the copies that they stand for
    Py_ssize_t formed_at  # GONE once it is absorbed
    Py_ssize_t searched_at  # when its neighbours were listed, or -1
    double height


cdef class Clusters(Job):
    cdef Py_ssize_t width  # slots in use, some of them by clusters that are gone
    cdef readonly Py_ssize_t n_alive
    cdef Py_ssize_t k, n_points, n_merges
    cdef ClusterState* clusters  # [slot]
    cdef double* sizes  # [slot]
    cdef double* distances  # [slot, k], rising
    cdef Py_ssize_t* neighbours  # [slot, k]
    cdef Py_ssize_t* stale  # the slots to be searched in this round
    cdef Merge* batch  # the merges to be made in this round
    cdef readonly cnp.ndarray merges  # [n_points - 1] of MergeRow
    cdef double allowance  # the searches that a round may spend on each merge
    cdef double sparsest  # the share of live slots below which they are compacted

    cdef int start(self, Py_ssize_t n, Py_ssize_t k, Clusters earlier, const double[::1] sizes) except -1
    cdef int search(self, const Py_ssize_t* slots, Py_ssize_t count) except -1 nogil
    cdef int join(self, const Merge* batch, Py_ssize_t count) except -1 nogil
    cdef int compact(self, Py_ssize_t* kept) except -1 nogil
    cdef int renumber(self) except -1 nogil
    cdef bint crowded(self) noexcept nogil


cdef inline bint is_alive(Clusters clusters, Py_ssize_t slot) noexcept nogil:
    return clusters.clusters[slot].formed_at != GONE
