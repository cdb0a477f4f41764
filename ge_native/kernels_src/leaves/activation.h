/* Activations, and the epilogue that ends in one. */

INLINE vec apply_activation(const ActivationKind kind, vec x, vec alpha, vec beta) {
    switch (kind) {
    case ACT_CLIP: return vec_clip(x, alpha, beta);
    case ACT_LEAKY_RELU: return vec_select(x < 0, x * alpha, x);
    case ACT_GELU: return vec_gelu(x);
    /* 1 + tanh(u) = 2 sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3) */
    case ACT_GELU_TANH: return gated(x, x * POLYNOMIAL(x * x, -0.0713548163f, -1.59576912f));
    case ACT_SIGMOID: return gated(vec_set(1), -x);
    case ACT_TANH: return vec_tanh(x);
    case ACT_SWISH: return gated(x, x * -alpha);
    case ACT_HARD_SIGMOID: return vec_clip(vec_fma(x, alpha, beta), vec_zero(), vec_set(1));
    case ACT_HARD_SWISH: return x * vec_clip(vec_fma(x, alpha, beta), vec_zero(), vec_set(1));
    default: return x;
    }
}

INLINE void activate_as(const ActivationKind kind, const Activation *activation, const float *x,
                        float *y, int64_t rows, int64_t cols, int64_t stride) {
    vec alpha = vec_set(activation->alpha), beta = vec_set(activation->beta);
    for (; rows; rows--, x += stride, y += stride) {
        int64_t i = 0;
        /* Two at a time, because the polynomials are long chains of dependent steps. */
        for (; i + 2 * LANES <= cols; i += 2 * LANES) {
            vec first = apply_activation(kind, vec_load(x + i), alpha, beta);
            vec second = apply_activation(kind, vec_load(x + i + LANES), alpha, beta);
            vec_store(y + i, first);
            vec_store(y + i + LANES, second);
        }
        for (; i < cols; i += LANES)
            store_first(y + i, apply_activation(kind, load_first(x + i, cols - i), alpha, beta),
                        cols - i);
    }
}

static __attribute__((noinline)) void activate(const Activation *activation, const float *x,
                                               float *y, int64_t rows, int64_t cols,
                                               int64_t stride) {
#define CASE(kind) \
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
