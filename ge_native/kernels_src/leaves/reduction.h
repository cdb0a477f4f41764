/* Reductions, and layer normalisation. */

/* Long sums are made of pieces this long, whose totals add up in double precision. */
enum { SUM_PIECE = 1024 };

INLINE void reduce_pixels(const Reduction op, const Patch *patch, int64_t channel, const int vecs,
                          int64_t lanes, float divisor, float *y) {
    vec totals[4];
    EACH(v, vecs) totals[v] = vec_set(identity_of(op));
    for (int64_t row = 0; row < patch->rows; row++) {
        const float *x = patch->x + row * patch->row_stride + channel;
        for (int64_t col = 0; col < patch->cols; col++, x += patch->col_stride)
            EACH(v, vecs) totals[v] = combine(op, totals[v], load_first(x + v * LANES, lanes));
    }
    EACH(v, vecs)
        store_first(y + channel + v * LANES, op == REDUCE_SUM ? totals[v] / divisor : totals[v],
                    lanes);
}

INLINE void reduce_one_patch(const Reduction op, const Patch *patch, float divisor, float *y) {
    int64_t channel = 0, channels = patch->channels;
    for (; channel + 4 * LANES <= channels; channel += 4 * LANES)
        reduce_pixels(op, patch, channel, 4, LANES, divisor, y);
    for (; channel + LANES <= channels; channel += LANES)
        reduce_pixels(op, patch, channel, 1, LANES, divisor, y);
    if (channel < channels) reduce_pixels(op, patch, channel, 1, channels % LANES, divisor, y);
}

/* Patches that have `side` rows and columns, if that is not 0, get their loops unrolled. */
INLINE void reduce_patches(const Reduction op, Patch patch, const int side, float divisor,
                           float *y) {
    if (side) patch.rows = patch.cols = side;
    for (int64_t i = 0; i <= patch.more; i++, patch.x += patch.patch_stride, y += patch.channels)
        reduce_one_patch(op, &patch, divisor, y);
}

INLINE void reduce_patch_as(const Reduction op, const Patch *patch, float divisor, float *y) {
    int64_t side = op != REDUCE_MIN && patch->rows == patch->cols ? patch->rows : 0;
    if (side == 2)
        reduce_patches(op, *patch, 2, divisor, y);
    else if (side == 3)
        reduce_patches(op, *patch, 3, divisor, y);
    else
        reduce_patches(op, *patch, 0, divisor, y);
}

static void reduce_patch(Reduction op, const Patch *patch, float divisor, float *y) {
    switch (op) {
    case REDUCE_MAX: reduce_patch_as(REDUCE_MAX, patch, divisor, y); break;
    case REDUCE_MIN: reduce_patch_as(REDUCE_MIN, patch, divisor, y); break;
    default: reduce_patch_as(REDUCE_SUM, patch, divisor, y);
    }
}

/* The lanes of the result are still to be combined. */
INLINE vec reduce_to_lanes(const Reduction op, const float *x, int64_t length) {
    vec total = vec_set(identity_of(op));
    int64_t i = 0;
    if (length >= 4 * LANES) {
        vec totals[4] = {total, total, total, total};
        for (; i + 4 * LANES <= length; i += 4 * LANES)
            EACH(v, 4) totals[v] = combine(op, totals[v], vec_load(x + i + v * LANES));
        total = combine(op, combine(op, totals[0], totals[1]), combine(op, totals[2], totals[3]));
    }
    for (; i < length; i += LANES)
        total = combine(op, total,
                        keep_first(load_first(x + i, length - i), length - i, identity_of(op)));
    return total;
}

INLINE float reduce_run(const Reduction op, const float *x, int64_t length) {
    return combine_lanes(op, reduce_to_lanes(op, x, length))[0];
}

/* Lane i gets what combine_lanes makes of totals[i], which are lost. */
INLINE vec combine_each(const Reduction op, vec totals[LANES]) {
    EACH_HALVING(distance) {
        mask upper = (lane_numbers() & distance) != 0;
        EACH(i, LANES / 2) {
            if (i >= distance) continue;
            vec a = totals[i], b = totals[i + distance];
            totals[i] = combine(op, vec_select(upper, vec_swap(b, distance), a),
                                vec_select(upper, b, vec_swap(a, distance)));
        }
    }
    return totals[0];
}

/* Up to LANES rows, each into a lane. */
INLINE vec reduce_runs(const Reduction op, const float *x, int64_t rows, int64_t length) {
    vec totals[LANES];
    EACH(i, LANES) totals[i] = vec_zero();
    for (int64_t row = 0; row < min64(rows, LANES); row++)
        totals[row] = reduce_to_lanes(op, x + row * length, length);
    return combine_each(op, totals);
}

INLINE double sum_row(const float *x, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i += SUM_PIECE)
        sum += reduce_run(REDUCE_SUM, x + i, min64(SUM_PIECE, length - i));
    return sum;
}

