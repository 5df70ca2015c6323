/* Primitives on vectors of float32, for kernels that do all their arithmetic in it. */
#pragma once
#include "narrow.h"

enum { FLOAT_LANES = 2 * LANES };

#define TWO_INDICES(i) 2 * i, 2 * i + 1
PRIMITIVE fvec fsplat(float x) { return (fvec){EACH_LANE(TWICE)}; }
PRIMITIVE fvec fiota(void) { return (fvec){EACH_LANE(TWO_INDICES)}; }
PRIMITIVE fvec fload(const float *p) { return (fvec)load(p); }
PRIMITIVE void fstore(float *p, fvec v) { store(p, (vec)v); }
PRIMITIVE unsigned fless_bits(fvec a, fvec b) { return float_less_bits((vec)a, (vec)b); }
PRIMITIVE fvec fselect_less(fvec a, fvec b, fvec yes, fvec no) {
    return (fvec)(((a < b) & (wvec)yes) | (~(a < b) & (wvec)no));
}

#ifdef __x86_64__
PRIMITIVE fvec fvmin(fvec a, fvec b) { return X86(min_ps)(a, b); }
PRIMITIVE fvec fvmax(fvec a, fvec b) { return X86(max_ps)(a, b); }
PRIMITIVE fvec fvsqrt(fvec v) { return X86(sqrt_ps)(v); }
#else
PRIMITIVE fvec fvmin(fvec a, fvec b) { return vminq_f32(a, b); }
PRIMITIVE fvec fvmax(fvec a, fvec b) { return vmaxq_f32(a, b); }
PRIMITIVE fvec fvsqrt(fvec v) { return vsqrtq_f32(v); }
#endif

/* 1 / v and 1 / sqrt(v), to a relative error of 2^-14 at most. */
#if LANES == 8
PRIMITIVE fvec rough_inverse(fvec v) { return _mm512_rcp14_ps(v); }
PRIMITIVE fvec rough_inverse_root(fvec v) { return _mm512_rsqrt14_ps(v); }
#else
PRIMITIVE fvec rough_inverse(fvec v) { return 1 / v; }
PRIMITIVE fvec rough_inverse_root(fvec v) { return 1 / fvsqrt(v); }
#endif

#if LANES == 8
PRIMITIVE float flane_sum(fvec v) { return _mm512_reduce_add_ps(v); }
#elif LANES == 4
PRIMITIVE float flane_sum(fvec v) { return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7])); }
#else
PRIMITIVE float flane_sum(fvec v) { return (v[0] + v[2]) + (v[1] + v[3]); }
#endif

/* Lane i of x and y gets the pair of floats at table[stride * index[i]]. Loading each pair as one double is
   quicker than two gather instructions. */
#define PAIR_AT(i) *(const double *)(table + stride * (uint64_t)(uint32_t)index[i])
#define LATER_PAIR_AT(i) PAIR_AT(LANES + i)
#define FIRSTS(i) 4 * i, 4 * i + 2
#define SECONDS(i) 4 * i + 1, 4 * i + 3
PRIMITIVE void gather_pairs(const float *table, int stride, const int32_t *index, fvec *x, fvec *y) {
    vec early = {EACH_LANE(PAIR_AT)}, late = {EACH_LANE(LATER_PAIR_AT)};
    *x = (fvec)SHUFFLE(wvec, early, late, FIRSTS);
    *y = (fvec)SHUFFLE(wvec, early, late, SECONDS);
}
