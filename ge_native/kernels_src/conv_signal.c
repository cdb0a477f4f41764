/* Convolution along one axis by Winograd's F(4, 4), with 7 multiplications in the place of 16.
 *
 * A filter is cut into segments of 4 taps. Since tiles are 4 outputs apart too, segment s of tile t
 * meets the transformed input of tile t + s. So a row of a product is a few neighbouring tiles.
 *
 * Outputs that lie a dilation apart form an undilated signal: a strand. Strands are short, and
 * those that interleave follow each other, so that together they use up what they bring into the
 * cache. Each has a slot for every tile, and then slots that only its last segments read. */
#include "conv.h"

enum {
    MIN_CHANNELS = 16,
    MAX_CHANNELS = 1024,
    STRAND_TILES = 96,
    BATCH = 48, /* slots that are multiplied at a time */
    MAX_COLS = 256,
    FILTER_COST = 12,    /* of transforming a weight, in tiles that are multiplied by it */
    TRANSFORM_COST = 12, /* of a channel, in further channels */
    /* In floats. */
    U_SIZE = 384 * 1024,
    V_SIZE = 400 * 1024,
    M_SIZE = SIGNAL_POINTS * (BATCH * MAX_COLS + PANEL),
};

typedef struct {
    float zeros[MAX_CHANNELS], widened[SIGNAL_TAPS * MAX_CHANNELS * PANEL];
    float u[U_SIZE], v[V_SIZE + SIGNAL_POINTS * 2 * PANEL], m[M_SIZE];
} Scratch;
_Static_assert(sizeof(Scratch) <= GE_SCRATCH_SIZE, "the scratch is large enough");

static void plan_blocks(geTiling *t, const Grid *grid, SignalPlan *plan, double products) {
    int64_t wanted = count_blocks(t, products / PRODUCTS_PER_NANOSECOND, MAX_ELEMENTS);
    int64_t cores = clamp64(t->cores, 1, wanted);
    /* Each block transforms its filters and its tiles, so neither is split further than need be. */
    plan->slot_parts = count_parts(wanted, max64(1, plan->slots / (20 * FILTER_COST)), cores);
    plan->col_parts = min64(ceil_div(cores, plan->slot_parts), ceil_div(grid->cols, 2 * PANEL));
    if (plan->slot_parts * plan->col_parts < cores)
        plan->slot_parts = min64(ceil_div(cores, plan->col_parts), ceil_div(plan->slots, BATCH));
    t->block_dim = plan->slot_parts * plan->col_parts;
}

void plan_signal(geTiling *t, ConvPlan *conv) {
    const Grid *grid = &conv->grid;
    const Window *window = &conv->window;
    const WindowAxis *w = &window->w;
    int64_t in = window->channels, out = round_up(grid->cols, PANEL);
    SignalPlan plan = {.segments = ceil_div(w->taps, SIGNAL_TAPS)};
    if (grid->count != 1 || !is_identity(&window->h) || w->stride != 1 ||
        min64(in, grid->cols) < MIN_CHANNELS || in > MAX_CHANNELS ||
        SIGNAL_POINTS * (BATCH + plan.segments) * in > V_SIZE)
        return;
    int64_t column_size = SIGNAL_POINTS * plan.segments * in;
    int64_t most_cols = min64(U_SIZE / column_size / PANEL * PANEL, MAX_COLS);
    if (!most_cols) return;
    plan.col_step = even_step(out, most_cols, PANEL);

    int64_t tiles = ceil_div(w->out_size, WINOGRAD_OUT * w->dilation);
    plan.phases = min64(w->dilation, w->out_size);
    plan.pieces = w->dilation > 1 ? ceil_div(tiles, STRAND_TILES) : 1;
    plan.tiles = ceil_div(tiles, plan.pieces);
    double slots = (double)(grid->rows / w->out_size) * (double)(plan.pieces * plan.phases) *
                   (double)(plan.tiles + plan.segments - 1);
    double products = (double)column_size * (double)out * (slots + FILTER_COST);
    double transforms = SIGNAL_POINTS * slots * (double)(in * ceil_div(out, plan.col_step) + out);
    double direct = (double)grid->rows * (double)grid->depth * (double)out;
    if (slots > MAX_ELEMENTS || products + TRANSFORM_COST * transforms > 0.9 * direct) return;
    plan.slots = (int64_t)slots;
    plan_blocks(t, grid, &plan, products);
    conv->signal = plan;
}

