"""An epoch of mini-batch gradient descent, with no allocation.

Each batch takes two rounds. The first shares out its rows, which go forward and then back through the layers.
The second shares out the weights, whose gradients are summed over the rows in order and applied at once.
"""

cimport numpy as cnp
from libc.math cimport pow, sqrt
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from fastml._kernels.base.dtypes cimport Real
from fastml._kernels.base.floats cimport FLOAT_LANES, flane_sum, fload, fsplat, fvec
from fastml._kernels.base.narrow cimport STRIPE
from fastml._kernels.base.pool cimport Task
from fastml._kernels.base.random cimport random32_at
from fastml._kernels.base.reductions cimport dot, sum_of
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, prefetch, round_up
from fastml._kernels.linalg.matmul cimport Strided, below, multiply, transposed
from fastml._kernels.loss.losses cimport Loss, LossRun
from fastml._kernels.mlp.network cimport BAND, CHUNK, ROW_PADDING, RUN, Activation, Layer, Network, get, put, row_of
from fastml._kernels.mlp.optimisers cimport Optimiser, take_step
from fastml._kernels.mlp.skipped_zeros cimport sum_marked_gradient
from fastml._kernels.mlp.sparse_layer cimport BatchEntries, allocate_batch, sort_batch, sum_band_gradient

from fastml._kernels.loss.losses import loss_named

cnp.import_array()

# Each output activation is the inverse link of its loss.
cdef dict LOSS_NAMES = {
    Activation.IDENTITY: "half_squared_error",
    Activation.LOGISTIC: "logistic",
    Activation.SOFTMAX: "softmax",
    Activation.EXP: "poisson",
}


cdef struct LayerTraining:  # what training adds to a layer
    Strided errors  # laid out like the outputs: the loss's derivative in each row's outputs, before their activation
    Strided transposed_weights  # (n_out, n_in); the first layer needs none
    Strided first_moments  # shaped like the weights; for SGD, the velocities
    Strided second_moments


cdef struct WeightBand:  # up to BAND rows of one layer's weights, which one task updates
    Py_ssize_t layer
    Py_ssize_t top
    Py_ssize_t count
    double squares  # the sum over those weights, less the biases, before the update


cdef inline float padded_dot(const float* x, const float* y, Py_ssize_t n) noexcept nogil:
    """In float32, to the end of a vector."""
    cdef fvec totals = fsplat(0)
    cdef Py_ssize_t v
    for v in range(ceil_div(n, FLOAT_LANES)):
        totals = totals + fload(x + v * FLOAT_LANES) * fload(y + v * FLOAT_LANES)
    return flane_sum(totals)


cdef void drop_out(Real* values, Py_ssize_t n, uint64_t key, double share) noexcept nogil:
    """Srivastava et al., 2014, "Dropout: A Simple Way to Prevent Neural Networks from Overfitting".

    The units are picked by a hash of `key`, so the way back picks the same ones.
    """
    key = (key ^ (key >> 31)) * 0x9E3779B97F4A7C15ULL
    key = (key ^ (key >> 29)) * 0xBF58476D1CE4E5B9ULL
    cdef uint32_t j, seed = key >> 32, threshold = <uint32_t>(share * 2.0 ** 32)
    cdef Real gain = 1 / (1 - share)
    for j in range(<uint32_t>n):
        values[j] *= 0 if random32_at(seed, j) < threshold else gain


cdef void multiply_by_derivative(
    Activation activation, Real* errors, const Real* outputs, Py_ssize_t n, Real kept
) noexcept nogil:
    """The derivative is known from the activation's value, which dropout has divided by the share `kept`."""
    cdef Real value, one = 1
    cdef Py_ssize_t j
    if activation == Activation.RELU:
        for j in range(n):
            errors[j] = errors[j] if outputs[j] > 0 else 0
    elif activation == Activation.TANH:
        for j in range(n):
            value = outputs[j] * kept
            errors[j] *= one - value * value
    elif activation == Activation.LOGISTIC:
        for j in range(n):
            value = outputs[j] * kept
            errors[j] *= value * (one - value)


