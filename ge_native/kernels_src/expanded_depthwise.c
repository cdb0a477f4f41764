/* expanded_depthwise_conv2d: x[N, H, W, I], e[1, ceil(C / 16), I, 16], e_bias?[C], w[KH, KW, C],
 *     bias?[C] -> y[N, OH, OW, C].
 * Params: as for depthwise_conv2d, without a residual; then has_e_bias, and the activation, alpha
 *     and beta of the expansion. e may be float16.
 *
 * The depthwise convolution of the pointwise convolution of x by e. That wider image exists only as
 * a few rows in scratch: for each slice of the channels, a ring that new rows overwrite. */
#include "depthwise.h"

enum {
    EXPANSION_PARAMS = 4,
    MAX_REACH = 32,    /* of a window or a stride, in pixels */
    MAX_STRIP = 160,   /* image columns that are expanded at a time */
    SLICE = 4 * PANEL, /* channels that are */
    /* In floats. A ring is larger where a window needs more rows. */
    RING = 16 * 1024,
    RINGS = 64 * 1024, /* that stay in L2 together */
    /* A share of the rows is this much higher than what it has in common with the next. */
    SHARE_RATIO = 14,
    /* Or has this many lines, if that gives each core its own: the next task splits by rows too. */
    CORE_LINES = 7,
};
_Static_assert(GEMM_SCRATCH_SIZE + MAX_REACH * MAX_STRIP * SLICE * sizeof(float) <= GE_SCRATCH_SIZE,
               "the rings follow the scratch of the products");

typedef struct {
    Window window; /* over the expanded image */
    EpiloguePlan epilogue, expansion;
    WeightsPlan weights;
    int64_t depth;
    int64_t lines; /* output rows of all images, or 0 if y is empty */
    int64_t strip_cols, band_lines, group_channels; /* the steps of the loops */
    int64_t ring_rows, ring_size;
    uint32_t line_parts, channel_parts;
} ExpandedPlan;

static void plan_steps(ExpandedPlan *plan) {
    const WindowAxis *h = &plan->window.h, *w = &plan->window.w;
    plan->strip_cols = even_step(w->out_size, outputs_within(w, MAX_STRIP), 1);
    int64_t row_size = clamp64(w->size, 1, reach(w, plan->strip_cols)) * SLICE;
    int64_t rows = max64(RING / row_size, reach(h, 1));
    plan->band_lines = h->size <= rows ? h->out_size : outputs_within(h, rows);
    plan->ring_rows = clamp64(h->size, 1, rows);
    plan->ring_size = plan->ring_rows * row_size;
    /* Slices that take turns on a band share its pixels of x, but each must keep its ring. */
    bool one_band = plan->band_lines >= h->out_size;
    plan->group_channels = SLICE * (one_band ? 1 : max64(1, RINGS / plan->ring_size));
}

/* Shares of the rows each expand the rows between them, so small images are split by channels. */
static void plan_blocks(geTiling *t, ExpandedPlan *plan) {
    const Window *window = &plan->window;
    const WindowAxis *h = &window->h, *w = &window->w;
    double for_each =
        (double)plan->depth * (double)(h->stride * w->stride) + 2 * (double)(h->taps * w->taps);
    double products = (double)element_count(output_of(t)) * for_each;
    int64_t wanted = count_blocks(t, products / PRODUCTS_PER_NANOSECOND, MAX_ELEMENTS);
    int64_t cores = clamp64(t->cores, 1, wanted), common_rows = reach(h, 1) - h->stride;
    int64_t slices = ceil_div(window->channels, SLICE), most_lines = plan->lines;
    if (common_rows > 0) {
        int64_t cheap = max64(window->batch, plan->lines * h->stride / (SHARE_RATIO * common_rows));
        int64_t local = min64(cores, plan->lines / max64(CORE_LINES, 3 * common_rows));
        most_lines = min64(max64(max64(cheap, local), ceil_div(cores, slices)), plan->lines);
    }
    plan->line_parts = count_parts(wanted, most_lines, cores);
    plan->channel_parts =
        count_parts(wanted / plan->line_parts, slices, ceil_div(cores, plan->line_parts));
    t->block_dim = plan->line_parts * plan->channel_parts;
}

