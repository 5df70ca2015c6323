"""The best threshold on one feature, for the absolute error.

A side's cost is the weighted distance of its targets from their median. The node's targets form a sorted, doubly
linked list. Taking rows out of it one by one, from either end of the feature's order, moves the median only a few
links, so each side of every cut costs a constant time on average. Costs are exact sums of whole numbers, in 128 bits,
since an outlier adds much to them and nothing to the gain.
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.pool cimport Job
from fastml._kernels.tree.criterion cimport Criterion, NodeStats
from fastml._kernels.tree.feature_matrix cimport MISSING, NO_RANK, Column
from fastml._kernels.tree.sort cimport Entry, item_of, key_of, make_entry, ordered_bits, rank_values, sort_entries
from fastml._kernels.tree.split cimport MISSING_LAST, OpenNode, Splitter, interrupted, offer, wanted_gain

cdef extern from *:
    ctypedef long long int128 "__int128"

cdef double STEPS_PER_UNIT = 2.0 ** 62

cdef struct TargetLink:
    int64_t weight, steps
    uint32_t lower, higher  # places

cdef struct Side:  # by how many rows have been taken out
    int128 cost
    double median  # in steps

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
    node.target_steps = arena.new_int64s(n_terms)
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
    cdef Py_ssize_t i, output, item, stride = node.stats.stride, m = node.stats.criterion.n_outputs
    cdef const Entry* order = splitter.column.entries
    cdef const uint32_t* rows = node.rows.rows
    cdef const double* targets
    cdef double origin, scale = STEPS_PER_UNIT / node.stats.unit
    for output in range(m):
        order_targets(splitter, rows, node.rows.count, output)
        targets = node.stats.criterion.targets + output
        origin = node.stats.origins[output] = targets[rows[item_of(order[node.rows.count // 2])] * m]
        for i in range(node.rows.count):
            item = item_of(order[i])
            node.target_order[output * stride + i] = item
            node.target_place[output * stride + item] = 1 + i
            node.target_steps[output * stride + i] = <int64_t>((targets[rows[item] * m] - origin) * scale)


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
    cdef const int64_t* steps = splitter.node.target_steps + output * node.stride
    cdef TargetLink taken
    cdef Py_ssize_t i, place, median = 1, n = node.n_rows
    cdef int64_t weight = node.ends[1], weight_below = 0
    cdef int128 balance = 0  # of the weighted targets: those from the median up, less those below it
    for i in range(n):
        links[1 + i] = TargetLink(node.terms[order[i]], steps[i], i, i + 2)
        balance += moment(links[1 + i])
    links[n + 1] = TargetLink(0, 0, n, 0)
    for i in range(n):
        while 2 * weight_below >= weight:  # the median is the first place at which half the weight is reached
            median = links[median].lower
            weight_below -= links[median].weight
            balance += 2 * moment(links[median])
        while 2 * (weight_below + links[median].weight) < weight:
            weight_below += links[median].weight
            balance -= 2 * moment(links[median])
            median = links[median].higher
        sides[i].cost += balance - <int128>(weight - 2 * weight_below) * links[median].steps
        sides[i].median = links[median].steps
        if 2 * (weight_below + links[median].weight) == weight:  # midway to the next, as the leaf will predict
            sides[i].median = (sides[i].median + links[links[median].higher].steps) / 2

        place = place_of[item_of(entries[i * step])]
        taken = links[place]
        links[taken.lower].higher = taken.higher
        links[taken.higher].lower = taken.lower
        weight -= taken.weight
        weight_below -= taken.weight * (place < median)
        taken.weight *= 2 * (place < median) - 1
        balance += moment(taken)
        if place == median:
            median = taken.higher


cdef inline int128 moment(TargetLink link) noexcept nogil:
    return <int128>link.weight * link.steps


cdef void search_medians(Splitter* splitter) noexcept nogil:
    """Try every cut of the column, with the missing values on the side that `splitter.order` says. It is used up."""
    cdef const NodeStats* node = &splitter.node.stats
    cdef const Entry* entries = splitter.column.entries
    cdef Side* left = (<Medians*>splitter.medians).left
    cdef Side* right = (<Medians*>splitter.medians).right
    cdef Py_ssize_t output, n_left, n = node.n_rows
    cdef double weight = 0, gain, lightest = splitter.rules.min_weight_leaf * node.weight_scale
    cdef double step = node.unit / STEPS_PER_UNIT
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
        gain = <double>(right[0].cost - right[n_left].cost - left[n - n_left].cost) / STEPS_PER_UNIT
        if (
            gain >= wanted_gain(splitter)
            and MISSING != key_of(entries[n_left - 1]) != key_of(entries[n_left])
            and min(n_left, n - n_left) >= splitter.rules.min_samples_leaf
            and min(weight, node.weight - weight) >= lightest
        ):
            offer(  # Where most targets are equal, no cut gains anything, and an even one keeps the tree shallow.
                splitter, key_of(entries[n_left - 1]), gain, 0 if gain else max(n_left, n - n_left),
                node.origins[0] + step * left[n - n_left].median, node.origins[0] + step * right[n_left].median,
            )
