// Testing and mixing the flows that neighbours offer, as in candidates.py. Rows are worked through a vector at a time.
#include "image.h"

enum { MOST = 32, LOOKS = 4, PLANES = 3 + LOOKS };  // the planes are u, v, trust and the looks

// The planes have a margin all round. `table` has a row for each candidate: near y, x, far y, x, and their shares.
typedef struct {
    long count, height, width, margin, pitch, plane, near[MOST], far[MOST];
    float of_near[MOST], of_far[MOST];
} Plan;

INLINE Plan plan(const float *table, long count, long height, long width, long margin) {
    Plan p = {count, height, width, margin, width + 2 * margin, (height + 2 * margin) * (width + 2 * margin)};
    for (long k = 0; k < count; k++, table += 6) {
        p.near[k] = table[0] * p.pitch + table[1], p.far[k] = table[2] * p.pitch + table[3];
        p.of_near[k] = table[4], p.of_far[k] = table[5];
    }
    return p;
}

INLINE long padded(const Plan *p, long planes, long n, long y, long x) {
    return n * planes * p->plane + (y + p->margin) * p->pitch + x + p->margin;
}

INLINE long unpadded(const Plan *p, long planes, long n, long y, long x) {
    return (n * planes * p->height + y) * p->width + x;
}

INLINE vec offered(const Plan *p, const float *here, long k, long left) {
    vec near = p->of_near[k] * load(here + p->near[k], left);
    if (p->of_far[k]) near += p->of_far[k] * load(here + p->far[k], left);
    return near;
}

// The x and y within the image that a candidate leads to from each lane's pixel.
INLINE void end_of(const Plan *p, const float *flow, long k, long y, long x, vec end[2]) {
    end[0] = within(lane_numbers() + (float)x + offered(p, flow, k, p->width - x), 0, p->width - 1);
    end[1] = within((float)y + offered(p, flow + p->plane, k, p->width - x), 0, p->height - 1);
}

// The number of the pixel above and left of an end, and the way on.
typedef struct {
    mask pixel;
    vec right, down;
} Landing;

INLINE Landing land(const Plan *p, const vec end[2]) {
    mask column = whole(within(end[0], 0, most(p->width - 2, 0))),
         row = whole(within(end[1], 0, most(p->height - 2, 0)));
    return (Landing){row * (int)p->width + column, end[0] - real(column), end[1] - real(row)};
}

INLINE vec read_between(const float *from, long across, long below, float right, float down, long left) {
    vec a = load(from, left), b = load(from + across, left);
    vec c = load(from + below, left), d = load(from + below + across, left);
    a += right * (b - a), c += right * (d - c);
    return a + down * (c - a);
}

// Each lane's own features times the other's at a place between pixels, or with `between` unset at a pixel.
INLINE vec products_at(const float *ours, const float *other, const Landing *at, long between, long across, long below,
                       long channels) {
    const int *pixels = (const int *)&at->pixel;
    const float *right = (const float *)&at->right, *down = (const float *)&at->down;
    vec sums[LANES];
    UNROLLED for (long i = 0; i < LANES; i++) {
        const float *from = other + pixels[i] * channels;
        sums[i] = (vec){0};
        for (long c = 0; c < channels; c += LANES)
            sums[i] += *(vec *)(ours + i * round_up(channels, LANES) + c) *
                       (between ? read_between(from + c, across, below, right[i], down[i], channels - c)
                                : load(from + c, channels - c));
    }
    return sum_each(sums);
}

// Linearly, between the values at -1, 0 and 1.
INLINE vec between_three(vec place, const vec values[3]) {
    return values[1] + greater(place, -place) * (choose(place > 0, values[2], values[0]) - values[1]);
}

