// A 1 x 1 convolution of several images as one. Each is read where it lies, whatever its layout.
#include "image.h"

enum { PIXELS = 6, CHANNELS = 6, VECTORS = 2 };  // whose sums are kept in registers
enum { BLOCK = 8 * PIXELS };

// Some outputs of a few pixels of one row, `wide` apart. Past the row's end, its last pixel is worked out again.
INLINE void mix_pixels(const Image *parts, long count, const float *weights, float *to, long wide, long vectors, long n,
                       long y, long x, long width) {
    vec sums[PIXELS][VECTORS];
    UNROLLED for (long i = 0; i < PIXELS; i++) UNROLLED for (long j = 0; j < vectors; j++) sums[i][j] =
        ((const vec *)weights)[j];
    for (const Image *part = parts; part < parts + count; part++) {
        const float *from[PIXELS];
        UNROLLED for (long i = 0; i < PIXELS; i++) from[i] = pixel_at(part, n, y, least(x + i, width - 1));
        ROLLED for (long left = part->channels, at = 0; left; left--, at += part->channel) {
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
        for (long c = 0; c < out->channels; c += LANES)
            for (long i = 0; i < pixels; i += LANES) {
                vec planes[LANES];
                load_across(block + i * wide + c, wide, LANES, LANES, planes);
                UNROLLED for (long k = 0; k < LANES; k++) if (c + k < out->channels)
                    store(to + (c + k) * out->channel + i, planes[k], pixels - i);
            }
    }
}

// From RGB to grey, which would leave all but one lane of `mix_pixels` idle.
INLINE void mix_colours(const float *restrict rgb, const float *restrict weights, float *restrict grey, long pixels) {
    for (long x = 0; x < pixels; x++)
        grey[x] = weights[0] + weights[LANES] * rgb[3 * x] + weights[2 * LANES] * rgb[3 * x + 1] +
                  weights[3 * LANES] * rgb[3 * x + 2];
}

// `images` are the `count` parts and then the output. `weights` is scratch, for the bias and a row for each input.
// `bias` may be null.
void pointwise(long threads, const Image *images, long count, const float *weight, long per_output, long per_input,
               const float *bias, float *weights, long inputs, long batch, long height, long width) {
    const Image *out = images + count;
    long wide = round_up(out->channels, LANES);
    long to_grey = out->channels == 1 && inputs == 3 && count == 1 && images->channel == 1 && images->column == 3;
    memset(weights, 0, 4 * (1 + inputs) * wide);
    if (bias) memcpy(weights, bias, 4 * out->channels);
    for (long c = 0; c < out->channels; c++)
        for (long k = 0; k < inputs; k++) weights[(1 + k) * wide + c] = weight[c * per_output + k * per_input];
#pragma omp parallel for collapse(2) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long y = 0; y < height; y++)
            for (long start = 0; start < width; start += BLOCK) {
                float block[BLOCK * wide] __attribute__((aligned(64)));
                long pixels = least(BLOCK, width - start);
                float *target = pixel_at(out, n, y, start);
                if (to_grey) {
                    mix_colours(pixel_at(images, n, y, start), weights, target, pixels);
                    continue;
                }
                long direct = out->channel == 1 && out->column == wide && pixels % PIXELS == 0;
                for (long i = 0; i < pixels; i += PIXELS)
                    for (long c = 0; c < out->channels; c += VECTORS * LANES) {
                        float *to = (direct ? target : block) + i * wide + c;
                        c + LANES < out->channels
                            ? mix_pixels(images, count, weights + c, to, wide, VECTORS, n, y, start + i, width)
                            : mix_pixels(images, count, weights + c, to, wide, 1, n, y, start + i, width);
                    }
                if (!direct) write_block(out, target, block, wide, pixels);
            }
}

// What some pixels' gradients, `wide` apart in `block`, add to the rows of a part's channels from `first` on.
INLINE void sum_pixels(const Image *part, const float *from, long first, const float *block, float *rows, long wide,
                       long vectors, long pixels) {
    vec sums[CHANNELS][VECTORS] = {0};
    const float *own[CHANNELS];
    UNROLLED for (long i = 0; i < CHANNELS; i++) own[i] = from + least(first + i, part->channels - 1) * part->channel;
    ROLLED for (long at = 0; pixels; pixels--, at += part->column, block += wide)
        UNROLLED for (long i = 0; i < CHANNELS; i++) UNROLLED for (long j = 0; j < vectors; j++) sums[i][j] +=
        own[i][at] * ((const vec *)block)[j];
    UNROLLED for (long i = 0; i < CHANNELS; i++) if (first + i < part->channels)
        UNROLLED for (long j = 0; j < vectors; j++)((vec *)(rows + (first + i) * wide))[j] += sums[i][j];
}

INLINE void read_block(const Image *image, const float *from, float *block, long wide, long pixels) {
    if (image->channel == 1) {
        for (long i = 0; i < pixels; i++)
            for (long c = 0; c < wide; c += LANES)
                *(vec *)(block + i * wide + c) = load(from + i * image->column + c, image->channels - c);
    } else {
        for (long c = 0; c < wide; c++)
            for (long i = 0; i < pixels; i++)
                block[i * wide + c] = c < image->channels ? from[c * image->channel + i * image->column] : 0;
    }
}

// `images` are the parts and then the output's gradient. `sums` starts as zeros. For each thread it holds the bias's
// gradient and then a row for each input, all padded. The threads' shares are fixed, so the result is too.
void pointwise_weight_gradient(long threads, const Image *images, long count, float *sums, long inputs, long batch,
                               long height, long width) {
    const Image *grad = images + count;
    long wide = round_up(grad->channels, LANES);
#pragma omp parallel for collapse(2) schedule(static) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long y = 0; y < height; y++)
            for (long start = 0; start < width; start += 2 * BLOCK) {
                float block[2 * BLOCK * wide] __attribute__((aligned(64)));
                float *rows = sums + omp_get_thread_num() * (1 + inputs) * wide;
                long pixels = least(2 * BLOCK, width - start);
                read_block(grad, pixel_at(grad, n, y, start), block, wide, pixels);
                for (long i = 0; i < pixels; i++)
                    for (long c = 0; c < wide; c += LANES) *(vec *)(rows + c) += *(vec *)(block + i * wide + c);
                rows += wide;
                for (const Image *part = images; part < grad; rows += part++->channels * wide)
                    for (long k = 0; k < part->channels; k += CHANNELS)
                        for (long c = 0; c < wide; c += VECTORS * LANES) {
                            const float *from = pixel_at(part, n, y, start);
                            c + LANES < wide ? sum_pixels(part, from, k, block + c, rows + c, wide, VECTORS, pixels)
                                             : sum_pixels(part, from, k, block + c, rows + c, wide, 1, pixels);
                        }
            }
}

long padded_size(long channels) { return round_up(channels, LANES); }
