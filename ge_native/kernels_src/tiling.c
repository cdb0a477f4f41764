#include "tiling.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    BLOCKS_PER_CORE = 8,
    MIN_BLOCK_NANOSECONDS = 2500, /* well above the cost of a fork and join */
    MAX_BLOCKS = 4096,
    SHAPE_TEXT_SIZE = 128,
};

int32_t refuse(geTiling *t, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(t->error, t->error_size, format, arguments);
    va_end(arguments);
    return REFUSED;
}

int64_t dtype_size(int32_t dtype) {
    static const uint8_t sizes[] = {
        [0] = 4,  [1] = 2,  [2] = 1,  [3] = 4,  [4] = 1,  [6] = 2,  [7] = 2,
        [8] = 4,  [9] = 8,  [10] = 8, [11] = 8, [12] = 1, [16] = 8, [17] = 16,
        [18] = 1, [19] = 2, [20] = 4, [21] = 1, [22] = 2, [27] = 2,
    };
    if (dtype >= 128 && dtype <= 139) return 1; /* floats and integers of at most 8 bits */
    return (uint32_t)dtype < sizeof sizes ? sizes[dtype] : 0;
}

static int32_t measure_operand(geTiling *t, uint32_t index) {
    const geOperand *operand = &t->operands[index];
    int64_t item_size = dtype_size(operand->dtype), count = 1;
    bool empty = false;
    REQUIRE(t, item_size, "operand %u has unsupported dtype %d", index, operand->dtype);
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        int64_t dim = operand->dims[axis];
        REQUIRE(t, dim >= 0, "operand %u has a negative dim", index);
        empty |= dim == 0;
        REQUIRE(t, !__builtin_mul_overflow(count, max64(dim, 1), &count) && count <= MAX_ELEMENTS,
                "operand %u is too large", index);
    }
    t->extents[index] = empty ? 0 : (uint64_t)(count * item_size);
    return 0;
}

int32_t begin_tiling(geTiling *t, uint32_t inputs, uint32_t params, size_t plan_size) {
    REQUIRE(t, t->param_count == params, "expected %u params, got %u", params, t->param_count);
    REQUIRE(t, t->input_count == inputs, "expected %u inputs, got %u", inputs, t->input_count);
    REQUIRE(t, t->output_count == 1, "expected 1 output, got %u", t->output_count);
    REQUIRE(t, t->workspace_count == 0, "expected no workspace, got %u", t->workspace_count);
    REQUIRE(t, plan_size <= t->flowtable_capacity, "the flowtable needs %zu bytes", plan_size);
    for (uint32_t index = 0; index <= inputs; index++) TRY(measure_operand(t, index));
    memset(t->flowtable, 0, plan_size);
    t->flowtable_size = (uint32_t)plan_size;
    t->block_dim = 1;
    return 0;
}

int32_t check_float(geTiling *t, uint32_t index) {
    REQUIRE(t, t->operands[index].dtype == DT_FLOAT, "operand %u has dtype %d, not float32", index,
            t->operands[index].dtype);
    return 0;
}

int32_t begin_float_tiling(geTiling *t, uint32_t inputs, uint32_t params, size_t plan_size) {
    TRY(begin_tiling(t, inputs, params, plan_size));
    for (uint32_t index = 0; index <= inputs; index++) TRY(check_float(t, index));
    return 0;
}

int32_t begin_product_tiling(geTiling *t, uint32_t inputs, uint32_t params, size_t plan_size) {
    TRY(begin_tiling(t, inputs, params + (t->param_count > params), plan_size));
    if (t->param_count > params) TRY(check_flag(t, "may_skip_zeros", t->params[params]));
    for (uint32_t index = 0; index <= inputs; index++)
        if (index != 1 || t->operands[1].dtype != DT_FLOAT16) TRY(check_float(t, index));
    return 0;
}

static const char *shape_text(char text[SHAPE_TEXT_SIZE], uint32_t rank, const int64_t *dims) {
    int used = 0;
    text[0] = '\0';
    for (uint32_t axis = 0; axis < rank && used < SHAPE_TEXT_SIZE; axis++)
        used += snprintf(text + used, SHAPE_TEXT_SIZE - used, "%s%" PRId64, axis ? ", " : "",
                         dims[axis]);
    return text;
}

