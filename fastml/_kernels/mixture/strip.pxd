# The expectation step on a strip: a few vectors' worth of rows, stored feature after feature. Each lane is one row,
# so a row's answer does not depend on its neighbours. Every difference is taken before it is squared.

from libc.math cimport M_LN2

from fastml._kernels.base.narrow cimport transpose
from fastml._kernels.base.scalar cimport inlined
from fastml._kernels.base.simd cimport LANES, less, load, mul_add, splat, store, vec, vmax, vselect
from fastml._kernels.base.vmath cimport vexp, vlog2
from fastml._kernels.linalg.matmul cimport Strided
from fastml._kernels.linalg.micro_kernel cimport Accumulators, micro_kernel


cdef enum:
    STRIP_VECTORS = 4
    STRIP = STRIP_VECTORS * LANES  # rows
    AXES_AT_ONCE = 2 + 2 * (LANES // 8)  # as many as the registers hold


cdef inline void fill_strip(const double* rows, Py_ssize_t padded_d, double* strip) noexcept nogil:
    """From STRIP rows of `padded_d` numbers each."""
    cdef vec square[LANES]
    cdef Py_ssize_t group
    cdef int v, r
    for group in range(padded_d // LANES):
        for v in range(STRIP_VECTORS):
            for r in range(LANES):
                square[r] = load(rows + (v * LANES + r) * padded_d + group * LANES)
            transpose(square, sizeof(double))
            for r in range(LANES):
                store(strip + (group * LANES + r) * STRIP + v * LANES, square[r])


cdef inline void subtract_point(const double* strip, const double* point, Py_ssize_t d, double* out) noexcept nogil:
    cdef Py_ssize_t j
    cdef vec coordinate
    cdef int v
    for j in range(d):
        coordinate = splat(point[j])
        for v in range(STRIP_VECTORS):
            store(out + j * STRIP + v * LANES, load(strip + j * STRIP + v * LANES) - coordinate)


cdef inline inlined whiten_axes(
    int count, Py_ssize_t first, const double* gaps, const double* factor, Py_ssize_t d, vec* squares, double* out
) noexcept nogil:
    """`count` columns of gaps U, from the `first`. Their sums stop at the diagonal of U."""
    cdef Strided columns = Strided(<const char*>(factor + first), sizeof(double), d * sizeof(double))
    cdef Strided rows = Strided(<const char*>gaps, STRIP * sizeof(double), sizeof(double))
    cdef Accumulators product
    cdef int r, v
    micro_kernel(False, count, STRIP_VECTORS, columns, rows, first + count, False, NULL, &product)
    for r in range(count):
        for v in range(STRIP_VECTORS):
            if out:
                store(out + (first + r) * STRIP + v * LANES, product.at[r][v])
            else:
                squares[v] = mul_add(product.at[r][v], product.at[r][v], squares[v])


cdef inline inlined whiten(
    const double* gaps, const double* factor, Py_ssize_t d, vec* squares, double* out
) noexcept nogil:
    """Multiply the rows by an upper triangular U (d, d). Store them in `out`, or if that is NULL, sum their squares."""
    cdef Py_ssize_t axis = 0
    while axis < d % AXES_AT_ONCE:
        whiten_axes(1, axis, gaps, factor, d, squares, out)
        axis += 1
    while axis < d:
        whiten_axes(AXES_AT_ONCE, axis, gaps, factor, d, squares, out)
        axis += AXES_AT_ONCE


cdef inline inlined add_scaled_square(const double* feature, double mean, double scale, vec* squares) noexcept nogil:
    cdef vec gap
    cdef int v
    for v in range(STRIP_VECTORS):
        gap = (load(feature + v * LANES) - splat(mean)) * splat(scale)
        squares[v] = mul_add(gap, gap, squares[v])


cdef inline inlined add_scaled_squares(
    const double* strip, const double* mean, const double* scales, Py_ssize_t d, vec* squares
) noexcept nogil:
    """squares += the sum over the features of (scale (x - mean))^2. Two running sums hide each other's latency."""
    cdef vec others[STRIP_VECTORS]
    cdef Py_ssize_t j = 0
    cdef int v
    for v in range(STRIP_VECTORS):
        others[v] = splat(0)
    while j + 1 < d:
        add_scaled_square(strip + j * STRIP, mean[j], scales[j], squares)
        add_scaled_square(strip + (j + 1) * STRIP, mean[j + 1], scales[j + 1], others)
        j += 2
    if j < d:
        add_scaled_square(strip + j * STRIP, mean[j], scales[j], squares)
    for v in range(STRIP_VECTORS):
        squares[v] = squares[v] + others[v]


cdef inline void normalise(
    double* scores, Py_ssize_t pitch, Py_ssize_t k, double* log_densities, double* labels
) noexcept nogil:
    """Turn k components' log weighted densities, `pitch` apart, into responsibilities. The first of equals is best."""
    cdef vec top[STRIP_VECTORS]
    cdef vec best[STRIP_VECTORS]
    cdef vec total[STRIP_VECTORS]
    cdef vec score
    cdef Py_ssize_t c
    cdef int v
    for v in range(STRIP_VECTORS):
        top[v] = load(scores + v * LANES)
        best[v] = splat(0)
        total[v] = splat(0)
    for c in range(1, k):
        for v in range(STRIP_VECTORS):
            score = load(scores + c * pitch + v * LANES)
            best[v] = vselect(less(top[v], score), splat(c), best[v])
            top[v] = vmax(score, top[v])
    for c in range(k):
        for v in range(STRIP_VECTORS):
            score = load(scores + c * pitch + v * LANES) - top[v]
            # A subnormal result would be slow wherever it went, so it is made 0.
            score = vexp(vselect(less(score, splat(-680)), splat(-1000), score))
            store(scores + c * pitch + v * LANES, score)
            total[v] = total[v] + score
    for v in range(STRIP_VECTORS):
        store(labels + v * LANES, best[v])
        # The logarithm reads bits, so the last term carries a NaN past it.
        store(log_densities + v * LANES, mul_add(vlog2(total[v]), splat(M_LN2), top[v]) + (total[v] - total[v]))
        total[v] = splat(1) / total[v]
    for c in range(k):
        for v in range(STRIP_VECTORS):
            store(scores + c * pitch + v * LANES, load(scores + c * pitch + v * LANES) * total[v])
