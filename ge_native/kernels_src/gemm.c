#include "gemm.h"

/* Sizes in floats, for 32 KiB of L1 and 512 KiB of L2. */
enum {
    MAX_DEPTH = 1024,       /* of one pass: a page of each row of a */
    A_BLOCK = 48 * 1024,    /* stays in L2 while the panels go by */
    B_RESIDENT = 32 * 1024, /* weights up to this size stay in L2 while the rows go by */
    B_BLOCK = 512 * 1024,   /* stays in L3 from one block of rows to the next */
    STREAMED_ROWS = 24,     /* a block of rows when the weights are resident */
    MIN_BLOCK_ROWS = 24,    /* fewer would not repay a pass over the weights */
    MIN_BLOCK_COLS = 256,   /* fewer would not repay filling a piece of a */
    UNEVEN = 12,            /* a core may have one part in so many more than its share */

    SPARSE_A_BLOCK = 100 * 1024, /* a block of b comes to L1 for these rows, so there are more */
    MIN_SPARSE_ROWS = 8,
    MIN_SPARSE_COLS = 3 * PANEL, /* fewer sums would wait for each other */
    SPARSE_BLOCK_ROWS = 96,      /* what a share of the work should have */
    SPARSE_BLOCK_COLS = 8 * PANEL,
    SAMPLES = 12, /* that tell how sparse a is */
    SAMPLE_SIZE = 32,

    PLAIN_DEPTH = 256, /* the piece of a plain b that is packed at a time */
    PLAIN_COLS = 256,
    PLAIN_IN_PLACE = 4096, /* a plain b up to this size is read where it lies */
    THIN_ROWS = 6,         /* so is any b that meets this few rows */
    THIN_DEPTH = 16,       /* rows of such a b that are streamed side by side */
    DOT_ROWS = 3,          /* this few rows meet a transposed b as dot products */
};

_Static_assert(MAX_DEPTH * MAX_TILE_COLS * sizeof(float) <= GEMM_SCRATCH_SIZE / 4 &&
                   sizeof(SparseRoom) <= GEMM_SCRATCH_SIZE / 4,
               "widened weights and the sparse room share the second half of the scratch");
_Static_assert((int)MAX_DEPTH <= MAX_SPARSE_DEPTH, "a pass suits a sparse product");

void align_shares(Grid *grid, int64_t cores, int64_t tile_cols) {
    int64_t grain = tile_cols, sharers = clamp64(cores, 1, grid->col_parts);
    for (; grain > PANEL; grain /= 2) {
        int64_t units = ceil_div(grid->cols, grain), most = ceil_div(units, sharers) * grain;
        if (units >= grid->col_parts && most * sharers <= grid->cols + grid->cols / UNEVEN) break;
    }
    grid->col_grain = (uint8_t)grain;
}

Grid plan_grid(geTiling *t, int64_t count, int64_t rows, int64_t cols, int64_t depth, bool fills_a,
               bool sparse) {
    Grid grid = {rows && cols ? count : 0, rows, cols, depth, 1, 1, 1, rows >= cols, PANEL};
    if (!grid.count) return grid;
    /* Few rows are bound by reading b, and a short depth by writing c. */
    double products = (double)count * (double)max64(rows, 4) * (double)cols * (double)(depth + 8);
    int64_t wanted = count_blocks(t, products / PRODUCTS_PER_NANOSECOND, MAX_ELEMENTS);
    if (wanted == 1) return grid;

    int64_t most_rows = max64(1, rows / MIN_BLOCK_ROWS), most_cols = ceil_div(cols, 2 * PANEL);
    int64_t tile_cols = current_isa()->tile_cols;
    most_cols = min64(most_cols, max64(ceil_div(cols, tile_cols), 2 * t->cores));
    if (sparse && rows >= MIN_SPARSE_ROWS && cols >= MIN_SPARSE_COLS) {
        int64_t high = max64(1, rows / SPARSE_BLOCK_ROWS),
                wide = max64(1, cols / SPARSE_BLOCK_COLS);
        /* Smaller ones are still better than idle cores. */
        if (high * wide < 2 * t->cores) high = max64(1, 2 * rows / SPARSE_BLOCK_ROWS);
        most_cols = high * wide < t->cores ? cols / MIN_SPARSE_COLS : wide;
        if (high * most_cols >= t->cores) most_rows = high;
        grid.by_rows |= most_cols < t->cores;
    }
    if (fills_a) most_cols = min64(most_cols, max64(t->cores, cols / MIN_BLOCK_COLS));
    grid.count_parts = min64(count, wanted);
    wanted /= grid.count_parts;
    if (grid.by_rows) {
        grid.row_parts = count_parts(wanted, most_rows, t->cores);
        grid.col_parts = min64(wanted / grid.row_parts, most_cols);
    } else {
        grid.col_parts = count_parts(wanted, most_cols, t->cores);
        grid.row_parts = min64(wanted / grid.col_parts, most_rows);
    }
    t->block_dim = grid.count_parts * grid.row_parts * grid.col_parts;
    align_shares(&grid, t->cores, tile_cols);
    return grid;
}

