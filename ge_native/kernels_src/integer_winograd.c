/* The 3x3 convolutions of integer_conv2d by F(4x4, 3x3), which leaves/integer_winograd.h explains.
 *
 * A tile counts as a window of 6x6 with a stride of 4. Filters are transformed on the way. */
#include "integer.h"

enum {
    MIN_CHANNELS = 16,
    V_CACHED = 64 * 1024, /* pairs of transformed input that stay in L2 */
    V_LIMIT = 512 * 1024, /* and that fit in scratch */
    MIN_BATCH = 24,
    FILTER_COST = 4,     /* of transforming a weight, in tiles that are multiplied by it */
    TRANSFORM_COST = 10, /* of a channel, in further channels */
};

typedef struct {
    uint8_t band[MAX_BAND + CACHE_LINE];
    IntegerTileRoom room;
    uint32_t v[V_LIMIT + WINOGRAD_POINTS * PANEL];
} Scratch;
_Static_assert(sizeof(Scratch) <= GE_SCRATCH_SIZE, "the scratch is large enough");
_Static_assert((MAX_INTEGER_DEPTH / 9 + TILE_GRAIN) / 2 * WINOGRAD_POINTS * ROW_GRAIN <= V_LIMIT,
               "a batch is never empty");

static WindowAxis axis_of_tiles(const WindowAxis *axis) {
    return (WindowAxis){.size = axis->size,
                        .out_size = ceil_div(axis->out_size, WINOGRAD_OUT),
                        .taps = WINOGRAD_IN,
                        .stride = WINOGRAD_OUT,
                        .dilation = 1,
                        .pad = axis->pad};
}

static bool is_dense_3(const WindowAxis *axis) {
    return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1;
}

/* Each block transforms its filters and its tiles, so neither is split further than need be. */
static void plan_blocks(geTiling *t, Grid *grid, double products) {
    double nanoseconds = products / (INTEGER_SPEED_UP * PRODUCTS_PER_NANOSECOND);
    int64_t wanted = count_blocks(t, nanoseconds, MAX_ELEMENTS);
    int64_t cores = clamp64(t->cores, 1, wanted);
    grid->row_parts = count_parts(wanted, max64(1, grid->rows / MIN_BATCH), cores);
    grid->col_parts = min64(ceil_div(cores, grid->row_parts), ceil_div(grid->cols, PANEL));
    t->block_dim = grid->row_parts * grid->col_parts;
    grid->col_grain = PANEL;
}

void plan_integer_tiles(geTiling *t, IntegerPlan *plan) {
    const Window *window = &plan->window;
    int64_t in = window->channels, tile_size = WINOGRAD_POINTS * round_up(in, TILE_GRAIN) / 2;
    if (!is_dense_3(&window->h) || !is_dense_3(&window->w) || in < MIN_CHANNELS || in % QUAD)
        return;
    Window tiled = *window;
    tiled.h = axis_of_tiles(&window->h);
    tiled.w = axis_of_tiles(&window->w);
    int64_t tiles = tiled.batch * tiled.h.out_size * tiled.w.out_size,
            lines = lines_in_band(&tiled);
    int64_t batch = clamp64(V_CACHED / tile_size, MIN_BATCH, MAX_INTEGER_TILES);
    batch = min64(batch, V_LIMIT / tile_size) / ROW_GRAIN * ROW_GRAIN;
    double out = (double)round_up(plan->grid.cols, PANEL);
    double products = WINOGRAD_POINTS *
                      ((double)in * out * (double)(tiles + FILTER_COST * ceil_div(tiles, batch)) +
                       TRANSFORM_COST * (double)tiles * ((double)in + out));
    products *= current_integers()->pair_cost;
    if (!lines || products > 9 * (double)plan->grid.rows * (double)in * out) return;
    plan->tiles.batch = batch;
    plan->tiles.height = window->h.out_size;
    plan->tiles.width = window->w.out_size;
    plan->window = tiled;
    plan->band_lines = lines;
    plan->grid.rows = tiles;
    plan_blocks(t, &plan->grid, products);
}

void convolve_integer_tiles(const geLaunchContext *ctx, GridBlock block, Band *band) {
    const IntegerPlan *plan = band->plan;
    const Window *window = &plan->window;
    const IntegerLeaves *leaves = current_integers(); /* once, since each lays v out its own way */
    Scratch *scratch = ctx->scratch;
    IntegerProduct product = bind_integers(ctx, band->zero, 0, block.cols);
    int64_t height = plan->tiles.height, width = plan->tiles.width,
            tile_size = round_up(window->channels, TILE_GRAIN) / 2;
    int64_t step = even_step(span_size(block.rows), plan->tiles.batch, ROW_GRAIN);
    band->levels = scratch->band;
    for (int64_t first = block.rows.begin; first < block.rows.end; first += step) {
        IntegerTile tiles[MAX_INTEGER_TILES];
        int64_t count = min64(step, block.rows.end - first);
        /* An odd number of cache lines between points spreads them over the cache's sets. */
        IntegerTiles batch = {tiles, count, width, scratch->v, (count * tile_size) | PANEL};
        for (int64_t i = 0; i < count; i++) {
            int64_t line = (first + i) / window->w.out_size, image = line / window->h.out_size;
            int64_t row = line % window->h.out_size * WINOGRAD_OUT;
            int64_t col = (first + i) % window->w.out_size * WINOGRAD_OUT;
            tiles[i] =
                (IntegerTile){(image * height + row) * width + col,
                              min64(WINOGRAD_OUT, height - row), min64(WINOGRAD_OUT, width - col)};
            leaves->integer_tile_input(band_line(band, line) + col * window->channels,
                                       band_row_size(window), window->channels, &batch, i);
        }
        leaves->integer_tiles(&product, &batch, &scratch->room);
    }
}
