/* reduce: x -> y, over one run of axes. Params: op, first_axis, end_axis.
 * Only the element count of y matters. Both are float32, or else int32 or int64, which wrap and
 * have no mean. Floats are multiplied in float64. */
#include "tiling.h"

enum {
    STRIP = 256,    /* columns that are reduced together */
    MAX_CHAIN = 64, /* longer columns are halved, which keeps rounding errors logarithmic */
    SHORT_ROW = 4,  /* up to this length, rows are transposed into columns */
};

typedef struct {
    AxisSplit split;
    int64_t strip, strips;
    Reduction op;
    int32_t dtype;
} ReducePlan;

static bool is_fold(const ReducePlan *plan) {
    return plan->dtype != DT_FLOAT || plan->op == REDUCE_PROD;
}

int32_t tile_reduce(geTiling *t) {
    TRY(begin_tiling(t, 1, 3, sizeof(ReducePlan)));
    ReducePlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *y = output_of(t);
    REQUIRE(t, t->params[0] >= 0 && t->params[0] < REDUCE_COUNT, "unknown reduction %" PRId64,
            t->params[0]);
    bool is_integer = x->dtype == DT_INT32 || x->dtype == DT_INT64;
    REQUIRE(t, x->dtype == DT_FLOAT || (is_integer && t->params[0] != REDUCE_MEAN),
            "reduction %" PRId64 " does not take dtype %d", t->params[0], x->dtype);
    REQUIRE(t, x->dtype == y->dtype, "x has dtype %d, but y has dtype %d", x->dtype, y->dtype);
    TRY(split_axes(t, x, t->params[1], t->params[2], &plan->split));
    int64_t results = plan->split.outer * plan->split.inner;
    REQUIRE(t, element_count(y) == results, "y has %" PRId64 " elements, expected %" PRId64,
            element_count(y), results);
    plan->op = t->params[0];
    plan->dtype = x->dtype;
    if (plan->split.length == 1) plan->split = (AxisSplit){1, 1, results};
    plan->strip = is_fold(plan) ? MAX_FOLD_COLS : STRIP;
    plan->strips = ceil_div(plan->split.inner, plan->strip);
    t->block_dim =
        count_blocks(t, 0.1 * (double)element_count(x), plan->split.outer * plan->strips);
    return 0;
}

/* The patch is a single row of pixels. */
static void reduce_columns(Reduction op, Patch patch, float divisor, float *y) {
    float halves[2][STRIP];
    if (patch.cols > MAX_CHAIN) {
        Patch first = patch, second = patch;
        first.cols = patch.cols / 2;
        second.cols -= first.cols;
        second.x += first.cols * patch.col_stride;
        reduce_columns(op, first, 1, halves[0]);
        reduce_columns(op, second, 1, halves[1]);
        patch.x = halves[0];
        patch.cols = 2;
        patch.col_stride = STRIP;
    }
    current_isa()->reduce_patch(op, &patch, divisor, y);
}

static void reduce_short_rows(Reduction op, const float *x, int64_t rows, int64_t length,
                              float *y) {
    float columns[SHORT_ROW * STRIP];
    for (int64_t row = 0; row < rows; row += STRIP) {
        Patch patch = {columns, .rows = 1, .cols = length, .channels = min64(STRIP, rows - row),
                       .col_stride = STRIP};
        current_isa()->transpose(x + row * length, length, patch.channels, length, columns, STRIP);
        current_isa()->reduce_patch(op, &patch, op == REDUCE_MEAN ? (float)length : 1, y + row);
    }
}

static void fold_units(const ReducePlan *plan, const char *x, Span units, char *y) {
    int64_t length = plan->split.length, inner = plan->split.inner, size = dtype_size(plan->dtype);
    int64_t lines = plan->strips == 1 ? span_size(units) : 1;
    for (int64_t unit = units.begin; unit < units.end; unit += lines) {
        int64_t outer = unit / plan->strips, col = unit % plan->strips * plan->strip;
        Fold fold = {.x = x + (outer * length * inner + col) * size,
                     .y = y + (outer * inner + col) * size,
                     .lines = lines,
                     .length = length,
                     .stride = inner,
                     .cols = min64(plan->strip, inner - col)};
        current_isa()->fold(plan->op, plan->dtype, &fold);
    }
}

int32_t run_reduce(const geLaunchContext *ctx) {
    const ReducePlan *plan = geFlowtable(ctx);
    const float *x = geArg(ctx, 0);
    float *y = geArg(ctx, 1);
    int64_t length = plan->split.length, inner = plan->split.inner;
    Span units = block_share(ctx, plan->split.outer * plan->strips, 1);
    if (is_fold(plan)) {
        fold_units(plan, geArg(ctx, 0), units, geArg(ctx, 1));
        return 0;
    }
    if (inner == 1) {
        x += units.begin * length;
        if (length <= SHORT_ROW)
            reduce_short_rows(plan->op, x, span_size(units), length, y + units.begin);
        else
            current_isa()->reduce_rows(plan->op, x, span_size(units), length, y + units.begin);
        return 0;
    }
    int64_t lines = plan->strips == 1 && length <= MAX_CHAIN ? span_size(units) : 1;
    for (int64_t unit = units.begin; unit < units.end; unit += lines) {
        int64_t outer = unit / plan->strips, col = unit % plan->strips * STRIP;
        Patch patch = {.x = x + outer * length * inner + col,
                       .rows = 1,
                       .cols = length,
                       .channels = min64(STRIP, inner - col),
                       .col_stride = inner,
                       .more = lines - 1,
                       .patch_stride = length * inner};
        reduce_columns(plan->op, patch, plan->op == REDUCE_MEAN ? (float)length : 1,
                       y + outer * inner + col);
    }
    return 0;
}
