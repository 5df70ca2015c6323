"""Lloyd's iteration: assign each point to its nearest centre, and move each centre to the mean of its points.

See Lloyd (1982), "Least squares quantization in PCM".
"""

cimport cython
from libc.math cimport isnan

from fastml._kernels.arrays.rows cimport Form, normalise
from fastml._kernels.base.heap cimport HeapOrder, pop_top, sift_down
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.cluster.assignment cimport Assignment
from fastml._kernels.cluster.sums cimport ClusterSums, Move

cdef enum:
    SUMS_PER_CHUNK = 2048


@cython.internal
cdef class Lloyd(Job):
    """The update step."""

    cdef Assignment assignment
    cdef ClusterSums sums
    cdef Move* moves  # (n,)
    cdef double** means  # (n_threads, d)
    cdef double* shifts  # (k,): the centres' squared moves
    cdef Py_ssize_t chunk_clusters
    cdef Py_ssize_t* farthest_rows  # (k,)
    cdef double* farthest_keys  # (k,): minus their squared distances

    def __init__(self, Assignment assignment not None, weights):
        self.assignment = assignment
        self.sums = ClusterSums(assignment.tile.Y, assignment.k, weights)
        self.moves = <Move*>self.allocate(assignment.n, sizeof(Move))
        cdef Py_ssize_t worker, cluster_sums = self.sums.n_segments * self.sums.stride
        self.plan(assignment.k * cluster_sums * 2.0)
        self.chunk_clusters = ceil_div(SUMS_PER_CHUNK, cluster_sums)
        self.means = <double**>self.allocate(self.n_threads, sizeof(double*))
        for worker in range(self.n_threads):
            self.means[worker] = self.new_doubles(assignment.d)
        self.shifts = self.new_doubles(assignment.k)
        self.farthest_rows = self.new_indices(assignment.k)
        self.farthest_keys = self.new_doubles(assignment.k)

    cdef double move_to_means(self) except -1 nogil:
        """Return the sum of the centres' squared moves."""
        cdef Py_ssize_t cluster
        cdef double shift = 0
        self.run(<Task>Lloyd.move_chunk, ceil_div(self.assignment.k, self.chunk_clusters))
        for cluster in range(self.assignment.k):
            shift += self.shifts[cluster]
        return shift

    cdef void move_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """If the points are unit vectors, so are the centres."""
        cdef Py_ssize_t cluster, first = chunk * self.chunk_clusters
        cdef double* mean = self.means[worker]
        for cluster in range(first, min(first + self.chunk_clusters, self.assignment.k)):
            self.shifts[cluster] = 0
            if not self.sums.count(cluster):
                continue
            self.sums.mean(cluster, mean)
            if self.assignment.tile.Y.form == Form.UNIT:
                normalise(mean, self.assignment.d, True)
                if isnan(mean[0]):  # the mean was zero, so every direction is as good as the old one
                    continue
            self.shifts[cluster] = self.assignment.move_centre(cluster, mean)

    cdef Py_ssize_t next_empty_cluster(self, Py_ssize_t cluster) noexcept nogil:
        """The first from this one on, or k."""
        while cluster < self.assignment.k and self.sums.count(cluster):
            cluster += 1
        return cluster

    cdef int find_farthest_rows(self) except -1 nogil:
        """The k rows farthest from their centres, in that order and the lowest of equals first.

        Places are left with key 0 if too few rows are off their centres.
        """
        cdef double* squares = <double*>self.moves  # they have been applied, and a Move has the size of a double
        cdef double* keys = self.farthest_keys
        cdef Py_ssize_t* rows = self.farthest_rows
        cdef Py_ssize_t j, row, k = self.assignment.k
        self.assignment.measure(squares)
        for j in range(k):
            keys[j] = 0
            rows[j] = 0
        for row in range(self.assignment.n):
            if -squares[row] < keys[0]:
                sift_down(HeapOrder.GREATEST_ON_TOP, keys, rows, k, 0, -squares[row], row)
        for j in range(k):
            pop_top(HeapOrder.GREATEST_ON_TOP, keys, rows, k - j)
        return 0

    cdef int refill_empty_clusters(self) except -1 nogil:
        """Give each empty cluster the point farthest from its own centre, unless that would empty another."""
        cdef Py_ssize_t j, row, source, k = self.assignment.k, empty = self.next_empty_cluster(0)
        if empty == k:
            return 0
        self.find_farthest_rows()  # k are enough: only one for each cluster that has points can be passed over
        for j in range(k):
            if empty == k or self.farthest_keys[j] == 0:
                break
            row = self.farthest_rows[j]
            source = self.assignment.label[row]
            if self.sums.count(source) > 1:
                self.sums.transfer(row, source, empty)
                self.assignment.relabel(row, empty)
                empty = self.next_empty_cluster(empty)
        return 0


def run_lloyd(Assignment assignment not None, weights, Py_ssize_t max_iter, double tol, variance):
    """Move the centres of a new assignment in place, and return (rounds, whether it converged).

    It has converged when no label changes, or the centres' squared moves sum to at most `tol` x `variance`. Without
    weights, None stands for the features' mean variance, which the first round finds. The labels may be a round old.
    """
    cdef Lloyd job = Lloyd(assignment, weights)
    cdef bint finds_variance = variance is None, converged = False
    cdef double least_shift = 0 if finds_variance else tol * variance
    cdef Py_ssize_t n_rounds = 0
    job.track(max_iter)
    with nogil:
        while n_rounds < max_iter and not converged:
            job.check()
            n_rounds += 1
            if assignment.assign(job.moves) == 0:
                converged = True
                break
            job.sums.apply_moves(assignment.label, job.moves, assignment.n_moves, assignment.chunk_rows)
            if finds_variance and n_rounds == 1:
                least_shift = tol * job.sums.variance()
            job.refill_empty_clusters()
            converged = job.move_to_means() <= least_shift
            job.advance(1)
    return n_rounds, converged
