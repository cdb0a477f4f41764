/* attention: q, k, v, mask?, shown? -> y = softmax(scale * q . k^T + mask) . v, for each batch and
 * head.
 *
 * Params: B, H, Hkv, Sq, Skv, D, Dv, scale, has_mask, zero_nan_rows, then for each of q, k, v and
 * y its offset, batch stride, head stride and row stride. The mask broadcasts to [B, H, Sq, Skv].
 * So does `shown`, a bool that needs a mask: where it is false, q . k^T counts as 0.
 * Keys are taken a piece at a time with a running softmax, so any length fits in scratch. */
#include "gemm.h"

enum {
    SHOWN_INPUT = 4,
    SIZE_PARAMS = 7,
    FIRST_VIEW_PARAM = 10,
    VIEW_PARAMS = 4,
    MAX_QUERIES = 240, /* of one piece of scores */
    MAX_KEYS = 256,
    MIN_BLOCK_QUERIES = 24, /* fewer would not repay packing k and v */
    SCORE_STRIDE = MAX_KEYS + PANEL,
    MASK_STEP = 4 * PANEL, /* keys that are skipped together */
    MASK_ROWS = 48,        /* queries that skip the same keys */
    PACKING_ROWS = 8,      /* queries that cost as much as packing k and v again */
    REMEMBERED = 512,      /* parts of a mask */
};

/* Beside a mask value above SHOWN, one up to HIDDEN gives a weight of 0, while scores are ordinary.
 */
#define HIDDEN (-1e9f)
#define SHOWN (-1e8f)
#define ORDINARY 1e8

typedef struct {
    int64_t offset, batch_stride, head_stride, row_stride;
} View;

typedef struct {
    int64_t heads, heads_per_kv, queries, keys, depth, value_depth;
    int64_t query_parts, units; /* a unit is a part of the queries of one head */
    View q, k, v, y;
    int64_t mask_strides[4], shown_strides[4];
    float scale;
    bool has_mask, selects, zero_nan_rows;
} AttentionPlan;

/* Reads the view of an operand as `dims`, [batch, heads, rows, row length], and sets its extent. */
static int32_t plan_view(geTiling *t, const char *name, uint32_t operand, uint32_t position,
                         const int64_t dims[4], View *view) {
    const int64_t *params = t->params + FIRST_VIEW_PARAM + position * VIEW_PARAMS;
    for (int i = 0; i < VIEW_PARAMS; i++)
        REQUIRE(t, params[i] >= 0 && params[i] <= MAX_ELEMENTS,
                "an offset or stride of %s is out of range", name);
    *view = (View){params[0], params[1], params[2], params[3]};
    t->extents[operand] = 0;
    if (!dims[0] || !dims[1] || !dims[2] || !dims[3]) return 0;
    int64_t size = element_count(&t->operands[operand]), end = view->offset + dims[3], reach;
    for (int axis = 0; axis < 3; axis++) {
        REQUIRE(t,
                !__builtin_mul_overflow(dims[axis] - 1, params[axis + 1], &reach) &&
                    reach <= size - end,
                "the view of %s reaches beyond its %" PRId64 " elements", name, size);
        end += reach;
    }
    t->extents[operand] = (uint64_t)end * sizeof(float);
    return 0;
}

/* In decoding, the heads that share their keys are the rows of one head, which reads those once. */
static void heads_as_queries(AttentionPlan *plan) {
    int64_t count = plan->heads_per_kv;
    plan->heads /= count;
    plan->heads_per_kv = 1;
    plan->queries = count;
    plan->q.row_stride = plan->q.head_stride;
    plan->y.row_stride = plan->y.head_stride;
    plan->mask_strides[2] = plan->mask_strides[1];
    plan->shown_strides[2] = plan->shown_strides[1];
    plan->q.head_stride *= count;
    plan->y.head_stride *= count;
    plan->mask_strides[1] *= count;
    plan->shown_strides[1] *= count;
}