int32_t tile_expanded_depthwise_conv2d(geTiling *t) {
    uint32_t w_index = 2 + flag_param(t, CONV_PARAMS);
    TRY(begin_product_tiling(t, w_index + 1 + flag_param(t, 0), CONV_PARAMS + EXPANSION_PARAMS,
                             sizeof(ExpandedPlan)));
    ExpandedPlan *plan = t->flowtable;
    Window *window = &plan->window;
    const int64_t *params = t->params + CONV_PARAMS;
    REQUIRE(t, !t->params[1], "there can be no residual");
    TRY(plan_window(t, t->params + EPILOGUE_PARAMS, window));
    TRY(plan_epilogue(t, &plan->epilogue));
    TRY(check_flag(t, "has_e_bias", params[0]));
    TRY(plan_activation(t, params + 1, &plan->expansion.activation));
    plan->expansion.has_bias = params[0];
    plan->weights = plan_weights(t, CONV_PARAMS + EXPANSION_PARAMS);
    plan->depth = window->channels;
    int64_t channels = window->channels = window->out_channels;
    TRY(check_shape(t, "e", &t->operands[1], 4,
                    (int64_t[]){1, ceil_div(channels, PANEL), plan->depth, PANEL}));
    if (params[0]) TRY(check_shape(t, "e_bias", &t->operands[2], 1, &channels));
    TRY(check_shape(t, "w", &t->operands[w_index], 3,
                    (int64_t[]){window->h.taps, window->w.taps, channels}));
    REQUIRE(t,
            max64(reach(&window->h, 1), reach(&window->w, 1)) <= MAX_REACH &&
                max64(window->h.stride, window->w.stride) <= MAX_REACH,
            "a window or a stride spans more than %d pixels", MAX_REACH);
    if (!element_count(output_of(t))) return 0;
    plan->lines = window->batch * window->h.out_size;
    plan_steps(plan);
    plan_blocks(t, plan);
    return 0;
}

/* Some output columns of one image, and some channels of them. */
typedef struct {
    const geLaunchContext *ctx;
    const ExpandedPlan *plan;
    int64_t image;
    Span out_cols, cols; /* the latter are those of the image that the former see */
    Span channels;
    float *ring;
} Slice;

static float *ring_row(const Slice *slice, int64_t row) {
    return slice->ring + row % slice->plan->ring_rows * span_size(slice->cols) * SLICE;
}

static void expand_rows(const Slice *slice, Span rows) {
    const geLaunchContext *ctx = slice->ctx;
    const ExpandedPlan *plan = slice->plan;
    const Window *window = &plan->window;
    Epilogue epilogue = bind_epilogue(ctx, &plan->expansion, 2);
    Product product = {
        .cols = span_size(slice->channels),
        .depth = plan->depth,
        .a_stride = plan->depth,
        .c_stride = SLICE,
        .epilogue = epilogue_at(&epilogue, 0, slice->channels.begin),
    };
    use_panels(&product, geArg(ctx, 1), plan->weights, plan->depth, slice->channels.begin,
               ctx->scratch);
    if (plan->band_lines >= window->h.out_size) /* so this is the only visit to these weights */
        product.next_panel = product.b + SLICE / PANEL * product.panel_stride;
    bool whole_rows = span_size(slice->cols) == window->w.size;
    for (int64_t row = rows.begin, count; row < rows.end; row += count) {
        count = whole_rows ? min64(rows.end - row, plan->ring_rows - row % plan->ring_rows) : 1;
        int64_t pixel = (slice->image * window->h.size + row) * window->w.size + slice->cols.begin;
        product.a = (const float *)geArg(ctx, 0) + pixel * plan->depth;
        product.c = ring_row(slice, row);
        product.rows = count * span_size(slice->cols);
        multiply_cached(&product, ctx->scratch);
    }
}

