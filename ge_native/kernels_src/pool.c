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
    bool separable; /* the rows of each window are pooled first, into scratch */
} PoolPlan;

enum { FEW_CHANNELS = 4, SHORT_STEP = 8 /* floats between windows */, DENSE_PIECE = 1024 };

/* Compares the vectors that are moved for each output. Whole rows fill their vectors. */
static bool separating_pays(const Window *window) {
    const WindowAxis *h = &window->h, *w = &window->w;
    if (!h->size || !w->size || h->taps == 1 ||
        w->size * window->channels > GE_SCRATCH_SIZE / (int64_t)sizeof(float))
        return false;
    if (window->channels <= FEW_CHANNELS && w->stride > 1) return true;
    return 1.3 * (double)(h->taps * w->stride + w->taps + 2) < (double)(h->taps * w->taps);
}

int32_t tile_pool2d(geTiling *t) {
    TRY(begin_float_tiling(t, 1, 1 + WINDOW_PARAMS + 2, sizeof(PoolPlan)));
    PoolPlan *plan = t->flowtable;
    const Window *window = &plan->window;
    TRY(plan_window(t, t->params + 1, &plan->window));
    plan->mode = t->params[0];
    bool turned = turn_column_into_row(&plan->window);
    plan->pad_bottom = t->params[1 + WINDOW_PARAMS + turned];
    plan->pad_right = t->params[2 + WINDOW_PARAMS - turned];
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
    plan->separable = outputs && separating_pays(window);
    int64_t taps =
        plan->separable ? window->h.taps + window->w.taps : window->h.taps * window->w.taps;
    double reads = (double)outputs * (double)taps;
    t->block_dim = count_blocks(t, reads / 12, plan->pixels);
    return 0;
}

static int64_t padded_taps(const WindowAxis *axis, int64_t out, int64_t trailing_pad) {
    return span_size(steps_within(window_origin(axis, out), axis->dilation, axis->taps, -axis->pad,
                                  axis->size + trailing_pad));
}

/* The rows of the image that one line of windows covers. */
typedef struct {
    const float *x;
    int64_t count, stride;
} Rows;

/* Leaves one row, which holds only the columns that these outputs read. */
static Rows merge_rows(const Window *window, Reduction op, Rows rows, Span out_cols,
                       float *merged) {
    const WindowAxis *w = &window->w;
    int64_t left = window_origin(w, out_cols.begin), first = clamp64(left, 0, w->size);
    int64_t end = clamp64(left + reach(w, span_size(out_cols)), first, w->size);
    Patch patch = {.x = rows.x + first * window->channels,
                   .rows = 1,
                   .cols = rows.count,
                   .channels = (end - first) * window->channels,
                   .col_stride = rows.stride};
    current_isa()->reduce_patch(op, &patch, 1, merged + first * window->channels);
    return (Rows){merged, 1, 0};
}

/* Windows that are a few floats apart fill vectors only together with those between them. */
static void reduce_densely(Reduction op, const Patch *patch, float divisor, float *y) {
    float dense[DENSE_PIECE];
    int64_t channels = patch->channels, step = patch->patch_stride;
    for (int64_t first = 0, count; first <= patch->more; first += count, y += count * channels) {
        count = min64(DENSE_PIECE / step, patch->more + 1 - first);
        Patch piece = *patch;
        piece.x += first * step;
        piece.channels += (count - 1) * step;
        piece.more = 0;
        current_isa()->reduce_patch(op, &piece, divisor, dense);
        if (channels > 1)
            current_isa()->copy_rows(dense, step, count, channels, y, channels);
        else
            for (int64_t i = 0; i < count; i++) y[i] = dense[i * step];
    }
}

static void pool_line(const geLaunchContext *ctx, const PoolPlan *plan, int64_t line, Span out_cols,
                      float *y) {
    const Window *window = &plan->window;
    const WindowAxis *h = &window->h, *w = &window->w;
    Reduction op = plan->mode == POOL_MAX ? REDUCE_MAX : REDUCE_SUM;
    int64_t out_row = line % h->out_size, channels = window->channels;
    Span taps = taps_inside(h, out_row);
    Rows rows = {geArg(ctx, 0), span_size(taps), min64(h->dilation, h->size) * w->size * channels};
    if (rows.count) {
        int64_t top = window_origin(h, out_row) + taps.begin * h->dilation;
        rows.x += pixel_offset(window, line / h->out_size, top, 0);
        if (plan->separable) rows = merge_rows(window, op, rows, out_cols, ctx->scratch);
    }
    /* The windows that lie wholly inside the image's width are all alike. */
    int64_t width = min64(w->size, w->size + plan->pad_right);
    Span alike =
        steps_within(-w->pad, w->stride, out_cols.end, max64(0, -w->pad), width - reach(w, 1) + 1);
    for (int64_t col = out_cols.begin, run; col < out_cols.end; col += run, y += run * channels) {
        run = col >= alike.begin && col < alike.end ? alike.end - col : 1;
        Span cols = taps_inside(w, col);
        Patch patch = {
            .x = rows.x,
            .rows = span_size(cols) ? rows.count : 0, /* an empty image can be very tall */
            .cols = span_size(cols),
            /* At stride 1 a run of pixels is as one, with all their channels. */
            .channels = w->stride == 1 ? run * channels : channels,
            .row_stride = rows.stride,
            .col_stride = min64(w->dilation, w->size) * channels,
            .more = w->stride == 1 ? 0 : run - 1,
            .patch_stride = min64(w->stride, w->size) * channels,
        };
        if (patch.rows) patch.x += (window_origin(w, col) + cols.begin * w->dilation) * channels;
        int64_t count = span_size(taps) * patch.cols;
        if (plan->mode == POOL_PADDED_MEAN)
            count =
                padded_taps(h, out_row, plan->pad_bottom) * padded_taps(w, col, plan->pad_right);
        if (patch.more && patch.rows && patch.patch_stride <= SHORT_STEP)
            reduce_densely(op, &patch, (float)count, y);
        else
            current_isa()->reduce_patch(op, &patch, (float)count, y);
    }
}

int32_t run_pool2d(const geLaunchContext *ctx) {
    const PoolPlan *plan = geFlowtable(ctx);
    int64_t width = plan->window.w.out_size;
    Span pixels = block_share(ctx, plan->pixels, 1);
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
        int64_t col = pixel % width;
        Span cols = {col, min64(width, col + pixels.end - pixel)};
        pool_line(ctx, plan, pixel / width, cols,
                  (float *)geArg(ctx, 1) + pixel * plan->window.channels);
        pixel += span_size(cols);
    }
    return 0;
}
