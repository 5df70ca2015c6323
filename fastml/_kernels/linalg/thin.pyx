"""Products with a vector or a few, on the caller's thread.

BLAS's threads would spin beside ours, and its sums depend on their number. `einsum` costs microseconds to start.
"""

cimport numpy as cnp

from fastml._kernels.base.reductions cimport dot as run_dot

cnp.import_array()


cdef cnp.ndarray as_doubles(values, int n_dimensions):
    """Contiguous, and with so many dimensions unless that is 0."""
    return cnp.PyArray_FROMANY(values, cnp.NPY_DOUBLE, n_dimensions, n_dimensions, cnp.NPY_ARRAY_IN_ARRAY)


def dot(a, b):
    """The sum of the products of two arrays' entries, in float64."""
    cdef cnp.ndarray x = as_doubles(a, 0), y = as_doubles(b, 0)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(x)
    if cnp.PyArray_SIZE(y) != n:
        raise ValueError("The shapes do not agree.")
    return run_dot(<const double*>x.data, <const double*>y.data, n)


def thin_product(A, B):
    """A B in float64, for a B of few columns."""
    cdef cnp.ndarray rows = as_doubles(A, 2), columns = as_doubles(B.T, 2)
    cdef Py_ssize_t i, j, depth = rows.shape[1]
    cdef cnp.npy_intp[2] shape = [rows.shape[0], columns.shape[0]]
    if columns.shape[1] != depth:
        raise ValueError("The shapes do not agree.")
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef const double* left = <const double*>rows.data
    cdef const double* right = <const double*>columns.data
    cdef double* out = <double*>result.data
    for i in range(shape[0]):
        for j in range(shape[1]):
            out[i * shape[1] + j] = run_dot(left + i * depth, right + j * depth, depth)
    return result
