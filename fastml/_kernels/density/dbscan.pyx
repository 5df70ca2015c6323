"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996) in three scans of the pairs within eps, none of which keeps them.

The first weighs each point's neighbours until it is known to be a core. The second joins cores that are neighbours,
and passes over every node whose cores are already joined to the leaf in hand. The third gives each other point the
lowest label among the cores near it. Clusters are numbered by their first cores, as the classical search finds them.
"""

import numpy as np

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX

from fastml._kernels.base.pool cimport Task
from fastml._kernels.base.scalar cimport ceil_div, count_bits, lowest_bit
from fastml._kernels.density.shared_sets cimport RELAXED, shared_get, shared_root, shared_set, unite
from fastml._kernels.neighbors.kdtree cimport FAN, LEAF, MOST_LEVELS
from fastml._kernels.neighbors.near_pairs cimport Members, NearPairs, PairReader

cdef enum:
    CHUNK = 256  # leaves
    NOISE = -1
    NO_CORE = -1
    LOG_FAN = 3


cdef inline int take_first(Members* members) noexcept nogil:
    cdef int first = lowest_bit(members[0])
    members[0] &= members[0] - 1
    return first


@cython.final
cdef class Weighing(PairReader):
    """Finds the cores: the points of nonzero weight whose neighbours, with themselves, weigh at least `least`."""

    cdef NearPairs pairs
    cdef const double* point_weights  # or null, for weights of 1
    cdef double least
    cdef bint only_grows  # no weight is negative, so a total that has reached the least stays there
    cdef double* weights  # [place], if the points have them
    cdef double* totals  # [place]
    cdef Members* cores  # [leaf]
    cdef Members* weighty  # [leaf]: the points of nonzero weight
    cdef Members* accompanied  # [leaf]: the points that may have a neighbour

    def __init__(self, NearPairs pairs, const double[::1] weights, double least):
        self.pairs = pairs
        self.least = least
        self.only_grows = weights is None or np.min(weights) >= 0
        self.totals = self.new_doubles(pairs.n_leaves * LEAF)
        self.cores = <Members*>self.allocate_zeros(pairs.n_leaves, sizeof(Members))
        self.weighty = <Members*>self.allocate_zeros(pairs.n_leaves, sizeof(Members))
        self.accompanied = <Members*>self.allocate(pairs.n_leaves, sizeof(Members))
        if weights is not None:
            self.point_weights = &weights[0]
            self.weights = self.new_doubles(pairs.n_leaves * LEAF)
        self.plan(2.0 * pairs.n)
        with nogil:
            self.run(<Task>Weighing.weigh_selves, ceil_div(pairs.n_leaves, CHUNK))

    cdef void weigh_selves(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """A point counts itself, even under a metric that puts it apart from itself."""
        cdef Py_ssize_t leaf, place
        cdef Members members
        cdef int i
        for leaf in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.pairs.n_leaves)):
            members = self.pairs.present[leaf]
            while members:
                i = take_first(&members)
                place = leaf * LEAF + i
                self.totals[place] = 1
                if self.weights:
                    self.totals[place] = self.weights[place] = self.point_weights[self.pairs.points[place]]
                self.cores[leaf] |= <Members>(self.totals[place] >= self.least) << i
                self.weighty[leaf] |= <Members>(self.totals[place] != 0) << i
            self.accompanied[leaf] = self.pairs.present[leaf] & ~self.weighty[leaf]

    cdef Members wanted(self, Py_ssize_t leaf, int level, Py_ssize_t node) noexcept nogil:
        return self.weighty[leaf] & ~self.cores[leaf] if self.only_grows else self.weighty[leaf]

    cdef void read(self, Py_ssize_t leaf, Py_ssize_t other, Members rows, const Members* near) noexcept nogil:
        cdef double* totals = self.totals + leaf * LEAF
        cdef Members others, cores = self.cores[leaf] & ~rows, accompanied = self.accompanied[leaf]
        cdef int i
        while rows:
            i = take_first(&rows)
            others = near[i] & ~(<Members>(other == leaf) << i)
            accompanied |= <Members>(others != 0) << i
            if self.weights:
                while others:
                    totals[i] += self.weights[other * LEAF + take_first(&others)]
            else:
                totals[i] += count_bits(others)
            cores |= <Members>(totals[i] >= self.least) << i
        self.cores[leaf] = cores & self.weighty[leaf]
        self.accompanied[leaf] = accompanied


cdef struct Node:
    Py_ssize_t core  # the place of the first under it, or NO_CORE
    Py_ssize_t loose  # a leaf's cores, or another node's children with cores, not yet seen to be joined to that one


@cython.final
cdef class Joining(PairReader):
    """Unites the cores that are neighbours. Each pair is read once, from its later leaf."""

    cdef Py_ssize_t n_leaves
    cdef const Members* cores  # [leaf]
    cdef Py_ssize_t* parents  # [place], for cores
    cdef Node* nodes[MOST_LEVELS]

    def __init__(self, Weighing weighing):
        cdef Py_ssize_t child, count = weighing.pairs.n_leaves
        cdef Node* node
        cdef int level = 0
        self.keep_alive(weighing)
        self.n_leaves = count
        self.cores = weighing.cores
        self.parents = self.new_indices(count * LEAF)
        self.nodes[0] = <Node*>self.allocate(count, sizeof(Node))
        self.plan(count * LEAF)
        with nogil:
            self.run(<Task>Joining.open_leaves, ceil_div(count, CHUNK))
        while count > FAN:
            self.nodes[level + 1] = <Node*>self.allocate(ceil_div(count, FAN), sizeof(Node))
            for child in range(count):
                node = self.nodes[level + 1] + child // FAN
                if child % FAN == 0:
                    node[0] = Node(NO_CORE, 0)
                if node.core == NO_CORE:
                    node.core = self.nodes[level][child].core
                node.loose |= (self.nodes[level][child].core != NO_CORE) << (child % FAN)
            count = ceil_div(count, FAN)
            level += 1

    cdef void open_leaves(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t leaf, place
        cdef Members cores
        for leaf in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n_leaves)):
            cores = self.cores[leaf]
            self.nodes[0][leaf] = Node(leaf * LEAF + lowest_bit(cores) if cores else NO_CORE, cores)
            for place in range(leaf * LEAF, (leaf + 1) * LEAF):
                self.parents[place] = place

    cdef inline bint joined(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        return shared_root(self.parents, a) == shared_root(self.parents, b)

    cdef bint is_whole(self, int level, Py_ssize_t number) noexcept nogil:
        """Whether a node's cores are all in one set. What it learns stays true, so racing workers lose only time."""
        cdef Node* node = self.nodes[level] + number
        cdef Py_ssize_t child, before = shared_get(&node.loose, RELAXED), loose = before
        while loose:
            if level:
                child = number * FAN + lowest_bit(loose)
                if not (self.joined(node.core, self.nodes[level - 1][child].core) and self.is_whole(level - 1, child)):
                    break
            elif not self.joined(node.core, number * LEAF + lowest_bit(loose)):
                break
            loose &= loose - 1
        if loose != before:
            shared_set(&node.loose, loose, RELAXED)
        return loose == 0

    cdef Members wanted(self, Py_ssize_t leaf, int level, Py_ssize_t node) noexcept nogil:
        cdef Py_ssize_t core = self.nodes[level][node].core
        if node << (LOG_FAN * level) > leaf or core == NO_CORE or not self.cores[leaf]:
            return 0
        if self.joined(self.nodes[0][leaf].core, core) and self.is_whole(level, node):
            self.is_whole(0, leaf)
            return shared_get(&self.nodes[0][leaf].loose, RELAXED)
        return self.cores[leaf]

    cdef inline Members stand_ins(self, Py_ssize_t leaf, Members cores) noexcept nogil:
        """The cores, with the leaf's first in place of all that are known to be joined to it."""
        cdef Members loose = shared_get(&self.nodes[0][leaf].loose, RELAXED)
        return cores & loose | <Members>(cores & ~loose != 0) << (self.nodes[0][leaf].core % LEAF)

    cdef void read(self, Py_ssize_t leaf, Py_ssize_t other, Members rows, const Members* near) noexcept nogil:
        """Rows that share a neighbour form a group, and each point is united with its group once."""
        cdef Members neighbours, group = 0, reached = 0
        cdef int i
        rows &= self.cores[leaf]
        while rows:
            i = take_first(&rows)
            neighbours = near[i] & self.cores[other]
            if not neighbours:
                continue
            if not neighbours & reached:
                self.unite_all(leaf, group, other, reached)
                group = reached = 0
            group |= 1U << i
            reached |= neighbours
        self.unite_all(leaf, group, other, reached)

    cdef inline void unite_all(self, Py_ssize_t leaf, Members rows, Py_ssize_t other, Members columns) noexcept nogil:
        if not rows:
            return
        rows = self.stand_ins(leaf, rows)
        columns = self.stand_ins(other, columns) & ~(rows if other == leaf else 0)
        cdef Py_ssize_t first = leaf * LEAF + take_first(&rows)
        while rows:
            unite(self.parents, first, leaf * LEAF + take_first(&rows))
        while columns:
            unite(self.parents, first, other * LEAF + take_first(&columns))


