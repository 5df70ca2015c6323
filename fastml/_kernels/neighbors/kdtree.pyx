"""Building a k-d tree that is searched with vectors.

Points are split along their widest feature, as in Friedman, Bentley and Finkel (1977), "An algorithm for finding best
matches in logarithmic expected time", until LEAF remain. Each split falls at a power of two. So the tree needs no
pointers, and three levels of splits make one node with FAN boxes to test at once.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, nextafter
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fastml._kernels.arrays.rows cimport Rows, read
from fastml._kernels.base.pool cimport Job, Task, atomic_get
from fastml._kernels.base.random cimport random_below
from fastml._kernels.base.scalar cimport ceil_div, inlined, round_up
from fastml._kernels.base.simd cimport LANES, lane_max, lane_min, load, splat, vec, vmax, vmin

cnp.import_array()

cdef enum:
    CHUNK = 4096  # points
    MOST_SAMPLES = 127
    SUBTREES_PER_THREAD = 8  # enough to even out the threads' shares
    # Neither of these follows the thread count, so that the tree does not.
    LEAST_WIDE = 4 * CHUNK  # points left to part, for the threads to share one cell
    MOST_WIDE_CELLS = 32  # in a level; more are enough to go round
    MOST_MISPLACED = 3  # boxes are fitted afterwards, so a few points on the wrong side of a split do no harm


cdef inline inlined partition_rows(
    Py_ssize_t d, double* points, Py_ssize_t* index, Py_ssize_t axis, double pivot, Py_ssize_t* edge, Py_ssize_t end
) noexcept nogil:
    """Lomuto's partition without branches: every row is swapped, and the edge moves past the lesser ones."""
    cdef Py_ssize_t i, k, j = edge[0]
    cdef bint lesser
    for i in range(j, end):
        lesser = points[i * d + axis] < pivot
        for k in range(d):
            points[i * d + k], points[j * d + k] = points[j * d + k], points[i * d + k]
        index[i], index[j] = index[j], index[i]
        j += lesser
    edge[0] = j


