/* Primitives on lanes narrower than a double. They take and return `vec`, whatever its bits mean. */
#pragma once
#include "simd.h"

typedef VECTOR(float) fvec;
typedef VECTOR(int32_t) wvec;
typedef float half_fvec __attribute__((vector_size(4 * LANES), aligned(1)));
typedef int32_t half_wvec __attribute__((vector_size(4 * LANES), aligned(1)));

/* The micro-tile is STRIPE rows by PANEL vectors of accumulators, sized to the register file. */
#if LANES == 8 || !defined(__x86_64__)
enum { STRIPE = 6, PANEL = 4 };
#else
enum { STRIPE = 5, PANEL = 2 };
#endif

#ifdef __clang__
#define SHUFFLE(type, a, b, pick) (vec) __builtin_shufflevector((type)a, (type)b, EACH_LANE(pick))
#else
#define SHUFFLE(type, a, b, pick) (vec) __builtin_shuffle((type)a, (type)b, (type){EACH_LANE(pick)})
#endif

/* The stages of a transposition, in place on a pair. `interleave` zips the 32-bit words within each 128 bits, and
   swap_blocks_S trades a's odd blocks of S words for b's even ones. Each takes two instructions. */
#define ZIP_LOW(i) i / 2 * 4 + i % 2, i / 2 * 4 + i % 2 + 2 * LANES
#define ZIP_HIGH(i) i / 2 * 4 + i % 2 + 2, i / 2 * 4 + i % 2 + 2 + 2 * LANES
#define EVENS(i) i + (i & S / 2 ? LANES - S / 2 : 0)
#define ODDS(i) i + (i & S / 2 ? LANES : S / 2)
#define STAGE(type, first, second) vec x = *a; *a = SHUFFLE(type, x, *b, first); *b = SHUFFLE(type, x, *b, second)
PRIMITIVE void interleave(vec *a, vec *b) { STAGE(wvec, ZIP_LOW, ZIP_HIGH); }
PRIMITIVE void swap_blocks_2(vec *a, vec *b) { enum { S = 2 }; STAGE(ivec, EVENS, ODDS); }
PRIMITIVE void swap_blocks_4(vec *a, vec *b) { enum { S = 4 % (2 * LANES) }; STAGE(ivec, EVENS, ODDS); }
PRIMITIVE void swap_blocks_8(vec *a, vec *b) { enum { S = 8 % (2 * LANES) }; STAGE(ivec, EVENS, ODDS); }

#define TWICE(i) x, x
PRIMITIVE vec splat32(int32_t x) { return (vec)(wvec){EACH_LANE(TWICE)}; }
PRIMITIVE vec add32(vec a, vec b) { return (vec)((wvec)a + (wvec)b); }
PRIMITIVE vec subtract32(vec a, vec b) { return (vec)((wvec)a - (wvec)b); }
PRIMITIVE vec float_subtract(vec a, vec b) { return (vec)((fvec)a - (fvec)b); }
PRIMITIVE vec float_abs(vec v) { return (vec)((wvec)v & INT32_MAX); }

/* Running sums. Written with casts, each would take GCC two registers, and the micro-tile would spill. */
#ifdef __FMA__
#define ADD_TO(sum, instruction, term) __asm__("v" instruction " %1, %0, %0" : "+v"(sum) : "v"(term)); return sum
#elif defined(__x86_64__)
#define ADD_TO(sum, instruction, term) __asm__(instruction " %1, %0" : "+x"(sum) : "x"(term)); return sum
#endif
#ifdef __x86_64__
PRIMITIVE vec float_add(vec a, vec b) { ADD_TO(a, "addps", b); }
#else
PRIMITIVE vec float_add(vec a, vec b) { return (vec)((fvec)a + (fvec)b); }
#endif
#ifdef __FMA__
PRIMITIVE vec float_mul_add(vec a, vec b, vec c) { __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c; }
#elif defined(__x86_64__)
PRIMITIVE vec float_mul_add(vec a, vec b, vec c) { return float_add(c, (vec)((fvec)a * (fvec)b)); }
#else
PRIMITIVE vec float_mul_add(vec a, vec b, vec c) { return (vec)vfmaq_f32((fvec)c, (fvec)a, (fvec)b); }
#endif

/* Bit i is set where float lane i of a is less than that of b. */
#if LANES == 8
PRIMITIVE unsigned float_less_bits(vec a, vec b) { return _mm512_cmp_ps_mask((fvec)a, (fvec)b, _CMP_LT_OQ); }
#elif defined(__x86_64__)
PRIMITIVE unsigned float_less_bits(vec a, vec b) { return X86(movemask_ps)((fvec)((fvec)a < (fvec)b)); }
#else
PRIMITIVE unsigned float_less_bits(vec a, vec b) { return vaddvq_s32(((fvec)a < (fvec)b) & (wvec){1, 2, 4, 8}); }
#endif

/* LANES narrow numbers in memory, as doubles. */
#if LANES == 8
PRIMITIVE vec load_floats(const void *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
PRIMITIVE vec load_int32s(const void *p) { return _mm512_cvtepi32_pd(_mm256_loadu_si256(p)); }
#elif LANES == 4
PRIMITIVE vec load_floats(const void *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
PRIMITIVE vec load_int32s(const void *p) { return _mm256_cvtepi32_pd(_mm_loadu_si128(p)); }
#else
PRIMITIVE vec load_floats(const void *p) { return __builtin_convertvector(*(const half_fvec *)p, vec); }
PRIMITIVE vec load_int32s(const void *p) { return __builtin_convertvector(*(const half_wvec *)p, vec); }
#endif

PRIMITIVE void store_floats(void *p, vec v) { *(half_fvec *)p = __builtin_convertvector(v, half_fvec); }

/* code_dot adds x . y to each 32-bit lane: of four bytes with BYTE_DOT, else of two 16-bit numbers. The bytes are
   unsigned, except for those of x with VNNI. byte_gaps adds the sum of |x - y| over eight bytes to each 64-bit lane. */
#if LANES == 8
enum { BYTE_DOT = 1, VNNI = 1 };
/* As an intrinsic, GCC copies the accumulator around each use. */
PRIMITIVE vec code_dot(vec x, vec y, vec sum) { __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(y), "v"(x)); return sum; }
#elif defined(__x86_64__)
enum { BYTE_DOT = 0, VNNI = 0 };
PRIMITIVE vec code_dot(vec x, vec y, vec sum) { ADD_TO(sum, "paddd", X86(madd_epi16)((ivec)x, (ivec)y)); }
#elif defined(__ARM_FEATURE_DOTPROD)
enum { BYTE_DOT = 1, VNNI = 0 };
PRIMITIVE vec code_dot(vec x, vec y, vec sum) { return (vec)vdotq_u32((uint32x4_t)sum, (uint8x16_t)y, (uint8x16_t)x); }
#else
enum { BYTE_DOT = 0, VNNI = 0 };
PRIMITIVE vec code_dot(vec x, vec y, vec sum) { return (vec)vpadalq_u16((uint32x4_t)sum, (uint16x8_t)x * (uint16x8_t)y); }
#endif
#ifdef __x86_64__
PRIMITIVE vec byte_gaps(vec x, vec y, vec sum) { ADD_TO(sum, "paddq", X86(sad_epu8)((ivec)x, (ivec)y)); }
#else
PRIMITIVE vec byte_gaps(vec x, vec y, vec sum) {
    return (vec)vpadalq_u32((uint64x2_t)sum, vpaddlq_u16(vpaddlq_u8(vabdq_u8((uint8x16_t)x, (uint8x16_t)y))));
}
#endif
