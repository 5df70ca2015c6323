"""The thresholds between a feature's bins, from its sorted values.

Few values get a bin each, and many are cut at quantiles. A heavy value, one that would fill several bins, counts for
just one, so that the others get the rest.
"""

from libc.math cimport INFINITY

import numpy as np

cdef double ROUNDING = 1e-9  # of a bin's weight: a sum this near to a quantile meets it

cdef struct Tally:  # distinct values, rising
    double* values
    double* weights
    Py_ssize_t count


cdef inline void enter(Tally* tally, double value, double weight) noexcept nogil:
    if tally.count and tally.values[tally.count - 1] == value:
        tally.weights[tally.count - 1] += weight
    else:
        tally.values[tally.count] = value
        tally.weights[tally.count] = weight
        tally.count += 1


cdef inline double midway(const Tally* tally, Py_ssize_t i) noexcept nogil:
    """Between value i and the next. No float lies between two adjacent ones."""
    cdef double low = tally.values[i], high = tally.values[i + 1], middle = low / 2 + high / 2
    return middle if low <= middle < high else low


cdef double bin_weight(const Tally* tally, int n_bins, int* n_heavy) noexcept nogil:
    """The share s for which the weights, each cut down to s at most, sum to n_bins s."""
    cdef double share = INFINITY, light
    cdef int heavy
    cdef Py_ssize_t i
    n_heavy[0] = -1
    while True:
        light = 0
        heavy = 0
        for i in range(tally.count):
            if tally.weights[i] > share * (1 + ROUNDING):
                heavy += 1
            else:
                light += tally.weights[i]
        if heavy <= n_heavy[0] or heavy >= n_bins:
            return share
        n_heavy[0] = heavy
        share = light / (n_bins - heavy)


cdef Py_ssize_t cut(const Tally* tally, int n_bins, double* thresholds) noexcept nogil:
    """Write the thresholds, and return how many there are."""
    cdef Py_ssize_t i, n_cuts = 0
    if tally.count <= n_bins:
        for i in range(tally.count - 1):
            thresholds[i] = midway(tally, i)
        return max(tally.count - 1, 0)
    cdef int n_heavy
    cdef double share = bin_weight(tally, n_bins, &n_heavy), slack = share * ROUNDING
    cdef double excess = -share  # of the weight so far over the next quantile
    cdef bint is_heavy, can_move = False
    for i in range(tally.count - 1):
        is_heavy = tally.weights[i] > share + slack
        excess += share if is_heavy else tally.weights[i]
        if excess < -slack or n_cuts == n_bins - 1:
            continue
        if is_heavy and can_move:  # the light values just below it join the bin before
            thresholds[n_cuts - 1] = midway(tally, i - 1)
        thresholds[n_cuts] = midway(tally, i) if n_heavy or excess <= slack else tally.values[i]
        n_cuts += 1
        excess -= share
        can_move = not is_heavy
    return n_cuts


def cut_columns(const double[::1] values, const double[::1] weights, const Py_ssize_t[::1] starts, zeros, int max_bins):
    """(thresholds, their number in each column, its values other than zero, whether any is missing).

    Column c is `values[starts[c] : starts[c + 1]]`, sorted with NaN last, and further zeros that weigh `zeros[c]`.
    `weights` may be None. Each column's thresholds end with infinity.
    """
    cdef Py_ssize_t n_columns = len(starts) - 1, column, i, n_written = 0
    lengths = np.diff(starts)
    results = (
        np.empty(np.minimum(lengths + 1, max_bins).sum()),
        np.empty(n_columns, np.intp),
        np.empty(n_columns, np.intp),
        np.zeros(n_columns, np.intp),
    )
    cdef double[::1] thresholds = results[0], room = np.empty(2 * (lengths.max(initial=0) + 1))
    cdef Py_ssize_t[::1] n_bins = results[1], n_nonzero = results[2], has_missing = results[3]
    cdef const double[::1] zero_weights = zeros
    cdef Tally tally = Tally(&room[0], &room[len(room) // 2], 0)
    cdef bint weighted = weights is not None
    cdef double zero_weight
    cdef Py_ssize_t n_zeros
    with nogil:
        for column in range(n_columns):
            tally.count = n_zeros = 0
            zero_weight = zero_weights[column]
            for i in range(starts[column], starts[column + 1]):
                if values[i] != values[i]:
                    has_missing[column] = True
                    break
                if zero_weight > 0 and values[i] > 0:
                    enter(&tally, 0, zero_weight)
                    zero_weight = 0
                enter(&tally, values[i], weights[i] if weighted else 1)
                n_zeros += values[i] == 0
            if zero_weight > 0:
                enter(&tally, 0, zero_weight)
            n_nonzero[column] = starts[column + 1] - starts[column] - n_zeros
            n_bins[column] = cut(&tally, max_bins, &thresholds[n_written]) + 1
            n_written += n_bins[column]
            thresholds[n_written - 1] = INFINITY
    return results[0][:n_written], results[1], results[2], results[3].astype(bool)
