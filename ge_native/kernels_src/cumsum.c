/* cumsum: x (float32, int32 or int64) -> y. Params: axis, exclusive, reverse. */
#include "tiling.h"

typedef struct {
    AxisSplit split; /* outer is 0 if x is empty */
    int64_t strips;  /* of PANEL columns, in the inner dim */
    int32_t dtype;
    bool exclusive, reverse;
} CumsumPlan;

int32_t tile_cumsum(geTiling *t) {
    TRY(begin_tiling(t, 1, 3, sizeof(CumsumPlan)));
    CumsumPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *y = output_of(t);
    int64_t axis = t->params[0], count = element_count(x);
    REQUIRE(t, axis >= 0 && axis < x->rank, "axis %" PRId64 " does not fit rank %u", axis, x->rank);
    TRY(split_axes(t, x, axis, axis + 1, &plan->split));
    TRY(check_shape(t, "y", y, x->rank, x->dims));
    TRY(check_flag(t, "exclusive", t->params[1]));
    TRY(check_flag(t, "reverse", t->params[2]));
    REQUIRE(t, x->dtype == DT_FLOAT || x->dtype == DT_INT32 || x->dtype == DT_INT64,
            "x has dtype %d, not float32, int32 or int64", x->dtype);
    REQUIRE(t, x->dtype == y->dtype, "x has dtype %d, but y has dtype %d", x->dtype, y->dtype);
    if (!count) plan->split.outer = 0;
    plan->strips = ceil_div(plan->split.inner, PANEL);
    plan->dtype = x->dtype;
    plan->exclusive = t->params[1];
    plan->reverse = t->params[2];
    t->block_dim = count_blocks(t, (double)count, plan->split.outer * plan->strips);
    return 0;
}

/* Floats add up in double precision, and integers without a sign, so that they wrap. */
INLINE void sum_strip(const CumsumPlan plan, const int32_t dtype, const void *restrict x,
                      void *restrict y, int64_t first, int64_t cols) {
    double reals[PANEL] = {0};
    uint64_t wholes[PANEL] = {0};
    int64_t length = plan.split.length;
    for (int64_t step = 0; step < length; step++) {
        int64_t at = first + (plan.reverse ? length - 1 - step : step) * plan.split.inner;
        for (int64_t col = 0; col < cols; col++, at++) {
            double real = reals[col];
            uint64_t whole = wholes[col];
            if (dtype == DT_FLOAT) {
                reals[col] += ((const float *)x)[at];
                ((float *)y)[at] = (float)(plan.exclusive ? real : reals[col]);
            } else if (dtype == DT_INT32) {
                wholes[col] += ((const uint32_t *)x)[at];
                ((uint32_t *)y)[at] = (uint32_t)(plan.exclusive ? whole : wholes[col]);
            } else {
                wholes[col] += ((const uint64_t *)x)[at];
                ((uint64_t *)y)[at] = plan.exclusive ? whole : wholes[col];
            }
        }
    }
}

INLINE void sum_any_strip(const CumsumPlan *plan, const void *x, void *y, int64_t first,
                          int64_t cols) {
    if (plan->dtype == DT_FLOAT)
        sum_strip(*plan, DT_FLOAT, x, y, first, cols);
    else if (plan->dtype == DT_INT32)
        sum_strip(*plan, DT_INT32, x, y, first, cols);
    else
        sum_strip(*plan, DT_INT64, x, y, first, cols);
}

int32_t run_cumsum(const geLaunchContext *ctx) {
    const CumsumPlan *plan = geFlowtable(ctx);
    void *x = geArg(ctx, 0), *y = geArg(ctx, 1);
    int64_t inner = plan->split.inner;
    Span units = block_share(ctx, plan->split.outer * plan->strips, 1);
    for (int64_t unit = units.begin; unit < units.end; unit++) {
        int64_t col = unit % plan->strips * PANEL, cols = min64(PANEL, inner - col);
        int64_t first = unit / plan->strips * plan->split.length * inner + col;
        /* With a constant count of columns, the sums stay in registers. */
        if (cols == 1)
            sum_any_strip(plan, x, y, first, 1);
        else if (cols == PANEL)
            sum_any_strip(plan, x, y, first, PANEL);
        else
            sum_any_strip(plan, x, y, first, cols);
    }
    return 0;
}
