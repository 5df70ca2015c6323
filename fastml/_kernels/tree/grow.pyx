"""Which node is split next, on which features, and by which thread.

Large nodes are taken one at a time, best first, with the threads sharing their features. The subtrees below them
then go to one thread each. A node's split depends only on its rows and its seed, so the schedule cannot show.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastml._kernels.base.pool cimport Job, Task, atomic_add, atomic_get
from fastml._kernels.base.random cimport random_at, random_below
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.tree.criterion cimport Criterion, Impurity, greatest_gain, init_node_stats, sum_node
from fastml._kernels.tree.feature_matrix cimport FeatureMatrix
from fastml._kernels.tree.growing_node cimport NO_NODE, GrowingNode, number_nodes, push_children
from fastml._kernels.tree.medians cimport init_medians, open_medians
from fastml._kernels.tree.skew_heap cimport EMPTY_HEAP, SkewLink, pop, push
from fastml._kernels.tree.split cimport OpenNode, SplitRules, Splitter, beats, has_split, interrupted, rounded_gain
from fastml._kernels.tree.splitter cimport (
    MISSING_LEFT, NONE_MISSING, Sides, find_sides, init_splitter, reset_splitter, try_feature
)

cdef enum:
    ALL_WORKERS = -1  # in place of a worker: they share the node's features, and the first keeps its sums
    WORK_PER_CHUNK = 4096  # rows times features
    WORK_PER_NODE = 256  # the least, for counting toward a look for Ctrl-C
    NODES_PER_CLAIM = 64
    SUBTREES_PER_THREAD = 8  # at least, to keep the threads level

cdef enum:  # what a node draws from `random_at(~seed, ...)`; the splitter draws from `seed` itself
    LEFT_SEED
    RIGHT_SEED
    FEATURES_SEED


cdef class Grower(Job):
    """Grows one tree after another, in the same memory."""

    cdef int prepare(self, Criterion criterion, SplitRules rules, Py_ssize_t most_rows) except -1:
        """Make room for trees of up to `most_rows`, once `X`, `limits`, `rows` and `n_threads` are set."""
        cdef GrowerWorkspace* own
        cdef Py_ssize_t i
        cdef int worker
        cdef FeatureMatrix X = self.X
        cdef Limits limits = self.limits
        self.largest_subtree = most_rows if self.n_threads == 1 else most_rows // (SUBTREES_PER_THREAD * self.n_threads)
        if limits.max_leaves < most_rows:  # all splits compete for the leaves, so they need one queue
            self.largest_subtree = 0
        self.workspaces = <GrowerWorkspace*>self.allocate_zeros(self.n_threads, sizeof(GrowerWorkspace))
        for worker in range(self.n_threads):
            own = self.workspaces + worker
            init_node_stats(&own.node.stats, self, criterion, self.largest_subtree if worker else most_rows)
            X.init_node_rows(&own.node.rows, self, limits.max_features)
            init_splitter(&own.splitter, self, worker, rules, &criterion, most_rows)
            if criterion.impurity == Impurity.ABSOLUTE_ERROR:
                init_medians(&own.splitter, &own.node, self, most_rows)
            reset_splitter(&own.splitter, &own.node)
            own.features = self.new_int32s(X.d)
            for i in range(X.d):
                own.features[i] = i

        cdef Py_ssize_t most_leaves = min(limits.max_leaves, max(most_rows // rules.min_samples_leaf, 1))
        cdef Py_ssize_t most_nodes = 2 * min(most_leaves, <Py_ssize_t>1 << min(limits.max_depth, 40))
        cdef Py_ssize_t most_large_nodes = 1 if self.largest_subtree == most_rows else most_nodes
        cdef Py_ssize_t most_claimed = most_nodes + NODES_PER_CLAIM * self.n_threads
        self.tree.rows = self.rows
        self.tree.nodes = <GrowingNode*>self.allocate(most_claimed, sizeof(GrowingNode))
        self.tree.preorder = self.new_int32s(most_nodes)
        self.links = <SkewLink*>self.allocate(most_large_nodes, sizeof(SkewLink))
        self.subtrees = self.new_int32s(most_large_nodes)
        return 0

    cdef int grow(self, Py_ssize_t n_rows, uint64_t seed, double min_weight_leaf) except -1 nogil:
        """Grow `tree` on the first `n_rows` of `rows`: the large nodes best first, then the subtrees largest first."""
        cdef Py_ssize_t splits_by_gain = EMPTY_HEAP, subtrees_by_size = EMPTY_HEAP, n_seen = 0, n_subtrees = 0, index
        cdef GrowingNode* node = self.tree.nodes
        init_node(node, 0, n_rows, 0, seed, -INFINITY, INFINITY)
        self.n_nodes = 1
        for index in range(self.n_threads):
            self.workspaces[index].n_claimed = 0
            self.workspaces[index].splitter.rules.min_weight_leaf = min_weight_leaf
        self.track(n_rows)
        while True:
            for index in range(n_seen, self.n_nodes):
                node = self.tree.nodes + index
                if node.count <= self.largest_subtree:
                    subtrees_by_size = push(self.links, subtrees_by_size, index, node.count)
                elif choose_split(self, node, ALL_WORKERS):
                    splits_by_gain = push(self.links, splits_by_gain, index, rounded_gain(node.gain))
            self.check()
            n_seen = self.n_nodes
            if splits_by_gain == EMPTY_HEAP or n_seen >= 2 * self.limits.max_leaves - 1:
                break
            node = self.tree.nodes + splits_by_gain
            splits_by_gain = pop(self.links, splits_by_gain)
            make_children(self, node, ALL_WORKERS)
        while subtrees_by_size != EMPTY_HEAP:
            self.subtrees[n_subtrees] = subtrees_by_size
            n_subtrees += 1
            subtrees_by_size = pop(self.links, subtrees_by_size)
        self.run(<Task>grow_subtree, n_subtrees)
        number_nodes(&self.tree)
        return 0


cdef void grow_subtree(Grower job, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef int32_t top = job.subtrees[chunk]
    cdef GrowingNode* node
    job.tree.nodes[top].next_on_stack = NO_NODE
    while top != NO_NODE and not interrupted(&job.workspaces[worker].splitter, WORK_PER_NODE):
        node = job.tree.nodes + top
        if choose_split(job, node, worker):
            make_children(job, node, worker)
        top = push_children(job.tree.nodes, node)


# Choosing a node's split

cdef inline GrowerWorkspace* workspace(Grower job, int worker) noexcept nogil:
    return job.workspaces + (0 if worker == ALL_WORKERS else worker)


cdef bint choose_split(Grower job, GrowingNode* node, int worker) except -1 nogil:
    """Choose the node's split and order its rows by it; or leave it a leaf, and return False."""
    cdef GrowerWorkspace* own = workspace(job, worker)
    cdef bint may_split = node.depth < job.limits.max_depth and node.count >= job.limits.min_samples_split
    if may_split and open_node(job, node, own):
        find_split(job, node, worker)
        node.gain = own.splitter.best.gain * own.node.stats.gain_unit
        if has_split(&own.splitter) and node.gain >= job.limits.min_gain and not atomic_get(&job.stopped):
            record_split(job, node, &own.splitter)
            return True
    job.advance(node.count)
    return False


