# Packed products. The right factor is cut into panels, which are a few columns stored row after row. A patch is the
# part of the result that one call of the micro-kernel makes from a panel.

from libc.stdint cimport int32_t

from fastml._kernels.base.narrow cimport load_floats
from fastml._kernels.base.scalar cimport inlined
from fastml._kernels.base.simd cimport LANES, load, store, vec
from fastml._kernels.linalg.matmul cimport Strided
from fastml._kernels.linalg.micro_kernel cimport Accumulators, listed_micro_kernel, micro_kernel


cdef enum:
    PANEL_VECTORS = 3  # across a panel
    PANEL_BYTES = PANEL_VECTORS * LANES * 8  # likewise
    PATCH_ROWS = LANES  # it divides the width of a panel, so that a panel can be the left factor too


cdef struct Patch:  # out[r, c] += the sum over k < depth of left[r, k] panel[k, c]
    Strided left
    const char* panel
    Py_ssize_t depth
    double* out  # float64, whatever the factors are
    Py_ssize_t out_stride
    const char* ahead  # memory to prefetch meanwhile


cdef inline inlined add_to(double* sums, vec terms) noexcept nogil:
    store(sums, load(sums) + terms)


cdef inline inlined add_patch_of_width(bint float32, int width, Patch patch, const int32_t* steps) noexcept nogil:
    cdef Strided right = Strided(patch.panel, PANEL_BYTES, sizeof(float) if float32 else sizeof(double))
    cdef Accumulators product
    cdef vec floats
    cdef double* row
    cdef int r, c
    if steps:
        listed_micro_kernel(float32, PATCH_ROWS, width, patch.left, right, steps, patch.depth, &product)
    else:
        micro_kernel(float32, PATCH_ROWS, width, patch.left, right, patch.depth, True, patch.ahead, &product)
    for r in range(PATCH_ROWS):
        row = patch.out + r * patch.out_stride
        for c in range(width):
            if float32:  # a vector of floats widens to two of doubles
                floats = product.at[r][c]
                add_to(row + 2 * c * LANES, load_floats(&floats))
                add_to(row + (2 * c + 1) * LANES, load_floats(<float*>&floats + LANES))
            else:
                add_to(row + c * LANES, product.at[r][c])


cdef inline inlined add_listed_patch(
    bint float32, Py_ssize_t n_vectors, Patch patch, const int32_t* steps
) noexcept nogil:
    """`add_patch` over the `patch.depth` steps that are listed, unless the list is null."""
    if n_vectors == 1:
        add_patch_of_width(float32, 1, patch, steps)
    elif n_vectors == 2:
        add_patch_of_width(float32, 2, patch, steps)
    else:
        add_patch_of_width(float32, PANEL_VECTORS, patch, steps)


cdef inline inlined add_patch(bint float32, Py_ssize_t n_vectors, Patch patch) noexcept nogil:
    """PATCH_ROWS rows, by `n_vectors` vectors or the panel's width if that is less."""
    add_listed_patch(float32, n_vectors, patch, NULL)
