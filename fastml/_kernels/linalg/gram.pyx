"""The Gram matrix Z'WZ of Z = [[X, Y] - origin, 1], in one pass: the means, the scatter and the finite check at once.

A block of rows is packed into panels, scaled by the roots of its weights, and multiplied by itself while in cache.
"""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.narrow cimport float_mul_add, splat32
from fastml._kernels.base.pool cimport Task
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, prefetch, round_up
from fastml._kernels.base.simd cimport LANES, load, mul_add, splat, store, vec
from fastml._kernels.linalg.matmul cimport Strided
from fastml._kernels.linalg.patch cimport PANEL_BYTES, PANEL_VECTORS, PATCH_ROWS, Patch, add_listed_patch, add_to
from fastml._kernels.linalg.row_stream cimport RowStream, count_segments

cdef enum:
    FLOATS_PER_VECTOR = 2 * LANES  # a patch starts and ends on a multiple of this, or of its half
    TILES_PER_LOOK = 64  # for Ctrl-C; one block of thousands of columns takes too long to wait for
    TILE_ROWS = 96  # a multiple of FLOATS_PER_VECTOR
    LEAST_TILES_TO_SHARE = 6  # with fewer, a round of them is too short to repay itself
    SAMPLED_ROWS = 16  # of a block; unless a quarter of them are zero in a patch's columns, none is skipped
    GATHERED_ROWS = 8  # which fill a cache line of each row that mirrors them

LEAST_SKIPPING_COLUMNS = 128  # with fewer, looking for zeros to skip costs too much beside the products


cdef Py_ssize_t rows_per_block(Py_ssize_t size) noexcept:
    """More rows spread the cost of adding each patch to the sums. Fewer keep the block in a nearer cache."""
    if size <= 48:
        return 48
    return 128 if size <= 512 else 256


cdef inline vec floats_times(vec floats, float factor) noexcept nogil:
    cdef int32_t bits
    memcpy(&bits, &factor, sizeof(float))
    return float_mul_add(floats, splat32(bits), splat(0))


