/* Softmax. Maxima may drop a NaN, since it spoils its row through the sum anyway. */

/* Each pass covers a few short rows, so that one row's latencies hide behind the others' work. */
enum { SOFTMAX_GROUP = 8 };

/* Weights below e^-70 count as 0, so that neither they nor their products are denormal. */
INLINE void softmax_weights(vec *differences, const int count) {
    mask negligible[BATCH];
    EACH(i, count) negligible[i] = differences[i] < -70;
    exp2_batch(differences, count, LOG2_E);
    EACH(i, count) differences[i] = zero_unless(~negligible[i], differences[i]);
}

INLINE vec softmax_weight(vec difference) {
    softmax_weights(&difference, 1);
    return difference;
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

/* y = exp(x - max). Gives the sum. */
INLINE float sum_weights(const float *x, int64_t length, vec max, float *y) {
    vec sum = vec_zero();
    int64_t i = 0;
    for (; i + BATCH * LANES <= length; i += BATCH * LANES) {
        vec weights[BATCH];
        EACH(v, BATCH) weights[v] = vec_load(x + i + v * LANES) - max;
        softmax_weights(weights, BATCH);
        EACH(v, BATCH) vec_store(y + i + v * LANES, weights[v]);
        sum += (weights[0] + weights[1]) + (weights[2] + weights[3]);
    }
    for (; i < length; i += LANES) {
        vec weight = softmax_weight(load_first(x + i, length - i) - max);
        store_first(y + i, weight, length - i);
        sum += keep_first(weight, length - i, 0);
    }
    return sum_lanes(sum)[0];
}

INLINE float sum_long_weights(const float *x, int64_t length, vec max, float *y) {
    if (length <= SUM_PIECE) return sum_weights(x, length, max, y);
    double sum = 0;
    for (int64_t i = 0; i < length; i += SUM_PIECE)
        sum += sum_weights(x + i, min64(SUM_PIECE, length - i), max, y + i);
    return (float)sum;
}

INLINE void scale_row(float *x, int64_t count, float factor) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) vec_store(x + i, vec_load(x + i) * factor);
    if (i < count) vec_store_part(x + i, vec_load_part(x + i, count - i) * factor, count - i);
}

static void scale(float *x, int64_t count, float factor) { scale_row(x, count, factor); }

static void keep_where(float *restrict x, const uint8_t *restrict kept, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits; /* a mask, where a choice would keep compilers from using vectors */
        memcpy(&bits, x + i, sizeof bits);
        bits &= -(uint32_t)(kept[i] != 0);
        memcpy(x + i, &bits, sizeof bits);
    }
}

/* The maxima, whose weight is 1, are counted apart from the rest: a sum close to 1 would round
 * away all that its logarithm depends on. */
static void log_softmax_row(const float *x, int64_t length, float *y) {
    vec max = row_max(x, length);
    double maxima = 0, rest = 0;
    for (int64_t i = 0; i < length;) {
        vec ones = vec_zero(), others = vec_zero();
        for (int64_t end = min64(i + SUM_PIECE, length); i < end; i += LANES) {
            vec difference = keep_first(load_first(x + i, end - i) - max, end - i, -INFINITY);
            ones += zero_unless(difference == 0, vec_set(1));
            others += zero_unless(difference != 0, softmax_weight(difference));
        }
        maxima += sum_lanes(ones)[0];
        rest += sum_lanes(others)[0];
    }
    float log_sum = log1pf((float)(maxima - 1 + rest));
    for (int64_t i = 0; i < length; i += LANES)
        store_first(y + i, load_first(x + i, length - i) - max - log_sum, length - i);
}

/* Rows of `vecs` vectors, the last of which has `lanes` elements, in whole groups. */
INLINE void softmax_short_rows(const float *x, int64_t rows, const int vecs, int64_t lanes,
                               float *y) {
    int64_t length = (vecs - 1) * LANES + lanes;
    for (; rows; rows -= SOFTMAX_GROUP, x += SOFTMAX_GROUP * length, y += SOFTMAX_GROUP * length) {
        vec values[SOFTMAX_GROUP * 2], totals[SOFTMAX_GROUP];
        EACH(r, SOFTMAX_GROUP) {
            vec *row = values + r * vecs;
            row[0] = vecs > 1 ? vec_load(x + r * length) : vec_zero();
            row[vecs - 1] =
                keep_first(load_first(x + (r + 1) * length - lanes, lanes), lanes, -INFINITY);
            totals[r] = vec_max(row[0], row[vecs - 1]);
        }
        EACH_HALVING(distance)
            EACH(r, SOFTMAX_GROUP) totals[r] = vec_max(totals[r], vec_swap(totals[r], distance));
        EACH(i, SOFTMAX_GROUP * vecs) values[i] -= totals[i / vecs];
        EACH(i, SOFTMAX_GROUP * vecs / BATCH) softmax_weights(values + i * BATCH, BATCH);
        EACH(r, SOFTMAX_GROUP) totals[r] = vecs > 1 ? values[2 * r] + values[2 * r + 1] : values[r];
        EACH_HALVING(distance)
            EACH(r, SOFTMAX_GROUP) totals[r] += vec_swap(totals[r], distance);
        EACH(r, SOFTMAX_GROUP) {
            vec factor = 1 / totals[r];
            EACH(v, vecs)
                store_first(y + r * length + v * LANES, values[r * vecs + v] * factor,
                            v < vecs - 1 ? LANES : lanes);
        }
    }
}

