"""An array of any type, read a few rows at a time in the form that a metric needs, so it is never copied."""

cimport numpy as cnp
from libc.math cimport NAN, fabs, frexp, ldexp, sqrt
from libc.stdint cimport INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from fastml._kernels.arrays.extent cimport extent
from fastml._kernels.arrays.halves cimport half_to_float
from fastml._kernels.base.narrow cimport store_floats
from fastml._kernels.base.reductions cimport dot, sum_of
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.base.simd cimport LANES, iload, load, store
from fastml._kernels.base.vmath cimport to_doubles

cnp.import_array()

cdef enum:
    GROUP = 16  # rows that go through each step of a conversion together

ctypedef fused Element:
    double
    float
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void convert(const Element* row, Py_ssize_t d, Word word, char* out) noexcept nogil:
    """Write d words of 8 bytes: integers if the word is SIGNED or UNSIGNED, and else doubles."""
    cdef Py_ssize_t k, v
    cdef int64_t top_bit = INT64_MIN if word == UNSIGNED else 0
    cdef bint integers = word == SIGNED or word == UNSIGNED
    if Element is int64_t and LANES < 8 and d >= 8 and not integers:  # only AVX-512 converts these by itself
        for v in range(ceil_div(d, LANES)):
            k = min(v * LANES, d - LANES)  # the last vector overlaps the one before
            store(<double*>out + k, to_doubles(iload(row + k)))
    elif Element is double or Element is float or not integers:
        for k in range(d):
            (<double*>out)[k] = <double>row[k]
    else:
        for k in range(d):
            (<int64_t*>out)[k] = <int64_t>row[k] ^ top_bit


cdef inline void widen(Rows rows, const char* row, Py_ssize_t d, Word word, char* out) noexcept nogil:
    """`convert`, for the type that the rows hold. Booleans are read as unsigned bytes."""
    cdef Py_ssize_t k
    if rows.kind == b"f":
        if rows.itemsize == 4:
            convert(<const float*>row, d, word, out)
        elif rows.itemsize == 2:
            for k in range(d):
                (<double*>out)[k] = half_to_float((<const uint16_t*>row)[k])
        else:
            convert(<const double*>row, d, word, out)
    elif rows.kind == b"i":
        if rows.itemsize == 1:
            convert(<const int8_t*>row, d, word, out)
        elif rows.itemsize == 2:
            convert(<const int16_t*>row, d, word, out)
        elif rows.itemsize == 4:
            convert(<const int32_t*>row, d, word, out)
        elif rows.greatest < 2.0 ** 31 and (word == DOUBLES or word == FLOATS):
            for k in range(d):  # the 32-bit conversion is the quicker
                (<double*>out)[k] = <int32_t>(<const int64_t*>row)[k]
        else:
            convert(<const int64_t*>row, d, word, out)
    elif rows.itemsize == 1:
        convert(<const uint8_t*>row, d, word, out)
    elif rows.itemsize == 2:
        convert(<const uint16_t*>row, d, word, out)
    elif rows.itemsize == 4:
        convert(<const uint32_t*>row, d, word, out)
    else:
        convert(<const uint64_t*>row, d, word, out)


cdef inline void round_to_floats(const double* row, Py_ssize_t d, float* out) noexcept nogil:
    """`out` may be the row's own memory, since each write stays behind the reads."""
    cdef Py_ssize_t k = 0
    while k + LANES <= d:
        store_floats(out + k, load(row + k))
        k += LANES
    for k in range(k, d):
        out[k] = <float>row[k]


cdef inline bint holds_plain(Rows rows, size_t float_size) noexcept nogil:
    """Whether the rows are floats of this size that need nothing done to them."""
    return rows.form == PLAIN and rows.kind == b"f" and <size_t>rows.itemsize == float_size


cdef const double* read_run(Rows rows, Py_ssize_t start, Py_ssize_t count, double* buffer) noexcept nogil:
    """Consecutive rows as plain doubles, in place or in `buffer`, which holds count x d."""
    if rows.kind == b"f" and rows.itemsize == sizeof(double):
        return <const double*>(rows.data + start * rows.stride)
    widen(rows, rows.data + start * rows.stride, count * rows.d, DOUBLES, <char*>buffer)
    return buffer


cdef inline double total_of(const double* row, Py_ssize_t d, bint squares) noexcept nogil:
    """The sum of a row that was just written. Its end is read by single values, as a vector would wait for stores."""
    cdef Py_ssize_t k, n_whole = d - d % (2 * LANES)
    cdef double total = dot(row, row, n_whole) if squares else sum_of(row, n_whole)
    for k in range(n_whole, d):
        total += row[k] * row[k] if squares else row[k]
    return total


cdef void centre(double* row, Py_ssize_t d, const double* root_weights) noexcept nogil:
    # Taking off the first value first makes a constant row exactly zero, and removes any shift.
    cdef double first = row[0], mean = 0
    cdef Py_ssize_t k
    for k in range(d):
        row[k] -= first
    if root_weights:
        for k in range(d):
            mean += root_weights[k] * root_weights[k] * row[k]
        mean /= dot(root_weights, root_weights, d)
    else:
        mean = total_of(row, d, False) / d
    for k in range(d):
        row[k] -= mean


