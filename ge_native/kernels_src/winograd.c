/* conv2d_winograd: x, w, u[36, ceil(O / 16), C, 16], bias?, residual? -> y. Params as for conv2d,
 * with a 3x3 kernel, one group, and strides and dilations of 1.
 *
 * F(4x4, 3x3). A batch of tiles is transformed into scratch, multiplied by u at each of the 36
 * points, and transformed back. Shapes that gain nothing take the direct path with w. */
#include "conv.h"

enum {
    MAX_CHANNELS = 2048, /* so that a useful batch of tiles fits in scratch */
    MAX_BATCH = 60,
    MIN_BATCH = 12,
    V_CACHED = 48 * 1024,     /* floats of transformed input that stay in L2 */
    V_LIMIT = 896 * 1024,     /* and that fit in scratch */
    U_CACHED = 256 * 1024,    /* floats of filters that are cheap to read again for each batch */
    CHANNEL_STEP = 2 * PANEL, /* output channels that are multiplied at a time */
    M_SIZE = WINOGRAD_POINTS * (MAX_BATCH * CHANNEL_STEP + PANEL),
};
_Static_assert((MAX_CHANNELS + M_SIZE + V_LIMIT + WINOGRAD_POINTS * PANEL) * sizeof(float) <=
                   GE_SCRATCH_SIZE,
               "zeros, products and transformed tiles share the scratch");

typedef struct {
    ConvPlan conv;
    int64_t tiles; /* 0 selects the direct path */
    int64_t tile_rows, tile_cols, batch;
    uint32_t tile_parts, channel_parts;
} WinogradPlan;

/* Compares costs in multiplications. Reading a filter value from memory costs about as much as
 * multiplying it by 12 tiles, and transforming a channel as much as 12 more channels would. */
static bool winograd_pays(const ConvPlan *conv, int64_t tiles) {
    double in = (double)conv->window.channels, out = (double)round_up(conv->grid.cols, PANEL);
    double direct = 9 * (double)max64(conv->grid.rows, 12) * in * out;
    double products = (double)max64(tiles, 12) * in * out;
    return WINOGRAD_POINTS * (products + 12 * (double)tiles * (in + out)) < direct;
}

static void plan_blocks(geTiling *t, WinogradPlan *plan) {
    int64_t in = round_up(plan->conv.window.channels, PANEL), out = plan->conv.grid.cols;
    int64_t tile_size = WINOGRAD_POINTS * in;
    bool large_filters = tile_size * out > U_CACHED;
    plan->batch = large_filters ? MAX_BATCH : V_CACHED / tile_size / ROW_GRAIN * ROW_GRAIN;
    plan->batch = min64(clamp64(plan->batch, MIN_BATCH, MAX_BATCH), V_LIMIT / tile_size);

    double products = (double)plan->tiles * (double)tile_size * (double)out;
    int64_t wanted = count_blocks(t, products / PRODUCTS_PER_NANOSECOND, MAX_ELEMENTS);
    /* Blocks that share tiles each transform them, so channels are split only to fill the cores. */
    int64_t cores = clamp64(t->cores, 1, wanted);
    int64_t tile_parts = clamp64(plan->tiles / (large_filters ? 24 : MIN_BATCH), 1, wanted);
    if (tile_parts > cores) tile_parts -= tile_parts % cores;
    plan->tile_parts = tile_parts;
    plan->channel_parts = min64(ceil_div(cores, tile_parts), ceil_div(out, CHANNEL_STEP));
    t->block_dim = plan->tile_parts * plan->channel_parts;
}

int32_t tile_conv2d_winograd(geTiling *t) {
    TRY(begin_product_tiling(t, 3 + epilogue_inputs(t), CONV_PARAMS, sizeof(WinogradPlan)));
    WinogradPlan *plan = t->flowtable;
    const Window *window = &plan->conv.window;
    const WindowAxis *h = &window->h, *w = &window->w;
    TRY(plan_conv(t, &plan->conv));
    REQUIRE(t, h->taps == 3 && w->taps == 3, "the kernel must be 3x3");
    REQUIRE(t, h->stride == 1 && w->stride == 1 && h->dilation == 1 && w->dilation == 1,
            "strides and dilations must be 1");
    REQUIRE(t, t->operands[1].dims[0] == 1, "there must be one group");
    int64_t panels = ceil_div(window->out_channels, PANEL);
    TRY(check_shape(t, "u", &t->operands[2], 4,
                    (int64_t[]){WINOGRAD_POINTS, panels, window->channels, PANEL}));

    plan->tile_rows = ceil_div(h->out_size, WINOGRAD_OUT);
    plan->tile_cols = ceil_div(w->out_size, WINOGRAD_OUT);
    int64_t tiles = window->batch * plan->tile_rows * plan->tile_cols;
    if (plan->conv.grid.count && window->channels <= MAX_CHANNELS &&
        winograd_pays(&plan->conv, tiles)) {
        plan->tiles = tiles;
        plan_blocks(t, plan);
    }
    return 0;
}

