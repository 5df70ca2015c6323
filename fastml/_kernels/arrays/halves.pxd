# Float16, read with integer arithmetic that compilers vectorise for any processor.

from libc.stdint cimport int32_t, uint16_t


cdef union FloatBits:
    int32_t bits
    float value


cdef inline float half_to_float(uint16_t half) noexcept nogil:
    """Exact. Float16 has a sign, 5 bits of exponent with a bias of 15, and 10 bits of fraction."""
    cdef int32_t magnitude = half & 0x7FFF
    cdef int32_t is_subnormal = -<int32_t>(magnitude < 0x0400), is_not_finite = -<int32_t>(magnitude >= 0x7C00)
    cdef FloatBits subnormal, result
    subnormal.value = <float>magnitude * <float>(2.0 ** -24)
    result.bits = ((magnitude << 13) + ((127 - 15) << 23)) | (is_not_finite & 0x7F800000)
    result.bits = (result.bits & ~is_subnormal) | (subnormal.bits & is_subnormal) | (<int32_t>(half & 0x8000) << 16)
    return result.value
