# How a search by brute force is cut into bands of rows, and the order in which a band meets the columns.

from fastml._kernels.base.narrow cimport STRIPE
from fastml._kernels.base.scalar cimport ceil_div, round_up


cdef enum:
    SCATTERED_STRETCH = 512  # columns
    PART_ALIGNMENT = 64  # columns: whole panels of any tile


cdef struct Chunking:  # a chunk is a band of `height` rows by one of `n_parts` parts of the columns
    Py_ssize_t height
    Py_ssize_t part_width
    Py_ssize_t n_parts


cdef inline Chunking plan_chunks(
    Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t k, Py_ssize_t most_rows, int n_threads, bint filtered
) noexcept nogil:
    """Share out the rows, or if they are too few for the threads, the columns too.

    Each part of the columns finds its own k nearest, to be merged, so a part must be long beside k. Each band packs
    the columns anew. That weighs more beside a filter's cheap pairs, so its bands are not halved to even out the loads.
    """
    cdef Py_ssize_t n_bands = ceil_div(n_rows, most_rows), part_width = n_columns, n_wanted = 1
    if n_threads > 1:
        n_wanted = n_threads if n_rows < STRIPE or filtered else 2 * n_threads
    if n_bands < n_wanted and k and n_columns >= 8 * max(n_rows, 16 * k):
        part_width = round_up(ceil_div(n_columns, n_wanted // n_bands), PART_ALIGNMENT)
    else:
        n_bands = round_up(n_bands, n_wanted)
    return Chunking(
        height=min(most_rows, round_up(ceil_div(n_rows, n_bands), STRIPE)),
        part_width=part_width,
        n_parts=ceil_div(n_columns, part_width),
    )


cdef struct Home:  # the rows of a band that lie in one cell
    Py_ssize_t cell
    double group  # that they share, or MIXED
    double limit  # the greatest key that any of them would still take


cdef struct Route:  # a band's way over the columns of its chunk
    Py_ssize_t left, right  # the columns to be scanned next
    Py_ssize_t n_rows
    Py_ssize_t first_cell, n_passed  # cells are taken in a circle, from that of the first row
    # Without cells, the columns from `origin` up to `end` can be taken in so many stretches, `step` apart in a circle.
    Py_ssize_t origin, end, n_stretches, step


cdef inline Route scattered_route(Py_ssize_t left, Py_ssize_t right, Py_ssize_t n_rows) noexcept nogil:
    """Steps of the golden ratio soon pass near every column, so a row gets a tight limit even if they are sorted."""
    cdef Py_ssize_t n_stretches = ceil_div(right - left, SCATTERED_STRETCH), step = <Py_ssize_t>(0.618 * n_stretches)
    while gcd(step, n_stretches) != 1:
        step += 1
    return Route(0, 0, n_rows, 0, 0, left, right, n_stretches, step)


cdef inline Py_ssize_t gcd(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    while b:
        a, b = b, a % b
    return a
