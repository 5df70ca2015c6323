"""The rows of X as bins.

A dense feature takes a byte a row, twice: by feature and by row. Sparse features are grouped in bands, and in each
band a row lists the histogram's entries that it adds to.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT64_MIN, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from fastml._kernels.arrays.rows cimport DOUBLES, Rows, pick
from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.counting_sort cimport claim_place
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div

import numpy as np

cnp.import_array()

FEATURE = np.dtype(
    [
        ("first", "i8"),
        ("column", "i4"),
        ("n_bins", "i4"),
        ("band", "i4"),
        ("usual_bin", "u1"),
        ("is_categorical", "?"),
        ("is_divided", "?"),
        ("has_missing", "?"),
        ("slope", "i1"),
    ],
    align=True,
)
QUAD_SIZE = QUAD
BIN_LIMIT = MOST_BINS

cdef enum:
    NOWHERE = -1  # in place of a feature, or of a feature's bin
    GROUP = 8  # rows whose searches are interleaved
    LONGEST_BATCH = 128  # rows
    VALUES_PER_BATCH = 1 << 16
    ROWS_PER_CHUNK = 1024


cdef inline void* data_of(cnp.ndarray array) noexcept:
    return cnp.PyArray_DATA(array)


cdef inline uint64_t key_of(double value) noexcept nogil:
    """An integer that orders as the value does, and is quicker to compare."""
    cdef int64_t bits
    value += 0.0  # -0 becomes 0
    memcpy(&bits, &value, sizeof(double))
    return bits ^ (bits >> 63 | INT64_MIN)


cdef inline void search(
    const uint64_t* thresholds, Py_ssize_t n, const double* values, int count, uint8_t* bins
) noexcept nogil:
    """The bins of `count` values, by binary searches without branches. The last of the n thresholds is infinite."""
    cdef Py_ssize_t below[GROUP]
    cdef uint64_t keys[GROUP]
    cdef Py_ssize_t half
    cdef int i
    for i in range(count):
        below[i] = 0
        keys[i] = key_of(values[i])
    while n > 1:
        half = n >> 1
        for i in range(count):
            below[i] += half & -<Py_ssize_t>((thresholds + half - 1)[below[i]] < keys[i])
        n -= half
    for i in range(count):
        bins[i] = below[i] + 1 if values[i] == values[i] else MISSING_BIN


@cython.final
cdef class Reader(Job):
    """Bins some rows of one matrix. A first pass counts the sparse features' entries, and a second writes them."""

    cdef BinnedTable table
    cdef uint64_t* thresholds  # as keys
    cdef const int64_t* places  # by category: its feature times MOST_BINS plus its bin, or NOWHERE
    cdef const int64_t* feature_of  # by column: one of its features, or NOWHERE
    cdef const int64_t* sparse_columns  # those with a sparse feature
    cdef Py_ssize_t n_sparse_columns
    cdef Rows values  # X, or a column of its stored values
    cdef const int32_t* indices
    cdef const int64_t* indptr  # null if X is dense
    cdef const Py_ssize_t* chosen  # its rows, or null for all
    cdef Py_ssize_t n_chosen, first_row  # the first of them is this row of the table
    cdef char* buffers  # (n_threads, buffer_bytes)
    cdef Py_ssize_t batch, buffer_bytes
    cdef bint counting

    def __init__(self, BinnedTable table, layout, X, chosen, Py_ssize_t first_row):
        self.table = table
        cdef const double* thresholds = <const double*>data_of(layout.thresholds)
        cdef Py_ssize_t i, n_thresholds = len(layout.thresholds)
        self.thresholds = <uint64_t*>self.allocate(n_thresholds, sizeof(uint64_t))
        for i in range(n_thresholds):
            self.thresholds[i] = key_of(thresholds[i])
        self.places = <const int64_t*>data_of(layout.places)
        self.feature_of = <const int64_t*>data_of(layout.feature_of)
        self.sparse_columns = <const int64_t*>data_of(layout.sparse_columns)
        self.n_sparse_columns = len(layout.sparse_columns)
        self.n_chosen = len(X if chosen is None else chosen)
        self.first_row = first_row
        if chosen is not None:
            self.chosen = <const Py_ssize_t*>data_of(chosen)
        if isinstance(X, np.ndarray):
            self.values = Rows(X, scan=False)
            self.batch = max(<Py_ssize_t>GROUP, min(<Py_ssize_t>LONGEST_BATCH, VALUES_PER_BATCH // self.values.d))
            self.buffer_bytes = self.batch * self.values.room(DOUBLES)
        else:
            self.values = Rows(X.data[:, None], scan=False)
            self.indices = <const int32_t*>data_of(X.indices)
            self.indptr = <const int64_t*>data_of(X.indptr)
        self.plan(3.0 * self.values.array.size)
        self.buffers = <char*>self.allocate(self.n_threads, self.buffer_bytes)

    cdef int read(self, bint counting) except -1:
        self.counting = counting
        with nogil:
            return self.run(<Task>Reader.read_chunk, ceil_div(self.n_chosen, ROWS_PER_CHUNK))

    cdef void read_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t start = chunk * ROWS_PER_CHUNK, end = min(start + ROWS_PER_CHUNK, self.n_chosen)
        if self.indptr:
            self.read_sparse(start, end)
        else:
            self.read_dense(start, end, worker)
        if self.counting and self.first_row < self.table.n_training:
            self.copy_by_row(self.first_row + start, end - start)

    cdef void read_dense(self, Py_ssize_t start, Py_ssize_t end, int worker) noexcept nogil:
        """A batch of rows goes through one feature at a time, whose thresholds then stay in the cache."""
        cdef const double* rows[LONGEST_BATCH + GROUP]
        cdef Py_ssize_t count, i, j, f
        while start < end:
            count = min(self.batch, end - start)
            self.values.fetch(
                self.chosen, start, count, DOUBLES, self.buffers + worker * self.buffer_bytes, <const char**>rows
            )
            for i in range(count, count + GROUP):
                rows[i] = rows[0]
            for f in range(self.table.n_dense if self.counting else 0):
                for i in range(ceil_div(count, GROUP)):
                    self.bin_group(f, rows + i * GROUP, self.first_row + start + i * GROUP, count - i * GROUP)
            for i in range(count):
                for j in range(self.n_sparse_columns):
                    self.enter(self.first_row + start + i, self.sparse_columns[j], rows[i][self.sparse_columns[j]])
            start += count
            if self.table.n_columns > ROWS_PER_CHUNK and self.cancelled(worker):
                return

    cdef inline void bin_group(
        self, Py_ssize_t f, const double** rows, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        """Write a dense feature's bins for a group of rows, or for `count` if those are fewer."""
        cdef double values[GROUP]
        cdef uint8_t bins[GROUP]
        cdef const Feature* feature = &self.table.features[f]
        cdef uint8_t* out = self.table.by_feature + f * self.table.n_rows + first
        cdef Py_ssize_t i, place
        for i in range(GROUP):
            values[i] = rows[i][feature.column]
        if feature.is_categorical:
            for i in range(GROUP):
                place = self.place_of(feature.column, values[i])
                bins[i] = place % MOST_BINS if place >= 0 and place // MOST_BINS == f else MISSING_BIN
        else:
            search(self.thresholds + feature.first, feature.n_bins - 1, values, GROUP, bins)
        for i in range(GROUP):
            if i < count:
                out[i] = bins[i]

    cdef void read_sparse(self, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t f, i, row, entry
        cdef double value
        if self.counting:
            for f in range(self.table.n_dense):
                memset(
                    self.table.by_feature + f * self.table.n_rows + self.first_row + start,
                    self.table.features[f].usual_bin,
                    end - start,
                )
        for i in range(start, end):
            row = pick(self.chosen, i)
            for entry in range(self.indptr[row], self.indptr[row + 1]):
                if self.values.itemsize == sizeof(float):
                    value = (<const float*>self.values.data)[entry]
                else:
                    value = (<const double*>self.values.data)[entry]
                self.enter(self.first_row + i, self.indices[entry], value)

    cdef inline Py_ssize_t place_of(self, Py_ssize_t column, double value) noexcept nogil:
        """The feature times MOST_BINS plus the bin; or NOWHERE, if the value is in the usual bin of any it has."""
        cdef Py_ssize_t f = self.feature_of[column]
        cdef uint8_t bin
        if f == NOWHERE:
            return NOWHERE
        cdef const Feature* feature = &self.table.features[f]
        if feature.is_categorical:
            return self.places[feature.first + <Py_ssize_t>value] if value == value else NOWHERE
        if value == 0:
            return NOWHERE
        search(self.thresholds + feature.first, feature.n_bins - 1, &value, 1, &bin)
        return f * MOST_BINS + bin

    cdef inline void enter(self, Py_ssize_t row, Py_ssize_t column, double value) noexcept nogil:
        cdef Py_ssize_t place = self.place_of(column, value)
        if place == NOWHERE:
            return
        cdef Py_ssize_t f = place // MOST_BINS, bin = place % MOST_BINS
        if f < self.table.n_dense:
            self.table.by_feature[f * self.table.n_rows + row] = bin
            return
        cdef Py_ssize_t key = self.table.features[f].band * self.table.n_rows + row
        cdef int64_t* starts = self.table.entry_starts
        if self.counting:
            starts[key + 2] += 1
            if bin == MISSING_BIN and row < self.table.n_training:
                self.table.features[f].has_missing = True
        else:
            self.table.entries[claim_place(starts, key)] = first_entry(self.table, f) + bin * QUAD

    cdef void copy_by_row(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t f, i, width = self.table.n_dense
        cdef const uint8_t* bins
        cdef uint8_t* out = self.table.by_row + first * width
        for f in range(width):
            bins = self.table.by_feature + f * self.table.n_rows + first
            if not self.table.features[f].has_missing and memchr(bins, MISSING_BIN, count):
                self.table.features[f].has_missing = True
            for i in range(count):
                out[i * width + f] = bins[i]


cdef class BinnedTable(Arena):
    """`sources` are pairs of a matrix, dense or CSR, and its chosen rows or None: to train on, and then held out.

    `layout` is `fastml.ensemble._boosting_bins.Layout`. Its features learn here whether they have missing values.
    """

    def __init__(self, layout, sources):
        self.keep_alive(layout)
        sizes = [len(X if chosen is None else chosen) for X, chosen in sources]
        self.n_training = sizes[0]
        self.n_rows = sum(sizes)
        self.n_columns = len(layout.feature_of)
        self.features = <Feature*>data_of(layout.features)
        self.n_dense = layout.n_dense
        self.n_dense_quads = ceil_div(self.n_dense, QUAD)
        self.n_quads = len(layout.quad_starts) - 1
        self.quad_starts = <const Py_ssize_t*>data_of(layout.quad_starts)
        self.n_bands = len(layout.band_starts) - 1
        self.band_starts = <const Py_ssize_t*>data_of(layout.band_starts)
        self.by_feature = self.new_bytes(self.n_dense * self.n_rows + 64)  # vectors read past the ends
        self.by_row = self.new_bytes(self.n_training * self.n_dense + 16)
        starts = np.zeros(self.n_bands * self.n_rows + 2, np.int64)
        self.keep_alive(starts)
        self.entry_starts = <int64_t*>data_of(starts)

        cdef Reader reader
        readers = [Reader(self, layout, X, chosen, sum(sizes[:i])) for i, (X, chosen) in enumerate(sources)]
        for reader in readers:
            reader.read(counting=True)
        starts.cumsum(out=starts)
        cdef Py_ssize_t n_entries = starts[len(starts) - 1]
        self.entries = <uint32_t*>self.allocate(n_entries, sizeof(uint32_t))
        self.updates_per_row = self.n_dense + <double>n_entries / self.n_rows
        if n_entries:
            for reader in readers:
                reader.read(counting=False)
