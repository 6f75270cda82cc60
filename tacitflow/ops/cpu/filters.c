// 6 x 6 filters at stride 2, on channels-last images whose border repeats. Weights are 6 x 6 x channels x WIDE.
#include "winograd.h"

enum {
    SIDE = 6,
    WIDE = 16,
    VECTORS = WIDE / LANES,
    GROUP = 12 / VECTORS
};  // GROUP: pixels whose sums are in registers

INLINE long line_size(long channels, long width) {
    return round_up((round_up(width, 2 * GROUP) + SIDE) * channels, LANES);
}

// Of one thread's scratch: its lines, and then the transformed weights.
long lines_size(long channels, long width) { return 2 * SIDE * (line_size(channels, width) + SIDE * channels * WIDE); }

INLINE void repeat_border(float *line, long channels, long width) {
    for (long i = 2 * channels - 1; i >= 0; i--) line[i] = line[i + channels];
    for (long i = (2 + width) * channels; i < line_size(channels, width); i++) line[i] = line[i - channels];
}

INLINE const float *row_of(const float *image, long n, long y, long channels, long height, long width) {
    return image + (n * height + most(least(y, height - 1), 0)) * width * channels;
}

// The rows under one row of outputs, with their margins, into this thread's part of `lines`.
INLINE float *fetch_lines(const float *image, float *lines, long row, long channels, long height, long width) {
    long tall = (height + 1) / 2, size = line_size(channels, width);
    lines += omp_get_thread_num() * lines_size(channels, width);
    for (long k = 0; k < SIDE; k++) {
        const float *from = row_of(image, row / tall, row % tall * 2 - 2 + k, channels, height, width);
        memcpy(lines + k * size + 2 * channels, from, 4 * width * channels);
        repeat_border(lines + k * size, channels, width);
    }
    return lines;
}

// Down a column, a filter is three taps on the even rows and three on the odd ones. So Winograd's F(4, 3) gives four
// rows of outputs from half the products. Line 2 k + parity holds place k of that transform.
INLINE void transform_lines(const float *image, float *lines, long n, long top, long channels, long height,
                            long width) {
    long size = line_size(channels, width), length = width * channels;
    for (long parity = 0; parity < 2; parity++) {
        const float *rows[6];
        for (long k = 0; k < 6; k++) rows[k] = row_of(image, n, 2 * (top + k - 1) + parity, channels, height, width);
        for (long i = 0; i < length; i += LANES) {
            vec column[6];
            UNROLLED for (long k = 0; k < 6; k++) column[k] = load(rows[k] + i, length - i);
            vec places[6];
            from_inputs(column, places, 1);
            UNROLLED for (long k = 0; k < 6; k++)
                store(lines + (2 * k + parity) * size + 2 * channels + i, places[k], length - i);
        }
    }
    for (long k = 0; k < 2 * SIDE; k++) repeat_border(lines + k * size, channels, width);
}

INLINE void filter_rows(const float *lines, const vec *weights, float *out, long rows, long outputs, long width,
                        long channels) {
    long wide = (width + 1) / 2, size = line_size(channels, width), taps = SIDE * channels;
    for (long x = 0; x < wide; x += GROUP) {
        vec places[6][GROUP][VECTORS];
        for (long k = 0; k < 6; k++) {
            vec sums[GROUP][VECTORS];
            UNROLLED for (long j = 0; j < GROUP; j++) UNROLLED for (long c = 0; c < VECTORS; c++) sums[j][c] = all(0);
            for (long line = 2 * k; line < 2 * k + 2; line++)
                ROLLED for (long i = 0; i < taps; i++) UNROLLED for (long j = 0; j < GROUP; j++)
                    UNROLLED for (long c = 0; c < VECTORS; c++) sums[j][c] +=
                    weights[(line * taps + i) * VECTORS + c] * lines[line * size + 2 * (x + j) * channels + i];
            UNROLLED for (long j = 0; j < GROUP; j++) UNROLLED for (long c = 0; c < VECTORS; c++) places[k][j][c] =
                sums[j][c];
        }
        for (long j = 0; j < least(GROUP, wide - x); j++)
            for (long c = 0; c < outputs; c += LANES) {
                vec column[4];
                to_outputs(&places[0][j][c / LANES], GROUP * VECTORS, column, 1);
                UNROLLED for (long i = 0; i < 4; i++) if (i < rows)
                    store(out + (i * wide + x + j) * outputs + c, column[i], outputs - c);
            }
    }
}

