"""Lower bounds on squared distances, as |x|^2 + |y|^2 - 2 x.y with the product taken in 16-bit integers.

Each row is taken about a central point, divided by a scale of its own that gives it the length R, and rounded to whole
levels. So an outlier costs no other row any precision, and by Cauchy and Schwarz every sum fits in 32 bits. Rounding
moves a row by at most h = sqrt(d) / 2, and so a product of levels by at most h (2 R + h): the doubt.

Rows are converted as they are read, so nothing is stored.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport int16_t, int32_t

from fastml._kernels.arrays.rows cimport Rows, Word, read
from fastml._kernels.base.narrow cimport PANEL, STRIPE, load_either, load_floats, load_int32s, splat32, value_of
from fastml._kernels.base.scalar cimport ceil_div, inlined
from fastml._kernels.base.shorts cimport short_dot, store_shorts
from fastml._kernels.base.simd cimport LANES, lane, lane_sum, load, mul_add, splat, store, vec, vmax
from fastml._kernels.base.vmath cimport vround
from fastml._kernels.distance.metric_kernel cimport Step
from fastml._kernels.distance.micro_tile cimport MOST_PANEL, MOST_STRIPE
from fastml._kernels.distance.tile cimport PointTile, Workspace

cdef enum:
    LENGTH = 32_000  # R
    MOST_FEATURES = 100_000_000  # (R + h)^2 stays within 31 bits
    CENTRE_SAMPLE = 15  # rows
    WORD = 4  # bytes: two levels, or a float


cdef double SLACK = 1e-6  # of a squared length: covers all the rounding in floating point
cdef double GREATEST_SQUARE = 1e36  # a squared length must be within this factor of 1, to be kept as a float


cdef object rough_median(Rows rows):
    """A point amid the rows, which outliers do not move."""
    cdef double[:, ::1] sample = np.empty((CENTRE_SAMPLE, rows.d))
    cdef const double* row
    cdef Py_ssize_t i, k
    for i in range(CENTRE_SAMPLE):
        row = read(rows, i * rows.n // CENTRE_SAMPLE, &sample[i, 0])
        for k in range(rows.d):
            sample[i, k] = row[k] if row[k] == row[k] else 0
    return np.sort(sample, axis=0)[CENTRE_SAMPLE // 2]


cdef inline inlined shorten(bint floats, const char* row, const double* centre, Py_ssize_t d, char* out) noexcept nogil:
    """`out` may be the row's own memory, since each write stays behind the reads."""
    cdef Py_ssize_t k, v, n_vectors = d // LANES
    cdef int16_t* levels = <int16_t*>out
    cdef float* ending = <float*>out + ceil_div(d, 2)
    cdef vec gaps, even = splat(0), odd = splat(0)  # two sums hide each other's latency
    for v in range(n_vectors):
        gaps = load_either(floats, row, v * LANES) - load(centre + v * LANES)
        even, odd = odd, mul_add(gaps, gaps, even)
    cdef double square = lane_sum(even + odd)
    for k in range(n_vectors * LANES, d):
        square += (value_of(floats, row, k) - centre[k]) ** 2
    cdef bint in_range = 1 / GREATEST_SQUARE < square < GREATEST_SQUARE
    cdef float scale = <float>(sqrt(square) / <double>LENGTH)
    cdef double factor = 1 / <double>scale
    if in_range:
        for v in range(n_vectors):
            gaps = load_either(floats, row, v * LANES) - load(centre + v * LANES)
            store_shorts(levels + v * LANES, vround(gaps * factor))
        for k in range(n_vectors * LANES, d):
            levels[k] = <int16_t>lane(vround(splat((value_of(floats, row, k) - centre[k]) * factor)), 0)
    for k in range(d if in_range else 0, d + d % 2):
        levels[k] = 0
    ending[0] = scale
    ending[1] = <float>(square * (1 - SLACK)) if in_range else NAN


cdef class ShortRows(Rows):
    """A row is its levels, padded to a whole word, then its scale, and its squared length or NaN."""

    cdef Rows source
    cdef const double[::1] centre

    def __init__(self, Rows source, centre):
        self.source = source
        self.centre = centre
        self.n, self.d = source.n, source.d

    cdef Py_ssize_t room(self, Word word) noexcept nogil:
        return max(self.source.room(Word.FLOATS), (ceil_div(self.d, 4) + 1) * <Py_ssize_t>sizeof(double))

    cdef void fetch(
        self, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count, Word word, char* buffer, const char** rows
    ) noexcept nogil:
        cdef Py_ssize_t i, room = ShortRows.room(self, word)
        cdef bint floats = not self.source.room(Word.FLOATS)  # float32 is read in place
        for i in range(count):
            self.source.fetch(index, start + i, 1, Word.FLOATS if floats else Word.DOUBLES, buffer, rows + i)
            if floats:
                shorten(True, rows[i], &self.centre[0], self.d, buffer)
            else:
                shorten(False, rows[i], &self.centre[0], self.d, buffer)
            rows[i] = buffer
            buffer += room


