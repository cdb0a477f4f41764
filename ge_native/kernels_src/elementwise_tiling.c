/* elementwise: up to 8 inputs, which broadcast to y -> y.
 *
 * Params: up to 32 instructions of five numbers each: op, dtype of the result, a, b, c. The last
 * three index earlier instructions, with these exceptions:
 *     INPUT       a is the index of an input
 *     CONST       a is the value
 *     ACTIVATION  b is a CONST alpha, which the CONST beta follows; c is the activation
 * The last instruction gives y, which may be the same buffer as an input of its shape and dtype. */
#include "elementwise.h"

enum { INSTRUCTION_PARAMS = 5 };

/* Sets of dtypes. */
enum {
    FLOATS = 1 << DT_FLOAT,
    BOOLS = 1 << DT_BOOL,
    WORDS = 1 << DT_INT32 | 1 << DT_INT64,
    INTEGERS = WORDS | 1 << DT_INT8 | 1 << DT_UINT8 | 1 << DT_INT16 | 1 << DT_UINT16,
    BITS = INTEGERS | BOOLS,
    NUMBERS = FLOATS | INTEGERS,
    VALUES = NUMBERS | BOOLS,
    STORED = VALUES | 1 << DT_FLOAT16,
};

typedef struct {
    uint8_t arity;
    uint16_t results;  /* the dtypes that it gives */
    uint16_t operands; /* those that it takes, or 0 for that of the result */
    uint8_t cost;      /* for each float, in 1/16 ns */
} Signature;

static const Signature signatures[OP_COUNT] = {
    [OP_INPUT] = {0, STORED, 0, 2},
    [OP_CONST] = {0, VALUES, 0, 0},
    [OP_INDEX] = {0, 1 << DT_INT64, 0, 2},
    [OP_CAST] = {1, STORED, STORED, 2},
    [OP_ADD] = {2, NUMBERS, 0, 1},
    [OP_SUB] = {2, NUMBERS, 0, 1},
    [OP_MUL] = {2, NUMBERS, 0, 1},
    [OP_DIV] = {2, NUMBERS, 0, 3},
    [OP_POW] = {2, FLOATS, 0, 32},
    [OP_MIN] = {2, NUMBERS, 0, 1},
    [OP_MAX] = {2, NUMBERS, 0, 1},
    [OP_NEG] = {1, NUMBERS, 0, 1},
    [OP_ABS] = {1, NUMBERS, 0, 1},
    [OP_SQRT] = {1, FLOATS, 0, 3},
    [OP_RECIPROCAL] = {1, FLOATS, 0, 3},
    [OP_EXP] = {1, FLOATS, 0, 6},
    [OP_LOG] = {1, FLOATS, 0, 8},
    [OP_ERF] = {1, FLOATS, 0, 10},
    [OP_SIN] = {1, FLOATS, 0, 12},
    [OP_COS] = {1, FLOATS, 0, 12},
    [OP_FLOOR] = {1, FLOATS, 0, 1},
    [OP_CEIL] = {1, FLOATS, 0, 1},
    [OP_ROUND] = {1, FLOATS, 0, 1},
    [OP_EQUAL] = {2, BOOLS, VALUES, 1},
    [OP_LESS] = {2, BOOLS, NUMBERS, 1},
    [OP_LESS_EQUAL] = {2, BOOLS, NUMBERS, 1},
    [OP_AND] = {2, BITS, 0, 1},
    [OP_OR] = {2, BITS, 0, 1},
    [OP_XOR] = {2, BITS, 0, 1},
    [OP_NOT] = {1, BITS, 0, 1},
    [OP_IS_NAN] = {1, BOOLS, FLOATS, 1},
    [OP_SELECT] = {3, VALUES, 0, 2},
    [OP_ACTIVATION] = {1, FLOATS, 0, 6},
    [OP_ATAN] = {1, FLOATS, 0, 8},
    [OP_ASIN] = {1, FLOATS, 0, 8},
    [OP_ACOS] = {1, FLOATS, 0, 8},
    [OP_SHIFT_LEFT] = {2, WORDS, 0, 2},
    [OP_SHIFT_RIGHT] = {2, WORDS, 0, 2},
    [OP_MOD] = {2, FLOATS, 0, 12},
    [OP_SIGN] = {1, NUMBERS, 0, 1},
};

static bool is_among(int64_t dtype, unsigned set) {
    return dtype >= 0 && dtype <= DT_BOOL && (set >> dtype & 1);
}