cdef inline bint has_more_than_zeros(const char* numbers, bint float32) noexcept nogil:
    """Among the PATCH_ROWS that start here. Any bit that is set counts."""
    cdef uint64_t word, found = 0
    cdef int i
    for i in range(PATCH_ROWS // 2 if float32 else PATCH_ROWS):
        memcpy(&word, numbers + i * sizeof(uint64_t), sizeof(uint64_t))
        found |= word
    return found != 0


cdef class GramMatrix(RowStream):
    """Call `prepare`, and then `compute`.

    Each segment of the rows has sums of its own, to which its blocks are added in order. A task is a whole segment,
    unless they are too few to go round. Then the threads pack some blocks together, and a task adds those to one tile.
    """

    cdef int prepare(self, X, const double[:, :] Y, const double[::1] origin, bint float32, bint whole) except -1:
        """X is (n, d), Y (n, t) and origin (d + t,). With `float32`, there can be no targets."""
        cdef Py_ssize_t i, n = X.shape[0], d = X.shape[1], size = d + Y.shape[1] + 1
        if Y.shape[0] != n or origin.shape[0] != size - 1:
            raise ValueError("The shapes do not agree.")
        self.size = size
        self.height = size if whole else d
        self.open(X, origin[:d], float32, n * (2.0 * size - self.height + 30) * self.height * 0.01)
        self.Y = Y
        self.y_origin = origin[d:]
        self.padded_size = round_up(size, FLOATS_PER_VECTOR)
        self.padded_height = round_up(self.height, FLOATS_PER_VECTOR)

        self.block_rows = min(max(n, 1), rows_per_block(self.height))
        self.n_blocks = ceil_div(n, self.block_rows)
        self.n_panels = ceil_div(size * self.itemsize, PANEL_BYTES)
        self.panel_pitch = (self.block_rows + 1) * PANEL_BYTES  # a multiple of 4 kB would crowd the cache's sets
        self.cut_tiles()
        self.n_segments = count_segments(
            self.n_blocks // (2 + self.height // 32), self.padded_height * self.padded_size * sizeof(double)
        )
        self.sums = self.new_doubles(self.n_segments * (self.padded_height + 2) * self.padded_size)

        cdef Py_ssize_t n_buffers = min(<Py_ssize_t>self.n_threads, self.n_segments)
        cdef bint uneven = round_up(self.n_segments, self.n_threads) > 1.15 * self.n_segments
        if uneven and self.n_tiles >= LEAST_TILES_TO_SHARE:
            self.n_shared = ceil_div(max(min(<Py_ssize_t>self.n_threads, self.n_blocks), 1), self.n_segments)
            n_buffers = self.n_segments * self.n_shared
        self.blocks = <PackedRows*>self.allocate(n_buffers, sizeof(PackedRows))
        for i in range(n_buffers):
            self.blocks[i] = PackedRows(<char*>self.allocate(self.n_panels, self.panel_pitch), 0, 0, NULL, NULL)
            if size > LEAST_SKIPPING_COLUMNS:
                self.blocks[i].lists = self.new_int32s(ceil_div(self.height, PATCH_ROWS) * (self.block_rows + 1))
        return 0

    cdef int cut_tiles(self) except -1:
        """Cover the wanted rows of the upper triangle."""
        cdef Py_ssize_t panel, top, bottom
        self.tiles = <Tile*>self.allocate(self.n_panels * ceil_div(self.height, TILE_ROWS), sizeof(Tile))
        for panel in range(self.n_panels):
            bottom = min((panel + 1) * PANEL_VECTORS * self.per_vector, self.height)
            for top in range(0, bottom, TILE_ROWS):
                self.tiles[self.n_tiles] = Tile(panel, top, min(top + TILE_ROWS, bottom))
                self.n_tiles += 1
        return 0

    cdef object compute(self):
        """One pass over the rows. Returns Z'WZ; or if not whole, its first d rows, its diagonal and its last row."""
        self.out = result = np.empty((self.size if self.height == self.size else self.height + 2, self.size))
        self.track(self.n_blocks)
        with nogil:
            self.run(<Task>GramMatrix.clear_row, self.padded_height + 2)
            if not self.n_shared:
                self.run(<Task>GramMatrix.add_segment, self.n_segments)
            while self.n_shared and self.n_done * self.n_segments < self.n_blocks:
                self.run(<Task>GramMatrix.take_shared, self.n_segments * self.n_shared)
                self.run(<Task>GramMatrix.add_shared, self.n_segments * self.n_tiles)
                self.n_done += self.n_shared
            self.run(<Task>GramMatrix.gather_rows, ceil_div(self.height, GATHERED_ROWS))
            if self.height < self.size:
                memcpy(&self.out[self.height, 0], self.total_row(self.padded_height, 0), self.out.strides[0])
                memcpy(&self.out[self.height + 1, 0], self.total_row(self.padded_height + 1, 0), self.out.strides[0])
        return result

    cdef bint take_block(self, PackedRows* block, Py_ssize_t segment, Py_ssize_t number, int worker) noexcept nogil:
        """Pack a block of a segment, and return whether it has so many."""
        cdef Py_ssize_t b = segment * self.n_blocks // self.n_segments + number
        if b >= (segment + 1) * self.n_blocks // self.n_segments:
            block.count = 0
            return False
        if not block.sums:  # its first use: the last panel has padding, which is never packed
            memset(block.panels + (self.n_panels - 1) * self.panel_pitch, 0, self.panel_pitch)
        block.sums = self.sums + segment * (self.padded_height + 2) * self.padded_size
        block.start = b * self.block_rows
        block.count = min(self.block_rows, self.n - block.start)
        self.fill(block, worker)
        if self.weights:
            self.weigh(block, self.weights + block.start)
        if block.lists:
            self.list_rows(block)
        self.advance(1)
        return True

    cdef void fill(self, const PackedRows* block, int worker) noexcept nogil:
        """Pack the block's rows of Z."""
        cdef Py_ssize_t i, j, count = block.count, n_targets = self.Y.shape[1]
        cdef char* column
        cdef const char* y
        cdef double origin
        cdef Py_ssize_t stride = self.Y.strides[0]
        self.pack(block.start, count, block.panels, PANEL_BYTES, self.panel_pitch, worker)
        for j in range(n_targets):
            column = packed_column(self, block, self.d + j)
            y = <const char*>&self.Y[block.start, j]
            origin = self.y_origin[j]
            for i in range(count):
                if j % 8 == 0:
                    prefetch(y + (count + i) * stride)
                (<double*>(column + i * PANEL_BYTES))[0] = (<const double*>(y + i * stride))[0] - origin
        column = packed_column(self, block, self.size - 1)
        if self.float32:
            for i in range(count):
                (<float*>(column + i * PANEL_BYTES))[0] = 1
        else:
            for i in range(count):
                (<double*>(column + i * PANEL_BYTES))[0] = 1

    cdef void weigh(self, const PackedRows* block, const double* weights) noexcept nogil:
        """Multiply each row by the root of its weight."""
        cdef Py_ssize_t i, panel, n_panels = self.n_panels, panel_pitch = self.panel_pitch
        cdef bint float32 = self.float32
        cdef char* panels = block.panels
        cdef char* row
        cdef double root
        cdef vec x
        cdef int c
        for i in range(block.count):
            root = sqrt(weights[i])
            for panel in range(n_panels):
                row = panels + panel * panel_pitch + i * PANEL_BYTES
                for c in range(PANEL_VECTORS):
                    x = load(row + c * sizeof(vec))
                    store(row + c * sizeof(vec), floats_times(x, <float>root) if float32 else root * x)

    cdef void list_rows(self, const PackedRows* block) noexcept nogil:
        """Images and one-hot tables are mostly zeros, which a patch can skip without changing a bit."""
        cdef Py_ssize_t group, i, count
        cdef bint float32 = self.float32
        cdef const char* columns
        cdef int32_t* listed
        for group in range(ceil_div(self.height, PATCH_ROWS)):
            columns = packed_column(self, block, group * PATCH_ROWS)
            listed = block.lists + group * (self.block_rows + 1)
            count = 0
            for i in range(block.count):
                listed[1 + count] = i
                count += has_more_than_zeros(columns + i * PANEL_BYTES, float32)
                if i == SAMPLED_ROWS and 4 * count > 3 * i:
                    count = block.count
                    break
            listed[0] = count

    cdef void add_margins(self, const PackedRows* block, Py_ssize_t panel) noexcept nogil:
        """Add a panel's part of the diagonal and of the last row, in float64."""
        cdef const char* roots = packed_column(self, block, self.size - 1)
        cdef const char* rows = block.panels + panel * self.panel_pitch
        cdef double* out = block.sums + self.padded_height * self.padded_size + panel * PANEL_VECTORS * LANES
        cdef vec squares[PANEL_VECTORS]
        cdef vec totals[PANEL_VECTORS]
        cdef vec z
        cdef Py_ssize_t i
        cdef int c
        for c in range(PANEL_VECTORS):
            squares[c] = totals[c] = splat(0)
        for i in range(block.count):
            for c in range(PANEL_VECTORS):
                z = load(rows + i * PANEL_BYTES + c * sizeof(vec))
                squares[c] = mul_add(z, z, squares[c])
                totals[c] = mul_add(z, splat((<const double*>(roots + i * PANEL_BYTES))[0]), totals[c])
        for c in range(PANEL_VECTORS):
            if (panel * PANEL_VECTORS + c) * LANES < self.size:
                add_to(out + c * LANES, squares[c])
                add_to(out + self.padded_size + c * LANES, totals[c])

    cdef const char* add_tile(
        self, const PackedRows* block, Tile tile, const char* ahead, const char* ahead_end
    ) noexcept nogil:
        """Add the block's products to a tile. Memory is prefetched from `ahead` meanwhile; it returns how far."""
        cdef Py_ssize_t end_vector = min(PANEL_VECTORS * (tile.panel + 1), ceil_div(self.size, self.per_vector))
        cdef Py_ssize_t first_vector, i = tile.top
        cdef Patch patch
        cdef const int32_t* listed
        cdef const int32_t* steps
        patch.out_stride = self.padded_size
        while i < tile.bottom:
            first_vector = max(PANEL_VECTORS * tile.panel, i // self.per_vector)
            patch.panel = packed_column(self, block, first_vector * self.per_vector)
            patch.out = block.sums + i * self.padded_size + first_vector * self.per_vector
            patch.ahead = ahead if ahead < ahead_end else patch.panel
            patch.depth, steps = block.count, NULL
            listed = block.lists + i // PATCH_ROWS * (self.block_rows + 1) if block.lists else NULL
            if listed and listed[0] < block.count:
                patch.depth, steps = listed[0], listed + 1
            else:
                ahead += patch.depth * CACHE_LINE
            # The left factor is columns i onward, transposed. Its strides are constants in each call.
            if self.float32:
                patch.left = Strided(packed_column(self, block, i), sizeof(float), PANEL_BYTES)
                add_listed_patch(True, end_vector - first_vector, patch, steps)
            else:
                patch.left = Strided(packed_column(self, block, i), sizeof(double), PANEL_BYTES)
                add_listed_patch(False, end_vector - first_vector, patch, steps)
            i += PATCH_ROWS
        if self.height < self.size and not tile.top:
            self.add_margins(block, tile.panel)
        return ahead

    cdef void clear_row(self, Py_ssize_t i, int worker) noexcept nogil:
        """Zero row i of each segment's sums, as far left as a patch reaches."""
        cdef Py_ssize_t segment, width = self.padded_size
        cdef Py_ssize_t first = i - i % FLOATS_PER_VECTOR if i < self.padded_height else 0
        cdef double* row
        for segment in range(self.n_segments):
            row = self.sums + (segment * (self.padded_height + 2) + i) * width
            memset(row + first, 0, (width - first) * sizeof(double))

    cdef void add_segment(self, Py_ssize_t segment, int worker) noexcept nogil:
        """Each block's products hide the fetching of the next one's rows."""
        cdef PackedRows block = self.blocks[worker]  # a copy, which shares no cache line with another worker's
        cdef Py_ssize_t t, number = 0, n_added = 0
        cdef const char* ahead
        cdef const char* ahead_end
        while self.take_block(&block, segment, number, worker):
            ahead = self.rows.data + (block.start + block.count) * self.rows.stride
            ahead_end = ahead + self.block_rows * self.rows.stride
            for t in range(self.n_tiles):
                ahead = self.add_tile(&block, self.tiles[t], ahead, ahead_end)
                n_added += 1
                if n_added % TILES_PER_LOOK == 0 and self.cancelled(worker):
                    return
            number += 1

    cdef void take_shared(self, Py_ssize_t task, int worker) noexcept nogil:
        self.take_block(&self.blocks[task], task // self.n_shared, self.n_done + task % self.n_shared, worker)

    cdef void add_shared(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef const PackedRows* blocks = self.blocks + task // self.n_tiles * self.n_shared
        cdef Tile tile = self.tiles[task % self.n_tiles]
        cdef const char* ahead
        cdef Py_ssize_t b
        for b in range(self.n_shared):
            if blocks[b].count:
                ahead = blocks[(b + 1) % self.n_shared].panels + tile.panel * self.panel_pitch
                self.add_tile(blocks + b, tile, ahead, ahead + self.panel_pitch)

    cdef const double* total_row(self, Py_ssize_t i, Py_ssize_t first) noexcept nogil:
        """Add up row i of the segments' sums, in order, from column `first` on."""
        cdef Py_ssize_t segment, j, size = self.size
        cdef double* total = self.sums + i * self.padded_size
        cdef const double* part
        for segment in range(1, self.n_segments):
            part = total + segment * (self.padded_height + 2) * self.padded_size
            for j in range(first, size):
                total[j] += part[j]
        return total + first

    cdef void gather_rows(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Write some rows of the result's upper triangle, and the columns that mirror them."""
        cdef Py_ssize_t i, j, top = chunk * GATHERED_ROWS, bottom = min(top + GATHERED_ROWS, self.height)
        for i in range(top, bottom):
            memcpy(&self.out[i, i], self.total_row(i, i), (self.size - i) * sizeof(double))
        for j in range(top, self.height):
            for i in range(top, min(bottom, j)):
                self.out[j, i] = self.out[i, j]


def gram(X, const double[:, :] Y, const double[::1] origin, const double[::1] weights, bint float32, bint whole=True):
    """The sum of w z z' over the rows z of [[X, Y] - origin, 1].

    With `float32`, for float32 X alone, each block of rows is summed in float32. Unless `whole`, the targets' products
    with each other are left out: the result is the rows for X, then the diagonal, and then the last row.
    """
    cdef GramMatrix job = GramMatrix.__new__(GramMatrix)
    if float32 and (Y.shape[1] or not whole):
        raise ValueError("Sums in float32 take no targets.")
    if weights is not None:
        if weights.shape[0] != X.shape[0]:
            raise ValueError("The shapes do not agree.")
        job.weights = &weights[0]
    job.prepare(X, Y, origin, float32, whole)
    return job.compute()
