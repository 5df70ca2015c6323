"""Greedy k-means++: Arthur and Vassilvitskii (2007), "k-means++: the advantages of careful seeding".

With D(x) the distance from x to its nearest seed, the potential is the weighted sum of D(x)^2. Each step draws a few
trial points in proportion to their terms of it, and keeps the trial whose gain, the fall in potential, is greatest.
One pruned pass over the points finds the gains of all the trials.

Given 16-bit codes, that pass only bounds the gains. If the codes of x and a trial c put their squared distance at K,
with an error of e in the distance, then wherever c is or seems nearer than D(x),

    |d(x, c)^2 - K| <= e (2 D(x) + e).

Mostly one trial's lower bound exceeds all the other upper bounds. If not, the trials that contend are measured exactly.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from fastml._kernels.arrays.rows cimport read
from fastml._kernels.base.floats cimport FLOAT_LANES, fless_bits, fsplat, fstore, fvec, fvmax
from fastml._kernels.base.pool cimport Job, Task, atomic_add
from fastml._kernels.base.reductions cimport dot, sum_of
from fastml._kernels.base.scalar cimport ceil_div, lowest_bit
from fastml._kernels.base.simd cimport LANES, bits, less, load
from fastml._kernels.cluster.bounds cimport MOST_BATCH
from fastml._kernels.cluster.point_codes cimport CodeBuffers, PointCodes
from fastml._kernels.cluster.short_codes cimport ShortCode
from fastml._kernels.cluster.short_scan cimport (
    HEIGHT,
    MOST_HEIGHT,
    CodedCentres,
    allocate_centres,
    find_keys,
    find_worst_residual,
    set_centre,
)
from fastml._kernels.distance.tile cimport PointTile, Selection, Walk, Workspace, begin_walk, next_block

cnp.import_array()

cdef enum:
    CHUNK = 1024  # points
    WIDTH = 256  # the most points in a block
    PAIR_COST = 3  # of measuring a listed pair, in what codes save on one key


cdef double ROUNDING = 1e-9  # relative; more than the rounding in any squared distance
cdef double FLOAT_ROUNDING = 1e-4  # relative; more than the rounding in a block's float32 sums
cdef double FARTHEST = 1e12  # in steps; from here on a length is infinite, lest a square overflow unnoticed
cdef double TIE = 1e-12  # relative; gains that differ by less are equal


cdef inline uint32_t trial_bit(Py_ssize_t trial) noexcept nogil:
    """Trials beyond 32 share bits, which only costs some needless measuring."""
    return <uint32_t>1 << (trial % 32)


@cython.internal
cdef class Seeding(Job):
    cdef PointTile tile
    cdef Workspace** workspaces
    cdef const double* weights  # (n,), or null
    cdef Py_ssize_t n, n_chunks

    cdef Py_ssize_t* seeds  # (k,): rows
    cdef Py_ssize_t n_seeds
    cdef double* squares  # (n,): D(x)^2
    cdef int32_t* nearest_seed  # (n,): its place in `seeds`
    cdef double* potentials  # (n_chunks,)

    cdef Py_ssize_t* trials  # (n_trials,): rows
    cdef Py_ssize_t n_trials, best_trial
    cdef double* pruning_squares  # (k,): no trial improves a point of this seed whose D(x)^2 is at most this
    cdef uint32_t* improved_by  # (n,): the bit of each trial that may be nearer than D(x)
    cdef double* gains  # (n_chunks, n_trials): exact, or with codes first their upper bounds

    cdef PointCodes codes  # None once they do not pay
    cdef CodeBuffers* code_buffers  # by worker
    cdef CodedCentres coded_trials
    cdef double per_weight  # brings the weights to at most 1
    cdef float* lengths  # (n,): D(x), in steps of the codes' grid
    cdef double* least_gains  # (n_chunks, n_trials)
    cdef uint8_t* contends  # (n_trials,)
    cdef int64_t savings  # by the codes so far, in keys; they are given up if it falls below 0

    def __init__(
        self, PointTile tile not None, PointCodes codes, cnp.ndarray weights, Py_ssize_t k, Py_ssize_t n_trials
    ):
        cdef int worker
        self.tile = tile
        self.codes = codes
        if weights is not None:
            self.keep_alive(weights)
            self.weights = <const double*>cnp.PyArray_DATA(weights)
        self.n = tile.n_rows
        self.n_chunks = ceil_div(self.n, CHUNK)
        self.n_trials = n_trials
        self.plan(self.n * (5 + 20 * tile.cost))
        self.squares = self.new_doubles(self.n)
        self.nearest_seed = self.new_int32s(self.n)
        self.potentials = self.new_doubles(self.n_chunks)
        self.trials = self.new_indices(n_trials)
        self.pruning_squares = self.new_doubles(k)
        self.improved_by = <uint32_t*>self.allocate(self.n, sizeof(uint32_t))
        self.gains = self.new_doubles(self.n_chunks * n_trials)
        self.workspaces = tile.open(self, n_trials, min(WIDTH, tile.width, self.n), n_trials)
        if codes is None:
            return
        self.code_buffers = <CodeBuffers*>self.allocate(self.n_threads, sizeof(CodeBuffers))
        for worker in range(self.n_threads):
            self.code_buffers[worker] = codes.new_buffers(self, WIDTH)
        allocate_centres(&self.coded_trials, self, n_trials, tile.Y.d, n_trials)
        self.per_weight = 1 if weights is None else 1 / max(weights.max(), 1e-300)
        self.lengths = self.new_floats(self.n)
        self.least_gains = self.new_doubles(self.n_chunks * n_trials)
        self.savings = self.n * n_trials
        self.contends = self.new_bytes(n_trials)

    cdef int add_seed(self, const double* draws) except -1 nogil:
        """One step. `draws`, (n_trials,), are uniform on [0, 1)."""
        cdef Py_ssize_t t
        self.run(<Task>Seeding.update_nearest, self.n_chunks)
        for t in range(self.n_trials):
            self.trials[t] = self.sample(draws[t])
        self.find_pruning_squares()
        if self.codes is None:
            self.run(<Task>Seeding.find_gains, self.n_chunks)
        else:
            self.compare_by_codes()
        self.best_trial = self.greatest_gain()
        self.seeds[self.n_seeds] = self.trials[self.best_trial]
        self.n_seeds += 1
        return 0

    cdef inline double weight(self, Py_ssize_t row) noexcept nogil:
        return self.weights[row] if self.weights else 1

    cdef Py_ssize_t measure_improved(
        self, Py_ssize_t chunk, Py_ssize_t trial, Py_ssize_t* rows, double* keys, int worker
    ) noexcept nogil:
        """List the chunk's rows that a trial may improve, with their keys to it, and return how many."""
        cdef Py_ssize_t trials[CHUNK]
        cdef Py_ssize_t row, j, count = 0
        cdef const uint32_t* improved_by = self.improved_by
        cdef uint32_t bit = trial_bit(trial)
        for row in range(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n)):
            rows[count] = row
            count += (improved_by[row] & bit) != 0
        for j in range(count):
            trials[j] = self.trials[trial]
        self.tile.pairs(self.workspaces[worker], trials, rows, count, keys)
        return count

    cdef void update_nearest(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Bring the chunk's D(x) and potential up to date with the newest seed, which is the best trial."""
        cdef Py_ssize_t rows[CHUNK]
        cdef double keys[CHUNK]
        cdef Py_ssize_t j, start = chunk * CHUNK, end = min(start + CHUNK, self.n), newest = self.n_seeds - 1
        cdef double length
        if newest == 0:
            memset(self.improved_by + start, 0xFF, (end - start) * sizeof(uint32_t))
        cdef Py_ssize_t count = self.measure_improved(chunk, self.best_trial, rows, keys, worker)
        if not count:
            return
        for j in range(count):
            if newest == 0 or keys[j] < self.squares[rows[j]]:
                self.squares[rows[j]] = keys[j]
                self.nearest_seed[rows[j]] = newest
                if self.codes is not None:
                    length = sqrt(keys[j]) * self.codes.grid.per_step
                    self.lengths[rows[j]] = length if length < FARTHEST else INFINITY
        if self.weights:
            self.potentials[chunk] = dot(self.squares + start, <double*>self.weights + start, end - start)
        else:
            self.potentials[chunk] = sum_of(self.squares + start, end - start)

    cdef Py_ssize_t sample(self, double draw) noexcept nogil:
        """D^2 sampling: the first row at which the running potential reaches that share of the whole."""
        cdef Py_ssize_t chunk = 0, row, last
        cdef double target = draw * sum_of(self.potentials, self.n_chunks)
        while chunk + 1 < self.n_chunks and target > self.potentials[chunk]:
            target -= self.potentials[chunk]
            chunk += 1
        last = min((chunk + 1) * CHUNK, self.n) - 1
        for row in range(chunk * CHUNK, last):
            target -= self.weight(row) * self.squares[row]
            if target <= 0:
                return row
        return last

    cdef Walk walk_trials(self, Selection points, int worker) noexcept nogil:
        """Each block has all the trials as its rows."""
        cdef Workspace* workspace = self.workspaces[worker]
        self.tile.take_rows(workspace, self.trials, 0, self.n_trials)
        return begin_walk(self.tile, workspace, self, worker, points, min(WIDTH, self.tile.width), self.n_trials)

    cdef void find_pruning_squares(self) noexcept nogil:
        """If d(c, s) >= 2 d(x, s) for a trial c and a seed s, then d(x, c) >= d(x, s).

        See Elkan (2003), "Using the triangle inequality to accelerate k-means".
        """
        cdef Workspace* workspace = self.workspaces[0]
        cdef Walk walk = self.walk_trials(Selection(self.seeds, 0, self.n_seeds), 0)
        cdef Py_ssize_t j, t
        cdef double least
        while next_block(&walk):
            for j in range(walk.right - walk.left):
                least = INFINITY
                for t in range(self.n_trials):
                    least = min(least, workspace.block[t * workspace.stride + j])
                self.pruning_squares[walk.left + j] = least * (0.25 - ROUNDING)

    cdef Py_ssize_t list_active(self, Py_ssize_t start, Py_ssize_t end, Py_ssize_t* active) noexcept nogil:
        """List the rows that a trial may improve, and return how many. None is yet marked as improved."""
        cdef const double* squares = self.squares
        cdef const double* pruning_squares = self.pruning_squares
        cdef const int32_t* nearest_seed = self.nearest_seed
        cdef Py_ssize_t row, count = 0
        memset(self.improved_by + start, 0, (end - start) * sizeof(uint32_t))
        for row in range(start, end):
            active[count] = row
            count += squares[row] > pruning_squares[nearest_seed[row]]
        return count

    cdef void find_gains(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """What each trial would take off the chunk's potential."""
        cdef Py_ssize_t active[CHUNK]
        cdef Py_ssize_t n_active = self.list_active(chunk * CHUNK, min((chunk + 1) * CHUNK, self.n), active)
        cdef double* gains = self.gains + chunk * self.n_trials
        memset(gains, 0, self.n_trials * sizeof(double))
        cdef Walk walk = self.walk_trials(Selection(&active[0], 0, n_active), worker)
        while next_block(&walk):
            self.add_gains(walk.workspace, active + walk.left, walk.right - walk.left, gains)

    cdef void add_gains(
        self, const Workspace* workspace, const Py_ssize_t* rows, Py_ssize_t count, double* gains
    ) noexcept nogil:
        """Add to `gains`, (n_trials,), those from the block of keys against `rows`, (count,)."""
        cdef double squares[WIDTH]
        cdef Py_ssize_t j, t, v
        cdef const double* keys
        cdef double gain
        cdef unsigned hits
        for j in range(count):
            squares[j] = self.squares[rows[j]]
        for t in range(self.n_trials):
            keys = workspace.block + t * workspace.stride
            gain = 0
            for v in range(ceil_div(count, LANES)):
                hits = bits(less(load(keys + v * LANES), load(squares + v * LANES)))  # spare lanes' keys are NaN
                while hits:
                    j = v * LANES + lowest_bit(hits)
                    hits &= hits - 1
                    gain += self.weight(rows[j]) * (squares[j] - keys[j])
                    self.improved_by[rows[j]] |= trial_bit(t)
            gains[t] += gain

    cdef int compare_by_codes(self) except -1 nogil:
        """Leave in `gains` numbers that put the same trial first as the exact ones would."""
        cdef CodeBuffers* buffers = &self.code_buffers[0]
        cdef Py_ssize_t t, n_contending = 0
        cdef double assured = 0
        cdef const double* trial
        for t in range(self.n_trials):
            trial = read(self.tile.Y, self.trials[t], buffers.row)
            set_centre(&self.coded_trials, t, &self.codes.grid, trial, buffers.centre)
        find_worst_residual(&self.coded_trials, self.n_trials)
        self.run(<Task>Seeding.bound_gains, self.n_chunks)
        for t in range(self.n_trials):
            if self.coded_trials.excesses[t] == 0:  # or else it may be farther from any point than it seems
                assured = max(assured, self.summed(self.least_gains, t) * (1 - FLOAT_ROUNDING))
        for t in range(self.n_trials):  # the last term covers weights that vanish in float32
            self.contends[t] = not self.summed(self.gains, t) * (1 + FLOAT_ROUNDING) + 1e-12 * self.n < assured
            n_contending += self.contends[t]
        if n_contending > 1:
            self.run(<Task>Seeding.measure_gains, self.n_chunks)
            if self.savings < 0:
                with gil:
                    self.codes = None
        return 0

    cdef void bound_gains(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """Bound each trial's gain in the chunk, in the units of the codes' keys and of the greatest weight."""
        cdef Py_ssize_t active[WIDTH]
        cdef CodeBuffers* buffers = &self.code_buffers[worker]
        cdef Py_ssize_t v, count, n_active = 0, top = chunk * CHUNK, end = min(top + CHUNK, self.n)
        cdef const ShortCode** codes
        memset(self.gains + chunk * self.n_trials, 0, self.n_trials * sizeof(double))
        memset(self.least_gains + chunk * self.n_trials, 0, self.n_trials * sizeof(double))
        while top < end:
            count = self.list_active(top, min(top + WIDTH, end), active)
            if count:
                self.codes.take_run(buffers, top, active, count)
                codes = self.codes.list_codes(buffers, active, count)
                for v in range(ceil_div(self.n_trials, FLOAT_LANES)):
                    self.add_bounds(chunk, v * FLOAT_LANES, active, codes, count)
            n_active += count
            top += WIDTH
        atomic_add(&self.savings, n_active * self.n_trials)

    cdef void add_bounds(
        self, Py_ssize_t chunk, Py_ssize_t first, const Py_ssize_t* rows, const ShortCode** codes, Py_ssize_t count
    ) noexcept nogil:
        """For a vector of trials from the `first`. Keys are half squares, as short_scan.pxd has them."""
        cdef fvec keys[MOST_HEIGHT]
        cdef float uppers[MOST_BATCH]
        cdef float lowers[MOST_BATCH]
        cdef fvec upper = fsplat(0), lower = fsplat(0), zero = fsplat(0), weight = fsplat(1), beyond
        cdef float length, error, half_square, slack, worst_residual = self.coded_trials.worst_residual
        cdef Py_ssize_t batch, r, row, t, n_lanes = min(<Py_ssize_t>FLOAT_LANES, self.n_trials - first)
        cdef const float* lengths = self.lengths
        cdef const double* weights = self.weights
        cdef uint32_t* improved_by = self.improved_by
        for batch in range(ceil_div(count, HEIGHT)):
            find_keys(1, &self.coded_trials, first, codes + batch * HEIGHT, keys)
            for r in range(min(<Py_ssize_t>HEIGHT, count - batch * HEIGHT)):
                row = rows[batch * HEIGHT + r]
                length = lengths[row]
                error = codes[batch * HEIGHT + r].residual + worst_residual
                half_square = <float>0.5 * length * length
                slack = error * (length + error) + <float>1e-6 * half_square + 3
                if weights:
                    weight = fsplat(<float>(weights[row] * self.per_weight))
                beyond = fsplat(half_square + slack)
                improved_by[row] |= fless_bits(keys[r], beyond) << first % 32
                upper = upper + weight * fvmax(beyond - keys[r], zero)
                lower = lower + weight * fvmax(fsplat(half_square - slack) - keys[r], zero)
        fstore(uppers, upper)
        fstore(lowers, lower)
        for t in range(n_lanes):
            self.gains[chunk * self.n_trials + first + t] += uppers[t]
            self.least_gains[chunk * self.n_trials + first + t] += lowers[t]

    cdef void measure_gains(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """The exact gains in the chunk of the trials that contend, and 0 for the others."""
        cdef Py_ssize_t rows[CHUNK]
        cdef double keys[CHUNK]
        cdef Py_ssize_t t, j, count, n_measured = 0
        cdef double gain
        for t in range(self.n_trials):
            count = self.measure_improved(chunk, t, rows, keys, worker) if self.contends[t] else 0
            gain = 0
            for j in range(count):
                gain += self.weight(rows[j]) * max(self.squares[rows[j]] - keys[j], 0.0)
            self.gains[chunk * self.n_trials + t] = gain
            n_measured += count
        atomic_add(&self.savings, -PAIR_COST * n_measured)

    cdef double summed(self, const double* gains, Py_ssize_t trial) noexcept nogil:
        """Over the chunks."""
        cdef double total = 0
        cdef Py_ssize_t chunk
        for chunk in range(self.n_chunks):
            total += gains[chunk * self.n_trials + trial]
        return total

    cdef Py_ssize_t greatest_gain(self) noexcept nogil:
        """The best trial, and the first of equals."""
        cdef Py_ssize_t t, best = 0
        cdef double gain, greatest = -1
        for t in range(self.n_trials):
            gain = self.summed(self.gains, t)
            if gain > greatest * (1 + TIE):
                greatest = gain
                best = t
        return best


def choose_seeds(PointTile tile not None, codes, weights, Py_ssize_t first, const double[:, ::1] draws):
    """The k rows that seed the clusters: `first`, then one for each row of uniform `draws`, (k - 1, n_trials).

    `tile` gives the squared distances among the points, whose `codes` may be given.
    `weights` is None or contiguous float64.
    """
    cdef Py_ssize_t step, k = draws.shape[0] + 1
    cdef Seeding job = Seeding(tile, codes, weights, k, draws.shape[1])
    cdef cnp.ndarray seeds = np.empty(k, np.intp)
    job.seeds = <Py_ssize_t*>cnp.PyArray_DATA(seeds)
    job.seeds[0] = job.trials[0] = first
    job.n_seeds = 1
    job.track(k)
    with nogil:
        for step in range(k - 1):
            job.add_seed(&draws[step, 0])
            job.advance(1)
            job.check()
    return seeds
