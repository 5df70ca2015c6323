"""Send rows down stored trees, however they were grown.

The arrays are those of `fastml.tree.Tree`, which says what they mean. Users can edit them, so every step is checked.

A walk is one row's way down one tree. Each step waits for the one before, so many walks take their steps in turn, and
their cache misses overlap. They are a block of rows in one tree, or else one row in many trees.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, highest_bit, prefetch
from fastml._kernels.tree.feature_types cimport FeatureType, feature_type
from fastml._kernels.tree.node cimport LEAF, Node

import numpy as np

cnp.import_array()

NODE = np.dtype(
    [("threshold", "f8"), ("left", "i4"), ("right", "i4"), ("feature", "i4"), ("missing_left", "u1")], align=True
)
DAMAGED = (
    "tree_ is damaged: its arrays must keep their types and lengths, a split must name a feature, and a node must "
    "have one parent, which comes before it."
)

cdef extern from "math.h" nogil:
    bint islessgreater(double a, double b)

cdef extern from * nogil:
    bint rarely "__builtin_expect"(bint condition, bint expected)

cdef enum:
    NOWHERE = -1  # in place of a side, in a damaged tree
    WALKS_TOGETHER = 64
    MOST_WALKS = 4096  # in a block
    FEWEST_ROWS = 48  # in a block; fewer go one at a time through all the trees
    BLOCK_BYTES = 1 << 19  # of X, which stay in the cache from one tree to the next
    WIDEST_PREFETCHED_ROW = 512  # bytes; of a wider row, a walk reads too little to fetch it all
    ROUNDS_BETWEEN_POLLS = 1 << 12
    SLOTS_PER_ENTRY = 16  # in a sparse row's table
    CROWDED = -1  # as the feature of a slot that several entries fall in

cdef struct TreeArrays:
    const Node* nodes
    size_t n_nodes  # unsigned, so that one comparison also refuses a negative index
    const double* value  # (n_nodes, width)
    const double* remainder  # NULL for zeros
    const Py_ssize_t* code_start  # (n_nodes + 1,), or NULL if no split is categorical
    const Py_ssize_t* codes
    size_t n_codes

cdef struct Slot:
    double value
    int32_t feature

cdef struct SparseRow:
    Slot* slots  # a hash table, by a feature's low bits; an empty slot holds a zero
    size_t mask
    const int32_t* features  # rising
    const void* values
    bint is_float32
    Py_ssize_t n_entries

ctypedef fused Source:
    double
    float
    int64_t
    uint64_t
    int32_t
    uint8_t
    SparseRow

cdef struct Walks:
    Py_ssize_t count
    const TreeArrays* trees  # one for all, or one each
    const Py_ssize_t* starts  # of the rows in X: one each, or one for all
    uint32_t* reached  # OUT: the leaves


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
cdef class StoredTree:
    """A tree's arrays, with their types and lengths checked. Their contents are read in place at each walk."""

    cdef TreeArrays arrays
    cdef Py_ssize_t n_features, width
    cdef object owners

    def __init__(self, Py_ssize_t n_features, Py_ssize_t n_outputs, nodes, value, remainder, code_start, codes):
        if not (cnp.PyArray_Check(nodes) and nodes.dtype == NODE and nodes.ndim == 1 and 0 < len(nodes) < 2**31):
            raise ValueError(DAMAGED)
        cdef Py_ssize_t n_nodes = len(nodes)
        self.arrays.nodes = <const Node*>data_of(nodes, cnp.NPY_VOID, n_nodes)
        self.arrays.n_nodes = n_nodes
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
        self.owners = nodes, value, remainder, code_start, codes


@cython.final
cdef class StoredForest(Arena):
    """Trees on the same features, each with `width` values at a node."""

    cdef TreeArrays* arrays
    cdef readonly Py_ssize_t n_trees, n_features, width
    cdef tuple owners

    def __init__(self, trees):
        cdef StoredTree tree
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


