# The first layer's two products when X is dense but mostly zeros, as images and one-hot tables are. A stripe of the
# product skips each step of the depth at which all its inputs are zero, which changes no bit of the result.

from libc.stdint cimport int32_t, uint16_t, uint64_t
from libc.string cimport memcpy

from fastml._kernels.base.narrow cimport STRIPE, float_abs, float_less_bits
from fastml._kernels.base.scalar cimport ceil_div, lowest_bit
from fastml._kernels.base.simd cimport LANES, bits, less, load, splat, vabs, vec
from fastml._kernels.linalg.matmul cimport Strided, below, multiply_listed, transposed
from fastml._kernels.mlp.network cimport ROW_PADDING, RUN, Layer, Marks, row_of


cdef inline void mark_row(const char* row, Py_ssize_t width, bint float32, uint64_t* words) noexcept nogil:
    """Set a bit for each number that is not zero, to the end of the row's padding."""
    cdef Py_ssize_t group
    cdef unsigned found
    cdef uint16_t group_bits
    cdef int v
    for group in range(ceil_div(width, ROW_PADDING)):
        found = 0
        if float32:
            for v in range(ROW_PADDING // (2 * LANES)):
                found |= float_less_bits(splat(0), float_abs(load(row))) << (2 * LANES * v)
                row += sizeof(vec)
        else:
            for v in range(ROW_PADDING // LANES):
                found |= bits(less(splat(0), vabs(load(row)))) << (LANES * v)
                row += sizeof(vec)
        group_bits = found
        memcpy(<char*>words + 2 * group, &group_bits, 2)


cdef inline void weigh_marked(
    const Layer* layer, Marks marks, Py_ssize_t top, Py_ssize_t count, int32_t* steps
) noexcept nogil:
    """Fill the outputs for those rows. `steps` has room for a number for each input."""
    cdef Py_ssize_t i, word, height, n_steps, end = top + count
    cdef uint64_t used
    while top < end:
        height = min(<Py_ssize_t>STRIPE, end - top)
        n_steps = 0
        for word in range(marks.n_words):
            used = 0
            for i in range(top, top + height):
                used |= marks.words[i * marks.n_words + word]
            while used:
                steps[n_steps] = 64 * word + lowest_bit(used)
                n_steps += 1
                used &= used - 1
        multiply_listed(
            layer.inputs.across == sizeof(float), below(layer.inputs, top), layer.weights, row_of(layer.outputs, top),
            layer.outputs.down, height, layer.n_out, steps, n_steps,
        )
        top += STRIPE


cdef inline void sum_marked_gradient(
    const Layer* layer, Marks marks, Py_ssize_t start, Py_ssize_t depth, Strided errors, Py_ssize_t first,
    Py_ssize_t count, Strided sums,
) noexcept nogil:
    """sums = (`count` columns of the inputs, from the `first`)' x errors, over up to RUN rows from `start`."""
    cdef int32_t steps[RUN]
    cdef Py_ssize_t i, height, n_steps, column = first
    cdef const char* place
    cdef unsigned wanted
    cdef uint16_t used
    while column < first + count:
        height = min(<Py_ssize_t>STRIPE, first + count - column)
        place = <const char*>(marks.words + start * marks.n_words) + column // 8
        wanted = ((1U << height) - 1) << (column % 8)
        n_steps = 0
        for i in range(depth):
            memcpy(&used, place + i * marks.n_words * sizeof(uint64_t), 2)
            steps[n_steps] = i
            n_steps += used & wanted != 0
        multiply_listed(
            layer.inputs.across == sizeof(float), below(transposed(below(layer.inputs, start)), column), errors,
            row_of(sums, column - first), sums.down, height, layer.n_out, steps, n_steps,
        )
        column += STRIPE