cdef class NetworkTraining(Network):
    """Changes the network's weights in place."""

    cdef const double[:, ::1] targets  # (X.n, n_outputs); for a softmax, one column of class numbers
    cdef const double[::1] row_weights  # (X.n,)
    cdef Loss loss
    cdef Optimiser optimiser
    cdef double alpha, dropout
    cdef uint64_t seed
    cdef Py_ssize_t batch_size
    cdef public Py_ssize_t n_steps
    cdef readonly double first_loss  # of the first batch; -1 before it

    cdef const Py_ssize_t* batch  # the rows of X in hand
    cdef Py_ssize_t n_rows, n_chunks
    cdef Py_ssize_t n_following  # rows of the next batch, which come after those
    cdef bint single_output  # after a hidden layer; its products then put the inputs in the lanes
    cdef BatchEntries batch_entries  # if X is sparse
    cdef double* row_losses  # (batch_size,), weighted
    cdef double* batch_weights  # (batch_size,)
    cdef LayerTraining* training
    cdef WeightBand* bands
    cdef Py_ssize_t n_bands

    # For each worker. The first four hold a chunk as the loss takes it, output by output.
    cdef double** chunk_scores
    cdef double** chunk_targets
    cdef double** chunk_values
    cdef double** chunk_gradients
    cdef Strided band_gradients  # BAND rows each
    cdef double** band_totals  # the same in float64, for a batch of several runs

    def prepare(self, targets, row_weights, Py_ssize_t batch_size, list moments, alpha, dropout, seed):
        """`moments` has, for each layer, a stack of two matrices shaped like its weights."""
        cdef Py_ssize_t i, widest = max([self.layers[i].n_out for i in range(self.n_layers)])
        self.targets = targets
        self.row_weights = row_weights
        self.loss = loss_named(LOSS_NAMES[self.output])
        self.batch_size = batch_size
        self.alpha = alpha
        self.dropout = dropout
        self.seed = seed
        self.first_loss = -1
        self.plan(batch_size * (25 + 0.05 * self.n_weights))  # every batch moves the weights between the cores' caches
        self.allocate_layers(batch_size)
        if self.sparse is not None:
            allocate_batch(&self.batch_entries, self, self.sparse, batch_size)
        self.single_output = self.n_outputs == 1 and self.n_layers > 1
        self.row_losses = self.new_doubles(batch_size)
        self.batch_weights = self.new_doubles(batch_size)
        self.chunk_scores = self.new_buffers(CHUNK * self.n_outputs)
        self.chunk_gradients = self.new_buffers(CHUNK * self.n_outputs)
        self.chunk_targets = self.new_buffers(CHUNK * self.targets.shape[1])
        self.chunk_values = self.new_buffers(CHUNK * self.targets.shape[1])
        self.band_gradients = self.new_matrix(self.n_threads * BAND, widest)
        if batch_size > RUN:
            self.band_totals = self.new_buffers(BAND * widest)
        self.training = <LayerTraining*>self.allocate(self.n_layers, sizeof(LayerTraining))
        n_bands = sum([ceil_div(self.layers[i].n_in + 1, self.band_rows(i)) for i in range(self.n_layers)])
        self.bands = <WeightBand*>self.allocate(n_bands, sizeof(WeightBand))
        for i in range(self.n_layers):
            self.prepare_layer(i, moments[i])

    cdef Py_ssize_t band_rows(self, Py_ssize_t number) noexcept:
        """A layer's bands are as low as their product allows, which makes tasks for more threads."""
        if (number == 0 and self.sparse is not None) or (number + 1 == self.n_layers and self.single_output):
            return BAND
        return 2 * STRIPE

    cdef int prepare_layer(self, Py_ssize_t number, cnp.ndarray moments) except -1:
        cdef Layer* layer = &self.layers[number]
        cdef LayerTraining* training = &self.training[number]
        cdef Py_ssize_t top, height = self.band_rows(number)
        self.keep_alive(moments)
        training.errors = self.new_matrix(self.batch_size, layer.n_out + 1)
        training.first_moments = Strided(moments.data, moments.strides[1], moments.strides[2])
        training.second_moments = Strided(moments.data + moments.strides[0], moments.strides[1], moments.strides[2])
        if number:
            training.transposed_weights = self.new_matrix(layer.n_out, layer.n_in)
        for top in range(0, layer.n_in + 1, height):
            self.bands[self.n_bands] = WeightBand(number, top, min(height, layer.n_in + 1 - top), 0)
            self.transpose_band(&self.bands[self.n_bands])
            self.n_bands += 1
            self.check()
        return 0

    def epoch(self, const Py_ssize_t[::1] order, bint adam, double rate, first_decay, second_decay, epsilon, nesterov):
        """Take the listed rows in batches, and return the mean of the batches' losses."""
        cdef Py_ssize_t start = 0, n = order.shape[0]
        cdef double total = 0, loss
        self.optimiser = Optimiser(adam, rate, first_decay, second_decay, epsilon, nesterov, 0)
        with nogil:
            while start < n:
                self.batch = &order[start]
                self.n_rows = min(self.batch_size, n - start)
                self.n_following = min(self.batch_size, n - start - self.n_rows)
                self.n_steps += 1
                if adam:  # the moments start from 0, and these factors undo that bias
                    self.optimiser.rate = rate * sqrt(1 - pow(self.optimiser.second_decay, self.n_steps))
                    self.optimiser.rate /= 1 - pow(self.optimiser.first_decay, self.n_steps)
                loss = self.train_batch()
                if self.first_loss < 0:
                    self.first_loss = loss
                total += loss * self.n_rows
                start += self.n_rows
                self.check()
        return total / n

    cdef double train_batch(self) except? -1 nogil:
        """Take one step, and return the penalised loss before it, for each unit of the rows' weight."""
        cdef Py_ssize_t i, n_stripes = ceil_div(self.n_rows, STRIPE)
        self.n_chunks = min(round_up(ceil_div(n_stripes, CHUNK // STRIPE), self.n_threads), n_stripes)
        self.run(<Task>NetworkTraining.propagate, self.n_chunks)
        cdef double loss = sum_of(<const double*>self.row_losses, self.n_rows)
        cdef double weight = sum_of(<const double*>self.batch_weights, self.n_rows)
        self.optimiser.inverse_batch_weight = 1 / weight
        if self.sparse is not None:
            sort_batch(&self.batch_entries, self, self.sparse, self.batch, self.n_rows)
        self.run(<Task>NetworkTraining.update_band, self.n_bands)
        for i in range(self.n_bands):
            loss += 0.5 * self.alpha * self.bands[i].squares
        return loss / weight

    cdef void propagate(self, Py_ssize_t chunk, int worker) noexcept nogil:
        """A chunk is whole stripes of the batch. No row's numbers depend on where it is cut."""
        cdef Py_ssize_t i, n_stripes = ceil_div(self.n_rows, STRIPE), top = chunk * n_stripes // self.n_chunks * STRIPE
        cdef Py_ssize_t count = min((chunk + 1) * n_stripes // self.n_chunks * STRIPE, self.n_rows) - top
        self.load_rows(self.batch, top, count, top, worker)
        for i in range(self.n_layers - 1):
            self.forward(i, top, count, worker)
            self.drop_units(self.layers[i].outputs, i, top, count)
        self.find_scores(top, count, worker)
        self.evaluate_loss(top, count, worker)
        for i in range(self.n_layers - 2, -1, -1):
            self.backward(i, top, count)

    cdef void find_scores(self, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil:
        """Those of the last layer, as the loss takes them."""
        cdef Layer last = self.layers[self.n_layers - 1]
        cdef const char* weights = self.training[self.n_layers - 1].transposed_weights.data
        cdef double* scores = self.chunk_scores[worker]
        cdef double bias = get(last.weights, last.n_in, 0)
        cdef Py_ssize_t i, j
        if not self.single_output:
            self.forward(self.n_layers - 1, top, count, worker)
            for i in range(count):
                for j in range(last.n_out):
                    scores[j * count + i] = get(last.outputs, top + i, j)
        elif self.float32:
            for i in range(count):
                scores[i] = bias + padded_dot(<float*>row_of(last.inputs, top + i), <float*>weights, last.n_in)
        else:
            for i in range(count):
                scores[i] = bias + dot(<const double*>row_of(last.inputs, top + i), <const double*>weights, last.n_in)

    cdef void evaluate_loss(self, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil:
        """Set the last layer's errors for those rows of the batch, and their weights and losses."""
        cdef Strided errors = below(self.training[self.n_layers - 1].errors, top)
        cdef const Py_ssize_t* rows = self.batch + top
        cdef const double* all_targets = &self.targets[0, 0]
        cdef const double* all_weights = &self.row_weights[0]
        cdef double* weights = self.batch_weights + top
        cdef double* losses = self.row_losses + top
        cdef double* targets = self.chunk_targets[worker]
        cdef double* values = self.chunk_values[worker]
        cdef double* gradients = self.chunk_gradients[worker]
        cdef Py_ssize_t i, j, n_targets = self.targets.shape[1]
        for i in range(count):
            weights[i] = all_weights[rows[i]]
        for j in range(n_targets):
            for i in range(count):
                targets[j * count + i] = all_targets[rows[i] * n_targets + j]
        # Each target is a row to the loss. It has all the scores in a softmax, and otherwise one.
        self.loss.evaluate(
            LossRun(
                n_rows=count * n_targets, n_scores=self.n_outputs // n_targets, stride=count,
                scores=self.chunk_scores[worker], targets=targets, values=values, gradients=gradients, curvatures=NULL,
            )
        )
        for j in range(self.n_outputs):
            for i in range(count):
                put(errors, i, j, gradients[j * count + i] * weights[i])
        for j in range(1, n_targets):
            for i in range(count):
                values[i] += values[j * count + i]
        # scikit-learn reports the mean squared error over the outputs, though it descends their sum.
        cdef double share = 1.0 / n_targets if self.output == Activation.IDENTITY else 1
        for i in range(count):
            losses[i] = values[i] * weights[i] * share

    cdef void backward(self, Py_ssize_t number, Py_ssize_t top, Py_ssize_t count) noexcept nogil:
        """Set a hidden layer's errors from those of the layer after it."""
        cdef LayerTraining* following = &self.training[number + 1]
        cdef Strided errors = self.training[number].errors, outputs = self.layers[number].outputs
        cdef Py_ssize_t width = self.layers[number].n_out, n_numbers = count * errors.down // errors.across
        cdef double kept = 1 - self.dropout
        multiply(
            self.float32, below(following.errors, top), following.transposed_weights, row_of(errors, top),
            errors.down, count, width, self.layers[number + 1].n_out,
        )
        self.drop_units(errors, number, top, count)
        if self.float32:
            multiply_by_derivative[float](
                self.hidden, <float*>row_of(errors, top), <float*>row_of(outputs, top), n_numbers, <float>kept
            )
        else:
            multiply_by_derivative[double](
                self.hidden, <double*>row_of(errors, top), <double*>row_of(outputs, top), n_numbers, kept
            )

    cdef void drop_units(self, Strided values, Py_ssize_t layer, Py_ssize_t top, Py_ssize_t count) noexcept nogil:
        """Each step, row and layer has a key of its own."""
        cdef Py_ssize_t i
        cdef uint64_t key
        if not self.dropout:
            return
        for i in range(top, top + count):
            key = self.seed + (<uint64_t>self.n_steps * self.batch_size + i) * self.n_layers + layer
            if self.float32:
                drop_out(<float*>row_of(values, i), self.layers[layer].n_out, key, self.dropout)
            else:
                drop_out(<double*>row_of(values, i), self.layers[layer].n_out, key, self.dropout)

    cdef void update_band(self, Py_ssize_t number, int worker) noexcept nogil:
        cdef WeightBand* band = &self.bands[number]
        cdef Strided sums = below(self.band_gradients, worker * BAND)
        sums.down = self.layers[band.layer].weights.down
        self.prefetch_rows(number * self.n_following // self.n_bands, (number + 1) * self.n_following // self.n_bands)
        if self.n_rows <= RUN:
            self.sum_run(band, 0, sums)
        else:
            self.sum_runs(band, sums, worker)
        if self.float32:
            step_band(self, band, <float*>sums.data)
        else:
            step_band(self, band, <double*>sums.data)
        self.transpose_band(band)

    cdef void prefetch_rows(self, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
        """Ask for those of the next batch, which lie anywhere in X."""
        cdef const Py_ssize_t* rows = self.batch + self.n_rows
        cdef Py_ssize_t i, line, stride = self.X.stride
        cdef const char* row
        if self.sparse is not None or self.n_rows > RUN:
            return
        for i in range(start, end):
            row = self.X.data + rows[i] * stride
            for line in range(ceil_div(stride, CACHE_LINE)):
                prefetch(row + line * CACHE_LINE)
            prefetch(row + stride - 1)

    cdef void sum_run(self, const WeightBand* band, Py_ssize_t start, Strided sums) noexcept nogil:
        """The band's gradient, inputs' x errors, over the run of the batch that begins at `start`."""
        cdef Layer* layer = &self.layers[band.layer]
        cdef Strided errors = below(self.training[band.layer].errors, start)
        cdef Strided inputs = below(layer.inputs, start)
        cdef Py_ssize_t i, depth = min(<Py_ssize_t>RUN, self.n_rows - start)
        cdef double across[BAND]
        inputs.data += band.top * inputs.across
        if band.layer == 0 and self.sparse is not None:
            sum_band_gradient(&self.batch_entries, start // RUN, band.top // BAND, errors, layer.n_out, sums)
        elif band.layer == 0 and self.marks.words:
            sum_marked_gradient(layer, self.marks, start, depth, errors, band.top, band.count, sums)
        elif band.layer + 1 == self.n_layers and self.single_output:
            multiply(self.float32, transposed(errors), inputs, <char*>across, 0, 1, band.count, depth)
            for i in range(band.count):
                put(sums, i, 0, get(Strided(<const char*>across, 0, sums.across), 0, i))
        else:
            inputs = transposed(inputs)
            multiply(self.float32, inputs, errors, row_of(sums, 0), sums.down, band.count, layer.n_out, depth)

    cdef void sum_runs(self, const WeightBand* band, Strided sums, int worker) noexcept nogil:
        """The same over the whole batch. The runs add up in float64, and Ctrl-C is heard between them."""
        cdef Py_ssize_t run, i, j, width = self.layers[band.layer].n_out
        cdef double* totals = self.band_totals[worker]
        memset(totals, 0, band.count * width * sizeof(double))
        for run in range(ceil_div(self.n_rows, RUN)):
            if self.cancelled(worker):
                break
            self.sum_run(band, run * RUN, sums)
            for i in range(band.count):
                for j in range(width):
                    totals[i * width + j] += get(sums, i, j)
        for i in range(band.count):
            for j in range(width):
                put(sums, i, j, totals[i * width + j])

    cdef void transpose_band(self, const WeightBand* band) noexcept nogil:
        """Bring the band's columns of the transposed weights up to date."""
        cdef Layer layer = self.layers[band.layer]
        cdef Strided transposed_weights = self.training[band.layer].transposed_weights
        cdef Py_ssize_t i, j
        if band.layer:
            for j in range(layer.n_out):
                for i in range(band.top, min(band.top + band.count, layer.n_in)):
                    put(transposed_weights, j, i, get(layer.weights, i, j))


cdef void step_band(NetworkTraining job, WeightBand* band, Real* sums) noexcept nogil:
    """Step the band's weights, as one run of numbers. The padding has no gradient, so it stays 0."""
    cdef Layer* layer = &job.layers[band.layer]
    cdef Real* weights = <Real*>row_of(layer.weights, band.top)
    cdef Real* first = <Real*>row_of(job.training[band.layer].first_moments, band.top)
    cdef Real* second = <Real*>row_of(job.training[band.layer].second_moments, band.top)
    cdef Py_ssize_t i, j, padded = round_up(layer.n_out, ROW_PADDING)
    cdef Py_ssize_t n = min(band.count, layer.n_in - band.top) * padded  # before the biases, which have no penalty
    for j in range(layer.n_out, padded):
        for i in range(band.count):
            sums[i * padded + j] = 0
    band.squares = dot(weights, weights, n)
    take_step(job.optimiser, <Real>job.alpha, weights, sums, first, second, n)
    take_step(job.optimiser, <Real>0, weights + n, sums + n, first + n, second + n, band.count * padded - n)
