// What relax.c and solve.c share.
#pragma once
#include "vector.h"

// Where a row of one sample's first channel begins, in an N x C x H x W image whose samples' rows are counted through.
INLINE long start_of(long row, long channels, long height, long width) {
    return (row / height * (channels - 1) * height + row) * width;
}
#define ROW_OF(image, channels) (image + start_of(row, channels, height, width))

// 2^(12 sigmoid(logit) - 6)
INLINE vec factor_of(vec logit) {
    vec small = exponential(-greater(logit, -logit));
    return 64 * exponential(-12 * 0.693147181f * choose(logit > 0, small, (vec){0} + 1) / (1 + small));
}

// One row's factors of the equations, and its links, which lie `apart`.
INLINE void weigh_row(const float *weights, const float *diffs, float *factor, float *link, long apart, long row,
                      long height, long width, float stiffness, float flat) {
    const float *logits = ROW_OF(weights, 3), *diff = ROW_OF(diffs, 4);
    for (long x = 0, left = width, p = height * width; left > 0; x += LANES, left -= LANES) {
        store(factor + x, factor_of(load(logits + x, left)), left);
        UNROLLED for (long c = 0; c < 2; c++) {
            vec u = load(diff + 2 * c * p + x, left), v = load(diff + (2 * c + 1) * p + x, left);
            vec scale = stiffness * factor_of(load(logits + (c + 1) * p + x, left));
            store(link + c * apart + x, scale / root(u * u + v * v + flat * flat), left);
        }
    }
    link[width - 1] = 0;
    if (row % height == height - 1) memset(link + apart, 0, 4 * width);
}
