# Minimal cost-complexity pruning.

from libc.math cimport NAN

from fastml._kernels.base.pool cimport Job
from fastml._kernels.tree.growing_node cimport NO_NODE, GrowingNode, GrownTree, number_nodes
from fastml._kernels.tree.skew_heap cimport EMPTY_HEAP, SkewLink, meld, pop, push


cdef inline int weakest_links(const GrownTree* tree, double* alpha, double* loss) except -1:
    """By number, the alpha at which each split is pruned unless an ancestor goes first, and the gain lost then or NaN.

    Splits fall in blocks, at an alpha equal to their mean gain. Bottom up, a split absorbs the blocks below it that
    would outlast it, strongest first, so every block that is left below falls earlier. This is the rule of Horn (1972),
    "Single-machine job sequencing with treelike precedence ordering and linear delay penalties".
    """
    cdef Job job = Job.__new__(Job)
    cdef SkewLink* links = <SkewLink*>job.allocate(tree.n_nodes, sizeof(SkewLink))
    cdef Py_ssize_t* blocks = job.new_indices(tree.n_nodes)  # by node: the heap of the blocks in its subtree, by alpha
    cdef Py_ssize_t* n_splits = job.new_indices(tree.n_nodes)  # in the block that a node heads
    cdef const GrowingNode* node
    cdef Py_ssize_t i, strongest
    with nogil:
        for i in range(tree.n_nodes - 1, -1, -1):
            if i % 4096 == 0:
                job.check()
            node = tree.nodes + tree.preorder[i]
            blocks[i] = EMPTY_HEAP
            alpha[i], loss[i] = 0, NAN
            if node.left == NO_NODE:
                continue
            strongest = meld(links, blocks[i + 1], blocks[tree.nodes[node.left + 1].number])
            loss[i] = node.gain
            n_splits[i] = 1
            while strongest != EMPTY_HEAP and alpha[strongest] >= loss[i] / n_splits[i]:
                loss[i] += loss[strongest]
                n_splits[i] += n_splits[strongest]
                loss[strongest] = NAN
                strongest = pop(links, strongest)
            alpha[i] = loss[i] / n_splits[i]
            blocks[i] = push(links, strongest, i, alpha[i])
    return 0


cdef inline void prune(GrownTree* tree, const double* alpha, double limit) noexcept nogil:
    """Make a leaf of each node whose alpha is at most the limit."""
    cdef Py_ssize_t i
    for i in range(tree.n_nodes):
        if alpha[i] <= limit:
            tree.nodes[tree.preorder[i]].left = NO_NODE
    number_nodes(tree)
