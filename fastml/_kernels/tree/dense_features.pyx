"""A dense matrix and its ranks.

They lie row by row, so that a subtree's rows come to fit in the cache. A large node wants most of a column instead, so
there is also a transposed copy, if both together take no more memory than the data.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.lanes cimport count_lanes, lane_numbers, store_chosen
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, prefetch
from fastml._kernels.base.simd cimport LANES, bits, iless, iload, imax, imin, isplat, istore, ivec, lane_max, lane_min
from fastml._kernels.base.vmath cimport small_to_double
from fastml._kernels.tree.feature_matrix cimport NO_RANK, USUAL_ROW, Column, FeatureMatrix, NodeRows
from fastml._kernels.tree.feature_types cimport FeatureType, FeatureValue, feature_type
from fastml._kernels.tree.gather cimport ROWS_AHEAD, gather
from fastml._kernels.tree.sort cimport Entry, item_of, key_of, make_entry, ordered_bits, rank_values

import numpy as np

cnp.import_array()

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    MOST_COLUMNS = 16  # ranked together, so that a row's cache line is fetched once
    FEWEST_COLUMNS = 2  # however long they are
    GROUP_BYTES = 1 << 23
    GROUPS_PER_THREAD = 4  # of columns, at least, to keep the threads level
    ROWS_BETWEEN_POLLS = 1 << 16  # for Ctrl-C
    N_PROBES = 24  # rows that are searched for a usual value
    USUAL_SHARE = 4  # it fills at least one in so many
    TRIAL_ROWS = 512  # are ranked first, to see how wide a rank must be
    FEW_TIES = 4  # among them suggest over 2^16 values
    ROWS_PER_BLOCK = 256  # are transposed together
    CACHED_BYTES = 1 << 20  # a table this small needs no transposed copy
    NO_ROW = -1

cdef struct Table:  # (n, d) numbers
    const char* by_row
    const char* by_column  # or null
    Py_ssize_t itemsize

cdef struct FeatureRanks:
    uint32_t first  # the rank that is stored as 0: MISSING if the feature has NaN
    uint32_t usual  # or NO_RANK
    Py_ssize_t usual_row  # or NO_ROW


cdef inline Table table_of(cnp.ndarray array) noexcept:
    return Table(<const char*>cnp.PyArray_DATA(array), NULL, cnp.PyArray_ITEMSIZE(array))


cdef inline void make_column(Column* column, Py_ssize_t n_rows, FeatureRanks feature) noexcept nogil:
    """Turn the stored ranks in the column into entries. Each is written, and a usual one is then overwritten."""
    cdef Entry* entries = column.entries
    cdef Py_ssize_t i, count = 0, n_vectors = <size_t>n_rows // <size_t>LANES
    cdef int64_t rank, least = NO_RANK, greatest = 0
    cdef ivec ranks, items = lane_numbers(), lows = isplat(least), highs = isplat(0), usual = isplat(feature.usual)
    cdef unsigned kept
    for i in range(n_vectors):
        ranks = iload(entries + i * LANES) + isplat(feature.first)
        lows, highs = imin(lows, ranks), imax(highs, ranks)
        if feature.usual == NO_RANK:
            istore(entries + count, ranks << 32 | items)
            count += LANES
        else:
            kept = bits(iless(ranks, usual) | iless(usual, ranks))
            store_chosen(entries + count, kept, ranks << 32 | items)
            count += count_lanes(kept)
        items = items + isplat(LANES)
    if n_vectors:
        least = <int64_t>lane_min(small_to_double(lows))
        greatest = <int64_t>lane_max(small_to_double(highs))
    for i in range(n_vectors * LANES, n_rows):
        rank = entries[i] + feature.first
        entries[count] = make_entry(rank, i)
        count += rank != feature.usual
        least, greatest = min(least, rank), max(greatest, rank)
    column[0] = Column(entries, count, feature.usual, least, greatest)


cdef inline void read_block(
    const FeatureValue* X, Py_ssize_t d, Py_ssize_t n, Py_ssize_t width, uint64_t* columns, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        prefetch(X + (i + ROWS_AHEAD) * d)
        prefetch(X + (i + ROWS_AHEAD) * d + width - 1)
        for j in range(width):
            columns[j * stride + i] = ordered_bits(X[i * d + j])


cdef inline void write_block(
    Word* ranks, Py_ssize_t d, Py_ssize_t n, Py_ssize_t width, const uint64_t* columns, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        prefetch(ranks + (i + ROWS_AHEAD) * d)
        for j in range(width):
            ranks[i * d + j] = columns[j * stride + i]


@cython.final
cdef class DenseFeatures(FeatureMatrix):
    """A C-ordered matrix whose values are exactly doubles. Without `ranked`, only its values can be read."""

    cdef Table values
    cdef FeatureType type
    cdef Table ranks  # less each feature's `first`
    cdef cnp.ndarray rank_array
    cdef bint read_in_order  # a node reads every feature in turn
    cdef FeatureRanks* features

    def __init__(self, cnp.ndarray X, const uint8_t[::1] categorical, bint ranked):
        cdef Py_ssize_t feature
        self.keep_alive(X)
        self.values = table_of(X)
        self.n, self.d = X.shape[0], X.shape[1]
        self.type = feature_type(X)
        if not ranked:
            self.transpose(&self.values)
            return
        self.features = <FeatureRanks*>self.allocate(self.d, sizeof(FeatureRanks))
        for feature in range(self.d):
            self.features[feature] = FeatureRanks(1, NO_RANK, NO_ROW if categorical[feature] else self.probe(feature))
        if self.type == FeatureType.UINT8:  # the values will do as ranks
            self.ranks = self.values
            for feature in range(self.d):
                if self.features[feature].usual_row != NO_ROW:
                    self.features[feature].usual = 1 + <uint32_t>self.value_at(USUAL_ROW, feature)
        else:
            self.rank_narrowly()
        if self.ranks.itemsize < self.values.itemsize or self.type == FeatureType.UINT8:
            self.transpose(&self.ranks)

    cdef Py_ssize_t probe(self, Py_ssize_t feature) noexcept:
        """A row whose value fills much of a sample of the feature, or NO_ROW. The choice affects only speed."""
        cdef double values[N_PROBES]
        cdef Py_ssize_t i, j, count, step = self.n // N_PROBES, most = N_PROBES // USUAL_SHARE, found = NO_ROW
        if self.n < TRIAL_ROWS:
            return NO_ROW
        for i in range(N_PROBES):
            values[i] = self.value_at(i * step, feature)
        for i in range(N_PROBES):
            count = 0
            for j in range(N_PROBES):
                count += values[j] == values[i]
            if count > most:
                most = count
                found = i * step
        return found

    cdef int transpose(self, Table* table) except -1:
        cdef Transposer job = Transposer.__new__(Transposer)
        if self.n * self.d * table.itemsize <= CACHED_BYTES:
            return 0
        job.table = table[0]
        job.n, job.d = self.n, self.d
        job.out = <char*>self.allocate(self.n * self.d, table.itemsize)
        job.plan(<double>self.n * self.d)
        with nogil:
            job.run(<Task>Transposer.copy_rows, ceil_div(self.n, ROWS_PER_BLOCK))
        table.by_column = job.out
        return 0

    cdef inline const char* find_column(
        self, const Table* table, Py_ssize_t feature, Py_ssize_t n_rows, Py_ssize_t* stride
    ) noexcept nogil:
        """In the transposed copy, if so many rows would share its cache lines, and their own would not stay cached."""
        cdef Py_ssize_t live_bytes = n_rows * (CACHE_LINE if self.read_in_order else self.d * table.itemsize)
        if table.by_column and n_rows * CACHE_LINE > self.n * table.itemsize and 2 * live_bytes > CACHED_BYTES:
            stride[0] = 1
            return table.by_column + feature * self.n * table.itemsize
        stride[0] = self.d
        return table.by_row + feature * table.itemsize

    cdef int rank_narrowly(self) except -1:
        """Narrow ranks keep more rows in the cache. The first rows suggest a width, which doubles until it fits."""
        cdef Py_ssize_t n_ranks, n_bytes = 1 if self.n <= 1 << 8 else 2
        if self.n > 4 * TRIAL_ROWS:
            n_ranks = self.rank(TRIAL_ROWS, 2)
            if n_ranks <= 1 << 8:
                n_bytes = 1
            elif n_ranks > TRIAL_ROWS - FEW_TIES and self.n > 1 << 16:
                n_bytes = 4
        while self.rank(self.n, n_bytes) > <Py_ssize_t>1 << 8 * n_bytes:
            n_bytes *= 2
        return 0

    cdef Py_ssize_t rank(self, Py_ssize_t n, Py_ssize_t n_bytes) except -1:
        """Rank the first n rows, and return the most ranks in a column. It stops early if they do not fit."""
        cdef Ranker job = Ranker.__new__(Ranker)
        self.rank_array = None
        self.rank_array = np.empty((n, self.d), f"u{n_bytes}")
        self.ranks = table_of(self.rank_array)
        job.X = self
        job.n = n
        job.plan(10.0 * n * self.d)
        job.n_threads = min(job.n_threads, self.d)
        job.width = min(<Py_ssize_t>MOST_COLUMNS, max(<Py_ssize_t>FEWEST_COLUMNS, GROUP_BYTES // (8 * n)))
        job.width = min(job.width, ceil_div(self.d, GROUPS_PER_THREAD * job.n_threads))
        job.stride = n | (CACHE_LINE // sizeof(uint64_t))  # never a large power of two, which crowds a cache set
        job.columns = <uint64_t*>job.allocate(job.n_threads * job.width * job.stride, sizeof(uint64_t))
        job.entries = <Entry*>job.allocate(job.n_threads * job.stride, sizeof(Entry))
        job.most_ranks = <Py_ssize_t*>job.allocate_zeros(job.n_threads, sizeof(Py_ssize_t))
        job.scratch = <Entry*>job.allocate(job.n_threads * job.stride, sizeof(Entry))
        with nogil:
            job.run(<Task>Ranker.rank_group, ceil_div(self.d, job.width))
        return max([job.most_ranks[worker] for worker in range(job.n_threads)])

    cdef int init_node_rows(self, NodeRows* node, Arena arena, Py_ssize_t max_features) except -1:
        self.read_in_order = max_features == self.d
        return 0

    cdef void read_ranks(self, const NodeRows* node, Py_ssize_t feature, Column* column) noexcept nogil:
        cdef Py_ssize_t stride
        cdef const char* ranks = self.find_column(&self.ranks, feature, node.count, &stride)
        if self.ranks.itemsize == sizeof(uint8_t):
            gather(<const uint8_t*>ranks, stride, node.rows, node.count, column.entries)
        elif self.ranks.itemsize == sizeof(uint16_t):
            gather(<const uint16_t*>ranks, stride, node.rows, node.count, column.entries)
        else:
            gather(<const uint32_t*>ranks, stride, node.rows, node.count, column.entries)
        make_column(column, node.count, self.features[feature])

    cdef inline void read_rows(
        self, const uint32_t* rows, Py_ssize_t count, Py_ssize_t feature, double* values
    ) noexcept nogil:
        cdef Py_ssize_t stride
        cdef const char* column = self.find_column(&self.values, feature, count, &stride)
        if self.type == FeatureType.FLOAT64:
            gather(<const double*>column, stride, rows, count, values)
        elif self.type == FeatureType.FLOAT32:
            gather(<const float*>column, stride, rows, count, values)
        elif self.type == FeatureType.INT32:
            gather(<const int32_t*>column, stride, rows, count, values)
        elif self.type == FeatureType.UINT8:
            gather(<const uint8_t*>column, stride, rows, count, values)
        else:  # below 2^53, the signed and the unsigned are alike
            gather(<const int64_t*>column, stride, rows, count, values)

    cdef Py_ssize_t read_values(
        self, const NodeRows* node, Py_ssize_t feature, double* values, Entry* entries
    ) noexcept nogil:
        self.read_rows(node.rows, node.count, feature, values)
        return node.count

    cdef double value_at(self, Py_ssize_t row, Py_ssize_t feature) noexcept nogil:
        cdef uint32_t only_row = self.features[feature].usual_row if row == USUAL_ROW else row
        cdef double value
        self.read_rows(&only_row, 1, feature, &value)
        return value

    cdef void prefetch_value(self, Py_ssize_t row, Py_ssize_t feature) noexcept nogil:
        prefetch(self.values.by_row + (row * self.d + feature) * self.values.itemsize)


@cython.final
cdef class Ranker(Job):
    """A task reads a group of `width` columns, ranks them in turn, and writes them out."""

    cdef DenseFeatures X
    cdef Py_ssize_t n, width, stride
    cdef uint64_t* columns  # (workers, width, stride): the values' ordered bits, and then their ranks
    cdef Entry* entries  # (workers, stride)
    cdef Entry* scratch  # (workers, stride)
    cdef Py_ssize_t* most_ranks  # by worker
    cdef bint overflowed

    cdef void rank_group(self, Py_ssize_t group, int worker) noexcept nogil:
        cdef Py_ssize_t first = group * self.width, width = min(self.width, self.X.d - first), block, j
        cdef char* ranks = <char*>self.X.ranks.by_row
        cdef uint64_t* columns = self.columns + worker * self.width * self.stride
        for block in range(ceil_div(self.n, ROWS_BETWEEN_POLLS)):
            if self.overflowed or self.cancelled(worker):
                return
            self.read(block * ROWS_BETWEEN_POLLS, first, width, columns)
        for j in range(width):
            if self.overflowed or (self.n > TRIAL_ROWS and self.cancelled(worker)):
                return
            self.rank_column(self.X.features + first + j, columns + j * self.stride, worker)
        if self.X.ranks.itemsize == sizeof(uint8_t):
            write_block(<uint8_t*>ranks + first, self.X.d, self.n, width, columns, self.stride)
        elif self.X.ranks.itemsize == sizeof(uint16_t):
            write_block(<uint16_t*>ranks + first, self.X.d, self.n, width, columns, self.stride)
        else:
            write_block(<uint32_t*>ranks + first, self.X.d, self.n, width, columns, self.stride)

    cdef void read(self, Py_ssize_t start, Py_ssize_t first, Py_ssize_t width, uint64_t* columns) noexcept nogil:
        cdef Py_ssize_t d = self.X.d, count = min(<Py_ssize_t>ROWS_BETWEEN_POLLS, self.n - start)
        cdef const char* block = self.X.values.by_row + (start * d + first) * self.X.values.itemsize
        if self.X.type == FeatureType.FLOAT64:
            read_block(<const double*>block, d, count, width, columns + start, self.stride)
        elif self.X.type == FeatureType.FLOAT32:
            read_block(<const float*>block, d, count, width, columns + start, self.stride)
        elif self.X.type == FeatureType.INT32:
            read_block(<const int32_t*>block, d, count, width, columns + start, self.stride)
        else:
            read_block(<const int64_t*>block, d, count, width, columns + start, self.stride)

    cdef void rank_column(self, FeatureRanks* feature, uint64_t* values, int worker) noexcept nogil:
        """Of the rows that hold the usual value, only one is sorted."""
        cdef Entry* entries = self.entries + worker * self.stride
        cdef bint has_usual = NO_ROW != feature.usual_row < self.n
        cdef uint64_t usual = values[feature.usual_row] if has_usual else <uint64_t>-1
        cdef Py_ssize_t i, count = 0
        for i in range(self.n):
            entries[count] = i
            count += values[i] != usual
        if has_usual:
            entries[count] = feature.usual_row
            count += 1
        cdef Py_ssize_t n_ranks = rank_values(self, worker, values, entries, self.scratch + worker * self.stride, count)
        self.most_ranks[worker] = max(self.most_ranks[worker], n_ranks)
        if n_ranks > <Py_ssize_t>1 << 8 * self.X.ranks.itemsize:
            self.overflowed = True
        feature.first = values[item_of(entries[0])] != 0
        if has_usual:
            i = 0
            while item_of(entries[i]) != feature.usual_row:
                i += 1
            usual = key_of(entries[i])
            feature.usual = feature.first + usual
            for i in range(self.n):
                values[i] = usual
        for i in range(count):
            values[item_of(entries[i])] = key_of(entries[i])


cdef inline void transpose_rows(
    const Word* rows, Py_ssize_t count, Py_ssize_t d, Word* columns, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(d):
        for i in range(count):
            columns[j * n + i] = rows[i * d + j]


@cython.final
cdef class Transposer(Job):
    cdef Table table
    cdef Py_ssize_t n, d
    cdef char* out  # (d, n)

    cdef void copy_rows(self, Py_ssize_t block, int _worker) noexcept nogil:
        cdef Py_ssize_t start = block * ROWS_PER_BLOCK, count = min(<Py_ssize_t>ROWS_PER_BLOCK, self.n - start)
        cdef const char* rows = self.table.by_row + start * self.d * self.table.itemsize
        if self.table.itemsize == sizeof(uint8_t):
            transpose_rows(<const uint8_t*>rows, count, self.d, <uint8_t*>self.out + start, self.n)
        elif self.table.itemsize == sizeof(uint16_t):
            transpose_rows(<const uint16_t*>rows, count, self.d, <uint16_t*>self.out + start, self.n)
        elif self.table.itemsize == sizeof(uint32_t):
            transpose_rows(<const uint32_t*>rows, count, self.d, <uint32_t*>self.out + start, self.n)
        else:
            transpose_rows(<const uint64_t*>rows, count, self.d, <uint64_t*>self.out + start, self.n)