/* float16 meets only itself and float32. */
static bool can_cast(int32_t from, int32_t to) {
    if (from == to || (from != DT_FLOAT16 && to != DT_FLOAT16)) return true;
    return from == DT_FLOAT || to == DT_FLOAT;
}

static void set_constant(Instruction *step, int64_t value) {
    switch (step->dtype) {
    case DT_FLOAT: step->constant.float32 = float_param(value); break;
    case DT_INT8:
    case DT_UINT8: step->constant.int8 = (int8_t)value; break;
    case DT_INT16:
    case DT_UINT16: step->constant.int16 = (int16_t)value; break;
    case DT_INT32: step->constant.int32 = (int32_t)value; break;
    case DT_INT64: step->constant.int64 = value; break;
    default: step->constant.boolean = value != 0;
    }
}

static bool is_float_constant(const Instruction *step) {
    return step->op == OP_CONST && step->dtype == DT_FLOAT;
}

static int32_t check_arguments(geTiling *t, const Instruction *program, uint32_t index,
                               const int64_t *arguments) {
    const Instruction *step = &program[index];
    const Signature *signature = &signatures[step->op];
    for (uint32_t i = 0; i < signature->arity; i++) {
        REQUIRE(t, arguments[i] >= 0 && arguments[i] < index,
                "instruction %u uses %" PRId64 ", which does not come before it", index,
                arguments[i]);
        const Instruction *source = &program[arguments[i]];
        bool fits = source->dtype == step->dtype;
        if (step->op == OP_SELECT && i == 0)
            fits = source->dtype == DT_BOOL;
        else if (signature->operands)
            fits = is_among(source->dtype, signature->operands) &&
                   source->dtype == program[arguments[0]].dtype;
        if (step->op == OP_CAST) fits = can_cast(source->dtype, step->dtype);
        REQUIRE(t, fits, "instruction %u cannot take dtype %d as argument %u", index, source->dtype,
                i);
    }
    return 0;
}

static int32_t plan_instruction(geTiling *t, Instruction *program, uint32_t index) {
    const int64_t *params = t->params + index * INSTRUCTION_PARAMS;
    int64_t op = params[0], dtype = params[1], a = params[2], b = params[3], c = params[4];
    REQUIRE(t, op >= 0 && op < OP_COUNT, "instruction %u has unknown op %" PRId64, index, op);
    REQUIRE(t, is_among(dtype, signatures[op].results), "instruction %u cannot give dtype %" PRId64,
            index, dtype);
    Instruction *step = &program[index];
    uint8_t arity = signatures[op].arity;
    step->op = op;
    step->dtype = dtype;
    step->item_size = dtype_size(dtype);
    TRY(check_arguments(t, program, index, params + 2));
    step->a = arity > 0 ? a : 0;
    step->b = arity > 1 ? b : 0;
    step->c = arity > 2 ? c : 0;
    if (op == OP_CONST) {
        set_constant(step, a);
    } else if (op == OP_INPUT) {
        REQUIRE(t, a >= 0 && a < t->input_count && t->operands[a].dtype == dtype,
                "instruction %u reads input %" PRId64 ", which is absent or of another dtype",
                index, a);
        step->a = a;
    } else if (op == OP_ACTIVATION) {
        REQUIRE(t, c >= 0 && c < ACT_COUNT, "unknown activation %" PRId64, c);
        REQUIRE(t,
                b >= 0 && b < (int64_t)index - 1 && is_float_constant(&program[b]) &&
                    is_float_constant(&program[b + 1]),
                "instruction %u needs alpha and beta as two adjacent constants", index);
        step->b = b;
        step->c = c;
    }
    return 0;
}

/* Drops dims of 1, and joins neighbours along which every input is contiguous or repeated. */
static void merge_dims(ElementwisePlan *plan, const geOperand *y, uint32_t input_count) {
    uint32_t rank = 0;
    for (uint32_t axis = 0; axis < y->rank; axis++) {
        int64_t dim = y->dims[axis];
        if (dim == 1) continue;
        bool joins = rank > 0;
        for (uint32_t i = 0; joins && i < input_count; i++)
            joins = plan->inputs[i].strides[rank - 1] == plan->inputs[i].strides[axis] * dim;
        if (!joins) plan->dims[rank++] = 1;
        plan->dims[rank - 1] *= dim;
        for (uint32_t i = 0; i < input_count; i++)
            plan->inputs[i].strides[rank - 1] = plan->inputs[i].strides[axis];
    }
    if (!rank) plan->dims[rank++] = 1;
    plan->rank = rank;
}

