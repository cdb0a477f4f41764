/* conv2d: x[N, H, W, C], w[G, ceil(O / G / 16), KH * KW * C / G, 16], bias?[O], residual?
 *     -> y[N, OH, OW, O]. Params: the epilogue's, the window's, may_skip_zeros?. w may be float16.
 *
 * A matrix product whose rows are the windows, copied into scratch a piece at a time, unless the
 * shape suits conv_narrow.c, conv_signal.c, conv_clipped.c or conv_banded.c. */
#include "conv.h"

int32_t plan_conv(geTiling *t, ConvPlan *plan) {
    const geOperand *w = &t->operands[1];
    const Window *window = &plan->window;
    TRY(plan_window(t, t->params + EPILOGUE_PARAMS, &plan->window));
    turn_column_into_row(&plan->window);
    TRY(plan_epilogue(t, &plan->epilogue));
    REQUIRE(t, w->rank == 4, "w needs rank 4, got %u", w->rank);
    int64_t groups = w->dims[0], depth;
    REQUIRE(t, groups && window->channels % groups == 0 && window->out_channels % groups == 0,
            "%" PRId64 " groups do not divide %" PRId64 " input and %" PRId64 " output channels",
            groups, window->channels, window->out_channels);
    REQUIRE(
        t,
        !__builtin_mul_overflow(window->h.taps * window->w.taps, window->channels / groups, &depth),
        "the kernel is too large");
    int64_t cols = window->out_channels / groups;
    TRY(check_shape(t, "w", w, 4, (int64_t[]){groups, ceil_div(cols, PANEL), depth, PANEL}));
    plan->weights = plan_weights(t, CONV_PARAMS);
    plan->grid = plan_grid(t, groups, dims_product(output_of(t), 0, 3), cols, depth,
                           !is_pointwise(window), plan->weights.may_skip_zeros);
    plan_narrow(t, plan);
    plan_signal(t, plan);
    if (plan->narrow || plan->signal.slots) return 0;
    plan_clipped(t, plan);
    if (!plan->clipped.share) plan_bands(t, plan);
    return 0;
}

int32_t tile_conv2d(geTiling *t) {
    TRY(begin_product_tiling(t, 2 + epilogue_inputs(t), CONV_PARAMS, sizeof(ConvPlan)));
    return plan_conv(t, t->flowtable);
}

/* Copies the `part` of a run that starts at column `left`, for windows that overhang the image. */
static void copy_clipped(const Windows *windows, const float *image_row, int64_t left, Span part,
                         float *out) {
    const Window *window = windows->window;
    Span taps = steps_within(left, 1, windows->run_taps, 0, window->w.size);
    int64_t begin = max64(taps.begin * windows->tap_size, part.begin);
    int64_t end = min64(taps.end * windows->tap_size, part.end);
    memset(out, 0, span_size(part) * sizeof *out);
    if (begin < end)
        memcpy(out + (begin - part.begin), image_row + (left * window->channels + begin),
               (end - begin) * sizeof *out);
}

/* Copies the `part` of the run at filter position (kh, kw) for neighbours in one output row. */
static void copy_run(const Windows *windows, int64_t image, int64_t out_row, Span out_cols,
                     int64_t kh, int64_t kw, Span part, float *out, int64_t stride) {
    const Window *window = windows->window;
    const WindowAxis *w = &window->w;
    int64_t count = span_size(out_cols);
    int64_t row = window_origin(&window->h, out_row) + kh * window->h.dilation;
    if (row < 0 || row >= window->h.size) {
        for (int64_t i = 0; i < count; i++)
            memset(out + i * stride, 0, span_size(part) * sizeof *out);
        return;
    }
    const float *image_row = windows->x + pixel_offset(window, image, row, 0);
    int64_t left = window_origin(w, out_cols.begin) + kw * w->dilation;
    Span inside = steps_within(left, w->stride, count, 0, w->size - windows->run_taps + 1);
    for (int64_t i = 0; i < inside.begin; i++)
        copy_clipped(windows, image_row, left + i * w->stride, part, out + i * stride);
    if (span_size(inside))
        current_isa()->copy_rows(image_row + (left + inside.begin * w->stride) * window->channels +
                                     part.begin,
                                 w->stride * window->channels, span_size(inside), span_size(part),
                                 out + inside.begin * stride, stride);
    for (int64_t i = inside.end; i < count; i++)
        copy_clipped(windows, image_row, left + i * w->stride, part, out + i * stride);
}

