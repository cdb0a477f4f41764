/* Weights that are quantised in blocks: w is uint8 [ceil(N / 16), W, 16, 4], in which each of N
 * rows has W words of packed levels.
 *
 * block_matmul: x[..., K], w, bias?[N], residual?, scales, zeros? -> y[..., N].
 *     Scales and zeros are [ceil(N / 16), blocks, 16], both float32 or both float16.
 *     Params: the epilogue's, bits (4 or 8), block_size, has_zeros, byte_inputs.
 * gather_words: w, indices (int32 or int64) -> uint8 y[..., 4 * W], some of those rows.
 *     Params: N, allow_negative. */
#include "gemm.h"
#include "indices.h"

enum {
    FEW_ROWS = 3,               /* more than these repay widening the weights */
    MAX_BLOCK_ROWS = 192,       /* of one pass */
    MAX_INPUT_RUN = 256,        /* that is rounded with one scale */
    WIDENED_INPUTS = 64 * 1024, /* of one pass, which stay in L2 */
    PASS_GRAIN = 12,            /* rows, which suit the tiles of floats and of bytes */
};

typedef struct {
    BlockRoom room;
    float padded[FEW_ROWS * MAX_BLOCK_DEPTH], sums[FEW_ROWS * MAX_BLOCK_DEPTH / SMALL_GROUP];
    ByteGroup bytes[MAX_BLOCK_ROWS * MAX_SPLIT_DEPTH / SMALL_GROUP];
} Scratch;

_Static_assert(sizeof(Scratch) <= GE_SCRATCH_SIZE, "the scratch is large enough");
_Static_assert(MAX_BLOCK_ROWS % PASS_GRAIN == 0 &&
                   (MAX_BLOCK_DEPTH | MAX_SPLIT_DEPTH | MAX_WIDENED_DEPTH) % MAX_INPUT_RUN == 0,
               "rounding a pass up keeps it within its limits");
_Static_assert((int)FEW_ROWS <= BYTE_ROWS &&
                   BYTE_ROWS * MAX_BLOCK_DEPTH <= MAX_BLOCK_ROWS * MAX_SPLIT_DEPTH,
               "the bytes of a pass of few rows fit");

typedef struct {
    Grid grid;
    EpiloguePlan epilogue;
    int64_t word_rows, blocks, block_size, bits;
    bool has_zeros, half, byte_inputs;
} BlockPlan;

static int32_t check_words(geTiling *t, const geOperand *w, int64_t cols, int64_t word_rows) {
    REQUIRE(t, w->dtype == DT_UINT8, "w has dtype %d, not uint8", w->dtype);
    return check_shape(t, "w", w, 4, (int64_t[]){ceil_div(cols, PANEL), word_rows, PANEL, QUAD});
}

