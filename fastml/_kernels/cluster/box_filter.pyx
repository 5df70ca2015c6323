"""The assignment step of k-means for a few features, by filtering the centres down trees of boxes.

A centre is no candidate within a box if another is nearer to every point of it. Most boxes are left with one, and
their points are not read. See Kanungo, Mount, Netanyahu, Piatko, Silverman and Wu (2002), "An efficient k-means
clustering algorithm: analysis and implementation".

The points are copied in an order of compact runs. A leaf is a run of them, and a tree is a run of leaves, numbered
as a heap: node i has the children 2 i and 2 i + 1.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy

from fastml._kernels.arrays.rows cimport Form, Rows, read_run
from fastml._kernels.base.narrow cimport PANEL, load_int32s
from fastml._kernels.base.pool cimport Task
from fastml._kernels.base.scalar cimport ceil_div, highest_bit, inlined, lowest_bit, prefetch
from fastml._kernels.base.simd cimport LANES, bits, equal, lane, splat, vec
from fastml._kernels.cluster.argmin cimport nearest_in_panel
from fastml._kernels.cluster.assignment cimport Assignment, store_labels
from fastml._kernels.cluster.sums cimport NO_CLUSTER
from fastml._kernels.distance.tile cimport PointTile

cdef enum:
    BOX_FEATURES = 3
    LEAF = 64  # points; every width of panel divides it
    WANTED_TREES = 64  # or up to twice as many
    LEAST_HEIGHT = 3
    MOST_HEIGHT = 8
    SEVERAL = -1  # as the owner of a leaf
    MANY_CANDIDATES = 1000  # after a leaf with more, look for Ctrl-C

cdef double ROUNDING = 1e-12  # relative; more than the rounding in any key

MOST_FEATURES = BOX_FEATURES


cdef struct Box:  # empty if low > high
    double low[BOX_FEATURES]
    double high[BOX_FEATURES]


cdef struct FilterBuffers:  # one worker's
    int32_t* candidates  # (height + 1, k): those left at each depth
    double* places  # (k, d): the candidates of a leaf


cdef inline void widen_box(Box* box, const double* low, const double* high, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(d):
        box.low[j] = min(box.low[j], low[j])
        box.high[j] = max(box.high[j], high[j])


cdef inline inlined filter_centres(
    Py_ssize_t d, const Box* box, const double* centres, const int32_t* candidates, Py_ssize_t* n_left, int32_t* kept
) noexcept nogil:
    """Keep, in order, the candidates that the one nearest the box's middle does not beat all over it."""
    cdef const double* best = centres + candidates[0] * d
    cdef const double* centre
    cdef double key, least = INFINITY, gap, size, at_low, at_high
    cdef Py_ssize_t i, j, count = n_left[0], n_kept = 0
    for i in range(count):
        centre = centres + candidates[i] * d
        key = 0
        for j in range(d):
            key += (0.5 * (box.low[j] + box.high[j]) - centre[j]) ** 2
        best = centre if key < least else best
        least = min(least, key)
    for i in range(count):
        centre = centres + candidates[i] * d
        gap = size = 0
        for j in range(d):  # the difference of two keys is linear in each feature, and so is least at a corner
            at_low, at_high = (box.low[j] - centre[j]) ** 2, (box.high[j] - centre[j]) ** 2
            gap += min(at_low - (box.low[j] - best[j]) ** 2, at_high - (box.high[j] - best[j]) ** 2)
            size += at_low + at_high + (box.low[j] - best[j]) ** 2 + (box.high[j] - best[j]) ** 2
        kept[n_kept] = candidates[i]
        n_kept += not gap > ROUNDING * size + 1e-300
    n_left[0] = n_kept


