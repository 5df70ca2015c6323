"""A matrix product on one thread, for operands that stay in cache. Nothing is packed."""

from libc.stdint cimport int32_t

from fastml._kernels.base.narrow cimport PANEL, STRIPE
from fastml._kernels.base.scalar cimport ceil_div, inlined
from fastml._kernels.base.simd cimport store, vec
from fastml._kernels.linalg.micro_kernel cimport MOST_VECTORS, Accumulators, listed_micro_kernel, micro_kernel


cdef struct Depth:  # the columns of a, and rows of b, that are summed
    bint listed  # a constant; otherwise they are the first `count`
    const int32_t* steps
    Py_ssize_t count


cdef inline inlined write_block(
    bint float32, int height, int width, Strided a, Strided b, char* out, Py_ssize_t out_stride, Depth depth
) noexcept nogil:
    cdef Accumulators product
    cdef int r, c
    if depth.listed:
        listed_micro_kernel(float32, height, width, a, b, depth.steps, depth.count, &product)
    else:
        micro_kernel(float32, height, width, a, b, depth.count, False, NULL, &product)
    for r in range(height):
        for c in range(width):
            store(out + r * out_stride + c * sizeof(vec), product.at[r][c])


cdef inline inlined write_columns(
    bint float32, int width, Strided a, Strided b, char* out, Py_ssize_t out_stride, Py_ssize_t m, Depth depth
) noexcept nogil:
    """All m rows of the result, for `width` vectors of its columns."""
    cdef Py_ssize_t top = 0
    while top < m:
        if m >= STRIPE and m - top > 1:
            top = min(top, m - STRIPE)  # the last stripe overlaps the one before
            write_block(float32, STRIPE, width, below(a, top), b, out + top * out_stride, out_stride, depth)
            top += STRIPE
        else:
            write_block(float32, 1, width, below(a, top), b, out + top * out_stride, out_stride, depth)
            top += 1


cdef inline inlined write_product(
    bint float32, Strided a, Strided b, char* out, Py_ssize_t out_stride, Py_ssize_t m, Py_ssize_t n, Depth depth
) noexcept nogil:
    cdef Py_ssize_t vectors_left = ceil_div(n * b.across, sizeof(vec))
    while m == 1 and vectors_left >= MOST_VECTORS:  # one row needs more sums in flight than a narrow panel has
        write_block(float32, 1, MOST_VECTORS, a, b, out, out_stride, depth)
        vectors_left -= MOST_VECTORS
        b.data += MOST_VECTORS * sizeof(vec)
        out += MOST_VECTORS * sizeof(vec)
    while vectors_left > 0:
        if vectors_left >= PANEL:
            write_columns(float32, PANEL, a, b, out, out_stride, m, depth)
        elif vectors_left == 3:
            write_columns(float32, 3, a, b, out, out_stride, m, depth)
        elif vectors_left == 2:
            write_columns(float32, 2, a, b, out, out_stride, m, depth)
        else:
            write_columns(float32, 1, a, b, out, out_stride, m, depth)
        vectors_left -= PANEL
        b.data += PANEL * sizeof(vec)
        out += PANEL * sizeof(vec)


cdef void multiply(
    bint float32, Strided a, Strided b, char* out, Py_ssize_t out_stride, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth
) noexcept nogil:
    """out (m x n) = a (m x depth) b (depth x n). The rows of b and out are contiguous, and padded to whole vectors."""
    if float32:
        write_product(True, a, b, out, out_stride, m, n, Depth(False, NULL, depth))
    else:
        write_product(False, a, b, out, out_stride, m, n, Depth(False, NULL, depth))


cdef void multiply_listed(
    bint float32, Strided a, Strided b, char* out, Py_ssize_t out_stride, Py_ssize_t m, Py_ssize_t n,
    const int32_t* steps, Py_ssize_t n_steps,
) noexcept nogil:
    """`multiply`, with the same bits, where only the columns of a that `steps` lists, in order, are not all zero."""
    if float32:
        write_product(True, a, b, out, out_stride, m, n, Depth(True, steps, n_steps))
    else:
        write_product(False, a, b, out, out_stride, m, n, Depth(True, steps, n_steps))
