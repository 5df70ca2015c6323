# Distances between listed pairs of rows, such as those that a bound could not rule out. Each pair has a lane and
# the micro-tile's arithmetic, so its key has the very bits that a block would give it.

from fastml._kernels.arrays.rows cimport Rows, Word
from fastml._kernels.base.narrow cimport load_either, transpose, value_of
from fastml._kernels.base.scalar cimport CACHE_LINE, inlined, prefetch
from fastml._kernels.base.simd cimport LANES, load, splat, vec
from fastml._kernels.distance.metric_kernel cimport Step, accumulate


cdef enum:
    MOST_LANES = 8
    MOST_PAIRS = 16
    MOST_PREFETCHED_LINES = 9  # the hardware follows a longer row by itself


cdef inline void prefetch_rows(Rows rows, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    """Listed rows are far apart, where the hardware cannot guess them."""
    cdef Py_ssize_t j, line, n_lines = min(rows.stride // CACHE_LINE + 1, <Py_ssize_t>MOST_PREFETCHED_LINES)
    for j in range(start, end):
        for line in range(n_lines):
            prefetch(rows.data + index[j] * rows.stride + CACHE_LINE * line)


cdef inline inlined sum_pairs(
    Step step, bint x_floats, bint y_floats, const char** x, const char** y, Py_ssize_t d, int n_vectors, vec* keys
) noexcept nogil:
    """Transpose squares of the rows, so that each lane adds its own terms in feature order.

    Differences are taken first, which leaves one square to transpose. A product is rounded only as it is added.
    """
    cdef vec left[MOST_LANES]
    cdef vec right[MOST_LANES]
    cdef vec totals[2]  # two sums hide each other's latency
    cdef double last_left[MOST_LANES][MOST_PAIRS]
    cdef double last_right[MOST_LANES][MOST_PAIRS]
    cdef Py_ssize_t k = 0, last
    cdef int j, v
    totals[0] = totals[1] = splat(0)
    while k + LANES <= d:
        for v in range(2):
            if v < n_vectors:
                for j in range(LANES):
                    left[j] = load_either(x_floats, x[v * LANES + j], k)
                    right[j] = load_either(y_floats, y[v * LANES + j], k)
                    if step != Step.PRODUCT:
                        left[j], right[j] = left[j] - right[j], splat(0)
                transpose(left, sizeof(double))
                if step == Step.PRODUCT:
                    transpose(right, sizeof(double))
                for j in range(LANES):
                    accumulate(step, left[j], right[j], totals + v)
        k += LANES
    for last in range(d - k):  # all are written before any is read, so that the reads wait for the writes only once
        for j in range(2 * LANES):
            last_left[last][j] = value_of(x_floats, x[j], k + last)
            last_right[last][j] = value_of(y_floats, y[j], k + last)
    for last in range(d - k):
        for v in range(2):
            accumulate(step, load(last_left[last] + v * LANES), load(last_right[last] + v * LANES), totals + v)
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
