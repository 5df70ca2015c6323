/* Primitives that choose among 16 unsigned 32-bit words, such as row numbers. */
#pragma once
#include "simd.h"

/* Bit i is set where bytes[i] - least <= span, modulo 256, for 64 bytes. */
PRIMITIVE uint64_t bytes_within(const uint8_t *bytes, uint8_t least, uint8_t span) {
#if LANES == 8
    __m512i above = _mm512_sub_epi8(_mm512_loadu_si512(bytes), _mm512_set1_epi8(least));
    return _mm512_cmple_epu8_mask(above, _mm512_set1_epi8(span));
#else
    typedef VECTOR(uint8_t) bvec;
    uint64_t found = 0;
    for (int i = 0; i < 64; i += 8 * LANES) {
        ivec within = (ivec)((bvec)iload(bytes + i) - least <= span);
#ifdef __x86_64__
        found |= (uint64_t)(uint32_t)X86(movemask_epi8)(within) << i;
#else
        uvec packed = ((uvec)within & 0x8040201008040201) * 0x0101010101010101 >> 56;
        found |= (packed[0] | packed[1] << 8) << i;
#endif
    }
    return found;
#endif
}

/* Bit i is bit places[i] - origin of `set`. The places rise, and 64 bytes of the set may be read from the first. */
PRIMITIVE unsigned pick_bits(const uint32_t *set, const uint32_t *places, uint32_t origin) {
    unsigned picked = 0;
#if LANES == 8
    uint32_t word = (places[0] - origin) / 32, start = origin + 32 * word;
    if (places[15] - start < 512) {
        __m512i at = _mm512_sub_epi32(_mm512_loadu_si512(places), _mm512_set1_epi32(start));
        __m512i words = _mm512_permutexvar_epi32(_mm512_srli_epi32(at, 5), _mm512_loadu_si512(set + word));
        return _mm512_test_epi32_mask(_mm512_rorv_epi32(words, at), _mm512_set1_epi32(1));
    }
#elif LANES == 4
    if (places[7] - places[0] <= 224 && places[15] - places[8] <= 224) {
        for (int half = 0; half < 16; half += 8) {
            uint32_t word = (places[half] - origin) / 32;
            __m256i at = _mm256_sub_epi32(iload(places + half), _mm256_set1_epi32(origin + 32 * word));
            __m256i words = _mm256_permutevar8x32_epi32(iload(set + word), _mm256_srli_epi32(at, 5));
            words = _mm256_sllv_epi32(words, _mm256_andnot_si256(at, _mm256_set1_epi32(31)));
            picked |= _mm256_movemask_ps((__m256)words) << half;
        }
        return picked;
    }
#endif
    for (int i = 15; i >= 0; i--) picked = 2 * picked + (set[(places[i] - origin) / 32] >> (places[i] - origin) % 32 & 1);
    return picked;
}

/* Deal the words to two lists, by the bits of `to_first`, and count those in the first. Each list may be overwritten
   for 16 words, and the first may start at or before the words themselves. */
PRIMITIVE int deal_words(const uint32_t *words, unsigned to_first, uint32_t *first, uint32_t *second) {
#if LANES == 8
    __m512i v = _mm512_loadu_si512(words);
    _mm512_storeu_si512(first, _mm512_mask_compress_epi32(v, to_first, v));
    _mm512_storeu_si512(second, _mm512_mask_compress_epi32(v, ~to_first, v));
    return __builtin_popcount(to_first);
#elif LANES == 4
    static const int32_t chosen[16][4] = {
        {0}, {0}, {1}, {0, 1}, {2}, {0, 2}, {1, 2}, {0, 1, 2},
        {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3},
    };
    size_t n = 0;
    for (size_t i = 0; i < 16; i += 4) {
        unsigned four = to_first >> i & 15;
        __m128 v = _mm_loadu_ps((const float *)words + i);
        _mm_storeu_ps((float *)first + n, _mm_permutevar_ps(v, _mm_loadu_si128((const void *)chosen[four])));
        _mm_storeu_ps((float *)second + i - n, _mm_permutevar_ps(v, _mm_loadu_si128((const void *)chosen[15 - four])));
        n += __builtin_popcount(four);
    }
    return n;
#else
    size_t n = 0;
    for (size_t i = 0; i < 16; i++) first[n] = second[i - n] = words[i], n += to_first >> i & 1;
    return n;
#endif
}
