/* recurrent: x[T, B, G * H], w[ceil(G * H / 16), H, 16], state[S, B, H], lengths?[B] (int32),
 *     bias?[1, H] -> y[T + S, B, H]: the hidden state of every step, then the last state.
 * Params: cell, reverse, has_lengths, has_bias. The bias is that of a GRU's candidate.
 * integer_recurrent: x, w, state, lengths?, scale[G * H], w_zeros?[G * H] -> y, with w, scale and
 *     w_zeros as in integer_matmul. Params: cell (an LSTM), reverse, has_lengths, has_w_zeros.
 *     Each sequence's hidden state is rounded to 256 levels of its own before each product.
 *
 * For other functions than the usual ones, nine params follow: activation, alpha and beta for the
 * gates, the candidate and the cell. */
#include <stdio.h>

#include "crew.h"
#include "gemm.h"

/* Saved models hold these numbers. */
typedef enum { CELL_RNN, CELL_GRU, CELL_LINEAR_GRU, CELL_LSTM, CELL_COUNT } Cell;

enum { MAX_HIDDEN = 1 << 16, MAX_GROUP = 48, MAX_CREW_BATCH = 4 };
/* Counts of weights. */
enum {
    PIECE = 16 * 1024,
    MAX_SWEPT = 1024 * 1024, /* of more, too few would stay in cache to repay cutting them up */
    MIN_SHARE = 32 * 1024,   /* that repay passing each step to another core */
};
static const int64_t GATES[CELL_COUNT] = {1, 3, 3, 4};
enum { LAYER_PARAMS = 4, FUNCTION_PARAMS = 9 };

typedef struct {
    int64_t steps, batch, hidden, width, states;
    int64_t group; /* sequences that scratch holds at once */
    bool has_crew; /* the blocks share each step rather than the batch */
    Cell cell;
    Activation of_gates, of_candidate, of_cell;
    bool reverse, is_integer;
    uint8_t lengths, bias, scale, w_zeros; /* indices of operands, or 0 */
} RecurrentPlan;

/* The hidden states of a group as bytes, and what turns their sums into floats. */
typedef struct {
    uint8_t levels[LEVELS_BLOCK + CACHE_LINE];
    float steps[MAX_GROUP];
    uint8_t zeros[MAX_GROUP];
    int32_t column_sums[4 * MAX_INTEGER_DEPTH];
} Rounded;

/* What comes before a group's gates in scratch. Products use the start, also in a crew's. */
typedef union {
    char floats[GEMM_SCRATCH_SIZE];
    struct {
        IntegerRoom room;
        Rounded rounded;
    } integers;
} Scratch;

INLINE int64_t gates_offset(const RecurrentPlan *plan) {
    return plan->is_integer ? round_up(sizeof(Scratch), CACHE_LINE) : GEMM_SCRATCH_SIZE;
}

_Static_assert(sizeof(Scratch) + CACHE_LINE + 9 * MAX_INTEGER_DEPTH * sizeof(float) <=
                   GE_SCRATCH_SIZE,
               "a group holds at least one sequence");

static int32_t check_weights(geTiling *t, const RecurrentPlan *plan) {
    const geOperand *w = &t->operands[1];
    int64_t panels = ceil_div(plan->width, PANEL), hidden = plan->hidden;
    if (plan->bias)
        TRY(check_shape(t, "bias", &t->operands[plan->bias], 2, (int64_t[]){1, hidden}));
    if (!plan->is_integer) return check_shape(t, "w", w, 3, (int64_t[]){panels, hidden, PANEL});
    REQUIRE(t, plan->cell == CELL_LSTM, "the cell must be an LSTM");
    REQUIRE(t, hidden <= MAX_INTEGER_DEPTH, "the hidden size is out of range");
    TRY(check_shape(t, "scale", &t->operands[plan->scale], 1, &plan->width));
    if (plan->w_zeros) TRY(check_shape(t, "w_zeros", &t->operands[plan->w_zeros], 1, &plan->width));
    return check_shape(t, "w", w, 4, (int64_t[]){panels, quad_panel_rows(hidden), PANEL, QUAD});
}

