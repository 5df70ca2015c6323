/* Primitives on pairs of numbers that lie side by side, such as a gradient and its curvature. */
#pragma once
#include "narrow.h"

typedef long long ipair __attribute__((vector_size(16)));
typedef unsigned long long upair __attribute__((vector_size(16)));
typedef double dpair __attribute__((vector_size(16)));

PRIMITIVE ipair make_pair(int64_t first, int64_t second) { return (ipair){first, second}; }
PRIMITIVE void add_pair(void *aligned, ipair term) { *(ipair *)aligned += term; }

/* The same at words[index]. Left to itself, GCC spends a third instruction on the address. */
PRIMITIVE void add_pair_at(int64_t *words, size_t index, ipair term) {
#ifdef __AVX2__
    ipair sum;
    __asm__("vpaddq %0, %2, %1; vmovdqa %1, %0" : "+m"(*(ipair *)(words + index)), "=&x"(sum) : "x"(term));
#else
    add_pair(words + index, term);
#endif
}

/* out[i] = 8 bytes[i] + starts[i], for 16 bytes. */
typedef uint16_t eight_places __attribute__((vector_size(16), aligned(1)));
typedef uint16_t sixteen_places __attribute__((vector_size(32), aligned(1)));
PRIMITIVE void place_bytes(uint16_t *out, const uint8_t *bytes, const uint16_t *starts) {
#ifdef __AVX2__
    sixteen_places wide = (sixteen_places)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)bytes));
    *(sixteen_places *)out = (wide << 3) + *(const sixteen_places *)starts;
#else
    for (int i = 0; i < 16; i += 8) {
#ifdef __x86_64__
        eight_places wide = (eight_places)_mm_unpacklo_epi8(_mm_loadl_epi64((const void *)(bytes + i)), (__m128i){0});
#else
        eight_places wide = (eight_places)vmovl_u8(vld1_u8(bytes + i));
#endif
        *(eight_places *)(out + i) = (wide << 3) + *(const eight_places *)(starts + i);
    }
#endif
}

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
