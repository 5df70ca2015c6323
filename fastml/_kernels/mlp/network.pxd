from libc.stdint cimport int32_t, uint64_t

from fastml._kernels.arrays.rows cimport Rows
from fastml._kernels.arrays.sparse_rows cimport SparseRows
from fastml._kernels.base.pool cimport Job
from fastml._kernels.linalg.matmul cimport Strided


cpdef enum Activation:
    IDENTITY
    RELU
    TANH
    LOGISTIC
    SOFTMAX  # these two are for the output alone
    EXP

cdef enum:
    CHUNK = 60  # the most rows that go through the layers together
    BAND = 48  # the most rows of a layer's weights that are updated together
    RUN = 1024  # rows of a batch whose gradients are summed in one product
    ROW_PADDING = 16  # the rows of every matrix are padded to a multiple of this, which fills any vector


cdef struct Layer:
    Py_ssize_t n_in, n_out
    Strided weights  # (n_in + 1, n_out): the last row is the biases, and the padding is zeros
    Strided inputs  # (rows in hand, n_in + 1): the last column is ones, for the biases; sparse X has none
    Strided outputs  # the next layer's inputs, or the last layer's scores


cdef struct Marks:  # a bit for each of the first layer's inputs that is not zero
    uint64_t* words  # (rows in hand, n_words), or NULL if zeros are not skipped
    Py_ssize_t n_words


cdef class Network(Job):
    cdef Rows X
    cdef SparseRows sparse  # X again, or None if it is dense
    cdef bint float32
    cdef Activation hidden, output
    cdef Py_ssize_t n_layers, n_outputs, n_weights
    cdef Layer* layers
    cdef double** row_buffers  # for each worker, (CHUNK, X.d), where rows of another type are converted
    cdef Marks marks
    cdef int32_t* listed_inputs  # (n_threads, 64 marks.n_words)

    cdef Strided new_matrix(self, Py_ssize_t n_rows, Py_ssize_t width) except *
    cdef double** new_buffers(self, Py_ssize_t count) except NULL
    cdef bint skipping_pays(self) except -1
    cdef int allocate_layers(self, Py_ssize_t n_rows) except -1
    cdef void load_rows(
        self, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count, Py_ssize_t top, int worker
    ) noexcept nogil
    cdef void forward(self, Py_ssize_t number, Py_ssize_t top, Py_ssize_t count, int worker) noexcept nogil


cdef inline char* row_of(Strided matrix, Py_ssize_t i) noexcept nogil:
    return <char*>matrix.data + i * matrix.down


cdef inline double get(Strided matrix, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    if matrix.across == sizeof(float):
        return (<float*>row_of(matrix, i))[j]
    return (<double*>row_of(matrix, i))[j]


cdef inline void put(Strided matrix, Py_ssize_t i, Py_ssize_t j, double value) noexcept nogil:
    if matrix.across == sizeof(float):
        (<float*>row_of(matrix, i))[j] = <float>value
    else:
        (<double*>row_of(matrix, i))[j] = value
