"""Rows' coordinates along a few axes, in 8 bits, from their squared distances to pivots."""

import numpy as np

from libc.stdint cimport int32_t, uint8_t

from fastml._kernels.base.narrow cimport STRIPE
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.base.simd cimport LANES, load, mul_add, splat, store, vec, vmax, vmin
from fastml._kernels.distance.tile cimport PointTile, Selection, Walk, Workspace, begin_walk, next_block

cdef enum:
    CHUNK = 48 * STRIPE  # rows


cdef class Sketching(Job):
    cdef PointTile tile
    cdef Workspace** workspaces
    cdef const double[::1] offsets
    cdef double scale
    cdef uint8_t[:, ::1] levels

    cdef void sketch_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Workspace* workspace = self.workspaces[worker]
        cdef Py_ssize_t r, top = chunk * CHUNK, m = self.tile.n_columns
        self.tile.take_rows(workspace, NULL, top, min(<Py_ssize_t>CHUNK, self.tile.n_rows - top))
        cdef Walk walk = begin_walk(self.tile, workspace, self, worker, Selection(NULL, 0, m), m, STRIPE)
        while next_block(&walk):
            for r in range(walk.count):
                self.round_row(workspace.block + r * workspace.stride, &self.levels[top + walk.first + r, 0])

    cdef void round_row(self, double* keys, uint8_t* levels) noexcept nogil:
        cdef Py_ssize_t j, v, m = self.tile.n_columns
        cdef vec level, first = splat(keys[0])
        for v in range(m // LANES):
            j = v * LANES
            level = mul_add(load(keys + j) - first, splat(self.scale), load(&self.offsets[j]))
            store(keys + j, vmin(vmax(level, splat(0)), splat(255)))
        for j in range(m):
            levels[j] = <uint8_t><int32_t>keys[j]


def sketch(PointTile tile not None, double scale, offsets):
    """scale x (each key less its row's first) + offsets, clipped to 8 bits and rounded down.

    The tile's columns are the pivots, in a multiple of 8. A difference of two squared distances is linear in the row.
    """
    cdef Sketching job = Sketching()
    levels = np.empty((tile.n_rows, tile.n_columns), np.uint8)
    job.tile, job.scale, job.offsets, job.levels = tile, scale, offsets, levels
    job.plan(tile.cost * tile.n_rows * tile.n_columns)
    job.workspaces = tile.open(job, CHUNK, tile.n_columns, STRIPE)
    with nogil:
        job.run(<Task>Sketching.sketch_chunk, ceil_div(tile.n_rows, CHUNK))
    return levels
