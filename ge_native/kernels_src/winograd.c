/* conv2d_winograd: x, w, u?[36, G * ceil(O / G / 16), C / G, 16], bias?, residual? -> y.
 * Params as for conv2d, with a 3x3 kernel and strides of 1. w is float32.
 *
 * F(4x4, 3x3). A batch of tiles is transformed into scratch, multiplied by u at each of the 36
 * points, and transformed back. Shapes that gain nothing take the direct path with w.
 * The pixels of a tile lie a dilation apart, so neighbouring tiles interleave.
 * u is four times as large as w. Where the count of inputs leaves it out, it is made on the way. */
#include "conv.h"

enum {
    MAX_CHANNELS = 2048, /* of a group, so that a useful batch of tiles fits in scratch */
    MAX_BATCH = 60,
    MIN_BATCH = 12,
    V_CACHED = 48 * 1024,     /* floats of transformed input that stay in L2 */
    V_LIMIT = 896 * 1024,     /* and that fit in scratch */
    U_CACHED = 256 * 1024,    /* floats of filters that are cheap to read again for each batch */
    CHANNEL_STEP = 2 * PANEL, /* output channels that are multiplied at a time */
    M_SIZE = WINOGRAD_POINTS * (MAX_BATCH * CHANNEL_STEP + PANEL),
    FILTER_DEPTH = 128, /* input channels whose filters are transformed at a time */
    U_SIZE = WINOGRAD_IN * (FILTER_DEPTH * CHANNEL_STEP + PANEL),
};
_Static_assert((MAX_CHANNELS + M_SIZE + U_SIZE + V_LIMIT + WINOGRAD_POINTS * PANEL) *
                       sizeof(float) <=
                   GE_SCRATCH_SIZE,
               "zeros, products, filters and transformed tiles share the scratch");

typedef struct {
    ConvPlan conv;
    bool has_u;
    int64_t tiles; /* 0 selects the direct path */
    int64_t tile_rows, tile_cols, batch;
    int64_t inputs;                     /* channels of a group */
    uint32_t tile_parts, channel_parts; /* the latter are of the groups, if there are several */
} WinogradPlan;

/* Compares costs in multiplications. Reading a filter value from memory costs about as much as
 * multiplying it by 12 tiles, and transforming a channel as much as 12 more channels would.
 * Transforming a filter value costs as much as 8 more tiles in each batch. */
static bool winograd_pays(const WinogradPlan *plan, int64_t tiles) {
    const ConvPlan *conv = &plan->conv;
    double in = (double)plan->inputs, out = (double)round_up(conv->grid.cols, PANEL);
    double direct = 9 * (double)max64(conv->grid.rows, 12) * in * out;
    if (conv->clipped.share) direct *= conv->clipped.share;
    double products =
        in * out *
        (double)(plan->has_u ? max64(tiles, 12) : tiles + 8 * ceil_div(tiles, MAX_BATCH));
    return WINOGRAD_POINTS * (products + 12 * (double)tiles * (in + out)) < direct;
}

static void plan_blocks(geTiling *t, WinogradPlan *plan) {
    int64_t in = round_up(plan->inputs, PANEL), out = plan->conv.grid.cols;
    int64_t tile_size = WINOGRAD_POINTS * in, groups = plan->conv.grid.count;
    bool large_filters = !plan->has_u || groups * tile_size * out > U_CACHED;
    plan->batch = large_filters ? MAX_BATCH : V_CACHED / tile_size / ROW_GRAIN * ROW_GRAIN;
    plan->batch = min64(clamp64(plan->batch, MIN_BATCH, MAX_BATCH), V_LIMIT / tile_size);

    double products = (double)plan->tiles * (double)tile_size * (double)(groups * out);
    int64_t wanted = count_blocks(t, products / PRODUCTS_PER_NANOSECOND, MAX_ELEMENTS);
    /* Blocks that share tiles each transform them, so channels are split only to fill the cores. */
    int64_t cores = clamp64(t->cores, 1, wanted);
    int64_t fewest_tiles = !plan->has_u ? 48 : large_filters ? 24 : MIN_BATCH;
    int64_t tile_parts = clamp64(plan->tiles / fewest_tiles, 1, wanted);
    if (tile_parts > cores) tile_parts -= tile_parts % cores;
    plan->tile_parts = tile_parts;
    plan->channel_parts =
        min64(ceil_div(cores, tile_parts), groups > 1 ? groups : ceil_div(out, CHANNEL_STEP));
    t->block_dim = plan->tile_parts * plan->channel_parts;
}

static int64_t count_tiles(const WindowAxis *axis) {
    int64_t period = WINOGRAD_OUT * axis->dilation;
    return axis->out_size / period * axis->dilation +
           min64(axis->out_size % period, axis->dilation);
}

