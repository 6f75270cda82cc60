// As in standardize.py, for one pair of channels-last RGB frames. Three vectors hold whole pixels.
#include "vector.h"

// The colour of each lane of the `k`th of those vectors.
INLINE vec by_colour(const float *colours, long k) {
    vec found;
    UNROLLED for (long i = 0; i < LANES; i++) found[i] = colours[(k * LANES + i) % 3];
    return found;
}

// For each colour, a row's mean distance from `origin`; then the sum of the squared distances.
static void measure_row(const float *row, long length, const float origin[3], float found[4]) {
    vec sums[3] = {0}, squares[3] = {0}, origins[] = {by_colour(origin, 0), by_colour(origin, 1), by_colour(origin, 2)};
    long at = 0;
    for (; at + 3 * LANES <= length; at += 3 * LANES) UNROLLED for (long k = 0; k < 3; k++) {
            vec apart = ((const vec *)(row + at))[k] - origins[k];
            sums[k] += apart, squares[k] += apart * apart;
        }
    float totals[4] = {[3] = sum_of(squares[0] + squares[1] + squares[2])};
    UNROLLED for (long k = 0; k < 3; k++) UNROLLED for (long i = 0; i < LANES; i++) totals[(k * LANES + i) % 3] +=
        sums[k][i];
    for (; at < length; at += 3) UNROLLED for (long c = 0; c < 3; c++) {
            float apart = row[at + c] - origin[c];
            totals[c] += apart, totals[3] += apart * apart;
        }
    for (long c = 0; c < 4; c++) found[c] = c < 3 ? totals[c] / (length / 3) : totals[c];
}

// A frame's mean colour, and its mean squared distance from that. `rows` holds each row's own mean and squares.
static double pooled(const float *rows, long height, long width, float mean[3]) {
    double squares = 0;
    for (long c = 0; c < 3; c++) {
        double sum = 0;
        for (long y = 0; y < height; y++) sum += rows[4 * y + c];
        mean[c] = sum / height;
        for (long y = 0; y < height; y++) squares += width * (rows[4 * y + c] - mean[c]) * (rows[4 * y + c] - mean[c]);
    }
    for (long y = 0; y < height; y++) squares += rows[4 * y + 3];
    return squares / (3 * height * width);
}

// `rows` is scratch, with four floats for each row of both frames.
void standardize(long threads, const float *first, const float *second, float *for_first, float *for_second,
                 float *contrast, float *rows, long height, long width, float blank) {
    long length = 3 * width;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < 2 * height; row++) {
        const float *from = (row < height ? first : second) + row % height * length;
        float mean[4];
        measure_row(from, length, from, mean);
        for (long c = 0; c < 3; c++) mean[c] += from[c];
        measure_row(from, length, mean, rows + 4 * row);
        memcpy(rows + 4 * row, mean, 4 * 3);
    }
    float means[2][3];
    double variance = (pooled(rows, height, width, means[0]) + pooled(rows + 4 * height, height, width, means[1])) / 2;
    float scale = 1 / sqrt(variance + blank);
    *contrast = variance / (variance + blank);
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < 2 * height; row++) {
        const float *from = (row < height ? first : second) + row % height * length, *mean = means[row / height];
        float *to = (row < height ? for_first : for_second) + row % height * length;
        vec colours[] = {by_colour(mean, 0), by_colour(mean, 1), by_colour(mean, 2)};
        for (long at = 0; at < length;)
            UNROLLED for (long k = 0; k < 3; k++, at += LANES) if (at < length)
                store(to + at, (load(from + at, length - at) - colours[k]) * scale, length - at);
    }
}
