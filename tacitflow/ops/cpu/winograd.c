// 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, CVPR 2016): 36 products a tile instead of 144.
// A block of tiles is transformed, multiplied and transformed back while it is in the cache.
#include "winograd.h"

enum { PLACES = 36, ROWS = 6, COLUMNS = REGISTERS / 8, BLOCK = 8 * ROWS };
enum { AHEAD = 2, CACHE_LINE = 16 };  // for prefetching: tiles, and floats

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

// A tile's 6 x 6 pixels. The number of each is the sum of its row's and its column's, and negative outside the image.
// Its outputs are the middle 4 x 4.
typedef struct {
    long rows[6], columns[6];
} Tile;

INLINE void find_line(long index, long step, long length, long start, long apart, long found[6]) {
    long first = step == 1 ? 4 * index - 1 : index / step * 4 * step + index % step - step;
    UNROLLED for (long i = 0, at = first; i < 6; i++, at += step) found[i] =
        at < 0 || at >= length ? -(1LL << 46) : (start + at) * apart;
}

static void find_tiles(Grid g, long first, long count, Tile *tiles) {
    long down = tiles_along(g.height, g.dilation), across = tiles_along(g.width, g.dilation);
    for (long row = first / across, column = first % across; count; row++, column = 0) {
        Tile tile;
        find_line(row % down, g.dilation, g.height, row / down * g.height, g.width, tile.rows);
        for (; column < across && count; column++, count--) {
            find_line(column, g.dilation, g.width, 0, 1, tile.columns);
            *tiles++ = tile;
        }
    }
}

INLINE long is_inside(const Tile *tile, long margin) {
    return (tile->rows[margin] | tile->rows[5 - margin] | tile->columns[margin] | tile->columns[5 - margin]) >= 0;
}

// The loops over a tile are compiled for each of these, so that they need not branch.
enum { UNGATED, RECTIFIED, GATED };

INLINE long gating_of(Part part) {
    return !part.gate ? UNGATED : part.gate == part.data && part.slope == 0 ? RECTIFIED : GATED;
}

INLINE vec read_pixel(Part part, long gating, long pixel, long channel, long count) {
    vec value = load(part.data + pixel * part.pitch + channel, count);
    if (gating == RECTIFIED) return greater((vec){0}, value);
    if (gating == UNGATED) return value;
    return choose(load(part.gate + pixel * part.channels + channel, count) > 0, value, value * part.slope);
}

// 4 x 4 pixels: from 1 on, its outputs; from 2 on, those that the tiles above it and to its left have not read.
INLINE void prefetch_tile(const float *image, long pitch, const Tile *tile, long first, long channel) {
    UNROLLED for (long i = first; i < first + 4; i++) UNROLLED for (long j = first; j < first + 4; j++)
        __builtin_prefetch(image + (tile->rows[i] + tile->columns[j]) * pitch + channel, 0, 2);
}

// A block in the transformed domain is PLACES x BLOCK x channels. The spare floats take the ends of whole vectors, and
// keep the places from sharing cache sets.
INLINE long row_size(long channels) { return round_up(channels, LANES) + LANES; }
INLINE long place_size(long channels) { return BLOCK * row_size(channels) + LANES; }

INLINE void transform_vector(Part part, long gating, long inside, const Tile *tile, long channel, long count, float *to,
                             long apart) {
    vec half[6][6], line[6];
    for (long i = 0; i < 6; i++) {
        UNROLLED for (long j = 0; j < 6; j++) {
            long pixel = tile->rows[i] + tile->columns[j];
            line[j] = inside || pixel >= 0 ? read_pixel(part, gating, pixel, channel, count) : (vec){0};
        }
        from_inputs(line, &half[0][i], 6);
    }
    for (long j = 0; j < 6; j++) from_inputs(half[j], (vec *)to + j * apart, 6 * apart);
}

INLINE void transform_part(Part part, long gating, const Tile *tiles, long count, float *row, long inputs) {
    long apart = place_size(inputs) / LANES;
    for (const Tile *tile = tiles; tile < tiles + count; tile++, row += row_size(inputs))
        for (long c = 0, left = part.channels; left > 0; c += LANES, left -= LANES) {
            if (c % CACHE_LINE == 0 && tile + AHEAD < tiles + count) {
                prefetch_tile(part.data, part.pitch, tile + AHEAD, 2, c);
                if (gating == GATED) prefetch_tile(part.gate, part.channels, tile + AHEAD, 2, c);
            }
            if (left < LANES) {
                transform_vector(part, gating, 0, tile, c, left, row + c, apart);
            } else if (is_inside(tile, 0)) {
                transform_vector(part, gating, 1, tile, c, LANES, row + c, apart);
            } else {
                transform_vector(part, gating, 0, tile, c, LANES, row + c, apart);
            }
        }
}

