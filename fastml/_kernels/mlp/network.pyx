"""The forward pass of a fully connected network, a few rows at a time through every layer."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from fastml._kernels.arrays.rows cimport Rows, Word, pick, read
from fastml._kernels.arrays.sparse_rows cimport SparseRows
from fastml._kernels.base.dtypes cimport Real
from fastml._kernels.base.narrow cimport store_floats
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.reductions cimport load_real
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, round_up
from fastml._kernels.base.simd cimport LANES, load, splat, store, vec
from fastml._kernels.base.vmath cimport vexp, vtanh
from fastml._kernels.linalg.matmul cimport Strided, below, multiply
from fastml._kernels.mlp.skipped_zeros cimport mark_row, weigh_marked
from fastml._kernels.mlp.sparse_layer cimport weigh_row

cnp.import_array()

cdef enum:
    SLAB = 1 << 20  # bytes cleared between looks for Ctrl-C
    SAMPLED_ROWS = 32  # in which zeros are counted
    LEAST_SKIPPING_WIDTH = 32  # of the first layer's inputs and outputs; below it, a step costs less than listing it

cdef double LEAST_ZEROS = 0.7  # the share of X from which skipping them pays


cdef inline void copy_row(char* out, const char* row, Py_ssize_t n_bytes) noexcept nogil:
    """Short rows do not repay a call. The last vector overlaps the one before."""
    if not <Py_ssize_t>sizeof(vec) <= n_bytes <= 2 * <Py_ssize_t>sizeof(vec):
        memcpy(out, row, n_bytes)
        return
    store(out, load(row))
    store(out + n_bytes - sizeof(vec), load(row + n_bytes - sizeof(vec)))


cdef inline void store_real(Real* out, vec values) noexcept nogil:
    if Real is float:
        store_floats(out, values)
    else:
        store(out, values)


cdef void activate(Activation activation, Real* values, Py_ssize_t count) noexcept nogil:
    """In place, up to the end of a vector."""
    cdef Py_ssize_t j, n_vectors = ceil_div(count, LANES)
    if activation == RELU:
        for j in range(n_vectors * LANES):
            values[j] = 0 if values[j] < 0 else values[j]
    elif activation == TANH:
        for j in range(n_vectors):
            store_real(values + j * LANES, vtanh(load_real(values + j * LANES)))
    elif activation == LOGISTIC:
        for j in range(n_vectors):
            store_real(values + j * LANES, splat(1) / (1.0 + vexp(-load_real(values + j * LANES))))
    elif activation == EXP:
        for j in range(n_vectors):
            store_real(values + j * LANES, vexp(load_real(values + j * LANES)))


cdef void activate_rows(
    Activation activation, Real* values, Py_ssize_t count, Py_ssize_t stride, Py_ssize_t width
) noexcept nogil:
    """In place, with a 1 after each row, for the next layer's biases. The rows are `stride` bytes apart."""
    cdef Py_ssize_t i, pitch = stride // sizeof(Real)
    if activation == RELU:  # so cheap that one long loop, over the padding too, beats many short ones
        activate(RELU, values, count * pitch)
    else:
        for i in range(count):
            activate(activation, values + i * pitch, width)
    for i in range(count):
        values[i * pitch + width] = 1


cdef void softmax(double* values, Py_ssize_t n_rows, Py_ssize_t width) noexcept nogil:
    """In place, on rows that lie end to end. Each is first lowered by its greatest score, so nothing overflows."""
    cdef Py_ssize_t i, j
    cdef double greatest, total
    cdef double* row
    for i in range(n_rows):
        row = values + i * width
        greatest = row[0]
        for j in range(width):
            greatest = max(greatest, row[j])
        for j in range(width):
            row[j] -= greatest
    activate(EXP, values, n_rows * width)
    for i in range(n_rows):
        row = values + i * width
        total = 0
        for j in range(width):
            total += row[j]
        for j in range(width):
            row[j] /= total


