# A tree packed for a large batch of rows: checked once, so that a step is a comparison and an addition.
#
# It lasts for one pass over the rows, so it cannot go stale, and writing it brings the tree into the cache in order.

from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from fastml._kernels.base.scalar cimport CACHE_LINE, highest_bit, prefetch
from fastml._kernels.tree.feature_types cimport FeatureValue
from fastml._kernels.tree.node cimport LEAF
from fastml._kernels.tree.stored cimport (
    NOWHERE,
    Layout,
    TreeArrays,
    child_of,
    expect,
    feature_of,
    isgreaterequal,
    isunordered,
    rounding_error,
    side_of,
    threshold_of,
)


cdef enum:
    BLOCK_ROWS = 384
    ROWS_ABREAST = 12  # take their steps in turn
    ROWS_AHEAD = 36  # prefetched
    NODES_AHEAD = 128  # likewise
    LATER_STRIDE = 4  # steps between looks for the rows that have arrived
    LONGEST_STRIDE = 64

cdef struct PackedTree:
    const TreeArrays* stored
    uint64_t* links  # the feature, and above it the left child, which the right one follows; a leaf names itself
    double* thresholds  # infinity in a leaf; NaN if the stored node must decide
    uint32_t* origin  # each node's number in the stored tree
    uint32_t* place  # the inverse, or 0 for a node that no split leads to
    Py_ssize_t first_stride  # about as many steps as bring half of the rows to their leaves
    const void* X
    const double* lost
    bint sound  # on the ways that rows have taken

cdef struct Position:
    uint32_t node, row


cdef inline bint pack(PackedTree* packed, const TreeArrays* tree, size_t n_features, Py_ssize_t width) noexcept nogil:
    """Return whether the nodes below the root form a sound tree. Leaves and splits share one branchless path."""
    cdef Layout layout = tree.layout[0]
    cdef uint32_t* place = packed.place
    cdef size_t node, left, right, feature, here, n_placed = 1, n_nodes = tree.n_nodes
    cdef uint64_t if_split
    cdef const char* record
    cdef double[2] choices = [INFINITY, 0]
    cdef bint unsound
    memset(place, 0, n_nodes * sizeof(uint32_t))
    for node in range(n_nodes):
        record = tree.nodes + node * layout.size
        prefetch(record + NODES_AHEAD * layout.size)
        prefetch(tree.value + (node + NODES_AHEAD) * width)
        here = place[node]
        if expect(not here and node, False):
            continue
        if_split = -<uint64_t>(child_of(&layout, record, 0) != LEAF)
        left = child_of(&layout, record, 0) & if_split
        right = child_of(&layout, record, 1) & if_split
        feature = feature_of(&layout, record) & if_split
        unsound = (min(left, right) <= node) | (max(left, right) >= n_nodes) | (feature >= n_features) | (left == right)
        if expect(unsound & if_split or place[left] | place[right], False):
            return False
        choices[1] = threshold_of(&layout, record)
        if expect(2.0**53 <= fabs(choices[1]) < INFINITY or (tree.remainder and tree.remainder[node]), False):
            choices[1] = NAN
        packed.thresholds[here] = choices[if_split & 1]
        packed.links[here] = (here + ((n_placed - here) & if_split)) << 32 | feature
        packed.origin[here] = node
        place[left] = n_placed & if_split
        place[right] = (n_placed + 1) & if_split
        n_placed += 2 & if_split
    packed.stored = tree
    packed.sound = True
    packed.first_stride = highest_bit(n_placed) + 1
    return True


cdef inline size_t step_by_rule(PackedTree* packed, size_t node, const FeatureValue* row) noexcept nogil:
    """For a missing value, a category or a large integer."""
    cdef size_t left = packed.links[node] >> 32
    if left == node:
        return node
    cdef const FeatureValue* value = row + <uint32_t>packed.links[node]
    cdef double error = rounding_error(<const FeatureValue*>packed.X, value, packed.lost)
    cdef int side = side_of(packed.stored, packed.origin[node], value[0], error)
    if side == NOWHERE:
        packed.sound = False
    return left + (side == 1)


