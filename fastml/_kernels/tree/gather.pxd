# Reading one column of a node's rows. Nothing else is done in the loop, so that many loads can be under way at once.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from fastml._kernels.base.scalar cimport prefetch


ctypedef fused Stored:
    double
    float
    int64_t
    int32_t
    uint32_t
    uint16_t
    uint8_t

ctypedef fused Gathered:
    double
    int64_t

cdef enum:
    ROWS_AHEAD = 40  # are prefetched, so a list of rows must have as many to spare at either end
    MOST_CACHED_ROWS = 256  # in a node; prefetching costs more than it saves for these


cdef inline void gather(
    const Stored* column, Py_ssize_t stride, const uint32_t* rows, Py_ssize_t count, Gathered* out
) noexcept nogil:
    cdef Py_ssize_t i
    if count > MOST_CACHED_ROWS:
        for i in range(count):
            prefetch(column + rows[i + ROWS_AHEAD] * stride)
            out[i] = <Gathered>column[rows[i] * stride]
    else:
        for i in range(count):
            out[i] = <Gathered>column[rows[i] * stride]
