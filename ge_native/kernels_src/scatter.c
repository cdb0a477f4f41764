/* Both take int32 or int64 indices, and data of any dtype.
 * gather_elements: x, indices -> y, which differ from x only along the axis. Params: axis.
 * scatter_rows: x, indices[M], updates[M, ...] -> y. Params: a Combination. All but the first
 *     need float32, int32 or int64. */
#include "bytes.h"
#include "indices.h"

static int32_t check_dtypes(geTiling *t) {
    const geOperand *x = &t->operands[0], *indices = &t->operands[1], *y = output_of(t);
    REQUIRE(t, x->dtype == y->dtype, "x has dtype %d, but y has dtype %d", x->dtype, y->dtype);
    return check_index_dtype(t, indices);
}

typedef struct {
    AxisSplit split;     /* of x */
    int64_t picks, rows; /* along the axis of y, and its runs of `inner` elements, or 0 if empty */
    int64_t axis, item_size;
    bool wide_indices;
} ElementsPlan;

int32_t tile_gather_elements(geTiling *t) {
    TRY(begin_tiling(t, 2, 1, sizeof(ElementsPlan)));
    ElementsPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *indices = &t->operands[1], *y = output_of(t);
    int64_t axis = t->params[0];
    REQUIRE(t, axis >= 0 && axis < x->rank, "axis %" PRId64 " does not fit rank %u", axis, x->rank);
    TRY(split_axes(t, x, axis, axis + 1, &plan->split));
    TRY(check_dtypes(t));
    TRY(check_shape(t, "y", y, indices->rank, indices->dims));
    REQUIRE(t, x->rank == y->rank, "x has rank %u, but y has rank %u", x->rank, y->rank);
    for (uint32_t i = 0; i < x->rank; i++)
        REQUIRE(t, i == axis || x->dims[i] == y->dims[i], "x and y differ on axis %u", i);
    plan->picks = y->dims[axis];
    plan->rows = element_count(y) ? plan->split.outer * plan->picks : 0;
    plan->axis = axis;
    plan->item_size = dtype_size(x->dtype);
    plan->wide_indices = indices->dtype == DT_INT64;
    t->block_dim = count_blocks(t, 2 * (double)element_count(y), plan->rows);
    return 0;
}

INLINE int32_t pick_elements(const geLaunchContext *ctx, const ElementsPlan plan,
                             const int64_t inner, const int64_t size, const bool wide) {
    const char *indices = geArg(ctx, 1);
    char *y = geArg(ctx, 2);
    int64_t length = plan.split.length;
    Span rows = block_share(ctx, plan.rows, 1);
    for (int64_t row = rows.begin, line = row / plan.picks; row < rows.end; line++) {
        const char *x = (const char *)geArg(ctx, 0) + line * length * inner * size;
        for (int64_t end = min64((line + 1) * plan.picks, rows.end); row < end; row++) {
            for (int64_t col = 0, at = row * inner; col < inner; col++, at++) {
                int64_t index = index_at(indices, wide, at);
                if (__builtin_expect((uint64_t)index >= (uint64_t)length, 0)) {
                    if (index >= 0 || index < -length)
                        return fail_on_index(ctx, index, plan.axis, length);
                    index += length;
                }
                memcpy(y + at * size, x + (index * inner + col) * size, size);
            }
        }
    }
    return 0;
}

/* A function of its own, so that the commonest case has all the registers. */
static __attribute__((noinline)) int32_t pick_floats(const geLaunchContext *ctx,
                                                     const ElementsPlan *plan) {
    return pick_elements(ctx, *plan, plan->split.inner, sizeof(float), true);
}

INLINE int32_t pick_items(const geLaunchContext *ctx, const ElementsPlan *plan,
                          const int64_t size) {
    int64_t inner = plan->split.inner;
    if (plan->wide_indices)
        return inner == 1 ? pick_elements(ctx, *plan, 1, size, true)
                          : pick_elements(ctx, *plan, inner, size, true);
    return inner == 1 ? pick_elements(ctx, *plan, 1, size, false)
                      : pick_elements(ctx, *plan, inner, size, false);
}

int32_t run_gather_elements(const geLaunchContext *ctx) {
    const ElementsPlan *plan = geFlowtable(ctx);
    if (!plan->rows) return 0;
    if (plan->item_size == 4 && plan->wide_indices && plan->split.inner > 1)
        return pick_floats(ctx, plan);
    switch (plan->item_size) {
    case 1: return pick_items(ctx, plan, 1);
    case 2: return pick_items(ctx, plan, 2);
    case 4: return pick_items(ctx, plan, 4);
    case 8: return pick_items(ctx, plan, 8);
    default: return pick_items(ctx, plan, 16);
    }
}