/* What each point takes of the taps of a segment. */
static void weigh_taps(float factors[SIGNAL_POINTS][SIGNAL_TAPS]) {
    for (int point = 0; point < SIGNAL_POINTS - 1; point++) {
        double at = point % 2 ? -SIGNAL_POINT(point / 2) : SIGNAL_POINT(point / 2),
               factor = 0.5 / at;
        for (int pair = 0; pair < SIGNAL_PAIRS; pair++)
            if (pair != point / 2) factor /= at * at - SIGNAL_POINT(pair) * SIGNAL_POINT(pair);
        for (int tap = 0; tap < SIGNAL_TAPS; tap++, factor *= at)
            factors[point][tap] = (float)factor;
    }
    for (int tap = 0; tap < SIGNAL_TAPS; tap++)
        factors[SIGNAL_POINTS - 1][tap] = tap == SIGNAL_TAPS - 1;
}

/* u[point, panel, segment, channel, PANEL] */
static void transform_filters(const geLaunchContext *ctx, const ConvPlan *conv, Span cols) {
    Scratch *scratch = ctx->scratch;
    int64_t tap_size = conv->window.channels * PANEL, taps = conv->window.w.taps;
    int64_t panels = ceil_div(span_size(cols), PANEL), segments = conv->signal.segments;
    int64_t offsets[SIGNAL_TAPS] = {0, tap_size, 2 * tap_size, 3 * tap_size};
    float factors[SIGNAL_POINTS][SIGNAL_TAPS];
    weigh_taps(factors);
    for (int64_t i = 0; i < panels * segments; i++) {
        int64_t first = i % segments * SIGNAL_TAPS, panel = cols.begin / PANEL + i / segments;
        const float *w = (const float *)geArg(ctx, 1) +
                         ((panel * taps + first) * tap_size >> conv->weights.half);
        Blend blend = {.x = w,
                       .offsets = offsets,
                       .picks = 1,
                       .taps = min64(SIGNAL_TAPS, taps - first),
                       .length = tap_size};
        if (conv->weights.half) blend.x = widen(w, blend.taps * tap_size, scratch->widened);
        for (int point = 0; point < SIGNAL_POINTS; point++) {
            blend.weights = factors[point];
            blend.y = scratch->u + (point * panels * segments + i) * tap_size;
            current_isa()->blend(&blend);
        }
    }
}

typedef struct {
    int64_t strand, tile;
    int64_t line, col; /* of its first output, which may lie beyond the end of the line */
} Slot;

static Slot slot_at(const ConvPlan *conv, int64_t strand, int64_t tile) {
    const SignalPlan *plan = &conv->signal;
    int64_t piece = strand / plan->phases, first_tile = piece % plan->pieces * plan->tiles;
    int64_t col =
        (first_tile + tile) * WINOGRAD_OUT * conv->window.w.dilation + strand % plan->phases;
    return (Slot){strand, tile, piece / plan->pieces, col};
}

INLINE void advance(const ConvPlan *conv, Slot *slot) {
    slot->col += WINOGRAD_OUT * conv->window.w.dilation;
    if (++slot->tile == conv->signal.tiles + conv->signal.segments - 1)
        *slot = slot_at(conv, slot->strand + 1, 0);
}

static void transform_inputs(const geLaunchContext *ctx, const ConvPlan *conv, Slot slot,
                             int64_t count, int64_t v_stride) {
    Scratch *scratch = ctx->scratch;
    const WindowAxis w = conv->window.w;
    int64_t channels = conv->window.channels;
    const float *x = geArg(ctx, 0), *pixels[SIGNAL_POINTS];
    for (int64_t i = 0; i < count; i++, advance(conv, &slot)) {
        for (int64_t j = 0, col = slot.col - w.pad; j < SIGNAL_POINTS; j++, col += w.dilation)
            pixels[j] = col >= 0 && col < w.size ? x + (slot.line * w.size + col) * channels
                                                 : scratch->zeros;
        current_isa()->signal_input(pixels, channels, scratch->v + i * channels, v_stride);
    }
}

