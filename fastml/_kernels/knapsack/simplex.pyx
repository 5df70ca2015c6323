"""The continuous relaxation of choosing one option from each group under a few limits, by the dual simplex method.

Groups take no rows. Each has a key option, and its other options are columns of differences from the key, so the basis
is only as large as the number of limits. See Dantzig and Van Slyke (1967), "Generalized upper bounding techniques".
A step of the prices passes as many changes of key as pay, and the row to leave is chosen by the steepest edge.

Nothing rests on the accuracy of the pivots. For any prices u >= 0, no packing is worth more than

    value + u . room + the sum over the columns of max(0, gain - u . weights)

and `price` computes that from the exact data, with a margin for its own rounding. See Neumaier and Shcherbina (2004),
"Safe bounds in linear and mixed-integer linear programming".
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.random cimport random_at
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.base.simd cimport LANES, lane_sum, less, load, mul_add, splat, store, vabs, vec, vmax, vselect

cnp.import_array()

cdef enum:
    LEAST_BLOCK = 64  # columns, of which the least ratio is kept
    SPARE_MOVES = 16
    LARGE_NODE = 1 << 18  # bytes; the pivots of a larger one look for Ctrl-C

cdef double FEASIBLE = 1e-12  # distances from a limit, in rows that are scaled to about 1
cdef double LEAST_PIVOT = 1e-10
cdef double TIED = 2.0 ** -46  # a loss below this share of the gain is rounding


# Nodes

cdef inline double* carve(double** unused, Py_ssize_t count) noexcept nogil:
    unused[0] += count
    return unused[0] - count


cdef Node* new_node(Py_ssize_t n_rows, Py_ssize_t size, Py_ssize_t n_taken) noexcept nogil:
    """A node to be released by `free`, or null. Only its sizes are set. Every entry of its arrays takes 8 bytes."""
    cdef Py_ssize_t n_slots = round_up(n_rows, LANES), stride = round_up(size, LANES)
    cdef Py_ssize_t most_taken = n_taken + 2 * size + SPARE_MOVES
    cdef Py_ssize_t n_blocks = round_up(size // LEAST_BLOCK + 1, LANES)
    cdef Py_ssize_t n_entries = (n_rows + 7) * n_slots + (n_rows + 7) * stride + n_blocks + most_taken
    cdef Py_ssize_t n_bytes = sizeof(Node) + n_entries * sizeof(double)
    cdef Node* node = <Node*>malloc(n_bytes)
    if node == NULL:
        return NULL
    node.n_rows = n_rows
    node.n_slots = n_slots
    node.size = size
    node.stride = stride
    node.n_bytes = n_bytes
    node.keys = NULL
    node.n_taken = n_taken
    node.most_taken = most_taken
    node.branched = False
    node.parent = NULL
    cdef double* unused = <double*>(node + 1)
    node.room = carve(&unused, n_slots)
    node.changes = carve(&unused, (n_rows + 1) * stride)
    node.moves = <Move*>carve(&unused, stride)
    node.basis = <Py_ssize_t*>carve(&unused, n_slots)
    node.inverse = carve(&unused, n_rows * n_slots)
    node.prices = carve(&unused, n_slots)
    node.losses = carve(&unused, stride)
    node.nudges = carve(&unused, stride)
    node.amounts = carve(&unused, n_slots)
    node.by_slot = carve(&unused, n_slots)
    node.direction = carve(&unused, n_slots)
    node.trial_prices = carve(&unused, n_slots)
    node.slopes = carve(&unused, stride)
    node.ratios = carve(&unused, stride)
    node.least_ratios = carve(&unused, n_blocks)
    node.waiting = node.ratios  # the search begins where the pivots end
    node.kept = <int32_t*>carve(&unused, stride)
    node.taken = <Move*>carve(&unused, most_taken)
    return node


cdef Node* child_of(const Node* parent, Py_ssize_t size, Py_ssize_t column, bint with_basis) noexcept nogil:
    """The node that takes `column`, unless that is -1, and has the first `size` of the columns in `parent.kept`."""
    cdef Py_ssize_t i, j, m = parent.n_rows
    cdef Node* node = new_node(m, size, parent.n_taken + (column >= 0))
    if node == NULL:
        return NULL
    cdef const int32_t* kept = parent.kept
    cdef const double* source
    cdef double* row
    for i in range(m + 1):
        source = parent.changes + i * parent.stride
        row = node.changes + i * node.stride
        if size:
            store(row + node.stride - LANES, splat(0))
        for j in range(size):
            row[j] = source[kept[j]]
    for j in range(size):
        node.moves[j] = parent.moves[kept[j]]
    memcpy(node.taken, parent.taken, parent.n_taken * sizeof(Move))
    memcpy(node.room, parent.room, m * sizeof(double))
    node.value = parent.value
    if column >= 0:
        add_column(node, parent.changes + column, parent.stride)
        node.taken[parent.n_taken] = parent.moves[column]
    if with_basis:
        inherit_basis(node, parent)
    return node


cdef void inherit_basis(Node* node, const Node* parent) noexcept nogil:
    """The columns that are kept must be in ascending order."""
    cdef Py_ssize_t slot, j, place, column, m = node.n_rows
    memcpy(node.inverse, parent.inverse, m * node.n_slots * sizeof(double))
    memcpy(node.prices, parent.prices, m * sizeof(double))
    node.margin = parent.margin
    store(node.losses + node.stride - LANES, splat(0))
    store(node.nudges + node.stride - LANES, splat(0))
    for j in range(node.size):
        node.losses[j] = parent.losses[parent.kept[j]]
        node.nudges[j] = parent.nudges[parent.kept[j]]
    for slot in range(m):
        column = parent.basis[slot]
        if column >= 0:
            place = 0
            for j in range(node.size):
                place += parent.kept[j] < <int32_t>column
            column = place if place < node.size and parent.kept[place] == column else <Py_ssize_t>DROPPED
        node.basis[slot] = column


cdef inline void add_column(Node* node, const double* column, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(node.n_rows):
        node.room[i] -= column[i * stride]
    node.value += column[node.n_rows * stride]


cdef inline void measure_from(double* row, Py_ssize_t column, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Make a group's entries differences from that of `column`, which then stands for the old key."""
    cdef double origin = row[column]
    cdef Py_ssize_t j
    for j in range(start, stop):
        row[j] -= origin
    row[column] = -origin


