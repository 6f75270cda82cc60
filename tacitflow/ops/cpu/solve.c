// The system and the sweeps of relax.c in one, where no gradient is wanted, so that only the last sweep need be kept.
#include "relax.h"

// In the scratch, a row of pixels is one line for each of these. Whole planes would often share their cache sets.
enum { INVERSE = 0, FORCE = 3, ACROSS = 5, BELOW = 6, STEPS = 7, LINES = 11 };
enum { CACHE_LINE = 16, CACHED = 60000 };  // floats; the latter fit well into a core's own cache

// An odd number of cache lines, with zeros at the end.
INLINE long pitch_of(long width) { return ((width / CACHE_LINE + 1) | 1) * CACHE_LINE; }

// A row of zeros lies before and after each sample.
long solve_size(long batch, long height, long width) { return (batch * (height + 1) + 1) * LINES * pitch_of(width); }

#define AT(line) (*(vec *)(line + x))

// The row holds its links, and the factors of its equations in place of the first force. `up` leads to the row above.
INLINE void assemble(float *row, long pitch, const float *equations, const float *diffs, long plane, long up,
                     float damping, long x, long left) {
    vec beside = AT(row + ACROSS * pitch - 1), across = AT(row + ACROSS * pitch), below = AT(row + BELOW * pitch);
    vec above = AT(row + (BELOW - LINES) * pitch), total = damping + across + below + beside + above, terms[5];
    UNROLLED for (long k = 0; k < 5; k++) terms[k] = AT(row + FORCE * pitch) * load(equations + k * plane + x, left);
    vec xx = terms[0] + total, yy = terms[1] + total, xy = terms[2], scale = 1 / (xx * yy - xy * xy);
    vec inverse[] = {scale * yy, scale * xx, -scale * xy};
    UNROLLED for (long k = 0; k < 3; k++) store(row + (INVERSE + k) * pitch + x, inverse[k], left);
    UNROLLED for (long c = 0; c < 2; c++) {
        const float *sideways = diffs + c * plane + x, *downward = sideways + 2 * plane;
        vec own = load(sideways, left), both[] = {{0}, own};
        vec before = x ? load(sideways - 1, left) : *(vec *)((float *)both + LANES - 1);
        vec pull = across * own - beside * before + below * load(downward, left) - above * load(downward + up, left);
        store(row + (FORCE + c) * pitch + x, terms[3 + c] + pull, left);
    }
}

// The two steps take turns: sweep k reads one, and overwrites the other.
static void sweep_row(float *row, long pitch, long width, long k, float omega) {
    const float *now = row + (STEPS + k % 2 * 2) * pitch;
    float *next = row + (STEPS + (k + 1) % 2 * 2) * pitch;
    for (long x = 0, down = LINES * pitch; x < width; x += LANES) {
        vec beside = AT(row + ACROSS * pitch - 1), across = AT(row + ACROSS * pitch);
        vec above = AT(row + BELOW * pitch - down), below = AT(row + BELOW * pitch), sums[2], solved[2];
        UNROLLED for (long c = 0; c < 2; c++) {
            const float *own = now + c * pitch;
            sums[c] = AT(row + (FORCE + c) * pitch) + beside * AT(own - 1) + across * AT(own + 1) +
                      above * AT(own - down) + below * AT(own + down);
        }
        UNROLLED for (long c = 0; c < 2; c++) solved[c] =
            AT(row + (INVERSE + c) * pitch) * sums[c] + AT(row + (INVERSE + 2) * pitch) * sums[!c];
        UNROLLED for (long c = 0; c < 2; c++) AT(next + c * pitch) =
            (1 - omega) * AT(next + c * pitch) + omega * solved[c];
    }
}

// Several sweeps go down a band together, each a row behind the last, so that they find their rows in the cache. Each
// stays a row further from the next band, and the triangles that this leaves are filled in afterwards.
void solve(long threads, const float *equations, const float *weights, const float *diffs, const float *omegas,
           float *scratch, float *step, long sweeps, long batch, long height, long width, float stiffness, float flat,
           float damping) {
    long pitch = pitch_of(width), down = LINES * pitch, rows = batch * height, bands = least(threads, rows);
    long together = most(least(CACHED / down, rows / bands / 4), 1), plane = height * width;
#define OWN(row) (scratch + ((row) + (row) / height + 1) * down)
    for (long n = 0; n <= batch; n++) memset(scratch + n * (height + 1) * down, 0, 4 * down);
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (long row = 0; row < rows; row++) {
            float *own = memset(OWN(row), 0, 4 * down);
            weigh_row(weights, diffs, own + FORCE * pitch, own + ACROSS * pitch, pitch, row, height, width, stiffness,
                      flat);
        }
#pragma omp for
        for (long row = 0; row < rows; row++) {
            float *own = OWN(row);
            const float *terms = ROW_OF(equations, 5), *diff = ROW_OF(diffs, 4);
            for (long x = 0, up = row % height ? -width : 0; x < width; x += LANES)
                ON_VECTOR(assemble, width - x, own, pitch, terms, diff, plane, up, damping, x);
        }
        for (long first = 0; first < sweeps; first += together) {
            long count = least(together, sweeps - first);
#pragma omp for
            for (long band = 0; band < bands; band++) {
                long start = rows * band / bands, end = rows * (band + 1) / bands;
                for (long front = start; front < end + count; front++)
                    for (long k = 0, row = front; k < count; k++, row--)
                        if (row >= start + k * (band > 0) && row < end - k * (end < rows))
                            sweep_row(OWN(row), pitch, width, first + k, omegas[first + k]);
            }
#pragma omp for
            for (long band = 1; band < bands; band++)
                for (long k = 1, edge = rows * band / bands; k < count; k++)
                    for (long row = edge - k; row < edge + k; row++)
                        sweep_row(OWN(row), pitch, width, first + k, omegas[first + k]);
        }
#pragma omp for nowait
        for (long row = 0; row < rows; row++)
            for (long c = 0; c < 2; c++)
                memcpy(ROW_OF(step, 2) + c * plane, OWN(row) + (STEPS + sweeps % 2 * 2 + c) * pitch, 4 * width);
    }
}