int32_t tile_attention(geTiling *t) {
    bool selects = flag_param(t, 8) && t->input_count > SHOWN_INPUT;
    TRY(begin_tiling(t, 3 + flag_param(t, 8) + selects, FIRST_VIEW_PARAM + 4 * VIEW_PARAMS,
                     sizeof(AttentionPlan)));
    for (uint32_t i = 0; i <= t->input_count; i++)
        if (!selects || i != SHOWN_INPUT) TRY(check_float(t, i));
    AttentionPlan *plan = t->flowtable;
    const int64_t *params = t->params;
    for (int i = 0; i < SIZE_PARAMS; i++)
        REQUIRE(t, params[i] >= 0 && params[i] <= INT32_MAX, "size %" PRId64 " is out of range",
                params[i]);
    int64_t batch = params[0], heads = params[1], kv_heads = params[2], queries = params[3];
    int64_t keys = params[4], depth = params[5], value_depth = params[6];
    REQUIRE(t, kv_heads ? heads % kv_heads == 0 : heads == 0,
            "%" PRId64 " heads are not a multiple of %" PRId64 " key heads", heads, kv_heads);
    TRY(check_flag(t, "has_mask", params[8]));
    TRY(check_flag(t, "zero_nan_rows", params[9]));
    plan->scale = float_param(params[7]);
    plan->has_mask = params[8];
    plan->zero_nan_rows = params[9];
    TRY(plan_view(t, "q", 0, 0, (int64_t[]){batch, heads, queries, depth}, &plan->q));
    TRY(plan_view(t, "k", 1, 1, (int64_t[]){batch, kv_heads, keys, depth}, &plan->k));
    TRY(plan_view(t, "v", 2, 2, (int64_t[]){batch, kv_heads, keys, value_depth}, &plan->v));
    TRY(plan_view(t, "y", t->input_count, 3, (int64_t[]){batch, heads, queries, value_depth},
                  &plan->y));
    const int64_t scores[4] = {batch, heads, queries, keys};
    if (plan->has_mask)
        TRY(broadcast_strides(t, "mask", &t->operands[3], 0, 4, scores, plan->mask_strides));
    if ((plan->selects = selects)) {
        const geOperand *shown = &t->operands[SHOWN_INPUT];
        REQUIRE(t, shown->dtype == DT_BOOL, "shown has dtype %d, not bool", shown->dtype);
        TRY(broadcast_strides(t, "shown", shown, 0, 4, scores, plan->shown_strides));
    }
    double results = (double)(batch * heads) * (double)(queries * value_depth);
    if (results == 0) return 0;
    /* With these, the operands' sizes bound the work, whatever the strides are. */
    REQUIRE(t, results <= (double)element_count(output_of(t)), "the rows of y overlap");
    REQUIRE(t, keys * value_depth <= element_count(&t->operands[2]), "the rows of v overlap");

    plan->heads = heads;
    plan->heads_per_kv = heads / kv_heads;
    plan->queries = queries;
    plan->keys = keys;
    plan->depth = depth;
    plan->value_depth = value_depth;
    if (queries == 1 && plan->heads_per_kv > 1) {
        heads_as_queries(plan);
        heads = plan->heads;
        queries = plan->queries;
    }
    double products = (double)(batch * heads) * (double)max64(queries, 4) * (double)keys *
                      (double)(depth + value_depth + 24);
    double nanoseconds = products / PRODUCTS_PER_NANOSECOND;
    int64_t wanted = count_blocks(t, nanoseconds, MAX_ELEMENTS);
    plan->query_parts = max64(ceil_div(queries, MAX_QUERIES),
                              min64(wanted / (batch * heads), queries / MIN_BLOCK_QUERIES));
    plan->units = batch * heads * plan->query_parts;
    t->block_dim = count_blocks(t, nanoseconds, plan->units);
    return 0;
}

static int64_t view_offset(const View *view, int64_t batch, int64_t head) {
    return view->offset + batch * view->batch_stride + head * view->head_stride;
}

/* Writes out a mask that has one value for each query. */
static void spread_mask(const float *mask, int64_t stride, int64_t rows, int64_t keys, float *out) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t key = 0; key < keys; key++) out[row * SCORE_STRIDE + key] = mask[row * stride];
}

static void normalize_rows(const AttentionPlan *plan, const RunningSoftmax *states, int64_t rows,
                           float *y) {
    for (int64_t row = 0; row < rows; row++, y += plan->y.row_stride) {
        if (!plan->keys || (plan->zero_nan_rows && !(states[row].sum > 0)))
            memset(y, 0, plan->value_depth * sizeof *y);
        else
            current_isa()->scale(y, plan->value_depth, 1 / states[row].sum);
    }
}

/* The operands of one head, from its first query and its first key on. */
typedef struct {
    const float *q, *k, *v, *mask;
    const uint8_t *shown;
    float *y;
} Head;

