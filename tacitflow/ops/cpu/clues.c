// The clues of clues.py.
#include "image.h"

enum { FAR = 4 };  // the radius of the larger mean

// The sums down three rows and down nine, with the border repeated FAR times at both ends.
INLINE void sum_columns(const float *plane, float *lines, long pitch, long y, long height, long width) {
    const float *rows[2 * FAR + 1];
    UNROLLED for (long k = 0; k <= 2 * FAR; k++) rows[k] = plane + most(least(y + k - FAR, height - 1), 0) * width;
    for (long x = 0, left = width; left > 0; x += LANES, left -= LANES) {
        vec sum = load(rows[FAR] + x, left);
        UNROLLED for (long k = 1; k <= FAR; k++) {
            sum += load(rows[FAR - k] + x, left) + load(rows[FAR + k] + x, left);
            if (k == 1 || k == FAR) store(lines + (k == FAR) * pitch + x, sum, left);
        }
    }
    for (float *line = lines; line <= lines + pitch; line += pitch)
        for (long k = 1; k <= FAR; k++) line[-k] = line[0], line[width - 1 + k] = line[width - 1];
}

// `lines` holds two for each thread.
void roughness(long threads, const float *flow, float *out, float *lines, long batch, long height, long width) {
    long plane = height * width, pitch = width + 2 * FAR;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * 2 * height; row++) {
        float *own = lines + omp_get_thread_num() * 2 * pitch + FAR;
        float *to = out + row / (2 * height) * 2 * plane + row * width;
        sum_columns(flow + row / height * plane, own, pitch, row % height, height, width);
        for (long x = 0, left = width; left > 0; x += LANES, left -= LANES) {
            vec here = load(flow + row * width + x, left), three = {0}, nine = {0};
            UNROLLED for (long k = -1; k <= 1; k++) three += load(own + x + k, left);
            UNROLLED for (long k = -FAR; k <= FAR; k++) nine += load(own + pitch + x + k, left);
            store(to + x, squashed(2 * (here - three * (1.f / 9))), left);
            store(to + 2 * plane + x, squashed(2 * (here - nine * (1.f / 81))), left);
        }
    }
}

enum { STEP, LEAP, LEAD, PEAK, ROUGH, MISMATCH, STRENGTH, COLOUR, OWN, INSIDE, OUT, CLUES = 23 };

// The output is channels last.
void clues(long threads, const Image *images, long batch, long height, long width) {
    EACH_SPAN(at, batch, height, width) {
#define READ(image, channel) read_span(images + image, channel, at)
        vec found[CLUES + LANES] = {0}, *next = found, inside = READ(INSIDE, 0);
        vec u = READ(MISMATCH, 0), v = READ(MISMATCH, 1);
        for (long c = 0; c < 2; c++) *next++ = READ(STEP, c);
        for (long c = 0; c < 2; c++) *next++ = READ(LEAP, c) / 4;
        for (long c = 0; c < 2; c++) *next++ = READ(LEAD, c);
        for (long c = 0; c < 5; c++) *next++ = squashed(READ(PEAK, c));
        for (long c = 0; c < 4; c++) *next++ = READ(ROUGH, c);
        *next++ = squashed(u), *next++ = squashed(v);
        for (long c = 0; c < 4; c++)
            *next++ = 2 * inside * ((c ? READ(COLOUR, c - 1) : READ(STRENGTH, 0)) - READ(OWN, c));
        *next++ = logarithm(u * u + v * v + 0.01f) / 4, *next++ = inside;
        float *to = pixel_at(images + OUT, at.n, at.y, at.x);
        UNROLLED for (long c = 0; c < CLUES; c += LANES) {
            transpose(found + c);
            for (long i = 0; i < least(LANES, at.left); i++) store(to + i * CLUES + c, found[c + i], CLUES - c);
        }
    }
}
