// What relax.c and solve.c share.
#pragma once
#include "vector.h"

// Where a row of one sample's first channel begins, in an N x C x H x W image whose samples' rows are counted through.
INLINE long start_of(long row, long channels, long height, long width) {
    return (row / height * (channels - 1) * height + row) * width;
}
#define ROW_OF(image, channels) (image + start_of(row, channels, height, width))

// 2^(12 sigmoid(logit) - 6), in two halves. A loop for each lets the CPU work on several vectors at once.
INLINE vec exponent_of(vec logit) {
    vec small = exponential(-greater(logit, -logit));
    return -12 * 0.693147181f * choose(logit > 0, small, (vec){0} + 1) / (1 + small);
}
INLINE vec factor_from(vec exponent) { return 64 * exponential(exponent); }

// One row's factors of the equations, and its links, which lie `apart`.
INLINE void weigh_row(const float *weights, const float *diffs, float *factor, float *link, long apart, long row,
                      long height, long width, float stiffness, float flat) {
    const float *logits = ROW_OF(weights, 3), *diff = ROW_OF(diffs, 4);
    for (long c = 0, p = height * width; c < 3; c++) {
        float *to = c ? link + (c - 1) * apart : factor;
        for (long x = 0, left = width; left > 0; x += LANES, left -= LANES)
            store(to + x, exponent_of(load(logits + c * p + x, left)), left);
        for (long x = 0, left = width; left > 0; x += LANES, left -= LANES)
            store(to + x, factor_from(load(to + x, left)), left);
        for (long x = 0, left = width; c && left > 0; x += LANES, left -= LANES) {
            vec u = load(diff + (2 * c - 2) * p + x, left), v = load(diff + (2 * c - 1) * p + x, left);
            store(to + x, stiffness * load(to + x, left) / root(u * u + v * v + flat * flat), left);
        }
    }
    link[width - 1] = 0;
    if (row % height == height - 1) memset(link + apart, 0, 4 * width);
}
