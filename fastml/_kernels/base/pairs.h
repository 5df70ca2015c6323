/* Primitives on pairs of numbers that lie side by side, such as a gradient and its curvature. */
#pragma once
#include "narrow.h"

typedef long long ipair __attribute__((vector_size(16)));
typedef unsigned long long upair __attribute__((vector_size(16)));
typedef double dpair __attribute__((vector_size(16)));

PRIMITIVE ipair make_pair(int64_t first, int64_t second) { return (ipair){first, second}; }
PRIMITIVE void add_pair(void *aligned, ipair term) { *(ipair *)aligned += term; }

#ifdef __x86_64__
PRIMITIVE dpair load_float_pair(const float *p) { return _mm_cvtps_pd((__m128)_mm_loadl_epi64((const void *)p)); }
#else
PRIMITIVE dpair load_float_pair(const float *p) { return vcvt_f64_f32(vld1_f32(p)); }
#endif

/* The integers nearest to p[0] a and p[1] b, which must be under 2^51 in size; the second is shifted left. */
PRIMITIVE ipair round_pair(const float *p, double a, double b, int shift) {
    const dpair bias = {0x1.8p52, 0x1.8p52};
    return (ipair)(((upair)(load_float_pair(p) * (dpair){a, b} + bias) - (upair)bias) << (upair){0, shift});
}

/* LANES pairs of floats, from a vector of their first members and one of their second. */
#define ZIP_FIRST_HALF(i) i / 2 + i % 2 * LANES
#define ZIP_SECOND_HALF(i) i / 2 + i % 2 * LANES + LANES / 2
PRIMITIVE void store_float_pairs(float *p, vec first, vec second) {
    store_floats(p, SHUFFLE(ivec, first, second, ZIP_FIRST_HALF));
    store_floats(p + LANES, SHUFFLE(ivec, first, second, ZIP_SECOND_HALF));
}

/* Of two vectors of pairs, the first members or the second. Those of a take the even lanes. */
#define FIRST_MEMBERS(i) i / 2 * 2 + i % 2 * LANES
#define SECOND_MEMBERS(i) i / 2 * 2 + i % 2 * LANES + 1
PRIMITIVE ivec firsts(ivec a, ivec b) { return (ivec)SHUFFLE(ivec, a, b, FIRST_MEMBERS); }
PRIMITIVE ivec seconds(ivec a, ivec b) { return (ivec)SHUFFLE(ivec, a, b, SECOND_MEMBERS); }

/* Deal 16 words to a pair of lists, by the bits of `to_first`. Each list may be overwritten for 16 words. */
PRIMITIVE int deal_words(const uint32_t *words, unsigned to_first, uint32_t *first, uint32_t *second) {
#if LANES == 8
    __m512i v = _mm512_loadu_si512(words);
    _mm512_storeu_si512(first, _mm512_mask_compress_epi32(v, to_first, v));
    _mm512_storeu_si512(second, _mm512_mask_compress_epi32(v, ~to_first, v));
    return __builtin_popcount(to_first);
#else
    size_t n = 0;
    for (size_t i = 0; i < 16; i++) first[n] = second[i - n] = words[i], n += to_first >> i & 1;
    return n;
#endif
}
