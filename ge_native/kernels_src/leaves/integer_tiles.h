/* The tiles and the epilogue of exact products of unsigned by signed bytes. A lane takes four of
 * each at a time: a quad. */

#ifndef INTEGER_PANELS
#define INTEGER_PANELS 1
#endif

enum {
    EVEN_BYTES = 0x00FF00FF,
    LOW_NIBBLES = 0x0F0F0F0F,
    PAIR_ROWS = TILE_ROWS > INTEGER_ROWS ? TILE_ROWS : INTEGER_ROWS,
};

_Static_assert((int)PAIR_ROWS <= MAX_INTEGER_TILE_ROWS, "a block holds a tile");

/* The rows of a product that meet one panel. */
typedef struct {
    const IntegerProduct *product;
    const int8_t *b;
    const IntegerRoom *room;
    int64_t second_steps; /* in the room */
    uintptr_t ahead;      /* the next address to prefetch */
    int64_t ahead_step;
    int64_t col, cols;
    bits offsets[PANEL_VECS], zeros[PANEL_VECS];
    vec scale[PANEL_VECS], bias[PANEL_VECS];
} IntegerStrip;

INLINE bits load_quads(const void *p) {
    bits quads;
    memcpy(&quads, p, sizeof quads);
    return quads;
}

INLINE void store_quads(void *p, bits quads) { memcpy(p, &quads, sizeof quads); }

INLINE bits repeat_word(const void *p) {
    float word;
    memcpy(&word, p, sizeof word);
    return (bits)vec_set(word);
}

typedef bits IntegerSums[INTEGER_ROWS][PANEL_VECS];

INLINE void step_panels(IntegerSums *sums, const int rows, const int panels, const uint8_t *a,
                        int64_t a_stride, const int8_t *b, int64_t panel_size) {
    bits right[INTEGER_PANELS][PANEL_VECS];
    EACH(i, panels)
        EACH(v, PANEL_VECS) right[i][v] = load_quads(b + i * panel_size + v * sizeof(bits));
    EACH(r, rows) {
        bits left = repeat_word(a + r * a_stride);
        EACH(i, panels)
            EACH(v, PANEL_VECS)
                sums[i][r][v] = vec_accumulate_quads(sums[i][r][v], left, right[i][v]);
    }
}

INLINE void finish_integers(const IntegerStrip *strip, bits (*sums)[PANEL_VECS], const int rows,
                            int64_t row, int64_t cols, const bool rounds) {
    const IntegerProduct *p = strip->product;
    int64_t stride = p->c_stride, offset = row * stride + strip->col;
    float *c = p->c + offset;
    const float *residual = offset_or_null(p->epilogue.residual, offset);
    const Activation *activation = &p->epilogue.activation;
    vec low = rounds ? vec_set(activation->alpha) : clip_low(activation);
    vec high = rounds ? vec_set(activation->beta) : clip_high(activation);
    bool scaled = rounds || p->scale;
    EACH(r, rows) {
        EACH(v, PANEL_VECS) {
            int64_t at = r * stride + v * LANES, lanes = cols - v * LANES;
            if (lanes <= 0) continue;
            vec y = (vec)sums[r][v];
            if (scaled) {
                y = __builtin_convertvector((mask)y, vec) * strip->scale[v] + strip->bias[v];
                if (residual) y += load_first(residual + at, lanes);
                y = rounds ? round_clip(y, low, high) : vec_clip(y, low, high);
            }
            store_first(c + at, y, lanes);
        }
    }
}

INLINE void prefetch_results(const IntegerStrip *strip, const int rows, int64_t row) {
    const IntegerProduct *p = strip->product;
    EACH(r, rows) __builtin_prefetch(p->c + (row + r) * p->c_stride + strip->col);
}

INLINE void begin_tile(const IntegerStrip *strip, bits (*sums)[PANEL_VECS], const int rows,
                       int64_t row) {
    EACH(r, rows)
        EACH(v, PANEL_VECS) sums[r][v] = strip->offsets[v];
    prefetch_results(strip, rows, row);
}

INLINE void end_tile(const IntegerStrip *strip, bits (*sums)[PANEL_VECS], const int rows,
                     int64_t row, const bool is_usual) {
    const IntegerProduct *p = strip->product;
    if (p->zeros) {
        EACH(r, rows)
            EACH(v, PANEL_VECS) sums[r][v] -= strip->zeros[v] * strip->room->row_sums[row + r];
    }
    bool rounds = p->epilogue.activation.kind == ACT_ROUND_CLIP;
    if (!is_usual || strip->cols < PANEL)
        finish_integers(strip, sums, rows, row, strip->cols, rounds);
    else if (rounds)
        finish_integers(strip, sums, rows, row, PANEL, true);
    else
        finish_integers(strip, sums, rows, row, PANEL, false);
}

