// The mean over a square, of channels-last images. Outside is zero or, if it `repeats`, the border. Along each axis,
// the `middle` pixel counts so many times.
#include "vector.h"

// `line` has `radius` pixels more at both ends.
INLINE void mean_row(const float *restrict image, float *restrict line, float *restrict out, long y, long channels,
                     long height, long width, long repeats, float middle, long radius) {
    long length = width * channels, margin = radius * channels, side = 2 * radius + 1, rows[side];
    float shares[side], total = side - 1 + middle;
    for (long k = 0; k < side; k++) {
        long inside = most(least(y + k - radius, height - 1), 0);
        rows[k] = inside * length, shares[k] = repeats || inside == y + k - radius ? 1 / (total * total) : 0;
    }
    shares[radius] *= middle;
    for (long i = 0; i < length; i += LANES) {
        vec sum = {0};
        for (long k = 0; k < side; k++) sum += shares[k] * load(image + rows[k] + i, length - i);
        store(line + i, sum, length - i);
    }
    for (long i = 0; i < margin; i++)
        line[-1 - i] = repeats ? line[channels - 1 - i] : 0,
                  line[length + i] = repeats ? line[length + i - channels] : 0;
    for (long i = 0; i < length; i += LANES) {
        vec sum = {0};
        for (long k = 0; k < side; k++)
            sum += (k == radius ? middle : 1) * load(line + i + k * channels - margin, length - i);
        store(out + i, sum, length - i);
    }
}

// `lines` holds one line for each thread.
void box_mean(long threads, const float *image, float *mean, float *lines, long batch, long channels, long height,
              long width, long radius, long repeats, float middle) {
    long length = width * channels, margin = radius * channels;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * height; row++) {
        float *line = lines + omp_get_thread_num() * (length + 2 * margin) + margin, *out = mean + row * length;
        long y = row % height;
        const float *own = image + (row - y) * length;
        radius == 1   ? mean_row(own, line, out, y, channels, height, width, repeats, middle, 1)
        : radius == 4 ? mean_row(own, line, out, y, channels, height, width, repeats, middle, 4)
                      : mean_row(own, line, out, y, channels, height, width, repeats, middle, radius);
    }
}
