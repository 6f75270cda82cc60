// The system and the sweeps of relax.py, on N x C x H x W images. The last column's and the last row's links are zero.
#include "relax.h"

// One row of one sample. At the border a neighbour is the pixel itself, and its link one of those zeros.
typedef struct {
    long width, plane, up, down;
    const float *across, *below, *above, *inverse;
} Row;

INLINE Row row_at(const float *inverse, const float *links, long row, long height, long width) {
    long n = row / height, y = row % height, plane = height * width;
    const float *across = links + 2 * n * plane + y * width;
    return (Row){.width = width,
                 .plane = plane,
                 .up = y ? -width : 0,
                 .down = y + 1 < height ? width : 0,
                 .across = across,
                 .below = across + plane,
                 .above = across + plane + (y ? -width : plane - width),
                 .inverse = inverse + 3 * n * plane + y * width};
}

INLINE float pull(Row r, const float *v, long x, long left, long right) {
    return r.across[left ? x - 1 : r.width - 1] * v[x - left] + r.across[x] * v[x + right] + r.above[x] * v[x + r.up] +
           r.below[x] * v[x + r.down];
}

// The row's ends go apart from its middle, so that the middle is one vector loop.
#define ALONG_ROW(pixel, ...)                                                        \
    pixel(r, 0, 0, width > 1, __VA_ARGS__);                                          \
    INDEPENDENT for (long x = 1; x < width - 1; x++) pixel(r, x, 1, 1, __VA_ARGS__); \
    if (width > 1) pixel(r, width - 1, 1, 0, __VA_ARGS__)

void differences(long threads, const float *image, float *out, long batch, long channels, long height, long width) {
    long sample = channels * height * width;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * channels * height; row++) {
        const float *own = image + row * width, *next = row % height + 1 < height ? own + width : own;
        float *across = out + row / (channels * height) * sample + row * width, *below = across + sample;
        for (long x = 0; x < width - 1; x++) across[x] = own[x + 1] - own[x];
        for (long x = 0; x < width; x++) below[x] = next[x] - own[x];
        across[width - 1] = 0;
    }
}

// `factor` is that of the equations. It lies where the pixel's first force goes.
INLINE void assemble(Row r, long x, long left, long right, const float *equations, const float *diffs, float *inverse,
                     float *force, float damping) {
    long p = r.plane;
    float factor = force[x], beside = r.across[left ? x - 1 : r.width - 1];
    float total = damping + r.across[x] + r.below[x] + beside + r.above[x];
    float xx = factor * equations[x] + total, yy = factor * equations[x + p] + total,
          xy = factor * equations[x + 2 * p];
    float scale = 1 / (xx * yy - xy * xy);
    inverse[x] = scale * yy, inverse[x + p] = scale * xx, inverse[x + 2 * p] = -scale * xy;
    UNROLLED for (long c = 0, at = x; c < 2; c++, at += p) force[at] =
        factor * equations[at + 3 * p] + r.across[x] * diffs[at] - beside * diffs[at - left] +
        r.below[x] * diffs[at + 2 * p] - r.above[x] * diffs[at + 2 * p + r.up];
}

void system_of(long threads, const float *equations, const float *weights, const float *diffs, float *inverse,
               float *force, float *links, long batch, long height, long width, float stiffness, float flat,
               float damping) {
    long p = height * width;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (long row = 0; row < batch * height; row++)
            weigh_row(weights, diffs, ROW_OF(force, 2), ROW_OF(links, 2), p, row, height, width, stiffness, flat);
#pragma omp for
        for (long row = 0; row < batch * height; row++) {
            Row r = row_at(inverse, links, row, height, width);
            const float *own = ROW_OF(equations, 5), *diff = ROW_OF(diffs, 4);
            float *inverted = ROW_OF(inverse, 3), *forced = ROW_OF(force, 2);
            ALONG_ROW(assemble, own, diff, inverted, forced, damping);
        }
    }
}

// The slope of `exponent_of`.
INLINE vec growth_of(vec logit) {
    vec small = exponential(-greater(logit, -logit));
    return 12 * 0.693147181f * small / ((1 + small) * (1 + small));
}

