/* store_ints: -> y (int32 or int64, at most 256 elements). Params: the values. */
#include "tiling.h"

enum { MAX_VALUES = 256 };

typedef struct {
    uint64_t size;
    char bytes[];
} StorePlan;

int32_t tile_store_ints(geTiling *t) {
    uint32_t count = t->param_count;
    REQUIRE(t, count <= MAX_VALUES, "expected at most %d values, got %u", MAX_VALUES, count);
    TRY(begin_tiling(t, 0, count, sizeof(StorePlan) + count * sizeof(int64_t)));
    StorePlan *plan = t->flowtable;
    const geOperand *y = output_of(t);
    REQUIRE(t, y->dtype == DT_INT32 || y->dtype == DT_INT64, "y has dtype %d, not int32 or int64",
            y->dtype);
    REQUIRE(t, element_count(y) == count, "y has %" PRId64 " elements for %u values",
            element_count(y), count);
    int64_t size = dtype_size(y->dtype);
    for (uint32_t i = 0; i < count; i++) {
        int32_t narrow = (int32_t)t->params[i]; /* wraps, as a cast of the tensor would */
        memcpy(plan->bytes + i * size,
               size == sizeof narrow ? (const void *)&narrow : &t->params[i], size);
    }
    plan->size = count * size;
    return 0;
}

int32_t run_store_ints(const geLaunchContext *ctx) {
    const StorePlan *plan = geFlowtable(ctx);
    if (plan->size) memcpy(geArg(ctx, 0), plan->bytes, plan->size);
    return 0;
}
