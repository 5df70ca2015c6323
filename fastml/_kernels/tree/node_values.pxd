# Each node's weight, prediction and impurity, from the leaves up.

from libc.math cimport fabs, log, log2
from libc.stdint cimport uint32_t

from fastml._kernels.base.scalar cimport inlined, prefetch
from fastml._kernels.tree.criterion cimport Criterion, Impurity
from fastml._kernels.tree.gather cimport ROWS_AHEAD
from fastml._kernels.tree.growing_node cimport NO_NODE, GrowingNode, GrownTree, visit
from fastml._kernels.tree.medians cimport order_targets
from fastml._kernels.tree.sort cimport Entry, item_of
from fastml._kernels.tree.split cimport Splitter, interrupted


cdef struct NodeValues:  # by number, and zeroed
    double* weight
    double* value  # (nodes, outputs, classes): the classes' shares, or with no classes the mean or median
    double* impurity  # averaged over the outputs


cdef inline double weight_of(const Criterion* criterion, uint32_t row) noexcept nogil:
    return criterion.weights[row] if criterion.weights else 1


cdef inline inlined prefetch_row(const Criterion* criterion, uint32_t row) noexcept nogil:
    if criterion.weights:
        prefetch(criterion.weights + row)
    if criterion.classes:
        prefetch(criterion.classes + row * criterion.n_outputs)
    else:
        prefetch(criterion.targets + row * criterion.n_outputs)


cdef inline void summarise(const GrownTree* tree, Splitter* splitter, NodeValues out) noexcept nogil:
    """The splitter, which has an open node, lends its criterion and its memory."""
    cdef const Criterion* criterion = &splitter.node.stats.criterion
    cdef Py_ssize_t i, width = criterion.n_outputs * max(criterion.n_classes, 1)
    cdef GrowingNode* node
    for i in range(tree.n_nodes - 1, -1, -1):
        node = visit(tree, i, -1)
        if interrupted(splitter, 16 * width):
            return
        if criterion.classes:
            sum_classes(tree, criterion, node, out)
        elif criterion.impurity == Impurity.ABSOLUTE_ERROR:
            find_medians(tree, splitter, node, out)
        else:
            merge_means(tree, criterion, node, out, <double*>splitter.table)
    for i in range(tree.n_nodes):
        node = visit(tree, i, 1)
        if interrupted(splitter, 16 * width):
            return
        if criterion.classes:
            to_shares(criterion, i, out)
        elif criterion.impurity != Impurity.ABSOLUTE_ERROR:
            add_origin(criterion, node, out)
        if splitter.rules.monotonic:
            clip(node, out.value + i * width, criterion.classes != NULL)


cdef inline void sum_classes(
    const GrownTree* tree, const Criterion* criterion, const GrowingNode* node, NodeValues out
) noexcept nogil:
    cdef Py_ssize_t i, k, left, right, m = criterion.n_outputs, width = m * criterion.n_classes
    cdef double* value = out.value + node.number * width
    cdef double weight, total = 0
    cdef uint32_t row
    if node.left == NO_NODE:
        for i in range(node.start, node.start + node.count):
            prefetch_row(criterion, tree.rows[i - ROWS_AHEAD])
            row = tree.rows[i]
            weight = weight_of(criterion, row)
            total += weight
            for k in range(m):
                value[k * criterion.n_classes + criterion.classes[row * m + k]] += weight
    else:
        left, right = node.number + 1, tree.nodes[node.left + 1].number
        total = out.weight[left] + out.weight[right]
        for k in range(width):
            value[k] = out.value[left * width + k] + out.value[right * width + k]
    out.weight[node.number] = total


cdef inline void to_shares(const Criterion* criterion, Py_ssize_t number, NodeValues out) noexcept nogil:
    cdef Py_ssize_t k, width = criterion.n_outputs * criterion.n_classes
    cdef double* value = out.value + number * width
    cdef double total = 0, weight = out.weight[number]
    for k in range(width):
        value[k] /= weight
    for k in range(width):
        if criterion.impurity == Impurity.GINI:
            total += value[k] * (1 - value[k])
        elif value[k] > 0:
            total -= value[k] * log2(value[k])
    out.impurity[number] = total / criterion.n_outputs


cdef inline double half_deviance(double step, double mean) noexcept nogil:
    """Poisson's, of mean + step from the mean."""
    return (mean + step) * log(1 + step / mean) - step if mean + step > 0 and step / mean > -1 else mean