/* Saved models hold these numbers. */
typedef enum { REPLACE, ADD, MULTIPLY, TAKE_MIN, TAKE_MAX, COMBINATION_COUNT } Combination;

typedef struct {
    int64_t rows, row_size, updates; /* updates is 0 if rows are empty */
    Combination combination;
    int32_t dtype;
    bool wide_indices;
} ScatterPlan;

/* One block, since updates of one row must keep their order. */
int32_t tile_scatter_rows(geTiling *t) {
    TRY(begin_tiling(t, 3, 1, sizeof(ScatterPlan)));
    ScatterPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *indices = &t->operands[1], *updates = &t->operands[2];
    REQUIRE(t, t->params[0] >= 0 && t->params[0] < COMBINATION_COUNT,
            "unknown combination %" PRId64, t->params[0]);
    TRY(check_dtypes(t));
    TRY(check_shape(t, "y", output_of(t), x->rank, x->dims));
    REQUIRE(t, x->rank >= 1 && updates->rank == x->rank, "x and updates need one rank above 0");
    TRY(check_shape(t, "indices", indices, 1, updates->dims));
    TRY(check_shape(t, "a row of updates", &(geOperand){x->dtype, x->rank - 1, updates->dims + 1},
                    x->rank - 1, x->dims + 1));
    bool is_number = x->dtype == DT_FLOAT || x->dtype == DT_INT32 || x->dtype == DT_INT64;
    REQUIRE(t, updates->dtype == x->dtype && (t->params[0] == REPLACE || is_number),
            "updates have dtype %d, which cannot go into x of dtype %d", updates->dtype, x->dtype);
    plan->rows = x->dims[0];
    plan->row_size = dims_product(x, 1, x->rank) * dtype_size(x->dtype);
    plan->updates = plan->row_size ? updates->dims[0] : 0;
    plan->wide_indices = indices->dtype == DT_INT64;
    plan->combination = t->params[0];
    plan->dtype = x->dtype;
    return 0;
}

/* Sums and products are of type `Wrapping`. A NaN on either side stays. */
#define DEFINE_COMBINE(name, Item, Wrapping)                                                       \
    INLINE void name(Combination combination, Item *y, const Item *x, int64_t n) {                 \
        if (combination == ADD)                                                                    \
            for (int64_t i = 0; i < n; i++) y[i] = (Item)((Wrapping)y[i] + (Wrapping)x[i]);        \
        else if (combination == MULTIPLY)                                                          \
            for (int64_t i = 0; i < n; i++) y[i] = (Item)((Wrapping)y[i] * (Wrapping)x[i]);        \
        else if (combination == TAKE_MIN)                                                          \
            for (int64_t i = 0; i < n; i++) y[i] = (x[i] < y[i]) | (x[i] != x[i]) ? x[i] : y[i];   \
        else                                                                                       \
            for (int64_t i = 0; i < n; i++) y[i] = (x[i] > y[i]) | (x[i] != x[i]) ? x[i] : y[i];   \
    }
DEFINE_COMBINE(combine_floats, float, float)
DEFINE_COMBINE(combine_int32, int32_t, uint32_t)
DEFINE_COMBINE(combine_int64, int64_t, uint64_t)

int32_t run_scatter_rows(const geLaunchContext *ctx) {
    const ScatterPlan *plan = geFlowtable(ctx);
    const char *x = geArg(ctx, 0), *indices = geArg(ctx, 1), *update = geArg(ctx, 2);
    char *y = geArg(ctx, 3);
    int64_t size = plan->row_size;
    if (x != y) memmove(y, x, (size_t)(plan->rows * size));
    for (int64_t i = 0; i < plan->updates; i++, update += size) {
        int64_t index = index_at(indices, plan->wide_indices, i);
        if (index < 0 || index >= plan->rows) return fail_on_index(ctx, index, 0, plan->rows);
        void *row = y + index * size;
        if (plan->combination == REPLACE)
            copy_bytes(row, update, size);
        else if (plan->dtype == DT_FLOAT)
            combine_floats(plan->combination, row, (const void *)update, size / 4);
        else if (plan->dtype == DT_INT32)
            combine_int32(plan->combination, row, (const void *)update, size / 4);
        else
            combine_int64(plan->combination, row, (const void *)update, size / 8);
    }
    return 0;
}
