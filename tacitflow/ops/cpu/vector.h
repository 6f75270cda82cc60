// Vectors as wide as this CPU's, and channels-last images. For GCC 12 or newer, and Clang.
#pragma once
#include <math.h>
#include <omp.h>
#include <string.h>
#ifdef __AVX__
#include <immintrin.h>
#endif

// ALTERNATE(n) lists every other lane of two vectors, from n on.
#define FOUR(n) n, n + 2, n + 4, n + 6
#if defined(__AVX512F__)
enum { LANES = 16 };
#define ALTERNATE(n) FOUR(n), FOUR(n + 8), FOUR(n + 16), FOUR(n + 24)
#elif defined(__AVX__)
enum { LANES = 8 };
#define ALTERNATE(n) FOUR(n), FOUR(n + 8)
#else
enum { LANES = 4 };
#define ALTERNATE(n) FOUR(n)
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
enum { REGISTERS = 32 };
#else
enum { REGISTERS = 16 };
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int mask __attribute__((vector_size(4 * LANES)));

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long most(long a, long b) { return a > b ? a : b; }
INLINE long round_up(long count, long unit) { return (count + unit - 1) / unit * unit; }
INLINE vec choose(mask where, vec yes, vec no) { return (vec)((where & (mask)yes) | (~where & (mask)no)); }

INLINE vec greater(vec a, vec b) { return choose(a > b, a, b); }
INLINE mask whole(vec value) { return __builtin_convertvector(value, mask); }  // toward zero
INLINE vec real(mask value) { return __builtin_convertvector(value, vec); }

// NaN goes to the high end.
INLINE vec within(vec value, float low, float high) {
    return choose(value < high, greater(value, (vec){0} + low), (vec){0} + high);
}

INLINE vec lane_numbers(void) {
    vec numbers;
    UNROLLED for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

// `load` gives the first `count` floats, or as many as fit, and zero after them. `store` writes as many.
#if defined(__AVX512F__)
INLINE vec load_some(const float *from, long count) { return _mm512_maskz_loadu_ps((1 << count) - 1, from); }
INLINE void store_some(float *to, vec value, long count) { _mm512_mask_storeu_ps(to, (1 << count) - 1, value); }
#elif defined(__AVX__)
INLINE __m256i first_lanes(long count) { return (__m256i)(lane_numbers() < (float)count); }
INLINE vec load_some(const float *from, long count) { return _mm256_maskload_ps(from, first_lanes(count)); }
INLINE void store_some(float *to, vec value, long count) { _mm256_maskstore_ps(to, first_lanes(count), value); }
#else
INLINE vec load_some(const float *from, long count) {
    vec some = {0};
    memcpy(&some, from, 4 * count);
    return some;
}
INLINE void store_some(float *to, vec value, long count) { memcpy(to, &value, 4 * count); }
#endif

INLINE vec load(const float *from, long count) { return count >= LANES ? *(const vec *)from : load_some(from, count); }

INLINE void store(float *to, vec value, long count) {
    if (count >= LANES) {
        *(vec *)to = value;
    } else {
        store_some(to, value, count);
    }
}

INLINE void add_to(float *to, vec value, long count) { store(to, load(to, count) + value, count); }

INLINE vec gather(const float *from, mask at) {
    vec found;
    UNROLLED for (int i = 0; i < LANES; i++) found[i] = from[at[i]];
    return found;
}

INLINE vec root(vec value) {
#if defined(__AVX512F__)
    return _mm512_sqrt_ps(value);
#else
    UNROLLED for (int i = 0; i < LANES; i++) value[i] = sqrtf(value[i]);
    return value;
#endif
}

// e^x for x <= 0: a power of two, times the series of what is left.
INLINE vec exponential(vec x) {
    vec twos = choose(x < -87, (vec){0} - 87, x) * 1.44269504f, rounded = twos + 12582912;  // whole in its last bits
    vec rest = (twos - (rounded - 12582912)) * 0.693147181f, series = (vec){0} + 1;
    UNROLLED for (int k = 7; k; k--) series = 1 + series * rest * (1.0f / k);
    return series * (vec)(((mask)rounded - 0x4B400000 + 127) << 23);
}

// Of all the lanes: each round joins neighbouring ones.
#define EVEN(value) __builtin_shufflevector(value, value, ALTERNATE(0))
#define ODD(value) __builtin_shufflevector(value, value, ALTERNATE(1))

INLINE float greatest(vec value) {
    UNROLLED for (long count = LANES / 2; count; count /= 2) value = greater(EVEN(value), ODD(value));
    return value[0];
}

INLINE float sum_of(vec value) {
    UNROLLED for (long count = LANES / 2; count; count /= 2) value = EVEN(value) + ODD(value);
    return value[0];
}

// One vector whose lanes are the sums of LANES vectors: each round adds neighbouring lanes, and halves the vectors.
INLINE vec sum_each(vec *values) {
    UNROLLED for (long count = LANES / 2; count; count /= 2) UNROLLED for (long i = 0; i < count; i++) {
        vec one = values[2 * i], two = values[2 * i + 1];
        values[i] = __builtin_shufflevector(one, two, ALTERNATE(0)) + __builtin_shufflevector(one, two, ALTERNATE(1));
    }
    return values[0];
}
