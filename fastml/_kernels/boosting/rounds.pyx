"""The rounds of boosting: the loss and its gradients at the present scores, and then a tree for each score."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.pairs cimport store_float_pairs
from fastml._kernels.base.pool cimport Job, OuterTask, Task
from fastml._kernels.base.random cimport random_at
from fastml._kernels.base.scalar cimport ceil_div, round_up
from fastml._kernels.base.simd cimport LANES, iota, lane_sum, less, load, splat, vabs, vec, vselect
from fastml._kernels.boosting.grower cimport Grower, Lesson
from fastml._kernels.boosting.table cimport BinnedTable
from fastml._kernels.loss.losses cimport Loss, LossRun

cnp.import_array()

cdef enum:
    RUN = 256  # rows whose terms stay in the cache
    ROWS_PER_CHUNK = 8 * RUN

cdef enum:  # what is summed for each score
    GRADIENT_SIZES
    CURVATURES
    GRADIENT_SQUARES
    N_SUMS

cdef double LEAST_BALANCE = 0.8  # of the threads' time that whole trees must fill, for them to go side by side
cdef double SHARED_TREE_NANOSECONDS = 1e6  # for each thread, from which one tree keeps them all busy


@cython.final
cdef class Booster(Job):
    """Adds trees to `scores`, of shape (n_scores, n_rows). `weights` may be None, and `options` are GrowthOptions."""

    cdef BinnedTable table
    cdef Loss loss
    cdef Py_ssize_t n_scores
    cdef double* scores
    cdef const double* targets
    cdef const double* weights
    cdef float* pairs  # (n_scores, stride, 2): the gradients and curvatures
    cdef Py_ssize_t stride
    cdef double* buffers  # (most_threads, 3 n_scores + 2, RUN)
    cdef Py_ssize_t n_training_chunks, n_chunks
    cdef double* chunk_sums  # (n_chunks, 1 + N_SUMS n_scores): the loss, and then each score's sums
    cdef double* sums  # the same, of all the training rows
    cdef int most_threads
    cdef list growers, trees
    cdef uint64_t seed

    def __init__(
        self,
        BinnedTable table not None,
        Loss loss not None,
        cnp.ndarray scores not None,
        cnp.ndarray targets not None,
        cnp.ndarray weights,
        options,
        groups,
    ):
        self.keep_alive((scores, targets, weights))
        self.table = table
        self.loss = loss
        self.n_scores = len(scores)
        self.scores = <double*>cnp.PyArray_DATA(scores)
        self.targets = <const double*>cnp.PyArray_DATA(targets)
        if weights is not None:
            self.weights = <const double*>cnp.PyArray_DATA(weights)
        self.stride = round_up(table.n_training, LANES)
        self.pairs = self.new_floats(2 * self.n_scores * self.stride)
        self.n_training_chunks = ceil_div(table.n_training, ROWS_PER_CHUNK)
        self.n_chunks = self.n_training_chunks + ceil_div(table.n_rows - table.n_training, ROWS_PER_CHUNK)
        self.chunk_sums = self.new_doubles(self.n_chunks * (1 + N_SUMS * self.n_scores))
        self.sums = self.new_doubles(1 + N_SUMS * self.n_scores)

        cdef double tree_time = table.n_training * (table.updates_per_row + 5)
        tree_time += 0.5 * options["max_leaves"] * table.quad_starts[table.n_quads]
        self.plan(self.n_scores * tree_time)
        self.most_threads = self.n_threads
        self.buffers = <double*>self.allocate_zeros(self.n_threads * (3 * self.n_scores + 2) * RUN, sizeof(double))
        cdef double balance = <double>self.n_scores / round_up(self.n_scores, self.n_threads)
        cdef double shared_balance = tree_time / (tree_time + self.n_threads * SHARED_TREE_NANOSECONDS / 4)
        if self.n_scores > 1 and balance >= min(LEAST_BALANCE, shared_balance):
            self.growers = [Grower(table, options, groups, 1) for _ in range(min(self.n_scores, self.n_threads))]
        else:
            self.growers = [Grower(table, options, groups, self.n_threads)]

    def evaluate(self):
        """Find the gradients. Returns the weighted sums of the loss: over the training rows, and those held out."""
        cdef Py_ssize_t chunk, i, width = 1 + N_SUMS * self.n_scores
        cdef double held_out = 0, size = 0
        self.n_threads = self.most_threads
        with nogil:
            self.run(<Task>Booster.evaluate_chunk, self.n_chunks)
        memset(self.sums, 0, width * sizeof(double))
        for chunk in range(self.n_training_chunks):
            for i in range(width):
                self.sums[i] += self.chunk_sums[chunk * width + i]
        for chunk in range(self.n_training_chunks, self.n_chunks):
            held_out += self.chunk_sums[chunk * width]
        for i in range(self.n_scores):
            size += self.sums[1 + N_SUMS * i + GRADIENT_SIZES] + self.sums[1 + N_SUMS * i + CURVATURES]
        if not size < 1e38:  # the greatest float32
            raise ValueError("Boosting diverged: the gradients overflowed. Lower learning_rate.")
        return self.sums[0], held_out

    cdef void evaluate_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t start = chunk * ROWS_PER_CHUNK, end = self.table.n_training
        cdef double* sums = self.chunk_sums + chunk * (1 + N_SUMS * self.n_scores)
        if chunk >= self.n_training_chunks:
            start = self.table.n_training + (chunk - self.n_training_chunks) * ROWS_PER_CHUNK
            end = self.table.n_rows
        end = min(end, start + ROWS_PER_CHUNK)
        memset(sums, 0, (1 + N_SUMS * self.n_scores) * sizeof(double))
        while start < end:
            self.evaluate_run(start, min(<Py_ssize_t>RUN, end - start), sums, worker)
            start += RUN

    cdef void evaluate_run(self, Py_ssize_t start, Py_ssize_t count, double* sums, int worker) noexcept nogil:
        cdef Py_ssize_t k, i, n_vectors = ceil_div(count, LANES), size = self.n_scores * RUN
        cdef double* weights = self.buffers + worker * (3 * size + 2 * RUN)
        cdef double* values = weights + RUN
        cdef double* scores = values + RUN
        cdef double* gradients = scores + size
        cdef double* curvatures = gradients + size
        if self.n_scores == 1:
            scores = self.scores + start
        else:  # the loss wants one stride for its scores and its gradients
            for k in range(self.n_scores):
                memcpy(scores + k * RUN, self.scores + k * self.table.n_rows + start, count * sizeof(double))
        self.loss.evaluate(
            LossRun(count, self.n_scores, RUN, scores, self.targets + start, values, gradients, curvatures)
        )
        if self.weights:
            memcpy(weights, self.weights + start, count * sizeof(double))
        else:
            for i in range(count):
                weights[i] = 1

        cdef vec total = splat(0), gradient, curvature, gradient_total, squares
        for i in range(n_vectors):
            total = total + weighted(values, weights, i, count)
        sums[0] += lane_sum(total)
        if start >= self.table.n_training:
            return
        cdef float* pairs
        for k in range(self.n_scores):
            pairs = self.pairs + 2 * (k * self.stride + start)
            total = gradient_total = squares = splat(0)
            for i in range(n_vectors):
                gradient = weighted(gradients + k * RUN, weights, i, count)
                curvature = weighted(curvatures + k * RUN, weights, i, count)
                store_float_pairs(pairs + 2 * i * LANES, gradient, curvature)
                gradient_total = gradient_total + vabs(gradient)
                squares = squares + gradient * gradient
                total = total + curvature
            sums[1 + N_SUMS * k + GRADIENT_SIZES] += lane_sum(gradient_total)
            sums[1 + N_SUMS * k + CURVATURES] += lane_sum(total)
            sums[1 + N_SUMS * k + GRADIENT_SQUARES] += lane_sum(squares)

    def grow(self, uint64_t seed, Py_ssize_t round_number):
        """Add a tree to each score, from the gradients last found, and return each one's records."""
        self.seed = random_at(seed, round_number)
        self.trees = [None] * self.n_scores
        self.n_threads = len(self.growers)
        self.run_jobs(<OuterTask>Booster.grow_tree, self.n_scores)
        return self.trees

    cdef int grow_tree(self, Py_ssize_t k, int worker) except -1 nogil:
        cdef const double* sums = self.sums + 1 + N_SUMS * k
        cdef Lesson lesson = Lesson(
            pairs=self.pairs + 2 * k * self.stride,
            gradient_bound=sums[GRADIENT_SIZES],
            curvature_bound=sums[CURVATURES],
            dispersion=sums[GRADIENT_SQUARES] / sums[CURVATURES],
            scores=self.scores + k * self.table.n_rows,
            targets=self.targets,
            weights=self.weights,
            seed=random_at(self.seed, k),
        )
        with gil:
            self.trees[k] = grown(self.growers[worker], lesson)
        return 0


cdef object grown(Grower grower, Lesson lesson):
    with nogil:
        grower.grow(lesson)
    return grower.records()


cdef inline vec weighted(const double* terms, const double* weights, Py_ssize_t i, Py_ssize_t count) noexcept nogil:
    """Vector i of `count` terms times their weights, and then zeros."""
    cdef vec products = load(terms + i * LANES) * load(weights + i * LANES)
    if (i + 1) * LANES <= count:
        return products
    return vselect(less(iota(), splat(count - i * LANES)), products, splat(0))
