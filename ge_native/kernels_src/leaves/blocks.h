/* Products with weights that are quantised in blocks: what all instruction sets' tables share, and
 * the product with bytes. A group of the depth has one scale and one zero point in each column. */

/* A panel's scales and zero points, for each group of a pass. */
INLINE void load_grids(const BlockProduct *p, int64_t col, const int group, GroupGrid *grids) {
    const BlockWeights *w = &p->weights;
    int64_t each = w->block_size / group, first = p->first_depth / group, used = first % each;
    int64_t size = PANEL * (sizeof(float) >> w->half), step = size / PANEL_VECS;
    int64_t at = (col / PANEL * w->blocks + first / each) * size;
    const char *scales = (const char *)w->scales + at;
    const char *zeros = w->zeros ? (const char *)w->zeros + at : NULL;
    vec middle = vec_set(1 << (w->bits - 1));
    for (int64_t left = ceil_div(p->depth, group); left; left--, grids++) {
        __builtin_prefetch(scales + w->blocks * size);
        EACH(v, PANEL_VECS) {
            const void *scale = scales + v * step;
            vec_store(grids->scales + v * LANES, w->half ? vec_load_half(scale) : vec_load(scale));
            vec zero = middle;
            if (zeros) {
                const void *from = zeros + v * step;
                zero = w->half ? vec_load_half(from) : vec_load(from);
            }
            vec_store(grids->zeros + v * LANES, zero);
        }
        if (++used < each) continue;
        used = 0;
        scales += size;
        if (zeros) zeros += size;
    }
}

/* A panel's first row of words in this pass. */
INLINE const uint32_t *words_at(const BlockProduct *p, int64_t col) {
    const BlockWeights *w = &p->weights;
    return w->words + (col / PANEL * w->word_rows + p->first_depth * w->bits / 32) * PANEL;
}

INLINE void begin_totals(vec totals[PANEL_VECS], const BlockProduct *p, int64_t row, int64_t col) {
    EACH(v, PANEL_VECS) {
        int64_t at = col + v * LANES;
        bool continues = p->first_depth && at < p->cols;
        totals[v] =
            continues ? load_first(p->c + row * p->c_stride + at, p->cols - at) : vec_zero();
    }
}

INLINE void finish_totals(const vec totals[PANEL_VECS], const BlockProduct *p, int64_t row,
                          int64_t col) {
    const Epilogue *epilogue = &p->epilogue;
    vec low = clip_low(&epilogue->activation), high = clip_high(&epilogue->activation);
    EACH(v, PANEL_VECS) {
        int64_t at = col + v * LANES, lanes = p->cols - at, offset = row * p->c_stride + at;
        if (lanes <= 0) continue;
        vec y = totals[v];
        if (epilogue->bias) y += load_first(epilogue->bias + at, lanes);
        if (epilogue->residual) y += load_first(epilogue->residual + offset, lanes);
        store_first(p->c + offset, vec_clip(y, low, high), lanes);
    }
}

INLINE void activate_totals(const BlockProduct *p) {
    if (activates_later(&p->epilogue.activation))
        activate(&p->epilogue.activation, p->c, p->c, p->rows, p->cols, p->c_stride);
}

/* A group's 8 pairs of products, of at most 2 * 15 * 127 each, fit 16 bits. */
INLINE bits add_nibble_quads(bits sum, bits nibbles, bits bytes) {
#if PAIRS_SATURATE
    return vec_accumulate_short_quads(sum, nibbles, bytes);
#else
    return vec_accumulate_quads(sum, nibbles, bytes);
#endif
}

INLINE vec nibble_sums(bits sum) {
#if PAIRS_SATURATE
    sum = vec_sum_pairs(sum);
#endif
    return __builtin_convertvector((mask)sum, vec);
}

INLINE bits nibbles_of(const uint32_t *words, const int high) {
    return load_quads(words) >> 4 * high & LOW_NIBBLES;
}

