/* depthwise_conv2d: x[N, H, W, C], w[KH, KW, C], bias?[O], residual? -> y[N, OH, OW, O].
 * Params as for conv2d.
 *
 * w may also be [O, 1, KH, KW], of up to 2^19 elements. Only then may O be a multiple of C: up to
 * 15 times C, and 2^14. Each of a channel's filters then makes a plane of C channels in scratch,
 * and the planes interleave. */
#include "depthwise.h"

/* A few channels would leave vectors half empty, so BUNDLE neighbouring pixels count as one. */
enum { FEW_CHANNELS = 7, BUNDLE = 8, MAX_BUNDLED_TAPS = 4096 };
enum { MAX_TRANSPOSED = 1 << 19 };
enum { PART_COLS = DEPTHWISE_RUN * BUNDLE };
enum { MAX_MULTIPLIER = 15, MAX_MULTIPLIED = 1 << 14 /* outputs */, CACHED_PLANES = 4096 };

typedef struct {
    _Alignas(CACHE_LINE) float transposed[MAX_TRANSPOSED];
    union {
        struct {
            float bundled_filter[MAX_BUNDLED_TAPS * BUNDLE * FEW_CHANNELS];
            float bundled_bias[BUNDLE * FEW_CHANNELS];
        };
        struct {
            float planes[DEPTHWISE_RUN * MAX_MULTIPLIED], transposed_bias[MAX_MULTIPLIED];
        };
        float slices[SLICES_ROOM];
    };
} Scratch;
_Static_assert(sizeof(Scratch) <= GE_SCRATCH_SIZE, "the scratch is large enough");

typedef struct {
    Window window;
    EpiloguePlan epilogue;
    int64_t lines; /* output rows of all images, or 0 if y is empty */
    int64_t multiplier;
    bool transposes;
    bool shares_cols; /* blocks do, where there are too few lines for the cores, as in a signal */
    bool dots;        /* it has one channel and a stride, so vectors run along the window */
    bool bundles;
    SlicesPlan slices;
} DepthwisePlan;

int32_t tile_depthwise_conv2d(geTiling *t) {
    TRY(begin_float_tiling(t, 2 + epilogue_inputs(t), CONV_PARAMS, sizeof(DepthwisePlan)));
    DepthwisePlan *plan = t->flowtable;
    const Window *window = &plan->window;
    TRY(plan_window(t, t->params + EPILOGUE_PARAMS, &plan->window));
    TRY(plan_epilogue(t, &plan->epilogue));
    const geOperand *w = &t->operands[1];
    plan->transposes = w->rank == 4 && element_count(w) <= MAX_TRANSPOSED;
    plan->multiplier =
        plan->transposes && window->channels && window->out_channels <= MAX_MULTIPLIED
            ? clamp64(window->out_channels / window->channels, 1, MAX_MULTIPLIER)
            : 1;
    REQUIRE(t, plan->multiplier * window->channels == window->out_channels,
            "x has %" PRId64 " channels, but y has %" PRId64, window->channels,
            window->out_channels);
    if (plan->transposes)
        TRY(check_shape(t, "w", w, 4,
                        (int64_t[]){window->out_channels, 1, window->h.taps, window->w.taps}));
    else
        TRY(check_shape(t, "w", w, 3,
                        (int64_t[]){window->h.taps, window->w.taps, window->channels}));
    turn_column_into_row(&plan->window);
    int64_t outputs = element_count(output_of(t));
    plan->lines = outputs ? window->batch * window->h.out_size : 0;
    int64_t taps = window->h.taps * window->w.taps;
    double products = (double)outputs * (double)taps;
    plan->dots = outputs && window->out_channels == 1 && window->w.stride > 1 && dots_pay(window);
    plan->bundles = window->channels <= FEW_CHANNELS && plan->multiplier == 1 &&
                    window->w.stride == 1 && taps <= MAX_BUNDLED_TAPS;
    if (outputs && plan->multiplier == 1) plan->slices = plan_slices(window);
    double nanoseconds = 2 * products / PRODUCTS_PER_NANOSECOND;
    uint32_t by_lines = count_blocks(t, nanoseconds, plan->lines);
    uint32_t by_cols = count_blocks(t, nanoseconds, window->w.out_size / PART_COLS);
    plan->shares_cols = by_cols > by_lines;
    t->block_dim = plan->shares_cols ? by_cols : by_lines;
    return 0;
}

