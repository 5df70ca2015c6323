"""The gradient descent that lays out a t-SNE map, in float32.

It has momentum and a gain for each coordinate, as in van der Maaten and Hinton (2008), "Visualizing data using t-SNE".
The points are kept in the order of a k-d tree, which puts neighbours together in memory and makes the cells of
barnes_hut.pxd small. The cells are refitted after every step, and the order is renewed after every few.
"""

import numpy as np

from fastml._kernels.arrays.rows import Rows
from fastml._kernels.neighbors.kdtree import SpatialOrder

from libc.float cimport FLT_MIN
from libc.math cimport log, sqrt
from libc.stdint cimport int32_t

from fastml._kernels.base.floats cimport FLOAT_LANES, flane_sum, fload, fselect_less, fsplat, fstore, fvec, fvmax
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div, inlined
from fastml._kernels.manifold.affinities cimport RUN, Affinities, Row, Run
from fastml._kernels.manifold.attraction cimport attract, place_stride, surprise
from fastml._kernels.manifold.barnes_hut cimport FAN, Family, Repulsion, Tree, fit_cell, repel

cdef enum:
    CHUNK_LEAVES = 4
    CHUNK = CHUNK_LEAVES * FAN  # points
    BRANCH = FAN * FAN  # the points in a cell of level 2
    STEPS_PER_ORDER = 25

cdef float LEAST_GAIN = 0.01
cdef float GAIN_INCREMENT = 0.2  # while a coordinate is moving downhill
cdef float GAIN_FACTOR = 0.8  # otherwise
cdef double FARTHEST = 1e9  # from the origin; float32 cannot hold the forces across a much wider map


cdef struct Motion:  # of a leaf's points
    float velocity[3][FAN]
    float gain[3][FAN]

cdef struct Forces:  # on a leaf's points
    Repulsion repulsion
    float attraction[3][FAN]

cdef struct Points:  # what must follow the points into a new order, besides their places
    Py_ssize_t* numbers  # in the input
    Row* rows
    Run* runs  # the room for the rows
    Motion* motions


