/* integer_matmul: x[..., K], w, bias?[N], residual?, scale?[N], x_zero, w_zeros?[N] -> y[..., N].
 *     Params: the epilogue's, has_scale, has_w_zeros.
 * integer_conv2d: the same for x[N, H, W, C], whose windows are the rows, of K = KH * KW * C.
 *     Params: those above, the window's, small_filters?. That flag allows Winograd's method: the
 *     sizes of w - w_zeros are at most 255, and in each column they add up to less than 2^18.
 *
 * w is int8 [ceil(N / 16), 1 + ceil(K / 4), 16, 4]: in each panel the int32 sums of its columns,
 * then their quads. w_zeros is int32, and x_zero one float. x is rounded and clipped, so that with
 * x_zero it fits a byte. An int32 bias is added to the sums, and a float32 one to the scaled sums.
 * Without a scale, y is the int32 sums. */
#include "integer.h"

enum {
    INTEGER_PARAMS = EPILOGUE_PARAMS + 2,
    WINDOWS_PIECE = 32 * 1024, /* floats that are copied before they are narrowed */
    CACHED_BAND = 64 * 1024,   /* bytes */
    COPIED_PIECE = 32,
    PANEL_COST = 8, /* of preparing one, in rows that are multiplied by it */
    ROW_COST = 24,  /* likewise, in columns */
};
#define IDLE_SHARE 0.2 /* of a block, for which a core waits at the end, on average */

typedef struct {
    IntegerRoom room;
    uint8_t levels[LEVELS_BLOCK + CACHE_LINE]; /* quads and pieces reach beyond the last row */
    uint8_t band[MAX_BAND + CACHE_LINE];
    float windows[WINDOWS_PIECE];
} Scratch;

_Static_assert(sizeof(Scratch) <= GE_SCRATCH_SIZE, "the scratch is large enough");
_Static_assert((int)MAX_INTEGER_DEPTH <= WINDOWS_PIECE &&
                   MAX_INTEGER_TILE_ROWS * MAX_INTEGER_DEPTH <= LEVELS_BLOCK,
               "a piece holds a row, and a block a tile");

static int32_t check_operand(geTiling *t, const char *name, uint32_t index, int32_t dtype,
                             uint32_t rank, const int64_t *dims) {
    REQUIRE(t, t->operands[index].dtype == dtype, "%s has dtype %d, expected %d", name,
            t->operands[index].dtype, dtype);
    return check_shape(t, name, &t->operands[index], rank, dims);
}

/* Checks all but the shape of x and w. */
static int32_t begin_integer_tiling(geTiling *t, uint32_t params) {
    uint32_t optional = epilogue_inputs(t) + flag_param(t, 5) + flag_param(t, 6);
    TRY(begin_tiling(t, 3 + optional, params, sizeof(IntegerPlan)));
    IntegerPlan *plan = t->flowtable;
    const geOperand *y = output_of(t);
    TRY(check_flag(t, "has_bias", t->params[0]));
    TRY(check_flag(t, "has_residual", t->params[1]));
    TRY(plan_activation(t, t->params + 2, &plan->activation));
    TRY(check_flag(t, "has_scale", t->params[5]));
    TRY(check_flag(t, "has_w_zeros", t->params[6]));
    bool scaled = t->params[5];
    REQUIRE(t, t->operands[0].dtype == DT_FLOAT, "x has dtype %d, not float32",
            t->operands[0].dtype);
    REQUIRE(t, y->dtype == (scaled ? DT_FLOAT : DT_INT32), "y cannot have dtype %d", y->dtype);
    REQUIRE(t, y->rank >= 1, "y needs a channel axis");
    REQUIRE(t, scaled || (!t->params[1] && plan->activation.kind == ACT_NONE),
            "a residual or an activation needs a scale");

    const int64_t *cols = &y->dims[y->rank - 1];
    uint8_t next = 2;
    if (t->params[0] && scaled && t->operands[next].dtype == DT_FLOAT)
        TRY(check_operand(t, "bias", plan->bias = next++, DT_FLOAT, 1, cols));
    else if (t->params[0])
        TRY(check_operand(t, "bias", plan->offsets = next++, DT_INT32, 1, cols));
    if (t->params[1])
        TRY(check_operand(t, "residual", plan->residual = next++, DT_FLOAT, y->rank, y->dims));
    if (scaled) TRY(check_operand(t, "scale", plan->scale = next++, DT_FLOAT, 1, cols));
    TRY(check_operand(t, "x_zero", plan->x_zero = next++, DT_FLOAT, 0, NULL));
    if (t->params[6]) TRY(check_operand(t, "w_zeros", plan->w_zeros = next, DT_INT32, 1, cols));
    return 0;
}