static void convolve_lines(const Slice *slice, Span lines) {
    const geLaunchContext *ctx = slice->ctx;
    const ExpandedPlan *plan = slice->plan;
    const Window *window = &plan->window;
    const WindowAxis *h = &window->h, *w = &window->w;
    uint32_t w_index = 2 + plan->expansion.has_bias;
    int64_t channel = slice->channels.begin, row_size = span_size(slice->cols) * SLICE;
    const float *filter = (const float *)geArg(ctx, w_index) + channel;
    Epilogue epilogue = bind_epilogue(ctx, &plan->epilogue, w_index + 1);
    DepthwiseRow row = {
        .row_stride = min64(h->dilation, plan->ring_rows) * row_size,
        .ring = {slice->ring + plan->ring_rows * row_size, plan->ring_rows * row_size},
        .x_stride = SLICE,
        .w_stride = window->channels,
        .y_stride = window->channels,
        .width = span_size(slice->cols),
        .out_width = span_size(slice->out_cols),
        .channels = span_size(slice->channels),
        .filter_width = w->taps,
        .stride = w->stride,
        .dilation = w->dilation,
        .pad = slice->cols.begin - window_origin(w, slice->out_cols.begin),
        .epilogue = epilogue_at(&epilogue, 0, channel),
    };
    for (int64_t line = lines.begin; line < lines.end; line++) {
        Span taps = taps_inside(h, line);
        int64_t top = span_size(taps) ? window_origin(h, line) + taps.begin * h->dilation : 0;
        int64_t pixel = (slice->image * h->out_size + line) * w->out_size + slice->out_cols.begin;
        row.x = ring_row(slice, top);
        row.w = filter + taps.begin * w->taps * window->channels;
        row.y = (float *)output_arg(ctx) + pixel * window->channels + channel;
        row.filter_rows = span_size(taps);
        convolve_depthwise_row(&row);
    }
}

static void convolve_group(Slice slice, Span lines, Span channels) {
    const ExpandedPlan *plan = slice.plan;
    for (int64_t line = lines.begin, ready = 0; line < lines.end; line += plan->band_lines) {
        Span band = step_from(line, plan->band_lines, lines.end);
        Span rows = seen_by(&plan->window.h, band);
        slice.ring = (float *)slice.ctx->scratch + GEMM_SCRATCH_SIZE / sizeof(float);
        for (int64_t channel = channels.begin; channel < channels.end; channel += SLICE) {
            slice.channels = step_from(channel, SLICE, channels.end);
            expand_rows(&slice, (Span){max64(rows.begin, ready), rows.end});
            convolve_lines(&slice, band);
            slice.ring += plan->ring_size;
        }
        ready = rows.end;
    }
}

int32_t run_expanded_depthwise_conv2d(const geLaunchContext *ctx) {
    const ExpandedPlan *plan = geFlowtable(ctx);
    if (!plan->lines) return 0;
    const WindowAxis *h = &plan->window.h, *w = &plan->window.w;
    Span lines = share(plan->lines, 1, plan->line_parts, ctx->block_idx / plan->channel_parts);
    Span channels = share(plan->window.channels, SLICE / 2, plan->channel_parts,
                          ctx->block_idx % plan->channel_parts);
    for (int64_t line = lines.begin; line < lines.end;) {
        Span own = step_from(line % h->out_size, lines.end - line, h->out_size);
        for (int64_t col = 0; col < w->out_size; col += plan->strip_cols) {
            Span out_cols = step_from(col, plan->strip_cols, w->out_size);
            Slice slice = {ctx, plan, line / h->out_size, out_cols, seen_by(w, out_cols)};
            for (int64_t channel = channels.begin; channel < channels.end;
                 channel += plan->group_channels)
                convolve_group(slice, own, step_from(channel, plan->group_channels, channels.end));
        }
        line += span_size(own);
    }
    return 0;
}
