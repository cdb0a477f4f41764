/* A custom op that copies its vector of int64. Its parameter is the address of cuMemcpyAsync. */
#include "ge/kernel.h"

typedef struct {
    int (*copy)(void *target, const void *source, size_t size, void *stream);
    size_t size;
} Flowtable;

static int32_t tile(geTiling *tiling) {
    Flowtable *table = tiling->flowtable;
    memcpy(&table->copy, tiling->params, sizeof table->copy);
    table->size = tiling->extents[0] = tiling->extents[1] = 8 * tiling->operands[0].dims[0];
    tiling->flowtable_size = sizeof *table;
    tiling->block_dim = 1;
    return 0;
}

static int32_t enqueue(const geLaunchContext *ctx) {
    const Flowtable *table = geFlowtable(ctx);
    return table->copy(geArg(ctx, 1), geArg(ctx, 0), table->size, ctx->stream);
}

const geKernelDef duplicate = {sizeof duplicate, GE_KERNEL_ENQUEUES, "duplicate", enqueue, tile, 0};
