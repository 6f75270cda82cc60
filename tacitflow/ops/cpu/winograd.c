// 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, CVPR 2016): 36 products a tile instead of 144.
// A block of tiles is transformed, multiplied and transformed back while it is in the cache.
#include "vector.h"

static const float P = 0.625f, Q = 1.5f;  // the points are 0, +-P, +-Q and infinity; 1 and 2 would round more
enum { PLACES = 36, ROWS = 6, COLUMNS = REGISTERS / 8, BLOCK = 8 * ROWS };
enum { AHEAD = 4, CACHE_LINE = 16 };  // for prefetching: pixels, and floats

// Some channels of an image, with `pitch` floats from one pixel to the next. With a `gate`, the output of a LeakyReLU,
// they are read as that function's gradient.
typedef struct {
    const float *data, *gate;
    long channels, pitch;
    float slope;
} Part;
typedef struct {
    long batch, height, width, dilation;
} Grid;

// What is done to each output: the bias is added, and where it or else its `gate` is not positive, it is multiplied by
// the slope. Then `skip` is added. The pointers may be null; `gate` and `skip` are laid out as the output is.
typedef struct {
    const float *bias, *gate, *skip;
    float slope;
} Finish;

// A dilated convolution is a plain one on each of dilation^2 interleaved lattices.
INLINE long tiles_along(long length, long step) {
    return length / (4 * step) * step + least(length % (4 * step), step);
}
INLINE long count_tiles(Grid g) {
    return g.batch * tiles_along(g.height, g.dilation) * tiles_along(g.width, g.dilation);
}

// The numbers of a tile's 6 x 6 pixels, or -1 outside the image. Its outputs are the middle 4 x 4.
INLINE void find_pixels(Grid g, long tile, long pixels[6][6]) {
    long step = g.dilation, down = tiles_along(g.height, step), across = tiles_along(g.width, step);
    long sample = tile / across / down, row = tile / across % down, column = tile % across;
    long top = row / step * 4 * step + row % step - step, left = column / step * 4 * step + column % step - step;
    for (long i = 0; i < 6; i++)
        for (long j = 0; j < 6; j++) {
            long y = top + i * step, x = left + j * step;
            pixels[i][j] = y < 0 || y >= g.height || x < 0 || x >= g.width ? -1 : (sample * g.height + y) * g.width + x;
        }
}

INLINE vec read_pixel(Part part, long pixel, long channel, long count) {
    if (pixel < 0) return (vec){0};
    vec value = load(part.data + pixel * part.pitch + channel, count);
    __builtin_prefetch(part.data + (pixel + AHEAD) * part.pitch + channel, 0, 2);
    if (!part.gate) return value;
    __builtin_prefetch(part.gate + (pixel + AHEAD) * part.channels + channel, 0, 2);
    return choose(load(part.gate + pixel * part.channels + channel, count) > 0, value, value * part.slope);
}

// The transforms along one axis: of six inputs; to four outputs, and its transpose; of three taps, and its transpose.
INLINE void from_inputs(const vec *d, vec *to, long step) {
    vec even_p = d[4] - Q * Q * d[2], odd_p = d[3] - Q * Q * d[1], even_q = d[4] - P * P * d[2],
        odd_q = d[3] - P * P * d[1];
    to[0] = P * P * Q * Q * d[0] - (P * P + Q * Q) * d[2] + d[4];
    to[step] = even_p + P * odd_p, to[2 * step] = even_p - P * odd_p;
    to[3 * step] = even_q + Q * odd_q, to[4 * step] = even_q - Q * odd_q;
    to[5 * step] = P * P * Q * Q * d[1] - (P * P + Q * Q) * d[3] + d[5];
}

INLINE void to_outputs(const vec *m, long apart, vec *to, long step) {
    vec even_p = m[apart] + m[2 * apart], odd_p = m[apart] - m[2 * apart];
    vec even_q = m[3 * apart] + m[4 * apart], odd_q = m[3 * apart] - m[4 * apart];
    to[0] = m[0] + even_p + even_q, to[step] = P * odd_p + Q * odd_q;
    to[2 * step] = P * P * even_p + Q * Q * even_q, to[3 * step] = P * P * P * odd_p + Q * Q * Q * odd_q + m[5 * apart];
}