@cython.final
cdef class Labelling(PairReader):
    """Numbers the sets of cores, and gives each border point the lowest number among its neighbours."""

    cdef NearPairs pairs
    cdef Joining joining
    cdef const Members* accompanied  # [leaf]
    cdef Members* borders  # [leaf]: the points that have found a core
    cdef Py_ssize_t[::1] labels  # [point]
    cdef Py_ssize_t* numbers  # [place], for roots

    def __init__(self, Weighing weighing, Joining joining, labels):
        self.pairs = weighing.pairs
        self.joining = joining
        self.accompanied = weighing.accompanied
        self.borders = <Members*>self.allocate_zeros(self.pairs.n_leaves, sizeof(Members))
        self.labels = labels
        self.numbers = self.new_indices(self.pairs.n_leaves * LEAF)
        self.plan(5.0 * self.pairs.n)
        with nogil:
            self.run(<Task>Labelling.find_roots, ceil_div(self.pairs.n_leaves, CHUNK))
            self.number_roots()

    cdef void find_roots(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Label each core with its root, for now."""
        cdef Py_ssize_t leaf, place, root
        cdef Members cores
        for leaf in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.pairs.n_leaves)):
            cores = self.joining.cores[leaf]
            while cores:
                place = leaf * LEAF + take_first(&cores)
                root = shared_root(self.joining.parents, place)
                self.labels[self.pairs.points[place]] = root
                if root == place:
                    self.numbers[root] = NOISE

    cdef void number_roots(self) noexcept nogil:
        cdef Py_ssize_t point, root, count = 0
        for point in range(self.pairs.n):
            root = self.labels[point]
            if root == NOISE:
                continue
            if self.numbers[root] == NOISE:
                self.numbers[root] = count
                count += 1
            self.labels[point] = self.numbers[root]

    cdef Members wanted(self, Py_ssize_t leaf, int level, Py_ssize_t node) noexcept nogil:
        cdef Members rows = self.accompanied[leaf] & ~self.joining.cores[leaf], borders = self.borders[leaf]
        cdef Py_ssize_t number, core = self.joining.nodes[level][node].core
        cdef int i
        if core == NO_CORE:
            return 0
        if borders and self.joining.is_whole(level, node):  # it has one number to give
            number = self.numbers[shared_root(self.joining.parents, core)]
            while borders:
                i = take_first(&borders)
                rows &= ~(<Members>(self.labels[self.pairs.points[leaf * LEAF + i]] <= number) << i)
        return rows

    cdef void read(self, Py_ssize_t leaf, Py_ssize_t other, Members rows, const Members* near) noexcept nogil:
        cdef Py_ssize_t* label
        cdef Py_ssize_t root, lowest
        cdef Members cores
        cdef int i
        rows &= ~self.joining.cores[leaf]
        while rows:
            i = take_first(&rows)
            cores = near[i] & self.joining.cores[other]
            if not cores:
                continue
            cores = self.joining.stand_ins(other, cores)
            label = &self.labels[self.pairs.points[leaf * LEAF + i]]
            lowest = PY_SSIZE_T_MAX if label[0] == NOISE else label[0]
            while cores:
                root = shared_root(self.joining.parents, other * LEAF + take_first(&cores))
                lowest = min(lowest, self.numbers[root])
            label[0] = lowest
            self.borders[leaf] |= 1U << i


def dbscan_labels(NearPairs pairs not None, weights, double least_weight):
    """Each point's cluster or -1, and the numbers of the cores."""
    cdef Weighing weighing = Weighing(pairs, weights, least_weight)
    pairs.track(3 * pairs.n_leaves)
    pairs.scan(weighing)
    cdef Joining joining = Joining(weighing)
    pairs.scan(joining)
    labels = np.full(pairs.n, NOISE, np.intp)
    cdef Labelling labelling = Labelling(weighing, joining, labels)
    cores = np.flatnonzero(labels != NOISE)
    pairs.scan(labelling)
    return labels, cores
