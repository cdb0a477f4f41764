/* Softmax. Maxima may drop a NaN, since it spoils its row through the sum anyway. */

/* Each pass covers a few short rows, so that one row's latencies hide behind the others' work. */
enum { SOFTMAX_GROUP = 8 };

/* Weights below e^-70 count as 0, so that neither they nor their products are denormal. */
INLINE vec softmax_weight(vec difference) {
    vec rounded = vec_fma(difference, vec_set(LOG2_E), vec_set(ROUNDER));
    vec weight = exp_fraction(difference, rounded - ROUNDER) * power_of_two(rounded);
    return zero_unless(~(difference < -70), weight);
}

INLINE vec row_max(const float *x, int64_t length) {
    vec even = vec_set(-INFINITY), odd = even;
    int64_t i = 0;
    for (; i + 2 * LANES <= length; i += 2 * LANES) {
        even = vec_max(vec_load(x + i), even);
        odd = vec_max(vec_load(x + i + LANES), odd);
    }
    for (; i < length; i += LANES)
        even = vec_max(keep_first(load_first(x + i, length - i), length - i, -INFINITY), even);
    return max_lanes(vec_max(even, odd));
}

/* The sum of exp(x - max), in every lane. y, unless it is null, gets the terms. */
INLINE vec sum_weights(const float *x, int64_t length, vec max, float *y) {
    vec sum = vec_zero();
    int64_t i = 0;
    for (; i + 2 * LANES <= length; i += 2 * LANES) {
        vec first = softmax_weight(vec_load(x + i) - max);
        vec second = softmax_weight(vec_load(x + i + LANES) - max);
        if (y) {
            vec_store(y + i, first);
            vec_store(y + i + LANES, second);
        }
        sum += first + second;
    }
    for (; i < length; i += LANES) {
        vec weight = softmax_weight(load_first(x + i, length - i) - max);
        if (y) store_first(y + i, weight, length - i);
        sum += keep_first(weight, length - i, 0);
    }
    return sum_lanes(sum);
}

INLINE float sum_long_weights(const float *x, int64_t length, vec max, float *y) {
    if (length <= SUM_PIECE) return sum_weights(x, length, max, y)[0];
    double sum = 0;
    for (int64_t i = 0; i < length; i += SUM_PIECE)
        sum += sum_weights(x + i, min64(SUM_PIECE, length - i), max, y ? y + i : NULL)[0];
    return (float)sum;
}

INLINE void scale_row(float *x, int64_t count, float factor) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) vec_store(x + i, vec_load(x + i) * factor);
    if (i < count) vec_store_part(x + i, vec_load_part(x + i, count - i) * factor, count - i);
}

static void scale(float *x, int64_t count, float factor) { scale_row(x, count, factor); }

static void log_softmax_row(const float *x, int64_t length, float *y) {
    vec max = row_max(x, length);
    float log_sum = logf(sum_long_weights(x, length, max, NULL));
    for (int64_t i = 0; i < length; i += LANES)
        store_first(y + i, load_first(x + i, length - i) - max - log_sum, length - i);
}

static void softmax_rows(const float *x, int64_t rows, int64_t length, bool log, float *y) {
    if (log) {
        for (int64_t r = 0; r < rows; r++) log_softmax_row(x + r * length, length, y + r * length);
        return;
    }
    int64_t group = length <= SUM_PIECE / 2 ? SOFTMAX_GROUP : 1;
    for (int64_t row = 0; row < rows; row += group) {
        int64_t count = min64(group, rows - row), first = row * length;
        vec maxima[SOFTMAX_GROUP];
        float sums[SOFTMAX_GROUP];
        for (int64_t r = 0; r < count; r++) maxima[r] = row_max(x + first + r * length, length);
        for (int64_t r = 0, at = first; r < count; r++, at += length)
            sums[r] = sum_long_weights(x + at, length, maxima[r], y + at);
        for (int64_t r = 0; r < count; r++) scale_row(y + first + r * length, length, 1 / sums[r]);
    }
}

INLINE void softmax_lanes(const float *x, int64_t length, int64_t stride, int64_t lanes, bool log,
                          float *y) {
    vec max = vec_set(-INFINITY), sum = vec_zero(), lost = vec_zero();
    for (int64_t i = 0; i < length; i++) max = vec_max(load_first(x + i * stride, lanes), max);
    for (int64_t i = 0; i < length; i++) {
        vec difference = load_first(x + i * stride, lanes) - max;
        vec weight = softmax_weight(difference), term = weight - lost, next = sum + term;
        lost = (next - sum) - term; /* compensated summation */
        sum = next;
        store_first(y + i * stride, log ? difference : weight, lanes);
    }
    vec norm = log ? vec_log(sum) : 1 / sum;
    for (int64_t i = 0; i < length; i++) {
        vec value = load_first(y + i * stride, lanes);
        store_first(y + i * stride, log ? value - norm : value * norm, lanes);
    }
}

static void softmax_columns(const float *x, int64_t length, int64_t stride, int64_t cols, bool log,
                            float *y) {
    for (int64_t col = 0; col < cols; col += LANES)
        softmax_lanes(x + col, length, stride, cols - col, log, y + col);
}

/* Applies scale and mask, pads the row with -inf to whole vectors, and gives its maximum. */
INLINE float adjust_scores(float *scores, int64_t length, float scale, const float *added) {
    vec max = vec_set(-INFINITY);
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        vec score = vec_fma(vec_load(scores + i), vec_set(scale), added ? vec_load(added + i) : vec_zero());
        vec_store(scores + i, score);
        max = vec_max(score, max);
    }
    if (i < length) {
        vec score = vec_fma(vec_load_part(scores + i, length - i), vec_set(scale),
                            added ? vec_load_part(added + i, length - i) : vec_zero());
        score = keep_first(score, length - i, -INFINITY);
        vec_store(scores + i, score);
        max = vec_max(score, max);
    }
    return max_lanes(max)[0];
}

static void softmax_piece(float *scores, int64_t stride, int64_t rows, int64_t length, float scale,
                          const float *added, int64_t added_stride, RunningSoftmax *states) {
    for (int64_t first = 0; first < rows; first += SOFTMAX_GROUP) {
        int64_t end = min64(first + SOFTMAX_GROUP, rows);
        float maxima[SOFTMAX_GROUP];
        for (int64_t r = first; r < end; r++)
            maxima[r - first] = adjust_scores(scores + r * stride, length, scale,
                                              offset_or_null(added, r * added_stride));
        for (int64_t r = first; r < end; r++) {
            RunningSoftmax *state = &states[r];
            float *row = scores + r * stride;
            float max = maxima[r - first] > state->max ? maxima[r - first] : state->max;
            /* While all scores are -inf their weights are 0, as they will be after a finite one. */
            vec base = vec_set(max == -INFINITY ? 0 : max);
            state->rescale = state->sum == 0 ? 0 : softmax_weight(state->max - base)[0];
            state->sum = state->sum * state->rescale +
                         sum_weights(row, round_up(length, LANES), base, row)[0];
            state->max = max;
        }
    }
}
