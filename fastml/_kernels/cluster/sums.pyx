"""The weighted sum of each cluster's points, kept up as points move between clusters.

Sums are double-doubles, so a point that has come and gone leaves no trace, however large.
The rows are cut into segments, by the sizes alone, and each segment has its own sums. One worker owns a cluster's sum
in a segment and takes its rows in order, so the thread count cannot change a bit.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from fastml._kernels.arrays.rows cimport Rows, read
from fastml._kernels.arrays.sparse_rows cimport RowEntries, SparseRows, column_of, entries_of
from fastml._kernels.base.double_double cimport DoubleDouble, add_exactly
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, inlined, prefetch, round_up
from fastml._kernels.base.simd cimport LANES, lane, lane_sum, load, mul_add, splat, store, vec

cnp.import_array()

cdef enum:
    NOT_OWNED = -2  # stands for a cluster that another worker keeps up
    BATCH = 256  # moves that are sifted at once for those of one owner
    PREFETCH_AHEAD = 8  # moves
    FEW_MOVES = 32  # a chunk with no more is not worth a look at the clock
    FILL_CHUNK_ROWS = 1024
    MOST_PREFETCHED_LINES = 8  # of a row
    MOST_SEGMENTS = 64
    LEAST_SEGMENT_ROWS = 2048
    VALUES_PER_SUM = 256  # in a segment, so that adding up the segments costs little beside a round
    TASKS_PER_THREAD = 3


cdef inline void add_to_one(double* high, double* low, double value, double weight) noexcept nogil:
    cdef DoubleDouble total = DoubleDouble(splat(high[0]), splat(low[0]))
    add_exactly(&total, splat(value) * weight)
    high[0] = lane(total.high, 0)
    low[0] = lane(total.low, 0)


cdef inline inlined add_point(
    ClusterSums sums, Py_ssize_t part, RowEntries point, double weight, double sign
) noexcept nogil:
    """`part` is segment x k + cluster. A `sign` of -1 takes the point away."""
    cdef double* high = sums.high + part * sums.stride
    cdef double* low = sums.low + part * sums.stride
    cdef ClusterTotals* totals = &sums.totals[part]
    cdef double signed_weight = sign * weight
    cdef DoubleDouble total
    cdef Py_ssize_t j = 0
    while j + LANES <= point.count and not point.columns:
        total = DoubleDouble(load(high + j), load(low + j))
        add_exactly(&total, load(point.values + j) * signed_weight)
        store(high + j, total.high)
        store(low + j, total.low)
        j += LANES
    while j < point.count:
        add_to_one(high + column_of(point, j), low + column_of(point, j), point.values[j], signed_weight)
        j += 1
    if sums.weights:
        add_to_one(&totals.mass_high, &totals.mass_low, 1, signed_weight)
    totals.count += sign


cdef inline double squared_distance(const double* a, const double* b, Py_ssize_t d) noexcept nogil:
    cdef vec squares = splat(0), gap
    cdef Py_ssize_t k = 0
    while k + LANES <= d:
        gap = load(a + k) - load(b + k)
        squares = mul_add(gap, gap, squares)
        k += LANES
    cdef double total = lane_sum(squares) if k else 0
    while k < d:
        total += (a[k] - b[k]) * (a[k] - b[k])
        k += 1
    return total


cdef inline bint is_among(Py_ssize_t cluster, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    """first <= cluster < first + count, in one comparison."""
    return <size_t>(cluster - first) < <size_t>count


cdef inline inlined move_row(
    ClusterSums sums, Py_ssize_t segment, Py_ssize_t row, Py_ssize_t source, Py_ssize_t target, int worker
) noexcept nogil:
    """Take a row from `source` and add it to `target`. Either may be NOT_OWNED, and the source NO_CLUSTER."""
    cdef double weight = sums.weights[row] if sums.weights else 1
    cdef Py_ssize_t first = segment * sums.k
    cdef RowEntries point
    if sums.sparse:
        point = entries_of(<SparseRows>sums.points, row)
    else:
        point = RowEntries(read(sums.points, row, sums.row_buffers[worker]), NULL, sums.d)
    if target != NOT_OWNED:
        add_point(sums, first + target, point, weight, 1)
    if source == NO_CLUSTER:
        sums.totals[first + target].squares += squared_distance(point.values, sums.origin, point.count)
    elif source != NOT_OWNED:
        add_point(sums, first + source, point, weight, -1)


cdef class ClusterSums(Job):
    """Starts with k empty clusters. `weights` is None or contiguous float64."""

    def __init__(self, Rows points not None, Py_ssize_t k, cnp.ndarray weights):
        cdef int worker
        self.points = points
        self.sparse = isinstance(points, SparseRows)
        self.k = k
        self.d = points.d
        if weights is not None:
            self.keep_alive(weights)
            self.weights = <const double*>cnp.PyArray_DATA(weights)
        self.plan(5 * points.n + 0.3 * points.array.size)

        self.stride = round_up(self.d, CACHE_LINE // sizeof(double))
        cdef Py_ssize_t affordable = points.array.size // (VALUES_PER_SUM * k * self.d)
        self.n_segments = max(1, min(affordable, points.n // LEAST_SEGMENT_ROWS, <Py_ssize_t>MOST_SEGMENTS))
        self.segment_rows = ceil_div(points.n, self.n_segments)
        self.high = <double*>self.allocate_zeros(self.n_segments * k * self.stride, sizeof(double))
        self.low = <double*>self.allocate_zeros(self.n_segments * k * self.stride, sizeof(double))
        self.totals = <ClusterTotals*>self.allocate_zeros(self.n_segments * k, sizeof(ClusterTotals))
        if self.sparse:
            self.origin = <double*>self.allocate_zeros(self.d, sizeof(double))
        else:
            self.origin = read(points, 0, self.new_doubles(self.d))
            self.row_buffers = <double**>self.allocate(self.n_threads, sizeof(double*))
            for worker in range(self.n_threads):
                self.row_buffers[worker] = self.new_doubles(self.d)

    cdef void transfer(self, Py_ssize_t row, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
        """Move one row, between rounds."""
        move_row(self, row // self.segment_rows, row, source, target, 0)

    cdef void apply_owned_moves(self, Py_ssize_t task, int worker) noexcept nogil:
        """Read the moves of one segment, and apply those into or out of one owner's run of clusters."""
        cdef Py_ssize_t segment = task // self.n_owners, owner = task % self.n_owners
        cdef Py_ssize_t start = segment * self.segment_rows, end = min(start + self.segment_rows, self.points.n)
        cdef Py_ssize_t first = owner * self.k // self.n_owners
        cdef Py_ssize_t n_owned = (owner + 1) * self.k // self.n_owners - first
        cdef Py_ssize_t chunk, top, n_moves, batch, n_kept, j, row, source, target, line, stride = self.points.stride
        cdef Py_ssize_t n_lines = min(ceil_div(stride, CACHE_LINE), <Py_ssize_t>MOST_PREFETCHED_LINES)
        cdef Move kept[BATCH]
        cdef Move move
        cdef bint owned
        for chunk in range(start // self.chunk_rows, ceil_div(end, self.chunk_rows)):
            top = chunk * self.chunk_rows
            n_moves = self.n_moves[chunk] if self.moves else min(self.chunk_rows, self.points.n - top)
            for batch in range(ceil_div(n_moves, BATCH)):
                n_kept = 0
                for j in range(batch * BATCH, min((batch + 1) * BATCH, n_moves)):  # without a branch to mispredict
                    move = self.moves[top + j] if self.moves else Move(j, NO_CLUSTER)
                    row = top + move.offset
                    owned = is_among(self.labels[row], first, n_owned) | is_among(move.source, first, n_owned)
                    kept[n_kept] = move
                    n_kept += owned & is_among(row, start, end - start)
                for j in range(-PREFETCH_AHEAD, n_kept):
                    if j + PREFETCH_AHEAD < n_kept:
                        row = top + kept[j + PREFETCH_AHEAD].offset
                        for line in range(n_lines):
                            prefetch(self.points.data + row * stride + line * CACHE_LINE)
                    if j < 0:
                        continue
                    row = top + kept[j].offset
                    source = kept[j].source
                    target = self.labels[row]
                    if source != NO_CLUSTER and not is_among(source, first, n_owned):
                        source = NOT_OWNED
                    if not is_among(target, first, n_owned):
                        target = NOT_OWNED
                    move_row(self, segment, row, source, target, worker)
            if n_moves > FEW_MOVES and self.cancelled(worker):
                return

    cdef int apply_moves(
        self, const int32_t* labels, const Move* moves, const Py_ssize_t* n_moves, Py_ssize_t chunk_rows
    ) except -1 nogil:
        """Chunk c has n_moves[c] moves, from moves[c * chunk_rows]. Null `moves` means that all rows are new."""
        self.labels = labels
        self.moves = moves
        self.n_moves = n_moves
        self.chunk_rows = chunk_rows
        self.n_owners = 1
        if self.n_threads > 1:
            self.n_owners = min(self.k, ceil_div(TASKS_PER_THREAD * self.n_threads, self.n_segments))
        return self.run(<Task>ClusterSums.apply_owned_moves, self.n_segments * self.n_owners)

    cdef double count(self, Py_ssize_t cluster) noexcept nogil:
        cdef double count = 0
        cdef Py_ssize_t segment
        for segment in range(self.n_segments):
            count += self.totals[segment * self.k + cluster].count
        return count

    cdef double mass(self, Py_ssize_t cluster) noexcept nogil:
        cdef double high = 0, low = 0
        cdef Py_ssize_t segment
        if not self.weights:
            return self.count(cluster)
        for segment in range(self.n_segments):
            add_to_one(&high, &low, self.totals[segment * self.k + cluster].mass_high, 1)
            low += self.totals[segment * self.k + cluster].mass_low
        return high + low

    cdef void mean(self, Py_ssize_t cluster, double* out) noexcept nogil:
        cdef vec mass = splat(self.mass(cluster)), mean
        cdef DoubleDouble total
        cdef Py_ssize_t v, j, segment, place
        for v in range(ceil_div(self.d, LANES)):
            j = v * LANES
            total = DoubleDouble(splat(0), splat(0))
            for segment in range(self.n_segments):
                place = (segment * self.k + cluster) * self.stride + j
                add_exactly(&total, load(self.high + place))
                total.low = total.low + load(self.low + place)
            mean = (total.high + total.low) / mass
            # One step of refinement, so that the mean of equal points is that point.
            mean = mean + (mul_add(-mean, mass, total.high) + total.low) / mass
            if j + LANES <= self.d:
                store(out + j, mean)
            else:
                memcpy(out + j, &mean, (self.d - j) * sizeof(double))

    cdef double variance(self) noexcept nogil:
        """The mean over the features of their variance, once every row is in. For unweighted sums alone.

        About any origin o, sum |x - mean|^2 = sum |x - o|^2 - |sum (x - o)|^2 / n.
        """
        cdef Py_ssize_t part, j, n = self.points.n, n_parts = self.n_segments * self.k
        cdef double squares = 0, offset
        for part in range(n_parts):
            squares += self.totals[part].squares
        for j in range(self.d):
            offset = 0
            for part in range(n_parts):
                offset += self.high[part * self.stride + j] - self.totals[part].count * self.origin[j]
                offset += self.low[part * self.stride + j]
            squares -= offset * offset / n
        return max(squares, 0.0) / n / self.d

    def fill(self, const int32_t[::1] labels):
        """Put every row in its cluster, and return the clusters' (means, masses). An empty one's mean is 0."""
        cdef double[:, ::1] means = np.zeros((self.k, self.d))
        cdef double[::1] masses = np.empty(self.k)
        cdef Py_ssize_t cluster
        with nogil:
            self.apply_moves(&labels[0], NULL, NULL, FILL_CHUNK_ROWS)
            for cluster in range(self.k):
                masses[cluster] = self.mass(cluster)
                if masses[cluster] > 0:
                    self.mean(cluster, &means[cluster, 0])
        return np.asarray(means), np.asarray(masses)

    def mean_variance(self):
        return self.variance()
