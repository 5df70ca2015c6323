"""Products of a sparse matrix: a Csr with float64 values. Each row of a result is summed by one task, in order."""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.reductions cimport dot
from fastml._kernels.base.scalar cimport ceil_div, inlined, prefetch
from fastml._kernels.base.simd cimport LANES, load, mul_add, splat, store, vec
from fastml._kernels.linalg.csr_view cimport CsrView, count_chunks, first_row, view_of

cdef enum:
    ROWS_BETWEEN_CHECKS = 256  # for Ctrl-C
    PANEL = 8  # columns of a dense factor that are multiplied at once: a cache line of each row
    PANEL_VECTORS = PANEL // LANES
    PACKED_AT_ONCE = 1024  # rows
    AHEAD = 256  # entries between asking for a cache line and reading it
    ROWS_AHEAD = 64  # likewise for the rows of a panel
    CHAINS = 4  # running sums for one row, which hide each other's latency
    LONG_ROW = 12  # entries; in a shorter row, a second loop costs more than the chains save
    CACHED_NUMBERS = 65_536  # of a dense factor, in the panels that a row meets at once


cdef inline inlined prefetch_entries(CsrView X, Py_ssize_t e) noexcept nogil:
    """Amid the scattered reads of a dense factor, the hardware falls behind on these two streams."""
    prefetch(X.data + e + AHEAD)
    prefetch(X.indices + e + 2 * AHEAD)


cdef inline inlined times_numbers(int k, CsrView X, Py_ssize_t i, const double* dense, double* out) noexcept nogil:
    """Row i times k columns, where k is 1 or 2."""
    cdef double sums[CHAINS][2]
    cdef Py_ssize_t e = X.indptr[i], end = X.indptr[i + 1]
    cdef int chain, j
    for chain in range(CHAINS):
        for j in range(k):
            sums[chain][j] = 0
    while end - X.indptr[i] >= LONG_ROW and e + CHAINS <= end:
        prefetch_entries(X, e)
        for chain in range(CHAINS):
            for j in range(k):
                sums[chain][j] += X.data[e + chain] * dense[k * <Py_ssize_t>X.indices[e + chain] + j]
        e += CHAINS
    for e in range(e, end):
        for j in range(k):
            sums[0][j] += X.data[e] * dense[k * <Py_ssize_t>X.indices[e] + j]
    for j in range(k):
        out[j] = (sums[0][j] + sums[1][j]) + (sums[2][j] + sums[3][j])


cdef inline inlined add_scaled_row(CsrView X, Py_ssize_t e, const double* panel, vec* sums) noexcept nogil:
    cdef int v
    for v in range(PANEL_VECTORS):
        sums[v] = mul_add(splat(X.data[e]), load(panel + PANEL * <Py_ssize_t>X.indices[e] + v * LANES), sums[v])


cdef inline inlined times_vectors(CsrView X, Py_ssize_t i, const double* panel, double* out) noexcept nogil:
    """Row i times a panel."""
    cdef vec sums[CHAINS][PANEL_VECTORS]
    cdef Py_ssize_t e = X.indptr[i], end = X.indptr[i + 1]
    cdef int chain, v
    for chain in range(CHAINS):
        for v in range(PANEL_VECTORS):
            sums[chain][v] = splat(0)
    while end - X.indptr[i] >= LONG_ROW and e + CHAINS <= end:
        prefetch_entries(X, e)
        if e + CHAINS + ROWS_AHEAD <= X.n_stored:
            for chain in range(CHAINS):
                prefetch(panel + PANEL * <Py_ssize_t>X.indices[e + chain + ROWS_AHEAD])
        for chain in range(CHAINS):
            add_scaled_row(X, e + chain, panel, sums[chain])
        e += CHAINS
    for e in range(e, end):
        add_scaled_row(X, e, panel, sums[0])
    for v in range(PANEL_VECTORS):
        store(out + v * LANES, (sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]))


