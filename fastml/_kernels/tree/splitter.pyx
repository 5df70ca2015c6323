"""The seam between a grower and the searches: it tries one feature of a node, and later says where each row goes.

A splitter proposes cuts, as keys for the rows: their ranks, the order of their categories, or the sides of a random
cut. The criterion's search then finds the best cut among those keys.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport UINT64_MAX, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from fastml._kernels.base.pool cimport Job
from fastml._kernels.tree.categories cimport MOST_SUBSETS, new_categories, relabel, search_categories
from fastml._kernels.tree.criterion cimport Criterion, Impurity, NodeStats, most_planes
from fastml._kernels.tree.feature_matrix cimport MISSING, USUAL_ROW, Column, FeatureMatrix
from fastml._kernels.tree.growing_node cimport Threshold
from fastml._kernels.tree.medians cimport search_medians
from fastml._kernels.tree.random_cuts cimport RandomCut, draw_cut, goes_right, label_sides, try_complete_cut
from fastml._kernels.tree.sort cimport Entry, item_of, key_of, make_entry
from fastml._kernels.tree.split cimport (
    ALL_SUBSETS, MISSING_FIRST, MISSING_LAST, Split, SplitRules, Splitter, has_split, interrupted, is_beaten
)
from fastml._kernels.tree.thresholds cimport most_buckets, search_thresholds, table_size


cdef int init_splitter(
    Splitter* splitter, Job job, int worker, SplitRules rules, const Criterion* criterion, Py_ssize_t n_rows
) except -1:
    cdef Py_ssize_t n_planes = most_planes(criterion)
    cdef Py_ssize_t n_scratch = n_rows
    if rules.random and criterion.impurity != Impurity.ABSOLUTE_ERROR:  # only the sides, and a list of categories
        n_scratch = n_rows // sizeof(Entry) + rules.most_categories
    splitter.rules = rules
    splitter.column.entries = <Entry*>job.allocate(n_rows + 1, sizeof(Entry))
    splitter.scratch = <Entry*>job.allocate(n_scratch + 1, sizeof(Entry))
    if rules.random or criterion.impurity == Impurity.ABSOLUTE_ERROR:
        splitter.values = job.new_padded_doubles(n_rows + 1)
    splitter.most_buckets = most_buckets(n_planes)
    splitter.table = job.new_int64s(table_size(n_planes))
    splitter.ends = job.new_int64s(2 * n_planes)
    splitter.gains = job.new_padded_doubles(max(splitter.most_buckets, rules.most_categories, <Py_ssize_t>MOST_SUBSETS))
    if rules.most_categories:
        splitter.categories = new_categories(job, rules.most_categories, n_planes)
    splitter.job = <void*>job
    splitter.worker = worker
    return 0


cdef inline bint by_medians(const Splitter* splitter) noexcept nogil:
    return splitter.node.stats.criterion.impurity == Impurity.ABSOLUTE_ERROR


cdef inline void search(Splitter* splitter, Py_ssize_t order) noexcept nogil:
    splitter.order = order
    if by_medians(splitter):
        search_medians(splitter)
    else:
        search_thresholds(splitter)


cdef void try_feature(Splitter* splitter, FeatureMatrix X, Py_ssize_t feature) noexcept nogil:
    """Improve `splitter.best` with this feature, if it can."""
    splitter.feature = feature
    if is_beaten(splitter):
        return
    if interrupted(splitter, splitter.node.rows.count):
        splitter.varied = True  # so that no more are drawn
    elif splitter.rules.random:
        try_random_cut(splitter, X)
    else:
        try_best_cut(splitter, X)


cdef inline void try_best_cut(Splitter* splitter, FeatureMatrix X) noexcept nogil:
    cdef Column* column = &splitter.column
    cdef Py_ssize_t slot
    X.read_ranks(&splitter.node.rows, splitter.feature, column)
    if column.least == column.greatest:
        return
    splitter.varied = True
    if not splitter.rules.categorical[splitter.feature]:
        search(splitter, MISSING_LAST)
        if column.least == MISSING:
            X.read_ranks(&splitter.node.rows, splitter.feature, column)
            search(splitter, MISSING_FIRST)
    elif not by_medians(splitter):
        search_categories(splitter)
    else:
        for slot in range(splitter.node.stats.n_slots):
            X.read_ranks(&splitter.node.rows, splitter.feature, column)
            relabel(splitter, slot, 0)
            search(splitter, slot)


cdef inline void try_random_cut(Splitter* splitter, FeatureMatrix X) noexcept nogil:
    cdef const NodeStats* node = &splitter.node.stats
    cdef RandomCut cut = draw_cut(splitter, X, splitter.feature)
    if not cut.varies:
        return
    splitter.varied = True
    if node.n_planes == 2 and cut.count == node.n_rows and not (cut.has_missing or by_medians(splitter)):
        try_complete_cut(splitter, cut.threshold)
        if has_split(splitter) and splitter.best.feature == splitter.feature:  # cheaper than reading it again
            mark_sides(splitter, cut)
            splitter.marked_feature, splitter.marked_threshold = splitter.feature, cut.threshold
    else:
        label_sides(splitter, cut)
        search(splitter, MISSING_LAST)


cdef Sides find_sides(Splitter* splitter, FeatureMatrix X) noexcept nogil:
    cdef Sides sides
    if splitter.rules.random:
        sides = random_sides(splitter, X)
    elif splitter.rules.categorical[splitter.best.feature]:
        sides = category_sides(splitter, X)
    else:
        sides = threshold_sides(splitter, X)
    if splitter.rules.categorical[splitter.best.feature]:
        sides.threshold = known(NAN)
    return sides


cdef inline Sides random_sides(Splitter* splitter, FeatureMatrix X) noexcept nogil:
    if splitter.marked_feature == splitter.best.feature:
        return Sides(<uint8_t*>splitter.scratch, known(splitter.marked_threshold), NONE_MISSING)
    cdef RandomCut cut = draw_cut(splitter, X, splitter.best.feature)
    cdef MissingSide missing = <MissingSide>cut.missing_left if cut.has_missing else NONE_MISSING
    mark_sides(splitter, cut)
    return Sides(<uint8_t*>splitter.scratch, known(cut.threshold), missing)


cdef inline void mark_sides(Splitter* splitter, RandomCut cut) noexcept nogil:
    cdef uint8_t* right = <uint8_t*>splitter.scratch
    cdef const double* values = splitter.values
    cdef Py_ssize_t i
    if cut.count == splitter.node.rows.count:
        for i in range(cut.count):
            right[i] = goes_right(&cut, values[i])
    else:
        memset(right, goes_right(&cut, 0), splitter.node.rows.count)
        for i in range(cut.count):
            right[item_of(splitter.column.entries[i])] = goes_right(&cut, values[i])


cdef Sides category_sides(Splitter* splitter, FeatureMatrix X) noexcept nogil:
    cdef const Split* best = &splitter.best
    cdef Column* column = &splitter.column
    cdef uint8_t* right = <uint8_t*>splitter.scratch
    cdef uint32_t cut = 1 if best.order == ALL_SUBSETS else best.cut
    cdef Py_ssize_t i, missing_item = 0
    X.read_ranks(&splitter.node.rows, best.feature, column)
    while key_of(column.entries[missing_item]) != column.least:
        missing_item += 1
    relabel(splitter, best.order, best.cut)
    for i in range(column.count):
        right[i] = key_of(column.entries[i]) > cut
    if column.least != MISSING:
        return Sides(right, known(NAN), NONE_MISSING)
    return Sides(right, known(NAN), MISSING_RIGHT if right[missing_item] else MISSING_LEFT)


cdef inline Sides threshold_sides(Splitter* splitter, FeatureMatrix X) noexcept nogil:
    """Less the first key above the cut, an entry wraps round if it goes left. So the two extremes lie at the cut."""
    cdef const Split* best = &splitter.best
    cdef Column* column = &splitter.column
    cdef uint8_t* right = <uint8_t*>splitter.scratch
    cdef uint64_t origin = make_entry(best.cut + 1, 0), offset, above = UINT64_MAX, below = 0
    cdef uint32_t cut = best.cut, n_rows = splitter.node.rows.count
    cdef bint missing_right = best.order == MISSING_LAST
    cdef Py_ssize_t i
    cdef Entry entry
    X.read_ranks(&splitter.node.rows, best.feature, column)
    cdef const Entry* entries = column.entries
    if column.count < n_rows:  # the item after the last stands for the usual rows
        memset(right, column.usual > cut, n_rows)
        above = below = make_entry(column.usual, n_rows) - origin
    for i in range(column.count):
        entry = entries[i]
        right[item_of(entry)] = <uint32_t>(key_of(entry) - missing_right) > <uint32_t>(cut - missing_right)
        offset = entry - origin
        above, below = min(above, offset), max(below, offset)
    cdef Sides sides = Sides(right, known(INFINITY), NONE_MISSING)  # which parts the missing values from all others
    if column.least == MISSING:
        sides.missing = MISSING_RIGHT if missing_right else MISSING_LEFT
    if cut < column.greatest:
        sides.threshold = Threshold(0, row_of(splitter, item_of(below)), row_of(splitter, item_of(above)))
    return sides


cdef inline uint32_t row_of(const Splitter* splitter, Py_ssize_t item) noexcept nogil:
    return USUAL_ROW if item == splitter.node.rows.count else splitter.node.rows.rows[item]


cdef inline Threshold known(double value) noexcept nogil:
    return Threshold(value, 0, 0)
