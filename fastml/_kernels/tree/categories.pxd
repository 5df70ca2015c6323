# Splitting a categorical feature by subsets of its values. The missing values are one more category.

from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.heap cimport GREATEST_ON_TOP, pop_top, sift_down
from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.scalar cimport round_up
from fastml._kernels.base.simd cimport LANES
from fastml._kernels.tree.criterion cimport Impurity, NodeStats
from fastml._kernels.tree.cuts cimport Cuts, try_cuts
from fastml._kernels.tree.feature_matrix cimport Column
from fastml._kernels.tree.histogram cimport Histogram, fill_histogram
from fastml._kernels.tree.sort cimport Entry, item_of, key_of, make_entry, sort_entries
from fastml._kernels.tree.split cimport ALL_SUBSETS, Splitter, interrupted


cdef enum:
    MOST_FOR_ALL_SUBSETS = 10  # categories; each one more doubles the time of the exact search
    MOST_CLASS_ORDERS = 32  # each costs a pass over every class and category
    MOST_SUBSETS = 1 << (MOST_FOR_ALL_SUBSETS - 1)

# Those in a node, numbered in order of rank.
cdef struct Categories:
    Py_ssize_t count
    uint32_t* number_of_rank  # from 1 while they are being numbered, and 0 between uses
    Entry* ranks  # as keys
    int64_t* sums  # (planes, count)
    double* means
    Py_ssize_t* by_mean
    uint32_t* key  # by number, for `relabel`
    int64_t* left_sums  # (planes, cuts)


cdef inline Categories* new_categories(Arena arena, Py_ssize_t most, Py_ssize_t n_planes) except NULL:
    cdef Categories* categories = <Categories*>arena.allocate(1, sizeof(Categories))
    categories.number_of_rank = <uint32_t*>arena.allocate_zeros(most + 1, sizeof(uint32_t))
    categories.ranks = <Entry*>arena.allocate(most + 1, sizeof(Entry))
    categories.sums = arena.new_int64s(n_planes * most)
    categories.means = arena.new_doubles(most)
    categories.by_mean = arena.new_indices(most)
    categories.key = <uint32_t*>arena.allocate(most, sizeof(uint32_t))
    categories.left_sums = arena.new_int64s(n_planes * (max(most, <Py_ssize_t>MOST_SUBSETS) + LANES))
    return categories


cdef inline Categories* sum_categories(Splitter* splitter) noexcept nogil:
    """Replace the keys of the column, which leaves no row out, by the categories' numbers, and sum each one."""
    cdef Categories* categories = <Categories*>splitter.categories
    cdef uint32_t* number_of_rank = categories.number_of_rank
    cdef Entry* entries = splitter.column.entries
    cdef Py_ssize_t i, n = splitter.column.count, count = 0
    for i in range(n):
        categories.ranks[count] = entries[i]
        count += number_of_rank[key_of(entries[i])] == 0
        number_of_rank[key_of(entries[i])] = 1
    sort_entries(<Job>splitter.job, splitter.worker, categories.ranks, splitter.scratch, count)
    for i in range(count):
        number_of_rank[key_of(categories.ranks[i])] = i
    for i in range(n):
        entries[i] = make_entry(number_of_rank[key_of(entries[i])], i)
    for i in range(count):
        number_of_rank[key_of(categories.ranks[i])] = 0
    categories.count = count
    memset(categories.sums, 0, splitter.node.stats.n_planes * count * sizeof(int64_t))
    fill_histogram(&splitter.node.stats, Histogram(categories.sums, count, 0, 0, NULL), entries, n)
    return categories


cdef inline void order_by_mean(Categories* categories, Py_ssize_t slot) noexcept nogil:
    """By heapsort; equal means stay in order of rank."""
    cdef Py_ssize_t i, count = categories.count
    cdef double mean
    for i in range(count - 1, -1, -1):
        mean = <double>categories.sums[(1 + slot) * count + i] / categories.sums[i]
        sift_down(GREATEST_ON_TOP, categories.means, categories.by_mean, count, i, mean, i)
    for i in range(count, 1, -1):
        pop_top(GREATEST_ON_TOP, categories.means, categories.by_mean, i)


