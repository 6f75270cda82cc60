// The search of search.py. A tile's costs are made, averaged and used while they are in the cache.
#include "image.h"
#include "peak.h"

enum { CHANNELS = 16, RADIUS = 3, SIDE = 2 * RADIUS + 1, PLACES = SIDE * SIDE };
enum { TILE = 80, BAND = 24, LINE = TILE + 16 };  // a tile's columns and most rows, and the floats of a row of it
enum { COSTS = PLACES * LINE };                   // of such a row

// In the scratch, both images have a line for each channel of each row, and zeros all round.
INLINE long pitch_of(long width) { return (round_up(width + 2 * RADIUS + 2, 16) + 16) | 16; }
INLINE long planes_size(long batch, long height, long width) {
    return batch * (height + 2 * RADIUS + 2) * CHANNELS * pitch_of(width);
}

long search_size(long threads, long batch, long height, long width) {
    return 2 * planes_size(batch, height, width) + threads * 3 * COSTS;
}

static void to_planes(const float *image, float *planes, long batch, long height, long width, long indent) {
    long tall = height + 2 * RADIUS + 2, pitch = pitch_of(width);
#pragma omp for
    for (long row = 0; row < batch * tall; row++) {
        float *to = memset(planes + row * CHANNELS * pitch, 0, 4 * CHANNELS * pitch);
        for (long x = 0, y = row % tall - RADIUS - 1; y >= 0 && y < height && x < width; x += LANES)
            for (long c = 0; c < CHANNELS; c += LANES) {
                vec lines[LANES];
                load_across(image + ((row / tall * height + y) * width + x) * CHANNELS + c, CHANNELS, width - x, LANES,
                            lines);
                UNROLLED for (long k = 0; k < LANES; k++) store(to + (c + k) * pitch + indent + x, lines[k], width - x);
            }
    }
}

// The costs of the offsets that lie side by side.
INLINE void correlate(const float *ours, const float *theirs, float *costs, long pitch) {
    vec sums[SIDE];
    UNROLLED for (long dx = 0; dx < SIDE; dx++) sums[dx] = (vec){0};
    ROLLED for (long c = 0; c < CHANNELS; c++, ours += pitch, theirs += pitch)
        UNROLLED for (long dx = 0; dx < SIDE; dx++) sums[dx] += *(const vec *)ours * *(const vec *)(theirs + dx);
    UNROLLED for (long dx = 0; dx < SIDE; dx++) * (vec *)(costs + dx * LINE) = sums[dx] * (1.f / CHANNELS);
}

INLINE void correlate_row(const float *own, const float *other, float *costs, long pitch, long columns) {
    for (long dy = 0; dy < SIDE; dy++)
        for (long x = 0; x < columns; x += LANES)
            correlate(own + x, other + (dy - RADIUS) * CHANNELS * pitch + x, costs + dy * SIDE * LINE + x, pitch);
}

// The mean over 3 x 3, from the costs of three rows.
INLINE vec score_at(const float *const rows[3], long at) {
    vec sums[3];
    UNROLLED for (long k = 0; k < 3; k++) sums[k] =
        *(const vec *)(rows[0] + at + k) + *(const vec *)(rows[1] + at + k) + *(const vec *)(rows[2] + at + k);
    return (sums[0] + sums[1] + sums[2]) * (1.f / 9);
}

// `images` are the costs, channels last, and the seven planes of the peak.
INLINE void find_peak(const float *const rows[3], const Image *images, const float *table, float sharpness, Span at) {
    vec scores[PLACES], m[6];
    for (long k = 0; k < PLACES; k++) scores[k] = score_at(rows, k * LINE);
    vec middle = scores[PLACES / 2];
    moments_of(scores, table, PLACES, sharpness, m);
    vec peak[] = {m[0], m[1], m[2] - m[0] * m[0], m[3] - m[1] * m[1], m[4] - m[0] * m[1], m[5], 2 * (m[5] - middle)};
    for (long k = 0; k < 7; k++) write_span(images + 1, k, at, peak[k]);
    float *costs = pixel_at(images, at.n, at.y, at.x);
    UNROLLED for (long k = 0; k < PLACES; k += LANES) {
        vec pixels[LANES];
        load_across(rows[1] + k * LINE + 1, LINE, PLACES - k, LANES, pixels);
        UNROLLED for (long i = 0; i < LANES; i++) if (i < at.left) store(costs + i * PLACES + k, pixels[i], PLACES - k);
    }
}

INLINE void search_tile(const float *own, const float *other, float *ring, const Image *images, const float *table,
                        float sharpness, Span first, long bottom, long pitch) {
    long columns = least(TILE, first.left);
    for (long y = first.y - 1; y <= bottom; y++) {
        long start = y * CHANNELS * pitch + first.x;
        correlate_row(own + start, other + start, ring + (y + 3) % 3 * COSTS, pitch, columns + 2);
        for (long x = 0; y > first.y && x < columns; x += LANES) {
            const float *rows[3];
            UNROLLED for (long k = 0; k < 3; k++) rows[k] = ring + (y + 1 + k) % 3 * COSTS + x;
            Span at = {first.n, y - 1, first.x + x, columns - x};
            find_peak(rows, images, table, sharpness, at);
        }
    }
}

// `first` and `second` are channels last.
void search(long threads, const float *first, const float *second, const Image *images, const float *table,
            float *scratch, long batch, long height, long width, float sharpness) {
    long size = planes_size(batch, height, width), pitch = pitch_of(width);
    long bands = round_up(height, 2 * BAND) / BAND, tiles = round_up(width, TILE) / TILE;
#pragma omp parallel num_threads(threads)
    {
        float *ring = scratch + 2 * size + omp_get_thread_num() * 3 * COSTS;
        memset(ring, 0, 4 * 3 * COSTS);  // idle lanes read past a row's costs
        to_planes(first, scratch, batch, height, width, 1);
        to_planes(second, scratch + size, batch, height, width, 1 + RADIUS);
#pragma omp for schedule(dynamic) nowait
        for (long task = 0; task < batch * bands * tiles; task++) {
            long n = task / tiles / bands, band = task / tiles % bands, x = task % tiles * TILE;
            long bottom = height * (band + 1) / bands;
            const float *own = scratch + n * (size / batch) + (RADIUS + 1) * CHANNELS * pitch;
            Span at = {n, height * band / bands, x, width - x};
            search_tile(own, own + size, ring, images, table, sharpness, at, bottom, pitch);
        }
    }
}
