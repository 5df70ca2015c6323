"""NumPy's legacy shuffle, draw for draw, without its unpredictable branch."""

import numpy as np

from libc.stdint cimport uint32_t, uint64_t

from fastml._kernels.base.scalar cimport highest_bit

cdef enum:
    FEW = 1000  # items, for which NumPy's own loop costs no more than asking it for draws
    MOST_DRAWS = 1 << 16  # at once


def shuffle(order, random):
    """Leave the indices and the RandomState as `random.shuffle(order)` would.

    From the end, each item is swapped with one at or before it. That place is the low bits of a draw, which is rejected
    if it is too great. So every item that is left takes at least one draw, and so many can be asked for at once.
    """
    cdef Py_ssize_t[::1] items = order
    cdef const uint32_t[::1] draws
    cdef uint32_t[::1] places = np.empty(min(items.shape[0], <Py_ssize_t>MOST_DRAWS), np.uint32)
    cdef Py_ssize_t k, count, item, last = items.shape[0] - 1
    cdef uint64_t mask
    while FEW < last < 2**32:
        draws = random.randint(0, 2**32, min(last, <Py_ssize_t>MOST_DRAWS), np.uint32)
        mask = (<uint64_t>2 << highest_bit(last)) - 1
        count = 0
        k = 0
        while k < draws.shape[0]:
            while k < draws.shape[0] and <uint64_t>(last - count) > mask >> 1:
                places[count] = draws[k] & mask
                count += <Py_ssize_t>(draws[k] & mask) <= last - count
                k += 1
            mask >>= 1
        for k in range(count):
            item = items[places[k]]
            items[places[k]] = items[last - k]
            items[last - k] = item
        last -= count
    random.shuffle(order[:last + 1])
