/* One token of linear attention, for a strip of a head's state. */

enum { STATE_VECS = STATE_COLS / LANES };

/* sums = weights . state, with each row times its factor. Two sets of sums hide their latency. */
INLINE void weigh_rows(const StateUpdate *u, const float *weights, const float *factors,
                       vec sums[STATE_VECS]) {
    vec other[STATE_VECS];
    EACH(v, STATE_VECS) sums[v] = other[v] = vec_zero();
    for (int64_t row = 0; row < u->depth; row += 2) {
        EACH(odd, 2) {
            if (row + odd == u->depth) break;
            vec weight = vec_set(weights[row + odd]), *to = odd ? other : sums;
            if (factors) weight *= factors[row + odd];
            const float *from = u->state + (row + odd) * STATE_COLS;
            EACH(v, STATE_VECS) to[v] = vec_fma(weight, vec_load(from + v * LANES), to[v]);
        }
    }
    EACH(v, STATE_VECS) sums[v] += other[v];
}

INLINE void store_answer(const StateUpdate *u, int64_t query, const vec sums[STATE_VECS]) {
    EACH(v, STATE_VECS)
        if (v * LANES < u->cols)
            store_first(u->y + query * u->y_stride + v * LANES, sums[v], u->cols - v * LANES);
}

INLINE void update_rows(const StateUpdate *u, const bool by_row) {
    vec factor = vec_set(u->decay && !by_row ? *u->decay : 1);
    vec update[STATE_VECS], sums[STATE_VECS] = {0};
    if (u->rate) weigh_rows(u, u->k, by_row ? u->decay : NULL, sums);
    EACH(v, STATE_VECS) {
        update[v] =
            v * LANES < u->cols ? load_first(u->v + v * LANES, u->cols - v * LANES) : vec_zero();
        if (u->rate) update[v] = *u->rate * (update[v] - factor * sums[v]);
        sums[v] = vec_zero();
    }
    const float *q = u->queries ? u->q : u->k; /* the first is answered on the way */
    float *row = u->state;
    for (int64_t i = 0; i < u->depth; i++, row += STATE_COLS) {
        vec key = vec_set(u->k[i]), query = vec_set(q[i]);
        if (by_row) factor = vec_set(u->decay[i]);
        EACH(v, STATE_VECS) {
            vec x = vec_fma(key, update[v], factor * vec_load(row + v * LANES));
            vec_store(row + v * LANES, x);
            sums[v] = vec_fma(query, x, sums[v]);
        }
    }
    for (int64_t query = 0; query < u->queries; query++) {
        if (query) weigh_rows(u, u->q + query * u->depth, NULL, sums);
        store_answer(u, query, sums);
    }
}

static void update_state(const StateUpdate *given) {
    const StateUpdate update = *given;
    if (update.decays_by_row)
        update_rows(&update, true);
    else
        update_rows(&update, false);
}