/* The first output pixel of a tile. */
typedef struct {
    int64_t image, row, col;
} Corner;

static Corner corner_of(const WinogradPlan *plan, int64_t tile) {
    int64_t line = tile / plan->tile_cols;
    return (Corner){line / plan->tile_rows, line % plan->tile_rows * WINOGRAD_OUT,
                    tile % plan->tile_cols * WINOGRAD_OUT};
}

static void transform_input(const Window *window, const float *x, const float *zeros, Corner corner,
                            float *v, int64_t stride) {
    const float *pixels[WINOGRAD_POINTS];
    for (int i = 0; i < WINOGRAD_IN; i++) {
        int64_t row = corner.row - window->h.pad + i;
        for (int j = 0; j < WINOGRAD_IN; j++) {
            int64_t col = corner.col - window->w.pad + j;
            bool inside = row >= 0 && row < window->h.size && col >= 0 && col < window->w.size;
            pixels[i * WINOGRAD_IN + j] =
                inside ? x + pixel_offset(window, corner.image, row, col) : zeros;
        }
    }
    current_isa()->winograd_input(pixels, window->channels, v, stride);
}

static void transform_output(const Window *window, const float *m, int64_t stride, Corner corner,
                             Span channels, const Epilogue *epilogue, float *y) {
    int64_t row_stride = window->w.out_size * window->out_channels;
    int64_t offset = (corner.image * window->h.out_size + corner.row) * row_stride +
                     corner.col * window->out_channels + channels.begin;
    OutputTile tile = {
        .y = y + offset,
        .rows = min64(WINOGRAD_OUT, window->h.out_size - corner.row),
        .cols = min64(WINOGRAD_OUT, window->w.out_size - corner.col),
        .channels = span_size(channels),
        .row_stride = row_stride,
        .pixel_stride = window->out_channels,
        .epilogue = epilogue_at(epilogue, offset, channels.begin),
    };
    current_isa()->winograd_output(m, stride, &tile);
}

static void convolve_tiles(const geLaunchContext *ctx, const WinogradPlan *plan, Span tiles,
                           Span channels, const Epilogue *epilogue) {
    const Window *window = &plan->conv.window;
    const float *u = geArg(ctx, 2);
    float *zeros = ctx->scratch, *m = zeros + MAX_CHANNELS, *v = m + M_SIZE;
    int64_t count = span_size(tiles), depth = window->channels, v_row = round_up(depth, PANEL);
    /* An odd number of cache lines between points spreads them over the cache's sets. */
    int64_t v_stride = (count * v_row) | PANEL, m_stride = (count * CHANNEL_STEP) | PANEL;
    int64_t u_stride = round_up(window->out_channels, PANEL) * depth;

    Corner corners[MAX_BATCH];
    memset(zeros, 0, depth * sizeof *zeros);
    for (int64_t i = 0; i < count; i++) {
        corners[i] = corner_of(plan, tiles.begin + i);
        transform_input(window, geArg(ctx, 0), zeros, corners[i], v + i * v_row, v_stride);
    }
    for (int64_t channel = channels.begin; channel < channels.end; channel += CHANNEL_STEP) {
        Span step = {channel, min64(channel + CHANNEL_STEP, channels.end)};
        const float *next_step = u + (step.end < channels.end ? step.end : channels.begin) * depth;
        Product product = {
            .rows = count,
            .cols = round_up(span_size(step), PANEL),
            .depth = depth,
            .a_stride = v_row,
            .b_stride = PANEL,
            .panel_stride = depth * PANEL,
            .c_stride = CHANNEL_STEP,
        };
        for (int point = 0; point < WINOGRAD_POINTS; point++) {
            product.a = v + point * v_stride;
            product.b = u + point * u_stride + channel * depth;
            product.c = m + point * m_stride;
            product.next_panel = point + 1 < WINOGRAD_POINTS ? product.b + u_stride : next_step;
            current_isa()->product(&product);
        }
        for (int64_t i = 0; i < count; i++)
            transform_output(window, m + i * CHANNEL_STEP, m_stride, corners[i], step, epilogue,
                             output_arg(ctx));
    }
}

int32_t run_conv2d_winograd(const geLaunchContext *ctx) {
    const WinogradPlan *plan = geFlowtable(ctx);
    Epilogue epilogue = bind_epilogue(ctx, &plan->conv.epilogue, 3);
    if (!plan->tiles) {
        convolve(ctx, &plan->conv, &epilogue);
        return 0;
    }
    Span tiles = share(plan->tiles, 1, plan->tile_parts, ctx->block_idx / plan->channel_parts);
    Span channels = share(plan->conv.window.out_channels, CHANNEL_STEP, plan->channel_parts,
                          ctx->block_idx % plan->channel_parts);
    int64_t step = min64(even_step(span_size(tiles), plan->batch, ROW_GRAIN), plan->batch);
    for (int64_t tile = tiles.begin; tile < tiles.end; tile += step)
        convolve_tiles(ctx, plan, (Span){tile, min64(tile + step, tiles.end)}, channels, &epilogue);
    return 0;
}