cdef inline size_t step(
    PackedTree* packed, const uint64_t* links, const double* thresholds, size_t node, const FeatureValue* row
) noexcept nogil:
    cdef uint64_t link = links[node]
    cdef double threshold = thresholds[node], value = row[<uint32_t>link]
    cdef bint is_above = not isgreaterequal(threshold, value)
    if expect(isunordered(threshold, value), False):
        return step_by_rule(packed, node, row)
    return (link >> 32) + is_above


cdef inline bint descend_packed(
    PackedTree* packed,
    const FeatureValue* X,
    const double* lost,
    const char** starts,
    Py_ssize_t n_rows,
    Py_ssize_t n_lines,
    uint32_t* reached,
) noexcept nogil:
    """Write the leaves of up to BLOCK_ROWS rows, and return whether the tree was sound on the way.

    Meanwhile `n_lines` of each later row are prefetched, so `starts` has ROWS_AHEAD + ROWS_ABREAST more entries.
    """
    cdef Position[2][BLOCK_ROWS + ROWS_ABREAST] lists
    cdef Position* active = &lists[0][0]
    cdef Position* kept = &lists[1][0]
    cdef const uint64_t* links = packed.links
    cdef const double* thresholds = packed.thresholds
    cdef size_t[ROWS_ABREAST] at
    cdef const FeatureValue* rows[ROWS_ABREAST]
    cdef Py_ssize_t i, k, line, first, n_kept, n_active = n_rows, stride = packed.first_stride
    cdef bint is_first_round = True
    packed.X = X
    packed.lost = lost
    for i in range(n_rows):
        active[i] = Position(0, i)
    while n_active:
        for k in range(ROWS_ABREAST):
            active[n_active + k] = active[n_active - 1]
        first = 0
        while first < n_active:
            if is_first_round:
                for k in range(ROWS_ABREAST):
                    for line in range(n_lines):
                        prefetch(starts[ROWS_AHEAD + first + k] + line * CACHE_LINE)
            for k in range(ROWS_ABREAST):
                at[k] = active[first + k].node
                rows[k] = <const FeatureValue*>starts[active[first + k].row]
            for _ in range(stride):  # written out, so that the nodes stay in registers
                at[0] = step(packed, links, thresholds, at[0], rows[0])
                at[1] = step(packed, links, thresholds, at[1], rows[1])
                at[2] = step(packed, links, thresholds, at[2], rows[2])
                at[3] = step(packed, links, thresholds, at[3], rows[3])
                at[4] = step(packed, links, thresholds, at[4], rows[4])
                at[5] = step(packed, links, thresholds, at[5], rows[5])
                at[6] = step(packed, links, thresholds, at[6], rows[6])
                at[7] = step(packed, links, thresholds, at[7], rows[7])
                at[8] = step(packed, links, thresholds, at[8], rows[8])
                at[9] = step(packed, links, thresholds, at[9], rows[9])
                at[10] = step(packed, links, thresholds, at[10], rows[10])
                at[11] = step(packed, links, thresholds, at[11], rows[11])
            for k in range(ROWS_ABREAST):
                active[first + k].node = at[k]
            first += ROWS_ABREAST
        n_kept = 0
        for i in range(n_active):
            reached[active[i].row] = active[i].node
            kept[n_kept] = active[i]
            n_kept += links[active[i].node] >> 32 != active[i].node
        if is_first_round:
            packed.first_stride = max(1, min(stride + (1 if 3 * n_kept > n_rows else -1), LONGEST_STRIDE))
            is_first_round = False
        active, kept = kept, active
        n_active = n_kept
        stride = LATER_STRIDE
    for i in range(n_rows):
        reached[i] = packed.origin[reached[i]]
    return packed.sound
