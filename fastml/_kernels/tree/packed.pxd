# A tree packed for a large batch of rows: checked once, so that a step is a comparison and an addition.
#
# It lasts for one pass over the rows, so it cannot go stale, and writing it brings the tree into the cache in order.

from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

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
    isgreater,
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
    WIDEST_LISTING = 1 << 13  # bits, unless it has a category in every word
    LATER_STRIDE = 4  # steps between looks for the rows that have arrived
    LONGEST_STRIDE = 64

cdef struct Listing:  # a node's categories, as a bit for each from `lowest` on, and then a zero
    uint32_t first_bit, n_bits, lowest
    uint32_t missing_right

cdef struct PackedTree:
    const TreeArrays* stored
    uint64_t* links  # the feature, and below it the left child, which the right one follows; a leaf names itself
    double* thresholds  # infinity in a leaf; NaN if the stored node must decide
    uint32_t* origin  # each node's number in the stored tree
    uint32_t* place  # the inverse, or 0 for a node that no split leads to
    bint has_listings
    Listing* listings
    uint8_t* bits
    size_t most_bits
    Py_ssize_t first_stride  # about as many steps as bring half of the rows to their leaves
    const void* X
    const double* lost
    bint sound  # on the ways that rows have taken

cdef struct Position:
    uint32_t node, row


cdef inline size_t feature_in(uint64_t link) noexcept nogil:
    return link >> 32


cdef inline size_t left_in(uint64_t link) noexcept nogil:
    return <uint32_t>link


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
        packed.links[here] = <uint64_t>feature << 32 | (here + ((n_placed - here) & if_split))
        packed.origin[here] = node
        place[left] = n_placed & if_split
        place[right] = (n_placed + 1) & if_split
        n_placed += 2 & if_split
    packed.stored = tree
    packed.sound = True
    packed.first_stride = highest_bit(n_placed) + 1
    packed.has_listings = tree.code_start != NULL and tree.n_codes > 0
    if packed.has_listings:
        list_categories(packed, n_placed)
    return True


cdef inline void list_categories(PackedTree* packed, size_t n_nodes) noexcept nogil:
    """Give each node a listing. A categorical split's threshold then sends the values that are not listed."""
    cdef const TreeArrays* tree = packed.stored
    cdef const char* record
    cdef size_t node, n_used = 8
    cdef bint is_split, missing_right
    packed.bits[0] = 0
    for node in range(n_nodes):
        record = tree.nodes + packed.origin[node] * tree.layout.size
        is_split = left_in(packed.links[node]) != node
        missing_right = is_split & (record[tree.layout.missing_left] == 0)
        packed.listings[node] = Listing(0, 0, 0, missing_right)
        if is_split & isunordered(threshold_of(tree.layout, record), 0) and set_bits(packed, node, &n_used):
            packed.thresholds[node] = -INFINITY if missing_right else INFINITY


