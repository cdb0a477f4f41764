/* Matrix products that skip the zeros of a, of which a ReLU leaves about half.
 *
 * A block of b waits in L1, and each row of a adds up the rows of that block which its nonzero
 * elements pick. The sums are those of a dense product, in the same order. */

_Static_assert(SPARSE_PANELS <= MAX_SPARSE_PANELS && SPARSE_PANELS * PANEL_VECS <= MAX_VECS,
               "a strip fits in registers and in the room");

/* All rows, for one strip of panels and one stretch of the depth. */
typedef struct {
    const Product *product;
    const float *a, *b;
    int64_t panel_stride;
    const uint64_t *nonzeros; /* for each row, a bit for each element of the stretch */
    float *sums;              /* where they wait between stretches */
    int64_t col;
    bool first, last;
    uintptr_t ahead;    /* the next block of b, */
    int64_t ahead_step; /* of whose every panel a row prefetches this many bytes */
} SparseBlock;

INLINE uint64_t nonzero_bits(const float *x, int64_t count) {
    uint64_t found = 0;
    if (count == SPARSE_DEPTH) {
        EACH(v, SPARSE_DEPTH / LANES)
            found |= (uint64_t)vec_nonzero_bits(vec_load(x + v * LANES)) << v * LANES;
    } else {
        for (int64_t i = 0; i < count; i += LANES)
            found |= (uint64_t)vec_nonzero_bits(load_first(x + i, count - i)) << i;
    }
    return found;
}

INLINE void prefetch_lines(const float *x, const int lines) {
    EACH(line, lines) __builtin_prefetch(x + line * PANEL);
}

INLINE void multiply_sparse_rows(const SparseBlock *shared, const int panels) {
    enum { ROWS_AHEAD = 2 };
    const SparseBlock block = *shared;
    const Product *p = block.product;
    const int vecs = panels * PANEL_VECS;
    const int64_t rows = p->rows, a_stride = p->a_stride, c_stride = p->c_stride;
    const int64_t ahead_stride = p->panel_stride;
    const float *a = block.a, *residual = p->epilogue.residual;
    float *waiting = block.sums;
    uintptr_t ahead = block.ahead, ahead_end = ahead + SPARSE_DEPTH * p->b_stride * sizeof(float);
    for (int64_t row = 0; row < rows; row++, a += a_stride, waiting += panels * PANEL) {
        int64_t offset = row * c_stride + block.col;
        prefetch_lines(a + ROWS_AHEAD * a_stride, SPARSE_DEPTH / PANEL);
        if (block.last) {
            prefetch_lines(p->c + offset + ROWS_AHEAD * c_stride, panels);
            if (residual) prefetch_lines(residual + offset + ROWS_AHEAD * c_stride, panels);
        }
        for (uintptr_t end = min64(ahead + block.ahead_step, ahead_end); ahead < end;
             ahead += CACHE_LINE)
            EACH(panel, panels)
                __builtin_prefetch((const float *)ahead + panel * ahead_stride, 0, 2);

        vec sums[TILE_ROWS][MAX_VECS];
        if (block.first && !p->accumulate) {
            EACH(v, vecs) sums[0][v] = vec_zero();
        } else {
            const float *start = block.first ? p->c + offset : waiting;
            EACH(v, vecs) sums[0][v] = vec_load(start + v * LANES);
        }
        for (uint64_t left = block.nonzeros[row]; left; left &= left - 1) {
            uint64_t k = (unsigned)__builtin_ctzll(left);
            const float *b = block.b + k * PANEL;
            OPAQUE(b);
            vec factor = vec_set(a[k]);
            EACH(v, vecs)
                sums[0][v] = vec_accumulate_from(sums[0][v], factor,
                                                 b_at(b, block.panel_stride, v * LANES, false));
        }
        if (block.last) {
            finish_tile(sums, 1, vecs, LANES, p, offset, block.col);
        } else {
            EACH(v, vecs) vec_store(waiting + v * LANES, sums[0][v]);
        }
    }
}

static __attribute__((noinline)) void multiply_sparse_block(const SparseBlock *block,
                                                            int64_t panels) {
    EACH(i, SPARSE_PANELS)
        if (panels == i + 1) multiply_sparse_rows(block, i + 1);
}

static void widen_block(SparseBlock *block, int64_t panels, int64_t depth, float *widened) {
    for (int64_t panel = 0; panel < panels; panel++)
        for (int64_t i = 0; i < depth * PANEL; i += LANES)
            vec_store(widened + panel * SPARSE_DEPTH * PANEL + i,
                      vec_load_half(block->b + panel * block->panel_stride + i / 2));
    block->b = widened;
    block->panel_stride = SPARSE_DEPTH * PANEL;
}

static void sparse_product(const Product *p, SparseRoom *room) {
    for (int64_t row = 0; row < p->rows; row++)
        for (int64_t k = 0; k < p->depth; k += SPARSE_DEPTH)
            room->nonzeros[k / SPARSE_DEPTH * p->rows + row] =
                nonzero_bits(p->a + row * p->a_stride + k, min64(SPARSE_DEPTH, p->depth - k));

    int64_t all_panels = p->cols / PANEL, strips = ceil_div(all_panels, SPARSE_PANELS);
    for (int64_t strip = 0; strip < strips; strip++) {
        Span panels = share(all_panels, 1, strips, strip);
        const float *b = p->b + panels.begin * p->panel_stride;
        const float *next_strip =
            panels.end < all_panels ? p->b + panels.end * p->panel_stride : p->next_panel;
        for (int64_t k = 0; k < p->depth; k += SPARSE_DEPTH) {
            bool last = k + SPARSE_DEPTH >= p->depth;
            SparseBlock block = {
                .product = p,
                .a = p->a + k,
                .b = b + k * p->b_stride,
                .panel_stride = p->panel_stride,
                .nonzeros = room->nonzeros + k / SPARSE_DEPTH * p->rows,
                .sums = room->sums,
                .col = panels.begin * PANEL,
                .first = k == 0,
                .last = last,
                .ahead = (uintptr_t)(last ? next_strip : b + (k + SPARSE_DEPTH) * p->b_stride),
                .ahead_step = p->next_panel ? ceil_div(SPARSE_DEPTH, p->rows) * CACHE_LINE : 0,
            };
            if (p->widened)
                widen_block(&block, span_size(panels), min64(SPARSE_DEPTH, p->depth - k),
                            p->widened);
            multiply_sparse_block(&block, span_size(panels));
        }
    }
}
