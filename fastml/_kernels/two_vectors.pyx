"""The commonest distances between two vectors. The tile gives a pair one lane; here the features fill the lanes."""

cimport numpy as cnp
from libc.math cimport NAN, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memset

from fastml._kernels.formula cimport Step, accumulate
from fastml._kernels.pool cimport Job, Task, ceil_div
from fastml._kernels.rows cimport Form, Rows, read_run
from fastml._kernels.simd cimport LANES, inlined, iota, lane_sum, less, load, splat, vec, vselect

cnp.import_array()

cdef enum:
    RUN = 512  # features converted at once
    MOST_CHUNKS = 64

cdef enum:  # the sums over x = (u - shift) scale, and y likewise from v. Only products have more than the first.
    TERMS
    X_SQUARES
    Y_SQUARES
    X_TOTAL
    Y_TOTAL
    N_SUMS


cdef inline inlined add_terms(Step step, vec x, vec y, vec* sums) noexcept nogil:
    accumulate(step, x, y, sums + TERMS)
    if step == Step.PRODUCT:
        accumulate(step, x, x, sums + X_SQUARES)
        accumulate(step, y, y, sums + Y_SQUARES)
        sums[<int>X_TOTAL], sums[<int>Y_TOTAL] = sums[<int>X_TOTAL] + x, sums[<int>Y_TOTAL] + y


cdef inline inlined add_run(
    Step step, Pair job, const double* u, const double* v, Py_ssize_t count, double* totals
) noexcept nogil:
    cdef vec sums[2][5]
    cdef vec a = splat(job.shifts[0]), b = splat(job.shifts[1]), s = splat(job.scales[0]), t = splat(job.scales[1])
    cdef Py_ssize_t k = 0
    cdef int i
    for i in range(N_SUMS):
        sums[0][i] = sums[1][i] = splat(0)
    while k + 2 * LANES <= count:
        for i in range(2):
            add_terms(step, (load(u + k + i * LANES) - a) * s, (load(v + k + i * LANES) - b) * t, sums[i])
        k += 2 * LANES
    for k in range(k, count):
        add_terms(step, first_lane((splat(u[k]) - a) * s), first_lane((splat(v[k]) - b) * t), sums[0])
    for i in range(N_SUMS if step == Step.PRODUCT else 1):
        totals[i] += lane_sum(sums[0][i] + sums[1][i])


cdef inline vec first_lane(vec x) noexcept nogil:
    return vselect(less(iota(), splat(1)), x, splat(0))


cdef class Pair(Job):
    cdef Rows U, V
    cdef Step step
    cdef Py_ssize_t chunk_size
    cdef double shifts[2]
    cdef double scales[2]
    cdef double sums[MOST_CHUNKS][8]

    cdef void add_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef double buffers[2][RUN]
        cdef const double* u
        cdef const double* v
        cdef Py_ssize_t start = chunk * self.chunk_size, end = min(start + self.chunk_size, self.U.n), count
        memset(self.sums[chunk], 0, 8 * N_SUMS)
        while start < end:
            count = min(<Py_ssize_t>RUN, end - start)
            u, v = read_run(self.U, start, count, buffers[0]), read_run(self.V, start, count, buffers[1])
            if self.step == Step.SQUARE:
                add_run(Step.SQUARE, self, u, v, count, self.sums[chunk])
            elif self.step == Step.ABSOLUTE:
                add_run(Step.ABSOLUTE, self, u, v, count, self.sums[chunk])
            else:
                add_run(Step.PRODUCT, self, u, v, count, self.sums[chunk])
            start += count

    cdef const double* add_up(self, Step step) except NULL:
        cdef Py_ssize_t chunk, i, n_chunks = ceil_div(self.U.n, self.chunk_size)
        self.step = step
        with nogil:
            self.run(<Task>Pair.add_chunk, n_chunks)
        for chunk in range(1, n_chunks):
            for i in range(N_SUMS):
                self.sums[0][i] += self.sums[chunk][i]
        return self.sums[0]

    cdef double one_less_cosine(self, bint centred) except -1:
        cdef const double* sums
        cdef double first
        if centred:  # about the first values, so that a constant vector is exactly zero
            self.shifts[0] = read_run(self.U, 0, 1, &first)[0]
            self.shifts[1] = read_run(self.V, 0, 1, &first)[0]
            sums = self.add_up(Step.PRODUCT)
            self.shifts[0] += sums[<int>X_TOTAL] / self.U.n
            self.shifts[1] += sums[<int>Y_TOTAL] / self.U.n
        sums = self.add_up(Step.PRODUCT)
        cdef double xx = sums[<int>X_SQUARES], yy = sums[<int>Y_SQUARES]
        if not (in_range(xx) and in_range(yy)):
            return NAN
        if centred and max(sums[<int>X_TOTAL] ** 2 / xx, sums[<int>Y_TOTAL] ** 2 / yy) > 1e-28 * self.U.n:
            return NAN  # rounding the means left too much of a large shift
        self.scales[0], self.scales[1] = 1 / sqrt(xx), 1 / sqrt(yy)
        cdef double distance = 1 - sums[<int>TERMS] * self.scales[0] * self.scales[1]
        if distance > 0.02:
            return min(distance, 2.0)
        distance = self.add_up(Step.SQUARE)[0] / 2  # half the squared chord, which does not cancel
        return distance if distance > 1e-20 else NAN


cdef inline bint in_range(double total) noexcept:
    """Whether no term overflowed, and none that matters vanished."""
    return 1e-270 < total < 1e300


cdef inline bint fits_doubles(cnp.ndarray x):
    """Whether any integers are within 2^53 of zero."""
    cdef const uint64_t* values = <const uint64_t*>cnp.PyArray_DATA(x)
    cdef uint64_t used = 0, offset = <uint64_t>(x.descr.kind == b"i") << 52
    cdef Py_ssize_t k
    if x.descr.kind != b"f" and cnp.PyArray_ITEMSIZE(x) == 8:
        for k in range(cnp.PyArray_SIZE(x)):
            used |= values[k] + offset
    return used >> 53 == 0


def summed(Step step, Form form, cnp.ndarray u not None, cnp.ndarray v not None):
    """The sum of squared or absolute differences; for unit vectors, half of it. NaN leaves the pair to the tile."""
    if u.size != v.size or not u.size or not fits_doubles(u) or not fits_doubles(v):
        return NAN
    cdef Pair job = Pair.__new__(Pair)
    job.U, job.V = Rows(u.reshape(-1, 1), scan=False), Rows(v.reshape(-1, 1), scan=False)
    job.chunk_size = RUN * max(16, ceil_div(job.U.n, RUN * MOST_CHUNKS))
    job.scales[0] = job.scales[1] = 1
    job.plan(0.5 * job.U.n)
    if form != Form.PLAIN:
        return job.one_less_cosine(form == Form.CENTRED_UNIT)
    cdef double total = job.add_up(step)[0]
    return total if step == Step.ABSOLUTE or in_range(total) else NAN
