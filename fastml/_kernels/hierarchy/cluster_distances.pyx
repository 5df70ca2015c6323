"""The matrix of complete, average or weighted distances among clusters, from the distances among their points.

Each pair of points is read once, into the matrix's row for the cluster of one of the two. So a row has one writer,
and a last pass combines each entry with its mirror image.
"""

import numpy as np

cimport numpy as cnp

from fastml._kernels.base.narrow cimport STRIPE, transpose
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, prefetch
from fastml._kernels.base.simd cimport LANES, load, store, vec, vmax
from fastml._kernels.distance.tile cimport PointTile, Selection, Tile, Walk, Workspace, begin_walk, next_block
from fastml._kernels.hierarchy.knn_linkage cimport WIDEST_RUN, KnnLinkage, accumulate, accumulate_row, empty_total
from fastml._kernels.hierarchy.lance_williams cimport padded_square
from fastml._kernels.hierarchy.merging cimport Method

cnp.import_array()

cdef enum:
    SLOTS_PER_CHUNK = 64
    BAND = 32  # rows that are made symmetric together; a multiple of every vector's width


cdef class ClusterDistances(Job):
    cdef KnnLinkage clusters
    cdef Tile tile
    cdef Py_ssize_t n, m  # points and clusters
    cdef Py_ssize_t run_width
    cdef Py_ssize_t* members  # [n]: the points, cluster by cluster
    cdef Py_ssize_t* starts  # [m + 1]: where each cluster begins in `members`
    cdef Workspace** workspaces  # [worker]
    cdef double** totals  # [worker][column of the run]: its distances from one cluster's points, combined
    cdef double* matrix  # [m, m]

    cdef void clear_row(self, Py_ssize_t slot) noexcept nogil:
        cdef double* row = self.matrix + slot * self.m
        cdef double empty = empty_total(self.clusters.complete)
        cdef Py_ssize_t j
        for j in range(self.m):
            row[j] = empty

    cdef void scatter(self, Py_ssize_t slot, Py_ssize_t n_skipped, int worker) noexcept nogil:
        """Combine the totals of the run's columns, but for the first few, into their clusters' entries in a row."""
        cdef double* row = self.matrix + slot * self.m
        cdef Selection columns = self.workspaces[worker].columns
        cdef const double* totals = self.totals[worker]
        cdef const double* weights = self.clusters.weights
        cdef const Py_ssize_t* slot_of = self.clusters.slot_of
        cdef bint complete = self.clusters.complete
        cdef Py_ssize_t j, point
        for j in range(n_skipped, columns.count):
            point = columns.index[columns.start + j] if columns.index else columns.start + j
            row[slot_of[point]] = accumulate(complete, row[slot_of[point]], totals[j], weights[point])

    cdef void sum_computed_rows(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Pair each cluster with the later ones. Distances are cheapest to compute for many rows at once."""
        cdef Py_ssize_t slot, first = chunk * SLOTS_PER_CHUNK, last = min(first + SLOTS_PER_CHUNK, self.m)
        cdef Py_ssize_t top = self.starts[first], end = self.starts[last]
        for slot in range(first, last):
            self.clear_row(slot)
        while top < end and not self.cancelled(worker):
            self.sum_members(top, min(top + self.tile.height, end), worker)
            top += self.tile.height

    cdef void sum_members(self, Py_ssize_t top, Py_ssize_t bottom, int worker) noexcept nogil:
        """Take members[top:bottom] as rows. Those of one cluster are totalled, and then scattered together."""
        cdef Workspace* workspace = self.workspaces[worker]
        cdef Selection columns = Selection(self.members, top, self.n - top)
        cdef Py_ssize_t r, i, slot, cluster_end
        cdef double weight
        cdef bint is_first
        self.tile.take_rows(workspace, self.members, top, bottom - top)
        cdef Walk walk = begin_walk(self.tile, workspace, self, worker, columns, self.run_width, STRIPE)
        while next_block(&walk):
            self.tile.to_distances(workspace, walk.count)
            for r in range(walk.count):
                i = top + walk.first + r
                slot = self.clusters.slot_of[self.members[i]]
                weight = self.clusters.weights[self.members[i]]
                is_first = i == max(top, self.starts[slot])
                accumulate_row(self.clusters.complete, self.totals[worker], workspace, r, weight, is_first)
                cluster_end = self.starts[slot + 1]
                if i + 1 == min(bottom, cluster_end):
                    self.scatter(slot, max(0, cluster_end - walk.left), worker)

    cdef void sum_stored_rows(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Pair each point with the later ones. Distances are cheapest to read along the upper triangle's rows."""
        cdef Workspace* workspace = self.workspaces[worker]
        cdef Py_ssize_t slot, i, point
        cdef Selection columns
        cdef double weight
        cdef Walk walk
        for slot in range(chunk * SLOTS_PER_CHUNK, min((chunk + 1) * SLOTS_PER_CHUNK, self.m)):
            self.clear_row(slot)
            for i in range(self.starts[slot], self.starts[slot + 1]):
                if self.cancelled(worker):
                    return
                point = self.members[i]
                weight = self.clusters.weights[point]
                columns = Selection(NULL, point + 1, self.n - point - 1)
                self.tile.take_rows(workspace, self.members, i, 1)
                walk = begin_walk(self.tile, workspace, self, worker, columns, self.run_width, STRIPE)
                while next_block(&walk):
                    self.tile.to_distances(workspace, 1)
                    accumulate_row(self.clusters.complete, self.totals[worker], workspace, 0, weight, True)
                    self.scatter(slot, 0, worker)

    cdef void symmetrise(self, Py_ssize_t band, int worker) noexcept nogil:
        """Combine a band's entries right of the diagonal with their mirror images, and turn sums into means."""
        cdef Py_ssize_t row, column  # of squares
        cdef Py_ssize_t i, j, r, line, m = self.m, whole = m // LANES * LANES
        cdef Py_ssize_t top = band * BAND, bottom = min(top + BAND, m), per_line = CACHE_LINE // sizeof(double)
        cdef double* matrix = self.matrix
        cdef const double* sizes = self.clusters.sizes
        cdef bint complete = self.clusters.complete
        cdef bint divided = self.clusters.method == Method.AVERAGE  # the masses of weighted linkage are 1
        cdef double distance
        for column in range(top // LANES, whole // LANES):
            j = column * LANES
            for r in range(j + 2 * LANES, min(j + 3 * LANES, m)):  # the mirror images of two steps ahead
                for line in range(BAND // per_line + 1):
                    prefetch(matrix + r * m + top + line * per_line)
            for row in range(top // LANES, min(bottom // LANES, column + 1)):
                symmetrise_square(matrix, m, row * LANES, j, complete, sizes if divided else NULL)
        for i in range(top, bottom):
            for j in range(max(whole, i + 1), m):
                distance = accumulate(complete, matrix[i * m + j], matrix[j * m + i], 1)
                if divided:
                    distance /= sizes[i] * sizes[j]
                matrix[i * m + j] = matrix[j * m + i] = distance


cdef inline void symmetrise_square(
    double* matrix, Py_ssize_t m, Py_ssize_t i, Py_ssize_t j, bint complete, const double* masses
) noexcept nogil:
    """The same for the square of a vector's width at (i, j). Null `masses` divide nothing."""
    cdef vec square[LANES]
    cdef vec upper
    cdef Py_ssize_t r
    for r in range(LANES):
        square[r] = load(matrix + (j + r) * m + i)
    transpose(square, sizeof(double))
    for r in range(LANES):
        upper = load(matrix + (i + r) * m + j)
        square[r] = vmax(upper, square[r]) if complete else upper + square[r]
        if masses:
            square[r] = square[r] / (load(masses + j) * masses[i + r])
        store(matrix + (i + r) * m + j, square[r])
    transpose(square, sizeof(double))
    for r in range(LANES):
        store(matrix + (j + r) * m + i, square[r])


def cluster_distances(KnnLinkage clusters not None):
    """The distances among the clusters that `merge_proved` left, in the layout that LanceWilliams takes."""
    cdef ClusterDistances job = ClusterDistances.__new__(ClusterDistances)
    cdef Tile tile = clusters.tile
    cdef Py_ssize_t slot, n = clusters.n_points, m = clusters.n_alive
    cdef int worker
    cdef cnp.ndarray matrix = np.empty(padded_square(m))
    job.clusters = clusters
    job.tile = tile
    job.n, job.m = n, m
    job.matrix = <double*>cnp.PyArray_DATA(matrix)
    job.members = job.new_indices(n)
    job.starts = job.new_indices(m + 1)
    job.starts[0] = 0
    for slot in range(m):
        job.starts[slot + 1] = job.starts[slot] + clusters.list_members(slot, job.members + job.starts[slot])

    job.plan(0.5 * n * n)
    job.run_width = min(tile.width, WIDEST_RUN)
    job.workspaces = tile.open(job, tile.height, job.run_width, STRIPE)
    job.totals = <double**>job.allocate(job.n_threads, sizeof(double*))
    for worker in range(job.n_threads):
        job.totals[worker] = job.new_doubles(job.run_width)
    cdef Task sum_rows = <Task>ClusterDistances.sum_stored_rows
    if isinstance(tile, PointTile):
        sum_rows = <Task>ClusterDistances.sum_computed_rows
    with nogil:
        job.run(sum_rows, ceil_div(m, SLOTS_PER_CHUNK))
        job.run(<Task>ClusterDistances.symmetrise, ceil_div(m, BAND))
    return matrix
