/* Matrix products: a tile of sums stays in registers through the whole depth.
 *
 * A strip's first tile widens float16 weights as it reads them, and keeps them for the rest. */

enum {
    TILE_COLS = TILE_VECS * LANES,
    MAX_VECS = 16,
    SHORT_DEPTH = 64,
};

/* A column of equal tiles. */
typedef struct {
    const Product *product;
    const float *b; /* at the strip's first column */
    int64_t b_stride, panel_stride;
    int64_t kept_stride; /* between the rows that a tile keeps; 0 if no tile will read them */
    int64_t row, col, tiles;
    int64_t lanes;      /* of a partial vector */
    int64_t c_ahead;    /* from a tile of c to the one that it prefetches */
    uintptr_t ahead;    /* the next address to prefetch */
    int64_t ahead_step; /* its advance for every two steps in depth */
} Strip;

/* The constants that a tile's code is specialised for. */
typedef struct {
    int rows, vecs;
    bool half; /* b is float16 */
} Tile;

/* The panels that a tile prefetches. Wide tiles leave their further ones to the hardware. */
INLINE int panels_of(const Tile tile) {
    return ceil_div(min64(tile.vecs, TILE_VECS) * LANES, PANEL);
}

INLINE const float *b_at(const float *b, int64_t panel_stride, uint64_t col, bool half) {
    return b + (int64_t)(col / PANEL) * panel_stride + (col % PANEL >> half);
}

/* Rows 0 to 2 of a are at `top`, the others at `bottom`: x86 reaches three from one register. */
INLINE float left_at(uintptr_t top, uintptr_t bottom, int64_t row_bytes, const int r, const int k) {
    typedef float Round[4]; /* as an index into this, k ends up in the instruction */
    return (*(const Round *)((r < 3 ? top : bottom) + r % 3 * row_bytes))[k];
}

INLINE vec right_at(const Tile tile, const float *b, int64_t panel_stride, const int v,
                    int64_t lanes, float *kept) {
    const float *at = b_at(b, panel_stride, v * LANES, tile.half);
    if (!tile.half) return load_first(at, lanes);
    vec right = vec_load_half(at);
    /* A shorter tile is never the first of several. */
    if (tile.rows > TILE_ROWS / 2) vec_store(kept + v * LANES, right);
    return right;
}

/* The shorter side of the tile waits in registers while the longer goes by. */
INLINE void multiply_step(vec sums[TILE_ROWS][MAX_VECS], const Tile tile, int64_t lanes,
                          uintptr_t top, uintptr_t bottom, int64_t row_bytes, const int k,
                          const float *b, int64_t panel_stride, float *kept) {
    if (tile.rows < tile.vecs) {
        float left[TILE_ROWS];
        EACH(r, tile.rows) left[r] = left_at(top, bottom, row_bytes, r, k);
        EACH(v, tile.vecs) {
            vec right = right_at(tile, b, panel_stride, v, lanes, kept);
            EACH(r, tile.rows) sums[r][v] = vec_accumulate(sums[r][v], left[r], right);
        }
        return;
    }
    vec right[MAX_VECS];
    EACH(v, tile.vecs) right[v] = right_at(tile, b, panel_stride, v, lanes, kept);
    EACH(r, tile.rows) {
        float left = left_at(top, bottom, row_bytes, r, k);
        EACH(v, tile.vecs) sums[r][v] = vec_accumulate(sums[r][v], left, right[v]);
    }
}

/* Each vector is finished and stored before the next: a burst of stores would hold up the next
 * tile, and between them the additions and comparisons cost nothing. */
INLINE void finish_tile(vec sums[TILE_ROWS][MAX_VECS], const int rows, const int vecs,
                        int64_t lanes, const Product *p, int64_t offset, int64_t col) {
    static const float zeros[MAX_VECS * LANES];
    const Epilogue *epilogue = &p->epilogue;
    const float *bias = epilogue->bias ? epilogue->bias + col : zeros;
    const float *residual = offset_or_null(epilogue->residual, offset);
    vec low = clip_low(&epilogue->activation), high = clip_high(&epilogue->activation);
    int64_t stride = p->c_stride;
    float *c = p->c + offset;
    if (residual) {
        UNROLLED for (int r = 0; r < rows; r++, c += stride, residual += stride) {
            EACH(v, vecs) {
                vec sum = sums[r][v] + load_first(bias + v * LANES, lanes);
                sum += load_first(residual + v * LANES, lanes);
                store_first(c + v * LANES, vec_clip(sum, low, high), lanes);
            }
        }
    } else {
        UNROLLED for (int r = 0; r < rows; r++, c += stride) {
            EACH(v, vecs) {
                vec sum = sums[r][v] + load_first(bias + v * LANES, lanes);
                store_first(c + v * LANES, vec_clip(sum, low, high), lanes);
            }
        }
    }
    if (activates_later(&epilogue->activation))
        activate(&epilogue->activation, p->c + offset, p->c + offset, rows, vecs * lanes, stride);
}

