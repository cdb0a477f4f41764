/* grouped_conv2d: x[N, H, W, C], w[ceil(C / 16), KH * KW, S, 16], bias?[C], residual?
 *     -> y[N, OH, OW, C]. Params as for conv2d.
 *
 * Each group has S inputs and S outputs, for S of 2, 4 or 8. w[c / 16, tap, k, c % 16] takes input
 * channel c to output channel c ^ k. Pixels are read in place, through a table of addresses. */
#include "conv.h"

enum {
    MAX_TAPS = 1024,
    MAX_CHANNELS = 1 << 16,
    STRIP_WEIGHTS = 4 * 1024, /* which stay in L1 while a chunk of pixels goes by */
};

typedef struct {
    float zeros[MAX_CHANNELS];
    const float *taps[MAX_TAPS * GROUP_CHUNK];
} Scratch;
_Static_assert(sizeof(Scratch) <= GE_SCRATCH_SIZE, "the scratch is large enough");

typedef struct {
    Grid grid;
    Window window;
    EpiloguePlan epilogue;
    int64_t size;
} GroupedPlan;

int32_t tile_grouped_conv2d(geTiling *t) {
    TRY(begin_float_tiling(t, 2 + epilogue_inputs(t), CONV_PARAMS, sizeof(GroupedPlan)));
    GroupedPlan *plan = t->flowtable;
    const Window *window = &plan->window;
    const geOperand *w = &t->operands[1];
    TRY(plan_window(t, t->params + EPILOGUE_PARAMS, &plan->window));
    TRY(plan_epilogue(t, &plan->epilogue));
    int64_t channels = window->channels, taps = window->h.taps * window->w.taps;
    REQUIRE(t, channels == window->out_channels, "x has %" PRId64 " channels, but y has %" PRId64,
            channels, window->out_channels);
    REQUIRE(t, channels <= MAX_CHANNELS && taps <= MAX_TAPS,
            "it takes up to %d channels and %d taps", MAX_CHANNELS, MAX_TAPS);
    int64_t size = plan->size = w->rank == 4 ? w->dims[2] : 0;
    REQUIRE(t, (size == 2 || size == 4 || size == 8) && channels % size == 0,
            "w does not give groups of 2, 4 or 8 that divide %" PRId64 " channels", channels);
    TRY(check_shape(t, "w", w, 4, (int64_t[]){ceil_div(channels, PANEL), taps, size, PANEL}));
    plan->grid =
        plan_grid(t, 1, dims_product(output_of(t), 0, 3), channels, taps * size, false, false);
    return 0;
}

/* The last pixel repeats up to a whole tile. */
static void list_taps(const Window *window, const float *x, Span pixels, Scratch *scratch) {
    const WindowAxis h = window->h, w = window->w;
    int64_t line = pixels.begin / w.out_size, out_col = pixels.begin % w.out_size;
    int64_t image = line / h.out_size, out_row = line % h.out_size, count = span_size(pixels);
    for (int64_t i = 0; i < round_up(count, GROUP_GRAIN); i++) {
        const float **tap = scratch->taps + i;
        for (int64_t kh = 0; kh < h.taps; kh++) {
            int64_t row = window_origin(&h, out_row) + kh * h.dilation;
            for (int64_t kw = 0; kw < w.taps; kw++, tap += GROUP_CHUNK) {
                int64_t col = window_origin(&w, out_col) + kw * w.dilation;
                bool inside = row >= 0 && row < h.size && col >= 0 && col < w.size;
                *tap = inside ? x + pixel_offset(window, image, row, col) : scratch->zeros;
            }
        }
        if (i + 1 >= count || ++out_col < w.out_size) continue;
        out_col = 0;
        if (++out_row < h.out_size) continue;
        out_row = 0;
        image++;
    }
}

int32_t run_grouped_conv2d(const geLaunchContext *ctx) {
    const GroupedPlan *plan = geFlowtable(ctx);
    const Grid *grid = &plan->grid;
    if (!grid->count) return 0;
    Scratch *scratch = ctx->scratch;
    GridBlock block = grid_block(grid, ctx);
    Epilogue epilogue = bind_epilogue(ctx, &plan->epilogue, 2);
    int64_t strip = round_up(ceil_div(STRIP_WEIGHTS, grid->depth), 2 * PANEL);
    int64_t step = even_step(span_size(block.rows), GROUP_CHUNK, GROUP_GRAIN);
    memset(scratch->zeros, 0, grid->cols * sizeof(float));
    for (int64_t pixel = block.rows.begin; pixel < block.rows.end; pixel += step) {
        Span pixels = step_from(pixel, step, block.rows.end);
        list_taps(&plan->window, geArg(ctx, 0), pixels, scratch);
        GroupedPixels chunk = {.taps = scratch->taps,
                               .filters = geArg(ctx, 1),
                               .y = (float *)output_arg(ctx) + pixel * grid->cols,
                               .pixels = span_size(pixels),
                               .pixel_stride = grid->cols,
                               .tap_count = grid->depth / plan->size,
                               .size = plan->size,
                               .epilogue = epilogue_at(&epilogue, pixel * grid->cols, 0)};
        for (int64_t channel = block.cols.begin; channel < block.cols.end; channel += strip) {
            chunk.channels = step_from(channel, strip, block.cols.end);
            current_isa()->grouped_pixels(&chunk);
        }
    }
    return 0;
}
