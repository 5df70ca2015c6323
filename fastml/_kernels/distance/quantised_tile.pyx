"""Points rounded to 8 bits a feature, with the distance that each was moved: its residual.

The integer tile gives the exact distance between the rounded points. Where no point moved, that is the answer.
Otherwise it bounds the answer, and only pairs that the bounds cannot rule out are measured in float64.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, isnan, sqrt
from libc.stdint cimport int16_t, int32_t, uint8_t
from libc.string cimport memcpy

from fastml._kernels.arrays.rows cimport Rows, Word, pick, read
from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.narrow cimport VNNI
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.base.simd cimport LANES, lane_sum, load, mul_add, splat, store, vabs, vec, vmax, vmin
from fastml._kernels.base.vmath cimport vround
from fastml._kernels.distance.metric_kernel cimport Formula, Step
from fastml._kernels.distance.tile cimport PointTile

cnp.import_array()

cdef extern from "narrow.h":
    enum: BYTE_DOT

cdef enum:
    CHUNK = 256  # rows
    TOP_LEVEL = 255
    WORD_BYTES = 8
    NORM_BYTES = 8  # the two int32 that end a row of codes
    MOST_FEATURES = 16_000  # the integer sums stay within 32 bits

LEVELS_PER_WORD = 4 if BYTE_DOT else 2  # in the integer dot product


cdef inline const double* read_padded(Rows rows, Py_ssize_t i, double* buffer) noexcept nogil:
    """A row that can be read in whole vectors: past its end are the buffer's zeros."""
    cdef const double* row = read(rows, i, buffer)
    if rows.d % LANES and row != buffer:
        memcpy(buffer, row, rows.d * sizeof(double))
        return buffer
    return row


cdef struct FeatureRanges:  # what one worker has seen of each feature
    double* lows
    double* highs
    double* fractions  # sums of distances to the nearest integer: 0 for whole numbers, NaN if any is not finite
    double* row_buffer


cdef class RangeSurvey(Job):
    """One pass over rows of d features, padding included. It leaves the ranges of all of them in `ranges[0]`."""

    cdef Rows source
    cdef Py_ssize_t d
    cdef FeatureRanges* ranges

    def __init__(self, Rows source, Py_ssize_t d):
        cdef FeatureRanges* own
        cdef Py_ssize_t worker, k
        self.source = source
        self.d = d
        self.plan(source.n * d * 0.3)
        self.ranges = <FeatureRanges*>self.allocate(self.n_threads, sizeof(FeatureRanges))
        for worker in range(self.n_threads):
            own = self.ranges + worker
            own.lows = self.new_doubles(d)
            own.highs = self.new_doubles(d)
            own.fractions = <double*>self.allocate_zeros(d, sizeof(double))
            own.row_buffer = <double*>self.allocate_zeros(d, sizeof(double))
            for k in range(d):
                own.lows[k], own.highs[k] = INFINITY, -INFINITY
        with nogil:
            self.run(<Task>RangeSurvey.survey_chunk, ceil_div(source.n, CHUNK))
        for worker in range(1, self.n_threads):
            own = self.ranges + worker
            for k in range(d):
                self.ranges.lows[k] = min(self.ranges.lows[k], own.lows[k])
                self.ranges.highs[k] = max(self.ranges.highs[k], own.highs[k])
                self.ranges.fractions[k] += own.fractions[k]

    cdef void survey_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef FeatureRanges own = self.ranges[worker]
        cdef Py_ssize_t i, v, k, n_vectors = self.d // LANES
        cdef const double* row
        cdef vec x
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.source.n)):
            row = read_padded(self.source, i, own.row_buffer)
            for v in range(n_vectors):
                k = v * LANES
                x = load(row + k)
                store(own.lows + k, vmin(x, load(own.lows + k)))
                store(own.highs + k, vmax(x, load(own.highs + k)))
                store(own.fractions + k, vabs(x - vround(x)) + load(own.fractions + k))


cdef class Grid(Arena):
    """256 levels a feature, from the feature's lowest value, with one step for all features.

    `whole` says that the values are integers within 255 of those lows, so that the step is 1.
    """

    def __init__(self, Rows source not None):
        self.d = round_up(source.d, LANES)
        self.low = self.new_doubles(self.d)
        cdef RangeSurvey survey = RangeSurvey(source, self.d)
        cdef FeatureRanges seen = survey.ranges[0]
        cdef double spread = 0, farthest_low = 0, fractions = 0
        cdef Py_ssize_t k
        for k in range(self.d):
            self.low[k] = seen.lows[k]
            spread = max(spread, seen.highs[k] - seen.lows[k])
            farthest_low = max(farthest_low, fabs(seen.lows[k]))
            fractions += seen.fractions[k]
        cdef double magnitude = farthest_low + spread  # no value is larger
        self.whole = spread <= TOP_LEVEL and magnitude < 2.0 ** 50 and fractions == 0
        self.step = 1 if self.whole else spread / <double>TOP_LEVEL
        self.slack = 1e-15 * magnitude
        self.usable = source.d <= MOST_FEATURES and 1e-100 < self.step < 1e100 and not isnan(fractions)


cdef class Encoding(Job):
    cdef QuantisedRows codes
    cdef EncodingBuffers* buffers  # by worker

    def __init__(self, QuantisedRows codes):
        cdef int worker
        self.codes = codes
        self.plan(codes.n * codes.d * 0.4)
        self.buffers = <EncodingBuffers*>self.allocate(self.n_threads, sizeof(EncodingBuffers))
        for worker in range(self.n_threads):
            self.buffers[worker] = codes.new_encoding_buffers(self)

    cdef void encode_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.codes.n)):
            self.codes.encode(i, self.buffers[worker])


