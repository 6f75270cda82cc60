// The soft argmax of vectors.py, for a pixel in each lane.
#pragma once
#include "vector.h"

// `table` has ROOM floats for each of a prior, x and y. Past the `places`, the prior rules the chances out.
enum { ROOM = 64 };

// The means of x, y, xx, yy and xy, then the best score. It overwrites the scores.
INLINE void moments_of(vec *scores, const float *table, long places, float sharpness, vec sums[6]) {
    vec top = all(-INFINITY), total = {0};
    UNROLLED for (long k = 0; k < 6; k++) sums[k] = k < 5 ? total : top;
    for (long k = 0; k < places; k++) {
        sums[5] = greater(scores[k], sums[5]);
        top = greater(scores[k] = table[k] + sharpness * scores[k], top);
    }
    for (long k = 0; k < places; k++) {
        float x = table[ROOM + k], y = table[2 * ROOM + k];
        vec chance = exponential(greater(all(-60), scores[k] - top)), px = chance * x, py = chance * y;
        total += chance, sums[0] += px, sums[1] += py, sums[2] += px * x, sums[3] += py * y, sums[4] += px * y;
    }
    UNROLLED for (long k = 0; k < 5; k++) sums[k] /= total;
}
