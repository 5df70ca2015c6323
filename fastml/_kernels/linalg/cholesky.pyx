"""Cholesky's factor and its inverse, a row of square tiles at a time.

The row operations that take the matrix to R take the identity, kept beside it, to the inverse of R'. The first is upper
triangular and the second lower, so a column of tiles from each fits in one panel, with one tile to spare.
"""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.base.simd cimport LANES, load, mul_add, splat, store, vec
from fastml._kernels.linalg.matmul cimport Strided
from fastml._kernels.linalg.patch cimport PANEL_BYTES, PANEL_VECTORS, PATCH_ROWS, Patch, add_patch

cdef enum:
    SIDE = PANEL_VECTORS * LANES  # of a tile
    DEPTH = 8 * SIDE  # rows of two panels that stay in the first-level cache


cdef inline void eliminate(double* tile, const double* factors, Py_ssize_t i, double divisor) noexcept nogil:
    """Row i of the tile becomes (itself + the sum over k < i of factors[k, i] x its row k) / divisor."""
    cdef vec totals[PANEL_VECTORS]
    cdef Py_ssize_t k
    cdef int c
    for c in range(PANEL_VECTORS):
        totals[c] = load(tile + i * SIDE + c * LANES)
    for k in range(i):
        for c in range(PANEL_VECTORS):
            totals[c] = mul_add(splat(factors[k * SIDE + i]), load(tile + k * SIDE + c * LANES), totals[c])
    for c in range(PANEL_VECTORS):
        store(tile + i * SIDE + c * LANES, totals[c] / splat(divisor))


cdef class Cholesky(Job):
    """A tile starts as minus its part of the matrix or the identity, so that the earlier rows' products are added."""

    cdef const double[:, ::1] matrix
    cdef double[:, ::1] root, inverse
    cdef double* panels  # (n_tiles, n_tiles + 1, SIDE, SIDE)
    cdef Py_ssize_t n_tiles  # to a side
    cdef Py_ssize_t row, height  # the row of tiles in hand, and how many rows of the matrix it has

    cdef inline double* tile(self, Py_ssize_t row, Py_ssize_t column, bint of_inverse) noexcept nogil:
        return self.panels + (column * (self.n_tiles + 1) + row + of_inverse) * SIDE * SIDE

    cdef double* reduced(self, Py_ssize_t column, bint of_inverse) noexcept nogil:
        """A tile of the row in hand, with the earlier rows of tiles eliminated."""
        cdef double* tile = self.tile(self.row, column, of_inverse)
        cdef Py_ssize_t i, j, top = self.row * SIDE, left = column * SIDE
        cdef Py_ssize_t k = left if of_inverse else 0  # above that, the inverse's column is zero
        cdef const double* given
        cdef Patch patch
        memset(tile, 0, SIDE * PANEL_BYTES)
        for i in range(self.height):
            if not of_inverse:
                given = &self.matrix[top + i, left]
                for j in range(i if left == top else 0, min(<Py_ssize_t>SIDE, self.matrix.shape[0] - left)):
                    tile[i * SIDE + j] = -given[j]
            elif left == top:
                tile[i * SIDE + i] = -1
        patch.out_stride = SIDE
        while k < top:
            patch.depth = min(<Py_ssize_t>DEPTH, top - k)
            patch.panel = <const char*>(self.tile(0, column, of_inverse) + k * SIDE)
            for i in range(ceil_div(self.height, PATCH_ROWS)):
                patch.left = Strided(
                    <const char*>(self.tile(0, self.row, False) + k * SIDE + i * PATCH_ROWS), sizeof(double),
                    PANEL_BYTES,
                )
                patch.out = tile + i * PATCH_ROWS * SIDE
                patch.ahead = patch.panel + DEPTH * (PANEL_BYTES + i * sizeof(vec))
                add_patch(False, PANEL_VECTORS, patch)
            k += DEPTH
        return tile

    cdef bint factorise_diagonal(self) noexcept nogil:
        """Returns whether every pivot is positive."""
        cdef double* tile = self.reduced(self.row, False)
        cdef Py_ssize_t i, j, top = self.row * SIDE
        cdef double pivot
        for i in range(self.height):
            eliminate(tile, tile, i, -1)
            if not tile[i * SIDE + i] > 0:
                return False
            pivot = sqrt(tile[i * SIDE + i])
            memset(tile + i * SIDE, 0, i * sizeof(double))
            for j in range(i, self.height):
                tile[i * SIDE + j] /= pivot
                self.root[top + i, top + j] = tile[i * SIDE + j]
        return True

    cdef void solve_tile(self, Py_ssize_t column, int worker) noexcept nogil:
        """Past the diagonal, a tile of R. Up to it, one of the inverse."""
        cdef bint of_inverse = column <= self.row
        cdef const double* diagonal = self.tile(self.row, self.row, False)
        cdef double* tile = self.reduced(column, of_inverse)
        cdef Py_ssize_t i, d = self.matrix.shape[0], top = self.row * SIDE, left = column * SIDE
        cdef double* out = &self.inverse[top, left] if of_inverse else &self.root[top, left]
        for i in range(self.height):
            eliminate(tile, diagonal, i, -diagonal[i * SIDE + i])
            memcpy(out + i * d, tile + i * SIDE, min(<Py_ssize_t>SIDE, d - left) * sizeof(double))


def cholesky(matrix):
    """Upper triangular R with R'R = matrix, and its inverse; or None if the matrix is not positive definite."""
    cdef Cholesky job = Cholesky()
    cdef Py_ssize_t row, d = matrix.shape[0]
    cdef bint definite = True
    if matrix.shape[1] != d:
        raise ValueError("The matrix is not square.")
    job.matrix = np.ascontiguousarray(matrix)
    job.root = root = np.zeros((d, d))
    job.inverse = inverse = np.zeros((d, d))
    job.n_tiles = ceil_div(d, SIDE)
    job.panels = job.new_doubles(job.n_tiles * (job.n_tiles + 1) * SIDE * SIDE)
    job.plan(0.5 * d * d)  # a few rows of tiles
    with nogil:
        for row in range(job.n_tiles):
            job.row = row
            job.height = min(<Py_ssize_t>SIDE, d - row * SIDE)
            definite = job.factorise_diagonal()
            if not definite:
                break
            job.run(<Task>Cholesky.solve_tile, job.n_tiles)
    return (root, inverse.T) if definite else None
