/* cumsum: x (float32, int32 or int64) -> y. Params: axis, exclusive, reverse. */
#include "tiling.h"

enum { WIDEST_STRIP = 1024 }; /* columns. Wide strips read x in the order of its memory */

typedef struct {
    AxisSplit split;
    int64_t strips, width; /* which cut the inner dim; 0 if x is empty */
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
    plan->dtype = x->dtype;
    plan->exclusive = t->params[1];
    plan->reverse = t->params[2];
    if (!count) return 0;
    int64_t outer = plan->split.outer, inner = plan->split.inner;
    int64_t blocks = count_blocks(t, 0.5 * (double)count, outer * ceil_div(inner, PANEL));
    plan->width = min64(round_up(ceil_div(inner, ceil_div(blocks, outer)), PANEL), WIDEST_STRIP);
    plan->strips = ceil_div(inner, plan->width);
    t->block_dim = (uint32_t)min64(blocks, outer * plan->strips);
    return 0;
}

/* Floats add up in double precision, and integers without a sign, so that they wrap. */
typedef union {
    double reals[WIDEST_STRIP];
    uint32_t int32s[WIDEST_STRIP];
    uint64_t int64s[WIDEST_STRIP];
} Sums;

INLINE void add_item(const int32_t dtype, Sums *restrict sums, int64_t col, const void *restrict x,
                     void *restrict y, int64_t at) {
    if (dtype == DT_FLOAT)
        ((float *)y)[at] = (float)(sums->reals[col] += ((const float *)x)[at]);
    else if (dtype == DT_INT32)
        ((uint32_t *)y)[at] = sums->int32s[col] += ((const uint32_t *)x)[at];
    else
        ((uint64_t *)y)[at] = sums->int64s[col] += ((const uint64_t *)x)[at];
}

INLINE void sum_strip(const CumsumPlan *plan, const int32_t dtype, const char *x, char *y,
                      int64_t first, int64_t cols) {
    const int64_t size = dtype == DT_INT64 ? 8 : 4;
    int64_t steps = plan->split.length, stride = plan->split.inner;
    if (plan->reverse) {
        first += (steps - 1) * stride;
        stride = -stride;
    }
    if (plan->exclusive) { /* the same sums, a step later */
        memset(y + first * size, 0, cols * size);
        if (!--steps) return;
        x += first * size;
        y += (first + stride) * size;
        first = 0;
    }
    Sums sums;
    memset(&sums, 0, cols * sizeof(double));
    if (cols == 1) {
#pragma GCC unroll 4
        for (; steps; steps--, first += stride) add_item(dtype, &sums, 0, x, y, first);
    }
    for (; dtype == DT_FLOAT && cols >= 2 * PANEL && steps; steps--, first += stride)
        current_isa()->add_to_sums((const float *)x + first, cols, sums.reals, (float *)y + first);
    for (; steps; steps--, first += stride)
        for (int64_t col = 0; col < cols; col++) add_item(dtype, &sums, col, x, y, first + col);
}

INLINE void sum_strips(const geLaunchContext *ctx, const CumsumPlan plan, const int32_t dtype) {
    void *x = geArg(ctx, 0), *y = geArg(ctx, 1);
    int64_t inner = plan.split.inner, plane = plan.split.length * inner;
    Span units = block_share(ctx, plan.split.outer * plan.strips, 1);
    for (int64_t unit = units.begin; unit < units.end; unit++) {
        if (inner == 1) { /* with a constant count of columns, the sum stays in a register */
            sum_strip(&plan, dtype, x, y, unit * plane, 1);
            continue;
        }
        int64_t col = unit % plan.strips * plan.width;
        sum_strip(&plan, dtype, x, y, unit / plan.strips * plane + col,
                  min64(plan.width, inner - col));
    }
}

int32_t run_cumsum(const geLaunchContext *ctx) {
    const CumsumPlan *plan = geFlowtable(ctx);
    switch (plan->dtype) {
    case DT_FLOAT: sum_strips(ctx, *plan, DT_FLOAT); break;
    case DT_INT32: sum_strips(ctx, *plan, DT_INT32); break;
    default: sum_strips(ctx, *plan, DT_INT64);
    }
    return 0;
}