// With a constant number of channels, the loops over them unroll. Where the flow is smooth, all candidates lead among
// the 3 x 3 pixels around the first one's end, so they only interpolate those nine products.
INLINE void probe_row(const Plan *p, const float *own, const float *other, const float *flow, float *products, long n,
                      long y, long channels) {
    long width = p->width, across = (width > 1) * channels, below = (p->height > 1) * width * channels;
    long pitch = round_up(channels, LANES), shared = p->count > 4 && width > 2 && p->height > 2;
    own += unpadded(p, 1, n, y, 0) * channels, other += unpadded(p, 1, n, 0, 0) * channels;
    for (long x = 0; x < width; x += LANES) {
        float ours[LANES * pitch] __attribute__((aligned(64)));
        for (long i = 0; i < LANES; i++)
            for (long c = 0; c < channels; c += LANES)
                *(vec *)(ours + i * pitch + c) = load(own + least(x + i, width - 1) * channels + c, channels - c);
        vec ends[MOST][2], middle[2], nine[3][3];
        for (long k = 0; k < p->count; k++) end_of(p, flow + padded(p, 2, n, y, x), k, y, x, ends[k]);
        if (shared) {
            middle[0] = real(whole(within(ends[0][0] + 0.5f, 1, width - 2)));
            middle[1] = real(whole(within(ends[0][1] + 0.5f, 1, p->height - 2)));
            Landing at = {whole(middle[1]) * (int)width + whole(middle[0])};
            KEEP_IN_MEMORY(at);
            ROLLED for (long k = 0; k < 9; k++) nine[k / 3][k % 3] =
                products_at(ours, other + (k / 3 - 1) * below + (k % 3 - 1) * across, &at, 0, 0, 0, channels);
        }
        float *to = products + unpadded(p, p->count, n, y, x);
        Landing landings[MOST];
        long others[MOST], count = 0;
        for (long k = 0; k < p->count; k++) {
            others[count] = k;
            if (shared) {
                vec u = ends[k][0] - middle[0], v = ends[k][1] - middle[1], rows[3];
                UNROLLED for (long j = 0; j < 3; j++) rows[j] = between_three(u, nine[j]);
                store(to + k * p->height * width, between_three(v, rows), width - x);
                count += any(greater(u * u, v * v) > 1);
            } else {
                count++;
            }
        }
        for (long j = 0; j < count; j++) landings[j] = land(p, ends[others[j]]);
        for (long j = 0; j < count; j++)
            store(to + others[j] * p->height * width,
                  products_at(ours, other, landings + j, 1, across, below, channels), width - x);
    }
}

// `own` and `other` are channels last. `flow` has the margin, and `products` a plane for each candidate.
void probe(long threads, const float *own, const float *other, const float *flow, const float *table, float *products,
           long count, long margin, long batch, long channels, long height, long width) {
    Plan p = plan(table, count, height, width, margin);
#pragma omp parallel for collapse(2) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long y = 0; y < height; y++)
            channels == 16 ? probe_row(&p, own, other, flow, products, n, y, 16)
                           : probe_row(&p, own, other, flow, products, n, y, channels);
}

INLINE void probe_row_backward(const Plan *p, const float *grad, const float *other, const float *own,
                               const float *flow, float *for_own, float *for_other, long n, long y, long channels) {
    long width = p->width, across = (width > 1) * channels, below = (p->height > 1) * width * channels;
    for (long x = 0; x < width; x += LANES)
        for (long k = 0; k < p->count; k++) {
            vec end[2];
            end_of(p, flow + padded(p, 2, n, y, x), k, y, x, end);
            Landing at = land(p, end);
            const float *g = grad + unpadded(p, p->count, n, y, x) + k * p->height * width;
            for (long i = 0; i < least(LANES, width - x); i++)
                for (long c = 0, left = channels; left > 0; c += LANES, left -= LANES) {
                    long here = unpadded(p, 1, n, y, x + i) * channels + c;
                    long there = (unpadded(p, 1, n, 0, 0) + at.pixel[i]) * channels + c;
                    float right = at.right[i], down = at.down[i], *to = for_other + there;
                    add_to(for_own + here, g[i] * read_between(other + there, across, below, right, down, left), left);
                    vec pull = g[i] * load(own + here, left), lower = down * pull, upper = pull - lower;
                    add_to(to, upper - right * upper, left), add_to(to + across, right * upper, left);
                    add_to(to + below, lower - right * lower, left), add_to(to + below + across, right * lower, left);
                }
        }
}

// Both gradients start as zeros. Each sample's are added up by one thread, so in one order.
void probe_backward(long threads, const float *grad, const float *own, const float *other, const float *flow,
                    const float *table, float *for_own, float *for_other, long count, long margin, long batch,
                    long channels, long height, long width) {
    Plan p = plan(table, count, height, width, margin);
#pragma omp parallel for num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long y = 0; y < height; y++)
            channels == 16 ? probe_row_backward(&p, grad, other, own, flow, for_own, for_other, n, y, 16)
                           : probe_row_backward(&p, grad, other, own, flow, for_own, for_other, n, y, channels);
}

// `line` has a zero before its first pixel.
static void test_row(const float *restrict tests, const float *restrict logits, const float *restrict weights,
                     float *restrict line, float *restrict out, long y, long height, long width) {
    const float *above = y ? tests - width : line + width, *below = y + 1 < height ? tests + width : line + width;
    for (long x = 0; x < width; x++) line[x] = above[x] + tests[x] + below[x];
    for (long x = 0; x < width; x++) out[x] = 2 * logits[x] + weights[x] * (line[x - 1] + line[x] + line[x + 1]);
}

