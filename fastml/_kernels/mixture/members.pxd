# The sums of the maximisation step, over the rows of a block that one component has a share in. The lanes hold
# features, so rows in which it has no share cost nothing.

from libc.stdint cimport int64_t

from fastml._kernels.base.scalar cimport ceil_div, inlined
from fastml._kernels.base.simd cimport LANES, bits, ivec, less, load, mul_add, splat, store, vec
from fastml._kernels.linalg.matmul cimport Strided
from fastml._kernels.linalg.micro_kernel cimport Accumulators, micro_kernel
from fastml._kernels.linalg.patch cimport add_to


cdef extern from "lanes.h" nogil:
    ivec lane_numbers()
    void store_chosen(int64_t* p, unsigned chosen, ivec v)
    int count_lanes(unsigned chosen)


cdef struct Members:
    const double* rows  # of the whole block, `padded_d` apart
    const double* shares  # the responsibility for each of them
    int64_t* listed  # those that count
    Py_ssize_t count
    const double* origin  # (padded_d,)
    Py_ssize_t padded_d


cdef inline Py_ssize_t list_members(const double* shares, Py_ssize_t n_rows, int64_t* listed) noexcept nogil:
    """A component counts for 2e-15 rows at least. So a share below 1e-35 is lost in the rounding of its sums."""
    cdef Py_ssize_t v, count = 0
    cdef unsigned chosen
    for v in range(ceil_div(n_rows, LANES)):
        chosen = bits(less(splat(1e-35), load(shares + v * LANES)))
        store_chosen(listed + count, chosen, lane_numbers() + v * LANES)
        count += count_lanes(chosen)
    while count and listed[count - 1] >= n_rows:
        count -= 1
    return count


cdef inline inlined add_features(
    int width, Py_ssize_t first, Members members, double* total, double* sums, double* squares, double* gaps,
    double* weighed
) noexcept nogil:
    """Add up r, r z and r z^2, where z is a row less the origin, for `width` vectors of features from the `first`.

    If `gaps` is not NULL, z and r z are stored in place of the squares.
    """
    cdef vec origin[4]
    cdef vec linear[4]
    cdef vec quadratic[4]
    cdef vec gap, part
    cdef double share, count = 0
    cdef const double* row
    cdef Py_ssize_t m
    cdef int v
    for v in range(width):
        origin[v] = load(members.origin + first + v * LANES)
        linear[v] = splat(0)
        quadratic[v] = splat(0)
    for m in range(members.count):
        row = members.rows + members.listed[m] * members.padded_d + first
        share = members.shares[members.listed[m]]
        count += share
        for v in range(width):
            gap = load(row + v * LANES) - origin[v]
            part = gap * splat(share)
            linear[v] = linear[v] + part
            if gaps:
                store(gaps + m * members.padded_d + first + v * LANES, gap)
                store(weighed + m * members.padded_d + first + v * LANES, part)
            else:
                quadratic[v] = mul_add(part, gap, quadratic[v])
    if first == 0:
        total[0] += count
    for v in range(width):
        add_to(sums + first + v * LANES, linear[v])
        if not gaps:
            add_to(squares + first + v * LANES, quadratic[v])


cdef inline inlined add_moments(
    Members members, double* total, double* sums, double* squares, double* gaps, double* weighed
) noexcept nogil:
    """`add_features` for all of them."""
    cdef Py_ssize_t first = 0
    while first < members.padded_d:
        if first + 4 * LANES <= members.padded_d:
            add_features(4, first, members, total, sums, squares, gaps, weighed)
            first += 4 * LANES
        elif first + 2 * LANES <= members.padded_d:
            add_features(2, first, members, total, sums, squares, gaps, weighed)
            first += 2 * LANES
        else:
            add_features(1, first, members, total, sums, squares, gaps, weighed)
            first += LANES


cdef inline inlined add_tile(
    int width, const double* weighed, const double* gaps, Members members, double* products
) noexcept nogil:
    cdef Py_ssize_t pitch = members.padded_d
    cdef Strided left = Strided(<const char*>weighed, sizeof(double), pitch * sizeof(double))
    cdef Strided right = Strided(<const char*>gaps, pitch * sizeof(double), sizeof(double))
    cdef Accumulators product
    cdef int r, v
    micro_kernel(False, LANES, width, left, right, members.count, False, NULL, &product)
    for r in range(LANES):
        for v in range(width):
            add_to(products + r * pitch + v * LANES, product.at[r][v])


cdef inline void add_products(
    Members members, const double* gaps, const double* weighed, double* products
) noexcept nogil:
    """Add r z z' to the upper triangle of `products` (padded_d, padded_d)."""
    cdef Py_ssize_t top = 0, left, side = members.padded_d
    while top < side:
        left = top
        while left < side:
            if left + 3 * LANES <= side:
                add_tile(3, weighed + top, gaps + left, members, products + top * side + left)
            elif left + 2 * LANES == side:
                add_tile(2, weighed + top, gaps + left, members, products + top * side + left)
            else:
                add_tile(1, weighed + top, gaps + left, members, products + top * side + left)
            left += 3 * LANES
        top += LANES
