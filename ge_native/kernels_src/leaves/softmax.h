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

/* log(1 + x). The second term is what rounding took from the sum. */
INLINE vec log_above_one(vec x) {
    vec sum = 1 + x;
    return vec_log(sum) + (x - (sum - 1)) / sum;
}

/* The maxima, whose weight is 1, are counted apart from the rest: a sum close to 1 would round
 * away all that its logarithm depends on. */
typedef struct {
    vec maxima, rest;
} Weights;

INLINE void add_weights(Weights *weights, vec difference) {
    weights->maxima += zero_unless(difference == 0, vec_set(1));
    weights->rest += zero_unless(difference != 0, softmax_weight(difference));
}

INLINE Weights weigh(const float *x, int64_t length, float max) {
    Weights weights = {0};
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES) add_weights(&weights, vec_load(x + i) - max);
    if (i < length)
        add_weights(&weights,
                    keep_first(vec_load_part(x + i, length - i) - max, length - i, -INFINITY));
    return weights;
}

INLINE void subtract_both(const float *x, int64_t length, float max, float log_sum, float *y) {
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES) vec_store(y + i, vec_load(x + i) - max - log_sum);
    if (i < length)
        vec_store_part(y + i, vec_load_part(x + i, length - i) - max - log_sum, length - i);
}

static void log_softmax_long_row(const float *x, int64_t length, float *y) {
    float max = row_max(x, length)[0];
    double maxima = 0, rest = 0;
    for (int64_t i = 0; i < length; i += SUM_PIECE) {
        Weights weights = weigh(x + i, min64(SUM_PIECE, length - i), max);
        maxima += sum_lanes(weights.maxima)[0];
        rest += sum_lanes(weights.rest)[0];
    }
    subtract_both(x, length, max, log1pf((float)(maxima - 1 + rest)), y);
}

/* Up to LANES rows, whose totals share a vector. */
static void log_softmax_group(const float *x, int64_t rows, int64_t length, float *y) {
    vec max = reduce_runs(REDUCE_MAX, x, rows, length), maxima[LANES], rest[LANES];
    EACH(r, LANES) maxima[r] = rest[r] = vec_zero();
    for (int64_t r = 0; r < rows; r++) {
        Weights weights = weigh(x + r * length, length, max[r]);
        maxima[r] = weights.maxima;
        rest[r] = weights.rest;
    }
    vec log_sum =
        log_above_one(combine_each(REDUCE_SUM, maxima) - 1 + combine_each(REDUCE_SUM, rest));
    for (int64_t r = 0; r < rows; r++)
        subtract_both(x + r * length, length, max[r], log_sum[r], y + r * length);
}

static void log_softmax_rows(const float *x, int64_t rows, int64_t length, float *y) {
    if (length > SUM_PIECE / 2) {
        for (; rows; rows--, x += length, y += length) log_softmax_long_row(x, length, y);
        return;
    }
    for (int64_t r = 0; r < rows; r += LANES)
        log_softmax_group(x + r * length, min64(LANES, rows - r), length, y + r * length);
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
        log_softmax_rows(x, rows, length, y);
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

INLINE vec load_scores(const float *x, int64_t count, const bool padded) {
    return padded ? keep_first(load_first(x, count), count, -INFINITY) : load_first(x, count);
}

/* A vector every `stride` elements, up to `end`. It has `lanes` columns, or if it is `packed`,
 * as many rows of them as fill it. */
INLINE void softmax_lanes(const float *x, int64_t end, int64_t stride, int64_t lanes,
                          const bool packed, bool log, float *y) {
    vec max = vec_set(-INFINITY), rest = vec_zero(), lost = vec_zero();
    mask maxima = {0};
    for (int64_t i = 0; i < end; i += stride)
        max = vec_max(load_scores(x + i, packed ? end - i : lanes, packed), max);
    EACH_HALVING(distance)
        if (packed && distance >= lanes) max = vec_max(max, vec_swap(max, distance));
    for (int64_t i = 0; i < end; i += stride) {
        int64_t count = packed ? end - i : lanes;
        vec difference = load_scores(x + i, count, packed) - max;
        vec weight = softmax_weight(difference);
        vec term = zero_unless(difference != 0, weight) - lost, next = rest + term;
        lost = (next - rest) - term; /* compensated summation */
        rest = next;
        maxima -= difference == 0; /* true is -1 */
        store_first(y + i, log ? difference : weight, count);
    }
    EACH_HALVING(distance) {
        if (!packed || distance < lanes) continue;
        rest += vec_swap(rest, distance);
        maxima += (mask)vec_swap((vec)maxima, distance);
    }
    vec excess = __builtin_convertvector(maxima - 1, vec) + rest;
    vec norm = log ? log_above_one(excess) : 1 / (1 + excess);
    for (int64_t i = 0; i < end; i += stride) {
        int64_t count = packed ? end - i : lanes;
        vec value = load_first(y + i, count);
        store_first(y + i, log ? value - norm : value * norm, count);
    }
}

static void softmax_columns(const float *x, int64_t length, int64_t stride, int64_t cols, bool log,
                            float *y) {
    if (cols == stride && cols < LANES && !(cols & (cols - 1)) && length >= LANES) {
        softmax_lanes(x, length * cols, LANES, cols, true, log, y);
        return;
    }
    for (int64_t col = 0; col < cols; col += LANES)
        softmax_lanes(x + col, length * stride, stride, cols - col, false, log, y + col);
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
