# Points and centres rounded to 16 bits a feature. Integer products of these codes bound their distances.
#
# In steps of the grid and about its origin, let P project onto the ball of radius RADIUS. The code of x is P x rounded,
# which moves it by r(x), and its excess is e(x) = |x - P x|. A projection brings no two points farther apart, so
#
#     |code(x) - code(c)| - r(x) - r(c)  <=  d(x, c)  <=  |code(x) - code(c)| + r(x) + r(c) + e(x) + e(c).
#
# An outlier among the centres therefore loosens no bound but its own. Within the ball, half of a squared distance
# fits in 31 bits, whatever the number of features.

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int16_t, int32_t, int64_t

from fastml._kernels.base.floats cimport fvec
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.base.shorts cimport store_shorts
from fastml._kernels.base.simd cimport LANES, equal, iota, lane_sum, load, mul_add, splat, vec, vselect
from fastml._kernels.base.vmath cimport vround


cdef extern from "floats.h" nogil:
    """
    PRIMITIVE fvec words_to_floats(vec v) { return __builtin_convertvector((wvec)v, fvec); }
    PRIMITIVE fvec with_bits(fvec v, int32_t kept, vec set) { return (fvec)(((wvec)v & kept) | (wvec)set); }
    """
    fvec words_to_floats(vec v)  # from 32-bit integers
    fvec with_bits(fvec v, int32_t kept, vec set)  # (v & kept) | set
    fvec fvsqrt(fvec v)


cdef enum:
    RADIUS = 32000  # rounding leaves a code within 32767 of the origin, for up to two million features
    LEVEL_MULTIPLE = 8  # a code's levels are written in whole vectors


cdef struct ShortGrid:
    Py_ssize_t d
    const double* origin  # (d,), and zero to the end of its last vector
    double per_step


cdef struct ShortCode:  # its levels follow it
    int32_t half_norm  # |code|^2 / 2, rounded up
    float residual  # r(x), and for a point e(x) too


cdef inline Py_ssize_t code_bytes(Py_ssize_t d) noexcept nogil:
    return sizeof(ShortCode) + round_up(d, LEVEL_MULTIPLE) * sizeof(int16_t)


cdef inline const int32_t* words_of(const ShortCode* code) noexcept nogil:
    """Its levels, two to a word."""
    return <const int32_t*>(code + 1)


cdef inline double round_row(
    const ShortGrid* grid, const double* row, vec tail, double factor, ShortCode* code
) noexcept nogil:
    """Round factor x (row - origin), and return its squared length. If that exceeds RADIUS^2, the code is void.

    `tail` is what the row has beyond its whole vectors.
    """
    cdef vec x, level, squares = splat(0), norm = splat(0), gaps = splat(0)
    cdef Py_ssize_t v, n_whole = grid.d // LANES
    cdef const double* origin = grid.origin
    for v in range(ceil_div(grid.d, LANES)):
        x = ((load(row + v * LANES) if v < n_whole else tail) - load(origin + v * LANES)) * factor
        level = vround(x)
        store_shorts(<int16_t*>(code + 1) + v * LANES, level)
        squares = mul_add(x, x, squares)
        norm = mul_add(level, level, norm)
        gaps = mul_add(x - level, x - level, gaps)
    code.half_norm = <int32_t>((<int64_t>min(lane_sum(norm), 2.0 ** 31) + 1) >> 1)
    code.residual = <float>(sqrt(lane_sum(gaps)) * (1 + 1e-6) + 1e-3)  # with the rounding in these sums
    return lane_sum(squares)


cdef inline float encode(const ShortGrid* grid, const double* row, double sign, ShortCode* code) noexcept nogil:
    """Write a row's code, with its levels times `sign`, and return its excess."""
    cdef vec tail = splat(0)
    cdef Py_ssize_t j, first = grid.d // LANES * LANES
    for j in range(first, grid.d):
        tail = vselect(equal(iota(), splat(j - first)), splat(row[j]), tail)
    cdef double squares = round_row(grid, row, tail, sign * grid.per_step, code)
    if squares <= <double>RADIUS * RADIUS:
        return 0
    cdef double length = sqrt(squares)
    round_row(grid, row, tail, sign * grid.per_step * (RADIUS / length), code)
    return <float>(length * (1 + 1e-6) - RADIUS) if length < 1e30 else INFINITY