/* To the keys before `end`. */
static void attend(const geLaunchContext *ctx, const AttentionPlan *plan, const Head *head,
                   Span queries, int64_t end) {
    const Isa *isa = current_isa();
    const int64_t *mask_strides = plan->mask_strides;
    int64_t rows = span_size(queries);
    const float *masks = offset_or_null(head->mask, queries.begin * mask_strides[2]);
    float *y = head->y + queries.begin * plan->y.row_stride;
    float *scores = (float *)ctx->scratch + GEMM_SCRATCH_SIZE / sizeof(float);
    float *spread = scores + MAX_QUERIES * SCORE_STRIDE;
    RunningSoftmax states[MAX_QUERIES];
    for (int64_t row = 0; row < rows; row++) states[row] = (RunningSoftmax){.max = -INFINITY};

    int64_t step = even_step(plan->keys, MAX_KEYS, PANEL), stride = round_up(step, PANEL) | PANEL;
    int64_t k_stride = plan->k.row_stride, v_stride = plan->v.row_stride;
    for (int64_t key = 0; key < end; key += step) {
        /* Cut at a multiple of MASK_STEP, a piece sums its weights in the same order. */
        int64_t keys = min64(min64(step, plan->keys - key), round_up(end - key, MASK_STEP));
        Product scoring = {
            .a = head->q + queries.begin * plan->q.row_stride,
            .b = head->k + key * k_stride,
            .c = scores,
            .rows = rows,
            .cols = keys,
            .depth = plan->depth,
            .a_stride = plan->q.row_stride,
            .b_stride = k_stride,
            .panel_stride = PANEL,
            .c_stride = stride,
        };
        multiply_plain(&scoring, false, true, ctx->scratch);

        for (int64_t row = 0; head->shown && row < rows; row++) {
            const int64_t *strides = plan->shown_strides;
            const uint8_t *shown = head->shown + (queries.begin + row) * strides[2];
            if (strides[3])
                isa->keep_where(scores + row * stride, shown + key, keys);
            else if (!*shown)
                memset(scores + row * stride, 0, keys * sizeof *scores);
        }

        const float *mask = offset_or_null(masks, key * mask_strides[3]);
        int64_t mask_stride = mask_strides[2];
        if (mask && !mask_strides[3]) {
            spread_mask(mask, mask_stride, rows, keys, spread);
            mask = spread;
            mask_stride = SCORE_STRIDE;
        }
        isa->softmax_piece(scores, stride, rows, keys, plan->scale, mask, mask_stride, states);

        for (int64_t row = 0; key && row < rows; row++)
            isa->scale(y + row * plan->y.row_stride, plan->value_depth, states[row].rescale);
        Product mixing = {
            .a = scores,
            .b = head->v + key * v_stride,
            .c = y,
            .rows = rows,
            .cols = plan->value_depth,
            .depth = keys,
            .a_stride = stride,
            .b_stride = v_stride,
            .panel_stride = PANEL,
            .c_stride = plan->y.row_stride,
            .accumulate = key > 0,
        };
        multiply_plain(&mixing, false, false, ctx->scratch);
    }
    normalize_rows(plan, states, rows, y);
}

static float largest(const float *x, int64_t count) {
    float result;
    current_isa()->reduce_rows(REDUCE_MAX, x, 1, count, &result);
    return result;
}

/* The end of the keys that count for any of these rows of a mask. */
static int64_t count_shown(const float *mask, int64_t stride, int64_t rows, int64_t keys) {
    int64_t end = 0;
    for (int64_t row = stride ? rows - 1 : 0; row >= 0 && end < keys; row--) {
        const float *values = mask + row * stride;
        int64_t stop = end && largest(values + end, keys - end) <= HIDDEN ? end : keys;
        for (int64_t start; stop > end; stop = start) {
            start = (stop - 1) / MASK_STEP * MASK_STEP;
            if (!(largest(values + start, stop - start) <= HIDDEN)) break;
        }
        end = stop;
        /* A row that shows nothing weighs the hidden keys instead. */
        if (!end || !(values[0] > SHOWN || largest(values, end) > SHOWN)) return keys;
    }
    return end;
}

/* At least the largest magnitude in these rows, or NaN. */
static double magnitude(const float *x, int64_t stride, int64_t rows, int64_t length,
                        float *scratch) {
    if (!length) return 0;
    if (length > GE_SCRATCH_SIZE / (int64_t)sizeof(float)) return NAN;
    Patch patch = {.x = x, .rows = rows, .cols = 1, .channels = length, .row_stride = stride};
    double bound = 0;
    for (int low = 0; low < 2; low++) {
        Reduction op = low ? REDUCE_MIN : REDUCE_MAX;
        float extreme;
        current_isa()->reduce_patch(op, &patch, 1, scratch);
        current_isa()->reduce_rows(op, scratch, 1, length, &extreme);
        bound += fabsf(extreme);
    }
    return bound;
}

typedef struct {
    const float *mask; /* at the first of some rows */
    int64_t rows, end;
} ShownKeys;

/* What a block has found out, for the heads that share a mask and the queries that share keys. */
typedef struct {
    ShownKeys *shown;
    const float *k, *v;
    double k_magnitude;
    int64_t finite_from; /* a row of v */
} Findings;

static int64_t recall_shown(const AttentionPlan *plan, const Head *head, Span rows,
                            Findings *known) {
    const float *mask = head->mask + rows.begin * plan->mask_strides[2];
    ShownKeys *entry = &known->shown[rows.begin / MASK_ROWS % REMEMBERED];
    if (entry->mask != mask || entry->rows != span_size(rows)) {
        entry->mask = mask;
        entry->rows = span_size(rows);
        entry->end = count_shown(mask, plan->mask_strides[2], entry->rows, plan->keys);
    }
    return entry->end;
}