static void transform_outputs(const geLaunchContext *ctx, const ConvPlan *conv, Slot slot,
                              const Product *p, int64_t m_stride, Span cols,
                              const Epilogue *epilogue) {
    const WindowAxis *w = &conv->window.w;
    const float *m = ((Scratch *)ctx->scratch)->m;
    for (int64_t i = 0; i < p->rows; i++, advance(conv, &slot)) {
        if (slot.tile >= conv->signal.tiles || slot.col >= w->out_size) continue;
        int64_t offset = (slot.line * w->out_size + slot.col) * conv->grid.cols + cols.begin;
        OutputTile tile = {.y = (float *)output_arg(ctx) + offset,
                           .rows = 1,
                           .cols = outputs_in_tile(w, slot.col),
                           .channels = span_size(cols),
                           .pixel_stride = conv->signal.phases * conv->grid.cols,
                           .epilogue = epilogue_at(epilogue, offset, cols.begin)};
        current_isa()->signal_output(m + i * p->c_stride, m_stride, &tile);
    }
}

static void convolve_slots(const geLaunchContext *ctx, const ConvPlan *conv, Span slots, Span cols,
                           const Epilogue *epilogue) {
    Scratch *scratch = ctx->scratch;
    int64_t channels = conv->window.channels, segments = conv->signal.segments;
    int64_t width = round_up(span_size(cols), PANEL), read = span_size(slots) + segments - 1;
    Product product = {.rows = span_size(slots),
                       .cols = width,
                       .depth = segments * channels,
                       .a_stride = channels,
                       .b_stride = PANEL,
                       .panel_stride = segments * channels * PANEL,
                       .c_stride = width};
    /* An odd number of cache lines between points spreads them over the cache's sets. */
    int64_t v_stride = round_up(read * channels, PANEL) | PANEL,
            m_stride = (product.rows * width) | PANEL;
    int64_t strand_size = conv->signal.tiles + segments - 1;
    Slot first = slot_at(conv, slots.begin / strand_size, slots.begin % strand_size);
    transform_inputs(ctx, conv, first, read, v_stride);
    for (int point = 0; point < SIGNAL_POINTS; point++) {
        product.a = scratch->v + point * v_stride;
        product.b = scratch->u + point * width * product.depth;
        product.c = scratch->m + point * m_stride;
        product.next_panel = scratch->u + (point + 1) % SIGNAL_POINTS * width * product.depth;
        current_isa()->product(&product);
    }
    transform_outputs(ctx, conv, first, &product, m_stride, cols, epilogue);
}

void convolve_signal(const geLaunchContext *ctx, const ConvPlan *conv, const Epilogue *epilogue) {
    const SignalPlan *plan = &conv->signal;
    /* The last slots are only read. */
    Span slots = share(plan->slots - (plan->segments - 1), ROW_GRAIN, plan->slot_parts,
                       ctx->block_idx / plan->col_parts);
    Span all_cols =
        share(conv->grid.cols, PANEL, plan->col_parts, ctx->block_idx % plan->col_parts);
    int64_t col_step = even_step(span_size(all_cols), plan->col_step, PANEL);
    int64_t slot_step = even_step(span_size(slots), BATCH, ROW_GRAIN);
    memset(((Scratch *)ctx->scratch)->zeros, 0, conv->window.channels * sizeof(float));
    for (int64_t col = all_cols.begin; col < all_cols.end; col += col_step) {
        Span cols = step_from(col, col_step, all_cols.end);
        transform_filters(ctx, conv, cols);
        for (int64_t slot = slots.begin; slot < slots.end; slot += slot_step)
            convolve_slots(ctx, conv, step_from(slot, slot_step, slots.end), cols, epilogue);
    }
}
