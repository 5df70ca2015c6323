# The innermost loop of every dense matrix product: a block of the result stays in registers while the depth is summed.
# See Goto and van de Geijn (2008), "Anatomy of high-performance matrix multiplication".

from libc.stdint cimport int32_t

from fastml._kernels.base.narrow cimport float_mul_add, splat32
from fastml._kernels.base.scalar cimport CACHE_LINE, inlined, prefetch
from fastml._kernels.base.simd cimport load, mul_add, splat, vec
from fastml._kernels.linalg.matmul cimport Strided


cdef enum:  # the greatest block, on any instruction set
    MOST_ROWS = 8
    MOST_VECTORS = 4


cdef struct Accumulators:
    vec at[MOST_ROWS][MOST_VECTORS]


cdef inline inlined clear_product(int height, int width, Accumulators* product) noexcept nogil:
    cdef int r, c
    for r in range(height):
        for c in range(width):
            product.at[r][c] = splat(0)


cdef inline inlined add_outer_product(
    bint float32, int height, int width, const char* column, Py_ssize_t down, const char* row, Accumulators* product
) noexcept nogil:
    """One step of the depth: a column of `height` numbers, which are `down` bytes apart, times `width` vectors."""
    cdef vec b_row[MOST_VECTORS]
    cdef vec a_entry
    cdef const char* place
    cdef int r, c
    for c in range(width):
        b_row[c] = load(row + c * sizeof(vec))
    for r in range(height):
        place = column + r * down
        a_entry = splat32((<const int32_t*>place)[0]) if float32 else splat((<const double*>place)[0])
        for c in range(width):
            if float32:
                product.at[r][c] = float_mul_add(a_entry, b_row[c], product.at[r][c])
            else:
                product.at[r][c] = mul_add(a_entry, b_row[c], product.at[r][c])


cdef inline inlined micro_kernel(
    bint float32,
    int height,
    int width,
    Strided a,
    Strided b,
    Py_ssize_t depth,
    bint prefetching,
    const char* ahead,
    Accumulators* product,
) noexcept nogil:
    """product = a b, where a is `height` x `depth`, and b has `depth` contiguous rows of `width` vectors.

    The flags, `height` and `width` must be constants, so that the loops unroll and the product is never in memory.
    If `prefetching`, each step of the depth asks for one more cache line from `ahead`.
    """
    cdef Py_ssize_t k
    clear_product(height, width, product)
    for k in range(depth):
        if prefetching:
            prefetch(ahead + k * CACHE_LINE)
        add_outer_product(float32, height, width, a.data, a.down, b.data, product)
        a.data += a.across
        b.data += b.down


cdef inline inlined listed_micro_kernel(
    bint float32, int height, int width, Strided a, Strided b, const int32_t* steps, Py_ssize_t n_steps,
    Accumulators* product,
) noexcept nogil:
    """The same product, bit for bit, where only the columns of a that `steps` lists, in order, are not all zero."""
    cdef Py_ssize_t i, k
    clear_product(height, width, product)
    for i in range(n_steps):
        k = steps[i]
        add_outer_product(float32, height, width, a.data + k * a.across, a.down, b.data + k * b.down, product)
