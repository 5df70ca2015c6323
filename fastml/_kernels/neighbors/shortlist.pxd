# A row's candidates from a filter, which bounds each key from below and above.
#
# At least k columns are no farther than the k-th least upper bound. So a column whose lower bound is beyond it cannot
# be among the k nearest, and only the others need measuring. Those k go first, since their true keys rule out many
# more. This is the search of the VA-file: Weber, Schek and Blott (1998), "A quantitative analysis and performance study
# for similarity-search methods in high-dimensional spaces".

from libc.math cimport INFINITY

from fastml._kernels.distance.metric_kernel cimport Finish
from fastml._kernels.neighbors.filters cimport Bounds
from fastml._kernels.neighbors.pair_rule cimport PairRule, transform_one
from fastml._kernels.neighbors.top_k cimport Nearest, begin, offer


cdef struct Shortlist:
    Nearest least_uppers  # the k least upper bounds so far
    Py_ssize_t count
    Py_ssize_t* columns  # (capacity,)
    Bounds* bounds  # (capacity,)


cdef inline void clear_shortlist(Shortlist* shortlist, Py_ssize_t k) noexcept nogil:
    cdef Nearest* bounds = &shortlist.least_uppers
    begin(bounds, bounds.distances, bounds.indices, k, INFINITY, Finish.SAME)
    shortlist.count = 0


cdef inline double shortlist_limit(const Shortlist* shortlist, const Nearest* best) noexcept nogil:
    """The greatest key that could still be among the k nearest, given the `best` of the columns measured so far."""
    return min(best.limit, shortlist.least_uppers.limit)


cdef inline void add_candidate(
    Shortlist* shortlist, const Nearest* best, PairRule rule, Bounds bounds, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    """List a column unless its bounds rule it out."""
    cdef double lower = transform_one(rule.kind, rule, bounds.lower, row, column)
    if lower <= shortlist_limit(shortlist, best):
        bounds = Bounds(lower, transform_one(rule.kind, rule, bounds.upper, row, column))
        if best.k:
            offer(&shortlist.least_uppers, bounds.upper, column)
        shortlist.columns[shortlist.count] = column
        shortlist.bounds[shortlist.count] = bounds
        shortlist.count += 1


cdef inline void prune_shortlist(Shortlist* shortlist, const Nearest* best) noexcept nogil:
    """Drop the columns that later ones have ruled out."""
    cdef double limit = shortlist_limit(shortlist, best)
    cdef Py_ssize_t j, n_kept = 0
    for j in range(shortlist.count):
        shortlist.columns[n_kept] = shortlist.columns[j]
        shortlist.bounds[n_kept] = shortlist.bounds[j]
        n_kept += shortlist.bounds[j].lower <= limit
    shortlist.count = n_kept