void fill_windows(const void *context, Span pixels, Span depth, float *piece, int64_t stride) {
    const Windows *windows = context;
    const Window *window = windows->window;
    if (!span_size(depth)) return;
    int64_t run_size = windows->run_taps * windows->tap_size, first_run = depth.begin / run_size;
    int64_t first_tap = first_run * windows->run_taps;
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
        int64_t line = pixel / window->w.out_size, col = pixel % window->w.out_size;
        int64_t image = line / window->h.out_size, row = line % window->h.out_size;
        Span cols = {col, min64(window->w.out_size, col + pixels.end - pixel)};
        int64_t kh = first_tap / window->w.taps, kw = first_tap % window->w.taps;
        for (int64_t k = first_run * run_size; k < depth.end; k += run_size) {
            Span part = {max64(depth.begin - k, 0), min64(depth.end - k, run_size)};
            copy_run(windows, image, row, cols, kh, kw, part,
                     piece + (k + part.begin - depth.begin), stride);
            kw += windows->run_taps;
            if (kw == window->w.taps) {
                kw = 0;
                kh++;
            }
        }
        pixel += span_size(cols);
        piece += span_size(cols) * stride;
    }
}

static void multiply_windows(const geLaunchContext *ctx, const ConvPlan *plan,
                             const Epilogue *epilogue) {
    const Grid *grid = &plan->grid;
    const Window *window = &plan->window;
    GridBlock block = grid_block(grid, ctx);
    bool pointwise = is_pointwise(window);
    for (int64_t group = block.products.begin; group < block.products.end; group++) {
        int64_t tap_size = window->channels / grid->count;
        int64_t channel = group * grid->cols + block.cols.begin;
        int64_t offset = block.rows.begin * window->out_channels + channel;
        Windows windows = {window, (const float *)geArg(ctx, 0) + group * tap_size, tap_size,
                           taps_in_run(plan)};
        RowSource source = {fill_windows, &windows, block.rows.begin};
        Product product = {
            .a = pointwise ? windows.x + block.rows.begin * window->channels : NULL,
            .c = (float *)output_arg(ctx) + offset,
            .rows = span_size(block.rows),
            .cols = span_size(block.cols),
            .depth = grid->depth,
            .a_stride = window->channels,
            .c_stride = window->out_channels,
            .epilogue = epilogue_at(epilogue, offset, channel),
        };
        use_panels(&product, geArg(ctx, 1), plan->weights, grid->depth,
                   group * round_up(grid->cols, PANEL) + block.cols.begin, ctx->scratch);
        multiply_packed(&product, pointwise ? NULL : &source, ctx->scratch);
    }
}

void convolve(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue) {
    if (plan->narrow)
        convolve_narrow(ctx, plan, epilogue);
    else if (plan->signal.slots)
        convolve_signal(ctx, plan, epilogue);
    else if (plan->clipped.share)
        convolve_clipped(ctx, plan, epilogue);
    else if (plan->band_lines)
        convolve_bands(ctx, plan, epilogue);
    else
        multiply_windows(ctx, plan, epilogue);
}

int32_t run_conv2d(const geLaunchContext *ctx) {
    const ConvPlan *plan = geFlowtable(ctx);
    Epilogue epilogue = bind_epilogue(ctx, &plan->epilogue, 2);
    convolve(ctx, plan, &epilogue);
    return 0;
}
