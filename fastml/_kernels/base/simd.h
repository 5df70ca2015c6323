/* Vector types and one-line primitives for the instruction set being compiled. The loops are in the kernels. */
#pragma once
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 8
#define X86(name) _mm512_##name
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#elif defined(__AVX2__)
#define LANES 4
#define X86(name) _mm256_##name
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#else
#define LANES 2
#define X86(name) _mm_##name
#define EACH_LANE(f) f(0), f(1)
#endif

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__x86_64__)
#include <emmintrin.h> /* SSE2 alone, which compiles much sooner */
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "fastml needs a 64-bit x86 or Arm processor."
#endif

#define PRIMITIVE static inline __attribute__((always_inline))
#define VECTOR(type) type __attribute__((vector_size(8 * LANES)))
typedef VECTOR(double) vec;
typedef VECTOR(long long) ivec;
typedef VECTOR(unsigned long long) uvec;
typedef double unaligned_vec __attribute__((vector_size(8 * LANES), aligned(1)));

#define SAME(i) x
#define INDEX(i) i
PRIMITIVE vec splat(double x) { return (vec){EACH_LANE(SAME)}; }
PRIMITIVE ivec isplat(int64_t x) { return (ivec){EACH_LANE(SAME)}; }
PRIMITIVE vec iota(void) { return (vec){EACH_LANE(INDEX)}; }
PRIMITIVE vec load(const void *p) { return *(const unaligned_vec *)p; }
PRIMITIVE ivec iload(const void *p) { return (ivec)load(p); }
PRIMITIVE void store(void *p, vec v) { *(unaligned_vec *)p = v; }
PRIMITIVE void istore(void *p, ivec v) { store(p, (vec)v); }
PRIMITIVE double lane(vec v, int i) { return v[i]; }
PRIMITIVE int64_t ilane(ivec v, int i) { return v[i]; }
PRIMITIVE ivec as_integers(vec v) { return (ivec)v; }
PRIMITIVE vec as_doubles(ivec v) { return (vec)v; }
PRIMITIVE ivec shift_right(ivec v, int n) { return (ivec)((uvec)v >> n); }
PRIMITIVE vec from_unsigned(ivec v) { return __builtin_convertvector((uvec)v, vec); }
PRIMITIVE vec vabs(vec v) { return (vec)((ivec)v & INT64_MAX); }

/* Comparisons give a mask, which `select` applies and `bits` turns into an integer (bit i is lane i). */
#if LANES == 8
typedef __mmask8 mask;
PRIMITIVE mask less(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
PRIMITIVE mask at_most(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
PRIMITIVE mask equal(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ); }
PRIMITIVE mask iless(ivec a, ivec b) { return _mm512_cmplt_epi64_mask(a, b); }
PRIMITIVE vec vselect(mask m, vec yes, vec no) { return _mm512_mask_blend_pd(m, no, yes); }
PRIMITIVE unsigned bits(mask m) { return m; }
#else
typedef ivec mask;
PRIMITIVE mask less(vec a, vec b) { return (mask)(a < b); }
PRIMITIVE mask at_most(vec a, vec b) { return (mask)(a <= b); }
PRIMITIVE mask equal(vec a, vec b) { return (mask)(a == b); }
PRIMITIVE mask iless(ivec a, ivec b) { return (mask)(a < b); }
#if LANES == 4
PRIMITIVE vec vselect(mask m, vec yes, vec no) { return _mm256_blendv_pd(no, yes, (vec)m); }
#else
PRIMITIVE vec vselect(mask m, vec yes, vec no) { return (vec)((m & (ivec)yes) | (~m & (ivec)no)); }
#endif
#ifdef __x86_64__
PRIMITIVE unsigned bits(mask m) { return X86(movemask_pd)((vec)m); }
#else
PRIMITIVE unsigned bits(mask m) { return (m[0] & 1) | (m[1] & 2); }
#endif
#endif
PRIMITIVE ivec iselect(mask m, ivec yes, ivec no) { return (ivec)vselect(m, (vec)yes, (vec)no); }

/* vmin and vmax return `b` if either is NaN. */
#ifdef __x86_64__
PRIMITIVE vec vmin(vec a, vec b) { return X86(min_pd)(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return X86(max_pd)(a, b); }
PRIMITIVE vec vsqrt(vec v) { return X86(sqrt_pd)(v); }
#else
PRIMITIVE vec vmin(vec a, vec b) { return vselect(less(a, b), a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return vselect(less(b, a), a, b); }
PRIMITIVE vec vsqrt(vec v) { return vsqrtq_f64(v); }
#endif

#if LANES == 8
PRIMITIVE ivec imin(ivec a, ivec b) { return _mm512_min_epi64(a, b); }
PRIMITIVE ivec imax(ivec a, ivec b) { return _mm512_max_epi64(a, b); }
#else
PRIMITIVE ivec imin(ivec a, ivec b) { return iselect(iless(a, b), a, b); }
PRIMITIVE ivec imax(ivec a, ivec b) { return iselect(iless(a, b), b, a); }
#endif

#if LANES == 8
PRIMITIVE double lane_min(vec v) { return _mm512_reduce_min_pd(v); }
PRIMITIVE double lane_sum(vec v) { return _mm512_reduce_add_pd(v); }
#elif LANES == 4
PRIMITIVE double lane_min(vec v) { v = vmin(v, (vec){v[2], v[3], v[0], v[1]}); return v[0] < v[1] ? v[0] : v[1]; }
PRIMITIVE double lane_sum(vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }
#else
PRIMITIVE double lane_min(vec v) { return v[0] < v[1] ? v[0] : v[1]; }
PRIMITIVE double lane_sum(vec v) { return v[0] + v[1]; }
#endif
PRIMITIVE double lane_max(vec v) { return -lane_min(-v); }

/* a b + c, rounded the same way wherever it is inlined. */
#if defined(__FMA__)
PRIMITIVE vec mul_add(vec a, vec b, vec c) { return X86(fmadd_pd)(a, b, c); }
#elif defined(__x86_64__)
PRIMITIVE vec mul_add(vec a, vec b, vec c) { return a * b + c; }
#else
PRIMITIVE vec mul_add(vec a, vec b, vec c) { return vfmaq_f64(c, a, b); }
#endif
