// Vectors as wide as this CPU's, and channels-last images. For GCC 12 or newer, and Clang.
#pragma once
#include <math.h>
#include <string.h>
#ifdef __AVX512F__  // for AVX, builtins spare each file the time that this takes to read
#include <immintrin.h>
#endif

// LIST(n, step) names a vector's worth of lanes of two vectors, from n on.
#define FOUR(n, step) n, n + step, n + 2 * step, n + 3 * step
#define EIGHT(n, step) FOUR(n, step), FOUR(n + 4 * step, step)
#if defined(__AVX512F__)
enum { LANES = 16 };
#define LIST(n, step) EIGHT(n, step), EIGHT(n + 8 * step, step)
#elif defined(__AVX__)
enum { LANES = 8 };
#define LIST EIGHT
#else
enum { LANES = 4 };
#define LIST FOUR
#endif
#define ALTERNATE(n) LIST(n, 2)

#if defined(__AVX512F__) || defined(__aarch64__)
enum { REGISTERS = 32 };
#else
enum { REGISTERS = 16 };
#endif

#define INLINE static inline __attribute__((always_inline))
#define ROLLED _Pragma("GCC unroll 1")  // for a loop whose sums fill the registers
#ifdef __clang__  // given a count, it would unroll before it has inlined, and keep the sums in memory
#define UNROLLED _Pragma("clang loop unroll(full)")
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#ifdef _OPENMP
int omp_get_thread_num(void);  // Apple's Clang has no omp.h
#else
INLINE int omp_get_thread_num(void) { return 0; }
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef int mask __attribute__((vector_size(4 * LANES)));

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long most(long a, long b) { return a > b ? a : b; }
INLINE long round_up(long count, long unit) { return (count + unit - 1) / unit * unit; }
INLINE vec choose(mask where, vec yes, vec no) { return (vec)((where & (mask)yes) | (~where & (mask)no)); }

