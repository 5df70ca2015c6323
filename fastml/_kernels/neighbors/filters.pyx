"""Filters: cheap tiles whose keys bound the true ones, so that a search need measure only a few pairs exactly."""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int16_t, int32_t, uint8_t

from fastml._kernels.arrays.rows cimport Rows
from fastml._kernels.distance.quantised_tile cimport QuantisedRows, QuantisedTile, key_of, length_of
from fastml._kernels.distance.short_tile cimport ShortTile
from fastml._kernels.neighbors.pair_rule cimport Cutoff, RuleKind, has_slope


cdef class Filter:
    """A search scans the blocks of `tile`, and asks for the `bounds` of each pair whose key passes the `cutoff`."""

    cdef Cutoff cutoff(self, RuleKind kind, Cutoff cutoff, Py_ssize_t row) noexcept nogil:
        """A cutoff that a pair passes in this filter's tile whenever its true key passes the given one."""
        return cutoff

    cdef Bounds bounds(self, double key, const FilteredRow* row, Py_ssize_t column) noexcept nogil:
        """The range of a pair's true key, given its key in this filter's tile."""
        return Bounds(-INFINITY, INFINITY)


cdef inline Cutoff widened(RuleKind kind, Cutoff cutoff, bint squared, double scale, double error) noexcept nogil:
    """The cutoff after keys are multiplied by `scale`, and then lengths grow by up to `error`."""
    cdef double base = cutoff.base * scale, slope = cutoff.slope * scale, t
    if not has_slope(kind) or not squared:
        return Cutoff(key_of(squared, length_of(squared, base) + error), slope)
    if error == 0:
        return Cutoff(base, slope)
    # With a^2 = base + slope x weight, (a + error)^2 is not linear in the weight. But for any t > 0 it is at most
    # (1 + t) a^2 + (1 + 1 / t) error^2, with equality at t = error / a. That t is taken for a middling weight, 1/4.
    t = max(1e-9, min(1.0, error / sqrt(base + 0.25 * slope)))
    return Cutoff((1 + t) * base + (1 + 1 / t) * error * error, (1 + t) * slope)


cdef class CodeFilter(Filter):
    """The tile of 8-bit codes. A pair's true length is within its two residuals of the length between its codes."""

    cdef QuantisedRows x_codes, y_codes
    cdef bint squared
    cdef double step, scale

    def __init__(self, QuantisedTile tile not None):
        self.tile = tile
        self.x_codes, self.y_codes = tile.x_codes, tile.y_codes
        self.squared = tile.squared
        self.step = tile.step
        self.scale = (1 + 1e-8) / key_of(tile.squared, tile.step)

    cdef Cutoff cutoff(self, RuleKind kind, Cutoff cutoff, Py_ssize_t row) noexcept nogil:
        return widened(kind, cutoff, self.squared, self.scale, self.x_codes.residuals[row] + self.y_codes.worst)

    cdef Bounds bounds(self, double key, const FilteredRow* row, Py_ssize_t column) noexcept nogil:
        cdef double length = length_of(self.squared, key)
        cdef double error = self.x_codes.residuals[row.number] + <double>self.y_codes.residuals[column]
        return Bounds(
            key_of(self.squared, max(length - error, 0.0) * self.step) * (1 - 1e-9),
            key_of(self.squared, (length + error) * self.step) * (1 + 1e-9),
        )


cdef inline int32_t squared_gap(uint8_t x, uint8_t y) noexcept nogil:
    """In this form, compilers sum it with the processor's dot product of 16-bit numbers."""
    cdef int16_t gap = <int16_t>x - <int16_t>y
    return <int32_t>gap * gap


cdef inline int32_t key_of_codes(const uint8_t* x, const uint8_t* y, Py_ssize_t padded) noexcept nogil:
    """Two sums hide each other's latency. The loops have such lengths that no byte is left to scalar code."""
    cdef Py_ssize_t k, word, half = padded // 64 * 32
    cdef int32_t first = 0, second = 0
    for k in range(half):
        first += squared_gap(x[k], y[k])
        second += squared_gap(x[half + k], y[half + k])
    for word in range(2 * half // 8, padded // 8):
        for k in range(8):
            first += squared_gap(x[8 * word + k], y[8 * word + k])
    return first + second


cdef class SketchFilter(Filter):
    """The tile of the codes' sketches. A pair that passes is bounded by its whole codes.

    A sketch is a linear map of a row's codes that stretches no length by more than `gain`. It is then clipped, which
    stretches nothing, and rounded, which moves each of a pair's differences by at most 1.
    """

    cdef CodeFilter codes
    cdef double scale, error

    def __init__(self, QuantisedTile sketches not None, CodeFilter codes not None, double gain):
        self.tile = sketches
        self.codes = codes
        self.checker = codes.tile
        self.scale = gain * gain * (1 + 1e-8)
        self.error = sqrt(sketches.X.d) * (1 + 1e-8)

    cdef Cutoff cutoff(self, RuleKind kind, Cutoff cutoff, Py_ssize_t row) noexcept nogil:
        return widened(kind, CodeFilter.cutoff(self.codes, kind, cutoff, row), True, self.scale, self.error)

    cdef Bounds bounds(self, double key, const FilteredRow* row, Py_ssize_t column) noexcept nogil:
        cdef Py_ssize_t stride = self.codes.y_codes.stride
        cdef const uint8_t* x = <const uint8_t*>self.codes.x_codes.data + row.number * stride
        cdef const uint8_t* y = <const uint8_t*>self.codes.y_codes.data + column * stride
        return CodeFilter.bounds(self.codes, key_of_codes(x, y, self.codes.y_codes.padded), row, column)


cdef class ProductFilter(Filter):
    """The tile of 16-bit products, whose keys are lower bounds as they stand."""

    def __init__(self, Rows X not None, Rows Y not None):
        self.tile = ShortTile(X, Y)

    cdef Bounds bounds(self, double key, const FilteredRow* row, Py_ssize_t column) noexcept nogil:
        if key == -INFINITY:
            return Bounds(0, INFINITY)
        return Bounds(max(key, 0.0), key + (<ShortTile>self.tile).shortfall(row.workspace, row.words, column))


cdef double SPHERE_SLACK = 1e-9  # covers the rounding of a product, and of a squared distance on the unit sphere


cdef class LiftedFilter(Filter):
    """Bounds products by a filter of `LiftedRows`, between which a squared distance is 2 + x.y / scales[row]."""

    cdef readonly Filter inner
    cdef const double[::1] scales

    def __init__(self, Filter inner not None, scales):
        self.inner = inner
        self.tile, self.checker = inner.tile, inner.checker
        self.scales = scales

    cdef Cutoff cutoff(self, RuleKind kind, Cutoff cutoff, Py_ssize_t row) noexcept nogil:
        cdef double scale = self.scales[row]
        cutoff.base = max(2 + cutoff.base / scale, 0.0) + SPHERE_SLACK if scale else INFINITY
        return self.inner.cutoff(kind, cutoff, row)

    cdef Bounds bounds(self, double key, const FilteredRow* row, Py_ssize_t column) noexcept nogil:
        cdef Bounds lifted = self.inner.bounds(key, row, column)
        cdef double scale = self.scales[row.number]
        return Bounds((lifted.lower - 2 - SPHERE_SLACK) * scale, (min(lifted.upper, 4.0) - 2 + SPHERE_SLACK) * scale)
