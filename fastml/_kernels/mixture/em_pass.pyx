"""One pass of expectation-maximisation (Dempster, Laird and Rubin, 1977) for a mixture of Gaussians.

A block of rows gets its responsibilities, and is added to each component's moments while it is still in cache.
Block b always goes to the sums of segment b mod n_segments, in order, so the threads change no bit.
"""

import numpy as np

from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._kernels.base.pool cimport Task
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, prefetch, round_up
from fastml._kernels.base.simd cimport LANES, mul_add, splat, store, vec
from fastml._kernels.linalg.patch cimport PANEL_BYTES
from fastml._kernels.linalg.row_stream cimport MOST_SEGMENTS, RowStream, count_segments
from fastml._kernels.mixture.members cimport Members, add_moments, add_products, list_members
from fastml._kernels.mixture.strip cimport (
    STRIP,
    STRIP_VECTORS,
    add_scaled_squares,
    fill_strip,
    normalise,
    subtract_point,
    whiten,
)

cdef enum:
    BLOCK = 128  # rows
    SHARES_PITCH = BLOCK + 8  # not a power of two, which would crowd the cache's sets
    WAVE = MOST_SEGMENTS  # blocks
    MANY_FEATURES = 100  # with more, one component's work on a block is long enough to look for Ctrl-C after it


cdef struct Block:
    Py_ssize_t start, count
    double* rows  # (BLOCK, padded_d)
    double* shares  # (k, SHARES_PITCH): the responsibilities


cdef struct Scratch:
    double* strip  # (padded_d, STRIP)
    double* gaps  # (BLOCK, padded_d), or a strip
    double* weighed  # (BLOCK, padded_d)
    int64_t* listed  # (BLOCK,)


cdef const double* data_of(array, shape) except NULL:
    """It is valid for as long as the array lives."""
    if array.shape != shape or not array.flags.c_contiguous:
        raise ValueError("The shapes do not agree.")
    cdef const double[::1] values = array.reshape(-1)
    return &values[0]