static int32_t plan_functions(geTiling *t, RecurrentPlan *plan) {
    plan->of_gates = (Activation){ACT_SIGMOID, 0, 0};
    plan->of_candidate = plan->of_cell = (Activation){ACT_TANH, 0, 0};
    if (t->param_count == LAYER_PARAMS) return 0;
    TRY(plan_activation(t, t->params + LAYER_PARAMS, &plan->of_gates));
    TRY(plan_activation(t, t->params + LAYER_PARAMS + 3, &plan->of_candidate));
    return plan_activation(t, t->params + LAYER_PARAMS + 6, &plan->of_cell);
}

static int32_t plan_layer(geTiling *t, bool is_integer) {
    uint32_t inputs = 3 + flag_param(t, 2) + is_integer + flag_param(t, 3);
    uint32_t params = LAYER_PARAMS + (t->param_count > LAYER_PARAMS) * FUNCTION_PARAMS;
    TRY(begin_tiling(t, inputs, params, sizeof(RecurrentPlan)));
    RecurrentPlan *plan = t->flowtable;
    TRY(plan_functions(t, plan));
    const geOperand *x = &t->operands[0], *state = &t->operands[2], *y = output_of(t);
    REQUIRE(t, t->params[0] >= 0 && t->params[0] < CELL_COUNT, "unknown cell %" PRId64,
            t->params[0]);
    TRY(check_flag(t, "reverse", t->params[1]));
    TRY(check_flag(t, "has_lengths", t->params[2]));
    TRY(check_flag(t, is_integer ? "has_w_zeros" : "has_bias", t->params[3]));
    plan->cell = t->params[0];
    plan->reverse = t->params[1];
    plan->is_integer = is_integer;
    plan->lengths = t->params[2] ? 3 : 0;
    plan->scale = is_integer ? 3 + t->params[2] : 0;
    *(is_integer ? &plan->w_zeros : &plan->bias) = t->params[3] ? inputs - 1 : 0;
    for (uint32_t i = 0; i <= inputs; i++) {
        int32_t dtype = i && (i == plan->lengths || i == plan->w_zeros) ? DT_INT32 : DT_FLOAT;
        REQUIRE(t, t->operands[i].dtype == (i == 1 && is_integer ? DT_INT8 : dtype),
                "operand %u cannot have dtype %d", i, t->operands[i].dtype);
    }
    REQUIRE(t, x->rank == 3 && state->rank == 3, "x and state need rank 3");
    int64_t steps = x->dims[0], batch = x->dims[1], hidden = state->dims[2];
    REQUIRE(t, hidden >= 1 && hidden <= MAX_HIDDEN, "the hidden size is out of range");
    int64_t width = GATES[plan->cell] * hidden, states = plan->cell == CELL_LSTM ? 2 : 1;
    TRY(check_shape(t, "x", x, 3, (int64_t[]){steps, batch, width}));
    TRY(check_shape(t, "state", state, 3, (int64_t[]){states, batch, hidden}));
    TRY(check_shape(t, "y", y, 3, (int64_t[]){steps + states, batch, hidden}));
    if (plan->lengths) TRY(check_shape(t, "lengths", &t->operands[3], 1, &batch));
    plan->steps = steps;
    plan->batch = batch;
    plan->hidden = hidden;
    plan->width = width;
    plan->states = states;
    TRY(check_weights(t, plan));
    int64_t room = (GE_SCRATCH_SIZE - gates_offset(plan)) / (int64_t)sizeof(float);
    plan->group = min64(MAX_GROUP, room / (2 * width + hidden));
    if (is_integer) plan->group = min64(plan->group, LEVELS_BLOCK / hidden);
    /* Each block streams all the weights at every step, so more blocks than cores only cost. */
    double products = (double)element_count(x) * (double)hidden;
    t->block_dim = count_blocks(t, products / PRODUCTS_PER_NANOSECOND, min64(batch, t->cores));
    int64_t shares = min64(clamp64(t->cores, 1, MAX_CREW), width * hidden / MIN_SHARE);
    plan->has_crew = steps && batch && batch <= MAX_CREW_BATCH && shares >= max64(t->block_dim, 2);
    if (plan->has_crew) t->block_dim = shares;
    return 0;
}

