"""Nearest neighbours by the k-d tree: visit the nearest box first, and no box beyond the k-th distance.

A box's bound is the key to its nearest point, by the same arithmetic as any key, so rounding cannot put it
above the key of a point inside.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, nextafter
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._kernels.arrays.rows cimport pick, read
from fastml._kernels.base.narrow cimport PANEL
from fastml._kernels.base.pool cimport Task, atomic_add
from fastml._kernels.base.scalar cimport ceil_div, count_bits, inlined, lowest_bit, round_up
from fastml._kernels.base.simd cimport (
    LANES,
    at_most,
    bits,
    equal,
    iota,
    lane_min,
    less,
    load,
    splat,
    store,
    vec,
    vmax,
    vmin,
    vselect,
)
from fastml._kernels.distance.metric_kernel cimport Finish, MetricSpec, Step, accumulate, distance_of, measure
from fastml._kernels.distance.tile cimport PointTile
from fastml._kernels.neighbors.kdtree cimport (
    FAN,
    FAN_VECTORS,
    LEAF,
    LEAF_VECTORS,
    MOST_LEVELS,
    KdTree,
    SpatialOrder,
    box_of,
    count_children,
    family_of,
    high_at,
    leaf_points,
    low_at,
    lowest_index_at,
)
from fastml._kernels.neighbors.kdtree_all_pairs cimport MOST_LISTED, list_neighbours, listed_length
from fastml._kernels.neighbors.kth_key cimport KthKey, close_kth, most_gathered, offer_to_kth
from fastml._kernels.neighbors.pair_rule cimport (
    PairRule,
    RuleKind,
    has_groups,
    has_weights,
    in_group,
    node_group,
    node_weight,
    orders_ties,
    transform,
)
from fastml._kernels.neighbors.search cimport NeighborSearch
from fastml._kernels.neighbors.top_k cimport LONGEST_SORTED, Nearest, begin, farthest_index, offer, offer_all

cdef enum:
    CHUNK = 128  # rows
    LEAST_ORDERED = 2  # neighbours, to repay ranking the first leaf
    LEAST_TO_REORDER = 20_000  # queries and points: with more of both, finding leaves in cache repays sorting queries
    # A chunk of queries within all three limits is too quick to need a look for Ctrl-C.
    QUICK_FEATURES = 4
    QUICK_K = 100
    QUICK_MATCHES = 10_000


cdef struct TreeQuery:  # a worker's row in hand
    Py_ssize_t row
    const double* point
    RuleKind kind
    double group, weight  # the row's tags
    Nearest best
    KthKey kth  # in its place, unless its k is 0; `best` then only holds the limit
    Py_ssize_t leaves_read
    double* point_buffer  # (d,)
    double* corners  # (d, LEAF), like a leaf: the point of each of FAN boxes that is nearest to the row


cdef struct Tags:  # of the points, or of the nodes of one level; null where the rule has none
    double* groups
    double* weights


cdef class KdTreeSearch(NeighborSearch):
    """`tree` holds the tile's columns. For a rule with tags, or for points that move, it must have been renumbered."""

    cdef KdTree tree
    cdef MetricSpec spec
    cdef bint squares  # the commonest step is inlined
    cdef TreeQuery** queries  # by worker
    cdef Tags point_tags
    cdef Tags node_tags[MOST_LEVELS]
    cdef double[::1] kth_found  # by row, for `kth_keys`
    cdef readonly int64_t leaves_read

    def __init__(self, PointTile tile not None, KdTree tree not None):
        if not tile.monotone or tree.n != tile.n_columns or tree.d != tile.X.d:
            raise ValueError("The tree does not suit this tile.")
        self.tile = tile
        self.tree = tree
        self.spec = tile.spec
        self.spec.undefined = NAN
        self.squares = tile.geometric and tile.squared

    def kth_keys(self, Py_ssize_t k, PairRule rule not None):
        """The key of each row's k-th nearest column, for k from 1, under a rule without ceilings."""
        cdef Py_ssize_t worker
        result = np.empty(self.tile.n_rows)
        self.kth_found = result
        self.prepare(0, rule)
        for worker in range(self.n_threads):
            self.queries[worker].kth = KthKey(k, INFINITY, 0, self.new_padded_doubles(most_gathered(k) + LEAF))
        with nogil:
            self.search(NULL, self.tile.n_rows, NULL, NULL)
        return result

    cdef bint is_tagged(self) noexcept nogil:
        return has_groups(self.rule.kind) or has_weights(self.rule.kind)

    cdef int allocate_workers(self) except -1:
        cdef Py_ssize_t worker, level, n_nodes, d = self.tree.d
        cdef TreeQuery* query
        if self.rule.barred_starts or (self.is_tagged() and not self.tree.renumbered):
            raise ValueError("The tree does not suit this rule.")
        self.plan(self.tile.n_rows * 100.0 * d)
        self.queries = <TreeQuery**>self.allocate(self.n_threads, sizeof(TreeQuery*))
        for worker in range(self.n_threads):
            query = <TreeQuery*>self.allocate_zeros(1, sizeof(TreeQuery))
            query.kind = self.rule.kind
            query.point_buffer = self.new_padded_doubles(d)
            query.corners = <double*>self.allocate_zeros(d * LEAF, sizeof(double))
            self.queries[worker] = query
        self.point_tags = Tags(self.rule.groups, self.rule.weights)
        for level in range(self.tree.n_levels):
            n_nodes = round_up(self.tree.counts[level], FAN)
            if has_groups(self.rule.kind):
                self.node_tags[level].groups = <double*>self.allocate_zeros(n_nodes, sizeof(double))
            if has_weights(self.rule.kind):
                self.node_tags[level].weights = <double*>self.allocate_zeros(n_nodes, sizeof(double))
        return 0

    cdef int search_rows(self) except -1 nogil:
        if self.rows == NULL and not self.tree.renumbered and min(self.n_rows, self.tree.n) > LEAST_TO_REORDER:
            with gil:
                self.rows = self.rows_in_spatial_order()
        return self.run(<Task>KdTreeSearch.search_chunk, ceil_div(self.n_rows, CHUNK))

    cdef const Py_ssize_t* rows_in_spatial_order(self) except NULL:
        cdef PointTile tile = <PointTile>self.tile
        if tile.X is tile.Y:
            return self.tree.index
        cdef SpatialOrder space = SpatialOrder(tile.X, 2 * CHUNK)
        self.keep_alive(space.order)
        return space.index

    cdef void search_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef TreeQuery* query = self.queries[worker]
        cdef Py_ssize_t i, start = chunk * CHUNK, end = min(start + CHUNK, self.n_rows)
        cdef bint slow = self.tree.d > QUICK_FEATURES or not 0 < self.k < QUICK_K
        query.leaves_read = 0
        for i in range(start, end):
            query.row = pick(self.rows, i)
            query.point = read((<PointTile>self.tile).X, query.row, query.point_buffer)
            if has_groups(query.kind):
                query.group = self.point_tags.groups[query.row]
            if has_weights(query.kind):
                query.weight = self.point_tags.weights[query.row]
            if query.kth.k:
                self.kth_found[query.row] = find_kth(self, query)
            else:
                self.open_row(query.row, &query.best)
                visit(self, query, self.tree.n_levels - 1, 0)
                self.close_row(query.row, &query.best)
            if ((slow and i % 4 == 3) or query.best.count > QUICK_MATCHES) and self.cancelled(worker):
                return
        atomic_add(&self.leaves_read, query.leaves_read)
        self.advance(end - start)

    cdef int search_singletons(self, double* distances, Py_ssize_t* indices) except -1:
        if self.squares and self.k == listed_length(self.k) <= MOST_LISTED and not has_weights(self.rule.kind):
            return list_neighbours(self.tree, self.k, self.tile.finish, distances, indices)
        return NeighborSearch.search_singletons(self, distances, indices)

    cdef void update_tags(self) noexcept nogil:
        cdef int level
        cdef Py_ssize_t node
        if self.is_tagged():
            for level in range(self.tree.n_levels):
                for node in range(self.tree.counts[level]):
                    tag_node(self, level, node)

    cdef void update_point(self, Py_ssize_t column) noexcept nogil:
        """The point stays in its leaf. The boxes above it grow to hold it, and never shrink."""
        cdef Py_ssize_t k, d = self.tree.d, node = column // LEAF
        cdef const double* point = read((<PointTile>self.tile).Y, column, self.queries[0].point_buffer)
        cdef double* box
        cdef bint changed
        cdef int level
        for k in range(d):
            leaf_points(self.tree, node)[k * LEAF + column % LEAF] = point[k]
        for level in range(self.tree.n_levels):
            changed = tag_node(self, level, node)
            box = box_of(self.tree, level, node)
            for k in range(d):
                if not box[low_at(k)] <= point[k] <= box[high_at(d, k)]:
                    box[low_at(k)] = min(box[low_at(k)], point[k])
                    box[high_at(d, k)] = max(box[high_at(d, k)], point[k])
                    changed = True
            if not changed:
                return
            node //= FAN


