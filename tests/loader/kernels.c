/* Kernels for the loader's tests, one for each calling convention. Tensors are int32. */
#include <ge/kernel.h>
#include <stdio.h>

#define KERNEL(name, tile) \
    const geKernelDef name = {sizeof(geKernelDef), 0, #name, name##_run, tile, 0}

static uint64_t word_at(const void *bytes, size_t offset) {
    uint64_t word;
    memcpy(&word, (const char *)bytes + offset, sizeof word);
    return word;
}

static void add_to(int32_t *y, const int32_t *x, int64_t count, int32_t addend) {
    for (int64_t i = 0; i < count; i++) y[i] = x[i] + addend;
}

/* y = x + params[0], in blocks of four elements. params[1], if any, is added to y's extent. */
typedef struct {
    int64_t count, addend;
} Plan;

static int32_t add_tile(geTiling *tiling) {
    Plan plan = {1, tiling->params[0]};
    const geOperand *x = tiling->operands;
    for (uint32_t axis = 0; axis < x->rank; axis++) plan.count *= x->dims[axis];
    if (plan.count == 13) return snprintf(tiling->error, tiling->error_size, "13 is unlucky");
    memcpy(tiling->flowtable, &plan, sizeof plan);
    tiling->flowtable_size = sizeof plan;
    tiling->extents[0] = 4 * plan.count;
    tiling->extents[1] = 4 * plan.count + (tiling->param_count > 1 ? tiling->params[1] : 0);
    tiling->block_dim = plan.count ? (plan.count + 3) / 4 : 1;
    return 0;
}

static int32_t add_run(const geLaunchContext *ctx) {
    const Plan *plan = geFlowtable(ctx);
    const int32_t *x = geArg(ctx, 0);
    int32_t *y = geArg(ctx, 1);
    for (int64_t i = 4 * ctx->block_idx; i < 4 * (ctx->block_idx + 1) && i < plan->count; i++) {
        if (x[i] == 666) return snprintf(ctx->error, ctx->error_size, "found 666 at %d", (int)i);
        y[i] = x[i] + plan->addend;
    }
    return 0;
}
KERNEL(add, add_tile);

/* TE without tiling: y[block] = x[block] + 1. */
static int32_t increment_run(const geLaunchContext *ctx) {
    int32_t *x = geArg(ctx, 0), *y = geArg(ctx, 1);
    y[ctx->block_idx] = x[ctx->block_idx] + 1;
    return 0;
}
KERNEL(increment, 0);

/* TE: y[0] = the first mirror of the launch's sm_desc, as an offset from x. */
static int32_t mirror_run(const geLaunchContext *ctx) {
    *(int32_t *)geArg(ctx, 1) = (int32_t)(word_at(ctx->sm_desc, 0) - word_at(ctx->args, 0));
    return 0;
}
KERNEL(mirror, 0);

/* CCE: the flowtable holds x, y and a count; y = x + 2. */
static int32_t cce_run(const geLaunchContext *ctx) {
    const void *table = geArg(ctx, 0);
    add_to(geAddress(ctx, word_at(table, 8)), geAddress(ctx, word_at(table, 0)),
           word_at(table, 16), 2);
    return 0;
}
KERNEL(cce, 0);

/* CUSTOMIZED: y = x + opattr, sized by the output's descriptor. */
static int32_t customized_run(const geLaunchContext *ctx) {
    const int32_t *desc = geArg(ctx, 2);
    int64_t count = 1;
    for (int axis = 0; axis < desc[2]; axis++) count *= desc[4 + axis];
    add_to(geAddress(ctx, word_at(geArg(ctx, 3), 0)), geAddress(ctx, word_at(geArg(ctx, 1), 0)),
           count, *(int32_t *)geArg(ctx, 4));
    return 0;
}
KERNEL(customized, 0);

/* AI CPU: the head, x, y, then a count; y = x + 3. */
static int32_t aicpu_run(const geLaunchContext *ctx) {
    add_to(geAddress(ctx, word_at(ctx->args, 28)), geAddress(ctx, word_at(ctx->args, 20)),
           word_at(ctx->args, 36), 3);
    return 0;
}
KERNEL(aicpu, 0);

/* KERNEL_EX: the op's definition is a count; y = x + 4. */
static int32_t framework_run(const geLaunchContext *ctx) {
    const void *addresses = geAddress(ctx, word_at(ctx->args, 88));
    add_to(geAddress(ctx, word_at(addresses, 8)), geAddress(ctx, word_at(addresses, 0)),
           word_at(geAddress(ctx, word_at(ctx->args, 80)), 0), 4);
    return 0;
}
KERNEL(framework, 0);

static int32_t nothing_run(const geLaunchContext *ctx) { return 0 * ctx->size; }
KERNEL(nothing, 0);

const int32_t not_a_kernel[16] = {7};
