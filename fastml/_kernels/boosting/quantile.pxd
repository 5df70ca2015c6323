# A quantile by selection (Hoare, 1961, "Algorithm 65: Find"), in time proportional to the count on average.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from fastml._kernels.base.random cimport random_below


cdef inline Py_ssize_t move_below(
    double* values, double* weights, Py_ssize_t start, Py_ssize_t end, double pivot, bint or_equal, double* weight
) noexcept nogil:
    """Move the values below the pivot to the front, find their weight, and return where they end."""
    cdef Py_ssize_t i, front = start
    cdef double value
    for i in range(start, end):
        value = values[i]
        values[i] = values[front]
        values[front] = value
        if weights:
            weights[i], weights[front] = weights[front], weights[i]
        front += (value < pivot) | (or_equal & (value == pivot))
    weight[0] = 0 if weights else front - start
    if weights:
        for i in range(start, front):
            weight[0] += weights[i]
    return front


cdef inline double select(double* values, double* weights, Py_ssize_t count, double wanted) noexcept nogil:
    """The least value that, with those below it, weighs at least `wanted`. Null weights are all 1."""
    cdef Py_ssize_t start = 0, end = count, middle
    cdef uint64_t state = 0
    cdef double pivot, weight
    while True:
        pivot = values[start + random_below(&state, end - start)]
        middle = move_below(values, weights, start, end, pivot, False, &weight)
        if middle > start and weight >= wanted:
            end = middle
            continue
        wanted -= weight
        start = move_below(values, weights, middle, end, pivot, True, &weight)
        if weight >= wanted or start == end or start == middle:
            return pivot
        wanted -= weight


cdef inline double quantile_of(double* values, double* weights, Py_ssize_t count, double level) noexcept nogil:
    """Without weights it lies between two neighbours, as NumPy's does. Both arrays are reordered."""
    cdef double total = 0, above = INFINITY
    cdef Py_ssize_t i, n_up_to = 0
    if weights:
        for i in range(count):
            total += weights[i]
        return select(values, weights, count, level * total * (1 - 1e-12))
    cdef double position = level * (count - 1)
    cdef Py_ssize_t rank = <Py_ssize_t>position
    cdef double below = select(values, NULL, count, rank + 1)
    for i in range(count):
        n_up_to += values[i] <= below
        above = min(above, values[i] if values[i] > below else INFINITY)
    if n_up_to > rank + 1 or n_up_to == count:
        return below
    return below + (position - rank) * (above - below)