cdef double find_kth(KdTreeSearch search, TreeQuery* query) noexcept nogil:
    query.kth.bound = INFINITY
    query.kth.count = 0
    begin(&query.best, NULL, NULL, 0, INFINITY, Finish.SAME)
    visit(search, query, search.tree.n_levels - 1, 0)
    return close_kth(&query.kth)


cdef bint tag_node(KdTreeSearch search, int level, Py_ssize_t node) noexcept nogil:
    """Derive a node's tags from its children's, and return whether they changed."""
    cdef RuleKind kind = search.rule.kind
    cdef Tags own = search.node_tags[level]
    cdef Tags children = search.node_tags[level - 1] if level else search.point_tags
    cdef Py_ssize_t first = node * FAN if level else node * LEAF
    cdef Py_ssize_t count = count_children(search.tree, level, node)
    cdef bint changed = False
    cdef double tag
    if has_groups(kind):
        tag = node_group(children.groups + first, count)
        changed |= tag != own.groups[node]
        own.groups[node] = tag
    if has_weights(kind):
        tag = node_weight(kind, children.weights + first, count)
        changed |= tag != own.weights[node]
        own.weights[node] = tag
    return changed


cdef inline inlined apply_rule(
    const TreeQuery* query, const Tags* tags, Py_ssize_t first, int count, vec* keys
) noexcept nogil:
    """Transform the keys of `count` points or nodes, numbered from `first`, and set those that are masked to NaN."""
    cdef RuleKind kind = query.kind
    cdef int v
    if has_weights(kind):
        for v in range(count // LANES):
            keys[v] = transform(kind, keys[v], query.weight, load(tags.weights + first + v * LANES))
    if has_groups(kind):
        for v in range(count // LANES):
            keys[v] = vselect(in_group(tags.groups + first + v * LANES, query.group), splat(NAN), keys[v])


cdef inline inlined measure_points(
    KdTreeSearch search, TreeQuery* query, const double* points, int count, vec* keys
) noexcept nogil:
    """The keys to the first `count` of (d, LEAF) points by any metric, rounded up to whole panels."""
    cdef int panel, width = LANES * PANEL
    for panel in range(ceil_div(count, width)):
        measure(
            &search.spec,
            <const char**>&query.point,
            1,
            <const char*>(points + panel * width),
            LEAF * sizeof(double),
            <double*>keys + panel * width,
            0,
        )


cdef void offer_in_order(Nearest* best, double* keys, const Py_ssize_t* indices) noexcept nogil:
    """Offer a leaf's k least keys from the least up, and strike them out. Of equal keys it takes only one.

    Counting the keys below each takes no branch, whereas insertion in any other order mispredicts one for each.
    """
    cdef signed char places[LEAF + 1]  # by rank; the last is for NaN
    cdef int j, v, rank
    memset(places, -1, sizeof(places))
    for j in range(LEAF):
        rank = 0
        for v in range(LEAF // LANES):
            rank += count_bits(bits(less(load(keys + v * LANES), splat(keys[j]))))
        places[rank if keys[j] == keys[j] else LEAF] = j
    for rank in range(best.k):
        j = places[rank]
        if j >= 0:
            offer(best, keys[j], indices[j])
            keys[j] = NAN


cdef void scan_leaf(KdTreeSearch search, TreeQuery* query, Py_ssize_t leaf) noexcept nogil:
    cdef Py_ssize_t k, first = leaf * LEAF
    cdef const double* points = leaf_points(search.tree, leaf)
    cdef vec keys[LEAF_VECTORS]
    cdef int v
    query.leaves_read += 1
    if search.squares:
        for v in range(LEAF // LANES):
            keys[v] = splat(0)
        for k in range(search.tree.d):
            for v in range(LEAF // LANES):
                accumulate(Step.SQUARE, splat(query.point[k]), load(points + k * LEAF + v * LANES), &keys[v])
    else:
        measure_points(search, query, points, LEAF, keys)
    apply_rule(query, &search.point_tags, first, LEAF, keys)
    if has_weights(query.kind) and first <= query.row < first + LEAF:
        (<double*>keys)[query.row - first] = NAN
    if not query.kth.k:
        if query.best.limit == INFINITY and LEAST_ORDERED <= query.best.k <= LONGEST_SORTED:
            offer_in_order(&query.best, <double*>keys, search.tree.index + first)
        offer_all(&query.best, <double*>keys, LEAF, search.tree.index + first)
    elif offer_to_kth(&query.kth, <double*>keys, LEAF):
        query.best.limit = nextafter(query.kth.bound, -INFINITY)  # a tie changes nothing


cdef inline inlined bound_family(
    KdTreeSearch search, TreeQuery* query, int level, Py_ssize_t family, vec* bounds
) noexcept nogil:
    """A lower bound on the keys under each of a family's nodes, or NaN for one that is absent or masked.

    The key grows with each feature's difference, so a box's nearest point is the row clamped to the box.
    """
    cdef Py_ssize_t k, d = search.tree.d, first = family * FAN
    cdef const double* boxes = family_of(search.tree, level, family)
    cdef vec sums[FAN_VECTORS]  # apart from `bounds`, whose address is passed on, so that they stay in registers
    cdef vec x, corner, nodes
    cdef int v
    for v in range(FAN // LANES):
        sums[v] = splat(0)
    for k in range(d):
        x = splat(query.point[k])
        for v in range(FAN // LANES):
            corner = vmin(vmax(x, load(boxes + low_at(k) + v * LANES)), load(boxes + high_at(d, k) + v * LANES))
            if search.squares:
                accumulate(Step.SQUARE, x, corner, &sums[v])
            else:
                store(query.corners + k * LEAF + v * LANES, corner)
    for v in range(FAN // LANES):
        bounds[v] = sums[v]
    if not search.squares:
        measure_points(search, query, query.corners, FAN, bounds)
        if search.spec.step == Step.POWER:  # its rounding is not monotone
            for v in range(FAN // LANES):
                bounds[v] = bounds[v] * (1 - 1e-12)
    apply_rule(query, &search.node_tags[level], first, FAN, bounds)
    for v in range(FAN // LANES):
        nodes = iota() + <double>(first + v * LANES)
        bounds[v] = vselect(less(nodes, splat(search.tree.counts[level])), bounds[v], splat(NAN))


cdef inline int take_nearest(vec* bounds, double limit, double* bound) noexcept nogil:
    """The sibling with the least bound, which moves to `bound` and leaves NaN. -1 if none is within the limit."""
    cdef vec least = splat(INFINITY)
    cdef unsigned in_reach = 0, tied = 0
    cdef int v, sibling
    for v in range(FAN // LANES):
        least = vmin(bounds[v], least)
        in_reach |= bits(at_most(bounds[v], splat(limit)))
    if not in_reach:
        return -1
    bound[0] = lane_min(least)
    for v in range(FAN // LANES):
        tied |= bits(equal(bounds[v], splat(bound[0]))) << (v * LANES)
    sibling = lowest_bit(tied)
    for v in range(FAN // LANES):
        bounds[v] = vselect(equal(iota(), splat(sibling - v * LANES)), splat(NAN), bounds[v])
    return sibling


cdef inline bint can_only_tie(const Nearest* best, double bound) noexcept nogil:
    """Whether nothing with this bound is nearer than the k-th. The test of keys mostly spares that of distances."""
    return bound >= best.limit * (1 - 1e-12) and distance_of(best.finish, bound) >= best.radius


cdef void visit(KdTreeSearch search, TreeQuery* query, int level, Py_ssize_t family) noexcept nogil:
    """Search under a family's nodes, nearest first, until the next is beyond the k-th nearest point so far."""
    cdef vec bounds[LEAF_VECTORS]  # with room for a whole panel
    cdef double bound, lowest_index
    cdef Py_ssize_t node
    cdef int sibling
    bound_family(search, query, level, family, bounds)
    while True:
        sibling = take_nearest(bounds, query.best.limit, &bound)
        if sibling < 0:
            return
        node = family * FAN + sibling
        if can_only_tie(&query.best, bound):
            lowest_index = box_of(search.tree, level, node)[lowest_index_at(search.tree.d)]
            if not orders_ties(query.kind) or lowest_index > farthest_index(&query.best):
                continue
        if level:
            visit(search, query, level - 1, node)
        else:
            scan_leaf(search, query, node)
