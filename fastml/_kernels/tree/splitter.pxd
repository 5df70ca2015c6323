from libc.stdint cimport uint8_t

from fastml._kernels.base.pool cimport Job
from fastml._kernels.tree.criterion cimport Criterion
from fastml._kernels.tree.feature_matrix cimport FeatureMatrix
from fastml._kernels.tree.growing_node cimport Threshold
from fastml._kernels.tree.split cimport OpenNode, SplitRules, Splitter


cdef enum MissingSide:
    MISSING_RIGHT
    MISSING_LEFT
    NONE_MISSING

cdef struct Sides:  # of the best split
    const uint8_t* goes_right  # by item; it lasts until the splitter is used again
    Threshold threshold
    MissingSide missing


cdef int init_splitter(
    Splitter* splitter, Job job, int worker, SplitRules rules, const Criterion* criterion, Py_ssize_t n_rows
) except -1
cdef void try_feature(Splitter* splitter, FeatureMatrix X, Py_ssize_t feature) noexcept nogil
cdef Sides find_sides(Splitter* splitter, FeatureMatrix X) noexcept nogil


cdef inline void reset_splitter(Splitter* splitter, const OpenNode* node) noexcept nogil:
    """Forget the best split, to search this node."""
    splitter.node = node
    splitter.best.score = -1
    splitter.marked_feature = -1
    splitter.varied = False