static int64_t count_from(const ElementwisePlan *plan, uint32_t axis) {
    int64_t count = 1;
    while (axis < plan->rank) count *= plan->dims[axis++];
    return count;
}

/* Whether the input repeats soon, and often, along the axes from `first` on. */
static bool find_period(ElementwisePlan *plan, ElementInput *input, uint32_t first) {
    uint32_t axis = first;
    while (axis < plan->rank && !input->strides[axis]) axis++;
    int64_t period = input->period = count_from(plan, axis), stretch = count_from(plan, first);
    if (period > CHUNK || (first && (period == 1 || stretch < max64(CHUNK, 4 * period))))
        return false;
    plan->stretch = min64(plan->stretch, stretch);
    return true;
}

/* A program without elements as wide as a float takes more of them, to fill as many bytes. */
static int64_t longest_chunk(const ElementwisePlan *plan) {
    int64_t widest = 1;
    for (uint32_t i = 0; i < plan->length; i++) widest = max64(widest, plan->program[i].item_size);
    return max64(CHUNK, CHUNK * (int64_t)sizeof(float) / widest);
}

static Access choose_access(ElementwisePlan *plan, ElementInput *input, int64_t count) {
    if (count == plan->count) return ACCESS_DENSE;
    for (uint32_t first = 0; first < plan->rank; first++)
        if (find_period(plan, input, first)) return ACCESS_PERIODIC;
    plan->by_rows = plan->dims[plan->rank - 1] >= longest_chunk(plan) / 4;
    return ACCESS_STRIDED;
}

static uint8_t argument(const Instruction *step, uint32_t index) {
    return index == 0 ? step->a : index == 1 ? step->b : step->c;
}

static bool repeats(const ElementwisePlan *plan, const Instruction *step) {
    if (step->op != OP_INPUT) return step->op == OP_CONST;
    const ElementInput *input = &plan->inputs[step->a];
    if (input->access == ACCESS_STRIDED) return plan->by_rows && !input->strides[plan->rank - 1];
    return input->access == ACCESS_PERIODIC && input->period == 1;
}

static LinkKind link_of(const Instruction *step, int32_t operand_dtype) {
    static const uint8_t kinds[OP_COUNT] = {
        [OP_ADD] = LINK_ADD,   [OP_SUB] = LINK_SUB,     [OP_MUL] = LINK_MUL, [OP_DIV] = LINK_DIV,
        [OP_MIN] = LINK_MIN,   [OP_MAX] = LINK_MAX,     [OP_NEG] = LINK_NEG, [OP_ABS] = LINK_ABS,
        [OP_SQRT] = LINK_SQRT, [OP_ROUND] = LINK_ROUND,
    };
    if (step->op == OP_CAST && step->dtype != operand_dtype) {
        if (step->dtype == DT_FLOAT16) return LINK_NARROW;
        if (operand_dtype == DT_FLOAT16) return LINK_WIDEN;
    }
    if (step->op != OP_ACTIVATION) return step->dtype == DT_FLOAT ? kinds[step->op] : LINK_NONE;
    return step->c == ACT_CLIP         ? LINK_CLIP
           : step->c == ACT_ROUND_CLIP ? LINK_ROUND_CLIP
                                       : LINK_NONE;
}

/* Makes b the first operand, except of a minimum or a maximum, whose zeros would change sign. */
static void turn_link(Instruction *step) {
    if (step->link < LINK_ADD || step->link > LINK_DIV) return;
    uint8_t first = step->b;
    step->b = step->a;
    step->a = first;
    if (step->link == LINK_SUB) step->link = LINK_SUB_FROM;
    if (step->link == LINK_DIV) step->link = LINK_DIV_INTO;
}

/* Joins each link to the step before it, if that is a link which nothing else reads. */
static void link_steps(ElementwisePlan *plan) {
    Instruction *program = plan->program;
    uint8_t readers[MAX_INSTRUCTIONS] = {0};
    for (const Instruction *step = program; step < program + plan->length; step++)
        for (uint32_t j = 0; j < signatures[step->op].arity; j++) readers[argument(step, j)]++;
    for (uint32_t i = 0, before = 0; i < plan->length; i++) {
        Instruction *step = &program[i];
        if (step->op == OP_INPUT || step->op == OP_CONST) continue;
        bool is_open = before < i && program[before].link && readers[before] == 1;
        step->link = link_of(step, program[step->a].dtype);
        if ((is_open && step->b == before) || repeats(plan, &program[step->a])) turn_link(step);
        if (is_open && step->link && step->a == before) program[before].goes_on = true;
        step->b_repeats = signatures[step->op].arity == 2 && repeats(plan, &program[step->b]);
        for (uint32_t j = 0; j < signatures[step->op].arity; j++)
            program[argument(step, j)].is_spread |= !(j == 1 && step->link && step->b_repeats);
        before = i;
    }
    program[plan->length - 1].is_spread = true;
}

