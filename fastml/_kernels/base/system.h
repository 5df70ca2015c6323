/* Atomics, waiting, CPU detection, and the marking of memory for AddressSanitizer. */
#pragma once
#include <stdint.h>

#define atomic_get(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
#define atomic_set(p, value) __atomic_store_n(p, value, __ATOMIC_SEQ_CST)
#define atomic_add(p, value) __atomic_fetch_add(p, value, __ATOMIC_SEQ_CST)
#define atomic_swap(p, value) __atomic_exchange_n(p, value, __ATOMIC_SEQ_CST)

#ifdef _WIN32
/* Declared here, because <windows.h> would define away such ordinary names as `near`, `far` and `small`. */
__declspec(dllimport) int __stdcall SwitchToThread(void);
__declspec(dllimport) void __stdcall Sleep(unsigned long milliseconds);
#define yield_core() SwitchToThread()
#define nap() Sleep(1)

/* Each of these is one comparison, for which Windows' C library would call a function. */
#include <math.h>
#undef isfinite
#undef isgreater
#undef isgreaterequal
#undef isinf
#undef islessgreater
#undef isnan
#undef isunordered
#define isfinite __builtin_isfinite
#define isgreater __builtin_isgreater
#define isgreaterequal __builtin_isgreaterequal
#define isinf __builtin_isinf
#define islessgreater __builtin_islessgreater
#define isnan __builtin_isnan
#define isunordered __builtin_isunordered
#else
#include <sched.h>
#include <unistd.h>
#define yield_core() sched_yield()
#define nap() usleep(200)
#endif

#ifdef __x86_64__
#define spin_pause() __builtin_ia32_pause()
#define CPU_HAS(feature) (__builtin_cpu_init(), __builtin_cpu_supports(feature))
#else
#define spin_pause() __asm__ volatile("yield")
#define CPU_HAS(feature) 0
#endif

#define cpu_has_avx2() (CPU_HAS("avx2") && CPU_HAS("fma") && CPU_HAS("bmi") && CPU_HAS("bmi2"))
#define cpu_has_avx512() \
    (CPU_HAS("avx512f") && CPU_HAS("avx512bw") && CPU_HAS("avx512dq") && CPU_HAS("avx512vl") && CPU_HAS("avx512vnni"))

/* Only Linux has separate kernels for Arm's dot products. On a Mac the baseline includes them. */
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define cpu_has_dotprod() ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
#else
#define cpu_has_dotprod() 0
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define poison(start, n_bytes) ASAN_POISON_MEMORY_REGION(start, n_bytes)
#define unpoison(start, n_bytes) ASAN_UNPOISON_MEMORY_REGION(start, n_bytes)
#else
#define poison(start, n_bytes) (void)0
#define unpoison(start, n_bytes) (void)0
#endif
