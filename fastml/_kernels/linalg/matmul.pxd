from libc.stdint cimport int32_t


cdef struct Strided:  # a matrix whose entry (i, k) is `down` x i + `across` x k bytes from `data`
    const char* data
    Py_ssize_t down
    Py_ssize_t across


cdef void multiply(
    bint float32, Strided a, Strided b, char* out, Py_ssize_t out_stride, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth
) noexcept nogil
cdef void multiply_listed(
    bint float32, Strided a, Strided b, char* out, Py_ssize_t out_stride, Py_ssize_t m, Py_ssize_t n,
    const int32_t* steps, Py_ssize_t n_steps,
) noexcept nogil


cdef inline Strided below(Strided matrix, Py_ssize_t top) noexcept nogil:
    return Strided(matrix.data + top * matrix.down, matrix.down, matrix.across)


cdef inline Strided transposed(Strided matrix) noexcept nogil:
    return Strided(matrix.data, matrix.across, matrix.down)
