# The upper and lower bounds of Yinyang k-means, their update, and the global and group filters.
#
# The centres are in groups. For a point x whose label is a, and each group G, a round leaves
#
#     upper(x) >= d(x, a)        lower(x, G) <= d(x, c) for every centre c in G other than a.
#
# With one group these are Hamerly's two bounds. They are float32, rounded outward, in a unit near the data's size.
# yinyang.pyx has the references.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memset

from fastml._kernels.base.narrow cimport list_at_most


cdef enum:
    FILTER_PADDING = 64  # `list_at_most` reads up to a multiple of this
    MOST_BATCH = 16  # points that a scan takes together


cdef struct CentreBounds:
    Py_ssize_t n, k, n_groups
    double per_unit  # a distance times this is in the bounds' unit
    int32_t* group_of  # (k,)
    float* upper  # (n,)
    float* lower  # (n_groups, n)
    float* drift  # (k,): at least how far each centre has moved since the last round
    float* group_drift  # (n_groups,): the greatest drift in each group


cdef struct TwoNearest:  # what a scan of one group finds for each of a batch of points
    int32_t places[MOST_BATCH]  # in the group, of the centre that seems nearest
    float low[MOST_BATCH]  # bounds on the distance to it. No other is nearer than `low`, either.
    float high[MOST_BATCH]
    float second_low[MOST_BATCH]  # no other is nearer than this


cdef inline float rounded_up(double value) noexcept nogil:
    return <float>(value * (1 + 2.0 ** -22) + 2.0 ** -126)


cdef inline float as_upper_bound(const CentreBounds* bounds, double distance) noexcept nogil:
    return rounded_up(distance * bounds.per_unit)


cdef inline float* lower_bounds(const CentreBounds* bounds, Py_ssize_t group) noexcept nogil:
    return bounds.lower + group * bounds.n


cdef inline void add_drift(CentreBounds* bounds, Py_ssize_t centre, double distance) noexcept nogil:
    bounds.drift[centre] = rounded_up(bounds.drift[centre] + distance * bounds.per_unit)


cdef inline void find_group_drift(CentreBounds* bounds) noexcept nogil:
    cdef Py_ssize_t centre, group
    memset(bounds.group_drift, 0, bounds.n_groups * sizeof(float))
    for centre in range(bounds.k):
        group = bounds.group_of[centre]
        bounds.group_drift[group] = max(bounds.group_drift[group], bounds.drift[centre])


cdef inline void clear_drift(CentreBounds* bounds) noexcept nogil:
    memset(bounds.drift, 0, bounds.k * sizeof(float))


cdef inline void reset_bounds(CentreBounds* bounds, Py_ssize_t top, Py_ssize_t count) noexcept nogil:
    """Give `count` rows from `top` bounds that say nothing, so that they pass every filter."""
    cdef float* upper = bounds.upper + top
    cdef Py_ssize_t i, group
    for i in range(count):
        upper[i] = INFINITY
    for group in range(bounds.n_groups):
        memset(lower_bounds(bounds, group) + top, 0, count * sizeof(float))


cdef inline void update_bounds(
    CentreBounds* bounds, const int32_t* labels, Py_ssize_t top, Py_ssize_t count
) noexcept nogil:
    """Make the bounds of `count` rows from `top` hold for the centres as they have moved. `labels` is (n,)."""
    cdef float round_up = 1 + 2.0 ** -22, round_down = 1 - 2.0 ** -22, group_drift
    cdef const float* drift = bounds.drift
    cdef float* upper = bounds.upper + top
    cdef float* lower
    cdef Py_ssize_t i, group
    # By the triangle inequality, d(x, a) <= upper(x) + drift(a)
    for i in range(count):
        upper[i] = (upper[i] + drift[labels[top + i]]) * round_up
    # and d(x, c) >= lower(x, G) - drift(c) >= lower(x, G) - the greatest drift in G.
    for group in range(bounds.n_groups):
        lower = lower_bounds(bounds, group) + top
        group_drift = bounds.group_drift[group]
        for i in range(count):
            lower[i] = (lower[i] - group_drift) * round_down


cdef inline Py_ssize_t global_filter(
    const CentreBounds* bounds, Py_ssize_t top, Py_ssize_t count, float* least_lower, Py_ssize_t* passed
) noexcept nogil:
    """A point keeps its label if upper(x) < lower(x, G) for every G. List the other rows, and return how many.

    `least_lower`, (count,), is working space.
    """
    cdef const float* least = lower_bounds(bounds, 0) + top
    cdef const float* lower
    cdef Py_ssize_t i, group
    for group in range(1, bounds.n_groups):
        lower = lower_bounds(bounds, group) + top
        for i in range(count):
            least_lower[i] = min(least[i], lower[i])
        least = least_lower
    return list_at_most(least, bounds.upper + top, count, top, passed)


cdef inline Py_ssize_t group_filter(
    const CentreBounds* bounds, Py_ssize_t group, Py_ssize_t top, Py_ssize_t count, Py_ssize_t* passed
) noexcept nogil:
    """No other centre of G is a point's nearest if upper(x) < lower(x, G). List the other rows, and return how many."""
    return list_at_most(lower_bounds(bounds, group) + top, bounds.upper + top, count, top, passed)
