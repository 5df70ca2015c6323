"""Send rows down stored trees, however they were grown.

A walk is one row's way down one tree. Each step waits for the one before, so many walks take their steps in turn, and
their cache misses overlap. A large batch goes through one tree after another, each packed for the purpose. Any other
walks the stored nodes of many trees at once, and checks every step.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, highest_bit, inlined, lowest_bit, prefetch
from fastml._kernels.tree.feature_types cimport FeatureType, FeatureValue, feature_type
from fastml._kernels.tree.node cimport LEAF
from fastml._kernels.tree.packed cimport BLOCK_ROWS, ROWS_ABREAST, ROWS_AHEAD, Listing, PackedTree, descend_packed, pack
from fastml._kernels.tree.sparse_row cimport SLOTS_PER_ENTRY, Slot, SparseRow, empty_slots, fill_slots, sparse_value
from fastml._kernels.tree.stored cimport (
    NOWHERE,
    Layout,
    TreeArrays,
    child_of,
    expect,
    feature_of,
    isgreater,
    islessgreater,
    rounding_error,
    side_of,
    threshold_of,
)

import numpy as np

cnp.import_array()

NODE = np.dtype(
    [("threshold", "f8"), ("left", "i4"), ("right", "i4"), ("feature", "i4"), ("missing_left", "u1")], align=True
)
DAMAGED = (
    "tree_ is damaged: its arrays must keep their types and lengths, a split must name a feature, and a node must "
    "have one parent, which comes before it."
)

cdef enum:
    N_LANES = 64  # the checked walks under way, each with a bit in a mask
    TILE_WALKS = 2048
    NODES_PER_PACKED_ROW = 40  # packing this many nodes costs about what it saves a row
    ROWS_PER_NODE = 3  # in a chunk, so that packing is a small part of the work
    LISTING_BYTES = 256  # of room for categories' bits, for each node
    FEWEST_CHUNK_ROWS = 1024
    CHUNK_BYTES = 1 << 23  # of X, which stay in the last cache from one tree to the next
    WIDEST_PREFETCHED_ROW = 512  # bytes; of a wider row, a walk reads too little to fetch it all
    ROUNDS_BETWEEN_POLLS = 1 << 12

ctypedef fused Source:
    double
    float
    int64_t
    uint64_t
    int32_t
    uint8_t
    SparseRow

cdef struct Tile:  # some rows in some trees
    Py_ssize_t first_row, n_rows  # among the chosen ones
    Py_ssize_t first_tree, n_trees
    const char** starts  # of the rows in X
    PackedTree* packed  # the only tree, if it has been packed
    uint32_t* reached  # OUT (n_trees, n_rows): the leaves

cdef struct Lane:
    const char* node
    const void* row
    const TreeArrays* tree
    Py_ssize_t walk


cdef const void* data_of(object array, int kind, Py_ssize_t length) except? NULL:
    """The start of an array that must have this type and length."""
    if not (
        cnp.PyArray_Check(array)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind)
        and cnp.PyArray_NDIM(array) > 0
        and cnp.PyArray_DIM(array, 0) == length
    ):
        raise ValueError(DAMAGED)
    return cnp.PyArray_DATA(array)


@cython.final
cdef class NodeLayout:
    """Where a record type has the left and right children, feature, threshold and missing side that are so named.

    An index is read from the first four bytes of its field, which are the low ones on every supported processor.
    """

    cdef Layout offsets
    cdef object dtype

    def __init__(self, dtype, left, right, feature, threshold, missing_left):
        self.dtype = dtype
        self.offsets.size = dtype.itemsize
        self.offsets.children[0] = dtype.fields[left][1]
        self.offsets.children[1] = dtype.fields[right][1]
        self.offsets.feature = dtype.fields[feature][1]
        self.offsets.threshold = dtype.fields[threshold][1]
        self.offsets.missing_left = dtype.fields[missing_left][1]


cdef NodeLayout OWN_LAYOUT = NodeLayout(NODE, "left", "right", "feature", "threshold", "missing_left")


@cython.final
cdef class StoredTree:
    """A tree's arrays, with their types and lengths checked. Their contents are read in place at each walk."""

    cdef TreeArrays arrays
    cdef Py_ssize_t n_features, width
    cdef object owners

    def __init__(
        self,
        Py_ssize_t n_features,
        Py_ssize_t n_outputs,
        nodes,
        value,
        remainder=None,
        code_start=None,
        codes=None,
        NodeLayout layout=None,
    ):
        layout = layout or OWN_LAYOUT
        if not cnp.PyArray_Check(nodes) or nodes.dtype != layout.dtype or nodes.ndim != 1 or not 0 < len(nodes) < 2**31:
            raise ValueError(DAMAGED)
        cdef Py_ssize_t n_nodes = len(nodes)
        self.arrays.nodes = <const char*>data_of(nodes, cnp.NPY_VOID, n_nodes)
        self.arrays.n_nodes = n_nodes
        self.arrays.layout = &layout.offsets
        self.arrays.value = <const double*>data_of(value, cnp.NPY_DOUBLE, n_nodes)
        if cnp.PyArray_NDIM(value) != 3 or cnp.PyArray_DIM(value, 1) != n_outputs:
            raise ValueError(DAMAGED)
        if remainder is not None:
            self.arrays.remainder = <const double*>data_of(remainder, cnp.NPY_DOUBLE, n_nodes)
        if code_start is not None:
            self.arrays.code_start = <const Py_ssize_t*>data_of(code_start, cnp.NPY_INTP, n_nodes + 1)
        if codes is not None:
            self.arrays.n_codes = np.size(codes)
            self.arrays.codes = <const Py_ssize_t*>data_of(codes, cnp.NPY_INTP, self.arrays.n_codes)
        for array in (remainder, code_start):
            if array is not None and cnp.PyArray_NDIM(array) != 1:
                raise ValueError(DAMAGED)
        self.n_features = n_features
        self.width = n_outputs * cnp.PyArray_DIM(value, 2)
        self.owners = nodes, value, remainder, code_start, codes, layout


