"""The probability that t-SNE gives to each pair of neighbours.

See van der Maaten (2014), "Accelerating t-SNE using tree-based algorithms". Each point spreads a Gaussian of a given
perplexity over its k nearest, and a pair's two probabilities are added.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp, fabs, log
from libc.stdint cimport int32_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.base.simd cimport LANES, lane_sum, load, splat, store, vec
from fastml._kernels.base.vmath cimport vexp

cdef enum:
    CHUNK_ENTRIES = 8192
    MOST_BANDS = 32  # each has a counter for every point
    MOST_ROUNDS = 400
    ROWS_PER_POLL = 64

cdef double FAR = 1e100  # an energy whose square is finite, and whose probability is 0
cdef double NEGLIGIBLE = 1e-20  # a probability below this is 0, so that no force is a slow subnormal number
cdef double ENTROPY_TOLERANCE = 1e-10
cdef double LONGEST_STEP = 2


cdef double spread(const double* energies, Py_ssize_t count, double perplexity, double* out) noexcept nogil:
    """Store exp(-b x energy), for the b that gives the perplexity, and return their sum. `count` fills its vectors.

    The entropy is log(sum) + b mean, and its slope in log b is -b^2 variance. Newton's steps are kept in a bracket.
    """
    cdef double log_b = 0, low = -INFINITY, high = INFINITY, total = 1, b, mean, variance, excess, step
    cdef vec energy, term, terms, firsts, seconds
    cdef Py_ssize_t v
    for _ in range(MOST_ROUNDS):
        b = exp(log_b)
        terms = firsts = seconds = splat(0)
        for v in range(count // LANES):
            energy = load(energies + v * LANES)
            term = vexp(energy * -b)
            store(out + v * LANES, term)
            terms = terms + term
            firsts = firsts + term * energy
            seconds = seconds + term * energy * energy
        total = lane_sum(terms)
        mean = lane_sum(firsts) / total
        variance = lane_sum(seconds) / total - mean * mean
        excess = log(total / perplexity) + b * mean
        if fabs(excess) < ENTROPY_TOLERANCE:
            break
        step = fabs(excess) / (b * b * variance)
        if not 0 < step < LONGEST_STEP:
            step = LONGEST_STEP
        if excess > 0:
            low = log_b
            log_b = low + step if low + step < high else (low + high) / 2
        else:
            high = log_b
            log_b = high - step if high - step > low else (low + high) / 2
    return total


@cython.internal
cdef class Calibration(Job):
    cdef const double[:, ::1] distances
    cdef float[:, ::1] probabilities
    cdef double perplexity
    cdef Py_ssize_t chunk_rows, width
    cdef double* scratch  # two rows of `width` for each worker

    cdef void calibrate_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        cdef double* scratch = self.scratch + 2 * worker * self.width
        for i in range(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.distances.shape[0])):
            self.calibrate(&self.distances[i, 0], scratch, scratch + self.width, &self.probabilities[i, 0])

    cdef void calibrate(self, const double* distances, double* energies, double* terms, float* out) noexcept nogil:
        cdef Py_ssize_t j, k = self.distances.shape[1]
        cdef double nearest = distances[0], typical = distances[<Py_ssize_t>min(self.perplexity, k - 1)], total = 0
        cdef double ratio, offset
        if typical == nearest or self.perplexity >= k:  # no Gaussian has that perplexity, so take their limit
            for j in range(k):
                terms[j] = distances[j] <= typical
                total += terms[j]
        else:
            # (distance^2 - nearest^2) in a unit of the row's own, so that no scale can overflow or underflow
            offset = 2 * (nearest / typical)
            for j in range(k):
                ratio = (distances[j] - nearest) / typical
                energies[j] = min(ratio * (ratio + offset), FAR)
            for j in range(k, self.width):
                energies[j] = FAR
            total = spread(energies, self.width, self.perplexity, terms)
        for j in range(k):
            out[j] = <float>(terms[j] / total) if terms[j] > NEGLIGIBLE else 0


def conditional_probabilities(const double[:, ::1] distances not None, double perplexity):
    """p(j | i) as float32, from each point's finite, non-negative distances to its neighbours, nearest first."""
    cdef Calibration job = Calibration()
    cdef Py_ssize_t n = distances.shape[0], k = distances.shape[1]
    probabilities = np.empty((n, k), np.float32)
    job.distances = distances
    job.probabilities = probabilities
    job.perplexity = perplexity
    job.chunk_rows = ceil_div(CHUNK_ENTRIES, k)
    job.width = round_up(k, LANES)
    job.plan(10.0 * n * k)
    job.scratch = job.new_doubles(2 * job.n_threads * job.width)
    with nogil:
        job.run(<Task>Calibration.calibrate_chunk, ceil_div(n, job.chunk_rows))
    return probabilities