static void reduce_rows(Reduction op, const float *x, int64_t rows, int64_t length, float *y) {
    for (; rows >= LANES && length <= SUM_PIECE; rows -= LANES, x += LANES * length, y += LANES) {
        vec totals = op == REDUCE_MAX   ? reduce_runs(REDUCE_MAX, x, LANES, length)
                     : op == REDUCE_MIN ? reduce_runs(REDUCE_MIN, x, LANES, length)
                                        : reduce_runs(REDUCE_SUM, x, LANES, length);
        vec_store(y, op == REDUCE_MEAN ? totals / (float)length : totals);
    }
    for (int64_t row = 0; row < rows; row++, x += length) {
        switch (op) {
        case REDUCE_MAX: y[row] = reduce_run(REDUCE_MAX, x, length); break;
        case REDUCE_MIN: y[row] = reduce_run(REDUCE_MIN, x, length); break;
        case REDUCE_MEAN: y[row] = (float)(sum_row(x, length) / (double)length); break;
        default: y[row] = (float)sum_row(x, length);
        }
    }
}

typedef struct {
    double sum, squares;
} Moments;

INLINE Moments moments_about(const float *x, int64_t length, float centre) {
    Moments moments = {0, 0};
    for (int64_t i = 0; i < length;) {
        int64_t end = min64(i + SUM_PIECE, length);
        vec sums[4] = {0}, squares[4] = {0};
        for (; i + 4 * LANES <= end; i += 4 * LANES) {
            EACH(v, 4) {
                vec d = vec_load(x + i + v * LANES) - centre;
                sums[v] += d;
                squares[v] = vec_fma(d, d, squares[v]);
            }
        }
        for (; i < end; i += LANES) {
            vec d = keep_first(load_first(x + i, end - i) - centre, end - i, 0);
            sums[0] += d;
            squares[0] = vec_fma(d, d, squares[0]);
        }
        moments.sum += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
        moments.squares += sum_lanes((squares[0] + squares[1]) + (squares[2] + squares[3]))[0];
    }
    return moments;
}

/* y = (x - centre) * scale + shift, before gamma and beta. */
typedef struct {
    float centre, scale, shift;
} Standardizer;

INLINE void normalize_lanes(const Normalization *norm, Standardizer s, const float *x, float *y,
                            int64_t i, int64_t lanes) {
    vec value = vec_fma(load_first(x + i, lanes) - s.centre, vec_set(s.scale), vec_set(s.shift));
    if (norm->gamma) value *= load_first(norm->gamma + i, lanes);
    if (norm->beta) value += load_first(norm->beta + i, lanes);
    store_first(y + i, value, lanes);
}

static void layer_norm(const Normalization *shared, const float *x, int64_t rows, int64_t length,
                       float *y) {
    const Normalization norm = *shared;
    /* Each pass covers a few rows, so that one row's latencies hide behind the others' work. */
    enum { GROUP = 4 };
    double share = 1 / (double)length;
    for (; rows > 0; rows -= GROUP) {
        Standardizer group[GROUP];
        int64_t count = min64(rows, GROUP);
        for (int64_t r = 0; r < count; r++)
            group[r].centre = norm.rms ? 0 : (float)(sum_row(x + r * length, length) * share);
        for (int64_t r = 0; r < count; r++) {
            /* The mean of the deviations is what rounding lost of a large mean. */
            Moments moments = moments_about(x + r * length, length, group[r].centre);
            double mean = norm.rms ? 0 : moments.sum * share;
            float variance = (float)(moments.squares * share - mean * mean);
            group[r].scale = 1 / sqrtf((variance < 0 ? 0 : variance) + norm.epsilon);
            group[r].shift = (float)-mean * group[r].scale;
        }
        for (int64_t r = 0; r < count; r++, x += length, y += length) {
            int64_t i = 0;
            for (; i + LANES <= length; i += LANES)
                normalize_lanes(&norm, group[r], x, y, i, LANES);
            if (i < length) normalize_lanes(&norm, group[r], x, y, i, length % LANES);
        }
    }
}

INLINE void add_deviations(const float *x, int64_t stride, const int rows, int64_t lanes,
                           const float *centres, float *sums, float *squares) {
    vec centre = load_first(centres, lanes), sum = vec_zero(), square = vec_zero();
    EACH(row, rows) {
        vec deviation = load_first(x + row * stride, lanes) - centre;
        sum += deviation;
        square = vec_fma(deviation, deviation, square);
    }
    store_first(sums, load_first(sums, lanes) + sum, lanes);
    store_first(squares, load_first(squares, lanes) + square, lanes);
}

INLINE void add_band(const float *x, int64_t stride, const int rows, int64_t count,
                     const float *centres, float *sums, float *squares) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        add_deviations(x + i, stride, rows, LANES, centres + i, sums + i, squares + i);
    if (i < count)
        add_deviations(x + i, stride, rows, count % LANES, centres + i, sums + i, squares + i);
}

static void sum_deviations(const float *x, int64_t stride, int64_t rows, int64_t count,
                           const float *centres, float *sums, float *squares) {
    enum { BAND = 8 };
    memset(sums, 0, count * sizeof *sums);
    memset(squares, 0, count * sizeof *squares);
    for (; rows >= BAND; rows -= BAND, x += BAND * stride)
        add_band(x, stride, BAND, count, centres, sums, squares);
    for (; rows; rows--, x += stride) add_band(x, stride, 1, count, centres, sums, squares);
}

static void add_to_sums(const float *restrict x, int64_t count, double *restrict sums,
                        float *restrict y) {
    for (int64_t i = 0; i < count; i++) y[i] = (float)(sums[i] += x[i]);
}
