# A node of a stored tree, as every grower writes it and the walker reads it.

from libc.stdint cimport int32_t, uint8_t


cdef enum:
    LEAF = -1  # as a child
    UNDEFINED = -2  # as a leaf's feature and threshold

cdef struct Node:
    double threshold  # a value that is at most this goes left; NaN in a categorical split
    int32_t children[2]  # left and right; they come after their parent
    int32_t feature
    uint8_t missing_left
