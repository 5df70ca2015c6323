"""The best choice of one option from each group under several limits.

A node is an expanding core. Its first child has only the columns of least loss. Each later child takes the next column
in order of loss, and has those before it that its bound can still afford. Good packings so come early, and most
children are small. See Vimont, Boussier and Vasquez (2008), "Reduced costs propagation in an efficient implicit
enumeration for the 01 multidimensional knapsack problem". A child of few columns is a leaf: every subset is tried.

The search goes in rounds. Each takes the open nodes of highest bound, explores every one depth first for a fixed amount
of work, and only then hears of better packings. So it is the same search on any number of threads.

Many columns of equal loss can fill a core and lead nowhere. So a long search gives a share of each round to samples:
nodes that have the root's basic columns and a few others at random. They only look for packings, and prove nothing.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, pow
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.heap cimport LEAST_ON_TOP, pop_top
from fastml._kernels.base.pool cimport Task, now
from fastml._kernels.base.random cimport random_below
from fastml._kernels.base.scalar cimport highest_bit, lowest_bit
from fastml._kernels.base.simd cimport LANES, at_most, bits, load, mul_add, splat, vec, vmin
from fastml._kernels.knapsack.simplex cimport LinearRelaxation, Move, Node, child_of, least_of, place_of


cdef enum:
    LEAF = 8  # columns
    SUBSETS = 1 << LEAF
    MOST_VECTORS = SUBSETS >> 1  # of the narrowest kind
    DIVES = 256  # in a round
    DIVE_WORK = 16384  # counted in columns
    NODE_WORK = 32
    FEW_ROWS = 8  # with more, both the pivots and the work of each grow
    DIVES_PER_SAMPLE = 8
    MOST_DIVES = DIVES + 32  # with the samples
    SAMPLE = 32  # columns at most, beside the basic ones
    PROGRESS_STEPS = 1000

cdef double BEST_FIRST_BYTES = 2.0 ** 27  # with more in open nodes, the search goes depth first and adds few to them

# One node's share of a round.
cdef struct Dive:
    Node* top  # of a stack that is linked by `parent`
    Node* leaf  # one that holds a packing worth the target, which ends the dive

cdef double lane_bits[3][8]  # bit b of each lane's number
lane_bits[0][:] = [0, 1, 0, 1, 0, 1, 0, 1]
lane_bits[1][:] = [0, 0, 1, 1, 0, 0, 1, 1]
lane_bits[2][:] = [0, 0, 0, 0, 1, 1, 1, 1]


cdef bint repeats_a_group(const Node* leaf, unsigned subset) noexcept nogil:
    cdef int j, k
    for j in range(leaf.size):
        for k in range(j):
            if subset >> j & subset >> k & 1 and leaf.moves[j].group == leaf.moves[k].group:
                return True
    return False


cdef int list_packings(const Node* leaf, double target, int* subsets) noexcept nogil:
    """List the subsets of a leaf's columns that fit and are worth the target, as bitmasks. Return how many."""
    cdef vec spare[MOST_VECTORS]  # for each subset, what is left of one limit, or the value above the target
    cdef vec least[MOST_VECTORS]  # the least of those over the rows
    cdef int in_lanes = min(highest_bit(LANES), <int>leaf.size), n_vectors = 1 << (leaf.size - in_lanes)
    cdef int j, v, half, subset, count = 0
    cdef Py_ssize_t i
    cdef const double* row
    cdef double sign
    cdef vec change
    cdef unsigned fitting
    for v in range(n_vectors):
        least[v] = splat(INFINITY)
    for i in range(leaf.n_rows + 1):
        row = leaf.changes + i * leaf.stride
        sign = -1 if i < leaf.n_rows else 1
        spare[0] = splat(leaf.room[i] if i < leaf.n_rows else leaf.value - target)
        for j in range(in_lanes):
            spare[0] = mul_add(load(lane_bits[j]), splat(sign * row[j]), spare[0])
        least[0] = vmin(least[0], spare[0])
        for j in range(in_lanes, leaf.size):
            half = 1 << (j - in_lanes)
            change = splat(sign * row[j])
            for v in range(half):
                spare[half + v] = spare[v] + change
                least[half + v] = vmin(least[half + v], spare[half + v])
    for v in range(n_vectors):
        fitting = bits(at_most(splat(0), least[v]))
        while fitting:
            subset = v * LANES + lowest_bit(fitting)
            fitting &= fitting - 1
            if not subset >> leaf.size and not repeats_a_group(leaf, subset):
                subsets[count] = subset
                count += 1
    return count