@cython.final
cdef class StoredForest(Arena):
    """Trees on the same features, each with `width` values at a node."""

    cdef TreeArrays* arrays
    cdef readonly Py_ssize_t n_trees, n_features, width
    cdef Py_ssize_t n_nodes, most_nodes  # in all, and in a tree
    cdef Py_ssize_t most_codes  # in a tree
    cdef tuple owners

    def __init__(self, trees):
        cdef StoredTree tree
        cdef Py_ssize_t t
        self.owners = tuple(trees)
        self.n_trees = len(self.owners)
        if not self.n_trees:
            raise ValueError("There are no trees to predict with.")
        self.arrays = <TreeArrays*>self.allocate(self.n_trees, sizeof(TreeArrays))
        for t in range(self.n_trees):
            tree = <StoredTree?>self.owners[t]
            if t and (tree.n_features != self.n_features or tree.width != self.width):
                raise ValueError(f"Tree {t} has other features, outputs or classes than the trees before it.")
            self.n_features = tree.n_features
            self.width = tree.width
            self.arrays[t] = tree.arrays
            if tree.arrays.layout != self.arrays[0].layout:
                raise ValueError(f"Tree {t} is stored in another way than the trees before it.")
            self.n_nodes += tree.arrays.n_nodes
            self.most_nodes = max(self.most_nodes, <Py_ssize_t>tree.arrays.n_nodes)
            self.most_codes = max(self.most_codes, <Py_ssize_t>tree.arrays.n_codes)