cdef class MixturePass(RowStream):
    """Call `prepare`, give the responsibilities a source, and then `measure` or `predict`."""

    cdef Py_ssize_t k, padded_d, n_blocks, n_segments
    cdef Block* blocks  # for each worker, or for each block of a wave
    cdef Scratch* scratch  # for each worker
    cdef Py_ssize_t wave_start, wave_end  # in blocks

    # The responsibilities are given, by labels or outright, or else they follow from the components.
    cdef const int64_t* given_labels  # (n,)
    cdef const double* given_shares  # (n, k)
    cdef const double* constants  # (k,)
    cdef const double* means  # (k, d)
    cdef const double* factors  # (k, d) scales, or upper triangles
    cdef bint triangular
    cdef Py_ssize_t factor_pitch  # 0 if the components share a triangle
    cdef const double* centre  # (d,), if the rows are first whitened about it
    cdef const double* whitener  # (d, d)

    # The results. Those that are not wanted are NULL.
    cdef double* log_likelihoods  # (n_blocks,)
    cdef double* log_densities  # (n,)
    cdef int64_t* labels  # (n,)
    cdef double* responsibilities  # (n, k)
    cdef double* origins  # (k, padded_d)
    cdef bint matrices  # whether the second moments are whole matrices, or their diagonals
    cdef Py_ssize_t record  # the length of one component's sums: its total in a vector, then the two moments
    cdef double* sums  # (n_segments, k, record)
    cdef double* totals  # (k,)
    cdef double* first_moments  # (k, d)
    cdef double* second_moments  # (k, d) or (k, d, d)

    cdef int prepare(self, X, Py_ssize_t k, bint quadratic) except -1:
        cdef Py_ssize_t worker, n = X.shape[0], d = X.shape[1]
        self.open(X, np.zeros(d), False, n * (3.0 + d * (0.05 + 0.01 * d * quadratic)) * k)
        self.k = k
        self.padded_d = round_up(d, LANES)
        self.n_blocks = ceil_div(n, BLOCK)
        self.log_likelihoods = <double*>self.allocate_zeros(self.n_blocks, sizeof(double))
        self.scratch = <Scratch*>self.allocate(self.n_threads, sizeof(Scratch))
        for worker in range(self.n_threads):
            self.scratch[worker].strip = self.new_doubles(self.padded_d * STRIP)
            self.scratch[worker].gaps = self.new_doubles(BLOCK * self.padded_d)
            self.scratch[worker].weighed = self.new_doubles(BLOCK * self.padded_d)
            self.scratch[worker].listed = self.new_int64s(BLOCK + LANES)
        return 0

    cdef int allocate_blocks(self, Py_ssize_t count) except -1:
        cdef Py_ssize_t b, height = min(<Py_ssize_t>BLOCK, round_up(self.n, STRIP))
        self.blocks = <Block*>self.allocate(count, sizeof(Block))
        for b in range(count):
            self.blocks[b].rows = <double*>self.allocate_zeros(height * self.padded_d, sizeof(double))
            self.blocks[b].shares = self.new_doubles(self.k * SHARES_PITCH)
        return 0

    cdef int take_components(self, components) except -1:
        k, d, factors = self.k, self.d, components.factors
        self.constants = data_of(components.constants, (k,))
        self.means = data_of(components.means, (k, d))
        self.triangular = factors.ndim == 3
        if not self.triangular:
            self.factors = data_of(factors, (k, d))
        elif len(factors) == 1:
            self.factors = data_of(factors, (1, d, d))
        else:
            self.factors = data_of(factors, (k, d, d))
            self.factor_pitch = d * d
        if components.whitener is not None:
            self.centre = data_of(components.centre, (d,))
            self.whitener = data_of(components.whitener, (d, d))
        return 0

    cdef void score_strip(self, const double* rows, double* scores, Py_ssize_t upcoming, int worker) noexcept nogil:
        """Each component's constant, less half of each row's squared Mahalanobis distance from it.

        Meanwhile the strip of X that starts at row `upcoming` is prefetched.
        """
        cdef const char* ahead = self.rows.data + upcoming * self.rows.stride
        cdef Py_ssize_t line, n_lines = ceil_div(STRIP * self.rows.stride, CACHE_LINE * self.k)  # for each component
        cdef double* strip = self.scratch[worker].strip
        cdef double* gaps = self.scratch[worker].gaps
        cdef vec squares[STRIP_VECTORS]
        cdef Py_ssize_t c, d = self.d
        cdef int v
        fill_strip(rows, self.padded_d, strip)
        if self.whitener:
            subtract_point(strip, self.centre, d, gaps)
            whiten(gaps, self.whitener, d, squares, strip)
        for c in range(self.k):
            for line in range(c * n_lines, (c + 1) * n_lines):
                prefetch(ahead + line * CACHE_LINE)
            for v in range(STRIP_VECTORS):
                squares[v] = splat(0)
            if self.triangular:
                if d > MANY_FEATURES and self.cancelled(worker):
                    return
                subtract_point(strip, self.means + c * d, d, gaps)
                whiten(gaps, self.factors + c * self.factor_pitch, d, squares, NULL)
            else:
                add_scaled_squares(strip, self.means + c * d, self.factors + c * d, d, squares)
            for v in range(STRIP_VECTORS):
                store(scores + c * SHARES_PITCH + v * LANES, mul_add(squares[v], splat(-0.5), splat(self.constants[c])))

    cdef double expect(self, const Block* block, int worker) noexcept nogil:
        """Fill in the block's responsibilities, and return its log likelihood."""
        cdef double log_densities[STRIP]
        cdef double labels[STRIP]
        cdef double total = 0
        cdef Py_ssize_t step = BLOCK * (self.n_segments if self.sums else 1)  # to this worker's next block
        cdef Py_ssize_t i, c, top = 0, count, start
        while top < block.count:
            start = block.start + top
            count = min(<Py_ssize_t>STRIP, block.count - top)
            self.score_strip(block.rows + top * self.padded_d, block.shares + top, start + step, worker)
            normalise(block.shares + top, SHARES_PITCH, self.k, log_densities, labels)
            for i in range(count):
                total += log_densities[i]
            if self.labels:
                for i in range(count):
                    self.log_densities[start + i] = log_densities[i]
                    self.labels[start + i] = <int64_t>labels[i]
            if self.responsibilities:
                for i in range(count):
                    for c in range(self.k):
                        self.responsibilities[(start + i) * self.k + c] = block.shares[c * SHARES_PITCH + top + i]
            top += STRIP
        return total

    cdef void load_block(self, Py_ssize_t b, Block* block, int worker) noexcept nogil:
        """Read the rows of block b, and find their responsibilities."""
        cdef Py_ssize_t i, c
        block.start = b * BLOCK
        block.count = min(<Py_ssize_t>BLOCK, self.n - block.start)
        self.pack(block.start, block.count, <char*>block.rows, self.padded_d * sizeof(double), PANEL_BYTES, worker)
        if self.means:
            self.log_likelihoods[b] = self.expect(block, worker)
            return
        memset(block.shares, 0, self.k * SHARES_PITCH * sizeof(double))
        for i in range(block.count):
            if self.given_labels:
                block.shares[self.given_labels[block.start + i] * SHARES_PITCH + i] = 1
            else:
                for c in range(self.k):
                    block.shares[c * SHARES_PITCH + i] = self.given_shares[(block.start + i) * self.k + c]

    cdef void add_block(self, const Block* block, Py_ssize_t segment, Py_ssize_t c, int worker) noexcept nogil:
        cdef Scratch scratch = self.scratch[worker]
        cdef double* total = self.sums + (segment * self.k + c) * self.record
        cdef double* first = total + LANES
        cdef double* second = first + self.padded_d
        cdef const double* shares = block.shares + c * SHARES_PITCH
        cdef Py_ssize_t count = list_members(shares, block.count, scratch.listed)
        cdef Members members = Members(
            block.rows, shares, scratch.listed, count, self.origins + c * self.padded_d, self.padded_d
        )
        if not count or (self.d > MANY_FEATURES and self.cancelled(worker)):
            return
        if self.matrices:
            add_moments(members, total, first, NULL, scratch.gaps, scratch.weighed)
            add_products(members, scratch.gaps, scratch.weighed, second)
        else:
            add_moments(members, total, first, second, NULL, NULL)

    cdef void pass_segment(self, Py_ssize_t segment, int worker) noexcept nogil:
        cdef Py_ssize_t c, b = segment
        while b < self.n_blocks and not self.cancelled(worker):
            self.load_block(b, self.blocks + worker, worker)
            if self.sums:
                for c in range(self.k):
                    self.add_block(self.blocks + worker, segment, c, worker)
            b += self.n_segments

    cdef void load_in_wave(self, Py_ssize_t slot, int worker) noexcept nogil:
        self.load_block(self.wave_start + slot, self.blocks + slot, worker)

    cdef void add_in_wave(self, Py_ssize_t task, int worker) noexcept nogil:
        """One component's sums for one segment. A wave is a whole number of rounds of the segments."""
        cdef Py_ssize_t segment = task // self.k, slot = segment
        while self.wave_start + slot < self.wave_end:
            self.add_block(self.blocks + slot, segment, task % self.k, worker)
            slot += self.n_segments

    cdef void clear(self, Py_ssize_t task, int worker) noexcept nogil:
        memset(self.sums + task * self.record, 0, self.record * sizeof(double))

    cdef void gather(self, Py_ssize_t c, int worker) noexcept nogil:
        """Add up the segments, in order, for one component's results."""
        cdef Py_ssize_t segment, i, j, d = self.d
        cdef double* sums = self.sums + c * self.record
        cdef const double* second = sums + LANES + self.padded_d
        cdef double* matrix = self.second_moments + c * d * d if self.matrices else NULL
        for segment in range(1, self.n_segments):
            for j in range(self.record):
                sums[j] += sums[segment * self.k * self.record + j]
        self.totals[c] = sums[0]
        for i in range(d):
            self.first_moments[c * d + i] = sums[LANES + i]
            if matrix:
                for j in range(i, d):
                    matrix[i * d + j] = matrix[j * d + i] = second[i * self.padded_d + j]
            else:
                self.second_moments[c * d + i] = second[i]

    cdef tuple measure(self, origins, bint matrices):
        """Where the sums are too large to give each thread its own, the two steps take turns on a wave of blocks."""
        k, d = self.k, self.d
        padded = np.zeros((k, self.padded_d))
        padded[:, :d] = origins
        totals = np.empty(k)
        first = np.empty((k, d))
        second = np.empty((k, d, d)) if matrices else np.empty((k, d))
        self.origins = <double*>data_of(padded, padded.shape)
        self.totals = <double*>data_of(totals, totals.shape)
        self.first_moments = <double*>data_of(first, first.shape)
        self.second_moments = <double*>data_of(second, second.shape)
        self.matrices = matrices
        self.record = LANES + self.padded_d * (1 + (self.padded_d if matrices else 1))
        self.n_segments = count_segments(self.n_blocks, self.k * self.record * sizeof(double))
        self.sums = self.new_doubles(self.n_segments * self.k * self.record)
        cdef bint in_waves = self.n_segments < min(self.n_threads, <int>MOST_SEGMENTS)
        self.allocate_blocks(min(self.n_blocks, <Py_ssize_t>WAVE) if in_waves else self.n_threads)
        with nogil:
            self.run(<Task>MixturePass.clear, self.n_segments * self.k)
            if in_waves:
                while self.wave_end < self.n_blocks:
                    self.wave_start = self.wave_end
                    self.wave_end = min(self.wave_start + WAVE, self.n_blocks)
                    self.run(<Task>MixturePass.load_in_wave, self.wave_end - self.wave_start)
                    self.run(<Task>MixturePass.add_in_wave, self.n_segments * self.k)
            else:
                self.run(<Task>MixturePass.pass_segment, self.n_segments)
            self.run(<Task>MixturePass.gather, self.k)
        cdef double log_likelihood = 0
        cdef Py_ssize_t b
        for b in range(self.n_blocks):
            log_likelihood += self.log_likelihoods[b]
        return totals, first, second, log_likelihood