cdef inline double bound_of_rest(const Node* node) noexcept nogil:
    """The bound on the children that are still to come."""
    return node.bound - least_of(node.waiting, node.size) if node.branched else node.bound


cdef inline Py_ssize_t branch_on_next(Node* node) noexcept nogil:
    cdef Py_ssize_t column = place_of(node.waiting, least_of(node.waiting, node.size))
    node.waiting[column] = INFINITY
    return column


cdef Node* next_child(Node* node, double target) noexcept nogil:
    """Null if memory runs out. There must be a child whose bound reaches the target."""
    cdef Py_ssize_t j, column = -1, size = 0
    cdef double affordable = node.bound - target
    cdef int32_t group = -1
    if node.branched:
        column = branch_on_next(node)
        affordable -= node.losses[column]
        group = node.moves[column].group
    else:
        node.branched = True
        for j in range(node.stride):
            node.waiting[j] = node.losses[j] if j < node.size else INFINITY
        for _ in range(min(node.size, <Py_ssize_t>LEAF)):
            branch_on_next(node)
    for j in range(node.size):
        node.kept[size] = <int32_t>j
        size += (node.waiting[j] == INFINITY) & (node.losses[j] <= affordable) & (node.moves[j].group != group)
    return child_of(node, size, column, size > LEAF)


cdef void free_stack(Node* top) noexcept nogil:
    cdef Node* parent
    while top:
        parent = top.parent
        free(top)
        top = parent