cdef (Py_ssize_t, Py_ssize_t) make_key(Node* node, Py_ssize_t column) noexcept nogil:
    """Exchange a column with its group's key. Return where the group's columns start and stop."""
    cdef Move move = node.moves[column]
    cdef Py_ssize_t i, j, start = column, stop = column + 1
    while start and node.moves[start - 1].group == move.group:
        start -= 1
    while stop < node.size and node.moves[stop].group == move.group:
        stop += 1
    add_column(node, node.changes + column, node.stride)
    for i in range(node.n_rows + 1):
        measure_from(node.changes + i * node.stride, column, start, stop)
    measure_from(node.losses, column, start, stop)
    for j in range(start, stop):
        node.moves[j].change ^= move.change
    node.moves[column] = move
    if node.keys:
        node.keys[move.group] ^= move.change
    else:
        node.taken[node.n_taken] = move
        node.n_taken += 1
    return start, stop


# One pivot

cdef inline vec combination(
    const double* rows, Py_ssize_t stride, const double* factors, Py_ssize_t spacing, Py_ssize_t n_rows
) noexcept nogil:
    """One vector of the sum of the rows, each times its factor."""
    cdef vec total = splat(0)
    cdef Py_ssize_t i
    for i in range(n_rows):
        total = mul_add(load(rows + i * stride), splat(factors[i * spacing]), total)
    return total


cdef inline bint is_in_group(const Node* node, Py_ssize_t slot, int32_t group) noexcept nogil:
    return node.basis[slot] >= 0 and node.moves[node.basis[slot]].group == group


