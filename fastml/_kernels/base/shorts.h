/* Primitives on signed 16-bit lanes. They take and return `vec`, whatever its bits mean. */
#pragma once
#include "narrow.h"

typedef int16_t quarter_svec __attribute__((vector_size(2 * LANES), aligned(1)));

/* Whole numbers within 16 bits. */
PRIMITIVE void store_shorts(void *p, vec v) {
    *(quarter_svec *)p = __builtin_convertvector(__builtin_convertvector(v, half_wvec), quarter_svec);
}

/* Adds to each 32-bit lane the dot product of its two numbers in x and in y. */
#if LANES == 8
PRIMITIVE vec short_dot(vec x, vec y, vec sum) { __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(y), "v"(x)); return sum; }
#elif defined(__x86_64__)
PRIMITIVE vec short_dot(vec x, vec y, vec sum) { ADD_TO(sum, "paddd", X86(madd_epi16)((ivec)x, (ivec)y)); }
#else
PRIMITIVE vec short_dot(vec x, vec y, vec sum) {
    int16x8_t a = (int16x8_t)x, b = (int16x8_t)y;
    return add32(sum, (vec)vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
}
#endif
