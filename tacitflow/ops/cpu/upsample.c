// Convex upsampling of a flow, with its softmax. The factor's square is a multiple of LANES.
#include "vector.h"

INLINE void softmax(const float *logits, long apart, float scale, vec shares[9]) {
    vec top = *(const vec *)logits, total = {0};
    UNROLLED for (long k = 0; k < 9; k++) shares[k] = *(const vec *)(logits + k * apart),
                                          top = choose(shares[k] > top, shares[k], top);
    UNROLLED for (long k = 0; k < 9; k++) total += shares[k] = exponential(scale * (shares[k] - top));
    total = 1 / total;
    UNROLLED for (long k = 0; k < 9; k++) shares[k] *= total;
}

// For each pixel: `around` is 2 x 9, `logits` 9 x `count`, and `mixed` 2 x `count`.
void mix(long threads, const float *around, const float *logits, float *mixed, long pixels, long count, float scale) {
#pragma omp parallel for num_threads(threads)
    for (long pixel = 0; pixel < pixels; pixel++)
        for (long c = 0; c < count; c += LANES) {
            vec shares[9];
            softmax(logits + pixel * 9 * count + c, count, scale, shares);
            for (long line = 2 * pixel; line < 2 * pixel + 2; line++) {
                vec total = {0};
                UNROLLED for (long k = 0; k < 9; k++) total += around[9 * line + k] * shares[k];
                *(vec *)(mixed + line * count + c) = total;
            }
        }
}

// `for_around` starts as zeros.
void mix_backward(long threads, const float *grad, const float *around, const float *logits, float *for_around,
                  float *for_logits, long pixels, long count, float scale) {
#pragma omp parallel for num_threads(threads)
    for (long pixel = 0; pixel < pixels; pixel++)
        for (long c = 0; c < count; c += LANES) {
            vec shares[9], pulls[9], mean = {0}, sums[32] = {0};
            vec for_u = *(const vec *)(grad + 2 * pixel * count + c),
                for_v = *(const vec *)(grad + (2 * pixel + 1) * count + c);
            softmax(logits + pixel * 9 * count + c, count, scale, shares);
            UNROLLED for (long k = 0; k < 9; k++) {
                pulls[k] = around[18 * pixel + k] * for_u + around[18 * pixel + 9 + k] * for_v;
                mean += pulls[k] * shares[k];
                sums[k] = for_u * shares[k], sums[9 + k] = for_v * shares[k];
            }
            UNROLLED for (long k = 0; k < 9; k++) * (vec *)(for_logits + (pixel * 9 + k) * count + c) =
                scale * shares[k] * (pulls[k] - mean);
            for (long k = 0; k < 18; k += LANES) add_to(for_around + 18 * pixel + k, sum_each(sums + k), 18 - k);
        }
}
