"""One pass for the range of magnitudes in an array, which also shows whether it is finite."""

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

from fastml._kernels.arrays.halves cimport FloatBits, half_to_float
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.base.simd cimport (
    LANES,
    as_doubles,
    as_integers,
    isplat,
    lane_max,
    lane_min,
    lane_sum,
    load,
    splat,
    vabs,
    vec,
    vmax,
    vmin,
)

cnp.import_array()

cdef enum:
    CHUNK = 8192 * LANES


cdef struct MagnitudeRange:
    double least  # nonzero, unless all are zero
    double greatest


cdef MagnitudeRange scan_floats(const uint32_t* words, Py_ssize_t n) noexcept nogil:
    # Without its sign, a float orders as its bits do, with NaN above infinity. Zero less one wraps to the top.
    cdef uint32_t magnitude, low = <uint32_t>-1, high = 0
    cdef Py_ssize_t i
    for i in range(n):
        magnitude = words[i] & 0x7FFFFFFFU
        low = min(low, <uint32_t>(magnitude - 1))
        high = max(high, magnitude)
    cdef FloatBits least, greatest
    least.bits = low + 1
    greatest.bits = high
    return MagnitudeRange(least.value, greatest.value)


cdef MagnitudeRange scan_halves(const uint16_t* words, Py_ssize_t n) noexcept nogil:
    cdef uint16_t magnitude, low = <uint16_t>-1, high = 0
    cdef Py_ssize_t i
    for i in range(n):
        magnitude = words[i] & 0x7FFF
        low = min(low, <uint16_t>(magnitude - 1))
        high = max(high, magnitude)
    return MagnitudeRange(half_to_float(low + 1), half_to_float(high))


cdef MagnitudeRange scan_doubles(const double* values, Py_ssize_t n) noexcept nogil:
    # The same, by comparisons of doubles, which every processor has for vectors. They skip NaN, and a sum keeps it.
    cdef vec low[2]
    cdef vec high[2]
    cdef vec total[2]
    cdef vec magnitude
    cdef double padded[16]  # two of the widest vectors
    cdef Py_ssize_t i
    cdef int v
    if n < 2 * LANES:
        for i in range(2 * LANES):
            padded[i] = values[i] if i < n else 0
        values = padded
        n = 2 * LANES
    for v in range(2):
        low[v] = splat(DBL_MAX)
        high[v] = total[v] = splat(0)
    for i in range(ceil_div(n, 2 * LANES)):
        for v in range(2):  # the last pair overlaps the one before
            magnitude = vabs(load(values + min(2 * LANES * i, n - 2 * LANES) + v * LANES))
            low[v] = vmin(as_doubles(as_integers(magnitude) - isplat(1)), low[v])
            high[v] = vmax(magnitude, high[v])
            total[v] = total[v] + magnitude
    cdef double least = lane_min(as_doubles(as_integers(vmin(low[0], low[1])) + isplat(1)))
    cdef bint any_nan = isnan(lane_sum(total[0] + total[1]))
    return MagnitudeRange(least, NAN if any_nan else lane_max(vmax(high[0], high[1])))


cdef MagnitudeRange bound_integers(const int64_t* values, Py_ssize_t n, bint has_sign) noexcept nogil:
    cdef uint64_t high = 0
    cdef Py_ssize_t i
    for i in range(n):
        high |= <uint64_t>(-values[i] if has_sign and values[i] < 0 else values[i])
    if high >> 53:  # drop the bits that a double could not hold, or it might round up to a power of two
        high = high >> 11 << 11
    return MagnitudeRange(1, high)


cdef class ExtentScan(Job):
    cdef const char* data
    cdef Py_ssize_t size
    cdef char kind
    cdef Py_ssize_t item_size
    cdef MagnitudeRange* ranges  # by chunk

    cdef void scan_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t start = chunk * CHUNK, n = min(<Py_ssize_t>CHUNK, self.size - start)
        if self.kind != b"f":
            self.ranges[chunk] = bound_integers(<const int64_t*>self.data + start, n, self.kind == b"i")
        elif self.item_size == sizeof(uint16_t):
            self.ranges[chunk] = scan_halves(<const uint16_t*>self.data + start, n)
        elif self.item_size == sizeof(float):
            self.ranges[chunk] = scan_floats(<const uint32_t*>self.data + start, n)
        else:
            self.ranges[chunk] = scan_doubles(<const double*>self.data + start, n)


cpdef (double, double) extent(cnp.ndarray values):
    """The least nonzero and the greatest magnitude in contiguous floats or 64-bit integers.

    The greatest is NaN if any value is. For integers they are bounds: 1, and the bitwise or of the magnitudes.
    """
    cdef ExtentScan job = ExtentScan.__new__(ExtentScan)
    cdef double least = INFINITY, greatest = 0
    cdef MagnitudeRange only_range, found
    job.data = <const char*>cnp.PyArray_DATA(values)
    job.size = cnp.PyArray_SIZE(values)
    job.kind = values.descr.kind
    job.item_size = cnp.PyArray_ITEMSIZE(values)
    cdef Py_ssize_t chunk, n_chunks = ceil_div(job.size, CHUNK)
    if n_chunks <= 1:  # every small call comes here, so it allocates nothing and keeps the GIL
        job.ranges = &only_range
        job.scan_chunk(0, 0)
    else:
        job.ranges = <MagnitudeRange*>job.allocate(n_chunks, sizeof(MagnitudeRange))
        job.plan(job.size * 0.2)
        with nogil:
            job.run(<Task>ExtentScan.scan_chunk, n_chunks)
    for chunk in range(n_chunks):
        found = job.ranges[chunk]
        if found.least > 0:
            least = min(least, found.least)
        if found.greatest > greatest or isnan(found.greatest):
            greatest = found.greatest
    return least, greatest