cdef class QuantisedRows(Rows):
    """Each row is its levels, padded to 8 bytes, then its terms of a squared distance as a column and as a row.

    Residuals are Euclidean if `squared`, else cityblock, and are kept in steps of the grid.
    """

    def __init__(self, Rows source not None, Grid grid not None, bint squared):
        self.source = source
        self.grid = grid
        self.squared = squared
        self.n, self.d = source.n, source.d
        self.padded = round_up(source.d, WORD_BYTES)
        self.stride = self.padded + NORM_BYTES
        self.array = np.empty((self.n, self.stride), np.uint8)
        self.residual_array = np.empty(self.n, np.float32)
        self.data = <const char*>cnp.PyArray_DATA(self.array)
        self.residuals = <float*>cnp.PyArray_DATA(self.residual_array)
        cdef Encoding job = Encoding(self)
        with nogil:
            job.run(<Task>Encoding.encode_chunk, ceil_div(self.n, CHUNK))
        self.worst = self.residual_array.max(initial=0)
        self.exact = self.worst == 0

    cdef EncodingBuffers new_encoding_buffers(self, Arena arena) except *:
        return EncodingBuffers(
            row=<double*>arena.allocate_zeros(self.padded, sizeof(double)),
            levels=<double*>arena.allocate_zeros(self.padded, sizeof(double)),
        )

    cdef void encode(self, Py_ssize_t i, EncodingBuffers buffers) noexcept nogil:
        """Round one row of the source."""
        cdef const double* row = read_padded(self.source, i, buffers.row)
        cdef const double* low = self.grid.low
        cdef double* levels = buffers.levels
        cdef double step = self.grid.step, per_step = 1 / step
        cdef vec x, level, gap, squares = splat(0), gaps = splat(0)
        cdef Py_ssize_t k, padded = self.padded
        for k in range(self.grid.d // LANES):
            x = load(row + k * LANES)
            level = vround(vmin(vmax((x - load(low + k * LANES)) * per_step, splat(0)), splat(TOP_LEVEL)))
            store(levels + k * LANES, level)
            gap = vabs(x - mul_add(level, splat(step), load(low + k * LANES)))
            squares = mul_add(gap, gap, squares)
            gaps = gaps + gap
        cdef uint8_t* code = <uint8_t*>self.data + i * self.stride
        cdef int32_t value, total = 0, norm = 0
        for k in range(padded):
            value = <int32_t>levels[k]
            code[k] = value
            total += value
            norm += value * value
        # VNNI multiplies signed by unsigned bytes, so rows are read less 128, and each column makes that good:
        # |y|^2 - 2 x.y = (|y|^2 - 256 sum y) - 2 (x - 128).y
        cdef int32_t* norms = <int32_t*>(code + padded)
        norms[0] = norm - 256 * total if VNNI else norm
        norms[1] = norm
        cdef double residual = lane_sum(gaps)
        if residual != 0 or not self.grid.whole:
            if self.squared:
                residual = sqrt(lane_sum(squares))
            # Rounded up by enough to cover the rounding here, in float64 distances and in the bounds.
            residual = ((residual + self.d * self.grid.slack) * per_step + self.d * 1e-8) * (1 + 1e-6)
        self.residuals[i] = residual if residual < 1e30 else INFINITY

    cdef void update(self, Py_ssize_t i, EncodingBuffers buffers) noexcept nogil:
        """Follow a change to one row of the source."""
        self.encode(i, buffers)
        self.worst = max(self.worst, self.residuals[i])

    cdef Py_ssize_t room(self, Word word) noexcept nogil:
        if word == Word.BYTES or (BYTE_DOT and (word == Word.DOT_COLUMNS or not VNNI)):
            return 0
        return self.padded * (sizeof(uint8_t) if BYTE_DOT else sizeof(int16_t)) + NORM_BYTES

    cdef void fetch(
        self, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count, Word word, char* buffer, const char** rows
    ) noexcept nogil:
        """For the dot product, rows become signed bytes with VNNI. Without BYTE_DOT, all levels become 16-bit."""
        cdef Py_ssize_t i, k, padded = self.padded, room = QuantisedRows.room(self, word)
        cdef const uint8_t* code
        for i in range(count):
            rows[i] = self.data + pick(index, start + i) * self.stride
        if room:
            for i in range(count):
                code = <const uint8_t*>rows[i]
                for k in range(padded):
                    if VNNI:
                        buffer[k] = code[k] ^ 128
                    else:
                        (<int16_t*>buffer)[k] = code[k]
                memcpy(buffer + room - NORM_BYTES, code + padded, NORM_BYTES)
                rows[i] = buffer
                buffer += room


cdef class QuantisedTile(PointTile):
    """Keys between codes, in steps of their grid."""

    def __init__(self, Formula formula not None, QuantisedRows X not None, QuantisedRows Y not None):
        self.formula = formula
        self.spec = formula.spec
        self.X = self.x_codes = X
        self.Y = self.y_codes = Y
        self.step = Y.grid.step
        self.squared = Y.squared
        if self.squared:  # a word is four levels with BYTE_DOT, or else two; a packed column ends with its norm
            self.spec.step = Step.SQUARE8
            self.spec.depth = Y.padded // LEVELS_PER_WORD
            self.spec.undefined = NAN
            self.configure(Word.DOT_ROWS, Word.DOT_COLUMNS, sizeof(int32_t), self.spec.depth + 1)
        else:
            self.spec.step = Step.ABSOLUTE8
            self.spec.depth = Y.padded // WORD_BYTES
            self.configure(Word.BYTES, Word.BYTES, WORD_BYTES, self.spec.depth)
