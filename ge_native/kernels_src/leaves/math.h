/* Elementary functions. The polynomials are minimax fits, highest power first. */

#define LOG2_E 1.44269504f
#define LN2_HIGH 0.693359375f /* has so few bits that its multiples are exact */
#define LN2_LOW -2.12194440e-4f
/* Adding this rounds to an integer n, and leaves n + 127, a float's exponent field, in the low bits. */
#define ROUNDER (0x1.8p23f + 127)

#define POLYNOMIAL(x, ...) \
    horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE vec horner(vec x, const float *coefficients, const int count) {
    vec sum = vec_set(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = vec_fma(sum, x, vec_set(coefficients[i]));
    return sum;
}

/* 2^n from n + ROUNDER. n = -127 gives 0, and n = 128 infinity. */
INLINE vec power_of_two(vec rounded) { return (vec)((bits)rounded << 23); }

/* e^x / 2^n, for the n nearest to x / ln 2. */
INLINE vec exp_fraction(vec x, vec n) {
    vec r = vec_fma(n, vec_set(-LN2_LOW), vec_fma(n, vec_set(-LN2_HIGH), x));
    return POLYNOMIAL(r, 0.00138146104f, 0.00836871006f, 0.041668389f, 0.166665211f, 0.49999994f, 1,
                      1);
}

/* For x up to 89. Saturates a little early: to 0 below 1e-38, to infinity above 2e38. */
INLINE vec exp_saturating(vec x) {
    x = vec_max(vec_set(-88), x);
    vec rounded = vec_fma(x, vec_set(LOG2_E), vec_set(ROUNDER));
    return exp_fraction(x, rounded - ROUNDER) * power_of_two(rounded);
}

INLINE vec vec_exp(vec x) {
    x = vec_clip(x, vec_set(-105), vec_set(89));
    vec n = vec_fma(x, vec_set(LOG2_E), vec_set(ROUNDER)) - ROUNDER;
    /* 2^n comes in two factors, since it may be out of range where the result is not. */
    vec half = vec_fma(n, vec_set(0.5f), vec_set(ROUNDER)), rest = n - (half - ROUNDER) + ROUNDER;
    return exp_fraction(x, n) * power_of_two(half) * power_of_two(rest);
}

INLINE vec vec_log(vec x) {
    const int32_t sqrt_half = 0x3F3504F3;
    mask denormal = x < 0x1p-126f;
    bits shifted = (bits)vec_select(denormal, x * 0x1p23f, x) - sqrt_half;
    vec exponent = __builtin_convertvector(((mask)shifted >> 23) - (denormal & 23), vec);
    vec f = (vec)((shifted & 0x007FFFFF) + sqrt_half) - 1;
    /* log(1 + f) = 2 atanh(s) = f - s * (f - s^2 * P(s^2)) */
    vec s = f / (f + 2), square = s * s;
    vec series = square * POLYNOMIAL(square, 0.298721582f, 0.399775267f, 0.666667759f);
    vec y = vec_fma(exponent, vec_set(LN2_LOW), s * (series - f)) + f;
    y = vec_fma(exponent, vec_set(LN2_HIGH), y);
    y = vec_select(x < INFINITY, y, x);
    return vec_select(x == 0, vec_set(-INFINITY), vec_select(x < 0, vec_set(NAN), y));
}

INLINE vec vec_erf(vec x) {
    vec t = vec_min(vec_set(4), vec_abs(x)), square = t * t;
    vec near = POLYNOMIAL(square, 7.8891193e-05f, -0.000802084105f, 0.00518953521f, -0.0268544443f,
                          0.112836003f, -0.37612626f, 0.128379166f);
    vec log_erfc = POLYNOMIAL(t, 0.0001855749f, -0.00293961563f, 0.0218053516f, -0.103037432f,
                              -0.638225615f, -1.12704003f, -0.000353708921f);
    return with_sign_of(vec_select(t < 1, vec_fma(near, t, t), 1 - exp_saturating(log_erfc)), x);
}

INLINE vec vec_tanh(vec x) {
    vec t = vec_min(vec_set(10), vec_abs(x)), square = t * t;
    vec near = POLYNOMIAL(square, -0.00571703678f, 0.0206505787f, -0.0537434965f, 0.133314908f,
                          -0.333332837f);
    vec far = 1 - 2 / (exp_saturating(t + t) + 1);
    return with_sign_of(vec_select(t < 0.625f, vec_fma(near * square, t, t), far), x);
}

/* x * sigmoid(-minus_z) */
INLINE vec gated(vec x, vec minus_z) {
    return x / (1 + exp_saturating(vec_min(vec_set(89), minus_z)));
}

/* x * Phi(x), by way of a fit to log2 Phi(-|x|). */
INLINE vec vec_gelu(vec x) {
    vec t = vec_abs(x);
    vec power = POLYNOMIAL(t, 2.38916782e-05f, -0.000689538312f, 0.00782396086f, -0.0530281216f,
                           -0.459041327f, -1.15112185f, -1);
    vec rounded = power + ROUNDER, fraction = power - (rounded - ROUNDER);
    vec tail = POLYNOMIAL(fraction, 0.00132647238f, 0.00967151299f, 0.0555073358f, 0.240222424f,
                          0.693147004f, 1);
    tail = zero_unless(t < 6, (vec)((bits)tail + (((bits)rounded - 127) << 23)));
    return x * vec_select(x < 0, tail, 1 - tail);
}
