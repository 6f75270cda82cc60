// Functions of each pixel's vector, in channels-last images, as in vectors.py.
#include "vector.h"

// The products of up to LANES pixels' vectors, one in each lane.
INLINE vec dots(const float *one, const float *two, long count, long channels) {
    vec sums[LANES];
    UNROLLED for (long i = 0; i < LANES; i++) {
        sums[i] = (vec){0};
        for (long c = 0; i < count && c < channels; c += LANES)
            sums[i] += load(one + i * channels + c, channels - c) * load(two + i * channels + c, channels - c);
    }
    return sum_each(sums);
}

void unit(long threads, const float *vectors, float *units, float *lengths, long pixels, long channels, float floor) {
#pragma omp parallel for num_threads(threads)
    for (long first = 0; first < pixels; first += LANES) {
        long count = least(LANES, pixels - first), at = first * channels;
        vec length = root(dots(vectors + at, vectors + at, count, channels) + floor * floor), scale = 1 / length;
        store(lengths + first, length, count);
        for (long i = 0; i < count; i++, at += channels)
            for (long c = 0; c < channels; c += LANES)
                store(units + at + c, load(vectors + at + c, channels - c) * scale[i], channels - c);
    }
}

void unit_backward(long threads, const float *grad, const float *for_lengths, const float *units, const float *lengths,
                   float *for_vectors, long pixels, long channels) {
#pragma omp parallel for num_threads(threads)
    for (long first = 0; first < pixels; first += LANES) {
        long count = least(LANES, pixels - first), at = first * channels;
        vec scale = 1 / load(lengths + first, count);
        vec along = load(for_lengths + first, count) - dots(grad + at, units + at, count, channels) * scale;
        for (long i = 0; i < count; i++, at += channels)
            for (long c = 0; c < channels; c += LANES) {
                vec across = load(grad + at + c, channels - c) * scale[i];
                store(for_vectors + at + c, across + load(units + at + c, channels - c) * along[i], channels - c);
            }
    }
}

// `table` has ROOM floats for each of a prior, x and y. Past the `places`, the prior rules the chances out.
enum { ROOM = 64, PARTS = ROOM / LANES };

// A pixel's chances, not yet divided by their sum. Returns its best score.
INLINE float chances_of(const float *scores, const vec *table, long places, float sharpness, vec chances[PARTS]) {
    vec top = (vec){0} - INFINITY, best = top;
    UNROLLED for (long i = 0; i < PARTS; i++) {
        vec score = i * LANES < places ? load(scores + i * LANES, places - i * LANES) : (vec){0};
        chances[i] = table[i] + sharpness * score;
        top = greater(top, chances[i]), best = greater(best, choose(table[i] > -1e9f, score, best));
    }
    float shift = greatest(top);
    UNROLLED for (long i = 0; i < PARTS; i++) chances[i] = exponential(chances[i] - shift);
    return greatest(best);
}

// `moments` is N x 6 x `pixels`: the means of x, y, xx, yy and xy, then the best score.
void peak(long threads, const float *scores, const vec *table, float *moments, long batch, long pixels, long places,
          float sharpness) {
#pragma omp parallel for collapse(2) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long first = 0; first < pixels; first += LANES) {
            long count = least(LANES, pixels - first);
            float *to = moments + 6 * n * pixels + first;
            vec sums[6][LANES], chances[PARTS];
            for (long i = 0; i < LANES; i++) {
                long j = least(i, count - 1);
                to[5 * pixels + j] =
                    chances_of(scores + (n * pixels + first + j) * places, table, places, sharpness, chances);
                vec own[6] = {0};
                UNROLLED for (long k = 0; k < PARTS; k++) {
                    vec x = table[PARTS + k], y = table[2 * PARTS + k], px = chances[k] * x, py = chances[k] * y;
                    own[0] += px, own[1] += py, own[2] += px * x, own[3] += py * y, own[4] += px * y;
                    own[5] += chances[k];
                }
                UNROLLED for (long k = 0; k < 6; k++) sums[k][i] = own[k];
            }
            vec scale = 1 / sum_each(sums[5]);
            UNROLLED for (long k = 0; k < 5; k++) store(to + k * pixels, sum_each(sums[k]) * scale, count);
        }
}

// `grad` is that of the means of x and y.
void peak_backward(long threads, const float *grad, const float *scores, const vec *table, const float *moments,
                   float *for_scores, long batch, long pixels, long places, float sharpness) {
#pragma omp parallel for collapse(2) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long i = 0; i < pixels; i++) {
            const float *mean = moments + 6 * n * pixels + i, *g = grad + 2 * n * pixels + i;
            long at = (n * pixels + i) * places;
            vec chances[PARTS], total = {0};
            chances_of(scores + at, table, places, sharpness, chances);
            UNROLLED for (long k = 0; k < PARTS; k++) total += chances[k];
            float scale = sharpness / sum_of(total);
            UNROLLED for (long k = 0; k < PARTS; k++) if (k * LANES < places) {
                vec pull = g[0] * (table[PARTS + k] - mean[0]) + g[pixels] * (table[2 * PARTS + k] - mean[pixels]);
                store(for_scores + at + k * LANES, scale * chances[k] * pull, places - k * LANES);
            }
        }
}
