/* Matrix products: a tile of sums stays in registers through the whole depth. */

enum {
    TILE_COLS = TILE_VECS * LANES,
    WIDE_ROWS = TILE_ROWS / 2, /* so few rows take wider tiles, to keep enough sums in flight */
    MAX_VECS = 4 * TILE_VECS,
    SHORT_DEPTH = 64,
};

/* A column of equal tiles. */
typedef struct {
    const Product *product;
    int64_t row, col, tiles;
    int64_t lanes;      /* of a partial vector */
    int64_t c_ahead;    /* from a tile of c to the one that it prefetches */
    uintptr_t ahead;    /* the next address to prefetch */
    int64_t ahead_step; /* its advance for every two steps in depth */
} Strip;

INLINE int64_t b_offset(const Product *p, int64_t col) {
    return (int64_t)((uint64_t)col / PANEL) * p->panel_stride + (int64_t)((uint64_t)col % PANEL);
}

/* Hides where a pointer came from. Otherwise the compiler derives an offset for every load of an
 * unrolled loop, and runs out of registers to keep them in. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

/* Rows 0 to 2 of a are at `top`, the others at `bottom`: x86 reaches three from one register. */
INLINE void multiply_step(vec sums[TILE_ROWS][MAX_VECS], const int rows, const int vecs,
                          int64_t lanes, uintptr_t top, uintptr_t bottom, int64_t row_bytes,
                          const int k, const float *b, int64_t panel_stride) {
    vec right[MAX_VECS];
    EACH(v, vecs)
        right[v] = load_first(b + v * LANES / PANEL * panel_stride + v * LANES % PANEL, lanes);
    EACH(r, rows) {
        vec left = vec_set(((const float *)((r < 3 ? top : bottom) + r % 3 * row_bytes))[k]);
        EACH(v, vecs) sums[r][v] = vec_accumulate(sums[r][v], left, right[v]);
    }
}

INLINE void finish_tile(vec sums[TILE_ROWS][MAX_VECS], const int rows, const int vecs,
                        int64_t lanes, const Product *p, int64_t offset, int64_t col) {
    const Epilogue *epilogue = &p->epilogue;
    int64_t stride = p->c_stride;
    if (epilogue->bias) {
        EACH(v, vecs) {
            vec bias = load_first(epilogue->bias + col + v * LANES, lanes);
            EACH(r, rows) sums[r][v] += bias;
        }
    }
    if (epilogue->residual) {
        EACH(r, rows)
            EACH(v, vecs)
                sums[r][v] +=
                    load_first(epilogue->residual + offset + r * stride + v * LANES, lanes);
    }
    if (epilogue->activation.kind == ACT_CLIP) {
        vec low = vec_set(epilogue->activation.alpha), high = vec_set(epilogue->activation.beta);
        EACH(r, rows)
            EACH(v, vecs) sums[r][v] = vec_clip(sums[r][v], low, high);
    }
    float *c = p->c + offset;
    EACH(r, rows)
        EACH(v, vecs) store_first(c + r * stride + v * LANES, sums[r][v], lanes);
    if (activates_later(&epilogue->activation))
        activate(&epilogue->activation, c, c, rows, vecs * lanes, stride);
}

INLINE void multiply_tile(Strip *strip, const int rows, const int vecs, int64_t lanes) {
    const Product *p = strip->product;
    int64_t a_stride = p->a_stride, b_stride = p->b_stride, panel_stride = p->panel_stride;
    int64_t offset = strip->row * p->c_stride + strip->col;
    vec sums[TILE_ROWS][MAX_VECS];
    EACH(r, rows) {
        __builtin_prefetch(p->c + offset + strip->c_ahead + r * p->c_stride);
        EACH(v, vecs) sums[r][v] = vec_zero();
    }
    if (p->epilogue.residual) {
        EACH(r, rows)
            __builtin_prefetch(p->epilogue.residual + offset + strip->c_ahead + r * p->c_stride);
    }
    if (p->accumulate) {
        EACH(r, rows)
            EACH(v, vecs)
                sums[r][v] = load_first(p->c + offset + r * p->c_stride + v * LANES, lanes);
    }

    const float *b = p->b + b_offset(p, strip->col);
    int64_t row_bytes = a_stride * (int64_t)sizeof(float), ahead_step = strip->ahead_step;
    uintptr_t first = (uintptr_t)p->a + strip->row * row_bytes, ahead = strip->ahead;
    for (uintptr_t top = first, run = 0;;
         top = first + p->later_runs.starts[run++] * sizeof(float)) {
        uintptr_t bottom = top + 3 * row_bytes;
        for (int64_t rounds = p->depth >> 2; rounds; rounds--) {
            UNROLLED for (int k = 0; k < 4; k++, b += b_stride) {
                OPAQUE(b);
                if (k % 2 == 0) {
                    __builtin_prefetch((const void *)ahead, 0, 2);
                    ahead += ahead_step;
                    OPAQUE(ahead);
                }
                multiply_step(sums, rows, vecs, lanes, top, bottom, row_bytes, k, b, panel_stride);
            }
            top += 4 * sizeof(float);
            bottom += 4 * sizeof(float);
            OPAQUE(top);
            OPAQUE(bottom);
        }
        for (int64_t rest = p->depth & 3; rest; rest--, b += b_stride) {
            multiply_step(sums, rows, vecs, lanes, top, bottom, row_bytes, 0, b, panel_stride);
            top += sizeof(float);
            bottom += sizeof(float);
            OPAQUE(rest);
        }
        if ((int64_t)run == p->later_runs.count) break;
    }
    strip->ahead = ahead;
    finish_tile(sums, rows, vecs, lanes, p, offset, strip->col);
}

