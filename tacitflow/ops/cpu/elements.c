// Short chains of operations on each element, and copies, which torch makes in several passes or slowly.
#include "vector.h"

void squash(long threads, const float *values, float *out, long count) {
#pragma omp parallel for num_threads(threads)
    for (long i = 0; i < count; i += LANES) {
        vec value = load(values + i, count - i);
        store(out + i, value / root(1 + greater(-value, value)), count - i);
    }
}

// bound (2 sigmoid(x) - 1), of the first `channels` of pixels that lie `pitch` apart.
void saturate(long threads, const float *values, float *out, long pixels, long channels, long pitch, float bound) {
#pragma omp parallel for num_threads(threads)
    for (long i = 0; i < pixels; i++)
        for (long c = 0; c < channels; c += LANES) {
            vec value = load(values + i * pitch + c, channels - c), small = exponential(lesser(-value, value));
            vec size = bound * (1 - small) / (1 + small);
            store(out + i * channels + c, choose(value < 0, -size, size), channels - c);
        }
}

// From three planes to channels last.
void interleave(long threads, const float *restrict image, float *restrict out, long batch, long height, long width) {
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * height; row++) {
        const float *restrict from = image + (row / height * 2 * height + row) * width;
        float *restrict to = out + row * width * 3;
#pragma omp simd
        for (long x = 0; x < width; x++)
            UNROLLED for (long c = 0; c < 3; c++) to[3 * x + c] = from[c * height * width + x];
    }
}
