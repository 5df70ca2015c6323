# Cholesky's factor of the products of some columns, kept up to date as they come and go.
# See Gill, Golub, Murray and Saunders (1974), "Methods for modifying matrix factorizations".

from libc.math cimport hypot, sqrt
from libc.string cimport memmove

from fastml._kernels.linear.runs cimport add_column, column_dot


cdef struct Triangle:  # the upper triangular R
    double* data
    Py_ssize_t pitch  # from one row to the next
    Py_ssize_t size


cdef inline double* diagonal_entry(Triangle R, Py_ssize_t i) noexcept nogil:
    return R.data + i * (R.pitch + 1)


cdef inline void solve_lower(Triangle R, double* x) noexcept nogil:
    """x becomes the solution of R'z = x."""
    cdef Py_ssize_t i
    for i in range(R.size):
        x[i] /= diagonal_entry(R, i)[0]
        add_column(-x[i], diagonal_entry(R, i) + 1, x + i + 1, R.size - i - 1)


cdef inline void solve_upper(Triangle R, double* x) noexcept nogil:
    """x becomes the solution of Rz = x."""
    cdef Py_ssize_t i
    for i in range(R.size - 1, -1, -1):
        x[i] = (x[i] - column_dot(diagonal_entry(R, i) + 1, x + i + 1, R.size - i - 1)) / diagonal_entry(R, i)[0]


cdef inline void append_column(Triangle R, const double* column, double pivot) noexcept nogil:
    """R grows by this column, above the root of the pivot."""
    cdef Py_ssize_t i
    for i in range(R.size):
        R.data[i * R.pitch + R.size] = column[i]
    diagonal_entry(R, R.size)[0] = sqrt(pivot)


cdef inline void delete_column(Triangle R, Py_ssize_t place) noexcept nogil:
    """R shrinks by a column. That leaves one entry below the diagonal in each later one, which a rotation clears."""
    cdef Py_ssize_t i, k, size = R.size - 1
    cdef double* upper
    cdef double* lower
    cdef double length, cosine, sine, above
    if place == size:
        return
    for i in range(R.size):
        k = max(place, i - 1)
        memmove(R.data + i * R.pitch + k, R.data + i * R.pitch + k + 1, (size - k) * sizeof(double))
    for i in range(place, size):
        upper = R.data + i * R.pitch
        lower = upper + R.pitch
        length = hypot(upper[i], lower[i])
        cosine = upper[i] / length
        sine = lower[i] / length
        for k in range(i, size):
            above = upper[k]
            upper[k] = cosine * above + sine * lower[k]
            lower[k] = cosine * lower[k] - sine * above