/* A result takes the slot of one that nothing reads any more, so that a long program stays in L1.
 * Inputs and constants keep theirs from chunk to chunk. So does float16, since a chain that widened
 * it in place would overwrite what it has yet to read. */
static void assign_slots(ElementwisePlan *plan) {
    Instruction *program = plan->program;
    uint32_t last_read[MAX_INSTRUCTIONS], free_after[MAX_INSTRUCTIONS]; /* the latter by slot */
    for (uint32_t i = 0; i < plan->length; i++) {
        const Instruction *step = &program[i];
        last_read[i] = i;
        for (uint32_t j = 0; j < signatures[step->op].arity; j++) last_read[argument(step, j)] = i;
    }
    for (uint32_t i = 0, used = 0; i < plan->length; i++) {
        Instruction *step = &program[i];
        bool lasts = step->op == OP_INPUT || step->op == OP_CONST || step->dtype == DT_FLOAT16;
        uint32_t slot = lasts ? used : 0;
        while (slot < used && free_after[slot] >= i) slot++;
        used += slot == used;
        free_after[slot] = lasts ? MAX_INSTRUCTIONS : last_read[i];
        step->slot = slot;
    }
}

/* Whether a step leaves an array in its slot. Only that limits the length of a chunk. */
static bool fills_slot(const ElementwisePlan *plan, const Instruction *step) {
    if (repeats(plan, step)) return step->is_spread;
    if (step->op != OP_INPUT) return !step->goes_on && step != &plan->program[plan->length - 1];
    const ElementInput *input = &plan->inputs[step->a];
    if (input->access != ACCESS_STRIDED) return input->access == ACCESS_PERIODIC;
    return !plan->by_rows || input->strides[plan->rank - 1] != 1;
}

int32_t tile_elementwise(geTiling *t) {
    uint32_t length = t->param_count / INSTRUCTION_PARAMS;
    REQUIRE(t, length >= 1 && length <= MAX_INSTRUCTIONS, "expected 1 to %d instructions, got %u",
            MAX_INSTRUCTIONS, length);
    REQUIRE(t, t->input_count <= MAX_INPUTS, "expected at most %d inputs, got %u", MAX_INPUTS,
            t->input_count);
    TRY(begin_tiling(t, t->input_count, length * INSTRUCTION_PARAMS,
                     sizeof(ElementwisePlan) + length * sizeof(Instruction)));
    ElementwisePlan *plan = t->flowtable;
    const geOperand *y = output_of(t);
    REQUIRE(t, y->rank <= MAX_RANK, "y has more than %d dims", MAX_RANK);

    int64_t cost = 2;
    for (uint32_t index = 0; index < length; index++) {
        TRY(plan_instruction(t, plan->program, index));
        cost += signatures[plan->program[index].op].cost;
        plan->has_halves |= plan->program[index].dtype == DT_FLOAT16;
    }
    const Instruction *last = &plan->program[length - 1];
    REQUIRE(t, last->dtype == y->dtype, "the program gives dtype %d, but y has dtype %d",
            last->dtype, y->dtype);
    plan->length = length;
    plan->count = plan->stretch = plan->chunk = element_count(y);

    for (uint32_t i = 0; i < t->input_count; i++)
        TRY(broadcast_strides(t, "an input", &t->operands[i], 0, y->rank, y->dims,
                              plan->inputs[i].strides));
    if (!plan->count) return 0;
    merge_dims(plan, y, t->input_count);
    for (uint32_t i = 0; i < t->input_count; i++)
        plan->inputs[i].access =
            choose_access(plan, &plan->inputs[i], element_count(&t->operands[i]));
    link_steps(plan);
    assign_slots(plan);
    for (uint32_t i = 0; i < length; i++)
        if (fills_slot(plan, &plan->program[i])) plan->chunk = longest_chunk(plan);
    double nanoseconds = (double)(plan->count * cost) / 16 * CHUNK / longest_chunk(plan);
    t->block_dim = count_blocks(t, nanoseconds, ceil_div(plan->count, CHUNK));
    return 0;
}
