/* softmax: x -> y. Params: first_axis, end_axis, log.
 * layer_norm: x, gamma?, beta? -> y. Params: first_axis, has_gamma, has_beta, epsilon, rms.
 * For both, y may be the same buffer as x. */
#include "tiling.h"

typedef struct {
    AxisSplit split; /* outer is 0 if x is empty */
    int64_t strips;  /* of PANEL columns, in the inner dim */
    bool log;
} SoftmaxPlan;

int32_t tile_softmax(geTiling *t) {
    TRY(begin_float_tiling(t, 1, 3, sizeof(SoftmaxPlan)));
    SoftmaxPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0];
    TRY(check_shape(t, "y", output_of(t), x->rank, x->dims));
    TRY(split_axes(t, x, t->params[0], t->params[1], &plan->split));
    TRY(check_flag(t, "log", t->params[2]));
    int64_t count = element_count(x);
    if (!count) plan->split.outer = 0;
    plan->strips = ceil_div(plan->split.inner, PANEL);
    plan->log = t->params[2];
    t->block_dim = count_blocks(t, 0.5 * (double)count, plan->split.outer * plan->strips);
    return 0;
}

int32_t run_softmax(const geLaunchContext *ctx) {
    const SoftmaxPlan *plan = geFlowtable(ctx);
    const float *x = geArg(ctx, 0);
    float *y = geArg(ctx, 1);
    int64_t length = plan->split.length, inner = plan->split.inner;
    Span units = block_share(ctx, plan->split.outer * plan->strips, 1);
    if (inner == 1) {
        int64_t offset = units.begin * length;
        current_isa()->softmax_rows(x + offset, span_size(units), length, plan->log, y + offset);
        return 0;
    }
    for (int64_t unit = units.begin; unit < units.end; unit++) {
        int64_t col = unit % plan->strips * PANEL;
        int64_t offset = unit / plan->strips * length * inner + col;
        current_isa()->softmax_columns(x + offset, length, inner, min64(PANEL, inner - col),
                                       plan->log, y + offset);
    }
    return 0;
}

typedef struct {
    int64_t rows, length;
    float epsilon;
    bool has_gamma, has_beta, rms;
} LayerNormPlan;

int32_t tile_layer_norm(geTiling *t) {
    TRY(begin_float_tiling(t, 1 + flag_param(t, 1) + flag_param(t, 2), 5, sizeof(LayerNormPlan)));
    LayerNormPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0];
    AxisSplit split;
    TRY(check_shape(t, "y", output_of(t), x->rank, x->dims));
    TRY(split_axes(t, x, t->params[0], x->rank, &split));
    TRY(check_flag(t, "has_gamma", t->params[1]));
    TRY(check_flag(t, "has_beta", t->params[2]));
    TRY(check_flag(t, "rms", t->params[4]));
    plan->rows = split.length ? split.outer : 0;
    plan->length = split.length;
    plan->has_gamma = t->params[1];
    plan->has_beta = t->params[2];
    plan->epsilon = float_param(t->params[3]);
    plan->rms = t->params[4];
    for (uint32_t index = 1; index < t->input_count; index++)
        REQUIRE(t, element_count(&t->operands[index]) == split.length,
                "%s has %" PRId64 " elements, but the normalised axes have %" PRId64,
                index == 1 && plan->has_gamma ? "gamma" : "beta",
                element_count(&t->operands[index]), split.length);
    t->block_dim = count_blocks(t, 0.25 * (double)element_count(x), plan->rows);
    return 0;
}

int32_t run_layer_norm(const geLaunchContext *ctx) {
    const LayerNormPlan *plan = geFlowtable(ctx);
    Normalization norm = {
        .gamma = plan->has_gamma ? geArg(ctx, 1) : NULL,
        .beta = plan->has_beta ? geArg(ctx, 1 + plan->has_gamma) : NULL,
        .epsilon = plan->epsilon,
        .rms = plan->rms,
    };
    Span rows = block_share(ctx, plan->rows, 1);
    int64_t offset = rows.begin * plan->length;
    current_isa()->layer_norm(&norm, (const float *)geArg(ctx, 0) + offset, span_size(rows),
                              plan->length, (float *)output_arg(ctx) + offset);
    return 0;
}