INLINE void multiply_strip(Strip *strip, const int rows, const int vecs, int64_t lanes) {
    if (rows > TILE_ROWS) return;
    for (int64_t tiles = strip->tiles; tiles; tiles--, strip->row += rows)
        multiply_tile(strip, rows, vecs, lanes);
}

INLINE int wide_vecs(int64_t rows) { return rows == 1 ? MAX_VECS : 2 * TILE_VECS; }

/* Each shape of tile is a function of its own, so that it has all the registers. */
#define DEFINE_STRIPS(rows)                                                                        \
    static void full_strip_##rows(Strip *s) { multiply_strip(s, rows, TILE_VECS, LANES); }         \
    static void narrow_strip_##rows(Strip *s) { multiply_strip(s, rows, 1, LANES); }               \
    static void partial_strip_##rows(Strip *s) {                                                   \
        multiply_strip(s, rows, 1, s->lanes & (LANES - 1));                                        \
    }                                                                                              \
    static void wide_strip_##rows(Strip *s) {                                                      \
        if (rows <= WIDE_ROWS) multiply_strip(s, rows, wide_vecs(rows), LANES);                    \
    }
DEFINE_STRIPS(1)
DEFINE_STRIPS(2)
DEFINE_STRIPS(3)
DEFINE_STRIPS(4)
DEFINE_STRIPS(5)
DEFINE_STRIPS(6)

typedef enum { STRIP_WIDE, STRIP_FULL, STRIP_NARROW, STRIP_PARTIAL, STRIP_KINDS } StripKind;

#define STRIPS(rows)                                                                               \
    {wide_strip_##rows, full_strip_##rows, narrow_strip_##rows, partial_strip_##rows}
static void (*const strips[][STRIP_KINDS])(Strip *) = {
    {NULL}, STRIPS(1), STRIPS(2), STRIPS(3), STRIPS(4), STRIPS(5), STRIPS(6),
};

static void product(const Product *p) {
    if (!p->rows) return;
    /* Tiles differ by one row at most: a last tile of one or two rows would run at half speed. */
    int64_t tiles = ceil_div(p->rows, TILE_ROWS), short_rows = p->rows / tiles;
    int64_t tall_tiles = p->rows % tiles;
    /* The tiles of one strip share the work of fetching the next strip's panel. */
    int64_t ahead_step = p->next_panel ? min64(CACHE_LINE, ceil_div(2 * CACHE_LINE, tiles)) : 0;
    Strip strip = {.product = p, .ahead_step = ahead_step};
    for (int64_t width; strip.col < p->cols; strip.col += width) {
        int64_t left = p->cols - strip.col;
        StripKind kind = left >= TILE_COLS ? STRIP_FULL
                         : left >= LANES   ? STRIP_NARROW
                                           : STRIP_PARTIAL;
        width = kind == STRIP_FULL ? TILE_COLS : LANES;
        if (p->rows <= WIDE_ROWS && left >= wide_vecs(p->rows) * LANES) {
            kind = STRIP_WIDE;
            width = wide_vecs(p->rows) * LANES;
        }
        strip.lanes = left;
        strip.ahead = (uintptr_t)p->b;
        if (p->next_panel)
            strip.ahead =
                (uintptr_t)(left > width ? p->b + b_offset(p, strip.col + width) : p->next_panel);
        /* A short tile is done before its own lines of c could arrive. */
        if (p->depth <= SHORT_DEPTH && p->rows <= 8 * TILE_ROWS)
            strip.c_ahead = left > width ? width : p->rows * p->c_stride - strip.col;
        strip.row = 0;
        strip.tiles = tall_tiles;
        if (tall_tiles) strips[short_rows + 1][kind](&strip);
        strip.tiles = tiles - tall_tiles;
        strips[short_rows][kind](&strip);
    }
}

INLINE void dot_rows(const float *matrix, int64_t stride, const int rows, int64_t depth,
                     const float *vector, float *y) {
    vec even[4], odd[4];
    EACH(r, rows) even[r] = odd[r] = vec_zero();
    int64_t k = 0;
    for (; k + 2 * LANES <= depth; k += 2 * LANES) {
        EACH(r, rows) {
            const float *row = matrix + r * stride + k;
            even[r] = vec_fma(vec_load(row), vec_load(vector + k), even[r]);
            odd[r] = vec_fma(vec_load(row + LANES), vec_load(vector + k + LANES), odd[r]);
        }
    }
    for (; k < depth; k += LANES) {
        vec right = load_first(vector + k, depth - k);
        EACH(r, rows)
            even[r] = vec_fma(load_first(matrix + r * stride + k, depth - k), right, even[r]);
    }
    EACH(r, rows) y[r] = sum_lanes(even[r] + odd[r])[0];
}

static void dots(const float *matrix, int64_t stride, int64_t rows, int64_t depth,
                 const float *vector, float *y) {
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4)
        dot_rows(matrix + row * stride, stride, 4, depth, vector, y + row);
    for (; row < rows; row++) dot_rows(matrix + row * stride, stride, 1, depth, vector, y + row);
}
