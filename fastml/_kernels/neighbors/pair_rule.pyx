"""Rules for pairs: which columns count as a row's neighbours, and by what they are ranked."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from fastml._kernels.base.arena cimport Arena


cdef class PairRule(Arena):
    """Under this, the plain rule, every pair counts and is ranked by the tile's key.

    A rule has three parts, which the searches apply without knowing which rule it is:

    - The mask drops pairs: those in one group, those beyond the row's ceiling, and those that are barred.
    - The transform maps a pair's key and its two points' weights to the key by which it is ranked.
    - The bound on a tree's node gives the node a group and a weight that stand for all its points.

    Groups and weights, together called tags, are for a search of points among themselves. Their owner may change them
    between searches, and then calls the search's `update_tags` or `update_point`. Ceilings may change without notice.

    A new rule supplies a subclass here, which allocates its tags, and in pair_rule.pxd a `RuleKind`, its traits and its
    line in `specialise`. If it has weights, it also supplies its case of `transform`, of `node_weight` and, unless the
    transform never lowers a key, of `cutoff_for`.
    """

    def __cinit__(self):
        self.kind = PLAIN

    cdef double* new_tags(self, Py_ssize_t n, double value) except NULL:
        cdef double* tags = self.new_doubles(n + TAG_PADDING)
        cdef Py_ssize_t i
        for i in range(n + TAG_PADDING):
            tags[i] = value
        return tags


cdef class WithinRadii(PairRule):
    """Only columns within the row's radius count. `radii` is (n_rows,), and is read in place."""

    def __init__(self, const double[::1] radii not None):
        self.keep_alive(radii)
        self.ceilings = <double*>&radii[0]


cdef class BarredPairs(PairRule):
    """Row i passes over columns[starts[i] : starts[i + 1]], which rise. Only a search by brute force can apply it."""

    def __init__(self, const int64_t[::1] starts not None, const int32_t[::1] columns not None):
        self.keep_alive(starts)
        self.keep_alive(columns)
        self.barred_starts = &starts[0]
        if columns.shape[0]:
            self.barred = &columns[0]


cdef class OtherGroups(PairRule):
    """Only columns of other groups count. Each of the n points starts in a group of its own, with no ceiling."""

    def __init__(self, Py_ssize_t n):
        cdef Py_ssize_t i
        self.kind = OTHER_GROUPS
        self.ceilings = self.new_tags(n, INFINITY)
        self.groups = self.new_tags(n, MIXED)
        for i in range(n):
            self.groups[i] = i


cdef class MutualReachability(OtherGroups):
    """`OtherGroups`, with each key raised to the weight of either point. `weights` is (n,), and holds keys.

    Many keys then tie. Ties fall in a fixed order, but not always to the lowest index.
    """

    def __init__(self, const double[::1] weights not None):
        cdef Py_ssize_t i, n = weights.shape[0]
        super().__init__(n)
        self.kind = REACHABILITY
        self.weights = self.new_tags(n, 0)
        for i in range(n):
            self.weights[i] = weights[i]


cdef class WardRule(PairRule):
    """A key is divided by the sum of its two points' weights, which start at 1/2. A weight of NaN removes a point.

    With the weight 1 / (2 |A|) for the centre of each cluster A, a squared Euclidean key becomes Ward's
    2 |A| |B| / (|A| + |B|) |a - b|^2. Ties fall in a fixed order, but not always to the lowest index.
    """

    def __init__(self, Py_ssize_t n):
        self.kind = WARD
        self.weights = self.new_tags(n, 0.5)