cdef class Network(Job):
    """What prediction and training share. `weights` has a matrix for each layer, laid out as `Layer` says."""

    def __init__(self, Rows X not None, list weights, widths, Activation hidden, Activation output):
        cdef cnp.ndarray array
        cdef Py_ssize_t i
        if hidden not in (IDENTITY, RELU, TANH, LOGISTIC) or output not in (IDENTITY, LOGISTIC, SOFTMAX, EXP):
            raise ValueError(f"No network has the activations {hidden} (hidden) and {output} (output).")
        self.X = X
        self.sparse = X if isinstance(X, SparseRows) else None
        self.hidden = hidden
        self.output = output
        self.float32 = weights[0].itemsize == sizeof(float)
        self.n_layers = len(weights)
        self.n_outputs = widths[self.n_layers]
        self.layers = <Layer*>self.allocate(self.n_layers, sizeof(Layer))
        self.keep_alive(weights)
        for i, array in enumerate(weights):
            self.layers[i].n_in = widths[i]
            self.layers[i].n_out = widths[i + 1]
            self.layers[i].weights = Strided(array.data, array.strides[0], array.strides[1])
            self.n_weights += (widths[i] + 1) * round_up(widths[i + 1], ROW_PADDING // 2)

    cdef Strided new_matrix(self, Py_ssize_t n_rows, Py_ssize_t width) except *:
        """Zeros of the weights' type, with padded rows."""
        cdef Py_ssize_t size = sizeof(float) if self.float32 else sizeof(double)
        cdef Py_ssize_t stride = round_up(width, ROW_PADDING) * size
        if stride % 1024 == 0:  # a column would fall in a few cache sets
            stride += CACHE_LINE
        cdef char* data = <char*>self.allocate(n_rows, stride)
        cdef Py_ssize_t slab, n_bytes = n_rows * stride
        for slab in range(ceil_div(n_bytes, SLAB)):
            memset(data + slab * SLAB, 0, min(<Py_ssize_t>SLAB, n_bytes - slab * SLAB))
            self.check()
        return Strided(data, stride, size)

    cdef double** new_buffers(self, Py_ssize_t count) except NULL:
        """An array for each worker."""
        cdef double** buffers = <double**>self.allocate(self.n_threads, sizeof(double*))
        cdef int worker
        for worker in range(self.n_threads):
            buffers[worker] = self.new_doubles(count)
        return buffers

    cdef bint skipping_pays(self) except -1:
        """Whether X is dense but mostly zeros, to judge by some of its rows."""
        cdef Py_ssize_t i, j, n_zeros = 0, d = self.X.d
        cdef const double* row
        if self.sparse is not None or self.X.n < SAMPLED_ROWS or min(d, self.layers[0].n_out) < LEAST_SKIPPING_WIDTH:
            return False
        cdef double* buffer = self.new_padded_doubles(d)
        for i in range(SAMPLED_ROWS):
            row = read(self.X, i * self.X.n // SAMPLED_ROWS, buffer)
            for j in range(d):
                n_zeros += row[j] == 0
        return n_zeros > LEAST_ZEROS * d * <int>SAMPLED_ROWS

    cdef int allocate_layers(self, Py_ssize_t n_rows) except -1:
        """Make room for so many rows in hand, once the threads are planned."""
        cdef Py_ssize_t i, n_copied = self.X.d if self.sparse is None else 0
        cdef Strided values = self.new_matrix(n_rows, n_copied + 1)
        for i in range(self.n_layers):
            self.layers[i].inputs = values
            values = self.new_matrix(n_rows, self.layers[i].n_out + 1)
            self.layers[i].outputs = values
        self.row_buffers = self.new_buffers(min(n_rows, CHUNK) * n_copied)
        if self.skipping_pays():
            self.marks.n_words = ceil_div(n_copied + 1 + 8, 64)  # they are read two bytes at a time
            self.marks.words = <uint64_t*>self.allocate_zeros(n_rows * self.marks.n_words, sizeof(uint64_t))
            self.listed_inputs = self.new_int32s(self.n_threads * 64 * self.marks.n_words)
        return 0

    cdef void load_rows(
        self, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count, Py_ssize_t top, int worker
    ) noexcept nogil:
        """Copy the listed rows of X into the first layer's inputs, from its row `top`.

        Sparse rows are multiplied by its weights at once, and go into its outputs.
        """
        cdef const char* rows[CHUNK]
        cdef Strided inputs = self.layers[0].inputs
        cdef Word word = Word.FLOATS if self.float32 else Word.DOUBLES
        cdef Py_ssize_t i, d = self.X.d
        cdef Marks marks = self.marks
        cdef Layer* first = self.layers
        if self.sparse is not None:
            for i in range(count):
                weigh_row(
                    self.sparse, pick(index, start + i), first.weights, first.n_out, row_of(first.outputs, top + i)
                )
            return
        self.X.fetch(index, start, count, word, <char*>self.row_buffers[worker], rows)
        for i in range(count):
            copy_row(row_of(inputs, top + i), rows[i], d * inputs.across)
            put(inputs, top + i, d, 1)
        if marks.words:
            for i in range(top, top + count):
                mark_row(row_of(inputs, i), d + 1, self.float32, marks.words + i * marks.n_words)

    cdef void forward(self, Py_ssize_t number, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil:
        """Fill one layer's outputs for those rows. The last layer's stay as scores, with no activation."""
        cdef Layer* layer = &self.layers[number]
        cdef Strided outputs = layer.outputs
        if not number and self.marks.words:
            weigh_marked(layer, self.marks, top, count, self.listed_inputs + worker * 64 * self.marks.n_words)
        elif number or self.sparse is None:
            multiply(
                self.float32, below(layer.inputs, top), layer.weights, row_of(outputs, top), outputs.down, count,
                layer.n_out, layer.n_in + 1,
            )
        if number + 1 < self.n_layers:
            if self.float32:
                activate_rows(self.hidden, <float*>row_of(outputs, top), count, outputs.down, layer.n_out)
            else:
                activate_rows(self.hidden, <double*>row_of(outputs, top), count, outputs.down, layer.n_out)


cdef class NetworkPrediction(Network):
    """Each worker has CHUNK rows of every layer to itself."""

    cdef double** output_buffers  # for each worker, (CHUNK, n_outputs): outputs are activated in float64
    cdef Strided predictions  # all the rows, end to end as one

    cdef void predict_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t start = chunk * CHUNK
        cdef Py_ssize_t count = min(<Py_ssize_t>CHUNK, self.X.n - start)
        cdef Py_ssize_t i, j, top = worker * CHUNK, width = self.n_outputs
        cdef Strided scores = self.layers[self.n_layers - 1].outputs
        cdef double* values = self.output_buffers[worker]
        self.load_rows(NULL, start, count, top, worker)
        for i in range(self.n_layers):
            self.forward(i, top, count, worker)
        for i in range(count):
            for j in range(width):
                values[i * width + j] = get(scores, top + i, j)
        for j in range(count * width, round_up(count * width, LANES)):
            values[j] = 0
        if self.output == SOFTMAX:
            softmax(values, count, width)
        else:
            activate(self.output, values, count * width)
        for j in range(count * width):
            put(self.predictions, 0, start * width + j, values[j])


def predict(Rows X not None, list weights, widths, Activation hidden, Activation output):
    """The network's outputs for every row of X."""
    cdef NetworkPrediction job = NetworkPrediction(X, weights, widths, hidden, output)
    cdef cnp.ndarray out = np.empty((X.n, job.n_outputs), np.float32 if job.float32 else np.float64)
    job.plan(X.n * (20 + 0.02 * job.n_weights))
    job.allocate_layers(min(X.n, CHUNK) if job.n_threads == 1 else job.n_threads * CHUNK)
    job.output_buffers = job.new_buffers(round_up(CHUNK * job.n_outputs, LANES))
    job.predictions = Strided(out.data, 0, out.itemsize)
    with nogil:
        job.run(<Task>NetworkPrediction.predict_chunk, ceil_div(X.n, CHUNK))
    return out
