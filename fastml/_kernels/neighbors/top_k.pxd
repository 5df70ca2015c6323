# One row's nearest columns so far. Among equal distances the lowest index is the nearer.
#
#     begin(&best, distances, indices, k, radius, finish)
#     offer(&best, key, index)  # or offer_all, any number of times
#     close(&best)
#
# The k places start out holding (radius, no index), so the list is always full, and a column enters by displacing the
# farthest. With k = 0, every column within the radius is a match, and is appended to arrays that grow.

from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY
from libc.stdlib cimport realloc

from fastml._kernels.base.heap cimport GREATEST_ON_TOP, pop_top, sift_down
from fastml._kernels.base.scalar cimport inlined, lowest_bit
from fastml._kernels.base.simd cimport LANES, at_most, bits, less, load, splat, vec, vmin
from fastml._kernels.distance.metric_kernel cimport Finish, distance_of, widest_key

cdef enum:
    LONGEST_SORTED = 24  # a list up to this long is kept in order by insertion; a longer one is a heap until `close`
    FIRST_CAPACITY = 8  # of the arrays of matches; a power of two
    OUT_OF_MEMORY = -1  # in place of the count of matches


cdef struct Nearest:
    double* distances
    Py_ssize_t* indices
    Py_ssize_t k
    Py_ssize_t count  # of matches, if k is 0
    double radius  # the farthest distance that can still enter
    double limit  # the same as a key
    Finish finish
    bint counting  # matches are counted, and not kept


cdef inline bint found(Py_ssize_t index) noexcept nogil:
    """Whether a place in the list holds a column."""
    return index != PY_SSIZE_T_MAX


cdef inline void begin(
    Nearest* best, double* distances, Py_ssize_t* indices, Py_ssize_t k, double radius, Finish finish
) noexcept nogil:
    cdef Py_ssize_t i
    best[0] = Nearest(
        distances=distances,
        indices=indices,
        k=k,
        count=0,
        radius=radius,
        limit=widest_key(finish, radius),
        finish=finish,
        counting=False,
    )
    for i in range(k):
        distances[i], indices[i] = radius, PY_SSIZE_T_MAX


cdef inline bint nearer(double distance, Py_ssize_t index, double other, Py_ssize_t other_index) noexcept nogil:
    return (distance < other) | ((distance == other) & (index < other_index))


cdef inline Py_ssize_t farthest_index(const Nearest* best) noexcept nogil:
    """The index that a column at exactly `radius` must be below to enter."""
    if best.k == 0:
        return PY_SSIZE_T_MAX
    return best.indices[best.k - 1 if best.k <= LONGEST_SORTED else 0]


cdef inline bint grow(Nearest* best, Py_ssize_t capacity) noexcept nogil:
    """Return whether there was memory. Either way the arrays are still the caller's to free."""
    cdef void* grown = realloc(best.distances, capacity * sizeof(double))
    if grown == NULL:
        return False
    best.distances = <double*>grown
    grown = realloc(best.indices, capacity * sizeof(Py_ssize_t))
    if grown == NULL:
        return False
    best.indices = <Py_ssize_t*>grown
    return True


cdef inline void append(Nearest* best, double distance, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t count = best.count
    if best.counting:
        best.count += 1
        return
    if count == OUT_OF_MEMORY:
        return
    # The capacity doubles, so the arrays are full when the count is a power of two.
    cdef bint full = count == 0 or (count >= FIRST_CAPACITY and count & (count - 1) == 0)
    if full and not grow(best, max(<Py_ssize_t>FIRST_CAPACITY, 2 * count)):
        best.count = OUT_OF_MEMORY
        return
    best.distances[count], best.indices[count] = distance, index
    best.count = count + 1


cdef inline inlined insert(Nearest* best, double distance, Py_ssize_t index) noexcept nogil:
    """`offer` for a finished distance."""
    cdef double* distances = best.distances
    cdef Py_ssize_t* indices = best.indices
    cdef Py_ssize_t hole = best.k - 1
    if not nearer(distance, index, best.radius, farthest_index(best)):
        return
    if best.k == 0:
        append(best, distance, index)
        return
    if best.k <= LONGEST_SORTED:
        while hole and nearer(distance, index, distances[hole - 1], indices[hole - 1]):
            distances[hole], indices[hole] = distances[hole - 1], indices[hole - 1]
            hole -= 1
        distances[hole], indices[hole] = distance, index
        best.radius = distances[best.k - 1]
    else:
        sift_down(GREATEST_ON_TOP, distances, indices, best.k, 0, distance, index)
        best.radius = distances[0]
    best.limit = widest_key(best.finish, best.radius)


cdef inline inlined offer(Nearest* best, double key, Py_ssize_t index) noexcept nogil:
    """Let a column in if it is near enough. A key of NaN never is."""
    if key <= best.limit:
        insert(best, distance_of(best.finish, key), index)


cdef inline void close(Nearest* best) noexcept nogil:
    """Leave the k nearest in order."""
    cdef Py_ssize_t size
    if best.k > LONGEST_SORTED:
        for size in range(best.k, 1, -1):
            pop_top(GREATEST_ON_TOP, best.distances, best.indices, size)


cdef inline bint any_at_most(const double* keys, double limit) noexcept nogil:
    """Among four vectors."""
    cdef vec least = splat(INFINITY)
    cdef int v
    for v in range(4):
        least = vmin(load(keys + v * LANES), least)
    return bits(at_most(least, splat(limit))) != 0


cdef inline inlined offer_all(
    Nearest* best, const double* keys, Py_ssize_t count, const Py_ssize_t* indices
) noexcept nogil:
    """Offer keys, reading whole vectors. Null `indices` stand for 0, 1, 2..."""
    cdef Py_ssize_t start = 0, j
    cdef unsigned hits
    while start < count:
        while indices == NULL and start + 4 * LANES < count and not any_at_most(keys + start, best.limit):
            start += 4 * LANES
        if indices == NULL and found(farthest_index(best)):  # in rising order, a tie comes too late
            hits = bits(less(load(keys + start), splat(best.limit)))
        else:
            hits = bits(at_most(load(keys + start), splat(best.limit)))
        while hits:
            j = start + lowest_bit(hits)
            if j < count:
                offer(best, keys[j], indices[j] if indices else j)
            hits &= hits - 1
        start += LANES
