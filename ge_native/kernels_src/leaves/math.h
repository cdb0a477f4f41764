/* Elementary functions. The polynomials are minimax fits, highest power first. */

#define LOG2_E 1.44269504f
#define LN2_HIGH 0.693359375f /* has so few bits that its multiples are exact */
#define LN2_LOW -2.12194440e-4f
/* Adding this rounds to an integer n, and leaves n + 127, a float's exponent field, in the low
 * bits. */
#define ROUNDER (0x1.8p23f + 127)

#define POLYNOMIAL(x, ...)                                                                         \
    horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE vec horner(vec x, const float *coefficients, const int count) {
    vec sum = vec_set(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = vec_fma(sum, x, vec_set(coefficients[i]));
    return sum;
}

/* A polynomial is a long chain of dependent steps, and cores look too few instructions ahead to
 * overlap several. So the hottest functions work on up to BATCH vectors in place, step by step. */
enum { BATCH = 4 };

INLINE void horner_batch(vec *x, const int count, const float *coefficients, const int terms) {
    vec sums[BATCH];
    EACH(i, count) sums[i] = vec_set(coefficients[0]);
    EACH(term, terms - 1)
        EACH(i, count) sums[i] = vec_fma(sums[i], x[i], vec_set(coefficients[term + 1]));
    EACH(i, count) x[i] = sums[i];
}

/* 2^n from n + ROUNDER. n = -127 gives 0, and n = 128 infinity. */
INLINE vec power_of_two(vec rounded) { return (vec)((bits)rounded << 23); }

/* x = e^x / 2^n, for the n nearest to x / ln 2, which is left in `rounded` as n + ROUNDER. */
INLINE void exp_fractions(vec *x, vec *rounded, const int count) {
    static const float coefficients[] = {
        0.00138146104f, 0.00836871006f, 0.041668389f, 0.166665211f, 0.49999994f, 1, 1};
    EACH(i, count) rounded[i] = x[i] * LOG2_E + ROUNDER;
    EACH(i, count) x[i] -= (rounded[i] - ROUNDER) * LN2_HIGH;
    EACH(i, count) x[i] -= (rounded[i] - ROUNDER) * LN2_LOW;
    horner_batch(x, count, coefficients, 7);
}

/* For x from -88 to 89. Saturates a little early: to 0 below 1e-38, to infinity above 2e38. */
INLINE void exp_batch(vec *x, const int count) {
    vec rounded[BATCH];
    exp_fractions(x, rounded, count);
    EACH(i, count) x[i] *= power_of_two(rounded[i]);
}

INLINE vec exp_in_range(vec x) {
    exp_batch(&x, 1);
    return x;
}

/* x = 2^(x * factor), for powers from -127 to 128. Cheaper than exp_batch, and as good near 0. */
INLINE void exp2_batch(vec *x, const int count, float factor) {
    static const float coefficients[] = {0.00132647238f, 0.00967151299f, 0.0555073358f,
                                         0.240222424f,   0.693147004f,   1};
    vec rounded[BATCH];
    EACH(i, count) rounded[i] = x[i] * factor + ROUNDER;
    EACH(i, count) x[i] = x[i] * factor + (ROUNDER - rounded[i]);
    horner_batch(x, count, coefficients, 6);
    EACH(i, count) x[i] *= power_of_two(rounded[i]);
}

INLINE vec vec_exp(vec x) {
    x = vec_clip(x, vec_set(-105), vec_set(89));
    vec rounded;
    exp_fractions(&x, &rounded, 1);
    vec n = rounded - ROUNDER;
    /* 2^n comes in two factors, since it may be out of range where the result is not. */
    vec half = vec_fma(n, vec_set(0.5f), vec_set(ROUNDER)), rest = n - (half - ROUNDER) + ROUNDER;
    return x * power_of_two(half) * power_of_two(rest);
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
    return with_sign_of(vec_select(t < 1, vec_fma(near, t, t), 1 - exp_in_range(log_erfc)), x);
}

/* From the nearest of the angles 0, pi / 4 and pi / 2, the rest has a tangent of at most 0.42. */
INLINE vec vec_atan(vec x) {
    vec t = vec_abs(x), one = vec_set(1);
    mask steep = t > 2.41421356f, flat = t <= 0.41421356f;
    vec r = vec_select(steep, -one, vec_select(flat, t, t - 1)) /
            vec_select(steep, t, vec_select(flat, one, t + 1));
    vec square = r * r, eighths = zero_unless(~flat, vec_select(steep, one + one, one));
    vec series = POLYNOMIAL(square, -0.0608308762f, 0.105958641f, -0.142438307f, 0.199984878f,
                            -0.333333164f);
    return with_sign_of(vec_fma(eighths, vec_set((float)M_PI_4), vec_fma(series * square, r, r)),
                        x);
}

/* quarters * pi / 2 + factor * asin(s), where s is t, or if `steep` the root of (1 - t) / 2. */
INLINE vec from_arcsine(vec t, mask steep, vec quarters, vec factor) {
    const float high = (float)M_PI_2, low = (float)(M_PI_2 - (float)M_PI_2);
    vec square = vec_select(steep, 0.5f - 0.5f * t, t * t);
    vec lead = factor * vec_select(steep, vec_sqrt(square), t);
    vec series = POLYNOMIAL(square, 0.0421663262f, 0.0241795052f, 0.0454703793f, 0.0749529749f,
                            0.166667521f);
    return vec_fma(quarters, vec_set(high), lead) + vec_fma(lead * square, series, quarters * low);
}

INLINE vec vec_asin(vec x) {
    vec t = vec_abs(x), one = vec_set(1);
    mask steep = t > 0.5f;
    vec factor = vec_select(steep, vec_set(-2), one);
    return with_sign_of(from_arcsine(t, steep, zero_unless(steep, one), factor), x);
}

INLINE vec vec_acos(vec x) {
    vec t = vec_abs(x), one = vec_set(1), sign = with_sign_of(one, x);
    mask steep = t > 0.5f;
    vec factor = vec_select(steep, sign + sign, -sign);
    return from_arcsine(t, steep, one - zero_unless(steep, sign), factor);
}

/* g / (g + 2) for g = e^(2 |x|) - 1, which is found without subtracting nearly equal numbers. */
INLINE void tanh_batch(vec *x, const int count) {
    static const float coefficients[] = {0.000153952526f, 0.00133907003f, 0.00961826276f,
                                         0.055503577f,    0.240226492f,   0.693147182f};
    vec fraction[BATCH], series[BATCH], rounded[BATCH];
    EACH(i, count) fraction[i] = vec_min(vec_set(10), vec_abs(x[i]));
    EACH(i, count) rounded[i] = fraction[i] * (2 * LOG2_E) + ROUNDER;
    EACH(i, count) series[i] = fraction[i] = fraction[i] * (2 * LOG2_E) + (ROUNDER - rounded[i]);
    horner_batch(series, count, coefficients, 6); /* (2^f - 1) / f */
    EACH(i, count) {
        vec power = power_of_two(rounded[i]);
        vec growth = vec_fma(fraction[i] * power, series[i], power - 1);
        x[i] = with_sign_of(growth / (growth + 2), x[i]);
    }
}

/* Beyond this, an argument of shifted_sine loses too much when multiples of pi are taken off. */
#define SINE_LIMIT 0x1p19f

/* sin(x + shift * pi), for a shift of 0 or 1/2. Branch-free, so that loops over it vectorise. */
INLINE float shifted_sine(float x, const double shift) {
    const double rounder = 0x1.8p52, pi_high = 0x1.921FB544p1, pi_low = 0x1.0B4611A626331p-33;
    double rounded = (x * M_1_PI + shift) + rounder, turns = (rounded - rounder) - shift;
    double r = (x - turns * pi_high) - turns * pi_low, s = r * r;
    double series = 1.0 / 362880 + s * (-1.0 / 39916800 + s * (1.0 / 6227020800));
    union {
        double value;
        uint64_t bits;
    } half_turns = {rounded},
      sine = {r * (1 + s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s * series))))};
    sine.bits ^= half_turns.bits << 63;
    return (float)sine.value;
}