int32_t tile_recurrent(geTiling *t) { return plan_layer(t, false); }
int32_t tile_integer_recurrent(geTiling *t) { return plan_layer(t, true); }

/* Some sequences, which step together. The arrays start at the first of them. */
typedef struct {
    const RecurrentPlan *plan;
    int64_t rows;
    const void *w;
    const float *bias;
    Rounded *rounded; /* for integers alone */
    float *hidden, *cell;
    float *gates, *spare, *reset_hidden; /* in scratch */
    const geLaunchContext *ctx;
    Crew *crew;
    bool down;
} Group;

/* The int32 sums of the first rows of levels, as if their zero points were 0. */
static void sum_levels(const Group *group, int64_t rows, Span cols, void *sums, IntegerRoom *room) {
    const RecurrentPlan *plan = group->plan;
    int64_t panel_size = quad_panel_size(plan->hidden);
    IntegerProduct product = {
        .a = group->rounded->levels,
        .b = (const int8_t *)group->w + cols.begin / PANEL * panel_size,
        .c = (float *)sums + cols.begin,
        .rows = rows,
        .cols = span_size(cols),
        .depth = plan->hidden,
        .c_stride = plan->width,
        .zeros =
            plan->w_zeros ? (const int32_t *)geArg(group->ctx, plan->w_zeros) + cols.begin : NULL,
    };
    current_integers()->integer_product(&product, room);
}

static void sum_columns(const Group *group) {
    memset(group->rounded->levels, 1, group->plan->hidden);
    sum_levels(group, 1, (Span){0, group->plan->width}, group->rounded->column_sums,
               group->ctx->scratch);
}

/* A state that is not finite gets a step of NaN, and so spoils its own gates alone. */
static void round_states(const Group *group) {
    const Isa *isa = current_isa();
    int64_t size = group->plan->hidden;
    Rounded *rounded = group->rounded;
    for (int64_t row = 0; row < group->rows; row++) {
        const float *hidden = group->hidden + row * size;
        float low, high, *scaled = group->reset_hidden;
        isa->reduce_rows(REDUCE_MIN, hidden, 1, size, &low);
        isa->reduce_rows(REDUCE_MAX, hidden, 1, size, &high);
        low = low > 0 ? 0 : low;
        high = high < 0 ? 0 : high;
        float step = high == low ? 1 : (high - low) / 255, zero = -low / step;
        for (int64_t i = 0; i < size; i++) scaled[i] = hidden[i] / step;
        isa->quantize(&zero, 1, 0, &rounded->zeros[row]);
        isa->quantize(scaled, size, rounded->zeros[row], rounded->levels + row * size);
        rounded->steps[row] = isfinite(step) ? step : NAN;
    }
}

static void multiply_rounded(const Group *group, Span cols, float *c, void *scratch) {
    const Rounded *rounded = group->rounded;
    int64_t width = group->plan->width;
    sum_levels(group, group->rows, cols, group->spare, scratch);
    const float *scale = geArg(group->ctx, group->plan->scale);
    for (int64_t row = 0; row < group->rows; row++) {
        const char *sums = (const char *)(group->spare + row * width);
        float *restrict gates = c + row * width, step = rounded->steps[row];
        uint32_t zero = rounded->zeros[row], sum;
        for (int64_t i = cols.begin; i < cols.end; i++) {
            memcpy(&sum, sums + i * sizeof sum, sizeof sum);
            gates[i] = (float)(int32_t)(sum - zero * rounded->column_sums[i]) * (step * scale[i]);
        }
    }
}

typedef struct {
    const Group *group;
    const float *a;
    Span cols; /* which begin at a panel */
    float *c;
} GateProduct;

