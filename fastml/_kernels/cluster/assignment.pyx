"""The assignment step of k-means by a full scan: each point's label is its nearest centre, and the lowest of equals.

`Yinyang` and `BoxFilter` are subclasses that give the same labels and measure less.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t

from fastml._kernels.base.narrow cimport PANEL
from fastml._kernels.base.pool cimport Job, Task, atomic_get, atomic_set
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.base.simd cimport LANES, vec
from fastml._kernels.cluster.argmin cimport ARGMIN_VECTORS, least_keys, nearest_in_panel
from fastml._kernels.cluster.sums cimport NO_CLUSTER, Move
from fastml._kernels.distance.tile cimport PointTile, Selection, Walk, Workspace, begin_walk, next_block

cnp.import_array()

cdef enum:
    ROW_MULTIPLE = 64  # chunks and blocks hold whole panels, and whole words of a bit for each row
    LEAST_CHUNK_ROWS = 256
    MOST_CHUNK_ROWS = 2048
    CHUNK_VALUES = 1 << 20  # rows x features: a chunk is read once for each group of centres, best from cache
    MOST_BLOCK_ROWS = 256
    BLOCK_KEYS = 4096  # a block is reduced while it is in the first-level cache
    MOST_FUSED_FEATURES = 8  # up to here, storing a key costs as much as finding it
    SLOW_ROW_NANOSECONDS = 1000  # beyond this, a fused scan looks for Ctrl-C within a chunk


def full_scan_cycles(Py_ssize_t k, Py_ssize_t d):
    """Roughly what it costs to measure one point against all the centres, on this instruction set."""
    return k * (2.4 + d) / (2 * LANES)


cdef inline Py_ssize_t whole_multiples(Py_ssize_t count, Py_ssize_t multiple, Py_ssize_t most) noexcept:
    """`count` rounded down, but to at least one `multiple` and at most `most`."""
    return max(multiple, min(most, count // multiple * multiple))


cdef class Assignment(Job):
    """`tile` gives squared distances from float64 centres to points. For a full scan, `block_centres` is all."""

    def __init__(self, PointTile tile not None, Py_ssize_t block_centres):
        cdef Py_ssize_t row
        cdef int worker
        self.tile = tile
        self.n = tile.n_columns
        self.k = tile.n_rows
        self.d = tile.Y.d
        self.block_centres = block_centres
        self.plan(self.n * (5 + (self.k + 8) * tile.cost))
        self.chunk_rows = min(
            whole_multiples(CHUNK_VALUES // self.d, LEAST_CHUNK_ROWS, MOST_CHUNK_ROWS),
            round_up(ceil_div(self.n, self.n_threads), ROW_MULTIPLE),
        )
        self.n_chunks = ceil_div(self.n, self.chunk_rows)
        self.n_moves = self.new_indices(self.n_chunks)

        self.labels = np.empty(self.n + LANES, np.int32)[:self.n]  # they are read a vector at a time
        self.label = <int32_t*>cnp.PyArray_DATA(self.labels)
        cdef int32_t* label = self.label
        for row in range(self.n + LANES):
            label[row] = NO_CLUSTER

        self.pair_workspaces = tile.open(self, 0, 0, 0)
        self.exact = self.share_centres(tile)
        self.label_pairs = <LabelPairs*>self.allocate(self.n_threads, sizeof(LabelPairs))
        for worker in range(self.n_threads):
            self.label_pairs[worker].rows = self.new_indices(self.chunk_rows)
            self.label_pairs[worker].centres = self.new_indices(self.chunk_rows)

    cdef SharedCentres share_centres(self, PointTile tile) except *:
        cdef SharedCentres shared
        cdef Job one_worker = Job()
        self.keep_alive(one_worker)
        self.keep_alive(tile)
        shared.tile = <void*>tile
        shared.width = whole_multiples(BLOCK_KEYS // self.block_centres, ROW_MULTIPLE, MOST_BLOCK_ROWS)
        shared.width = min(shared.width, self.chunk_rows, tile.width)
        shared.source = tile.open(one_worker, self.k, 0, 0)[0]
        shared.workspaces = tile.open(self, 0, min(shared.width, self.n), self.block_centres)
        return shared

    cdef Py_ssize_t assign(self, Move* moves) except -1 nogil:
        """One round: label every row, and return how many changed cluster.

        Unless `moves`, (n,), is null, each chunk lists its moves there, starting at the place of its first row.
        """
        if self.up_to_date:
            return 0
        self.moves = moves
        self.label_chunks()
        self.up_to_date = True
        return self.count_moves()

    cdef int label_chunks(self) except -1 nogil:
        take_centres(&self.exact, NULL, self.k)
        if self.tile.geometric and self.d <= MOST_FUSED_FEATURES:
            return self.run(<Task>Assignment.scan_chunk_fused, self.n_chunks)
        return self.run(<Task>Assignment.scan_chunk, self.n_chunks)

    cdef Py_ssize_t count_moves(self) noexcept nogil:
        cdef Py_ssize_t chunk, total = 0
        for chunk in range(self.n_chunks):
            total += self.n_moves[chunk]
        return total

    cdef void scan_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t top = chunk * self.chunk_rows, v, row, n_moves = 0
        cdef Selection points = Selection(NULL, top, min(self.chunk_rows, self.n - top))
        cdef Workspace* workspace = borrow_centres(&self.exact, worker, 0, self.k)
        cdef Walk walk = begin_walk(self.tile, workspace, self, worker, points, self.exact.width, self.k)
        cdef vec least[ARGMIN_VECTORS]
        cdef vec nearest[ARGMIN_VECTORS]
        while next_block(&walk):
            for v in range(ceil_div(walk.right - walk.left, LANES)):
                if v % ARGMIN_VECTORS == 0:
                    least_keys(workspace.block + v * LANES, workspace.stride, self.k, least, NULL, nearest)
                row = walk.left + v * LANES
                n_moves = store_labels(self, top, row, walk.right, nearest[v % ARGMIN_VECTORS], n_moves)
        self.n_moves[chunk] = n_moves

    cdef void scan_chunk_fused(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """`scan_chunk` for a few dense features. The tile only packs the points."""
        cdef Py_ssize_t top = chunk * self.chunk_rows, end = min(top + self.chunk_rows, self.n)
        cdef Py_ssize_t left = top, count, v, n_moves = 0
        cdef Workspace* workspace = self.exact.workspaces[worker]
        cdef const double* centres = <const double*>self.tile.X.data
        cdef const double* panel
        cdef vec nearest[PANEL]
        while left < end:
            count = min(self.exact.width, end - left)
            self.tile.take_columns(workspace, NULL, left, count)
            for v in range(ceil_div(count, LANES)):
                if v % PANEL == 0:
                    panel = <const double*>workspace.panels + v * LANES * self.d
                    if self.d == 2:  # compiled apart, with the loop over the features unrolled
                        nearest_in_panel(2, centres, NULL, self.k, panel, nearest)
                    else:
                        nearest_in_panel(self.d, centres, NULL, self.k, panel, nearest)
                n_moves = store_labels(self, top, left + v * LANES, end, nearest[v % PANEL], n_moves)
            left += count
            if self.k * self.tile.cost > SLOW_ROW_NANOSECONDS and self.cancelled(worker):
                break
        self.n_moves[chunk] = n_moves

    cdef void measure_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef LabelPairs pairs = self.label_pairs[worker]
        cdef Py_ssize_t j, top = chunk * self.chunk_rows, count = min(self.chunk_rows, self.n - top)
        cdef const int32_t* label = self.label + top
        for j in range(count):
            pairs.rows[j] = top + j
            pairs.centres[j] = label[j]
        self.tile.pairs(self.pair_workspaces[worker], pairs.centres, pairs.rows, count, self.squares + top)

    cdef double move_centre(self, Py_ssize_t cluster, const double* place) noexcept nogil:
        """Overwrite one of the tile's rows with `place`, (d,), and return the square of how far it moved."""
        cdef double* centre = <double*>self.tile.X.data + cluster * self.d
        cdef double squares = 0
        cdef Py_ssize_t j
        for j in range(self.d):
            squares += (place[j] - centre[j]) * (place[j] - centre[j])
            centre[j] = place[j]
        if squares:
            self.tile.X.changed(cluster)
            if atomic_get(&self.up_to_date):  # several workers may be moving centres
                atomic_set(&self.up_to_date, False)
        return squares

    cdef void relabel(self, Py_ssize_t row, Py_ssize_t cluster) noexcept nogil:
        """Put a row in a cluster that need not be its nearest, until the next round."""
        self.label[row] = cluster
        self.up_to_date = False

    def update_labels(self):
        with nogil:
            self.assign(NULL)
        return self.labels

    def move_centres(self, const double[:, ::1] places):
        cdef Py_ssize_t cluster
        for cluster in range(self.k):
            self.move_centre(cluster, &places[cluster, 0])

    cdef int measure(self, double* squares) except -1 nogil:
        self.squares = squares
        return self.run(<Task>Assignment.measure_chunk, self.n_chunks)

    def squared_distances(self):
        """From each row to the centre of its label."""
        cdef cnp.ndarray squares = np.empty(self.n)
        with nogil:
            self.measure(<double*>cnp.PyArray_DATA(squares))
        return squares
