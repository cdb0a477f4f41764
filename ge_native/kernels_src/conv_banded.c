/* Convolution for few output channels, where copying every window would cost as much as multiplying
 * it. A band of image rows is padded once, in scratch, and products read their windows from there.
 */
#include "conv.h"

enum {
    MAX_COLS = 64, /* output channels of a group */
    MIN_WIDTH = 12,
    MIN_LINES = 8,
    MIN_GROUPED_SIDE = 6, /* for both, since the windows of groups are copied a tap at a time */
    MAX_RUNS = 256,
    /* In floats. */
    MAX_WEIGHTS = 96 * 1024, /* they are read again for each output row */
    CACHED_BAND = 24 * 1024,
    MAX_BAND = 256 * 1024,
};
_Static_assert(MAX_WEIGHTS * sizeof(float) <= GEMM_SCRATCH_SIZE / 2 &&
                   GEMM_SCRATCH_SIZE + MAX_BAND * sizeof(float) <= GE_SCRATCH_SIZE,
               "widened weights and a band share the scratch");

void plan_bands(geTiling *t, ConvPlan *plan) {
    const Grid *grid = &plan->grid;
    const Window *window = &plan->window;
    const WindowAxis *h = &window->h, *w = &window->w;
    int64_t lines = window->batch * h->out_size, taps = h->taps * w->taps;
    bool large = grid->count > 1 ? min64(w->out_size, lines) >= MIN_GROUPED_SIDE
                                 : w->out_size >= MIN_WIDTH && lines >= MIN_LINES;
    if (!grid->count || !grid->depth || grid->cols > MAX_COLS || taps == 1 || taps > MAX_RUNS ||
        !large || element_count(&t->operands[1]) > MAX_WEIGHTS ||
        2.0 * (double)reach(h, 1) * (double)reach(w, w->out_size) * (double)window->channels >
            MAX_BAND)
        return;
    /* Bands overlap, so they are at least twice as high as a window. */
    int64_t height =
        max64(2 * reach(h, 1), CACHED_BAND / (reach(w, w->out_size) * window->channels));
    plan->band_lines = outputs_within(h, height);
    t->block_dim = min64(t->block_dim, lines);
}

static void pad_band(const Window *window, const float *x, int64_t image, Span lines, float *band) {
    const WindowAxis *h = &window->h, *w = &window->w;
    int64_t channels = window->channels, width = reach(w, w->out_size),
            top = window_origin(h, lines.begin);
    for (int64_t row = top; row < top + reach(h, span_size(lines));
         row++, band += width * channels) {
        Span inside = steps_within(-w->pad, 1, width, 0, row >= 0 && row < h->size ? w->size : 0);
        memset(band, 0, inside.begin * channels * sizeof *band);
        if (span_size(inside))
            memcpy(band + inside.begin * channels,
                   x + pixel_offset(window, image, row, inside.begin - w->pad),
                   span_size(inside) * channels * sizeof *band);
        memset(band + inside.end * channels, 0, (width - inside.end) * channels * sizeof *band);
    }
}

void convolve_bands(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue) {
    const Grid *grid = &plan->grid;
    const Window *window = &plan->window;
    const WindowAxis *h = &window->h, *w = &window->w;
    int64_t channels = window->channels, tap_size = channels / grid->count;
    int64_t row_size = reach(w, w->out_size) * channels, run_taps = taps_in_run(plan);
    int64_t starts[MAX_RUNS], runs = 0;
    for (int64_t kh = 0; kh < h->taps; kh++)
        for (int64_t kw = 0; kw < w->taps; kw += run_taps)
            starts[runs++] = kh * h->dilation * row_size + kw * w->dilation * channels;
    Product product = {
        .rows = w->out_size,
        .cols = grid->cols,
        .depth = run_taps * tap_size,
        .later_runs = {starts + 1, runs - 1},
        .a_stride = w->stride * channels,
        .c_stride = window->out_channels,
    };

    float *band = (float *)ctx->scratch + GEMM_SCRATCH_SIZE / sizeof(float);
    Span lines = block_share(ctx, window->batch * h->out_size, 1);
    for (int64_t line = lines.begin; line < lines.end;) {
        int64_t first = line % h->out_size;
        int64_t count = min64(min64(plan->band_lines, h->out_size - first), lines.end - line);
        pad_band(window, geArg(ctx, 0), line / h->out_size, (Span){first, first + count}, band);
        for (int64_t i = 0; i < count; i++, line++) {
            for (int64_t group = 0; group < grid->count; group++) {
                int64_t offset = line * w->out_size * window->out_channels + group * grid->cols;
                product.a = band + i * h->stride * row_size + group * tap_size;
                use_panels(&product, geArg(ctx, 1), plan->weights, grid->depth,
                           group * round_up(grid->cols, PANEL), ctx->scratch);
                product.c = (float *)output_arg(ctx) + offset;
                product.epilogue = epilogue_at(epilogue, offset, group * grid->cols);
                current_isa()->product(&product);
            }
        }
    }
}