INLINE void from_outputs(const vec *y, vec *to, long step) {
    vec even_p = y[0] + P * P * y[2], odd_p = P * y[1] + P * P * P * y[3];
    vec even_q = y[0] + Q * Q * y[2], odd_q = Q * y[1] + Q * Q * Q * y[3];
    to[0] = y[0], to[step] = even_p + odd_p, to[2 * step] = even_p - odd_p;
    to[3 * step] = even_q + odd_q, to[4 * step] = even_q - odd_q, to[5 * step] = y[3];
}

static const float AT_0 = 1 / (P * P * Q * Q), AT_P = 1 / (2 * P * P * (P * P - Q * Q)),
                   AT_Q = 1 / (2 * Q * Q * (Q * Q - P * P));

INLINE void from_taps(const vec *w, vec *to, long step) {
    vec even_p = w[0] + P * P * w[2], even_q = w[0] + Q * Q * w[2];
    to[0] = AT_0 * w[0], to[step] = AT_P * (even_p + P * w[1]), to[2 * step] = AT_P * (even_p - P * w[1]);
    to[3 * step] = AT_Q * (even_q + Q * w[1]), to[4 * step] = AT_Q * (even_q - Q * w[1]), to[5 * step] = w[2];
}

INLINE void to_taps(const vec *m, vec *to, long step) {
    vec even_p = AT_P * (m[1] + m[2]), even_q = AT_Q * (m[3] + m[4]);
    to[0] = AT_0 * m[0] + even_p + even_q, to[step] = P * AT_P * (m[1] - m[2]) + Q * AT_Q * (m[3] - m[4]);
    to[2 * step] = P * P * even_p + Q * Q * even_q + m[5];
}

// A block in the transformed domain is PLACES x BLOCK x channels. The spare floats take the ends of whole vectors, and
// keep the places from sharing cache sets.
INLINE long row_size(long channels) { return round_up(channels, LANES) + LANES; }
INLINE long place_size(long channels) { return BLOCK * row_size(channels) + LANES; }

INLINE void transform_vector(Part part, long pixels[6][6], long channel, long count, float *to, long apart) {
    vec half[6][6], line[6];
    for (long i = 0; i < 6; i++) {
        UNROLLED for (long j = 0; j < 6; j++) line[j] = read_pixel(part, pixels[i][j], channel, count);
        from_inputs(line, &half[0][i], 6);
    }
    for (long j = 0; j < 6; j++) from_inputs(half[j], (vec *)to + j * apart, 6 * apart);
}

// The parts follow each other along the channels; each writes over the spare end of the one before.
static void transform_inputs(const Part *parts, long inputs, Grid g, long first, long count, float *block) {
    long pixels[6][6], apart = place_size(inputs) / LANES;
    for (long tile = 0; tile < count; tile++) {
        find_pixels(g, first + tile, pixels);
        const Part *part = parts;
        for (long done = 0; done < inputs; done += part++->channels) {
            float *row = block + tile * row_size(inputs) + done;
            long c = 0;
            for (; c + LANES <= part->channels; c += LANES) transform_vector(*part, pixels, c, LANES, row + c, apart);
            if (c < part->channels) transform_vector(*part, pixels, c, part->channels - c, row + c, apart);
        }
    }
}

// c (+)= a b, for ROWS rows of a and `columns` vectors of b, with all the sums in registers. Meanwhile the `next`
// place's weights, or their gradient, are fetched.
typedef struct {
    long a_row, a_step, b_step, c_row, depth, adds;
    const float *next;
} Product;

INLINE void multiply_panel(const float *a, const float *b, float *c, Product p, long rows, long columns) {
    for (long row = 0; row < rows; row += ROWS, a += ROWS * p.a_row, c += ROWS * p.c_row) {
        vec sums[ROWS][COLUMNS];
        UNROLLED for (long i = 0; i < ROWS; i++) UNROLLED for (long j = 0; j < columns; j++) sums[i][j] = (vec){0};
        for (long k = 0; k < p.depth; k++, __builtin_prefetch(p.next + (row / ROWS * p.depth + k) * CACHE_LINE, 0, 2))
            UNROLLED for (long i = 0; i < ROWS; i++) UNROLLED for (long j = 0; j < columns; j++) sums[i][j] +=
                a[i * p.a_row + k * p.a_step] * ((const vec *)(b + k * p.b_step))[j];
        UNROLLED for (long i = 0; i < ROWS; i++) UNROLLED for (long j = 0; j < columns; j++) {
            vec *to = (vec *)(c + i * p.c_row) + j;
            if (p.adds) sums[i][j] += *to;
            *to = sums[i][j];
        }
    }
}

