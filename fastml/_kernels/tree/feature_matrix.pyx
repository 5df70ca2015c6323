"""X as a grower reads it: one feature of one node at a time. It is ranked once, and then shared by all the trees."""

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.tree.sort cimport Entry


cdef class FeatureMatrix(Arena):
    """The base of `dense_features` and `sparse_features`. There are fewer than 2^30 rows."""

    cdef int init_node_rows(self, NodeRows* node, Arena arena, Py_ssize_t max_features) except -1:
        """Make room for `open_node`, in a zeroed `node`."""
        return 0

    cdef void open_node(self, NodeRows* node) noexcept nogil:
        """Prepare to read the node's rows. Any thread may then read them."""

    cdef void read_ranks(self, const NodeRows* node, Py_ssize_t feature, Column* column) noexcept nogil:
        """Fill the column, whose `entries` have room for one more than the node's rows."""

    cdef Py_ssize_t read_values(
        self, const NodeRows* node, Py_ssize_t feature, double* values, Entry* entries
    ) noexcept nogil:
        """Write the values by rising item, and count them. If zeros are left out, `entries` get the others' items."""
        return 0

    cdef double value_at(self, Py_ssize_t row, Py_ssize_t feature) noexcept nogil:
        """Of USUAL_ROW, or of a row that `read_ranks` does not leave out."""
        return 0

    cdef void prefetch_value(self, Py_ssize_t row, Py_ssize_t feature) noexcept nogil:
        pass