@cython.final
cdef class BranchAndBound(LinearRelaxation):
    """Call `relax`, and then `search` once. Entries must be integers, times a power of two for each row of weights."""

    cdef double target
    cdef Dive dives[MOST_DIVES]
    cdef object by_loss, sorted_losses  # the root's columns, from the first sample on
    cdef uint64_t random_state

    # The open nodes, in a heap.
    cdef double* ranks
    cdef Py_ssize_t* addresses
    cdef Py_ssize_t n_open, heap_room
    cdef Arena heap_memory  # replaced when it grows
    cdef double open_bytes, best_first_bytes
    cdef double deepest_rank

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(MOST_DIVES):
            free_stack(self.dives[i].top)
            free(self.dives[i].leaf)

    def search(self, parts, double target, judge, double seconds, double memory_limit):
        """Look for packings that are worth `target`. Return a bound on those not looked at, or -1 if there are none.

        Each row of `parts` is an amount to take off the capacities. Between them, the parts must hold every packing.
        `judge` is called with the options of each packing found, and returns the next target.
        """
        cdef double deadline = now() + seconds, bound = -1
        cdef Py_ssize_t i
        self.target = target
        self.best_first_bytes = INFINITY
        self.deepest_rank = -2 * self.root.bound
        self.plan(INFINITY)
        self.track(PROGRESS_STEPS)
        for i in range(self.root.size):  # where a part's prices leave ties, the root's losses break them
            self.root.nudges[i] += 2.0 ** -60 * self.root.losses[i]
        try:
            for part in parts:
                self.open_part(part)
            self.best_first_bytes = self.open_bytes + min(BEST_FIRST_BYTES, memory_limit / 2)
            memory_limit += self.open_bytes  # the parts are only copies of the problem
            while self.n_open:
                self.run_round(judge)
                if now() >= deadline or self.open_bytes > memory_limit:
                    break
            for i in range(self.n_open):
                bound = max(bound, bound_of_rest(<Node*>self.addresses[i]))
        finally:
            while self.n_open:
                free(self.pop())
        return bound

    cdef int open_part(self, part) except -1:
        cdef Py_ssize_t i
        for i in range(self.root.size):
            self.root.kept[i] = <int32_t>i
        self.start_dive(self.dives, self.root.size, part)
        return self.shelve(self.dives)

    cdef int start_dive(self, Dive* dive, Py_ssize_t size, part) except -1:
        """From a copy of the root that has the columns in its `kept`."""
        cdef Py_ssize_t i
        cdef Node* node = child_of(self.root, size, -1, True)
        if node == NULL:
            raise MemoryError()
        dive.top = node
        for i, amount in enumerate(part):
            node.room[i] -= amount
        with nogil:
            if not self.solve(node, self.target, 0):
                node.bound = -1
            self.check()
        return 0

    cdef int run_round(self, judge) except -1:
        cdef Py_ssize_t i, n_dives = min(self.n_open, <Py_ssize_t>DIVES)
        cdef Py_ssize_t n_samples = n_dives // DIVES_PER_SAMPLE
        for i in range(n_dives):
            self.dives[i].top = self.pop()
        for i in range(n_dives, n_dives + n_samples):
            self.draw_sample(self.dives + i)
        self.show_progress(bound_of_rest(self.dives[0].top))
        with nogil:
            self.run(<Task>BranchAndBound.dive, n_dives + n_samples)
            self.check()
        for i in range(n_dives + n_samples):
            if self.dives[i].leaf:
                self.offer(self.dives[i].leaf, judge)
                free(self.dives[i].leaf)
                self.dives[i].leaf = NULL
        for i in range(n_dives):
            self.shelve(self.dives + i)
        for i in range(n_dives, n_dives + n_samples):
            free_stack(self.dives[i].top)
            self.dives[i].top = NULL
        return 0

    cdef int draw_sample(self, Dive* dive) except -1:
        """From the columns of least loss, whose number is log-uniform up to all that the bound can afford."""
        cdef Node* root = self.root
        cdef Py_ssize_t i, size = 0
        if self.by_loss is None:
            losses = np.array([root.losses[i] for i in range(root.size)])
            self.by_loss = np.argsort(losses, kind="stable")
            self.sorted_losses = losses[self.by_loss]
        cdef const Py_ssize_t[::1] by_loss = self.by_loss
        cdef Py_ssize_t n_affordable = self.sorted_losses.searchsorted(root.bound - self.target)
        if n_affordable <= SAMPLE:
            return 0
        cdef double power = random_below(&self.random_state, 1025) / 1024.0
        cdef Py_ssize_t reach = <Py_ssize_t>(SAMPLE * pow(<double>n_affordable / SAMPLE, power))
        columns = {root.basis[i] for i in range(root.n_rows) if root.basis[i] >= 0}
        for _ in range(SAMPLE // 2 + random_below(&self.random_state, SAMPLE // 2)):
            columns.add(by_loss[random_below(&self.random_state, reach)])
        for column in sorted(columns):
            root.kept[size] = column
            size += 1
        return self.start_dive(dive, size, ())

    cdef void show_progress(self, double bound) noexcept:
        """The share of the distance from the first bound to the target by which the best bound has fallen."""
        cdef double share = (self.root.bound - bound) / (self.root.bound - self.target + 1)
        if self.open_bytes < self.best_first_bytes and 0 < share < 1:
            self.advance(max(0, <Py_ssize_t>(share * PROGRESS_STEPS) - self.done))

    cdef void dive(self, Py_ssize_t number, int worker) noexcept nogil:
        cdef Node* top = self.dives[number].top
        cdef Node* child
        cdef Py_ssize_t work = 0
        cdef int subsets[SUBSETS]
        while top and work < DIVE_WORK:
            if bound_of_rest(top) < self.target:
                child = top
                top = top.parent
                free(child)
                continue
            work += (NODE_WORK + top.size) * (1 + top.n_rows // FEW_ROWS) ** 2
            child = next_child(top, self.target)
            if child == NULL:
                self.out_of_memory()
                break
            if child.size > LEAF and self.solve(child, self.target, worker):
                child.parent = top
                top = child
            elif child.size <= LEAF and list_packings(child, self.target, subsets):
                self.dives[number].leaf = child
                break
            else:
                free(child)
        self.dives[number].top = top

    cdef int offer(self, const Node* leaf, judge) except -1:
        """Put a leaf's packings to the judge, the most valuable first."""
        cdef int subsets[SUBSETS]
        cdef Py_ssize_t i, j
        cdef Py_ssize_t[::1] options
        cdef const double* gains = leaf.changes + leaf.n_rows * leaf.stride
        cdef double value
        cdef Move move
        found = []
        for i in range(list_packings(leaf, self.target, subsets)):
            value = leaf.value
            for j in range(leaf.size):
                value += gains[j] * (subsets[i] >> j & 1)
            found.append((value, i))
        for value, i in sorted(found, reverse=True):
            if value < self.target:
                break
            options = chosen = self.root_keys.copy()
            for j in range(leaf.n_taken):
                move = leaf.taken[j]
                options[move.group] ^= move.change
            for j in range(leaf.size):
                move = leaf.moves[j]
                options[move.group] ^= move.change * (subsets[i] >> j & 1)
            self.target = judge(chosen)
        return 0

    # The open nodes

    cdef int shelve(self, Dive* dive) except -1:
        """Open the nodes on a dive's stack that can still reach the target."""
        cdef Node* node
        cdef double bound
        while dive.top:
            if self.n_open == self.heap_room:
                self.grow_heap()
            node = dive.top
            dive.top = node.parent
            node.parent = NULL
            bound = bound_of_rest(node)
            if bound < self.target:
                free(node)
            elif self.open_bytes < self.best_first_bytes:
                self.push(node, -bound)
            else:  # before all those, and the smallest first
                self.push(node, self.deepest_rank * (1 + 1.0 / (1 + node.size)))
        return 0

    cdef void push(self, Node* node, double rank) noexcept:
        cdef Py_ssize_t hole = self.n_open
        while hole and rank < self.ranks[(hole - 1) // 2]:
            self.ranks[hole] = self.ranks[(hole - 1) // 2]
            self.addresses[hole] = self.addresses[(hole - 1) // 2]
            hole = (hole - 1) // 2
        self.ranks[hole] = rank
        self.addresses[hole] = <Py_ssize_t>node
        self.n_open += 1
        self.open_bytes += node.n_bytes

    cdef Node* pop(self) noexcept:
        """Under LEAST_ON_TOP, addresses never break a tie."""
        pop_top(LEAST_ON_TOP, self.ranks, self.addresses, self.n_open)
        self.n_open -= 1
        cdef Node* node = <Node*>self.addresses[self.n_open]
        self.open_bytes -= node.n_bytes
        return node

    cdef int grow_heap(self) except -1:
        cdef Arena memory = Arena()
        cdef Py_ssize_t room = 2 * self.heap_room + DIVES
        cdef double* ranks = memory.new_doubles(room)
        cdef Py_ssize_t* addresses = memory.new_indices(room)
        if self.n_open:
            memcpy(ranks, self.ranks, self.n_open * sizeof(double))
            memcpy(addresses, self.addresses, self.n_open * sizeof(Py_ssize_t))
        self.ranks = ranks
        self.addresses = addresses
        self.heap_room = room
        self.heap_memory = memory
        return 0