static void multiply(const float *a, const float *b, float *c, Product p, long rows, long width) {
    long at = 0;
    p.next = p.adds ? c + rows * width : b + p.depth * width;
    for (; at + COLUMNS * LANES <= width; at += COLUMNS * LANES) multiply_panel(a, b + at, c + at, p, rows, COLUMNS);
    UNROLLED for (long columns = 1; columns < COLUMNS; columns++) if (width - at == columns * LANES)
        multiply_panel(a, b + at, c + at, p, rows, columns);
}

// The scratch holds each thread's two blocks, then `copies` of the weights as PLACES x inputs x outputs, each side
// padded, with a row more for the bias.
INLINE long blocks_size(long inputs, long outputs) {
    return PLACES * (place_size(inputs) + place_size(outputs)) + 2 * LANES;
}
INLINE long matrix_size(long inputs, long outputs) { return (round_up(inputs, ROWS) + 1) * round_up(outputs, LANES); }

long scratch_size(long threads, long copies, long inputs, long outputs) {
    return threads * blocks_size(inputs, outputs) + copies * PLACES * matrix_size(inputs, outputs);
}

// `weight` is outputs x inputs x 9 or, `transposed`, that of the layer whose input gradient this is.
static void transform_weights(const float *weight, float *to, long inputs, long outputs, long transposed) {
    long per_input = transposed ? 9 * outputs : 9, per_output = transposed ? 9 : 9 * inputs;
    long wide = round_up(outputs, LANES), apart = matrix_size(inputs, outputs) / LANES;
#pragma omp for
    for (long input = 0; input < inputs; input++)
        for (long c = 0; c < outputs; c += LANES) {
            vec taps[9] = {0}, half[6][3];
            for (long lane = 0; lane < least(LANES, outputs - c); lane++)
                for (long k = 0; k < 9; k++)
                    ((float *)&taps[transposed ? 8 - k : k])[lane] =
                        weight[input * per_input + (c + lane) * per_output + k];
            for (long i = 0; i < 3; i++) from_taps(taps + 3 * i, &half[0][i], 3);
            for (long j = 0; j < 6; j++) from_taps(half[j], (vec *)(to + input * wide + c) + j * apart, 6 * apart);
        }
}

static void convolve_blocks(const Part *parts, const float *weights, Finish f, float *out, float *sums, long inputs,
                            long outputs, Grid g) {
    long tiles = count_tiles(g), wide = round_up(outputs, LANES), apart = place_size(outputs) / LANES;
    float *block = sums + PLACES * place_size(outputs);
    Product product = {row_size(inputs), 1, wide, row_size(outputs), inputs, 0};
#pragma omp for schedule(dynamic)
    for (long first = 0; first < tiles; first += BLOCK) {
        long count = least(BLOCK, tiles - first), pixels[6][6];
        transform_inputs(parts, inputs, g, first, count, block);
        for (long place = 0; place < PLACES; place++)
            multiply(block + place * place_size(inputs), weights + place * matrix_size(inputs, outputs),
                     sums + place * place_size(outputs), product, count, wide);
        for (long tile = 0; tile < count; tile++) {
            find_pixels(g, first + tile, pixels);
            for (long c = 0; c < outputs; c += LANES) {
                vec half[4][6], line[4], offset = f.bias ? load(f.bias + c, outputs - c) : (vec){0};
                const vec *from = (const vec *)(sums + tile * row_size(outputs) + c);
                for (long j = 0; j < 6; j++) to_outputs(from + j * apart, 6 * apart, &half[0][j], 6);
                for (long i = 0; i < 4; i++) {
                    to_outputs(half[i], 1, line, 1);
                    UNROLLED for (long j = 0; j < 4; j++) {
                        vec value = line[j] + offset;
                        long at = pixels[i + 1][j + 1] * outputs + c, left = outputs - c;
                        if (at < 0) continue;
                        value = choose((f.gate ? load(f.gate + at, left) : value) > 0, value, value * f.slope);
                        if (f.skip) value += load(f.skip + at, left);
                        store(out + at, value, left);
                    }
                }
            }
        }
    }
}