/* The part of a product for these rows, columns and depths, but for the place of a. */
INLINE Product part_of(const Product *p, Span rows, Span cols, Span depth) {
    Product part = *p;
    int64_t offset = rows.begin * p->c_stride + cols.begin;
    part.b += cols.begin / PANEL * p->panel_stride + depth.begin * p->b_stride;
    part.c += offset;
    part.rows = span_size(rows);
    part.cols = span_size(cols);
    part.depth = span_size(depth);
    part.accumulate |= depth.begin > 0;
    part.epilogue =
        depth.end == p->depth ? epilogue_at(&p->epilogue, offset, cols.begin) : (Epilogue){0};
    return part;
}

/* Judges by samples from all over a. A wrong guess costs only time. */
static bool is_sparse(const Product *p, const RowSource *source) {
    if (!p->may_skip_zeros || p->rows < MIN_SPARSE_ROWS || p->cols < MIN_SPARSE_COLS ||
        p->depth < SAMPLE_SIZE)
        return false;
    int32_t nonzeros = 0;
    for (int64_t i = 0; i < SAMPLES; i++) {
        int64_t row = p->rows * i / SAMPLES;
        int64_t k = (p->depth - SAMPLE_SIZE) * (5 * i % SAMPLES) / (SAMPLES - 1);
        float filled[SAMPLE_SIZE];
        const float *sample = source ? filled : p->a + row * p->a_stride + k;
        if (source)
            source->fill(source->context,
                         (Span){source->first_row + row, source->first_row + row + 1},
                         (Span){k, k + SAMPLE_SIZE}, filled, SAMPLE_SIZE);
        for (int j = 0; j < SAMPLE_SIZE; j++) nonzeros += sample[j] != 0;
        if (i == SAMPLES / 4 && nonzeros == (i + 1) * SAMPLE_SIZE) return false;
    }
    return nonzeros < current_isa()->sparse_density * (SAMPLES * SAMPLE_SIZE);
}

static void multiply_sparse(const Product *p, float *scratch) {
    const Isa *isa = current_isa();
    Span rows = {0, p->rows}, depth = {0, p->depth};
    int64_t whole = p->cols / PANEL * PANEL;
    Product panels = part_of(p, rows, (Span){0, whole}, depth);
    isa->sparse_product(&panels,
                        (SparseRoom *)(scratch + GEMM_SCRATCH_SIZE / sizeof(float) / 4 * 3));
    if (whole < p->cols) {
        Product rest = part_of(p, rows, (Span){whole, p->cols}, depth);
        isa->product(&rest);
    }
}

static bool takes_one_pass(const Product *p) { return !p->widened || p->depth <= MAX_DEPTH; }

void multiply_cached(const Product *p, float *scratch) {
    if (takes_one_pass(p))
        current_isa()->product(p);
    else
        multiply_packed(p, NULL, scratch);
}

void multiply_packed(const Product *p, const RowSource *source, float *scratch) {
    const Isa *isa = current_isa();
    bool resident = p->depth * p->cols <= B_RESIDENT, sparse = is_sparse(p, source);
    if (!source && !sparse && resident && p->rows <= STREAMED_ROWS && takes_one_pass(p)) {
        isa->product(p);
        return;
    }
    int64_t depth_step = even_step(p->depth, MAX_DEPTH, sparse ? 4 * PANEL : PANEL);
    int64_t row_limit = resident ? STREAMED_ROWS : A_BLOCK / max64(depth_step, 64);
    if (sparse) row_limit = min64(SPARSE_A_BLOCK / depth_step, MAX_SPARSE_ROWS - ROW_GRAIN);
    int64_t row_step = even_step(p->rows, row_limit, ROW_GRAIN);
    int64_t col_step = p->cols;
    if (row_step < p->rows && !resident)
        col_step = even_step(p->cols, max64(MIN_BLOCK_COLS, B_BLOCK / p->depth), isa->tile_cols);

    for (int64_t col = 0; col < p->cols; col += col_step) {
        Span cols = step_from(col, col_step, p->cols);
        const float *first_panel = p->b + col / PANEL * p->panel_stride;
        for (int64_t row = 0; row < p->rows; row += row_step) {
            Span rows = step_from(row, row_step, p->rows);
            for (int64_t k = 0; k == 0 || k < p->depth; k += depth_step) {
                Span depth = step_from(k, depth_step, p->depth);
                Product part = part_of(p, rows, cols, depth);
                if (source) {
                    Span at = {source->first_row + rows.begin, source->first_row + rows.end};
                    part.a = scratch;
                    part.a_stride = round_up(part.depth, PANEL) | PANEL; /* odd cache lines */
                    source->fill(source->context, at, depth, scratch, part.a_stride);
                } else {
                    part.a += row * p->a_stride + k;
                }
                if (resident && row > 0)
                    part.next_panel = NULL;
                else if (depth.end < p->depth)
                    part.next_panel = first_panel + depth.end * p->b_stride;
                else if (rows.end < p->rows)
                    part.next_panel = first_panel;
                else
                    part.next_panel = p->b + ceil_div(cols.end, PANEL) * p->panel_stride;
                if (sparse)
                    multiply_sparse(&part, scratch);
                else
                    isa->product(&part);
            }
        }
    }
}