INLINE void prefetch_tile(const float *row, int64_t stride, const Tile tile) {
    UNROLLED for (int r = 0; r < tile.rows; r++, row += stride) {
        OPAQUE(row);
        EACH(panel, panels_of(tile)) __builtin_prefetch(row + panel * PANEL);
    }
}

INLINE void multiply_tile(Strip *strip, const Tile tile, int64_t lanes) {
    const Product *p = strip->product;
    const int rows = tile.rows, vecs = tile.vecs;
    int64_t offset = strip->row * p->c_stride + strip->col;
    vec sums[TILE_ROWS][MAX_VECS];
    EACH(r, rows)
        EACH(v, vecs) sums[r][v] = vec_zero();
    prefetch_tile(p->c + offset + strip->c_ahead, p->c_stride, tile);
    if (p->epilogue.residual)
        prefetch_tile(p->epilogue.residual + offset + strip->c_ahead, p->c_stride, tile);
    if (p->accumulate) {
        EACH(r, rows)
            EACH(v, vecs)
                sums[r][v] = load_first(p->c + offset + r * p->c_stride + v * LANES, lanes);
    }

    const float *b = strip->b;
    float *kept = p->widened;
    int64_t b_stride = tile.half ? PANEL / 2 : strip->b_stride, panel_stride = strip->panel_stride;
    int64_t kept_stride = tile.half ? strip->kept_stride : 0, ahead_stride = p->panel_stride;
    int64_t row_bytes = p->a_stride * (int64_t)sizeof(float), ahead_step = strip->ahead_step;
    uintptr_t first = (uintptr_t)p->a + strip->row * row_bytes, ahead = strip->ahead;
    for (uintptr_t top = first, run = 0;;
         top = first + p->later_runs.starts[run++] * sizeof(float)) {
        uintptr_t bottom = top + 3 * row_bytes;
        for (int64_t rounds = p->depth >> 2; rounds; rounds--) {
            UNROLLED for (int k = 0; k < 4; k++, b += b_stride, kept += kept_stride) {
                OPAQUE(b);
                if (tile.half) OPAQUE(kept);
                if (k % 2 == 0) {
                    EACH(panel, panels_of(tile))
                        __builtin_prefetch((const float *)ahead + panel * ahead_stride, 0, 2);
                    ahead += ahead_step;
                    OPAQUE(ahead);
                }
                multiply_step(sums, tile, lanes, top, bottom, row_bytes, k, b, panel_stride, kept);
            }
            top += 4 * sizeof(float);
            bottom += 4 * sizeof(float);
            OPAQUE(top);
            OPAQUE(bottom);
        }
        for (int64_t rest = p->depth & 3; rest; rest--, b += b_stride, kept += kept_stride) {
            multiply_step(sums, tile, lanes, top, bottom, row_bytes, 0, b, panel_stride, kept);
            top += sizeof(float);
            bottom += sizeof(float);
            OPAQUE(rest);
        }
        if ((int64_t)run == p->later_runs.count) break;
    }
    strip->ahead = ahead;
    finish_tile(sums, rows, vecs, lanes, p, offset, strip->col);
}

typedef enum { STRIP_WIDE, STRIP_FULL, STRIP_PAIR, STRIP_SINGLE, STRIP_PARTIAL } StripKind;

INLINE int strip_vecs(StripKind kind, int64_t rows) {
    if (kind == STRIP_WIDE) return WIDE_VECS(rows);
    return kind == STRIP_FULL ? TILE_VECS : kind == STRIP_PAIR ? 2 : 1;
}

/* The widest strip that fits in `cols`. */
INLINE StripKind strip_kind(int64_t rows, int64_t cols) {
    if (rows <= WIDE_ROWS && cols >= WIDE_VECS(rows) * LANES) return STRIP_WIDE;
    if (cols >= TILE_COLS) return STRIP_FULL;
    return cols >= 2 * LANES ? STRIP_PAIR : cols >= LANES ? STRIP_SINGLE : STRIP_PARTIAL;
}