@cython.final
cdef class Samples:
    """A checked matrix, dense or CSR. `lost` is what rounding took from each value of a dense one."""

    cdef const char* values
    cdef FeatureType type
    cdef Py_ssize_t item_bytes
    cdef const double* lost
    cdef const int32_t* indices
    cdef const int64_t* indptr  # NULL if it is dense
    cdef readonly Py_ssize_t n, d
    cdef object owners

    def __init__(
        self,
        cnp.ndarray values not None,
        tuple shape,
        cnp.ndarray lost=None,
        cnp.ndarray indices=None,
        cnp.ndarray indptr=None,
    ):
        self.values = <const char*>cnp.PyArray_DATA(values)
        self.type = feature_type(values)
        self.item_bytes = cnp.PyArray_ITEMSIZE(values)
        self.n, self.d = shape
        if lost is not None:
            self.lost = <const double*>cnp.PyArray_DATA(lost)
        if indptr is not None:
            self.indices = <const int32_t*>cnp.PyArray_DATA(indices)
            self.indptr = <const int64_t*>cnp.PyArray_DATA(indptr)
        self.owners = values, lost, indices, indptr


@cython.final
cdef class Descent(Job):
    """Every chosen row down every tree. It writes the leaves, or adds their values to the sums in the trees' order."""

    cdef StoredForest forest
    cdef Samples X
    cdef const Py_ssize_t* rows  # the chosen ones, or NULL for all
    cdef Py_ssize_t n_rows, rows_per_chunk
    cdef Py_ssize_t row_bytes  # 0 if X is sparse
    cdef Py_ssize_t n_lines  # of a row, to prefetch
    cdef Py_ssize_t* leaves  # (n, n_trees), or NULL
    cdef double* sums  # (n, n_sums); the trees take turns if that is more than their width
    cdef Py_ssize_t n_sums
    cdef PackedTree* packed  # (n_threads,)
    cdef const char** starts  # (n_threads, n_starts)
    cdef Slot* slots  # (n_threads, n_slots)
    cdef Py_ssize_t n_starts, n_slots
    cdef bint damaged

    cdef int start(self, StoredForest forest, Samples X, const Py_ssize_t* rows, Py_ssize_t n_rows) except -1:
        if X.d != forest.n_features:
            raise ValueError(f"X has {X.d} features, but the tree has {forest.n_features}.")
        if not n_rows:
            return 0
        self.forest = forest
        self.X = X
        self.rows = rows
        self.n_rows = n_rows
        cdef Py_ssize_t mean_nodes = ceil_div(forest.n_nodes, forest.n_trees), row_bytes = X.d * X.item_bytes
        self.row_bytes = 0 if X.indptr else row_bytes
        self.plan(2.0 * (1 + highest_bit(mean_nodes)) * n_rows * forest.n_trees)
        cdef Py_ssize_t packed_size = forest.most_nodes + forest.most_codes
        cdef Py_ssize_t most_rows = max(min(ROWS_PER_NODE * packed_size, CHUNK_BYTES // row_bytes), FEWEST_CHUNK_ROWS)
        self.rows_per_chunk = ceil_div(n_rows, self.n_threads * ceil_div(n_rows, self.n_threads * most_rows))
        if row_bytes <= WIDEST_PREFETCHED_ROW:
            self.n_lines = ceil_div(row_bytes, CACHE_LINE)
        cdef Task task = <Task>Descent.walk_stored
        if X.indptr:
            self.n_slots = 2 << highest_bit(min(X.d, SLOTS_PER_ENTRY * (X.indptr[X.n] // X.n + 1)))
            self.slots = <Slot*>self.allocate_zeros(self.n_threads * self.n_slots, sizeof(Slot))
        elif self.rows_per_chunk >= max(packed_size // NODES_PER_PACKED_ROW, 4 * ROWS_ABREAST):
            self.make_room_to_pack()
            task = <Task>Descent.walk_packed
        with nogil:
            self.run(task, ceil_div(n_rows, self.rows_per_chunk))
        if self.damaged:
            raise ValueError(DAMAGED)
        return 0

    cdef int make_room_to_pack(self) except -1:
        cdef Py_ssize_t worker, n_nodes = self.forest.most_nodes
        cdef Py_ssize_t n_bytes = min(LISTING_BYTES * n_nodes + 8 * self.forest.most_codes, 1 << 28)
        self.n_starts = self.rows_per_chunk + ROWS_AHEAD + ROWS_ABREAST
        self.starts = <const char**>self.allocate(self.n_threads * self.n_starts, sizeof(char*))
        self.packed = <PackedTree*>self.allocate(self.n_threads, sizeof(PackedTree))
        for worker in range(self.n_threads):
            self.packed[worker].links = <uint64_t*>self.new_int64s(n_nodes)
            self.packed[worker].thresholds = self.new_doubles(n_nodes)
            self.packed[worker].origin = <uint32_t*>self.new_int32s(n_nodes)
            self.packed[worker].place = <uint32_t*>self.new_int32s(n_nodes)
            if self.forest.most_codes:
                self.packed[worker].listings = <Listing*>self.allocate(n_nodes, sizeof(Listing))
                self.packed[worker].bits = self.new_bytes(n_bytes)
                self.packed[worker].most_bits = 8 * n_bytes
        return 0

    cdef inline Py_ssize_t row_at(self, Py_ssize_t position) noexcept nogil:
        return self.rows[position] if self.rows else position

    cdef inline const char* start_of(self, Py_ssize_t position) noexcept nogil:
        return self.X.values + self.row_at(position) * self.row_bytes

    cdef void walk_packed(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """A tree that cannot be packed is walked as it is stored, so that the batch's size never decides an error."""
        cdef uint32_t reached[BLOCK_ROWS]
        cdef PackedTree packed = self.packed[worker]
        cdef const char** starts = self.starts + worker * self.n_starts
        cdef Py_ssize_t first = chunk * self.rows_per_chunk, end = min(first + self.rows_per_chunk, self.n_rows), i, t
        cdef Tile tile = Tile(0, 0, 0, 1, NULL, NULL, &reached[0])
        for i in range(self.n_starts):
            starts[i] = self.start_of(min(first + i, end - 1))
        for t in range(self.forest.n_trees):
            tile.packed = &packed if pack(&packed, &self.forest.arrays[t], self.X.d, self.forest.width) else NULL
            tile.first_tree = t
            tile.first_row = first
            while tile.first_row < end:
                tile.n_rows = min(<Py_ssize_t>BLOCK_ROWS, end - tile.first_row)
                tile.starts = starts + (tile.first_row - first)
                if self.cancelled(worker) or not self.walk_dense(&tile, worker):
                    return
                self.record(&tile)
                tile.first_row += tile.n_rows

    cdef void walk_stored(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef uint32_t reached[TILE_WALKS]
        cdef const char* starts[TILE_WALKS]
        cdef Tile tile = Tile(chunk * self.rows_per_chunk, 0, 0, 0, &starts[0], NULL, &reached[0])
        cdef Py_ssize_t i, end = min(tile.first_row + self.rows_per_chunk, self.n_rows)
        while tile.first_row < end:
            tile.n_rows = 1 if self.X.indptr else min(<Py_ssize_t>TILE_WALKS, end - tile.first_row)
            for i in range(tile.n_rows):
                starts[i] = self.start_of(tile.first_row + i)
            tile.first_tree = 0
            while tile.first_tree < self.forest.n_trees:
                tile.n_trees = min(TILE_WALKS // tile.n_rows, self.forest.n_trees - tile.first_tree)
                if not (self.walk_sparse(&tile, worker) if self.X.indptr else self.walk_dense(&tile, worker)):
                    return
                self.record(&tile)
                tile.first_tree += tile.n_trees
            tile.first_row += tile.n_rows

    cdef bint walk_sparse(self, const Tile* tile, int worker) noexcept nogil:
        cdef Py_ssize_t row = self.row_at(tile.first_row), first = self.X.indptr[row]
        cdef SparseRow entries = SparseRow(
            self.slots + worker * self.n_slots,
            self.n_slots - 1,
            self.X.indices + first,
            self.X.values + first * self.X.item_bytes,
            self.X.type == FeatureType.FLOAT32,
            self.X.indptr[row + 1] - first,
        )
        fill_slots(&entries)
        cdef bint finished = descend_stored(self, <const SparseRow*>&entries, tile, worker)
        empty_slots(&entries)
        return finished

    cdef bint walk_dense(self, const Tile* tile, int worker) noexcept nogil:
        if self.X.type == FeatureType.FLOAT64:
            return descend(self, <const double*>self.X.values, tile, worker)
        if self.X.type == FeatureType.FLOAT32:
            return descend(self, <const float*>self.X.values, tile, worker)
        if self.X.type == FeatureType.INT64:
            return descend(self, <const int64_t*>self.X.values, tile, worker)
        if self.X.type == FeatureType.UINT64:
            return descend(self, <const uint64_t*>self.X.values, tile, worker)
        if self.X.type == FeatureType.INT32:
            return descend(self, <const int32_t*>self.X.values, tile, worker)
        return descend(self, <const uint8_t*>self.X.values, tile, worker)

    cdef void record(self, const Tile* tile) noexcept nogil:
        cdef Py_ssize_t t, i
        cdef Py_ssize_t* leaves
        if self.leaves:
            for i in range(tile.n_rows):
                leaves = self.leaves + self.row_at(tile.first_row + i) * self.forest.n_trees + tile.first_tree
                for t in range(tile.n_trees):
                    leaves[t] = tile.reached[t * tile.n_rows + i]
        elif self.forest.width == 1:
            add_leaves(self, tile, 1)
        elif self.forest.width == 2:
            add_leaves(self, tile, 2)
        else:
            add_leaves(self, tile, self.forest.width)


cdef inline inlined add_leaves(Descent job, const Tile* tile, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t t, i, k, n_sums = job.n_sums, column = tile.first_tree * width % n_sums
    cdef const uint32_t* reached = tile.reached
    cdef const double* values
    cdef double* sums
    for t in range(tile.first_tree, tile.first_tree + tile.n_trees):
        values = job.forest.arrays[t].value
        for i in range(tile.n_rows):
            sums = job.sums + job.row_at(tile.first_row + i) * n_sums + column
            for k in range(width):
                sums[k] += values[reached[i] * width + k]
        reached += tile.n_rows
        column = 0 if column + width == n_sums else column + width


cdef bint descend(Descent job, const FeatureValue* X, const Tile* tile, int worker) noexcept nogil:
    """Take a tile's walks to their leaves. False if a tree is damaged or the job is cancelled."""
    if not tile.packed:
        return descend_stored(job, X, tile, worker)
    if descend_packed(tile.packed, X, job.X.lost, tile.starts, tile.n_rows, job.n_lines, tile.reached):
        return True
    job.damaged = True
    return False


cdef bint descend_stored(Descent job, const Source* X, const Tile* tile, int worker) noexcept nogil:
    """As each walk ends, the next takes its lane."""
    cdef Lane lanes[N_LANES]
    cdef Lane* lane
    cdef const TreeArrays* tree = &job.forest.arrays[tile.first_tree]
    cdef Layout layout = tree.layout[0]
    cdef Py_ssize_t line, row = 0, walk = 0, n_rounds = 0, n_walks = tile.n_rows * tile.n_trees
    cdef Py_ssize_t n_lanes = min(<Py_ssize_t>N_LANES, n_walks), n_lines = job.n_lines if tile.n_rows > 1 else 0
    cdef uint64_t free = ~<uint64_t>0 >> (64 - n_lanes), arrived
    while True:
        while free and walk < n_walks:
            if expect(child_of(&layout, tree.nodes, 0) == LEAF, False):
                tile.reached[walk] = 0
            else:
                lanes[lowest_bit(free)] = Lane(tree.nodes, tile.starts[row], tree, walk)
                free &= free - 1
            for line in range(n_lines):
                prefetch(tile.starts[row] + line * CACHE_LINE)
            walk += 1
            row += 1
            if row == tile.n_rows:
                row = 0
                tree += 1
        while free:
            n_lanes -= 1
            lanes[highest_bit(free)] = lanes[n_lanes]
            free ^= <uint64_t>1 << highest_bit(free)
        if not n_lanes:
            return True
        if n_rounds % ROUNDS_BETWEEN_POLLS == 0 and job.cancelled(worker):
            return False
        n_rounds += 1
        if not step_lanes(job, X, &layout, lanes, n_lanes, &free):
            job.damaged = True
            return False
        arrived = free
        while arrived:
            lane = &lanes[lowest_bit(arrived)]
            tile.reached[lane.walk] = (lane.node - lane.tree.nodes) // layout.size
            arrived &= arrived - 1


cdef inline bint step_lanes(
    Descent job, const Source* X, const Layout* layout, Lane* lanes, Py_ssize_t n_lanes, uint64_t* arrived
) noexcept nogil:
    """Move each walk down a level, and set a bit for each that has come to a leaf. False if a tree is damaged.

    Each child must come after its parent, so no walk can loop.
    """
    cdef const char* node
    cdef const Source* row
    cdef size_t feature, child, n_features = job.X.d
    cdef Py_ssize_t side
    cdef double value, threshold, error = 0
    cdef uint64_t in_leaves = 0
    cdef Lane* lane = lanes + n_lanes
    while lane != lanes:
        lane -= 1
        node = lane.node
        feature = feature_of(layout, node)
        if expect(feature >= n_features, False):
            return False
        if Source is SparseRow:
            value = sparse_value(X, feature)
        else:
            row = <const Source*>lane.row
            value = row[feature]
        threshold = threshold_of(layout, node)
        side = isgreater(value, threshold)
        if expect(not islessgreater(value, threshold), False):
            if Source is not SparseRow:
                error = rounding_error(row[feature], job.X.lost, row - X + feature)
            side = side_of(lane.tree, (node - lane.tree.nodes) // layout.size, value, error)
            if side == NOWHERE:
                return False
        child = child_of(layout, node, side)
        lane.node = lane.tree.nodes + child * layout.size
        if expect(child >= lane.tree.n_nodes, False) or expect(lane.node <= node, False):
            return False
        prefetch(lane.node)  # unlike a load, it does not hold up the steps that follow
        prefetch(lane.node + layout.feature)
    lane = lanes + n_lanes
    while lane != lanes:
        lane -= 1
        in_leaves = 2 * in_leaves + (child_of(layout, lane.node, 0) == LEAF)
    arrived[0] = in_leaves
    return True


def find_leaves(StoredForest forest not None, Samples X not None):
    """The leaf that each row reaches in each tree."""
    cdef Descent job = Descent.__new__(Descent)
    cdef cnp.npy_intp[2] shape = [X.n, forest.n_trees]
    leaves = cnp.PyArray_EMPTY(2, shape, cnp.NPY_INTP, False)
    job.leaves = <Py_ssize_t*>cnp.PyArray_DATA(leaves)
    job.start(forest, X, NULL, X.n)
    return leaves


def add_values(StoredForest forest not None, Samples X not None, cnp.ndarray sums not None, cnp.ndarray rows=None):
    """Add each tree's leaf values to `sums`, for all rows or for these distinct ones."""
    cdef Descent job = Descent.__new__(Descent)
    if not (cnp.PyArray_ISCARRAY(sums) and cnp.PyArray_TYPE(sums) == cnp.NPY_DOUBLE and sums.ndim == 2):
        raise TypeError("The sums must be a writable, C-ordered matrix of float64.")
    if sums.shape[0] != X.n or not 0 < forest.width <= sums.shape[1] or sums.shape[1] % forest.width:
        raise ValueError(DAMAGED)
    job.sums = <double*>cnp.PyArray_DATA(sums)
    job.n_sums = sums.shape[1]
    if rows is None:
        job.start(forest, X, NULL, X.n)
    else:
        job.start(forest, X, <const Py_ssize_t*>cnp.PyArray_DATA(rows), rows.shape[0])