cdef inline bint open_node(Grower job, const GrowingNode* node, GrowerWorkspace* own) noexcept nogil:
    """False if it is pure."""
    cdef OpenNode* opened = &own.node
    opened.rows.rows = job.rows + node.start
    opened.rows.count = node.count
    if not sum_node(&opened.stats, opened.rows.rows, node.count):
        return False
    opened.seed = node.seed
    opened.ceiling = greatest_gain(&opened.stats) * (1 - 1e-10)
    opened.lower, opened.upper = node.lower, node.upper
    job.X.open_node(&opened.rows)
    reset_splitter(&own.splitter, opened)
    if opened.stats.criterion.impurity == Impurity.ABSOLUTE_ERROR:
        open_medians(&own.splitter, opened)
    return True


cdef int find_split(Grower job, const GrowingNode* node, int worker) except -1 nogil:
    """Try `max_features` features, drawn as in a Fisher-Yates shuffle, and then more until one is not constant."""
    cdef GrowerWorkspace* own = workspace(job, worker)
    cdef int32_t* features = own.features
    cdef Py_ssize_t d = job.X.d, n_drawn = 0, n_tried = 0, i, place
    cdef uint64_t state = random_at(~node.seed, FEATURES_SEED)
    if own.node.rows.features and (job.limits.max_features == d or own.node.rows.n_features == 0):
        return try_features(job, own.node.rows.features, own.node.rows.n_features, worker)
    if job.limits.max_features == d:
        return try_features(job, features, d, worker)
    while n_drawn < d and not own.splitter.varied:
        place = n_drawn + random_below(&state, d - n_drawn)
        features[n_drawn], features[place] = features[place], features[n_drawn]
        n_drawn += 1
        if n_drawn >= job.limits.max_features:
            try_features(job, features + n_tried, n_drawn - n_tried, worker)
            n_tried = n_drawn
    for i in range(n_drawn):  # undo the draws: a feature leaves a place beyond them only by being drawn
        place = features[i]
        features[i] = i
        if place >= n_drawn:
            features[place] = place
    return 0