int32_t check_shape(geTiling *t, const char *name, const geOperand *operand, uint32_t rank,
                    const int64_t *dims) {
    char actual[SHAPE_TEXT_SIZE], expected[SHAPE_TEXT_SIZE];
    bool same = operand->rank == rank;
    for (uint32_t axis = 0; same && axis < rank; axis++) same = operand->dims[axis] == dims[axis];
    REQUIRE(t, same, "%s has shape [%s], expected [%s]", name,
            shape_text(actual, operand->rank, operand->dims), shape_text(expected, rank, dims));
    return 0;
}

int32_t check_same_rows(geTiling *t) {
    const geOperand *x = &t->operands[0], *y = output_of(t);
    REQUIRE(t, x->rank == y->rank, "x has rank %u, but y has rank %u", x->rank, y->rank);
    uint32_t last = y->rank - 1;
    return check_shape(t, "y without its last axis", &(geOperand){y->dtype, last, y->dims}, last,
                       x->dims);
}

int32_t check_flag(geTiling *t, const char *name, int64_t value) {
    REQUIRE(t, value == 0 || value == 1, "%s must be 0 or 1, got %" PRId64, name, value);
    return 0;
}

int32_t split_axes(geTiling *t, const geOperand *x, int64_t first, int64_t end, AxisSplit *split) {
    REQUIRE(t, 0 <= first && first <= end && end <= x->rank,
            "axes [%" PRId64 ", %" PRId64 ") do not fit rank %u", first, end, x->rank);
    *split = (AxisSplit){dims_product(x, 0, first), dims_product(x, first, end),
                         dims_product(x, end, x->rank)};
    return 0;
}

int32_t broadcast_strides(geTiling *t, const char *name, const geOperand *operand, uint32_t skip,
                          uint32_t rank, const int64_t *dims, int64_t *strides) {
    char own_text[SHAPE_TEXT_SIZE], target_text[SHAPE_TEXT_SIZE];
    uint32_t own_rank = operand->rank - skip;
    int64_t stride = dims_product(operand, own_rank, operand->rank);
    bool fits = own_rank <= rank;
    for (uint32_t back = 1; fits && back <= rank; back++) {
        int64_t dim = back <= own_rank ? operand->dims[own_rank - back] : 1;
        fits = dim == 1 || dim == dims[rank - back];
        strides[rank - back] = dim == 1 ? 0 : stride;
        stride *= dim;
    }
    REQUIRE(t, fits, "dims [%s] of %s do not broadcast to [%s]",
            shape_text(own_text, own_rank, operand->dims), name,
            shape_text(target_text, rank, dims));
    return 0;
}

int32_t plan_activation(geTiling *t, const int64_t *params, Activation *activation) {
    REQUIRE(t, params[0] >= 0 && params[0] < ACT_COUNT, "unknown activation %" PRId64, params[0]);
    *activation = (Activation){params[0], float_param(params[1]), float_param(params[2])};
    return 0;
}

int32_t plan_epilogue(geTiling *t, EpiloguePlan *plan) {
    return plan_epilogue_before(t, output_of(t), plan);
}

int32_t plan_epilogue_before(geTiling *t, const geOperand *next, EpiloguePlan *plan) {
    const int64_t *params = t->params;
    const geOperand *y = output_of(t);
    TRY(check_flag(t, "has_bias", params[0]));
    TRY(check_flag(t, "has_residual", params[1]));
    TRY(plan_activation(t, params + 2, &plan->activation));
    REQUIRE(t, y->rank >= 1, "y needs a channel axis");
    plan->has_bias = params[0];
    plan->has_residual = params[1];
    if (plan->has_bias)
        TRY(check_shape(t, "bias", next - 1 - plan->has_residual, 1, &y->dims[y->rank - 1]));
    if (plan->has_residual) TRY(check_shape(t, "residual", next - 1, y->rank, y->dims));
    return 0;
}

uint32_t count_blocks(const geTiling *t, double nanoseconds, int64_t units) {
    int64_t cores = t->cores;
    if (cores <= 1) return 1;
    int64_t blocks = clamp64(units, 1, min64(cores * BLOCKS_PER_CORE, MAX_BLOCKS));
    if (nanoseconds < (double)blocks * MIN_BLOCK_NANOSECONDS)
        blocks = max64(1, (int64_t)(nanoseconds / MIN_BLOCK_NANOSECONDS));
    /* A few leftover units are better stolen one by one than bundled unevenly. */
    return (uint32_t)(blocks > cores && blocks < units ? blocks - blocks % cores : blocks);
}
