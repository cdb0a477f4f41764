/* Exact products on x86 without VNNI, which adds each two products of bytes in 16 bits.
 *
 * A pair of weights is large if that sum could saturate with the largest levels that it meets. Few
 * trained ones are. Quads that have a large pair take two steps, with one weight of each pair in
 * each. Where those are many, both operands are widened to 16 bits instead. A row or two repay
 * neither, and are multiplied a nibble at a time. */

enum {
    NIBBLE_ROWS = 2,
    NIBBLE_STEPS = 8, /* whose sums fit 16 bits */
    MIN_WIDENED_ROWS = 8,
    WIDENED_FROM = 6, /* one large pair in this many steps */
    ALIKE_PANELS = 8, /* where the first needs a slower way, the rest take it untested */
};

INLINE bits vec_accumulate_short_quads(bits sum, bits a, bits b) {
    return (bits)vec_accumulate_shorts((pairs)sum, pair_sums(a, b));
}

static void find_peaks(const IntegerProduct *p, uint8_t *peaks) {
    for (int64_t k = 0; k < p->depth; k += CACHE_LINE) {
        bits most[PANEL_VECS] = {0};
        for (int64_t row = 0; row < p->rows; row++) {
            const uint8_t *a = p->a + row * p->depth + k;
            EACH(v, PANEL_VECS) most[v] = max_bytes(most[v], load_quads(a + v * sizeof(bits)));
        }
        memcpy(peaks + k, most, CACHE_LINE);
    }
}

/* Weights of opposite signs never saturate, and others do so first at the peaks. */
INLINE bool has_large_pair(const bits quads[PANEL_VECS], bits peaks) {
    pairs sizes = {0};
    EACH(v, PANEL_VECS) sizes |= short_sizes(pair_sums(peaks, quads[v])) + 1;
    return any_negative_short(sizes);
}

/* Copies a panel into the room as steps that cannot saturate. Returns the count of second ones. */
static int64_t split_large_pairs(const int8_t *b, int64_t steps, IntegerRoom *room) {
    int64_t count = 0;
    for (int64_t step = 0; step < steps; step++, b += QUAD_ROW) {
        bits quads[PANEL_VECS];
        EACH(v, PANEL_VECS) quads[v] = load_quads(b + v * sizeof(bits));
        if (__builtin_expect(has_large_pair(quads, repeat_word(room->peaks + step * QUAD)), 0)) {
            EACH(v, PANEL_VECS) {
                store_quads(room->second[count] + v * sizeof(bits),
                            quads[v] & ~(uint32_t)EVEN_BYTES);
                quads[v] &= EVEN_BYTES;
            }
            room->depths[count++] = (int32_t)(step * QUAD);
        }
        EACH(v, PANEL_VECS) store_quads(room->first[step] + v * sizeof(bits), quads[v]);
    }
    return count;
}

/* Two words for each quad: its even and its odd bytes as int16, or its low and its high nibbles. */
INLINE void split_levels(const IntegerProduct *p, int64_t steps, const bool nibbles,
                         uint32_t *restrict wide) {
    const uint32_t kept = nibbles ? LOW_NIBBLES : EVEN_BYTES;
    for (int64_t row = 0; row < p->rows; row++, wide += 2 * steps) {
        const uint8_t *a = p->a + row * p->depth;
        for (int64_t step = 0; step < steps; step++) {
            uint32_t quad;
            memcpy(&quad, a + step * QUAD, sizeof quad);
            wide[2 * step] = quad & kept;
            wide[2 * step + 1] = quad >> (nibbles ? 4 : 8) & kept;
        }
    }
}

static void widen_quads(const int8_t *b, int64_t steps, IntegerRoom *room) {
    for (int64_t step = 0; step < steps; step++, b += QUAD_ROW)
        EACH(v, PANEL_VECS) {
            bits quads = load_quads(b + v * sizeof(bits));
            EACH(odd, 2)
                store_quads(room->wide_b[2 * step + odd] + v * sizeof(bits),
                            (bits)signed_bytes(quads, odd));
        }
}

INLINE void widened_tile(IntegerStrip *strip, int64_t row, const int rows) {
    int64_t words = 2 * ceil_div(strip->product->depth, QUAD), ahead_step = strip->ahead_step;
    const uint32_t *a = strip->room->wide_a + row * words;
    const int8_t *b = strip->room->wide_b[0];
    uintptr_t ahead = strip->ahead;
    bits sums[PAIR_ROWS][PANEL_VECS];
    begin_tile(strip, sums, rows, row);
    for (const uint32_t *end = a + words; a < end; a += 2, b += 2 * QUAD_ROW) {
        OPAQUE(a);
        __builtin_prefetch((const void *)ahead, 0, 2);
        ahead += ahead_step;
        EACH(odd, 2) pair_step(sums, rows, a + odd, words, b + odd * QUAD_ROW);
    }
    strip->ahead = ahead;
    end_tile(strip, sums, rows, row, rows == PAIR_ROWS);
}

static __attribute__((noinline)) void widened_strip(IntegerStrip *strip, int64_t rows) {
    int64_t row = 0;
    for (; row + PAIR_ROWS <= rows; row += PAIR_ROWS) widened_tile(strip, row, PAIR_ROWS);
    EACH(rest, PAIR_ROWS)
        if (rest && row + rest == rows) widened_tile(strip, row, rest);
}

INLINE void add_nibbles(bits sums[NIBBLE_ROWS][PANEL_VECS], const int rows, const uint32_t *a,
                        int64_t a_stride, const int8_t *b, int64_t steps, uintptr_t ahead) {
    bits shorts[NIBBLE_ROWS][2][PANEL_VECS] = {0};
    EACH(step, NIBBLE_STEPS) {
        if (step >= steps) break;
        bits right[PANEL_VECS];
        __builtin_prefetch((const void *)(ahead + step * QUAD_ROW), 0, 2);
        EACH(v, PANEL_VECS) right[v] = load_quads(b + step * QUAD_ROW + v * sizeof(bits));
        EACH(r, rows)
            EACH(high, 2) {
                bits left = repeat_word(a + r * a_stride + 2 * step + high), *to = shorts[r][high];
                EACH(v, PANEL_VECS) to[v] = vec_accumulate_short_quads(to[v], left, right[v]);
            }
    }
    EACH(r, rows)
        EACH(v, PANEL_VECS)
            sums[r][v] += vec_sum_pairs(shorts[r][0][v]) + (vec_sum_pairs(shorts[r][1][v]) << 4);
}

INLINE void nibble_tile(const IntegerStrip *strip, const int rows) {
    int64_t steps = ceil_div(strip->product->depth, QUAD), step = 0;
    const uint32_t *a = strip->room->wide_a;
    bits sums[NIBBLE_ROWS][PANEL_VECS];
    begin_tile(strip, sums, rows, 0);
    for (; step + NIBBLE_STEPS <= steps; step += NIBBLE_STEPS)
        add_nibbles(sums, rows, a + 2 * step, 2 * steps, strip->b + step * QUAD_ROW, NIBBLE_STEPS,
                    strip->ahead + step * QUAD_ROW);
    if (step < steps)
        add_nibbles(sums, rows, a + 2 * step, 2 * steps, strip->b + step * QUAD_ROW, steps - step,
                    strip->ahead + step * QUAD_ROW);
    end_tile(strip, sums, rows, 0, false);
}

static __attribute__((noinline)) void nibble_strip(const IntegerStrip *strip, int64_t rows) {
    EACH(fewer, NIBBLE_ROWS)
        if (rows == fewer + 1) nibble_tile(strip, fewer + 1);
}
