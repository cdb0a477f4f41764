/* The kernel of a custom op: y = scale * x + shift. custom_op.py registers and runs it. */
#include <stdio.h>

#include <ge/kernel.h>

enum { FLOAT32 = 0, ELEMENTS_PER_BLOCK = 16384 };

/* The flowtable: all that the kernel knows besides its addresses. */
typedef struct {
    int64_t count;
    double scale, shift;
} Plan;

static int64_t element_count(const geOperand *operand) {
    int64_t count = 1;
    for (uint32_t axis = 0; axis < operand->rank; axis++) count *= operand->dims[axis];
    return count;
}

/* Runs at load and for each new shape. It refuses whatever the kernel could not run safely. */
static int32_t tile(geTiling *tiling) {
    const geOperand *x = &tiling->operands[0], *y = &tiling->operands[1];
    if (tiling->input_count != 1 || tiling->output_count != 1 || tiling->param_count != 2 ||
        x->dtype != FLOAT32 || y->dtype != FLOAT32 || element_count(x) != element_count(y)) {
        snprintf(tiling->error, tiling->error_size, "it maps one float32 tensor to another");
        return 1;
    }
    Plan *plan = tiling->flowtable;
    plan->count = element_count(x);
    memcpy(&plan->scale, &tiling->params[0], sizeof(double));
    memcpy(&plan->shift, &tiling->params[1], sizeof(double));
    tiling->flowtable_size = sizeof *plan;
    tiling->extents[0] = tiling->extents[1] = (uint64_t)plan->count * sizeof(float);
    tiling->block_dim = (uint32_t)(plan->count / ELEMENTS_PER_BLOCK + 1);
    return 0;
}

/* Runs one block. Blocks run at the same time on different cores. */
static int32_t run(const geLaunchContext *ctx) {
    const Plan *plan = geFlowtable(ctx);
    const float *x = geArg(ctx, 0);
    float *y = geArg(ctx, 1);
    int64_t first = (int64_t)ctx->block_idx * ELEMENTS_PER_BLOCK;
    for (int64_t i = first; i < first + ELEMENTS_PER_BLOCK && i < plan->count; i++) {
        y[i] = (float)(plan->scale * x[i] + plan->shift);
    }
    return 0;
}

const geKernelDef scale_shift = {sizeof(geKernelDef), 0, "scale_shift", run, tile, NULL};