cdef int try_features(Grower job, const int32_t* features, Py_ssize_t count, int worker) except -1 nogil:
    """Leave the best split on these features in the worker's splitter."""
    cdef GrowerWorkspace* own = workspace(job, worker)
    cdef const Splitter* other
    cdef Py_ssize_t i
    if worker != ALL_WORKERS:
        for i in range(count):
            try_feature(&own.splitter, job.X, features[i])
        return 0
    for i in range(1, job.n_threads):
        reset_splitter(&job.workspaces[i].splitter, &own.node)
    job.shared_features = features
    job.n_shared = count
    job.features_per_chunk = ceil_div(WORK_PER_CHUNK, own.node.rows.count)
    job.run(<Task>try_chunk, ceil_div(count, job.features_per_chunk))
    for i in range(1, job.n_threads):
        other = &job.workspaces[i].splitter
        own.splitter.varied |= other.varied
        if has_split(other) and beats(&other.best, &own.splitter.best):
            own.splitter.best = other.best
    return 0


cdef void try_chunk(Grower job, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef Py_ssize_t i, begin = chunk * job.features_per_chunk
    for i in range(begin, min(begin + job.features_per_chunk, job.n_shared)):
        try_feature(&job.workspaces[worker].splitter, job.X, job.shared_features[i])


cdef inline void record_split(Grower job, GrowingNode* node, Splitter* splitter) noexcept nogil:
    cdef Sides sides = find_sides(splitter, job.X)
    node.feature = splitter.best.feature
    node.middle = splitter.best.middle
    node.threshold = sides.threshold
    node.n_left = partition(job.rows + node.start, node.count, sides.goes_right, <uint32_t*>splitter.column.entries)
    node.missing_left = sides.missing == MISSING_LEFT
    if sides.missing == NONE_MISSING:  # any that come later follow the most rows
        node.missing_left = 2 * node.n_left > node.count


cdef inline Py_ssize_t partition(
    uint32_t* rows, Py_ssize_t count, const uint8_t* goes_right, uint32_t* right_rows
) noexcept nogil:
    """Move the rows that go left to the front, keeping both sides in order, and count them.

    Each row is written to both sides, and only one side moves on, so there is no branch to mispredict.
    """
    cdef Py_ssize_t i, n_right = 0
    cdef uint32_t row
    for i in range(count):
        row = rows[i]
        rows[i - n_right] = row
        right_rows[n_right] = row
        n_right += goes_right[i]
    memcpy(rows + count - n_right, right_rows, n_right * sizeof(uint32_t))
    return count - n_right


# Making its children

cdef inline void init_node(
    GrowingNode* node, Py_ssize_t start, Py_ssize_t count, Py_ssize_t depth, uint64_t seed, double lower, double upper
) noexcept nogil:
    node.left = NO_NODE
    node.start, node.count = start, count
    node.depth = depth
    node.seed = seed
    node.lower, node.upper = lower, upper


cdef inline Py_ssize_t claim_two_nodes(Grower job, int worker) noexcept nogil:
    """Subtrees claim nodes in batches, so that threads do not share cache lines."""
    if worker == ALL_WORKERS:
        return atomic_add(&job.n_nodes, 2)
    cdef GrowerWorkspace* own = job.workspaces + worker
    if own.n_claimed == 0:
        own.next_node = atomic_add(&job.n_nodes, NODES_PER_CLAIM)
        own.n_claimed = NODES_PER_CLAIM
    own.next_node += 2
    own.n_claimed -= 2
    return own.next_node - 2


cdef void make_children(Grower job, GrowingNode* node, int worker) noexcept nogil:
    cdef const SplitRules* rules = &job.workspaces[0].splitter.rules
    node.left = claim_two_nodes(job, worker)
    cdef GrowingNode* left = job.tree.nodes + node.left
    cdef GrowingNode* right = left + 1
    cdef Py_ssize_t n_left = node.n_left, n_right = node.count - n_left, depth = node.depth + 1
    init_node(left, node.start, n_left, depth, random_at(~node.seed, LEFT_SEED), node.lower, node.upper)
    init_node(right, node.start + n_left, n_right, depth, random_at(~node.seed, RIGHT_SEED), node.lower, node.upper)
    if rules.monotonic and rules.monotonic[node.feature] > 0:
        left.upper = right.lower = node.middle
    elif rules.monotonic and rules.monotonic[node.feature] < 0:
        left.lower = right.upper = node.middle
