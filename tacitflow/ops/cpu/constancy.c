// The equations of constancy.py, on N x H x W grey images.
#include "image.h"

enum { MARGIN = 2 };

// The four pixels around each lane's place along one axis, and their shares in a cubic B-spline.
INLINE void cubic(vec place, long length, mask at[4], vec shares[4]) {
    place = within(place, -2, length + 1);
    vec before = real(whole(place + 2)) - 2, t = place - before, s = 1 - t;
    shares[0] = s * s * s * (1.f / 6), shares[1] = (0.5f * t - 1) * t * t + 2.f / 3;
    shares[2] = (0.5f * s - 1) * s * s + 2.f / 3, shares[3] = t * t * t * (1.f / 6);
    UNROLLED for (long k = 0; k < 4; k++) at[k] = whole(within(before + (float)(k - 1), 0, length - 1));
}

// Where no lane's four columns meet the border, each lane blends its rows four pixels at a time.
INLINE vec read_cubic(const float *image, long width, const mask columns[4], const vec across[4], const mask rows[4],
                      const vec down[4]) {
    vec sum = {0};
    if (any(columns[3] - columns[0] < 3)) {
        for (long k = 0; k < 16; k++)
            sum += down[k / 4] * across[k % 4] * gather(image, rows[k / 4] * (int)width + columns[k % 4]);
        return sum;
    }
    struct {
        mask at[4];
        vec share[4];
    } lines;
    UNROLLED for (long k = 0; k < 4; k++) lines.at[k] = rows[k] * (int)width + columns[0], lines.share[k] = down[k];
    KEEP_IN_MEMORY(lines);
    vec taps[4], dealt[4];
    quad blends[LANES];
    UNROLLED for (long i = 0; i < LANES; i++) {
        quad blend = {0};
        UNROLLED for (long k = 0; k < 4; k++) blend += lines.share[k][i] * *(const quad *)(image + lines.at[k][i]);
        blends[i] = blend;
    }
    UNROLLED for (long k = 0; k < 4; k++) taps[k] = joined(blends + k * LANES / 4);
    UNROLLED for (long k = 0; k < 2; k++) unzip(taps[2 * k], taps[2 * k + 1], dealt + k, dealt + 2 + k);
    UNROLLED for (long k = 0; k < 2; k++) unzip(dealt[2 * k], dealt[2 * k + 1], taps + k, taps + 2 + k);
    UNROLLED for (long k = 0; k < 4; k++) sum += across[k] * taps[k];
    return sum;
}

// `work` is N x 2 x H x (W + 2 MARGIN): the mean of `grey` and the warped `other`, and their difference.
INLINE void warp_row(const float *grey, const float *other, const float *flow, float *work, long n, long y, long height,
                     long width) {
    long plane = height * width, pitch = width + 2 * MARGIN;
    float *mean = work + (2 * n * height + y) * pitch + MARGIN, *gap = mean + height * pitch;
    for (long x = 0, left = width; left > 0; x += LANES, left -= LANES) {
        const float *u = flow + 2 * n * plane + y * width + x;
        mask columns[4], rows[4];
        vec across[4], down[4], ours = load(grey + n * plane + y * width + x, left);
        cubic(lane_numbers() + (float)x + load(u, left), width, columns, across);
        cubic((float)y + load(u + plane, left), height, rows, down);
        vec theirs = read_cubic(other + n * plane, width, columns, across, rows, down);
        store(mean + x, (ours + theirs) / 2, left), store(gap + x, theirs - ours, left);
    }
    for (long k = 1; k <= MARGIN; k++)
        mean[-k] = mean[0], gap[-k] = gap[0], mean[width - 1 + k] = mean[width - 1],
        gap[width - 1 + k] = gap[width - 1];
}

INLINE void equations_row(const float *work, const float *flow, float *out, long n, long y, long height, long width,
                          float faint, float slack) {
    long plane = height * width, pitch = width + 2 * MARGIN, rows[5];
    for (long k = 0; k < 5; k++) rows[k] = most(least(y + k - 2, height - 1), 0) * pitch;
    for (long x = 0, left = width; left > 0; x += LANES, left -= LANES) {
        const float *mean = work + 2 * n * height * pitch + MARGIN + x, *gap = mean + height * pitch;
#define AT(image, dy, dx) load(image + rows[2 + dy] + dx, left)
        vec xx = (AT(mean, 0, 2) + AT(mean, 0, -2) - 2 * AT(mean, 0, 0)) / 4;
        vec yy = (AT(mean, 2, 0) + AT(mean, -2, 0) - 2 * AT(mean, 0, 0)) / 4;
        vec xy = (AT(mean, 1, 1) - AT(mean, 1, -1) - AT(mean, -1, 1) + AT(mean, -1, -1)) / 4;
        vec xt = (AT(gap, 0, 1) - AT(gap, 0, -1)) / 2, yt = (AT(gap, 1, 0) - AT(gap, -1, 0)) / 2;
        vec one = 1 / (xx * xx + xy * xy + faint * faint), two = 1 / (xy * xy + yy * yy + faint * faint);
        vec misfit = root(one * xt * xt + two * yt * yt + slack * slack);
        const float *own = flow + 2 * n * plane + y * width + x;
        vec u = lane_numbers() + (float)x + load(own, left), v = (float)y + load(own + plane, left);
        mask inside = lands_inside(u, v, height, width);
        one = choose(inside, one / misfit, (vec){0}), two = choose(inside, two / misfit, (vec){0});
        vec terms[] = {one * xx * xx + two * xy * xy,  one * xy * xy + two * yy * yy,  one * xx * xy + two * xy * yy,
                       -one * xx * xt - two * xy * yt, -one * xy * xt - two * yy * yt, misfit};
        UNROLLED for (long k = 0; k < 6; k++) store(out + (6 * n + k) * plane + y * width + x, terms[k], left);
    }
}

// `out` is N x 6 x H x W: the equations, then the misfit.
void constancy(long threads, const float *grey, const float *other, const float *flow, float *work, float *out,
               long batch, long height, long width, float faint, float slack) {
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (long row = 0; row < batch * height; row++)
            warp_row(grey, other, flow, work, row / height, row % height, height, width);
#pragma omp for
        for (long row = 0; row < batch * height; row++)
            equations_row(work, flow, out, row / height, row % height, height, width, faint, slack);
    }
}