int32_t tile_conv2d_winograd(geTiling *t) {
    bool has_u = t->input_count > 2 + epilogue_inputs(t);
    TRY(begin_product_tiling(t, 2 + has_u + epilogue_inputs(t), CONV_PARAMS, sizeof(WinogradPlan)));
    WinogradPlan *plan = t->flowtable;
    const Window *window = &plan->conv.window;
    const WindowAxis *h = &window->h, *w = &window->w;
    TRY(plan_conv(t, &plan->conv));
    REQUIRE(t, h->taps == 3 && w->taps == 3, "the kernel must be 3x3");
    REQUIRE(t, h->stride == 1 && w->stride == 1, "the strides must be 1");
    int64_t groups = t->operands[1].dims[0], panels = groups * t->operands[1].dims[1];
    plan->inputs = window->channels / groups;
    REQUIRE(t, !plan->conv.weights.half, "w must be float32");
    plan->has_u = has_u;
    if (has_u)
        TRY(check_shape(t, "u", &t->operands[2], 4,
                        (int64_t[]){WINOGRAD_POINTS, panels, plan->inputs, PANEL}));

    plan->tile_rows = count_tiles(h);
    plan->tile_cols = count_tiles(w);
    int64_t tiles = window->batch * plan->tile_rows * plan->tile_cols;
    if (plan->conv.grid.count && plan->inputs <= MAX_CHANNELS && winograd_pays(plan, tiles)) {
        plan->tiles = tiles;
        plan_blocks(t, plan);
    }
    return 0;
}

/* The first output pixel of a tile. */
typedef struct {
    int64_t image, row, col;
} Corner;

INLINE int64_t first_output(const WindowAxis *axis, int64_t tile) {
    return tile * WINOGRAD_OUT -
           (axis->dilation > 1 ? tile % axis->dilation * (WINOGRAD_OUT - 1) : 0);
}

static Corner corner_of(const WinogradPlan *plan, int64_t tile) {
    const Window *window = &plan->conv.window;
    int64_t line = tile / plan->tile_cols;
    return (Corner){line / plan->tile_rows, first_output(&window->h, line % plan->tile_rows),
                    first_output(&window->w, tile % plan->tile_cols)};
}

static void transform_input(const WinogradPlan *plan, const float *x, const float *zeros,
                            Corner corner, float *v, int64_t stride) {
    const Window *window = &plan->conv.window;
    const float *pixels[WINOGRAD_POINTS];
    for (int i = 0; i < WINOGRAD_IN; i++) {
        int64_t row = corner.row - window->h.pad + i * window->h.dilation;
        for (int j = 0; j < WINOGRAD_IN; j++) {
            int64_t col = corner.col - window->w.pad + j * window->w.dilation;
            bool inside = row >= 0 && row < window->h.size && col >= 0 && col < window->w.size;
            pixels[i * WINOGRAD_IN + j] =
                inside ? x + pixel_offset(window, corner.image, row, col) : zeros;
        }
    }
    current_isa()->winograd_input(pixels, plan->inputs, v, stride);
}

static void transform_output(const Window *window, const float *m, int64_t stride, Corner corner,
                             Span channels, const Epilogue *epilogue, float *y) {
    int64_t row_stride = window->w.out_size * window->out_channels;
    int64_t offset = (corner.image * window->h.out_size + corner.row) * row_stride +
                     corner.col * window->out_channels + channels.begin;
    OutputTile tile = {
        .y = y + offset,
        .rows = outputs_in_tile(&window->h, corner.row),
        .cols = outputs_in_tile(&window->w, corner.col),
        .channels = span_size(channels),
        .row_stride = min64(window->h.dilation, window->h.out_size) * row_stride,
        .pixel_stride = min64(window->w.dilation, window->w.out_size) * window->out_channels,
        .epilogue = epilogue_at(epilogue, offset, channels.begin),
    };
    current_isa()->winograd_output(m, stride, &tile);
}

/* A batch of transformed tiles, and the room for their products. */
typedef struct {
    Product product; /* at the first point, without its b */
    int64_t v_stride, m_stride;
} Batch;

static void multiply_at(const Batch *batch, Product *product, int point, int64_t k) {
    product->a = batch->product.a + point * batch->v_stride + k;
    product->c = batch->product.c + point * batch->m_stride;
    current_isa()->product(product);
}

static void multiply_by_stored(const Batch *batch, const float *u, int64_t all_cols,
                               int64_t channel, int64_t next_channel) {
    Product product = batch->product;
    int64_t depth = product.depth, u_stride = all_cols * depth;
    product.panel_stride = depth * PANEL;
    for (int point = 0; point < WINOGRAD_POINTS; point++) {
        product.b = u + point * u_stride + channel * depth;
        product.next_panel =
            point + 1 < WINOGRAD_POINTS ? product.b + u_stride : u + next_channel * depth;
        multiply_at(batch, &product, point, 0);
    }
}

