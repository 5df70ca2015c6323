"""Copying a matrix into row-major order on all threads. Data frames give one in column-major order."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from fastml._kernels.base.narrow cimport transpose
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div, inlined
from fastml._kernels.base.simd cimport load, store, vec

cnp.import_array()

cdef enum:
    BAND = 128  # rows
    STRETCH = 1 << 20  # bytes


cdef inline inlined copy_band(int item_size, Reorder job, Py_ssize_t top, Py_ssize_t bottom) noexcept nogil:
    """Transpose rows [top, bottom) in registers, by squares whose side is a vector."""
    cdef const char* source = job.source
    cdef char* out = job.out
    cdef Py_ssize_t pitch = job.pitch, d = job.d, side = sizeof(vec) // item_size
    cdef Py_ssize_t i, j, k = 0
    cdef vec square[16]
    if d < side or bottom - top < side:
        for k in range(d):
            for i in range(top, bottom):
                if item_size == sizeof(uint64_t):
                    (<uint64_t*>out)[i * d + k] = (<const uint64_t*>source)[k * pitch + i]
                else:
                    (<uint32_t*>out)[i * d + k] = (<const uint32_t*>source)[k * pitch + i]
        return
    while k < d:  # the last square each way overlaps the one before
        k = min(k, d - side)
        i = top
        while i < bottom:
            i = min(i, bottom - side)
            for j in range(side):
                square[j] = load(source + ((k + j) * pitch + i) * item_size)
            transpose(square, item_size)
            for j in range(side):
                store(out + ((i + j) * d + k) * item_size, square[j])
            i += side
        k += side


cdef class Reorder(Job):
    cdef const char* source
    cdef char* out
    cdef Py_ssize_t n, d, item_size
    cdef Py_ssize_t pitch  # items from one column of the source to the next

    cdef void copy(self, Py_ssize_t band, int worker) noexcept nogil:
        cdef Py_ssize_t top = band * BAND, bottom = min(top + BAND, self.n)
        if self.item_size == sizeof(uint64_t):
            copy_band(sizeof(uint64_t), self, top, bottom)
        else:
            copy_band(sizeof(uint32_t), self, top, bottom)


def row_major(cnp.ndarray matrix not None):
    """A C-ordered copy of an aligned matrix of 4- or 8-byte items, each of whose columns is contiguous."""
    cdef cnp.ndarray out = np.empty_like(matrix, order="C")
    cdef Reorder job = Reorder()
    job.source = matrix.data
    job.out = out.data
    job.n, job.d = matrix.shape[0], matrix.shape[1]
    job.item_size = cnp.PyArray_ITEMSIZE(matrix)
    job.pitch = matrix.strides[1] // job.item_size
    job.plan(0.7 * job.n * job.d)
    with nogil:
        job.run(<Task>Reorder.copy, ceil_div(job.n, BAND))
    return out


cdef class Duplicate(Job):
    cdef const char* source
    cdef char* out
    cdef Py_ssize_t size

    cdef void copy(self, Py_ssize_t stretch, int worker) noexcept nogil:
        cdef Py_ssize_t start = stretch * STRETCH
        memcpy(self.out + start, self.source + start, min(<Py_ssize_t>STRETCH, self.size - start))


def duplicate(cnp.ndarray array not None):
    """A copy of a C-ordered array of numbers. Most of its cost is the first touch of each page, which threads share."""
    if not cnp.PyArray_IS_C_CONTIGUOUS(array) or not cnp.PyArray_ISNUMBER(array):
        raise ValueError("duplicate takes a C-ordered array of numbers.")
    cdef cnp.ndarray out = np.empty_like(array)
    cdef Duplicate job = Duplicate()
    job.source, job.out, job.size = array.data, out.data, cnp.PyArray_NBYTES(array)
    job.plan(0.1 * job.size)
    with nogil:
        job.run(<Task>Duplicate.copy, ceil_div(job.size, STRETCH))
    return out
