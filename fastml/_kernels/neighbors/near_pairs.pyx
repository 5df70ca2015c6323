"""The pairs of points within a radius of each other, handed to a reader as bits, a leaf by a leaf, and never stored."""

import numpy as np

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.narrow cimport PANEL, STRIPE
from fastml._kernels.base.pool cimport Job, Task, atomic_add, atomic_get
from fastml._kernels.base.scalar cimport ceil_div, count_bits, inlined, lowest_bit
from fastml._kernels.base.simd cimport LANES, at_most, bits, load, splat, store, vec, vmax, vmin
from fastml._kernels.distance.metric_kernel cimport Finish, MetricSpec, Step, accumulate, distance_of, measure
from fastml._kernels.distance.prefilter_cost cimport SEARCH_SURVIVOR_COST
from fastml._kernels.distance.quantised_tile cimport QuantisedTile, key_of, length_of
from fastml._kernels.distance.tile cimport PointTile, Selection, Tile, Walk, Workspace, begin_walk, ends_run, next_block
from fastml._kernels.neighbors.kdtree cimport (
    FAN,
    LEAF,
    LEAF_VECTORS,
    KdTree,
    box_of,
    count_children,
    high_at,
    leaf_points,
    low_at,
)

cdef enum:
    CHUNK = 16  # leaves of a tree
    LEAVES_BETWEEN_CHECKS = 1024  # for Ctrl-C
    NO_NODE = -1
    BAND = 15  # leaves whose points are a tile's rows at once
    RUN = 16  # leaves whose points are its columns at once
    # A batch of leaves is measured before the reader is asked again which rows it wants. Batches grow.
    FIRST_BATCH = 4
    LAST_BATCH = 256
    MOST_DOUBTS = 1024  # pairs that wait to be measured
    FREE_DOUBTS = 64  # for each point, before any counts against the prefilter: the nearest pairs have the most


cdef class PairReader(Job):
    """What is done with the pairs. All of one leaf's pairs go to one worker, in a fixed order."""

    cdef Members wanted(self, Py_ssize_t leaf, int level, Py_ssize_t node) noexcept nogil:
        """The points of the leaf whose pairs under this node are still of use. Other pairs may be read as well."""
        return 0

    cdef void read(self, Py_ssize_t leaf, Py_ssize_t other, Members rows, const Members* near) noexcept nogil:
        """For each i in `rows`, near[i] is the points of the other leaf within the radius of the leaf's i-th."""


cdef class NearPairs(Job):
    """A subclass gives the points their places, and supplies `scan_leaves`."""

    cdef int scan(self, PairReader reader) except -1:
        """Hand the reader each pair that it wants, once in each order. Progress is counted in leaves."""
        self.reader = reader
        try:
            with nogil:
                self.scan_leaves()
        finally:
            self.reader = None
        return 0

    cdef int scan_leaves(self) except -1 nogil:
        with gil:
            raise NotImplementedError


cdef double last_key_within(Finish finish, double radius) noexcept:
    """The greatest key whose distance is at most the radius, by bisection. Positive doubles order as their bits do."""
    cdef int64_t low = 0, middle, high = 0x7FF0000000000001  # 0, and one past infinity
    cdef double key
    while high - low > 1:
        middle = low + (high - low) // 2
        memcpy(&key, &middle, sizeof(double))
        if distance_of(finish, key) <= radius:
            low = middle
        else:
            high = middle
    memcpy(&key, &low, sizeof(double))
    return key


cdef inline Members first_members(Py_ssize_t count) noexcept nogil:
    return (<int64_t>1 << min(count, <Py_ssize_t>LEAF)) - 1