/* Transforms the filters as it goes, a row of points at a time, so that they stay in cache. */
static void multiply_by_taps(const Batch *batch, const float *w, int64_t channel,
                             int64_t next_channel, float *u) {
    Product product = batch->product;
    int64_t depth = product.depth, tap_stride = depth * PANEL, panels = product.cols / PANEL;
    int64_t step = even_step(depth, FILTER_DEPTH, 1);
    for (int64_t k = 0; k < depth; k += step) {
        product.depth = min64(step, depth - k);
        product.accumulate = k > 0;
        product.panel_stride = product.depth * PANEL;
        int64_t u_stride = (panels * product.panel_stride) | PANEL;
        const float *taps = w + 9 * channel * depth + k * PANEL;
        const float *next = k + step < depth ? taps + step * PANEL : w + 9 * next_channel * depth;
        for (int point = 0; point < WINOGRAD_POINTS; point++) {
            for (int64_t panel = 0; point % WINOGRAD_IN == 0 && panel < panels; panel++)
                current_isa()->winograd_filter(taps + 9 * panel * tap_stride, tap_stride,
                                               product.panel_stride, point / WINOGRAD_IN,
                                               u + panel * product.panel_stride, u_stride);
            product.b = u + point % WINOGRAD_IN * u_stride;
            /* The last products each fetch one tap of one of the next panels. */
            int64_t piece = point - (WINOGRAD_POINTS - 9 * panels);
            product.next_panel = piece < 0 ? NULL : next + piece * tap_stride;
            multiply_at(batch, &product, point, k);
        }
    }
}

/* The channels are outputs of the group. */
static void convolve_tiles(const geLaunchContext *ctx, const WinogradPlan *plan, Span tiles,
                           int64_t group, Span channels, const Epilogue *epilogue) {
    const Grid *grid = &plan->conv.grid;
    const float *x = (const float *)geArg(ctx, 0) + group * plan->inputs;
    int64_t group_cols = round_up(grid->cols, PANEL), first_col = group * group_cols;
    float *zeros = ctx->scratch, *m = zeros + MAX_CHANNELS, *u = m + M_SIZE, *v = u + U_SIZE;
    int64_t count = span_size(tiles), depth = plan->inputs, v_row = round_up(depth, PANEL);
    Batch batch = {
        .product = {.a = v,
                    .c = m,
                    .rows = count,
                    .depth = depth,
                    .a_stride = v_row,
                    .b_stride = PANEL,
                    .c_stride = CHANNEL_STEP},
        /* An odd number of cache lines between points spreads them over the cache's sets. */
        .v_stride = (count * v_row) | PANEL,
        .m_stride = (count * CHANNEL_STEP) | PANEL,
    };

    Corner corners[MAX_BATCH];
    memset(zeros, 0, depth * sizeof *zeros);
    for (int64_t i = 0; i < count; i++) {
        corners[i] = corner_of(plan, tiles.begin + i);
        transform_input(plan, x, zeros, corners[i], v + i * v_row, batch.v_stride);
    }
    for (int64_t channel = channels.begin; channel < channels.end; channel += CHANNEL_STEP) {
        Span step = step_from(channel, CHANNEL_STEP, channels.end);
        int64_t next = step.end < channels.end
                           ? first_col + step.end
                           : (first_col + group_cols) % (grid->count * group_cols) + channels.begin;
        batch.product.cols = round_up(span_size(step), PANEL);
        if (plan->has_u)
            multiply_by_stored(&batch, geArg(ctx, 2), grid->count * group_cols, first_col + channel,
                               next);
        else
            multiply_by_taps(&batch, geArg(ctx, 1), first_col + channel, next, u);
        Span written = {group * grid->cols + step.begin, group * grid->cols + step.end};
        for (int64_t i = 0; i < count; i++)
            transform_output(&plan->conv.window, m + i * CHANNEL_STEP, batch.m_stride, corners[i],
                             written, epilogue, output_arg(ctx));
    }
}

int32_t run_conv2d_winograd(const geLaunchContext *ctx) {
    const WinogradPlan *plan = geFlowtable(ctx);
    Epilogue epilogue = bind_epilogue(ctx, &plan->conv.epilogue, 2 + plan->has_u);
    if (!plan->tiles) {
        convolve(ctx, &plan->conv, &epilogue);
        return 0;
    }
    Span tiles = share(plan->tiles, 1, plan->tile_parts, ctx->block_idx / plan->channel_parts);
    uint32_t part = ctx->block_idx % plan->channel_parts;
    Span groups = {0, plan->conv.grid.count}, channels = {0, plan->conv.grid.cols};
    if (groups.end > 1)
        groups = share(groups.end, 1, plan->channel_parts, part);
    else
        channels = share(channels.end, CHANNEL_STEP, plan->channel_parts, part);
    int64_t step = min64(even_step(span_size(tiles), plan->batch, ROW_GRAIN), plan->batch);
    for (int64_t tile = tiles.begin; tile < tiles.end; tile += step)
        for (int64_t group = groups.begin; group < groups.end; group++)
            convolve_tiles(ctx, plan, step_from(tile, step, tiles.end), group, channels, &epilogue);
    return 0;
}
