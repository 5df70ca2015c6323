"""The best threshold on one feature, for the absolute error.

A side's cost is the weighted distance of its targets from their median. The node's targets form a sorted, doubly
linked list. Taking rows out of it one by one, from either end of the feature's order, moves the median only a few
links, so each side of every cut costs a constant time on average.
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.pool cimport Job
from fastml._kernels.tree.criterion cimport Criterion, NodeStats
from fastml._kernels.tree.feature_matrix cimport MISSING, NO_RANK, Column
from fastml._kernels.tree.sort cimport Entry, item_of, key_of, make_entry, ordered_bits, rank_values, sort_entries
from fastml._kernels.tree.split cimport MISSING_LAST, OpenNode, Splitter, interrupted, offer, wanted_gain

cdef enum:
    NOISE = 1 << 12  # of 2^50 units: costs are rounded to this, so that equal ones tie

cdef struct TargetLink:
    int64_t weight, amount
    uint32_t lower, higher  # places

cdef struct Side:  # by how many rows have been taken out
    double cost, median

cdef struct Medians:
    TargetLink* links  # by place, with an end mark at either side
    Side* left
    Side* right


cdef int init_medians(Splitter* splitter, OpenNode* node, Arena arena, Py_ssize_t n_rows) except -1:
    cdef Medians* medians = <Medians*>arena.allocate(1, sizeof(Medians))
    cdef Py_ssize_t n_terms = node.stats.criterion.n_outputs * node.stats.stride
    medians.links = <TargetLink*>arena.allocate(n_rows + 2, sizeof(TargetLink))
    medians.left = <Side*>arena.allocate(n_rows, sizeof(Side))
    medians.right = <Side*>arena.allocate(n_rows, sizeof(Side))
    splitter.medians = medians
    node.target_order = <uint32_t*>arena.allocate(n_terms, sizeof(uint32_t))
    node.target_place = <uint32_t*>arena.allocate(n_terms, sizeof(uint32_t))
    return 0


cdef void order_targets(Splitter* splitter, const uint32_t* rows, Py_ssize_t count, Py_ssize_t output) noexcept nogil:
    """Leave the items in the splitter's column, by rising target."""
    cdef const Criterion* criterion = &splitter.node.stats.criterion
    cdef uint64_t* values = <uint64_t*>splitter.values
    cdef Py_ssize_t i
    for i in range(count):
        values[i] = ordered_bits(criterion.targets[rows[i] * criterion.n_outputs + output])
        splitter.column.entries[i] = i
    rank_values(<Job>splitter.job, splitter.worker, values, splitter.column.entries, splitter.scratch, count)


cdef void open_medians(Splitter* splitter, OpenNode* node) noexcept nogil:
    cdef Py_ssize_t i, output, item, stride = node.stats.stride
    for output in range(node.stats.criterion.n_outputs):
        order_targets(splitter, node.rows.rows, node.rows.count, output)
        for i in range(node.rows.count):
            item = item_of(splitter.column.entries[i])
            node.target_order[output * stride + i] = item
            node.target_place[output * stride + item] = 1 + i


cdef void sort_column(Splitter* splitter) noexcept nogil:
    """Give every row an entry, and sort them."""
    cdef Column* column = &splitter.column
    cdef Py_ssize_t i, n = splitter.node.rows.count, n_listed = column.count
    cdef uint32_t key
    for i in range(n - 1, -1, -1):
        key = column.usual
        if n_listed and item_of(column.entries[n_listed - 1]) == i:
            n_listed -= 1
            key = key_of(column.entries[n_listed])
        column.entries[i] = make_entry(NO_RANK if key == MISSING and splitter.order == MISSING_LAST else key, i)
    sort_entries(<Job>splitter.job, splitter.worker, column.entries, splitter.scratch, n)


cdef void take_out(
    Splitter* splitter, Py_ssize_t output, const Entry* entries, Py_ssize_t step, Side* sides
) noexcept nogil:
    """Take out entries[0], entries[step] and so on, and add the cost of what remains before each to `sides`."""
    cdef const NodeStats* node = &splitter.node.stats
    cdef const uint32_t* order = splitter.node.target_order + output * node.stride
    cdef const uint32_t* place_of = splitter.node.target_place + output * node.stride
    cdef TargetLink* links = (<Medians*>splitter.medians).links
    cdef TargetLink taken, above
    cdef Py_ssize_t i, place, median = 1, n = node.n_rows
    cdef int64_t weight = node.ends[1], amount = node.ends[2 * (1 + output) + 1], weight_below = 0, amount_below = 0
    cdef double target
    for i in range(n):
        links[1 + i] = TargetLink(node.terms[order[i]], node.terms[(1 + output) * node.stride + order[i]], i, i + 2)
    links[n + 1] = TargetLink(0, 0, n, 0)
    for i in range(n):
        while 2 * weight_below >= weight:  # the median is the first place at which half the weight is reached
            median = links[median].lower
            weight_below -= links[median].weight
            amount_below -= links[median].amount
        while 2 * (weight_below + links[median].weight) < weight:
            weight_below += links[median].weight
            amount_below += links[median].amount
            median = links[median].higher
        target = <double>links[median].amount / links[median].weight
        sides[i].cost += (amount - 2 * amount_below) - (weight - 2 * weight_below) * target
        sides[i].median = target
        if 2 * (weight_below + links[median].weight) == weight:  # midway to the next, as the leaf will predict
            above = links[links[median].higher]
            sides[i].median = (target + <double>above.amount / above.weight) / 2

        place = place_of[item_of(entries[i * step])]
        taken = links[place]
        links[taken.lower].higher = taken.higher
        links[taken.higher].lower = taken.lower
        weight -= taken.weight
        amount -= taken.amount
        weight_below -= taken.weight * (place < median)
        amount_below -= taken.amount * (place < median)
        if place == median:
            median = taken.higher


cdef void search_medians(Splitter* splitter) noexcept nogil:
    """Try every cut of the column, with the missing values on the side that `splitter.order` says. It is used up."""
    cdef const NodeStats* node = &splitter.node.stats
    cdef const Entry* entries = splitter.column.entries
    cdef Side* left = (<Medians*>splitter.medians).left
    cdef Side* right = (<Medians*>splitter.medians).right
    cdef Py_ssize_t output, n_left, n = node.n_rows
    cdef double weight = 0, gain, lightest = splitter.rules.min_weight_leaf * node.weight_scale
    sort_column(splitter)
    memset(left, 0, n * sizeof(Side))
    memset(right, 0, n * sizeof(Side))
    for output in range(node.criterion.n_outputs):
        if interrupted(splitter, 16 * n):
            return
        take_out(splitter, output, entries, 1, right)
        take_out(splitter, output, entries + n - 1, -1, left)
    for n_left in range(1, n):
        weight += node.terms[item_of(entries[n_left - 1])]
        gain = <int64_t>((right[0].cost - right[n_left].cost - left[n - n_left].cost) / NOISE + 0.5) * NOISE
        if (
            gain >= wanted_gain(splitter)
            and MISSING != key_of(entries[n_left - 1]) != key_of(entries[n_left])
            and min(n_left, n - n_left) >= splitter.rules.min_samples_leaf
            and min(weight, node.weight - weight) >= lightest
        ):
            offer(
                splitter, key_of(entries[n_left - 1]), gain, node.origins[0] + node.unit * left[n - n_left].median,
                node.origins[0] + node.unit * right[n_left].median,
            )