cdef inline Members keys_within(const double* keys, double limit) noexcept nogil:
    cdef Members within = 0
    cdef int v
    for v in range(LEAF // LANES):
        within |= bits(at_most(load(keys + v * LANES), splat(limit))) << (v * LANES)
    return within


cdef struct Visit:  # a worker's leaf in hand
    Py_ssize_t leaf
    int worker
    Py_ssize_t leaves_read
    double* gaps  # (d, LEAF), like a leaf: differences that wait to be measured


cdef class TreePairs(NearPairs):
    """`tree` holds the tile's rows, which are its columns too."""

    cdef KdTree tree
    cdef MetricSpec spec
    cdef bint squares  # the commonest step is inlined
    cdef const double* origin  # (d,) zeros
    cdef double** gaps  # by worker

    def __init__(self, PointTile tile not None, KdTree tree not None, double radius):
        cdef Py_ssize_t leaf, worker
        if not tile.monotone or tree.n != tile.n_columns or tree.d != tile.X.d:
            raise ValueError("The tree does not suit this tile.")
        self.keep_alive(tile)
        self.tree = tree
        self.spec = tile.spec
        self.spec.undefined = NAN
        self.squares = tile.geometric and tile.squared
        self.limit = last_key_within(tile.finish, radius)
        self.n = tree.n
        self.n_leaves = tree.counts[0]
        self.points = tree.index
        self.present = <Members*>self.allocate(self.n_leaves, sizeof(Members))
        for leaf in range(self.n_leaves):
            self.present[leaf] = first_members(count_children(tree, 0, leaf))
        self.plan(tree.n * 20.0 * tree.d)
        self.origin = <double*>self.allocate_zeros(tree.d, sizeof(double))
        self.gaps = <double**>self.allocate(self.n_threads, sizeof(double*))
        for worker in range(self.n_threads):
            self.gaps[worker] = self.new_doubles(tree.d * LEAF)

    cdef int scan_leaves(self) except -1 nogil:
        return self.run(<Task>TreePairs.scan_chunk, ceil_div(self.n_leaves, CHUNK))

    cdef void scan_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Visit visit = Visit(0, worker, 0, self.gaps[worker])
        cdef Py_ssize_t leaf, ancestor
        cdef int level
        for leaf in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n_leaves)):
            visit.leaf = ancestor = leaf
            read_leaf(self, &visit, leaf, self.reader.wanted(leaf, 0, leaf))
            for level in range(self.tree.n_levels):  # outward from the leaf, as the nearest pairs settle the most
                visit_family(self, &visit, level, ancestor // FAN, ancestor, self.present[leaf])
                ancestor //= FAN
            self.advance(1)


cdef inline inlined reach(
    bint is_box, TreePairs pairs, Visit* visit, const double* points, const double* target, Members* within
) noexcept nogil:
    """Those of a leaf's points that are within the radius of a box, or of a point in a leaf."""
    cdef Py_ssize_t k, d = pairs.tree.d
    cdef vec sums[LEAF_VECTORS]  # apart from `keys`, whose address is passed on, so that they stay in registers
    cdef double keys[LEAF]
    cdef double limit = pairs.limit * (1 + 1e-12) if is_box else pairs.limit  # rounding is not monotone in every step
    cdef vec x, y
    cdef int v, panel, width = LANES * PANEL
    for v in range(LEAF // LANES):
        sums[v] = splat(0)
    for k in range(d):
        for v in range(LEAF // LANES):
            x = load(points + k * LEAF + v * LANES)
            if is_box:
                y = vmin(vmax(x, splat(target[low_at(k)])), splat(target[high_at(d, k)]))
            else:
                y = splat(target[k * LEAF])
            if pairs.squares:
                accumulate(Step.SQUARE, x, y, &sums[v])
            else:
                store(visit.gaps + k * LEAF + v * LANES, x - y)
    if pairs.squares:
        within[0] = 0
        for v in range(LEAF // LANES):
            within[0] |= bits(at_most(sums[v], splat(limit))) << (v * LANES)
        return
    for panel in range(LEAF // width):
        measure(
            &pairs.spec,
            <const char**>&pairs.origin,
            1,
            <const char*>(visit.gaps + panel * width),
            LEAF * sizeof(double),
            keys + panel * width,
            0,
        )
    within[0] = keys_within(keys, limit)


cdef void read_leaf(TreePairs pairs, Visit* visit, Py_ssize_t other, Members rows) noexcept nogil:
    cdef const double* own_points = leaf_points(pairs.tree, visit.leaf)
    cdef const double* other_points = leaf_points(pairs.tree, other)
    cdef Members near[LEAF]
    cdef Members hit = 0
    cdef int i
    while rows:
        i = lowest_bit(rows)
        rows &= rows - 1
        reach(False, pairs, visit, other_points, own_points + i, near + i)
        near[i] &= pairs.present[other]
        hit |= <Members>(near[i] != 0) << i
    if hit:
        pairs.reader.read(visit.leaf, other, hit, near)
    visit.leaves_read += 1
    if visit.leaves_read % LEAVES_BETWEEN_CHECKS == 0:
        pairs.cancelled(visit.worker)


cdef void visit_family(
    TreePairs pairs, Visit* visit, int level, Py_ssize_t family, Py_ssize_t done, Members rows
) noexcept nogil:
    """Read the leaves that are in reach of these rows under a family's nodes, other than the node that is `done`."""
    cdef Py_ssize_t node
    cdef Members wanted, within
    for node in range(family * FAN, min((family + 1) * FAN, pairs.tree.counts[level])):
        wanted = 0 if node == done else rows & pairs.reader.wanted(visit.leaf, level, node)
        if not wanted or atomic_get(&pairs.stopped):
            continue
        reach(True, pairs, visit, leaf_points(pairs.tree, visit.leaf), box_of(pairs.tree, level, node), &within)
        wanted &= within
        if wanted and level:
            visit_family(pairs, visit, level - 1, node, NO_NODE, wanted)
        elif wanted:
            read_leaf(pairs, visit, node, wanted)


cdef struct Band:  # consecutive leaves of one cell
    Py_ssize_t cell
    Py_ssize_t first
    Py_ssize_t count


cdef struct BandReader:  # one worker's state
    int worker
    Workspace* workspace
    Workspace* prefilter_workspace
    Band band
    Py_ssize_t n_listed  # leaves that the band has been given so far

    # The batch in hand.
    Members wanted[BAND]
    Py_ssize_t n_leaves
    Py_ssize_t leaves[LAST_BATCH]
    Py_ssize_t columns[LAST_BATCH * LEAF]  # their points
    Py_ssize_t rows[BAND * LEAF]  # the wanted points
    Py_ssize_t row_places[BAND * LEAF]  # and their places in the band

    # The run in hand.
    Members near[RUN][BAND * LEAF]
    Members hit[RUN][BAND]

    # Pairs that the codes leave in doubt.
    Py_ssize_t n_doubts
    Py_ssize_t doubt_rows[MOST_DOUBTS + LEAF]
    Py_ssize_t doubt_columns[MOST_DOUBTS + LEAF]
    Py_ssize_t doubt_places[MOST_DOUBTS + LEAF]  # place in the band x RUN x LEAF + place in the run
    double doubt_keys[MOST_DOUBTS + LEAF]


cdef class TilePairs(NearPairs):
    """The tile has the same points for its rows and its columns. Cell c is order[starts[c] : starts[c + 1]].

    No pair between cells a and b has a key below gaps[a, b]. Each cell starts a new leaf.
    """

    cdef Tile tile
    cdef QuantisedTile prefilter
    cdef int64_t savings  # the prefilter's, in pairs of a block; once they are spent, it is given up
    cdef Py_ssize_t n_cells, n_bands
    cdef Py_ssize_t* first_leaves  # (n_cells + 1,)
    cdef const double[:, ::1] gaps
    cdef const Py_ssize_t[:, ::1] nearest_cells  # each row in order of gap
    cdef Band* bands
    cdef BandReader** readers  # by worker

    def __init__(
        self,
        Tile tile not None,
        QuantisedTile prefilter,
        double radius,
        const Py_ssize_t[::1] order not None,
        const Py_ssize_t[::1] starts not None,
        gaps,
    ):
        cdef Py_ssize_t cell, worker
        self.tile = tile
        self.prefilter = prefilter
        self.limit = last_key_within(tile.finish, radius)
        self.n = tile.n_rows
        self.savings = self.n * FREE_DOUBTS * SEARCH_SURVIVOR_COST
        self.n_cells = starts.shape[0] - 1
        self.gaps = gaps
        self.nearest_cells = np.argsort(gaps, axis=1)
        self.first_leaves = self.new_indices(self.n_cells + 1)
        self.first_leaves[0] = 0
        for cell in range(self.n_cells):
            self.first_leaves[cell + 1] = self.first_leaves[cell] + ceil_div(starts[cell + 1] - starts[cell], LEAF)
        self.n_leaves = self.first_leaves[self.n_cells]
        self.place_points(&order[0], &starts[0])
        self.plan(tile.cost * self.n * self.n)
        self.cut_bands()
        cdef Workspace** workspaces = self.open_tile(tile)
        cdef Workspace** prefilter_workspaces = NULL if prefilter is None else self.open_tile(prefilter)
        self.readers = <BandReader**>self.allocate(self.n_threads, sizeof(BandReader*))
        for worker in range(self.n_threads):
            self.readers[worker] = <BandReader*>self.allocate(1, sizeof(BandReader))
            self.readers[worker].worker = worker
            self.readers[worker].workspace = workspaces[worker]
            if prefilter is not None:
                self.readers[worker].prefilter_workspace = prefilter_workspaces[worker]

    cdef Workspace** open_tile(self, Tile tile) except NULL:
        return tile.open(self, min(self.n, band_height(tile)), min(self.n_leaves * LEAF, run_width(tile)), STRIPE)

    cdef int place_points(self, const Py_ssize_t* order, const Py_ssize_t* starts) except -1:
        """A cell's last point fills its empty places, so that whole leaves can be measured."""
        cdef Py_ssize_t* points = self.new_indices(self.n_leaves * LEAF)
        cdef Py_ssize_t cell, leaf, first, j
        self.present = <Members*>self.allocate(self.n_leaves, sizeof(Members))
        for cell in range(self.n_cells):
            for leaf in range(self.first_leaves[cell], self.first_leaves[cell + 1]):
                first = starts[cell] + (leaf - self.first_leaves[cell]) * LEAF
                self.present[leaf] = first_members(starts[cell + 1] - first)
                for j in range(LEAF):
                    points[leaf * LEAF + j] = order[min(first + j, starts[cell + 1] - 1)]
        self.points = points
        return 0

    cdef int cut_bands(self) except -1:
        """Bands are as tall as they can be while each thread has several."""
        cdef Py_ssize_t cell, first, count
        cdef Py_ssize_t height = max(1, min(<Py_ssize_t>BAND, self.n_leaves // (4 * self.n_threads)))
        self.bands = <Band*>self.allocate(self.n_leaves, sizeof(Band))
        for cell in range(self.n_cells):
            first = self.first_leaves[cell]
            while first < self.first_leaves[cell + 1]:
                count = min(height, self.first_leaves[cell + 1] - first)
                self.bands[self.n_bands] = Band(cell, first, count)
                self.n_bands += 1
                first += count
        return 0

    cdef int scan_leaves(self) except -1 nogil:
        return self.run(<Task>TilePairs.scan_band, self.n_bands)

    cdef void scan_band(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Read a band against its own cell, and then the cells in reach, from the nearest."""
        cdef BandReader* own = self.readers[worker]
        cdef Band band = self.bands[chunk]
        cdef Py_ssize_t j, cell
        own.band = band
        own.n_listed = own.n_leaves = own.n_doubts = 0
        memset(own.wanted, 0, sizeof(own.wanted))
        list_leaves(self, own, self.first_leaves[band.cell], self.first_leaves[band.cell + 1])
        for j in range(self.n_cells):
            cell = self.nearest_cells[band.cell, j]
            if self.gaps[band.cell, cell] > self.limit or atomic_get(&self.stopped):
                break
            if cell != band.cell:
                list_leaves(self, own, self.first_leaves[cell], self.first_leaves[cell + 1])
        read_batch(self, own)
        self.advance(band.count)


cdef inline Py_ssize_t band_height(Tile tile) noexcept nogil:
    return min(tile.height, BAND * LEAF)


cdef inline Py_ssize_t run_width(Tile tile) noexcept nogil:
    return LEAF * max(1, min(<Py_ssize_t>RUN, tile.width // LEAF))


cdef void list_leaves(TilePairs pairs, BandReader* own, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    """Add to the batch those of the leaves that some row wants, and read it whenever it is full."""
    cdef Py_ssize_t leaf, j
    cdef Members rows, any_rows
    for leaf in range(start, end):
        any_rows = 0
        for j in range(own.band.count):
            rows = pairs.reader.wanted(own.band.first + j, 0, leaf)
            own.wanted[j] |= rows
            any_rows |= rows
        if not any_rows:
            continue
        own.leaves[own.n_leaves] = leaf
        memcpy(own.columns + own.n_leaves * LEAF, pairs.points + leaf * LEAF, LEAF * sizeof(Py_ssize_t))
        own.n_leaves += 1
        own.n_listed += 1
        if own.n_leaves % FIRST_BATCH == 0 and (4 * own.n_leaves >= own.n_listed or own.n_leaves == LAST_BATCH):
            read_batch(pairs, own)
            if pairs.cancelled(own.worker):
                return


cdef void read_batch(TilePairs pairs, BandReader* own) noexcept nogil:
    cdef bint prefiltering = pairs.prefilter is not None and atomic_get(&pairs.savings) > 0
    cdef Py_ssize_t j, place, n_rows = 0, top = 0, height
    for j in range(own.band.count):
        while own.wanted[j]:
            place = j * LEAF + lowest_bit(own.wanted[j])
            own.wanted[j] &= own.wanted[j] - 1
            own.rows[n_rows] = pairs.points[own.band.first * LEAF + place]
            own.row_places[n_rows] = place
            n_rows += 1
    while top < n_rows:
        if prefiltering:
            height = min(band_height(pairs.prefilter), n_rows - top)
            read_rows(pairs, own, pairs.prefilter, own.prefilter_workspace, top, height)
        else:
            height = min(band_height(pairs.tile), n_rows - top)
            read_rows(pairs, own, pairs.tile, own.workspace, top, height)
        top += height
    if prefiltering:
        atomic_add(&pairs.savings, n_rows * own.n_leaves * LEAF)
    own.n_leaves = 0


cdef void read_rows(
    TilePairs pairs, BandReader* own, Tile tile, Workspace* workspace, Py_ssize_t top, Py_ssize_t height
) noexcept nogil:
    """Read some of the batch's rows against all its leaves, by the tile or by the prefilter."""
    cdef Py_ssize_t n_in_last = count_bits(pairs.present[own.leaves[own.n_leaves - 1]])
    cdef Selection columns = Selection(&own.columns[0], 0, (own.n_leaves - 1) * LEAF + n_in_last)
    cdef Py_ssize_t r, c, j
    cdef const double* keys
    tile.take_rows(workspace, own.rows, top, height)
    cdef Walk walk = begin_walk(tile, workspace, pairs, own.worker, columns, run_width(tile), STRIPE)
    while next_block(&walk):
        if walk.first == 0:
            memset(own.hit, 0, sizeof(own.hit))
        for r in range(walk.count):
            keys = workspace.block + r * workspace.stride
            if tile is pairs.tile:
                mark_keys(pairs, own, &walk, top + walk.first + r, keys)
            else:
                mark_codes(pairs, own, &walk, top + walk.first + r, keys)
        if not ends_run(&walk):
            continue
        measure_doubts(pairs, own)
        for c in range(ceil_div(walk.right - walk.left, LEAF)):
            for j in range(own.band.count):
                if own.hit[c][j]:
                    pairs.reader.read(
                        own.band.first + j, own.leaves[walk.left // LEAF + c], own.hit[c][j], &own.near[c][j * LEAF]
                    )


cdef inline void mark(BandReader* own, size_t place, Py_ssize_t c, Members near) noexcept nogil:
    """Set the points of the run's c-th leaf that are near this place in the band."""
    own.near[c][place] = near
    own.hit[c][place // LEAF] |= <Members>(near != 0) << (place % LEAF)


cdef inline void mark_keys(
    TilePairs pairs, BandReader* own, const Walk* walk, Py_ssize_t r, const double* keys
) noexcept nogil:
    cdef const Py_ssize_t* leaves = own.leaves + walk.left // LEAF
    cdef Py_ssize_t c, place = own.row_places[r]
    cdef double limit = pairs.limit
    for c in range(ceil_div(walk.right - walk.left, LEAF)):
        mark(own, place, c, keys_within(keys + c * LEAF, limit) & pairs.present[leaves[c]])


cdef inline void mark_codes(
    TilePairs pairs, BandReader* own, const Walk* walk, Py_ssize_t r, const double* keys
) noexcept nogil:
    """A true length is within `error` of that between the codes, so only lengths near the radius are in doubt."""
    cdef const Py_ssize_t* leaves = own.leaves + walk.left // LEAF
    cdef Py_ssize_t c, column, place = own.row_places[r]
    cdef bint squared = pairs.prefilter.squared
    cdef double radius = length_of(squared, pairs.limit) / pairs.prefilter.step
    cdef double error = pairs.prefilter.x_codes.residuals[own.rows[r]] + pairs.prefilter.y_codes.worst
    cdef double outer = key_of(squared, radius + error) * (1 + 1e-8)
    cdef double inner = key_of(squared, radius - error) * (1 - 1e-8) if radius > error else -INFINITY
    cdef Members present, near, doubts
    for c in range(ceil_div(walk.right - walk.left, LEAF)):
        present = pairs.present[leaves[c]]
        near = keys_within(keys + c * LEAF, inner) & present
        doubts = keys_within(keys + c * LEAF, outer) & present & ~near
        mark(own, place, c, near)
        while doubts:
            column = c * LEAF + lowest_bit(doubts)
            doubts &= doubts - 1
            own.doubt_rows[own.n_doubts] = own.rows[r]
            own.doubt_columns[own.n_doubts] = own.columns[walk.left + column]
            own.doubt_places[own.n_doubts] = place * RUN * LEAF + column
            own.n_doubts += 1
        if own.n_doubts >= MOST_DOUBTS:
            measure_doubts(pairs, own)


cdef void measure_doubts(TilePairs pairs, BandReader* own) noexcept nogil:
    cdef size_t j, place, column
    cdef Members near
    if not own.n_doubts:
        return
    (<PointTile>pairs.tile).pairs(own.workspace, own.doubt_rows, own.doubt_columns, own.n_doubts, own.doubt_keys)
    for j in range(<size_t>own.n_doubts):
        place = <size_t>own.doubt_places[j] // (RUN * LEAF)
        column = <size_t>own.doubt_places[j] % (RUN * LEAF)
        near = <Members>(own.doubt_keys[j] <= pairs.limit) << (column % LEAF)
        mark(own, place, column // LEAF, own.near[column // LEAF][place] | near)
    atomic_add(&pairs.savings, -own.n_doubts * SEARCH_SURVIVOR_COST)
    own.n_doubts = 0
