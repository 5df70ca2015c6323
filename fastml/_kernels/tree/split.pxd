# The search for one node's best split: its rules, its working memory, and how a candidate is offered.

from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t, uint64_t

from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.random cimport random_at
from fastml._kernels.tree.criterion cimport NodeStats
from fastml._kernels.tree.feature_matrix cimport Column, NodeRows
from fastml._kernels.tree.sort cimport DoubleBits, Entry


cdef enum:
    WORK_BETWEEN_POLLS = 1 << 19  # entries or sums, for Ctrl-C

cdef enum:  # the orders in which a feature's rows are cut; a categorical feature has also one for each slot, from 0
    MISSING_FIRST = -1
    MISSING_LAST = -2
    ALL_SUBSETS = -3

cdef struct SplitRules:
    bint random  # each feature offers one random cut, and not its best
    const uint8_t* categorical  # by feature
    const int8_t* monotonic  # by feature, 1 if predictions must rise with it and -1 if they must fall; or null
    Py_ssize_t most_categories  # of any feature, the missing values being one
    Py_ssize_t min_samples_leaf
    double min_weight_leaf

cdef struct Split:
    double score  # the rounded gain, in the node's units; negative until a split is found
    uint64_t priority  # breaks ties between features
    double gain  # in the node's units
    Py_ssize_t feature
    Py_ssize_t imbalance  # breaks ties within a feature, before the order and the cut
    Py_ssize_t order
    int64_t cut  # keys up to this go left; for ALL_SUBSETS, the set of the categories that do
    double middle  # under a monotonic constraint, the value that parts the children's predictions

# What is known of a node while it is searched. Threads that share its features only read this.
cdef struct OpenNode:
    NodeRows rows
    NodeStats stats
    uint64_t seed
    double ceiling  # a score that no split can pass, but for rounding
    double lower, upper  # its predictions must lie within these
    uint32_t* target_order  # for the absolute error: (n_outputs, stats.stride), the items by rising target
    uint32_t* target_place  # the same shape, by item: its place in that order, from 1
    int64_t* target_steps  # the same shape, in that order: from the median, in 2^-62 of the unit

# One thread's best split of a node so far, and its working memory.
cdef struct Splitter:
    SplitRules rules
    const OpenNode* node
    Split best
    Py_ssize_t feature, order  # being tried
    Py_ssize_t marked_feature  # that of the random cut whose sides are in `scratch`, or -1
    double marked_threshold
    bint varied  # whether any feature that was tried has several values
    Column column
    Entry* scratch  # as long as the column
    double* values  # as long as the column; only for random cuts and medians
    int64_t* table  # sums by plane and cut; a search within a search uses what lies beyond its caller's
    Py_ssize_t most_buckets
    int64_t* ends  # (planes, 2)
    double* gains  # by cut
    void* categories  # the working memory of categories.pxd, and of medians.pyx
    void* medians
    void* job  # to ask whether to give up, as this worker
    int worker
    Py_ssize_t work_since_poll


cdef inline bint has_split(const Splitter* splitter) noexcept nogil:
    return splitter.best.score >= 0


cdef inline double wanted_gain(const Splitter* splitter) noexcept nogil:
    """A gain below this cannot tie with the best."""
    return splitter.best.score * (1 - 1e-9)


cdef inline double rounded_gain(double gain) noexcept nogil:
    """To 36 bits, so that gains which differ only by rounding tie."""
    cdef DoubleBits bits
    bits.real = gain
    bits.word = (bits.word + 0x8000) >> 16 << 16
    return bits.real


cdef inline bint beats(const Split* split, const Split* other) noexcept nogil:
    """A total order, so the winner does not depend on which thread saw what, or when."""
    if split.score != other.score:
        return split.score > other.score
    if split.feature != other.feature:
        return split.priority > other.priority
    if split.imbalance != other.imbalance:
        return split.imbalance < other.imbalance
    return split.order < other.order if split.order != other.order else split.cut < other.cut


cdef inline uint64_t priority_of(const Splitter* splitter) noexcept nogil:
    return random_at(splitter.node.seed, splitter.feature)


cdef inline bint is_beaten(const Splitter* splitter) noexcept nogil:
    """Whether the feature could at best tie with a perfect split, and would lose the tie."""
    return splitter.best.score == splitter.node.ceiling and priority_of(splitter) < splitter.best.priority


cdef inline int direction(const Splitter* splitter) noexcept nogil:
    return splitter.rules.monotonic[splitter.feature] if splitter.rules.monotonic else 0


cdef inline void offer(
    Splitter* splitter, int64_t cut, double gain, Py_ssize_t imbalance, double left, double right
) noexcept nogil:
    """Keep this cut if it is the best. The sides' predictions matter only if the feature has a `direction`."""
    cdef const OpenNode* node = splitter.node
    cdef int sign = direction(splitter)
    if sign and (sign * (right - left) < 0 or min(left, right) < node.lower or max(left, right) > node.upper):
        return
    cdef Split split = Split(
        min(rounded_gain(gain), node.ceiling), priority_of(splitter), gain, splitter.feature, imbalance,
        splitter.order, cut, (left + right) / 2,
    )
    if beats(&split, &splitter.best):
        splitter.best = split


cdef inline bint interrupted(Splitter* splitter, Py_ssize_t work) noexcept nogil:
    """Count some work, and look for Ctrl-C after much. Once true, it stays so."""
    splitter.work_since_poll += work
    if splitter.work_since_poll < WORK_BETWEEN_POLLS:
        return False
    if (<Job>splitter.job).cancelled(splitter.worker):
        return True
    splitter.work_since_poll = 0
    return False
