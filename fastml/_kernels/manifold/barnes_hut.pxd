# The repulsion among all the points of a map, by the method of Barnes and Hut (1986), "A hierarchical O(N log N)
# force-calculation algorithm": a cell that looks small from where a point is acts as one mass at its centre.
#
# The tree is shaped for vectors. Level 0 is the points, and cell i of a level is made of cells FAN i to FAN i + FAN - 1
# of the level below, which are a family. A family of points walks the tree together, one to a lane, as in Barnes
# (1990), "A modified tree code". The points may be in any order, but a spatial one opens far fewer cells.

from libc.string cimport memset

from fastml._kernels.base.floats cimport FLOAT_LANES, fiota, fless_bits, fload, fsplat, fstore, fvec, fvmax, fvmin
from fastml._kernels.base.scalar cimport inlined, lowest_bit
from fastml._kernels.manifold.student cimport student

cdef enum:
    FAN_BITS = 4
    FAN = 16
    MOST_LEVELS = 9  # enough for 2^31 points, and the root
    MOST_PENDING = 128  # FAN for each level below the root


cdef struct Family:  # an absent member has no mass and no size
    float centre[3][FAN]  # of mass
    float mass[FAN]  # the number of points
    float size[FAN]  # the square of the longest side of the box
    float low[3][FAN]  # the box is not kept for points
    float high[3][FAN]

cdef struct Tree:
    int top  # the level of the root
    Py_ssize_t counts[MOST_LEVELS]  # of cells
    Family* families[MOST_LEVELS]

cdef struct Repulsion:  # on each of a family of points, summed over all other points
    float force[3][FAN]  # w u (y_i - y_j)
    float similarity[FAN]  # w

cdef struct Visit:
    int level
    Py_ssize_t family


cdef inline void fit_cell(Tree* tree, int d, int level, Py_ssize_t cell) noexcept nogil:
    """Find a cell's mass, centre and box from those of its parts."""
    cdef Family* parts = tree.families[level - 1] + cell
    cdef Family* family = tree.families[level] + (cell >> FAN_BITS)
    cdef int j, k, member = cell & (FAN - 1), count = <int>min(tree.counts[level - 1] - cell * FAN, <Py_ssize_t>FAN)
    cdef double mass = 0, moment
    cdef const float* lows
    cdef const float* highs
    cdef float low, high, size = 0
    for j in range(count):
        mass += parts.mass[j]
    for k in range(d):
        moment = 0
        lows = &parts.centre[k][0] if level == 1 else &parts.low[k][0]
        highs = &parts.centre[k][0] if level == 1 else &parts.high[k][0]
        low = lows[0]
        high = highs[0]
        for j in range(count):
            moment += <double>parts.mass[j] * parts.centre[k][j]
            low = min(low, lows[j])
            high = max(high, highs[j])
        family.centre[k][member] = <float>(moment / mass)
        family.low[k][member] = low
        family.high[k][member] = high
        size = max(size, (high - low) * (high - low))
    family.mass[member] = <float>mass
    family.size[member] = size


cdef inline unsigned too_near(int d, const Family* cells, const Family* boxes, int box, float angle) noexcept nogil:
    """A bit for each cell whose longest side is over `angle` times the distance from its centre to a box.

    The similarity is flat near 0, so a distance r counts as sqrt(1/4 + r^2).
    """
    cdef unsigned found = 0
    cdef int v, k, first
    cdef fvec centre, gap, square
    for v in range(FAN // FLOAT_LANES):
        first = v * FLOAT_LANES
        square = fsplat(0.25)
        for k in range(d):
            centre = fload(cells.centre[k] + first)
            gap = centre - fvmin(fvmax(centre, fsplat(boxes.low[k][box])), fsplat(boxes.high[k][box]))
            square = square + gap * gap
        found |= fless_bits(fsplat(angle * angle) * square, fload(cells.size + first)) << first
    return found


cdef inline inlined add_repulsion(
    int d, bint same, const Family* points, const Family* cells, const float* masses, Repulsion* total
) noexcept nogil:
    """Add what a family of cells does to a family of points. If they are the `same`, none acts on itself."""
    cdef fvec place[3]
    cdef fvec gap[3]
    cdef fvec force[3]
    cdef fvec similarity, u, w, lanes_apart
    cdef int v, j, k, first
    for v in range(FAN // FLOAT_LANES):
        first = v * FLOAT_LANES
        similarity = fsplat(0)
        for k in range(d):
            place[k] = fload(points.centre[k] + first)
            force[k] = fsplat(0)
        for j in range(FAN):
            for k in range(d):
                gap[k] = place[k] - fsplat(cells.centre[k][j])
            student(d, gap, &u, &w)
            w = w * fsplat(masses[j])
            if same:
                lanes_apart = fiota() + fsplat(first - j)
                w = w * fvmin(lanes_apart * lanes_apart, fsplat(1))
            similarity = similarity + w
            for k in range(d):
                force[k] = force[k] + w * u * gap[k]
        fstore(total.similarity + first, fload(total.similarity + first) + similarity)
        for k in range(d):
            fstore(total.force[k] + first, fload(total.force[k] + first) + force[k])


cdef inline inlined repel(int d, const Tree* tree, Py_ssize_t leaf, float angle, Repulsion* total) noexcept nogil:
    """The repulsion on the points of a `leaf`, which is a cell of level 1."""
    cdef const Family* points = tree.families[0] + leaf
    cdef const Family* cells
    cdef Visit pending[MOST_PENDING]
    cdef Visit visit
    cdef float masses[FAN]
    cdef Py_ssize_t ancestor
    cdef unsigned opened
    cdef int member, n_pending = 1
    memset(total, 0, sizeof(Repulsion))
    pending[0] = Visit(tree.top - 1, 0)
    while n_pending:
        n_pending -= 1
        visit = pending[n_pending]
        cells = tree.families[visit.level] + visit.family
        if cells == points:
            add_repulsion(d, True, points, cells, cells.mass, total)
            continue
        opened = 0
        if visit.level:
            opened = too_near(d, cells, tree.families[1] + (leaf >> FAN_BITS), leaf & (FAN - 1), angle)
            ancestor = leaf >> (FAN_BITS * (visit.level - 1))
            if ancestor >> FAN_BITS == visit.family:
                opened |= 1 << (ancestor & (FAN - 1))
        for member in range(FAN):
            masses[member] = cells.mass[member]
        while opened:  # its parts will act for it
            member = lowest_bit(opened)
            opened &= opened - 1
            masses[member] = 0
            pending[n_pending] = Visit(visit.level - 1, visit.family * FAN + member)
            n_pending += 1
        add_repulsion(d, False, points, cells, masses, total)
