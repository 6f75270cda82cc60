// Functions of each pixel's vector, in channels-last images, as in vectors.py.
#include "peak.h"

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

INLINE void scale_pixels(const float *vectors, float *out, vec scale, long channels, long count) {
    KEEP_IN_MEMORY(scale);
    for (long i = 0, at = 0; i < count; i++, at += channels)
        for (long c = 0; c < channels; c += LANES)
            store(out + at + c, load(vectors + at + c, channels - c) * scale[i], channels - c);
}

INLINE void unit_pixels(const float *vectors, float *units, float *lengths, float floor, long channels, long count) {
    vec length = root(dots(vectors, vectors, count, channels) + floor * floor);
    store(lengths, length, count);
    scale_pixels(vectors, units, 1 / length, channels, count);
}

void unit(long threads, const float *vectors, float *units, float *lengths, long pixels, long channels, float floor) {
#pragma omp parallel for num_threads(threads)
    for (long first = 0; first < pixels; first += LANES) {
        long count = least(LANES, pixels - first), at = first * channels;
        channels == 16 && count == LANES
            ? unit_pixels(vectors + at, units + at, lengths + first, floor, 16, LANES)
            : unit_pixels(vectors + at, units + at, lengths + first, floor, channels, count);
    }
}

INLINE void unit_sums(const float *one, const float *two, const float *factors, float *units, float floor,
                      long channels, long count) {
    for (long i = 0; i < count * channels; i += LANES)
        store(units + i, load(one + i, count * channels - i) + load(two + i, count * channels - i),
              count * channels - i);
    vec factor = factors ? load(factors, count) : all(1);
    scale_pixels(units, units, factor / root(dots(units, units, count, channels) + floor * floor), channels, count);
}

// `factors` may be null.
void unit_of_sum(long threads, const float *one, const float *two, const float *factors, float *units, long pixels,
                 long channels, float floor) {
#pragma omp parallel for num_threads(threads)
    for (long first = 0; first < pixels; first += LANES) {
        long count = least(LANES, pixels - first), at = first * channels;
        const float *own = factors ? factors + first : 0;
        channels == 16 && count == LANES ? unit_sums(one + at, two + at, own, units + at, floor, 16, LANES)
                                         : unit_sums(one + at, two + at, own, units + at, floor, channels, count);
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

enum { PARTS = ROOM / LANES };

// A pixel's chances, not yet divided by their sum.
INLINE void chances_of(const float *scores, const vec *table, long places, float sharpness, vec chances[PARTS]) {
    vec top = (vec){0} - INFINITY;
    UNROLLED for (long i = 0; i < PARTS; i++) {
        vec score = i * LANES < places ? load(scores + i * LANES, places - i * LANES) : (vec){0};
        chances[i] = table[i] + sharpness * score;
        top = greater(top, chances[i]);
    }
    float shift = greatest(top);
    UNROLLED for (long i = 0; i < PARTS; i++) chances[i] = exponential(chances[i] - shift);
}

// `moments` is N x 6 x `pixels`: the means of x, y, xx, yy and xy, then the best score.
void peak(long threads, const float *scores, const float *table, float *moments, long batch, long pixels, long places,
          float sharpness) {
#pragma omp parallel for collapse(2) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long first = 0; first < pixels; first += LANES) {
            long count = least(LANES, pixels - first);
            vec logits[ROOM], sums[6];
            for (long k = 0; k < places; k += LANES)
                load_across(scores + (n * pixels + first) * places + k, places, count, places - k, logits + k);
            moments_of(logits, table, places, sharpness, sums);
            UNROLLED for (long k = 0; k < 6; k++) store(moments + (6 * n + k) * pixels + first, sums[k], count);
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