cdef Py_ssize_t most_infeasible(Node* node) noexcept nogil:
    """Compute the basic solution. Return the slot that is to leave, or -1 if none is."""
    cdef Py_ssize_t i, v, slot, other, worst = -1, m = node.n_rows
    cdef double amount, key_amount, highest = FEASIBLE * FEASIBLE
    cdef double* squares = node.by_slot
    cdef bint key_leaves = False
    cdef vec total, entries
    for v in range(node.n_slots // LANES):
        slot = v * LANES
        store(node.amounts + slot, combination(node.inverse + slot, node.n_slots, node.room, 1, m))
        total = splat(0)
        for i in range(m):
            entries = load(node.inverse + i * node.n_slots + slot)
            total = mul_add(entries, entries, total)
        store(squares + slot, total)
    for slot in range(m):
        amount = node.amounts[slot]
        key_amount = 0
        if amount > 0 and node.basis[slot] != DROPPED:
            if node.basis[slot] < 0:
                continue
            key_amount = 1
            for other in range(m):
                if is_in_group(node, other, node.moves[node.basis[slot]].group):
                    key_amount -= node.amounts[other]
            amount = min(key_amount, 0.0)
        if amount * amount > highest * squares[slot]:
            highest = amount * amount / squares[slot]
            worst = slot
            key_leaves = key_amount < 0
    if key_leaves:
        swap_with_key(node, worst)
    return worst


cdef void swap_with_key(Node* node, Py_ssize_t slot) noexcept nogil:
    """Put a group's key in the slot of one of its basic columns. Its amount is 1 less those of them all."""
    cdef Py_ssize_t i, other
    cdef int32_t group = node.moves[node.basis[slot]].group
    for other in range(node.n_rows):
        if other != slot and is_in_group(node, other, group):
            node.amounts[slot] += node.amounts[other]
            for i in range(node.n_rows):
                node.inverse[i * node.n_slots + slot] += node.inverse[i * node.n_slots + other]
    node.amounts[slot] = 1 - node.amounts[slot]
    for i in range(node.n_rows):
        node.inverse[i * node.n_slots + slot] *= -1
    make_key(node, node.basis[slot])


cdef double aim(Node* node, Py_ssize_t slot) noexcept nogil:
    """Set the direction in which the prices free a slot, and the slopes. Return the least slope that is not noise."""
    cdef double sign = -1 if node.amounts[slot] > 0 else 1, square = 0
    cdef Py_ssize_t i, j, v
    for i in range(node.n_rows):
        node.direction[i] = sign * node.inverse[i * node.n_slots + slot]
        square += node.direction[i] * node.direction[i]
    for v in range(node.stride // LANES):
        j = v * LANES
        store(node.slopes + j, combination(node.changes + j, node.stride, node.direction, 1, node.n_rows))
    node.basis[slot] = DROPPED
    for i in range(node.n_rows):
        if node.basis[i] >= 0:
            node.slopes[node.basis[i]] = 0
        elif node.basis[i] != DROPPED:
            node.direction[FIRST_SLACK - node.basis[i]] = 0
    return LEAST_PIVOT * sqrt(square)


cdef void find_ratios(Node* node, Py_ssize_t start, Py_ssize_t stop, int block_bits, double noise) noexcept nogil:
    """Renew the ratios of these columns, and the least ratios of their blocks."""
    cdef Py_ssize_t block, j = start - start % LANES
    cdef vec fall
    while j < stop:
        fall = -load(node.slopes + j)
        store(node.ratios + j, vselect(less(splat(noise), fall), load(node.losses + j) / fall, splat(INFINITY)))
        j += LANES
    for block in range(start >> block_bits, ((stop - 1) >> block_bits) + 1):
        j = block << block_bits
        node.least_ratios[block] = least_of(node.ratios + j, min(node.size - j, <Py_ssize_t>1 << block_bits))


cdef (Py_ssize_t, double) first_free_row(const Node* node, double noise) noexcept nogil:
    """The slack of the row whose price comes to 0 first, and at what step; or DROPPED and infinity."""
    cdef Py_ssize_t i, slack = DROPPED
    cdef double step = INFINITY
    for i in range(node.n_rows):
        if node.direction[i] < -noise and node.prices[i] < -node.direction[i] * step:
            step = node.prices[i] / -node.direction[i]
            slack = FIRST_SLACK - i
    return slack, step


cdef inline bint has_basic_sibling(const Node* node, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t slot
    for slot in range(node.n_rows):
        if is_in_group(node, slot, node.moves[column].group):
            return True
    return False


cdef inline void step_prices(const Node* node, double step, double* out) noexcept nogil:
    cdef Py_ssize_t i
    cdef double price
    for i in range(node.n_rows):
        price = node.prices[i] + step * node.direction[i]
        out[i] = price if price > 0 else 0


cdef inline double worth(const Node* node, const double* prices) noexcept nogil:
    """Of the keys and of the room that they leave."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(node.n_rows):
        total += prices[i] * node.room[i]
    return node.value + total


cdef (Py_ssize_t, double, double) long_step(
    Job job, Node* node, Py_ssize_t slot, double floor, int worker
) noexcept nogil:
    """Move the prices while the bound falls, changing the keys that they pass.

    Return what enters the slot, the step at which it does, and the step to the last key changed. Nothing enters, which
    is DROPPED, if the bound would fall below `floor` first.
    """
    cdef double descent = fabs(node.amounts[slot]), noise = aim(node, slot)
    cdef double height = worth(node, node.prices) - floor  # at a step t, the bound is floor + height - t * descent
    cdef double step, slack_step, passed = 0
    cdef Py_ssize_t slack, column, start, stop
    cdef int block_bits = 0
    while (1 << block_bits) < LEAST_BLOCK or node.size >> (2 * block_bits):
        block_bits += 1
    cdef Py_ssize_t n_blocks = ceil_div(node.size, <Py_ssize_t>1 << block_bits)
    store(node.least_ratios + max(n_blocks - 1, 0) // LANES * LANES, splat(INFINITY))
    find_ratios(node, 0, node.size, block_bits, noise)
    slack, slack_step = first_free_row(node, noise)
    while True:
        step = min(least_of(node.least_ratios, n_blocks), slack_step)
        if not step * descent <= height:
            return DROPPED, min(step, 2 * max(height / descent, passed)), passed
        if step == slack_step:
            return slack, step, passed
        start = place_of(node.least_ratios, step) << block_bits
        column = start + place_of(node.ratios + start, step)
        if (
            descent + node.slopes[column] <= noise
            or node.n_taken == node.most_taken
            or has_basic_sibling(node, column)
            or (node.n_bytes > LARGE_NODE and job.cancelled(worker))
        ):
            return column, step, passed
        descent += node.slopes[column]
        height -= node.losses[column]
        passed = step
        start, stop = make_key(node, column)
        measure_from(node.slopes, column, start, stop)
        find_ratios(node, start, stop, block_bits, noise)


cdef class LinearRelaxation(Job):
    """The options of group g are starts[g] to starts[g + 1]. `table` has rows of weights, and last the values.

    `spans` has, for each of those rows, the sum over the groups of the greatest magnitude within one. The values
    must not be negative. The bounds are true if every sum of entries is exact in float64. Tied columns are in the
    order of their groups' `lots`, which are at most 1, and otherwise in a random one.
    """

    def __init__(
        self, const double[:, ::1] table, const Py_ssize_t[::1] starts, capacities, spans, const double[::1] lots
    ):
        cdef Py_ssize_t n_groups = len(starts) - 1, m = len(table) - 1
        cdef Py_ssize_t i, group, option, key, j = 0
        cdef Node* root = new_node(m, table.shape[1] - n_groups, 0)
        if root == NULL:
            raise MemoryError()
        self.root = root
        self.root_keys = np.empty(n_groups, np.intp)
        self.spans = self.new_doubles(m + 1)
        root.keys = <Py_ssize_t*>cnp.PyArray_DATA(self.root_keys)
        root.value = 0
        memset(root.room, 0, root.n_bytes - sizeof(Node))
        for i in range(m + 1):
            self.spans[i] = spans[i]
        for i in range(m):
            root.room[i] = capacities[i]
            root.basis[i] = FIRST_SLACK - i
            root.inverse[i * root.n_slots + i] = 1
        with nogil:
            for group in range(n_groups):  # at prices of 0, the keys are the most valuable options
                key = starts[group]
                for option in range(key, starts[group + 1]):
                    if table[m, option] > table[m, key]:
                        key = option
                root.keys[group] = key
                add_column(root, &table[0, key], table.shape[1])
                for option in range(starts[group], starts[group + 1]):
                    if option != key:
                        root.moves[j] = Move(<int32_t>group, <int32_t>(option ^ key))
                        root.nudges[j] = 2.0 ** -90 * lots[group] * (1 + random_at(0, j) * 2.0 ** -64)
                        for i in range(m + 1):
                            root.changes[i * root.stride + j] = table[i, option] - table[i, key]
                        j += 1
            self.price(root, root.prices)

    def __dealloc__(self):
        free(self.root)

    def relax(self):
        """Solve it. Return the bound, which is negative if nothing fits; the prices; the keys; and the basic columns.

        Each of those is a group, an option, and the share of the group that the option takes from the key.
        """
        cdef Node* root = self.root
        cdef Py_ssize_t slot
        cdef Move move
        cdef bint fits
        with nogil:
            fits = self.solve(root, -1 - self.spans[root.n_rows], 0)  # far below any packing
            self.check()
        basic = []
        for slot in range(root.n_rows):
            if root.basis[slot] >= 0:
                move = root.moves[root.basis[slot]]
                basic.append((move.group, root.keys[move.group] ^ move.change, root.amounts[slot]))
        prices = [root.prices[slot] for slot in range(root.n_rows)]
        return root.bound if fits else -1.0, prices, self.root_keys, basic

    cdef bint solve(self, Node* node, double target, int worker) noexcept nogil:
        """Return False if no packing of the node can be worth `target`. Otherwise set its bound and its losses."""
        cdef Py_ssize_t slot, entering, _pivot
        cdef double step, passed
        for _pivot in range(64 * node.n_rows + node.size):
            if node.n_taken == node.most_taken or (node.n_bytes > LARGE_NODE and self.cancelled(worker)):
                break
            slot = most_infeasible(node)
            if slot < 0:
                break
            entering, step, passed = long_step(self, node, slot, target - 2 * node.margin, worker)
            if entering == DROPPED:
                step_prices(node, step, node.trial_prices)
                if self.price(node, node.trial_prices) < target:
                    return False
                step_prices(node, passed, node.prices)
                break
            self.enter(node, slot, entering, step)
        node.bound = self.price(node, node.prices)
        if not node.bound < INFINITY:  # the pivots overflowed
            memset(node.prices, 0, node.n_rows * sizeof(double))
            node.bound = self.price(node, node.prices)
        return node.bound >= target

    cdef double price(self, Node* node, const double* prices) noexcept nogil:
        """Set the losses and the margin at these prices, and return the bound.

        A packing takes at most one column of each group, so the terms of its losses sum to at most `magnitude`.
        """
        cdef Py_ssize_t i, j, v, m = node.n_rows
        cdef double magnitude = self.spans[m] + 1  # so that the margin covers the nudges too, if all values are 0
        cdef vec gain, loss, least, gains = splat(0)
        for v in range(node.stride // LANES):
            j = v * LANES
            gain = load(node.changes + m * node.stride + j)
            loss = combination(node.changes + j, node.stride, prices, 1, m) - gain
            gains = gains + vmax(splat(0), -loss)
            least = vabs(gain) * TIED
            store(node.losses + j, vselect(less(least, loss), loss, load(node.nudges + j)))
        for i in range(m):
            magnitude += prices[i] * (self.spans[i] + fabs(node.room[i]))
        node.margin = (m + 4) * 2.0 ** -52 * magnitude
        return worth(node, prices) + (lane_sum(gains) * (1 + 2.0 ** -20) + node.margin)

    cdef void enter(self, Node* node, Py_ssize_t slot, Py_ssize_t entering, double step) noexcept nogil:
        """Move the prices by `step`, and put a column or a slack in the slot."""
        cdef Py_ssize_t i, j, v, m = node.n_rows
        cdef double* solved = node.by_slot  # the entering column, in terms of the basis
        cdef double* entries
        cdef double factor
        cdef vec loss
        step_prices(node, step, node.prices)
        for v in range(node.stride // LANES):
            j = v * LANES
            loss = mul_add(load(node.slopes + j), splat(step), load(node.losses + j))
            store(node.losses + j, vmax(loss, load(node.nudges + j)))
        if entering >= 0:
            for v in range(node.n_slots // LANES):
                j = v * LANES
                store(solved + j, combination(node.inverse + j, node.n_slots, node.changes + entering, node.stride, m))
        else:
            node.prices[FIRST_SLACK - entering] = 0
            memcpy(solved, node.inverse + (FIRST_SLACK - entering) * node.n_slots, node.n_slots * sizeof(double))
        cdef double reciprocal = 1 / solved[slot]
        for i in range(m):
            entries = node.inverse + i * node.n_slots
            factor = entries[slot] * reciprocal
            for v in range(node.n_slots // LANES):
                j = v * LANES
                store(entries + j, mul_add(load(solved + j), splat(-factor), load(entries + j)))
            entries[slot] = factor
        node.basis[slot] = entering
