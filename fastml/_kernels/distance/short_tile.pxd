from fastml._kernels.distance.tile cimport PointTile, Workspace


cdef class ShortTile(PointTile):
    cdef double doubt  # the most by which a product of two rows' levels is off

    cdef double shortfall(self, const Workspace* workspace, const char* row, Py_ssize_t column) noexcept nogil