cdef inline inlined nearest_in_leaf(
    Py_ssize_t d, const double* points, const double* places, const int32_t* numbers, Py_ssize_t count, vec* nearest
) noexcept nogil:
    """For each of the `points`, (LEAF, d), the number of the nearest of the `places`, (count, d)."""
    cdef double panel[BOX_FEATURES * LEAF]
    cdef Py_ssize_t p, i, j, across = PANEL * LANES
    for p in range(LEAF // across):
        for i in range(across):
            for j in range(d):
                panel[j * across + i] = points[(p * across + i) * d + j]
        nearest_in_panel(d, places, numbers, count, panel, nearest + p * PANEL)


@cython.final
cdef class BoxFilter(Assignment):
    """`tile` gives squared distances from float64 centres to dense points, all of which `order` lists."""

    cdef const uint32_t[::1] order
    cdef Rows ordered  # the points in that order, and copies of the last to the end of its leaf
    cdef int32_t* ordered_nearest  # their nearest centres
    cdef int height
    cdef Py_ssize_t n_leaves, n_trees, tree_leaves
    cdef Box* boxes  # (n_trees, 2 x tree_leaves)
    cdef int32_t* owners  # by leaf: the centre that had it whole in the last round, or SEVERAL
    cdef int32_t* nearest  # (n,): the same by row, from which the labels are renewed
    cdef int32_t* all_centres
    cdef FilterBuffers* buffers  # by worker

    def __init__(self, PointTile tile not None, const uint32_t[::1] order):
        cdef Py_ssize_t centre, worker
        if not tile.geometric or tile.Y.form != Form.PLAIN or tile.Y.d > BOX_FEATURES:
            raise ValueError(f"Boxes need plain distances among dense points of up to {MOST_FEATURES} features.")
        super().__init__(tile, tile.n_rows)
        self.order = order
        self.n_leaves = ceil_div(self.n, LEAF)
        self.height = min(highest_bit(self.n_leaves // WANTED_TREES | 1 << LEAST_HEIGHT), <int>MOST_HEIGHT)
        self.tree_leaves = 1 << self.height
        self.n_trees = ceil_div(self.n_leaves, self.tree_leaves)
        self.boxes = <Box*>self.allocate(self.n_trees * 2 * self.tree_leaves, sizeof(Box))
        self.ordered = Rows(np.empty((self.n_leaves * LEAF, self.d), tile.Y.array.dtype), scan=False)
        self.ordered.greatest = tile.Y.greatest
        self.ordered_nearest = self.new_int32s(self.n_leaves * LEAF)
        self.owners = self.new_int32s(self.n_leaves)
        self.nearest = self.new_int32s(self.n + LANES)
        self.all_centres = self.new_int32s(self.k)
        for centre in range(self.k):
            self.all_centres[centre] = centre
        self.buffers = <FilterBuffers*>self.allocate(self.n_threads, sizeof(FilterBuffers))
        for worker in range(self.n_threads):
            self.buffers[worker].candidates = self.new_int32s((self.height + 1) * self.k)
            self.buffers[worker].places = self.new_doubles(self.k * self.d)
        with nogil:
            self.run(<Task>BoxFilter.build_tree, self.n_trees)

    cdef void build_tree(self, Py_ssize_t tree, int worker) noexcept nogil:
        cdef Box* boxes = self.boxes + tree * 2 * self.tree_leaves
        cdef Py_ssize_t node, leaf, i, j
        cdef double buffer[LEAF * BOX_FEATURES]
        cdef const double* points
        cdef Box box
        for node in range(2 * self.tree_leaves - 1, 0, -1):
            for j in range(BOX_FEATURES):
                box.low[j], box.high[j] = INFINITY, -INFINITY
            leaf = (tree - 1) * self.tree_leaves + node
            if node < self.tree_leaves:
                for i in range(2 * node, 2 * node + 2):
                    widen_box(&box, boxes[i].low, boxes[i].high, self.d)
            elif leaf < self.n_leaves:
                self.copy_leaf(leaf)
                points = read_run(self.ordered, leaf * LEAF, LEAF, buffer)
                for i in range(LEAF):
                    widen_box(&box, points + i * self.d, points + i * self.d, self.d)
            boxes[node] = box

    cdef void copy_leaf(self, Py_ssize_t leaf) noexcept nogil:
        cdef const uint32_t* order = &self.order[0]
        cdef const char* data = self.tile.Y.data
        cdef Py_ssize_t i, stride = self.ordered.stride, last = self.n - 1
        self.owners[leaf] = SEVERAL
        for i in range(leaf * LEAF, (leaf + 1) * LEAF):
            prefetch(data + order[max(i - LEAF, 0)] * stride)  # leaves are built from the last
            memcpy(<char*>self.ordered.data + i * stride, data + order[min(i, last)] * stride, stride)
            self.ordered_nearest[i] = NO_CLUSTER

    cdef int label_chunks(self) except -1 nogil:
        self.run(<Task>BoxFilter.filter_tree, self.n_trees)
        return self.run(<Task>BoxFilter.renew_labels, self.n_chunks)

    cdef void filter_tree(self, Py_ssize_t tree, int worker) noexcept nogil:
        self.filter_node(tree, 1, self.all_centres, self.k, worker)

    cdef void filter_node(
        self, Py_ssize_t tree, Py_ssize_t node, const int32_t* candidates, Py_ssize_t count, int worker
    ) noexcept nogil:
        cdef int depth = highest_bit(node)
        cdef Py_ssize_t leaf, n_below = self.tree_leaves >> depth
        cdef Py_ssize_t first = (tree - 1) * self.tree_leaves + node * n_below
        if first >= self.n_leaves or (count > MANY_CANDIDATES and self.cancelled(worker)):
            return
        cdef int32_t* kept = self.buffers[worker].candidates + depth * self.k
        cdef const Box* box = self.boxes + tree * 2 * self.tree_leaves + node
        cdef const double* centres = <const double*>self.tile.X.data
        if self.d == 1:  # each is compiled apart, with the loops over the features unrolled
            filter_centres(1, box, centres, candidates, &count, kept)
        elif self.d == 2:
            filter_centres(2, box, centres, candidates, &count, kept)
        else:
            filter_centres(3, box, centres, candidates, &count, kept)
        if count == 1:
            for leaf in range(first, min(first + n_below, self.n_leaves)):
                if self.owners[leaf] != kept[0]:
                    self.give_leaf(leaf, kept[0])
        elif n_below == 1:
            self.scan_leaf(first, kept, count, worker)
        else:
            self.filter_node(tree, 2 * node, kept, count, worker)
            self.filter_node(tree, 2 * node + 1, kept, count, worker)

    cdef inline void set_nearest(self, Py_ssize_t first, vec centres) noexcept nogil:
        """For a vector of points in order. Only a change is written by row, where it would miss the cache."""
        cdef unsigned changed = ~bits(equal(centres, load_int32s(self.ordered_nearest + first))) & ((1 << LANES) - 1)
        cdef int j
        while changed:
            j = lowest_bit(changed)
            changed &= changed - 1
            self.ordered_nearest[first + j] = <int32_t>lane(centres, j)
            self.nearest[self.order[min(first + j, self.n - 1)]] = self.ordered_nearest[first + j]

    cdef inline void give_leaf(self, Py_ssize_t leaf, int32_t centre) noexcept nogil:
        cdef Py_ssize_t v
        self.owners[leaf] = centre
        for v in range(LEAF // LANES):
            self.set_nearest(leaf * LEAF + v * LANES, splat(centre))

    cdef void scan_leaf(self, Py_ssize_t leaf, const int32_t* candidates, Py_ssize_t count, int worker) noexcept nogil:
        cdef Py_ssize_t i, j, v, d = self.d
        cdef double* places = self.buffers[worker].places
        cdef double buffer[LEAF * BOX_FEATURES]
        cdef vec found[LEAF]
        cdef const double* points = read_run(self.ordered, leaf * LEAF, LEAF, buffer)
        self.owners[leaf] = SEVERAL
        for i in range(count):
            for j in range(d):
                places[i * d + j] = (<const double*>self.tile.X.data)[candidates[i] * d + j]
        if d == 1:
            nearest_in_leaf(1, points, places, candidates, count, found)
        elif d == 2:
            nearest_in_leaf(2, points, places, candidates, count, found)
        else:
            nearest_in_leaf(3, points, places, candidates, count, found)
        for v in range(LEAF // LANES):
            self.set_nearest(leaf * LEAF + v * LANES, found[v])

    cdef void renew_labels(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t top = chunk * self.chunk_rows, end = min(top + self.chunk_rows, self.n), v, row, n_moves = 0
        for v in range(ceil_div(end - top, LANES)):
            row = top + v * LANES
            n_moves = store_labels(self, top, row, end, load_int32s(self.nearest + row), n_moves)
        self.n_moves[chunk] = n_moves
