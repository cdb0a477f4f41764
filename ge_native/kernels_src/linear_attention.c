/* linear_attention: q[B, T, H, G, K], k[B, T, H, K], v[B, T, H, V], state[B, H, K, V],
 *     decay?[B, T, H, K or 1], rate?[B, T, H] -> y[B * H * K + B * T * H * G, V]: the last state,
 *     then the answer to each query. Params: has_decay, has_rate.
 *
 * The columns of a state do not meet, so a strip of them stays in L1 through all the tokens. */
#include "gemm.h"

enum { MAX_DEPTH = GE_SCRATCH_SIZE / sizeof(float) / STATE_COLS };

typedef struct {
    int64_t batch, steps, heads, group, depth, width;
    int64_t decays; /* of a head, or 0 */
    int64_t strips; /* of a head */
    uint8_t rate;   /* the index of that operand, or 0 */
} LinearPlan;

int32_t tile_linear_attention(geTiling *t) {
    TRY(begin_float_tiling(t, 4 + flag_param(t, 0) + flag_param(t, 1), 2, sizeof(LinearPlan)));
    TRY(check_flag(t, "has_decay", t->params[0]));
    TRY(check_flag(t, "has_rate", t->params[1]));
    const geOperand *q = &t->operands[0], *v = q + 2, *state = q + 3, *y = output_of(t);
    REQUIRE(t, q->rank == 5 && v->rank == 4, "q needs rank 5, and v rank 4");
    int64_t batch = q->dims[0], steps = q->dims[1], heads = q->dims[2], group = q->dims[3];
    int64_t depth = q->dims[4], width = v->dims[3], decays = 0;
    REQUIRE(t, depth <= MAX_DEPTH, "keys have at most %d elements", MAX_DEPTH);
    TRY(check_shape(t, "k", q + 1, 4, (int64_t[]){batch, steps, heads, depth}));
    TRY(check_shape(t, "v", v, 4, (int64_t[]){batch, steps, heads, width}));
    TRY(check_shape(t, "state", state, 4, (int64_t[]){batch, heads, depth, width}));
    if (t->params[0]) {
        decays = state[1].rank == 4 && state[1].dims[3] == 1 ? 1 : depth;
        TRY(check_shape(t, "decay", state + 1, 4, (int64_t[]){batch, steps, heads, decays}));
    }
    if (t->params[1]) TRY(check_shape(t, "rate", y - 1, 3, q->dims));
    int64_t rows = dims_product(state, 0, 3) + dims_product(q, 0, 4);
    TRY(check_shape(t, "y", y, 2, (int64_t[]){rows, width}));

    LinearPlan *plan = t->flowtable;
    *plan = (LinearPlan){batch, steps, heads, group, depth, width, decays};
    if (t->params[1]) plan->rate = (uint8_t)(t->input_count - 1);
    if (!element_count(y)) return 0;
    plan->strips = ceil_div(width, STATE_COLS);
    double products = (double)element_count(state) * (double)(steps + 2) * (double)(3 + group);
    t->block_dim =
        count_blocks(t, products / PRODUCTS_PER_NANOSECOND, batch * heads * plan->strips);
    return 0;
}

int32_t run_linear_attention(const geLaunchContext *ctx) {
    const LinearPlan *plan = geFlowtable(ctx);
    const Isa *isa = current_isa();
    const float *q = geArg(ctx, 0), *k = geArg(ctx, 1), *v = geArg(ctx, 2), *state = geArg(ctx, 3);
    const float *decay = plan->decays ? geArg(ctx, 4) : NULL;
    const float *rate = plan->rate ? geArg(ctx, plan->rate) : NULL;
    int64_t heads = plan->heads, group = plan->group, depth = plan->depth, width = plan->width;
    float *y = output_arg(ctx), *strip = ctx->scratch;
    Span units = block_share(ctx, plan->batch * heads * plan->strips, 1);
    for (int64_t unit = units.begin; unit < units.end; unit++) {
        int64_t head = unit / plan->strips, col = unit % plan->strips * STATE_COLS;
        int64_t cols = min64(STATE_COLS, width - col), first = head * depth * width + col;
        if (cols < STATE_COLS) memset(strip, 0, depth * STATE_COLS * sizeof *strip);
        isa->copy_rows(state + first, width, depth, cols, strip, STATE_COLS);
        for (int64_t time = 0; time < plan->steps; time++) {
            int64_t token = (head / heads * plan->steps + time) * heads + head % heads;
            isa->update_state(&(StateUpdate){
                .state = strip,
                .q = q + token * group * depth,
                .k = k + token * depth,
                .v = v + token * width + col,
                .decay = offset_or_null(decay, token * plan->decays),
                .rate = offset_or_null(rate, token),
                .y = y + (plan->batch * heads * depth + token * group) * width + col,
                .depth = depth,
                .cols = cols,
                .queries = group,
                .y_stride = width,
                .decays_by_row = plan->decays > 1,
            });
        }
        isa->copy_rows(strip, STATE_COLS, depth, cols, y + first, width);
    }
    return 0;
}