/* Whether the keys from `first` on add exactly nothing where the mask hides them. */
static bool may_leave_out(const AttentionPlan *plan, const Head *head, Span queries, int64_t first,
                          Findings *known, float *scratch) {
    int64_t q_stride = plan->q.row_stride, v_stride = plan->v.row_stride, depth = plan->depth;
    if (known->k != head->k || known->v != head->v) {
        known->k = head->k;
        known->v = head->v;
        known->k_magnitude = magnitude(head->k, plan->k.row_stride, plan->keys, depth, scratch);
        known->finite_from = plan->keys;
    }
    if (first < known->finite_from &&
        isfinite(magnitude(head->v + first * v_stride, v_stride, known->finite_from - first,
                           plan->value_depth, scratch)))
        known->finite_from = first;
    double score = (double)depth * fmax(1, fabsf(plan->scale)) * known->k_magnitude;
    score *=
        magnitude(head->q + queries.begin * q_stride, q_stride, span_size(queries), depth, scratch);
    return score < ORDINARY && first >= known->finite_from;
}

/* Leaves out the last keys where the mask hides them, which changes no bit of the result. */
static void attend_to_shown(const geLaunchContext *ctx, const AttentionPlan *plan, const Head *head,
                            Span queries, Findings *known) {
    int64_t rows = span_size(queries), keys = plan->keys;
    int64_t parts = max64(1, rows / MASK_ROWS), ends[MAX_QUERIES / MASK_ROWS + 1], least = keys;
    for (int64_t i = 0; i < parts; i++) {
        Span part = share(rows, ROW_GRAIN, parts, i);
        part = (Span){queries.begin + part.begin, queries.begin + part.end};
        ends[i] = recall_shown(plan, head, part, known);
        least = min64(least, ends[i]);
    }
    if (least == keys || !may_leave_out(plan, head, queries, least, known, ctx->scratch)) {
        attend(ctx, plan, head, queries, keys);
        return;
    }
    /* A part joins those before it while the keys that either would waste cost less than packing.
     */
    for (int64_t first = 0, next; first < parts; first = next) {
        int64_t end = ends[first];
        for (next = first + 1; next < parts; end = max64(end, ends[next++])) {
            int64_t waste = max64((ends[next] - end) * (next - first), end - ends[next]);
            if (waste * MASK_ROWS > PACKING_ROWS * min64(end, ends[next])) break;
        }
        Span run = {queries.begin + share(rows, ROW_GRAIN, parts, first).begin,
                    queries.begin + share(rows, ROW_GRAIN, parts, next - 1).end};
        attend(ctx, plan, head, run, end);
    }
}

int32_t run_attention(const geLaunchContext *ctx) {
    const AttentionPlan *plan = geFlowtable(ctx);
    const int64_t *mask_strides = plan->mask_strides;
    Span units = block_share(ctx, plan->units, 1);
    ShownKeys shown[REMEMBERED];
    memset(shown, 0, min64(plan->queries / MASK_ROWS + 1, REMEMBERED) * sizeof *shown);
    Findings known = {.shown = shown};
    for (int64_t unit = units.begin; unit < units.end; unit++) {
        int64_t batch = unit / plan->query_parts / plan->heads;
        int64_t index = unit / plan->query_parts % plan->heads, kv = index / plan->heads_per_kv;
        Head head = {
            .q = (const float *)geArg(ctx, 0) + view_offset(&plan->q, batch, index),
            .k = (const float *)geArg(ctx, 1) + view_offset(&plan->k, batch, kv),
            .v = (const float *)geArg(ctx, 2) + view_offset(&plan->v, batch, kv),
            .mask = offset_or_null(plan->has_mask ? geArg(ctx, 3) : NULL,
                                   batch * mask_strides[0] + index * mask_strides[1]),
            .y = (float *)output_arg(ctx) + view_offset(&plan->y, batch, index),
        };
        if (plan->selects)
            head.shown = (const uint8_t *)geArg(ctx, SHOWN_INPUT) + batch * plan->shown_strides[0] +
                         index * plan->shown_strides[1];
        Span queries = share(plan->queries, ROW_GRAIN, plan->query_parts, unit % plan->query_parts);
        bool may_skip = span_size(queries) >= MIN_BLOCK_QUERIES && plan->keys > MASK_STEP;
        if (may_skip && head.mask && mask_strides[3])
            attend_to_shown(ctx, plan, &head, queries, &known);
        else
            attend(ctx, plan, &head, queries, plan->keys);
    }
    return 0;
}
