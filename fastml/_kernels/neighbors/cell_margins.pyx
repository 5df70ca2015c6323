"""How far the points of each cell keep from the other cells. `_core/geometry/cells.py` makes bounds of this.

The margin of cell A against cell B, whose pivots are a and b, is the least key(x, b) - key(x, a) among A's points x.
"""

import numpy as np

from libc.math cimport INFINITY

from fastml._kernels.base.narrow cimport STRIPE
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.base.simd cimport LANES, load, store, vmin
from fastml._kernels.distance.tile cimport PointTile, Selection, Walk, Workspace, begin_walk, next_block

cdef double ROUNDING = 1e-9  # a share of a key that its error never reaches


cdef class Margins(Job):
    cdef PointTile tile
    cdef const Py_ssize_t[::1] order, starts
    cdef double[:, ::1] margins
    cdef Workspace** workspaces
    cdef double** own_keys  # by worker: from the rows in hand to their own pivot

    cdef void measure_cell(self, Py_ssize_t cell, int worker) noexcept nogil:
        cdef Workspace* workspace = self.workspaces[worker]
        cdef double* own_keys = self.own_keys[worker]
        cdef Py_ssize_t r, v, c, top = self.starts[cell], end = self.starts[cell + 1]
        cdef const double* keys
        cdef double* margins
        cdef double own_key, kept = 1 - ROUNDING
        cdef Walk walk
        while top < end:
            self.tile.take_rows(workspace, &self.order[0], top, min(self.tile.height, end - top))
            walk = begin_walk(self.tile, workspace, self, worker, Selection(NULL, cell, 1), 1, STRIPE)
            while next_block(&walk):
                for r in range(walk.count):
                    own_keys[walk.first + r] = workspace.block[r * workspace.stride] * (1 + ROUNDING)
            walk = begin_walk(
                self.tile, workspace, self, worker, Selection(NULL, 0, self.tile.n_columns), self.tile.width, STRIPE
            )
            while next_block(&walk):
                margins = &self.margins[cell, walk.left]
                for r in range(walk.count):
                    keys = workspace.block + r * workspace.stride
                    own_key = own_keys[walk.first + r]
                    for v in range(ceil_div(walk.right - walk.left, LANES)):  # vmin passes over the padding's NaN
                        c = v * LANES
                        store(margins + c, vmin(load(keys + c) * kept - own_key, load(margins + c)))
            top += self.tile.height


def cell_margins(PointTile tile not None, order, starts):
    """The margins, rounded down. The tile's column c is the pivot of its rows order[starts[c] : starts[c + 1]]."""
    cdef Margins job = Margins()
    cdef Py_ssize_t worker
    margins = np.full((tile.n_columns, tile.n_columns + LANES), INFINITY)
    job.tile = tile
    job.order = order
    job.starts = starts
    job.margins = margins
    job.plan(tile.cost * tile.n_rows * tile.n_columns)
    job.workspaces = tile.open(job, tile.height, min(tile.width, tile.n_columns), STRIPE)
    job.own_keys = <double**>job.allocate(job.n_threads, sizeof(double*))
    for worker in range(job.n_threads):
        job.own_keys[worker] = job.new_doubles(tile.height)
    with nogil:
        job.run(<Task>Margins.measure_cell, tile.n_columns)
    return margins[:, :tile.n_columns]