/* For a small y, the last bit of this tells whether the nearest whole number is odd. */
INLINE float shifted_to_whole(float y) { return y + 0x1.8p23f; }

INLINE bool is_usual_power(float x, float y) {
    bool whole = shifted_to_whole(y) - shifted_to_whole(0) == y;
    return ((x > 0) | ((x < 0) & whole)) & (fabsf(x) < INFINITY) & (fabsf(y) <= 0x1p20f);
}

/* x^y as 2^(y log2 x), in double precision, which keeps its digits through the large exponents.
 * Branch-free as well. */
INLINE float usual_power(float x, float y) {
    typedef union {
        double value;
        uint64_t bits;
    } Double;
    const Double size = {fabsf(x)}, root = {M_SQRT1_2}, one = {1}, rounder = {0x1.8p52};
    /* |x| = m * 2^e, with m between the roots of 1/2 and 2. */
    uint64_t field = (size.bits + (one.bits - root.bits)) >> 52;
    double e = (Double){.bits = rounder.bits + field}.value - (rounder.value + 1023);
    double m = (Double){.bits = size.bits + one.bits - (field << 52)}.value;
    double s = (m - 1) / (m + 1), q = s * s, qq = q * q; /* log m = 2 atanh s */
    double series =
        (1 + q * (1.0 / 3)) + qq * ((1.0 / 5 + q * (1.0 / 7)) + qq * (1.0 / 9 + q * (1.0 / 11)));
    double t = y * (e + 2 * M_LOG2E * s * series);
    Double rounded = {t + rounder.value};
    double r = (t - (rounded.value - rounder.value)) * M_LN2, rr = r * r;
    double high =
        (1.0 / 24 + r * (1.0 / 120)) + rr * ((1.0 / 720 + r * (1.0 / 5040)) + rr * (1.0 / 40320));
    double fraction = (1 + r) + rr * ((1.0 / 2 + r * (1.0 / 6)) + rr * high);
    int32_t n = (int32_t)rounded.bits;
    n = n < -200 ? -200 : n > 200 ? 200 : n;
    union {
        float value;
        uint32_t bits;
    } base = {x}, parity = {shifted_to_whole(y)},
      power = {(float)(fraction * (Double){.bits = (uint64_t)(n + 1023) << 52}.value)};
    power.bits |= base.bits & parity.bits << 31;
    return power.value;
}

/* x *= sigmoid(-minus_z), which uses up minus_z. */
INLINE void gate_batch(vec *x, vec *minus_z, const int count) {
    EACH(i, count) minus_z[i] = vec_clip(minus_z[i], vec_set(-88), vec_set(89));
    exp_batch(minus_z, count);
    EACH(i, count) x[i] /= 1 + minus_z[i];
}

/* x *= Phi(x), by way of a fit to log2 Phi(-|x|). */
INLINE void gelu_batch(vec *x, const int count) {
    static const float coefficients[] = {2.38916782e-05f,
                                         -0.000689538312f,
                                         0.00782396086f,
                                         -0.0530281216f,
                                         -0.459041327f,
                                         -1.15112185f,
                                         -1};
    vec tail[BATCH];
    EACH(i, count) tail[i] = vec_abs(x[i]);
    horner_batch(tail, count, coefficients, 7);
    exp2_batch(tail, count, 1);
    EACH(i, count) tail[i] = zero_unless(vec_abs(x[i]) < 6, tail[i]);
    EACH(i, count) x[i] *= vec_select(x[i] < 0, tail[i], 1 - tail[i]);
}