cdef class CsrProduct(Job):
    """A sparse matrix times a dense or a sparse one, with a dense result."""

    cdef CsrView left, sparse_right
    cdef const double[:, :] dense_right
    cdef double* panels  # (n_panels, d, PANEL): the dense columns in hand
    cdef Py_ssize_t first_column, n_columns  # which those are
    cdef double[:, ::1] out
    cdef Py_ssize_t n_chunks

    cdef open(self, Py_ssize_t width, double nanoseconds):
        self.out = result = np.empty((self.left.n, width))
        self.plan(nanoseconds)
        self.n_chunks = count_chunks(self.left, nanoseconds)
        return result

    cdef void times_few(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """One or two contiguous columns, as in conjugate gradients, are read where they lie."""
        cdef CsrView X = self.left
        cdef const double* dense = &self.dense_right[0, 0]
        cdef Py_ssize_t i
        for i in range(first_row(X, chunk, self.n_chunks), first_row(X, chunk + 1, self.n_chunks)):
            if self.dense_right.shape[1] == 1:
                times_numbers(1, X, i, dense, &self.out[i, 0])
            else:
                times_numbers(2, X, i, dense, &self.out[i, 0])

    cdef void pack_panels(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, j, panel, first, count, d = self.left.d
        cdef double* packed
        for panel in range(ceil_div(self.n_columns, PANEL)):
            first = self.first_column + panel * PANEL
            count = self.n_columns - panel * PANEL
            for i in range(chunk * PACKED_AT_ONCE, min((chunk + 1) * PACKED_AT_ONCE, d)):
                packed = self.panels + (panel * d + i) * PANEL
                for j in range(PANEL):
                    packed[j] = self.dense_right[i, first + j] if j < count else 0

    cdef void times_panels(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef CsrView X = self.left
        cdef double sums[PANEL]
        cdef double* out
        cdef Py_ssize_t i, panel, n_whole = self.n_columns // PANEL, n_left = self.n_columns % PANEL
        cdef int j
        for i in range(first_row(X, chunk, self.n_chunks), first_row(X, chunk + 1, self.n_chunks)):
            out = &self.out[i, self.first_column]
            for panel in range(n_whole):
                times_vectors(X, i, self.panels + panel * X.d * PANEL, out + panel * PANEL)
            if n_left:
                times_vectors(X, i, self.panels + n_whole * X.d * PANEL, sums)
                for j in range(PANEL):
                    if j < n_left:
                        out[n_whole * PANEL + j] = sums[j]

    cdef void times_itself(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef CsrView X = self.left
        cdef Py_ssize_t i
        for i in range(first_row(X, chunk, self.n_chunks), first_row(X, chunk + 1, self.n_chunks)):
            self.out[i, 0] = dot(X.data + X.indptr[i], X.data + X.indptr[i], X.indptr[i + 1] - X.indptr[i])

    cdef void times_sparse(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """The lower triangle of a square result: row i is the right's rows, weighed by row i of the left."""
        cdef CsrView left = self.left, right = self.sparse_right
        cdef Py_ssize_t i, e, f, row
        cdef double* out
        cdef double value
        for i in range(first_row(left, chunk, self.n_chunks), first_row(left, chunk + 1, self.n_chunks)):
            out = &self.out[i, 0]
            memset(out, 0, (i + 1) * sizeof(double))
            for e in range(left.indptr[i], left.indptr[i + 1]):
                if e % 4096 == 0 and self.cancelled(worker):
                    return
                value = left.data[e]
                row = left.indices[e]
                for f in range(right.indptr[row], right.indptr[row + 1]):
                    if right.indices[f] > i:
                        break
                    out[right.indices[f]] += value * right.data[f]

    cdef void mirror_rows(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Fill PANEL rows of the upper triangle from the lower."""
        cdef Py_ssize_t i, j, top = chunk * PANEL
        for j in range(top, self.left.n):
            for i in range(top, min(top + PANEL, j)):
                self.out[i, j] = self.out[j, i]


cdef class PanelRoom(Arena):
    """Room that one product after another can pack its dense factor in. Fresh pages cost as much as the product."""

    cdef double* numbers
    cdef Py_ssize_t size

    cdef double* at_least(self, Py_ssize_t size) except NULL:
        if size > self.size:
            self.numbers = self.new_doubles(size)
            self.size = size
        return self.numbers


def multiply(X, dense, PanelRoom room=None):
    """X (n, d) times a dense float64 matrix (d, k). A `room` can serve only one thread's calls."""
    cdef CsrProduct job = CsrProduct()
    cdef Py_ssize_t k = dense.shape[1]
    job.left = view_of(X)
    job.dense_right = np.ascontiguousarray(dense) if k <= 2 else dense
    if dense.shape[0] != job.left.d or not k:
        raise ValueError("The shapes do not agree.")
    result = job.open(k, (job.left.n_stored + job.left.n) * (1 + 0.1 * k))
    if k <= 2:
        with nogil:
            job.run(<Task>CsrProduct.times_few, job.n_chunks)
        return result
    cdef Py_ssize_t at_once = PANEL * min(ceil_div(k, PANEL), max(1, CACHED_NUMBERS // (PANEL * job.left.d)))
    job.panels = job.new_doubles(job.left.d * at_once) if room is None else room.at_least(job.left.d * at_once)
    with nogil:
        while job.first_column < k:
            job.n_columns = min(at_once, k - job.first_column)
            job.run(<Task>CsrProduct.pack_panels, ceil_div(job.left.d, PACKED_AT_ONCE))
            job.run(<Task>CsrProduct.times_panels, job.n_chunks)
            job.first_column += at_once
    return result


def row_squares(X):
    """Each row's sum of squares."""
    cdef CsrProduct job = CsrProduct()
    job.left = view_of(X)
    result = job.open(1, 0.5 * job.left.n_stored + job.left.n)
    with nogil:
        job.run(<Task>CsrProduct.times_itself, job.n_chunks)
    return result[:, 0]


def sparse_gram(X, transposed):
    """X'X, dense."""
    cdef CsrProduct job = CsrProduct()
    job.left = view_of(transposed)
    job.sparse_right = view_of(X)
    cdef double n_stored = job.left.n_stored
    result = job.open(job.left.n, n_stored * (5 + n_stored / job.left.d))
    with nogil:
        job.run(<Task>CsrProduct.times_sparse, job.n_chunks)
        job.run(<Task>CsrProduct.mirror_rows, ceil_div(job.left.n, PANEL))
    return result


cdef class Transposition(Job):
    """A counting sort, in which each segment of the rows has its own counts. It is stable for any number of them."""

    cdef CsrView rows
    cdef Py_ssize_t n_segments
    cdef int64_t* places  # (n_segments, d): how many entries each column has, and then where the next one goes
    cdef double[::1] data
    cdef int32_t[::1] indices

    cdef void count_segment(self, Py_ssize_t segment, int worker) noexcept nogil:
        cdef CsrView X = self.rows
        cdef int64_t* counts = self.places + segment * X.d
        cdef Py_ssize_t e, start = first_row(X, segment, self.n_segments)
        cdef Py_ssize_t end = first_row(X, segment + 1, self.n_segments)
        memset(counts, 0, X.d * sizeof(int64_t))
        for e in range(X.indptr[start], X.indptr[end]):
            counts[X.indices[e]] += 1

    cdef void move_segment(self, Py_ssize_t segment, int worker) noexcept nogil:
        cdef CsrView X = self.rows
        cdef int64_t* places = self.places + segment * X.d
        cdef Py_ssize_t i, e, place
        for i in range(first_row(X, segment, self.n_segments), first_row(X, segment + 1, self.n_segments)):
            if i % ROWS_BETWEEN_CHECKS == 0 and self.cancelled(worker):
                return
            for e in range(X.indptr[i], X.indptr[i + 1]):
                place = places[X.indices[e]]
                places[X.indices[e]] = place + 1
                self.data[place] = X.data[e]
                self.indices[place] = <int32_t>i


def transpose(X):
    """The data, indices and row pointers of X'."""
    cdef Transposition job = Transposition()
    cdef CsrView rows = view_of(X)
    cdef Py_ssize_t column, segment, count, place = 0
    if rows.n >= 2**31:
        raise ValueError("Sparse input can have up to 2**31 - 1 rows.")
    job.rows = rows
    job.plan(5.0 * rows.n_stored)
    job.n_segments = min(<Py_ssize_t>job.n_threads, 1 + rows.n_stored // (8 * rows.d + 1))
    job.places = job.new_int64s(job.n_segments * rows.d)
    job.data = data = np.empty(rows.n_stored)
    job.indices = indices = np.empty(rows.n_stored, np.int32)
    indptr = np.zeros(rows.d + 1, np.int64)
    cdef int64_t[::1] starts = indptr
    with nogil:
        job.run(<Task>Transposition.count_segment, job.n_segments)
        for column in range(rows.d):
            for segment in range(job.n_segments):
                count = job.places[segment * rows.d + column]
                job.places[segment * rows.d + column] = place
                place += count
            starts[column + 1] = place
        job.run(<Task>Transposition.move_segment, job.n_segments)
    return data, indices, indptr


def subtract(X, const double[::1] origin):
    """The data, indices and row pointers of X - origin, which fills the columns where the origin is not zero."""
    cdef CsrView rows = view_of(X)
    cdef Job job = Job()
    cdef const Py_ssize_t[::1] filled = np.append(np.flatnonzero(origin), rows.d)  # d marks the end
    cdef Py_ssize_t room = rows.n_stored + rows.n * (filled.shape[0] - 1)
    data = np.empty(room)
    indices = np.empty(room, np.int32)
    indptr = np.zeros(rows.n + 1, np.int64)
    cdef double[::1] out_data = data
    cdef int32_t[::1] out_indices = indices
    cdef int64_t[::1] starts = indptr
    cdef Py_ssize_t i, e, f, end, column, n_stored = 0
    cdef double value
    with nogil:
        for i in range(rows.n):
            if i % ROWS_BETWEEN_CHECKS == 0:
                job.check()
            # Merge two rising lists of columns: the row's entries, from e, and the filled columns, from f.
            e, end = rows.indptr[i], rows.indptr[i + 1]
            f = 0
            while e < end or filled[f] < rows.d:
                column = filled[f]
                value = 0
                if e < end and rows.indices[e] <= column:
                    column = rows.indices[e]
                    value = rows.data[e]
                    e += 1
                f += column == filled[f]
                if value != origin[column]:
                    out_data[n_stored] = value - origin[column]
                    out_indices[n_stored] = <int32_t>column
                    n_stored += 1
            starts[i + 1] = n_stored
    return data[:n_stored], indices[:n_stored], indptr