/* The time of a grid, as a share of that which the bare product would take one core. */
static double time_in_parts(const Grid *grid, int64_t row_parts, int64_t col_parts, int64_t cores) {
    int64_t rows = ceil_div(grid->rows, row_parts);
    int64_t cols = round_up(ceil_div(grid->cols, col_parts), PANEL);
    double block = (double)rows / (double)grid->rows * (double)cols / (double)grid->cols;
    block *= 1 + (double)PANEL_COST / (double)min64(rows, MAX_INTEGER_ROWS) +
             (double)ROW_COST / (double)cols;
    return block * ((double)ceil_div(row_parts * col_parts, cores) + IDLE_SHARE);
}

/* Each block prepares its rows and its panels, so blocks are larger than those of floats. */
static void enlarge_blocks(geTiling *t, Grid *grid) {
    int64_t most = t->block_dim, cores = min64(t->cores, most);
    double best = time_in_parts(grid, grid->row_parts, grid->col_parts, cores);
    for (int64_t blocks = cores; blocks <= most; blocks *= 2) {
        for (int64_t row_parts = 1; row_parts <= min64(blocks, grid->rows / ROW_GRAIN);
             row_parts++) {
            int64_t col_parts = min64(blocks / row_parts, ceil_div(grid->cols, PANEL));
            double time = time_in_parts(grid, row_parts, col_parts, cores);
            if (time >= best) continue;
            best = time;
            grid->row_parts = (uint32_t)row_parts;
            grid->col_parts = (uint32_t)col_parts;
        }
    }
    t->block_dim = grid->row_parts * grid->col_parts;
    align_shares(grid, cores, current_integers()->tile_cols);
}

static int32_t plan_product(geTiling *t, int64_t depth) {
    IntegerPlan *plan = t->flowtable;
    const geOperand *y = output_of(t);
    int64_t rows = dims_product(y, 0, y->rank - 1), cols = y->dims[y->rank - 1];
    REQUIRE(t, depth >= 1 && depth <= MAX_INTEGER_DEPTH, "a depth of %" PRId64 " is not 1 to %d",
            depth, MAX_INTEGER_DEPTH);
    TRY(check_operand(t, "w", 1, DT_INT8, 4,
                      (int64_t[]){ceil_div(cols, PANEL), quad_panel_rows(depth), PANEL, QUAD}));
    plan->grid = plan_grid(t, 1, rows, cols, depth / INTEGER_SPEED_UP, true, false);
    plan->grid.depth = depth;
    if (t->block_dim > 1) enlarge_blocks(t, &plan->grid);
    return 0;
}

int32_t tile_integer_matmul(geTiling *t) {
    TRY(begin_integer_tiling(t, INTEGER_PARAMS));
    TRY(check_same_rows(t));
    const geOperand *x = &t->operands[0];
    return plan_product(t, x->dims[x->rank - 1]);
}

int64_t lines_in_band(const Window *window) {
    const WindowAxis *h = &window->h, *w = &window->w;
    bool overlap = h->taps > h->stride || w->taps > w->stride;
    double row_size = (double)reach(w, w->out_size) * (double)window->channels;
    if (!overlap || h->dilation > 1 || w->dilation > 1 || 2 * (double)h->taps * row_size > MAX_BAND)
        return 0;
    return outputs_within(h, max64(2 * h->taps, CACHED_BAND / (int64_t)row_size));
}

int32_t tile_integer_conv2d(geTiling *t) {
    uint32_t params = INTEGER_PARAMS + WINDOW_PARAMS;
    TRY(begin_integer_tiling(t, params + (t->param_count > params)));
    if (t->param_count > params) TRY(check_flag(t, "small_filters", t->params[params]));
    IntegerPlan *plan = t->flowtable;
    const Window *window = &plan->window;
    TRY(plan_window(t, t->params + INTEGER_PARAMS, &plan->window));
    int64_t depth;
    REQUIRE(t, !__builtin_mul_overflow(window->h.taps * window->w.taps, window->channels, &depth),
            "the kernel is too large");
    plan->copies_windows = !is_pointwise(window);
    TRY(plan_product(t, depth));
    if (plan->grid.count) plan->band_lines = lines_in_band(window);
    if (plan->grid.count && flag_param(t, params)) plan_integer_tiles(t, plan);
    return 0;
}

void fill_band(Band *band, int64_t line) {
    const Window *window = &band->plan->window;
    const WindowAxis *h = &window->h, *w = &window->w;
    int64_t image = line / h->out_size, channels = window->channels, width = reach(w, w->out_size);
    band->lines =
        step_from(line, band->plan->band_lines, min64(band->end_line, (image + 1) * h->out_size));
    int64_t top = window_origin(h, line % h->out_size), height = reach(h, span_size(band->lines));
    memset(band->levels, band->zero, height * width * channels);
    Span rows = steps_within(top, 1, height, 0, h->size);
    Span cols = steps_within(-w->pad, 1, width, 0, w->size);
    for (int64_t row = rows.begin; row < rows.end && span_size(cols); row++)
        current_isa()->quantize(band->x +
                                    pixel_offset(window, image, top + row, cols.begin - w->pad),
                                span_size(cols) * channels, band->zero,
                                band->levels + (row * width + cols.begin) * channels);
}

