/* Convolution to a few channels, as at the end of a decoder. They would fill only a corner of each
 * vector, so vectors run along the window instead, and each output is a dot product, read in place.
 */
#include "conv.h"

enum {
    MIN_PIXELS = 64, /* that repay unpacking the filters */
    MAX_DEPTH = 32 * 1024,
    NOMINAL_LANES = 8,
    SUM_COST = 8, /* of adding up the lanes, in multiplications of vectors */
};
_Static_assert(MAX_DEPTH *(MAX_NARROW_COLS + PANEL) * sizeof(float) <= GE_SCRATCH_SIZE,
               "the filters and a widened panel share the scratch");

static int64_t dots_cost(const Window *window) {
    int64_t run_taps = window->w.dilation == 1 ? window->w.taps : 1;
    int64_t runs = window->h.taps * window->w.taps / run_taps;
    return window->out_channels *
           (runs * ceil_div(run_taps * window->channels, NOMINAL_LANES) + SUM_COST);
}

bool dots_pay(const Window *window) {
    return 3 * dots_cost(window) < 2 * window->h.taps * window->w.taps * window->channels;
}

void plan_narrow(geTiling *t, ConvPlan *plan) {
    const Grid *grid = &plan->grid;
    if (grid->count != 1 || grid->cols > MAX_NARROW_COLS || grid->rows < MIN_PIXELS ||
        !grid->depth || grid->depth > MAX_DEPTH)
        return;
    plan->narrow = dots_pay(&plan->window);
    double cost = (double)grid->rows * (double)dots_cost(&plan->window);
    if (plan->narrow) t->block_dim = count_blocks(t, 0.25 * cost, grid->rows / MIN_PIXELS);
}

/* As [cols, depth], at the start of scratch. */
static const float *unpack_filters(const geLaunchContext *ctx, const ConvPlan *plan) {
    int64_t depth = plan->grid.depth;
    float *filters = ctx->scratch, *widened = filters + MAX_NARROW_COLS * depth;
    const float *panel = geArg(ctx, 1);
    if (plan->weights.half) panel = widen(panel, depth * PANEL, widened);
    current_isa()->transpose(panel, PANEL, depth, plan->grid.cols, filters, depth);
    return filters;
}

static void multiply_line(const Window *window, const float *x, const float *filters, int64_t line,
                          Span out_cols, float *y) {
    const WindowAxis *h = &window->h, *w = &window->w;
    int64_t out_row = line % h->out_size, channels = window->channels;
    Span rows = taps_inside(h, out_row);
    Span alike = steps_within(-w->pad, w->stride, out_cols.end, 0, w->size - reach(w, 1) + 1);
    WindowDots dots = {
        .cols = window->out_channels,
        .filter_size = h->taps * w->taps * channels,
        .pixel_stride = min64(w->stride, w->size) * channels,
        .row_stride = min64(h->dilation, h->size) * w->size * channels,
        .filter_row_size = w->taps * channels,
        .run_stride = min64(w->dilation, w->size) * channels,
    };
    for (int64_t col = out_cols.begin; col < out_cols.end; col += dots.pixels) {
        Span taps = taps_inside(w, col);
        dots.pixels = col >= alike.begin && col < alike.end ? alike.end - col : 1;
        dots.rows = span_size(taps) ? span_size(rows) : 0;
        dots.runs = w->dilation == 1 ? 1 : span_size(taps);
        dots.run_size = w->dilation == 1 ? span_size(taps) * channels : channels;
        dots.x = x;
        dots.filters = filters;
        dots.y = y + (col - out_cols.begin) * dots.cols;
        if (dots.rows) {
            dots.x += pixel_offset(window, line / h->out_size,
                                   window_origin(h, out_row) + rows.begin * h->dilation,
                                   window_origin(w, col) + taps.begin * w->dilation);
            dots.filters += (rows.begin * w->taps + taps.begin) * channels;
        }
        current_isa()->window_dots(&dots);
    }
}

void finish_pixels(const Epilogue *epilogue, int64_t pixels, int64_t cols, float *y) {
    for (int64_t col = 0; epilogue->bias && col < cols; col++)
        for (int64_t pixel = 0; pixel < pixels; pixel++)
            y[pixel * cols + col] += epilogue->bias[col];
    for (int64_t i = 0; epilogue->residual && i < pixels * cols; i++) y[i] += epilogue->residual[i];
    current_isa()->activate(&epilogue->activation, y, y, 1, pixels * cols, 0);
}

void convolve_by_dots(const geLaunchContext *ctx, const Window *window, const float *filters,
                      const Epilogue *epilogue, int64_t line, Span out_cols) {
    int64_t cols = window->out_channels;
    int64_t offset = (line * window->w.out_size + out_cols.begin) * cols;
    float *y = (float *)output_arg(ctx) + offset;
    multiply_line(window, geArg(ctx, 0), filters, line, out_cols, y);
    Epilogue here = epilogue_at(epilogue, offset, 0);
    finish_pixels(&here, span_size(out_cols), cols, y);
}

void convolve_narrow(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue) {
    const float *filters = unpack_filters(ctx, plan);
    int64_t width = plan->window.w.out_size;
    Span pixels = block_share(ctx, plan->grid.rows, 1);
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
        Span out_cols = step_from(pixel % width, pixels.end - pixel, width);
        convolve_by_dots(ctx, &plan->window, filters, epilogue, pixel / width, out_cols);
        pixel += span_size(out_cols);
    }
}