cdef class Layout(Job):
    """A map of 2 or 3 dimensions, from its `start`. It overwrites the `affinities`, which can serve no other."""

    cdef Py_ssize_t n, n_leaves, n_branches, n_steps
    cdef int d
    cdef float angle, exaggeration, momentum, learning_rate
    cdef Tree tree  # whose lowest level has the points' places
    cdef object table  # the places again, packed for the neighbours to read
    cdef float* places  # its data
    cdef Points points
    cdef Points former  # before the last reordering, and the room for the next
    cdef const Py_ssize_t[::1] order  # the former position of each point
    cdef int32_t* positions  # its inverse
    cdef Forces* forces
    cdef double* partial_sums  # by task
    cdef double normaliser  # Z

    def __init__(self, Affinities affinities not None, start, float angle):
        cdef Py_ssize_t i, n_runs = 0
        self.keep_alive(affinities)
        self.n = affinities.n
        self.n_leaves = ceil_div(self.n, FAN)
        self.n_branches = ceil_div(self.n, BRANCH)
        self.d = <int>start.shape[1]
        self.angle = angle
        self.plan(100.0 * self.n)
        self.allocate_tree()
        self.table = np.zeros((self.n, place_stride(self.d)), np.float32)
        self.table[:, : self.d] = start.clip(-FARTHEST, FARTHEST)  # `reorder` refuses one that is so far out
        cdef float[:, ::1] table = self.table
        self.places = &table[0, 0]
        self.points = self.new_points(affinities.rows, affinities.runs)
        for i in range(self.n):
            self.points.numbers[i] = i
            n_runs += affinities.rows[i].n_runs
        cdef Row* spare_rows = <Row*>self.allocate(self.n, sizeof(Row))
        self.former = self.new_points(spare_rows, <Run*>self.allocate(n_runs, sizeof(Run)))
        self.positions = self.new_int32s(self.n)
        self.forces = <Forces*>self.allocate_zeros(self.n_leaves, sizeof(Forces))
        self.partial_sums = self.new_doubles(ceil_div(self.n, CHUNK))
        self.come_to_rest()
        self.reorder()

    cdef Points new_points(self, Row* rows, Run* runs) except *:
        return Points(self.new_indices(self.n), rows, runs, <Motion*>self.allocate_zeros(self.n_leaves, sizeof(Motion)))

    cdef int allocate_tree(self) except -1:
        cdef Py_ssize_t count = self.n
        cdef int level = 0
        while True:
            self.tree.counts[level] = count
            self.tree.families[level] = <Family*>self.allocate_zeros(ceil_div(count, FAN), sizeof(Family))
            if count == 1 and level >= 2:
                self.tree.top = level
                return 0
            count = ceil_div(count, FAN)
            level += 1

    cdef double summed(self, Task task, Py_ssize_t chunk) except? -1 nogil:
        """Run a task for each `chunk` of points, and add up what they leave in `partial_sums`."""
        cdef Py_ssize_t i, n_chunks = ceil_div(self.n, chunk)
        cdef double total = 0
        self.run(task, n_chunks)
        for i in range(n_chunks):
            total += self.partial_sums[i]
        return total

    cdef object in_input_order(self, values):
        result = np.empty_like(values)
        result[np.asarray(<Py_ssize_t[:self.n]>self.points.numbers)] = values
        return result

    def embedding(self):
        """The place of each point of the input."""
        return self.in_input_order(self.table[:, : self.d])

    # Keeping the tree and the table true to the points.

    cdef void fit_branch(self, Py_ssize_t branch, int worker) noexcept nogil:
        cdef Py_ssize_t leaf, j
        cdef int k, stride = place_stride(self.d)
        for leaf in range(branch * FAN, min((branch + 1) * FAN, self.n_leaves)):
            for k in range(self.d):
                for j in range(min(self.n - leaf * FAN, <Py_ssize_t>FAN)):
                    self.places[(leaf * FAN + j) * stride + k] = self.tree.families[0][leaf].centre[k][j]
            fit_cell(&self.tree, self.d, 1, leaf)
        fit_cell(&self.tree, self.d, 2, branch)

    cdef void fit_trunk(self) noexcept nogil:
        cdef Py_ssize_t cell
        cdef int level
        for level in range(3, self.tree.top):
            for cell in range(self.tree.counts[level]):
                fit_cell(&self.tree, self.d, level, cell)

    cdef int require_bounded(self) except -1:
        if not -FARTHEST < self.table.min() <= self.table.max() < FARTHEST:
            raise ValueError(
                f"The map has a coordinate beyond {FARTHEST:.0e}. Lower learning_rate, or the scale of init."
            )
        return 0

    cdef int reorder(self) except -1:
        cdef Py_ssize_t i, first_run = 0
        self.require_bounded()
        self.order = SpatialOrder(Rows(np.ascontiguousarray(self.table[:, : self.d])), FAN).order
        self.points, self.former = self.former, self.points
        with nogil:
            for i in range(self.n):
                self.positions[self.order[i]] = <int32_t>i
                self.points.rows[i] = Row(self.points.runs + first_run, self.former.rows[self.order[i]].n_runs)
                first_run += self.points.rows[i].n_runs
            self.run(<Task>Layout.reorder_chunk, ceil_div(self.n, CHUNK))
            self.run(<Task>Layout.fit_branch, self.n_branches)
            self.fit_trunk()
        return 0

    cdef void reorder_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n)):
            self.carry_point(self.order[i], i)
            copy_renumbered(self.former.rows[self.order[i]], self.positions, self.points.rows[i].runs)

    cdef inline void carry_point(self, size_t old, size_t new) noexcept nogil:
        cdef const Motion* source = self.former.motions + old // FAN
        cdef Motion* motion = self.points.motions + new // FAN
        cdef Family* family = self.tree.families[0] + new // FAN
        cdef int k
        self.points.numbers[new] = self.former.numbers[old]
        family.mass[new % FAN] = 1
        for k in range(self.d):
            family.centre[k][new % FAN] = self.places[old * place_stride(self.d) + k]
            motion.velocity[k][new % FAN] = source.velocity[k][old % FAN]
            motion.gain[k][new % FAN] = source.gain[k][old % FAN]

    # The divergence and its gradient.

    cdef int find_forces(self) except -1 nogil:
        self.normaliser = max(self.summed(<Task>Layout.find_chunk_forces, CHUNK), FLT_MIN)
        return 0

    cdef void find_chunk_forces(self, Py_ssize_t chunk, int worker) noexcept nogil:
        if self.d == 2:
            forces_on_chunk(2, self, chunk)
        else:
            forces_on_chunk(3, self, chunk)

    cdef inline fvec slopes(self, Py_ssize_t leaf, int k, int first, float exaggeration) noexcept nogil:
        """The gradient of student.pxd along axis k, for a vector of a leaf's points. It is 0 for an absent one."""
        cdef double scale = 2.0 * self.d / (self.d - 1)
        cdef fvec pull = fsplat(scale * exaggeration / (2.0 * self.n)) * fload(self.forces[leaf].attraction[k] + first)
        cdef fvec push = fload(self.forces[leaf].repulsion.force[k] + first)
        return pull - fsplat(scale / self.normaliser) * (push * fload(self.tree.families[0][leaf].mass + first))

    def gradient(self):
        """The gradient of the divergence, for each point of the input."""
        cdef float[:, ::1] out = np.empty((self.d, self.n_leaves * FAN), np.float32)
        cdef Py_ssize_t leaf
        cdef int k, v
        with nogil:
            self.find_forces()
            for leaf in range(self.n_leaves):
                for k in range(self.d):
                    for v in range(FAN // FLOAT_LANES):
                        fstore(&out[k, leaf * FAN + v * FLOAT_LANES], self.slopes(leaf, k, v * FLOAT_LANES, 1))
        return self.in_input_order(np.asarray(out).T[: self.n])

    def divergence(self):
        """KL(P, Q) = sum of p log(p / w) + log Z."""
        cdef double total
        with nogil:
            self.find_forces()
            total = self.summed(<Task>Layout.sum_surprise, CHUNK)
        return total / (2.0 * self.n) + log(self.normaliser / (2.0 * self.n))

    cdef void sum_surprise(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t i
        cdef double total = 0
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n)):
            total += surprise(self.d, self.places, i, self.points.rows[i])
        self.partial_sums[chunk] = total

    # The descent.

    def come_to_rest(self):
        """Forget the velocities and the gains."""
        cdef Py_ssize_t leaf
        cdef int j, k
        for leaf in range(self.n_leaves):
            for k in range(self.d):
                for j in range(FAN):
                    self.points.motions[leaf].velocity[k][j] = 0
                    self.points.motions[leaf].gain[k][j] = 1

    def descend(self, Py_ssize_t n_steps, float exaggeration, float momentum, float learning_rate):
        """Step with P times `exaggeration`, and return the length of the last gradient, scaled by the gains."""
        cdef double squared_length = 0
        self.exaggeration = exaggeration
        self.momentum = momentum
        self.learning_rate = learning_rate
        for _ in range(n_steps):
            with nogil:
                self.find_forces()
                squared_length = self.summed(<Task>Layout.move_branch, BRANCH)
                self.fit_trunk()
            self.n_steps += 1
            if self.n_steps % STEPS_PER_ORDER == 0:
                self.reorder()
        self.require_bounded()
        return sqrt(squared_length)

    cdef void move_branch(self, Py_ssize_t branch, int worker) noexcept nogil:
        cdef fvec slopes, squares = fsplat(0)
        cdef Py_ssize_t leaf
        cdef int k, v
        for leaf in range(branch * FAN, min((branch + 1) * FAN, self.n_leaves)):
            for k in range(self.d):
                for v in range(FAN // FLOAT_LANES):
                    slopes = self.move(leaf, k, v * FLOAT_LANES)
                    squares = squares + slopes * slopes
        self.partial_sums[branch] = flane_sum(squares)
        self.fit_branch(branch, worker)

    cdef inline fvec move(self, Py_ssize_t leaf, int k, int first) noexcept nogil:
        """Move a vector of a leaf's points along axis k, and return their slopes times their gains."""
        cdef Motion* motion = self.points.motions + leaf
        cdef float* places = self.tree.families[0][leaf].centre[k] + first
        cdef fvec slopes = self.slopes(leaf, k, first, self.exaggeration)
        cdef fvec velocity = fload(motion.velocity[k] + first), gain = fload(motion.gain[k] + first)
        gain = fselect_less(slopes * velocity, fsplat(0), gain + fsplat(GAIN_INCREMENT), gain * fsplat(GAIN_FACTOR))
        gain = fvmax(gain, fsplat(LEAST_GAIN))
        velocity = fsplat(self.momentum) * velocity - fsplat(self.learning_rate) * (slopes * gain)
        fstore(motion.gain[k] + first, gain)
        fstore(motion.velocity[k] + first, velocity)
        fstore(places, fload(places) + velocity)
        return slopes * gain


cdef inline void copy_renumbered(Row row, const int32_t* positions, Run* out) noexcept nogil:
    cdef Py_ssize_t r, j
    for r in range(row.n_runs):
        out[r] = row.runs[r]
        for j in range(RUN):
            out[r].neighbours[j] = positions[row.runs[r].neighbours[j]]


cdef inline inlined forces_on_chunk(int d, Layout layout, Py_ssize_t chunk) noexcept nogil:
    """Store the repulsion and the attraction on each point, and the chunk's part of Z."""
    cdef Py_ssize_t leaf, j
    cdef Forces* forces
    cdef float attraction[3]
    cdef double total = 0
    cdef int k
    for leaf in range(chunk * CHUNK_LEAVES, min((chunk + 1) * CHUNK_LEAVES, layout.n_leaves)):
        forces = layout.forces + leaf
        repel(d, &layout.tree, leaf, layout.angle, &forces.repulsion)
        for j in range(min(layout.n - leaf * FAN, <Py_ssize_t>FAN)):
            attract(d, layout.places, leaf * FAN + j, layout.points.rows[leaf * FAN + j], attraction)
            for k in range(d):
                forces.attraction[k][j] = attraction[k]
            total += forces.repulsion.similarity[j]
    layout.partial_sums[chunk] = total
