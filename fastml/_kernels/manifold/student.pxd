# The similarity of two points in a map of d dimensions, 2 or 3: Student's t with v = d - 1 degrees of freedom, as in
# van der Maaten (2009), "Learning a parametric embedding by preserving local structure".
#
#     u = 1 / (1 + r^2 / v),    w = u^((v + 1) / 2),    q = w / Z, where Z sums w over all pairs
#     the gradient of KL(P, Q) at y_i = 2 (v + 1) / v  sum_j (p_ij - q_ij) u_ij (y_i - y_j)

from fastml._kernels.base.floats cimport fsplat, fvec, rough_inverse, rough_inverse_root
from fastml._kernels.base.scalar cimport inlined


cdef inline inlined student(int d, const fvec* gap, fvec* u, fvec* w) noexcept nogil:
    cdef fvec root
    if d == 2:
        u[0] = rough_inverse(fsplat(1) + gap[0] * gap[0] + gap[1] * gap[1])
        w[0] = u[0]
    else:
        root = rough_inverse_root(fsplat(1) + fsplat(0.5) * (gap[0] * gap[0] + gap[1] * gap[1] + gap[2] * gap[2]))
        u[0] = root * root
        w[0] = u[0] * root
