/* Products of floats with weights that are quantised in blocks, and the rounding of floats for
 * those in blocks.h. */

/* A level is converted where it lies in its half of a word, without a shift. So each place there
 * has a sum of its own, which is scaled down at the end of a group. */
INLINE void float_row(const BlockProduct *p, const BlockRoom *room, int64_t row, int64_t col,
                      const int group, const int width) {
    const int places = 16 / width, word_rows = group * width / 32;
    int64_t groups = ceil_div(p->depth, group);
    const float *a = p->a + row * p->a_stride, *a_sum = p->sums + row * groups;
    const uint32_t *words = words_at(p, col);
    vec totals[PANEL_VECS];
    begin_totals(totals, p, row, col);
    for (const GroupGrid *grid = room->grids; grid < room->grids + groups; grid++, a_sum++) {
        vec sums[PANEL_VECS][4] = {0};
        _Pragma("GCC unroll 1") for (int k = 0; k < word_rows; k++, words += PANEL) {
            __builtin_prefetch((const void *)((uintptr_t)words + WORDS_AHEAD));
            bits levels[PANEL_VECS];
            EACH(v, PANEL_VECS) levels[v] = load_quads(words + v * LANES);
            EACH(i, 2 * places) {
                float left = *a++;
                EACH(v, PANEL_VECS) {
                    if (i == places) levels[v] >>= 16;
                    mask level = (mask)levels[v] & ((1 << width) - 1) << i % places * width;
                    sums[v][i % places] = vec_accumulate(sums[v][i % places], left,
                                                         __builtin_convertvector(level, vec));
                }
            }
        }
        EACH(v, PANEL_VECS) {
            vec sum = vec_load(grid->zeros + v * LANES) * -*a_sum;
            EACH(i, places) sum = vec_fma(sums[v][i], vec_set(1.0f / (1 << i * width)), sum);
            totals[v] = vec_fma(sum, vec_load(grid->scales + v * LANES), totals[v]);
        }
    }
    finish_totals(totals, p, row, col);
}

INLINE void multiply_rows(const BlockProduct *p, BlockRoom *room, const int group) {
    for (int64_t col = 0; col < p->cols; col += PANEL) {
        load_grids(p, col, group, room->grids);
        for (int64_t row = 0; row < p->rows; row++) {
            if (p->weights.bits == 4)
                float_row(p, room, row, col, group, 4);
            else
                float_row(p, room, row, col, group, 8);
        }
    }
    activate_totals(p);
}

static void block_rows(const BlockProduct *p, BlockRoom *room) {
    if (group_size(p->weights.block_size) == DEPTH_GROUP)
        multiply_rows(p, room, DEPTH_GROUP);
    else
        multiply_rows(p, room, SMALL_GROUP);
}

INLINE void widen_panel(const BlockProduct *p, int64_t col, const GroupGrid *grid, const int width,
                        float *panel) {
    const int each = 32 / width;
    int64_t group = group_size(p->weights.block_size);
    const uint32_t *words = words_at(p, col);
    uintptr_t ahead = TILE_COLS / PANEL * p->weights.word_rows * CACHE_LINE;
    for (int64_t k = 0; k < p->depth; grid++) {
        for (int64_t end = k + group; k < end; k += each, words += PANEL, panel += each * PANEL) {
            __builtin_prefetch((const void *)((uintptr_t)words + ahead), 0, 2);
            EACH(v, PANEL_VECS) {
                bits levels = load_quads(words + v * LANES);
                vec zero = vec_load(grid->zeros + v * LANES);
                vec scale = vec_load(grid->scales + v * LANES);
                EACH(i, each) {
                    mask level = (mask)(levels >> i * width & ((1 << width) - 1));
                    vec_store(panel + i * PANEL + v * LANES,
                              (__builtin_convertvector(level, vec) - zero) * scale);
                }
            }
        }
    }
}

static void block_product(const BlockProduct *p, BlockRoom *room) {
    int64_t panel_stride = round_up(p->depth, DEPTH_GROUP) * PANEL;
    for (int64_t first = 0; first < p->cols; first += TILE_COLS) {
        Span cols = step_from(first, TILE_COLS, p->cols);
        float *panel = room->widened;
        for (int64_t col = first; col < cols.end; col += PANEL, panel += panel_stride) {
            if (group_size(p->weights.block_size) == DEPTH_GROUP)
                load_grids(p, col, DEPTH_GROUP, room->grids);
            else
                load_grids(p, col, SMALL_GROUP, room->grids);
            if (p->weights.bits == 4)
                widen_panel(p, col, room->grids, 4, panel);
            else
                widen_panel(p, col, room->grids, 8, panel);
        }
        product(&(Product){
            .a = p->a,
            .b = room->widened,
            .c = p->c + first,
            .rows = p->rows,
            .cols = span_size(cols),
            .depth = p->depth,
            .a_stride = p->a_stride,
            .b_stride = PANEL,
            .panel_stride = panel_stride,
            .c_stride = p->c_stride,
            .accumulate = p->first_depth > 0,
            .epilogue = epilogue_at(&p->epilogue, first, first),
        });
    }
}

INLINE float sum_of(const float *x, int64_t count) {
    vec sum = vec_load(x);
    for (int64_t i = LANES; i < count; i += LANES) sum += vec_load(x + i);
    return sum_lanes(sum)[0];
}

static void sum_groups(const float *x, int64_t count, int64_t group, float *sums) {
    for (int64_t k = 0; k < count; k += group) *sums++ = sum_of(x + k, group);
}

/* Adding 1.5 * 2^23 leaves a whole number in the low bits. */
INLINE void round_group(const float *x, const int group, vec peak, ByteGroup *y) {
    union {
        float values[DEPTH_GROUP];
        uint32_t words[DEPTH_GROUP];
    } shifted;
    vec inverse = 127 / peak, sum = vec_zero();
    EACH(v, group / LANES) {
        vec level = vec_round(vec_load(x + v * LANES) * inverse);
        vec_store(shifted.values + v * LANES, level + 0x1.8p23f);
        sum += level;
    }
    /* Unrolled, the two halves would be put together a byte at a time. */
#pragma GCC unroll 1
    for (int k = 0; k < group; k += SMALL_GROUP)
        EACH(i, SMALL_GROUP)
            y->levels[k + i] = (int8_t)shifted.words[k + i / 8 * 8 + i % 4 * 2 + i % 8 / 4];
    y->scale = peak[0] / 127;
    y->minus_sum = -sum_lanes(sum)[0];
}

static void round_groups(const float *x, int64_t count, int64_t group, int64_t run, ByteGroup *y) {
    for (int64_t begin = 0; begin < count; begin += run) {
        int64_t end = min64(begin + run, count);
        vec peaks = vec_set(0x1p-100f); /* a NaN is dropped here, but reaches its group's sum */
        for (int64_t k = begin; k < end; k += LANES)
            peaks = vec_max(vec_abs(vec_load(x + k)), peaks);
        vec peak = max_lanes(peaks);
        for (int64_t k = begin; k < end; k += group, y += BYTE_ROWS) {
            if (group == DEPTH_GROUP)
                round_group(x + k, DEPTH_GROUP, peak, y);
            else
                round_group(x + k, SMALL_GROUP, peak, y);
        }
    }
}