cdef Py_ssize_t partition(
    SpatialOrder space, Py_ssize_t axis, double pivot, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    """Move the points below the pivot to the front of [start, end), and return where the others begin."""
    cdef Py_ssize_t edge = start
    if space.d == 2:
        partition_rows(2, space.points, space.index, axis, pivot, &edge, end)
    elif space.d == 3:
        partition_rows(3, space.points, space.index, axis, pivot, &edge, end)
    else:
        partition_rows(space.d, space.points, space.index, axis, pivot, &edge, end)
    return edge


cdef inline Py_ssize_t sample_size(Py_ssize_t count) noexcept nogil:
    """About the square root at most, as sorting the sample takes quadratic time."""
    if count < 48:
        return 3
    if count < 512:
        return 7
    return 31 if count < 16384 else MOST_SAMPLES


cdef double guess_pivot(
    const double* values, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t rank, uint64_t* random
) noexcept nogil:
    """The value of about that rank, from a sample: Floyd and Rivest (1975), "Expected time bounds for selection"."""
    cdef double sample[MOST_SAMPLES]
    cdef double ordered[MOST_SAMPLES]
    cdef Py_ssize_t i, j, place, size = sample_size(count)
    for i in range(size):
        sample[i] = values[random_below(random, count) * stride]
    for i in range(size):  # a value's place is the number before it, which takes no branch to count
        place = 0
        for j in range(size):
            place += (sample[j] < sample[i]) | ((sample[j] == sample[i]) & (j < i))
        ordered[place] = sample[i]
    return ordered[rank * size // count]


cdef Py_ssize_t widest_axis(const double* points, Py_ssize_t d, Py_ssize_t count) noexcept nogil:
    """The feature with the greatest range in an evenly spaced sample of (count, d) points."""
    cdef Py_ssize_t size = 16 if count <= 256 else 128
    cdef Py_ssize_t stride = count // size * d
    cdef Py_ssize_t k, i, axis = 0
    cdef double low, high, widest = 0
    for k in range(d):
        low = high = points[k]
        for i in range(1, size):
            low = min(low, points[i * stride + k])
            high = max(high, points[i * stride + k])
        if high - low > widest:
            widest = high - low
            axis = k
    return axis


cdef struct Split:  # of a cell at `middle`. Points before `low` and from `high` on are on their right sides.
    Py_ssize_t low, middle, high
    Py_ssize_t axis
    uint64_t random  # each cell has its own stream, so the tree is the same for any thread count


cdef inline Split begin_split(SpatialOrder space, Py_ssize_t low, Py_ssize_t middle, Py_ssize_t high) noexcept nogil:
    return Split(low, middle, high, widest_axis(space.points + low * space.d, space.d, high - low), middle)


cdef inline double next_pivot(SpatialOrder space, Split* split) noexcept nogil:
    cdef const double* values = space.points + split.low * space.d + split.axis
    return guess_pivot(values, space.d, split.high - split.low, split.middle - split.low, &split.random)


cdef inline void narrow(Split* split, Py_ssize_t edge) noexcept nogil:
    if edge <= split.middle:
        split.low = edge
    else:
        split.high = edge


cdef void quickselect(SpatialOrder space, Split split, Job job, int worker) noexcept nogil:
    cdef Py_ssize_t edge
    cdef double pivot
    while split.low < split.middle < split.high and split.high - split.low > MOST_MISPLACED:
        if split.high - split.low > 16 * CHUNK and job.cancelled(worker):
            return
        pivot = next_pivot(space, &split)
        edge = partition(space, split.axis, pivot, split.low, split.high)
        if edge == split.low:  # the pivot is the least value: set all its copies aside
            split.low = partition(space, split.axis, nextafter(pivot, INFINITY), split.low, split.high)
            if split.low == edge:
                break
        else:
            narrow(&split, edge)


cdef struct WideCell:
    Split split
    bint done
    double pivot
    Py_ssize_t edge  # where the points that are not below the pivot will begin


cdef struct Block:  # the part of an aligned CHUNK that is left to split. Points in [start, edge) are below the pivot.
    Py_ssize_t start, edge, end
    Py_ssize_t partner  # the first point to trade with, for the block's misplaced ones


cdef class WideLevel(Job):
    """Splits a level whose cells are too few for the threads.

    Each step of quickselect partitions every block by itself. Then the greater points before the cell's edge trade
    places with the lesser ones after it, in order.
    """

    cdef SpatialOrder space
    cdef WideCell* cells
    cdef Block* blocks
    cdef bint begun

    def __init__(self, SpatialOrder space):
        cdef Py_ssize_t cell, n_cells = ceil_div(space.n, space.span), n_blocks = ceil_div(space.n, CHUNK)
        self.space = space
        self.n_threads = space.n_threads
        self.cells = <WideCell*>self.allocate_zeros(n_cells, sizeof(WideCell))
        self.blocks = <Block*>self.allocate(n_blocks, sizeof(Block))
        while True:
            with nogil:
                self.run(<Task>WideLevel.choose_pivot, n_cells)
            if all([self.cells[cell].done for cell in range(n_cells)]):
                return
            self.begun = True
            with nogil:
                self.run(<Task>WideLevel.partition_block, n_blocks)
                self.run(<Task>WideLevel.find_partners, n_cells)
                self.run(<Task>WideLevel.trade, n_blocks)

    cdef void choose_pivot(self, Py_ssize_t number, int worker) noexcept nogil:
        """Or finish the cell on this thread, once little is left or a step has made no headway."""
        cdef WideCell* cell = self.cells + number
        cdef Py_ssize_t span = self.space.span, start = number * span, end = min(start + span, self.space.n)
        cdef bint stalled = self.begun and cell.edge == cell.split.low
        if cell.done or start + span // 2 >= end:
            cell.done = True
            return
        if self.begun:
            narrow(&cell.split, cell.edge)
        else:
            cell.split = begin_split(self.space, start, start + span // 2, end)
        cell.done = stalled or cell.split.high - cell.split.low < LEAST_WIDE or cell.split.low == cell.split.middle
        if cell.done:
            quickselect(self.space, cell.split, self, worker)
        else:
            cell.pivot = next_pivot(self.space, &cell.split)

    cdef void partition_block(self, Py_ssize_t number, int worker) noexcept nogil:
        cdef const WideCell* cell = self.cells + number * CHUNK // self.space.span
        cdef Block* block = self.blocks + number
        block.start = block.edge = max(number * CHUNK, cell.split.low)
        block.end = min((number + 1) * CHUNK, cell.split.high)
        if not cell.done:
            block.edge = partition(self.space, cell.split.axis, cell.pivot, block.start, block.end)

    cdef inline Py_ssize_t lesser_from(self, Py_ssize_t point, Py_ssize_t n_skipped) noexcept nogil:
        """The first point below the pivot from `point` on, once so many are skipped. There must be one."""
        cdef const Block* block = self.blocks + point // CHUNK
        while point + n_skipped >= block.edge:
            n_skipped -= max(block.edge - point, 0)
            block += 1
            point = block.start
        return point + n_skipped

    cdef void find_partners(self, Py_ssize_t number, int worker) noexcept nogil:
        cdef WideCell* cell = self.cells + number
        cdef Py_ssize_t b, first = cell.split.low // CHUNK, partner, n_misplaced, n_taken = 0
        if cell.done:
            return
        cell.edge = cell.split.low
        for b in range(first, ceil_div(cell.split.high, CHUNK)):
            cell.edge += self.blocks[b].edge - self.blocks[b].start
        partner = cell.edge
        for b in range(first, ceil_div(cell.edge, CHUNK)):
            n_misplaced = min(self.blocks[b].end, cell.edge) - self.blocks[b].edge
            if n_misplaced > 0:
                self.blocks[b].partner = partner = self.lesser_from(partner, n_taken)
                n_taken = n_misplaced

    cdef void trade(self, Py_ssize_t number, int worker) noexcept nogil:
        cdef const WideCell* cell = self.cells + number * CHUNK // self.space.span
        cdef Block block = self.blocks[number]
        cdef Py_ssize_t k, count, d = self.space.d, i = block.edge, j = block.partner, end = min(block.end, cell.edge)
        cdef double* points = self.space.points
        cdef Py_ssize_t* index = self.space.index
        while i < end and not cell.done:
            j = self.lesser_from(j, 0)
            count = min(end - i, self.blocks[j // CHUNK].edge - j)
            for k in range(count * d):
                points[i * d + k], points[j * d + k] = points[j * d + k], points[i * d + k]
            for k in range(count):
                index[i + k], index[j + k] = index[j + k], index[i + k]
            i += count
            j += count


cdef class SpatialOrder(Job):
    """`order` lists finite points so that each aligned run of `least_span` times a power of two is a cell."""

    def __init__(self, Rows source not None, Py_ssize_t least_span):
        self.source = source
        self.n, self.d = source.n, source.d
        self.order = np.empty(self.n, np.intp)
        self.index = <Py_ssize_t*>cnp.PyArray_DATA(self.order)
        self.points = self.new_doubles(round_up(self.n, LEAF) * self.d)
        self.span = self.least_span = least_span
        while self.span < self.n:
            self.span *= 2
        self.plan(self.n * 20.0)
        with nogil:
            self.run(<Task>SpatialOrder.copy_rows, ceil_div(self.n, CHUNK))
        while self.span > max(least_span, <Py_ssize_t>LEAST_WIDE, self.n // MOST_WIDE_CELLS):
            WideLevel(self)
            self.span //= 2
        with nogil:
            while not self.recursing:  # level by level, until there are subtrees enough to share
                self.recursing = self.span <= CHUNK or self.n // self.span >= SUBTREES_PER_THREAD * self.n_threads
                self.run(<Task>SpatialOrder.split_chunk, ceil_div(self.n, self.span))
                self.span //= 2
        self.source = None

    cdef void copy_rows(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i, k, d = self.d
        cdef const double* row
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n)):
            row = read(self.source, i, self.points + i * d)
            for k in range(d):
                self.points[i * d + k] = row[k]
            self.index[i] = i

    cdef void split_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        self.split(chunk * self.span, self.span, worker)

    cdef void split(self, Py_ssize_t start, Py_ssize_t span, int worker) noexcept nogil:
        cdef Py_ssize_t middle = start + span // 2, end = min(start + span, self.n)
        if span <= self.least_span or start >= self.n:
            return
        if middle < end:
            self.select(start, middle, end, worker)
        if self.recursing and not atomic_get(&self.stopped):
            self.split(start, span // 2, worker)
            self.split(middle, span // 2, worker)

    cdef void select(self, Py_ssize_t low, Py_ssize_t middle, Py_ssize_t high, int worker) noexcept nogil:
        """Part the points [low, high) at `middle`, along their widest feature."""
        quickselect(self, begin_split(self, low, middle, high), self, worker)


cdef class KdTree(SpatialOrder):
    """Leaves hold their points feature by feature, as the tile's panels do. kdtree.pxd has the layout."""

    def __init__(self, Rows source not None):
        super().__init__(source, LEAF)
        cdef Py_ssize_t worker, count = ceil_div(self.n, LEAF)
        while True:
            self.counts[self.n_levels] = count
            self.families[self.n_levels] = self.new_doubles(round_up(count, FAN) * (2 * self.d + 1))
            self.n_levels += 1
            if count <= FAN:
                break
            count = ceil_div(count, FAN)
        self.leaf_buffers = <double**>self.allocate(self.n_threads, sizeof(double*))
        for worker in range(self.n_threads):
            self.leaf_buffers[worker] = self.new_doubles(LEAF * self.d)
        with nogil:
            self.run(<Task>KdTree.build_leaves, ceil_div(self.n, CHUNK))
            self.fit_upper_levels()

    def renumber(self):
        """Number the points by their place in the tree from now on, and return their old numbers."""
        cdef Py_ssize_t leaf
        old_numbers = self.order
        self.order = np.arange(self.n, dtype=np.intp)
        self.index = <Py_ssize_t*>cnp.PyArray_DATA(self.order)
        for leaf in range(self.counts[0]):
            box_of(self, 0, leaf)[lowest_index_at(self.d)] = leaf * LEAF
        self.fit_upper_levels()
        self.renumbered = True
        return old_numbers

    cdef void build_leaves(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Transpose each leaf's points in place, and fit its box."""
        cdef Py_ssize_t leaf, j, k, count, d = self.d
        cdef double* rows = self.leaf_buffers[worker]
        cdef double* points
        for leaf in range(chunk * (CHUNK // LEAF), min((chunk + 1) * (CHUNK // LEAF), self.counts[0])):
            points = leaf_points(self, leaf)
            count = count_children(self, 0, leaf)
            memcpy(rows, points, count * d * sizeof(double))
            for k in range(d):
                for j in range(LEAF):
                    points[k * LEAF + j] = rows[j * d + k] if j < count else NAN
            self.fit_leaf(leaf)

    cdef void fit_leaf(self, Py_ssize_t leaf) noexcept nogil:
        cdef Py_ssize_t j, k, v, d = self.d, lowest_index = self.n
        cdef const double* points = leaf_points(self, leaf)
        cdef double* box = box_of(self, 0, leaf)
        cdef vec low, high, values
        for k in range(d):
            low, high = splat(INFINITY), splat(-INFINITY)
            for v in range(LEAF // LANES):  # vmin and vmax pass over a NaN in their first argument
                values = load(points + k * LEAF + v * LANES)
                low, high = vmin(values, low), vmax(values, high)
            box[low_at(k)] = lane_min(low)
            box[high_at(d, k)] = lane_max(high)
        for j in range(count_children(self, 0, leaf)):
            lowest_index = min(lowest_index, self.index[leaf * LEAF + j])
        box[lowest_index_at(d)] = lowest_index

    cdef void fit_node(self, int level, Py_ssize_t node) noexcept nogil:
        cdef Py_ssize_t k, d = self.d, count = count_children(self, level, node)
        cdef const double* children = family_of(self, level - 1, node)
        cdef double* box = box_of(self, level, node)
        for k in range(d):
            box[low_at(k)] = least_of(children + low_at(k), count)
            box[high_at(d, k)] = greatest_of(children + high_at(d, k), count)
        box[lowest_index_at(d)] = least_of(children + lowest_index_at(d), count)

    cdef void fit_upper_levels(self) noexcept nogil:
        cdef int level
        cdef Py_ssize_t node
        for level in range(1, self.n_levels):
            for node in range(self.counts[level]):
                self.fit_node(level, node)


cdef inline double least_of(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double least = values[0]
    cdef Py_ssize_t j
    for j in range(1, count):
        least = min(least, values[j])
    return least


cdef inline double greatest_of(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double greatest = values[0]
    cdef Py_ssize_t j
    for j in range(1, count):
        greatest = max(greatest, values[j])
    return greatest
