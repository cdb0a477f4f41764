/* Exact products of unsigned by signed bytes: the choice of a method for each panel. */

static void sum_levels(const IntegerProduct *p, uint32_t *sums) {
    for (int64_t row = 0; row < p->rows; row++) {
        const uint8_t *a = p->a + row * p->depth;
        uint32_t sum = 0;
        for (int64_t k = 0; k < p->depth; k++) sum += a[k];
        sums[row] = sum - p->a_zero * (uint32_t)p->depth;
    }
}

/* The tiles of one strip share the work of fetching the next panel. */
INLINE int64_t fetch_step(int64_t size, int64_t rows, int64_t tile_rows) {
    return ceil_div(size, ceil_div(rows, tile_rows));
}

INLINE void enter_panel(IntegerStrip *strip) {
    const IntegerProduct *p = strip->product;
    int64_t panel_size = quad_panel_size(p->depth);
    const int8_t *panel = p->b + strip->col / PANEL * panel_size;
    begin_strip(strip, panel);
    EACH(v, PANEL_VECS) strip->offsets[v] += LEVEL_SHIFT * load_quads(panel + v * sizeof(bits));
    strip->b = panel + QUAD_ROW;
    strip->ahead = (uintptr_t)panel + panel_size;
}

#if PAIRS_SATURATE
static void multiply_panels(IntegerStrip *strip, IntegerRoom *room) {
    const IntegerProduct *p = strip->product;
    int64_t steps = ceil_div(p->depth, QUAD);
    if (p->rows <= NIBBLE_ROWS) {
        split_levels(p, steps, true, room->wide_a);
        for (; strip->col < p->cols; strip->col += PANEL) {
            enter_panel(strip);
            nibble_strip(strip, p->rows);
        }
        return;
    }
    find_peaks(p, room->peaks);
    bool in_runs = suits_runs(p);
    if (in_runs) measure_rows(p, &room->runs);
    int64_t ahead_step = fetch_step(2 * QUAD_ROW, p->rows, in_runs ? RUN_ROWS : INTEGER_ROWS);
    int64_t widened_ahead_step = fetch_step(QUAD_ROW, p->rows, PAIR_ROWS);
    int64_t widened_until = 0, plain_until = in_runs ? 0 : p->cols; /* columns */
    for (; strip->col < p->cols; strip->col += PANEL) {
        enter_panel(strip);
        if (strip->col >= widened_until) {
            strip->second_steps = split_large_pairs(strip->b, steps, room);
            if (p->rows >= MIN_WIDENED_ROWS && strip->second_steps * WIDENED_FROM > steps) {
                if (!widened_until) split_levels(p, steps, false, room->wide_a);
                widened_until = strip->col + ALIKE_PANELS * PANEL;
            }
        }
        if (strip->col < widened_until) {
            widen_quads(strip->b, steps, room);
            strip->ahead_step = widened_ahead_step;
            widened_strip(strip, p->rows);
            continue;
        }
        strip->b = room->first[0];
        strip->ahead_step = ahead_step;
        if (strip->col < plain_until)
            integer_strip(strip, 0, p->rows);
        else if (!strip_in_runs(strip, room))
            plain_until = strip->col + ALIKE_PANELS * PANEL;
    }
}
#else
static __attribute__((noinline)) void multiply_neighbours(IntegerStrip *strip) {
    const IntegerProduct *p = strip->product;
    IntegerStrip strips[INTEGER_PANELS];
    EACH(i, INTEGER_PANELS) strips[i] = *strip;
    while (strip->col + (INTEGER_PANELS - 1) * PANEL < p->cols) {
        EACH(i, INTEGER_PANELS) {
            strips[i].col = strip->col;
            enter_panel(&strips[i]);
            strip->col += PANEL;
        }
        walk_tiles(strips, 0, p->rows, INTEGER_PANELS);
    }
}

static void multiply_panels(IntegerStrip *strip, IntegerRoom *room) {
    const IntegerProduct *p = strip->product;
    strip->ahead_step = fetch_step(2 * QUAD_ROW, p->rows, INTEGER_ROWS);
    if (INTEGER_PANELS > 1) multiply_neighbours(strip);
    for (; strip->col < p->cols; strip->col += PANEL) {
        enter_panel(strip);
        integer_strip(strip, 0, p->rows);
    }
}
#endif

static void integer_product(const IntegerProduct *p, IntegerRoom *room) {
    if (p->zeros) sum_levels(p, room->row_sums);
    multiply_panels(&(IntegerStrip){.product = p, .room = room}, room);
    activate_integers(p, 0, p->rows);
}