/* Copies whole pieces. What that writes beyond a run, the next run overwrites. */
static void copy_from_band(Band *band, Span pixels, uint8_t *to) {
    const Window *window = &band->plan->window;
    const WindowAxis h = window->h, w = window->w;
    int64_t channels = window->channels, row_size = band_row_size(window), run = w.taps * channels;
    int64_t line = pixels.begin / w.out_size, col = pixels.begin % w.out_size;
    for (int64_t left = span_size(pixels); left; line++, col = 0) {
        const uint8_t *top = band_line(band, line);
        for (; col < w.out_size && left; col++, left--) {
            const uint8_t *from = top + col * w.stride * channels;
            for (int64_t kh = 0; kh < h.taps; kh++, from += row_size, to += run)
                for (int64_t i = 0; i < run; i += COPIED_PIECE)
                    memcpy(to + i, from + i, COPIED_PIECE);
        }
    }
}

static void quantize_windows(const Band *band, Span rows, Scratch *scratch) {
    const Window *window = &band->plan->window;
    int64_t depth = band->plan->grid.depth, run_taps = window->w.dilation == 1 ? window->w.taps : 1;
    Windows windows = {window, band->x, window->channels, run_taps};
    for (int64_t row = rows.begin, step = WINDOWS_PIECE / depth; row < rows.end; row += step) {
        Span piece = step_from(row, step, rows.end);
        fill_windows(&windows, piece, (Span){0, depth}, scratch->windows, depth);
        current_isa()->quantize(scratch->windows, span_size(piece) * depth, band->zero,
                                scratch->levels + (row - rows.begin) * depth);
    }
}

static void quantize_rows(Band *band, Span rows, Scratch *scratch) {
    int64_t depth = band->plan->grid.depth;
    if (band->plan->band_lines)
        copy_from_band(band, rows, scratch->levels);
    else if (band->plan->copies_windows)
        quantize_windows(band, rows, scratch);
    else
        current_isa()->quantize(band->x + rows.begin * depth, span_size(rows) * depth, band->zero,
                                scratch->levels);
}

/* An operand of 4-byte elements from `offset` on, or null. */
static const void *optional_arg(const geLaunchContext *ctx, uint32_t index, int64_t offset) {
    return index ? (const float *)geArg(ctx, index) + offset : NULL;
}

IntegerProduct bind_integers(const geLaunchContext *ctx, uint8_t zero, int64_t row, Span cols) {
    const IntegerPlan *plan = geFlowtable(ctx);
    const Grid *grid = &plan->grid;
    int64_t col = cols.begin, offset = row * grid->cols + col;
    int64_t panel_size = quad_panel_size(grid->depth);
    return (IntegerProduct){
        .b = (const int8_t *)geArg(ctx, 1) + col / PANEL * panel_size,
        .c = (float *)output_arg(ctx) + offset,
        .cols = span_size(cols),
        .depth = grid->depth,
        .c_stride = grid->cols,
        .a_zero = zero,
        .zeros = optional_arg(ctx, plan->w_zeros, col),
        .offsets = optional_arg(ctx, plan->offsets, col),
        .scale = optional_arg(ctx, plan->scale, col),
        .epilogue = {optional_arg(ctx, plan->bias, col), optional_arg(ctx, plan->residual, offset),
                     plan->activation},
    };
}

static void multiply_rows(const geLaunchContext *ctx, GridBlock block, Band *band) {
    Scratch *scratch = ctx->scratch;
    int64_t most = min64(LEVELS_BLOCK / band->plan->grid.depth, MAX_INTEGER_ROWS);
    const IntegerLeaves *leaves = current_integers();
    /* Each step reads all the weights, so few rows are not cut down to whole tiles. */
    int64_t grain = most < 4 * leaves->tile_rows ? 2 : leaves->tile_rows;
    int64_t step = even_step(span_size(block.rows), most - most % grain, grain);
    band->levels = scratch->band;
    for (int64_t row = block.rows.begin; row < block.rows.end; row += step) {
        Span rows = step_from(row, step, block.rows.end);
        quantize_rows(band, rows, scratch);
        IntegerProduct product = bind_integers(ctx, band->zero, row, block.cols);
        product.a = scratch->levels;
        product.rows = span_size(rows);
        leaves->integer_product(&product, &scratch->room);
    }
}

int32_t run_integer_matmul(const geLaunchContext *ctx) {
    const IntegerPlan *plan = geFlowtable(ctx);
    if (!plan->grid.count) return 0;
    GridBlock block = grid_block(&plan->grid, ctx);
    Band band = {.plan = plan, .x = geArg(ctx, 0)};
    current_isa()->quantize(geArg(ctx, plan->x_zero), 1, 0, &band.zero);
    if (plan->band_lines) band.end_line = ceil_div(block.rows.end, plan->window.w.out_size);
    if (plan->tiles.batch)
        convolve_integer_tiles(ctx, block, &band);
    else
        multiply_rows(ctx, block, &band);
    return 0;
}

int32_t run_integer_conv2d(const geLaunchContext *ctx) { return run_integer_matmul(ctx); }