void filter(long threads, const float *image, const float *weights, float *out, float *lines, long outputs, long batch,
            long channels, long height, long width) {
    long tall = (height + 1) / 2, bands = (tall + 3) / 4, apart = 2 * SIDE * channels * VECTORS;
#pragma omp parallel num_threads(threads)
    {
        float *own = lines + omp_get_thread_num() * lines_size(channels, width);
        vec *given = (vec *)weights, *transformed = (vec *)(own + 2 * SIDE * line_size(channels, width));
        for (long i = 0; i < apart; i++)
            from_taps((vec[]){given[i], given[i + apart], given[i + 2 * apart]}, transformed + i, apart);
#pragma omp for schedule(dynamic) nowait
        for (long band = 0; band < batch * bands; band++) {
            long n = band / bands, top = band % bands * 4;
            float *to = out + (n * tall + top) * ((width + 1) / 2) * outputs;
            transform_lines(image, own, n, top, channels, height, width);
            channels == 3 ? filter_rows(own, transformed, to, tall - top, outputs, width, 3)
                          : filter_rows(own, transformed, to, tall - top, outputs, width, channels);
        }
    }
}

// `for_weights` holds one set for each thread, and starts as zeros.
void filter_backward(long threads, const float *image, const float *grad, float *for_weights, float *lines,
                     long outputs, long batch, long channels, long height, long width) {
    long wide = (width + 1) / 2, size = line_size(channels, width), taps = SIDE * channels;
#pragma omp parallel for schedule(static) num_threads(threads)
    for (long row = 0; row < batch * ((height + 1) / 2); row++) {
        const float *own = fetch_lines(image, lines, row, channels, height, width);
        float *total = for_weights + omp_get_thread_num() * SIDE * taps * WIDE;
        for (long c = 0; c < outputs; c += LANES)
            for (long i = 0; i < taps; i += 2) {
                vec sums[2 * SIDE] = {0};
                for (long x = 0; x < wide; x++) {
                    vec g = load(grad + (row * wide + x) * outputs + c, outputs - c);
                    UNROLLED for (long j = 0; j < 2 * SIDE; j++) sums[j] +=
                        g * own[j / 2 * size + 2 * x * channels + i + j % 2];
                }
                UNROLLED for (long j = 0; j < 2 * SIDE; j++)
                    add_to(total + (j / 2 * taps + i + j % 2) * WIDE + c, sums[j], LANES);
            }
    }
}

INLINE void halve_line(const float *restrict line, float *restrict to, long wide, long channels) {
    for (long x = 0; x < wide; x++)
        for (long c = 0; c < channels; c++) {
            const float *taps = line + (2 * x + 1) * channels + c;
            to[x * channels + c] = taps[0] + 3 * (taps[channels] + taps[2 * channels]) + taps[3 * channels];
        }
}

// The binomial filter 1, 3, 3, 1 at stride 2, along both axes.
void halve(long threads, const float *image, float *out, float *lines, long batch, long channels, long height,
           long width) {
    long tall = (height + 1) / 2, wide = (width + 1) / 2;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * tall; row++) {
        float *restrict line = lines + omp_get_thread_num() * lines_size(channels, width);
        float *to = out + row * wide * channels;
        const float *rows[4];
        for (long k = 0; k < 4; k++)
            rows[k] = row_of(image, row / tall, row % tall * 2 - 1 + k, channels, height, width);
        for (long i = 0; i < width * channels; i++)
            line[2 * channels + i] = (rows[0][i] + 3 * (rows[1][i] + rows[2][i]) + rows[3][i]) / 64;
        repeat_border(line, channels, width);
        channels == 1   ? halve_line(line, to, wide, 1)
        : channels == 3 ? halve_line(line, to, wide, 3)
                        : halve_line(line, to, wide, channels);
    }
}

INLINE void double_line(const float *restrict line, float *restrict to, long wide, long channels) {
    for (long x = 0; x < wide / 2; x++)
        for (long c = 0; c < channels; c++) {
            const float *here = line + (2 + x) * channels + c;
            to[2 * x * channels + c] = 0.75f * here[0] + 0.25f * here[-channels];
            to[(2 * x + 1) * channels + c] = 0.75f * here[0] + 0.25f * here[channels];
        }
    for (long c = 0, at = (2 + wide / 2) * channels; c < wide % 2 * channels; c++)
        to[(wide - 1) * channels + c] = 0.75f * line[at + c] + 0.25f * line[at - channels + c];
}

// Bilinearly to twice the size, of which the first `tall` rows and `wide` columns are wanted.
void enlarge(long threads, const float *image, float *out, float *lines, long batch, long channels, long height,
             long width, long tall, long wide) {
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * tall; row++) {
        float *restrict line = lines + omp_get_thread_num() * lines_size(channels, width);
        float *to = out + row * wide * channels;
        long n = row / tall, y = row % tall;
        const float *near = row_of(image, n, y / 2, channels, height, width);
        const float *far = row_of(image, n, y / 2 + y % 2 * 2 - 1, channels, height, width);
        for (long i = 0; i < width * channels; i++) line[2 * channels + i] = 0.75f * near[i] + 0.25f * far[i];
        repeat_border(line, channels, width);
        channels == 1 ? double_line(line, to, wide, 1) : double_line(line, to, wide, channels);
    }
}
