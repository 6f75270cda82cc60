// 6 x 6 filters at stride 2, on channels-last images whose border repeats. Weights are 6 x 6 x channels x WIDE.
#include "vector.h"

enum { SIDE = 6, WIDE = 16, GROUP = 8 };  // GROUP: outputs that are worked out side by side

INLINE long line_size(long channels, long width) { return (round_up(width, 2 * GROUP) + SIDE) * channels; }
long lines_size(long channels, long width) { return SIDE * line_size(channels, width); }

// The rows under one row of outputs, with their margins, into this thread's part of `lines`.
INLINE float *fetch_lines(const float *image, float *lines, long row, long channels, long height, long width) {
    long tall = (height + 1) / 2, size = line_size(channels, width), margin = 2 * channels, length = width * channels;
    lines += omp_get_thread_num() * SIDE * size;
    for (long k = 0; k < SIDE; k++) {
        float *line = lines + k * size;
        long y = most(least(row % tall * 2 - 2 + k, height - 1), 0);
        memcpy(line + margin, image + (row / tall * height + y) * length, 4 * length);
        for (long i = margin - 1; i >= 0; i--) line[i] = line[i + channels];
        for (long i = margin + length; i < size; i++) line[i] = line[i - channels];
    }
    return lines;
}

void filter(long threads, const float *image, const float *weights, float *out, float *lines, long outputs, long batch,
            long channels, long height, long width) {
    long wide = (width + 1) / 2, size = line_size(channels, width), taps = SIDE * channels;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * ((height + 1) / 2); row++) {
        const float *own = fetch_lines(image, lines, row, channels, height, width);
        for (long x = 0; x < wide; x += GROUP)
            for (long c = 0; c < outputs; c += LANES) {
                vec sums[GROUP] = {0};
                for (long k = 0; k < SIDE; k++)
                    for (long i = 0; i < taps; i++) {
                        vec weight = *(const vec *)(weights + (k * taps + i) * WIDE + c);
                        UNROLLED for (long j = 0; j < GROUP; j++) sums[j] +=
                            weight * own[k * size + 2 * (x + j) * channels + i];
                    }
                UNROLLED for (long j = 0; j < GROUP; j++) if (x + j < wide)
                    store(out + (row * wide + x + j) * outputs + c, sums[j], outputs - c);
            }
    }
}

// `for_weights` holds one set for each thread, and starts as zeros.
void filter_backward(long threads, const float *image, const float *grad, float *for_weights, float *lines,
                     long outputs, long batch, long channels, long height, long width) {
    long wide = (width + 1) / 2, size = line_size(channels, width), taps = SIDE * channels;
#pragma omp parallel for schedule(static) num_threads(threads)
    for (long row = 0; row < batch * ((height + 1) / 2); row++) {
        const float *own = fetch_lines(image, lines, row, channels, height, width);
        float *total = for_weights + omp_get_thread_num() * SIDE * taps * WIDE;
        for (long c = 0; c < outputs; c += LANES)
            for (long i = 0; i < taps; i += 2) {
                vec sums[2 * SIDE] = {0};
                for (long x = 0; x < wide; x++) {
                    vec g = load(grad + (row * wide + x) * outputs + c, outputs - c);
                    UNROLLED for (long j = 0; j < 2 * SIDE; j++) sums[j] +=
                        g * own[j / 2 * size + 2 * x * channels + i + j % 2];
                }
                UNROLLED for (long j = 0; j < 2 * SIDE; j++)
                    add_to(total + (j / 2 * taps + i + j % 2) * WIDE + c, sums[j], LANES);
            }
    }
}

// The binomial filter 1, 3, 3, 1 at stride 2, along both axes.
void halve(long threads, const float *image, float *out, float *lines, long batch, long channels, long height,
           long width) {
    long wide = (width + 1) / 2, size = line_size(channels, width);
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * ((height + 1) / 2); row++) {
        float *line = fetch_lines(image, lines, row, channels, height, width), *to = out + row * wide * channels;
        for (long i = 0; i < size; i++)
            line[i] = (line[size + i] + 3 * (line[2 * size + i] + line[3 * size + i]) + line[4 * size + i]) / 64;
        for (long c = 0; c < channels; c++)
            for (long x = 0; x < wide; x++) {
                const float *taps = line + (2 * x + 1) * channels + c;
                to[x * channels + c] = taps[0] + 3 * (taps[channels] + taps[2 * channels]) + taps[3 * channels];
            }
    }
}