def weighted_moments(X, source, origins, bint matrices):
    """The sums of r, r z and r z z' (or its diagonal) for each component, and the log likelihood of X.

    z is a row less the component's origin. Its responsibility r comes from the `source`: components, as for `predict`;
    or int64 labels (n,) or responsibilities (n, k), which leave the likelihood at 0.
    """
    cdef MixturePass job = MixturePass.__new__(MixturePass)
    cdef const int64_t[::1] labels
    job.prepare(X, len(origins), matrices)
    if not isinstance(source, np.ndarray):
        job.take_components(source)
    elif source.ndim == 2:
        job.given_shares = data_of(source, (job.n, job.k))
    elif len(source) == job.n and 0 <= source.min() and source.max() < job.k:
        labels = source
        job.given_labels = &labels[0]
    else:
        raise ValueError("The labels do not suit the rows and components.")
    return job.measure(origins, matrices)


def predict(X, components, bint with_responsibilities):
    """Each row's log density and likeliest component, and the responsibilities (n, k) or None.

    Component c has the log weighted density `constants`[c] - |(x - `means`[c]) `factors`[c]|^2 / 2. The factors are
    diagonals (k, d), or upper triangles (k, d, d) or (1, d, d). With a `whitener`, x is (row - `centre`) `whitener`.
    """
    cdef MixturePass job = MixturePass.__new__(MixturePass)
    job.prepare(X, len(components.means), components.factors.ndim == 3)
    job.take_components(components)
    log_densities, labels, responsibilities = np.empty(job.n), np.empty(job.n, np.int64), None
    cdef int64_t[::1] label_view = labels
    job.labels = &label_view[0]
    job.log_densities = <double*>data_of(log_densities, (job.n,))
    if with_responsibilities:
        responsibilities = np.empty((job.n, job.k))
        job.responsibilities = <double*>data_of(responsibilities, (job.n, job.k))
    job.n_segments = job.n_blocks
    job.allocate_blocks(job.n_threads)
    with nogil:
        job.run(<Task>MixturePass.pass_segment, job.n_segments)
    return log_densities, labels, responsibilities


def are_upper(const double[:, :, ::1] matrices):
    """Whether all are zero below the diagonal."""
    cdef Py_ssize_t c, i, j
    cdef bint found = False
    for c in range(matrices.shape[0]):
        for i in range(matrices.shape[1]):
            for j in range(i):
                found |= matrices[c, i, j] != 0
    return not found
