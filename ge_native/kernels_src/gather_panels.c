/* gather_panels: w[ceil(N / 16), K, 16], indices (int32 or int64) -> y[K, ...], the columns of a
 * matrix that is packed for a product. Params: N, allow_negative. */
#include <stdio.h>

#include "indices.h"

typedef struct {
    int64_t depth, cols;
    int64_t index_count; /* 0 if y is empty */
    bool wide_indices, allow_negative;
} GatherPanelsPlan;

int32_t tile_gather_panels(geTiling *t) {
    TRY(begin_tiling(t, 2, 2, sizeof(GatherPanelsPlan)));
    GatherPanelsPlan *plan = t->flowtable;
    const geOperand *w = &t->operands[0], *indices = &t->operands[1], *y = output_of(t);
    int64_t cols = t->params[0];
    REQUIRE(t, cols >= 0 && cols <= MAX_ELEMENTS, "%" PRId64 " columns are out of range", cols);
    TRY(check_flag(t, "allow_negative", t->params[1]));
    REQUIRE(t, w->dtype == DT_FLOAT && y->dtype == DT_FLOAT, "w and y must be float32");
    TRY(check_index_dtype(t, indices));
    REQUIRE(t, y->rank >= 1, "y needs a rank of at least 1");
    TRY(check_shape(t, "indices", indices, y->rank - 1, y->dims + 1));
    int64_t depth = y->dims[0];
    TRY(check_shape(t, "w", w, 3, (int64_t[]){ceil_div(cols, PANEL), depth, PANEL}));
    *plan = (GatherPanelsPlan){depth, cols, depth ? element_count(indices) : 0,
                               indices->dtype == DT_INT64, t->params[1]};
    /* Each element costs a cache line from memory. */
    t->block_dim = count_blocks(t, 3 * (double)element_count(y), depth / 64);
    return 0;
}

int32_t run_gather_panels(const geLaunchContext *ctx) {
    const GatherPanelsPlan *plan = geFlowtable(ctx);
    const float *w = geArg(ctx, 0);
    const void *indices = geArg(ctx, 1);
    float *y = geArg(ctx, 2);
    Span rows = block_share(ctx, plan->depth, 1);
    for (int64_t i = 0; i < plan->index_count; i++) {
        int64_t index = index_at(indices, plan->wide_indices, i);
        if (is_outside(index, plan->cols, plan->allow_negative)) {
            snprintf(ctx->error, ctx->error_size,
                     "index %" PRId64 " is out of range for an axis of size %" PRId64, index,
                     plan->cols);
            return 1;
        }
        if (index < 0) index += plan->cols;
        const float *column = w + index / PANEL * plan->depth * PANEL + index % PANEL;
        for (int64_t k = rows.begin; k < rows.end; k++)
            y[k * plan->index_count + i] = column[k * PANEL];
    }
    return 0;
}
