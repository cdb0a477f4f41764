/* Activations, and the epilogue that ends in one. */

/* Adding 0 turns -0 into 0. */
INLINE vec round_clip(vec x, vec low, vec high) {
    return vec_min(vec_max(vec_round(x) + vec_zero(), low), high);
}

INLINE void activate_batch(const ActivationKind kind, vec *x, const int count, vec alpha,
                           vec beta) {
    vec minus_z[BATCH], zero = vec_zero(), one = vec_set(1);
    switch (kind) {
    case ACT_CLIP:
        EACH(i, count) x[i] = vec_clip(x[i], alpha, beta);
        break;
    case ACT_LEAKY_RELU:
        EACH(i, count) x[i] = vec_select(x[i] < 0, x[i] * alpha, x[i]);
        break;
    case ACT_GELU: gelu_batch(x, count); break;
    case ACT_GELU_TANH:
        /* 1 + tanh(u) = 2 sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3) */
        EACH(i, count) minus_z[i] = x[i] * POLYNOMIAL(x[i] * x[i], -0.0713548163f, -1.59576912f);
        gate_batch(x, minus_z, count);
        break;
    case ACT_SIGMOID:
        EACH(i, count) minus_z[i] = -x[i];
        EACH(i, count) x[i] = one;
        gate_batch(x, minus_z, count);
        break;
    case ACT_TANH: tanh_batch(x, count); break;
    case ACT_SWISH:
        EACH(i, count) minus_z[i] = x[i] * -alpha;
        gate_batch(x, minus_z, count);
        break;
    case ACT_HARD_SIGMOID:
        EACH(i, count) x[i] = vec_clip(vec_fma(x[i], alpha, beta), zero, one);
        break;
    case ACT_HARD_SWISH:
        EACH(i, count) x[i] *= vec_clip(vec_fma(x[i], alpha, beta), zero, one);
        break;
    case ACT_ROUND_CLIP:
        EACH(i, count) x[i] = round_clip(x[i], alpha, beta);
        break;
    default: break;
    }
}

/* Two pairs of vectors, `gap` elements apart. */
INLINE void activate_pairs(const ActivationKind kind, const float *x, float *y, int64_t gap,
                           vec alpha, vec beta) {
    vec values[BATCH];
    EACH(i, BATCH) values[i] = vec_load(x + i / 2 * gap + i % 2 * LANES);
    activate_batch(kind, values, BATCH, alpha, beta);
    EACH(i, BATCH) vec_store(y + i / 2 * gap + i % 2 * LANES, values[i]);
}

INLINE void activate_as(const ActivationKind kind, const Activation *activation, const float *x,
                        float *y, int64_t rows, int64_t cols, int64_t stride) {
    vec alpha = vec_set(activation->alpha), beta = vec_set(activation->beta);
    for (; cols == 2 * LANES && rows >= 2; rows -= 2, x += 2 * stride, y += 2 * stride)
        activate_pairs(kind, x, y, stride, alpha, beta);
    for (; rows; rows--, x += stride, y += stride) {
        int64_t i = 0;
        for (; i + BATCH * LANES <= cols; i += BATCH * LANES)
            activate_pairs(kind, x + i, y + i, 2 * LANES, alpha, beta);
        for (; i < cols; i += LANES) {
            vec value = load_first(x + i, cols - i);
            activate_batch(kind, &value, 1, alpha, beta);
            store_first(y + i, value, cols - i);
        }
    }
}

static __attribute__((noinline)) void activate(const Activation *activation, const float *x,
                                               float *y, int64_t rows, int64_t cols,
                                               int64_t stride) {
#define CASE(kind)                                                                                 \
    case kind: activate_as(kind, activation, x, y, rows, cols, stride); break
    switch (activation->kind) {
        CASE(ACT_CLIP);
        CASE(ACT_LEAKY_RELU);
        CASE(ACT_GELU);
        CASE(ACT_GELU_TANH);
        CASE(ACT_SIGMOID);
        CASE(ACT_TANH);
        CASE(ACT_SWISH);
        CASE(ACT_HARD_SIGMOID);
        CASE(ACT_HARD_SWISH);
        CASE(ACT_ROUND_CLIP);
    default: activate_as(ACT_NONE, activation, x, y, rows, cols, stride);
    }
#undef CASE
}

/* Leaves clip their sums in registers. Other activations need more registers than are left, and
 * follow while the output is still in cache. */
INLINE bool activates_later(const Activation *activation) { return activation->kind > ACT_CLIP; }

INLINE vec clip_low(const Activation *activation) {
    return vec_set(activation->kind == ACT_CLIP ? activation->alpha : -INFINITY);
}

INLINE vec clip_high(const Activation *activation) {
    return vec_set(activation->kind == ACT_CLIP ? activation->beta : INFINITY);
}
