from libc.stdint cimport uint32_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.tree.split cimport OpenNode, Splitter


cdef int init_medians(Splitter* splitter, OpenNode* node, Arena arena, Py_ssize_t n_rows) except -1
cdef void order_targets(Splitter* splitter, const uint32_t* rows, Py_ssize_t count, Py_ssize_t output) noexcept nogil
cdef void open_medians(Splitter* splitter, OpenNode* node) noexcept nogil
cdef void search_medians(Splitter* splitter) noexcept nogil