// `images` are the logits, which are planar, and the weight of the tests. `lines` holds four for each thread.
void with_tests(long threads, const Image *images, const float *tests, float *out, float *lines, long batch,
                long height, long width, float gain) {
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < batch * height; row++) {
        long n = row / height, y = row % height;
        float *weights = lines + omp_get_thread_num() * 4 * width, *line = weights + width + 1;
        for (long x = 0; x < width; x += LANES) {
            vec value = read_span(images + 1, 0, (Span){n, y, x, width - x});
            vec soft = greater((vec){0}, value) + logarithm(1 + exponential(lesser(-value, value)));
            store(weights + x, 2 * gain / 9 * soft, width - x);
        }
        memset(line - 1, 0, 4 * (2 * width + 1));  // and a row of zeros after it
        for (long k = 0; k < images->channels; k++) {
            long at = ((n * images->channels + k) * height + y) * width;
            test_row(tests + at, pixel_at(images, n, y, 0) + k * images->channel, weights, line, out + at, y, height,
                     width);
        }
    }
}

INLINE vec unlike(const Plan *p, const float *here, long k, long plane, long left) {
    return load(here + plane * p->plane + p->near[k], left) - load(here + plane * p->plane, left);
}

// The candidates' shares, and the flow that they give.
INLINE void weigh(const Plan *p, const float *here, const float *logits, vec shares[MOST], vec mixed[2], long left) {
    vec top = (vec){0} - 1e30f, total = {0};
    for (long k = 0; k < p->count; k++) {
        vec logit = load(logits + k * p->height * p->width, left) + load(here + 2 * p->plane + p->near[k], left);
        UNROLLED for (long c = 3; c < PLANES; c++) logit -= unlike(p, here, k, c, left) * unlike(p, here, k, c, left);
        shares[k] = logit, top = greater(top, logit);
    }
    for (long k = 0; k < p->count; k++) total += shares[k] = exponential(greater((vec){0} - 40, shares[k] - top));
    total = 1 / total, mixed[0] = mixed[1] = (vec){0};
    for (long k = 0; k < p->count; k++) {
        shares[k] *= total;
        UNROLLED for (long c = 0; c < 2; c++) mixed[c] += shares[k] * offered(p, here + c * p->plane, k, left);
    }
}

void choose_among(long threads, const float *planes, const float *logits, const float *table, float *flow, long count,
                  long margin, long batch, long height, long width) {
    Plan p = plan(table, count, height, width, margin);
#pragma omp parallel for collapse(2) num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long y = 0; y < height; y++)
            for (long x = 0; x < width; x += LANES) {
                vec shares[MOST], mixed[2];
                ON_VECTOR(weigh, width - x, &p, planes + padded(&p, PLANES, n, y, x),
                          logits + unpadded(&p, count, n, y, x), shares, mixed);
                for (long c = 0; c < 2; c++)
                    store(flow + unpadded(&p, 2, n, y, x) + c * height * width, mixed[c], width - x);
            }
}

// `for_planes` starts as zeros.
void choose_among_backward(long threads, const float *grad, const float *planes, const float *logits,
                           const float *table, float *for_planes, float *for_logits, long count, long margin,
                           long batch, long height, long width) {
    Plan p = plan(table, count, height, width, margin);
#pragma omp parallel for num_threads(threads)
    for (long n = 0; n < batch; n++)
        for (long y = 0; y < height; y++)
            for (long x = 0, left = width; left > 0; x += LANES, left -= LANES) {
                long at = padded(&p, PLANES, n, y, x), first = unpadded(&p, count, n, y, x);
                const float *here = planes + at, *given = grad + unpadded(&p, 2, n, y, x);
                vec shares[MOST], mixed[2], own[PLANES] = {0};
                vec g[2] = {load(given, left), load(given + height * width, left)};
                weigh(&p, here, logits + first, shares, mixed, left);
                for (long k = 0; k < count; k++) {
                    float *near = for_planes + at + p.near[k], *far = for_planes + at + p.far[k];
                    vec pull = {0};
                    UNROLLED for (long c = 0; c < 2; c++) {
                        pull += shares[k] * g[c] * (offered(&p, here + c * p.plane, k, left) - mixed[c]);
                        add_to(near + c * p.plane, p.of_near[k] * shares[k] * g[c], left);
                        if (p.of_far[k]) add_to(far + c * p.plane, p.of_far[k] * shares[k] * g[c], left);
                    }
                    store(for_logits + first + k * height * width, pull, left), add_to(near + 2 * p.plane, pull, left);
                    UNROLLED for (long c = 3; c < PLANES; c++) {
                        vec apart = 2 * pull * unlike(&p, here, k, c, left);
                        add_to(near + c * p.plane, -apart, left), own[c] += apart;
                    }
                }
                UNROLLED for (long c = 3; c < PLANES; c++) add_to(for_planes + at + c * p.plane, own[c], left);
            }
}
