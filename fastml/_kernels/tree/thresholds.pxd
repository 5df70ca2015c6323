from fastml._kernels.tree.split cimport Splitter


cdef Py_ssize_t most_buckets(Py_ssize_t n_planes) noexcept
cdef Py_ssize_t table_size(Py_ssize_t n_planes) noexcept
cdef void search_thresholds(Splitter* splitter) noexcept nogil
