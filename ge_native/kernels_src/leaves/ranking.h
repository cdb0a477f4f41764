/* Searches for the largest or smallest floats. NaN beats every number, and the first of equals
 * wins. */

/* So that the best is always the largest. */
INLINE vec oriented(vec x, bool largest) { return (vec)((bits)x ^ (largest ? 0 : 0x80000000u)); }

static int64_t count_within(const float *x, int64_t length, float bound, bool largest) {
    vec limit = oriented(vec_set(bound), largest);
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        uint32_t beyond = vec_nonzero_bits((vec) ~(oriented(vec_load(x + i), largest) <= limit));
        if (beyond) return i + __builtin_ctz(beyond);
    }
    return i;
}

INLINE uint64_t hits_among(vec values, float best) {
    return vec_nonzero_bits((vec)((values == best) | (values != values)));
}

/* It looks at 64 elements between branches, so that those of a short row are predictable. */
INLINE int64_t find_first(const float *x, int64_t length, float best) {
    for (int64_t first = 0; first < length; first += 64) {
        int64_t count = min64(64, length - first), i = 0;
        uint64_t hits = 0;
        for (; i + LANES <= count; i += LANES)
            hits |= hits_among(vec_load(x + first + i), best) << i;
        if (i < count) hits |= hits_among(vec_load_part(x + first + i, count - i), best) << i;
        if (hits) return min64(first + __builtin_ctzll(hits), length - 1);
    }
    return 0; /* another thread of the caller's has written x meanwhile */
}

static void extremes_of_rows(const float *x, int64_t rows, int64_t length, bool largest,
                             int64_t *y) {
    int64_t group = length <= SUM_PIECE / 2 ? LANES : 1; /* which stays in cache */
    for (int64_t row = 0; row < rows;) {
        int64_t count = min64(group, rows - row);
        vec best = largest ? reduce_runs(REDUCE_MAX, x, count, length)
                           : reduce_runs(REDUCE_MIN, x, count, length);
        for (int i = 0; i < count; i++, x += length) y[row++] = find_first(x, length, best[i]);
    }
}

INLINE void extremes_of_lanes(const float *x, int64_t length, int64_t stride, const int vecs,
                              int64_t lanes, bool largest, int64_t *y) {
    vec best[BATCH];
    mask places[BATCH] = {0};
    EACH(v, vecs) best[v] = vec_set(-INFINITY);
    for (int32_t i = 0; i < length; i++, x += stride) {
        EACH(v, vecs) {
            vec values = oriented(load_first(x + v * LANES, lanes), largest);
            mask better = ~(values <= best[v]) & (best[v] == best[v]);
            best[v] = vec_select(better, values, best[v]);
            places[v] = (mask)vec_select(better, (vec)((mask){0} + i), (vec)places[v]);
        }
    }
    EACH(v, vecs)
        for (int lane = 0; lane < lanes; lane++) y[v * LANES + lane] = places[v][lane];
}

static void extremes_of_columns(const float *x, int64_t length, int64_t stride, int64_t cols,
                                bool largest, int64_t *y) {
    int64_t col = 0;
    for (; col + BATCH * LANES <= cols; col += BATCH * LANES)
        extremes_of_lanes(x + col, length, stride, BATCH, LANES, largest, y + col);
    for (; col < cols; col += LANES)
        extremes_of_lanes(x + col, length, stride, 1, min64(LANES, cols - col), largest, y + col);
}
