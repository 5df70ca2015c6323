"""Every point's few nearest others in a renumbered k-d tree, by Euclidean keys, with ties in no set order.

A whole leaf searches at once, its points side by side in the lanes, so there is almost nothing to mispredict.
"""

from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY

from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div, inlined, lowest_bit
from fastml._kernels.base.simd cimport (
    LANES,
    bits,
    equal,
    iota,
    lane,
    lane_max,
    less,
    load,
    mask,
    splat,
    vec,
    vmax,
    vmin,
    vselect,
)
from fastml._kernels.distance.metric_kernel cimport Finish, Step, accumulate, distances_of
from fastml._kernels.neighbors.kdtree cimport (
    FAN,
    FAN_VECTORS,
    LEAF,
    LEAF_VECTORS,
    KdTree,
    box_of,
    count_children,
    family_of,
    high_at,
    leaf_points,
    low_at,
)

cdef enum:
    CHUNK = 16  # leaves
    QUICK_FEATURES = 4  # up to so many, a chunk is too quick to need a look for Ctrl-C
    NO_NODE = -1


cdef struct LeafLists:  # the nearest so far, in order, to each point of a leaf: one point to a lane
    Py_ssize_t leaf
    int length
    double limit  # the greatest key that any of its points would still take
    vec keys[LEAF_VECTORS][MOST_LISTED]
    vec indices[LEAF_VECTORS][MOST_LISTED]  # as doubles; -1 where the place is empty


cdef inline inlined insert_in_lanes(int length, vec* keys, vec* indices, vec key, vec index) noexcept nogil:
    """A step of insertion sort in every lane: each place keeps the nearer of two, and hands the other on."""
    cdef mask nearer
    cdef vec held
    cdef int place
    for place in range(length):
        nearer = less(key, keys[place])
        held = indices[place]
        indices[place] = vselect(nearer, index, held)
        index = vselect(nearer, held, index)
        keys[place], key = vmin(key, keys[place]), vmax(key, keys[place])


