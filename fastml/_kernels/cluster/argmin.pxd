# The least key of each column, with the columns in the lanes. Of equal keys the first row wins.
# Row numbers are held as doubles, so that one comparison selects both the key and its row.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fastml._kernels.base.narrow cimport PANEL
from fastml._kernels.base.scalar cimport inlined
from fastml._kernels.base.simd cimport LANES, less, load, splat, vec, vmax, vmin, vselect
from fastml._kernels.distance.metric_kernel cimport Step, accumulate


cdef enum:
    ARGMIN_VECTORS = 4  # vectors of columns taken together, to hide each other's latency


cdef inline inlined least_keys(
    const double* keys, Py_ssize_t stride, Py_ssize_t n_rows, vec* least, vec* second_least, vec* argmin
) noexcept nogil:
    """Reduce a block of keys, (n_rows, stride), to ARGMIN_VECTORS of each result. `second_least` may be null."""
    cdef vec key, row = splat(0)
    cdef Py_ssize_t r
    cdef int v
    for v in range(ARGMIN_VECTORS):
        least[v] = splat(INFINITY)
        argmin[v] = splat(0)
        if second_least:
            second_least[v] = splat(INFINITY)
    for r in range(n_rows):
        for v in range(ARGMIN_VECTORS):
            key = load(keys + r * stride + v * LANES)
            argmin[v] = vselect(less(key, least[v]), row, argmin[v])
            if second_least:
                second_least[v] = vmin(vmax(key, least[v]), second_least[v])
            least[v] = vmin(key, least[v])
        row = row + 1.0


cdef inline inlined nearest_in_panel(
    Py_ssize_t d, const double* centres, const int32_t* numbers, Py_ssize_t k, const double* panel, vec* nearest
) noexcept nogil:
    """The tile's squared distances and their argmin at once, so that no key is stored.

    `centres` is (k, d), `panel` is (d, PANEL * LANES), and `nearest` receives PANEL vectors. They hold the
    centres' `numbers`, (k,), where null stands for 0, 1, 2...
    """
    cdef vec keys[PANEL]
    cdef vec least[PANEL]
    cdef vec argmin[PANEL]
    cdef vec x, row
    cdef Py_ssize_t r, j
    cdef int v
    for v in range(PANEL):
        least[v] = splat(INFINITY)
        argmin[v] = splat(numbers[0] if numbers else 0)
    for r in range(k):
        row = splat(numbers[r] if numbers else r)
        for v in range(PANEL):
            keys[v] = splat(0)
        for j in range(d):
            x = splat(centres[r * d + j])
            for v in range(PANEL):
                accumulate(Step.SQUARE, x, load(panel + (j * PANEL + v) * LANES), &keys[v])
        for v in range(PANEL):
            argmin[v] = vselect(less(keys[v], least[v]), row, argmin[v])
            least[v] = vmin(keys[v], least[v])
    for v in range(PANEL):
        nearest[v] = argmin[v]