/* `strip` is the first of as many as there are panels, which are neighbours. */
INLINE void integer_tile(IntegerStrip *strip, int64_t row, const int rows, const int panels) {
    const IntegerProduct *p = strip->product;
    int64_t stride = p->depth, steps = ceil_div(p->depth, QUAD), ahead_step = strip->ahead_step;
    int64_t size = quad_panel_size(p->depth);
    const uint8_t *first = p->a + row * stride, *a = first;
    const int8_t *b = strip->b;
    uintptr_t ahead = strip->ahead;
    IntegerSums sums[INTEGER_PANELS];
    EACH(i, panels) begin_tile(strip + i, sums[i], rows, row);
    for (int64_t left = steps >> 1; left; left--, a += 2 * QUAD, b += 2 * QUAD_ROW) {
        OPAQUE(a);
        EACH(i, panels) {
            uintptr_t next = ahead + (panels - 1 + i) * size;
            __builtin_prefetch((const void *)next, 0, 2);
            if (rows < INTEGER_ROWS) __builtin_prefetch((const void *)(next + QUAD_ROW), 0, 2);
        }
        ahead += ahead_step;
        EACH(k, 2) step_panels(sums, rows, panels, a + k * QUAD, stride, b + k * QUAD_ROW, size);
    }
    if (steps & 1) step_panels(sums, rows, panels, a, stride, b, size);
    const IntegerRoom *room = strip->room;
    for (int64_t i = 0, count = PAIRS_SATURATE ? strip->second_steps : 0; i < count; i++)
        step_panels(sums, rows, 1, first + room->depths[i], stride, room->second[i], 0);
    strip->ahead = ahead;
    EACH(i, panels) end_tile(strip + i, sums[i], rows, row, rows == INTEGER_ROWS);
}

/* A panel's share of 4-byte values by column, or zeros where there are none. */
INLINE void load_columns(void *to, const void *from, const IntegerStrip *strip) {
    const char *first = from ? (const char *)from + strip->col * sizeof(float) : NULL;
    if (first && strip->cols == PANEL) {
        memcpy(to, first, PANEL * sizeof(float));
        return;
    }
    memset(to, 0, PANEL * sizeof(float));
    if (first) memcpy(to, first, strip->cols * sizeof(float));
}

INLINE void begin_strip(IntegerStrip *strip, const int8_t *panel) {
    const IntegerProduct *p = strip->product;
    strip->cols = min64(PANEL, p->cols - strip->col);
    load_columns(strip->offsets, p->offsets, strip);
    load_columns(strip->zeros, p->zeros, strip);
    load_columns(strip->scale, p->scale, strip);
    load_columns(strip->bias, p->epilogue.bias, strip);
    EACH(v, PANEL_VECS) strip->offsets[v] -= p->a_zero * load_quads(panel + v * sizeof(bits));
}

/* The activations that finish_integers leaves out. */
INLINE void activate_integers(const IntegerProduct *p, int64_t row, int64_t rows) {
    const Activation *activation = &p->epilogue.activation;
    float *c = p->c + row * p->c_stride;
    if (activates_later(activation) && activation->kind != ACT_ROUND_CLIP)
        activate(activation, c, c, rows, p->cols, p->c_stride);
}

INLINE void walk_tiles(IntegerStrip *strip, int64_t row, int64_t end, const int panels) {
    for (; row + INTEGER_ROWS <= end; row += INTEGER_ROWS)
        integer_tile(strip, row, INTEGER_ROWS, panels);
    EACH(rest, INTEGER_ROWS)
        if (rest && row + rest == end) integer_tile(strip, row, rest, panels);
}

static __attribute__((noinline)) void integer_strip(IntegerStrip *strip, int64_t row, int64_t end) {
    walk_tiles(strip, row, end, 1);
}

INLINE void pair_step(bits sums[PAIR_ROWS][PANEL_VECS], const int rows, const uint32_t *a,
                      int64_t a_stride, const void *b) {
    bits right[PANEL_VECS];
    EACH(v, PANEL_VECS) right[v] = load_quads((const char *)b + v * sizeof(bits));
    EACH(r, rows) {
        bits left = repeat_word(a + r * a_stride);
        EACH(v, PANEL_VECS) sums[r][v] = vec_accumulate_pairs(sums[r][v], left, right[v]);
    }
}
