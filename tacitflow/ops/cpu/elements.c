// Short chains of operations on each element, and copies, which torch makes in several passes or slowly.
#include "image.h"

void squash(long threads, const float *values, float *out, long count) {
#pragma omp parallel for num_threads(threads)
    for (long i = 0; i < count; i += LANES) store(out + i, squashed(load(values + i, count - i)), count - i);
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

// The channels of `count` images in a planar one, with the border repeated `margin` times.
void padded(long threads, const Image *images, float *out, long count, long channels, long batch, long height,
            long width, long margin) {
    long tall = height + 2 * margin, wide = width + 2 * margin;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * tall; row++) {
        long n = row / tall, y = most(least(row % tall - margin, height - 1), 0);
        float *to = out + (n * (channels - 1) * tall + row) * wide + margin;
        for (const Image *image = images; image < images + count; image++)
            for (long c = 0; c < image->channels; c++, to += tall * wide) {
                for (long x = 0; x < width; x += LANES)
                    store(to + x, read_span(image, c, (Span){n, y, x, width - x}), width - x);
                for (long k = 1; k <= margin; k++) to[-k] = to[0], to[width - 1 + k] = to[width - 1];
            }
    }
}

// Torch's pixel_shuffle by a factor of two, of which the first `tall` rows and `wide` columns are wanted.
void shuffle_pixels(long threads, const Image *image, float *out, long batch, long tall, long wide) {
    long channels = image->channels / 4, apart = image->channel;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * channels * tall; row++) {
        long y = row % tall, c = row / tall % channels;
        const float *restrict from = pixel_at(image, row / tall / channels, y / 2, 0) + (4 * c + y % 2 * 2) * apart;
        float *restrict to = out + row * wide;
        for (long x = 0; x < wide / 2; x++) to[2 * x] = from[x], to[2 * x + 1] = from[x + apart];
        if (wide % 2) to[wide - 1] = from[wide / 2];
    }
}