INLINE void multiply_strip(Strip *strip, const int rows, const StripKind kind, const bool half) {
    if (rows > (kind == STRIP_WIDE ? WIDE_ROWS : TILE_ROWS)) return;
    if (kind == STRIP_PAIR && TILE_VECS == 2) return;
    int64_t lanes = kind == STRIP_PARTIAL ? strip->lanes & (LANES - 1) : LANES;
    for (int64_t tiles = half ? 1 : strip->tiles; tiles; tiles--, strip->row += rows)
        multiply_tile(strip, (Tile){rows, strip_vecs(kind, rows), half}, lanes);
}

/* Each shape of tile is a function of its own, so that it has all the registers. */
#define DEFINE_STRIPS(name, rows, half)                                                            \
    static void name##_wide(Strip *s) { multiply_strip(s, rows, STRIP_WIDE, half); }               \
    static void name##_full(Strip *s) { multiply_strip(s, rows, STRIP_FULL, half); }               \
    static void name##_pair(Strip *s) { multiply_strip(s, rows, STRIP_PAIR, half); }               \
    static void name##_single(Strip *s) { multiply_strip(s, rows, STRIP_SINGLE, half); }           \
    static void name##_partial(Strip *s) { multiply_strip(s, rows, STRIP_PARTIAL, half); }         \
    static const Strips name = {name##_wide, name##_full, name##_pair, name##_single,              \
                                name##_partial};

typedef void (*Strips[])(Strip *); /* by kind */
DEFINE_STRIPS(strip_1, 1, false)
DEFINE_STRIPS(strip_2, 2, false)
DEFINE_STRIPS(strip_3, 3, false)
DEFINE_STRIPS(strip_4, 4, false)
DEFINE_STRIPS(strip_5, 5, false)
DEFINE_STRIPS(strip_6, 6, false)
DEFINE_STRIPS(half_strip_1, 1, true)
DEFINE_STRIPS(half_strip_2, 2, true)
DEFINE_STRIPS(half_strip_3, 3, true)
DEFINE_STRIPS(half_strip_4, 4, true)
DEFINE_STRIPS(half_strip_5, 5, true)
DEFINE_STRIPS(half_strip_6, 6, true)

/* By rows. A half strip is always one tile. */
static const Strips *const strips[] = {NULL,     &strip_1, &strip_2, &strip_3,
                                       &strip_4, &strip_5, &strip_6};
static const Strips *const half_strips[] = {
    NULL, &half_strip_1, &half_strip_2, &half_strip_3, &half_strip_4, &half_strip_5, &half_strip_6};

static void product(const Product *p) {
    if (!p->rows) return;
    bool half = p->widened;
    /* Tiles differ by one row at most: a last tile of one or two rows would run at half speed. */
    int64_t tiles = ceil_div(p->rows, TILE_ROWS), short_rows = p->rows / tiles;
    int64_t tall_tiles = p->rows % tiles;
    /* The tiles of one strip share the work of fetching the next strip's panels. */
    int64_t ahead_step = min64(CACHE_LINE, ceil_div(2 * CACHE_LINE >> half, tiles));
    Strip strip = {.product = p, .ahead_step = p->next_panel ? ahead_step : 0};
    for (int64_t width; strip.col < p->cols; strip.col += width) {
        int64_t left = p->cols - strip.col;
        StripKind kind = strip_kind(p->rows, left);
        width = strip_vecs(kind, p->rows) * LANES;
        strip.b = b_at(p->b, p->panel_stride, strip.col, half);
        strip.b_stride = p->b_stride;
        strip.panel_stride = p->panel_stride;
        strip.lanes = left;
        strip.ahead = (uintptr_t)p->b;
        if (p->next_panel)
            strip.ahead =
                (uintptr_t)(left > width ? b_at(p->b, p->panel_stride, strip.col + width, half)
                                         : p->next_panel);
        /* A short tile is done before its own lines of c could arrive. */
        if (p->depth <= SHORT_DEPTH && p->rows <= 8 * TILE_ROWS)
            strip.c_ahead = left > width ? width : p->rows * p->c_stride - strip.col;
        strip.row = 0;
        if (half) {
            strip.kept_stride = tiles > 1 ? width : 0;
            (*half_strips[short_rows + (tall_tiles > 0)])[kind](&strip);
            strip.b = p->widened;
            strip.b_stride = width;
            strip.panel_stride = PANEL;
        }
        strip.tiles = tall_tiles - half;
        if (strip.tiles > 0) (*strips[short_rows + 1])[kind](&strip);
        strip.tiles = tiles - max64(tall_tiles, half);
        (*strips[short_rows])[kind](&strip);
    }
}
