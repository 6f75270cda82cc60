// Local correlation of channels-last images, whose channels fill whole vectors.
#include "vector.h"

// With a constant number of channels, the pixel's own stay in registers.
INLINE void correlate(const float *restrict own, const float *restrict corner, const long *offsets,
                      float *restrict costs, long window, long channels) {
    for (long k = 0; k < window; k += LANES) {
        vec sums[LANES];
        UNROLLED for (long i = 0; i < LANES; i++) sums[i] = *(const vec *)own * *(const vec *)(corner + offsets[k + i]);
        for (long c = LANES; c < channels; c += LANES)
            UNROLLED for (long i = 0; i < LANES; i++) sums[i] +=
                *(const vec *)(own + c) * *(const vec *)(corner + offsets[k + i] + c);
        store(costs + k, sum_each(sums) * (1.0f / channels), window - k);
    }
}

// `padded` is scratch, for the second image with `radius` zeros all round.
void correlation(long threads, const float *first, const float *second, float *padded, float *costs, long batch,
                 long channels, long height, long width, long radius) {
    long side = 2 * radius + 1, window = side * side, offsets[round_up(window, LANES)];
    long tall = height + 2 * radius, pitch = (width + 2 * radius) * channels;
    for (long k = 0; k < round_up(window, LANES); k++)
        offsets[k] = k < window ? k / side * pitch + k % side * channels : 0;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (long row = 0; row < batch * tall; row++) {
            long y = row % tall - radius;
            memset(padded + row * pitch, 0, 4 * pitch);
            if (y >= 0 && y < height)
                memcpy(padded + row * pitch + radius * channels, second + (row / tall * height + y) * width * channels,
                       4 * width * channels);
        }
#pragma omp for nowait
        for (long row = 0; row < batch * height; row++) {
            const float *corner = padded + (row + row / height * 2 * radius) * pitch;
            for (long at = row * width; at < (row + 1) * width; at++, corner += channels)
                channels == 16
                    ? correlate(first + at * 16, corner, offsets, costs + at * window, window, 16)
                    : correlate(first + at * channels, corner, offsets, costs + at * window, window, channels);
        }
    }
}

// Each pixel gathers from those that it met, so no two threads write to one place.
void correlation_backward(long threads, const float *grad, const float *first, const float *second, float *for_first,
                          float *for_second, long batch, long channels, long height, long width, long radius) {
    long side = 2 * radius + 1, window = side * side;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * height; row++)
        for (long x = 0, y = row % height; x < width; x++)
            for (long c = 0, here = row * width + x; c < channels; c += LANES) {
                vec one = {0}, two = {0};
                for (long dy = most(-radius, -y); dy <= least(radius, height - 1 - y); dy++) {
                    vec line_one = {0}, line_two = {0};
                    for (long dx = most(-radius, -x); dx <= least(radius, width - 1 - x); dx++) {
                        long there = here + dy * width + dx, k = dy * side + dx;
                        line_one +=
                            grad[here * window + window / 2 + k] * *(const vec *)(second + there * channels + c);
                        line_two +=
                            grad[there * window + window / 2 - k] * *(const vec *)(first + there * channels + c);
                    }
                    one += line_one, two += line_two;
                }
                *(vec *)(for_first + here * channels + c) = one * (1.0f / channels);
                *(vec *)(for_second + here * channels + c) = two * (1.0f / channels);
            }
}