int32_t tile_block_matmul(geTiling *t) {
    uint32_t grids = 1 + flag_param(t, EPILOGUE_PARAMS + 2), others = 2 + epilogue_inputs(t);
    TRY(begin_tiling(t, others + grids, EPILOGUE_PARAMS + 4, sizeof(BlockPlan)));
    BlockPlan *plan = t->flowtable;
    const int64_t *params = t->params + EPILOGUE_PARAMS;
    const geOperand *x = &t->operands[0], *scales = &t->operands[others], *y = output_of(t);
    TRY(plan_epilogue_before(t, scales, &plan->epilogue));
    TRY(check_flag(t, "has_zeros", params[2]));
    TRY(check_flag(t, "byte_inputs", params[3]));
    REQUIRE(t, params[0] == 4 || (params[0] == 8 && !params[3]),
            "levels have 4 or 8 bits, and 4 with byte_inputs");
    REQUIRE(t, params[1] > 0 && params[1] <= MAX_ELEMENTS && params[1] % SMALL_GROUP == 0,
            "block_size must be a multiple of %d, above 0 and within 2^52", SMALL_GROUP);
    for (uint32_t i = 0; i < others; i++)
        REQUIRE(t, i == 1 || t->operands[i].dtype == DT_FLOAT, "operand %u is not float32", i);
    REQUIRE(t, y->dtype == DT_FLOAT, "y must be float32");
    TRY(check_same_rows(t));
    uint32_t last = y->rank - 1;
    int64_t depth = x->dims[last], cols = y->dims[last];
    REQUIRE(t, depth > 0, "the depth must be above 0");
    plan->bits = params[0];
    plan->block_size = params[1];
    plan->has_zeros = params[2];
    plan->byte_inputs = params[3];
    plan->half = scales->dtype == DT_FLOAT16;
    plan->blocks = ceil_div(depth, plan->block_size);
    plan->word_rows = plan->blocks * plan->block_size * plan->bits / 32;
    TRY(check_words(t, &t->operands[1], cols, plan->word_rows));
    for (const geOperand *grid = scales; grid < y; grid++) {
        REQUIRE(t, grid->dtype == (plan->half ? DT_FLOAT16 : DT_FLOAT),
                "scales and zeros must both be float32, or both float16");
        TRY(check_shape(t, grid == scales ? "scales" : "zeros", grid, 3,
                        (int64_t[]){ceil_div(cols, PANEL), plan->blocks, PANEL}));
    }
    int64_t rows = dims_product(x, 0, last);
    plan->grid = plan_grid(t, 1, rows, cols, depth, plan->byte_inputs && rows > FEW_ROWS, false);
    return 0;
}

/* Restates the a of a product in whole groups, as floats with their sums or as bytes. */
static void prepare_inputs(BlockProduct *p, bool as_bytes, Scratch *scratch) {
    const Isa *isa = current_isa();
    int64_t size = p->weights.block_size, group = group_size(size);
    int64_t groups = ceil_div(p->depth, group), count = groups * group;
    for (int64_t row = 0; row < p->rows; row++) {
        const float *x = p->a + row * p->a_stride;
        if (count > p->depth) {
            float *padded = scratch->padded + (as_bytes ? 0 : row * count);
            memset(padded + p->depth, 0, (count - p->depth) * sizeof *x);
            x = memcpy(padded, x, p->depth * sizeof *x);
        }
        if (as_bytes)
            isa->round_groups(x, count, group, min64(size & -size, MAX_INPUT_RUN),
                              scratch->bytes + first_byte_group(row, groups));
        else
            isa->sum_groups(x, count, group, scratch->sums + row * groups);
    }
    if (count > p->depth) {
        p->a = scratch->padded;
        p->a_stride = count;
    }
    p->sums = scratch->sums;
    p->bytes = scratch->bytes;
}

/* The method and the passes through the depth follow from the whole product, and not from a core's
 * share of it, so that the results do not depend on the cores. */