// The parts follow each other along the channels; each writes over the spare end of the one before.
static void transform_inputs(const Part *part, long inputs, const Tile *tiles, long count, float *block) {
    for (long done = 0; done < inputs; done += part++->channels) {
        long gating = gating_of(*part);
        if (gating == UNGATED) transform_part(*part, UNGATED, tiles, count, block + done, inputs);
        if (gating == RECTIFIED) transform_part(*part, RECTIFIED, tiles, count, block + done, inputs);
        if (gating == GATED) transform_part(*part, GATED, tiles, count, block + done, inputs);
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
        ROLLED for (long k = 0; k < p.depth;
                    k++, __builtin_prefetch(p.next + (row / ROWS * p.depth + k) * CACHE_LINE, 0, 2))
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
            vec found[9 + LANES], taps[9], half[6][3];
            const float *from = weight + input * per_input + c * per_output;
            UNROLLED for (long k = 0; k < 9; k += LANES)
                load_across(from + k, per_output, outputs - c, 9 - k, found + k);
            UNROLLED for (long k = 0; k < 9; k++) taps[k] = found[transposed ? 8 - k : k];
            for (long i = 0; i < 3; i++) from_taps(taps + 3 * i, &half[0][i], 3);
            for (long j = 0; j < 6; j++) from_taps(half[j], (vec *)(to + input * wide + c) + j * apart, 6 * apart);
        }
}

INLINE void finish_vector(Finish f, long inside, const Tile *tile, const float *sums, float *out, long outputs,
                          long channel, long count) {
    long apart = place_size(outputs) / LANES;
    vec half[4][6], line[4], offset = f.bias ? load(f.bias + channel, count) : (vec){0};
    UNROLLED for (long j = 0; j < 6; j++)
        to_outputs((const vec *)(sums + channel) + j * apart, 6 * apart, &half[0][j], 6);
    for (long i = 0; i < 4; i++) {
        to_outputs(half[i], 1, line, 1);
        UNROLLED for (long j = 0; j < 4; j++) {
            long pixel = tile->rows[i + 1] + tile->columns[j + 1], at = pixel * outputs + channel;
            if (!inside && pixel < 0) continue;
            vec value = line[j] + offset;
            if (f.slope != 1) value = choose((f.gate ? load(f.gate + at, count) : value) > 0, value, value * f.slope);
            if (f.skip) value += load(f.skip + at, count);
            store(out + at, value, count);
        }
    }
}

INLINE void finish_tiles(Finish f, const Tile *tiles, long count, const float *sums, float *out, long outputs) {
    for (const Tile *tile = tiles; tile < tiles + count; tile++, sums += row_size(outputs))
        for (long c = 0, left = outputs; left > 0; c += LANES, left -= LANES) {
            if (c % CACHE_LINE == 0 && tile + 1 < tiles + count) prefetch_tile(out, outputs, tile + 1, 1, c);
            left >= LANES &&is_inside(tile, 1) ? finish_vector(f, 1, tile, sums, out, outputs, c, LANES)
                                               : finish_vector(f, 0, tile, sums, out, outputs, c, left);
        }
}

static void convolve_blocks(const Part *parts, const float *weights, Finish f, float *out, float *sums, long inputs,
                            long outputs, Grid g, long threads) {
    long total = count_tiles(g), wide = round_up(outputs, LANES);
    long blocks = round_up(total, threads * BLOCK) / BLOCK,
         size = round_up(total, blocks * ROWS) / blocks;  // alike for all
    // Each place's sums overwrite inputs that are done with, and still in the cache.
    float *block = sums + place_size(outputs) + (PLACES - 1) * most(place_size(outputs) - place_size(inputs), 0);
    Product product = {row_size(inputs), 1, wide, row_size(outputs), inputs, 0};
#pragma omp for schedule(dynamic) nowait
    for (long first = 0; first < total; first += size) {
        long count = least(size, total - first);
        Tile tiles[BLOCK];
        find_tiles(g, first, count, tiles);
        transform_inputs(parts, inputs, tiles, count, block);
        for (long place = 0; place < PLACES; place++)
            multiply(block + place * place_size(inputs), weights + place * matrix_size(inputs, outputs),
                     sums + place * place_size(outputs), product, count, wide);
        f.slope == 1 ? finish_tiles((Finish){f.bias, 0, f.skip, 1}, tiles, count, sums, out, outputs)
                     : finish_tiles(f, tiles, count, sums, out, outputs);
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
                        (Grid){batch, height, width, dilation}, threads);
    }
}

// What the tiles from `start` to `end` give the transformed weights, and the bias.
static void sum_tiles(const Part *parts, Part grad, float *sums, float *grads, long inputs, Grid g, long start,
                      long end) {
    long outputs = grad.channels, tall = round_up(inputs, ROWS), wide = round_up(outputs, LANES);
    long apart = place_size(outputs) / LANES, gating = gating_of(grad);
    float *block = grads + PLACES * place_size(outputs);
    memset(sums + tall * wide, 0, 4 * wide);
    for (long first = start; first < end; first += BLOCK) {
        long count = least(BLOCK, end - first);
        Tile tiles[BLOCK];
        find_tiles(g, first, count, tiles);
        transform_inputs(parts, inputs, tiles, count, block);
        for (long tile = 0; tile < count; tile++) {
            for (long c = 0; c < outputs; c += LANES) {
                vec half[6][4], line[4], total = {0}, *to = (vec *)(grads + tile * row_size(outputs) + c);
                for (long i = 0; i < 4; i++) {
                    UNROLLED for (long j = 0; j < 4; j++) {
                        long pixel = tiles[tile].rows[i + 1] + tiles[tile].columns[j + 1];
                        total += line[j] = pixel < 0 ? (vec){0} : read_pixel(grad, gating, pixel, c, outputs - c);
                    }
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
