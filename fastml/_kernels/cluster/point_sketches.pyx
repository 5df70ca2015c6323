"""Short codes that give lower bounds on the distances between long ones, from coordinates on principal axes.

Let S be the axes divided by their greatest singular value, and T = (I - S'S)^(1/2). Then x -> (S x, T x) keeps
distances, and |T x - T c| >= | |T x| - |T c| |. So with |T x|^2 = |x|^2 - |S x|^2, the sketch (S x, |T x|) brings no
two codes farther apart. That holds for any axes. The more of the variance they take, the tighter it is.
"""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memset

from fastml._kernels.base.floats cimport FLOAT_LANES, fstore, fvec
from fastml._kernels.base.pool cimport Task
from fastml._kernels.base.reductions cimport dot
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.base.simd cimport LANES
from fastml._kernels.cluster.bounds cimport MOST_BATCH
from fastml._kernels.cluster.point_codes cimport PointCodes
from fastml._kernels.cluster.short_codes cimport ShortCode, ShortGrid, code_bytes, encode
from fastml._kernels.cluster.short_scan cimport (
    HEIGHT,
    MOST_HEIGHT,
    CodedCentres,
    allocate_centres,
    find_keys,
    set_centre,
)

cdef enum:
    CHUNK = 256  # rows
    AXIS_LENGTH = 31000  # rounded, an axis stays within the codes' ball
    # In steps. A product loses up to 64 in float32, so |S x| is off by under 1/60 and |T x|^2 by under 34^2.
    ROUNDING = 40

N_AXES = SKETCH_FEATURES - 1


cdef class PointSketches(PointCodes):
    """Of stored `codes`. The `axes` are N_AXES rows of length 1. A sketch's residual includes that of its code."""

    def __init__(self, PointCodes codes not None, axes):
        cdef Py_ssize_t axis, d = codes.grid.d
        cdef const double* origin = <double*>self.allocate_zeros(max(d, SKETCH_FEATURES) + LANES, sizeof(double))
        cdef ShortGrid axis_grid = ShortGrid(d, origin, 1)
        cdef ShortCode* buffer = <ShortCode*>self.allocate(1, code_bytes(d))
        if not codes.stored or axes.shape != (N_AXES, d):
            raise ValueError(f"Sketches need stored codes and {N_AXES} axes.")
        rounded = np.ascontiguousarray(np.rint(axes * AXIS_LENGTH))
        cdef const double[:, ::1] levels = rounded
        self.gain = sqrt(np.linalg.eigvalsh(rounded @ rounded.T).max()) * (1 + 1e-9)
        self.source = codes
        self.points = codes.points
        self.grid = ShortGrid(SKETCH_FEATURES, origin, 1)
        allocate_centres(&self.axes, self, SKETCH_FEATURES, d, SKETCH_FEATURES)
        for axis in range(SKETCH_FEATURES - 1):
            set_centre(&self.axes, axis, &axis_grid, &levels[axis, 0], buffer)
        memset(self.axes.half_norms, 0, SKETCH_FEATURES * sizeof(self.axes.half_norms[0]))
        self.stored = <char*>self.allocate(self.points.n, code_bytes(SKETCH_FEATURES))
        self.plan(self.points.n * d * 0.3)
        with nogil:
            self.run(<Task>PointSketches.sketch_chunk, ceil_div(self.points.n, CHUNK))

    cdef void project(self, const ShortCode** codes, double sign, double* sketches) noexcept nogil:
        """The `sketches`, (HEIGHT, SKETCH_FEATURES), of codes whose levels have been multiplied by `sign`."""
        cdef fvec keys[2 * MOST_HEIGHT]  # each is the code's half norm, less its product with an axis
        cdef float products[MOST_HEIGHT][SKETCH_FEATURES]
        cdef double factor = sign / self.gain, half_norm
        cdef double* sketch
        cdef Py_ssize_t pair, r, j
        for pair in range(SKETCH_FEATURES // (2 * FLOAT_LANES)):
            find_keys(2, &self.axes, 2 * pair * FLOAT_LANES, codes, keys)
            for r in range(HEIGHT):
                for j in range(2):
                    fstore(&products[r][(2 * pair + j) * FLOAT_LANES], keys[2 * r + j])
        for r in range(HEIGHT):
            sketch = sketches + r * SKETCH_FEATURES
            half_norm = codes[r].half_norm
            for j in range(SKETCH_FEATURES):
                sketch[j] = (half_norm - products[r][j]) * factor
            sketch[SKETCH_FEATURES - 1] = sqrt(max(2 * half_norm - dot(sketch, sketch, SKETCH_FEATURES - 1), 0.0))

    cdef void sketch_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef const ShortCode* codes[CHUNK + MOST_BATCH]
        cdef double sketches[MOST_HEIGHT * SKETCH_FEATURES]
        cdef Py_ssize_t j, top = chunk * CHUNK, count = min(<Py_ssize_t>CHUNK, self.points.n - top)
        cdef ShortCode* out
        for j in range(CHUNK + MOST_BATCH):
            codes[j] = <ShortCode*>(self.source.stored + (top + min(j, count - 1)) * code_bytes(self.source.grid.d))
        for j in range(count):
            if j % HEIGHT == 0:
                self.project(codes + j, 1, sketches)
            out = <ShortCode*>(self.stored + (top + j) * code_bytes(SKETCH_FEATURES))
            encode(&self.grid, sketches + j % HEIGHT * SKETCH_FEATURES, 1, out)  # no lower bound needs the excess
            out.residual += codes[j].residual + ROUNDING

    cdef void sketch_centre(
        self, CodedCentres* centres, Py_ssize_t place, const ShortCode* negated, ShortCode* buffer
    ) noexcept nogil:
        """Sketch a centre from its `negated` code. `buffer` is room for a sketch."""
        cdef const ShortCode* codes[2 * MOST_BATCH]
        cdef double sketches[MOST_HEIGHT * SKETCH_FEATURES]
        cdef Py_ssize_t j
        for j in range(2 * MOST_BATCH):
            codes[j] = negated
        self.project(codes, -1, sketches)
        set_centre(centres, place, &self.grid, sketches, buffer)
        centres.residuals[place] += negated.residual + ROUNDING