cdef inline inlined scan_leaf_in(
    Py_ssize_t d, int length, KdTree tree, LeafLists* lists, Py_ssize_t leaf
) noexcept nogil:
    """Offer the points of `leaf` to the lists. The tree's `d` and their `length` are passed as constants."""
    cdef const double* own = leaf_points(tree, lists.leaf)
    cdef const double* other = leaf_points(tree, leaf)
    cdef const double* box = box_of(tree, 0, leaf)
    cdef vec keys[MOST_LISTED]  # copies that stay in registers
    cdef vec indices[MOST_LISTED]
    cdef vec key, bound, x, limits = splat(0)
    cdef Py_ssize_t k, j, count = count_children(tree, 0, leaf)
    cdef int v, place
    for v in range(LEAF // LANES):
        bound = splat(0)
        for k in range(d):
            x = load(own + k * LEAF + v * LANES)
            accumulate(Step.SQUARE, x, vmin(vmax(x, splat(box[low_at(k)])), splat(box[high_at(d, k)])), &bound)
        if bits(less(bound, lists.keys[v][length - 1])):  # the box is in reach of some lane
            for place in range(length):
                keys[place], indices[place] = lists.keys[v][place], lists.indices[v][place]
            for j in range(count):
                key = splat(0)
                for k in range(d):
                    accumulate(Step.SQUARE, load(own + k * LEAF + v * LANES), splat(other[k * LEAF + j]), &key)
                if leaf == lists.leaf:  # a point is not its own neighbour
                    key = vselect(equal(iota(), splat(j - v * LANES)), splat(INFINITY), key)
                elif not bits(less(key, keys[length - 1])):
                    continue
                insert_in_lanes(length, keys, indices, key, splat(leaf * LEAF + j))
            for place in range(length):
                lists.keys[v][place], lists.indices[v][place] = keys[place], indices[place]
        limits = vmax(lists.keys[v][length - 1], limits)
    lists.limit = lane_max(limits)


cdef inline inlined scan_leaf_for(int length, KdTree tree, LeafLists* lists, Py_ssize_t leaf) noexcept nogil:
    if tree.d == 2:
        scan_leaf_in(2, length, tree, lists, leaf)
    else:
        scan_leaf_in(tree.d, length, tree, lists, leaf)


cdef void scan_leaf(KdTree tree, LeafLists* lists, Py_ssize_t leaf) noexcept nogil:
    if lists.length == LISTED:
        scan_leaf_for(LISTED, tree, lists, leaf)
    elif lists.length == MORE_LISTED:
        scan_leaf_for(MORE_LISTED, tree, lists, leaf)
    else:
        scan_leaf_for(MOST_LISTED, tree, lists, leaf)


cdef void visit(KdTree tree, LeafLists* lists, int level, Py_ssize_t family, Py_ssize_t done) noexcept nogil:
    """Scan the leaves in reach under a family's nodes, other than the node that is `done`.

    The bound between two boxes sums the squares of the gaps between their ranges, which are 0 where they overlap.
    """
    cdef Py_ssize_t k, sibling, node, d = tree.d
    cdef const double* own = box_of(tree, 0, lists.leaf)
    cdef const double* boxes = family_of(tree, level, family)
    cdef vec bounds[FAN_VECTORS]
    cdef vec above, below
    cdef unsigned in_reach = 0
    cdef int v
    for v in range(FAN // LANES):
        bounds[v] = splat(0)
        for k in range(d):
            above = load(boxes + low_at(k) + v * LANES) - own[high_at(d, k)]
            below = own[low_at(k)] - load(boxes + high_at(d, k) + v * LANES)
            accumulate(Step.SQUARE, vmax(vmax(above, below), splat(0)), splat(0), &bounds[v])
        in_reach |= bits(less(bounds[v], splat(lists.limit))) << (v * LANES)
    while in_reach:
        sibling = lowest_bit(in_reach)
        in_reach &= in_reach - 1
        node = family * FAN + sibling
        if node != done and node < tree.counts[level] and (<double*>bounds)[sibling] < lists.limit:
            if level:
                visit(tree, lists, level - 1, node, NO_NODE)
            else:
                scan_leaf(tree, lists, node)


cdef inline void open_lists(KdTree tree, LeafLists* lists, Py_ssize_t leaf) noexcept nogil:
    """Lanes past the last point start with keys of 0, and so want nothing."""
    cdef mask present
    cdef int v, place
    lists.leaf = leaf
    for v in range(LEAF // LANES):
        present = less(iota(), splat(count_children(tree, 0, leaf) - v * LANES))
        for place in range(lists.length):
            lists.keys[v][place] = vselect(present, splat(INFINITY), splat(0))
            lists.indices[v][place] = splat(-1)


cdef class AllNearest(Job):
    cdef KdTree tree
    cdef int length
    cdef Finish finish
    cdef double* distances  # (n, length)
    cdef Py_ssize_t* neighbours  # (n, length)

    cdef void search_leaves(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef LeafLists lists
        cdef Py_ssize_t leaf, ancestor
        cdef int level
        lists.length = self.length
        for leaf in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.tree.counts[0])):
            open_lists(self.tree, &lists, leaf)
            scan_leaf(self.tree, &lists, leaf)
            ancestor = leaf
            for level in range(self.tree.n_levels):  # outward from the leaf, so that its limit shrinks early
                visit(self.tree, &lists, level, ancestor // FAN, ancestor)
                ancestor //= FAN
            self.write_lists(&lists)
            if self.tree.d > QUICK_FEATURES and self.cancelled(worker):
                return

    cdef void write_lists(self, const LeafLists* lists) noexcept nogil:
        cdef vec distances[LEAF_VECTORS][MOST_LISTED]
        cdef Py_ssize_t j, entry
        cdef int v, place, length = lists.length
        cdef double index
        for v in range(LEAF // LANES):
            for place in range(length):
                distances[v][place] = distances_of(self.finish, lists.keys[v][place])
        for j in range(count_children(self.tree, 0, lists.leaf)):
            for place in range(length):
                entry = (lists.leaf * LEAF + j) * length + place
                index = lane(lists.indices[j // LANES][place], j % LANES)
                self.distances[entry] = lane(distances[j // LANES][place], j % LANES)
                self.neighbours[entry] = PY_SSIZE_T_MAX if index < 0 else <Py_ssize_t>index


cdef int list_neighbours(KdTree tree, int length, Finish finish, double* distances, Py_ssize_t* neighbours) except -1:
    """Fill two (n, length) arrays, nearest first."""
    cdef AllNearest job = AllNearest()
    job.tree = tree
    job.length = length
    job.finish = finish
    job.distances = distances
    job.neighbours = neighbours
    job.plan(tree.n * 30.0 * tree.d)
    with nogil:
        job.run(<Task>AllNearest.search_leaves, ceil_div(tree.counts[0], CHUNK))
    return 0
