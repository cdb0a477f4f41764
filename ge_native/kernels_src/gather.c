/* gather: x (any dtype), indices (int32 or int64) -> y. Params: axis, allow_negative. */
#include <stdio.h>

#include "bytes.h"
#include "tiling.h"

typedef struct {
    int64_t slices; /* of y, or 0 if it is empty */
    int64_t slice_size, length, index_count, axis;
    bool wide_indices, allow_negative;
} GatherPlan;

int32_t tile_gather(geTiling *t) {
    TRY(begin_tiling(t, 2, 2, sizeof(GatherPlan)));
    GatherPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *indices = &t->operands[1], *y = output_of(t);
    int64_t axis = t->params[0];
    REQUIRE(t, axis >= 0 && axis < x->rank, "axis %" PRId64 " does not fit rank %u", axis, x->rank);
    TRY(check_flag(t, "allow_negative", t->params[1]));
    REQUIRE(t, x->dtype == y->dtype, "x has dtype %d, but y has dtype %d", x->dtype, y->dtype);
    REQUIRE(t, indices->dtype == DT_INT32 || indices->dtype == DT_INT64,
            "indices have dtype %d, not int32 or int64", indices->dtype);
    REQUIRE(t, y->rank == x->rank - 1 + indices->rank, "y has rank %u, expected %u", y->rank,
            x->rank - 1 + indices->rank);
    for (int64_t i = 0, past = axis + indices->rank; i < y->rank; i++) {
        int64_t dim = i < axis   ? x->dims[i]
                      : i < past ? indices->dims[i - axis]
                                 : x->dims[axis + 1 + i - past];
        REQUIRE(t, y->dims[i] == dim,
                "y has size %" PRId64 " on axis %" PRId64 ", expected %" PRId64, y->dims[i], i,
                dim);
    }
    plan->axis = axis;
    plan->length = x->dims[axis];
    plan->index_count = element_count(indices);
    plan->slice_size = dims_product(x, axis + 1, x->rank) * dtype_size(x->dtype);
    plan->slices = plan->slice_size ? dims_product(x, 0, axis) * plan->index_count : 0;
    plan->wide_indices = indices->dtype == DT_INT64;
    plan->allow_negative = t->params[1];
    double slice_time = 2 + (double)plan->slice_size / BYTES_PER_NANOSECOND;
    t->block_dim = count_blocks(t, (double)plan->slices * slice_time, plan->slices);
    return 0;
}

INLINE int32_t gather_slices(const geLaunchContext *ctx, const GatherPlan plan,
                             const int64_t size) {
    const void *indices = geArg(ctx, 1);
    Span slices = block_share(ctx, plan.slices, 1);
    const char *x =
        (const char *)geArg(ctx, 0) + slices.begin / plan.index_count * plan.length * size;
    char *y = (char *)geArg(ctx, 2) + slices.begin * size;
    int64_t first = slices.begin % plan.index_count;
    for (int64_t left = span_size(slices); left; first = 0, x += plan.length * size) {
        int64_t end = min64(first + left, plan.index_count);
        left -= end - first;
        for (int64_t i = first; i < end; i++, y += size) {
            int64_t index =
                plan.wide_indices ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
            if (__builtin_expect((uint64_t)index >= (uint64_t)plan.length, 0)) {
                if (!plan.allow_negative || index >= 0 || index < -plan.length) {
                    snprintf(ctx->error, ctx->error_size,
                             "index %" PRId64 " is out of range for axis %" PRId64
                             " of size %" PRId64,
                             index, plan.axis, plan.length);
                    return 1;
                }
                index += plan.length;
            }
            copy_bytes(y, x + index * size, size);
        }
    }
    return 0;
}

int32_t run_gather(const geLaunchContext *ctx) {
    const GatherPlan *plan = geFlowtable(ctx);
    if (!plan->slices) return 0;
    if (plan->slice_size == sizeof(float)) return gather_slices(ctx, *plan, sizeof(float));
    return gather_slices(ctx, *plan, plan->slice_size);
}
