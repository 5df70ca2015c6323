"""From a seed to a stored tree: draw the rows, grow, prune, and write the arrays."""

cimport cython
cimport numpy as cnp
from libc.math cimport isnan, sqrt
from libc.stdint cimport int8_t, int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from fastml._kernels.tree.bootstrap cimport Bootstrap
from fastml._kernels.tree.criterion cimport Criterion, Impurity
from fastml._kernels.tree.feature_matrix cimport FeatureMatrix
from fastml._kernels.tree.gather cimport ROWS_AHEAD
from fastml._kernels.tree.grow cimport Grower, Limits
from fastml._kernels.tree.growing_node cimport NO_NODE, GrowingNode, visit
from fastml._kernels.tree.node cimport LEAF, UNDEFINED, Node
from fastml._kernels.tree.node_values cimport NodeValues, summarise, weight_of
from fastml._kernels.tree.prune cimport prune, weakest_links
from fastml._kernels.tree.sort cimport Entry, key_of, make_entry, sort_entries
from fastml._kernels.tree.split cimport SplitRules, Splitter

import numpy as np

from fastml._kernels.tree.walk import NODE

cnp.import_array()

cdef double NANOSECONDS_PER_VALUE = 30  # of those that the root reads, for the whole tree


@cython.final
cdef class TreeBuilder(Grower):
    """Builds one tree at a time, so each thread of a forest has its own.

    `y` is C-ordered, with a column for each output: int32 class numbers, or float64 targets if `n_classes` is 0. Rows
    of weight 0 are left out. A `bootstrap` replaces the weights by its counts, which `balance` divides, for each
    output, by the count of the row's class. `min_decrease` and `ccp_alpha` are falls in impurity.
    """

    cdef Criterion criterion
    cdef SplitRules rules
    cdef Py_ssize_t most_rows  # that there is room for
    cdef Bootstrap bootstrap
    cdef double* counts  # (n,), with a bootstrap
    cdef double* class_counts  # (n_outputs, n_classes), to balance
    cdef double min_weight_fraction, min_decrease
    cdef readonly double total_weight  # of the last tree
    cdef Py_ssize_t n_fine_splits  # of the last tree: those that rounding X to float32 would move a row across
    cdef double* feature_gains  # (d,), and zero between uses
    cdef int32_t* used_features
    cdef uint8_t* category_seen  # zero between uses

    def __init__(
        self,
        FeatureMatrix X,
        cnp.ndarray y,
        const double[::1] weights,
        Bootstrap bootstrap,
        *,
        bint balance,
        Impurity impurity,
        Py_ssize_t n_classes,
        bint random,
        const uint8_t[::1] categorical,
        Py_ssize_t most_categories,
        const int8_t[::1] monotonic,
        Py_ssize_t max_depth,
        Py_ssize_t min_samples_split,
        Py_ssize_t min_samples_leaf,
        double min_weight_fraction,
        Py_ssize_t max_features,
        Py_ssize_t max_leaves,
        double min_decrease,
    ):
        self.X = X
        self.rules = SplitRules(random, &categorical[0], NULL, most_categories, min_samples_leaf, 0)
        self.limits = Limits(max_depth, max(min_samples_split, 2 * min_samples_leaf), max_features, max_leaves, 0)
        self.keep_alive((y, weights, categorical, monotonic))
        self.criterion = Criterion(impurity, y.shape[1], n_classes, NULL, NULL, NULL, min_samples_leaf > 1)
        if n_classes:
            self.criterion.classes = <const int32_t*>cnp.PyArray_DATA(y)
        else:
            self.criterion.targets = <const double*>cnp.PyArray_DATA(y)
        if bootstrap is not None:
            self.criterion.weights = self.counts = self.new_doubles(X.n)
        elif weights is not None:
            self.criterion.weights = &weights[0]
        if balance:
            self.class_counts = self.new_doubles(y.shape[1] * n_classes)
        if monotonic is not None:
            self.rules.monotonic = &monotonic[0]
        self.bootstrap = bootstrap
        self.min_weight_fraction = min_weight_fraction
        self.min_decrease = min_decrease
        self.feature_gains = <double*>self.allocate_zeros(X.d, sizeof(double))
        self.used_features = self.new_int32s(X.d + 1)
        self.category_seen = <uint8_t*>self.allocate_zeros(most_categories, 1)
        self.rows = <uint32_t*>self.allocate_zeros(X.n + 2 * ROWS_AHEAD, sizeof(uint32_t)) + <Py_ssize_t>ROWS_AHEAD
        self.plan(NANOSECONDS_PER_VALUE * X.n * max_features)

    def build(self, uint64_t seed, double ccp_alpha):
        """The depth and arrays that `Tree` takes; the features that gain, with their gains; and `n_fine_splits`."""
        cdef cnp.ndarray alphas
        cdef Py_ssize_t n_rows
        with nogil:
            n_rows = self.choose_rows(seed)
            if n_rows > self.most_rows:
                with gil:  # with room to spare, since another sample's size differs by about the square root
                    self.most_rows = min(self.X.n, n_rows + <Py_ssize_t>(8 * sqrt(n_rows)))
                    self.prepare(self.criterion, self.rules, self.most_rows)
            self.grow(n_rows, seed, self.min_weight_fraction * self.total_weight)
        if ccp_alpha:
            alphas = self.weakest_links()[0]
            prune(&self.tree, <const double*>cnp.PyArray_DATA(alphas), ccp_alpha * self.total_weight)
        self.n_fine_splits = 0
        arrays = self.store()
        return arrays, self.sum_gains(), self.n_fine_splits

    def weakest_links(self):
        """By node of the last tree, as gains: the alpha at which it is pruned, and the loss then or NaN."""
        cdef cnp.ndarray alphas = np.empty(self.tree.n_nodes), losses = np.empty(self.tree.n_nodes)
        weakest_links(&self.tree, <double*>cnp.PyArray_DATA(alphas), <double*>cnp.PyArray_DATA(losses))
        return alphas, losses

    cdef Py_ssize_t choose_rows(self, uint64_t seed) noexcept nogil:
        """List the rows that have weight and count them, and set the least gain, which follows from their total."""
        cdef Py_ssize_t row, count = 0
        cdef double total = 0
        if self.counts:
            self.bootstrap.count_draws(seed, self.counts)
        if self.class_counts:
            self.balance_classes()
        for row in range(self.X.n):
            self.rows[count] = row
            count += weight_of(&self.criterion, row) > 0
            total += weight_of(&self.criterion, row)
        self.total_weight = total
        self.limits.min_gain = self.min_decrease * total
        return count

    cdef void balance_classes(self) noexcept nogil:
        cdef Py_ssize_t row, k, c, n_present, m = self.criterion.n_outputs, n_classes = self.criterion.n_classes
        cdef const int32_t* classes = self.criterion.classes
        cdef double* factors = self.class_counts
        memset(factors, 0, m * n_classes * sizeof(double))
        for row in range(self.X.n):
            for k in range(m):
                factors[k * n_classes + classes[row * m + k]] += self.counts[row]
        for k in range(m):
            n_present = 0
            for c in range(k * n_classes, (k + 1) * n_classes):
                n_present += factors[c] > 0
            for c in range(k * n_classes, (k + 1) * n_classes):
                if factors[c]:
                    factors[c] = self.bootstrap.n_draws / (n_present * factors[c])
        for row in range(self.X.n):
            for k in range(m):
                self.counts[row] *= factors[k * n_classes + classes[row * m + k]]

    cdef tuple store(self):
        cdef cnp.npy_intp[3] shape = [self.tree.n_nodes, self.criterion.n_outputs, max(self.criterion.n_classes, 1)]
        cdef cnp.ndarray nodes = np.zeros(shape[0], NODE)
        cdef cnp.ndarray value = cnp.PyArray_ZEROS(3, shape, cnp.NPY_FLOAT64, 0)
        cdef cnp.ndarray impurity = cnp.PyArray_ZEROS(1, shape, cnp.NPY_FLOAT64, 0)
        cdef cnp.ndarray n_rows = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INT32, 0)
        cdef cnp.ndarray weight = cnp.PyArray_ZEROS(1, shape, cnp.NPY_FLOAT64, 0)
        cdef NodeValues values = NodeValues(<double*>weight.data, <double*>value.data, <double*>impurity.data)
        with nogil:
            self.write_nodes(<Node*>nodes.data, <int32_t*>n_rows.data)
            summarise(&self.tree, &self.workspaces[0].splitter, values)
            self.check()
        cdef tuple categories = self.list_categories() if self.rules.most_categories else ()
        return (self.tree.depth, nodes, value, impurity, n_rows, weight, None) + categories

    cdef void write_nodes(self, Node* stored, int32_t* n_rows) noexcept nogil:
        cdef const GrowingNode* node
        cdef Py_ssize_t i
        for i in range(self.tree.n_nodes):
            node = visit(&self.tree, min(i + ROWS_AHEAD, self.tree.n_nodes - 1), 1)
            if node.left != NO_NODE:
                self.X.prefetch_value(node.threshold.low_row, node.feature)
                self.X.prefetch_value(node.threshold.high_row, node.feature)
            node = self.tree.nodes + self.tree.preorder[i]
            n_rows[i] = node.count
            if node.left == NO_NODE:
                stored[i].children[0] = stored[i].children[1] = LEAF
                stored[i].threshold = stored[i].feature = UNDEFINED
            else:
                stored[i].children[0] = i + 1
                stored[i].children[1] = self.tree.nodes[node.left + 1].number
                stored[i].threshold = self.threshold_of(node)
                stored[i].feature = node.feature
                stored[i].missing_left = node.missing_left

    cdef inline double threshold_of(self, const GrowingNode* node) noexcept nogil:
        if node.threshold.low_row == node.threshold.high_row:
            return node.threshold.value
        cdef double low = self.X.value_at(node.threshold.low_row, node.feature)
        cdef double high = self.X.value_at(node.threshold.high_row, node.feature), middle = low / 2 + high / 2
        if not low <= middle < high:  # no float lies between two adjacent ones
            middle = low
        self.n_fine_splits += not <float>low <= middle < <float>high
        return middle

    cdef tuple sum_gains(self):
        cdef const GrowingNode* node
        cdef Py_ssize_t i
        cdef cnp.npy_intp count = 0
        for i in range(self.tree.n_nodes):
            node = visit(&self.tree, i, 1)
            if node.left != NO_NODE and node.gain > 0:
                self.used_features[count] = node.feature
                count += self.feature_gains[node.feature] == 0
                self.feature_gains[node.feature] += node.gain
        cdef cnp.ndarray features = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INT32, 0)
        cdef cnp.ndarray gains = cnp.PyArray_EMPTY(1, &count, cnp.NPY_FLOAT64, 0)
        for i in range(count):
            (<int32_t*>features.data)[i] = self.used_features[i]
            (<double*>gains.data)[i] = self.feature_gains[self.used_features[i]]
            self.feature_gains[self.used_features[i]] = 0
        return features, gains

    cdef const GrowingNode* listed_child(self, const GrowingNode* node) noexcept nogil:
        """Of a categorical split, the child that missing values do not go to; or else null."""
        if node.left == NO_NODE or not isnan(node.threshold.value):
            return NULL
        return self.tree.nodes + node.left + node.missing_left

    cdef tuple list_categories(self):
        """The starts by node, and the codes."""
        cdef Py_ssize_t i, room = 0, most = self.rules.most_categories
        cdef const GrowingNode* node
        for i in range(self.tree.n_nodes):
            if node := self.listed_child(self.tree.nodes + self.tree.preorder[i]):
                room += min(<Py_ssize_t>node.count, most)
        cdef cnp.ndarray start_array = np.zeros(self.tree.n_nodes + 1, np.intp), codes = np.empty(room, np.intp)
        cdef Py_ssize_t* starts = <Py_ssize_t*>start_array.data
        with nogil:
            for i in range(self.tree.n_nodes):
                node = self.tree.nodes + self.tree.preorder[i]
                starts[i + 1] = starts[i] + self.list_codes(node, <Py_ssize_t*>codes.data + starts[i])
        return start_array, codes[: starts[self.tree.n_nodes]].copy()

    cdef Py_ssize_t list_codes(self, const GrowingNode* node, Py_ssize_t* codes) except -1 nogil:
        cdef const GrowingNode* child = self.listed_child(node)
        cdef Splitter* splitter = &self.workspaces[0].splitter
        cdef Entry* found = splitter.column.entries
        cdef Py_ssize_t i, count = 0
        cdef uint32_t code
        if child == NULL:
            return 0
        if child.count > 256:
            self.check()
        for i in range(child.start, child.start + child.count):
            code = <uint32_t>self.X.value_at(self.rows[i], node.feature)
            found[count] = make_entry(code, 0)
            count += not self.category_seen[code]
            self.category_seen[code] = True
        sort_entries(self, 0, found, splitter.scratch, count)
        for i in range(count):
            codes[i] = key_of(found[i])
            self.category_seen[codes[i]] = False
        return count
