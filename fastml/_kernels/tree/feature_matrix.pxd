from libc.stdint cimport int32_t, uint32_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.tree.sort cimport Entry


cdef enum:
    MISSING = 0  # the rank of NaN; values have ranks from 1, which rise with them
    NO_RANK = 0x7FFFFFFF
    USUAL_ROW = 0x7FFFFFFF  # stands for any row that holds the usual value

cdef struct EntryLink:  # a sparse node's entries of one feature form a list
    uint32_t entry, item
    uint32_t next

# The rows of the node that is being split. An item is a place among them.
cdef struct NodeRows:
    const uint32_t* rows
    Py_ssize_t count
    # The rest is for sparse X, and set by `open_node`.
    const int32_t* features  # those with an entry here, or null if they are not known
    Py_ssize_t n_features
    uint32_t* item_of_row  # (n,), right for the node's rows, and only if `features` is null
    uint32_t* first_link  # (d,), and 0 for none
    EntryLink* links
    int32_t* listed  # holds the features
    Py_ssize_t most_links

# One feature in a node: its rows' ranks and items, by rising item. Rows that hold the feature's usual value, such as
# the zeros of images, counts and indicators, may be left out.
cdef struct Column:
    Entry* entries
    Py_ssize_t count
    uint32_t usual  # the rank of those left out
    uint32_t least, greatest  # of all the rows' ranks


cdef class FeatureMatrix(Arena):
    cdef Py_ssize_t n, d

    cdef int init_node_rows(self, NodeRows* node, Arena arena, Py_ssize_t max_features) except -1
    cdef void open_node(self, NodeRows* node) noexcept nogil
    cdef void read_ranks(self, const NodeRows* node, Py_ssize_t feature, Column* column) noexcept nogil
    cdef Py_ssize_t read_values(
        self, const NodeRows* node, Py_ssize_t feature, double* values, Entry* entries
    ) noexcept nogil
    cdef double value_at(self, Py_ssize_t row, Py_ssize_t feature) noexcept nogil
    cdef void prefetch_value(self, Py_ssize_t row, Py_ssize_t feature) noexcept nogil