typedef struct {
    const float *a;
    int64_t stride;
} Transposed;

static void fill_transposed(const void *context, Span rows, Span depth, float *piece,
                            int64_t stride) {
    const Transposed *source = context;
    current_isa()->transpose(source->a + depth.begin * source->stride + rows.begin, source->stride,
                             span_size(depth), span_size(rows), piece, stride);
}

static void pack_panels(const Product *p, bool transposed, Span cols, Span depth, float *panels) {
    const Isa *isa = current_isa();
    int64_t length = span_size(depth), stride = p->b_stride;
    for (int64_t col = cols.begin; col < cols.end; col += PANEL, panels += length * PANEL) {
        int64_t width = min64(PANEL, cols.end - col);
        if (transposed)
            isa->transpose(p->b + col * stride + depth.begin, stride, width, length, panels, PANEL);
        else
            isa->copy_rows(p->b + depth.begin * stride + col, stride, length, width, panels, PANEL);
    }
}

static void multiply_by_packing(const Product *p, bool transpose_a, bool transpose_b,
                                float *scratch) {
    float *panels = scratch + GEMM_SCRATCH_SIZE / sizeof(float) / 2;
    int64_t depth_step = even_step(p->depth, PLAIN_DEPTH, PANEL);
    int64_t col_step = even_step(p->cols, PLAIN_COLS, PANEL);
    for (int64_t col = 0; col < p->cols; col += col_step) {
        Span cols = step_from(col, col_step, p->cols);
        for (int64_t k = 0; k == 0 || k < p->depth; k += depth_step) {
            Span depth = step_from(k, depth_step, p->depth);
            pack_panels(p, transpose_b, cols, depth, panels);
            Product part = part_of(p, (Span){0, p->rows}, cols, depth);
            part.a += transpose_a ? k * p->a_stride : k;
            part.b = panels;
            part.b_stride = PANEL;
            part.panel_stride = part.depth * PANEL;
            Transposed a = {part.a, p->a_stride};
            RowSource source = {fill_transposed, &a, 0};
            multiply_packed(&part, transpose_a ? &source : NULL, scratch);
        }
    }
}

static void multiply_thin(const Product *p) {
    for (int64_t k = 0; k < p->depth; k += THIN_DEPTH) {
        Span depth = step_from(k, THIN_DEPTH, p->depth);
        Product part = part_of(p, (Span){0, p->rows}, (Span){0, p->cols}, depth);
        part.a += k;
        current_isa()->product(&part);
    }
}

void multiply_plain(const Product *p, bool transpose_a, bool transpose_b, float *scratch) {
    const Isa *isa = current_isa();
    bool dots_fit = !transpose_a && !p->accumulate, in_place = !transpose_a && !transpose_b;
    bool b_is_vector = p->cols == 1 && p->c_stride == 1 && (transpose_b || p->b_stride == 1);
    if (dots_fit && b_is_vector) {
        isa->dots(p->a, p->a_stride, p->rows, p->depth, p->b, p->c);
    } else if (transpose_a && b_is_vector) { /* as its transpose, which is one row */
        Product turned = *p;
        turned.a = p->b;
        turned.b = p->a;
        turned.b_stride = p->a_stride;
        turned.rows = 1;
        turned.cols = p->rows;
        multiply_plain(&turned, false, false, scratch);
    } else if (dots_fit && transpose_b && p->rows <= DOT_ROWS) {
        for (int64_t row = 0; row < p->rows; row++)
            isa->dots(p->b, p->b_stride, p->cols, p->depth, p->a + row * p->a_stride,
                      p->c + row * p->c_stride);
    } else if (in_place && (p->depth == 0 || p->depth * p->b_stride <= PLAIN_IN_PLACE)) {
        isa->product(p);
    } else if (in_place && p->rows <= THIN_ROWS) {
        if (p->cols <= 8 * PANEL)
            isa->product(p);
        else
            multiply_thin(p);
    } else {
        multiply_by_packing(p, transpose_a, transpose_b, scratch);
    }
}
