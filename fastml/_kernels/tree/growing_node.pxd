# A node while its tree grows.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from fastml._kernels.base.scalar cimport prefetch


cdef enum:
    NO_NODE = -1
    NODES_AHEAD = 32

# Reading X at random is slow, so a threshold that lies midway between two rows' values waits until the tree is stored.
cdef struct Threshold:
    double value  # NaN for categories
    uint32_t low_row, high_row  # equal if the value is known

cdef struct GrowingNode:
    Threshold threshold
    double gain
    double lower, upper  # the bounds on its predictions
    double middle  # the bound that a split on a monotonic feature sets between the children
    uint64_t seed
    int32_t left  # NO_NODE in a leaf; the right child comes next
    int32_t feature
    uint32_t start, count, n_left  # its rows are rows[start : start + count]
    uint32_t depth
    int32_t next_on_stack  # in a walk depth first
    int32_t number  # in the finished tree
    uint32_t origin  # a row from whose targets its means are measured
    uint8_t missing_left

# A tree whose growth is over. The root is nodes[0].
cdef struct GrownTree:
    GrowingNode* nodes
    const uint32_t* rows
    int32_t* preorder  # the nodes that the root reaches, depth first
    Py_ssize_t n_nodes  # of those
    Py_ssize_t depth


cdef inline GrowingNode* visit(const GrownTree* tree, Py_ssize_t number, Py_ssize_t step) noexcept nogil:
    """The node of this number, in a pass that goes by `step`. One further on is prefetched."""
    cdef Py_ssize_t later = max(0, min(number + NODES_AHEAD * step, tree.n_nodes - 1))
    prefetch(tree.nodes + tree.preorder[later])
    prefetch(&tree.nodes[tree.preorder[later]].missing_left)
    return tree.nodes + tree.preorder[number]


cdef inline void number_nodes(GrownTree* tree) noexcept nogil:
    cdef GrowingNode* nodes = tree.nodes
    cdef GrowingNode* node
    cdef int32_t top = 0
    nodes[0].next_on_stack = NO_NODE
    tree.n_nodes = tree.depth = 0
    while top != NO_NODE:
        node = nodes + top
        node.number = tree.n_nodes
        tree.preorder[tree.n_nodes] = top
        tree.n_nodes += 1
        tree.depth = max(tree.depth, node.depth)
        top = push_children(nodes, node)


cdef inline int32_t push_children(GrowingNode* nodes, const GrowingNode* top) noexcept nogil:
    """Replace the top of the stack by its children, if it has any, and return the new top."""
    if top.left == NO_NODE:
        return top.next_on_stack
    nodes[top.left + 1].next_on_stack = top.next_on_stack
    nodes[top.left].next_on_stack = top.left + 1
    return top.left