cdef inline Py_ssize_t next_heaviest(const NodeStats* node, Py_ssize_t last) noexcept nogil:
    """The slot after `last`, or the first after -1, by falling total and then by number."""
    cdef Py_ssize_t slot, found = -1
    cdef const double* totals = node.totals
    for slot in range(node.n_slots):
        if last < 0 or totals[slot] < totals[last] or (totals[slot] == totals[last] and slot > last):
            if found < 0 or totals[slot] > totals[found]:
                found = slot
    return found


cdef inline void try_prefixes(Splitter* splitter, Categories* categories) noexcept nogil:
    """For each output or heavy class, cut i sends left the i categories that have the lowest means there."""
    cdef const NodeStats* node = &splitter.node.stats
    cdef Py_ssize_t slot = -1, turn, plane, i, count = categories.count
    cdef Cuts cuts = Cuts(categories.left_sums, round_up(count, LANES), count - 1, NULL, 1, 1)
    cdef int64_t total
    for turn in range(min(node.n_slots, <Py_ssize_t>MOST_CLASS_ORDERS) if node.by_class else node.n_slots):
        slot = next_heaviest(node, slot) if node.by_class else turn
        if interrupted(splitter, node.n_planes * count):
            return
        order_by_mean(categories, slot)
        for plane in range(node.n_planes):
            total = 0
            for i in range(count):
                total += categories.sums[plane * count + categories.by_mean[i]]
                cuts.sums[plane * cuts.stride + i] = total
        splitter.order = slot
        try_cuts(splitter, &cuts)


cdef inline void try_subsets(Splitter* splitter, const Categories* categories) noexcept nogil:
    """Cut i sends left the categories whose bits are set in i. The last always goes right."""
    cdef Py_ssize_t plane, category, i, count = categories.count, n_subsets = 1 << (count - 1)
    cdef Cuts cuts = Cuts(categories.left_sums, round_up(n_subsets, LANES), n_subsets, NULL, 0, 1)
    cdef int64_t* sums
    cdef int64_t own
    for plane in range(splitter.node.stats.n_planes):
        sums = cuts.sums + plane * cuts.stride
        sums[0] = 0
        for category in range(count - 1):
            own = categories.sums[plane * count + category]
            for i in range(1 << category):
                sums[(1 << category) + i] = sums[i] + own
    splitter.order = ALL_SUBSETS
    try_cuts(splitter, &cuts)


cdef inline void search_categories(Splitter* splitter) noexcept nogil:
    """With one slot, the best subset is a prefix, unless a limit on leaves forbids it.

    See Fisher (1958), "On grouping for maximum homogeneity". In other nodes, prefixes are only a heuristic.
    """
    cdef const NodeStats* node = &splitter.node.stats
    cdef Categories* categories = sum_categories(splitter)
    cdef bint limited = splitter.rules.min_samples_leaf > 1 or splitter.rules.min_weight_leaf > 0
    limited |= node.criterion.impurity == Impurity.POISSON and node.has_zero  # it forbids a leaf of zeros
    cdef bint best_is_a_prefix = node.n_slots == 1 and not limited
    if best_is_a_prefix or categories.count > MOST_FOR_ALL_SUBSETS:
        try_prefixes(splitter, categories)
    else:
        try_subsets(splitter, categories)


cdef inline void relabel(Splitter* splitter, Py_ssize_t order, int64_t subset) noexcept nogil:
    """Give the column's categories keys from 1: their places in a slot's order, or 1 in the subset and 2 outside it."""
    cdef Categories* categories = sum_categories(splitter)
    cdef Column* column = &splitter.column
    cdef Py_ssize_t i
    if order == ALL_SUBSETS:
        for i in range(categories.count):
            categories.key[i] = 1 if subset >> i & 1 else 2
    else:
        order_by_mean(categories, order)
        for i in range(categories.count):
            categories.key[categories.by_mean[i]] = 1 + i
    for i in range(column.count):
        column.entries[i] = make_entry(categories.key[key_of(column.entries[i])], i)