/* Steps sweep floats in turn up and down, so that each starts with what is still in cache. */
static void multiply_share(const void *subject, uint32_t index, uint32_t shares, void *scratch) {
    const GateProduct *whole = subject;
    const Group *group = whole->group;
    int64_t hidden = group->plan->hidden;
    Span cols = share(span_size(whole->cols), MAX_TILE_COLS, shares, index);
    cols = (Span){whole->cols.begin + cols.begin, whole->cols.begin + cols.end};
    if (group->rounded) {
        if (span_size(cols)) multiply_rounded(group, cols, whole->c, scratch);
        return;
    }
    int64_t size = round_up(ceil_div(PIECE, hidden), MAX_TILE_COLS);
    if (span_size(cols) * hidden > MAX_SWEPT) size = span_size(cols);
    for (int64_t i = 0, pieces = ceil_div(span_size(cols), size); i < pieces; i++) {
        Span piece =
            step_from(cols.begin + (group->down ? pieces - 1 - i : i) * size, size, cols.end);
        Product product = {
            .a = whole->a,
            .b = (const float *)group->w + piece.begin * hidden,
            .c = whole->c + piece.begin,
            .rows = group->rows,
            .cols = span_size(piece),
            .depth = hidden,
            .a_stride = hidden,
            .b_stride = PANEL,
            .panel_stride = hidden * PANEL,
            .c_stride = group->plan->width,
        };
        multiply_packed(&product, NULL, scratch);
    }
}

/* c[:, cols] = a . w[:, cols], from the start of the panel that holds the first column. */
static void multiply(const Group *group, const float *a, Span cols, float *c) {
    GateProduct product = {group, a, {cols.begin / PANEL * PANEL, cols.end}, c};
    if (group->plan->has_crew)
        share_step(group->crew, group->ctx, multiply_share, &product);
    else
        multiply_share(&product, 0, 1, group->ctx->scratch);
}

/* gates = activation(gates + x), for one sequence. */
static void open_gates(const Activation *activation, float *restrict gates, const float *restrict x,
                       int64_t count) {
    for (int64_t i = 0; i < count; i++) gates[i] += x[i];
    current_isa()->activate(activation, gates, gates, 1, count, count);
}

static void finish_lstm(const RecurrentPlan *plan, float *restrict gates, const float *x,
                        float *restrict cell, float *restrict hidden) {
    int64_t size = plan->hidden;
    open_gates(&plan->of_gates, gates, x, 3 * size);
    open_gates(&plan->of_candidate, gates + 3 * size, x + 3 * size, size);
    for (int64_t i = 0; i < size; i++)
        cell[i] = gates[2 * size + i] * cell[i] + gates[i] * gates[3 * size + i];
    current_isa()->activate(&plan->of_cell, cell, hidden, 1, size, size);
    for (int64_t i = 0; i < size; i++) hidden[i] *= gates[size + i];
}

/* Leaves the update and reset gates, and in `spare` the recurrent part of the candidate. */
static void start_gru(const Group *group, const float *x) {
    int64_t size = group->plan->hidden, width = group->plan->width;
    bool linear = group->plan->cell == CELL_LINEAR_GRU;
    multiply(group, group->hidden, (Span){0, linear ? width : 2 * size}, group->gates);
    const float *bias = group->bias;
    float *candidates = group->spare + 2 * size;
    for (int64_t row = 0; row < group->rows; row++) {
        float *gates = group->gates + row * width;
        const float *reset = gates + size, *product = gates + 2 * size;
        open_gates(&group->plan->of_gates, gates, x + row * width, 2 * size);
        if (linear) {
            for (int64_t i = 0; i < size; i++)
                candidates[row * width + i] = reset[i] * (product[i] + (bias ? bias[i] : 0));
        } else {
            for (int64_t i = 0; i < size; i++)
                group->reset_hidden[row * size + i] = reset[i] * group->hidden[row * size + i];
        }
    }
    if (linear) return;
    multiply(group, group->reset_hidden, (Span){2 * size, width}, group->spare);
    for (int64_t row = 0; bias && row < group->rows; row++)
        for (int64_t i = 0; i < size; i++) candidates[row * width + i] += bias[i];
}

