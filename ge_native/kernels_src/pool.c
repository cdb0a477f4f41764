/* pool2d: x[N, H, W, C] -> y[N, OH, OW, C].
 * Params: mode, the window's, pad_bottom, pad_right. */
#include "window.h"

typedef enum {
    POOL_MAX,
    POOL_MEAN,        /* over the pixels of the image */
    POOL_PADDED_MEAN, /* over those and the padding, but not what a window has beyond that */
} PoolMode;

typedef struct {
    Window window;
    int64_t mode, pad_bottom, pad_right;
    int64_t pixels; /* of y, or 0 if it is empty */
} PoolPlan;

int32_t tile_pool2d(geTiling *t) {
    TRY(begin_float_tiling(t, 1, 1 + WINDOW_PARAMS + 2, sizeof(PoolPlan)));
    PoolPlan *plan = t->flowtable;
    const Window *window = &plan->window;
    TRY(plan_window(t, t->params + 1, &plan->window));
    plan->mode = t->params[0];
    plan->pad_bottom = t->params[1 + WINDOW_PARAMS];
    plan->pad_right = t->params[2 + WINDOW_PARAMS];
    REQUIRE(t, plan->mode >= POOL_MAX && plan->mode <= POOL_PADDED_MEAN,
            "unknown pooling mode %" PRId64, plan->mode);
    REQUIRE(t,
            min64(plan->pad_bottom, plan->pad_right) >= -MAX_WINDOW_VALUE &&
                max64(plan->pad_bottom, plan->pad_right) <= MAX_WINDOW_VALUE,
            "the trailing padding is out of range");
    REQUIRE(t, window->channels == window->out_channels,
            "x has %" PRId64 " channels, but y has %" PRId64, window->channels,
            window->out_channels);
    int64_t outputs = element_count(output_of(t));
    plan->pixels = outputs ? outputs / window->channels : 0;
    double reads = (double)outputs * (double)(window->h.taps * window->w.taps);
    t->block_dim = count_blocks(t, reads / 12, plan->pixels);
    return 0;
}

static int64_t padded_taps(const WindowAxis *axis, int64_t out, int64_t trailing_pad) {
    return span_size(steps_within(window_origin(axis, out), axis->dilation, axis->taps, -axis->pad,
                                  axis->size + trailing_pad));
}

static void pool_line(const PoolPlan *plan, const float *x, int64_t line, Span out_cols, float *y) {
    const Window *window = &plan->window;
    const WindowAxis *h = &window->h, *w = &window->w;
    int64_t image = line / h->out_size, out_row = line % h->out_size;
    Span rows = taps_inside(h, out_row);
    Patch patch = {
        .channels = window->channels,
        .row_stride = min64(h->dilation, h->size) * w->size * window->channels,
        .patch_stride = min64(w->stride, w->size) * window->channels,
        .col_stride = min64(w->dilation, w->size) * window->channels,
    };
    /* The windows that lie wholly inside the image's width are all alike. */
    int64_t width = min64(w->size, w->size + plan->pad_right);
    Span alike =
        steps_within(-w->pad, w->stride, out_cols.end, max64(0, -w->pad), width - reach(w, 1) + 1);
    for (int64_t col = out_cols.begin; col < out_cols.end; col += patch.more + 1) {
        patch.more = col >= alike.begin && col < alike.end ? alike.end - col - 1 : 0;
        Span cols = taps_inside(w, col);
        patch.cols = span_size(cols);
        patch.rows = patch.cols ? span_size(rows) : 0; /* an empty image can be very tall */
        int64_t count = patch.rows * patch.cols;
        patch.x = x;
        if (count)
            patch.x +=
                pixel_offset(window, image, window_origin(h, out_row) + rows.begin * h->dilation,
                             window_origin(w, col) + cols.begin * w->dilation);
        if (plan->mode == POOL_PADDED_MEAN)
            count =
                padded_taps(h, out_row, plan->pad_bottom) * padded_taps(w, col, plan->pad_right);
        current_isa()->reduce_patch(plan->mode == POOL_MAX ? REDUCE_MAX : REDUCE_SUM, &patch,
                                    (float)count, y + (col - out_cols.begin) * window->channels);
    }
}

int32_t run_pool2d(const geLaunchContext *ctx) {
    const PoolPlan *plan = geFlowtable(ctx);
    int64_t width = plan->window.w.out_size;
    Span pixels = block_share(ctx, plan->pixels, 1);
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
        int64_t col = pixel % width;
        Span cols = {col, min64(width, col + pixels.end - pixel)};
        pool_line(plan, geArg(ctx, 0), pixel / width, cols,
                  (float *)geArg(ctx, 1) + pixel * plan->window.channels);
        pixel += span_size(cols);
    }
    return 0;
}