cdef inline double entry_of(const SparseRow* row, Py_ssize_t entry) noexcept nogil:
    return (<const float*>row.values)[entry] if row.is_float32 else (<const double*>row.values)[entry]


cdef void fill_slots(SparseRow* row) noexcept nogil:
    cdef Py_ssize_t entry
    cdef Slot* slot
    for entry in range(row.n_entries):
        slot = &row.slots[row.features[entry] & row.mask]
        slot.feature = CROWDED if slot.value else row.features[entry]  # no stored value is zero
        slot.value = entry_of(row, entry)


cdef void empty_slots(SparseRow* row) noexcept nogil:
    cdef Py_ssize_t entry
    for entry in range(row.n_entries):
        row.slots[row.features[entry] & row.mask] = Slot(0, 0)


cdef inline double sparse_value(const SparseRow* row, int32_t feature) noexcept nogil:
    cdef const Slot* slot = &row.slots[feature & row.mask]
    if not rarely(slot.feature == CROWDED, False):
        return slot.value * (slot.feature == feature)
    cdef Py_ssize_t entry = 0, count = row.n_entries
    while count > 1:
        entry += count // 2 * (row.features[entry + count // 2] <= feature)
        count -= count // 2
    return entry_of(row, entry) if row.features[entry] == feature else 0


cdef inline double rounding_error(const Source* X, Py_ssize_t place, const double* lost) noexcept nogil:
    """What a value loses in becoming a double. Without its low 11 bits, a 64-bit integer is exactly one."""
    if Source is int64_t or Source is uint64_t:
        return (<double>(X[place] - (X[place] & 2047)) - <double>X[place]) + <double>(X[place] & 2047)
    else:
        return lost[place] if lost else 0


cdef inline int side_by_category(const TreeArrays* tree, size_t node, double value) noexcept nogil:
    """The categories that the node lists, in rising order, go the opposite way to missing values."""
    if not tree.code_start:
        return NOWHERE
    cdef size_t place = tree.code_start[node], end = tree.code_start[node + 1], count = end - place
    if place >= end or end > tree.n_codes:
        return NOWHERE
    while count > 1:
        place += count // 2 * (tree.codes[place + count // 2] <= value)
        count -= count // 2
    return (tree.nodes[node].missing_left != 0) == (tree.codes[place] == value)


cdef inline int side_if_not_apart(const TreeArrays* tree, size_t node, double value, double error) noexcept nogil:
    """0 for left or 1 for right, where the value is neither below the threshold nor above it."""
    if value == tree.nodes[node].threshold:
        return error > (tree.remainder[node] if tree.remainder else 0)
    if value != value:
        return not tree.nodes[node].missing_left
    return side_by_category(tree, node, value)


