"""Products with a few long rows, such as the basis of a Krylov space. Each reads them once, and packs nothing.

A task owns a run of columns, so no sum depends on the threads. The rows come from `zero_rows`, which pads them.
"""

import numpy as np

from libc.string cimport memcpy, memset

from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, inlined, prefetch, round_up
from fastml._kernels.base.simd cimport LANES, lane_sum, load, mul_add, splat, vec
from fastml._kernels.linalg.matmul cimport Strided
from fastml._kernels.linalg.micro_kernel cimport Accumulators, micro_kernel
from fastml._kernels.linalg.patch cimport add_to
from fastml._kernels.linalg.row_stream cimport MOST_SEGMENTS

cdef enum:
    PADDING = 16  # a row's length is a multiple of this: two of the widest vectors
    RUN = 512  # columns that are taken at once
    RUN_PITCH = RUN + 8  # not a multiple of 4 kB, which would crowd the cache's sets
    DEPTH = 8  # rows that are streamed at once into a combination
    STREAMS = 2 + 2 * (LANES // 8)  # and into inner products


def zero_rows(Py_ssize_t count, Py_ssize_t size):
    """Rows of at least `size` zeros, each starting on a cache line."""
    cdef Py_ssize_t width = round_up(size, PADDING) | PADDING
    room = np.zeros(count * width + CACHE_LINE // sizeof(double))
    cdef double[::1] view = room
    cdef Py_ssize_t skipped = (round_up(<Py_ssize_t>&view[0], CACHE_LINE) - <Py_ssize_t>&view[0]) // sizeof(double)
    return room[skipped:skipped + count * width].reshape(count, width)


cdef inline inlined add_inner_products(
    int height, const double** left, const double** right, Py_ssize_t length, Py_ssize_t ahead, double* out,
    Py_ssize_t out_pitch
) noexcept nogil:
    """Of `height` rows with STREAMS others. The next ones, which lie so far `ahead`, are prefetched."""
    cdef Accumulators totals
    cdef vec streamed[STREAMS]
    cdef vec held
    cdef Py_ssize_t v
    cdef int r, c
    for r in range(height):
        for c in range(STREAMS):
            totals.at[r][c] = splat(0)
    for v in range(length // LANES):
        for c in range(STREAMS):
            prefetch(right[c] + v * LANES + ahead)
            streamed[c] = load(right[c] + v * LANES)
        for r in range(height):
            held = load(left[r] + v * LANES)
            for c in range(STREAMS):
                totals.at[r][c] = mul_add(held, streamed[c], totals.at[r][c])
    for r in range(height):
        for c in range(STREAMS):
            out[r * out_pitch + c] += lane_sum(totals.at[r][c])


cdef inline inlined add_combinations(
    int height, Strided weights, Strided rows, Py_ssize_t depth, Py_ssize_t length, bint prefetching, double* out
) noexcept nogil:
    cdef Accumulators product
    cdef Py_ssize_t _
    cdef int r, c
    for _ in range(length // (2 * LANES)):
        if prefetching:  # the next rows
            for r in range(DEPTH):
                for c in range(ceil_div(2 * sizeof(vec), CACHE_LINE)):
                    prefetch(rows.data + (DEPTH + r) * rows.down + c * CACHE_LINE)
        micro_kernel(False, height, 2, weights, rows, depth, False, NULL, &product)
        for r in range(height):
            for c in range(2):
                add_to(out + r * RUN_PITCH + c * LANES, product.at[r][c])
        rows.data += 2 * sizeof(vec)
        out += 2 * LANES


cdef class LongRows(Job):
    cdef const double* rows  # (m, width)
    cdef double* others  # (b, width)
    cdef Py_ssize_t m, b, width, n_runs
    cdef double* products  # (n_segments, b, padded_m)
    cdef Py_ssize_t n_segments, padded_m
    cdef const double* weights  # (b, m)
    cdef bint adding
    cdef double** sums  # for each worker, (b, RUN_PITCH)

    cdef int take(self, const double[:, ::1] rows, double[:, ::1] others) except -1:
        self.m, self.b, self.width = rows.shape[0], others.shape[0], rows.shape[1]
        if self.width != others.shape[1] or self.width % PADDING or not (self.m and self.b):
            raise ValueError("The shapes do not agree.")
        self.rows = &rows[0, 0]
        self.others = &others[0, 0]
        self.n_runs = ceil_div(self.width, RUN)
        self.plan(self.m * self.width * (0.1 + 0.02 * self.b))
        return 0

    cdef void multiply_segment(self, Py_ssize_t segment, int worker) noexcept nogil:
        cdef const double* left[4]
        cdef const double* right[STREAMS]
        cdef double* out
        cdef Py_ssize_t run, start, length, group, i
        cdef int r
        for run in range(segment * self.n_runs // self.n_segments, (segment + 1) * self.n_runs // self.n_segments):
            if self.cancelled(worker):
                return
            start = run * RUN
            length = min(<Py_ssize_t>RUN, self.width - start)
            for group in range(self.padded_m // STREAMS):
                for r in range(STREAMS):  # past the last row, that one stands in
                    right[r] = self.rows + min(group * STREAMS + r, self.m - 1) * self.width + start
                i = 0
                while i < self.b:
                    for r in range(4):
                        left[r] = self.others + min(i + r, self.b - 1) * self.width + start
                    out = self.products + (segment * self.b + i) * self.padded_m + group * STREAMS
                    if i + 4 <= self.b:
                        add_inner_products(4, left, right, length, STREAMS * self.width, out, self.padded_m)
                        i += 4
                    else:
                        add_inner_products(1, left, right, length, STREAMS * self.width, out, self.padded_m)
                        i += 1

    cdef void combine_run(self, Py_ssize_t run, int worker) noexcept nogil:
        cdef Py_ssize_t start = run * RUN, length = min(<Py_ssize_t>RUN, self.width - start)
        cdef Py_ssize_t i, top = 0, depth
        cdef double* sums = self.sums[worker]
        cdef bint prefetching
        cdef Strided weights = Strided(NULL, self.m * sizeof(double), sizeof(double))
        cdef Strided rows = Strided(NULL, self.width * sizeof(double), sizeof(double))
        for i in range(self.b):
            if self.adding:
                memcpy(sums + i * RUN_PITCH, self.others + i * self.width + start, length * sizeof(double))
            else:
                memset(sums + i * RUN_PITCH, 0, length * sizeof(double))
        while top < self.m:
            depth = min(<Py_ssize_t>DEPTH, self.m - top)
            rows.data = <const char*>(self.rows + top * self.width + start)
            i = 0
            while i < self.b:
                weights.data = <const char*>(self.weights + i * self.m + top)
                prefetching = i == 0 and top + DEPTH < self.m
                if i + LANES <= self.b:
                    add_combinations(LANES, weights, rows, depth, length, prefetching, sums + i * RUN_PITCH)
                    i += LANES
                else:
                    add_combinations(1, weights, rows, depth, length, prefetching, sums + i * RUN_PITCH)
                    i += 1
            top += DEPTH
        for i in range(self.b):
            memcpy(self.others + i * self.width + start, sums + i * RUN_PITCH, length * sizeof(double))


def inner_products(others, rows):
    """others @ rows.T."""
    cdef LongRows job = LongRows()
    job.take(rows, others)
    job.n_segments = min(job.n_runs, <Py_ssize_t>MOST_SEGMENTS)
    job.padded_m = round_up(job.m, STREAMS)
    products = np.zeros((job.n_segments, job.b, job.padded_m))
    cdef double[:, :, ::1] view = products
    job.products = &view[0, 0, 0]
    with nogil:
        job.run(<Task>LongRows.multiply_segment, job.n_segments)
    return products.sum(axis=0)[:, :job.m]


def combine(weights, rows, out, bint adding):
    """out = weights @ rows, or with `adding`, out += that. `out` may be some of the rows."""
    cdef LongRows job = LongRows()
    cdef const double[:, ::1] view = np.ascontiguousarray(weights)
    cdef int worker
    job.take(rows, out)
    if view.shape[0] != job.b or view.shape[1] != job.m:
        raise ValueError("The shapes do not agree.")
    job.weights = &view[0, 0]
    job.adding = adding
    job.sums = <double**>job.allocate(job.n_threads, sizeof(double*))
    for worker in range(job.n_threads):
        job.sums[worker] = job.new_doubles(job.b * RUN_PITCH)
    with nogil:
        job.run(<Task>LongRows.combine_run, job.n_runs)