/* Reads the weights where they are stored, or from the room once they have been split. */
INLINE void byte_tile(const BlockProduct *p, const BlockRoom *room, int64_t row, int64_t col,
                      const int rows, const int group, const bool split, int64_t ahead_step) {
    int64_t groups = ceil_div(p->depth, group);
    const ByteGroup *a = p->bytes + first_byte_group(row, groups);
    const uint32_t *words = split ? room->nibbles : words_at(p, col);
    uintptr_t ahead = split ? (uintptr_t)words_at(p, col) + p->weights.word_rows * CACHE_LINE +
                                  row / BYTE_ROWS * groups * ahead_step
                            : (uintptr_t)words + WORDS_AHEAD;
    vec totals[BYTE_ROWS][PANEL_VECS];
    EACH(r, rows) begin_totals(totals[r], p, row + r, col);
    for (const GroupGrid *grid = room->grids; grid < room->grids + groups; grid++) {
        bits sums[BYTE_ROWS][PANEL_VECS] = {0};
        if (split) __builtin_prefetch((const void *)ahead, 0, 2);
        EACH(k, group / QUAD) {
            if (!split && k % 2 == 0)
                __builtin_prefetch((const void *)(ahead + k / 2 * CACHE_LINE));
            bits right[PANEL_VECS];
            EACH(v, PANEL_VECS)
                right[v] = split ? load_quads(words + k * PANEL + v * LANES)
                                 : nibbles_of(words + k / 2 * PANEL + v * LANES, k % 2);
            EACH(r, rows) {
                bits left = repeat_word(a[r].levels + k * QUAD);
                EACH(v, PANEL_VECS) sums[r][v] = add_nibble_quads(sums[r][v], right[v], left);
            }
        }
        EACH(r, rows) {
            EACH(v, PANEL_VECS) {
                vec zero = vec_load(grid->zeros + v * LANES) - LEVEL_SHIFT;
                vec centered = vec_fma(zero, vec_set(a[r].minus_sum), nibble_sums(sums[r][v]));
                vec scale = vec_load(grid->scales + v * LANES) * a[r].scale;
                totals[r][v] = vec_fma(centered, scale, totals[r][v]);
            }
        }
        a += BYTE_ROWS;
        words += group / (split ? QUAD : 2 * QUAD) * PANEL;
        ahead += split ? ahead_step : group / 8 * CACHE_LINE;
    }
    EACH(r, rows) finish_totals(totals[r], p, row + r, col);
}

INLINE void multiply_bytes(const BlockProduct *p, BlockRoom *room, const int group) {
    int64_t word_rows = round_up(p->depth, group) / 8, tiles = ceil_div(p->rows, BYTE_ROWS);
    /* The tiles of one panel share the work of fetching the next. */
    int64_t ahead_step = min64(CACHE_LINE, ceil_div(group / 8 * CACHE_LINE, tiles));
    for (int64_t col = 0; col < p->cols; col += PANEL) {
        load_grids(p, col, group, room->grids);
        int64_t row = 0;
        if (p->rows >= 2 * BYTE_ROWS) {
            const uint32_t *words = words_at(p, col);
            for (int64_t k = 0; k < word_rows; k++)
                EACH(i, 2 * PANEL_VECS)
                    store_quads(
                        room->nibbles + 2 * k * PANEL + i * LANES,
                        nibbles_of(words + k * PANEL + i % PANEL_VECS * LANES, i / PANEL_VECS));
            for (; row + BYTE_ROWS <= p->rows; row += BYTE_ROWS)
                byte_tile(p, room, row, col, BYTE_ROWS, group, true, ahead_step);
        }
        for (; row + 2 <= p->rows; row += 2) byte_tile(p, room, row, col, 2, group, false, 0);
        if (row < p->rows) byte_tile(p, room, row, col, 1, group, false, 0);
    }
    activate_totals(p);
}

static void block_bytes(const BlockProduct *p, BlockRoom *room) {
    if (group_size(p->weights.block_size) == DEPTH_GROUP)
        multiply_bytes(p, room, DEPTH_GROUP);
    else
        multiply_bytes(p, room, SMALL_GROUP);
}