cdef inline bint set_bits(PackedTree* packed, size_t node, size_t* n_used) noexcept nogil:
    """Return whether the node's categories are in order, and near enough together to be given bits."""
    cdef const TreeArrays* tree = packed.stored
    cdef size_t i, bit, start = tree.code_start[packed.origin[node]], end = tree.code_start[packed.origin[node] + 1]
    if not start < end <= tree.n_codes or not 0 <= tree.codes[start] <= tree.codes[end - 1] <= <int32_t>0x7FFFFFFF:
        return False
    cdef size_t lowest = tree.codes[start], n_bits = tree.codes[end - 1] - lowest + 1, n_bytes = n_bits // 8 + 1
    if n_bits > max(<size_t>WIDEST_LISTING, 64 * (end - start)) or n_used[0] + 8 * n_bytes > packed.most_bits:
        return False
    cdef uint8_t* bits = packed.bits + n_used[0] // 8
    memset(bits, 0, n_bytes)
    for i in range(start, end):
        bit = tree.codes[i] - lowest
        if bit >= n_bits or (i > start and tree.codes[i] <= tree.codes[i - 1]):
            return False
        bits[bit // 8] |= 1 << bit % 8
    packed.listings[node] = Listing(n_used[0], n_bits, lowest, packed.listings[node].missing_right)
    n_used[0] += 8 * n_bytes
    return True


cdef inline size_t step_by_rule(PackedTree* packed, size_t node, const FeatureValue* row) noexcept nogil:
    """For what the packed node cannot decide, such as a missing value or a large integer."""
    cdef size_t left = left_in(packed.links[node])
    if left == node:
        return node
    cdef size_t feature = feature_in(packed.links[node])
    cdef double error = rounding_error(row[feature], packed.lost, row - <const FeatureValue*>packed.X + feature)
    cdef int side = side_of(packed.stored, packed.origin[node], row[feature], error)
    if side == NOWHERE:
        packed.sound = False
    return left + (side == 1)


cdef inline size_t step(
    PackedTree* packed, const uint64_t* links, const double* thresholds, size_t node, const FeatureValue* row
) noexcept nogil:
    cdef uint64_t link = links[node]
    cdef double threshold = thresholds[node], value = row[feature_in(link)]
    if expect(isunordered(threshold, value), False):
        return step_by_rule(packed, node, row)
    return left_in(link) + (not isgreaterequal(threshold, value))


cdef inline size_t step_with_listing(PackedTree* packed, size_t node, const FeatureValue* row) noexcept nogil:
    """One step for numbers, categories and missing values alike, since a branch on the kind would be mispredicted."""
    cdef uint64_t code, link = packed.links[node]
    cdef double threshold = packed.thresholds[node], value = row[feature_in(link)]
    if expect(threshold != threshold, False):
        return step_by_rule(packed, node, row)
    cdef const Listing* listing = &packed.listings[node]
    cdef double shifted = value + 2.0**52  # whose bits are those of 2**52 plus the value, if it is a code
    memcpy(&code, &shifted, sizeof(code))
    cdef size_t bit = listing.first_bit + min(code - 0x4330000000000000ULL - listing.lowest, <uint64_t>listing.n_bits)
    cdef size_t listed = (packed.bits[bit // 8] >> bit % 8) & (shifted - 2.0**52 == value)
    return left_in(link) + ((isgreater(value, threshold) ^ listed) | ((value != value) & listing.missing_right))


cdef inline void advance(
    PackedTree* packed, Position* group, const char** starts, Py_ssize_t n_steps, const FeatureValue* X
) noexcept nogil:
    """Move ROWS_ABREAST rows down, by steps in turn. X only gives the type."""
    cdef const uint64_t* links = packed.links
    cdef const double* thresholds = packed.thresholds
    cdef size_t[ROWS_ABREAST] at
    cdef const FeatureValue* rows[ROWS_ABREAST]
    cdef Py_ssize_t k
    if packed.has_listings:
        for _ in range(n_steps):
            for k in range(ROWS_ABREAST):
                group[k].node = step_with_listing(packed, group[k].node, <const FeatureValue*>starts[group[k].row])
        return
    for k in range(ROWS_ABREAST):
        at[k] = group[k].node
        rows[k] = <const FeatureValue*>starts[group[k].row]
    for _ in range(n_steps):  # written out, so that the nodes stay in registers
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
        group[k].node = at[k]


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
            advance(packed, active + first, starts, stride, X)
            first += ROWS_ABREAST
        n_kept = 0
        for i in range(n_active):
            reached[active[i].row] = active[i].node
            kept[n_kept] = active[i]
            n_kept += left_in(links[active[i].node]) != active[i].node
        if is_first_round:
            packed.first_stride = max(1, min(stride + (1 if 3 * n_kept > n_rows else -1), LONGEST_STRIDE))
            is_first_round = False
        active, kept = kept, active
        n_active = n_kept
        stride = LATER_STRIDE
    for i in range(n_rows):
        reached[i] = packed.origin[reached[i]]
    return packed.sound
