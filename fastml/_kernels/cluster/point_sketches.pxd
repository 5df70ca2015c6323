from fastml._kernels.cluster.point_codes cimport PointCodes
from fastml._kernels.cluster.short_codes cimport ShortCode
from fastml._kernels.cluster.short_scan cimport CodedCentres


cdef enum:
    SKETCH_FEATURES = 64  # the coordinates on the axes, and then the length of what is left


cdef class PointSketches(PointCodes):
    cdef PointCodes source
    cdef CodedCentres axes
    cdef double gain  # the axes' greatest singular value

    cdef void project(self, const ShortCode** codes, double sign, double* sketches) noexcept nogil
    cdef void sketch_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil
    cdef void sketch_centre(
        self, CodedCentres* centres, Py_ssize_t place, const ShortCode* negated, ShortCode* buffer
    ) noexcept nogil