// With a NaN, both give `b`.
#if defined(__AVX512F__)
INLINE vec greater(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec lesser(vec a, vec b) { return _mm512_min_ps(a, b); }
#elif defined(__AVX__)
INLINE vec greater(vec a, vec b) { return __builtin_ia32_maxps256(a, b); }
INLINE vec lesser(vec a, vec b) { return __builtin_ia32_minps256(a, b); }
#else
INLINE vec greater(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec lesser(vec a, vec b) { return choose(a < b, a, b); }
#endif

INLINE vec all(float value) { return value - (vec){0}; }
INLINE mask whole(vec value) { return __builtin_convertvector(value, mask); }  // toward zero
INLINE vec real(mask value) { return __builtin_convertvector(value, vec); }

// NaN goes to the high end.
INLINE vec within(vec value, float low, float high) { return greater(lesser(value, all(high)), all(low)); }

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
INLINE vec load_some(const float *from, long count) {
    return __builtin_ia32_maskloadps256((const void *)from, lane_numbers() < (float)count);
}

// AVX's masked store is slow on AMD's CPUs.
INLINE void store_some(float *to, vec value, long count) {
    quad rest = __builtin_shufflevector(value, value, 0, 1, 2, 3);
    if (count & 4) *(quad *)to = rest, rest = __builtin_shufflevector(value, value, 4, 5, 6, 7), to += 4;
    if (count & 2) to[0] = rest[0], to[1] = rest[1], rest[0] = rest[2], to += 2;
    if (count & 1) to[0] = rest[0];
}
#else
INLINE vec load_some(const float *from, long count) {
    return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
INLINE void store_some(float *to, vec value, long count) {
    UNROLLED for (long i = 0; i < LANES - 1; i++) if (i < count) to[i] = value[i];
}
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

// Calls `function(..., count)` with a constant count where a whole vector is left, which spares its loads a branch.
#define ON_VECTOR(function, left, ...) ((left) >= LANES ? function(__VA_ARGS__, LANES) : function(__VA_ARGS__, left))

// Has the compiler read these back from memory, which is faster than picking lanes out of registers.
#define KEEP_IN_MEMORY(values) __asm__("" : "+m"(values))

INLINE vec gather(const float *from, mask at) {
    vec found;
    UNROLLED for (int i = 0; i < LANES; i++) found[i] = from[at[i]];
    return found;
}

INLINE vec root(vec value) {
#if defined(__AVX512F__)
    return _mm512_sqrt_ps(value);
#elif defined(__AVX__)
    __asm__("vsqrtps %0, %0" : "+x"(value));
    return value;
#else
    UNROLLED for (int i = 0; i < LANES; i++) value[i] = sqrtf(value[i]);
    return value;
#endif
}

INLINE vec squashed(vec value) { return value / root(1 + greater(-value, value)); }  // as in activations.py

// e^x for x <= 0: a power of two, times a minimax polynomial of what is left, in pairs of terms that need not wait.
INLINE vec exponential(vec x) {
    vec twos = greater(all(-87), x) * 1.44269504f, rounded = twos + 12582912;  // whole in its last bits
    vec rest = twos - (rounded - 12582912), square = rest * rest;
    vec high = (0.240222421f + 0.0555073374f * rest) + square * (0.00967151265f + 0.00132647271f * rest);
    return ((1 + 0.693146978f * rest) + square * high) * (vec)(((mask)rounded - (0x4B400000 - 127)) << 23);
}

// Of a positive number: that of a power of two, plus the series of what is left.
INLINE vec logarithm(vec x) {
    mask twos = ((mask)x - 0x3F3504F3) >> 23;  // which leaves 0.71 to 1.41
    vec rest = (vec)((mask)x - (twos << 23)), odd = (rest - 1) / (rest + 1), series = all(2.0f / 9);
    UNROLLED for (int k = 7; k > 0; k -= 2) series = series * (odd * odd) + 2.0f / k;
    return real(twos) * 0.693147181f + series * odd + (x - x);  // the last term passes a NaN on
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

INLINE long any(mask where) {
#if defined(__AVX512F__)
    return _mm512_test_epi32_mask((__m512i)where, (__m512i)where) != 0;
#elif defined(__AVX__)
    return __builtin_ia32_movmskps256((vec)where) != 0;
#else
    return (where[0] | where[1] | where[2] | where[3]) != 0;
#endif
}

// Two vectors' even lanes, and their odd ones.
INLINE void unzip(vec one, vec two, vec *even, vec *odd) {
    *even = __builtin_shufflevector(one, two, ALTERNATE(0)), *odd = __builtin_shufflevector(one, two, ALTERNATE(1));
}

// The same as a round of several. AVX is slow between a vector's halves, so it leaves them to the `last` round.
#if defined(__AVX__) && !defined(__AVX512F__)
#define SHUFFLED(one, two, ...) __builtin_shufflevector(one, two, __VA_ARGS__)
INLINE void deal(vec one, vec two, long last, vec *even, vec *odd) {
    *even = last ? SHUFFLED(one, two, 0, 1, 2, 3, 8, 9, 10, 11) : SHUFFLED(one, two, 0, 2, 8, 10, 4, 6, 12, 14);
    *odd = last ? SHUFFLED(one, two, 4, 5, 6, 7, 12, 13, 14, 15) : SHUFFLED(one, two, 1, 3, 9, 11, 5, 7, 13, 15);
}
#else
INLINE void deal(vec one, vec two, long last, vec *even, vec *odd) { unzip(one, two, even, odd); }
#endif

// As many as fill a vector.
#define EIGHT_OF(quads) __builtin_shufflevector((quads)[0], (quads)[1], EIGHT(0, 1))
INLINE vec joined(const quad *quads) {
#if defined(__AVX512F__)
    return __builtin_shufflevector(EIGHT_OF(quads), EIGHT_OF(quads + 2), LIST(0, 1));
#elif defined(__AVX__)
    return EIGHT_OF(quads);
#else
    return quads[0];
#endif
}

// One vector whose lanes are the sums of LANES vectors: each round adds neighbouring lanes, and halves the vectors.
INLINE vec sum_each(vec *values) {
    UNROLLED for (long count = LANES / 2; count; count /= 2) UNROLLED for (long i = 0; i < count; i++) {
        vec even, odd;
        deal(values[2 * i], values[2 * i + 1], count == 1, &even, &odd);
        values[i] = even + odd;
    }
    return values[0];
}

// Of LANES vectors, in place.
INLINE void transpose(vec *values) {
    UNROLLED for (long count = LANES / 2; count; count /= 2) {
        vec dealt[LANES];
        UNROLLED for (long i = 0; i < LANES / 2; i++)
            deal(values[2 * i], values[2 * i + 1], count == 1, dealt + i, dealt + LANES / 2 + i);
        UNROLLED for (long i = 0; i < LANES; i++) values[i] = dealt[i];
    }
}

// Up to LANES channels of up to LANES pixels that lie `pitch` apart, as one vector for each channel.
INLINE void load_across(const float *from, long pitch, long pixels, long channels, vec found[LANES]) {
    UNROLLED for (long i = 0; i < LANES; i++) found[i] = load(from + least(i, pixels - 1) * pitch, channels);
    transpose(found);
}