@cython.final
cdef class Descent(Job):
    """Every chosen row down every tree. It writes the leaves, or adds their values to the sums in the trees' order."""

    cdef StoredForest forest
    cdef Samples X
    cdef const Py_ssize_t* rows  # the chosen ones, or NULL for all
    cdef Py_ssize_t n_rows, rows_per_chunk
    cdef Py_ssize_t* leaves  # (n, n_trees), or NULL
    cdef double* sums  # (n, n_sums); the trees take turns if that is more than their width
    cdef Py_ssize_t n_sums
    cdef Slot* slots  # (n_threads, n_slots)
    cdef Py_ssize_t n_slots
    cdef bint damaged

    cdef int start(self, StoredForest forest, Samples X, const Py_ssize_t* rows, Py_ssize_t n_rows) except -1:
        if X.d != forest.n_features:
            raise ValueError(f"X has {X.d} features, but the tree has {forest.n_features}.")
        self.forest = forest
        self.X = X
        self.rows = rows
        self.n_rows = n_rows
        self.plan(20.0 * n_rows * forest.n_trees)
        cdef Py_ssize_t cached = max(BLOCK_BYTES // (X.d * X.item_bytes), <Py_ssize_t>MOST_WALKS // 4)
        cdef Py_ssize_t n_chunks = self.n_threads * ceil_div(n_rows, self.n_threads * min(cached, MOST_WALKS))
        if not n_chunks:
            return 0
        self.rows_per_chunk = ceil_div(n_rows, n_chunks)
        cdef Task task = <Task>Descent.walk_tree_by_tree
        if X.indptr:
            self.n_slots = 2 << highest_bit(min(X.d, SLOTS_PER_ENTRY * (X.indptr[X.n] // X.n + 1)))
            self.slots = <Slot*>self.allocate_zeros(self.n_threads * self.n_slots, sizeof(Slot))
        if X.indptr or self.rows_per_chunk < min(<Py_ssize_t>FEWEST_ROWS, forest.n_trees):
            task = <Task>Descent.walk_row_by_row
        with nogil:
            self.run(task, ceil_div(n_rows, self.rows_per_chunk))
        if self.damaged:
            raise ValueError(DAMAGED)
        return 0

    cdef inline Py_ssize_t row_at(self, Py_ssize_t position) noexcept nogil:
        return self.rows[position] if self.rows else position

    cdef void walk_tree_by_tree(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t starts[MOST_WALKS]
        cdef uint32_t reached[MOST_WALKS]
        cdef Py_ssize_t first = chunk * self.rows_per_chunk, i, t, column
        cdef Walks walks = Walks(min(self.rows_per_chunk, self.n_rows - first), NULL, &starts[0], &reached[0])
        for i in range(walks.count):
            starts[i] = self.row_at(first + i) * self.X.d
        for t in range(self.forest.n_trees):
            walks.trees = &self.forest.arrays[t]
            if not self.walk_dense(&walks, True, worker):
                return
            column = self.column_of(t)
            for i in range(walks.count):
                self.record(self.row_at(first + i), t, column, reached[i])

    cdef void walk_row_by_row(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef uint32_t reached[MOST_WALKS]
        cdef Py_ssize_t position, row, start, first, t, column
        cdef Walks walks = Walks(0, NULL, &start, &reached[0])
        cdef bint finished
        for position in range(chunk * self.rows_per_chunk, min((chunk + 1) * self.rows_per_chunk, self.n_rows)):
            row = self.row_at(position)
            start = row * self.X.d
            column = 0
            first = 0
            while first < self.forest.n_trees:
                walks.trees = &self.forest.arrays[first]
                walks.count = min(<Py_ssize_t>MOST_WALKS, self.forest.n_trees - first)
                if self.X.indptr:
                    finished = self.walk_sparse(&walks, row, worker)
                else:
                    finished = self.walk_dense(&walks, False, worker)
                if not finished:
                    return
                for t in range(walks.count):
                    self.record(row, first + t, column, reached[t])
                    column += self.forest.width
                    if column == self.n_sums:
                        column = 0
                first += walks.count

    cdef inline Py_ssize_t column_of(self, Py_ssize_t t) noexcept nogil:
        return t * self.forest.width % self.n_sums if self.n_sums else 0

    cdef inline void record(self, Py_ssize_t row, Py_ssize_t t, Py_ssize_t column, size_t leaf) noexcept nogil:
        if self.leaves:
            self.leaves[row * self.forest.n_trees + t] = leaf
            return
        cdef Py_ssize_t k, width = self.forest.width
        cdef const double* value = self.forest.arrays[t].value + leaf * width
        cdef double* sums = self.sums + row * self.n_sums + column
        for k in range(width):
            sums[k] += value[k]

    cdef bint walk_sparse(self, const Walks* walks, Py_ssize_t row, int worker) noexcept nogil:
        cdef Py_ssize_t first = self.X.indptr[row]
        cdef SparseRow entries = SparseRow(
            self.slots + worker * self.n_slots,
            self.n_slots - 1,
            self.X.indices + first,
            self.X.values + first * self.X.item_bytes,
            self.X.type == FeatureType.FLOAT32,
            self.X.indptr[row + 1] - first,
        )
        fill_slots(&entries)
        cdef bint finished = descend(self, <const SparseRow*>&entries, walks, False, worker)
        empty_slots(&entries)
        return finished

    cdef bint walk_dense(self, const Walks* walks, bint one_tree, int worker) noexcept nogil:
        if self.X.type == FeatureType.FLOAT64:
            return descend(self, <const double*>self.X.values, walks, one_tree, worker)
        if self.X.type == FeatureType.FLOAT32:
            return descend(self, <const float*>self.X.values, walks, one_tree, worker)
        if self.X.type == FeatureType.INT64:
            return descend(self, <const int64_t*>self.X.values, walks, one_tree, worker)
        if self.X.type == FeatureType.UINT64:
            return descend(self, <const uint64_t*>self.X.values, walks, one_tree, worker)
        if self.X.type == FeatureType.INT32:
            return descend(self, <const int32_t*>self.X.values, walks, one_tree, worker)
        return descend(self, <const uint8_t*>self.X.values, walks, one_tree, worker)


cdef inline Py_ssize_t step_all(
    Descent job, const Source* X, const Walks* walks, bint one_tree, uint32_t* active, Py_ssize_t n_active
) noexcept nogil:
    """Move each active walk down a level, keep those that are not yet in a leaf, and count them; or return NOWHERE.

    Each child must come after its parent, so no walk can loop.
    """
    cdef const TreeArrays* tree = walks.trees
    cdef const Node* nodes = tree.nodes
    cdef const Py_ssize_t* starts = walks.starts
    cdef uint32_t* reached = walks.reached
    cdef size_t walk, node, feature, child, n_nodes = tree.n_nodes, n_features = job.X.d
    cdef Py_ssize_t i, side, n_kept = 0, start = starts[0]
    cdef double value, threshold
    for i in range(n_active):
        walk = active[i]
        if one_tree:
            start = starts[walk]
        else:
            tree = &walks.trees[walk]
            nodes = tree.nodes
            n_nodes = tree.n_nodes
        node = reached[walk]
        feature = nodes[node].feature
        if rarely(feature >= n_features, False):
            return NOWHERE
        if Source is SparseRow:
            value = sparse_value(X, feature)
        else:
            value = X[start + feature]
        threshold = nodes[node].threshold
        side = value > threshold
        if rarely(not islessgreater(value, threshold), False):
            side = side_if_not_apart(tree, node, value, rounding_error(X, start + feature, job.X.lost))
            if side == NOWHERE:
                return NOWHERE
        child = nodes[node].children[side]
        if rarely(child <= node, False) or rarely(child >= n_nodes, False):
            return NOWHERE
        reached[walk] = child
        active[n_kept] = walk
        n_kept += nodes[child].children[0] != LEAF
    return n_kept


cdef bint descend(Descent job, const Source* X, const Walks* walks, bint one_tree, int worker) noexcept nogil:
    """Take the walks to their leaves, a new one starting as each ends. False if it is damaged or cancelled."""
    cdef uint32_t active[WALKS_TOGETHER]
    cdef Py_ssize_t line, n_active = 0, n_started = 0, n_rounds = 0, n_lines = 0
    if one_tree and job.X.d * sizeof(Source) <= WIDEST_PREFETCHED_ROW:
        n_lines = ceil_div(job.X.d * sizeof(Source), CACHE_LINE)
    while n_active or n_started < walks.count:
        if n_rounds % ROUNDS_BETWEEN_POLLS == 0 and job.cancelled(worker):
            return False
        n_rounds += 1
        while n_active < WALKS_TOGETHER and n_started < walks.count:
            for line in range(n_lines):
                prefetch(<const char*>(X + walks.starts[n_started]) + line * CACHE_LINE)
            walks.reached[n_started] = 0
            active[n_active] = n_started
            n_active += walks.trees[0 if one_tree else n_started].nodes[0].children[0] != LEAF
            n_started += 1
        if one_tree:
            n_active = step_all(job, X, walks, True, active, n_active)
        else:
            n_active = step_all(job, X, walks, False, active, n_active)
        if n_active == NOWHERE:
            job.damaged = True
            return False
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