static void finish_gru(const RecurrentPlan *plan, const float *update, float *restrict candidate,
                       const float *x, float *restrict hidden) {
    int64_t size = plan->hidden;
    open_gates(&plan->of_candidate, candidate, x, size);
    for (int64_t i = 0; i < size; i++)
        hidden[i] = (1 - update[i]) * candidate[i] + update[i] * hidden[i];
}

/* x, lengths and y start at the group's first sequence. */
static void step(const Group *group, int64_t time, const float *x, const int32_t *lengths,
                 float *y) {
    Cell cell = group->plan->cell;
    int64_t size = group->plan->hidden, width = group->plan->width;
    size_t bytes = (size_t)size * sizeof(float);
    if (group->rounded) round_states(group);
    if (cell == CELL_GRU || cell == CELL_LINEAR_GRU)
        start_gru(group, x);
    else
        multiply(group, group->hidden, (Span){0, width}, group->gates);
    for (int64_t row = 0; row < group->rows; row++, x += width, y += size) {
        float *gates = group->gates + row * width, *hidden = group->hidden + row * size;
        if (lengths && time >= lengths[row]) {
            memset(y, 0, bytes);
            continue;
        }
        if (cell == CELL_LSTM) {
            finish_lstm(group->plan, gates, x, group->cell + row * size, hidden);
        } else if (cell == CELL_RNN) {
            open_gates(&group->plan->of_candidate, gates, x, size);
            memcpy(hidden, gates, bytes);
        } else {
            finish_gru(group->plan, gates, group->spare + row * width + 2 * size, x + 2 * size,
                       hidden);
        }
        memcpy(y, hidden, bytes);
    }
}

int32_t run_recurrent(const geLaunchContext *ctx) {
    const RecurrentPlan *plan = geFlowtable(ctx);
    const float *x = geArg(ctx, 0), *state = geArg(ctx, 2);
    const int32_t *lengths = plan->lengths ? geArg(ctx, plan->lengths) : NULL;
    int64_t size = plan->hidden, plane = plan->batch * size, gate_count = plan->group * plan->width;
    float *y = output_arg(ctx), *last = y + plan->steps * plane;
    float *room = (float *)((char *)ctx->scratch + gates_offset(plan));
    if (plan->has_crew && ctx->block_idx) {
        help_crew(ctx);
        return 0;
    }
    Span rows = plan->has_crew ? (Span){0, plan->batch} : block_share(ctx, plan->batch, 1);
    for (int64_t row = rows.begin; lengths && row < rows.end; row++) {
        if (lengths[row] >= 0 && lengths[row] <= plan->steps) continue;
        snprintf(ctx->error, ctx->error_size,
                 "the lengths of the sequences must lie between 0 and %" PRId64, plan->steps);
        return 1;
    }
    Crew *crew = plan->has_crew ? gather_crew(ctx) : NULL;
    for (int64_t first = rows.begin; first < rows.end; first += plan->group) {
        Group group = {
            .plan = plan,
            .rows = min64(plan->group, rows.end - first),
            .w = geArg(ctx, 1),
            .bias = plan->bias ? geArg(ctx, plan->bias) : NULL,
            .rounded = plan->is_integer ? &((Scratch *)ctx->scratch)->integers.rounded : NULL,
            .hidden = last + first * size,
            .cell = last + (plan->states - 1) * plane + first * size,
            .gates = room,
            .spare = room + gate_count,
            .reset_hidden = room + 2 * gate_count,
            .ctx = ctx,
            .crew = crew,
        };
        if (group.rounded && first == rows.begin) sum_columns(&group);
        for (int64_t at = first * size; at < plan->states * plane; at += plane)
            memcpy(last + at, state + at, (size_t)(group.rows * size) * sizeof(float));
        for (int64_t i = 0; i < plan->steps; i++) {
            int64_t time = plan->reverse ? plan->steps - 1 - i : i, at = time * plan->batch + first;
            group.down = i & 1;
            step(&group, time, x + at * plan->width, lengths ? lengths + first : NULL,
                 y + at * size);
        }
    }
    dismiss_crew(crew);
    return 0;
}

int32_t run_integer_recurrent(const geLaunchContext *ctx) { return run_recurrent(ctx); }
