"""Decision values and votes. A query's sums are taken in an order that depends only on the model."""

import numpy as np

from fastml._kernels.arrays.rows cimport Rows
from fastml._kernels.base.narrow cimport STRIPE
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.reductions cimport dot
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.distance.precomputed_tile cimport pair_index
from fastml._kernels.distance.tile cimport Selection, Tile, Walk, Workspace, begin_walk, next_block
from fastml._kernels.svm.kernel_function cimport KernelFunction, as_kernel_function, evaluate

cdef enum:
    BAND = 40 * STRIPE  # the most queries in a task
    PART = 64  # the support vectors in a task, when there is one query
    # The support vectors that are packed and summed at once. The tile's own width varies with the queries' type.
    FEW_FEATURES = 128
    LONG_RUN = 512  # with few features
    SHORT_RUN = 128


cdef inline Py_ssize_t pair_of(Py_ssize_t n_classes, Py_ssize_t own, Py_ssize_t row) noexcept nogil:
    """The pair whose coefficient a vector of class `own` keeps in `row`. The rows are the other classes, in order."""
    if row < own:
        return pair_index(n_classes, row, own)
    return pair_index(n_classes, own, row + 1)


cdef class KernelExpansion(Job):
    cdef Tile tile  # queries by support vectors
    cdef KernelFunction function
    cdef Workspace** workspaces
    cdef Py_ssize_t height, width
    cdef Selection vectors
    cdef const Py_ssize_t[::1] ends  # (n_classes,)
    cdef const double[:, ::1] coefficients  # (n_classes - 1, n_vectors)
    cdef double[:, ::1] values  # (n_queries, n_pairs)
    cdef double* kernel_row  # of a lone query

    cdef void sum_band(self, Py_ssize_t band, int worker) noexcept nogil:
        cdef Workspace* workspace = self.workspaces[worker]
        cdef Py_ssize_t r, top = band * self.height
        cdef Py_ssize_t n_rows = min(self.height, self.tile.n_rows - top)
        cdef double* row
        self.tile.take_rows(workspace, NULL, top, n_rows)
        cdef Walk walk = begin_walk(self.tile, workspace, self, worker, self.vectors, self.width, STRIPE)
        while next_block(&walk):
            for r in range(walk.count):
                row = workspace.block + r * workspace.stride
                evaluate(self.function, row, walk.right - walk.left, row)
                self.add_terms(row, walk.left, walk.right, &self.values[top + walk.first + r, 0])
        self.advance(n_rows)

    cdef int sum_lone_query(self) except -1 nogil:
        """The workers share out the support vectors. The terms are then added in the same runs as in a band."""
        cdef Py_ssize_t i, left, n = self.vectors.count
        for i in range(self.n_threads):
            self.tile.take_rows(self.workspaces[i], NULL, 0, 1)
        self.run(<Task>KernelExpansion.fill_part, ceil_div(n, PART))
        for i in range(ceil_div(n, self.width)):
            left = i * self.width
            self.add_terms(self.kernel_row + left, left, min(left + self.width, n), &self.values[0, 0])
        return 0

    cdef void fill_part(self, Py_ssize_t part, int worker) noexcept nogil:
        cdef Workspace* workspace = self.workspaces[worker]
        cdef Py_ssize_t left = part * PART
        cdef Py_ssize_t count = min(PART, self.vectors.count - left)
        self.tile.take_columns(workspace, self.vectors.index, left, count)
        self.tile.fill(workspace, 0, 1)
        evaluate(self.function, workspace.block, count, self.kernel_row + left)

    cdef void add_terms(self, const double* kernel, Py_ssize_t left, Py_ssize_t right, double* values) noexcept nogil:
        """Add to one query's values the terms of vectors `left` to `right`, given their kernel values, by class."""
        cdef Py_ssize_t end, row, start = left, own = 0, n_classes = self.coefficients.shape[0] + 1
        while self.ends[own] <= start:
            own += 1
        while start < right:
            end = min(self.ends[own], right)
            for row in range(n_classes - 1):
                values[pair_of(n_classes, own, row)] += dot(
                    kernel + (start - left), &self.coefficients[row, start], end - start
                )
            start = end
            own += 1


def expand(
    Tile tile not None, function, const Py_ssize_t[::1] columns, const Py_ssize_t[::1] ends,
    const double[:, ::1] coefficients, double[:, ::1] values, Py_ssize_t n_features
):
    """Add to `values` each query's sum of coefficient times kernel, for each pair of classes.

    The support vectors are the tile's `columns` (None for all), and `ends` says where each class's end.
    """
    cdef KernelExpansion job = KernelExpansion()
    cdef Py_ssize_t n = tile.n_rows, n_vectors = coefficients.shape[1]
    job.tile = tile
    job.function = as_kernel_function(function)
    job.ends = ends
    job.coefficients = coefficients
    job.values = values
    job.vectors = Selection(NULL, 0, n_vectors)
    if columns is not None:
        job.vectors.index = &columns[0]
    elif tile.n_columns != n_vectors:
        raise ValueError(f"There are {tile.n_columns} support vectors and {n_vectors} coefficients.")
    job.plan((tile.cost + 0.5) * (n + 4) * n_vectors)  # packing costs as much as a few rows
    cdef Py_ssize_t n_bands = round_up(ceil_div(n, min(BAND, tile.height)), job.n_threads)
    job.height = ceil_div(n, n_bands)
    job.width = LONG_RUN if n_features <= FEW_FEATURES else SHORT_RUN
    job.workspaces = tile.open(job, job.height, min(job.width, n_vectors), STRIPE)
    job.kernel_row = job.new_padded_doubles(n_vectors)
    job.track(n)
    with nogil:
        if n == 1:
            job.sum_lone_query()
        else:
            job.run(<Task>KernelExpansion.sum_band, ceil_div(n, job.height))


def count_votes(const double[:, ::1] values, Py_ssize_t n_classes):
    """Each class's wins, and the sum of its decision values. A pair's first class wins if the value is positive."""
    cdef Py_ssize_t r, i, j, pair, n = values.shape[0]
    results = np.zeros((n, n_classes)), np.zeros((n, n_classes))
    cdef double[:, ::1] wins = results[0], margins = results[1]
    cdef double value
    with nogil:
        for r in range(n):
            pair = 0
            for i in range(n_classes):
                for j in range(i + 1, n_classes):
                    value = values[r, pair]
                    wins[r, i] += value > 0
                    wins[r, j] += value <= 0
                    margins[r, i] += value
                    margins[r, j] -= value
                    pair += 1
    return results


cdef class Float32Rows(Rows):
    """Rows that the tile is to sum in float32 whatever their range, so that no row's sums depend on another row."""

    def __init__(self, Rows source not None):
        self.array = source.array
        self.n, self.d = source.n, source.d
        self.form = source.form
        self.data = source.data
        self.stride = source.stride
        self.kind = source.kind
        self.itemsize = source.itemsize
        self.least = self.greatest = 1
