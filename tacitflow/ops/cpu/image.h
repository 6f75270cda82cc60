// Images that are read and written where they lie, whatever their layout.
#pragma once
#include "vector.h"

// The strides of an N x C x H x W image, in floats.
typedef struct {
    float *data;
    long channels, sample, channel, row, column;
} Image;

// Up to LANES pixels of one row, of which `left` remain from x on.
typedef struct {
    long n, y, x, left;
} Span;

INLINE float *pixel_at(const Image *image, long n, long y, long x) {
    return image->data + n * image->sample + y * image->row + x * image->column;
}

INLINE vec read_span(const Image *image, long channel, Span at) {
    const float *from = pixel_at(image, at.n, at.y, at.x) + channel * image->channel;
    if (image->column == 1) return load(from, at.left);
    return gather(from, whole(lesser(lane_numbers(), all(at.left - 1))) * (int)image->column);
}

// To a planar image.
INLINE void write_span(const Image *image, long channel, Span at, vec value) {
    store(pixel_at(image, at.n, at.y, at.x) + channel * image->channel, value, at.left);
}

// As in warp.py, of the points that a flow leads to.
INLINE mask lands_inside(vec x, vec y, long height, long width) {
    return (x >= -0.5f) & (x <= width - 0.5f) & (y >= -0.5f) & (y <= height - 0.5f);
}

// The threads share the rows.
#define EACH_SPAN(at, batch, height, width)                                                                         \
    _Pragma(                                                                                                        \
        "omp parallel for num_threads(threads)") for (long row = 0; row < batch * height;                           \
                                                      row++) for (Span at = {row / height, row % height, 0, width}; \
                                                                  at.left > 0; at.x += LANES, at.left -= LANES)