// The scratch needs one copy of the weights.
void convolve(long threads, const Part *parts, const float *weight, const float *bias, const float *gate,
              const float *skip, float *out, float *scratch, long inputs, long outputs, long batch, long height,
              long width, long dilation, long transposed, float slope) {
    float *weights = scratch + threads * blocks_size(inputs, outputs);
#pragma omp parallel num_threads(threads)
    {
        transform_weights(weight, weights, inputs, outputs, transposed);
        float *own = scratch + omp_get_thread_num() * blocks_size(inputs, outputs);
        convolve_blocks(parts, weights, (Finish){bias, gate, skip, slope}, out, own, inputs, outputs,
                        (Grid){batch, height, width, dilation});
    }
}

// What the tiles from `start` to `end` give the transformed weights, and the bias.
static void sum_tiles(const Part *parts, Part grad, float *sums, float *grads, long inputs, Grid g, long start,
                      long end) {
    long outputs = grad.channels, tall = round_up(inputs, ROWS), wide = round_up(outputs, LANES);
    long apart = place_size(outputs) / LANES, pixels[6][6];
    float *block = grads + PLACES * place_size(outputs);
    memset(sums + tall * wide, 0, 4 * wide);
    for (long first = start; first < end; first += BLOCK) {
        long count = least(BLOCK, end - first);
        transform_inputs(parts, inputs, g, first, count, block);
        for (long tile = 0; tile < count; tile++) {
            find_pixels(g, first + tile, pixels);
            for (long c = 0; c < outputs; c += LANES) {
                vec half[6][4], line[4], total = {0}, *to = (vec *)(grads + tile * row_size(outputs) + c);
                for (long i = 0; i < 4; i++) {
                    UNROLLED for (long j = 0; j < 4; j++) total += line[j] =
                        read_pixel(grad, pixels[i + 1][j + 1], c, outputs - c);
                    from_outputs(line, &half[0][i], 4);
                }
                for (long j = 0; j < 6; j++) from_outputs(half[j], to + j * apart, 6 * apart);
                *(vec *)(sums + tall * wide + c) += total;
            }
        }
        Product product = {1, row_size(inputs), row_size(outputs), wide, count, first != start};
        for (long place = 0; place < PLACES; place++)
            multiply(block + place * place_size(inputs), grads + place * place_size(outputs),
                     sums + place * matrix_size(inputs, outputs), product, tall, wide);
    }
}

// The scratch needs a copy of the weights for each thread. The threads' shares are fixed, so the result is too.
void weight_gradient(long threads, const Part *parts, const Part *grad, float *for_weight, float *for_bias,
                     float *scratch, long inputs, long batch, long height, long width, long dilation) {
    Grid g = {batch, height, width, dilation};
    long tiles = count_tiles(g), shares = least(threads, tiles), outputs = grad->channels;
    long wide = round_up(outputs, LANES), matrix = matrix_size(inputs, outputs);
    float *sums = scratch + threads * blocks_size(inputs, outputs);
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (long n = 0; n < shares; n++)
            sum_tiles(parts, *grad, sums + n * PLACES * matrix, scratch + n * blocks_size(inputs, outputs), inputs, g,
                      tiles * n / shares, tiles * (n + 1) / shares);
#pragma omp for
        for (long input = 0; input < inputs; input++)
            for (long c = 0; c < outputs; c += LANES) {
                vec total[6][6] = {0}, half[3][6], taps[9];
                for (long k = 0; k < shares * PLACES; k++)
                    total[k / 6 % 6][k % 6] += *(const vec *)(sums + k * matrix + input * wide + c);
                for (long i = 0; i < 6; i++) to_taps(total[i], &half[0][i], 6);
                for (long j = 0; j < 3; j++) to_taps(half[j], taps + j, 3);
                for (long lane = 0; lane < least(LANES, outputs - c); lane++)
                    for (long k = 0; k < 9; k++)
                        for_weight[((c + lane) * inputs + input) * 9 + k] = ((float *)&taps[k])[lane];
            }
    }
    memset(for_bias, 0, 4 * outputs);
    for (long n = 0; n < shares; n++)
        for (long c = 0; c < outputs; c++) for_bias[c] += sums[n * PLACES * matrix + matrix - wide + c];
}
