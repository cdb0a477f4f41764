/* gather_sum: x, then indices (int32 or int64) and weights for each of up to 64 taps -> y, the sum
 * of what each tap gathers along an axis times its weights. Params: axis.
 * All indices have one shape and dtype, and no index is negative. There is a weight for each. */
#include "indices.h"

enum {
    MAX_TAPS = 64,
    PIECE = 2048, /* taps of all picks that are checked at a time, and then serve every line of x */
    LINES = 4,    /* that share a pass over those, where a pick is one element */
    MIN_BLOCK_LINES = 8 * LINES, /* that repay listing the taps again */
    MIN_BLOCK_PICKS = 256,
};

typedef struct {
    AxisSplit split; /* of x */
    int64_t picks, taps, axis;
    int64_t slices; /* of y, or 0 if it is empty */
    bool wide_indices;
    bool shares_picks; /* blocks do, where there are few lines, as in a signal */
} GatherSumPlan;

int32_t tile_gather_sum(geTiling *t) {
    uint32_t taps = t->input_count / 2;
    REQUIRE(t, taps >= 1 && taps <= MAX_TAPS, "expected 1 to %d taps, got %u", MAX_TAPS, taps);
    TRY(begin_tiling(t, 1 + 2 * taps, 1, sizeof(GatherSumPlan)));
    GatherSumPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *first = &t->operands[1], *y = output_of(t);
    REQUIRE(t, x->dtype == DT_FLOAT && y->dtype == DT_FLOAT, "x and y must be float32");
    TRY(check_index_dtype(t, first));
    TRY(check_gathered_shape(t, first, t->params[0]));
    TRY(split_axes(t, x, t->params[0], t->params[0] + 1, &plan->split));
    plan->picks = element_count(first);
    for (const geOperand *indices = first; indices < y; indices += 2) {
        const geOperand *weights = indices + 1;
        TRY(check_shape(t, "a tensor of indices", indices, first->rank, first->dims));
        REQUIRE(t, indices->dtype == first->dtype, "the indices differ in dtype");
        REQUIRE(t, weights->dtype == DT_FLOAT && element_count(weights) == plan->picks,
                "each of %" PRId64 " indices needs a float32 weight", plan->picks);
    }
    plan->taps = taps;
    plan->axis = t->params[0];
    plan->slices = plan->split.inner ? plan->split.outer * plan->picks : 0;
    plan->wide_indices = first->dtype == DT_INT64;
    double slice_time = (taps + 1) * (0.2 + 0.05 * (double)plan->split.inner);
    t->block_dim = count_blocks(t, (double)plan->slices * slice_time, plan->slices);
    plan->shares_picks = plan->slices &&
                         plan->split.outer < MIN_BLOCK_LINES * (int64_t)t->block_dim &&
                         plan->picks >= MIN_BLOCK_PICKS * (int64_t)t->block_dim;
    return 0;
}

/* Lists the taps of each pick side by side. */
static int32_t list_taps(const geLaunchContext *ctx, const GatherSumPlan *plan, Span picks,
                         int64_t *offsets, float *weights) {
    int64_t taps = plan->taps, length = plan->split.length, inner = plan->split.inner;
    for (int64_t tap = 0; tap < taps; tap++) {
        const void *indices = geArg(ctx, 1 + 2 * tap);
        const float *given = geArg(ctx, 2 + 2 * tap);
        for (int64_t pick = picks.begin, at = tap; pick < picks.end; pick++, at += taps) {
            int64_t index = index_at(indices, plan->wide_indices, pick);
            if (index < 0 || index >= length) return fail_on_index(ctx, index, plan->axis, length);
            offsets[at] = index * inner;
            weights[at] = given[pick];
        }
    }
    return 0;
}

/* Beyond the last line, it computes that one again. */
INLINE void blend_elements(const GatherSumPlan *plan, const Blend b, int64_t lines,
                           const int64_t taps) {
    typedef float Sums __attribute__((vector_size(LINES * sizeof(float))));
    const float *x[LINES];
    float *y[LINES];
    for (int line = 0; line < LINES; line++) {
        x[line] = b.x + min64(line, lines - 1) * plan->split.length;
        y[line] = b.y + min64(line, lines - 1) * plan->picks;
    }
    for (int64_t pick = 0, at = 0; pick < b.picks; pick++) {
        Sums sums = {-0.0f, -0.0f, -0.0f, -0.0f};
        for (int64_t tap = 0; tap < taps; tap++, at++) {
            int64_t i = b.offsets[at];
            sums += (Sums){x[0][i], x[1][i], x[2][i], x[3][i]} * b.weights[at];
        }
        for (int line = 0; line < LINES; line++) y[line][pick] = sums[line];
    }
}

static void blend_lines(const GatherSumPlan *plan, Blend blend, int64_t lines) {
    int64_t inner = plan->split.inner, step = inner == 1 ? LINES : 1;
    const float *x = blend.x;
    float *y = blend.y;
    for (int64_t line = 0; line < lines; line += step) {
        blend.x = x + line * plan->split.length * inner;
        blend.y = y + line * plan->picks * inner;
        if (inner > 1)
            current_isa()->blend(&blend);
        else if (blend.taps == 2)
            blend_elements(plan, blend, lines - line, 2);
        else
            blend_elements(plan, blend, lines - line, blend.taps);
    }
}

static int32_t blend_part(const geLaunchContext *ctx, const GatherSumPlan *plan, GatherPart part) {
    const float *x = geArg(ctx, 0);
    float *y = output_arg(ctx), weights[PIECE];
    int64_t offsets[PIECE], inner = plan->split.inner, step = PIECE / plan->taps;
    for (int64_t first = part.picks.begin; first < part.picks.end; first += step) {
        Span picks = step_from(first, step, part.picks.end);
        TRY(list_taps(ctx, plan, picks, offsets, weights));
        Blend blend = {.x = x + part.lines.begin * plan->split.length * inner,
                       .weights = weights,
                       .offsets = offsets,
                       .y = y + (part.lines.begin * plan->picks + first) * inner,
                       .picks = span_size(picks),
                       .taps = plan->taps,
                       .length = inner};
        blend_lines(plan, blend, span_size(part.lines));
    }
    return 0;
}

int32_t run_gather_sum(const geLaunchContext *ctx) {
    const GatherSumPlan *plan = geFlowtable(ctx);
    if (plan->shares_picks)
        return blend_part(ctx, plan,
                          (GatherPart){.lines = {0, plan->split.outer},
                                       .picks = block_share(ctx, plan->picks, PANEL)});
    for (Span slices = block_share(ctx, plan->slices, 1); span_size(slices);)
        TRY(blend_part(ctx, plan, take_part(&slices, plan->picks)));
    return 0;
}