cdef inline void merge_group(
    const Criterion* criterion, const GrowingNode* node, NodeValues out, double weight, const double* means,
    double impurity,
) noexcept nogil:
    """Merge a group of rows into the node's weight, means and impurity. Means are measured from the node's origin.

    With shares a and b of the weight, and means `step` apart, the variance is a var_a + b var_b + a b step^2 (Chan,
    Golub and LeVeque, 1979, "Updating formulae and a pairwise algorithm for computing sample variances"). A deviance
    likewise gains that of the groups' means. The new mean is measured from the heavier group's, to keep most digits.
    """
    cdef Py_ssize_t k, i = node.number, m = criterion.n_outputs
    cdef double* mean = out.value + i * m
    cdef double total = out.weight[i] + weight, own = out.weight[i] / total, share = weight / total
    cdef double step, between = 0, level
    for k in range(m):
        step = means[k] - mean[k]
        mean[k] = mean[k] + share * step if share < own else means[k] - own * step
        if criterion.impurity == Impurity.POISSON:
            level = mean[k] + criterion.targets[node.origin * m + k]
            if own and step:
                between += own * half_deviance(-share * step, level) + share * half_deviance(own * step, level)
        else:
            between += own * share * step * step
    out.impurity[i] = own * out.impurity[i] + share * impurity + between / m
    out.weight[i] = total


cdef inline void merge_means(
    const GrownTree* tree, const Criterion* criterion, GrowingNode* node, NodeValues out, double* offsets
) noexcept nogil:
    """Means are merged as offsets from one of the node's targets, so a far-off origin costs no digits."""
    cdef const double* targets = criterion.targets
    cdef Py_ssize_t i, k, m = criterion.n_outputs
    cdef const GrowingNode* child
    if node.left == NO_NODE:
        prefetch_row(criterion, tree.rows[<Py_ssize_t>node.start - ROWS_AHEAD])
        node.origin = tree.rows[node.start]
        out.weight[node.number] = weight_of(criterion, node.origin)
        for i in range(node.start + 1, node.start + node.count):
            for k in range(m):
                offsets[k] = targets[tree.rows[i] * m + k] - targets[node.origin * m + k]
            merge_group(criterion, node, out, weight_of(criterion, tree.rows[i]), offsets, 0)
        return
    cdef const GrowingNode* children = tree.nodes + node.left
    cdef bint heavier = out.weight[children[1].number] >= out.weight[children[0].number]
    child = children + heavier
    node.origin = child.origin
    out.weight[node.number] = out.weight[child.number]
    out.impurity[node.number] = out.impurity[child.number]
    for k in range(m):
        out.value[node.number * m + k] = out.value[child.number * m + k]
    child = children + (not heavier)
    for k in range(m):
        offsets[k] = out.value[child.number * m + k] + (targets[child.origin * m + k] - targets[node.origin * m + k])
    merge_group(criterion, node, out, out.weight[child.number], offsets, out.impurity[child.number])


cdef inline void add_origin(const Criterion* criterion, const GrowingNode* node, NodeValues out) noexcept nogil:
    cdef Py_ssize_t k, m = criterion.n_outputs
    for k in range(m):
        out.value[node.number * m + k] += criterion.targets[node.origin * m + k]


cdef inline void find_medians(
    const GrownTree* tree, Splitter* splitter, const GrowingNode* node, NodeValues out
) noexcept nogil:
    """Where exactly half the weight lies on either side of two targets, the median is midway between them."""
    cdef const Criterion* criterion = &splitter.node.stats.criterion
    cdef const uint32_t* rows = tree.rows + node.start
    cdef const Entry* order = splitter.column.entries
    cdef Py_ssize_t i, k, m = criterion.n_outputs
    cdef double total = 0, below, median, error = 0
    for i in range(node.count):
        total += weight_of(criterion, rows[i])
    for k in range(m):
        order_targets(splitter, rows, node.count, k)
        i = 0
        below = weight_of(criterion, rows[item_of(order[0])])
        while below < total * (0.5 - 1e-12):
            i += 1
            below += weight_of(criterion, rows[item_of(order[i])])
        median = criterion.targets[rows[item_of(order[i])] * m + k]
        if below <= total * (0.5 + 1e-12):
            median = (median + criterion.targets[rows[item_of(order[i + 1])] * m + k]) / 2
        out.value[node.number * m + k] = median
        for i in range(node.count):
            error += weight_of(criterion, rows[i]) * fabs(criterion.targets[rows[i] * m + k] - median)
    out.weight[node.number] = total
    out.impurity[node.number] = error / (total * m)
    interrupted(splitter, 16 * m * node.count)


cdef inline void clip(const GrowingNode* node, double* value, bint two_classes) noexcept nogil:
    """The bounds are on the prediction, or on the second class's share."""
    cdef double clipped = min(max(value[two_classes], node.lower), node.upper)
    if two_classes and clipped != value[1]:
        value[0] = 1 - clipped
    value[two_classes] = clipped