/* At stride 1, outputs a dilation apart form an undilated row over pixels as far apart. */
static void convolve_phases(const DepthwiseRow *row) {
    int64_t step = row->dilation;
    for (int64_t first = 0; first < min64(step, row->out_width); first++) {
        int64_t left = first - row->pad, col = (left % step + step) % step;
        DepthwiseRow phase = *row;
        phase.x += min64(col, row->width) * row->x_stride;
        phase.y += first * row->y_stride;
        phase.x_stride *= min64(step, row->width);
        phase.y_stride *= min64(step, row->out_width);
        phase.width = ceil_div(max64(row->width - col, 0), step);
        phase.out_width = ceil_div(row->out_width - first, step);
        phase.dilation = 1;
        phase.pad = (col - left) / step;
        phase.epilogue = epilogue_at(&row->epilogue, first * row->y_stride, 0);
        current_isa()->depthwise_row(&phase);
    }
}

void convolve_depthwise_row(const DepthwiseRow *row) {
    /* Taps that lie whole pages apart all compete for one set of the cache, and those that lie
     * half a page apart for two. */
    int64_t apart = row->dilation * row->x_stride;
    bool dilated_3 = row->dilation > 1 && row->filter_width == 3;
    if (apart % (dilated_3 ? PAGE_FLOATS / 2 : PAGE_FLOATS) == 0 && row->filter_width <= 5)
        current_isa()->depthwise_pixels(row);
    else if (row->dilation > 1 && row->stride == 1)
        convolve_phases(row);
    else
        current_isa()->depthwise_row(row);
}

static void repeat_for_bundle(const float *x, int64_t count, int64_t channels, float *y) {
    for (int64_t i = 0; i < BUNDLE; i++)
        current_isa()->copy_rows(x, channels, count, channels, y + i * channels, BUNDLE * channels);
}

static DepthwiseRow columns_of(const DepthwiseRow *row, Span cols) {
    DepthwiseRow part = *row;
    part.y += cols.begin * row->y_stride;
    part.out_width = span_size(cols);
    part.pad -= cols.begin * row->stride;
    part.epilogue = epilogue_at(&row->epilogue, cols.begin * row->y_stride, 0);
    return part;
}

/* Only windows that lie wholly inside the width form bundles. */
static void convolve_bundles(const DepthwiseRow *row, const float *filter, const float *bias) {
    int64_t starts = row->width - (row->filter_width - 1) * row->dilation;
    Span cols = steps_within(-row->pad, 1, row->out_width, 0, starts);
    cols.end -= span_size(cols) % BUNDLE;
    DepthwiseRow left = columns_of(row, (Span){0, cols.begin}), bundles = columns_of(row, cols),
                 right = columns_of(row, (Span){cols.end, row->out_width});
    bundles.w = filter;
    bundles.channels = bundles.w_stride = bundles.y_stride = BUNDLE * row->channels;
    bundles.width -= BUNDLE - 1; /* the places at which a bundle can start */
    bundles.out_width /= BUNDLE;
    bundles.stride = BUNDLE;
    if (bundles.epilogue.bias) bundles.epilogue.bias = bias;
    convolve_depthwise_row(&left);
    current_isa()->depthwise_row(&bundles);
    convolve_depthwise_row(&right);
}

/* The row's filter is that of the first plane, and its bias is [planes, C]. */
static void convolve_planes(const DepthwisePlan *plan, const DepthwiseRow *row, float *planes) {
    int64_t channels = row->channels, filter_size = plan->window.h.taps * row->filter_width;
    int64_t step = DEPTHWISE_RUN * max64(1, CACHED_PLANES / (DEPTHWISE_RUN * row->y_stride));
    for (int64_t col = 0; col < row->out_width; col += step) {
        DepthwiseRow part = columns_of(row, step_from(col, step, row->out_width)), one = part;
        int64_t size = part.out_width * channels;
        one.y_stride = channels;
        for (int64_t plane = 0; plane < plan->multiplier; plane++) {
            one.w = part.w + plane * filter_size * channels;
            one.y = planes + plane * size;
            one.epilogue = (Epilogue){offset_or_null(row->epilogue.bias, plane * channels)};
            convolve_depthwise_row(&one);
        }
        current_isa()->transpose(planes, size, plan->multiplier, size, part.y, plan->multiplier);
        part.epilogue.bias = NULL;
        finish_pixels(&part.epilogue, part.out_width, part.y_stride, part.y);
    }
}

