// A 1 x 1 convolution of several images as one. Each is read where it lies, whatever its layout.
#include "vector.h"

enum { PIXELS = 6, VECTORS = 2 };  // whose sums are kept in registers
enum { BLOCK = 8 * PIXELS };

// The strides of an N x C x H x W image, in floats.
typedef struct {
    float *data;
    long channels, sample, channel, row, column;
} Image;

INLINE float *pixel_at(const Image *image, long n, long y, long x) {
    return image->data + n * image->sample + y * image->row + x * image->column;
}

// Some outputs of a few pixels of one row, `wide` apart. Past the row's end, its last pixel is worked out again.
INLINE void mix_pixels(const Image *parts, long count, const float *weights, float *to, long wide, long vectors, long n,
                       long y, long x, long width) {
    vec sums[PIXELS][VECTORS];
    UNROLLED for (long i = 0; i < PIXELS; i++) UNROLLED for (long j = 0; j < vectors; j++) sums[i][j] =
        ((const vec *)weights)[j];
    for (const Image *part = parts; part < parts + count; part++) {
        const float *from[PIXELS];
        UNROLLED for (long i = 0; i < PIXELS; i++) from[i] = pixel_at(part, n, y, least(x + i, width - 1));
        for (long left = part->channels, at = 0; left; left--, at += part->channel) {
            weights += wide;
            UNROLLED for (long i = 0; i < PIXELS; i++) UNROLLED for (long j = 0; j < vectors; j++) sums[i][j] +=
                from[i][at] * ((const vec *)weights)[j];
        }
    }
    UNROLLED for (long i = 0; i < PIXELS; i++) UNROLLED for (long j = 0; j < vectors; j++) {
        ((vec *)(to + i * wide))[j] = sums[i][j];
    }
}

// The output is channels last or planar.
INLINE void write_block(const Image *out, float *to, const float *block, long wide, long pixels) {
    if (out->channel == 1) {
        for (long i = 0; i < pixels; i++)
            for (long c = 0; c < out->channels; c += LANES)
                store(to + i * out->column + c, *(const vec *)(block + i * wide + c), out->channels - c);
    } else {
        for (long c = 0; c < out->channels; c++)
            for (long i = 0; i < pixels; i++) to[c * out->channel + i] = block[i * wide + c];
    }
}

// `images` are the `count` parts and then the output. `weights` is scratch, for the bias and a row for each input.
void pointwise(long threads, const Image *images, long count, const float *weight, const float *bias, float *weights,
               long inputs, long batch, long height, long width) {
    const Image *out = images + count;
    long wide = round_up(out->channels, LANES);
    for (long k = 0; k <= inputs; k++)
        for (long c = 0; c < wide; c++)
            weights[k * wide + c] = c >= out->channels ? 0 : k ? weight[c * inputs + k - 1] : bias[c];
#pragma omp parallel for collapse(2) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long y = 0; y < height; y++)
            for (long start = 0; start < width; start += BLOCK) {
                float block[BLOCK * wide] __attribute__((aligned(64)));
                long pixels = least(BLOCK, width - start);
                for (long c = 0; c < out->channels; c += VECTORS * LANES)
                    for (long i = 0; i < pixels; i += PIXELS) {
                        float *to = block + i * wide + c;
                        c + LANES < out->channels
                            ? mix_pixels(images, count, weights + c, to, wide, VECTORS, n, y, start + i, width)
                            : mix_pixels(images, count, weights + c, to, wide, 1, n, y, start + i, width);
                    }
                write_block(out, pixel_at(out, n, y, start), block, wide, pixels);
            }
}
