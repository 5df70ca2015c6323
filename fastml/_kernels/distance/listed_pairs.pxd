# Distances between listed pairs of rows, such as those that a bound could not rule out. Each pair has a lane and
# the micro-tile's arithmetic, so its key has the very bits that a block would give it.

from fastml._kernels.arrays.rows cimport Rows, Word
from fastml._kernels.base.narrow cimport load_either, transpose, value_of
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, inlined, prefetch
from fastml._kernels.base.simd cimport LANES, load, splat, vec
from fastml._kernels.distance.metric_kernel cimport Step, accumulate


cdef enum:
    MOST_LANES = 8
    MOST_PREFETCHED_LINES = 33  # the hardware follows a longer row by itself


cdef inline void prefetch_rows(Rows rows, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    """Listed rows are far apart, where the hardware cannot guess them."""
    cdef Py_ssize_t j, line, n_lines = min(rows.stride // CACHE_LINE + 1, <Py_ssize_t>MOST_PREFETCHED_LINES)
    for j in range(start, end):
        for line in range(n_lines):
            prefetch(rows.data + index[j] * rows.stride + CACHE_LINE * line)


cdef inline inlined sum_pairs(
    Step step, bint x_floats, bint y_floats, const char** x, const char** y, Py_ssize_t d, int n_vectors, vec* keys
) noexcept nogil:
    """Subtract along the rows, then transpose, so that each lane adds its own differences in feature order."""
    cdef vec gaps[MOST_LANES]
    cdef vec totals[2]  # two sums hide each other's latency
    cdef double last_gaps[MOST_LANES]
    cdef Py_ssize_t k = 0
    cdef int j, v
    totals[0] = totals[1] = splat(0)
    while k + LANES <= d:
        for v in range(2):
            if v < n_vectors:
                for j in range(LANES):
                    gaps[j] = load_either(x_floats, x[v * LANES + j], k) - load_either(y_floats, y[v * LANES + j], k)
                transpose(gaps, sizeof(double))
                for j in range(LANES):
                    accumulate(step, gaps[j], splat(0), totals + v)
        k += LANES
    for k in range(k, d):
        for v in range(2):
            if v < n_vectors:
                for j in range(LANES):
                    last_gaps[j] = value_of(x_floats, x[v * LANES + j], k) - value_of(y_floats, y[v * LANES + j], k)
                accumulate(step, load(last_gaps), splat(0), totals + v)
    keys[0], keys[1] = totals[0], totals[1]


cdef inline inlined measure_listed_pairs(
    Step step, Word x_word, Word y_word, const char** x, const char** y, Py_ssize_t d, Py_ssize_t count, vec* keys
) noexcept nogil:
    """The first `count` of 2 LANES pairs (x[j], y[j]), into two vectors. Each side is FLOATS or DOUBLES."""
    cdef int n_vectors = 2 if count > LANES else 1
    if x_word == Word.FLOATS and y_word == Word.FLOATS:
        sum_pairs(step, True, True, x, y, d, n_vectors, keys)
    elif x_word == Word.FLOATS:
        sum_pairs(step, True, False, x, y, d, n_vectors, keys)
    elif y_word == Word.FLOATS:
        sum_pairs(step, False, True, x, y, d, n_vectors, keys)
    else:
        sum_pairs(step, False, False, x, y, d, n_vectors, keys)


cdef inline inlined multiply_listed_pairs(
    bint floats, const char** x, const char** y, Py_ssize_t d, Py_ssize_t count, vec* keys
) noexcept nogil:
    """The same for products, with both sides FLOATS or both DOUBLES.

    The product of two floats is exact, so it can be taken along the rows. Doubles are transposed first.
    """
    cdef vec left[MOST_LANES]
    cdef vec right[MOST_LANES]
    cdef vec total
    cdef double last_left[MOST_LANES]
    cdef double last_right[MOST_LANES]
    cdef Py_ssize_t k, v
    cdef int j
    for v in range(ceil_div(count, LANES)):
        total = splat(0)
        k = 0
        while k + LANES <= d:
            for j in range(LANES):
                left[j], right[j] = load_either(floats, x[j], k), load_either(floats, y[j], k)
                if floats:
                    left[j], right[j] = left[j] * right[j], splat(1)
            transpose(left, sizeof(double))
            if not floats:
                transpose(right, sizeof(double))
            for j in range(LANES):
                accumulate(Step.PRODUCT, left[j], right[j], &total)
            k += LANES
        for k in range(k, d):
            for j in range(LANES):
                last_left[j], last_right[j] = value_of(floats, x[j], k), value_of(floats, y[j], k)
            accumulate(Step.PRODUCT, load(last_left), load(last_right), &total)
        keys[v] = total
        x += LANES
        y += LANES