// `for_total` is scratch of one channel: the gradient of what a pixel's links add to its matrix's diagonal.
void system_backward(long threads, const float *equations, const float *weights, const float *diffs,
                     const float *inverse, const float *links, const float *of_inverse, const float *of_force,
                     const float *of_links, float *for_equations, float *for_weights, float *for_diffs,
                     float *for_total, long batch, long height, long width) {
    long p = height * width;
#define GET(image, channels, c) load(ROW_OF(image, channels) + (c) * p + x, left)
#define PUT(image, channels, c, value) store(ROW_OF(image, channels) + (c) * p + x, value, left)
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (long row = 0; row < batch * height; row++)
            for (long x = 0, left = width; left > 0; x += LANES, left -= LANES) {
                vec a = GET(inverse, 3, 0), b = GET(inverse, 3, 1), c = GET(inverse, 3, 2);
                vec ga = GET(of_inverse, 3, 0), gb = GET(of_inverse, 3, 1), gc = GET(of_inverse, 3, 2);
                vec scaled[5] = {-(ga * a * a + gc * a * c + gb * c * c), -(ga * c * c + gc * b * c + gb * b * b),
                                 -(2 * c * (ga * a + gb * b) + gc * (a * b + c * c)), GET(of_force, 2, 0),
                                 GET(of_force, 2, 1)};
                vec logit = GET(weights, 3, 0), factor = factor_from(exponent_of(logit)), sum = {0};
                UNROLLED for (long k = 0; k < 5; k++) {
                    sum += scaled[k] * GET(equations, 5, k);
                    if (for_equations) PUT(for_equations, 5, k, factor * scaled[k]);
                }
                PUT(for_weights, 3, 0, sum * factor * growth_of(logit));
                PUT(for_total, 1, 0, scaled[0] + scaled[1]);
            }
#pragma omp for
        for (long row = 0; row < batch * height; row++)
            for (long x = 0, left = width; left > 0; x += LANES, left -= LANES)
                UNROLLED for (long way = 0; way < 2; way++) {  // to the right, and downward
                    long next = way ? (row % height + 1 < height) * width : 1, count = left - !way;
                    vec link = GET(links, 2, way), sum = GET(of_links, 2, way) + GET(for_total, 1, 0);
                    sum += load(ROW_OF(for_total, 1) + x + next, count);
                    UNROLLED for (long c = 0; c < 2; c++) {
                        vec pull = GET(of_force, 2, c) - load(ROW_OF(of_force, 2) + c * p + x + next, count);
                        sum += pull * GET(diffs, 4, 2 * way + c);
                        PUT(for_diffs, 4, 2 * way + c, link * pull);
                    }
                    PUT(for_weights, 3, 1 + way, sum * link * growth_of(GET(weights, 3, 1 + way)));
                }
    }
}

INLINE void sweep(Row r, long x, long left, long right, const float *force, const float *before, const float *now,
                  float *next, float omega) {
    long p = r.plane;
    float u = force[x] + pull(r, now, x, left, right), v = force[x + p] + pull(r, now + p, x, left, right);
    next[x] = (1 - omega) * before[x] + omega * (r.inverse[x] * u + r.inverse[x + 2 * p] * v);
    next[x + p] = (1 - omega) * before[x + p] + omega * (r.inverse[x + 2 * p] * u + r.inverse[x + p] * v);
}

// `steps` has an image for each sweep, after one of zeros. Sweep k writes the one at k + 1.
void relax(long threads, const float *inverse, const float *force, const float *links, const float *omegas,
           float *steps, long sweeps, long batch, long height, long width) {
    long size = 2 * batch * height * width;
#pragma omp parallel num_threads(threads)
    for (long k = 0; k < sweeps; k++) {
#pragma omp for
        for (long row = 0; row < batch * height; row++) {
            Row r = row_at(inverse, links, row, height, width);
            long at = start_of(row, 2, height, width);
            float *now = steps + k * size + at, omega = omegas[k];
            ALONG_ROW(sweep, force + at, k ? now - size : now, now, now + size, omega);
        }
    }
}

// From the gradient of a sweep's result to that of the sum which its inverse multiplies.
INLINE void through_inverse(Row r, long x, long left, long right, const float *force, const float *now,
                            const float *grad, float *for_sum, float *for_force, float *for_inverse, float omega) {
    long p = r.plane;
    float u = force[x] + pull(r, now, x, left, right), v = force[x + p] + pull(r, now + p, x, left, right);
    float a = omega * grad[x], b = omega * grad[x + p];
    for_inverse[x] += a * u, for_inverse[x + p] += b * v, for_inverse[x + 2 * p] += a * v + b * u;
    for_force[x] += for_sum[x] = r.inverse[x] * a + r.inverse[x + 2 * p] * b;
    for_force[x + p] += for_sum[x + p] = r.inverse[x + 2 * p] * a + r.inverse[x + p] * b;
}

// `grad` holds that of the next sweep's result, and is given that of this one's start.
INLINE void through_links(Row r, long x, long left, long right, const float *now, const float *for_sum, float *grad,
                          float *for_links, float carried) {
    UNROLLED for (long p = 0, c = 0; c < 2; c++, p += r.plane) {
        const float *v = now + p, *g = for_sum + p;
        grad[x + p] = carried * grad[x + p] + pull(r, g, x, left, right);
        for_links[x] += right * (g[x] * v[x + right] + g[x + right] * v[x]);
        for_links[x + r.plane] += (r.down > 0) * (g[x] * v[x + r.down] + g[x + r.down] * v[x]);
    }
}

// `steps` holds every sweep's. `work` is three images: the result's gradient, then zeros. The rest start as zeros.
void relax_backward(long threads, const float *inverse, const float *force, const float *links, const float *omegas,
                    const float *steps, float *work, float *for_inverse, float *for_force, float *for_links,
                    long sweeps, long batch, long height, long width) {
    long size = 2 * batch * height * width;
#pragma omp parallel num_threads(threads)
    for (long k = sweeps - 1, turn = 0; k >= 0; k--, turn ^= 1)
        for (long half = 0; half < 2; half++) {
#pragma omp for
            for (long row = 0; row < batch * height; row++) {
                Row r = row_at(inverse, links, row, height, width);
                long at = start_of(row, 2, height, width), at_inverse = start_of(row, 3, height, width);
                const float *now = steps + k * size + at;
                float *grad = work + turn * size + at, *other = work + !turn * size + at, *sum = work + 2 * size + at;
                float omega = omegas[k], carried = k + 1 < sweeps ? 1 - omegas[k + 1] : 0;
                if (half) {
                    ALONG_ROW(through_links, now, sum, other, for_links + at, carried);
                } else {
                    ALONG_ROW(through_inverse, force + at, now, grad, sum, for_force + at, for_inverse + at_inverse,
                              omega);
                }
            }
        }
}