static void softmax_rows(const float *x, int64_t rows, int64_t length, bool log, float *y) {
    if (log) {
        for (int64_t r = 0; r < rows; r++) log_softmax_row(x + r * length, length, y + r * length);
        return;
    }
    int64_t done = length <= 2 * LANES ? rows - rows % SOFTMAX_GROUP : 0;
    if (length == 2 * LANES)
        softmax_short_rows(x, done, 2, LANES, y);
    else if (length > LANES)
        softmax_short_rows(x, done, 2, length % LANES, y);
    else
        softmax_short_rows(x, done, 1, length, y);

    int64_t group = length <= SUM_PIECE / 2 ? SOFTMAX_GROUP : 1;
    for (int64_t row = done; row < rows; row += group) {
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
    vec max = vec_set(-INFINITY), rest = vec_zero(), lost = vec_zero();
    mask maxima = {0};
    for (int64_t i = 0; i < length; i++) max = vec_max(load_first(x + i * stride, lanes), max);
    for (int64_t i = 0; i < length; i++) {
        vec difference = load_first(x + i * stride, lanes) - max;
        vec weight = softmax_weight(difference);
        vec term = zero_unless(difference != 0, weight) - lost, next = rest + term;
        lost = (next - rest) - term; /* compensated summation */
        rest = next;
        maxima -= difference == 0; /* true is -1 */
        store_first(y + i * stride, log ? difference : weight, lanes);
    }
    vec excess = __builtin_convertvector(maxima - 1, vec) + rest, sum = 1 + excess;
    /* The second term is what rounding took from the sum. */
    vec norm = log ? vec_log(sum) + (excess - (sum - 1)) / sum : 1 / sum;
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

INLINE vec adjust_lanes(float *scores, int64_t i, int64_t lanes, float scale, const float *added) {
    vec score = vec_fma(load_first(scores + i, lanes), vec_set(scale),
                        added ? load_first(added + i, lanes) : vec_zero());
    score = keep_first(score, lanes, -INFINITY);
    vec_store(scores + i, score);
    return score;
}

/* Applies scale and mask, pads the row with -inf to whole vectors, and gives its maximum. */
INLINE float adjust_scores(float *scores, int64_t length, float scale, const float *added) {
    vec max = vec_set(-INFINITY);
    int64_t i = 0;
    for (; i + BATCH * LANES <= length; i += BATCH * LANES) {
        vec batch[BATCH];
        EACH(v, BATCH) batch[v] = adjust_lanes(scores, i + v * LANES, LANES, scale, added);
        max = vec_max(vec_max(vec_max(batch[0], batch[1]), vec_max(batch[2], batch[3])), max);
    }
    for (; i < length; i += LANES)
        max = vec_max(adjust_lanes(scores, i, length - i, scale, added), max);
    return max_lanes(max)[0];
}

static void softmax_piece(float *scores, int64_t stride, int64_t rows, int64_t length, float scale,
                          const float *added, int64_t added_stride, RunningSoftmax *states) {
    /* Short pieces of a mask's long rows escape the hardware's prefetcher. */
    bool is_far = added && added_stride > 2 * length;
    for (int64_t first = 0; first < rows; first += SOFTMAX_GROUP) {
        int64_t end = min64(first + SOFTMAX_GROUP, rows);
        float maxima[SOFTMAX_GROUP];
        for (int64_t r = first; r < end; r++)
            maxima[r - first] = adjust_scores(scores + r * stride, length, scale,
                                              offset_or_null(added, r * added_stride));
        for (int64_t r = first; r < end; r++) {
            RunningSoftmax *state = &states[r];
            float *row = scores + r * stride;
            for (int64_t i = 0; is_far && r + SOFTMAX_GROUP < rows && i < length; i += PANEL)
                __builtin_prefetch(added + (r + SOFTMAX_GROUP) * added_stride + i, 0, 2);
            float max = maxima[r - first] > state->max ? maxima[r - first] : state->max;
            /* While all scores are -inf their weights are 0, as they will be after a finite one. */
            vec base = vec_set(max == -INFINITY ? 0 : max);
            state->rescale = state->sum == 0 ? 0 : softmax_weight(state->max - base)[0];
            state->sum =
                state->sum * state->rescale + sum_weights(row, round_up(length, LANES), base, row);
            state->max = max;
        }
    }
}