int32_t run_block_matmul(const geLaunchContext *ctx) {
    const BlockPlan *plan = geFlowtable(ctx);
    const Grid *grid = &plan->grid;
    if (!grid->count) return 0;
    GridBlock block = grid_block(grid, ctx);
    Scratch *scratch = ctx->scratch;
    Epilogue epilogue = bind_epilogue(ctx, &plan->epilogue, 2);
    uint32_t scales = 2 + plan->epilogue.has_bias + plan->epilogue.has_residual;
    int64_t col = block.cols.begin, skipped = col * plan->blocks * (sizeof(float) >> plan->half);
    BlockWeights weights = {
        .words = (const uint32_t *)geArg(ctx, 1) + col * plan->word_rows,
        .scales = (const char *)geArg(ctx, scales) + skipped,
        .zeros = plan->has_zeros ? (const char *)geArg(ctx, scales + 1) + skipped : NULL,
        .word_rows = plan->word_rows,
        .blocks = plan->blocks,
        .block_size = plan->block_size,
        .bits = plan->bits,
        .half = plan->half,
    };
    bool few = grid->rows <= FEW_ROWS, widens = !few && !plan->byte_inputs;
    int64_t most_depth = few ? MAX_BLOCK_DEPTH : widens ? MAX_WIDENED_DEPTH : MAX_SPLIT_DEPTH;
    int64_t depth_step = even_step(grid->depth, most_depth, MAX_INPUT_RUN);
    int64_t most_rows =
        widens ? min64(WIDENED_INPUTS / depth_step / PASS_GRAIN * PASS_GRAIN, MAX_BLOCK_ROWS)
               : MAX_BLOCK_ROWS;
    int64_t row_step = even_step(span_size(block.rows), most_rows, PASS_GRAIN);
    for (int64_t row = block.rows.begin; row < block.rows.end; row += row_step) {
        for (int64_t k = 0; k < grid->depth; k += depth_step) {
            int64_t offset = row * grid->cols + col;
            BlockProduct p = {
                .weights = weights,
                .a = (const float *)geArg(ctx, 0) + row * grid->depth + k,
                .c = (float *)output_arg(ctx) + offset,
                .rows = min64(row_step, block.rows.end - row),
                .cols = span_size(block.cols),
                .first_depth = k,
                .depth = min64(depth_step, grid->depth - k),
                .a_stride = grid->depth,
                .c_stride = grid->cols,
            };
            if (k + depth_step >= grid->depth) p.epilogue = epilogue_at(&epilogue, offset, col);
            if (!widens) prepare_inputs(&p, plan->byte_inputs, scratch);
            if (plan->byte_inputs)
                current_integers()->block_bytes(&p, &scratch->room);
            else if (few)
                current_isa()->block_rows(&p, &scratch->room);
            else
                current_isa()->block_product(&p, &scratch->room);
        }
    }
    return 0;
}

typedef struct {
    int64_t rows, word_rows;
    int64_t index_count; /* 0 if y is empty */
    bool wide_indices, allow_negative;
} GatherWordsPlan;

int32_t tile_gather_words(geTiling *t) {
    TRY(begin_tiling(t, 2, 2, sizeof(GatherWordsPlan)));
    const geOperand *indices = &t->operands[1], *y = output_of(t);
    int64_t rows = t->params[0];
    REQUIRE(t, rows >= 0 && rows <= MAX_ELEMENTS, "%" PRId64 " rows are out of range", rows);
    TRY(check_flag(t, "allow_negative", t->params[1]));
    TRY(check_index_dtype(t, indices));
    REQUIRE(t, y->dtype == DT_UINT8 && y->rank >= 1 && y->dims[y->rank - 1] % QUAD == 0,
            "y must be uint8, in rows of whole words");
    TRY(check_shape(t, "indices", indices, y->rank - 1, y->dims));
    int64_t word_rows = y->dims[y->rank - 1] / QUAD, count = word_rows ? element_count(indices) : 0;
    TRY(check_words(t, &t->operands[0], rows, word_rows));
    *(GatherWordsPlan *)t->flowtable =
        (GatherWordsPlan){rows, word_rows, count, indices->dtype == DT_INT64, t->params[1]};
    /* Each word costs a cache line from memory. */
    t->block_dim = count_blocks(t, 3 * (double)(count * word_rows), count);
    return 0;
}

int32_t run_gather_words(const geLaunchContext *ctx) {
    const GatherWordsPlan *plan = geFlowtable(ctx);
    Span picks = block_share(ctx, plan->index_count, 1);
    for (int64_t i = picks.begin; i < picks.end; i++) {
        int64_t index = index_at(geArg(ctx, 1), plan->wide_indices, i);
        if (is_outside(index, plan->rows, plan->allow_negative))
            return fail_on_index(ctx, index, 0, plan->rows);
        if (index < 0) index += plan->rows;
        const uint32_t *words = (const uint32_t *)geArg(ctx, 0) +
                                index / PANEL * plan->word_rows * PANEL + index % PANEL;
        char *y = (char *)geArg(ctx, 2) + i * plan->word_rows * QUAD;
        for (int64_t k = 0; k < plan->word_rows; k++) memcpy(y + k * QUAD, words + k * PANEL, QUAD);
    }
    return 0;
}
