from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.scalar cimport CACHE_LINE
from fastml._kernels.tree.criterion cimport Criterion
from fastml._kernels.tree.feature_matrix cimport FeatureMatrix
from fastml._kernels.tree.growing_node cimport GrowingNode, GrownTree
from fastml._kernels.tree.skew_heap cimport SkewLink
from fastml._kernels.tree.split cimport OpenNode, SplitRules, Splitter


cdef struct Limits:
    Py_ssize_t max_depth, min_samples_split, max_features, max_leaves
    double min_gain

cdef struct GrowerWorkspace:  # one thread's
    Splitter splitter
    OpenNode node
    int32_t* features  # (d,), to draw from, and in order between uses
    Py_ssize_t next_node, n_claimed  # its unused nodes
    char padding[<Py_ssize_t>CACHE_LINE]


cdef class Grower(Job):
    cdef FeatureMatrix X
    cdef Limits limits
    cdef GrowerWorkspace* workspaces  # by worker
    cdef uint32_t* rows  # with each node's side by side, and rising
    cdef GrownTree tree
    cdef int64_t n_nodes
    cdef Py_ssize_t largest_subtree  # the most rows that one thread takes alone
    cdef SkewLink* links  # by node
    cdef int32_t* subtrees  # their roots
    cdef const int32_t* shared_features  # those that the threads are sharing
    cdef Py_ssize_t n_shared, features_per_chunk

    cdef int prepare(self, Criterion criterion, SplitRules rules, Py_ssize_t most_rows) except -1
    cdef int grow(self, Py_ssize_t n_rows, uint64_t seed, double min_weight_leaf) except -1 nogil