cdef inline int32_t* neighbour_at(Run* runs, size_t j) noexcept nogil:
    return &runs[j // RUN].neighbours[j % RUN]


cdef inline float* weight_at(Run* runs, size_t j) noexcept nogil:
    return &runs[j // RUN].weights[j % RUN]


cdef inline void put(Run* runs, size_t j, Py_ssize_t neighbour, float weight) noexcept nogil:
    neighbour_at(runs, j)[0] = <int32_t>neighbour
    weight_at(runs, j)[0] = weight


@cython.internal
cdef class Symmetrisation(Job):
    """A counting sort puts the entries of each column after those of the same row, and then the two are merged.

    The sort is stable, so the number of bands of rows that share it changes nothing.
    """

    cdef const Py_ssize_t[:, ::1] nearest
    cdef const float[:, ::1] probabilities
    cdef Py_ssize_t n, k, n_bands
    cdef Row* rows
    cdef int32_t* lengths  # of the rows, before they are merged
    cdef int32_t* cursors  # (n_bands, n): a band's count of entries in each column, and then where its next one goes

    cdef inline Py_ssize_t band_start(self, Py_ssize_t band) noexcept nogil:
        return band * self.n // self.n_bands

    cdef void count_band(self, Py_ssize_t band, int worker) noexcept nogil:
        cdef int32_t* counts = self.cursors + band * self.n
        cdef Py_ssize_t i, j
        for i in range(self.band_start(band), self.band_start(band + 1)):
            if i % ROWS_PER_POLL == 0 and self.cancelled(worker):
                return
            for j in range(self.k):
                counts[self.nearest[i, j]] += 1

    cdef Py_ssize_t size_rows(self) noexcept nogil:
        """Make each row long enough for its entries and its column's, and return the runs in all."""
        cdef Py_ssize_t i, band, n_runs = 0
        cdef int32_t count
        for i in range(self.n):
            self.lengths[i] = <int32_t>self.k
            for band in range(self.n_bands):
                count = self.cursors[band * self.n + i]
                self.cursors[band * self.n + i] = self.lengths[i]
                self.lengths[i] += count
            self.rows[i].n_runs = ceil_div(self.lengths[i], RUN)
            n_runs += self.rows[i].n_runs
        return n_runs

    cdef void scatter_band(self, Py_ssize_t band, int worker) noexcept nogil:
        cdef int32_t* cursors = self.cursors + band * self.n
        cdef Py_ssize_t i, j, column
        for i in range(self.band_start(band), self.band_start(band + 1)):
            if i % ROWS_PER_POLL == 0 and self.cancelled(worker):
                return
            for j in range(self.k):
                column = self.nearest[i, j]
                put(self.rows[i].runs, j, column, self.probabilities[i, j])
                put(self.rows[column].runs, cursors[column], i, self.probabilities[i, j])
                cursors[column] += 1

    cdef void merge_band(self, Py_ssize_t band, int worker) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.band_start(band), self.band_start(band + 1)):
            if i % ROWS_PER_POLL == 0 and self.cancelled(worker):
                return
            self.merge_row(i, self.cursors + band * self.n)

    cdef void merge_row(self, Py_ssize_t i, int32_t* slots) noexcept nogil:
        """`slots` is scratch, with a non-negative number for each point. One that is stale fails the check below."""
        cdef Run* runs = self.rows[i].runs
        cdef Py_ssize_t j, neighbour, slot, length = self.k
        for j in range(self.k):
            slots[neighbour_at(runs, j)[0]] = <int32_t>j
        for j in range(self.k, self.lengths[i]):
            neighbour = neighbour_at(runs, j)[0]
            slot = slots[neighbour]
            if slot < self.k and neighbour_at(runs, slot)[0] == neighbour:
                weight_at(runs, slot)[0] += weight_at(runs, j)[0]
            else:
                put(runs, length, neighbour, weight_at(runs, j)[0])
                length += 1
        for j in range(length, round_up(length, RUN)):
            put(runs, j, i, 0)
        self.rows[i].n_runs = ceil_div(length, RUN)


cdef class Affinities(Arena):
    """The symmetric matrix P, from each point's `nearest` others and their conditional probabilities."""

    def __init__(self, const Py_ssize_t[:, ::1] nearest not None, const float[:, ::1] probabilities not None):
        cdef Symmetrisation job = Symmetrisation()
        cdef Py_ssize_t i, first = 0
        job.nearest = nearest
        job.probabilities = probabilities
        job.n = self.n = nearest.shape[0]
        job.k = nearest.shape[1]
        job.plan(10.0 * job.n * job.k)
        job.n_bands = min(job.n_threads, <int>MOST_BANDS)
        job.cursors = <int32_t*>job.allocate_zeros(job.n_bands * job.n, sizeof(int32_t))
        job.lengths = job.new_int32s(self.n)
        job.rows = self.rows = <Row*>self.allocate(self.n, sizeof(Row))
        with nogil:
            job.run(<Task>Symmetrisation.count_band, job.n_bands)
        self.runs = <Run*>self.allocate(job.size_rows(), sizeof(Run))
        with nogil:
            for i in range(self.n):
                self.rows[i].runs = self.runs + first
                first += self.rows[i].n_runs
            job.run(<Task>Symmetrisation.scatter_band, job.n_bands)
            job.run(<Task>Symmetrisation.merge_band, job.n_bands)
