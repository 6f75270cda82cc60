// Bilinear reading of images, channels last unless it is said otherwise, at N x 2 x `count` points (x, y), as in
// warp.py.
#include "image.h"

// The four pixels around a point, their shares, and how those change with x and y.
typedef struct {
    long at[4];
    float share[4], by_x[4], by_y[4];
} Corners;
typedef struct {
    long at[2];
    float share[2], slope[2];
} Ends;

INLINE Ends along(float place, long length, long repeats) {
    float low = repeats ? 0 : -1, high = repeats ? length - 1 : length;
    float moves = place >= low + (repeats ? 1e-30f : 0) && place < high;
    place = place < high ? (place > low ? place : low) : high;  // NaN too goes to the far end
    long before = (long)floorf(place);
    float part = place - before, has_before = before >= 0 && before < length, has_after = before + 1 < length;
    return (Ends){{most(least(before, length - 1), 0), least(before + 1, length - 1)},
                  {has_before * (1 - part), has_after * part},
                  {-has_before * moves, has_after * moves}};
}

INLINE Corners around(float x, float y, long sample, long channels, long height, long width, long repeats) {
    Ends across = along(x, width, repeats), down = along(y, height, repeats);
    Corners c;
    UNROLLED for (long k = 0; k < 4; k++) {
        c.at[k] = ((sample * height + down.at[k / 2]) * width + across.at[k % 2]) * channels;
        c.share[k] = down.share[k / 2] * across.share[k % 2];
        c.by_x[k] = down.share[k / 2] * across.slope[k % 2], c.by_y[k] = down.slope[k / 2] * across.share[k % 2];
    }
    return c;
}

INLINE float blend(const float *image, const long *at, const float *shares) {
    return shares[0] * image[at[0]] + shares[1] * image[at[1]] + shares[2] * image[at[2]] + shares[3] * image[at[3]];
}

// The same for a vector of points: the numbers of the four pixels, and their shares.
typedef struct {
    mask at[4];
    vec share[4];
} Spots;

INLINE Spots spots_of(vec x, vec y, long height, long width, long repeats) {
    float margin = !repeats;
    mask at[2][2];  // along x and y: the pixel before and the one after
    vec share[2][2];
    UNROLLED for (long axis = 0; axis < 2; axis++) {
        float last = (axis ? height : width) - 1;
        vec place = within(axis ? y : x, -margin, last + margin);
        vec before = choose(place < 0, all(-1), real(whole(place)));
        vec parts[2] = {1 - (place - before), place - before};
        UNROLLED for (int k = 0; k < 2; k++) {
            vec inside = within(before + (float)k, 0, last);
            at[axis][k] = whole(inside);
            share[axis][k] = choose(inside == before + (float)k, parts[k], (vec){0});
        }
    }
    Spots s;
    UNROLLED for (long k = 0; k < 4; k++) s.at[k] = at[1][k / 2] * (int)width + at[0][k % 2],
                                          s.share[k] = share[1][k / 2] * share[0][k % 2];
    return s;
}

INLINE Spots spots_at(const float *points, long apart, long left, long height, long width, long repeats) {
    return spots_of(load(points, left), load(points + apart, left), height, width, repeats);
}

INLINE vec read_plane(const float *plane, const Spots *s) {
    vec sum = {0};
    UNROLLED for (long k = 0; k < 4; k++) sum += s->share[k] * gather(plane, s->at[k]);
    return sum;
}

INLINE void read_spots(const float *image, const Spots *s, float *found, long count, long channels) {
    for (long i = 0; i < count; i++)
        for (long c = 0; c < channels; c += LANES) {
            vec sum = {0};
            UNROLLED for (long k = 0; k < 4; k++) sum +=
                s->share[k][i] * load(image + s->at[k][i] * channels + c, channels - c);
            store(found + i * channels + c, sum, channels - c);
        }
}

// Three channels go as four, unless that would read past the image's last pixel.
INLINE void read_colours(const float *image, Spots s, float *found, long count, long pixels) {
    if (count < LANES || any(s.at[3] == (int)pixels - 1)) return read_spots(image, &s, found, count, 3);
    UNROLLED for (long k = 0; k < 4; k++) s.at[k] *= 3;
    KEEP_IN_MEMORY(s);
    UNROLLED for (long i = 0; i < LANES; i++) {
        quad sum = {0};
        UNROLLED for (long k = 0; k < 4; k++) sum += s.share[k][i] * *(const quad *)(image + s.at[k][i]);
        memcpy(found + 3 * i, &sum, i + 1 < LANES ? 16 : 12);
    }
}

