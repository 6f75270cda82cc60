// Colour jitter of planar RGB frames, in place.
#include "vector.h"

enum { BRIGHTNESS, CONTRAST, SATURATION, HUE };

INLINE vec clamp(vec value) { return greater(all(0), lesser(all(1), value)); }  // NaN stays
INLINE vec grey_of(const vec *rgb) { return 0.2989f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2]; }

INLINE void load_rgb(vec *rgb, const float *frame, long pixels, long at) {
    UNROLLED for (long c = 0; c < 3; c++) rgb[c] = load(frame + c * pixels + at, pixels - at);
}

INLINE void turn_hue(vec *rgb, float turns) {
    vec r = rgb[0], g = rgb[1], b = rgb[2], value = greater(r, greater(g, b)), chroma = value - lesser(r, lesser(g, b));
    vec sextant = choose(value == r, g - b, choose(value == g, b - r + 2 * chroma, r - g + 4 * chroma));
    sextant = sextant / greater(chroma, all(1e-12f)) + 6 * (turns - __builtin_floorf(turns));
    UNROLLED for (long c = 0; c < 3; c++) {
        vec phase = sextant + (float)(5 - 2 * c);
        phase -= 6 * __builtin_convertvector(__builtin_convertvector(phase / 6, mask), vec);
        rgb[c] = value - chroma * clamp(lesser(phase, 4 - phase));
    }
}

static float mean_grey(const float *frame, long pixels) {
    double sums[LANES] = {0}, sum = 0;
    for (long at = 0; at < pixels; at += LANES) {
        vec rgb[3];
        load_rgb(rgb, frame, pixels, at);
        vec grey = grey_of(rgb);
        for (long lane = 0; lane < LANES; lane++) sums[lane] += grey[lane];
    }
    for (long lane = 0; lane < LANES; lane++) sum += sums[lane];
    return sum / pixels;
}

// `amount` is a factor or, for the hue, turns.
void jitter(long threads, float *frames, long count, long pixels, long kind, float amount) {
#pragma omp parallel for num_threads(threads)
    for (long place = 0; place < count; place++) {
        float *frame = frames + 3 * place * pixels, mean = kind == CONTRAST ? mean_grey(frame, pixels) : 0;
        for (long at = 0; at < pixels; at += LANES) {
            vec rgb[3];
            load_rgb(rgb, frame, pixels, at);
            vec base = kind == SATURATION ? grey_of(rgb) : all(mean);
            if (kind == HUE) turn_hue(rgb, amount);
            UNROLLED for (long c = 0; c < 3; c++) {
                if (kind != HUE) rgb[c] = base + amount * (rgb[c] - base);
                store(frame + c * pixels + at, clamp(rgb[c]), pixels - at);
            }
        }
    }
}