cdef inline inlined multiply_stripe(
    int height, Py_ssize_t depth, const char** rows, const char* panel, Py_ssize_t pitch, double* out, Py_ssize_t stride
) noexcept nogil:
    """So many rows against a panel, as in micro_tile.pxd. A vector of products lies where its two of keys will."""
    cdef vec totals[MOST_STRIPE][MOST_PANEL]
    cdef vec y[MOST_PANEL]
    cdef vec x
    cdef Py_ssize_t k
    cdef int r, c
    for r in range(height):
        for c in range(PANEL):
            totals[r][c] = splat(0)
    for k in range(depth):
        for c in range(PANEL):
            y[c] = load(panel + k * pitch + c * sizeof(vec))
        for r in range(height):
            x = splat32((<const int32_t*>rows[r])[k])
            for c in range(PANEL):
                totals[r][c] = short_dot(x, y[c], totals[r][c])
    for r in range(height):
        for c in range(PANEL):
            store(out + r * stride + 2 * c * LANES, totals[r][c])


cdef inline void bound_row(
    const float* ending, const float* scales, const float* squares, double doubt, double* keys
) noexcept nogil:
    """Turn a row's products with a panel into keys, given its own scale and square, and the columns'."""
    cdef vec products, key, scale = splat(-2.0 * ending[0]), square = splat(ending[1])
    cdef int v, j
    for v in range(2 * PANEL - 1, -1, -1):  # backward, as an even vector of keys covers the next one's products
        j = v * LANES
        products = load_int32s(<int32_t*>(keys + v // 2 * 2 * LANES) + v % 2 * LANES) + doubt
        key = mul_add(products * load_floats(scales + j), scale, load_floats(squares + j) + square)
        store(keys + j, vmax(key, splat(-INFINITY)))


cdef class ShortTile(PointTile):
    """A row whose length is out of range, or undefined, has keys of minus infinity."""

    def __init__(self, Rows X not None, Rows Y not None):
        if X.d != Y.d or not 0 < X.d <= MOST_FEATURES or not Y.n:
            raise ValueError("These rows do not suit the tile of 16-bit levels.")
        cdef double moved = sqrt(X.d) / 2
        centre = rough_median(Y)
        self.X, self.Y = ShortRows(X, centre), ShortRows(Y, centre)
        self.doubt = moved * (2 * LENGTH + moved) * (1 + SLACK)
        self.spec.step = Step.SQUARE8  # for its cost
        self.spec.depth = ceil_div(X.d, 2)
        self.configure(Word.DOT_ROWS, Word.DOT_COLUMNS, WORD, self.spec.depth + 2)

    cdef void fill(self, Workspace* workspace, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef const char** rows = workspace.row_words + first
        cdef Py_ssize_t p, r, pitch = workspace.pitch, stride = workspace.stride, depth = self.spec.depth
        cdef Py_ssize_t n_panels = ceil_div(workspace.columns.count, self.panel_columns)
        cdef const char* panel
        cdef const float* scales
        cdef const float* squares
        cdef double* keys
        for p in range(n_panels):
            panel = workspace.panels + p * self.n_words * pitch
            keys = workspace.block + p * self.panel_columns
            if count == STRIPE:
                multiply_stripe(STRIPE, depth, rows, panel, pitch, keys, stride)
            else:
                for r in range(count):
                    multiply_stripe(1, depth, rows + r, panel, pitch, keys + r * stride, stride)
        for p in range(n_panels):  # in a loop of its own, or its constants would take registers from the products
            panel = workspace.panels + p * self.n_words * pitch
            scales, squares = <const float*>(panel + depth * pitch), <const float*>(panel + (depth + 1) * pitch)
            keys = workspace.block + p * self.panel_columns
            for r in range(count):
                bound_row(<const float*>rows[r] + depth, scales, squares, self.doubt, keys + r * stride)
        self.pad_block(workspace, count)

    cdef double shortfall(self, const Workspace* workspace, const char* row, Py_ssize_t column) noexcept nogil:
        """The most by which a finite key is below the true one, for a row as it was taken and a column in hand."""
        cdef size_t place = column - workspace.columns.start, across = 2 * LANES * PANEL
        cdef const char* panel = workspace.panels + place // across * self.n_words * workspace.pitch
        cdef const char* scales = panel + self.spec.depth * workspace.pitch
        cdef double x = (<const float*>row)[self.spec.depth], y = (<const float*>scales)[place % across]
        return 4 * self.doubt * x * y + 4 * SLACK * LENGTH * LENGTH * (x * x + y * y)