// `found` is N x `count` x channels.
void sample(long threads, const float *image, const float *points, float *restrict found, long batch, long channels,
            long height, long width, long count, long repeats) {
#pragma omp parallel for collapse(2) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long i = 0; i < count; i += LANES) {
            Spots s = spots_at(points + 2 * n * count + i, count, count - i, height, width, repeats);
            const float *own = image + n * height * width * channels;
            float *to = found + (n * count + i) * channels;
            channels == 3 ? read_colours(own, s, to, least(LANES, count - i), height * width)
                          : read_spots(own, &s, to, least(LANES, count - i), channels);
        }
}

// `for_image` starts as zeros, or is null. Each sample's is added up by one thread, so in one order.
void sample_backward(long threads, const float *grad, const float *image, const float *points,
                     float *restrict for_image, float *restrict for_points, long batch, long channels, long height,
                     long width, long count, long repeats) {
#pragma omp parallel for num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long i = 0; i < count; i++) {
            Corners c =
                around(points[2 * n * count + i], points[(2 * n + 1) * count + i], n, channels, height, width, repeats);
            const float *own = grad + (n * count + i) * channels;
            float x = 0, y = 0;
#pragma omp simd reduction(+ : x, y) if (channels >= LANES)
            for (long k = 0; k < channels; k++)
                x += own[k] * blend(image + k, c.at, c.by_x), y += own[k] * blend(image + k, c.at, c.by_y);
            for_points[2 * n * count + i] = x, for_points[(2 * n + 1) * count + i] = y;
            for (long corner = 0; for_image && corner < 4; corner++)
                for (long k = 0; k < channels; k++) for_image[c.at[corner] + k] += c.share[corner] * own[k];
        }
}

// The same reading of N x C x H x W planes, a vector of points at a time. `found` is N x channels x `count`.
void sample_planes(long threads, const float *image, const float *points, float *restrict found, long batch,
                   long channels, long height, long width, long count, long repeats) {
#pragma omp parallel for collapse(2) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long i = 0; i < count; i += LANES) {
            Spots s = spots_at(points + 2 * n * count + i, count, count - i, height, width, repeats);
            for (long c = n * channels; c < (n + 1) * channels; c++)
                store(found + c * count + i, read_plane(image + c * height * width, &s), count - i);
        }
}

enum { FLOW, FINER, WARPED, COLOUR, INSIDE, MISMATCH };

// As in clues.py. `image` has `tall` rows and `wide` columns, and `opposite` is planar.
void seen_along(long threads, const Image *images, const float *image, const float *colour, const float *opposite,
                long batch, long height, long width, long tall, long wide) {
    EACH_SPAN(at, batch, tall, wide) {
        vec x = lane_numbers() + (float)at.x + 2 * read_span(images + FINER, 0, at);
        vec y = (float)at.y + 2 * read_span(images + FINER, 1, at);
        read_colours(image + at.n * tall * wide * 3, spots_of(x, y, tall, wide, 1),
                     pixel_at(images + WARPED, at.n, at.y, at.x), least(LANES, at.left), tall * wide);
    }
    EACH_SPAN(at, batch, height, width) {
        vec flow[] = {read_span(images + FLOW, 0, at), read_span(images + FLOW, 1, at)};
        vec x = lane_numbers() + (float)at.x + flow[0], y = (float)at.y + flow[1];
        Spots s = spots_of(x, y, height, width, 1);
        long plane = height * width;
        read_colours(colour + at.n * plane * 3, s, pixel_at(images + COLOUR, at.n, at.y, at.x), least(LANES, at.left),
                     plane);
        write_span(images + INSIDE, 0, at, choose(lands_inside(x, y, height, width), all(1), (vec){0}));
        for (long c = 0; c < 2; c++)
            write_span(images + MISMATCH, c, at, flow[c] + read_plane(opposite + (2 * at.n + c) * plane, &s));
    }
}