cdef void normalise(double* row, Py_ssize_t d, bint squares) noexcept nogil:
    """Scale a row so that its squares, or else its values, sum to 1. If no positive factor does that, it is NaN."""
    cdef double total = total_of(row, d, squares), largest = 0, factor = NAN
    cdef int exponent = 0
    cdef Py_ssize_t k
    if not 1e-280 < total < 1e280:  # terms may have overflowed or vanished, so first scale by a power of two
        for k in range(d):
            largest = max(largest, fabs(row[k]))
        frexp(largest, &exponent)
        for k in range(d):
            row[k] = ldexp(row[k], -exponent)
        total = total_of(row, d, squares)
    if 0 < total < 1e300:
        factor = 1 / sqrt(total) if squares else 1 / total
    for k in range(d):
        row[k] *= factor


cdef inline void apply_form(Rows rows, double* row) noexcept nogil:
    cdef Py_ssize_t k, d = rows.d
    if rows.form == CENTRED_UNIT:
        centre(row, d, rows.root_weights)
    if rows.root_weights:
        for k in range(d):
            row[k] *= rows.root_weights[k]
    if rows.form != PLAIN:
        normalise(row, d, rows.form != SHARES)


cdef void convert_group(
    Rows source, const char** rows, Py_ssize_t count, Word word, char* buffer, Py_ssize_t room
) noexcept nogil:
    """Replace each row by its conversion. Going step by step spares a short row the wait for its own stores."""
    cdef Py_ssize_t i, n_distinct = 0, d = source.d
    cdef bint only_rounded = word == FLOATS and holds_plain(source, sizeof(double)) and not source.root_weights
    cdef const char* previous = NULL
    for i in range(count):
        if rows[i] != previous:  # lists of pairs repeat a row
            previous = rows[i]
            if only_rounded:
                round_to_floats(<const double*>previous, d, <float*>(buffer + n_distinct * room))
            else:
                widen(source, previous, d, word, buffer + n_distinct * room)
            n_distinct += 1
        rows[i] = buffer + (n_distinct - 1) * room
    if source.form != PLAIN or source.root_weights:
        for i in range(n_distinct):
            apply_form(source, <double*>(buffer + i * room))
    if word == FLOATS and not only_rounded:
        for i in range(n_distinct):
            round_to_floats(<const double*>(buffer + i * room), d, <float*>(buffer + i * room))


cdef class Rows:
    """A C-ordered matrix. `least` and `greatest` bound its nonzero magnitudes; NaN in it makes `greatest` NaN.

    Without the `scan` that finds them, both are NaN.
    """

    def __init__(self, cnp.ndarray array not None, Form form=PLAIN, cnp.ndarray root_weights=None, bint scan=True):
        if array.ndim != 2 or not cnp.PyArray_ISNUMBER(array) or not cnp.PyArray_ISNOTSWAPPED(array):
            raise ValueError("Rows takes a matrix of native numbers.")
        if not cnp.PyArray_ISCARRAY_RO(array):  # an array that was sent or unpickled can be unaligned
            array = array.copy()
        self.array = array
        self.form = form
        self.weights = root_weights
        self.n, self.d = array.shape[0], array.shape[1]
        self.kind = array.descr.kind
        self.itemsize = cnp.PyArray_ITEMSIZE(array)
        self.data = <const char*>cnp.PyArray_DATA(array)
        self.stride = self.d * self.itemsize
        if root_weights is not None:
            self.root_weights = <const double*>cnp.PyArray_DATA(root_weights)
        if not scan:
            self.least = self.greatest = NAN
        elif self.kind == b"f" or self.itemsize == 8:
            self.least, self.greatest = extent(array)
        else:  # the type's own range is bound enough
            self.least, self.greatest = 1, 2.0 ** (8 * self.itemsize)

    def take(self, index):
        """A copy of the listed rows, to be read in the same form."""
        return Rows(self.array.take(index, axis=0), self.form, self.weights)

    cdef void changed(self, Py_ssize_t i) noexcept nogil:
        """Follow a change to one row of the array."""

    cdef Py_ssize_t room(self, Word word) noexcept nogil:
        """The bytes of buffer that `fetch` needs for a row: 0 if rows are read in place."""
        if holds_plain(self, sizeof(float) if word == FLOATS else sizeof(double)):
            return 0
        return self.d * sizeof(double)

    cdef void fetch(
        self, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count, Word word, char* buffer, const char** rows
    ) noexcept nogil:
        """Point rows[:count] at the listed rows: in place, or converted in `buffer`, of count x `room` bytes."""
        cdef Py_ssize_t i, top, room = Rows.room(self, word)
        for i in range(count):
            rows[i] = self.data + pick(index, start + i) * self.stride
        if room:
            for i in range(ceil_div(count, GROUP)):
                top = i * GROUP
                convert_group(self, rows + top, min(<Py_ssize_t>GROUP, count - top), word, buffer + top * room, room)