static const float *transposed(const float *x, int64_t rows, int64_t cols, float *y) {
    current_isa()->transpose(x, cols, rows, cols, y, rows);
    return y;
}

int32_t run_depthwise_conv2d(const geLaunchContext *ctx) {
    const DepthwisePlan *plan = geFlowtable(ctx);
    const Window *window = &plan->window;
    const WindowAxis *h = &window->h, *w = &window->w;
    const float *x = geArg(ctx, 0), *filter = geArg(ctx, 1);
    Epilogue epilogue = bind_epilogue(ctx, &plan->epilogue, 2);
    if (!plan->lines) return 0;
    Span lines = plan->shares_cols ? (Span){0, plan->lines} : block_share(ctx, plan->lines, 1);
    Span cols =
        plan->shares_cols ? block_share(ctx, w->out_size, PART_COLS) : (Span){0, w->out_size};
    if (plan->dots) {
        for (int64_t line = lines.begin; line < lines.end; line++)
            convolve_by_dots(ctx, window, filter, &epilogue, line, cols);
        return 0;
    }
    Scratch *scratch = ctx->scratch;
    int64_t size = plan->multiplier * h->taps * w->taps;
    if (plan->transposes) filter = transposed(filter, window->channels, size, scratch->transposed);
    if (plan->slices.band_lines) {
        Slicing job = {plan->slices, filter, &epilogue, scratch->slices};
        convolve_slices(ctx, window, &job, lines, cols);
        return 0;
    }
    if (plan->multiplier > 1 && epilogue.bias)
        epilogue.bias =
            transposed(epilogue.bias, window->channels, plan->multiplier, scratch->transposed_bias);
    if (plan->bundles) {
        repeat_for_bundle(epilogue.bias, epilogue.bias != NULL, window->channels,
                          scratch->bundled_bias);
        repeat_for_bundle(filter, size, window->channels, scratch->bundled_filter);
    }
    /* Lines that are a dilation apart read the same image rows, so they follow each other. */
    int64_t step = h->stride == 1 ? min64(h->dilation, span_size(lines)) : 1;
    for (int64_t phase = 0; phase < step; phase++)
        for (int64_t line = lines.begin + phase; line < lines.end; line += step) {
            int64_t image = line / h->out_size, out_row = line % h->out_size;
            int64_t offset = line * w->out_size * window->out_channels;
            Span taps = taps_inside(h, out_row);
            int64_t top =
                span_size(taps) ? window_origin(h, out_row) + taps.begin * h->dilation : 0;
            DepthwiseRow row = {
                .x = x + pixel_offset(window, image, top, 0),
                .w = filter + taps.begin * w->taps * window->channels,
                .y = (float *)output_arg(ctx) + offset,
                .filter_rows = span_size(taps),
                .row_stride = min64(h->dilation, h->size) * w->size * window->channels,
                .x_stride = window->channels,
                .w_stride = window->channels,
                .y_stride = window->out_channels,
                .width = w->size,
                .out_width = w->out_size,
                .channels = window->channels,
                .filter_width = w->taps,
                .stride = w->stride,
                .dilation = w->dilation,
                .pad = w->pad,
                .epilogue = epilogue_at(&epilogue, offset, 0),
            };
            row = columns_of(&row, cols);
            if (plan->multiplier > 1)
                convolve_planes(plan, &row, scratch->planes);
            else if (plan->bundles)
                convolve_bundles(&row, scratch->bundled_filter + (row.w - filter) * BUNDLE,
                                 scratch->bundled_bias);
            else
                convolve_depthwise_row(&row);
        }
    return 0;
}
