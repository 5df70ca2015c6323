from libc.stdint cimport uint8_t

from fastml._kernels.base.pool cimport Job
from fastml._kernels.linear.quadratic cimport Quadratic
from fastml._kernels.linear.updated_factor cimport Triangle


cdef class ActiveSet(Job):
    cdef Quadratic quadratic
    cdef const double* l1  # by coordinate
    cdef const double* l2
    cdef bint positive
    cdef readonly bint met_dependence  # whether some columns were dependent, as far as the quadratic can tell
    cdef Py_ssize_t count, limit
    cdef Py_ssize_t* members  # the coordinates in the factor, in its order
    cdef uint8_t* is_member  # by coordinate
    cdef double[:, ::1] R
    cdef double resolution  # at first, the quadratic's
    cdef double* saved  # by coordinate
    cdef double* direction  # these four are by member
    cdef double* pull
    cdef double* point
    cdef double* signs

    cdef void forget(self) noexcept nogil
    cdef double cost(self, const Py_ssize_t* index, Py_ssize_t count) noexcept nogil
    cdef double minimise(self, const Py_ssize_t* index, Py_ssize_t count) except? -1 nogil
    cdef double attempt(self, const Py_ssize_t* index, Py_ssize_t count) except? -1 nogil
    cdef double objective(self, const Py_ssize_t* index, Py_ssize_t count) noexcept nogil
    cdef double admit(self, Py_ssize_t j) except? -1 nogil
    cdef double measure_pivot(self) noexcept nogil
    cdef void refine(self) noexcept nogil
    cdef double slide(self, double curvature) noexcept nogil
    cdef Py_ssize_t first_to_vanish(self, double way) noexcept nogil
    cdef double descend(self) except -1 nogil
    cdef int append(self, double pivot) except -1 nogil
    cdef void remove(self, Py_ssize_t place) noexcept nogil
    cdef void remove_zeros(self) noexcept nogil
    cdef Triangle factor(self) noexcept nogil
