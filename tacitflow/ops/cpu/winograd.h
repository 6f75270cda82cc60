// Winograd's F(4, 3) along one axis: four outputs of three taps from six products.
#pragma once
#include "vector.h"

static const float P = 0.625f, Q = 1.5f;  // the points are 0, +-P, +-Q and infinity; 1 and 2 would round more

// The transforms: of six inputs; to four outputs, and its transpose; of three taps, and its transpose.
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
